"""Ranks that treat ties alike."""

from typing import Any

import numpy as np

from unmiss.arrays import Array


def mid_ranks(values: Array) -> Array:
    """Each value's rank as a share between 0 and 1. Equal values get the middle of their ranks."""
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return ((np.cumsum(counts) - counts / 2) / len(values))[codes]


def label_ranks(labels: list[Any]) -> Array:
    """Each label's place in sorted order: the integer codes that R and scikit-learn would give."""
    return np.argsort(sorted(range(len(labels)), key=lambda code: (isinstance(labels[code], str), labels[code])))

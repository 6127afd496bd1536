"""Cheap measures of association between columns, for detectors that run before any model is fitted."""

from typing import NamedTuple

import numpy as np

from unmiss.arrays import Array
from unmiss.table.cells import Cells
from unmiss.table.column import view_as_numbers

MAX_PREDICTOR_COUNT = 200  # columns
_MAX_ROW_COUNT = 5_000
_MAX_LEVEL_COUNT = 30  # The rarer labels of a column share one level.
_QUANTILE_BIN_COUNT = 6
_MIN_LEVEL_SIZE = 5  # rows


class Predictor(NamedTuple):
    """A column's `values` as floats, with NaN where they are unknown. A label is its index in `Cells.labels`."""

    values: Array
    is_nominal: bool

    @classmethod
    def from_cells(cls, cells: Cells, is_nominal: bool) -> Predictor | None:
        """Return None unless the cells are nominal, or can be read as numbers or instants."""
        converted = None if cells.storage == "other" else cells.to_labels() if is_nominal else cells.to_numeric()
        if converted is None:
            return None
        return cls(np.where(converted.missing_mask, np.nan, view_as_numbers(converted).astype(float)), is_nominal)

    def discretize(self, rows: Array) -> Array:
        """Return the level of each of `rows`: a frequent label or a quantile bin, from 0, or -1 if it is unknown."""
        values, levels = self.values[rows], np.full(len(rows), -1)
        observed_mask = ~np.isnan(values)
        _, inverse, counts = np.unique(values[observed_mask], return_inverse=True, return_counts=True)
        if self.is_nominal or len(counts) <= _QUANTILE_BIN_COUNT:
            ranks = np.argsort(np.argsort(-counts, kind="stable"))
            level_by_value = np.where(counts < _MIN_LEVEL_SIZE, _MAX_LEVEL_COUNT, np.minimum(ranks, _MAX_LEVEL_COUNT))
        else:
            level_by_value = (np.cumsum(counts) - counts / 2) * _QUANTILE_BIN_COUNT // counts.sum()
        levels[observed_mask] = level_by_value[inverse]
        return levels


def sample_rows(row_mask: Array) -> Array:
    """Return the sorted indices of a bounded, reproducible random sample of the rows in `row_mask`."""
    rows = np.flatnonzero(row_mask)
    if len(rows) <= _MAX_ROW_COUNT:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, _MAX_ROW_COUNT, replace=False))


def compute_correlation(first: Array, second: Array) -> float:
    """Return Pearson's correlation over the pairs without NaN, or 0 if either side is constant."""
    is_complete = ~np.isnan(first + second)
    if not is_complete.any():
        return 0.0
    first, second = (values[is_complete] - values[is_complete].mean() for values in (first, second))
    norm = np.linalg.norm(first) * np.linalg.norm(second)
    return float(first @ second / norm) if 0 < norm < np.inf else 0.0


def compute_concordance(lower: Array, upper: Array) -> float:
    """Return the probability that a value of `upper` exceeds one of `lower`. A tie counts half."""
    lower = np.sort(lower)
    rank_sums = np.searchsorted(lower, upper, "left") + np.searchsorted(lower, upper, "right")
    return float(rank_sums.mean() / (2 * len(lower)))

"""Mark the dataclasses that a model file may hold."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import dataclass_transform

import numpy as np

from unmiss.arrays import Array

STORED: dict[str, type] = {}


@dataclass_transform(frozen_default=True)
def stored[Stored: type](tag: str, *, kw_only: bool = False) -> Callable[[Stored], Stored]:
    """Make a frozen dataclass that can be saved under a tag. The tag and the field names are part of the file format.

    Fields may be numeric arrays, JSON scalars, other stored classes, and lists of these. Loading calls the
    constructor, so `__post_init__` must `require` whatever an unchecked kernel would rely on.
    """

    def register(cls: Stored) -> Stored:
        STORED[tag] = dataclass(frozen=True, kw_only=kw_only)(cls)
        return cls

    return register


def require(condition: object, what: str) -> None:
    """Refuse parts that do not fit together."""
    if not condition:
        raise ValueError(f"inconsistent {what}")


def shaped(array: Array, dtype: type, *shape: int | None) -> bool:
    """Whether an array has this dtype and shape; `None` stands for any length."""
    return (
        isinstance(array, np.ndarray)
        and array.dtype == dtype
        and array.ndim == len(shape)
        and all(wanted in (None, found) for wanted, found in zip(shape, array.shape, strict=True))
    )


def within(indices: Array, low: int, high: int) -> bool:
    """Whether every index lies in `range(low, high)`."""
    return indices.size == 0 or bool(indices.min() >= low and indices.max() < high)

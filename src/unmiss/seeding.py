"""Seeds, and random numbers that depend on a row's content, and so not on the other rows in a call."""

from numbers import Integral
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.errors import InputError


def seed_from(random_state: Any) -> int:
    """A seed from any of scikit-learn's forms of `random_state`."""
    if isinstance(random_state, Integral) and 0 <= int(random_state) < 2**32:
        return int(random_state)
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int((random_state or np.random.RandomState()).randint(2**31))
    raise InputError(f"random_state must be a whole number from 0 to 2**32 - 1, or None, not {random_state!r}.")


def row_seeds(x: Array, seed: int) -> Array:
    """A uint64 for each row; equal rows get equal seeds."""
    # Adding zero merges -0.0 with 0.0, and gaps get one bit pattern.
    bits = np.where(np.isnan(x), np.inf, x + 0.0).astype(np.float64).view(np.uint64)
    salts = _mix(np.arange(x.shape[1], dtype=np.uint64) + _mix(np.array([seed], np.uint64)))
    return _mix(_mix(bits ^ salts).sum(axis=1, dtype=np.uint64))


def row_uniforms(x: Array, seed: int, count: int) -> Array:
    """(rows, count) numbers in [0, 1)."""
    bits = _mix(row_seeds(x, seed)[:, None] + _mix(np.arange(count, dtype=np.uint64)))
    return (bits >> np.uint64(11)) / 2.0**53


def _mix(bits: Array) -> Array:
    """The SplitMix64 output function (Steele, Lea and Flood, 2014)."""
    bits = bits + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))

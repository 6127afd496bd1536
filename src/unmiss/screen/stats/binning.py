"""Numeric columns as one-byte levels and ranks, for contingency tables."""

from typing import NamedTuple

import numpy as np

from unmiss.arrays import Array
from unmiss.kernels import kernel
from unmiss.screen.stats.contingency import GAP

MOST_PLAIN_LEVELS = 5
MOST_ORDINAL_LEVELS = 10


class Levelled(NamedTuple):
    """`levels` and `ranks` are (columns, rows). Ranks are set only in the columns marked `ranked`."""

    levels: Array
    ranks: Array
    n_levels: Array
    ranked: Array

    @classmethod
    def blank(cls, n_columns: int, n_rows: int) -> Levelled:
        # Pages of zeros cost no memory until written, so a table of categories pays nothing for ranks.
        levels, ranks = (np.zeros((n_columns, n_rows), np.uint8) for _ in range(2))
        return cls(levels, ranks, np.zeros(n_columns, np.int64), np.zeros(n_columns, bool))

    def put(self, positions: Array, part: Levelled) -> None:
        self.levels[positions], self.n_levels[positions] = part.levels, part.n_levels
        self.ranked[positions] = part.ranked
        self.ranks[positions[part.ranked]] = part.ranks[part.ranked]


def bin_count(n_rows: int) -> int:
    """Two bins cannot see a change of spread, and many lose power against a shift."""
    return 4 if n_rows < 400 else 5


def level_numbers(values: Array, ordered: Array, always_ranked: Array) -> tuple[Levelled, Array]:
    """Level (columns, rows) of floats, given with each column sorted too. Also tells which hold whole numbers only.

    A few distinct values are categories. Up to ten whole numbers keep their levels, and are ranked as well. Anything
    more is ranked, and cut into quantile bins with equal values in one bin.
    """
    result, whole = Levelled.blank(*values.shape), np.zeros(len(values), bool)
    _level(values, ordered, always_ranked, bin_count(values.shape[1]), *result, whole)
    return result, whole


@kernel
def _level(
    values: Array,
    ordered: Array,
    always_ranked: Array,
    bins: int,
    levels: Array,
    ranks: Array,
    n_levels: Array,
    ranked: Array,
    whole: Array,
) -> None:
    n = values.shape[1]
    distinct, starts = np.empty(n), np.empty(n + 1, np.int64)
    level_of, rank_of = np.zeros(2 * GAP, np.uint8), np.zeros(2 * GAP, np.uint8)
    for j in range(len(values)):
        observed = count = 0
        whole[j] = True
        while observed < n and not np.isnan(ordered[j, observed]):
            value = ordered[j, observed]
            if count == 0 or value != distinct[count - 1]:
                distinct[count], starts[count] = value, observed
                whole[j] &= value == np.rint(value)
                count += 1
            observed += 1
        starts[count] = observed
        plain = count <= MOST_PLAIN_LEVELS and count < observed
        ordinal = whole[j] and count <= MOST_ORDINAL_LEVELS and 2 * count <= observed
        ranked[j] = count > 2 and (always_ranked[j] or not plain)
        previous, steps = -1, 0
        for k in range(count):
            twice_rank = starts[k] + starts[k + 1] - 1  # Twice the midrank is whole, and up to 128 rows it fits a byte.
            rank = twice_rank * (GAP - 1) // max(2 * observed - 2, GAP - 1)
            place = k if plain or ordinal else (twice_rank + 1) * bins // (2 * observed)
            # Keeping only the values at which something changes makes the search short, however many the rows.
            if place != previous or rank != rank_of[steps - 1]:
                n_levels[j] += place != previous
                distinct[steps], level_of[steps], rank_of[steps] = distinct[k], n_levels[j] - 1, rank
                previous, steps = place, steps + 1
        for i in range(n):
            value, k, span = values[j, i], 0, steps
            while span > 1:  # A binary search with no branch to mispredict.
                half = span >> 1
                k += half * (distinct[k + half] <= value)
                span -= half
            gap = np.isnan(value)
            levels[j, i], ranks[j, i] = GAP if gap else level_of[k], GAP if gap else rank_of[k]

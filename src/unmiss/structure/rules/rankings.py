"""All-different constraints: columns that never have the same value in one row, as the ranks of a question's items."""

from collections.abc import Sequence

import numpy as np
import scipy

from unmiss.arrays import Array
from unmiss.stored import require, shaped, stored
from unmiss.structure.rules.domain import Domain


@stored("ranking")
class Ranking:
    """The columns at `column_indices` take distinct values from `ranks`."""

    column_indices: Array
    ranks: Array

    def __post_init__(self) -> None:
        require(shaped(self.ranks, np.float64, None) and len(self.ranks) >= len(self.column_indices), "ranking")


def find_duplicate_rows(operands: Array) -> Array:
    """Return a mask of the rows of `operands` in which a value occurs twice."""
    return np.asarray((np.diff(np.sort(operands, axis=1), axis=1) == 0).any(axis=1))


def enforce_rankings(
    rankings: Sequence[Ranking], values: Array, fillable_mask: Array, domain: Domain, rng: np.random.Generator | None
) -> None:
    """Give the imputed `values` the nearest unused ranks, and remove them from `fillable_mask`. `rng` breaks ties."""
    for ranking in rankings:
        indices = ranking.column_indices
        operands = values[:, indices]
        imputed_mask = fillable_mask[:, indices] & ~np.isnan(operands)
        lower_bounds, upper_bounds = domain.bounds[:, indices]
        rounded_operands = np.where(imputed_mask, np.clip(np.rint(operands), lower_bounds, upper_bounds), operands)
        if rng is not None:
            operands = operands + rng.uniform(-0.5, 0.5, operands.shape)
        for row_index in np.flatnonzero(find_duplicate_rows(rounded_operands) & imputed_mask.any(axis=1)):
            row, mask = rounded_operands[row_index], imputed_mask[row_index]
            unused_ranks = ranking.ranks[(ranking.ranks[:, None] != row[~mask]).all(axis=1)]
            costs = (operands[row_index, mask, None] - unused_ranks) ** 2
            row[mask] = unused_ranks[scipy.optimize.linear_sum_assignment(costs)[1]]
        values[:, indices] = rounded_operands
        fillable_mask[:, indices] = False

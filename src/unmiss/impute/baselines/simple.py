"""Univariate baselines, which impute each column without reference to the others."""

import numpy as np

from unmiss.arrays import Array
from unmiss.impute.base import BaseImputer
from unmiss.models.problem import Learned, Problem, compute_baseline_values
from unmiss.seeding import row_uniforms
from unmiss.stored import require, shaped, stored, within

_MAX_POOL_SIZE = 10_000  # values per column


@stored("typical")
class ConstantModel:
    """Fill column `j` with `values[j]`."""

    levels: Array
    values: Array

    def __post_init__(self) -> None:
        require(shaped(self.values, np.float64, len(self.levels)), "typical values")

    def fill(self, x: Array, threads: int) -> Array:
        return np.where(np.isnan(x), self.values, x)


class ModeImputer(BaseImputer):
    """Fill labels with their column's mode, and numbers with its mean.

    Parameters
    ----------
    {shared}

    Examples
    --------
    >>> import polars as pl, unmiss
    >>> pets = pl.DataFrame({"legs": [4, 2] * 20, "pet": ["cat", "hen"] * 19 + [None, None]})
    >>> unmiss.baselines.ModeImputer().fit_transform(pets)["pet"].tail(2).to_list()
    ['cat', 'cat']
    """

    def _learn(self, problem: Problem) -> Learned:
        return Learned(ConstantModel(problem.levels, compute_baseline_values(problem.x, problem.levels)))


@stored("random")
class RandomModel:
    """Fill column `j` with random draws from `pool[:sizes[j], j]`."""

    levels: Array
    pool: Array
    sizes: Array
    seed: int

    def __post_init__(self) -> None:
        column_count = len(self.levels)
        require(shaped(self.pool, np.float64, None, column_count), "pool")
        require(shaped(self.sizes, np.int64, column_count), "pool")
        require(within(self.sizes, 1, len(self.pool) + 1), "pool sizes")

    def fill(self, x: Array, threads: int) -> Array:
        pool_indices = (row_uniforms(x, self.seed, x.shape[1]) * self.sizes).astype(np.intp)
        return np.where(np.isnan(x), np.take_along_axis(self.pool, pool_indices, axis=0), x)


class RandomImputer(BaseImputer):
    """Fill each gap with a random observed value of its column. Equal rows get equal fills.

    Parameters
    ----------
    {shared}

    Examples
    --------
    >>> import polars as pl, unmiss
    >>> pets = pl.DataFrame({"legs": [4, 2] * 20, "pet": ["cat", "hen"] * 19 + [None, None]})
    >>> unmiss.baselines.RandomImputer().fit_transform(pets)["pet"].null_count()
    0
    """

    def _learn(self, problem: Problem) -> Learned:
        # Sorting each column puts NaN last, and prevents the model from storing training rows.
        sorted_values = np.nan_to_num(np.sort(problem.x, axis=0))
        observed_counts = np.maximum(np.count_nonzero(~np.isnan(problem.x), axis=0), 1)
        pool_sizes = np.minimum(observed_counts, _MAX_POOL_SIZE).astype(np.int64)
        # A column's pool consists of evenly spaced quantiles of its observed values.
        ranks = ((np.arange(pool_sizes.max())[:, None] + 0.5) * observed_counts / pool_sizes).astype(np.intp)
        pool = np.take_along_axis(sorted_values, np.minimum(ranks, observed_counts - 1), axis=0)
        return Learned(RandomModel(problem.levels, pool, pool_sizes, problem.seed))

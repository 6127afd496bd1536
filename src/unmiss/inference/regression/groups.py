"""Groups of rows: the input and the result of both mixed models, and sums by group."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from unmiss.arrays import Array


@dataclass(frozen=True)
class RandomLevel:
    """`codes` numbers each row's group from 0, and the coefficients of the columns of `design` vary by group."""

    codes: Array
    design: Array

    @property
    def first_rows(self) -> Array:
        return np.unique(self.codes, return_index=True)[1]


@dataclass(frozen=True)
class MixedFit:
    """`random_covariances` has the covariance matrix of each level's random effects."""

    estimates: Array
    covariance: Array
    random_covariances: list[Array]
    residual_variance: float | None = None


def build_indicators(codes: Array, group_count: int | None = None) -> csr_array:
    """Return the sparse matrix that sums the rows of an array by `codes`."""
    shape = None if group_count is None else (group_count, len(codes))
    return csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))), shape)

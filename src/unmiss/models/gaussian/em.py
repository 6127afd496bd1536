"""A multivariate normal fitted to rows with gaps by EM, and its conditional means."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from unmiss.arrays import Array
from unmiss.models.gaussian.conjugate_gradient import EXPECTATION_STEPS, DenseGaussian
from unmiss.parallel import blocks, parallel_map
from unmiss.stored import require, shaped, stored

if TYPE_CHECKING:
    from unmiss.models.gaussian.conditioning import Conditioned

_BLOCK_ROWS = 512
# A row's exact solve costs the cube of its gaps. Beyond this many, matrix products for all rows at once are cheaper.
_CROWDED = 48


@stored("gaussian")
class Gaussian:
    """`covariance` includes the ridge, so it can always be inverted."""

    mean: Array
    covariance: Array

    def __post_init__(self) -> None:
        width = len(self.mean)
        require(shaped(self.mean, np.float64, width) and shaped(self.covariance, np.float64, width, width), "Gaussian")

    @cached_property
    def precision(self) -> Array:
        return np.linalg.inv(self.covariance)

    def marginal(self, dimensions: Array) -> Gaussian:
        part = Gaussian(self.mean[dimensions], self.covariance[dimensions].take(dimensions, axis=1))
        if len(dimensions) == len(self.mean):  # Only the order differs, so there is nothing to invert.
            vars(part)["precision"] = self.precision[dimensions].take(dimensions, axis=1)
        return part

    def expect(self, z: Array) -> tuple[Array, Array]:
        """Rows with conditional means in their gaps, and the sum of their conditional covariances."""
        gaps = np.isnan(z)
        if (count := np.count_nonzero(gaps)) > _CROWDED * len(z):
            dense, root = self._single_precision
            centred, summed = dense.expect(self._centred(z, gaps), gaps, root, np.random.default_rng(count))
            return centred + self.mean, summed.astype(float)
        found = self._condition(z, 0, covariances=True)
        return found.completed, found.summed_covariance

    def means(self, z: Array) -> Array:
        """The rows of `expect` alone, which are less work."""
        if np.count_nonzero(gaps := np.isnan(z)) > _CROWDED * len(z):
            return self._single_precision[0].complete(self._centred(z, gaps), gaps, EXPECTATION_STEPS) + self.mean
        return self._condition(z, 0, covariances=False).completed

    def _centred(self, z: Array, gaps: Array) -> Array:
        return np.where(gaps, 0, z - self.mean).astype(np.float32)

    @cached_property
    def _single_precision(self) -> tuple[DenseGaussian, Array]:
        root = np.linalg.cholesky(self.covariance).T
        return DenseGaussian(self.precision.astype(np.float32)), root.astype(np.float32)

    def complete(self, z: Array, classes: int = 0) -> tuple[Array, Array, Array]:
        """Rows with conditional means in their gaps, the variance of each row's last gap, and evidence on a label.

        If the last `classes` dimensions are a missing label's indicators, the evidence is the log likelihood of the
        row under each class, up to a constant: linear discriminant analysis on whatever the row has.
        """
        completed, variance, distances, _ = self._condition(z, classes, covariances=False)
        if not classes:
            return completed, variance, distances
        label = slice(len(self.mean) - classes, None)
        corners = np.eye(classes) - self.mean[label]
        unconditional = np.sum(corners * np.linalg.solve(self.covariance[label, label], corners.T).T, axis=1)
        return completed, variance, (unconditional - distances) / 2

    def _condition(self, z: Array, classes: int, covariances: bool) -> Conditioned:
        from unmiss.models.gaussian.conditioning import condition  # `describe` uses this file, and must not load Numba.

        require(z.shape[1] == len(self.mean), "Gaussian input")
        return condition(z, self.mean, self.precision, classes, covariances)


@dataclass(frozen=True)
class Moments:
    """EM's expected sums over some rows, about the origin. `conditional_variance` is the gaps' share of it."""

    count: int
    first: Array
    second: Array
    conditional_variance: Array

    @classmethod
    def of(cls, completed: Array, conditional_covariance: Array) -> Moments:
        second = completed.T @ completed + conditional_covariance
        return cls(len(completed), completed.sum(axis=0), second, conditional_covariance.diagonal().copy())

    def __add__(self, other: Moments) -> Moments:
        return Moments(
            self.count + other.count,
            self.first + other.first,
            self.second + other.second,
            self.conditional_variance + other.conditional_variance,
        )

    def gaussian(self, ridge: Array | float) -> Gaussian:
        mean = self.first / self.count
        covariance = self.second / self.count - np.outer(mean, mean)
        covariance[np.diag_indices_from(covariance)] += ridge
        return Gaussian(mean, covariance)


def expected_moments(z: Array, gaussian: Gaussian, threads: int = 1) -> Moments:
    """The E step."""

    def block_moments(rows: slice) -> Moments:
        return Moments.of(*gaussian.expect(z[rows]))

    size = max(_BLOCK_ROWS, -(-len(z) // 16))
    first, *rest = parallel_map(block_moments, blocks(max(len(z), 1), size), threads if z.size > 50_000 else 1)
    return sum(rest, first)


def fit_gaussian(
    z: Array, ridge: Array | float, rounds: int, threads: int = 1, start: Gaussian | None = None
) -> Gaussian:
    """Ridge-regularised EM, from `start` or from the covariance of the mean-filled rows."""
    if start is None:
        observed = ~np.isnan(z)
        mean = np.sum(z, axis=0, where=observed, dtype=float) / np.maximum(observed.sum(axis=0), 1)
        centred = np.where(observed, z - mean, 0)
        # Mean filling shrinks each variance by the share of gaps: undo that.
        share = np.maximum(observed.mean(axis=0), 1 / len(z)) ** 0.5
        covariance = centred.T @ centred / len(z) / np.outer(share, share)
        covariance[np.diag_indices_from(covariance)] += ridge
        start = Gaussian(mean, covariance)
    return iterate(lambda gaussian: expected_moments(z, gaussian, threads), start, ridge, rounds)


def iterate(
    e_step: Callable[[Gaussian], Moments], gaussian: Gaussian, ridge: Array | float, rounds: int, tolerance: float = 0
) -> Gaussian:
    """Alternate the two steps, until neither the mean nor the covariance moves by `tolerance`."""
    for _ in range(rounds):
        old, gaussian = gaussian, e_step(gaussian).gaussian(ridge)
        if tolerance and np.abs([gaussian.mean - old.mean, *(gaussian.covariance - old.covariance)]).max() < tolerance:
            break
    return gaussian

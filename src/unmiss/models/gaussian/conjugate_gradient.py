"""Gaussian conditional means for many rows at once, by conjugate gradients: all the work is matrix products.

Rows are centred, with zeros in their gaps. The number of steps is fixed, so no row depends on another. The functions
take NumPy or JAX arrays.
"""

from collections.abc import Callable

import numpy as np

from unmiss.arrays import Array
from unmiss.models.neural.layers import Tensor
from unmiss.stored import require, shaped, stored

EXPECTATION_STEPS = 10


def solve(multiply: Callable[[Tensor], Tensor], right: Tensor, diagonal: Tensor, steps: int) -> Tensor:
    """Solve `multiply(x) = right` for each row, with a diagonal preconditioner."""
    solution, residual = 0 * right, right
    direction = scaled = residual / diagonal
    size = (residual * scaled).sum(axis=1, keepdims=True)
    for _ in range(steps):
        image = multiply(direction)
        length = size / ((direction * image).sum(axis=1, keepdims=True) + 1e-20)
        solution, residual = solution + length * direction, residual - length * image
        scaled, previous = residual / diagonal, size
        size = (residual * scaled).sum(axis=1, keepdims=True)
        direction = scaled + size / (previous + 1e-20) * direction
    return solution


def fill_by_precision(precision: Tensor, z: Tensor, gaps: Tensor, steps: int) -> Tensor:
    """The gaps M solve `K_MM z_M = -K_MO z_O`."""
    return z + solve(lambda v: (v @ precision) * gaps, -(z @ precision) * gaps, precision.diagonal(), steps)


@stored("dense-gaussian")
class DenseGaussian:
    precision: Array

    def __post_init__(self) -> None:
        require(shaped(self.precision, np.float32, self.width, self.width), "precision")

    @property
    def width(self) -> int:
        return len(self.precision)

    def complete(self, z: Array, gaps: Array, steps: int = 24) -> Array:
        return fill_by_precision(self.precision, z, gaps, steps)

    def expect(self, z: Array, gaps: Array, root: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """An E step without a solve for each row: the completed rows, and their summed conditional covariance.

        That sum is sampled. A draw from the Gaussian, whose covariance is `root.T @ root`, misses its own conditional
        mean by just what a real row would.
        """
        draw = rng.standard_normal(z.shape, np.float32) @ root
        miss = draw - self.complete(draw * ~gaps, gaps, steps=8)
        return self.complete(z, gaps, EXPECTATION_STEPS), miss.T @ miss


@stored("factor-gaussian")
class FactorGaussian:
    """The covariance `factors.T @ factors + ridge * I`, which is never formed. The factors are orthogonal."""

    factors: Array
    ridge: float

    def __post_init__(self) -> None:
        require(shaped(self.factors, np.float32, None, None) and self.ridge > 0, "factors")

    @classmethod
    def of(cls, z: Array, ridge: float) -> FactorGaussian:
        rotation = np.linalg.eigh((z @ z.T).astype(float))[1].astype(np.float32)
        return cls(rotation.T @ z / np.float32(np.sqrt(len(z))), ridge)

    @property
    def width(self) -> int:
        return int(self.factors.shape[1])

    def complete(self, z: Array, gaps: Array, steps: int = 8) -> Array:
        """Regress each row's observed cells on the factors."""
        factors, seen = self.factors, ~gaps
        strengths = np.einsum("ij,ij->i", factors, factors)
        diagonal = seen.mean(axis=1, keepdims=True, dtype=np.float32) * strengths + self.ridge
        loadings = solve(lambda v: ((v @ factors) * seen) @ factors.T + self.ridge * v, z @ factors.T, diagonal, steps)
        return np.where(gaps, loadings @ factors, z)

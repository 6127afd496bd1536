"""Small matrix routines that the compiled posteriors share."""

import numpy as np

from unmiss.arrays import Array
from unmiss.kernels import kernel

_MIN_PIVOT = 1e-13  # of the diagonal entry


@kernel
def invert_cholesky(gram: Array) -> Array:
    """Return the inverse `root` of the Cholesky factor, so that `root.T @ root` inverts `gram`.

    Only the lower triangle is read. A term that rounding has made dependent on earlier ones keeps its own diagonal.
    """
    size = len(gram)
    factor, root = np.zeros((size, size)), np.zeros((size, size))
    for i in range(size):
        for j in range(i + 1):
            remainder = float(gram[i, j])
            for k in range(j):
                remainder -= factor[i, k] * factor[j, k]
            if j < i:
                factor[i, j] = remainder / factor[j, j]
            else:
                factor[i, i] = np.sqrt(remainder if remainder > _MIN_PIVOT * gram[i, i] else gram[i, i] + 1e-300)
        for j in range(i):
            for k in range(j + 1):
                root[i, k] -= factor[i, j] / factor[i, i] * root[j, k]
        root[i, i] = 1 / factor[i, i]
    return root


@kernel
def solve_normal_equations(root: Array, gradient: Array) -> tuple[Array, float]:
    """Return `root.T @ root @ gradient`, and the squared norm of `root @ gradient`."""
    solution, squared_norm = np.zeros(len(root)), 0.0
    for i in range(len(root)):
        whitened = 0.0
        for k in range(i + 1):
            whitened += root[i, k] * gradient[k]
        squared_norm += whitened * whitened
        for k in range(i + 1):
            solution[k] += whitened * root[i, k]
    return solution, squared_norm


@kernel
def draw_deviation(root: Array, rng: np.random.Generator) -> tuple[Array, float]:
    """Return a draw from the normal with mean 0 and covariance `root.T @ root`, and its squared standardized norm."""
    deviation, squared_norm = np.zeros(len(root)), 0.0
    for i in range(len(root)):
        noise = rng.standard_normal()
        squared_norm += noise * noise
        for k in range(i + 1):
            deviation[k] += noise * root[i, k]
    return deviation, squared_norm


@kernel
def compute_gram(design: Array, weights: Array, diagonal: Array) -> Array:
    """Return `design.T * weights @ design + diag(diagonal)`. Rows of no weight cost nothing."""
    weighted, count = np.empty(design.shape), 0
    for i in range(len(design)):
        if weights[i] > 0:
            scale = np.sqrt(weights[i])
            for t in range(design.shape[1]):
                weighted[count, t] = scale * design[i, t]
            count += 1
    gram = np.dot(weighted[:count].T, weighted[:count])
    for t in range(len(gram)):
        gram[t, t] += diagonal[t]
    return gram


@kernel
def multiply(design: Array, coefficients: Array) -> Array:
    """Return `design @ coefficients` in double precision."""
    product = np.empty(len(design))
    for i in range(len(design)):
        total = 0.0
        for t in range(len(coefficients)):
            total += design[i, t] * coefficients[t]
        product[i] = total
    return product


@kernel
def multiply_transposed(design: Array, values: Array) -> Array:
    """Return `design.T @ values` in double precision."""
    product = np.zeros(design.shape[1])
    for i in range(len(design)):
        value = values[i]
        if value != 0:
            for t in range(len(product)):
                product[t] += design[i, t] * value
    return product

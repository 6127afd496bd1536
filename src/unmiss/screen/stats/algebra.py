"""Small pieces of linear algebra, for kernels that fit a model to each of many columns."""

import math

import numpy as np

from unmiss.arrays import Array
from unmiss.kernels import kernel

_DEPENDENT = 1e-10


@kernel
def dot(first: Array, second: Array) -> float:
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@kernel
def copy(source: Array, destination: Array) -> None:
    """Assigning to a slice would take seconds to compile, for the sake of its error message."""
    for i in range(source.size):
        destination.flat[i] = source.flat[i]


@kernel
def project_out(vector: Array, basis: Array) -> None:
    """Remove from a vector its part along each of some orthonormal rows."""
    for k in range(len(basis)):
        along = dot(vector, basis[k])
        for i in range(len(vector)):
            vector[i] -= along * basis[k, i]


@kernel
def extend(basis: Array, start: int, terms: Array, seen: Array) -> int:
    """Continue an orthonormal basis from row `start` with whatever the terms add where `seen`. Returns its size."""
    size = start
    for term in terms:
        vector = basis[size]
        for i in range(len(seen)):
            vector[i] = term[i] if seen[i] else 0.0
        before = dot(vector, vector)
        project_out(vector, basis[:size])
        after = dot(vector, vector)
        if after > _DEPENDENT * before:
            for i in range(len(seen)):
                vector[i] /= math.sqrt(after)
            size += 1
    return size


@kernel
def solve(matrix: Array, vector: Array) -> float:
    """Solve a positive definite system in place, from its lower triangle. Returns the log of the determinant."""
    size, log_determinant = len(vector), 0.0
    for a in range(size):
        for b in range(a + 1):
            rest = matrix[a, b] - dot(matrix[a, :b], matrix[b, :b])
            matrix[a, b] = math.sqrt(max(rest, 1e-100)) if a == b else rest / matrix[b, b]
        vector[a] = (vector[a] - dot(matrix[a, :a], vector[:a])) / matrix[a, a]
        log_determinant += 2 * math.log(matrix[a, a])
    for a in range(size - 1, -1, -1):
        for b in range(a + 1, size):
            vector[a] -= matrix[b, a] * vector[b]
        vector[a] /= matrix[a, a]
    return log_determinant


def independent(terms: Array) -> Array:
    """Orthonormal rows that span the same space as these."""
    basis = np.zeros((len(terms) + 1, terms.shape[1]))
    return basis[: extend(basis, 0, np.ascontiguousarray(terms, float), np.ones(terms.shape[1], bool))]

"""Condition a Gaussian Markov chain of vectors on its observed cells, by a banded LDL' factorization.

Row `t` of a (rows, series) matrix contributes a quadratic form in its window: itself and up to `lag_count` earlier
rows, oldest first. The unknowns are the missing cells in row-major order, so their precision matrix is banded, and the
cost depends on the number of missing cells in a window, not on the number of series.
"""

from typing import NamedTuple

import numpy as np

from unmiss.arrays import Array
from unmiss.kernels import bare_kernel, subroutine

_MIN_PIVOT = 1e-12


class BandedSystem(NamedTuple):
    """The precision matrix of the missing cells. Column `a` of its lower triangle starts at `entries[offsets[a]]`."""

    row_starts: Array  # the index of the first unknown of each row, and then their count
    cell_indices: Array  # of each unknown, in the flattened matrix
    offsets: Array
    entries: Array
    solution: Array  # the right-hand side, until it is solved in place
    histories: Array  # the number of earlier rows in each row's window
    weights: Array  # the factor of each row's quadratic form
    forms: Array  # (lag_count + 1, window size, window size): the quadratic form for each history
    series_count: int

    @classmethod
    def create(cls, missing_mask: Array, histories: Array, weights: Array, forms: Array) -> BandedSystem:
        row_count, series_count = missing_mask.shape
        cell_indices, rows = np.flatnonzero(missing_mask), np.arange(row_count)
        row_starts = np.append(0, np.cumsum(missing_mask.sum(axis=1)))
        band_ends = row_starts[np.searchsorted(rows - histories, rows, side="right")]
        offsets = np.append(0, np.cumsum(band_ends[cell_indices // series_count] - np.arange(len(cell_indices))))
        entries, solution = np.zeros(offsets[-1]), np.zeros(len(cell_indices))
        return cls(row_starts, cell_indices, offsets, entries, solution, histories, weights, forms, series_count)


class Posterior(NamedTuple):
    """The `means` and `variances` of the missing cells, in row-major order."""

    means: Array
    variances: Array
    window_covariance: Array  # the weighted sum over the rows with a full history
    traces: Array  # for each row, what the covariance adds to the expectation of its quadratic form


def smooth_cells(system: BandedSystem, gradients: Array) -> Posterior:
    """Condition on all rows. `gradients` is (rows, window size), of half each form where the missing cells are 0."""
    size, traces = system.forms.shape[1], np.zeros(len(gradients))
    covariance = np.zeros((size, size))
    _factorize(system, gradients, np.zeros((0, 0)), np.zeros((2, 0)))
    _invert(system, np.zeros(size), covariance, traces)
    covariance += np.triu(covariance, 1).T
    return Posterior(system.solution, system.entries[system.offsets[:-1]], covariance, traces)


def filter_cells(system: BandedSystem, gradients: Array) -> tuple[Array, Array]:
    """Return the mean and the variance of each missing cell, conditional on its own row and the earlier ones."""
    size, moments = system.forms.shape[1], np.zeros((2, len(system.solution)))
    _factorize(system, gradients, np.zeros((size, size + 1)), moments)
    return moments[0], moments[1]


@bare_kernel
def _factorize(system: BandedSystem, gradients: Array, scratch: Array, moments: Array) -> None:
    """Add each row's form, and eliminate the unknowns that no later row involves. Filter if `scratch` has room."""
    starts, cells, offsets, entries = system.row_starts, system.cell_indices, system.offsets, system.entries
    solution, eliminated_count = system.solution, 0
    for row in range(len(gradients)):
        history, weight = system.histories[row], system.weights[row]
        first, stop = starts[row - history], starts[row + 1]
        _eliminate(system, eliminated_count, first)
        eliminated_count, origin = first, (row + 1 - len(system.forms)) * system.series_count
        for a in range(first, stop):
            form = system.forms[history, cells[a] - origin]
            solution[a] -= weight * gradients[row, cells[a] - origin]
            for b in range(a, stop):
                entries[offsets[a] + b - a] += weight * form[cells[b] - origin]
        if len(scratch) and starts[row] < stop:
            _solve_window(system, first, starts[row], stop, scratch, moments)
    _eliminate(system, eliminated_count, len(solution))


@subroutine
def _eliminate(system: BandedSystem, first: int, stop: int) -> None:
    offsets, entries, solution = system.offsets, system.entries, system.solution
    for a in range(first, stop):
        column = entries[offsets[a] : offsets[a + 1]]
        column[0] = max(column[0], _MIN_PIVOT)
        for k in range(1, len(column)):
            factor, source, target = column[k] / column[0], column[k:], entries[offsets[a + k] :]
            solution[a + k] -= factor * solution[a]
            for m in range(len(source)):
                target[m] -= factor * source[m]


@subroutine
def _solve_window(system: BandedSystem, first: int, row_start: int, stop: int, scratch: Array, moments: Array) -> None:
    """Write the moments of the unknowns from `row_start` to `stop`, from a dense copy of those from `first`."""
    size, current = stop - first, row_start - first
    for i in range(size):
        for j in range(i, size):
            scratch[i, j] = system.entries[system.offsets[first + i] + j - i]
        scratch[i, size] = system.solution[first + i]
    for i in range(size):
        scratch[i, i] = max(scratch[i, i], _MIN_PIVOT)
        for j in range(i + 1, size):
            factor, source, target = scratch[i, j] / scratch[i, i], scratch[i, j : size + 1], scratch[j, j : size + 1]
            for m in range(len(source)):
                target[m] -= factor * source[m]
    for i in range(size - 1, current - 1, -1):
        # Below the diagonal, column `j` holds row `j` of the inverse of the unit upper factor.
        mean, variance = scratch[i, size], 1 / scratch[i, i]
        for j in range(i + 1, size):
            mean -= scratch[i, j] * moments[0, first + j]
            total = scratch[i, j]
            for m in range(i + 1, j):
                total += scratch[i, m] * scratch[j, m]
            scratch[j, i] = -total / scratch[i, i]
            variance += scratch[j, i] ** 2 / scratch[j, j]
        moments[0, first + i], moments[1, first + i] = mean / scratch[i, i], variance


@bare_kernel
def _invert(system: BandedSystem, products: Array, covariance: Array, traces: Array) -> None:
    """Back-substitute, and replace the factor with the band of the inverse by Takahashi's recursion."""
    starts, cells, offsets, entries = system.row_starts, system.cell_indices, system.offsets, system.entries
    solution = system.solution
    for a in range(len(solution) - 1, -1, -1):
        column = entries[offsets[a] : offsets[a + 1]]
        pivot, variance = column[0], 1.0
        for k in range(1, len(column)):
            solution[a] -= column[k] * solution[a + k]
            products[k] = 0
        for k in range(1, len(column)):
            inverse, factors, sums = entries[offsets[a + k] + 1 :], column[k + 1 :], products[k + 1 :]
            factor = column[k]
            total = entries[offsets[a + k]] * factor
            for m in range(len(factors)):
                total += inverse[m] * factors[m]
                sums[m] += inverse[m] * factor
            products[k] += total
        for k in range(1, len(column)):
            variance += column[k] * products[k] / pivot
            column[k] = -products[k] / pivot
        solution[a], column[0] = solution[a] / pivot, variance / pivot
    for row in range(len(traces)):
        history = system.histories[row]
        origin, stop = (row + 1 - len(system.forms)) * system.series_count, starts[row + 1]
        weight = system.weights[row] * (history == len(system.forms) - 1)
        for a in range(starts[row - history], stop):
            form, sums = system.forms[history, cells[a] - origin], covariance[cells[a] - origin]
            traces[row] -= form[cells[a] - origin] * entries[offsets[a]]
            for b in range(a, stop):
                sums[cells[b] - origin] += weight * entries[offsets[a] + b - a]
                traces[row] += 2 * form[cells[b] - origin] * entries[offsets[a] + b - a]

"""Pearson's statistic, its exact null moments, and the strata and weights that correct a table for gaps.

A column is a row of one-byte levels, numbered from 0, with `GAP` where it is missing.
"""

import math

import numpy as np

from unmiss.arrays import Array
from unmiss.kernels import kernel

GAP = 255

_NO_VARIANCE = 1e-9
_PRECISION = 1e-14


@kernel
def margin_terms(total: float, levels: float, inverse_sum: float) -> tuple[float, float]:
    """What one margin brings to the null variance: A - s and s, in the notation of Haldane and Dawson."""
    s = (total * inverse_sum - levels * levels) / (total - 2)
    return (levels - 1) * (total - levels) / (total - 1) - s, s


@kernel
def with_moments(
    statistic: float, total: float, a: float, a_inverse_sum: float, b: float, b_inverse_sum: float
) -> tuple[float, float, float]:
    """The statistic of an a x b table with its mean and variance under permutation; zeros if it cannot vary.

    An inverse sum is that of one over each margin's counts.
    """
    if total < 4 or a < 2 or b < 2:
        return 0.0, 0.0, 0.0
    a_rest, s = margin_terms(total, a, a_inverse_sum)
    b_rest, t = margin_terms(total, b, b_inverse_sum)
    variance = 2 * total / (total - 3) * a_rest * b_rest + total * total * s * t / (total - 1)
    if variance <= _NO_VARIANCE:
        return 0.0, 0.0, 0.0
    return statistic, total * (a - 1) * (b - 1) / (total - 1), variance


@kernel
def log_tail(statistic: float, mean: float, variance: float) -> float:
    """The logarithm of the upper tail of the gamma distribution with these moments. It never underflows."""
    if variance <= 0 or statistic <= 0:
        return 0.0
    shape, x = mean * mean / variance, statistic * mean / variance
    front = shape * math.log(x) - x - math.lgamma(shape)
    if x < shape + 1:  # The lower tail's series converges here, and the upper tail's continued fraction beyond.
        term = series = 1 / shape
        step = shape
        while term > series * _PRECISION:
            step += 1
            term *= x / step
            series += term
        return math.log1p(-math.exp(front) * series)
    denominator = x + 1 - shape
    upper, lower = 1e300, 1 / denominator
    fraction = lower
    for i in range(1, 100_000):
        numerator = i * (shape - i)
        denominator += 2
        lower = 1 / (denominator + numerator * lower)
        upper = denominator + numerator / upper
        fraction *= upper * lower
        if abs(upper * lower - 1) < _PRECISION:
            break
    return front + math.log(fraction)


@kernel
def occupied(counts: Array) -> tuple[float, float]:
    """How many counts are above zero, and the sum of their inverses."""
    levels = inverse_sum = 0.0
    for count in counts:
        if count > 0:
            levels += 1
            inverse_sum += 1 / count
    return levels, inverse_sum


@kernel
def margins(table: Array) -> tuple[Array, Array, float]:
    """A table's row sums, column sums and total."""
    rows, columns, total = np.zeros(table.shape[0]), np.zeros(table.shape[1]), 0.0
    for j in range(table.shape[0]):
        for r in range(table.shape[1]):
            rows[j] += table[j, r]
            columns[r] += table[j, r]
        total += rows[j]
    return rows, columns, total


@kernel
def pearson(table: Array, rows: Array, columns: Array, total: float) -> float:
    """Pearson's statistic against the product of these margins. Empty rows and columns are skipped."""
    statistic = 0.0
    for j in range(len(rows)):
        for r in range(len(columns)):
            expected = rows[j] * columns[r] / total
            if expected > 0:
                statistic += (table[j, r] - expected) ** 2 / expected
    return statistic


@kernel
def cross(start: Array, n_start: int, levels: Array, columns: Array) -> tuple[Array, int]:
    """Number the combinations of `start` and some columns that occur, with -1 in rows where any is missing.

    The full product of levels is never formed, so time and memory are linear in the rows.
    """
    n = len(start)
    cells, n_cells = start.copy(), n_start
    following = np.empty(n, np.int64)
    for column in columns:
        first = np.full(GAP + 1, -1)
        for i in range(n):  # Chain together the rows of each level.
            level = levels[column, i]
            following[i], first[level] = first[level], i
        renamed, last_level = np.empty(n_cells, np.int64), np.full(n_cells, -1)
        n_cells = 0
        for level in range(GAP + 1):
            i = first[level]
            while i >= 0:
                cell = cells[i]
                if level == GAP:
                    cells[i] = -1
                elif cell >= 0:
                    if last_level[cell] != level:
                        last_level[cell], renamed[cell] = level, n_cells
                        n_cells += 1
                    cells[i] = renamed[cell]
                i = following[i]
    return cells, n_cells


@kernel
def joint_levels(levels: Array, columns: Array) -> tuple[Array, int]:
    """Some columns as one variable."""
    # A literal 1 would have `cross` compiled a second time.
    return cross(np.zeros(levels.shape[1], np.int64), np.int64(1), levels, columns)  # type: ignore[arg-type]


@kernel
def row_weights(values: Array, strata: Array, n_strata: int) -> tuple[Array, float]:
    """Each observed row stands for its stratum's missing rows too. Values are negative, and weights 0, at gaps.

    Also gives the share of rows in strata where nothing is observed.
    """
    sizes, observed, weights = np.zeros(n_strata), np.zeros(n_strata), np.zeros(len(values))
    for i in range(len(values)):
        sizes[strata[i]] += 1
        observed[strata[i]] += values[i] >= 0
    stranded = 0.0
    for stratum in range(n_strata):
        if observed[stratum] == 0:
            stranded += sizes[stratum]
        else:
            sizes[stratum] /= observed[stratum]
    for i in range(len(values)):
        weights[i] = sizes[strata[i]] * (values[i] >= 0)
    return weights, stranded / len(values)


@kernel
def weighted_table(values: Array, n_values: int, classes: Array, n_classes: int, weights: Array) -> Array:
    """The weight in each (value, class)."""
    table = np.zeros((n_values, n_classes))
    for i in range(len(values)):
        if values[i] >= 0:
            table[values[i], classes[i]] += weights[i]
    return table


@kernel
def widened(column: Array) -> tuple[Array, int]:
    """A column as `cross` would give it, with -1 at gaps, and one more than its highest value."""
    values, highest = np.empty(len(column), np.int64), 0
    for i in range(len(column)):
        values[i] = -1 if column[i] == GAP else np.int64(column[i])
        highest = max(highest, values[i])
    return values, highest + 1

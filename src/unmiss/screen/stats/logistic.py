"""Tests of where gaps fall: logistic models, with tails that hold for a handful of gaps.

The tail is the double saddlepoint approximation (Skovgaard 1987) to the exact conditional test, which for two classes
and nothing else is Fisher's.
"""

import math

import numpy as np
from scipy import special

from unmiss.arrays import Array
from unmiss.kernels import kernel
from unmiss.screen.stats.algebra import copy, dot, solve

_RIDGE = 0.02  # Keeps finite the coefficient of a batch with no gaps.
_PLAINLY_NULL = 1.5
_MOST_STEPS = 60


@kernel
def _fit(terms: Array, ridge: Array, odds: Array, totals: Array, coefficients: Array, fitted: Array) -> float:
    """Move the coefficients until each term's expected total is met. Returns the information's log determinant.

    `odds` are the rows' own, and `fitted` gets their odds under the model.
    """
    size, n = terms.shape
    step, information, log_determinant = np.zeros(size), np.zeros((size, size)), 0.0
    chances, weighted = np.zeros(n), np.zeros(n)
    for _ in range(_MOST_STEPS):
        fitted[:] = 0.0
        for a in range(1, size):
            for i in range(n):
                fitted[i] += coefficients[a] * terms[a, i]
        common = math.exp(coefficients[0])
        for i in range(n):
            fitted[i] = odds[i] * (common if fitted[i] == 0 else math.exp(min(coefficients[0] + fitted[i], 200.0)))
        for i in range(n):
            chances[i] = fitted[i] / (1 + fitted[i])
        for a in range(size):
            step[a] = totals[a] - dot(terms[a], chances) - ridge[a] * coefficients[a]
            for i in range(n):
                weighted[i] = terms[a, i] * chances[i] * (1 - chances[i])
            for b in range(a + 1):
                information[a, b] = dot(weighted, terms[b])
            information[a, a] += ridge[a] + 1e-9
        log_determinant, longest = solve(information, step), 0.0
        for a in range(size):
            longest = max(longest, abs(step[a]))
        if longest < 1e-7:
            break
        for a in range(size):
            coefficients[a] += step[a] / max(1.0, longest)
    return log_determinant


@kernel
def _likelihood(ridge: Array, totals: Array, coefficients: Array, fitted: Array) -> float:
    total = dot(totals, coefficients)
    for a in range(len(ridge)):
        total -= ridge[a] * coefficients[a] ** 2 / 2
    for odds in fitted:
        total -= math.log(1 + odds)
    return total


@kernel
def gap_scores(gaps: Array, design: Array, contrasts: Array, spacing: float, odds: Array) -> Array:
    """For each of (patterns, rows) and each contrast: the score, its variance, and the normal deviate of its tail.

    Terms are rows, and the design's first is 1. `spacing` is the step by which one gap can move a score.
    """
    size, n = design.shape
    results = np.zeros((len(gaps), len(contrasts), 3))
    terms, ridge = np.zeros((size + 1, n)), np.full(size + 1, _RIDGE)
    ridge[0] = ridge[size] = 0.0
    copy(design, terms)
    own, fitted, scratch, chances, weighted = np.zeros(n), np.zeros(n), np.zeros(n), np.zeros(n), np.zeros(n)
    totals, null, full = np.zeros(size + 1), np.zeros(size), np.zeros(size + 1)
    information, unused = np.zeros((size + 1, size + 1)), np.zeros(size + 1)
    for k in range(len(gaps)):
        for i in range(n):
            own[i] = gaps[k, i]
        for a in range(size):
            totals[a] = dot(design[a], own)
        null[:] = 0.0
        null[0] = math.log(totals[0] / (n - totals[0]))
        null_determinant = _fit(design, ridge[:size], odds, totals[:size], null, fitted)
        for i in range(n):
            chances[i] = fitted[i] / (1 + fitted[i])
        for c in range(len(contrasts)):
            for i in range(n):
                terms[size, i] = contrasts[c, i]
            for a in range(size + 1):
                for i in range(n):
                    weighted[i] = terms[a, i] * chances[i] * (1 - chances[i])
                for b in range(a + 1):
                    information[a, b] = dot(weighted, terms[b])
                information[a, a] += ridge[a] + 1e-9
            solve(information, unused)
            score, variance = dot(contrasts[c], own) - dot(contrasts[c], chances), information[size, size] ** 2
            deviate = max(0.0, abs(score) - spacing / 2) / math.sqrt(variance)
            if deviate > _PLAINLY_NULL:
                totals[size], full[size] = dot(contrasts[c], own) - math.copysign(spacing / 2, score), 0.0
                for a in range(size):
                    full[a] = null[a]
                ratio = math.exp((_fit(terms, ridge, odds, totals, full, scratch) - null_determinant) / 2)
                gain = _likelihood(ridge, totals, full, scratch) - _likelihood(
                    ridge[:size], totals[:size], null, fitted
                )
                root, wald = math.sqrt(2 * max(gain, 1e-6)), 2 * math.sinh(abs(full[size]) * spacing / 2) / spacing
                # The correction is small where it can be trusted, and unbounded where the fit separates the rows.
                deviate = max(0.0, root + min(max(math.log(wald * ratio / root) / root, -1.0), 0.5))
            results[k, c, 0], results[k, c, 1], results[k, c, 2] = score, variance, deviate
    return results


def row_odds(gaps: Array, weights: Array) -> Array:
    """How prone each row is to gaps, as odds about 1: the Rasch model of (patterns, rows), each so many columns.

    Only totals matter to it, so patterns with as many gaps are fitted together, and rows likewise.
    """
    n = gaps.shape[1]
    sizes, of_pattern = np.unique(gaps.sum(axis=1), return_inverse=True)
    counts, of_row, rows = np.unique(np.einsum("k,ki->i", weights, gaps), return_inverse=True, return_counts=True)
    columns = np.bincount(of_pattern, weights)
    by_pattern, by_row = np.log(sizes / (n - sizes)), np.zeros(len(counts))
    for _ in range(_MOST_STEPS):
        chances = special.expit(by_pattern[:, None] + by_row)
        # A weak prior holds back a row that has no gaps, or nothing else.
        step = (counts - columns @ chances - by_row / 4) / (columns @ (chances * (1 - chances)) + 1 / 4)
        by_row += step.clip(-1, 1)
        by_row -= by_row @ rows / n
        chances = special.expit(by_pattern[:, None] + by_row)
        by_pattern += ((sizes - chances @ rows) / ((chances * (1 - chances)) @ rows)).clip(-1, 1)
        if np.abs(step - step @ rows / n).max() < 1e-3:
            break
    return np.exp(by_row[of_row])


def least_log_p(n_gaps: Array, n_rows: int, sizes: Array) -> Array:
    """The smallest two-sided tail that so many gaps could reach, among classes of these sizes."""

    def log_choose(total: Array | int, chosen: Array) -> Array:
        return special.gammaln(total + 1) - special.gammaln(chosen + 1) - special.gammaln(total - chosen + 1)

    counts, sides = np.arange(n_rows + 1)[:, None], np.unique([sizes, n_rows - sizes])
    inside = np.minimum(counts, sides)
    extreme = log_choose(sides, inside) + log_choose(n_rows - sides, counts - inside) - log_choose(n_rows, counts)
    return np.minimum(0, np.log(2) + extreme.min(axis=1))[n_gaps]

"""Normal approximations to the posteriors of logistic and proportional-odds regressions.

A design's first term is the constant. `paths` is (bins, nodes): 1 or -1 for the side that a bin takes at a node, and 0
at a node that it does not pass. `bins` has the bin of each row.
"""

from dataclasses import dataclass

import numpy as np

from unmiss.arrays import Array
from unmiss.kernels import inlined, kernel
from unmiss.models.draws.linalg import (
    compute_gram,
    draw_deviation,
    invert_cholesky,
    multiply,
    multiply_transposed,
    solve_normal_equations,
)
from unmiss.models.draws.shrinkage import Shrinkage

MAX_ITERATION_COUNT = 30
FIT_TOLERANCE = 0.1  # squared standardized length of the last Newton step
_MAX_STEP = 2.0  # in any coefficient
_HESSIAN_REFRESH_INTERVAL = 8  # draws
_MIN_EVENTS_PER_TERM = 8  # for a posterior to count as symmetric
_MIN_CUT_DISTANCE = 1e-3  # logits
_MAX_BIN_CLOSURE = 0.7  # fraction of the distance between two cuts, in one step
_ORDINAL_ROW_WEIGHT = 0.3  # the Fisher information of a row about its logit


def compute_log_likelihoods(logits: Array, sides: Array) -> Array:
    """Return that of each node, from the (rows, nodes) `logits` and `sides`."""
    return np.asarray(np.sum(np.minimum(sides * logits, 0) - np.abs(sides) * np.log1p(np.exp(-np.abs(logits))), axis=0))


@dataclass
class LogisticPosterior:
    """A regression for each node. Arrays are by node, then by term. Draws reuse `roots`, which change slowly."""

    paths: Array
    modes: Array
    roots: Array
    precisions: Array
    is_skewed: Array
    draw_count: int = 0

    @classmethod
    def fit(cls, design: Array, paths: Array, bins: Array, shrinkage: Shrinkage | None = None) -> LogisticPosterior:
        term_count, bin_counts = design.shape[1], np.bincount(bins, minlength=len(paths))
        positive_counts, negative_counts = bin_counts @ (paths > 0), bin_counts @ (paths < 0)
        modes, event_counts = np.zeros((paths.shape[1], term_count)), np.minimum(positive_counts, negative_counts)
        modes[:, 0] = np.log((positive_counts + 0.5) / (negative_counts + 0.5))
        row_weights = positive_counts * negative_counts / np.maximum(positive_counts + negative_counts, 1) / len(bins)
        precisions = (shrinkage or Shrinkage()).compute_precisions(design, event_counts, row_weights)
        roots = np.empty((len(modes), term_count, term_count))
        _optimize_nodes(design, paths, bins, modes, roots, precisions, FIT_TOLERANCE, True)
        return cls(paths, modes, roots, precisions, event_counts < _MIN_EVENTS_PER_TERM * term_count)

    def get_mode(self) -> tuple[Array, Array | float]:
        """Return the (terms, nodes) coefficients, and the term that each bin adds to its log probability."""
        return self.modes.T, 0.0

    def draw(self, design: Array, bins: Array, rng: np.random.Generator) -> tuple[Array, Array | float]:
        """Return a draw in the form of `get_mode`."""
        self.draw_count += 1
        refreshes = self.draw_count % _HESSIAN_REFRESH_INTERVAL == 0
        arrays = design, self.paths, bins, self.modes, self.roots, self.precisions
        _optimize_nodes(*arrays, get_draw_tolerance(design.shape[1]), refreshes)
        return _draw_nodes(*arrays, self.is_skewed, rng), 0.0


@dataclass
class OrdinalPosterior:
    """`mode` has a decreasing intercept for each cut, and then the slopes that all cuts share."""

    mode: Array
    precisions: Array
    cut_count: int

    @classmethod
    def fit(cls, design: Array, paths: Array, bins: Array, shrinkage: Shrinkage | None = None) -> OrdinalPosterior:
        cut_count, bin_counts = paths.shape[1], np.bincount(bins, minlength=len(paths)) + 0.1
        event_counts, row_weights = np.array([[bin_counts.sum() - bin_counts.max()], [_ORDINAL_ROW_WEIGHT]])
        precisions = (shrinkage or Shrinkage()).compute_precisions(design, event_counts, row_weights)[0]
        precisions = np.append(np.full(cut_count, precisions[0]), precisions[1:])
        mode = np.append(np.log(bin_counts.sum() / bin_counts.cumsum()[:-1] - 1), np.zeros(design.shape[1] - 1))
        _optimize_ordinal(design, bins, mode, precisions, FIT_TOLERANCE)
        return cls(mode, precisions, cut_count)

    def get_mode(self) -> tuple[Array, Array | float]:
        return _expand_ordinal(self.mode, self.cut_count)

    def draw(self, design: Array, bins: Array, rng: np.random.Generator) -> tuple[Array, Array | float]:
        root = _optimize_ordinal(design, bins, self.mode, self.precisions, get_draw_tolerance(len(self.mode)))
        return _expand_ordinal(self.mode + draw_deviation(root, rng)[0], self.cut_count)


def get_draw_tolerance(parameter_count: int) -> float:
    """Return the tolerance at which a Newton step within the posterior's own spread is the last."""
    return 2.0 * parameter_count + 4


@kernel
def _optimize_nodes(
    design: Array,
    paths: Array,
    bins: Array,
    modes: Array,
    roots: Array,
    precisions: Array,
    tolerance: float,
    refreshes_roots: bool,
) -> None:
    scores, weights = np.empty(len(design)), np.empty(len(design))
    for node in range(len(modes)):
        mode = modes[node]
        for iteration in range(MAX_ITERATION_COUNT):
            for i in range(len(design)):
                side = paths[bins[i], node]
                miss = _compute_miss(side * _dot(design[i], mode)) if side else 0.0
                scores[i], weights[i] = side * miss, miss * (1 - miss)
            if refreshes_roots or iteration:
                _copy_matrix(invert_cholesky(compute_gram(design, weights, precisions[node])), roots[node])
            gradient = multiply_transposed(design, scores) - precisions[node] * mode
            step, squared_norm = solve_normal_equations(roots[node], gradient)
            if _apply_step(mode, step, 1.0) and squared_norm <= tolerance:
                break


@kernel
def _draw_nodes(
    design: Array,
    paths: Array,
    bins: Array,
    modes: Array,
    roots: Array,
    precisions: Array,
    is_skewed: Array,
    rng: np.random.Generator,
) -> Array:
    coefficients = np.empty((modes.shape[1], len(modes)))
    for node in range(len(modes)):
        mode, (step, squared_norm), scale = modes[node], draw_deviation(roots[node], rng), 1.0
        if is_skewed[node]:
            # The step is shortened until the log density falls no further than the normal one would.
            decrease, likelihood_ratio = 0.0, 1.0
            for t in range(len(mode)):
                decrease += precisions[node, t] * step[t] * (mode[t] + step[t] / 2)
            for i in range(len(design)):
                side = paths[bins[i], node]
                if side != 0:
                    logit = side * _dot(design[i], mode)
                    moved = logit + side * _dot(design[i], step)
                    likelihood_ratio *= (1 + np.exp(min(-moved, 100.0))) / (1 + np.exp(min(-logit, 100.0)))
                    if not 1e-100 < likelihood_ratio < 1e100:
                        decrease, likelihood_ratio = decrease + np.log(likelihood_ratio), 1.0
            scale = np.sqrt(squared_norm / max(2 * (decrease + np.log(likelihood_ratio)), squared_norm))
        for t in range(len(mode)):
            coefficients[t, node] = mode[t] + scale * step[t]
    return coefficients


@kernel
def _optimize_ordinal(design: Array, bins: Array, mode: Array, precisions: Array, tolerance: float) -> Array:
    """Move `mode` toward the maximum, and return the `root` of its covariance."""
    (row_count, term_count), size = design.shape, len(mode)
    cut_count = size - term_count + 1
    slopes, scores, weights, root = np.zeros(term_count), np.empty(row_count), np.empty(row_count), np.empty((0, 0))
    bin_counts = np.full(cut_count + 1, 0.1)
    for i in range(row_count):
        bin_counts[bins[i]] += 1
    for _ in range(MAX_ITERATION_COUNT):
        for t in range(1, term_count):
            slopes[t] = mode[cut_count + t - 1]
        linear, gradient, hessian = multiply(design, slopes), -precisions * mode, np.zeros((size, size))
        cross_products = np.zeros((cut_count, term_count))
        for i in range(row_count):
            scores[i] = weights[i] = 0.0
            for cut in range(max(bins[i] - 1, 0), min(bins[i] + 1, cut_count)):
                side = 1.0 if cut < bins[i] else -1.0
                miss = _compute_miss(side * (linear[i] + mode[cut]))
                gradient[cut] += side * miss
                scores[i] += side * miss
                weights[i] += miss * (1 - miss)
                for t in range(term_count):
                    cross_products[cut, t] += miss * (1 - miss) * design[i, t]
        gram, slope_gradient = compute_gram(design, weights, np.zeros(term_count)), multiply_transposed(design, scores)
        for cut in range(cut_count):
            hessian[cut, cut] = cross_products[cut, 0] + precisions[cut]
        for cut in range(1, cut_count):  # The probability of an inner bin also depends on its width.
            tail = 1 / np.expm1(mode[cut - 1] - mode[cut])
            gradient[cut - 1] += bin_counts[cut] * tail
            gradient[cut] -= bin_counts[cut] * tail
            hessian[cut, cut - 1] = -bin_counts[cut] * tail * (1 + tail)
            hessian[cut - 1, cut - 1] -= hessian[cut, cut - 1]
            hessian[cut, cut] -= hessian[cut, cut - 1]
        for t in range(1, term_count):
            index = cut_count + t - 1
            gradient[index] += slope_gradient[t]
            for k in range(index + 1):
                hessian[index, k] = cross_products[k, t] if k < cut_count else gram[t, k - cut_count + 1]
            hessian[index, index] += precisions[index]
        root = invert_cholesky(hessian)
        (step, squared_norm), divisor = solve_normal_equations(root, gradient), 1.0
        for cut in range(1, cut_count):
            divisor = max(divisor, (step[cut] - step[cut - 1]) / (mode[cut - 1] - mode[cut]) / _MAX_BIN_CLOSURE)
        if _apply_step(mode, step, divisor) and squared_norm < tolerance:
            break
    return root


@kernel
def _expand_ordinal(parameters: Array, cut_count: int) -> tuple[Array, Array]:
    coefficients, bin_weights = np.empty((len(parameters) - cut_count + 1, cut_count)), np.zeros(cut_count + 1)
    for cut in range(cut_count):
        coefficients[0, cut] = min(parameters[cut], coefficients[0, cut - 1] - _MIN_CUT_DISTANCE if cut else np.inf)
        for t in range(1, len(coefficients)):
            coefficients[t, cut] = parameters[cut_count + t - 1]
        if cut:
            bin_weights[cut] = np.log(-np.expm1(coefficients[0, cut] - coefficients[0, cut - 1]))
    return coefficients, bin_weights


@inlined
def _apply_step(mode: Array, step: Array, divisor: float) -> bool:
    """Add `step` to `mode`, divided by at least `divisor`. Return whether it was taken in full."""
    for t in range(len(step)):
        divisor = max(divisor, abs(step[t]) / _MAX_STEP)
    for t in range(len(step)):
        mode[t] += step[t] / divisor
    return divisor == 1


@inlined
def _compute_miss(logit: float) -> float:
    """Return the probability of the other side."""
    return 1 / (1 + np.exp(min(logit, 100.0)))


@inlined
def _dot(row: Array, coefficients: Array) -> float:
    total = 0.0
    for t in range(len(coefficients)):
        total += row[t] * coefficients[t]
    return total


@inlined
def _copy_matrix(source: Array, target: Array) -> None:
    for i in range(len(source)):
        for k in range(len(source)):
            target[i, k] = source[i, k]

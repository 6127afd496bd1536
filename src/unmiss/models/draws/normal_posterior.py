"""Draw the parameters of a normal regression, given completed rows. A design's first term is the constant.

The mean is fitted by least squares even if the variance differs by row, as an analysis would fit it.
"""

import numpy as np

from unmiss.arrays import Array
from unmiss.kernels import kernel
from unmiss.models.draws.gibbs import clip_log_deviation, rescaled
from unmiss.models.draws.linalg import (
    compute_gram,
    draw_deviation,
    invert_cholesky,
    multiply,
    multiply_transposed,
    solve_normal_equations,
)

TRANSFORM_COST = 3.0  # log likelihood
_FLAT_PRECISION = 1e-3  # of a coefficient that has no penalty
_MAX_VARIANCE_ITERATION_COUNT = 12
_MAX_SQUARED_RESIDUAL = 16.0  # standardized, so that one outlier does not decide the variance model
_MAX_NODE_COUNT = 200  # errors over which a mean is computed
_MIN_EXCESS_KURTOSIS = 0.3
_SMOOTHING_FACTOR = 0.6  # of the bandwidth n ** -0.2, with which resampled residuals are smoothed


@kernel
def fit_normal(
    design: Array, responses: Array, evidence: Array, penalties: Array, rng: np.random.Generator
) -> tuple[int, Array, Array, float, int]:
    """Draw one row of the (scales, rows) `responses`, given each one's log prior and Jacobian in `evidence`.

    Return its index, its coefficients, their `root`, the penalized sum of squares and its degrees of freedom.
    """
    row_count = len(design)
    root = invert_cholesky(compute_gram(design, np.ones(row_count), penalties + _FLAT_PRECISION))
    degrees_of_freedom = max(row_count - int(np.sum(penalties == 0)), 2)
    best_score, best_index, best_mode, best_squares = -np.inf, 0, np.zeros(len(root)), 1.0
    for index in range(len(responses)):
        mode, _ = solve_normal_equations(root, multiply_transposed(design, responses[index]))
        fitted, squares = multiply(design, mode), 1e-10 * row_count
        for i in range(row_count):
            squares += (responses[index, i] - fitted[i]) ** 2
        for t in range(len(mode)):
            squares += penalties[t] * mode[t] ** 2
        score = degrees_of_freedom * (evidence[index] / row_count - np.log(squares) / 2)
        score -= np.log(rng.standard_exponential())  # The largest Gumbel-perturbed score is a draw.
        if score > best_score or not index:
            best_score, best_index, best_mode, best_squares = score, index, mode, squares
    return best_index, best_mode, root, best_squares, degrees_of_freedom


@kernel
def fit_variance(design: Array, residuals: Array) -> tuple[Array, Array, float]:
    """Regress the log deviation of standardized `residuals` on `design`.

    Return the coefficients, their `root`, and the gain in log likelihood, discounted for heavy tails.
    """
    row_count, term_count = design.shape
    root = invert_cholesky(compute_gram(design, np.ones(row_count), np.full(term_count, _FLAT_PRECISION)))
    mode, scores, dispersion, gain = np.zeros(term_count), np.empty(row_count), 1.0, 0.0
    for _ in range(_MAX_VARIANCE_ITERATION_COUNT):
        log_deviations, dispersion, gain = multiply(design, mode), 0.0, 0.0
        for i in range(row_count):
            log_deviation = clip_log_deviation(log_deviations[i])
            square = residuals[i] ** 2 * np.exp(-2 * log_deviation)
            gain += (residuals[i] ** 2 - square) / 2 - log_deviation
            scores[i] = (min(square, _MAX_SQUARED_RESIDUAL) - 1) / 2
            if log_deviation != log_deviations[i] and scores[i] * log_deviation > 0:
                scores[i] = 0.0
            dispersion += scores[i] ** 2 / row_count
        step, squared_norm = solve_normal_equations(root, multiply_transposed(design, scores))
        for t in range(term_count):
            mode[t] += step[t] / max(1.0, 2 * np.sqrt(squared_norm / row_count))
        if squared_norm < dispersion / 2:
            break
    return mode, root * np.sqrt(dispersion), gain / max(2 * dispersion, 1.0)


@kernel
def draw_normal_regression(
    design: Array,
    values: Array,
    training_count: int,
    transforms: Array,
    penalties: Array,
    variance_indices: Array,
    rng: np.random.Generator,
) -> tuple[int, float, Array, Array, Array]:
    """Draw a regression of `values` that learns from the first `training_count` rows.

    Return the index of its transform, its deviation, the (terms, 2) coefficients of the mean and the log deviation,
    the (rows, 2) negated residuals and log deviations, and each row's `_draw_error_scales`.
    """
    (row_count, term_count), training = design.shape, design[:training_count]
    responses, evidence = rescaled(values[:training_count], transforms)
    for index in range(len(transforms)):
        evidence[index] -= TRANSFORM_COST * (transforms[index, 0] > 0)
    index, mode, root, squares, degrees_of_freedom = fit_normal(training, responses, evidence, penalties, rng)
    coefficients, linear = np.zeros((term_count, 2)), np.zeros((row_count, 2))
    residuals = responses[index] - multiply(training, mode)
    if len(variance_indices):
        deviation = np.sqrt(squares / degrees_of_freedom)
        variance_design = np.empty((row_count, len(variance_indices)), np.float32)
        for i in range(row_count):
            for t in range(len(variance_indices)):
                variance_design[i, t] = design[i, variance_indices[t]]
        standardized = residuals * (np.sqrt(training_count / degrees_of_freedom) / deviation)
        variance_mode, variance_root, _ = fit_variance(variance_design[:training_count], standardized)
        variance_mode += draw_deviation(variance_root, rng)[0]
        for t in range(len(variance_indices)):
            coefficients[variance_indices[t], 1] = variance_mode[t]
        log_deviations, errors = multiply(variance_design, variance_mode), np.empty(training_count)
        for i in range(row_count):
            linear[i, 1] = log_deviations[i]
        for i in range(training_count):
            scale = np.exp(clip_log_deviation(log_deviations[i]))
            residuals[i], errors[i] = residuals[i] / scale, scale * rng.standard_normal()
        # Least squares on simulated errors has the sandwich covariance.
        gradient = multiply_transposed(training, errors)
        for t in range(term_count):
            gradient[t] += np.sqrt(penalties[t]) * rng.standard_normal()
        step = solve_normal_equations(root, gradient)[0]
    else:
        deviation = np.sqrt(squares / (2 * rng.standard_gamma(degrees_of_freedom / 2)))
        step = draw_deviation(root, rng)[0]
    for t in range(term_count):
        coefficients[t, 0] = mode[t] = mode[t] + deviation * step[t]
    means, other_responses = multiply(design, mode), rescaled(values[training_count:], transforms[index : index + 1])[0]
    for i in range(row_count):
        linear[i, 0] = means[i] - (
            responses[index, i] if i < training_count else other_responses[0, i - training_count]
        )
    return index, deviation, coefficients, linear, _draw_error_scales(residuals, row_count, rng)


@kernel
def _draw_error_scales(residuals: Array, row_count: int, rng: np.random.Generator) -> Array:
    """Return a factor of the deviation for each of `residuals`, and a standardized error for each further row.

    The factors are those of a Student t with the residuals' kurtosis. Under a normal, an outlier would be explained
    by an absurd value in a missing predictor. The errors are resampled residuals, and so keep their skewness.
    """
    count, scales = len(residuals), np.ones(row_count)
    mean, variance, fourth_moment = 0.0, 1e-300, 0.0
    for i in range(count):
        mean += residuals[i] / count
    for i in range(count):
        variance += (residuals[i] - mean) ** 2 / count
    for i in range(count):
        fourth_moment += ((residuals[i] - mean) ** 2 / variance) ** 2 / count
    if fourth_moment - 3 > _MIN_EXCESS_KURTOSIS + 3 * np.sqrt(24 / count):
        degrees_of_freedom = 4 + 6 / (fourth_moment - 3)
        for i in range(count):
            chi_square = 2 * rng.standard_gamma((degrees_of_freedom + 1) / 2)
            scales[i] = np.sqrt((degrees_of_freedom - 2 + residuals[i] ** 2 / variance) / chi_square)
    bandwidth = min(_SMOOTHING_FACTOR * count**-0.2 + 5 / count, 1.0)
    for i in range(count, row_count):
        resampled = (residuals[int(rng.random() * count)] - mean) / np.sqrt(variance)
        scales[i] = np.sqrt(1 - bandwidth**2) * resampled + bandwidth * rng.standard_normal()
    return scales


def shift_above_floor(errors: Array, margins: Array) -> Array:
    """Return standardized `errors` of at least `-margins`, which still have the mean 0 where a margin is positive.

    Clipping alone would raise the mean of the cells near the floor, and so flatten a slope.
    """
    margins = margins.astype(float)
    nodes = errors[:_MAX_NODE_COUNT] - errors[:_MAX_NODE_COUNT].mean()
    clipped_means = np.maximum(margins[:, None] + nodes, 0).mean(axis=1)
    factors = np.maximum(margins, 0) / np.maximum(clipped_means, 1e-12)
    return np.asarray(np.maximum(margins + errors, 0) * factors - margins + 1e-6)

"""Tell censoring from missingness at random (MAR), when both put the missing cells in rows whose other values are low.

Only censoring truncates the observed values, and ties the probability of a missing cell to the column's regression.
Matrices are (rows, columns).
"""

import numpy as np
import scipy

from unmiss.arrays import Array
from unmiss.structure.censoring.depth import approximate_normal_quantiles

_RIDGE_PENALTY = 1.0  # per column
_ITERATION_COUNT = 20
_MIN_VARIANCE = 1e-4  # of standardized values
_MIN_RANDOM_RATE = 1e-4
_LOGISTIC_PENALTY = 0.1


def compute_censoring_log_ratios(
    values: Array, scores: Array, missing_mask: Array, target_indices: Array, max_random_rate: float = 1.0
) -> Array:
    """Return the log likelihood ratio of censoring at the minimum against MAR, for the columns `target_indices`.

    `scores` are from `compute_rank_scores`. Each target needs observed values that vary. Under censoring, a fraction
    of the cells up to `max_random_rate` may also be missing at random.
    """
    low_scores = approximate_normal_quantiles(missing_mask.mean(axis=0) / 2)
    scores = np.where(missing_mask, low_scores, np.nan_to_num(scores))
    predictors = _predict_from_other_columns(scores)
    drivers, selection_penalty = _select_drivers(scores, missing_mask, target_indices)
    values, predictors, missing_mask = (matrix[:, target_indices] for matrix in (values, predictors, missing_mask))
    observed_mask = ~np.isnan(values)
    steps = np.diff(np.sort(values, axis=0), axis=0)
    resolutions = np.min(steps, axis=0, where=steps > 0, initial=np.inf)  # Rounded values begin half a step lower.
    values = np.nan_to_num((values - np.nanmin(values, axis=0) + resolutions / 2) / np.nanstd(values, axis=0))

    means, variances = _fit_regressions(predictors, values, observed_mask, 0)
    mar_terms = _sum_normal_log_densities(values - means, variances, observed_mask)
    mar_terms += np.maximum(
        _fit_logistic_log_likelihoods(predictors, missing_mask, observed_mask | missing_mask),
        _fit_logistic_log_likelihoods(drivers, missing_mask, observed_mask | missing_mask) - selection_penalty,
    )
    censoring_terms = _fit_censored_log_likelihoods(predictors, values, observed_mask, missing_mask, max_random_rate)
    return censoring_terms - mar_terms


def _predict_from_other_columns(scores: Array) -> Array:
    """Return standardized ridge predictions of each cell from its row's other cells, fitted without that row."""
    centered = scores - scores.mean(axis=0)
    row_count, column_count = scores.shape
    left, singular_values, right = np.linalg.svd(centered, full_matrices=False)
    penalty = _RIDGE_PENALTY * column_count
    shrinkages = singular_values**2 / (singular_values**2 + penalty)
    # The inverse of the rows' kernel, applied to each column, and downdated by that column (Sherman-Morrison).
    solved = (left * (singular_values / (singular_values**2 + penalty))) @ right
    inverse_diagonal = (1 - 1 / row_count - left**2 @ shrinkages) / penalty
    predictions = centered - solved / (np.outer(inverse_diagonal, 1 - shrinkages @ right**2) + solved**2 + 1e-12)
    return _standardize(predictions)


def _select_drivers(scores: Array, missing_mask: Array, target_indices: Array) -> tuple[Array, float]:
    """Return the variable that best predicts each target's missing cells, and the log number of candidates.

    The candidates are the other columns' scores, and their missing indicators.
    """
    candidates = _standardize(np.hstack([scores, missing_mask]))
    strengths = np.abs(missing_mask[:, target_indices].T @ candidates)
    for offset in 0, scores.shape[1]:
        strengths[np.arange(len(target_indices)), target_indices + offset] = -1
    return candidates[:, strengths.argmax(axis=1)], float(np.log(candidates.shape[1]))


def _standardize(matrix: Array) -> Array:
    return (matrix - matrix.mean(axis=0)) / (matrix.std(axis=0) + 1e-12)


def _fit_regressions(
    predictors: Array, values: Array, weights: Array, value_variances: Array | float
) -> tuple[Array, Array]:
    """Return the fitted values and the residual variance of each column's weighted regression on its predictor."""
    weights = weights / weights.sum(axis=0)
    centered = predictors - np.sum(weights * predictors, axis=0)
    slopes = np.sum(weights * centered * values, axis=0) / (np.sum(weights * centered**2, axis=0) + 1e-9)
    means = np.sum(weights * values, axis=0) + slopes * centered
    return means, np.maximum(np.sum(weights * ((values - means) ** 2 + value_variances), axis=0), _MIN_VARIANCE)


def _sum_normal_log_densities(residuals: Array, variances: Array, mask: Array) -> Array:
    return -np.sum(mask * (residuals**2 / variances + np.log(2 * np.pi * variances)), axis=0) / 2


def _fit_logistic_log_likelihoods(predictors: Array, outcomes: Array, mask: Array) -> Array:
    """Fit each column's logistic regression by Newton's method, and return its log likelihood."""
    design, coefficients = np.stack([np.ones(predictors.shape), predictors]), np.zeros((predictors.shape[1], 2))
    for _ in range(_ITERATION_COUNT // 2):
        probabilities = scipy.special.expit(np.einsum("arc,ca->rc", design, coefficients))
        gradients = np.einsum("arc,rc->ca", design, mask * (outcomes - probabilities))
        hessians = np.einsum("arc,brc->cab", design * (mask * probabilities * (1 - probabilities)), design)
        hessians += _LOGISTIC_PENALTY * np.eye(2)
        coefficients += np.linalg.solve(hessians, (gradients - _LOGISTIC_PENALTY * coefficients)[:, :, None])[:, :, 0]
    log_odds = np.einsum("arc,ca->rc", design, coefficients)
    return np.sum(mask * (outcomes * log_odds - np.logaddexp(0, log_odds)), axis=0)


def _fit_censored_log_likelihoods(
    predictors: Array, values: Array, observed_mask: Array, missing_mask: Array, max_random_rate: float
) -> Array:
    """Fit regressions that are censored at 0 by EM, with one rate of randomly missing cells for all the columns."""
    means, variances = _fit_regressions(predictors, values, observed_mask | missing_mask, 0)
    random_rate = np.clip(missing_mask.mean() / 10, _MIN_RANDOM_RATE, max_random_rate)
    for _ in range(_ITERATION_COUNT):
        deviations = np.sqrt(variances)
        z_scores = -means / deviations
        probabilities = random_rate + (1 - random_rate) * scipy.special.ndtr(z_scores)
        ratios = (1 - random_rate) * np.exp(-(z_scores**2) / 2) / np.sqrt(2 * np.pi) / probabilities
        completed = np.where(missing_mask, means - deviations * ratios, values)
        completed_variances = missing_mask * variances * (1 - ratios * (z_scores + ratios))
        means, variances = _fit_regressions(predictors, completed, observed_mask | missing_mask, completed_variances)
        random_rate = np.clip(np.mean(missing_mask * random_rate / probabilities), _MIN_RANDOM_RATE, max_random_rate)
    probabilities = random_rate + (1 - random_rate) * scipy.special.ndtr(-means / np.sqrt(variances))
    pattern_terms = np.sum(missing_mask * np.log(probabilities) + observed_mask * np.log1p(-random_rate), axis=0)
    return _sum_normal_log_densities(values - means, variances, observed_mask) + pattern_terms

"""Measure how low the missing values of a column are, from the observed values of the columns correlated with it.

The statistic uses ranks, and only cells that are observed, so columns that are missing together give no evidence.
"""

from dataclasses import dataclass

import numpy as np

from unmiss.arrays import Array

_MIN_PAIR_COUNT = 5  # rows in which both columns are observed
_CORRELATION_PENALTY = 2  # A correlation counts only if its square is above this / the number of rows.
_MAX_RANDOM_DEPTH = 0.5
_MIN_Z_SCORE = 3.0


@dataclass(frozen=True)
class DepthEstimate:
    """Arrays with an entry per column. The depth is `shifts / limit_shifts`.

    It is 0 if values are missing completely at random, and 1 if they are as low as the minimum observed value.
    `standard_errors` are those of `shifts`.
    """

    shifts: Array
    limit_shifts: Array
    standard_errors: Array

    def pool(self) -> DepthEstimate:
        """Return one estimate for all the columns."""
        return DepthEstimate(self.shifts.sum(), self.limit_shifts.sum(), np.sqrt(np.sum(self.standard_errors**2)))

    @property
    def is_low(self) -> Array:
        """Whether the missing values are near the minimum, and significantly lower than random ones."""
        return self.shifts > np.maximum(_MAX_RANDOM_DEPTH * self.limit_shifts, _MIN_Z_SCORE * self.standard_errors)

    @property
    def is_not_low(self) -> Array:
        """Whether the missing values are nearer to random ones than to the minimum, and significantly above it."""
        margins = np.maximum(_MAX_RANDOM_DEPTH * self.limit_shifts, _MIN_Z_SCORE * self.standard_errors)
        return self.limit_shifts - self.shifts > margins


def compute_rank_scores(values: Array, missing_mask: Array) -> Array:
    """Return each column's normal scores, were its `missing_mask` cells the lowest. NaN in `values` stays NaN."""
    scores = np.full(values.shape, np.nan)
    for index, (column, missing_count) in enumerate(zip(values.T, missing_mask.sum(axis=0), strict=True)):
        observed_mask = ~np.isnan(column)
        _, inverse, counts = np.unique(column[observed_mask], return_inverse=True, return_counts=True)
        probabilities = (missing_count + counts.cumsum() - counts / 2) / (missing_count + len(inverse))
        scores[observed_mask, index] = approximate_normal_quantiles(probabilities)[inverse]
    return scores


def approximate_normal_quantiles(probabilities: Array) -> Array:
    """Use Tukey's lambda distribution, so that a table without limits does not import `scipy.special`."""
    return 4.91 * (probabilities**0.14 - (1 - probabilities) ** 0.14)


def estimate_depths(scores: Array, missing_mask: Array, target_indices: Array) -> DepthEstimate:
    """Estimate the depth of the `missing_mask` cells of the columns `target_indices`, from `compute_rank_scores`."""
    observed = (~np.isnan(scores)).astype(float)
    centered = observed * (np.nan_to_num(scores) - np.nansum(scores, axis=0) / np.maximum(observed.sum(axis=0), 1))
    targets, targets_observed = centered[:, target_indices].T, observed[:, target_indices].T
    targets_missing = missing_mask[:, target_indices].T.astype(float)
    missing_counts, observed_counts = targets_missing.sum(axis=1), np.maximum(targets_observed.sum(axis=1), 1)

    # Moments of each (target, predictor) pair, over the rows in which both are observed.
    pair_counts = np.maximum(targets_observed @ observed, 1)
    target_means, predictor_means = targets @ observed / pair_counts, targets_observed @ centered / pair_counts
    target_variances = np.maximum(targets**2 @ observed / pair_counts - target_means**2, 1e-9)
    predictor_variances = np.maximum(targets_observed @ centered**2 / pair_counts - predictor_means**2, 1e-9)
    covariances = targets @ centered / pair_counts - target_means * predictor_means
    squared_correlations = covariances**2 / (target_variances * predictor_variances)
    reliabilities = np.maximum(1 - _CORRELATION_PENALTY / (pair_counts * squared_correlations + 1e-9), 0)
    reliabilities[pair_counts < _MIN_PAIR_COUNT] = 0
    reliabilities[np.arange(len(target_indices)), target_indices] = 0

    # The shift of each predictor where the target is at its minimum, and its sum where the target is missing.
    limit_shifts = reliabilities * covariances / target_variances * (targets.min(axis=1)[:, None] - target_means)
    weights = limit_shifts / predictor_variances
    counts = targets_missing @ observed
    shift_sums = targets_missing @ centered - counts * predictor_means
    row_variances = np.var(centered @ weights.T, axis=0)
    return DepthEstimate(
        shifts=np.sum(weights * shift_sums, axis=1),
        limit_shifts=np.sum(weights * counts * limit_shifts, axis=1),
        standard_errors=np.sqrt(row_variances * missing_counts * (1 + missing_counts / observed_counts)),
    )

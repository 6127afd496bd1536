"""Propose sets of columns that may satisfy an equation, by correlation and by forward selection on incomplete rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from unmiss.arrays import Array

MIN_DEGREES_OF_FREEDOM = 8  # rows beyond one per term
_MAX_TERMS = 64
_MAX_PAIRS = 32
_OUTLIER_THRESHOLD = 3  # mean absolute deviations; a row beyond it is weighted down
_LOW_VALUE_OFFSET = 2  # mean absolute deviations below the mean logarithm
_MIN_LOG_SCALE = 0.05  # mean absolute deviation of the logarithms
_MAX_UNEXPLAINED_INCOMPLETE = 0.3  # fraction of a column's variance, if there are missing values
_MAX_UNEXPLAINED_COMPLETE = 0.03  # fraction of a column's variance, if there are none
_MAX_RESIDUAL_RATIO = 0.93  # fraction of the residual sum of squares that a new term may leave
_SMALL_SAMPLE_PENALTY = 3  # degrees of freedom
_RELATIVE_PRECISION = 1e-5  # fraction of the value: the rounding step of six significant digits
_MAX_EXACT_RESIDUAL = 1e-7  # mean, in standardized units
_MIN_OUTLIER_TEST_ROWS = 100
_ROWS_PER_OUTLIER = 50
_MAX_INLIER_FRACTION = 0.1  # of the residual sum of squares


@dataclass(frozen=True)
class FeatureMatrix:
    """Standardized columns, or their logarithms if `is_log`, with missing cells at 0 and outlying rows weighted down.

    A feature index counts within `column_indices`.
    """

    column_indices: Array
    is_log: bool
    weighted_scores: Array
    observed_mask: Array
    row_weights: Array
    scales: Array  # mean absolute deviations
    magnitudes: Array  # multiply a relative error to give the feature's error
    step_divisors: Array  # divide a rounding step to give the feature's error

    @classmethod
    def from_features(cls, features: Array, column_indices: Array, *, is_log: bool) -> FeatureMatrix:
        """Standardize `features`, which are already logarithms if `is_log`."""
        observed_mask = ~np.isnan(features)
        observed_counts = np.maximum(observed_mask.sum(axis=0), 1)
        means = np.sum(features, axis=0, where=observed_mask) / observed_counts
        scores = np.where(observed_mask, features - means, 0)
        scales = np.abs(scores).sum(axis=0) / observed_counts + 1e-300
        scores /= scales
        row_weights = 1 / np.maximum(np.abs(scores).max(axis=1, initial=0) / _OUTLIER_THRESHOLD, 1)
        if is_log:
            magnitudes = np.ones(len(column_indices))
            step_divisors = np.exp(means - _LOW_VALUE_OFFSET * scales)
        else:
            magnitudes = np.abs(means) + scales
            step_divisors = np.ones(len(column_indices))
        weighted_scores = scores * row_weights[:, None]
        return cls(
            column_indices, is_log, weighted_scores, observed_mask, row_weights, scales, magnitudes, step_divisors
        )

    def find_collinear_features(self) -> Array:
        """Return the indices of the features that the others nearly explain, the best explained first."""
        if len(self.column_indices) < 2:
            return np.zeros(0, int)
        scores = self.weighted_scores
        pairwise_squares = (scores**2).T @ self.observed_mask
        correlations = scores.T @ scores / np.sqrt(pairwise_squares * pairwise_squares.T + 1e-300)
        eigenvalues, eigenvectors = np.linalg.eigh(correlations)
        variance_inflation_factors = (eigenvectors**2 / np.maximum(eigenvalues, 1e-6)).sum(axis=1)
        unexplained_fractions = 1 / variance_inflation_factors
        threshold = _MAX_UNEXPLAINED_COMPLETE if self.observed_mask.all() else _MAX_UNEXPLAINED_INCOMPLETE
        sort_order = np.argsort(unexplained_fractions, kind="stable")
        return sort_order[unexplained_fractions[sort_order] < threshold]

    def select_terms(self, target_index: int, excluded_mask: Array, precisions: Array) -> Iterator[Array]:
        """Regress the feature `target_index` on the others, adding the best one outside `excluded_mask` at each step.

        Yield the column indices of the target and the selected terms whenever the residuals could be rounding error.
        """
        step_errors = precisions[self.column_indices] / self.step_divisors
        rounding_errors = np.hypot(step_errors, _RELATIVE_PRECISION * self.magnitudes) / self.scales
        term_indices = [target_index]
        row_indices = np.flatnonzero(self.observed_mask[:, target_index])
        while len(term_indices) <= _MAX_TERMS and len(row_indices) > len(term_indices) + MIN_DEGREES_OF_FREEDOM:
            scores = self.weighted_scores[row_indices]
            observed_mask = self.observed_mask[row_indices]
            design = np.column_stack([self.row_weights[row_indices], scores[:, term_indices[1:]]])
            basis, triangular_factor = np.linalg.qr(design)
            projection = scores[:, target_index] @ basis
            residuals = scores[:, target_index] - basis @ projection

            if len(term_indices) > 1:
                absolute_residuals = np.abs(residuals)
                coefficients = np.append(1, np.linalg.lstsq(triangular_factor, projection)[0][1:])
                tolerance = np.linalg.norm(coefficients * rounding_errors[term_indices])
                upper_quartile = np.sort(absolute_residuals)[len(residuals) * 3 // 4]
                if upper_quartile < tolerance or _is_dominated_by_outliers(absolute_residuals):
                    yield self.column_indices[term_indices]
                    if absolute_residuals.mean() < _MAX_EXACT_RESIDUAL:
                        return

            residual_ratios = _compute_residual_ratios(basis, residuals, scores, observed_mask)
            residual_ratios[term_indices] = np.inf
            residual_ratios[excluded_mask] = np.inf
            if not residual_ratios.min() < _MAX_RESIDUAL_RATIO:  # NaN also ends the selection.
                return
            best_index = int(residual_ratios.argmin())
            term_indices.append(best_index)
            row_indices = row_indices[observed_mask[:, best_index]]


def find_correlated_pairs(left: FeatureMatrix, right: FeatureMatrix, min_r_squared: float) -> Iterator[Array]:
    """Yield the indices of a column of `left` and its best match in `right`, if their R² is over `min_r_squared`."""
    if not len(right.column_indices):
        return
    left_scores = left.weighted_scores / left.row_weights[:, None]
    right_scores = right.weighted_scores / right.row_weights[:, None]

    # Each statistic is (left features, right features), over the rows in which both are observed.
    row_counts = np.maximum(left.observed_mask.T.astype(float) @ right.observed_mask, 1)
    left_sums = left_scores.T @ right.observed_mask
    right_sums = left.observed_mask.T @ right_scores
    left_squares = (left_scores**2).T @ right.observed_mask - left_sums**2 / row_counts
    right_squares = left.observed_mask.T @ right_scores**2 - right_sums**2 / row_counts
    cross_products = left_scores.T @ right_scores - left_sums * right_sums / row_counts
    r_squared = cross_products**2 / np.maximum(left_squares * right_squares, 1e-300)

    r_squared *= row_counts > MIN_DEGREES_OF_FREEDOM
    r_squared[left.column_indices[:, None] == right.column_indices] = 0
    if right.is_log:  # Over a narrow range, such as calendar years, a logarithm is indistinguishable from a line.
        r_squared[:, right.scales < _MIN_LOG_SCALE] = 0
    for left_index in np.argsort(-r_squared.max(axis=1))[:_MAX_PAIRS]:
        right_index = r_squared[left_index].argmax()
        if r_squared[left_index, right_index] > min_r_squared:
            yield np.array([left.column_indices[left_index], right.column_indices[right_index]])


def _is_dominated_by_outliers(absolute_residuals: Array) -> bool:
    """Return whether a few rows hold nearly all of the sum of squares, as data-entry errors would."""
    if len(absolute_residuals) < _MIN_OUTLIER_TEST_ROWS:
        return False
    squares = np.sort(absolute_residuals**2)
    outlier_count = len(squares) // _ROWS_PER_OUTLIER
    return bool(squares[:-outlier_count].sum() < _MAX_INLIER_FRACTION * squares.sum())


def _compute_residual_ratios(basis: Array, residuals: Array, scores: Array, observed_mask: Array) -> Array:
    """Return the fraction of the sum of squares of `residuals` that each feature in `scores` would leave as a term.

    Each feature is scored on the rows in which it is observed, where `basis` has to be partialled out again.
    A feature that cannot be scored gets infinity.
    """
    augmented_basis = np.column_stack([basis, residuals])
    row_count, term_count = augmented_basis.shape
    outer_products = (augmented_basis[:, :, None] * augmented_basis[:, None, :]).reshape(row_count, -1)
    gram_matrices = (observed_mask.T @ outer_products).reshape(-1, term_count, term_count)
    # (features, term_count, 2): inner products of `augmented_basis` with the residuals and with the feature.
    inner_products = np.stack([gram_matrices[:, -1], scores.T @ augmented_basis], axis=2)
    basis_products = inner_products[:, :-1]
    coefficients = np.linalg.solve(gram_matrices[:, :-1, :-1] + 1e-12 * np.eye(term_count - 1), basis_products)
    explained_products = basis_products.mT @ coefficients

    total_feature_squares = (scores**2).sum(axis=0)
    feature_squares = total_feature_squares - explained_products[:, 1, 1]
    residual_squares = inner_products[:, -1, 0] - explained_products[:, 0, 0]
    cross_products = inner_products[:, -1, 1] - explained_products[:, 0, 1]
    degrees_of_freedom = observed_mask.sum(axis=0) - term_count
    valid_mask = (
        (degrees_of_freedom > MIN_DEGREES_OF_FREEDOM)
        & (feature_squares > 1e-13 * total_feature_squares)
        & (residual_squares > 0)
    )
    partial_r_squared = cross_products**2 / np.where(valid_mask, residual_squares * feature_squares, 1)
    penalties = 1 + _SMALL_SAMPLE_PENALTY / np.maximum(degrees_of_freedom, 1)
    return np.where(valid_mask, np.maximum(1 - partial_r_squared, 0) * penalties, np.inf)

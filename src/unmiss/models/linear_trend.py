"""A small linear regression that says how far a row lies from the training rows, and whether to follow it there."""

from dataclasses import replace

import numpy as np

from unmiss.arrays import Array
from unmiss.stored import require, shaped, stored

_MAX_PREDICTOR_COUNT = 4
_MIN_EXPLAINED_FRACTION = 0.02  # of the residual variance, for a further predictor
_MIN_F_STATISTIC = 10.0  # for a further predictor
_MIN_UNIQUE_VARIANCE_FRACTION = 1e-3  # of a predictor, beyond what the selected ones explain
_RIDGE = 0.03  # of each predictor's variance, divided by the root of the row count
_LEVERAGE_QUANTILE = 0.9  # of the training rows, which have a relative leverage of 1
_TRAINING_QUANTILE = 0.7  # of the fitted values, beyond which rows are held out to test extrapolation
_MIN_TRAINING_ROW_COUNT = 6


@stored("linear-trend")
class LinearTrend:
    """A regression on the features at `feature_indices`, which were observed from `lows` to `highs`."""

    feature_indices: Array
    means: Array
    intercept: float
    coefficients: Array
    precision: Array  # the inverse covariance of the predictors, scaled to give relative leverages
    lows: Array
    highs: Array

    def __post_init__(self) -> None:
        count = len(self.feature_indices)
        vectors = self.means, self.coefficients, self.lows, self.highs
        require(all(shaped(vector, np.float64, count) for vector in vectors), "trend")
        require(shaped(self.precision, np.float64, count, count), "trend")

    def select_predictors(self, features: Array, row_indices: Array) -> Array:
        """Return the predictors of some rows, with missing ones at their means."""
        predictors = features[row_indices[:, None], self.feature_indices]
        return np.where(np.isnan(predictors), self.means, predictors)

    def predict(self, predictors: Array) -> Array:
        return self.intercept + (predictors - self.means) @ self.coefficients

    def is_outside(self, predictors: Array) -> Array:
        return ((predictors < self.lows) | (predictors > self.highs)).any(axis=1)

    def compute_excesses(self, predictors: Array) -> Array:
        """Return the part of each prediction that comes from predictors beyond their observed range."""
        return (predictors - np.clip(predictors, self.lows, self.highs)) @ self.coefficients

    def compute_leverages(self, predictors: Array) -> Array:
        """Return each row's squared Mahalanobis distance, relative to that of an outer training row."""
        return np.einsum("ij,jk,ik->i", predictors - self.means, self.precision, predictors - self.means)


def fit_linear_trend(features: Array, target: Array, candidate_indices: Array) -> LinearTrend | None:
    """Select predictors of the complete `target` among `candidate_indices`. Return None if none of them varies."""
    candidates = features[:, candidate_indices]
    observed_mask = ~np.isnan(candidates)
    means = np.sum(candidates, axis=0, where=observed_mask) / np.maximum(observed_mask.sum(axis=0), 1)
    centered = np.where(observed_mask, candidates - means, 0)
    selected = _select_forward(centered, target - target.mean())
    if not selected:
        return None
    return replace(
        _fit_ridge(centered[:, selected] + means[selected], target), feature_indices=candidate_indices[selected]
    )


def backtest_trend(predictors: Array, target: Array, fitted_values: Array) -> float:
    """Return the error of extrapolating to the rows with the highest `fitted_values`, relative to staying in range."""
    training_mask = fitted_values < np.quantile(fitted_values, _TRAINING_QUANTILE)
    if training_mask.sum() < _MIN_TRAINING_ROW_COUNT:
        return 1.0
    training_target, outer, expected = target[training_mask], predictors[~training_mask], target[~training_mask]
    trend = _fit_ridge(predictors[training_mask], training_target)
    clipped = trend.predict(np.clip(outer, trend.lows, trend.highs)).clip(training_target.min(), training_target.max())
    return float(np.abs(trend.predict(outer) - expected).mean() / (np.abs(clipped - expected).mean() + 1e-9))


def _select_forward(centered: Array, residuals: Array) -> list[int]:
    selected: list[int] = []
    min_variances = np.maximum(_MIN_UNIQUE_VARIANCE_FRACTION * np.square(centered).sum(axis=0), 1e-9)
    min_fraction = max(_MIN_EXPLAINED_FRACTION, _MIN_F_STATISTIC / len(residuals))
    while len(selected) < _MAX_PREDICTOR_COUNT:
        variances = np.square(centered).sum(axis=0)
        gains = np.where(variances > min_variances, np.square(residuals @ centered) / (variances + 1e-300), 0)
        if gains.max(initial=0) <= (min_fraction * (residuals @ residuals) if selected else 0):
            break
        selected.append(best := int(gains.argmax()))
        direction = centered[:, best] / np.sqrt(variances[best])
        residuals = residuals - direction * (direction @ residuals)
        centered = centered - np.outer(direction, direction @ centered)
    return selected


def _fit_ridge(predictors: Array, target: Array) -> LinearTrend:
    means, row_count = predictors.mean(axis=0), len(target)
    centered = predictors - means
    scatter = centered.T @ centered
    inverse = np.linalg.inv(scatter + np.diag(scatter.diagonal() * _RIDGE / np.sqrt(row_count) + 1e-9))
    leverages = ((centered @ inverse) * centered).sum(axis=1)
    return LinearTrend(
        np.arange(len(means)),
        means,
        float(target.mean()),
        inverse @ (centered.T @ target),
        inverse / (np.quantile(leverages, _LEVERAGE_QUANTILE) + 1e-12),
        predictors.min(axis=0),
        predictors.max(axis=0),
    )

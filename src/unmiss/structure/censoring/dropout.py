"""Test whether the missing cells of a matrix are explained by the dropout of low values.

Matrices are (features, samples), and `values` are on the scale on which the noise is additive.
"""

import numpy as np

from unmiss.arrays import Array
from unmiss.structure.censoring.measurements import compute_observed_means
from unmiss.table.kinds import MAX_DISCRETE_VALUE_COUNT

_MIN_MISSING_COUNT = 20  # cells

# The missing rate of the lowest tenth of the features, compared with that of the upper half.
_MIN_RATE_RATIO = 2
_MIN_RATE_DIFFERENCE = 0.04  # fraction of the cells
_TREND_DECAY_RATE = 5  # of the expected missing rate, from the lowest feature to the highest
_MIN_TREND_Z_SCORE = 4.5

# Features as rows.
_MIN_TRENDING_SAMPLE_FRACTION = 0.85  # of the incomplete samples
_MAX_MONOTONE_FRACTION = 0.7  # of the incomplete features

# Features as columns.
_BIN_EDGES = np.array([0.03, 0.07, 0.12, 0.2, 0.35, 0.5, 0.75])  # quantiles of the feature means
_MIN_LARGE_FEATURE_COUNT = 300
_MIN_EXPLAINED_FRACTION = 0.45  # of the variance of the missing rates, net of sampling noise
_MIN_LARGE_EXPLAINED_FRACTION = 0.15  # the same, from _MIN_LARGE_FEATURE_COUNT features
_MIN_BLOCK_RATE_RATIO = 0.5  # missing rate of a feature / that of the lowest tenth
_MAX_BLOCK_VARIANCE_RATIO = 0.6  # variance of the samples' missing rates / its maximum

_MIN_VON_NEUMANN_RATIO = 0.25  # 1 for independent residuals, and near 0 for a smooth series


def estimate_dropout_rates(values: Array, missing_mask: Array, features_in_rows: bool) -> list[float] | None:
    """Return the missing rates of the lowest tenth and the upper half of the features, ranked by mean.

    Return None unless a feature's mean clearly predicts its rate. `features_in_rows` is the layout of the table.
    """
    if missing_mask.sum() < _MIN_MISSING_COUNT:
        return None
    feature_means = compute_observed_means(values, axis=1)
    feature_count = int(np.count_nonzero(~np.isnan(feature_means)))
    missing_mask = missing_mask[np.argsort(feature_means, kind="stable")[:feature_count]]
    rates = missing_mask.mean(axis=1)
    low_feature_rate = float(rates[: feature_count // 10].mean())
    high_feature_rate = float(rates[feature_count // 2 :].mean())
    if low_feature_rate < max(_MIN_RATE_RATIO * high_feature_rate, high_feature_rate + _MIN_RATE_DIFFERENCE):
        return None

    trend = np.exp(-_TREND_DECAY_RATE * np.arange(feature_count) / feature_count)
    if rates.std() == 0 or np.corrcoef(trend, rates)[0, 1] * np.sqrt(feature_count) < _MIN_TREND_Z_SCORE:
        return None
    if features_in_rows:
        is_dropout = _do_samples_follow_trend(missing_mask, trend) and not _is_attrition(missing_mask)
    else:
        # Small quantities that are rarely recorded look similar, but follow no common curve or are missing as a block.
        sparse_feature_mask = rates > _MIN_BLOCK_RATE_RATIO * low_feature_rate
        is_block = _is_missing_as_block(missing_mask[sparse_feature_mask])
        is_dropout = _do_rates_follow_curve(rates, sample_count=missing_mask.shape[1]) and not is_block
    return [low_feature_rate, high_feature_rate] if is_dropout else None


def are_replicate_measurements(values: Array, features_in_rows: bool) -> bool:
    """Return whether the features differ by more than the noise and the samples do, and the samples are no series."""
    values = values[(~np.isnan(values)).sum(axis=1) > 1]
    if len(np.unique(values)) <= MAX_DISCRETE_VALUE_COUNT + 1:  # NaN counts as one value.
        return False
    feature_means = compute_observed_means(values, axis=1)
    sample_offsets, residuals = _remove_additive_effects(values)
    if not 0 < np.median(compute_observed_means(residuals**2, axis=1)) < feature_means.var():
        return False
    if not features_in_rows and sample_offsets.var() > feature_means.var():
        return False
    # If the rows of the table are the steps of a series, so are its features.
    return not (are_samples_a_series(values) or (features_in_rows and are_samples_a_series(values.T)))


def are_samples_a_series(values: Array) -> bool:
    """Return whether adjacent samples predict each other, as a country's years or a sensor's hours do."""
    residuals = _remove_additive_effects(values)[1]
    squared_differences = compute_observed_means(np.diff(residuals, axis=1) ** 2, axis=1)
    von_neumann_ratios = squared_differences / (2 * compute_observed_means(residuals**2, axis=1) + 1e-300)
    return bool(not np.isnan(von_neumann_ratios).all() and np.nanmedian(von_neumann_ratios) <= _MIN_VON_NEUMANN_RATIO)


def _remove_additive_effects(values: Array) -> tuple[Array, Array]:
    """Return the samples' offsets, and the residuals from those and the features' means."""
    centered = values - compute_observed_means(values, axis=1)[:, None]
    sample_offsets = np.nan_to_num(compute_observed_means(centered, axis=0))
    return sample_offsets, centered - sample_offsets


def _do_samples_follow_trend(missing_mask: Array, trend: Array) -> bool:
    """Return whether the missing cells of nearly every incomplete sample correlate positively with `trend`."""
    trending_mask = (trend - trend.mean()) @ missing_mask > 0
    return bool(trending_mask[missing_mask.any(axis=0)].mean() >= _MIN_TRENDING_SAMPLE_FRACTION)


def _is_attrition(missing_mask: Array) -> bool:
    """Return whether the pattern is monotone: people who leave a study lack all later columns, whatever their mean."""
    incomplete_rows = missing_mask[missing_mask.any(axis=1)]
    monotone_mask = np.all(incomplete_rows[:, 1:] >= incomplete_rows[:, :-1], axis=1)
    return bool(monotone_mask.mean() >= _MAX_MONOTONE_FRACTION)


def _do_rates_follow_curve(rates: Array, sample_count: int) -> bool:
    """Return whether a piecewise constant function of rank explains the `rates` of features sorted by mean."""
    feature_count = len(rates)
    bin_indices = np.searchsorted(_BIN_EDGES * feature_count, np.arange(feature_count), side="right")
    bin_rates = np.bincount(bin_indices, rates) / np.maximum(np.bincount(bin_indices), 1)
    fitted_rates = bin_rates[bin_indices]
    sampling_variance = np.mean(fitted_rates * (1 - fitted_rates)) / sample_count
    explained_fraction = float(fitted_rates.var() / max(rates.var() - sampling_variance, 1e-9))
    if feature_count >= _MIN_LARGE_FEATURE_COUNT:
        return explained_fraction > _MIN_LARGE_EXPLAINED_FRACTION
    return explained_fraction > _MIN_EXPLAINED_FRACTION


def _is_missing_as_block(missing_mask: Array) -> bool:
    """Return whether a sample tends to have either all of these features or none."""
    sample_rates = missing_mask.mean(axis=0)
    mean_rate = sample_rates.mean()
    return bool(sample_rates.var() > _MAX_BLOCK_VARIANCE_RATIO * mean_rate * (1 - mean_rate))

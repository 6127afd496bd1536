"""Detect a matrix of measurements in which each feature, such as a metabolite, has its own detection limit.

The evidence is pooled over the features: where one is missing, those correlated with it are low, and its observed
values are truncated at their minimum.
"""

import math
from collections.abc import Sequence

import numpy as np

from unmiss.arrays import Array
from unmiss.structure.censoring.depth import compute_rank_scores, estimate_depths
from unmiss.structure.censoring.dropout import are_samples_a_series
from unmiss.structure.censoring.layouts import find_unannotated_columns, select_sample_columns
from unmiss.structure.censoring.measurements import Measurements, is_multiplicative
from unmiss.structure.censoring.truncation import compute_censoring_log_ratios
from unmiss.table.cells import Cells
from unmiss.table.censoring import SoftLimit
from unmiss.table.column import Column

_MIN_SAMPLE_COUNT = 10
_MIN_FEATURE_COUNT = 10
_MIN_INCOMPLETE_FEATURE_COUNT = 5
_MIN_OBSERVED_COUNT = 5  # cells per feature
_MAX_TIED_MINIMUM_COUNT = 2  # cells per feature, or half its missing cells if that is more

# Subsampling for the tests.
_MAX_TESTED_FEATURE_COUNT = 300
_MAX_TESTED_CELL_COUNT = 60_000
_MIN_TESTED_SAMPLE_COUNT = 400  # takes precedence over _MAX_TESTED_CELL_COUNT

_MIN_DEPTH = 0.25  # Few samples, heavy censoring and randomly missing cells all bring it below 1.
_MIN_DEPTH_Z_SCORE = 4.0
_MIN_LOG_RATIO = 0.08  # per missing cell
_MAX_LOG_RATIO = 0.75  # Censoring gives less than this. More comes from a natural bound or an extreme skew.
_MIN_LOG_RATIO_T_SCORE = 3.0  # over the incomplete features

# Features as rows.
_MIN_INCOMPLETE_SAMPLE_FRACTION = 0.6

_MAX_COMMON_LIMIT_DEVIATION = 0.45  # standard deviation of the features' minima / that of all values


def find_feature_limits(
    measurements: Measurements, columns: Sequence[Column], cells: Sequence[Cells], has_soft_limit: bool
) -> SoftLimit | None:
    """Return the matrix whose features each have a limit, if any.

    If `has_soft_limit`, the features must also differ in their limits: otherwise the common limit says more.
    """
    row_count, column_count = measurements.values.shape
    if row_count < _MIN_SAMPLE_COUNT or column_count < _MIN_FEATURE_COUNT:
        return None
    best_limit, best_log_ratio = None, _MIN_LOG_RATIO
    for features_in_rows in False, True:
        if features_in_rows:
            matrix = select_sample_columns(measurements)
        else:
            matrix = measurements.select_columns(_find_feature_columns(measurements, columns, cells))
        values, missing_mask = matrix.values, matrix.missing_mask
        if features_in_rows:
            values, missing_mask = values.T, missing_mask.T
        if len(values) < _MIN_SAMPLE_COUNT or values.shape[1] < _MIN_FEATURE_COUNT:
            continue
        limit = SoftLimit(matrix.column_indices, features_in_rows, is_multiplicative(values.T), [], is_per_feature=True)
        values, missing_mask = _subsample(limit.to_model_scale(values), missing_mask)
        if not missing_mask.any() or (has_soft_limit and _have_common_limit(values, missing_mask)):
            continue
        if features_in_rows and not _are_columns_samples(values, missing_mask):
            continue
        if best_log_ratio < (log_ratio := _measure_censoring(values, missing_mask)) < _MAX_LOG_RATIO:
            best_limit, best_log_ratio = limit, log_ratio
    return best_limit


def _find_feature_columns(measurements: Measurements, columns: Sequence[Column], cells: Sequence[Cells]) -> Array:
    """Return a mask without annotations. If some column tells censored cells from empty ones, omit all that state any.

    The model of stated limits keeps that distinction, and this one does not.
    """
    feature_mask = find_unannotated_columns(measurements, columns)
    for index in measurements.column_indices:
        if censoring := columns[index].censoring:
            replaced_count = censoring.stated_count if censoring.is_replaced else 0
            if cells[index].missing_mask.sum() > replaced_count:
                return feature_mask & [not columns[index].censoring for index in measurements.column_indices]
    return feature_mask


def _subsample(values: Array, missing_mask: Array) -> tuple[Array, Array]:
    """Return evenly spaced samples and features of (samples, features) matrices, without those too empty to test."""
    feature_indices = np.flatnonzero((~np.isnan(values)).sum(axis=0) >= _MIN_OBSERVED_COUNT)
    feature_indices = feature_indices[:: 1 + len(feature_indices) // (_MAX_TESTED_FEATURE_COUNT + 1)]
    sample_indices = np.flatnonzero(~np.isnan(values[:, feature_indices]).all(axis=1))
    max_sample_count = max(_MIN_TESTED_SAMPLE_COUNT, _MAX_TESTED_CELL_COUNT // max(len(feature_indices), 1))
    sample_indices = sample_indices[:: max(1, math.ceil(len(sample_indices) / max_sample_count))]
    return values[np.ix_(sample_indices, feature_indices)], missing_mask[np.ix_(sample_indices, feature_indices)]


def _measure_censoring(values: Array, missing_mask: Array) -> float:
    """Return the log likelihood ratio of censoring against MAR per missing cell, or -inf if another test fails."""
    if len(values) < _MIN_SAMPLE_COUNT:
        return -np.inf
    minima, missing_counts = np.fmin.reduce(values), missing_mask.sum(axis=0)
    # Values that pile up on their minimum were clipped or are discrete, and look truncated whatever is missing.
    is_continuous = (values == minima).sum(axis=0) <= np.maximum(missing_counts / 2, _MAX_TIED_MINIMUM_COUNT)
    target_indices = np.flatnonzero((missing_counts > 0) & is_continuous & (np.fmax.reduce(values) > minima))
    if len(target_indices) < _MIN_INCOMPLETE_FEATURE_COUNT:
        return -np.inf
    scores = compute_rank_scores(values, missing_mask)
    depth = estimate_depths(scores, missing_mask, target_indices).pool()
    if depth.shifts <= max(_MIN_DEPTH * depth.limit_shifts, _MIN_DEPTH_Z_SCORE * depth.standard_errors):
        return -np.inf
    log_ratios = compute_censoring_log_ratios(values, scores, missing_mask, target_indices)
    if log_ratios.mean() * np.sqrt(len(log_ratios)) < _MIN_LOG_RATIO_T_SCORE * log_ratios.std(ddof=1):
        return -np.inf
    return float(log_ratios.sum() / missing_mask[:, target_indices].sum())


def _are_columns_samples(values: Array, missing_mask: Array) -> bool:
    """Return False for a series, and for a table in which just a few low columns are incomplete."""
    incomplete_fraction = float(missing_mask.any(axis=1).mean())
    return incomplete_fraction >= _MIN_INCOMPLETE_SAMPLE_FRACTION and not are_samples_a_series(values.T)


def _have_common_limit(values: Array, missing_mask: Array) -> bool:
    """Return whether the features' minima, weighted by their missing cells, vary much less than all `values`."""
    minimum_variance = np.cov(np.nan_to_num(np.fmin.reduce(values)), aweights=missing_mask.sum(axis=0), ddof=0)
    return bool(minimum_variance < _MAX_COMMON_LIMIT_DEVIATION**2 * np.nanvar(values))

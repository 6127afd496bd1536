"""Estimate the parameters of a column's transform."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from unmiss.arrays import Array
from unmiss.structure.transforms.knees import KNEE_TO_MINIMUM_RATIO, select_knee
from unmiss.table.censoring import SoftLimit
from unmiss.table.column import Column
from unmiss.table.transform import ColumnTransform, apply_asinh

MAX_SAMPLE_ROW_COUNT = 4_000

_PRIOR_VARIANCE = 0.1  # squared log units, with the weight of one row

# Grid search for a censored normal distribution. The grids are in standard deviations of the values and limits.
_CENTER_GRID = np.linspace(-6, 6, 61)
_SCALE_GRID = np.geomspace(0.4, 6, 21)
_MINIMUM_TO_LOG_KNEE_RATIO = 1_000  # for a column without zeros
_LOGNORMAL_LOG_PRIOR_ODDS = 2.0  # nats


class _Parameters(NamedTuple):
    """The transform of one group. `low` and `high` are encoded values."""

    knee: float
    center: float
    scale: float
    low: float
    high: float


def fit_column_transform(
    columns: Sequence[Column],
    values: Array,
    column_index: int,
    group_column_index: int | None,
    knee: float,
    intervals: Array | None,
) -> ColumnTransform:
    """Fit the transform of one column of the encoded `values`, overall and for each label of its group column.

    `knee` is the overall knee. `intervals` is (2, rows): the bounds of the censored cells, and NaN in other rows.
    """
    column = columns[column_index]
    encoded_values = values[:, column_index]
    overall = _fit_parameters(column, encoded_values, intervals, knee)._replace(low=column.low, high=column.high)

    group_parameters = []
    if group_column_index is not None:
        for code in range(len(columns[group_column_index].labels)):
            group_mask = values[:, group_column_index] == code
            group_values = encoded_values[group_mask]
            if np.isnan(group_values).all():
                group_parameters.append(overall)
            else:
                group_intervals = None if intervals is None else intervals[:, group_mask]
                group_parameters.append(_fit_parameters(column, group_values, group_intervals))

    knees, centers, scales, lows, highs = np.array([*group_parameters, overall], float).T.copy()
    if column.has_user_bounds:
        lows[:] = column.low
        highs[:] = column.high
    return ColumnTransform(column_index, group_column_index, float(column.origin), knees, centers, scales, lows, highs)


def fit_soft_limit_transforms(limit: SoftLimit, columns: Sequence[Column], values: Array) -> list[ColumnTransform]:
    """Fit transforms with a common knee to the columns of a multiplicative `limit`, however few values each has."""
    if not limit.is_multiplicative:
        return []
    origins = [columns[index].origin for index in limit.column_indices]
    intensities = values[:MAX_SAMPLE_ROW_COUNT, limit.column_indices] + origins
    knee = KNEE_TO_MINIMUM_RATIO * np.min(intensities, where=intensities > 0, initial=np.inf)
    transformed = np.arcsinh(intensities / knee)
    observed_mask = ~np.isnan(intensities)
    counts = observed_mask.sum(axis=0)
    centers = np.sum(transformed, axis=0, where=observed_mask) / np.maximum(counts, 1)
    squared_deviations = np.sum((transformed - centers) ** 2, axis=0, where=observed_mask)
    scales = np.sqrt((squared_deviations + _PRIOR_VARIANCE) / (counts + 1))

    transforms = []
    for index, center, scale in zip(limit.column_indices.tolist(), centers, scales, strict=True):
        column = columns[index]
        parameters = np.array(_Parameters(knee, center, scale, column.low, column.high), float)
        transforms.append(ColumnTransform(index, None, float(column.origin), *parameters[:, None]))
    return transforms


def _fit_parameters(
    column: Column, encoded_values: Array, intervals: Array | None, knee: float | None = None
) -> _Parameters:
    """Fit one group of rows. The knee is selected here if `knee` is None or if any cell is censored."""
    missing_mask = np.isnan(encoded_values)
    observed_values = encoded_values[~missing_mask]
    values = observed_values + column.origin
    low, high = observed_values.min(), observed_values.max()

    if intervals is not None:
        intervals = intervals[:, missing_mask & ~np.isnan(intervals[0])]
    if intervals is not None and intervals.size:
        if (intervals[0] < low).any():
            low = column.low
        if (intervals[1] > high).any():
            high = column.high
        return _Parameters(*_fit_censored_normal(values, intervals + column.origin), low, high)

    if knee is None:
        knee = select_knee(values)
    transformed = apply_asinh(values, knee)
    center = transformed.mean()
    scale = transformed.std() or 1e-6 * (abs(center) + 1)
    return _Parameters(knee, center, scale, low, high)


def _fit_censored_normal(values: Array, intervals: Array) -> tuple[float, float, float]:
    """Return the maximum a posteriori knee, center and scale, given exact `values` and (2, count) `intervals`."""
    intervals, interval_counts = np.unique(intervals, axis=1, return_counts=True)
    values_and_limits = np.append(values, intervals[np.isfinite(intervals) & (intervals != 0)])
    knees = [0.0]
    if (values_and_limits >= 0).all() and values_and_limits.any():
        min_positive = values_and_limits[values_and_limits > 0].min()
        if values.all():
            knees.append(min_positive / _MINIMUM_TO_LOG_KNEE_RATIO)
        else:
            knees.append(KNEE_TO_MINIMUM_RATIO * min_positive)

    candidates = []
    for knee in knees:
        transformed = apply_asinh(values, knee)
        grid_unit = apply_asinh(values_and_limits, knee).std() or 1.0
        centers = transformed.mean() + grid_unit * _CENTER_GRID
        scales = grid_unit * _SCALE_GRID
        log_posteriors = _compute_censored_log_likelihoods(
            transformed, apply_asinh(intervals, knee), interval_counts, centers[:, None], scales
        )
        if knee:
            # If the data are inconclusive, the prior favors the lognormal distribution that concentrations follow.
            log_jacobian = -np.log(np.hypot(values, knee)).sum()
            log_posteriors += _LOGNORMAL_LOG_PRIOR_ODDS + log_jacobian
        center_index, scale_index = np.unravel_index(log_posteriors.argmax(), log_posteriors.shape)
        candidates.append((log_posteriors.max(), knee, centers[center_index], scales[scale_index]))
    _, knee, center, scale = max(candidates)
    return knee, center, scale


def _compute_censored_log_likelihoods(
    values: Array, intervals: Array, interval_counts: Array, centers: Array, scales: Array
) -> Array:
    """Return the normal log likelihood, up to a constant, on the grid of (n, 1) `centers` and (m,) `scales`."""
    lower_scores, upper_scores = (intervals[:, :, None, None] - centers) / scales
    probabilities = scipy.special.ndtr(upper_scores) - scipy.special.ndtr(lower_scores)
    censored_terms = np.tensordot(interval_counts, np.log(probabilities + 1e-300), 1)
    mean_squared_errors = values.var() + (values.mean() - centers) ** 2
    return censored_terms - len(values) * (np.log(scales) + mean_squared_errors / (2 * scales**2))

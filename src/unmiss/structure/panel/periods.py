"""Detect a seasonal period from autocorrelations, for a time index that has no calendar."""

import numpy as np

from unmiss.arrays import Array
from unmiss.panel import Panel

_MAX_ROW_COUNT = 30_000
_MAX_COLUMN_COUNT = 16
_MAX_GRID_STEP_COUNT = 8 * _MAX_ROW_COUNT

_MAX_PERIOD = 400  # time steps
_MIN_CYCLE_COUNT = 4  # in the longest series
_MIN_SEARCHED_LAG = 4  # time steps; the search is skipped if the series are too short for this period
_DIFFERENCE_LAGS = (1, 4)  # time steps; a long period is barely visible in first differences
_OUTLIER_LIMIT = 4  # mean absolute deviations

# The prominence of a peak is its autocorrelation less the minimum at shorter lags, if that is positive.
_MIN_PROMINENCE = 0.2
_MIN_Z_SCORE = 3.7
_MIN_SECOND_PEAK_FRACTION = 0.6  # of the prominence of the first peak
_SECOND_PEAK_THRESHOLD_FRACTION = 0.7  # of the prominence that the first peak needs
_MIN_PEAK_SCORE_FRACTION = 0.7  # of the highest score of any lag


def find_period(columns: list[Array], panel: Panel) -> list[float]:
    """Return the shortest lag at which the differences of some column repeat, and repeat again at twice that lag.

    `columns` are in the row order of `panel`. The list holds one period in time steps, or is empty.
    """
    panel = panel[np.arange(min(len(panel), _MAX_ROW_COUNT))]
    series_length = int(np.bincount(panel.members).max())
    max_period = min(series_length // _MIN_CYCLE_COUNT, _MAX_PERIOD)
    if max_period < _MIN_SEARCHED_LAG or not columns:
        return []

    lag_count = 2 * max_period + 2
    grid = _align_to_grid(columns[:_MAX_COLUMN_COUNT], panel, padding=lag_count)
    periods = np.arange(2, max_period + 1)
    scores = np.zeros(len(periods))
    for difference_lag in _DIFFERENCE_LAGS:
        differences = grid[:, difference_lag:] - grid[:, :-difference_lag]
        # Groups share their shocks, so only the length of one series counts as the sample size.
        min_prominence = max(_MIN_PROMINENCE, _MIN_Z_SCORE * np.sqrt(difference_lag / series_length))
        scores += _score_periods(_compute_autocorrelations(differences, lag_count), periods, min_prominence)
    if not scores.any():
        return []
    first_index = np.argmax(scores >= _MIN_PEAK_SCORE_FRACTION * scores.max())
    return [float(periods[first_index])]


def _align_to_grid(columns: list[Array], panel: Panel, padding: int) -> Array:
    """Return `columns` as (columns, time steps), with the groups end to end and `padding` steps between them."""
    increments = np.where(panel.firsts, padding, np.minimum(panel.steps, padding))
    grid_indices = np.rint(np.cumsum(increments)).astype(np.intp)
    grid_indices = grid_indices[grid_indices < _MAX_GRID_STEP_COUNT]
    grid = np.full((len(columns), grid_indices[-1] + 1), np.nan)
    grid[:, grid_indices] = [column[: len(grid_indices)] for column in columns]
    return grid


def _score_periods(autocorrelations: Array, periods: Array, min_prominence: float) -> Array:
    """Return, for each of `periods`, the summed autocorrelation of the series that peak there and at twice that lag."""
    heights = autocorrelations[:, periods]
    is_peak = (heights > autocorrelations[:, periods - 1]) & (heights >= autocorrelations[:, periods + 1])

    prominences = autocorrelations - np.maximum(np.minimum.accumulate(autocorrelations, axis=1), 0)
    first_prominences = prominences[:, periods]
    min_second_prominences = np.maximum(
        _MIN_SECOND_PEAK_FRACTION * first_prominences, _SECOND_PEAK_THRESHOLD_FRACTION * min_prominence
    )
    is_prominent = (first_prominences > min_prominence) & (prominences[:, 2 * periods] > min_second_prominences)
    return np.where(is_peak & is_prominent, heights, 0).sum(axis=0)


def _compute_autocorrelations(series: Array, lag_count: int) -> Array:
    """Return the (series, `lag_count`) autocorrelations from lag 0, over the observed pairs, with outliers clipped."""
    observed_mask = ~np.isnan(series)
    observed_counts = np.maximum(observed_mask.sum(axis=1, keepdims=True), 1)
    means = np.nansum(series, axis=1, keepdims=True) / observed_counts
    deviations = np.where(observed_mask, series - means, 0)
    limits = _OUTLIER_LIMIT * np.abs(deviations).sum(axis=1, keepdims=True) / observed_counts

    product_sums = _sum_lagged_products(np.clip(deviations, -limits, limits), lag_count)
    pair_counts = _sum_lagged_products(observed_mask, lag_count)
    covariances = product_sums / np.maximum(pair_counts, 1)
    return covariances / np.maximum(covariances[:, :1], 1e-300)


def _sum_lagged_products(series: Array, lag_count: int) -> Array:
    """Return the sum over t of `series[:, t] * series[:, t + lag]` for each lag below `lag_count`."""
    fft_size = 1 << int(series.shape[1] + lag_count).bit_length()
    power_spectrum = np.abs(np.fft.rfft(series, fft_size)) ** 2
    return np.fft.irfft(power_spectrum)[:, :lag_count]

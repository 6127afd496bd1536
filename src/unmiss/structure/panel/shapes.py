"""Detect monotonic series, such as a meter reading, and piecewise constant series, such as an interest rate."""

import numpy as np

from unmiss.arrays import Array
from unmiss.panel import Panel

_MIN_CHANGE_COUNT = 20
_MAX_REVERSAL_FRACTION = 0.002  # of the changes
_MAX_RESET_RATIO = 0.3  # of the decreases to the increases
_MAX_RESET_HEIGHT = 0.5  # of the height above the lowest value, which remains after a reset
_MIN_TRIPLE_COUNT = 20  # three consecutive values, of which the first and last are equal
_MIN_CONSTANT_FRACTION = 0.9  # of those triples


def detect_direction(values: Array, panel: Panel) -> int:
    """Return 1 if `values` almost never decrease within a group, -1 if they almost never increase, and otherwise 0."""
    differences = _compute_differences(values, panel)
    increase_count = np.count_nonzero(differences > 0)
    decrease_count = np.count_nonzero(differences < 0)
    change_count = increase_count + decrease_count
    reversal_count = min(increase_count, decrease_count)
    if change_count < _MIN_CHANGE_COUNT or reversal_count > _MAX_REVERSAL_FRACTION * change_count:
        return 0
    return 1 if increase_count > decrease_count else -1


def is_resetting_counter(values: Array, panel: Panel) -> bool:
    """Return whether `values` almost never decrease between adjacent rows, except to near the lowest value."""
    differences = np.where(panel.firsts[1:], np.nan, np.diff(values))
    increase_count, decrease_count = np.count_nonzero(differences > 0), np.count_nonzero(differences < 0)
    if increase_count < _MIN_CHANGE_COUNT or not 0 < decrease_count <= _MAX_RESET_RATIO * increase_count:
        return False
    heights = values - np.nanmin(values)
    reset_count = np.count_nonzero((differences < 0) & (heights[1:] <= _MAX_RESET_HEIGHT * heights[:-1]))
    reversal_count = decrease_count - reset_count
    return bool(reversal_count < reset_count and reversal_count <= _MAX_REVERSAL_FRACTION * increase_count)


def is_calendar_counter(values: Array, panel: Panel) -> bool:
    """Return whether `values` are complete and nearly always rise by the same amount, as an hour or a month does."""
    differences = _compute_differences(values, panel)
    increases = differences[differences > 0]
    is_regular = len(increases) > 0 and np.mean(increases == np.median(increases)) >= _MIN_CONSTANT_FRACTION
    return bool(is_regular and not np.isnan(values).any())


def is_stepwise(values: Array, panel: Panel) -> bool:
    """Return whether a value between two equal neighbors in `values` nearly always equals them."""
    differences = _compute_differences(values, panel)
    has_equal_neighbors = differences[1:] + differences[:-1] == 0
    is_constant = differences[1:][has_equal_neighbors] == 0
    return len(is_constant) >= _MIN_TRIPLE_COUNT and bool(is_constant.mean() >= _MIN_CONSTANT_FRACTION)


def _compute_differences(values: Array, panel: Panel) -> Array:
    """Return the differences of consecutive observed `values`, which are in `panel` order, with NaN between groups."""
    observed_mask = ~np.isnan(values)
    is_same_group = np.diff(panel.groups[observed_mask]) == 0
    return np.where(is_same_group, np.diff(values[observed_mask]), np.nan)

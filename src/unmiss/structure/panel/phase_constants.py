"""Detect a value that a series keeps for part of each period, as solar output stays at 0 through the night."""

import numpy as np

from unmiss.arrays import Array
from unmiss.panel import Panel

_NEIGHBOUR_COUNT = 3  # observed cells at the same phase on each side, and the fewest in all
_MIN_VALUE_FRACTION, _MAX_VALUE_FRACTION = 0.1, 0.9  # of the observed cells, which have the value
_MIN_EXPLAINED_FRACTION = 0.5  # of those cells, which the phase predicts
_MAX_VIOLATION_FRACTION = 0.02  # of the predicted cells
_MIN_ONSETS_PER_PERIOD = 0.3  # changes to the value; a level that lasts for many periods has fewer
_MIN_ONSET_COUNT = 3


def find_phase_constant(values: Array, panel: Panel, periods: list[float]) -> tuple[float, float] | None:
    """Return the first of `periods` in which the mode of `values` has fixed phases, and that mode; or None."""
    observed_mask = ~np.isnan(values)
    if not (periods and observed_mask.any()):
        return None
    distinct_values, counts = np.unique(values[observed_mask], return_counts=True)
    mode, fraction = float(distinct_values[counts.argmax()]), counts.max() / counts.sum()
    if not _MIN_VALUE_FRACTION <= fraction <= _MAX_VALUE_FRACTION:
        return None
    is_mode = values[observed_mask] == mode
    onset_count = np.count_nonzero(is_mode[1:] & ~is_mode[:-1])
    for period in periods:
        is_predicted = find_constant_phases(values, panel, period, mode)[observed_mask]
        if (
            onset_count >= max(_MIN_ONSET_COUNT, _MIN_ONSETS_PER_PERIOD * len(is_mode) / period)
            and np.count_nonzero(is_predicted) >= _MIN_EXPLAINED_FRACTION * counts.max()
            and np.mean(~is_mode[is_predicted]) <= _MAX_VIOLATION_FRACTION
        ):
            return period, mode
    return None


def find_constant_phases(values: Array, panel: Panel, period: float, value: float, *, past_only: bool = False) -> Array:
    """Return the mask of the rows whose nearest observed neighbors at the same phase all equal `value`.

    Only the nearest count, so that the phases may drift, as the length of the night does.
    """
    offsets = [offset for offset in range(-_NEIGHBOUR_COUNT, 0 if past_only else _NEIGHBOUR_COUNT + 1) if offset]
    neighbours = panel.find_phase_neighbours(np.isnan(values), period, offsets)
    is_known = neighbours >= 0
    return np.asarray(
        (is_known.sum(axis=0) >= _NEIGHBOUR_COUNT) & ((values[neighbours] == value) | ~is_known).all(axis=0)
    )

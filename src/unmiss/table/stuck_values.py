"""Find the cells in which a sensor repeats one value for far longer than the rest of its series would suggest."""

import numpy as np

from unmiss.arrays import Array
from unmiss.panel import Panel

_MIN_RUN_COUNT = 30  # of equal values in a column, to estimate how long they usually are
_MIN_LENGTH = 12  # observed cells
_USUAL_LENGTH_QUANTILE = 0.98
_MIN_LENGTH_RATIO = 5  # to that quantile of the lengths, because a slow series repeats more than chance would have it
_MAX_CHANCE_PROBABILITY = 1e-8  # of so long a run anywhere in the column, if each value repeated independently
_MAX_REPEAT_PROBABILITY = 0.5  # A value that usually repeats, such as a rainfall of 0, is a state and not a fault.
_PRIOR_RUN_COUNT = 2  # at the column's repeat probability, in the estimate for one value


def find_stuck_cells(values: Array, panel: Panel) -> Array:
    """Return the mask of the rows from the second to the last of each frozen run. `values` are in `panel` order."""
    rows, stuck_mask = np.flatnonzero(~np.isnan(values)), np.zeros(len(values), bool)
    observed, is_group_start = values[rows], np.diff(panel.groups[rows], prepend=-1) != 0
    starts = np.flatnonzero(is_group_start | (np.diff(observed, prepend=np.nan) != 0))
    lengths = np.diff(starts, append=len(rows))
    if len(starts) < _MIN_RUN_COUNT or lengths.max() < _MIN_LENGTH:
        return stuck_mask

    is_repeated, (_, value_codes) = lengths > 1, np.unique(observed[starts], return_inverse=True)
    column_probability = is_repeated.mean()
    repeat_counts = np.bincount(value_codes, is_repeated)[value_codes] - is_repeated
    probabilities = (repeat_counts + _PRIOR_RUN_COUNT * column_probability) / (
        np.bincount(value_codes)[value_codes] - 1 + _PRIOR_RUN_COUNT
    )
    probabilities = np.maximum(probabilities, column_probability)
    is_whole_group = is_group_start[starts] & np.append(is_group_start[starts[1:]], True)
    is_stuck = (
        (lengths >= max(_MIN_LENGTH, _MIN_LENGTH_RATIO * np.quantile(lengths, _USUAL_LENGTH_QUANTILE, method="lower")))
        & (probabilities < _MAX_REPEAT_PROBABILITY)
        & (np.log(len(starts)) + (lengths - 1) * np.log(probabilities) < np.log(_MAX_CHANCE_PROBABILITY))
        & ~is_whole_group
    )
    for start, length in zip(starts[is_stuck], lengths[is_stuck], strict=True):
        stuck_mask[rows[start] + 1 : rows[start + length - 1] + 1] = True
    return stuck_mask

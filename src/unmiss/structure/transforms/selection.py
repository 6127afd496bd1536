"""Select the numeric columns whose small values would be lost by standardization alone.

A column that spans orders of magnitude is modeled as `asinh(value / knee)`. A column that contains several quantities,
distinguished by a label column, gets a transform and a range for each.
"""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from unmiss.arrays import Array
from unmiss.models.log_scale import measure_steps
from unmiss.structure.transforms.fitting import MAX_SAMPLE_ROW_COUNT, fit_column_transform
from unmiss.structure.transforms.grouping import select_group_columns
from unmiss.structure.transforms.knees import KNEE_TO_MINIMUM_RATIO, compute_normal_losses, select_knees
from unmiss.table.column import Column
from unmiss.table.transform import ColumnTransform

_MAX_MAGNITUDE = 1e100  # keeps sums of squares finite

# With this many transformed columns, the table is taken to consist of similar columns.
_MIN_TRANSFORMED_COLUMN_COUNT = 10
_MIN_TRANSFORMED_COLUMN_PERCENT = 5  # of the eligible columns

_MAX_STEP_RATIO = 0.99  # of a series' steps as ratios to its steps as differences, for it to be logged


def select_transforms(
    columns: Sequence[Column],
    values: Array,
    pairs: Array | None = None,
    intervals: Mapping[int, Array] = {},
    skipped: Collection[int] = (),
) -> list[ColumnTransform]:
    """Select and fit transforms for the `columns` that need one, except those whose index is in `skipped`.

    `values` is (rows, columns) of encoded values and label codes. `pairs` is (2, count): the indices of consecutive
    rows of a time series. `intervals` maps a column index to the (2, rows) bounds of its censored cells.
    """
    column_indices = [
        index
        for index, column in enumerate(columns)
        if index not in skipped and _is_eligible(column, is_censored=index in intervals)
    ]
    if not column_indices:
        return []
    origins = np.array([columns[index].origin for index in column_indices], float)
    sample = values[np.random.default_rng(0).permutation(len(values))[:MAX_SAMPLE_ROW_COUNT]]
    numeric_sample = sample[:, column_indices] + origins

    knees, losses = select_knees(numeric_sample)
    knees = _extend_to_similar_columns(numeric_sample, knees, losses)
    if pairs is not None and pairs.size:
        stride = 1 + pairs.shape[1] // MAX_SAMPLE_ROW_COUNT
        previous_values, next_values = values[pairs[:, ::stride]][:, :, column_indices] + origins
        minimums = np.array([columns[index].low for index in column_indices], float) + origins
        log_sizes, sizes = measure_steps(previous_values.T, next_values.T, order=1)
        knees = _add_log_knees(knees, minimums, log_sizes < _MAX_STEP_RATIO * sizes)
    group_columns = select_group_columns(columns, sample, numeric_sample, knees)

    transforms = []
    for numeric_index, (index, knee) in enumerate(zip(column_indices, knees, strict=True)):
        group_column_index = group_columns.get(numeric_index)
        if knee or group_column_index is not None or index in intervals:
            transform = fit_column_transform(columns, values, index, group_column_index, knee, intervals.get(index))
            transforms.append(transform)
    return transforms


def _is_eligible(column: Column, is_censored: bool) -> bool:
    """Return whether `column` is numeric, not discrete, and of a magnitude that cannot overflow."""
    if not column.varies or column.kind not in ("number", "whole") or column.allowed_values:
        return False
    magnitude = column.scale if is_censored else max(column.high, -column.low)
    return abs(column.origin) + magnitude < _MAX_MAGNITUDE


def _extend_to_similar_columns(values: Array, knees: Array, losses: Array) -> Array:
    """If many columns have a knee, add one to each positive column for which it reduces the loss at all.

    Similar columns need the same transform even if some have a narrower range, or their relations become nonlinear.
    """
    min_count = max(_MIN_TRANSFORMED_COLUMN_COUNT, len(knees) * _MIN_TRANSFORMED_COLUMN_PERCENT / 100)
    if np.count_nonzero(knees) < min_count:
        return knees
    minimums = np.fmin.reduce(values, axis=0)
    log_losses = compute_normal_losses(values, np.where(minimums > 0, KNEE_TO_MINIMUM_RATIO * minimums, 1))
    return _add_log_knees(knees, minimums, log_losses < losses)


def _add_log_knees(knees: Array, minimums: Array, selected_mask: Array) -> Array:
    """Give each positive column in `selected_mask` that has no knee a nearly logarithmic transform."""
    return np.where(selected_mask & (knees == 0) & (minimums > 0), KNEE_TO_MINIMUM_RATIO * minimums, knees)

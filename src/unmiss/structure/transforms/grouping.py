"""Detect numeric columns that contain several quantities, which a label column distinguishes."""

from collections.abc import Sequence

import numpy as np

from unmiss.arrays import Array
from unmiss.structure.transforms.knees import select_knees
from unmiss.table.column import Column
from unmiss.table.transform import apply_asinh

_MAX_GROUP_COLUMN_COUNT = 20  # label columns that are tried
_MIN_ROWS_PER_LABEL = 20  # mean

_MAX_LOG_VARIANCE_RATIO = -1.5  # mean per row of log(variance within the group / overall variance)
_MIN_VARYING_FRACTION = 0.8  # of the rows, in groups that are not constant

_MIN_LOG_LIKELIHOOD_GAIN = 1.5  # nats per row
_MIN_ADDITIONAL_GAIN = 0.5  # nats per row, over a group column with fewer labels
_MIN_GROUP_SIZE = 10  # rows
_MIN_DISTINCT_COUNT = 10  # values per group, unless the group reaches _MIN_DISTINCT_FRACTION
_MIN_DISTINCT_FRACTION = 0.5  # distinct values per row of the group
_MAX_MODE_FRACTION = 0.75  # of the rows of the group


def select_group_columns(columns: Sequence[Column], sample: Array, values: Array, knees: Array) -> dict[int, int]:
    """Map each column of `values` that needs a transform per group to the index of its label column in `columns`.

    `sample` contains encoded rows of all `columns`. `values` contains the same rows of the numeric columns, which have
    the given `knees`.
    """
    max_label_count = len(sample) / _MIN_ROWS_PER_LABEL
    label_column_indices = [
        index for index, column in enumerate(columns) if column.varies and 1 < len(column.labels) <= max_label_count
    ]
    label_column_indices.sort(key=lambda index: len(columns[index].labels))

    group_columns = {}
    required_gains = np.full(values.shape[1], _MIN_LOG_LIKELIHOOD_GAIN)
    for label_column_index in label_column_indices[:_MAX_GROUP_COLUMN_COUNT]:
        group_codes = sample[:, label_column_index]
        for index in _screen_columns(values, knees, group_codes).tolist():
            gain = _compute_grouping_gain(values[:, index], group_codes)
            if gain > required_gains[index]:
                group_columns[index] = label_column_index
                required_gains[index] = gain + _MIN_ADDITIONAL_GAIN
    return group_columns


def _screen_columns(values: Array, knees: Array, group_codes: Array) -> Array:
    """Return the indices of the columns that vary far less within groups than overall.

    This inexpensive test rejects nearly all columns before `_compute_grouping_gain`.
    """
    transformed = apply_asinh(values, knees)
    observed_mask = ~np.isnan(transformed)
    means = np.sum(transformed, axis=0, where=observed_mask) / np.maximum(observed_mask.sum(axis=0), 1)
    centered = np.where(observed_mask, transformed - means, 0)

    distinct_codes = np.unique(group_codes[~np.isnan(group_codes)])
    indicators = (group_codes == distinct_codes[:, None]).astype(float)  # (groups, rows)
    counts = indicators @ observed_mask
    sums = indicators @ centered
    squared_sums = indicators @ centered**2
    total_counts = counts.sum(axis=0)
    group_variances = np.maximum(squared_sums - sums**2 / np.maximum(counts, 1), 0) / np.maximum(counts, 1)
    overall_variances = squared_sums.sum(axis=0) / np.maximum(total_counts, 1)

    log_ratios = np.log((group_variances + 1e-300) / (overall_variances + 1e-300))
    mean_log_ratios = (counts * log_ratios).sum(axis=0) / np.maximum(total_counts, 1)
    varying_counts = counts.sum(axis=0, where=group_variances > 1e-12 * overall_variances)
    return np.flatnonzero(
        (mean_log_ratios < _MAX_LOG_VARIANCE_RATIO) & (varying_counts > _MIN_VARYING_FRACTION * total_counts)
    )


def _compute_grouping_gain(values: Array, group_codes: Array) -> float:
    """Return the log likelihood gain, in nats per row, of one transform per group for the 1-D `values`."""
    # The baseline also omits the unlabeled rows, so that a sparse label column gains nothing by excluding them.
    observed_mask = ~np.isnan(values) & ~np.isnan(group_codes)
    baseline_loss = _compute_best_loss(values[observed_mask])
    total_gain = 0.0
    for code in np.unique(group_codes[observed_mask]):
        group_values = values[observed_mask & (group_codes == code)]
        if _is_continuous(group_values):
            total_gain += len(group_values) * (baseline_loss - _compute_best_loss(group_values))
    return total_gain / observed_mask.sum()


def _compute_best_loss(values: Array) -> float:
    _, losses = select_knees(values[:, None])
    return losses[0]


def _is_continuous(values: Array) -> bool:
    """Return whether a group's `values` are numerous and diverse enough to be a separate quantity.

    A group that is dominated by one value, such as zero, has a small variance without being one.
    """
    if len(values) < _MIN_GROUP_SIZE:
        return False
    _, value_counts = np.unique(values, return_counts=True)
    min_distinct_count = min(_MIN_DISTINCT_FRACTION * len(values), _MIN_DISTINCT_COUNT)
    return len(value_counts) >= min_distinct_count and int(value_counts.max()) < _MAX_MODE_FRACTION * len(values)

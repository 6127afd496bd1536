"""Read the numeric columns that may have a soft limit into one matrix."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from unmiss.arrays import Array
from unmiss.models.log_scale import are_raw_intensities
from unmiss.table.cells import Cells
from unmiss.table.censoring import parse_limit
from unmiss.table.column import Column, SkipReason

# The smallest matrix in which a soft limit is detected.
MIN_SAMPLE_COUNT = 4
MIN_FEATURE_COUNT = 25

# Subsampling of the rows.
_MAX_CELL_COUNT = 400_000
_ROW_BUDGET_RANGE = (300, 2_500)  # rows; takes precedence over _MAX_CELL_COUNT

_MAX_MAGNITUDE = 1e100  # keeps sums of squares finite
_SMALL_COUNTS = (1, 2)
_MAX_SMALL_COUNT_FRACTION = 0.03  # of the observed cells
_MAX_MEAN_REPEAT_COUNT = 1.5  # nonzero cells per distinct value
_MIN_CONSTANT_CELL_COUNT = 3  # Fewer equal values do not show that a column is constant.

# Multiplicative noise.
_MIN_POSITIVE_FEATURE_COUNT = 13
_MIN_POSITIVE_FEATURE_FRACTION = 0.8  # of the features that vary


@dataclass(frozen=True)
class Measurements:
    """A (rows, columns) subsample of the table's columns `column_indices`.

    `values` is NaN in the cells of `missing_mask` and in those of `zero_mask`. The two masks are disjoint.
    """

    column_indices: Array
    values: Array
    missing_mask: Array
    zero_mask: Array

    def select_columns(self, mask: Array) -> Measurements:
        return Measurements(
            self.column_indices[mask], self.values[:, mask], self.missing_mask[:, mask], self.zero_mask[:, mask]
        )

    def count_observed(self) -> Array:
        """Count the values of each column that are not NaN."""
        return (~np.isnan(self.values)).sum(axis=0)


def is_measurement(column: Column, cells: Cells) -> bool:
    """Return whether `column` may contain continuous measurements with an unknown detection limit."""
    if column.kind not in ("number", "whole") or column.skip_reason is SkipReason.EXCLUDED:
        return False
    if abs(column.origin) + column.scale + abs(column.center) > _MAX_MAGNITUDE:
        return False
    if column.censoring and any(limit and limit.value is not None for limit in map(parse_limit, cells.labels)):
        return False  # A stated limit need not be estimated.
    if _is_discrete(column, cells):
        return False
    return column.varies or len(cells.observed_values) < _MIN_CONSTANT_CELL_COUNT or has_zero_minimum(column)


def has_zero_minimum(column: Column) -> bool:
    """Return whether the minimum of `column` is a zero that the user has not declared real."""
    is_protected = 0 in column.protected_values or "0" in column.protected_values
    return column.low + column.origin == 0 and not is_protected


def read_measurements(columns: Sequence[Column], cells: Sequence[Cells], column_indices: list[int]) -> Measurements:
    """Read evenly spaced rows of the columns `column_indices`."""
    max_row_count = int(np.clip(_MAX_CELL_COUNT // len(column_indices), *_ROW_BUDGET_RANGE))
    stride = math.ceil(len(cells[0].missing_mask) / max_row_count)
    values = np.column_stack([_read_column(columns[index], cells[index], stride) for index in column_indices])
    values = values.astype(float)
    zero_mask = (values == 0) & [has_zero_minimum(columns[index]) for index in column_indices]
    return Measurements(
        column_indices=np.array(column_indices, np.int64),
        values=np.where(zero_mask, np.nan, values),
        missing_mask=np.isnan(values),
        zero_mask=zero_mask,
    )


def compute_observed_means(values: Array, axis: int) -> Array:
    """Return the means along `axis`, ignoring NaN. Unlike `np.nanmean`, give NaN for an empty slice without warning."""
    observed_mask = ~np.isnan(values)
    counts = observed_mask.sum(axis=axis)
    return np.where(observed_mask, values, 0).sum(axis=axis) / np.where(counts > 0, counts, np.nan)


def is_multiplicative(values: Array) -> bool:
    """Return whether the (features, samples) `values` are raw intensities, whose noise grows with their mean."""
    deviations = compute_deviations(values)
    positive_mask = (deviations > 0) & (np.fmin.reduce(values, axis=1) > 0)
    min_count: float = min(_MIN_POSITIVE_FEATURE_COUNT, _MIN_POSITIVE_FEATURE_FRACTION * len(values))
    min_count = max(min_count, _MIN_POSITIVE_FEATURE_FRACTION * np.count_nonzero(deviations > 0))
    if np.count_nonzero(positive_mask) < min_count:
        return False
    logs = np.log(values[positive_mask])
    log_deviations = compute_deviations(logs) + 1e-300
    return are_raw_intensities(compute_observed_means(logs, axis=1), deviations[positive_mask], log_deviations)


def compute_deviations(values: Array) -> Array:
    """Return the standard deviation of each row, ignoring NaN."""
    residuals = values - compute_observed_means(values, axis=1)[:, None]
    return np.sqrt(compute_observed_means(residuals**2, axis=1))


def _is_discrete(column: Column, cells: Cells) -> bool:
    """Return whether `column` repeats its values, as counts and survey answers do."""
    may_be_count = column.kind == "whole" and cells.storage == "number" and column.origin <= max(_SMALL_COUNTS)
    if may_be_count and np.isin(cells.observed_values, _SMALL_COUNTS).mean() > _MAX_SMALL_COUNT_FRACTION:
        return True
    if not column.allowed_values:
        return False
    return bool(np.count_nonzero(cells.observed_values) > _MAX_MEAN_REPEAT_COUNT * len(column.allowed_values) + 1)


def _read_column(column: Column, cells: Cells, stride: int) -> Array:
    cells = replace(cells, values=cells.values[::stride], missing_mask=cells.missing_mask[::stride])
    if cells.storage == "number" and not column.suspected_codes:
        return np.where(cells.missing_mask, np.nan, cells.values)
    return column.encode(cells) + column.origin

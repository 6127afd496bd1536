"""Detect soft limits: matrices of similar measurements, such as protein intensities, whose low values drop out.

The evidence is that features with low observed values have more missing cells. `feature_limits` has the test for a
matrix in which each feature has its own limit.
"""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from unmiss.arrays import Array
from unmiss.structure.censoring.dropout import are_replicate_measurements, estimate_dropout_rates
from unmiss.structure.censoring.feature_limits import find_feature_limits
from unmiss.structure.censoring.layouts import cluster_sample_columns, select_feature_columns
from unmiss.structure.censoring.measurements import (
    MIN_FEATURE_COUNT,
    MIN_SAMPLE_COUNT,
    Measurements,
    has_zero_minimum,
    is_measurement,
    is_multiplicative,
    read_measurements,
)
from unmiss.table.cells import Cells
from unmiss.table.censoring import SoftLimit
from unmiss.table.column import Column, SkipReason
from unmiss.table.frames.base import Dtype

# Zeros that may represent censored values.
_MIN_ZERO_FRACTION = 0.01  # of the cells
_MIN_ZERO_TO_MINIMUM_RATIO = 10  # zero cells / cells with the smallest other value

_MIN_NAME_PATTERN_COUNT = 3  # features whose names have the pattern of an empty column's name


def find_soft_limits(
    columns: Sequence[Column], cells: Sequence[Cells], excluded_indices: Collection[int]
) -> tuple[list[SoftLimit], list[int]]:
    """Return the soft limits, and the indices of the columns whose zeros look like values censored by one.

    `excluded_indices` are the columns for which the user has given a rule.
    """
    column_indices = [
        index
        for index, column in enumerate(columns)
        if index not in excluded_indices and is_measurement(column, cells[index])
    ]
    incomplete_count = sum(_may_have_censored_cells(columns[index], cells[index]) for index in column_indices)
    if incomplete_count < MIN_SAMPLE_COUNT or len(cells[0].missing_mask) < MIN_SAMPLE_COUNT:
        return [], []
    measurements = read_measurements(columns, cells, column_indices)
    limits, zero_column_indices = _find_common_limits(measurements, columns)
    if limit := find_feature_limits(measurements, columns, cells, has_soft_limit=bool(limits)):
        return [limit], zero_column_indices
    return limits, zero_column_indices


def _find_common_limits(measurements: Measurements, columns: Sequence[Column]) -> tuple[list[SoftLimit], list[int]]:
    """Test for limits that the features share. Return the same as `find_soft_limits`."""
    if len(measurements.column_indices) >= MIN_FEATURE_COUNT:
        features = select_feature_columns(measurements, columns, is_multiplicative(measurements.values.T))
        if features is not None:
            limits, zero_column_indices = _test_matrices([features], columns, features_in_rows=False)
            if limits or zero_column_indices:
                return limits, zero_column_indices
    return _test_matrices(cluster_sample_columns(measurements), columns, features_in_rows=True)


def include_limit_columns(columns: Sequence[Column], limit: SoftLimit) -> list[Column]:
    """Return `columns` with every column of `limit` set to be filled, even if it is empty or constant."""
    limit_columns = [columns[index] for index in limit.column_indices]
    is_integer = sum(column.kind == "whole" for column in limit_columns) > len(limit_columns) / 2
    ranges = [(column.low + column.origin, column.high + column.origin) for column in limit_columns if column.varies]
    median_low, median_high = np.median(ranges, axis=0)

    updated_columns = list(columns)
    for index, column in zip(limit.column_indices.tolist(), limit_columns, strict=True):
        if column.kind == "empty":
            column = replace(
                column,
                kind="whole" if is_integer else "number",
                dtype=Dtype("numpy"),
                center=median_low,
                low=median_low,
                high=median_low,
            )
        if column.censoring:  # Under a soft limit, a label such as <LOD is an ordinary missing cell.
            column = replace(column, censoring=replace(column.censoring, min_observed=np.inf, includes_missing=False))
        scale = column.scale if column.varies else float(median_high - median_low)
        updated_columns[index] = replace(column, skip_reason=None, allowed_values=[], varies=True, scale=scale)
    return updated_columns


def _may_have_censored_cells(column: Column, cells: Cells) -> bool:
    return bool(cells.missing_mask.any() or has_zero_minimum(column) or column.censoring)


def _test_matrices(
    matrices: list[Measurements], columns: Sequence[Column], *, features_in_rows: bool
) -> tuple[list[SoftLimit], list[int]]:
    """Test the missing cells and the zeros of each matrix for dropout. Return the same as `find_soft_limits`."""
    limits = []
    zero_column_indices = []
    for matrix in matrices:
        values, missing_mask, zero_mask = matrix.values, matrix.missing_mask, matrix.zero_mask
        if not features_in_rows:
            values, missing_mask, zero_mask = values.T, missing_mask.T, zero_mask.T
        limit = SoftLimit(matrix.column_indices, features_in_rows, is_multiplicative(values), [0.0, 0.0])
        transformed = limit.to_model_scale(values)
        observed_counts = (~np.isnan(transformed)).sum(axis=1)
        if np.count_nonzero(observed_counts > 1) < MIN_FEATURE_COUNT:
            continue

        missing_rates = estimate_dropout_rates(transformed, missing_mask, features_in_rows)
        zero_rates = None
        if _is_zero_inflated(values, zero_mask):
            zero_rates = estimate_dropout_rates(transformed, zero_mask, features_in_rows)
        if not (missing_rates or zero_rates) or not are_replicate_measurements(transformed, features_in_rows):
            continue
        if zero_rates:
            zero_column_indices += matrix.column_indices[matrix.zero_mask.any(axis=0)].tolist()
        if missing_rates:
            column_indices = matrix.column_indices
            if not features_in_rows:
                column_indices = _add_empty_features(column_indices, columns)
            limits.append(replace(limit, column_indices=column_indices, missing_rates=missing_rates))
    return limits, zero_column_indices


def _is_zero_inflated(values: Array, zero_mask: Array) -> bool:
    """Return whether zeros far outnumber the smallest of `values`. In count data, zero is just the next value down."""
    if zero_mask.mean() <= _MIN_ZERO_FRACTION:
        return False
    minimum_count = np.count_nonzero(values == np.nanmin(values))
    return bool(zero_mask.sum() > _MIN_ZERO_TO_MINIMUM_RATIO * minimum_count)


def _add_empty_features(feature_indices: Array, columns: Sequence[Column]) -> Array:
    """Extend `feature_indices` with the empty columns that lie between the features or are named like them."""
    pattern_counts = Counter(_get_name_pattern(columns[index]) for index in feature_indices)
    empty_indices = []
    for index, column in enumerate(columns):
        if column.skip_reason is not SkipReason.EMPTY:
            continue
        is_between = feature_indices[0] < index < feature_indices[-1]
        if is_between or pattern_counts[_get_name_pattern(column)] >= _MIN_NAME_PATTERN_COUNT:
            empty_indices.append(index)
    return np.union1d(feature_indices, np.array(empty_indices, np.int64))


def _get_name_pattern(column: Column) -> str:
    """Return the name of `column` with each capital letter as A and each number as 0."""
    return re.sub(r"\d+", "0", re.sub("[A-Z]", "A", str(column.name)))

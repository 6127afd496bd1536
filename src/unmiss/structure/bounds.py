"""The values that a numeric column could take beyond those observed."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.structure.column_names import has_proportion_name
from unmiss.table.column import Column
from unmiss.table.kinds import MAX_EXACT_FLOAT
from unmiss.table.schema import Schema
from unmiss.table.table import Table

_MIN_PROPORTION_MAXIMUM = 0.85  # of 1 or 100, which the largest value must reach unless the name says "percent"
_MIN_MAGNITUDE_RATIO = 1 / 20  # of the observed value nearest to zero, below which a column of one sign does not go
_SERIES_MARGIN = 0.15  # of a series' range, by which a fill may pass either end
_MIN_SERIES_FLOOR_RATIO = 1 / 1.5  # of a positive series' minimum, below which no fill goes
_MIN_REPEAT_COUNT = 3  # An extreme value that occurs this often is a limit.
_POINT_MASS_RATIO = 3  # of an extreme value's count to the mean count of the next values, for it to be a limit
_COMPARED_VALUE_COUNT = 5
_MAX_EXTRAPOLATION = 10.0  # observed ranges, beyond each end


def infer_proportion_limit(low: Array | float, high: Array | float, name: Any = None) -> Array:
    """Return 1 for proportions, 100 for percentages, and else infinity, for values observed from `low` to `high`."""
    limit = np.where(np.less_equal(high, 1), 1.0, 100.0)
    min_high = 0 if has_proportion_name(name) else _MIN_PROPORTION_MAXIMUM * limit
    return np.where(np.greater_equal(low, 0) & (min_high <= high) & (high <= limit), limit, np.inf)


def get_natural_bounds(column: Column, low: float, high: float, dtype: np.dtype) -> tuple[float, float]:
    """Return the values that a column observed from `low` to `high` could take, by its sign, its scale and `dtype`."""
    nearest_to_zero = np.sign([low, high]) if column.kind == "whole" else np.array([low, high]) * _MIN_MAGNITUDE_RATIO
    floor = nearest_to_zero[0] if low >= 0 else -np.inf
    ceiling = nearest_to_zero[1] if high <= 0 else np.inf
    if np.isfinite(limit := float(infer_proportion_limit(low, high, column.name))):
        ceiling = limit
    elif has_proportion_name(column.name) and -1 <= low < 0 <= high <= 1:
        floor, ceiling = -1, 1
    if dtype.kind in "iuf":
        dtype_info = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
        floor, ceiling = max(floor, float(dtype_info.min)), min(ceiling, float(dtype_info.max))
    return floor, ceiling


def compute_extrapolation_bounds(table: Table, column_index: int, observed: Array) -> Array:
    """Return the lowest and highest encoded value of a numeric column, even for a row unlike those `observed`."""
    column, cells = table.schema.columns[column_index], table.cells[column_index]
    extremes = np.array([column.low, column.high], float)
    extended = extremes + np.array([-_MAX_EXTRAPOLATION, _MAX_EXTRAPOLATION]) * np.ptp(extremes)
    if column.has_user_bounds or abs(column.origin) + np.abs(extended).max() > MAX_EXACT_FLOAT:
        return extremes
    dtype = cells.values.dtype if cells.storage == "number" else np.dtype(object)
    low, high = extremes + column.origin
    natural_bounds = np.array(get_natural_bounds(column, low, high, dtype), float) - column.origin
    _, counts = np.unique(observed, return_counts=True)
    is_point_mass = [
        len(ordered) < 3 or ordered[0] >= _POINT_MASS_RATIO * ordered[1 : 1 + _COMPARED_VALUE_COUNT].mean()
        for ordered in (counts, counts[::-1])
    ]
    return np.where(is_point_mass, extremes, np.clip(extended, *natural_bounds))


def widen_series_bounds(schema: Schema, encoded_values: Array, column_indices: Iterable[int]) -> Schema:
    """Return `schema` with bounds that hold each series in `encoded_values`, and a margin for its trend."""
    columns, transforms = list(schema.columns), dict(schema.transform_by_column)
    for index in column_indices:
        column = columns[index]
        observed = encoded_values[~np.isnan(encoded_values[:, index]), index]
        if column.kind not in ("number", "whole") or column.has_user_bounds or not len(observed):
            continue
        if len(observed) > 2 * len(column.allowed_values) and np.isin(observed, column.allowed_values).all():
            continue  # The series still takes only the few values that it took at fit.
        low, high = _compute_series_bounds(observed + column.origin, column.name) - column.origin
        column = replace(column, low=min(column.low, low), high=max(column.high, high), allowed_values=[])
        columns[index] = column
        if index in transforms and transforms[index].group_column_index is None:
            lows, highs = np.array([[column.low], [column.high]], float)
            transforms[index] = replace(transforms[index], lows=lows, highs=highs)
    return replace(schema, columns=columns, transforms=list(transforms.values()))


def compute_running_bounds(values: Array, times: Array, name: Any, prior_extremes: Array | None) -> Array:
    """Return (3, rows) of the lowest and the highest fill, and whether it is an integer, from `values` up to its time.

    `prior_extremes` is (2, rows) of a lowest and a highest value that are also known there, or NaN.
    """
    order = np.argsort(times, kind="stable")
    last_indices = np.searchsorted(times[order], times, side="right") - 1
    low, high, fraction = (
        function.accumulate(item[order])[last_indices]
        for function, item in ((np.fmin, values), (np.fmax, values), (np.fmax, values % 1))
    )
    if prior_extremes is not None:
        low, high = np.fmin(low, prior_extremes[0]), np.fmax(high, prior_extremes[1])
        fraction = np.fmax(fraction, (prior_extremes % 1).sum(axis=0))
    # A forecast may follow its trend as far again as the series has come.
    floor = np.maximum(2 * low - high, np.where(low >= 0, 0, -np.inf))
    ceiling = np.minimum(2 * high - low, np.where(high <= 0, 0, infer_proportion_limit(low, high, name)))
    return np.array([floor, ceiling, fraction == 0])


def _compute_series_bounds(values: Array, name: Any) -> Array:
    """Return the lowest and the highest fill. A series keeps its sign, and a percentage stays within 100."""
    low, high = values.min(), values.max()
    low_margin, high_margin = (
        _SERIES_MARGIN * (high - low) if np.count_nonzero(values == extreme) < _MIN_REPEAT_COUNT else 0.0
        for extreme in (low, high)
    )
    floor = low * _MIN_SERIES_FLOOR_RATIO if low >= 0 else -np.inf
    ceiling = 0.0 if high <= 0 else float(infer_proportion_limit(low, high, name))
    bounds = np.array([max(low - low_margin, floor), min(high + high_margin, ceiling)])
    return bounds if (values % 1).any() else np.rint(bounds)

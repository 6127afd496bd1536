"""Fit a column's labels, or its numeric encoding and bounds.

An encoded value is `(value - column.origin) / column.resolution`. `column.low` and `column.high` are encoded values.
"""

import math
import re
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.errors import InputError
from unmiss.structure.censoring.ranges import (
    apply_censored_range,
    create_censoring,
    extend_range_for_limits,
    is_censored_range,
)
from unmiss.table.cells import Cells, extract_number, to_key
from unmiss.table.censoring import parse_limits
from unmiss.table.column import EXAMPLE_BY_TYPE_NAME, MICROSECONDS_PER_DAY, Column, require_numeric, view_as_numbers
from unmiss.table.kinds import MAX_DISCRETE_VALUE_COUNT, MAX_EXACT_FLOAT, Kind

_TIME_RESOLUTIONS = (MICROSECONDS_PER_DAY, 3_600_000_000, 60_000_000, 1_000_000, 1_000, 1)  # microseconds
_MAX_DECIMAL_COUNT = 15
_MAX_INTEGER_BOUND = MAX_EXACT_FLOAT / 4  # replaces an infinite bound of an integer, date or time column
_PACKED_DATE_RANGE = (19_000_000, 22_000_000)  # YYYYMMDD, exclusive

# Values were clipped to a bound if at least this many equal it.
_MIN_CLIPPED_COUNT = 3  # cells
_MIN_CLIPPED_PERCENT = 2  # of the observed cells


def fit_label_column(column: Column, cells: Cells) -> Column:
    """Return `column` with the labels that occur in `cells`, in descending order of frequency."""
    cells = column.mask_unusable(cells).to_labels()
    counts = cells.count_levels()
    # Ties are broken by text, so that the mode depends on neither the frame library nor the row order.
    label_indices = sorted(np.flatnonzero(counts), key=lambda index: (-counts[index], str(cells.labels[index])))
    labels = [to_key(cells.labels[index]) for index in label_indices]
    return replace(column, labels=labels, varies=len(labels) > 1)


def fit_numeric_column(column: Column, cells: Cells, bounds: Any, replaced: bool | None = None) -> Column:
    """Return `column` with the encoding, standardization and permitted range of `cells`.

    `bounds` is the user's `(low, high)`, or None. `replaced` is whether cells that state a limit, such as <5, are to
    be replaced; if it is None, limits are not parsed.
    """
    limits = {} if replaced is None else parse_limits(cells, column.protected_values)
    usable_cells = column.mask_unusable(cells)
    column, encoded_values = _fit_encoding(column, usable_cells)
    if usable_cells.storage == "label":
        column = _fit_label_format(column, usable_cells.get_used_labels())
    if column.kind in ("number", "whole") and (limits or replaced):
        stated_mask = cells.mask_values(list(limits)).missing_mask & ~cells.missing_mask
        censoring = create_censoring(
            column, encoded_values, stated_count=int(np.count_nonzero(stated_mask)), is_replaced=bool(replaced)
        )
        column = extend_range_for_limits(column, list(limits.values()), censoring)
    if bounds is not None:
        column = _apply_user_bounds(column, encoded_values, bounds)
    return column


def are_packed_dates(values: Array) -> bool:
    """Return whether the integer `values` have the form YYYYMMDD, so that an interpolated value is rarely valid."""
    low, high = _PACKED_DATE_RANGE
    if not low < values.min() <= values.max() < high:
        return False
    months = values // 100 % 100
    days = values % 100
    return bool(((months >= 1) & (months <= 12) & (days >= 1) & (days <= 31)).all())


def _fit_encoding(column: Column, cells: Cells) -> tuple[Column, Array]:
    """Return `column` with its encoding, range and standardization, and the encoded observed values."""
    observed_mask = ~cells.missing_mask
    numeric_cells = require_numeric(column.name, cells, instants=column.kind in ("date", "time"))
    values = view_as_numbers(numeric_cells)[observed_mask]
    if column.kind == "number":
        values = values.astype(float)
        return _fit_standardization(column, values, low=float(values.min()), high=float(values.max())), values

    origin = int(values.min())
    resolution = 1
    if column.kind != "whole":
        resolution = next(unit for unit in _TIME_RESOLUTIONS if not ((values - origin) % unit).any())
    column = replace(column, origin=origin, resolution=resolution)
    encoded_values = column.encode_numeric(numeric_cells)[observed_mask]
    if column.kind == "whole":
        distinct_values = np.unique(encoded_values)
        if len(distinct_values) <= MAX_DISCRETE_VALUE_COUNT or are_packed_dates(values):
            column = replace(column, allowed_values=distinct_values.tolist())
    high = (int(values.max()) - origin) // resolution
    return _fit_standardization(column, encoded_values, low=0, high=high), encoded_values


def _fit_standardization(column: Column, encoded_values: Array, low: float, high: float) -> Column:
    """Return `column` with the range `[low, high]`, and the mean and standard deviation of `encoded_values`."""
    if low == high:
        return replace(column, low=low, high=high, center=low, scale=1.0, varies=False)
    # Normalizing first prevents overflow and underflow in the squares.
    magnitude = float(max(abs(low), abs(high)))
    normalized_values = encoded_values / magnitude
    center = float(normalized_values.mean()) * magnitude
    scale = float(normalized_values.std()) * magnitude
    return replace(column, low=low, high=high, center=center, scale=scale, varies=True)


def _fit_label_format(column: Column, labels: list[Any]) -> Column:
    """Record the format of a numeric column that is stored as `labels`, without retaining any of its values."""
    first_label = labels[0]
    format_example = None
    if isinstance(first_label, str):
        format_example = re.sub(r"\d", "0", first_label)
    elif type(first_label).__name__ in EXAMPLE_BY_TYPE_NAME:
        format_example = type(first_label).__name__

    decimal_count = 0
    if column.kind == "number" and isinstance(first_label, str | Decimal):
        decimal_count = max(map(_count_decimals, labels))
    if not 0 < decimal_count <= _MAX_DECIMAL_COUNT:
        decimal_count = 0
    return replace(column, format_example=format_example, decimals=decimal_count)


def _count_decimals(label: Any) -> int:
    """Count the digits after the decimal point. The count is negative for a label such as 1e3."""
    text = extract_number(label) if isinstance(label, str) else str(label)
    return -int(Decimal(text or 0).as_tuple().exponent)


def _apply_user_bounds(column: Column, encoded_values: Array, bounds: Any) -> Column:
    """Replace the observed range with the user's `bounds`.

    A bound of None keeps the observed extreme, unless the other bound lies beyond that.
    """
    lower_bound, upper_bound = _encode_bounds(column, bounds)
    low = column.low if lower_bound is None else lower_bound
    high = column.high if upper_bound is None else upper_bound
    if upper_bound is None:
        high = max(low, high)
    else:
        low = min(low, high)
    if column.varies and column.kind in ("number", "whole") and is_censored_range(encoded_values, low, high):
        column = apply_censored_range(
            column, encoded_values, low, high, extend_low=lower_bound is None, extend_high=upper_bound is None
        )
    else:
        column = replace(column, low=low, high=high)

    # If the observed values were clipped to a bound, fills are clipped too. Otherwise it truncates their distribution.
    truncated_bounds = [
        lower_bound is not None and not _is_clipped(encoded_values, column.low),
        upper_bound is not None and not _is_clipped(encoded_values, column.high),
    ]
    allowed_values = [value for value in column.allowed_values if column.low <= value <= column.high]
    return replace(column, allowed_values=allowed_values, has_user_bounds=True, truncated_bounds=truncated_bounds)


def _is_clipped(encoded_values: Array, bound: float) -> bool:
    """Return whether `encoded_values` have a point mass on `bound`."""
    count = int(np.count_nonzero(encoded_values == bound))
    return count >= _MIN_CLIPPED_COUNT and 100 * count >= _MIN_CLIPPED_PERCENT * len(encoded_values)


def _encode_bounds(column: Column, bounds: Any) -> tuple[float | None, float | None]:
    """Validate the user's `bounds` and convert them to encoded values."""
    message = f"bounds for {column.name!r} must be (low, high) with a possible value between, not {bounds!r}."
    try:
        lower, upper = (_encode_bound(bound, column.kind, column.origin, column.resolution) for bound in bounds)
    except TypeError, ValueError:
        raise InputError(message) from None
    if column.kind != "number":
        lower = None if lower is None else math.ceil(lower)
        upper = None if upper is None else math.floor(upper)
    if lower is not None and upper is not None and lower > upper:
        raise InputError(message)
    return lower, upper


def _encode_bound(bound: Any, kind: Kind, origin: int, resolution: int) -> float | None:
    if bound is None:
        return None
    if bound != bound:
        raise ValueError("a bound is NaN")
    if isinstance(bound, float) and math.isinf(bound):
        return bound if kind == "number" else math.copysign(_MAX_INTEGER_BOUND / resolution, bound)
    if kind in ("date", "time"):
        bound_cells = Cells.from_array(np.array([bound]))
        bound = view_as_numbers(require_numeric("bounds", bound_cells, instants=True))[0]
    return (to_key(bound) - origin) / resolution  # type: ignore[operator]

"""The range that the fills of a censored column may take, which extends beyond the observed values."""

from dataclasses import replace

import numpy as np

from unmiss.arrays import Array
from unmiss.table.censoring import Censoring, Limit
from unmiss.table.column import Column

# How far fills may lie beyond a stated limit.
_LOWER_LIMIT_MARGIN = 0.5  # multiples of the range of the values and limits
_UPPER_LIMIT_MARGIN = 2  # multiples of the range of the values and limits
_MIN_FILL_TO_LIMIT_RATIO = 0.25  # replaces the lower margin in a nonnegative column

# User bounds that exclude the observed values.
_MAX_INSIDE_FRACTION = 0.25  # of the observed cells
_MIN_OUTSIDE_FRACTION = 0.5  # of the observed cells
_LOWER_BOUND_MARGIN = 2  # multiples of the observed range
_UPPER_TO_LOWER_MARGIN_RATIO = 10


def create_censoring(
    column: Column, encoded_values: Array, *, stated_count: int = 0, is_replaced: bool = False
) -> Censoring:
    """Summarize the observed `encoded_values` of a column in which `stated_count` cells state a limit."""
    values = encoded_values + column.origin
    floor = 0.0 if values.min() >= 0 else -np.inf
    min_above_floor = np.min(values, where=values > floor, initial=values.max() or 1)
    return Censoring(float(min_above_floor), float(values.max()), floor, stated_count, is_replaced)


def extend_range_for_limits(column: Column, limits: list[Limit], censoring: Censoring) -> Column:
    """Extend the range of `column` beyond its stated `limits`, because missing values may also be censored."""
    lower_limits, upper_limits = [], []
    for limit in limits:
        if limit.is_below:
            lower_limits.append(censoring.min_observed if limit.value is None else limit.value)
        else:
            upper_limits.append(censoring.max_observed if limit.value is None else limit.value)

    low = column.low + column.origin
    high = column.high + column.origin
    value_range = float(np.ptp([low, high, *lower_limits, *upper_limits])) or abs(low) or 1.0
    if lower_limits and (min_limit := min(lower_limits)) > censoring.floor:
        if censoring.floor < 0:
            low = min(low, min_limit - _LOWER_LIMIT_MARGIN * value_range)
        else:
            precision = 10.0**-column.decimals if column.decimals else 0
            low = min(low, max(_MIN_FILL_TO_LIMIT_RATIO * min_limit, precision))
    if upper_limits:
        high = max(high, max(upper_limits) + _UPPER_LIMIT_MARGIN * value_range)
    return replace(
        column,
        low=_round_to_precision(column, low - column.origin),
        high=_round_to_precision(column, high - column.origin),
        scale=column.scale if column.varies else value_range,
        allowed_values=[],
        varies=True,
        censoring=censoring,
    )


def is_censored_range(encoded_values: Array, low: float, high: float) -> bool:
    """Return whether `[low, high]` excludes the bulk of `encoded_values`, and so describes only the missing cells."""
    inside_fraction = np.mean((encoded_values > low) & (encoded_values < high))
    outside_fraction = np.mean((encoded_values < low) | (encoded_values > high))
    return bool(inside_fraction < _MAX_INSIDE_FRACTION and outside_fraction > _MIN_OUTSIDE_FRACTION)


def apply_censored_range(
    column: Column, encoded_values: Array, low: float, high: float, *, extend_low: bool, extend_high: bool
) -> Column:
    """Treat the missing cells of `column` as censored to the encoded range `[low, high]`.

    `extend_low` and `extend_high` mark a side for which the user gave no bound.
    """
    censoring = replace(column.censoring or create_censoring(column, encoded_values), includes_missing=True)
    margin = _LOWER_BOUND_MARGIN * (column.high - column.low)
    if extend_low:
        low = high - margin
        encoded_floor = censoring.floor - column.origin
        if encoded_floor < high:
            low = max(low, encoded_floor)
        low = _round_to_precision(column, low)
    if extend_high:
        high = low + _UPPER_TO_LOWER_MARGIN_RATIO * margin
    return replace(column, low=low, high=high, censoring=censoring, allowed_values=[])


def _round_to_precision(column: Column, encoded_value: float) -> float:
    if column.kind != "number":
        return round(encoded_value)
    return round(encoded_value, column.decimals) if column.decimals else encoded_value

"""How far a draw may leave the observed range. Kept inside it, a column that lost its largest values biases a slope."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from unmiss.arrays import Array
from unmiss.structure.bounds import get_natural_bounds
from unmiss.table.column import Column
from unmiss.table.kinds import MAX_EXACT_FLOAT
from unmiss.table.table import Table

_MAX_EXTENSION = 2.0  # observed ranges, beyond each end
_MIN_POINT_MASS_COUNT = 3  # cells at an extreme value, for it to be a floor or a ceiling
_MAX_FLOAT = 1e300


class DrawBounds(NamedTuple):
    """Encoded (low, high) pairs. A draw is truncated to `sampling`, and then clipped to `clipping`.

    They differ at a point mass on an extreme value, to which the draws beyond it belong.
    """

    clipping: Array
    sampling: Array


def widen_for_draws(table: Table, encoded_values: Array) -> tuple[Table, dict[int, Array]]:
    """Return the table with its clipping bounds, and by column index the (2, transform groups) sampling bounds."""
    schema = table.schema
    columns, transforms = list(schema.columns), dict(schema.transform_by_column)
    sampling_bounds = {}
    for index in schema.feature_indices:
        column, transform, cells = columns[index], transforms.get(index), table.cells[index]
        observed_mask = ~np.isnan(encoded_values[:, index])
        if column.has_labels or index in schema.soft_limit_indices or (observed_mask.all() and not transform):
            continue
        observed = encoded_values[observed_mask, index]
        samples = []
        if transform:
            groups = transform.get_groups(encoded_values)[observed_mask]
            samples = [observed[groups == code] for code in range(len(transform.knees) - 1)]
        dtype = cells.values.dtype if cells.storage == "number" else np.dtype(object)
        bounds = [
            _compute_bounds(column, sample if len(sample) else observed, dtype) for sample in (*samples, observed)
        ]
        (lows, highs), sampling_bounds[index] = np.array(bounds).transpose(1, 2, 0)
        columns[index] = replace(
            column, low=_update_bound(column, column.low, lows[-1]), high=_update_bound(column, column.high, highs[-1])
        )
        if transform:
            transforms[index] = replace(transform, lows=lows.copy(), highs=highs.copy())
    return table.replace_schema(columns=columns, transforms=list(transforms.values())), sampling_bounds


def _update_bound(column: Column, old_bound: float, new_bound: float) -> float:
    if float(old_bound) == new_bound:
        return old_bound  # As a float, a large integer would be rounded.
    return float(new_bound) if column.kind == "number" else int(new_bound)


def _compute_bounds(column: Column, observed: Array, dtype: np.dtype) -> DrawBounds:
    """`observed` are encoded values of a column that the frame stores as `dtype`."""
    values, counts = np.unique(observed, return_counts=True)
    extremes, origin = values[[0, -1]].astype(float), float(column.origin)
    extended = extremes + np.array([-_MAX_EXTENSION, _MAX_EXTENSION]) * (extremes[1] - extremes[0])
    margins = column.rounding_margin * np.array([-1, 1])
    if column.has_user_bounds:
        user_bounds = np.array([column.low, column.high], float)
        low = min(extended[0], user_bounds[1] + extended[0] - extremes[0])
        high = max(extended[1], user_bounds[0] + extended[1] - extremes[1])
        clipping = np.clip(user_bounds, low, high)
        return DrawBounds(clipping, clipping + margins)
    max_magnitude = MAX_EXACT_FLOAT if column.kind == "whole" else _MAX_FLOAT
    if column.kind in ("date", "time") or abs(origin) + extended[1] - extended[0] > max_magnitude:
        return DrawBounds(extremes, extremes + margins)
    floor, ceiling = get_natural_bounds(column, extremes[0] + origin, extremes[1] + origin, dtype)
    min_count = max(_MIN_POINT_MASS_COUNT, len(observed) / len(values) / 2)
    is_point_mass = bool(column.allowed_values) | (counts[[0, -1]] >= min_count)
    is_point_mass &= not column.censoring  # Values crowd against a stated limit, and continue beyond it.
    clipping = np.where(is_point_mass, extremes, np.clip(extended, floor - origin, ceiling - origin))
    return DrawBounds(clipping, np.where(is_point_mass, extended, clipping + margins))

"""Inequality constraints between two columns, such as a start and an end, or a part and its total."""

from collections.abc import Sequence

import numpy as np

from unmiss.arrays import Array
from unmiss.stored import require, shaped, stored
from unmiss.structure.rules.domain import Domain

_MAX_CHAIN_LENGTH = 30  # constraints through which a correction can propagate
_DIRECTED_ROUNDING_OFFSET = 0.499  # grid steps; turns rounding to nearest into rounding up or down


@stored("order")
class OrderConstraint:
    """The second of `column_indices` exceeds the first by at least `min_difference`.

    `default_difference` is a small but common difference, which a corrected pair gets if possible.
    """

    column_indices: Array
    min_difference: float
    default_difference: float

    def __post_init__(self) -> None:
        require(
            shaped(self.column_indices, np.int64, 2) and 0 <= self.min_difference <= self.default_difference, "order"
        )


def enforce_orders(
    orders: Sequence[OrderConstraint], values: Array, fillable_mask: Array, uncertainties: Array, domain: Domain
) -> None:
    """Move imputed `values` that violate `orders`: to `default_difference` first, and to `min_difference` after that.

    A correction can violate another constraint, so the passes repeat in alternating directions.
    """
    max_passes = 2 + 2 * min(len(orders), _MAX_CHAIN_LENGTH)
    for pass_index in range(max_passes):
        has_changed = False
        for order in orders if pass_index % 2 else reversed(orders):
            lower_index, upper_index = order.column_indices
            is_violated = values[:, upper_index] - values[:, lower_index] < order.min_difference * (1 - 1e-9)
            is_fillable = fillable_mask[:, lower_index] | fillable_mask[:, upper_index]
            row_indices = np.flatnonzero(is_violated & is_fillable)
            if not len(row_indices):
                continue
            target_difference = order.default_difference if pass_index == 0 else order.min_difference
            cell_indices = np.ix_(row_indices, order.column_indices)
            values[cell_indices] = _separate_pairs(
                order,
                target_difference,
                values[cell_indices],
                fillable_mask[cell_indices],
                uncertainties[cell_indices],
                domain,
            )
            has_changed = True
        if not has_changed:
            return


def _separate_pairs(
    order: OrderConstraint,
    target_difference: float,
    pairs: Array,
    fillable_mask: Array,
    uncertainties: Array,
    domain: Domain,
) -> Array:
    """Move the (rows, 2) `pairs` toward `target_difference` apart, each cell in proportion to its variance.

    A cell leaves its column's bounds only as far as `order.min_difference` requires.
    """
    lower_index, upper_index = order.column_indices
    lower_values, upper_values = pairs.T
    is_lower_fillable, is_upper_fillable = fillable_mask.T
    lower_variances, upper_variances = (fillable_mask * (np.nan_to_num(uncertainties) ** 2 + 1e-30)).T

    shortfalls = target_difference - upper_values + lower_values
    decreased_values = lower_values - shortfalls * lower_variances / (lower_variances + upper_variances)
    decreased_values = np.maximum(decreased_values, np.minimum(domain.bounds[0, lower_index], lower_values))
    lower_values = np.where(is_lower_fillable, domain.round_to_grid(decreased_values, lower_index), lower_values)

    max_upper_values = np.maximum(domain.bounds[1, upper_index], lower_values + order.min_difference)
    increased_values = np.minimum(lower_values + target_difference, max_upper_values)
    upper_values = np.where(is_upper_fillable, _round_up(increased_values, upper_index, domain), upper_values)

    max_lower_values = _round_down(upper_values - order.min_difference, lower_index, domain)
    lower_values = np.where(is_lower_fillable, np.minimum(lower_values, max_lower_values), lower_values)
    return np.column_stack([lower_values, upper_values])


def _round_up(values: Array, column_index: int, domain: Domain) -> Array:
    return domain.round_to_grid(values + _DIRECTED_ROUNDING_OFFSET * domain.grid_steps[column_index], column_index)


def _round_down(values: Array, column_index: int, domain: Domain) -> Array:
    return domain.round_to_grid(values - _DIRECTED_ROUNDING_OFFSET * domain.grid_steps[column_index], column_index)

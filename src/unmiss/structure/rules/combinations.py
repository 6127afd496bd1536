"""Structural zeros: combinations of two columns' levels that cannot occur in the same row.

A label column's levels are its codes. A numeric column has two: 0 at its baseline value, and 1 elsewhere.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unmiss.arrays import Array
from unmiss.stored import require, shaped, stored
from unmiss.structure.rules.domain import Domain

_MAX_LEVELS = 30  # per column; rarer labels are pooled into one further level
_MAX_PASSES = 6
_PRIORITIZED_PASSES = 3  # passes in which only the less certain cell of a conflict may change
# Above any label's error probability: an imputed number is a mean, seldom exactly zero, so it changes first.
_NUMERIC_UNCERTAINTY = 2.0
_PRIOR_PSEUDOCOUNT = 0.5  # rows per level
_LIKELIHOOD_PSEUDOCOUNT = 0.1  # rows per cell of a contingency table
_IMPUTED_CONFLICT_PENALTY = 1e3  # nats
_OBSERVED_CONFLICT_PENALTY = 1e6  # nats
_OFFSET_UNCERTAINTY_FRACTION = 0.5  # of the standard deviation, for a value that must leave its baseline
_MIN_OFFSET_FRACTION = 1e-3  # of the column's scale


@stored("combination")
class CombinationConstraint:
    """`counts` is the contingency table of the two `column_indices`, and `forbidden_mask` its structural zeros."""

    column_indices: Array
    counts: Array
    forbidden_mask: Array

    def __post_init__(self) -> None:
        require(
            shaped(self.counts, np.float64, None, None) and shaped(self.forbidden_mask, np.bool_, *self.counts.shape),
            "table",
        )


class _Neighbor(NamedTuple):
    """A constraint as one of its columns sees it: axis 0 is that column's level, and axis 1 that of `column_index`."""

    column_index: int
    counts: Array
    forbidden_mask: Array


def encode_levels(values: Array, column_index: int, domain: Domain) -> Array:
    """Return the level of each row in `column_index`, or -1 if the cell is missing."""
    column_values = values[:, column_index]
    if domain.columns[column_index].has_labels:
        levels = np.minimum(column_values, _MAX_LEVELS)
    else:
        levels = column_values != get_baseline_value(column_index, domain)
    return np.where(np.isnan(column_values), -1, levels).astype(np.intp)


def count_levels(column_index: int, domain: Domain) -> int:
    labels = domain.columns[column_index].labels
    return min(len(labels), _MAX_LEVELS + 1) if labels else 2


def get_baseline_value(column_index: int, domain: Domain) -> float:
    """Return the lower value of a binary numeric column, and 0 for any other."""
    if len(domain.columns[column_index].allowed_values) == 2:
        return float(domain.bounds[0, column_index])
    return 0.0


def enforce_combinations(
    constraints: Sequence[CombinationConstraint],
    values: Array,
    fillable_mask: Array,
    uncertainties: Array,
    domain: Domain,
    rng: np.random.Generator | None,
) -> None:
    """Change imputed `values` that form a forbidden combination, the least certain first.

    Each gets the most probable level, or one drawn with `rng`. Numeric cells that a constraint holds at their baseline
    are removed from `fillable_mask`, so that no equation moves them.
    """
    neighbors_by_column = _group_by_column(constraints)
    levels = {index: encode_levels(values, index, domain) for index in neighbors_by_column}
    priorities = {}
    for column_index in neighbors_by_column:
        if domain.columns[column_index].has_labels:
            priorities[column_index] = np.nan_to_num(uncertainties[:, column_index])
        else:
            priorities[column_index] = np.full(len(values), _NUMERIC_UNCERTAINTY)

    for pass_index in range(_MAX_PASSES):
        has_changed = False
        pass_priorities = priorities if pass_index < _PRIORITIZED_PASSES else None
        for column_index, neighbors in neighbors_by_column.items():
            row_indices = _find_conflicting_rows(column_index, neighbors, levels, fillable_mask, pass_priorities)
            if not len(row_indices):
                continue
            scores = _score_levels(neighbors, row_indices, levels, fillable_mask)
            if rng is not None:
                scores += rng.gumbel(size=scores.shape)  # The argmax is then a draw from softmax(scores).
            new_levels = scores.argmax(axis=1)
            levels[column_index][row_indices] = new_levels
            cell_indices = row_indices, column_index
            values[cell_indices] = _decode_levels(
                new_levels, column_index, values[cell_indices], uncertainties[cell_indices], domain
            )
            has_changed = True
        if not has_changed:
            break

    for column_index, neighbors in neighbors_by_column.items():
        if domain.columns[column_index].has_labels:
            continue
        for neighbor in neighbors:
            neighbor_levels = levels[neighbor.column_index]
            requires_baseline = neighbor.forbidden_mask[1, neighbor_levels] & (neighbor_levels >= 0)
            fillable_mask[:, column_index] &= ~requires_baseline


def _group_by_column(constraints: Sequence[CombinationConstraint]) -> dict[int, list[_Neighbor]]:
    neighbors_by_column: dict[int, list[_Neighbor]] = {}
    for constraint in constraints:
        first_index, second_index = constraint.column_indices.tolist()
        counts, forbidden_mask = constraint.counts, constraint.forbidden_mask
        neighbors_by_column.setdefault(first_index, []).append(_Neighbor(second_index, counts, forbidden_mask))
        neighbors_by_column.setdefault(second_index, []).append(_Neighbor(first_index, counts.T, forbidden_mask.T))
    return neighbors_by_column


def _find_conflicting_rows(
    column_index: int,
    neighbors: list[_Neighbor],
    levels: dict[int, Array],
    fillable_mask: Array,
    priorities: dict[int, Array] | None,
) -> Array:
    """Return the rows in which `column_index` must change.

    With `priorities`, a conflict is skipped if the other cell is fillable and has the higher priority.
    """
    row_indices = np.flatnonzero(fillable_mask[:, column_index] & (levels[column_index] >= 0))
    column_levels = levels[column_index][row_indices]
    must_change = np.zeros(len(row_indices), bool)
    for neighbor in neighbors:
        neighbor_levels = levels[neighbor.column_index][row_indices]
        conflict_mask = neighbor.forbidden_mask[column_levels, neighbor_levels] & (neighbor_levels >= 0)
        if priorities is not None:
            has_priority = priorities[column_index][row_indices] >= priorities[neighbor.column_index][row_indices]
            conflict_mask &= has_priority | ~fillable_mask[row_indices, neighbor.column_index]
        must_change |= conflict_mask
    return row_indices[must_change]


def _score_levels(
    neighbors: list[_Neighbor], row_indices: Array, levels: dict[int, Array], fillable_mask: Array
) -> Array:
    """Return (rows, levels) naive Bayes log scores. A conflict costs less with an imputed cell than an observed one."""
    log_priors = np.log(neighbors[0].counts.sum(axis=1) + _PRIOR_PSEUDOCOUNT)
    scores = np.tile(log_priors, (len(row_indices), 1))
    for neighbor in neighbors:
        neighbor_levels = levels[neighbor.column_index][row_indices]
        smoothed_counts = neighbor.counts + _LIKELIHOOD_PSEUDOCOUNT
        log_likelihoods = np.log(smoothed_counts / smoothed_counts.sum(axis=1, keepdims=True))
        is_imputed = fillable_mask[row_indices, neighbor.column_index]
        row_penalties = np.where(is_imputed, _IMPUTED_CONFLICT_PENALTY, _OBSERVED_CONFLICT_PENALTY)
        penalties = np.where(neighbor.forbidden_mask.T[neighbor_levels], row_penalties[:, None], 0)
        scores += np.where((neighbor_levels >= 0)[:, None], log_likelihoods.T[neighbor_levels] - penalties, 0)
    return scores


def _decode_levels(
    levels: Array, column_index: int, current_values: Array, uncertainties: Array, domain: Domain
) -> Array:
    """Return values for `levels`. A numeric level 1 keeps `current_values`, or moves them just off the baseline."""
    column = domain.columns[column_index]
    if column.has_labels:
        return levels

    baseline_value = get_baseline_value(column_index, domain)
    if column.allowed_values:
        allowed_values = np.array(column.allowed_values) + domain.origins[column_index]
        other_values = allowed_values[allowed_values != baseline_value]
        nearby_values = other_values[np.abs(other_values - baseline_value).argmin()]
    else:
        lower_bound, upper_bound = domain.bounds[:, column_index]
        direction = 1 if upper_bound > baseline_value else -1
        min_offset = max(domain.grid_steps[column_index], _MIN_OFFSET_FRACTION * column.scale * column.unit)
        offsets = np.maximum(np.nan_to_num(uncertainties) * _OFFSET_UNCERTAINTY_FRACTION, min_offset)
        nearby_values = domain.round_to_grid(baseline_value + direction * offsets, column_index)
        nearby_values = np.clip(nearby_values, lower_bound, upper_bound)
    non_baseline_values = np.where(current_values == baseline_value, nearby_values, current_values)
    return np.where(levels == 0, baseline_value, non_baseline_values)

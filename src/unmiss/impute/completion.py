"""The steps before and after the stages: deduce what needs no model, and make predictions obey the structure."""

from collections.abc import Collection

import numpy as np

from unmiss.arrays import Array
from unmiss.impute.cell_ranges import draw_uniformly, limit_fills
from unmiss.impute.panel_constraints import (
    copy_group_constants,
    enforce_sensor_patterns,
    enforce_series_shapes,
    unify_group_constants,
)
from unmiss.impute.state import ImputationState
from unmiss.structure.rules.ruleset import RuleSet
from unmiss.table.conditions import compute_applicable_mask
from unmiss.table.table import Table

_MAX_LOG_DENSITY_DEFICIT = 12.0  # nats below the most likely group, beyond which a transform's group is implausible


def create_state(table: Table, rules: RuleSet, encoded_values: Array) -> ImputationState:
    """Return the state of `encoded_values`, after filling the cells that group constants and rules determine."""
    unknown_mask = np.isnan(encoded_values) & [column.skip_reason is None for column in table.schema.columns]
    state = ImputationState(table, rules, encoded_values, unknown_mask, decided_mask=unknown_mask)
    copy_group_constants(state)
    if rules:
        solvable_mask = unknown_mask & _compute_rule_mask(state, None)
        _mask_partial_totals(state)
        state.cell_ranges = rules.solve(table.schema, encoded_values, solvable_mask)
    _infer_transform_groups(state, only_if_certain=True)
    state.decided_mask = unknown_mask & ~np.isnan(encoded_values)
    return state


def complete_values(state: ImputationState, computed_indices: Collection[int] = ()) -> None:
    """Fill the remaining cells from their score distributions, and adjust the fills to the panel and the rules.

    The columns at `computed_indices` have placeholder scores, and take their values from equations.
    """
    free_mask = state.unknown_mask & ~state.decided_mask
    for index in _get_transform_group_indices(state):
        _fill_column(state, index)
    _infer_transform_groups(state, only_if_certain=False)
    for index in state.schema.censored_indices:
        _fill_censored_cells(state, index, free_mask)
    for index in np.flatnonzero(free_mask.any(axis=0)).tolist():
        _fill_column(state, index)
    unify_group_constants(state, free_mask)
    enforce_series_shapes(state, free_mask)
    enforce_sensor_patterns(state, free_mask)
    if state.rules:
        _enforce_rules(state, free_mask, computed_indices)
    if state.masked_cells:
        rows, columns, observed_values = state.masked_cells
        state.encoded_values[rows, columns] = observed_values


def _mask_partial_totals(state: ImputationState) -> None:
    """Treat a total that leaves out missing parts as unknown, so that no rule or model infers the parts from it."""
    rows, columns = state.rules.find_partial_totals(state.schema, state.encoded_values)
    if len(rows):
        state.masked_cells = rows, columns, state.encoded_values[rows, columns]
        state.encoded_values[rows, columns] = np.nan
        state.unknown_mask[rows, columns] = True


def _fill_column(state: ImputationState, column_index: int) -> None:
    schema, values = state.schema, state.encoded_values[:, column_index]
    column = schema.columns[column_index]
    if distribution := state.score_distributions.get(column_index):
        rows = distribution.row_indices
        fills = column.round_and_clip(state.compute_values(distribution), *distribution.get_fill_bounds())
        values[rows] = np.where(np.isnan(values[rows]), fills, values[rows])
    elif not column.varies:
        values[np.isnan(values)] = column.round_and_clip(column.unstandardize(np.zeros(1)))


def _fill_censored_cells(state: ImputationState, column_index: int, free_mask: Array) -> None:
    """Fill the cells whose scores a sampler drew within their intervals, and remove them from `free_mask`."""
    lows = state.table.censoring_intervals[column_index][0]
    rows = np.flatnonzero(free_mask[:, column_index] & ~np.isnan(lows))
    if len(rows):
        scores, _ = state.get_column_scores(column_index)
        groups = state.schema.get_transform_groups(column_index, state.encoded_values, rows)
        values = state.schema.from_scores(column_index, scores[rows], groups)
        state.set_values(rows, np.full(len(rows), column_index), values, is_censored=True)
        free_mask[rows, column_index] = False


def _enforce_rules(state: ImputationState, free_mask: Array, computed_indices: Collection[int]) -> None:
    schema, values, rules = state.schema, state.encoded_values, state.rules
    deviations = np.zeros((len(values), len(rules.column_indices)))
    for rule_column, index in enumerate(rules.column_indices.tolist()):
        rows = np.flatnonzero(free_mask[:, index])
        if index in schema.feature_indices and len(rows):
            deviations[rows, rule_column] = _compute_encoded_deviations(state, index, rows)
    for ranking in rules.rankings:  # Rounding would turn the order of similar predictions into ties.
        for index in rules.column_indices[ranking.column_indices].tolist():
            if not state.rng and (distribution := state.score_distributions.get(index)):
                mask = free_mask[distribution.row_indices, index]
                values[distribution.row_indices[mask], index] = distribution.compute_mean()[mask]
    if ranges := state.cell_ranges:
        ranges = ranges.select_cells(free_mask[ranges.row_indices, ranges.column_indices])
        rows, columns = ranges.row_indices, ranges.column_indices
        cell_deviations = deviations[rows, np.searchsorted(rules.column_indices, columns)]
        limited_values = limit_fills(ranges, values[rows, columns], cell_deviations, state.rng)
        values[rows, columns] = limited_values
    # A cell that does not apply binds no rule, but keeps its prediction in case a rule changes its condition.
    inapplicable_cells = np.nonzero(free_mask & ~_compute_rule_mask(state, values))
    predictions = values[inapplicable_cells]
    values[inapplicable_cells] = np.nan
    if computed_indices:
        rules.compute_columns(schema, values, free_mask, deviations, computed_indices)
        if ranges:
            is_computed = np.isin(columns, list(computed_indices))
            limited_values[is_computed] = draw_uniformly(ranges.select_cells(is_computed), state.rng)
            values[rows, columns] = limited_values
    rules.reconcile(schema, values, free_mask, deviations, state.rng)
    values[inapplicable_cells] = predictions


def _compute_encoded_deviations(state: ImputationState, column_index: int, rows: Array) -> Array:
    """Return the standard deviation of each prediction in encoded units, or a label's probability of error."""
    scores, deviations = (values[rows] for values in state.get_column_scores(column_index))
    if state.schema.columns[column_index].has_labels:
        return deviations
    groups = state.schema.get_transform_groups(column_index, state.encoded_values, rows)
    lows = state.schema.from_scores(column_index, scores - deviations, groups)
    highs = state.schema.from_scores(column_index, scores + deviations, groups)
    return (highs - lows) / 2


def _compute_rule_mask(state: ImputationState, completed_values: Array | None) -> Array:
    """Return a mask that is False for the cells of the rules' columns that do not apply."""
    mask = np.ones(state.encoded_values.shape, bool)
    for index in state.rules.column_indices.tolist():
        column = state.schema.columns[index]
        if column.skip_condition or column.where:
            mask[:, index] = compute_applicable_mask(state.table, index, completed_values)
    return mask


def _get_transform_group_indices(state: ImputationState) -> set[int]:
    return {t.group_column_index for t in state.schema.transforms if t.group_column_index is not None}


def _infer_transform_groups(state: ImputationState, only_if_certain: bool) -> None:
    """Infer a missing label that selects a transform, such as the name of a test, from the size of the row's values.

    With `only_if_certain`, fill it where one label alone is plausible. Otherwise, replace implausible fills.
    """
    values = state.encoded_values
    for index in _get_transform_group_indices(state):
        rows = np.flatnonzero(state.unknown_mask[:, index])
        log_densities = sum(
            np.nan_to_num(transform.compute_log_densities(values[rows, transform.column_index]))
            for transform in state.schema.transforms
            if transform.group_column_index == index
        )
        is_plausible = log_densities >= np.max(log_densities, axis=1, keepdims=True) - _MAX_LOG_DENSITY_DEFICIT
        codes = values[rows, index]
        if only_if_certain:
            update_mask = np.isnan(codes) & (is_plausible.sum(axis=1) == 1)
        else:
            update_mask = ~is_plausible[np.arange(len(rows)), codes.astype(np.intp)]
        values[rows[update_mask], index] = np.argmax(log_densities, axis=1)[update_mask]

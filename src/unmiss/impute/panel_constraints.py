"""Make fills agree with a panel's group-constant, stepwise, monotonic and periodic columns."""

import numpy as np

from unmiss.arrays import Array
from unmiss.impute.counter_resets import interpolate_counter
from unmiss.impute.state import ImputationState
from unmiss.structure.panel.phase_constants import find_constant_phases

# A stepwise series has changed if its prediction is further than this from the previous value.
_MAX_STEPWISE_DEVIATION_COUNT = 2
_STEPWISE_TOLERANCE = 0.02  # scores


def copy_group_constants(state: ImputationState) -> None:
    """Give each missing cell of a group-constant column its group's value, if the group has one."""
    for index in _get_constant_indices(state):
        order, panel = state.table.sorted_panel
        sorted_values = state.encoded_values[order, index]
        rows = order[np.isnan(sorted_values)]
        fills = panel.line(sorted_values, forward=True)
        state.encoded_values[rows, index] = np.where(state.unknown_mask[rows, index], fills, np.nan)


def unify_group_constants(state: ImputationState, free_mask: Array) -> None:
    """Give a group that has no observed value of a group-constant column the median of its rows' fills."""
    for index in _get_constant_indices(state):
        if not free_mask[:, index].any():
            continue
        order, panel = state.table.sorted_panel
        values, sizes = state.encoded_values[order, index], np.bincount(panel.members)
        medians = values[np.lexsort((values, panel.members))][np.cumsum(sizes) - (sizes + 1) // 2]
        state.encoded_values[order, index] = np.where(free_mask[order, index], medians[panel.members], values)


def enforce_series_shapes(state: ImputationState, free_mask: Array) -> None:
    """Adjust the fills in `free_mask` so that stepwise series stay level, and monotonic ones monotonic."""
    if not (panel_spec := state.schema.panel_spec):
        return
    signs = dict.fromkeys(panel_spec.increasing_indices, 1) | dict.fromkeys(panel_spec.decreasing_indices, -1)
    for index in sorted({*panel_spec.stepwise_indices, *signs}):
        order, panel = state.table.sorted_panel
        filled_mask = free_mask[order, index]
        if not filled_mask.any():
            continue
        rows, neighbours = order[filled_mask], np.array(panel.around(filled_mask))
        before, after = np.where(neighbours < 0, np.nan, state.encoded_values[order[neighbours], index])
        fills = state.encoded_values[rows, index]
        if index in panel_spec.stepwise_indices:
            scores, deviations = state.get_column_scores(index)
            changes = np.abs(scores[rows] - scores[order[neighbours[0]]])
            has_changed = changes > _MAX_STEPWISE_DEVIATION_COUNT * deviations[rows] + _STEPWISE_TOLERANCE
            fills = np.where((before == after) & ~has_changed, before, fills)
        if sign := signs.get(index):
            increasing = np.fmin(np.fmax(sign * fills, sign * before), sign * after)
            _, run_lengths = panel.outages(filled_mask)
            run_indices = np.arange(len(run_lengths)).repeat(run_lengths)
            fills = sign * increasing[np.lexsort((increasing, run_indices))]
        state.encoded_values[rows, index] = fills


def enforce_sensor_patterns(state: ImputationState, free_mask: Array) -> None:
    """Replace the fills in `free_mask` of a counter that resets, at a constant phase, or within a frozen run."""
    if not (panel_spec := state.schema.panel_spec):
        return
    constants = {constant.column_index: constant for constant in panel_spec.phase_constants}
    for index in sorted({*panel_spec.resetting_indices, *constants, *state.table.stuck_rows}):
        if not free_mask[:, index].any():
            continue
        (order, panel), column = state.table.sorted_panel, state.schema.columns[index]
        values = np.where(free_mask[order, index], np.nan, state.encoded_values[order, index])
        missing_mask = np.isnan(values)
        fills = np.where(
            np.isin(order[missing_mask], state.table.stuck_rows.get(index, ())), panel.line(values), np.nan
        )
        if index in panel_spec.resetting_indices:
            estimates = interpolate_counter(values, panel, panel_spec.periods)
            fills = np.where(np.isnan(estimates), np.nan, column.round_and_clip(np.nan_to_num(estimates)))
        elif constant := constants.get(index):
            fills[find_constant_phases(values, panel, constant.period, constant.value)[missing_mask]] = constant.value
        is_replaced = ~np.isnan(fills) & free_mask[order[missing_mask], index]
        state.encoded_values[order[missing_mask][is_replaced], index] = fills[is_replaced]


def _get_constant_indices(state: ImputationState) -> list[int]:
    return state.schema.panel_spec.constant_indices if state.schema.panel_spec else []

"""Given a table's group and time, learn its time step, its seasons and the shape of each series."""

from dataclasses import replace

import numpy as np

from unmiss.errors import InputError, listing
from unmiss.structure.panel.group_constants import is_group_constant
from unmiss.structure.panel.periods import find_period
from unmiss.structure.panel.phase_constants import find_phase_constant
from unmiss.structure.panel.shapes import detect_direction, is_calendar_counter, is_resetting_counter, is_stepwise
from unmiss.table.panel_spec import PanelSpec, PhaseConstant
from unmiss.table.table import Table
from unmiss.table.time_index import compute_median_step, select_calendar_periods

_SPAN_QUANTILE = 0.9  # of the time index, which scales the linear time feature


def fit_time_scale(panel_spec: PanelSpec, table: Table) -> PanelSpec:
    """Return `panel_spec` with the origin, the step and the calendar periods of its time."""
    cells, group_count = table.get_panel_cells(panel_spec), len(panel_spec.group_indices)
    time_names = panel_spec.names[group_count:]
    times, is_date = panel_spec.parse_times(cells)
    if np.isnan(times).all():
        raise InputError(f"Cannot order the rows by {listing(time_names)}: it is empty.")
    groups, times = replace(panel_spec, origin=0.0, step=1.0).compute_keys(cells, len(times))
    order = np.lexsort((times, groups))
    step = compute_median_step(np.diff(times[order])[np.diff(groups[order]) == 0], is_date)
    periods = select_calendar_periods(step, float(np.nanmax(times) - np.nanmin(times))) if is_date else []
    return replace(panel_spec, origin=float(np.nanmin(times)), step=step, periods=periods)


def fit_series_shapes(panel_spec: PanelSpec, table: Table) -> PanelSpec:
    """Return the `panel_spec` of `table` with its group-constant, stepwise and monotonic columns, and its season."""
    columns = table.schema.columns
    order, panel = table.sorted_panel
    values_by_column = {
        index: columns[index].encode(table.cells[index])[order]
        for index in table.schema.feature_indices
        if index not in panel_spec.column_indices
    }
    if panel_spec.group_indices:
        constant_indices = [index for index, values in values_by_column.items() if is_group_constant(values, panel)]
        if all(index >= 0 and columns[index].labels for index in panel_spec.group_indices):
            # A row whose group was inferred for sorting is filled with that group's label.
            constant_indices += [index for index in panel_spec.group_indices if table.cells[index].missing_mask.any()]
        panel_spec = replace(panel_spec, constant_indices=constant_indices)
    if not panel_spec.time_indices:
        return panel_spec
    numeric_values = {index: values for index, values in values_by_column.items() if not columns[index].has_labels}
    series = {index: values for index, values in numeric_values.items() if index not in panel_spec.constant_indices}
    directions = {index: detect_direction(values, panel) for index, values in series.items()}
    is_time_a_feature = any(index >= 0 and columns[index].varies for index in panel_spec.time_indices)
    return replace(
        panel_spec,
        periods=panel_spec.periods or find_period(list(numeric_values.values()), panel),
        span=0.0 if is_time_a_feature else _compute_span(panel_spec, table),
        stepwise_indices=[index for index, values in series.items() if is_stepwise(values, panel)],
        increasing_indices=[index for index, direction in directions.items() if direction > 0],
        decreasing_indices=[index for index, direction in directions.items() if direction < 0],
    )


def fit_sensor_patterns(panel_spec: PanelSpec, table: Table) -> PanelSpec:
    """Return the `panel_spec` of `table` with its resetting counters, its phase constants and its stuck columns."""
    (order, panel), resetting_indices, phase_constants = table.sorted_panel, [], []
    for index, column in enumerate(table.schema.columns):
        if not column.varies or column.kind not in ("number", "whole") or index in panel_spec.column_indices:
            continue
        values = column.encode(table.cells[index])[order]
        if is_calendar_counter(values, panel):
            continue
        if is_resetting_counter(values, panel):
            resetting_indices.append(index)
        elif constant := find_phase_constant(values, panel, panel_spec.periods):
            phase_constants.append(PhaseConstant(index, *constant))
    panel_spec = replace(
        panel_spec,
        increasing_indices=[index for index in panel_spec.increasing_indices if index not in resetting_indices],
        resetting_indices=resetting_indices,
        phase_constants=phase_constants,
        masks_stuck_values=True,
    )
    return replace(panel_spec, stuck_indices=list(table.replace_schema(panel_spec=panel_spec).stuck_rows))


def _compute_span(panel_spec: PanelSpec, table: Table) -> float:
    """Return the length of the time index in steps, over the rows that have a time."""
    _, time_index = panel_spec.compute_keys(table.get_panel_cells(panel_spec), table.frame.n_rows)
    return float(np.nanquantile(time_index, _SPAN_QUANTILE))

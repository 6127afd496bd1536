"""Fill the columns that wrap around, by the method's own models of their cosines and sines."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.impute.distributions import IntervalDistribution
from unmiss.impute.held_out import ColumnEvaluation, evaluate_circular_cells
from unmiss.impute.method_fitting import FitContext, fit_method
from unmiss.impute.stages.base import run_stages
from unmiss.impute.stages.panel import PanelStage
from unmiss.impute.stages.row_model import RowModelStage
from unmiss.impute.state import ImputationState
from unmiss.models.conformal import ConformalIntervals, fit_intervals
from unmiss.models.linked.hiding import hide_outages
from unmiss.models.problem import HeldOut, compute_baseline_values
from unmiss.stored import stored
from unmiss.structure.rules.ruleset import RuleSet
from unmiss.table.cells import Cells
from unmiss.table.column import Column, SkipReason

_COMPONENT_SCALE = 0.5**0.5  # the standard deviation of the cosine of a uniform angle
_MIN_RADIUS = 0.2  # of a predicted point, in its angle's deviation
_MIN_OBSERVED_COUNT = 10  # cells that a column keeps if some are held out


@stored("circular-stage")
class CircularStage:
    """`stages` predict the components of `_create_component_state`. There are `intervals` for each circular column."""

    stages: Sequence[Any]
    intervals: list[ConformalIntervals]

    @property
    def uses_other_groups(self) -> bool:
        return any(isinstance(stage, PanelStage) and stage.uses_other_groups for stage in self.stages)

    def predict_cells(self, state: ImputationState) -> Iterator[IntervalDistribution]:
        predictions = _predict_angles(self.stages, state, state.encoded_values)
        for circular, intervals, (rows, values, difficulties) in zip(
            state.schema.circular_columns, self.intervals, predictions, strict=True
        ):
            half_widths = intervals.half_widths(difficulties, state.interval_coverage or 0)
            yield IntervalDistribution.create(
                circular.column_index, rows, values, np.minimum(half_widths, circular.period / 2)
            )


def fit_circular_stage(
    state: ImputationState, context: FitContext
) -> tuple[CircularStage, dict[int, ColumnEvaluation], dict[int, HeldOut]]:
    """Return the stage, its evaluations by column index, and by feature index the held-out cells of its cosines."""
    schema, (order, panel) = state.schema, state.table.sorted_panel
    indices, values = schema.circular_indices, state.encoded_values.copy()
    hidden_mask = np.empty(values.shape, bool)
    hidden_mask[order] = hide_outages(np.isnan(values[order]), panel, indices, 1, np.random.default_rng(context.seed))
    hidden_mask &= np.count_nonzero(~np.isnan(values) & ~hidden_mask, axis=0) >= _MIN_OBSERVED_COUNT
    values[hidden_mask] = np.nan

    component_state = _create_component_state(state, values)
    table, features = component_state.table, component_state.get_features()
    baseline_values = compute_baseline_values(features, table.schema.level_counts)
    method_fit = fit_method(table, features, baseline_values, component_state.unknown_mask.any(axis=0), context)
    stages: list[Any] = [RowModelStage(method_fit.row_model, baseline_values, np.zeros(features.shape[1], bool), None)]
    if method_fit.panel_model:
        stages.append(PanelStage(method_fit.panel_model))

    all_intervals, evaluations, held_out = [], {}, {}
    for circular, (rows, predictions, difficulties) in zip(
        schema.circular_columns, _predict_angles(stages, state, values), strict=True
    ):
        index = circular.column_index
        is_tested, true_values = hidden_mask[rows, index], state.encoded_values[rows, index]
        errors = circular.subtract(predictions, true_values)[is_tested]
        all_intervals.append(fit_intervals(difficulties[is_tested], errors))
        if is_tested.any():
            lines = np.empty((2, len(values)))
            for line, component in zip(lines, circular.to_components(values[order, index]), strict=True):
                line[order[np.isnan(component)]] = np.nan_to_num(panel.line(component))
            rows = rows[is_tested]
            line_values = circular.from_components(lines[:, rows], schema.columns[index])
            evaluations[index] = evaluate_circular_cells(state, circular, rows, predictions[is_tested], line_values)
        if scores := method_fit.held_out.get(table.schema.feature_indices[index]):
            sine_scores = method_fit.held_out.get(
                table.schema.feature_indices[len(schema.columns) + indices.index(index)]
            )
            held_out[schema.feature_indices[index]] = replace(
                scores, gain=max(scores.gain, (sine_scores or scores).gain)
            )
    return CircularStage(stages, all_intervals), evaluations, held_out


def _predict_angles(
    stages: Sequence[Any], state: ImputationState, values: Array
) -> Iterator[tuple[Array, Array, Array]]:
    """Yield, for each circular column, its missing rows in the encoded `values`, their fills and difficulties."""
    schema, component_state = state.schema, _create_component_state(state, values)
    run_stages(stages, component_state)
    for position, circular in enumerate(schema.circular_columns):
        index = circular.column_index
        rows = np.flatnonzero(np.isnan(values[:, index]))
        if not len(rows):
            yield rows, np.zeros(0), np.zeros((0, 2))
            continue
        pairs = [component_state.get_column_scores(item) for item in (index, len(schema.columns) + position)]
        components, deviations = np.array(pairs, float).transpose(1, 0, 2)[:, :, rows] * _COMPONENT_SCALE
        radii = np.clip(np.hypot(*components), _MIN_RADIUS, 1)
        difficulties = np.column_stack([np.minimum(np.hypot(*deviations), 1) / radii, np.sqrt(1 - radii)])
        yield rows, circular.from_components(components, schema.columns[index]), difficulties


def _create_component_state(state: ImputationState, values: Array) -> ImputationState:
    """Return the state of a table in which each circular column holds its cosine, and its sine is appended.

    Only those columns are targets. `values` are the encoded values of the table of `state`.
    """
    table, indices = state.table, state.schema.circular_indices
    columns = [replace(c, skip_reason=c.skip_reason or SkipReason.NOT_SELECTED) for c in table.schema.columns]
    cells, encoded_values = list(table.cells), np.column_stack([values, values[:, indices]])
    for circular in table.schema.circular_columns:
        index, sine_index = circular.column_index, len(columns)
        columns[index] = Column(columns[index].name, "number", scale=_COMPONENT_SCALE, low=-1, high=1, varies=True)
        columns.append(columns[index])
        encoded_values[:, index], encoded_values[:, sine_index] = circular.to_components(values[:, index])
        cells[index] = Cells.from_array(encoded_values[:, index])
        cells.append(Cells.from_array(encoded_values[:, sine_index]))
    frame_indices = [*table.frame_indices, *(table.frame_indices[index] for index in indices)]
    schema = replace(table.schema, columns=columns, circular_columns=[])
    unknown_mask = np.isnan(encoded_values) & [column.skip_reason is None for column in columns]
    return ImputationState(
        replace(table, schema=schema, cells=cells, frame_indices=frame_indices),
        RuleSet(),
        encoded_values,
        unknown_mask,
        np.zeros_like(unknown_mask),
        needs_deviations=True,
        thread_count=state.thread_count,
        row_mask=state.row_mask,
    )

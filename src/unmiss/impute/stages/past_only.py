"""Fill each cell from rows of its own or an earlier time, in place of the stages that learn from the whole table."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np

from unmiss.arrays import Array
from unmiss.impute.distributions import CellDistribution, IntervalDistribution
from unmiss.impute.held_out import ColumnEvaluation, evaluate_circular_cells
from unmiss.impute.method_fitting import FitContext
from unmiss.impute.stages.base import ImputationStage
from unmiss.impute.stages.row_model import RowModelStage
from unmiss.impute.state import ImputationState
from unmiss.impute.walk_forward import Forecasts, WalkForward
from unmiss.models.conformal import ConformalIntervals, fit_intervals
from unmiss.models.linked.forecast import Forecaster
from unmiss.models.linked.hiding import hide_outages
from unmiss.models.linked.label_forecast import forecast_labels
from unmiss.stored import stored
from unmiss.structure.bounds import compute_running_bounds
from unmiss.table.panel_spec import PanelSpec, SortedPanel
from unmiss.table.schema import Schema

_MAX_KEY_COUNT = 6  # other label columns that may predict a label


@dataclass(frozen=True)
class _Series:
    """The encoded values of `state` as series, without anything that the schema learned from later rows."""

    state: ImputationState

    @property
    def schema(self) -> Schema:
        return self.state.schema

    @property
    def panel_spec(self) -> PanelSpec:
        return cast(PanelSpec, self.schema.panel_spec)

    @cached_property
    def sorted_panel(self) -> SortedPanel:
        """With unscaled times, because the table's median step depends on all its rows."""
        table = self.state.table
        return replace(self.panel_spec, origin=0.0, step=1.0).sort_rows(
            table.get_panel_cells(self.panel_spec), table.frame.n_rows
        )

    def list_columns(self, *, has_labels: bool) -> list[int]:
        """Return the numeric or the label columns, with the constant ones, which a later row could make vary."""
        return [
            index
            for index, column in enumerate(self.schema.columns)
            if (column.varies or column.is_encoded)
            and column.has_labels == has_labels
            and index not in self.panel_spec.time_indices
        ]

    def get_values(self, column_index: int) -> Array:
        """Return a numeric column in the panel's order, with its origin, which is its lowest value in any row."""
        column = self.schema.columns[column_index]
        return self.state.encoded_values[self.sorted_panel.order, column_index] + column.origin / column.resolution

    def create_walk(self, seed: int) -> WalkForward:
        """The series are the numeric columns, with a cosine for each circular one, and then the sines of those."""
        indices, table = self.list_columns(has_labels=False), self.state.table
        series = list(map(self.get_values, indices))
        for circular in self.schema.circular_columns:
            position = indices.index(circular.column_index)
            series[position], sines = circular.to_components(series[position])
            series.append(sines)
        is_dated = (
            bool(self.panel_spec.time_indices)
            and self.panel_spec.parse_times(table.get_panel_cells(self.panel_spec))[1]
        )
        return WalkForward(np.array(series).T, self.sorted_panel.panel, is_dated, seed, self.state.thread_count)

    def convert_forecasts(self, forecasts: list[Forecasts], extremes: Array | None) -> Iterator[tuple[int, Forecasts]]:
        """Yield each numeric column's index, and its cells by table row, as valid encoded values.

        `extremes` is (columns, 2): the range that was observed at fit, for the rows after it.
        """
        (order, panel), indices = self.sorted_panel, self.list_columns(has_labels=False)
        for position, (index, cells) in enumerate(zip(indices, forecasts, strict=False)):
            column, rows = self.schema.columns[index], cells.row_indices
            estimates, offset = np.array([cells.values, cells.last_values]), column.origin / column.resolution
            if index in self.schema.circular_indices:
                sine_position = self.schema.circular_indices.index(index)
                circular, sines = self.schema.circular_columns[sine_position], forecasts[len(indices) + sine_position]
                rows, cosine_cells, sine_cells = np.intersect1d(rows, sines.row_indices, return_indices=True)
                components = [estimates[:, cosine_cells], np.array([sines.values, sines.last_values])[:, sine_cells]]
                estimates = circular.from_components(np.array(components), replace(column, origin=0))
                difficulties = np.hypot(cells.difficulties[cosine_cells], sines.difficulties[sine_cells])
            else:
                values, difficulties = self.get_values(index), cells.difficulties
                saved = None if extremes is None else np.where(self.is_after_fit, extremes[position, :, None], np.nan)
                lows, highs, is_whole = compute_running_bounds(values, panel.clock, column.name, saved)[:, rows]
                if column.has_user_bounds:
                    lows, highs = np.array([[column.low], [column.high]]) + offset
                estimates = np.clip(estimates, lows, highs)
                estimates = np.where(is_whole, np.rint(estimates), estimates)
            is_valid = np.isfinite(estimates[0])
            fills, last_values = estimates[:, is_valid] - offset
            yield index, Forecasts(order[rows][is_valid], fills, last_values, difficulties[is_valid])

    @cached_property
    def is_after_fit(self) -> Array:
        last_time = self.panel_spec.last_time
        return self.sorted_panel.panel.clock > (np.inf if last_time is None else last_time)

    def predict_labels(self, column_index: int, codes: Array) -> Array:
        """Return the (2, rows) codes and probabilities of a label column that has `codes`, in the table's order."""
        order, panel = self.sorted_panel
        by_time = np.argsort(panel.clock, kind="stable")
        rows, results = order[by_time], np.empty((2, len(codes)))
        key_indices = [index for index in self.list_columns(has_labels=True) if index != column_index]
        keys = [self.state.encoded_values[rows, index] for index in key_indices[:_MAX_KEY_COUNT]]
        results[:, rows] = forecast_labels(codes[rows], [*keys, panel.members[by_time].astype(float)])
        # A row after the fit that has no earlier label in this call takes the mode at fit, which has code 0.
        first_time = panel.clock[~np.isnan(codes[order])].min(initial=np.inf)
        results[0, order[panel.clock < first_time]] = 0
        return results


@stored("past-only-stage")
class PastOnlyStage:
    """The lists have an entry for each numeric column. `forecaster` and `extremes` serve only rows after the fit."""

    seed: int
    forecaster: Forecaster | None
    extremes: Array
    intervals: list[ConformalIntervals]

    def predict_cells(self, state: ImputationState) -> Iterator[CellDistribution]:
        series = _Series(state)
        for index in series.list_columns(has_labels=True):
            if distribution := state.score_distributions.get(index):
                codes, probabilities = series.predict_labels(index, state.encoded_values[:, index])
                half_widths = np.tile(1 - probabilities[distribution.row_indices], (len(state.coverages), 1))
                yield replace(distribution, scores=codes[distribution.row_indices], half_widths=half_widths)
        if not (self.forecaster and state.unknown_mask[:, series.list_columns(has_labels=False)].any()):
            return
        saved_time = np.inf if series.panel_spec.last_time is None else series.panel_spec.last_time
        walk = replace(series.create_walk(self.seed), saved_forecaster=self.forecaster, saved_time=saved_time)
        columns = list(series.convert_forecasts(walk.run()[0], self.extremes))
        for (index, cells), intervals in zip(columns, self.intervals, strict=True):
            half_widths = intervals.half_widths(cells.difficulties, state.interval_coverage or 0)
            yield IntervalDistribution.create(index, cells.row_indices, cells.values, half_widths)


def fit_past_only_stages(
    state: ImputationState, context: FitContext
) -> tuple[Schema, list[ImputationStage], dict[int, ColumnEvaluation]]:
    """Return the schema with the last time of `state`, the stages, and their evaluations by column index."""
    series, schema, evaluations = _Series(replace(state, thread_count=context.thread_count)), state.schema, {}
    (order, panel), values = series.sorted_panel, state.encoded_values
    indices, forecaster, all_intervals = series.list_columns(has_labels=False), None, []
    if indices:
        walk = replace(series.create_walk(context.seed), progress=context.progress)
        for index, cells in series.convert_forecasts(walk.run()[1], None):
            evaluation = _evaluate_cells(state, index, cells.row_indices, cells.values, cells.last_values)
            all_intervals.append(fit_intervals(cells.difficulties, evaluation.predictions - evaluation.true_values))
            evaluations[index] = evaluation
        forecaster = walk.get_forecaster(np.inf)
    rng = np.random.default_rng(context.seed)
    for index in series.list_columns(has_labels=True):
        rows = order[hide_outages(np.isnan(values[order, index, None]), panel, [0], 1, rng)[:, 0]]
        codes, last_codes = values[:, index].copy(), np.zeros(len(values))
        codes[rows] = np.nan
        last_codes[order[np.isnan(codes[order])]] = np.nan_to_num(panel.line(codes[order], forward=True))
        evaluations[index] = _evaluate_cells(
            state, index, rows, series.predict_labels(index, codes)[0, rows], last_codes[rows]
        )

    extremes = np.array([[np.fmin.reduce(item), np.fmax.reduce(item)] for item in map(series.get_values, indices)])
    baseline_stage = RowModelStage(None, np.zeros(schema.feature_count), np.zeros(schema.feature_count, bool), None)
    stages: list[ImputationStage] = [baseline_stage, PastOnlyStage(context.seed, forecaster, extremes, all_intervals)]
    if series.panel_spec.time_indices:
        times, _ = series.panel_spec.parse_times(state.table.get_panel_cells(series.panel_spec))
        schema = replace(schema, panel_spec=replace(series.panel_spec, last_time=float(np.nanmax(times))))
    is_reported = [column.varies and not column.skip_reason for column in schema.columns]
    return schema, stages, {j: e for j, e in evaluations.items() if is_reported[j] and len(e.true_values)}


def _evaluate_cells(
    state: ImputationState, index: int, rows: Array, predictions: Array, last_values: Array
) -> ColumnEvaluation:
    schema, column = state.schema, state.schema.columns[index]
    if index in schema.circular_indices:
        circular = schema.circular_columns[schema.circular_indices.index(index)]
        return evaluate_circular_cells(state, circular, rows, predictions, last_values)
    baseline_value = 0.0 if column.has_labels else column.center
    return ColumnEvaluation(
        state.encoded_values[rows, index], predictions, baseline_value, 1.0, rows, False, last_values
    )

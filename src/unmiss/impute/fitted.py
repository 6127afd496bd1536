"""A fitted imputer without its scikit-learn wrapper: the schema, the rules and the stages that fill a table."""

from collections.abc import Sequence
from dataclasses import field, replace
from typing import Any, NamedTuple, cast

import numpy as np

from unmiss.arrays import Array
from unmiss.impute.added_rows import insert_absent_rows
from unmiss.impute.cell_ranges import limit_intervals
from unmiss.impute.completion import complete_values, create_state
from unmiss.impute.distributions import LabelDistribution
from unmiss.impute.min_probability import LabelThreshold
from unmiss.impute.quality import Quality
from unmiss.impute.stages import bounds, extrapolation, past_only, row_profile, tobit  # noqa: F401  Loading a model needs every stored stage.
from unmiss.impute.stages.base import ImputationStage, run_stages
from unmiss.impute.stages.circular import CircularStage
from unmiss.impute.stages.dropout import DropoutStage
from unmiss.impute.stages.panel import PanelStage
from unmiss.impute.stages.predictors.stage import PredictorStage
from unmiss.impute.stages.row_model import RowModelStage
from unmiss.impute.stages.row_order import RowOrderStage
from unmiss.impute.state import ImputationState
from unmiss.stored import require, stored
from unmiss.structure.base import Structure
from unmiss.structure.bounds import widen_series_bounds
from unmiss.structure.detect import list_structures
from unmiss.structure.panel.absent_rows import TimeGrid
from unmiss.structure.rules.ruleset import RuleSet
from unmiss.table.schema import Schema
from unmiss.table.table import ADDED_ROW_NAME, Table, apply_schema
from unmiss.table.writeback import build_filled_frame, build_model_input

_MAX_SENTENCE_COUNT = 6


class Prediction(NamedTuple):
    """Completed encoded values. If a coverage was given, numbers have an interval and labels a probability."""

    values: Array
    lower: Array
    upper: Array
    probability: Array


@stored("fitted")
class Fitted:
    schema: Schema
    stages: Sequence[ImputationStage]  # in the order in which they run
    quality: Quality
    indicator_indices: list[int]  # the columns that get a NAME_was_missing column
    encode: bool
    rules: RuleSet = field(default_factory=RuleSet)
    label_threshold: LabelThreshold | None = None
    time_grid: TimeGrid | None = None  # whose absent rows are inserted

    def __post_init__(self) -> None:
        row_stage, dropout_stage = self.get_stage(RowModelStage), self.get_stage(DropoutStage)
        require(row_stage and all(hasattr(stage, "predict_cells") for stage in self.stages), "stages")
        cast(RowModelStage, row_stage).check_schema(self.schema)
        require(len(dropout_stage.models if dropout_stage else ()) == len(self.schema.soft_limits), "soft limits")
        require(all(index in range(len(self.schema.columns)) for index in self.indicator_indices), "indicators")

    def get_stage[S](self, stage_class: type[S]) -> S | None:
        return next((stage for stage in self.stages if isinstance(stage, stage_class)), None)

    def list_structures(self) -> list[Structure]:
        stage = self.get_stage(PredictorStage)
        return list_structures(self.schema, self.rules) + (stage.list_structures(self.schema) if stage else [])

    def list_predictor_sentences(self) -> list[str]:
        stage = self.get_stage(PredictorStage)
        structures = stage.list_structures(self.schema)[:_MAX_SENTENCE_COUNT] if stage else []
        return [
            f"{' and '.join(structure.columns)}: {structure.description[0].lower()}{structure.description[1:]}"
            for structure in structures
        ]

    def read_table(self, data: Any, estimator_name: str = "the model") -> Table:
        """Read `data` by the schema, and insert its absent rows if the model was fitted with `add_rows`."""
        table = apply_schema(data, self.schema, estimator_name)
        if self.time_grid is None:
            return table
        extended = insert_absent_rows(table, self.time_grid)
        return replace(apply_schema(extended.data, self.schema), source_rows=extended.source_rows)

    def predict(
        self, table: Table, thread_count: int, coverage: float | None = None, row_mask: Array | None = None
    ) -> Prediction:
        """Complete a table's encoded values, with intervals of a `coverage` if one is given.

        Given `row_mask`, the row model predicts only those rows.
        """
        schema, encoded_values = self.schema, table.encode()
        panel_stage = self.get_stage(PanelStage)
        if panel_stage and schema.panel_spec and schema.panel_spec.is_ordered:
            series_indices = np.array(list(schema.feature_indices))[panel_stage.model.targets].tolist()
            schema = widen_series_bounds(schema, encoded_values, series_indices)
        state = create_state(replace(table, schema=schema), self.rules, encoded_values)
        state.interval_coverage, state.thread_count, state.row_mask = coverage, thread_count, row_mask
        has_later_model = panel_stage or self.get_stage(PredictorStage)
        state.needs_deviations = bool(self.rules or schema.transforms or has_later_model or schema.truncated_indices)
        run_stages(self.stages, state)
        if not coverage:
            complete_values(state)
            return Prediction(encoded_values, *np.zeros((3, 0)))
        pending_mask = np.isnan(encoded_values)
        complete_values(state)
        return _add_intervals(state, pending_mask, coverage)

    def build_frame(self, table: Table, encoded_values: Array) -> Any:
        """Return the table's frame with its missing cells taken from the completed `encoded_values`."""
        masks = (table.cells[index].missing_mask for index in self.indicator_indices)
        indicators = dict(zip(self.indicator_names, masks, strict=True))
        if table.source_rows is not None:
            indicators[ADDED_ROW_NAME] = table.source_rows < 0
        return (build_model_input if self.encode else build_filled_frame)(table, encoded_values, indicators)

    @property
    def row_model(self) -> Any:
        """The imputation method's own model, or None if the table needed none."""
        return cast(RowModelStage, self.get_stage(RowModelStage)).model

    @property
    def row_order_names(self) -> list[Any]:
        """The columns whose fills use adjacent rows."""
        stage = self.get_stage(RowOrderStage)
        return [self.schema.columns[model.column_index].name for model in stage.models] if stage else []

    @property
    def uses_other_rows(self) -> bool:
        return bool(self.schema.panel_spec or self.prefers_all_rows)

    @property
    def prefers_all_rows(self) -> bool:
        """Whether fills use adjacent rows or the effects of identifiers, which a partition gives only in part."""
        stage = self.get_stage(PredictorStage)
        return bool(self.get_stage(RowOrderStage) or (stage and stage.uses_other_rows))

    @property
    def uses_other_groups(self) -> bool:
        """Whether a fill depends on the rows of groups other than its own."""
        stages = (self.get_stage(PanelStage), self.get_stage(CircularStage))
        is_past_only = self.schema.panel_spec and self.schema.panel_spec.is_past_only
        return bool(is_past_only or any(stage and stage.uses_other_groups for stage in stages))

    @property
    def indicator_names(self) -> list[str]:
        return [f"{self.schema.columns[index].name}_was_missing" for index in self.indicator_indices]


def _add_intervals(state: ImputationState, pending_mask: Array, coverage: float) -> Prediction:
    """`pending_mask` marks the cells that were filled from score distributions."""
    values, probabilities = state.encoded_values, np.array([[1 - coverage], [1 + coverage]]) / 2
    intervals, label_probabilities = np.array([values, values]), np.ones(values.shape)
    for distribution in state.value_distributions:
        intervals[:, distribution.row_indices, distribution.column_indices] = distribution.compute_quantiles(
            probabilities
        )
    for index, distribution in state.score_distributions.items():
        mask = pending_mask[distribution.row_indices, index]
        rows = distribution.row_indices[mask]
        if isinstance(distribution, LabelDistribution):
            codes = values[distribution.row_indices, index]
            label_probabilities[rows, index] = distribution.compute_probabilities(codes)[mask]
        else:
            intervals[:, rows, index] = distribution.compute_quantiles(probabilities)[:, mask]
    if ranges := state.cell_ranges:
        cells = slice(None), ranges.row_indices, ranges.column_indices
        intervals[cells] = limit_intervals(ranges, intervals[cells], probabilities)
    return Prediction(values, np.fmin(intervals[0], values), np.fmax(intervals[1], values), label_probabilities)

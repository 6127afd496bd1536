"""The error to expect of each column's fills, and what is done with its missing cells."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.impute.cell_ranges import compute_uniform_deviations
from unmiss.impute.held_out import ColumnEvaluation
from unmiss.impute.state import ImputationState
from unmiss.stored import require, stored
from unmiss.table.column import Column
from unmiss.table.schema import Schema
from unmiss.table.writeback import get_fillable_rows


@stored("quality")
class Quality:
    """Each field has one entry per column. An error is NaN where nothing could be measured."""

    n_missing: list[int]
    n_unfilled: list[int]
    uses_baseline: list[bool]  # Every fill is the mean or mode.
    error: Array
    baseline_error: Array
    relative_error: Array | None = None  # The median, for columns whose values span orders of magnitude.
    interpolation_error: Array | None = None  # For a series.
    row_count: int = 0  # of the fit; 0 in a model file of format 5 or earlier

    def __post_init__(self) -> None:
        fields = (self.n_missing, self.n_unfilled, self.uses_baseline, self.error, self.baseline_error)
        require(len({len(values) for values in fields}) == 1, "quality")

    def to_columns(self, schema: Schema, names: list[Any] | None = None) -> dict[str, Any]:
        """Return the columns of `quality_`."""
        entries = zip(schema.columns, self.n_missing, self.n_unfilled, self.uses_baseline, strict=True)
        columns = {
            "column": names or [column.name for column in schema.columns],
            "kind": [column.kind for column in schema.columns],
            "n_missing": self.n_missing,
            "action": [describe_action(schema, *entry) for entry in entries],
            "error": self.error,
            "baseline_error": self.baseline_error,
            "relative_error": np.full(len(self.error), np.nan) if self.relative_error is None else self.relative_error,
        }
        if self.interpolation_error is not None:
            columns["interpolation_error"] = self.interpolation_error
        return columns


def select_fallback_columns(schema: Schema, evaluations: Mapping[int, ColumnEvaluation]) -> set[int]:
    """Return the columns whose predictions are worse than their mean or mode."""
    return {
        index
        for index, evaluation in evaluations.items()
        if index not in schema.transform_by_column
        and index not in schema.soft_limit_indices
        and evaluation.compute_error(schema.columns[index], evaluation.predictions)
        > evaluation.compute_error(schema.columns[index], evaluation.baseline_value)
    }


def measure_quality(
    state: ImputationState, evaluations: Mapping[int, ColumnEvaluation], fallback_indices: set[int]
) -> Quality:
    """Return the errors over all the missing cells. Those that `state` has deduced are exact, or within a range."""
    table, schema = state.table, state.schema
    errors, baseline_errors, relative_errors, interpolation_errors = np.full((4, len(schema.columns)), np.nan)
    missing_counts = [int(cells.missing_mask.sum()) for cells in table.cells]
    fillable_rows = get_fillable_rows(table)
    uses_baseline = [False] * len(schema.columns)
    for index, (column, rows) in enumerate(zip(schema.columns, fillable_rows, strict=True)):
        if not (evaluation := evaluations.get(index)):
            if not column.skip_reason and not column.varies and missing_counts[index] < table.frame.n_rows:
                errors[index] = baseline_errors[index] = 0.0
            continue
        predicted_fraction = 1 - state.decided_mask[rows, index].mean() if len(rows) else 1.0
        is_baseline = index in fallback_indices or evaluation.is_baseline
        uses_baseline[index] = bool(is_baseline and predicted_fraction == 1)
        baseline_errors[index] = evaluation.compute_error(column, evaluation.baseline_value)
        error = baseline_errors[index] if is_baseline else evaluation.compute_error(column, evaluation.predictions)
        errors[index] = error * predicted_fraction if column.has_labels else _combine_errors(state, index, rows, error)
        if evaluation.interpolations is not None:
            interpolation_errors[index] = evaluation.compute_error(column, evaluation.interpolations)
        if index in schema.transform_by_column:
            relative_errors[index] = _compute_median(evaluation.compute_relative_errors(column), predicted_fraction)
    has_time = schema.panel_spec and schema.panel_spec.time_indices
    return Quality(
        missing_counts,
        [count - len(rows) for count, rows in zip(missing_counts, fillable_rows, strict=True)],
        uses_baseline,
        errors,
        baseline_errors,
        relative_errors,
        interpolation_errors if has_time else None,
        table.frame.n_rows,
    )


def _combine_errors(state: ImputationState, column_index: int, rows: Array, model_error: float) -> float:
    """Return the RMSE of a numeric column's fills in `rows`, of which the predicted ones have `model_error`."""
    if not len(rows):
        return model_error
    errors = np.where(state.decided_mask[:, column_index], 0.0, model_error)
    if ranges := state.cell_ranges:
        ranges = ranges.select_cells(ranges.column_indices == column_index)
        deviations = compute_uniform_deviations(ranges) * state.schema.columns[column_index].unit
        model_errors = errors[ranges.row_indices]
        errors[ranges.row_indices] = np.where(model_errors > 0, np.minimum(model_errors, deviations), deviations)
    max_error = errors[rows].max()  # Dividing by it keeps the squares from overflowing.
    return float(max_error and max_error * np.sqrt(np.mean((errors[rows] / max_error) ** 2)))


def _compute_median(errors: Array, predicted_fraction: float) -> float:
    """Return the median error of cells of which `predicted_fraction` have `errors`, and the rest have none."""
    if not len(errors):
        return np.nan
    return float(np.quantile(errors, 1 - 0.5 / predicted_fraction)) if predicted_fraction > 0.5 else 0.0


def describe_action(
    schema: Schema,
    column: Column,
    missing_count: int,
    unfilled_count: int,
    uses_baseline: bool,
    empty_row_count: int = 0,
) -> str:
    """Return a phrase that says what is done with a column's missing cells."""
    if column.skip_reason and (missing_count or not column.is_encoded):
        return f"left: {column.skip_reason}"
    if missing_count == 0:
        return "complete"
    action = "filled"
    if uses_baseline:
        action += " with the mode" if column.has_labels else " with the mean"
    if column.name in schema.soft_limit_names:
        action += ", allowing for a detection limit"
    if condition := column.skip_condition:
        reason = f"does not apply where {schema.columns[condition.column_index].name} is {condition}"
    elif column.where and unfilled_count:
        reason = f"applies only where {column.where}"
    elif schema.panel_spec and schema.panel_spec.max_gap and unfilled_count > empty_row_count:
        reason = f"in outages of over {schema.panel_spec.max_gap:,} rows"
        reason += ", or before any observed value" if schema.panel_spec.is_past_only else ""
    elif schema.panel_spec and schema.panel_spec.is_past_only and unfilled_count > empty_row_count:
        reason = "before any observed value"
    elif unfilled_count:
        reason = "in formulas or merged cells" if unfilled_count > empty_row_count else "in empty rows"
    else:
        return action
    return f"left: {reason}" if unfilled_count == missing_count else f"{action}; {unfilled_count:,} left: {reason}"

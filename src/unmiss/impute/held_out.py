"""The held-out cells of each column, and the predictions of stages for them.

The method's own test chooses the cells. Every stage that competes with it is scored on those same cells.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.impute.stages.base import ImputationStage, run_stages
from unmiss.impute.state import ImputationState
from unmiss.models.problem import HeldOut
from unmiss.models.validation import hide_like_gaps
from unmiss.table.circular import CircularColumn
from unmiss.table.column import Column

_FLOAT32_TOLERANCE = 2e-7  # relative
_BASELINE_TOLERANCE = 1e-6  # scores
_DEVIATION_QUANTILE = 0.68  # of the absolute residuals: a standard deviation that outliers do not sway
_FOLD_COUNT = 3
_MAX_COMPARED_CELL_COUNT = 4_000  # in all the columns of one comparison
_MAX_PATTERN_ROW_COUNT = 2_000  # from which patterns of missing cells are borrowed


@dataclass(frozen=True)
class ColumnEvaluation:
    """A column's held-out cells and their predictions, as encoded values."""

    true_values: Array
    predictions: Array
    baseline_value: float  # the mean or mode
    residual_scale: float  # the RMSE of the scores, or a label's error rate
    row_indices: Array | None = None  # None if the true values are samples from a model
    is_baseline: bool = False  # Every prediction is the baseline value.
    interpolations: Array | None = None

    @classmethod
    def from_samples(cls, column: Column, samples: Array, predictions: Array) -> ColumnEvaluation:
        """For cells that cannot be held out: `samples` is (count, cells) of values that are equally likely."""
        return cls(samples.ravel(), np.tile(predictions, len(samples)), column.center, residual_scale=1.0)

    def select_cells(self, indices: Array) -> ColumnEvaluation:
        arrays: dict[str, Any] = {name: v[indices] for name, v in vars(self).items() if isinstance(v, np.ndarray)}
        return replace(self, **arrays)

    def compute_error(self, column: Column, predictions: Array | float) -> float:
        """Return the RMSE in the column's units, or the fraction of wrong labels."""
        if column.has_labels:
            return float(np.mean(predictions != self.true_values))
        return _compute_rms((predictions - self.true_values) / column.scale) * column.scale * column.unit

    def compute_relative_errors(self, column: Column) -> Array:
        """Return the absolute relative error of each cell that is not zero."""
        magnitudes = np.abs(self.true_values + column.origin)
        return np.abs(self.predictions - self.true_values)[magnitudes > 0] / magnitudes[magnitudes > 0]

    def compute_loss(self, column: Column) -> float:
        """Return the mean relative error, with each capped at 1 so that values near zero do not dominate."""
        return float(np.minimum(self.compute_relative_errors(column), 1).sum() / len(self.true_values))


def evaluate_method(
    state: ImputationState, held_out: Mapping[int, HeldOut], baseline_values: Array, row_indices: Array
) -> dict[int, ColumnEvaluation]:
    """Convert a method's `held_out` scores to fills, by column index. It was fitted on the rows `row_indices`."""
    evaluations = {}
    for index, feature_index in state.schema.feature_indices.items():
        scores = held_out.get(feature_index)
        if state.schema.target_mask[feature_index] and scores is not None and len(scores.truth):
            rows = row_indices[scores.row_indices]
            evaluations[index] = _evaluate_column(state, index, scores, baseline_values[feature_index], rows)
    return evaluations


def evaluate_circular_cells(
    state: ImputationState, circular: CircularColumn, rows: Array, predictions: Array, interpolations: Array
) -> ColumnEvaluation:
    """Return the evaluation of a circular column's `rows`, unwrapped so that each difference is the circular one."""
    values, column = state.encoded_values[:, circular.column_index], state.schema.columns[circular.column_index]
    mean = float(circular.from_components(np.nanmean(circular.to_components(values), axis=1), column))
    true_values = mean + circular.subtract(values[rows], mean)
    predictions, interpolations = true_values + circular.subtract(np.array([predictions, interpolations]), true_values)
    return ColumnEvaluation(true_values, predictions, mean, 1.0, rows, interpolations=interpolations)


def compare_stage(
    fit_stage: Callable[[Array], ImputationStage],
    state: ImputationState,
    incumbents: Mapping[int, ColumnEvaluation],
    rng: np.random.Generator,
) -> dict[int, ColumnEvaluation] | None:
    """Return a stage's evaluations on the cells of `incumbents`, or None unless it has the lower loss there.

    `fit_stage` takes the indices of the rows to fit on. The stage must predict a row from that row alone.
    """
    if not incumbents:
        return None
    cell_count = math.ceil(_MAX_COMPARED_CELL_COUNT / len(incumbents))
    incumbents = {j: e.select_cells(rng.permutation(len(e.true_values))[:cell_count]) for j, e in incumbents.items()}
    predictions = _predict_out_of_fold(fit_stage, state, incumbents, rng)
    challengers = {}
    for (index, incumbent), values in zip(incumbents.items(), predictions, strict=True):
        values = np.where(np.isnan(values), incumbent.predictions, values)  # A cell that it cannot fill falls through.
        challengers[index] = replace(incumbent, predictions=values, is_baseline=False)
    challenger_loss, incumbent_loss = (
        sum(evaluation.compute_loss(state.schema.columns[index]) for index, evaluation in evaluations.items())
        for evaluations in (challengers, incumbents)
    )
    return challengers if challenger_loss < incumbent_loss else None


def _predict_out_of_fold(
    fit_stage: Callable[[Array], ImputationStage],
    state: ImputationState,
    evaluations: Mapping[int, ColumnEvaluation],
    rng: np.random.Generator,
) -> list[Array]:
    """Return the stage's predictions for each evaluation's cells, or NaN, from fits without the cells' rows."""
    values = state.encoded_values
    patterns = np.isnan(values[:: 1 + len(values) // _MAX_PATTERN_ROW_COUNT])
    sources, missing_rates = np.arange(values.shape[1]), patterns.mean(axis=0)
    rows_by_column = {index: np.asarray(evaluation.row_indices) for index, evaluation in evaluations.items()}
    hidden_values = np.vstack(
        [hide_like_gaps(values[rows], patterns, j, sources, rng, missing_rates) for j, rows in rows_by_column.items()]
    )
    cell_counts = [len(rows) for rows in rows_by_column.values()]
    target_mask = np.repeat(list(rows_by_column), cell_counts)[:, None] == sources
    shuffled_rows, row_folds = rng.permutation(len(values)), rng.permutation(len(values)) % _FOLD_COUNT
    cell_folds = row_folds[np.concatenate(list(rows_by_column.values()))]
    predictions = np.empty(len(hidden_values))
    for fold in range(_FOLD_COUNT):
        stage, mask = fit_stage(shuffled_rows[row_folds[shuffled_rows] != fold]), cell_folds == fold
        fold_state = ImputationState(
            state.table, state.rules, hidden_values[mask], target_mask[mask], np.zeros_like(target_mask[mask])
        )
        run_stages([stage], fold_state)
        predictions[mask] = fold_state.encoded_values[fold_state.unknown_mask]
    return np.split(predictions, np.cumsum(cell_counts)[:-1])


def _evaluate_column(
    state: ImputationState, index: int, scores: HeldOut, baseline_score: float, row_indices: Array
) -> ColumnEvaluation:
    schema, column = state.schema, state.schema.columns[index]
    groups = schema.get_transform_groups(index, state.encoded_values, row_indices)
    residuals = scores.predicted - scores.truth
    true_values, deviation = schema.from_scores(index, scores.truth, groups), 0.0
    is_transformed = index in schema.transform_by_column
    if is_transformed:
        deviation = float(np.quantile(np.abs(residuals), _DEVIATION_QUANTILE))
        # Scores are in single precision, and a zero that came back as 1e-9 would have a huge relative error.
        zero_scores = schema.to_scores(index, np.full(len(true_values), -float(column.origin)), groups)
        is_zero = np.abs(scores.truth - zero_scores) <= _FLOAT32_TOLERANCE * np.abs(zero_scores)
        true_values = np.where(is_zero, -column.origin, true_values)
    return ColumnEvaluation(
        true_values,
        schema.round_scores(index, scores.predicted, groups, deviation),
        baseline_value=column.round_and_clip(np.array([baseline_score if column.has_labels else column.center]))[0],
        residual_scale=np.count_nonzero(residuals) / len(residuals) if column.has_labels else _compute_rms(residuals),
        row_indices=row_indices,
        is_baseline=not is_transformed and bool(np.abs(scores.predicted - baseline_score).max() <= _BASELINE_TOLERANCE),
        interpolations=None if scores.interpolated is None else schema.round_scores(index, scores.interpolated, groups),
    )


def _compute_rms(values: Array) -> float:
    return math.sqrt(np.square(values).sum() / len(values))

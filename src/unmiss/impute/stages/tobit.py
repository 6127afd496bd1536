"""Predict the cells that are known to lie in an interval: beyond a stated limit, or within a column's bounds."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from unmiss.arrays import Array
from unmiss.impute.distributions import QUANTILE_GRID, CellDistribution
from unmiss.impute.held_out import ColumnEvaluation
from unmiss.impute.state import ImputationState
from unmiss.models.limits.tobit import Tobit, fit_tobits
from unmiss.models.limits.truncated import TruncatedNormal
from unmiss.parallel import matrix_threads
from unmiss.stored import stored
from unmiss.table.conditions import compute_applicable_mask
from unmiss.table.schema import Schema

_MIN_TAIL_PROBABILITY = 1e-3  # of the draws that a method is trained on


@dataclass(frozen=True)
class CensoredDistribution(CellDistribution):
    """Cells of one column whose scores follow `normal`. `groups` select the column's transform."""

    schema: Schema
    column_index: int
    row_indices: Array
    column_indices: Array
    groups: Array
    normal: TruncatedNormal

    is_censored = True

    def compute_mean(self) -> Array:
        return self.compute_quantiles(QUANTILE_GRID).mean(axis=0)

    def compute_quantiles(self, probabilities: Array) -> Array:
        return self.schema.from_scores(self.column_index, self.normal.quantiles(probabilities), self.groups)


@stored("tobit-stage")
class TobitStage:
    models: list[Tobit]

    @classmethod
    def fit(cls, state: ImputationState, features: Array, rng: np.random.Generator) -> TobitStage:
        schema = state.schema
        targets = np.array([schema.feature_indices[index] for index in schema.censored_indices])
        lows, highs = compute_score_intervals(state)
        with matrix_threads(1):
            return cls(fit_tobits(features, schema.level_counts, targets, lows, highs, rng))

    def predict_cells(self, state: ImputationState) -> list[CensoredDistribution]:
        return list(self._predict(state, state.schema.to_features(state.encoded_values)))

    def draw_training_features(self, state: ImputationState, features: Array, rng: np.random.Generator) -> None:
        """Draw the censored cells of `features` in place. A method trained on their means would see no noise."""
        for distribution in list(self._predict(state, features)):
            probabilities = rng.uniform(_MIN_TAIL_PROBABILITY, 1 - _MIN_TAIL_PROBABILITY, len(distribution.row_indices))
            feature_index = state.schema.feature_indices[distribution.column_index]
            features[distribution.row_indices, feature_index] = distribution.normal.quantiles(probabilities)

    def evaluate_expected(self, state: ImputationState) -> dict[int, ColumnEvaluation]:
        """Return the errors that the model expects where bounds set the missing cells apart from all observed ones."""
        columns = state.schema.columns
        indices = {j for j, column in enumerate(columns) if column.censoring and column.censoring.includes_missing}
        evaluations = {}
        for distribution in self.predict_cells(state) if indices else ():
            if (index := distribution.column_index) in indices:
                samples = distribution.compute_quantiles(QUANTILE_GRID)
                evaluations[index] = ColumnEvaluation.from_samples(columns[index], samples, samples.mean(axis=0))
        return evaluations

    def _predict(self, state: ImputationState, features: Array) -> Iterator[CensoredDistribution]:
        schema, intervals = state.schema, compute_score_intervals(state)
        column_indices = list(schema.feature_indices)
        for model in self.models:
            row_indices, feature_indices, normal = model.censored(features, *intervals)
            for feature_index in np.unique(feature_indices).tolist():
                mask, index = feature_indices == feature_index, column_indices[feature_index]
                rows = row_indices[mask]
                groups = schema.get_transform_groups(index, state.encoded_values, rows)
                column_normal = TruncatedNormal(*(parameter[mask] for parameter in vars(normal).values()))
                yield CensoredDistribution(schema, index, rows, np.full(len(rows), index), groups, column_normal)


def compute_score_intervals(state: ImputationState) -> Array:
    """Return the (2, rows, features) bounds of the scores of the missing censored cells, and NaN for other cells."""
    table, schema, values = state.table, state.schema, state.encoded_values
    intervals = np.full((2, len(values), schema.feature_count), np.nan)
    for index in schema.censored_indices:
        rows = np.flatnonzero(np.isnan(values[:, index]) & compute_applicable_mask(table, index))
        groups = schema.get_transform_groups(index, values, rows)
        bounds = table.censoring_intervals[index][:, rows]
        intervals[:, rows, schema.feature_indices[index]] = schema.to_scores(index, bounds, groups)
    return intervals

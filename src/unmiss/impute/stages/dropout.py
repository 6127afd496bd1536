"""Predict the values that dropped out below a soft limit of detection."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from unmiss.arrays import Array
from unmiss.impute.distributions import QUANTILE_GRID, CellDistribution
from unmiss.impute.held_out import ColumnEvaluation
from unmiss.impute.state import ImputationState
from unmiss.models.limits.dropout import DropoutModel, LostValues
from unmiss.models.limits.dropout_fit import add_absence_model, fit_dropout
from unmiss.models.limits.feature_limits import fit_feature_limits
from unmiss.parallel import blocks, matrix_threads
from unmiss.stored import stored
from unmiss.table.censoring import SoftLimit
from unmiss.table.schema import Schema
from unmiss.table.table import Table

_NORMAL_SAMPLES = np.array([[-1.55], [-0.76], [-0.24], [0.24], [0.76], [1.55]])  # with a standard deviation of 1
_BLOCK_CELL_COUNT = 1_000_000
_MAX_SAMPLED_ROW_COUNT = 600
_MAX_EVALUATED_CELL_COUNT = 300  # per column
_REPLICATE_NUMBER_PATTERN = re.compile(r"\d+(?=\D*$)")  # the last number in a name


@dataclass(frozen=True)
class DropoutDistribution(CellDistribution):
    """`posterior` is on the limit's model scale, which is logarithmic for raw intensities."""

    table: Table
    limit: SoftLimit
    row_indices: Array
    column_indices: Array
    posterior: LostValues

    @classmethod
    def from_posterior(
        cls, state: ImputationState, limit: SoftLimit, row_indices: Array, posterior: LostValues
    ) -> DropoutDistribution:
        """`posterior` indexes `row_indices` and the limit's columns. It also has the zeros, which are not filled."""
        rows, columns = row_indices[posterior.rows], limit.column_indices[posterior.columns]
        mask = np.isnan(state.encoded_values[rows, columns])
        return cls(state.table, limit, rows[mask], columns[mask], posterior[mask])

    is_censored = True

    def compute_mean(self) -> Array:
        """The mean is taken on the model scale, so for raw intensities it is the geometric mean."""
        means = self.posterior.expected()
        lows, highs = self._compute_bounds()
        bounded = np.flatnonzero(np.isfinite(lows) | np.isfinite(highs))
        if len(bounded):
            probabilities = QUANTILE_GRID * np.ones(len(bounded))
            quantiles = self.posterior[bounded].quantiles(probabilities, lows[bounded], highs[bounded])
            means[bounded] = quantiles.mean(axis=0)
        return self.encode(means)

    def compute_quantiles(self, probabilities: Array) -> Array:
        return self.encode(
            self.posterior.quantiles(probabilities * np.ones(len(self.row_indices)), *self._compute_bounds())
        )

    def encode(self, model_values: Array) -> Array:
        return self.limit.from_model_scale(model_values) - self.table.schema.origins[self.column_indices]

    def _compute_bounds(self) -> Array:
        """Return the (2, cells) bounds that stated limits and the user's bounds give, on the model scale."""
        schema, intervals = self.table.schema, self.table.censoring_intervals
        bounds = np.array([[-np.inf], [np.inf]]) * np.ones(len(self.row_indices))
        for index in self.limit.column_indices.tolist():
            column = schema.columns[index]
            if index not in intervals and not column.has_user_bounds:
                continue
            mask = self.column_indices == index
            stated = intervals[index][:, self.row_indices[mask]] if index in intervals else np.nan
            user_bounds = np.where(column.truncated_bounds, [column.low, column.high], [-np.inf, np.inf])[:, None]
            values = np.where(np.isnan(stated), user_bounds, stated) + column.origin
            if self.limit.is_multiplicative:
                values = np.where(values > 0, np.log(np.abs(values) + 1e-300), -np.inf)
            bounds[:, mask] = values
        return bounds


@stored("dropout-stage")
class DropoutStage:
    """`models` has one model for each of the schema's soft limits."""

    models: list[DropoutModel]

    @classmethod
    def fit(cls, state: ImputationState, rng: np.random.Generator) -> DropoutStage:
        with matrix_threads(1):
            return cls([_fit_limit_model(state, limit, rng) for limit in state.schema.soft_limits])

    def predict_cells(self, state: ImputationState, *, samples_rows: bool = False) -> Iterator[DropoutDistribution]:
        """Yield a block of rows at a time. With `samples_rows`, only enough rows to estimate each column's error."""
        for limit, model in zip(state.schema.soft_limits, self.models, strict=True):
            rows = np.flatnonzero(np.isnan(state.encoded_values[:, limit.column_indices]).any(axis=1))
            if samples_rows:
                rows = rows[:: 1 + len(rows) // _MAX_SAMPLED_ROW_COUNT]
            for block in blocks(len(rows), 1 + _BLOCK_CELL_COUNT // len(limit.column_indices)):
                with matrix_threads(1):
                    posterior = model.lost(get_model_values(state, limit, rows[block]))
                yield DropoutDistribution.from_posterior(state, limit, rows[block], posterior)


def _fit_limit_model(state: ImputationState, limit: SoftLimit, rng: np.random.Generator) -> DropoutModel:
    values = get_model_values(state, limit)
    if limit.is_per_feature:
        return fit_feature_limits(values, limit.features_in_rows, rng)
    return add_absence_model(fit_dropout(values, limit.features_in_rows, rng), values, _get_sample_labels(state, limit))


def _get_sample_labels(state: ImputationState, limit: SoftLimit) -> list[Array]:
    """Return codes that may give the samples' conditions: categorical columns, or names such as KO_1 and KO_2."""
    columns = state.schema.columns
    if not limit.features_in_rows:
        return [state.encoded_values[:, index] for index, column in enumerate(columns) if column.labels]
    stems = [_REPLICATE_NUMBER_PATTERN.sub("", str(columns[index].name)) for index in limit.column_indices]
    return [np.unique(stems, return_inverse=True)[1].astype(float)]


def get_model_values(state: ImputationState, limit: SoftLimit, rows: Array | slice = np.s_[:]) -> Array:
    """Return the limit's columns on its model scale."""
    encoded_values = state.encoded_values[rows][:, limit.column_indices]
    return limit.to_model_scale(encoded_values + state.schema.origins[limit.column_indices])


def compute_expected_features(state: ImputationState, distributions: Sequence[DropoutDistribution]) -> Array:
    """Return the features with each cell that dropped out at its mean, to predict the other columns from."""
    values = state.encoded_values.copy() if distributions else state.encoded_values
    for distribution in distributions:
        values[distribution.row_indices, distribution.column_indices] = distribution.compute_mean()
    return state.table.compute_features(values)


def evaluate_expected(schema: Schema, distributions: Sequence[DropoutDistribution]) -> dict[int, ColumnEvaluation]:
    """Return the errors that the model expects: no observed cell, held out, is like one that dropped out."""
    if not distributions:
        return {}
    samples = np.hstack(
        [d.encode(d.posterior.expected() + _NORMAL_SAMPLES * d.posterior.deviations()) for d in distributions]
    )
    means = np.concatenate([distribution.compute_mean() for distribution in distributions])
    columns = np.concatenate([distribution.column_indices for distribution in distributions])
    order = np.argsort(columns, kind="stable")
    column_indices, starts = np.unique(columns[order], return_index=True)
    evaluations = {}
    for index, cells in zip(column_indices.tolist(), np.split(order, starts[1:]), strict=False):
        cells = cells[:: 1 + len(cells) // _MAX_EVALUATED_CELL_COUNT]
        evaluations[index] = ColumnEvaluation.from_samples(schema.columns[index], samples[:, cells], means[cells])
    return evaluations

"""Predict each missing cell from the other cells of its row, with the imputation method's model."""

from collections.abc import Iterator, Sequence
from statistics import NormalDist
from typing import Any, cast

import numpy as np

from unmiss.arrays import Array
from unmiss.errors import InputError
from unmiss.impute.distributions import LabelDistribution, ScoreDistribution
from unmiss.impute.state import ImputationState
from unmiss.models.problem import Model
from unmiss.parallel import blocks
from unmiss.stored import require, shaped, stored
from unmiss.table.schema import Schema

MAX_HALF_WIDTH = 1e6  # scores
_BLOCK_CELL_COUNT = 8_000_000


@stored("row-stage")
class RowModelStage:
    """Arrays have one entry per feature. Those in `fallback_mask`, or all if `model` is None, take the baseline."""

    model: Model | None
    baseline_values: Array  # the mean or mode
    fallback_mask: Array
    residual_scales: Array | None  # the held-out RMSE of the scores, or a label's error rate

    def check_schema(self, schema: Schema) -> None:
        """Refuse a model file whose model does not fit its `schema`."""
        require(shaped(self.baseline_values, np.float64, schema.feature_count), "baseline values")
        require(shaped(self.fallback_mask, np.bool_, schema.feature_count), "fallback mask")
        require(np.array_equal(getattr(self.model, "levels", schema.level_counts), schema.level_counts), "model")

    def predict_cells(self, state: ImputationState) -> Iterator[ScoreDistribution]:
        schema, coverages = state.schema, state.coverages
        missing_mask = np.isnan(state.get_features())
        default_half_widths = self._compute_default_half_widths(schema, coverages)
        scores, half_widths = self._predict_scores(state, missing_mask, default_half_widths)
        for column_index in np.flatnonzero(state.unknown_mask.any(axis=0)).tolist():
            if (feature_index := schema.feature_indices.get(column_index)) is None:
                continue
            rows = np.flatnonzero(missing_mask[:, feature_index])
            distribution_class = LabelDistribution if schema.level_counts[feature_index] else ScoreDistribution
            yield distribution_class(
                schema,
                state.encoded_values,
                column_index,
                rows,
                scores[rows, feature_index],
                coverages,
                half_widths[:, rows, feature_index],
                default_deviation=default_half_widths[-1, feature_index] if coverages else 0.0,
            )

    def _compute_default_half_widths(self, schema: Schema, coverages: Sequence[float]) -> Array:
        """Return (coverages, features) half-widths for the cells to which the model gives none."""
        is_label = schema.level_counts > 0
        scales = get_prior_residual_scales(schema) if self.residual_scales is None else self.residual_scales
        normal_quantiles = np.array([NormalDist().inv_cdf((1 + coverage) / 2) for coverage in coverages])
        return (scales * np.where(is_label, 1, normal_quantiles[:, None])).astype(np.float32)

    def _predict_scores(
        self, state: ImputationState, missing_mask: Array, default_half_widths: Array
    ) -> tuple[Array, Array]:
        """Return the completed features, and their (coverages, rows, features) half-widths."""
        features, coverages = state.get_features(), state.coverages
        scores = np.where(missing_mask, self.baseline_values, features)
        half_widths = default_half_widths[:, None].repeat(len(features), axis=1)
        if self.model is None:
            return scores, half_widths
        predicted_mask = missing_mask & (state.schema.target_mask & ~self.fallback_mask)
        row_mask = predicted_mask.any(axis=1)
        row_indices = np.flatnonzero(row_mask if state.row_mask is None else row_mask & state.row_mask)
        for block in blocks(len(row_indices), 1 + _BLOCK_CELL_COUNT // max(features.shape[1], 1)):
            rows = row_indices[block]
            if coverages and hasattr(self.model, "assess"):
                predictions, uncertainty = cast(Any, self.model).assess(features[rows], coverages, state.thread_count)
                # For a label, `assess` gives the probability that it is right.
                widths = np.where(
                    state.schema.level_counts > 0, 1 - uncertainty, np.minimum(uncertainty, MAX_HALF_WIDTH)
                )
                half_widths[:, rows] = np.where(predicted_mask[rows], widths, half_widths[:, rows])
            else:
                predictions = self.model.fill(features[rows], state.thread_count)
            scores[rows] = predictions = np.where(predicted_mask[rows], predictions, scores[rows])
            if not np.isfinite(predictions).all():
                raise InputError("The model gave no finite value for some gaps. Check the rows for extreme values.")
        return scores, half_widths


def get_prior_residual_scales(schema: Schema) -> Array:
    """Return the residual scale of each feature if nothing was held out: that of its own values."""
    return np.where(schema.level_counts > 0, 0.5, 1.0)

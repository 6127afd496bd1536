"""Recognize cells that are unlike the observed ones, follow a tested trend to them, and widen their intervals.

A cell is extrapolated if a predictor is outside the range in which its column was observed, if its group has no
observed value, or if it lies beyond the column's first or last observed row.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np

from unmiss.arrays import Array
from unmiss.impute.distributions import ScoreDistribution
from unmiss.impute.held_out import ColumnEvaluation
from unmiss.impute.state import ImputationState
from unmiss.models.linear_trend import LinearTrend, backtest_trend, fit_linear_trend
from unmiss.stored import require, shaped, stored
from unmiss.structure.bounds import compute_extrapolation_bounds
from unmiss.table.schema import Schema

_MAX_FEATURE_COUNT = 128  # In a wider table, nearly every row is outside the range of some feature.
_MIN_ROW_COUNT, _MAX_ROW_COUNT = 20, 2_000  # observed cells that a trend is fitted on
_OUTER_QUANTILE = 0.75  # of the fitted values, beyond which the trend is compared with the model's held-out cells
# Held-out cells have close neighbours, which extrapolated ones lack, so the trend may be this much worse on them.
_MAX_TREND_ERROR_RATIO = 1.5
_NEGLIGIBLE_ERROR = 0.01  # scores
_BLOCK_COUNT = 5  # of consecutive rows, between which the drift is measured
_NORMAL_HALF_WIDTH = NormalDist().inv_cdf(0.95)  # The trend's distance from the model counts as a 90% half-width.


@stored("extrapolation")
class ExtrapolationModel:
    """Pairs are for the low and the high end of the trend. Deviations are of scores.

    The trend's weight is `trend_weights` in a group that has no observed value, where the model has lost its usual
    advantage. Elsewhere it nears `trend_weights * model_discounts` once the trend has left the observed range by more
    than `trend_deviation`. `drift` is the variance that each further row adds.
    """

    column_index: int
    trend: LinearTrend
    trend_weights: Array
    model_discounts: Array
    trend_deviation: float
    drift: float
    bounds: Array  # the lowest and the highest encoded value that the column could take
    widens_new_groups: bool = True  # False if an earlier stage allows for a group that has no observed value.
    # In a series, a row that lacks a predictor keeps the model's fill, which knows the level before the gap.
    needs_predictors: bool = False

    def __post_init__(self) -> None:
        pairs = self.trend_weights, self.model_discounts, self.bounds
        require(all(shaped(pair, np.float64, 2) for pair in pairs), "extrapolation")


@dataclass(frozen=True)
class _Situation:
    """How each of some missing cells is extrapolated."""

    mask: Array
    trend_scores: Array
    trend_weights: Array
    leverages: Array
    min_deviations: Array
    drift_variances: Array

    @classmethod
    def assess(
        cls, model: ExtrapolationModel, state: ImputationState, features: Array, rows: Array
    ) -> _Situation | None:
        """Return None if none of the cells is extrapolated."""
        predictors = model.trend.select_predictors(features, rows)
        values, is_outside = state.encoded_values[:, model.column_index], model.trend.is_outside(predictors)
        is_new_group = _find_unobserved_groups(state, values)[rows] & model.widens_new_groups
        distances = _measure_row_distances(values, rows) if model.drift else np.zeros(len(rows))
        mask = is_outside | is_new_group | (distances > 0)
        has_no_scale = _find_rows_without_scale(state, model.column_index, rows)
        if has_no_scale is not None:  # Other rows' scores are on their labels' scales, which the trend is not.
            mask = is_new_group = has_no_scale
        if not mask.any():
            return None
        trend_scores = model.trend.predict(predictors)
        sides = (trend_scores > model.trend.intercept).astype(np.intp)
        excesses = model.trend.compute_excesses(predictors)
        discounts = model.model_discounts[sides] * excesses**2 / (excesses**2 + model.trend_deviation**2 + 1e-300)
        if model.needs_predictors:
            discounts *= ~np.isnan(features[rows[:, None], model.trend.feature_indices]).any(axis=1)
        weights = model.trend_weights[sides] * np.where(is_new_group, is_outside, discounts)
        if has_no_scale is not None:  # The model predicts a score within a label, and so knows nothing of its level.
            weights = 1.0 * has_no_scale
        leverages = np.maximum(model.trend.compute_leverages(predictors), 1)
        return cls(
            mask, trend_scores, weights, leverages, is_new_group * model.trend_deviation, model.drift * distances
        )

    def widen(self, deviations: Array | float, disagreements: Array) -> Array:
        """Return the deviations of the extrapolated cells, given how far the trend is from the model's predictions."""
        variances = np.maximum(deviations, self.min_deviations) ** 2 * self.leverages + self.drift_variances
        return np.where(self.mask, np.sqrt(variances + (disagreements / _NORMAL_HALF_WIDTH) ** 2), deviations)


@stored("extrapolation-stage")
class ExtrapolationStage:
    models: list[ExtrapolationModel]

    def predict_cells(self, state: ImputationState) -> Iterator[ScoreDistribution]:
        features = _compute_trend_features(state)
        for model in self.models:
            distribution = state.score_distributions.get(model.column_index)
            situation = distribution and _Situation.assess(model, state, features, distribution.row_indices)
            if not distribution or not situation:
                continue
            disagreements, half_widths = situation.trend_scores - distribution.scores, distribution.half_widths.copy()
            if state.interval_coverage:  # The other half-width enters the fill, which must not depend on this.
                quantile = NormalDist().inv_cdf((1 + state.interval_coverage) / 2)
                half_widths[0] = quantile * situation.widen(half_widths[0] / quantile, disagreements)
            low, high = state.schema.get_bounds(model.column_index, distribution.get_groups())
            usual_bounds = np.array([low, high], float).reshape(2, -1)
            wide_bounds = np.array([np.minimum(low, model.bounds[0]), np.maximum(high, model.bounds[1])]).reshape(2, -1)
            yield replace(
                distribution,
                scores=distribution.scores + situation.trend_weights * disagreements,
                half_widths=half_widths,
                fill_bounds=np.where(situation.trend_weights > 0, wide_bounds, usual_bounds),
                interval_bounds=np.where(situation.mask, wide_bounds, usual_bounds),
            )


def fit_extrapolation_stage(
    state: ImputationState, evaluations: dict[int, ColumnEvaluation], uses_row_order: bool, predicted_indices: set[int]
) -> ExtrapolationStage | None:
    """Return a stage for the numeric columns of `evaluations`, and scale those to the cells that are really missing.

    The columns at `predicted_indices` have models of text, coordinates or keys.
    """
    schema, models = state.schema, []
    if schema.feature_count > _MAX_FEATURE_COUNT:
        return None
    features = _compute_trend_features(state)
    for index, evaluation in list(evaluations.items()):
        column = schema.columns[index]
        if column.kind not in ("number", "whole") or column.censoring or evaluation.row_indices is None:
            continue
        if model := _fit_column(state, features, index, evaluation, uses_row_order):
            is_series = bool(schema.panel_spec and schema.panel_spec.is_ordered)
            model = replace(model, widens_new_groups=is_series or index not in predicted_indices)
            models.append(model)
            evaluations[index] = _scale_errors(evaluation, model, state, features)
    return ExtrapolationStage(models) if models else None


def _fit_column(
    state: ImputationState, features: Array, index: int, evaluation: ColumnEvaluation, uses_row_order: bool
) -> ExtrapolationModel | None:
    schema, feature_index = state.schema, state.schema.feature_indices[index]
    observed_rows = np.flatnonzero(~np.isnan(features[:, feature_index]))
    if len(observed_rows) < _MIN_ROW_COUNT:
        return None
    rows = observed_rows[:: 1 + len(observed_rows) // _MAX_ROW_COUNT]
    candidates = np.flatnonzero(schema.level_counts[: len(schema.feature_indices)] == 0)
    target = features[rows, feature_index]
    if not (trend := fit_linear_trend(features[rows], target, candidates[candidates != feature_index])):
        return None
    all_predictors = trend.select_predictors(features, observed_rows)
    trend = replace(trend, lows=all_predictors.min(axis=0), highs=all_predictors.max(axis=0))
    predictors = trend.select_predictors(features, rows)
    fitted_values = trend.predict(predictors)
    error_ratios = np.array([backtest_trend(predictors, target, sign * fitted_values) for sign in (-1, 1)])
    return ExtrapolationModel(
        index,
        trend,
        trend_weights=np.clip(1 - error_ratios**2, 0, 1),
        model_discounts=_compare_with_model(trend, state, features, index, evaluation),
        trend_deviation=float(np.std(target - fitted_values)),
        drift=_estimate_drift(target - fitted_values, len(observed_rows)) if uses_row_order else 0.0,
        bounds=compute_extrapolation_bounds(state.table, index, state.encoded_values[observed_rows, index]),
        needs_predictors=bool(schema.panel_spec and schema.panel_spec.time_indices),
    )


def _compare_with_model(
    trend: LinearTrend, state: ImputationState, features: Array, index: int, evaluation: ColumnEvaluation
) -> Array:
    """Return a factor for each end of the trend: below 1 where the model's held-out cells there are far better."""
    true_scores, model_scores = _get_scores(state, index, evaluation)
    trend_scores = trend.predict(trend.select_predictors(features, np.asarray(evaluation.row_indices)))
    discounts = []
    for positions in -trend_scores, trend_scores:
        mask = positions >= np.quantile(positions, _OUTER_QUANTILE)
        trend_error, model_error = (
            np.abs(scores - true_scores)[mask].mean() for scores in (trend_scores, model_scores)
        )
        discounts.append(min(1, _MAX_TREND_ERROR_RATIO * (model_error + _NEGLIGIBLE_ERROR) / (trend_error + 1e-300)))
    return np.array(discounts, float)


def _scale_errors(
    evaluation: ColumnEvaluation, model: ExtrapolationModel, state: ImputationState, features: Array
) -> ColumnEvaluation:
    """Return `evaluation` with its errors scaled up as the intervals of the column's missing cells are."""
    index = model.column_index
    rows = np.flatnonzero(state.unknown_mask[:, index] & ~state.decided_mask[:, index])
    if not (situation := _Situation.assess(model, state, features, rows)):
        return evaluation
    # The model has not predicted these cells yet. It is assumed to stay where the predictors' range ends.
    disagreements = model.trend.compute_excesses(model.trend.select_predictors(features, rows))
    deviation = float(np.sqrt(np.mean(np.subtract(*_get_scores(state, index, evaluation)) ** 2))) + 1e-9
    factor = np.sqrt(np.mean(situation.widen(deviation, disagreements) ** 2)) / deviation
    residuals = evaluation.predictions - evaluation.true_values
    return replace(evaluation, predictions=evaluation.true_values + factor * residuals)


def _get_scores(state: ImputationState, index: int, evaluation: ColumnEvaluation) -> tuple[Array, Array]:
    """Return the true and the predicted scores of the held-out cells."""
    true_scores, predicted_scores = _to_common_scale(
        state.schema, index, np.array([evaluation.true_values, evaluation.predictions])
    )
    return true_scores, predicted_scores


def _to_common_scale(schema: Schema, index: int, encoded_values: Array) -> Array:
    """Return scores under the whole column's transform, even if each label of another column has its own."""
    if transform := schema.transform_by_column.get(index):
        return replace(transform, group_column_index=None).to_scores(encoded_values, np.array(-1))
    return schema.to_scores(index, encoded_values, np.array(-1))


def _compute_trend_features(state: ImputationState) -> Array:
    """Return the features on common scales. A scale for each label would hide how large the label's values are."""
    schema, features = state.schema, state.get_features()
    grouped_indices = [t.column_index for t in schema.transforms if t.group_column_index is not None]
    if grouped_indices:
        features = features.copy()
    for index in grouped_indices:
        features[:, schema.feature_indices[index]] = _to_common_scale(schema, index, state.encoded_values[:, index])
    return features


def _find_rows_without_scale(state: ImputationState, index: int, rows: Array) -> Array | None:
    """For a column with a scale for each label, return the mask of `rows` whose label had no value to fit one on."""
    transform = state.schema.transform_by_column.get(index)
    if transform is None or transform.group_column_index is None:
        return None
    groups = transform.get_groups(state.encoded_values)[rows]
    is_common = (transform.centers == transform.centers[-1]) & (transform.scales == transform.scales[-1])
    return (groups >= 0) & is_common[groups]


def _estimate_drift(residuals: Array, row_count: int) -> float:
    """Return the variance per row of a random walk in the `residuals`, which are evenly spaced among `row_count`."""
    block_means = [block.mean() for block in np.array_split(residuals, _BLOCK_COUNT)]
    sampling_variance = 2 * _BLOCK_COUNT * residuals.var() / len(residuals)
    return max(float(np.mean(np.diff(block_means) ** 2)) - sampling_variance, 0.0) * _BLOCK_COUNT / row_count


def _measure_row_distances(values: Array, rows: Array) -> Array:
    """Return how many rows each of `rows` lies before the first observed value or after the last."""
    observed_rows = np.flatnonzero(~np.isnan(values))
    if not len(observed_rows):
        return np.zeros(len(rows))
    return np.maximum(np.maximum(observed_rows[0] - rows, rows - observed_rows[-1]), 0)


def _find_unobserved_groups(state: ImputationState, values: Array) -> Array:
    """Return the mask of the rows whose group has no observed value."""
    mask = np.zeros(len(values), bool)
    if state.schema.panel_spec and state.schema.panel_spec.group_indices and len(values):
        order, panel = state.table.sorted_panel
        mask[order] = panel.means(np.isnan(values[order])) == 1
    return mask

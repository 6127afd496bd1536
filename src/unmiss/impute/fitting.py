"""The one route from a frame to a fitted model, for the estimators and the command."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from unmiss.arrays import Array
from unmiss.errors import InputError, listing
from unmiss.impute.added_rows import detect_with_added_rows
from unmiss.impute.completion import create_state
from unmiss.impute.fitted import Fitted
from unmiss.impute.held_out import ColumnEvaluation, evaluate_method
from unmiss.impute.method_fitting import FitContext, MethodFit, fit_method
from unmiss.impute.quality import measure_quality, select_fallback_columns
from unmiss.impute.stages.base import ImputationStage
from unmiss.impute.stages.bounds import BoundsStage
from unmiss.impute.stages.circular import fit_circular_stage
from unmiss.impute.stages.dropout import DropoutStage, compute_expected_features, evaluate_expected
from unmiss.impute.stages.extrapolation import fit_extrapolation_stage
from unmiss.impute.stages.panel import PanelStage
from unmiss.impute.stages.past_only import fit_past_only_stages
from unmiss.impute.stages.predictors.fitting import fit_predictor_stage
from unmiss.impute.stages.row_model import RowModelStage, get_prior_residual_scales
from unmiss.impute.stages.row_order import fit_row_order_stage
from unmiss.impute.stages.row_profile import RowProfileStage, find_similar_columns, select_profile_stages
from unmiss.impute.stages.tobit import TobitStage
from unmiss.impute.state import ImputationState
from unmiss.models.problem import HeldOut, MethodSpec, compute_baseline_values
from unmiss.parallel import thread_count
from unmiss.parameters import Seed, keyword_parameters
from unmiss.progress import Progress
from unmiss.seeding import seed_from
from unmiss.structure.base import Detection, DetectionOptions, Search
from unmiss.structure.detect import reject_panel
from unmiss.table.cells import to_key
from unmiss.table.panel_spec import PanelSpec
from unmiss.table.sampling import Sample
from unmiss.table.schema import Schema
from unmiss.table.settings import (
    AUTO,
    ColumnSettings,
    check_series_settings,
    is_auto,
    is_panel_requested,
    requires_series,
    update_settings,
)
from unmiss.table.table import Table

_MAX_TIME_FEATURE_ERROR_RATIO = 0.9  # to the error with independent rows, for time features alone to be kept


@keyword_parameters
class FitSettings(ColumnSettings):
    """The parameters that all methods share. `BaseImputer` documents them."""

    add_indicator: bool = False
    encode: bool = False
    random_state: Seed = 0
    n_jobs: int | None = None
    verbose: bool | None = None


class FitResult(NamedTuple):
    table: Table
    fitted: Fitted


class _BaseFit(NamedTuple):
    """The stages up to the method's own. `schema` is that of `state`, with the panel's gain."""

    state: ImputationState
    schema: Schema
    stages: list[ImputationStage]
    method_fit: MethodFit
    baseline_values: Array
    evaluations: dict[int, ColumnEvaluation]
    fallback_indices: set[int]


def fit_model(
    sample: Sample,
    method: MethodSpec,
    settings: FitSettings,
    review: Callable[[Table], object],
    progress: Progress,
    *,
    measures_quality: bool = True,
    fills_new_rows: bool = True,
) -> FitResult:
    """Detect the structure of `sample` and fit the stages. `review` sees the table first, to warn or to raise."""
    seed, is_sample = seed_from(settings.random_state), sample.tails is not None
    context = FitContext(
        method, seed, thread_count(settings.n_jobs), progress, measures_quality, is_sample, fills_new_rows or is_sample
    )
    _check_settings(settings, method)
    if requires_series(settings) and settings.time is None:
        settings = update_settings(settings, time=AUTO, group=AUTO if settings.group is None else settings.group)
    detection, time_grid = detect_with_added_rows(sample.rows, _create_detection_options(settings, method, sample))
    review(detection.base_table)
    table, fitted = (_fit_past_only if settings.past_only else _fit_best_panel)(detection, settings, context)
    return FitResult(table, replace(fitted, time_grid=time_grid))


def _fit_past_only(detection: Detection, settings: FitSettings, context: FitContext) -> FitResult:
    state = create_state(detection.table, detection.rules, detection.encoded_values)
    schema, stages, evaluations = fit_past_only_stages(state, context)
    return FitResult(state.table, _assemble_model(state, schema, stages, evaluations, set(), settings))


def _fit_best_panel(detection: Detection, settings: FitSettings, context: FitContext) -> FitResult:
    """Fit with the detected panel, or with independent rows if it was not requested and gains too little."""
    method = context.method
    is_reported = context.measures_quality or context.fills_new_rows
    base_fit = _fit_base_stages(detection, context, is_reported or bool(detection.schema.panel_spec))
    panel_spec = base_fit.schema.panel_spec
    if not panel_spec or panel_spec.has_clear_gain or method.needs_row_order or is_panel_requested(settings):
        return _complete_fit(base_fit, settings, context)
    independent_fit = _fit_base_stages(reject_panel(detection), context, is_reported or bool(panel_spec.span))
    independent = _complete_fit(independent_fit, settings, context)
    if not panel_spec.span:
        return independent
    # The neighbouring rows add little, but a time that the row model could not read without the panel still may.
    result = _complete_fit(base_fit, settings, context)
    return result if _sum_errors(result) < _MAX_TIME_FEATURE_ERROR_RATIO * _sum_errors(independent) else independent


def _create_detection_options(settings: FitSettings, method: MethodSpec, sample: Sample) -> DetectionOptions:
    is_enabled: dict[Search, object] = {
        "soft_limits": method.finds_limits,
        "panel": method.learn_panel,
        "rules": method.finds_rules,
        "transforms": method.rescales,
        "circular": method.extrapolates,
    }
    return DetectionOptions(
        settings,
        searches=["panel", "circular"] if settings.past_only else [name for name in is_enabled if is_enabled[name]],
        is_model_input=bool(settings.encode),
        needs_row_order=method.needs_row_order,
        tails=sample.tails,
    )


def _check_settings(settings: FitSettings, method: MethodSpec) -> None:
    if settings.encode and settings.only is not None:
        raise InputError("encode=True fills every column, so it cannot be combined with only. Use exclude.")
    check_series_settings(settings, is_default_method=method.extrapolates, encode=settings.encode)
    if method.learn_panel is None and is_panel_requested(settings):
        raise InputError(
            "Only the default method, interpolate and carry-forward use a group, a time, max_gap or add_rows."
        )
    if settings.encode and settings.max_gap is not None:
        raise InputError("encode=True fills every gap, so it cannot be combined with max_gap.")


def _fit_base_stages(detection: Detection, context: FitContext, needs_all_columns: bool) -> _BaseFit:
    """Unless it `needs_all_columns`, the method may skip those that have no missing cell."""
    table, schema = detection.table, detection.schema
    state = create_state(table, detection.rules, detection.encoded_values)
    stages, features, expected_evaluations = _fit_censoring_stages(state, np.random.default_rng(context.seed))

    baseline_values = compute_baseline_values(features, schema.level_counts)
    column_sets = find_similar_columns(state) if context.method.rescales else []
    needed_mask = state.unknown_mask.any(axis=0) | needs_all_columns
    for indices in column_sets:
        needed_mask[indices] = True
    method_fit = fit_method(table, features, baseline_values, needed_mask, context)
    evaluations = evaluate_method(state, method_fit.held_out, baseline_values, method_fit.row_indices)
    evaluations |= expected_evaluations
    stages += select_profile_stages(state, column_sets, evaluations, context.seed)

    fallback_indices = select_fallback_columns(schema, evaluations) if context.method.falls_back_to_baseline else set()
    fallback_mask, residual_scales = np.zeros(schema.feature_count, bool), get_prior_residual_scales(schema)
    for index, evaluation in evaluations.items():
        fallback_mask[schema.feature_indices[index]] = index in fallback_indices
        residual_scales[schema.feature_indices[index]] = evaluation.residual_scale
    stages.append(RowModelStage(method_fit.row_model, baseline_values, fallback_mask, residual_scales))
    if method_fit.panel_model:
        stages.append(PanelStage(method_fit.panel_model))
    held_out = method_fit.held_out
    if schema.circular_columns:
        circular_stage, circular_evaluations, circular_held_out = fit_circular_stage(state, context)
        stages.append(circular_stage)
        evaluations, held_out = evaluations | circular_evaluations, held_out | circular_held_out
    if schema.panel_spec:
        gain = _compute_panel_gain(table, held_out)
        schema = replace(schema, panel_spec=replace(schema.panel_spec, gain=gain))
    return _BaseFit(state, schema, stages, method_fit, baseline_values, evaluations, fallback_indices)


def _complete_fit(base_fit: _BaseFit, settings: FitSettings, context: FitContext) -> FitResult:
    """Add the stages that refine the method's predictions, and measure the result."""
    state, schema, stages, method_fit, baseline_values, evaluations, fallback_indices = base_fit
    table, predicted_indices = state.table, set[int]()
    profiles = [stage.profile for stage in stages if isinstance(stage, RowProfileStage)]
    profile_indices = {index for profile in profiles for index in profile.columns.tolist()}
    final_indices = {*profile_indices, *schema.circular_indices}
    refinable = {index: evaluation for index, evaluation in evaluations.items() if index not in final_indices}
    if context.method.learns_predictors:
        predictor_stage, held_out = fit_predictor_stage(state, method_fit, refinable, settings, context)
        stages += [predictor_stage] if predictor_stage else []
        predicted = evaluate_method(state, held_out, baseline_values, method_fit.row_indices)
        refinable, predicted_indices = refinable | predicted, set(predicted)
    if context.method.extrapolates:
        uses_row_order = is_auto(settings.time) and not context.is_sample
        stages += _fit_refinements(state, refinable, predicted_indices, uses_row_order, context.seed)
    if schema.truncated_indices:
        stages.append(BoundsStage())

    fitted = _assemble_model(state, schema, stages, evaluations | refinable, fallback_indices, settings)
    return FitResult(table, _add_imputed_lookups(fitted, state, context.thread_count))


def _assemble_model(
    state: ImputationState,
    schema: Schema,
    stages: list[ImputationStage],
    evaluations: dict[int, ColumnEvaluation],
    fallback_indices: set[int],
    settings: FitSettings,
) -> Fitted:
    table, quality = state.table, measure_quality(state, evaluations, fallback_indices)
    indicator_indices = np.flatnonzero(quality.n_missing).tolist() if settings.add_indicator else []
    fitted = Fitted(schema, stages, quality, indicator_indices, bool(settings.encode), state.rules)
    if conflicts := [name for name in fitted.indicator_names if to_key(name) in table.frame.column_indices]:
        raise InputError(f"add_indicator would add {listing(conflicts)}, which the table already has. Rename them.")
    return fitted


def _fit_censoring_stages(
    state: ImputationState, rng: np.random.Generator
) -> tuple[list[ImputationStage], Array, dict[int, ColumnEvaluation]]:
    """Return the stages for censored cells, the features with those cells filled, and their expected errors."""
    schema, stages, distributions = state.schema, list[ImputationStage](), []
    if schema.soft_limits:
        stages.append(dropout_stage := DropoutStage.fit(state, rng))
        distributions = list(dropout_stage.predict_cells(state, samples_rows=not schema.target_mask.any()))
    features = compute_expected_features(state, distributions)
    evaluations = evaluate_expected(schema, distributions)
    if schema.censored_indices:
        stages.append(tobit_stage := TobitStage.fit(state, features, rng))
        tobit_stage.draw_training_features(state, features, rng)
        evaluations |= tobit_stage.evaluate_expected(state)
    return stages, features, evaluations


def _fit_refinements(
    state: ImputationState,
    evaluations: dict[int, ColumnEvaluation],
    predicted_indices: set[int],
    uses_row_order: bool,
    seed: int,
) -> list[ImputationStage]:
    """Return the stages that refine the method's predictions, and update `evaluations` with theirs."""
    row_order_stage = fit_row_order_stage(state, evaluations, np.random.default_rng(seed)) if uses_row_order else None
    return [
        stage
        for stage in (row_order_stage, fit_extrapolation_stage(state, evaluations, uses_row_order, predicted_indices))
        if stage
    ]


def _add_imputed_lookups(fitted: Fitted, state: ImputationState, thread_count: int) -> Fitted:
    """Store one fill for each lookup key that has no observed value, so that all the rows with that key agree."""
    unmatched_mask = fitted.rules.find_unmatched_rows(state.encoded_values)
    if not unmatched_mask.any():
        return fitted
    completed_values = fitted.predict(state.table, thread_count, row_mask=unmatched_mask).values
    return replace(
        fitted, rules=fitted.rules.add_imputed_lookups(fitted.schema, state.encoded_values, completed_values)
    )


def _compute_panel_gain(table: Table, held_out: dict[int, HeldOut]) -> float:
    """Return the fraction of the error that the panel removes, averaged over the missing cells."""
    schema, panel_spec = table.schema, cast(PanelSpec, table.schema.panel_spec)
    # If the group is also a category, lookups give its constants without the panel.
    is_group_a_category = all(index >= 0 and schema.columns[index].labels for index in panel_spec.group_indices)
    if not is_group_a_category and any(table.cells[j].missing_mask.any() for j in panel_spec.constant_indices):
        return 1.0  # Otherwise the rows of a group could contradict one another, which is obvious however rare.
    gains, weights = [], []
    for index, feature_index in schema.feature_indices.items():
        if feature_index in held_out and index not in panel_spec.column_indices:
            gains.append(held_out[feature_index].gain)
            weights.append(table.cells[index].missing_mask.sum() + 1e-6)  # Columns count equally if none has any.
    return float(np.average(gains, weights=weights)) if gains else 0.0


def _sum_errors(result: FitResult) -> float:
    """Return the sum over the columns of the error relative to the mean or mode's."""
    quality = result.fitted.quality
    return float(np.nansum(quality.error / (quality.baseline_error + 1e-300)))

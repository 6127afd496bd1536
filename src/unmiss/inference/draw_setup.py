"""From a table's detected structure to the sampler's problem, and the stages that draw the other cells."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from unmiss.arrays import Array
from unmiss.errors import InputError
from unmiss.impute.completion import create_state
from unmiss.impute.stages.dropout import compute_expected_features
from unmiss.impute.stages.row_profile import RowProfileStage, fit_profile_stages_for_draws
from unmiss.impute.state import ImputationState
from unmiss.inference.analysis_plan import AnalysisPlan, split_arms
from unmiss.inference.computed_columns import select_computations
from unmiss.inference.draw_bounds import widen_for_draws
from unmiss.inference.draw_input import DrawInput
from unmiss.inference.draw_nesting import find_nesting
from unmiss.inference.draw_problem import ModelSpec, ProblemBuilder
from unmiss.inference.draw_stages import DropoutPosteriorStage, fit_dropout_posteriors
from unmiss.inference.dropout_patterns import complete_dropouts
from unmiss.inference.measures import find_measures
from unmiss.models.draws.problem import DrawProblem
from unmiss.models.draws.structure import FEWEST_GROUPS
from unmiss.structure.base import Structure
from unmiss.structure.detect import list_structures
from unmiss.table.conditions import compute_applicable_mask
from unmiss.table.table import Table

MAX_VARIABLE_COUNT = 500
_MIN_ARM_VALUE_COUNT = 5  # observed cells of a drawn column in one arm, beyond one for each stated predictor


@dataclass(frozen=True)
class Arm:
    """Rows that are drawn apart from all others. Without `by` there is one arm, whose `name` is empty.

    `ProblemBuilder` describes the other fields.
    """

    name: str
    problem: DrawProblem
    feature_indices: Array
    row_indices: Array
    label_ranks: dict[int, Array]


@dataclass(frozen=True)
class DrawSetup:
    state: ImputationState  # before any cell is drawn
    structures: list[Structure]
    spec: ModelSpec
    arms: list[Arm]
    completed_indices: list[int]  # The columns that are completed although a fill would leave cells in them.
    dropout_stages: list[DropoutPosteriorStage]
    profile_stages: list[RowProfileStage]


def set_up_draws(draw_input: DrawInput, plan: AnalysisPlan, seed: int) -> DrawSetup:
    detection, formula = draw_input.detection, draw_input.formula
    predictors, by_indices = plan.resolve_predictors(detection.table), plan.resolve_by(detection.table)
    measures = find_measures(detection.schema, detection.encoded_values)
    table, completed_indices = complete_dropouts(detection.table, measures, formula)
    state = create_state(table, detection.rules, detection.encoded_values)
    state.table, sampling_bounds = widen_for_draws(_drop_fill_structures(table), state.encoded_values)

    design, drawn_indices = draw_input.design, {*predictors, *(formula.outcome_indices if formula else ())}
    model_indices = {*drawn_indices, *by_indices, *chain(*predictors.values()), *(formula.columns if formula else ())}
    model_indices |= {*design.weighting_indices, *design.fixed_stratum_indices, *design.domain_indices}
    dropout_stages = fit_dropout_posteriors(state, model_indices, seed)
    state.features = compute_expected_features(state, [stage.distribution for stage in dropout_stages])
    computations = select_computations(state.schema, state.rules, state.encoded_values, model_indices, drawn_indices)
    spec = ModelSpec(
        formula, sampling_bounds, computations, measures, predictors, by_indices, plan.detect, draw_input.family, design
    )
    feature_indices = _select_features(state, model_indices, computations)
    arms = [_build_arm(state, spec, feature_indices, *arm) for arm in split_arms(table, by_indices)]
    profile_stages = fit_profile_stages_for_draws(state, seed) if plan.detect and not by_indices else []
    return DrawSetup(
        state,
        list_structures(detection.schema, detection.rules),
        spec,
        arms,
        completed_indices,
        dropout_stages,
        [stage for stage in profile_stages if predictors.keys().isdisjoint(stage.profile.columns.tolist())],
    )


def _build_arm(state: ImputationState, spec: ModelSpec, feature_indices: Array, name: str, row_mask: Array) -> Arm:
    if name:
        _check_observed_counts(state, spec, feature_indices, name, row_mask)
        features = state.get_features()[np.ix_(row_mask, feature_indices)]
        feature_indices = feature_indices[np.fmax.reduce(features) > np.fmin.reduce(features)]
    builder = ProblemBuilder(state, spec, feature_indices, row_mask)
    return Arm(name, builder.problem, builder.feature_indices, builder.row_indices, builder.label_ranks)


def _check_observed_counts(
    state: ImputationState, spec: ModelSpec, feature_indices: Array, name: str, row_mask: Array
) -> None:
    """Raise InputError if the arm has cells to draw in a column of which it has too few values."""
    for index, feature_index in state.schema.feature_indices.items():
        missing_mask = np.isnan(state.get_features()[:, feature_index])
        observed_count = np.count_nonzero(row_mask & ~missing_mask)
        min_count = _MIN_ARM_VALUE_COUNT + len(spec.predictors.get(index, ()))
        if observed_count >= min_count or feature_index not in feature_indices:
            continue
        if (row_mask & missing_mask & state.unknown_mask[:, index] & compute_applicable_mask(state.table, index)).any():
            raise InputError(
                f"The arm with {name} is too small to model: it has {observed_count} observed values of "
                f"{state.table.names[index]!r}, and by needs {min_count}. Merge it with another arm or, if the column "
                "does not apply to it, give the column's condition in where (--where)."
            )


def _drop_fill_structures(table: Table) -> Table:
    """The sampler selects each column's scale itself, and holding a series level would understate its variance."""
    transforms = [transform for transform in table.schema.transforms if transform.group_column_index is not None]
    panel_spec = table.schema.panel_spec and replace(table.schema.panel_spec, stepwise_indices=[])
    return table.replace_schema(transforms=transforms, panel_spec=panel_spec)


def _select_features(
    state: ImputationState, model_indices: Collection[int], computed_indices: Collection[int]
) -> Array:
    """Return the indices of the features that the sampler models."""
    schema, features = state.schema, state.get_features()
    has_missing = np.isnan(features).any(axis=0)
    # A date's calendar features would have to follow its draws, so only those of complete dates are used.
    mask = (schema.source_indices == np.arange(schema.feature_count)) | ~has_missing
    mask &= np.fmax.reduce(features) > np.fmin.reduce(features)
    for index, feature_index in schema.feature_indices.items():
        if index in computed_indices and has_missing[feature_index]:
            mask[feature_index] = False  # Drawn beside the columns that determine it, it would stop the chain mixing.
        elif index not in model_indices and (index in schema.soft_limit_indices or _is_redundant_key(state, index)):
            mask[feature_index] = False
    if (count := np.count_nonzero(mask)) > MAX_VARIABLE_COUNT:
        raise InputError(
            f"Multiple imputation takes at most {MAX_VARIABLE_COUNT} columns, and this table has {count:,}. "
            "Keep those of your analysis and those that best predict them."
        )
    return np.flatnonzero(mask)


def _is_redundant_key(state: ImputationState, index: int) -> bool:
    """Return whether a column is the group or a running row number, and random effects stand for the groups."""
    panel_spec, values = state.schema.panel_spec, state.encoded_values[:, index]
    if not panel_spec or index in panel_spec.time_indices:
        return False
    if state.table.sorted_panel.panel.members[-1] + 1 < FEWEST_GROUPS:
        return False
    if index in panel_spec.group_indices and not np.isnan(values).any():
        nesting = find_nesting(state.table)
        if panel_spec.group_indices == [index] or (nesting and index in nesting.key_indices):
            return True
    is_increasing = state.schema.columns[index].kind == "whole" and (np.diff(values) > 0).all()
    return bool(is_increasing and np.ptp(values) < 2 * len(values))

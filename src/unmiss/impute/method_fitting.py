"""Run an imputation method on a feature matrix: its row model, and its panel model if the rows are linked."""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from unmiss.arrays import Array
from unmiss.models.linked.series_grid import MIN_SHARED_TIME_COUNT, can_align_groups
from unmiss.models.problem import HeldOut, LinkedProblem, MethodSpec, Model, Problem
from unmiss.models.validation import holdout_validate
from unmiss.panel import Panel
from unmiss.progress import Progress
from unmiss.table.conditions import compute_applicable_mask
from unmiss.table.panel_spec import PanelSpec
from unmiss.table.schema import Schema
from unmiss.table.table import Table

_MIN_PANEL_ROW_COUNT, _MAX_PANEL_ROW_COUNT = 8_000, 30_000  # to learn from, by the number of cells
_PANEL_CELL_COUNT = 2_400_000
_MAX_ALIGNED_CELL_COUNT = 1_000_000  # of a long table, from which the joint model of its groups is blended in
# In a series, the rows this close to a held-out cell do not predict it: at most so many, and this fraction of all.
_MAX_EXCLUDED_NEIGHBOUR_COUNT = 8
_EXCLUDED_NEIGHBOUR_FRACTION = 1 / 50
_MAX_CENTER = 100  # standard deviations from 0, beyond which a power of the values is as good as linear
_MAX_UNLINKED_FRACTION = 0.9  # of a column's held-out cells


@dataclass(frozen=True)
class FitContext:
    """What stays the same in every fit of one call."""

    method: MethodSpec
    seed: int
    thread_count: int
    progress: Progress
    measures_quality: bool  # If False, no time is spent on held-out cells that serve only the reported errors.
    is_sample: bool
    fills_new_rows: bool  # If False, a column without missing cells will never need a prediction.


@dataclass(frozen=True)
class MethodFit:
    """`held_out` is by feature index. Its row indices count within `row_indices`, the table's rows that were used."""

    row_model: Model | None
    panel_model: Any
    held_out: dict[int, HeldOut]
    row_indices: Array


def fit_method(
    table: Table, features: Array, baseline_values: Array, needed_mask: Array, context: FitContext
) -> MethodFit:
    """`needed_mask` marks the columns whose predictions or errors will be used."""
    schema = table.schema
    if not schema.panel_spec:
        is_complete = ~np.isnan(features).any(axis=0)  # A known cell has no score if its transform's group is missing.
        skipped = frozenset(
            f for index, f in schema.feature_indices.items() if is_complete[f] and not needed_mask[index]
        )
        problem = replace(_create_problem(table, features, np.s_[:], context), optional_targets=skipped)
        row_model, held_out = _fit_row_model(problem, baseline_values, context)
        return MethodFit(row_model, None, held_out, np.arange(len(features)))
    order, panel = table.sorted_panel
    row_count = int(np.clip(_PANEL_CELL_COUNT // max(features.shape[1], 1), _MIN_PANEL_ROW_COUNT, _MAX_PANEL_ROW_COUNT))
    subset = table.sorted_panel.sample_rows(row_count, np.random.default_rng(context.seed))
    problem = _create_problem(table, features, order[subset], context)
    row_model, held_out = _fit_row_model(problem, baseline_values, context)
    assert context.method.learn_panel is not None
    panel_problem = _create_panel_problem(problem, schema, panel[subset], held_out, context)
    extended_subset = subset[:0]
    if len(subset) < len(panel) and panel_problem.across and can_align_groups(panel):
        # A long table needs as many times as its wide form would have.
        max_row_count = _MAX_ALIGNED_CELL_COUNT // max(len(panel_problem.targets), 1)
        time_count = np.searchsorted(np.bincount(panel.moments)[::-1].cumsum(), max_row_count)
        extended_subset = np.flatnonzero(panel.moments >= panel.moments.max() - max(time_count, MIN_SHARED_TIME_COUNT))
        panel_problem = replace(panel_problem, extended_rows=(features[order[extended_subset]], panel[extended_subset]))
    learned = context.method.learn_panel(panel_problem)
    panel_model = learned.model if learned.held_out else None
    for index, cells in learned.held_out.items():
        if not schema.panel_spec.is_ordered and index in held_out:
            cells = _add_unlinked_cells(cells, held_out[index], np.isnan(problem.x[:, index]), panel[subset])
        held_out[index] = replace(cells, row_indices=cells.row_indices + cells.is_of_extended_rows * len(subset))
    return MethodFit(row_model, panel_model, held_out, order[np.append(subset, extended_subset)])


def _add_unlinked_cells(panel_cells: HeldOut, row_cells: HeldOut, missing_mask: Array, panel: Panel) -> HeldOut:
    """Add the row model's cells that are alone in their groups, as often as a missing cell's group has no value.

    The panel model tests only cells that their groups help, and the row model may have had that help too.
    """
    observed_counts = np.bincount(panel.groups, ~missing_mask)[panel.groups]
    fraction = min(np.sum(observed_counts == 0) / max(missing_mask.sum(), 1), _MAX_UNLINKED_FRACTION)
    added = np.flatnonzero(observed_counts[row_cells.row_indices] == 1)
    added = np.resize(added, int(len(panel_cells.truth) * fraction / (1 - fraction))) if len(added) else added
    names = "row_indices", "truth", "predicted"
    arrays: dict[str, Any] = {
        name: np.append(getattr(panel_cells, name), getattr(row_cells, name)[added]) for name in names
    }
    return replace(panel_cells, **arrays, interpolated=None)


def _create_problem(table: Table, features: Array, rows: Array | slice, context: FitContext) -> Problem:
    schema, neighbour_count = table.schema, 0
    if schema.panel_spec and schema.panel_spec.time_indices:
        neighbour_count = min(_MAX_EXCLUDED_NEIGHBOUR_COUNT, int(len(features) * _EXCLUDED_NEIGHBOUR_FRACTION))
    applicable_masks = {
        feature_index: compute_applicable_mask(table, index)[rows]
        for index, feature_index in schema.feature_indices.items()
        if schema.columns[index].skip_condition or schema.columns[index].where
    }
    return Problem(
        features[rows],
        schema.level_counts,
        schema.target_mask,
        schema.source_indices,
        context.seed,
        context.thread_count,
        context.progress,
        applicable=applicable_masks,
        reach=neighbour_count,
    )


def _fit_row_model(
    problem: Problem, baseline_values: Array, context: FitContext
) -> tuple[Model | None, dict[int, HeldOut]]:
    """Return the model, or None if there is no predictor or no target, and its held-out cells."""
    method, held_out = context.method, dict[int, HeldOut]()
    if problem.x.shape[1] < 2 or not problem.target_mask.any():
        for index, scores in enumerate(problem.x.T):
            rows = np.flatnonzero(~np.isnan(scores))
            held_out[index] = HeldOut(rows, scores[rows], np.full(len(rows), baseline_values[index]))
        return None, held_out
    learned = None
    if not method.returns_held_out and (context.measures_quality or method.falls_back_to_baseline):
        learned, held_out = holdout_validate(problem, method.learn)
    learned = learned or method.learn(problem)
    return learned.model, learned.held_out or held_out


def _create_panel_problem(
    problem: Problem, schema: Schema, panel: Panel, held_out: dict[int, HeldOut], context: FitContext
) -> LinkedProblem:
    panel_spec = cast(PanelSpec, schema.panel_spec)
    fixed_indices = {*panel_spec.column_indices, *panel_spec.constant_indices}
    targets = [f for index, f in schema.feature_indices.items() if schema.target_mask[f] and index not in fixed_indices]
    out_of_fold, errors = np.zeros((2, *problem.x.shape)), np.full(schema.feature_count, np.inf)
    for feature_index, scores in held_out.items():
        if scores.by_row is not None:
            out_of_fold[:, :, feature_index] = scores.by_row
        elif len(scores.truth):
            residuals = scores.predicted - scores.truth
            errors[feature_index] = np.mean(residuals != 0 if schema.level_counts[feature_index] else residuals**2)
    # In a long table, a group column may name the variable that each row measures.
    variable_indices = (
        schema.feature_indices[transform.group_column_index]
        for transform in schema.transforms
        if transform.group_column_index in panel_spec.group_indices
    )
    return LinkedProblem(
        problem,
        targets,
        panel,
        np.array(panel_spec.periods, float),
        alone=out_of_fold[0],
        confidence=out_of_fold[1],
        errors=errors,
        across=not context.is_sample,
        measure=next(variable_indices, None),
        value_scales=_list_value_scales(schema, problem.x.shape[1]),
    )


def _list_value_scales(schema: Schema, feature_count: int) -> Array:
    """Return `LinkedProblem.value_scales`. A feature that has a scale for each label is left as it is."""
    value_scales = np.tile([0.0, 0.0, 1.0], (feature_count, 1))
    for index, feature_index in schema.feature_indices.items():
        column, transform = schema.columns[index], schema.transform_by_column.get(index)
        if transform and transform.group_column_index is None:
            value_scales[feature_index] = transform.knees[0] > 0, transform.centers[0], transform.scales[0]
        elif not transform and abs(center := (column.origin + column.center) / column.scale) < _MAX_CENTER:
            value_scales[feature_index, 1] = center
    return value_scales

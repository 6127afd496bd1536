"""Prepare a long table for an MMRM: one row for each subject and visit, and the reference arm."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.errors import InputError
from unmiss.inference.analysis_plan import AnalysisPlan
from unmiss.inference.draw_input import DrawInput, add_categorical, detect_for_draws
from unmiss.inference.formula import Formula
from unmiss.inference.levels import Level, find_level, list_levels
from unmiss.inference.model_options import ModelOptions
from unmiss.inference.outcomes import evaluate_factor
from unmiss.inference.regression.mmrm import VisitLayout
from unmiss.inference.visit_detection import build_visit_grid
from unmiss.report.wording import counted, names
from unmiss.structure.base import DetectionOptions
from unmiss.structure.detect import detect_structures
from unmiss.structure.panel.schedule import VisitGrid, encode_keys
from unmiss.table.frames.base import Frame
from unmiss.table.frames.dispatch import wrap_frame
from unmiss.table.settings import ColumnSettings, is_auto, update_settings
from unmiss.table.table import Table

_MAX_VISIT_COUNT = 30


@dataclass(frozen=True)
class RepeatedMeasures:
    """`visits` are levels of the formula's own visit column if it has one, and else of the time."""

    layout: VisitLayout
    visits: list[Level]
    reference: Level | None
    notes: list[str]


def detect_repeated_measures(
    frame: Frame, settings: ColumnSettings, formula: Formula, plan: AnalysisPlan, options: ModelOptions
) -> tuple[DrawInput, RepeatedMeasures]:
    """Return the table with its absent visits and without the visits that no model can fit, and its layout."""
    if formula.random_terms or len(formula.outcomes) > 1:
        raise InputError(
            "The family mmrm takes one numeric outcome and no random term. Name the subject in group (--group) and the "
            "visit in time (--time)."
        )
    group_indices, time_index = _find_keys(frame, settings, formula)
    keys = _VisitKeys(group_indices, time_index)
    settings = add_categorical(settings, frame, [time_index])
    settings = update_settings(settings, group=[frame.names[i] for i in group_indices], time=frame.names[time_index])
    table, notes = _read_columns(frame.native, settings), list[str]()

    grid = keys.build_grid(table)
    is_empty = table.missing_mask.all(axis=1)
    for index in (*group_indices, time_index):
        if missing_count := np.count_nonzero(table.cells[index].missing_mask & ~is_empty):
            raise InputError(
                f"An MMRM needs the subject and the visit of each row, but {frame.names[index]!r} is missing in "
                f"{missing_count:,} of {frame.n_rows:,} rows. Fill or remove those rows."
            )
    if len(grid.times) > _MAX_VISIT_COUNT:
        raise InputError(
            f"An MMRM takes up to {_MAX_VISIT_COUNT} shared visits, and {frame.names[time_index]!r} has "
            f"{len(grid.times):,} values. Name the scheduled visit in time, or use a random slope."
        )
    # A visit's regression on the other visits needs more subjects than there are visits.
    is_rare = np.bincount(grid.visit_codes[~is_empty]) <= len(grid.times)
    if (row_mask := keys.select_visits(table, is_rare, "too few subjects", notes)) is not None:
        table = _read_columns(frame.take(np.flatnonzero(row_mask)), settings)
        grid = keys.build_grid(table)
    keys.check_repeats(table)

    data = table.frame.native
    if not grid.is_ordered:
        data, settings = _add_visit_order(table, grid, time_index, settings, options)
    draw_input = detect_for_draws(
        data, settings, formula.text, plan, replaces_limits=True, adds_visits=options.add_visits
    )
    table = draw_input.detection.table
    keys = replace(keys, order_index=None if grid.is_ordered else len(frame.names))
    is_constant = _find_constant_visits(table, formula, keys.build_grid(table))
    if (row_mask := keys.select_visits(table, is_constant, "no variation in the outcome", notes)) is not None:
        data, added_visits = table.frame.take(np.flatnonzero(row_mask)), draw_input.added_visits
        settings = update_settings(settings, exclude=draw_input.detection.options.settings.exclude)
        draw_input = detect_for_draws(data, settings, formula.text, plan, replaces_limits=True)
        if added_visits and (added_mask := row_mask[-added_visits.row_count :]).any():
            subjects = keys.build_grid(table).subject_codes[-added_visits.row_count :][added_mask]
            added_visits = replace(added_visits, row_count=len(subjects), subject_count=len(np.unique(subjects)))
            draw_input = replace(draw_input, added_visits=added_visits)
    return draw_input, _describe_measures(draw_input.detection.table, formula, keys, options, notes)


@dataclass(frozen=True)
class _VisitKeys:
    """The columns of the subject and the visit. If the visit's labels have no order, `order_index` supplies one."""

    group_indices: Sequence[int]
    time_index: int
    order_index: int | None = None

    def build_grid(self, table: Table) -> VisitGrid:
        return build_visit_grid(table, self.group_indices, [self.order_index or self.time_index])

    def select_visits(self, table: Table, dropped_mask: Array, reason: str, notes: list[str]) -> Array | None:
        """Return the mask of the rows with a visit outside `dropped_mask`, or None if that is all. Add to `notes`."""
        visit_codes, name = self.build_grid(table).visit_codes, table.names[self.time_index]
        row_mask = ~np.append(dropped_mask, True)[visit_codes]
        if dropped_mask.any():
            levels = list_levels(table, self.time_index, visit_codes)
            labels = names([level for level, is_dropped in zip(levels, dropped_mask, strict=False) if is_dropped])
            if np.count_nonzero(~dropped_mask) < 2:
                raise InputError(f"An MMRM needs two visits, and cannot use those where {name} is {labels}: {reason}.")
            row_count = int(np.sum(~row_mask & (visit_codes >= 0)))
            notes.append(f"The model leaves out the {counted(row_count, 'row')} where {name} is {labels}: {reason}.")
        return None if row_mask.all() else row_mask

    def check_repeats(self, table: Table) -> None:
        grid = self.build_grid(table)
        _, first_rows, pair_codes, _ = np.unique_all(grid.subject_codes * len(grid.times) + grid.visit_codes)
        repeated_rows = np.flatnonzero(first_rows[pair_codes] != np.arange(len(pair_codes)))
        if len(repeated_rows):
            row = repeated_rows[0]
            visit = list_levels(table, self.time_index, grid.visit_codes)[grid.visit_codes[row]]
            raise InputError(
                f"An MMRM takes one row for each {names([table.names[i] for i in self.group_indices])} and "
                f"{table.names[self.time_index]}, but a visit is repeated in {counted(len(repeated_rows), 'row')}: "
                f"rows {first_rows[pair_codes[row]]} and {row} (counting from 0) are both visit {visit} of one "
                "subject. Keep one row for each visit, or name in group all the columns that identify a subject."
            )


def _read_columns(data: Any, settings: ColumnSettings) -> Table:
    return detect_structures(data, DetectionOptions(settings, searches=())).table


def _find_keys(frame: Frame, settings: ColumnSettings, formula: Formula) -> tuple[list[int], int]:
    """Return the indices of the subject's columns and of the visit, as stated or else as detected."""
    group, time = settings.group, settings.time
    if is_auto(group) or is_auto(time):
        options = DetectionOptions(settings, ["panel"], "inference", outcome_indices=formula.outcome_indices)
        panel_spec = detect_structures(frame, options).schema.panel_spec
        group_count = len(panel_spec.group_indices) if panel_spec else 0
        group, time = (panel_spec.names[:group_count], panel_spec.names[group_count:]) if panel_spec else (None, None)
    group_indices, time_indices = frame.get_indices(group), frame.get_indices(time)
    if not group_indices or len(time_indices) != 1:
        raise InputError(
            "An MMRM needs a long table, with a row for each subject and visit. Name the subject in group (--group), "
            "and the one column of the visit in time (--time)."
        )
    return group_indices, time_indices[0]


def _add_visit_order(
    table: Table, grid: VisitGrid, time_index: int, settings: ColumnSettings, options: ModelOptions
) -> tuple[Any, ColumnSettings]:
    """Return the table with the order that attendance suggests as its time, unless the result would depend on it."""
    name = table.names[time_index]
    if options.get_strategy() != "mar":
        raise InputError(
            f"Reference-based imputation needs the order of the visits, and the labels of {name!r} have none. Name a "
            "column of visit numbers in time (--time), or make this one an ordered categorical."
        )
    order_name = f"order of {name}"
    data = wrap_frame(table.frame.native).apply_edits({}, range(len(table.names)), {order_name: grid.visit_codes})
    return data, update_settings(settings, time=order_name)


def _find_constant_visits(table: Table, formula: Formula, grid: VisitGrid) -> Array:
    """Return the mask of the visits with fewer than two values of the outcome, such as a change at baseline."""
    values, missing_mask = evaluate_factor(formula, formula.outcomes[0], table.cells)
    visit_masks = (~missing_mask & (grid.visit_codes == visit) for visit in range(len(grid.times)))
    return np.array([len(set(values[mask].tolist())) < 2 for mask in visit_masks])


def _describe_measures(
    table: Table, formula: Formula, keys: _VisitKeys, options: ModelOptions, notes: list[str]
) -> RepeatedMeasures:
    grid = keys.build_grid(table)
    layout = VisitLayout(grid.subject_codes, grid.visit_codes, grid.subject_count, len(grid.times))
    visit_indices = (
        index
        for index in sorted(formula.term_indices, key=lambda index: index != keys.time_index)
        if (codes := encode_keys([table.cells[index]])).max() + 1 == layout.visit_count
        and len(np.unique(codes * layout.visit_count + grid.visit_codes)) == layout.visit_count
    )
    visits = list_levels(table, next(visit_indices, keys.time_index), grid.visit_codes)
    reference = None
    for name, value in (options.reference or {}).items():
        reference = _find_reference(table, formula, layout, name, value)
    if reference and options.get_strategy() != "mar":
        is_treated = layout.pad_rows(~reference.match_rows(table.cells[reference.column_index])).any(axis=1)
        if absent_count := int(np.sum(is_treated & ~layout.pad_rows(np.ones(table.frame.n_rows, bool))[:, -1])):
            fault = f"{counted(absent_count, 'subject')} outside the reference arm had no row for visit {visits[-1]}"
            if options.add_visits:
                raise InputError(
                    f"{fault}, and no shared schedule was found by which to add them. Add those rows with an empty "
                    "outcome, or remove the unscheduled visits."
                )
            notes.append(f"{fault}. The strategy applies only to rows that exist, so those visits stay MAR.")
    return RepeatedMeasures(layout, visits, reference, notes)


def _find_reference(table: Table, formula: Formula, layout: VisitLayout, name: Any, value: Any) -> Level:
    try:
        index = table.frame.get_index(name)
    except InputError as error:
        raise InputError(f"In reference: {error}") from None
    if index not in formula.term_indices:
        raise InputError(f"reference names {name!r}, which is not a predictor in the formula.")
    codes = encode_keys([table.cells[index]])
    pairs = np.unique([layout.subject_codes[codes >= 0], codes[codes >= 0]], axis=1)
    arm_counts = np.bincount(pairs[0], minlength=layout.subject_count)
    if (arm_counts != 1).any():
        raise InputError(
            f"reference needs one arm for each subject, but {name!r} is missing or varies within "
            f"{counted(int(np.sum(arm_counts != 1)), 'subject')}."
        )
    return find_level(list_levels(table, index), value, "reference arm")

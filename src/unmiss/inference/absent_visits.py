"""Add a row for each scheduled visit that has none, so that the draws impute dropout that an export left out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.inference.formula import Formula
from unmiss.inference.visit_detection import detect_visits
from unmiss.report.wording import counted
from unmiss.structure.panel.schedule import VisitGrid, encode_keys, find_conflicts, find_first_rows
from unmiss.table.column import SkipReason
from unmiss.table.frames.dispatch import wrap_frame
from unmiss.table.kinds import PRIVATE_KINDS
from unmiss.table.settings import ColumnSettings, is_auto, update_settings
from unmiss.table.table import Table

_MAX_VIOLATION_FRACTION = 0.02  # of the subjects, in which a subject-level column may vary through errors of entry
_MAX_COHORT_COUNT = 20  # levels of a predictor


@dataclass(frozen=True)
class AddedVisits:
    """`row_count` rows were added for `subject_count` subjects. `time_name` names the column of the visits."""

    row_count: int
    subject_count: int
    time_name: str

    def __str__(self) -> str:
        return (
            f"{counted(self.row_count, 'scheduled visit')} ({self.time_name}) of "
            f"{counted(self.subject_count, 'subject')} had no row, and {'was' if self.row_count == 1 else 'were'} "
            "added and imputed."
        )


@dataclass(frozen=True)
class CompletedTable:
    """The native table `data` has the given rows and then the added ones. `settings` name its group and time."""

    data: Any
    settings: ColumnSettings
    added_visits: AddedVisits


def add_absent_visits(table: Table, formula: Formula, settings: ColumnSettings) -> CompletedTable | None:
    """Return `table` with its absent visits, or None if it has none or its rows are not scheduled visits."""
    panel_spec, names = table.schema.panel_spec, table.frame.names
    if not panel_spec or not panel_spec.group_indices or min(panel_spec.column_indices) < 0:
        return None
    if not _can_impute_added_rows(table, formula):
        return None
    if not (visit_key := detect_visits(table, panel_spec, formula, is_time_stated=not is_auto(settings.time))):
        return None
    time_indices, grid = visit_key

    value_codes = [encode_keys([cells]) for cells in table.cells]
    subject_rows = find_first_rows(grid.subject_codes, grid.subject_count)
    constant_indices = [index for index, codes in enumerate(value_codes) if _is_subject_level(codes, grid)]
    outcome_indices = formula.outcomes[0].columns
    if set(outcome_indices) <= set(constant_indices):
        return None
    cohort_codes = [
        value_codes[index][subject_rows] + 1
        for index in formula.columns
        if index in constant_indices and value_codes[index].max() < _MAX_COHORT_COUNT
    ]
    subjects, visits = grid.find_absent_visits(cohort_codes)
    if not len(subjects):
        return None

    source_rows = np.full((len(subjects), len(names)), -1)
    for index, codes in enumerate(value_codes):
        if index in constant_indices or index in panel_spec.group_indices:
            source_rows[:, index] = find_first_rows(np.where(codes < 0, -1, grid.subject_codes), grid.subject_count)[
                subjects
            ]
        elif index in time_indices:
            source_rows[:, index] = find_first_rows(grid.visit_codes, len(grid.times))[visits]
        elif index not in outcome_indices:
            source_rows[:, index] = _find_visit_level_rows(codes, grid, cohort_codes, subjects, visits)
    given_rows = np.arange(table.frame.n_rows)[:, None].repeat(len(names), axis=1)
    data = table.frame.gather_cells(np.vstack([given_rows, source_rows]))

    time_names = [names[index] for index in time_indices]
    added_visits = AddedVisits(len(subjects), len(np.unique(subjects)), " and ".join(map(str, time_names)))
    if not grid.is_ordered:
        time_names = [f"order of {time_names[0]}"]
        order = np.where(grid.visit_codes < 0, np.nan, grid.visit_codes)
        data = wrap_frame(data).apply_edits({}, range(len(names)), {time_names[0]: np.append(order, visits)})
    row_keys = [index for index in np.flatnonzero((source_rows < 0).all(axis=0)).tolist() if _is_row_key(table, index)]
    excluded = {*row_keys, *table.frame.get_indices(settings.exclude)}
    excluded -= {*formula.columns, *table.frame.get_indices(settings.only)}
    settings = update_settings(
        settings,
        group=[names[index] for index in panel_spec.group_indices],
        time=time_names,
        exclude=[names[index] for index in sorted(excluded)],
    )
    return CompletedTable(data, settings, added_visits)


def _can_impute_added_rows(table: Table, formula: Formula) -> bool:
    """Return whether an empty cell of a new row would be drawn as missing at random. A survival time has no visits."""
    columns = table.schema.columns
    if len(formula.outcomes) > 1 or any(column.censoring and column.censoring.includes_missing for column in columns):
        return False
    is_drawn = any(columns[index].skip_reason is not SkipReason.NOT_SELECTED for index in formula.outcomes[0].columns)
    return is_drawn and not table.schema.soft_limits


def _is_subject_level(value_codes: Array, grid: VisitGrid) -> bool:
    """Return whether a column is constant within subjects, apart from errors that are rare beside its other values."""
    conflict_mask = find_conflicts(value_codes, grid.subject_codes)
    if conflict_mask is None:
        return False
    observed_codes = value_codes[value_codes >= 0]
    minority_fraction = 1 - np.bincount(observed_codes).max() / len(observed_codes)
    conflict_count = len(np.unique(grid.subject_codes[conflict_mask]))
    return bool(conflict_count <= _MAX_VIOLATION_FRACTION * grid.subject_count * min(2 * minority_fraction, 1))


def _find_visit_level_rows(
    value_codes: Array, grid: VisitGrid, cohort_codes: Sequence[Array], subjects: Array, visits: Array
) -> Array:
    """Return a row to copy for each absent visit if the visit, alone or with a cohort, determines a column. Else -1."""
    for cohorts in (np.zeros(grid.subject_count, np.intp), *cohort_codes):
        keys = np.where(grid.keyed_mask, cohorts[grid.subject_codes] * len(grid.times) + grid.visit_codes, -1)
        conflict_mask = find_conflicts(value_codes, keys)
        if conflict_mask is not None and not conflict_mask.any():
            first_rows = find_first_rows(np.where(value_codes < 0, -1, keys), (cohorts.max() + 1) * len(grid.times))
            return np.asarray(first_rows[cohorts[subjects] * len(grid.times) + visits])
    return np.full(len(subjects), -1)


def _is_row_key(table: Table, index: int) -> bool:
    """Return whether a column is text, an identifier or a row number, of which an added row needs no value."""
    kind, values = table.schema.columns[index].kind, table.cells[index].values
    return kind in PRIVATE_KINDS or (kind == "whole" and len(np.unique(values)) == len(values) > np.ptp(values) / 2)

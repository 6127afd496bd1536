"""Decide whether a table's rows are the scheduled visits of its groups, and which column identifies the visit."""

from collections.abc import Iterator, Sequence

import numpy as np

from unmiss.errors import InputError
from unmiss.inference.formula import Formula
from unmiss.inference.outcomes import encode_binary_outcome, get_values
from unmiss.structure.column_names import TIME_INDEX_WORDS, has_time_index_name, has_time_name
from unmiss.structure.panel.schedule import VisitGrid, encode_keys
from unmiss.table.cells import Cells
from unmiss.table.panel_spec import PanelSpec
from unmiss.table.table import Table
from unmiss.table.time_index import parse_time_index, parse_time_unit

_MIN_EMBEDDED_WORD_LENGTH = 5  # letters of a time word that counts inside a longer name, such as AVISITN
_MIN_SERIAL_Z_SCORE = 3.0
_MIN_INCREASING_FRACTION = 0.98  # of the pairs of consecutive visits, for a column to be a time
_MAX_WINDOW_DEVIATION = 0.25  # median relative deviation of the intervals between two scheduled visits
_CALENDAR_YEARS = 1800, 2200


def detect_visits(
    table: Table, panel_spec: PanelSpec, formula: Formula, *, is_time_stated: bool
) -> tuple[list[int], VisitGrid] | None:
    """Return the indices of the columns that identify the visit and their grid, or None if there is no schedule."""
    if not is_time_stated and any(parse_time_unit(table.names[index]) for index in panel_spec.group_indices):
        return None  # Groups such as months or years are not subjects.
    candidates = [panel_spec.time_indices] if is_time_stated else _list_candidates(table, panel_spec, formula)
    for time_indices in filter(None, candidates):
        grid = build_visit_grid(table, panel_spec.group_indices, time_indices)
        if not len(grid.schedule):
            continue
        # A pupil's or an item's number forms a grid too.
        outcome_cells = table.cells[formula.outcomes[0].columns[0]]
        if is_time_stated or denotes_time(table, time_indices[0]) or _is_serially_correlated(outcome_cells, grid):
            is_declared = is_time_stated or not set(time_indices).isdisjoint(formula.columns)
            if _has_event_outcome(table, formula, grid) or _has_irregular_times(table, formula, grid, is_declared):
                return None
            return time_indices, grid
    return None


def _list_candidates(table: Table, panel_spec: PanelSpec, formula: Formula) -> Iterator[list[int]]:
    """Yield the detected time, and then the columns named like one, whose labels may have no order."""
    yield panel_spec.time_indices
    skipped_indices = {*panel_spec.column_indices, *formula.outcomes[0].columns}
    for index, column in enumerate(table.schema.columns):
        if index not in skipped_indices and column.varies and denotes_time(table, index):
            yield [index]


def denotes_time(table: Table, index: int) -> bool:
    name, cells = table.names[index], table.cells[index]
    if has_time_name(name) or has_time_index_name(name) or table.schema.columns[index].kind == "date":
        return True
    if any(word in str(name).lower() for word in TIME_INDEX_WORDS if len(word) >= _MIN_EMBEDDED_WORD_LENGTH):
        return True
    labels = cells.get_used_labels() if table.schema.columns[index].has_labels and cells.storage == "label" else []
    return 2 * sum(map(has_time_index_name, labels)) > len(labels)


def build_visit_grid(table: Table, group_indices: Sequence[int], time_indices: Sequence[int]) -> VisitGrid:
    subject_codes = encode_keys([table.cells[index] for index in group_indices])
    try:
        times, is_dated = parse_time_index([(table.names[index], table.cells[index]) for index in time_indices])
    except InputError:  # The labels have no order. Dropout makes later visits rarer, so attendance provides one.
        codes = encode_keys([table.cells[index] for index in time_indices])
        ranks = np.argsort(np.argsort(-np.bincount(codes[codes >= 0]), kind="stable"))
        return VisitGrid(subject_codes, np.append(ranks, -1)[codes], np.arange(len(ranks)), is_ordered=False)
    distinct_times = np.unique(times[~np.isnan(times)])
    is_calendar = is_dated or bool(np.all(np.digitize(distinct_times, _CALENDAR_YEARS) == 1))
    return VisitGrid(subject_codes, encode_keys([Cells.from_array(times)]), distinct_times, is_calendar=is_calendar)


def _is_serially_correlated(cells: Cells, grid: VisitGrid) -> bool:
    """Return whether a subject's values in `cells` differ more across two steps of `grid` than across one."""
    if (values := get_values(cells)).dtype == object:
        return False
    earlier_rows, later_rows = grid.get_consecutive_rows(~cells.missing_mask)
    steps, visits = values[later_rows] - values[earlier_rows], grid.visit_codes[later_rows]
    steps -= np.bincount(visits, steps)[visits] / np.bincount(visits)[visits]
    adjacent_mask = later_rows[:-1] == earlier_rows[1:]
    excesses = (steps[:-1] + steps[1:]) ** 2 - (steps[:-1] ** 2 + steps[1:] ** 2) / 2
    totals = np.bincount(grid.subject_codes[later_rows[:-1][adjacent_mask]], excesses[adjacent_mask])
    return bool(totals.sum() > _MIN_SERIAL_Z_SCORE * np.linalg.norm(totals))


def _has_event_outcome(table: Table, formula: Formula, grid: VisitGrid) -> bool:
    """Return whether one level of a binary outcome ends a subject's rows, as in a person-period survival table."""
    if (binary := encode_binary_outcome(formula, formula.outcomes[0], table.cells)) is None:
        return False
    earlier_values = binary[0][grid.get_consecutive_rows(grid.keyed_mask)[0]]
    return len(np.unique(earlier_values[~np.isnan(earlier_values)])) == 1


def _has_irregular_times(table: Table, formula: Formula, grid: VisitGrid, is_declared: bool) -> bool:
    """Return whether another column has the actual times, and the visit column only counts the observations.

    If that column is a predictor, its intervals must be equal. Otherwise they may vary within a visit window, or
    freely if the user named the visit column (`is_declared`).
    """
    for index, cells in enumerate(table.cells):
        is_predictor = index in formula.columns
        if index in formula.outcomes[0].columns:
            continue
        if not is_predictor and (is_declared or not denotes_time(table, index)):
            continue
        if (values := get_values(cells)).dtype == object:
            continue
        earlier_rows, later_rows = grid.get_consecutive_rows(~cells.missing_mask)
        steps = values[later_rows] - values[earlier_rows]
        if not len(steps) or np.mean(steps > 0) < _MIN_INCREASING_FRACTION:
            continue
        pairs = grid.visit_codes[earlier_rows] * len(grid.times) + grid.visit_codes[later_rows]
        pair_codes = np.unique(pairs, return_inverse=True)[1]
        mean_steps = (np.bincount(pair_codes, steps) / np.bincount(pair_codes))[pair_codes]
        if is_predictor and not np.allclose(steps, mean_steps):
            return True
        if np.mean(np.abs(steps - mean_steps) > _MAX_WINDOW_DEVIATION * mean_steps) > 0.5:
            return True
    return False

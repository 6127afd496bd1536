"""Insert the rows that a series lacks, with their group, their time and the cells that those determine."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from unmiss.arrays import Array
from unmiss.errors import InputError, listing
from unmiss.structure.base import Detection, DetectionOptions
from unmiss.structure.detect import detect_structures
from unmiss.structure.panel.absent_rows import AbsentRows, SeriesKeys, TimeGrid, find_absent_rows, fit_time_grid
from unmiss.structure.panel.schedule import encode_keys, find_conflicts, find_first_rows
from unmiss.table.cells import Cells, to_key
from unmiss.table.frames.base import Edit
from unmiss.table.frames.dispatch import wrap_frame
from unmiss.table.panel_spec import PanelSpec
from unmiss.table.settings import update_settings
from unmiss.table.table import ADDED_ROW_NAME, Table
from unmiss.table.time_index import convert_days_to_months
from unmiss.table.time_values import format_times

_MINUTES_PER_DAY = 1_440
_DEFAULT_INDEX_NAME = "index"
_MAX_TIME_ERROR = 0.25  # of the distance from an added row to its anchor


class ExtendedRows(NamedTuple):
    """The native table `data`, and the index of each of its rows in the given table, or -1 for an added row."""

    data: Any
    source_rows: Array


def detect_with_added_rows(data: Any, options: DetectionOptions) -> tuple[Detection, TimeGrid | None]:
    """Detect the structure of `data`. Under `add_rows`, first insert its absent rows, and return their grid too."""
    if not options.settings.add_rows:
        return detect_structures(data, options), None
    table = detect_structures(data, replace(options, searches=["panel"])).table
    panel_spec = cast(PanelSpec, table.schema.panel_spec)
    grid = fit_time_grid(SeriesKeys(table, panel_spec), options.settings.add_rows)
    extended, keys = insert_absent_rows(table, grid), panel_spec.to_dict()
    settings = update_settings(options.settings, group=keys["group"], time=keys["time"])
    detection = detect_structures(
        extended.data, replace(options, settings=settings, added_mask=extended.source_rows < 0)
    )
    # The keys were passed on as settings, but are reported as they were detected.
    detection.update_schema(panel_keys=table.schema.panel_keys)
    detection.table = replace(detection.table, source_rows=extended.source_rows)
    return detection, grid


def insert_absent_rows(table: Table, grid: TimeGrid) -> ExtendedRows:
    """Return the frame of `table` with the rows of `grid` that it lacks. The given rows keep their order."""
    frame, panel_spec = table.frame, cast(PanelSpec, table.schema.panel_spec)
    if to_key(ADDED_ROW_NAME) in frame.column_indices:
        raise InputError(f"add_rows would add {ADDED_ROW_NAME!r}, which the table already has. Rename or drop it.")
    keys, given_rows = SeriesKeys(table, panel_spec), np.arange(frame.n_rows)
    absent = find_absent_rows(keys, grid)
    if not len(absent):
        return ExtendedRows(frame.native, given_rows)

    order = _order_rows(keys, absent)
    added_positions = np.argsort(order)[frame.n_rows :]
    time_codes = np.unique(np.append(keys.times, absent.times).round(9), return_inverse=True)[1]
    time_rows = _find_source_rows(time_codes, np.ones(frame.n_rows, bool))
    row_keys = [np.append(keys.group_codes, keys.group_codes[absent.anchor_rows]), time_codes]
    row_keys += _compute_calendar_keys(keys, absent) if keys.is_dated else []
    source_rows, edits = {}, {}
    for index, cells in _list_columns(table):
        if index in panel_spec.group_indices:
            source_rows[index] = absent.anchor_rows
        elif index in panel_spec.time_indices:
            source_rows[index] = np.where(time_rows < 0, absent.anchor_rows, time_rows)
        else:
            source_rows[index] = _find_determining_rows(cells, row_keys)
    if (time_rows < 0).any():
        time_values = format_times(keys.time_columns, absent.times[time_rows < 0])
        for index, values in zip(panel_spec.time_indices, time_values, strict=True):
            edits[index] = Edit(added_positions[time_rows < 0], values)

    def get_frame_index(index: int) -> int:
        return index if index < 0 else table.frame_indices[index]

    data = frame.rebuild_rows(
        {get_frame_index(index): np.append(given_rows, rows)[order] for index, rows in source_rows.items()},
        {get_frame_index(index): edit for index, edit in edits.items()},
    )
    _check_times(table, data, keys, absent, added_positions)
    return ExtendedRows(data, np.where(order < frame.n_rows, order, -1))


def _list_columns(table: Table) -> Iterator[tuple[int, Cells]]:
    """Yield the columns by index, and the index levels unless they only number the rows."""
    yield from enumerate(table.cells)
    key_indices = table.schema.panel_spec.column_indices if table.schema.panel_spec else []
    for level, (name, cells) in enumerate(table.frame.get_index_levels()):
        if name != _DEFAULT_INDEX_NAME or cells.storage != "number" or -1 in key_indices:
            yield -1 - level, cells


def _order_rows(keys: SeriesKeys, absent: AbsentRows) -> Array:
    """Return the output order of the given rows followed by the `absent` ones."""
    given_rows, (earlier_rows, later_rows) = np.arange(len(keys.times)), keys.intervals
    direction = -1 if np.count_nonzero(later_rows < earlier_rows) > len(later_rows) / 2 else 1
    anchor_rows, times = np.append(given_rows, absent.anchor_rows), direction * np.append(keys.times, absent.times)
    if (np.diff(times[given_rows]) >= 0).all():
        codes = keys.group_codes + 1
        for ranks in codes, find_first_rows(codes, codes.max() + 1)[codes], 0 * codes:
            order = np.lexsort((ranks[anchor_rows], times.round(9)))
            if np.array_equal(order[order < len(given_rows)], given_rows):
                return order
    return np.lexsort((np.nan_to_num(times - times[anchor_rows]), anchor_rows))


def _compute_calendar_keys(keys: SeriesKeys, absent: AbsentRows) -> list[Array]:
    """Return codes for each part of the date, of the given rows followed by the `absent` ones."""
    times = np.append(keys.times, absent.times)
    calendar_times = keys.convert_to_calendar(np.nan_to_num(times))
    days, minutes = np.divmod(np.floor(calendar_times * _MINUTES_PER_DAY).astype(np.int64), _MINUTES_PER_DAY)
    months, dates = convert_days_to_months(days), days.astype("M8[D]")
    days_in_period = [(dates - dates.astype(unit)).astype(np.int64) for unit in ("M8[M]", "M8[Y]")]
    parts = [minutes % 60, minutes // 60, minutes, days % 7, months % 12, months // 12, *days_in_period, months, days]
    return [np.where(np.isnan(times), -1, part - part.min()) for part in parts]


def _find_source_rows(codes: Array, usable_mask: Array) -> Array:
    """Return, for each of `codes` after those of the given rows, a usable given row that has it, or -1."""
    given_codes, added_codes = np.split(codes, [len(usable_mask)])
    return np.asarray(find_first_rows(np.where(usable_mask, given_codes, -1), codes.max() + 1)[added_codes])


def _find_determining_rows(cells: Cells, row_keys: list[Array]) -> Array:
    """Return a given row to copy for each added row if one of `row_keys` determines `cells`, and otherwise -1."""
    row_count, value_codes = len(cells.values), encode_keys([cells])
    source_rows = np.full(len(row_keys[0]) - row_count, -1)
    for codes in row_keys:
        if value_codes.max() <= codes.max():
            conflict_mask = find_conflicts(value_codes, codes[:row_count])
            if conflict_mask is not None and not conflict_mask.any():
                source_rows = np.where(source_rows < 0, _find_source_rows(codes, value_codes >= 0), source_rows)
    return source_rows


def _check_times(table: Table, data: Any, keys: SeriesKeys, absent: AbsentRows, added_positions: Array) -> None:
    """Raise `InputError` if the time columns of `data` have lost the added times, as integers lose fractions."""
    frame = wrap_frame(data)
    extended = Table(frame, table.schema, table.frame_indices, list(map(frame.get_cells, table.frame_indices)))
    errors = np.abs(SeriesKeys(extended, keys.panel_spec).times[added_positions] - absent.times)
    if not (errors <= _MAX_TIME_ERROR * np.abs(absent.times - keys.times[absent.anchor_rows])).all():
        raise InputError(
            f"add_rows cannot write times at steps of {absent.grid.step} in {listing(keys.time_names)}, whose type is "
            "too coarse. Convert it to a datetime or a float first."
        )

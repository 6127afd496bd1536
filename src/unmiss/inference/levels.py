"""The levels of a predictor, such as the arms or the visits, and columns that hold one of them in every row."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.errors import InputError, unknown
from unmiss.inference.outcomes import format_level
from unmiss.inference.visit_detection import denotes_time
from unmiss.structure.panel.schedule import encode_keys
from unmiss.structure.value_labels import is_control_label, rank_labels, sort_labels
from unmiss.table.cells import Cells, extract_number, to_key
from unmiss.table.table import Table
from unmiss.table.time_index import parse_time_index


@dataclass(frozen=True, eq=False)
class Level:
    """A value of the column at `column_index`. `cell` is a column of one row that holds it."""

    column_index: int
    label: Any
    cell: Cells

    def __str__(self) -> str:
        return format_level(self.label)

    def build_column(self, row_count: int) -> Cells:
        return select_cells(self.cell, np.zeros(row_count, np.intp))

    def match_rows(self, cells: Cells) -> Array:
        """Return the mask of the rows of `cells` that have this level."""
        return np.asarray(cells.mask_values([self.label]).missing_mask & ~cells.missing_mask)


def select_cells(cells: Cells, row_indices: Array) -> Cells:
    return replace(cells, values=cells.values[row_indices], missing_mask=cells.missing_mask[row_indices])


def list_levels(table: Table, column_index: int, row_keys: Array | None = None) -> list[Level]:
    """Return the observed levels of a column in their natural order, or in that of the rows' `row_keys`."""
    cells = table.cells[column_index]
    codes = encode_keys([cells])
    distinct_codes, rows = np.unique(codes, return_index=True)
    rows = rows[distinct_codes >= 0]
    keys = _get_sort_keys(table, column_index) if row_keys is None else row_keys
    if keys is not None:
        rows = rows[np.argsort(keys[rows], kind="stable")]
    label_cells = select_cells(cells, rows).to_labels()
    labels = (to_key(label_cells.labels[code]) for code in label_cells.values)
    return [Level(column_index, label, select_cells(cells, row[None])) for label, row in zip(labels, rows, strict=True)]


def _get_sort_keys(table: Table, column_index: int) -> Array | None:
    column, cells = table.schema.columns[column_index], table.cells[column_index]
    if not column.has_labels:
        return numeric_cells.values if (numeric_cells := cells.to_numeric()) else None
    if not cells.is_ordered and (cells.to_numeric() or denotes_time(table, column_index)):
        with suppress(InputError):
            return parse_time_index([(column.name, cells)])[0]
    if (ranks := rank_labels(column, cells)) is None:
        rank_by_label = {label: rank for rank, label in enumerate(sort_labels(column, cells))}
        ranks = np.array([rank_by_label[label] for label in column.labels])
    return np.asarray(ranks[np.nan_to_num(column.encode(cells)).astype(np.intp)])


def find_level(levels: list[Level], value: Any, description: str) -> Level:
    """Return the level that equals `value`, which may be text from the command line. Otherwise raise InputError."""
    number = extract_number(str(value))
    for level in levels:
        if str(level) == format_level(to_key(value)):
            return level
    for level in levels:
        if number and (level_number := extract_number(str(level))) and float(number) == float(level_number):
            return level
    raise unknown(description, value, [level.label for level in levels])


def find_control_level(levels: list[Level]) -> Level | None:
    """Return the first level whose label names a control group, such as placebo."""
    return next((level for level in levels if is_control_label(str(level))), None)


def list_domains(table: Table, column_indices: Sequence[int]) -> list[tuple[Level, ...]]:
    """Return the combinations of the columns' levels that occur in a row, and none if there is no column."""
    domains: list[tuple[tuple[Level, ...], Array]] = [((), np.ones(table.frame.n_rows, bool))]
    for index in column_indices:
        masks = {level: level.match_rows(table.cells[index]) for level in list_levels(table, index)}
        domains = [
            ((*x, level), rows & mask) for x, rows in domains for level, mask in masks.items() if (rows & mask).any()
        ]
    return [levels for levels, _ in domains if levels]

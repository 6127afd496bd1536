"""Carry the way that a file was read in its model, so that later files are read alike."""

from dataclasses import fields, replace

import numpy as np

from unmiss.files.options import ColumnFormat
from unmiss.impute.modelfile import SavedModel
from unmiss.jobs.inputs import Request
from unmiss.table.cells import Cells
from unmiss.table.column import Column
from unmiss.table.kinds import NUMERIC_KINDS
from unmiss.table.na_values import DASHES, NUMERIC_NA_VALUES
from unmiss.table.schema import Schema
from unmiss.table.table import Table
from unmiss.table.text_format import TextFormat

_MOST_DECIMALS = 15


def record_formats(saved: SavedModel, column_formats: list[ColumnFormat], table: Table) -> SavedModel:
    """The model, with the markers and spelling of the file whose rows are in `table`."""
    columns = []
    for column, cells, place in zip(saved.fitted.schema.columns, table.cells, table.frame_indices, strict=True):
        own = column_formats[place]
        # A typed file shows its decimals only in its values.
        own = replace(own, decimals=(own.decimals or _decimals(cells)) if _is_fractional(column) else 0)
        spelling = TextFormat(**{field.name: getattr(own, field.name) for field in fields(TextFormat)})
        markers = [*column.na_values, *sorted(own.gaps.difference(column.na_values))]
        columns.append(replace(column, na_values=markers, text_format=None if column.kind == "empty" else spelling))
    return replace_columns(saved, columns)


def replace_columns(saved: SavedModel, columns: list[Column]) -> SavedModel:
    return replace(saved, fitted=replace(saved.fitted, schema=replace(saved.fitted.schema, columns=columns)))


def apply_saved_formats(schema: Schema, request: Request) -> Request:
    """The request, with the model's word on what the user and the new file leave open."""
    named = schema.has_names and all(isinstance(column.name, str) for column in schema.columns)
    return request.with_options(column_formats=tuple(_column_format(column, named) for column in schema.columns))


def _column_format(column: Column, named: bool) -> ColumnFormat:
    labels = frozenset(label for label in column.labels if isinstance(label, str))
    spelling = vars(column.text_format or TextFormat())
    spelling = spelling | {"text": spelling["text"] or bool(labels)}
    labels |= DASHES.intersection(column.protected_values)
    gaps = frozenset(str(marker).strip() for marker in column.na_values)
    if column.kind in NUMERIC_KINDS and spelling["text"]:
        gaps |= NUMERIC_NA_VALUES.difference(column.protected_values)
    return ColumnFormat(
        str(column.name) if named else None, gaps, labels, fractional=_is_fractional(column), **spelling
    )


def _is_fractional(column: Column) -> bool:
    return column.kind == "number" or any(isinstance(label, float) and label % 1 for label in column.labels)


def _decimals(cells: Cells) -> int:
    """The fewest decimals that spell every value."""
    if cells.storage != "number" or cells.values.dtype.kind != "f":
        return 0
    values = cells.observed_values[np.abs(cells.observed_values) < 1e15]
    noise = 2 * np.finfo(values.dtype).eps
    values = values.astype(float)
    for decimals in range(_MOST_DECIMALS):
        values = values[np.abs(values.round(decimals) - values) > noise * np.abs(values)]
        if not len(values):
            return decimals
    return _MOST_DECIMALS

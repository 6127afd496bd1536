"""Write a table's completed values back into the user's frame."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.errors import InputError, listing
from unmiss.table.cells import Cells
from unmiss.table.censoring import has_decimal_commas
from unmiss.table.column import Column, require_numeric
from unmiss.table.conditions import compute_applicable_mask
from unmiss.table.frames.base import Dtype, Edit
from unmiss.table.schema import Schema
from unmiss.table.table import Table


def get_fillable_rows(table: Table, values: Array | None = None) -> list[Array]:
    """Return the indices of the rows to fill in each column.

    Given the completed `values`, a column's condition is also evaluated on the cells that were imputed.
    """
    rows_by_column = []
    for column_index, (column, cells) in enumerate(zip(table.schema.columns, table.cells, strict=True)):
        fillable_mask = np.zeros(0, bool) if column.skip_reason else cells.missing_mask
        if (column.skip_condition or column.where) and fillable_mask.any():
            fillable_mask = fillable_mask & compute_applicable_mask(table, column_index, values)
        rows = np.flatnonzero(fillable_mask)
        excluded_rows = [
            *table.locked_rows.get(column.name, ()),
            *table.empty_rows,
            *table.long_run_rows.get(column_index, ()),
            *table.rows_without_past.get(column_index, ()),
            *table.uncertain_rows.get(column_index, ()),
        ]
        if excluded_rows:
            rows = np.setdiff1d(rows, excluded_rows)
        rows_by_column.append(rows)
    return rows_by_column


def build_filled_frame(table: Table, values: Array, extra_columns: Mapping[str, Array]) -> Any:
    """Return a copy of the input frame with its fillable cells taken from `values`, and `extra_columns` appended.

    The columns that the schema lacks follow its own, unchanged.
    """
    if conflicts := [name for name in extra_columns if name in table.frame.column_indices]:
        raise InputError(f"add_indicator would add {listing(conflicts)}, which the table already has. Rename them.")
    edits = {}
    for column_index, rows in enumerate(get_fillable_rows(table, values)):
        column = table.schema.columns[column_index]
        cells = table.cells[column_index]
        frame_index = table.frame_indices[column_index]
        if _becomes_numeric(column, cells):
            edits[frame_index] = _build_numeric_edit(column, cells, rows, values[rows, column_index])
        elif len(rows):
            edits[frame_index] = _build_fill_edit(table, column_index, rows, values[rows, column_index])
    return table.frame.apply_edits(edits, table.frame_indices + table.unknown_indices, extra_columns)


def _becomes_numeric(column: Column, cells: Cells) -> bool:
    """Return whether the column is text only because of censoring limits, which are replaced."""
    if column.has_unparsed_values or column.skip_reason:
        return False
    return column.replaces_limits and cells.storage == "label"


def _build_numeric_edit(column: Column, cells: Cells, rows: Array, encoded_fills: Array) -> Edit:
    """Return an edit that rebuilds a text column as floats, from its observed numbers and `encoded_fills`."""
    observed_rows = np.flatnonzero(~cells.missing_mask)
    observed_values = require_numeric(column.name, cells, instants=False).observed_values
    values = np.append(observed_values, encoded_fills + column.origin).astype(float)
    return Edit(np.append(observed_rows, rows), values, Dtype("numpy"))


def _build_fill_edit(table: Table, column_index: int, rows: Array, encoded_fills: Array) -> Edit:
    """Return an edit that writes `encoded_fills` to `rows`. An entirely missing column gets its dtype at fit."""
    column = table.schema.columns[column_index]
    cells = table.cells[column_index]
    frame_index = table.frame_indices[column_index]
    fills = column.decode(encoded_fills, cells)
    if column.censoring and has_decimal_commas(table.frame.get_cells(frame_index)):
        fills = np.array([str(fill).replace(".", ",") for fill in fills], object)
    if cells.missing_mask.all():
        if column.dtype != table.frame.get_dtype(frame_index):
            return Edit(rows, fills, column.dtype)
        if cells.storage == "instant":
            fills = fills.astype(cells.values.dtype)
    return Edit(rows, fills)


def get_encoded_names(schema: Schema, names: list[str]) -> list[str]:
    """Return the column names of `build_model_input` for the input `names`, without the extra columns."""
    encoded_names: list[str] = []
    for name, column in zip(names, schema.columns, strict=True):
        if not column.is_encoded:
            continue
        if column.kind == "category":
            encoded_names.extend(f"{name}={label}" for label in _get_indicator_labels(column))
        else:
            encoded_names.append(name)
    return encoded_names


def build_model_input(table: Table, values: Array, extra_columns: Mapping[str, Array]) -> Any:
    """Return the table as floats, with its missing cells taken from `values`, and `extra_columns` appended.

    Categories are one-hot encoded, dates are in days since 1970 and times are in seconds. The missing cells of a flag
    column become 0.
    """
    arrays: list[Array] = []
    for column_index, (column, cells) in enumerate(zip(table.schema.columns, table.cells, strict=True)):
        if not column.is_encoded:
            continue
        cells = column.mask_unusable(cells)
        if column.has_labels:
            arrays.extend(_build_label_features(column, cells, values[:, column_index]))
        else:
            arrays.append(_build_numeric_feature(column, cells, values[:, column_index]))
    features = [array.astype(float) for array in (*arrays, *extra_columns.values())]
    if not table.frame.has_names:
        return np.column_stack(features)
    names = get_encoded_names(table.schema, [str(name) for name in table.names])
    return table.frame.apply_edits({}, [], dict(zip([*names, *extra_columns], features, strict=True)))


def _get_indicator_labels(column: Column) -> list[Any]:
    return column.labels[: column.max_indicator_count]


def _build_label_features(column: Column, cells: Cells, completed_values: Array) -> list[Array]:
    """Return one indicator per label of a categorical column, or the truth values of a boolean column."""
    codes = column.encode(cells)
    codes[cells.missing_mask] = completed_values[cells.missing_mask]
    if column.kind == "category":
        return [codes == code for code in range(len(_get_indicator_labels(column)))]
    # Code 0 is the first label. Every other code, and NaN, is its negation.
    first_label = column.labels[0]
    return [np.where(np.isnan(codes), not first_label, (codes == 0) == first_label)]


def _build_numeric_feature(column: Column, cells: Cells, completed_values: Array) -> Array:
    missing_mask = cells.missing_mask
    # The codes are already masked. Sought again without the origin, real values would look far out of range.
    absolute_column = replace(column, origin=0, suspected_codes=None)
    feature = np.zeros(len(missing_mask)) if missing_mask.all() else absolute_column.encode_numeric(cells)
    if column.skip_reason:
        feature[missing_mask] = 0
    else:
        feature[missing_mask] = completed_values[missing_mask] + column.origin / column.resolution
    return feature * column.unit

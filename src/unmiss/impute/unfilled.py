"""Warn about the missing cells that were left unfilled without the user's asking."""

import warnings
from collections.abc import Iterable

from unmiss.arrays import Array
from unmiss.errors import UnfilledWarning, get_own_directories, join_items
from unmiss.table.column import Column, SkipReason
from unmiss.table.conditions import compute_applicable_mask
from unmiss.table.schema import Schema
from unmiss.table.table import Table

_USER_REASONS = (SkipReason.EXCLUDED, SkipReason.NOT_SELECTED)


def find_unfilled_columns(table: Table, completed_values: Array | None = None) -> list[int]:
    """Return the columns in which missing cells remain because of a detected structure."""
    indices = []
    for index, (column, cells) in enumerate(zip(table.schema.columns, table.cells, strict=True)):
        if not may_be_unfilled(column) or not cells.missing_mask.any():
            continue
        if column.skip_reason or not compute_applicable_mask(table, index, completed_values)[cells.missing_mask].all():
            indices.append(index)
    return indices


def may_be_unfilled(column: Column) -> bool:
    return column.skip_reason not in _USER_REASONS and bool(column.skip_reason or column.skip_condition)


def warn_about_unfilled(schema: Schema, column_indices: Iterable[int]) -> None:
    phrases = [_describe_column(schema, schema.columns[index]) for index in column_indices]
    if not phrases:
        return
    warnings.warn(
        f"Missing values remain in {join_items(phrases)}. Name a column in only to fill it, or in exclude to leave it "
        "without this warning.",
        UnfilledWarning,
        skip_file_prefixes=get_own_directories(),
    )


def _describe_column(schema: Schema, column: Column) -> str:
    if column.skip_reason or not column.skip_condition:
        return f"{column.name!r} ({column.skip_reason})"
    condition_name = schema.columns[column.skip_condition.column_index].name
    return f"{column.name!r} (does not apply for some values of {condition_name!r})"

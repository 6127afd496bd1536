"""Evaluate the user's SQL expressions over a table's columns, with polars."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
lazy import polars as pl

from unmiss.arrays import Array
from unmiss.errors import InputError, unknown
from unmiss.forks import fork_safe_polars
from unmiss.table.cells import Cells, to_key
from unmiss.table.column import MICROSECONDS_PER_DAY, Column
from unmiss.table.sql import sanitize_expression


class Operand(NamedTuple):
    """An input column: its `encoded_values` if it is modelled, and its `cells` for the values that those lack."""

    column: Column
    encoded_values: Array | None
    cells: Cells | None = None


def find_input_indices(expression: str, columns: Sequence[Column], context: str) -> list[int]:
    """Return the indices of the `columns` that `expression` reads. `context` names the expression in errors."""
    names = [str(column.name) for column in columns]
    aliases = _make_aliases(names)
    indices = {aliases[name]: index for index, name in enumerate(names)}
    input_names = _find_input_names(expression, names, context)
    if unknown_names := [name for name in input_names if name not in indices]:
        raise InputError(f"In {context}: {unknown('column', unknown_names[0], names)}")
    if not input_names:
        raise InputError(f"The expression of {context}, {expression!r}, names no column.")
    return [indices[name] for name in input_names]


@fork_safe_polars
def evaluate_condition(expression: str, operands: Sequence[Operand], context: str) -> Array:
    """Return the mask of the rows in which `expression` is true."""
    result = _evaluate(expression, operands, context)
    if result.dtype != pl.Boolean:
        raise InputError(f"The expression of {context}, {expression!r}, must be true or false, as year >= 2020 is.")
    return result.fill_null(False).to_numpy()


@fork_safe_polars
def evaluate_derived(expression: str, operands: Sequence[Operand], target: Column, context: str) -> Array:
    """Return the result of `expression` as encoded values of `target`, with NaN where it has none."""
    result = _evaluate(expression, operands, context)
    if target.has_labels:
        codes = {label: code for code, label in enumerate(target.labels)}
        return np.array([codes.get(to_key(label), np.nan) for label in result], float)
    if result.dtype.is_temporal():
        is_duration = result.dtype == pl.Duration
        unit = MICROSECONDS_PER_DAY if is_duration and target.kind not in ("date", "time") else 1
        result = result.cast(pl.Duration("us") if is_duration else pl.Datetime("us")).cast(pl.Int64) / unit
    elif target.kind in ("date", "time") or not (result.dtype.is_numeric() or result.dtype == pl.Boolean):
        raise InputError(f"The expression of {context} gives {result.dtype}, but the column is of kind {target.kind}.")
    encoded_values = (result.cast(float).to_numpy() - target.origin) / target.resolution
    return np.where(np.isfinite(encoded_values), encoded_values, np.nan)


def _make_aliases(names: Iterable[str]) -> dict[str, str]:
    """Return the name under which polars sees each column. It would read `*` and `^...$` as patterns."""
    return {name: f"column {name}" if name == "*" or name.startswith("^") else name for name in names}


@fork_safe_polars
def _find_input_names(expression: str, names: list[str], context: str) -> list[str]:
    return list(dict.fromkeys(_parse(expression, names, context).meta.root_names()))


def _parse(expression: str, names: list[str], context: str) -> pl.Expr:
    try:
        return _parse_sanitized(sanitize_expression(expression, _make_aliases(names)))
    except (pl.exceptions.PolarsError, ValueError) as error:
        raise InputError(
            f"Cannot parse {context}, {repr(expression)[:200]}: {_get_first_line(error)}. Write SQL, such as "
            "power(height, 2) or arm = 'drug', with double quotes round a name that has spaces."
        ) from None


@lru_cache(maxsize=64)
def _parse_sanitized(expression: str) -> pl.Expr:
    """A derived column is evaluated many times in a fill, and a long expression takes seconds to parse."""
    return pl.sql_expr(expression)


def _evaluate(expression: str, operands: Sequence[Operand], context: str) -> pl.Series:
    names = [str(operand.column.name) for operand in operands]
    frame = pl.DataFrame(dict(zip(_make_aliases(names).values(), map(_build_series, operands), strict=True)))
    try:
        result = frame.select(_parse(expression, names, context)).to_series()
    except pl.exceptions.PolarsError as error:
        raise InputError(f"Cannot work out {context}, {expression!r}: {_get_first_line(error)}.") from None
    if len(result) != frame.height:
        raise InputError(f"The expression of {context}, {expression!r}, must give each row a value of its own.")
    return result


def _build_series(operand: Operand) -> pl.Series:
    column, encoded_values, cells = operand
    if encoded_values is None:
        assert cells is not None
        return _convert_cells(cells)
    series = _decode_values(column, encoded_values)
    if column.has_labels and cells is not None:  # A label that the fit did not see has no encoded value.
        return series.fill_null(_convert_cells(cells).cast(series.dtype, strict=False))
    return series


def _decode_values(column: Column, encoded_values: Array) -> pl.Series:
    """Integers become floats, so that a division is never truncated."""
    series = pl.Series(encoded_values, nan_to_null=True)
    if column.has_labels:
        return pl.Series(column.labels, strict=False).gather(series.cast(pl.UInt32))
    series = series * column.resolution + column.origin
    if column.kind in ("date", "time"):
        series = series.round().cast(pl.Int64).cast(pl.Datetime("us") if column.kind == "date" else pl.Duration("us"))
    return (
        series.cast(pl.Date)
        if column.kind == "date"
        and column.resolution == MICROSECONDS_PER_DAY
        and not column.origin % MICROSECONDS_PER_DAY
        else series
    )


def _convert_cells(cells: Cells) -> pl.Series:
    labelled = cells.to_labels()
    labels = labelled.labels if cells.storage == "instant" else [to_key(label) for label in labelled.labels]
    codes = pl.Series(
        np.where(cells.missing_mask | (cells.storage == "other"), np.nan, labelled.values), nan_to_null=True
    )
    return pl.Series(labels, strict=False).gather(codes.cast(pl.UInt32))


def _get_first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")

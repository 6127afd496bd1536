"""Write a new workbook."""

import datetime
import io
import math
from collections.abc import Iterable
from typing import IO, Any

import polars as pl
lazy import openpyxl
lazy from openpyxl.cell import WriteOnlyCell
lazy from openpyxl.styles import PatternFill

from unmiss.errors import InputError
from unmiss.files import limits
from unmiss.files.formats.excel.package import HIGHLIGHT, escaped
from unmiss.files.formats.registry import Format
from unmiss.files.source import flat, unnamed

_MOST_CHARACTERS = 32_767


def write_workbook(
    frames: Iterable[pl.DataFrame], file: IO[bytes], form: Format, original: pl.DataFrame | None = None
) -> None:
    """A new workbook, in which cells that are gaps in `original` are highlighted."""
    if form.suffix != ".xlsx":
        raise InputError(f"A {form.suffix} workbook can only be written from another. Use .xlsx.")
    frame = limits.gathered(frames)
    frame = flat(frame).with_columns(own for own in frame if own.dtype == pl.Duration)
    limits.check_sheet_size(frame.height, frame.width)
    too_long = (
        name
        for name, values in zip(frame.columns, unnamed(frame), strict=True)
        if values.dtype == pl.String and values.str.len_chars().gt(_MOST_CHARACTERS).any()
    )
    if name := next(too_long, None):
        raise InputError(f"A sheet's cell holds {_MOST_CHARACTERS:,} characters, and {name!r} has more. Use .csv.")
    book = openpyxl.Workbook(write_only=True)
    sheet, highlight = book.create_sheet("Sheet1"), PatternFill("solid", fgColor=HIGHLIGHT)
    sheet.freeze_panes = "A2"

    def cell(value: Any, filled: bool = False) -> Any:
        value = _storable(value)
        if value is None or not (filled or isinstance(value, str)):
            return value
        made = WriteOnlyCell(sheet, value)
        if isinstance(value, str):
            made.data_type = "s"  # openpyxl would take =A1 for a formula.
        if filled:
            made.fill = highlight
        return made

    gaps = (frame if original is None else original[frame.columns]).select(pl.all().is_null())
    sheet.append([cell(name) for name in frame.columns])
    for row, were_gaps in zip(frame.iter_rows(), gaps.iter_rows(), strict=True):
        sheet.append(list(map(cell, row, were_gaps, strict=True)))
    book.save(buffer := io.BytesIO())
    file.write(buffer.getvalue())


def _storable(value: Any) -> Any:
    """The value, or its text where a sheet has no such number or date."""
    if isinstance(value, str):
        return escaped(value)
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    if isinstance(value, int) and abs(value) >= 10**15:
        return str(value)
    if isinstance(value, datetime.date) and (value.year <= 1900 or getattr(value, "tzinfo", None)):
        return value.isoformat()
    return value

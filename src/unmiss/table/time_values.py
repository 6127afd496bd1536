"""Express times as cells of a table's time columns. This is the inverse of `time_index.parse_time_index`."""

import calendar
import datetime as dt
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.table.cells import Cells, format_like
from unmiss.table.column import MICROSECONDS_PER_DAY
from unmiss.table.time_index import (
    DAYS_PER_UNIT,
    EPOCH_YEAR,
    MONTHS_PER_UNIT,
    convert_days_to_months,
    convert_months_to_days,
    is_packed_clock,
    match_calendar_period,
    parse_component_units,
    parse_time_column,
)

_TOLERANCE = 1e-9  # days; above the rounding error of a date, and below a millisecond
_DECIMAL_COUNT = 9  # of a numeric time
_COMPONENT_DECIMAL_COUNT = 5
_TICK = 10  # microseconds; the precision of a date that is held as a float of days
_ABBREVIATION_LENGTH = 3


def can_format_times(columns: Sequence[tuple[Any, Cells]]) -> bool:
    """Return whether the (name, cells) `columns` can hold times other than their own, which "visit 2" cannot."""
    name, cells = columns[0]
    return len(columns) > 1 or cells.to_numeric() is not None or parse_time_column(name, cells)[1]


def get_day_offset(columns: Sequence[tuple[Any, Cells]]) -> int:
    """Return the days by which a parsed time exceeds the date: a day of the month or of the year counts from 1."""
    units = _list_units(columns) if len(columns) > 1 else []
    return int(("day" in units or "yearday" in units) and ("year" in units or "month" in units))


def format_times(columns: Sequence[tuple[Any, Cells]], times: Array) -> list[Array]:
    """Return, for each of the (name, cells) `columns`, the values with which they parse as `times`."""
    components = _split_times(columns, times) if len(columns) > 1 else [times]
    return [_format_column(*column, values) for column, values in zip(columns, components, strict=True)]


def _list_units(columns: Sequence[tuple[Any, Cells]]) -> list[str]:
    """Return the unit of each component, which is "date" or "clock" for a column of instants."""
    units = []
    for (name, cells), unit in zip(columns, parse_component_units([name for name, _ in columns]), strict=True):
        values, is_dated = parse_time_column(name, cells)
        units.append(str(unit) if not is_dated else "clock" if np.nanmax(np.abs(values)) <= 1 else "date")
    return units


def _split_times(columns: Sequence[tuple[Any, Cells]], times: Array) -> list[Array]:
    """Return each component of `times`. The finest one takes the remainder."""
    units = _list_units(columns)
    observed = {unit: parse_time_column(*column)[0] for unit, column in zip(units, columns, strict=True)}
    is_packed = "hour" in units and is_packed_clock(observed["hour"])
    # If the hours run up to 24, midnight belongs to the day that ends.
    ends_at_midnight = "hour" in units and np.nanmax(observed["hour"]) == (2_400 if is_packed else 24)
    tolerance = -_TOLERANCE if ends_at_midnight else _TOLERANCE
    components, months = {}, np.zeros(len(times))
    total_months = convert_days_to_months(times - get_day_offset(columns) - 4 * ("week" in units) + tolerance)
    for unit, month_count in MONTHS_PER_UNIT.items():
        if unit in units:
            counts = (total_months - months) // month_count
            components[unit], months = counts + (EPOCH_YEAR if unit == "year" else 1), months + month_count * counts

    remainder = times - convert_months_to_days(months)
    sizes = {unit: size for unit, size in ({"date": 1} | DAYS_PER_UNIT | {"clock": 1}).items() if unit in units}
    for position, (unit, size) in enumerate(sizes.items(), start=1):
        if position < len(sizes):
            components[unit] = (remainder + (tolerance if size >= 1 else _TOLERANCE)) // size
        else:
            components[unit] = remainder if unit == "clock" else np.round(remainder / size, _COMPONENT_DECIMAL_COUNT)
        remainder = remainder - size * components[unit]
    if is_packed:
        hours, minutes = np.divmod(np.rint(60 * components["hour"]), 60)
        components["hour"] = 100 * hours + minutes
    return [components[unit] for unit in units]


def _format_column(name: Any, cells: Cells, values: Array) -> Array:
    """Convert `values`, in the units of `parse_time_column`, to the type that `cells` store."""
    numeric_cells, (_, is_dated) = cells.to_numeric(), parse_time_column(name, cells)
    example = cells.labels[cells.observed_values[0]] if cells.storage == "label" else cells.observed_values[0]
    if is_dated:
        values = (np.rint(values * (MICROSECONDS_PER_DAY / _TICK)).astype(np.int64) * _TICK).astype("M8[us]")
    if numeric_cells is None:
        labels = [_format_period(example, value) if is_dated else _format_month(example, value) for value in values]
        return np.array(labels, object)
    dtype = numeric_cells.values.dtype
    if numeric_cells.storage == "instant":
        values = values.view(np.int64).astype(dtype)
    elif is_dated:
        digit_count = len(str(int(example)))
        values = np.array([int(f"{instant:%Y%m%d%H%M%S}"[:digit_count]) for instant in values.tolist()], dtype)
    else:
        values = np.round(values, _DECIMAL_COUNT if dtype.kind == "f" else 0).astype(dtype)
    return np.array(format_like(example, values), object) if cells.storage == "label" else values


def _format_month(example: Any, number: float) -> str:
    """Return the name of month `number`, in the case and the length of the month name `example`."""
    text = str(example)
    name = calendar.Month(int(number)).name[: _ABBREVIATION_LENGTH if len(text) == _ABBREVIATION_LENGTH else None]
    return name if text.isupper() else name.lower() if text.islower() else name.title()


def _format_period(example: Any, instant: np.datetime64) -> Any:
    """Return the period that starts at `instant`, in the format of `example`, such as 1990-01 or Q1 1990."""
    text, date = str(example).strip(), instant.astype(dt.datetime)
    match = match_calendar_period(text.lower())
    assert match is not None
    year, week, _ = date.isocalendar() if match["week"] else (date.year, 0, 0)
    fields = {"year": year, "month": date.month, "quarter": (date.month + 2) // 3, "week": week}
    for field in sorted((*fields, "month_name"), key=match.start, reverse=True):
        if old_text := text[slice(*match.span(field))]:
            if field == "month_name":
                new_text = _format_month(re.sub(r"\W", "", old_text), date.month)
            else:
                new_text = str(fields[field]).zfill(len(old_text))
            text = text[: match.start(field)] + new_text + text[match.end(field) :]
    return text if isinstance(example, str) else type(example)(text, example.freq)  # a pandas Period

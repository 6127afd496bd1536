"""Parse columns of dates, numbers or labels as a numeric time index, and derive its step and calendar periods."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.errors import InputError, listing
from unmiss.table.cells import Cells
from unmiss.table.column import MICROSECONDS_PER_DAY
from unmiss.words import split_words

DAYS_PER_YEAR = 365.2425
EPOCH_YEAR = 1970
_MAX_MONTH_OFFSET = 1e6  # months from the epoch; keeps the conversion to `datetime64` in range

DAYS_PER_UNIT = {"week": 7, "yearday": 1, "day": 1, "hour": 1 / 24, "minute": 1 / 1_440, "second": 1 / 86_400}
MONTHS_PER_UNIT = {"year": 12, "quarter": 3, "month": 1}
_MEAN_DAYS_PER_UNIT = DAYS_PER_UNIT | {unit: months * DAYS_PER_YEAR / 12 for unit, months in MONTHS_PER_UNIT.items()}
_UNIT_ABBREVIATIONS = {
    "yr": "year",
    "qtr": "quarter",
    "mo": "month",
    "mon": "month",
    "wk": "week",
    "hr": "hour",
    "min": "minute",
}
_MAX_UNIT_NAME_WORD_COUNT = 2
# Whole names that denote a unit only among the other components of a time.
_COMPONENT_NAMES = {
    **dict.fromkeys(("doy", "dayofyear", "jday", "julian", "julianday", "yday"), "yearday"),
    **dict.fromkeys(("hh", "hhmm", "hrmin", "hourminute", "hourofday"), "hour"),
    **dict.fromkeys(("yy", "yyyy"), "year"),
    **dict.fromkeys(("dd", "dy", "dayofmonth"), "day"),
    **dict.fromkeys(("ss", "sec"), "second"),
}

_MONTH_ABBREVIATIONS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH_NUMBERS = {name: number for number, name in enumerate(_MONTH_ABBREVIATIONS, start=1)}
_MONTH_NAME = re.compile(rf"({'|'.join(_MONTH_ABBREVIATIONS)})[a-z]{{0,6}}\.?")
_PERIOD_OF_YEAR = rf"m?(?P<month>\d\d?)|q(?P<quarter>[1-4])|w(?P<week>\d\d?)|(?P<month_name>{_MONTH_NAME.pattern})"
_YEAR_THEN_PERIOD = re.compile(rf"(?P<year>\d{{4}})[-/. ]?(?:{_PERIOD_OF_YEAR})")
_PERIOD_THEN_YEAR = re.compile(rf"(?:{_PERIOD_OF_YEAR})[-/. ](?P<year>\d{{4}})")
_FISCAL_YEAR = re.compile(r"\s*(?P<start>\d{4})[-/](?:\d\d)?(?P<end>\d\d)\s*")
_NUMBERED_LABEL = re.compile(r"(?P<prefix>\D{0,30}?)(?P<number>\d{1,12}(?:\.\d{1,6})?)(?P<suffix>\D{0,30})")
_BASELINE_OFFSETS = {"screening": -1, "baseline": 0, "bl": 0, "pre": 0}  # Visits that precede the numbered ones.

_PACKED_DIGIT_COUNTS = (6, 8, 10, 12, 14)  # of an integer from YYYYMM to YYYYMMDDhhmmss
_MIN_PACKED_YEAR = 1800
_MAX_PACKED_YEAR = 2200  # exclusive

_CALENDAR_STEPS_PER_YEAR = (1, 2, 4, 12)
_CALENDAR_STEP_TOLERANCE = 0.085  # relative to the mean length of the step
_CALENDAR_PERIODS = (1, 7, DAYS_PER_YEAR)  # days
_MIN_STEPS_PER_PERIOD = 1.9  # exclusive
_MIN_CYCLE_COUNT = 2.5  # exclusive
_MAX_PERIOD_COUNT = 2


def parse_time_unit(name: Any) -> str | None:
    """Return the calendar unit that ends a short column `name`, such as "year" for "fiscal_yr", or None."""
    words = split_words(name)
    if not 0 < len(words) <= _MAX_UNIT_NAME_WORD_COUNT:
        return None
    unit = _UNIT_ABBREVIATIONS.get(words[-1], words[-1])
    return unit if unit in _MEAN_DAYS_PER_UNIT else None


def parse_component_units(names: Sequence[Any]) -> list[str | None]:
    """Return the unit of each of `names` as a component of a time, or None. "mm" is a minute only after an hour."""
    units: list[str | None] = []
    for name in names:
        text = "".join(split_words(name))
        if text == "mm":
            units.append("minute" if "hour" in units else "month")
        else:
            units.append(_COMPONENT_NAMES.get(text) or parse_time_unit(name))
    return units


def parse_time_index(columns: Sequence[tuple[Any, Cells]], *, unpacks_clock: bool = True) -> tuple[Array, bool]:
    """Return the time of each row, with NaN if it is missing, and whether the time counts days.

    `columns` are (name, cells) pairs. Several columns are added up as the components of a date and time.
    With `unpacks_clock`, an integer may end in the digits of a time of day, as 1330 and 202401311330 do.
    """
    parsed_columns = [parse_time_column(name, cells, unpacks_clock=unpacks_clock) for name, cells in columns]
    if len(parsed_columns) == 1:
        return parsed_columns[0]

    names = [name for name, _ in columns]
    row_count = len(parsed_columns[0][0])
    months = np.zeros(row_count)
    days = np.zeros(row_count)
    for named_unit, (values, is_dated) in zip(parse_component_units(names), parsed_columns, strict=True):
        unit = "day" if is_dated else named_unit
        if unit is None:
            raise InputError(
                f"Cannot order the rows by {listing(names)}: several columns make a time only if "
                "they are a date and a time of day, or are named like year, month, day and hour."
            )
        if unit in MONTHS_PER_UNIT:
            first_value = EPOCH_YEAR if unit == "year" else 1
            months += MONTHS_PER_UNIT[unit] * (values - first_value)
        elif unit == "hour" and unpacks_clock and is_packed_clock(values):
            days += (values // 100 + values % 100 / 60) / 24
        else:
            days += DAYS_PER_UNIT[unit] * values
    return convert_months_to_days(months) + days, True


def is_packed_clock(values: Array) -> bool:
    """Return whether `values`, which may be NaN, are times of day of the form hhmm."""
    observed = values[~np.isnan(values)]
    is_valid = (observed % 1 == 0) & (observed % 100 < 60) & (observed >= 0) & (observed <= 2400)
    return bool(is_valid.all() and (observed >= 100).any())


def compute_median_step(steps: Array, is_dated: bool) -> float:
    """Return the median of the positive `steps`, or 1 if there are none.

    If `is_dated`, a step of about a month, a quarter, a half-year or a year is replaced by its mean length in days.
    """
    positive_steps = steps[steps > 0]
    median_step = float(np.median(positive_steps)) if len(positive_steps) else 1.0
    if is_dated:
        for steps_per_year in _CALENDAR_STEPS_PER_YEAR:
            if abs(median_step * steps_per_year / DAYS_PER_YEAR - 1) < _CALENDAR_STEP_TOLERANCE:
                return DAYS_PER_YEAR / steps_per_year
    return median_step


def select_calendar_periods(step: float, span: float) -> list[float]:
    """Return the shortest of the daily, weekly and yearly periods that a series can resolve, in time steps.

    `step` is the sampling interval and `span` is the length of the series, both in days.
    """
    periods = [
        round(period / step, 6)
        for period in _CALENDAR_PERIODS
        if period > _MIN_STEPS_PER_PERIOD * step and span > _MIN_CYCLE_COUNT * period
    ]
    return periods[:_MAX_PERIOD_COUNT]


def parse_time_column(name: Any, cells: Cells, *, unpacks_clock: bool = True) -> tuple[Array, bool]:
    """Return the times in `cells` and whether they count days. `name` is for the error message."""
    if cells.missing_mask.all():
        return np.full(len(cells.missing_mask), np.nan), False

    if (numeric_cells := cells.to_numeric()) is not None:
        is_dated = numeric_cells.storage == "instant"
        if is_dated:
            values = numeric_cells.values.view(np.int64) / MICROSECONDS_PER_DAY
        else:
            values = numeric_cells.values.astype(float)
        max_digit_count = _PACKED_DIGIT_COUNTS[-1] if unpacks_clock else len("YYYYMMDD")
        if cells.storage == "number":
            days = _parse_packed_dates(values, cells.missing_mask, max_digit_count)
            values, is_dated = (values, False) if days is None else (days, True)
        return np.where(cells.missing_mask | ~np.isfinite(values), np.nan, values), is_dated

    if cells.storage == "label" and (parsed_labels := _parse_labels(cells)) is not None:
        return parsed_labels
    raise InputError(
        f"Cannot order the rows by {name!r}. A time holds dates, numbers, months such as 1990-01, numbered labels such "
        "as visit 2, or the levels of an ordered categorical."
    )


def _parse_labels(cells: Cells) -> tuple[Array, bool] | None:
    """Return the times that the labels of `cells` denote and whether they count days, or None if they have no order."""
    used_labels = cells.get_used_labels()
    # 1999/00 and 2000/01 are fiscal years, although the second alone could be a month.
    if all(map(_is_fiscal_year, used_labels)):
        return _map_labels(cells, lambda text: float(text[:4]) if text[:4].isdecimal() else np.nan), False

    first_label = cells.labels[cells.observed_values[0]]
    if not np.isnan(_parse_calendar_period(_normalize_label(first_label))):
        days = _map_labels(cells, _parse_calendar_period)
        if not np.isnan(days[~cells.missing_mask]).any():
            return days, True

    if cells.is_ordered:
        return np.where(cells.missing_mask, np.nan, cells.values), False
    texts = [_normalize_label(label) for label in used_labels]
    if all(map(_MONTH_NAME.fullmatch, texts)):
        return _map_labels(cells, lambda text: _MONTH_NUMBERS.get(text[:3], np.nan)), False
    if visit_times := _parse_visit_labels(texts):
        return _map_labels(cells, lambda text: visit_times.get(text, np.nan)), False
    return None


def _normalize_label(label: Any) -> str:
    return str(label).strip().lower()


def _map_labels(cells: Cells, parse_text: Callable[[str], float]) -> Array:
    """Return `parse_text` of each row's normalized label, with NaN for missing cells."""
    label_values = np.array([parse_text(_normalize_label(label)) for label in cells.labels], float)
    return np.where(cells.missing_mask, np.nan, label_values[cells.values])


def _is_fiscal_year(label: Any) -> bool:
    """Return whether `label` names two consecutive years, as 1999/00 and 1999-2000 do."""
    match = _FISCAL_YEAR.fullmatch(str(label))
    return match is not None and (int(match["start"]) + 1) % 100 == int(match["end"])


def _parse_visit_labels(texts: list[str]) -> dict[str, float]:
    """Return the time of each of `texts`, or an empty dict if they are not visit labels.

    Visit labels differ only in a number, or each count a calendar unit ("day 3", "2 weeks"). Those of
    `_BASELINE_OFFSETS` may occur among them.
    """
    matches = {}
    for text in texts:
        if match := _NUMBERED_LABEL.fullmatch(text):
            matches[text] = match
        elif text not in _BASELINE_OFFSETS:
            return {}
    if not matches:
        return {}

    times = {text: float(match["number"]) for text, match in matches.items()}
    templates = {(match["prefix"], match["suffix"]) for match in matches.values()}
    if len(templates) > 1:
        for text, match in matches.items():
            unit = parse_time_unit(f"{match['prefix']} {match['suffix']}".strip().rstrip("s"))
            if unit is None:
                return {}
            times[text] *= _MEAN_DAYS_PER_UNIT[unit]

    baseline_time = min(0, min(times.values()) - 1)
    return times | {text: baseline_time + offset for text, offset in _BASELINE_OFFSETS.items()}


def match_calendar_period(text: str) -> re.Match[str] | None:
    """Match a lowercase period, with the groups year, and month, month_name, quarter or week."""
    return _YEAR_THEN_PERIOD.fullmatch(text) or _PERIOD_THEN_YEAR.fullmatch(text)


def _parse_calendar_period(text: str) -> float:
    """Return the first day of a period such as 1990-01, 1990q1, jan 1990 or 1990-w05 in days from the epoch, or NaN."""
    match = match_calendar_period(text)
    if match is None:
        return np.nan
    if match["month_name"]:
        month = _MONTH_NUMBERS[match["month_name"][:3]]
    elif match["month"]:
        month = int(match["month"])
    elif match["quarter"]:
        month = 3 * int(match["quarter"]) - 2
    else:
        month = 1
    if not 1 <= month <= 12:
        return np.nan

    month_start = float(np.datetime64(f"{match['year']}-{month:02}-01").astype(int))
    if not match["week"]:
        return month_start
    # ISO week 1 starts on the Monday on or before January 4. The epoch is a Thursday, 3 days after a Monday.
    january_4 = month_start + 3
    first_monday = january_4 - (january_4 + 3) % 7
    return first_monday + 7 * (int(match["week"]) - 1)


def _parse_packed_dates(values: Array, missing_mask: Array, max_digit_count: int) -> Array | None:
    """Return integer `values` from YYYYMM to YYYYMMDDhhmmss as days from the epoch, or None if they are not such."""
    observed_values = values[~missing_mask]
    digit_count = len(f"{observed_values[0]:.0f}")
    if digit_count not in _PACKED_DIGIT_COUNTS or digit_count > max_digit_count or (observed_values % 1).any():
        return None

    remainder = np.where(missing_mask, observed_values[0], values) * 10 ** (_PACKED_DIGIT_COUNTS[-1] - digit_count)
    years = remainder // 1e10
    months, days, hours, minutes, seconds = (remainder // 100**power % 100 for power in range(4, -1, -1))
    days += digit_count == len("YYYYMM")
    is_valid = (years >= _MIN_PACKED_YEAR) & (years < _MAX_PACKED_YEAR) & (months >= 1) & (months <= 12)
    if not (is_valid & (days >= 1) & (days <= 31) & (hours <= 24) & (minutes < 60) & (seconds < 60)).all():
        return None
    day_fractions = (hours + minutes / 60 + seconds / 3_600) / 24
    return convert_months_to_days((years - EPOCH_YEAR) * 12 + months - 1) + days - 1 + day_fractions


def convert_days_to_months(days: Array) -> Array:
    """Return the month in which each of the finite `days` lies, both counted from the epoch."""
    return np.floor(days).astype(np.int64).astype("M8[D]").astype("M8[M]").astype(np.int64)


def convert_months_to_days(months: Array) -> Array:
    """Return the first day of each of `months`, both counted from the epoch, with NaN for NaN."""
    month_offsets = np.clip(np.nan_to_num(months), -_MAX_MONTH_OFFSET, _MAX_MONTH_OFFSET).astype(np.int64)
    days = month_offsets.astype("M8[M]").astype("M8[D]").astype(float)
    return np.where(np.isnan(months), np.nan, days)

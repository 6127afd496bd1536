"""The sampling interval of a series: parse one that the user states, or infer it from consecutive times."""

import datetime as dt
import re
from numbers import Real
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.errors import InputError
from unmiss.stored import require, stored
from unmiss.table.time_index import DAYS_PER_UNIT, MONTHS_PER_UNIT, convert_days_to_months, convert_months_to_days

_STEP_PATTERN = re.compile(r"\s*(?P<count>\d+\.?\d*|\.\d+)?\s*(?P<unit>[A-Za-z]*)\s*", re.ASCII)
_UNIT_SYMBOLS = {
    **dict.fromkeys(("y", "ys", "ye", "yr"), "year"),
    **dict.fromkeys(("q", "qs", "qe"), "quarter"),
    **dict.fromkeys(("mo", "M", "MS", "ME"), "month"),
    **dict.fromkeys(("h", "hr"), "hour"),
    **dict.fromkeys(("min", "T"), "minute"),
    **dict.fromkeys(("s", "sec"), "second"),
    "w": "week",
    "d": "day",
    "ms": "millisecond",
}
_MILLISECONDS_PER_DAY = 86_400_000
_DAYS_PER_STEP_UNIT = {unit: days for unit, days in DAYS_PER_UNIT.items() if unit != "yearday"} | {
    "millisecond": 1 / _MILLISECONDS_PER_DAY
}

_STEP_QUANTILE = 0.25  # of the intervals, which is near one step even if many rows are absent
_TOLERANCE = 0.15  # steps, by which an interval may differ from a whole number of them
_MAX_CHECKED_STEP_COUNT = 20  # In a longer interval, the error of an inferred step accumulates.
_MIN_ALIGNED_FRACTION = 0.9  # of the intervals, which are whole numbers of steps
_MIN_SINGLE_STEP_FRACTION = 0.35  # of the intervals, for an inferred step
_MIN_MONTH_LENGTH = 27  # days
_MAX_DAY_DEVIATION = 3  # days from the usual day of the month, as for the last working day


@stored("time-step")
class TimeStep:
    """An interval of `size` in `unit`: "month", "day" (which may be fractional) or "number" (a time without a date)."""

    size: float
    unit: str

    def __post_init__(self) -> None:
        require(0 < self.size < np.inf and self.unit in ("month", "day", "number"), "time step")

    def __str__(self) -> str:
        if self.unit == "number":
            return f"{self.size:g}"
        sizes = MONTHS_PER_UNIT if self.unit == "month" else _DAYS_PER_STEP_UNIT
        counts = {unit: round(self.size / size, 6) for unit, size in sizes.items()}
        unit = next((unit for unit, count in counts.items() if count >= 1 and count % 1 == 0), list(counts)[-1])
        return f"{counts[unit]:g} {unit}{'' if counts[unit] == 1 else 's'}"

    def count_steps(self, starts: Array, ends: Array) -> Array:
        """Return the fractional number of steps from each of `starts` to its end."""
        if self.unit == "month":
            return (convert_days_to_months(ends) - convert_days_to_months(starts)) / self.size
        return (ends - starts) / self.size

    def measure_alignment(self, starts: Array, ends: Array) -> float:
        """Return the fraction of the intervals that are a whole, positive number of steps."""
        counts = self.count_steps(starts, ends)
        if self.unit == "month":
            is_usual_day = np.abs(_align_in_month(ends, convert_days_to_months(ends)) - ends) <= _MAX_DAY_DEVIATION
            counts = np.where(is_usual_day, counts, 0)
        return float(np.mean((np.abs(counts - np.rint(counts)) <= _TOLERANCE) & (counts > 0.5)))

    def advance_times(self, starts: Array, step_counts: Array, all_times: Array) -> Array:
        """Return the times `step_counts` after `starts`. Months take the usual day of the series' `all_times`."""
        if self.unit == "month":
            return _align_in_month(all_times, convert_days_to_months(starts) + step_counts * self.size)
        return starts + step_counts * self.size


def parse_step(setting: Any, is_dated: bool) -> TimeStep:
    """Return the step that `add_rows` states, for a time that counts days if `is_dated`."""
    size, unit = 0.0, "number"
    if isinstance(setting, np.timedelta64):
        size, unit = setting / np.timedelta64(1, "D"), "day"
    elif isinstance(setting, dt.timedelta):
        size, unit = setting / dt.timedelta(days=1), "day"
    elif isinstance(setting, Real):
        size = float(setting)
    elif isinstance(setting, str) and (match := _STEP_PATTERN.fullmatch(setting)):
        count, symbol = float(match["count"] or 1), match["unit"]
        name = _UNIT_SYMBOLS.get(symbol) or _UNIT_SYMBOLS.get(symbol.lower()) or symbol.lower().removesuffix("s")
        name = _UNIT_SYMBOLS.get(name, name)
        if name in MONTHS_PER_UNIT and count % 1 == 0:
            size, unit = count * MONTHS_PER_UNIT[name], "month"
        elif name in _DAYS_PER_STEP_UNIT:
            size, unit = count * _DAYS_PER_STEP_UNIT[name], "day"
        elif match["count"] and not symbol:
            size = count
    if not 0 < size < np.inf:
        raise InputError(
            f'add_rows must be True or a positive step, such as "15min", "1h", "1d", "1mo" or 0.5, not {setting!r}.'
        )
    if is_dated and unit == "number":
        raise InputError(f'The time holds dates, so the step {setting!r} of add_rows needs a unit, as in "15min".')
    if not is_dated and unit != "number":
        raise InputError(f"The time holds no dates, so the step of add_rows must be a number, not {setting!r}.")
    return TimeStep(size, unit)


def fits_intervals(step: TimeStep, starts: Array, ends: Array) -> bool:
    """Return whether nearly all the intervals from `starts` to `ends` are whole numbers of a stated `step`."""
    return not len(starts) or step.measure_alignment(starts, ends) >= _MIN_ALIGNED_FRACTION


def infer_step(starts: Array, ends: Array, is_dated: bool) -> TimeStep | None:
    """Return the step of the positive intervals from `starts` to `ends`, or None if they are irregular."""
    intervals = ends - starts
    if not len(intervals):
        return None
    typical_interval = np.quantile(intervals, _STEP_QUANTILE, method="lower")
    size = float(np.median(intervals[np.abs(intervals / typical_interval - 1) < 0.5]))
    candidates = [TimeStep(_round_duration(size), "day") if is_dated else TimeStep(size, "number")]
    if is_dated and size > _MIN_MONTH_LENGTH:
        candidates.insert(0, TimeStep(round(size * 12 / 365), "month"))
    for step in candidates:
        counts = step.count_steps(starts, ends)
        is_checked = counts <= _MAX_CHECKED_STEP_COUNT
        is_common = np.mean(np.rint(counts) == 1) >= _MIN_SINGLE_STEP_FRACTION
        if is_common and fits_intervals(step, starts[is_checked], ends[is_checked]):
            return step
    return None


def _round_duration(days: float) -> float:
    """Round `days` to the largest unit of which it is within 1% of a small whole number, as a jittered step is."""
    for size in _DAYS_PER_STEP_UNIT.values():
        count = round(days / size)
        if count and abs(days / size - count) < 0.01:
            return count * size
    return days


def _align_in_month(times: Array, months: Array) -> Array:
    """Return the time in each of `months` that is as far from its start, or from its end, as is usual in `times`."""
    own_months = convert_days_to_months(times)
    offsets = [times - convert_months_to_days(own_months + side) for side in (0, 1)]
    side = int(offsets[1].std() < offsets[0].std())
    aligned = convert_months_to_days(months + side) + np.quantile(offsets[side], 0.5, method="lower")
    excess_days = np.maximum(np.floor(aligned) + 1 - convert_months_to_days(months + 1), 0)
    return np.asarray(aligned - excess_days)

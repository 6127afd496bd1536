"""Numbers and dates that have the form of a missing-value code, such as -999 or 9999-12-31."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.table.cells import Cells, Key
from unmiss.table.kinds import MAX_EXACT_FLOAT

MICROSECONDS_PER_CENTURY = 36_525 * 86_400_000_000

# Absolute values of numeric codes.
_SINGLE_DIGIT_CODES = [7, 8, 9]
_NEAR_POWER_OF_TEN_CODES = [10**exponent - offset for exponent in range(2, 11) for offset in range(1, 6)]  # 95, 999
_REPEATED_DIGIT_CODES = [int(digit * length) for digit in "678" for length in range(2, 8)]  # 66, 888
_FRACTIONAL_CODES = [float(f"{'9' * digits}.{'9' * decimals}") for digits in range(1, 8) for decimals in range(1, 5)]
_SOFTWARE_CODES = [999.25, 2**15 - 1, 2**15, 2**16 - 1, 2**31 - 1, 2**31, 2**32 - 1]
_CODE_MAGNITUDES = np.unique(
    [*_SINGLE_DIGIT_CODES, *_NEAR_POWER_OF_TEN_CODES, *_REPEATED_DIGIT_CODES, *_FRACTIONAL_CODES, *_SOFTWARE_CODES]
)
_CODE_MIDPOINTS = (_CODE_MAGNITUDES[1:] + _CODE_MAGNITUDES[:-1]) / 2
_FRACTIONAL_CODE_TOLERANCE = 1e-7  # relative; covers rounding to float32
_MIN_HUGE_CODE = 1e20  # absolute value from which every finite number has the form of a code

# The epochs and range limits of common date types.
_DATE_CODES = np.array(["1582-10-14", "1582-10-15", "1677-09-21", "1899-12-30", "2262-04-11"], "M8[D]")
_MIN_PLAUSIBLE_YEAR = np.datetime64("1000")
_MAX_PLAUSIBLE_YEAR = np.datetime64("2899")

_MIN_RANGE_SEPARATION = 1.5  # multiples of the resolution; closer ranges have no valid value between them


@dataclass(frozen=True)
class SuspectedCode:
    """A `value` that occurs `count` times in `column`, and may mean "missing".

    If `high`, it may instead be a real upper limit or date, and is only reported. Other codes are almost never real.
    """

    column: Any
    value: Key
    count: int
    high: bool


def match_values(values: Array, codes: Iterable[Key]) -> Array:
    """Return the mask of the numbers or dates in `values` that equal one of `codes`, at the precision of `values`."""
    match_mask = np.zeros(len(values), bool)
    has_dates = values.dtype.kind == "M"
    for code in codes:
        parsed = Cells.from_objects([code], np.zeros(1, bool)).to_numeric()
        if parsed is None or parsed.missing_mask[0] or (parsed.storage == "instant") != has_dates:
            continue
        # NumPy casts a Python number, unlike a NumPy scalar, to the dtype of `values`.
        scalar = parsed.values[0] if has_dates else parsed.values.tolist()[0]
        match_mask |= values == scalar
    return match_mask


def avoid_ranges(values: Array, ranges: Iterable[tuple[float, float]], resolution: float, center: float) -> Array:
    """Move the `values` that would round into one of the closed `ranges` to one `resolution` beyond its nearer bound.

    A value midway between the two bounds moves towards `center`.
    """
    merged_ranges: list[list[float]] = []
    for low, high in sorted(ranges):
        if merged_ranges and low - merged_ranges[-1][1] < _MIN_RANGE_SEPARATION * resolution:
            merged_ranges[-1][1] = max(merged_ranges[-1][1], high)
        else:
            merged_ranges.append([low, high])
    for low, high in merged_ranges:
        is_inside = (values >= low - resolution / 2) & (values <= high + resolution / 2)
        is_lower = np.where(values - low == high - values, center < low, values - low < high - values)
        replacements = np.where(is_lower, low - resolution, high + resolution)
        values = np.where(is_inside, replacements, values)
    return values


def has_code_form(values: Array) -> Array:
    """Return the mask of the numbers or dates in `values` that are commonly used to mean "missing"."""
    if values.dtype.kind == "M":
        return _has_date_code_form(values)
    magnitudes = np.abs(values.astype(float))
    nearest_codes = _CODE_MAGNITUDES[np.searchsorted(_CODE_MIDPOINTS, magnitudes)]
    tolerances = np.where(nearest_codes % 1 > 0, _FRACTIONAL_CODE_TOLERANCE * nearest_codes, 0)
    is_huge = (magnitudes >= _MIN_HUGE_CODE) & np.isfinite(magnitudes)
    return (np.abs(magnitudes - nearest_codes) <= tolerances) | is_huge


def _has_date_code_form(dates: Array) -> Array:
    days = dates.astype("M8[D]")
    years = dates.astype("M8[Y]")
    is_year_start = days == years
    is_year_end = (days + np.timedelta64(1, "D")).astype("M8[Y]") > years
    is_implausible = (years < _MIN_PLAUSIBLE_YEAR) | (years > _MAX_PLAUSIBLE_YEAR)
    return is_year_start | is_year_end | is_implausible | np.isin(days, _DATE_CODES)


def code_to_key(value: Any) -> Key:
    """Convert a NumPy number or date to a JSON scalar."""
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, "auto")).replace("T", " ")
    number = float(str(value))  # Via text, so that a float32 -999.9 stays -999.9.
    if number.is_integer() and abs(number) < MAX_EXACT_FLOAT:
        return int(number)
    return number

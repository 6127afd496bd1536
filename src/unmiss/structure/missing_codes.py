"""Detect numbers and dates that encode a missing value, such as -200, 99 or 9999-12-31.

A code is an extreme value of its column, has a conventional form, and is separated from the other values. Only the
tails of a column are needed, so a table that is read in batches gives the same result as one that is read at once.
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from unmiss.arrays import Array
from unmiss.errors import listing
from unmiss.table.cells import Key
from unmiss.table.code_values import (
    MICROSECONDS_PER_CENTURY,
    SuspectedCode,
    code_to_key,
    has_code_form,
    match_values,
)
from unmiss.table.tails import Tails

_MIN_OBSERVED_COUNT = 6  # cells
_MAX_CODE_COUNT = 9  # distinct values in one group
_MAX_LISTED_COLUMN_COUNT = 4

# Significance of the empty interval between the candidates and the regular values.
_MIN_MEAN_REPEAT_COUNT = 2  # cells per candidate
_SPACING_SAMPLE_SIZE = 6  # nearest regular values
_FREQUENCY_SAMPLE_SIZE = 2  # nearest regular values
_MIN_EXPECTED_COUNT = 8  # cells; a Poisson count with this mean is zero with probability 1/3,000
_MIN_NARROW_EXPECTED_COUNT = 32  # cells

# Minimum widths of that interval, in multiples of the range of the regular values.
_MODERATE_RELATIVE_DISTANCE = 0.25
_WIDE_RELATIVE_DISTANCE = 3
_EXTREME_RELATIVE_DISTANCE = 10
_MAX_RANGE_TO_DISTANCE_RATIO = 20  # the inverse, for an interval with _MIN_NARROW_EXPECTED_COUNT

# Minimum widths of that interval for dates.
_WIDE_DATE_DISTANCE = MICROSECONDS_PER_CENTURY / 4  # microseconds
_EXTREME_DATE_DISTANCE = 5 * MICROSECONDS_PER_CENTURY  # microseconds

# Columns whose regular values resemble codes.
_RESEMBLANCE_SAMPLE_SIZE = 8  # nearest regular values
_MIN_RESEMBLANCE_VALUE_COUNT = 3  # distinct values
_MIN_RESEMBLANCE_FRACTION = 0.6  # of the distinct values

# Absolute values of codes.
_MIN_TWO_DIGIT_CODE = 10
_MIN_LARGE_CODE = 77
_MIN_UNAMBIGUOUS_CODE = 999
_MIN_DISTANCE_TO_CODE_RATIO = 0.5

# Rating scales, such as 1 to 5.
_RATING_VALUES = np.arange(11)
_RATING_CODE = 9  # the outermost of the one-digit codes 7, 8 and 9
_NEAR_RATING_RANGE = (-7, 66)  # exclusive

# Negative codes.
_SMALL_NEGATIVE_VALUES = frozenset({-2, -3})  # more often measurements than codes
_MAX_SMALL_NEGATIVE_MAGNITUDE = 3
_MIN_LONG_SCALE_VALUE_COUNT = 5  # distinct regular values
_MIN_AMOUNT_TO_CODE_RATIO = 20  # maximum regular value / absolute value of the code
_MIN_NEGATIVE_CODE_COUNT = 3  # cells
_MIN_DENSITY_RATIO = 3  # cells per unit of the candidates / cells per unit of the nearest regular values
_MIN_MINUS_ONE_COUNT = 5  # cells
_MIN_MINUS_ONE_FREQUENCY_RATIO = 1.5  # cells of -1 / cells of the nearest regular values
_MIN_MINUS_ONE_SCALE_MAXIMUM = 5  # maximum regular value


class _CodeGroup(NamedTuple):
    """Adjacent `codes` in one tail, and the `remainder` of the tails in ascending order."""

    codes: Tails
    remainder: Tails
    may_be_real: bool


@dataclass(frozen=True)
class _Split:
    """Candidate codes and the regular values, both ordered from one extreme inward. Dates are in microseconds."""

    candidates: Array
    candidate_counts: Array
    regular_values: Array
    regular_counts: Array

    @classmethod
    def from_tails(cls, candidates: Tails, remainder: Tails) -> _Split:
        return cls(_to_floats(candidates.values), candidates.counts, _to_floats(remainder.values), remainder.counts)

    @property
    def distance(self) -> float:
        """The width of the empty interval between the candidates and the regular values."""
        return abs(self.candidates[-1] - self.regular_values[0])

    @property
    def regular_range(self) -> float:
        return abs(self.regular_values[-1] - self.regular_values[0])

    @property
    def min_magnitude(self) -> float:
        """The minimum absolute value of the candidates."""
        return np.abs(self.candidates).min()

    @property
    def cell_count(self) -> int:
        """The number of cells that contain a candidate."""
        return int(self.candidate_counts.sum())

    @property
    def is_repeated(self) -> bool:
        return self.cell_count >= _MIN_MEAN_REPEAT_COUNT * len(self.candidates)

    @property
    def spacing(self) -> float:
        """The mean difference between the nearest regular values, or infinity if there is only one."""
        nearest = self.regular_values[:_SPACING_SAMPLE_SIZE]
        return abs(nearest[-1] - nearest[0]) / max(len(nearest) - 1, 1) or np.inf

    @property
    def expected_count(self) -> float:
        """The number of cells that the empty interval would contain if the regular values continued into it."""
        cells_per_value = min(self.candidate_counts.mean(), self.regular_counts[:_FREQUENCY_SAMPLE_SIZE].mean())
        return (self.distance / self.spacing - 1) * cells_per_value

    @property
    def is_significant(self) -> bool:
        """Whether the interval is unlikely to be empty by chance."""
        return self.is_repeated and self.expected_count >= _MIN_EXPECTED_COUNT

    def exceeds_relative_distance(self, ratio: float) -> bool:
        return self.distance > ratio * self.regular_range


def find_suspected_codes(
    name: Any, tails: Tails | None, na_values: Sequence[Key] = (), kept: Sequence[Key] = (), *, nominal: bool = False
) -> list[SuspectedCode]:
    """Find the codes in the `tails` of column `name`, except its `na_values` and the real values in `kept`.

    The labels of a `nominal` column need not be close together, so only values far from a rating scale qualify.
    """
    if tails is None or tails.counts.sum() < _MIN_OBSERVED_COUNT:
        return []
    remainder = tails[~match_values(tails.values, na_values)]
    if remainder.values.dtype.kind == "f":
        remainder = remainder[np.isfinite(remainder.values)]

    # Removing one group may expose another: 999 and then 99, or -9999 and then 99.
    groups = []
    while len(remainder.values) > 1 and (group := _find_outermost_codes(remainder, kept, nominal)):
        groups.append(group)
        remainder = group.remainder

    suspected_codes = []
    for group in groups:
        for value, count in sorted(zip(group.codes.values, group.codes.counts, strict=True)):
            may_be_real = group.may_be_real and (nominal or not _is_far_from_rating_scale(value, remainder.values))
            suspected_codes.append(SuspectedCode(name, code_to_key(value), int(count), may_be_real))
    return suspected_codes


def summarize_codes(codes: Sequence[SuspectedCode]) -> tuple[list[Key], str]:
    """Return the distinct values of `codes` by descending frequency, and a clause with their count and columns."""
    counts: dict[Key, int] = {}
    for code in codes:
        counts[code.value] = counts.get(code.value, 0) + code.count
    values = sorted(counts, key=lambda value: -counts[value])
    total_count = sum(counts.values())
    verb = "appears" if len(values) == 1 else "appear"
    frequency = "once" if total_count == 1 else f"{total_count:,} times"
    column_names = listing(dict.fromkeys(code.column for code in codes), _MAX_LISTED_COLUMN_COUNT)
    return values, f"{listing(values)} {verb} {frequency} in {column_names}"


def warn_about_codes(codes: Sequence[SuspectedCode]) -> None:
    """Warn the caller of the Python API about `codes`. The command line reports them separately."""
    if not codes:
        return
    values, summary = summarize_codes(codes)
    warnings.warn(
        f"{summary}, and may be a code for a missing value. Such cells are kept, but not learned from. To fill "
        f"them, pass missing_values={values}. If they are real, pass keep={values}.",
        stacklevel=4,
    )


def _find_outermost_codes(tails: Tails, protected_values: Sequence[Key], is_nominal: bool) -> _CodeGroup | None:
    """Find the largest group of codes in the lower tail, or else in the upper tail."""
    is_date = tails.values.dtype.kind == "M"
    protected_mask = match_values(tails.values, protected_values)
    for is_upper in (False, True):
        inward = slice(None, None, -1 if is_upper else 1)
        ordered = tails[inward]
        code_form_mask = has_code_form(ordered.values)
        if is_date:
            eligible_mask = code_form_mask
        elif is_upper:
            eligible_mask = (ordered.values > 0) & code_form_mask
        else:
            eligible_mask = (ordered.values < 0) & (code_form_mask | (ordered.values % 1 == 0))
        leading_count = int(np.cumprod(eligible_mask & ~protected_mask[inward]).sum())

        for code_count in range(min(leading_count, _MAX_CODE_COUNT, len(ordered.values) - 1), 0, -1):
            candidates, remainder = ordered[:code_count], ordered[code_count:]
            if is_date:
                are_codes = _are_date_codes(candidates, remainder)
            else:
                are_codes = _are_numeric_codes(candidates, remainder, bool(code_form_mask[:code_count].all()))
            if are_codes and (not is_nominal or _is_far_from_rating_scale(candidates.values[-1], remainder.values)):
                return _CodeGroup(candidates, remainder[inward], may_be_real=is_date or is_nominal or is_upper)
    return None


def _are_date_codes(candidates: Tails, remainder: Tails) -> bool:
    """Return whether the dates in `candidates` are codes. Both arguments are ordered from one extreme inward."""
    split = _Split.from_tails(candidates, remainder)
    if split.distance > _EXTREME_DATE_DISTANCE:
        return True
    if _resemble_codes(np.append(candidates.values, remainder.values)):
        return False
    if split.distance > max(split.regular_range, _WIDE_DATE_DISTANCE):
        return True
    return split.is_significant and split.exceeds_relative_distance(_MODERATE_RELATIVE_DISTANCE)


def _are_numeric_codes(candidates: Tails, remainder: Tails, have_code_form: bool) -> bool:
    """Return whether the numbers in `candidates` are codes. Both tails are ordered from one extreme inward."""
    split = _Split.from_tails(candidates, remainder)
    are_positive = split.candidates[0] > 0
    if are_positive and _resemble_codes(split.regular_values[:_RESEMBLANCE_SAMPLE_SIZE]):
        return split.exceeds_relative_distance(_EXTREME_RELATIVE_DISTANCE)

    are_large_codes = have_code_form and split.min_magnitude >= _MIN_LARGE_CODE
    if are_large_codes and split.distance > max(split.regular_range, _MIN_DISTANCE_TO_CODE_RATIO * split.min_magnitude):
        has_duplicates = split.cell_count > len(split.candidates)
        is_distant = split.regular_range > 0 and split.exceeds_relative_distance(_WIDE_RELATIVE_DISTANCE)
        return has_duplicates or is_distant or split.min_magnitude >= _MIN_UNAMBIGUOUS_CODE
    if are_positive:
        return _are_positive_codes(split)
    return _are_negative_codes(split, have_code_form)


def _are_positive_codes(split: _Split) -> bool:
    """Test candidates in the upper tail whose magnitude alone is not conclusive."""
    if not split.is_significant:
        return False
    if split.min_magnitude < _MIN_TWO_DIGIT_CODE:
        # 7, 8 and 9 are codes only above a rating scale that starts from 0 or 1 and omits no value.
        ratings = split.regular_values
        is_consecutive = ratings[-1] in (0, 1) and split.regular_range == len(ratings) - 1
        return split.candidates[0] == _RATING_CODE and is_consecutive and _is_rating_scale(ratings)
    if split.exceeds_relative_distance(_MODERATE_RELATIVE_DISTANCE):
        return True
    is_highly_significant = split.expected_count >= _MIN_NARROW_EXPECTED_COUNT
    return is_highly_significant and split.distance > split.regular_range / _MAX_RANGE_TO_DISTANCE_RATIO


def _are_negative_codes(split: _Split, have_code_form: bool) -> bool:
    """Test candidates in the lower tail whose magnitude alone is not conclusive."""
    candidates, regular_values = split.candidates, split.regular_values
    if not split.is_repeated or len(regular_values) < 2:
        return False
    if len(candidates) > 1 and not (has_code_form(candidates) | (candidates > -_MIN_TWO_DIGIT_CODE)).all():
        return False  # In a group, each code has a conventional form or a single digit.

    is_long_scale = len(regular_values) >= _MIN_LONG_SCALE_VALUE_COUNT
    is_distant = split.distance > split.regular_range
    if regular_values[0] < 0:  # Negative values are regular in this column.
        if have_code_form and split.min_magnitude >= _MIN_LARGE_CODE:
            return split.is_significant
        return is_distant and is_long_scale and split.min_magnitude > _MAX_SMALL_NEGATIVE_MAGNITUDE
    if regular_values[-1] >= _MIN_AMOUNT_TO_CODE_RATIO * abs(candidates[0]):
        return _are_codes_below_amounts(split)

    are_small_measurements = set(candidates) <= _SMALL_NEGATIVE_VALUES
    extend_short_scale = not (is_long_scale or have_code_form or split.min_magnitude == 1)
    is_symmetric_scale = -candidates[0] == regular_values[-1]
    if are_small_measurements or extend_short_scale or is_symmetric_scale:
        return False
    return split.is_significant or _is_minus_one_frequent(split) or (have_code_form and is_distant)


def _are_codes_below_amounts(split: _Split) -> bool:
    """Test negative candidates in a column of large nonnegative amounts."""
    if split.cell_count < _MIN_NEGATIVE_CODE_COUNT:
        return False
    if split.is_significant or (split.candidates[0] == -1 and split.cell_count >= _MIN_MINUS_ONE_COUNT):
        return True
    # Real negative amounts would be no denser than the smallest positive ones.
    candidate_density = split.cell_count / abs(split.candidates[0])
    cells_per_value = split.regular_counts[1:_SPACING_SAMPLE_SIZE].mean()
    return candidate_density > _MIN_DENSITY_RATIO * cells_per_value / split.spacing


def _is_minus_one_frequent(split: _Split) -> bool:
    """Return whether the candidate is -1, and is too frequent to continue the nonnegative values above it."""
    if split.candidates[0] != -1 or split.regular_values[-1] < _MIN_MINUS_ONE_SCALE_MAXIMUM:
        return False
    neighbor_count = split.regular_counts[:_FREQUENCY_SAMPLE_SIZE].max()
    return split.cell_count >= max(_MIN_MINUS_ONE_COUNT, _MIN_MINUS_ONE_FREQUENCY_RATIO * neighbor_count)


def _resemble_codes(values: Array) -> bool:
    """Return whether regular `values` look like codes too: prices that end in 9, or years stored as 1 January."""
    if values.dtype.kind == "M":
        match_count = int(np.count_nonzero(has_code_form(values)))
    else:
        match_count = sum(f"{value:.10g}".endswith("9") for value in values)
    return len(values) >= _MIN_RESEMBLANCE_VALUE_COUNT and match_count > _MIN_RESEMBLANCE_FRACTION * len(values)


def _is_rating_scale(values: Array) -> bool:
    return values.dtype.kind == "f" and bool(np.isin(values, _RATING_VALUES).all())


def _is_far_from_rating_scale(value: Any, regular_values: Array) -> bool:
    """Return whether `regular_values` form a rating scale that is too far from `value` for it to be a real cap."""
    low, high = _NEAR_RATING_RANGE
    return _is_rating_scale(regular_values) and not low < value < high


def _to_floats(values: Array) -> Array:
    """Convert dates to microseconds. Numeric tails are floats already."""
    return values.astype(np.int64).astype(float) if values.dtype.kind == "M" else values

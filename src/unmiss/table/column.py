"""The fitted description of one column, which encodes its cells as model input and decodes predictions."""

import datetime as dt
from dataclasses import field, replace
from decimal import Decimal
from enum import StrEnum
from functools import cached_property
from typing import Any, get_args

import numpy as np

from unmiss.arrays import Array
from unmiss.errors import InputError
from unmiss.stored import STORED, require, stored
from unmiss.table.cells import Cells, Key, extract_number, format_like, to_key
from unmiss.table.censoring import Censoring, parse_limits
from unmiss.table.code_values import MICROSECONDS_PER_CENTURY, avoid_ranges, code_to_key, has_code_form, match_values
from unmiss.table.frames.base import Dtype
from unmiss.table.kinds import LABEL_KINDS, MAX_EXACT_FLOAT, Kind, Source
from unmiss.table.spelling import KnownLabels
from unmiss.table.text_format import TextFormat

MICROSECONDS_PER_DAY = 86_400_000_000
_MICROSECONDS_PER_SECOND = 1e6
_KINDS = get_args(Kind)
# An instance of each type that `Column.format_example` can name.
EXAMPLE_BY_TYPE_NAME = {"date": dt.date.min, "time": dt.time.min, "Decimal": Decimal(0)}
_ROUNDING_MARGIN = 0.499  # encoded units
_CENSORED_FILL_PRECISION = 3  # significant digits

# The minimum distance between the fitted range and a new missing-value code.
_MIN_NUMBER_CODE_DISTANCE = 50  # column units
_MIN_DATE_CODE_DISTANCE = MICROSECONDS_PER_CENTURY / 4  # microseconds
# In a non-negative column, a value below this can be a code at any distance.
_NEGATIVE_CODE_THRESHOLD = -6  # column units


class SkipReason(StrEnum):
    """Why a column is not imputed. Model files store the member names, so the values may change."""

    EXCLUDED = "excluded"
    NOT_SELECTED = "not selected"
    MOSTLY_EMPTY = "mostly empty, may not apply"
    FLAG = "one value or blank, may not apply"
    IDENTIFIER = "identifier"
    TEXT = "free text"
    EMPTY = "empty column"
    FORMATTED_VALUES = "numbers or dates held as text"
    GROUP = "names the group"
    TIME = "orders the rows"
    PARTITION_KEY = "names a subfolder"


STORED["reason"] = SkipReason
NOT_APPLICABLE_REASONS = (SkipReason.MOSTLY_EMPTY, SkipReason.FLAG)


@stored("condition")
class Condition:
    """Select the rows in which the column at `column_index` has one of `values`.

    Group keys are never stored, so `values` is empty if that column is a group key. The condition then selects the
    groups in which the column that has this condition is missing throughout.
    """

    column_index: int
    values: list[Key]

    def __str__(self) -> str:
        return " or ".join(map(str, self.values)) or "a group without such values"


@stored("column")
class Column:
    """The fitted parameters of one column.

    The encoded value of a label is its index in `labels`. For a numeric column (which includes dates and times),
    `value = origin + resolution * encoded_value` and `encoded_value = center + scale * score`.

    Attributes
    ----------
    name, kind
        The column's name and its inferred or declared kind.
    dtype
        The dtype at fit, which is restored when a column that is entirely missing is filled.
    na_values
        Further values that are read as missing.
    labels
        The levels of a boolean or categorical column, most frequent first.
    origin, resolution
        The offset and unit of the encoding, in microseconds for dates and times. They are integers, so that large
        values lose no digits.
    center, scale
        The mean and standard deviation of the encoded values.
    low, high
        The bounds of a fill, as encoded values.
    allowed_values
        If not empty, the sorted encoded values to which fills are restricted.
    varies
        Whether the column is non-constant, and therefore a feature of the model.
    skip_reason
        Why the column is not imputed, or None if it is.
    skip_condition
        The rows to which the column does not apply. Their cells stay missing.
    has_unparsed_values
        Whether the numbers are mixed with text, which is neither learned from nor replaced.
    format_example
        For numeric values stored as labels: a label with zeros for its digits, or the name of the labels' type.
    decimals
        The number of decimal places of such labels.
    text_format
        The format of the column in the file that it was read from.
    suspected_codes
        The values suspected of meaning "missing", or None if the fit did not search for any.
    has_user_bounds
        Whether the user specified `low` or `high`.
    where
        An SQL condition for the rows to which the column applies. The cells of other rows stay missing.
    max_indicator_count
        The maximum number of indicator columns under `encode=True`.
    protected_values
        The values that the user declared to be real data.
    censoring
        How to interpret censored cells, if the column has any.
    truncated_bounds
        Whether `low` and `high`, respectively, truncate the distribution of a fill.
    kind_source
        What decided `kind`. It is None in a model file of format 4 or earlier.
    not_done_words
        Those of `na_values`, such as ND, that the other columns showed to be missing values rather than low ones.
    """

    name: Key
    kind: Kind
    dtype: Dtype | None = None
    na_values: list[Key] = field(default_factory=list)
    labels: list[Key] = field(default_factory=list)
    origin: int = 0
    resolution: int = 1
    center: float = 0.0
    scale: float = 1.0
    low: float = 0
    high: float = 0
    allowed_values: list[float] = field(default_factory=list)
    varies: bool = False
    skip_reason: SkipReason | None = None
    skip_condition: Condition | None = None
    has_unparsed_values: bool = False
    format_example: str | None = None
    decimals: int = 0
    text_format: TextFormat | None = None
    suspected_codes: list[Key] | None = None
    has_user_bounds: bool = False
    where: str | None = None
    max_indicator_count: int | None = None
    protected_values: list[Key] = field(default_factory=list)
    censoring: Censoring | None = None
    truncated_bounds: list[bool] = field(default_factory=lambda: [False, False])
    kind_source: Source | None = None
    not_done_words: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        require(self.kind in _KINDS and self.scale > 0 and self.resolution > 0 and self.low <= self.high, "column")
        require(self.has_labels or not self.labels, "labels")

    @property
    def has_labels(self) -> bool:
        return self.kind in LABEL_KINDS

    @property
    def rounding_margin(self) -> float:
        """The maximum distance between an encoded value and the integer that it is rounded to."""
        return 0.0 if self.kind == "number" else _ROUNDING_MARGIN

    @property
    def replaces_limits(self) -> bool:
        """Whether censored cells such as "<0.25" are replaced by fills."""
        return bool(self.censoring and self.censoring.is_replaced)

    @property
    def is_encoded(self) -> bool:
        """Whether the column's observed cells become model input even if it is constant."""
        return self.skip_reason in (None, SkipReason.FLAG)

    @property
    def unit(self) -> float:
        """`resolution` in the units that errors are reported in: days for dates, seconds for times."""
        if self.kind == "date":
            return self.resolution / MICROSECONDS_PER_DAY
        if self.kind == "time":
            return self.resolution / _MICROSECONDS_PER_SECOND
        return float(self.resolution)

    @cached_property
    def _code_by_label(self) -> dict[Key, int]:
        return {label: code for code, label in enumerate(self.labels)}

    @cached_property
    def _known_labels(self) -> KnownLabels:
        return KnownLabels(label for label in self.labels if isinstance(label, str))

    def _find_code(self, label: Key) -> float:
        """Return the code of `label`, whatever its case and spacing, or NaN if it is new."""
        if label not in self._code_by_label and isinstance(label, str):
            label = self._known_labels.find_match(label) or label
        return self._code_by_label.get(label, np.nan)

    def to_identifier(self, reason: SkipReason) -> Column:
        """Return the column as an identifier, without anything that was learned from its values."""
        return Column(self.name, "identifier", na_values=self.na_values, skip_reason=reason)

    def mask_unusable(self, cells: Cells) -> Cells:
        """Mask the cells that a model cannot use: unparsed text, censoring limits and missing-value codes."""
        if self.has_unparsed_values:
            cells = cells.mask_values(cells.get_unparsed_labels())
        elif cells.storage == "label" and self.kind in ("number", "whole"):
            cells = cells.mask_values(list(parse_limits(cells)))
        codes = [*(self.suspected_codes or ()), *self.find_new_codes(cells)]
        if codes and (numeric_cells := cells.to_numeric()):
            return replace(cells, missing_mask=cells.missing_mask | match_values(numeric_cells.values, codes))
        return cells

    def find_new_codes(self, cells: Cells) -> list[Key]:
        """Return the missing-value codes in `cells` that did not occur at fit.

        Each cell is tested independently, so that a row's fill does not depend on other rows.
        """
        if self.suspected_codes is None or not self.varies or self.kind not in ("number", "whole", "date"):
            return []
        numeric_cells = cells.to_numeric()
        expected_dtype_kinds = "M" if self.kind == "date" else "iuf"
        if numeric_cells is None or numeric_cells.values.dtype.kind not in expected_dtype_kinds:
            return []
        low, high = self._plausible_range
        numbers = view_as_numbers(numeric_cells)
        outlier_mask = ~numeric_cells.missing_mask & ((numbers < low) | (numbers > high))
        if not outlier_mask.any():
            return []
        outliers = np.unique(numeric_cells.values[outlier_mask])
        is_known = match_values(outliers, [*self.suspected_codes, *self.protected_values])
        return [code_to_key(value) for value in outliers[has_code_form(outliers) & ~is_known]]

    @cached_property
    def _plausible_range(self) -> tuple[float, float]:
        """The range of decoded values within which no value is a new missing-value code."""
        low = self.origin + self.resolution * self.low
        high = self.origin + self.resolution * self.high
        margin = max(high - low, _MIN_DATE_CODE_DISTANCE if self.kind == "date" else _MIN_NUMBER_CODE_DISTANCE)
        if low >= 0 and self.kind != "date":
            return max(low - margin, _NEGATIVE_CODE_THRESHOLD), high + margin
        return low - margin, high + margin

    def encode(self, cells: Cells) -> Array:
        """Return the encoded values, with NaN for missing or unusable cells and for labels unseen at fit."""
        cells = self.mask_unusable(cells)
        if cells.missing_mask.all():
            return np.full(len(cells.missing_mask), np.nan)
        if self.has_labels and cells.storage != "other":
            cells = cells.to_labels()
            fitted_codes = np.array([self._find_code(to_key(label)) for label in cells.labels], float)
            encoded_values = fitted_codes[cells.values]
        else:
            encoded_values = self._encode_masked_numeric(cells)
        encoded_values[cells.missing_mask] = np.nan
        return encoded_values

    def standardize(self, cells: Cells) -> Array:
        """Encode `cells`, and convert numeric values to standard scores."""
        return self.encode(cells) / self.scale - self.center / self.scale

    def encode_numeric(self, cells: Cells) -> Array:
        """Return the encoded values of a numeric column. They are arbitrary for missing or unusable cells."""
        return self._encode_masked_numeric(self.mask_unusable(cells))

    def _encode_masked_numeric(self, cells: Cells) -> Array:
        numbers = view_as_numbers(require_numeric(self.name, cells, instants=self.kind in ("date", "time")))
        if abs(self.origin) > MAX_EXACT_FLOAT // 2 and numbers.dtype.kind != "f":
            # Subtract as Python integers, because floats would lose digits.
            return (numbers.astype(object) - self.origin).astype(float) / self.resolution
        return (numbers.astype(float) - self.origin) / self.resolution

    def unstandardize(self, scores: Array) -> Array:
        """Convert standard scores to encoded values."""
        return self.center + self.scale * scores

    def round_and_clip(self, encoded_values: Array, low: Array | None = None, high: Array | None = None) -> Array:
        """Return the nearest valid encoded values. `low` and `high` default to the column's bounds.

        Label codes are returned unchanged.
        """
        if self.has_labels:
            return encoded_values
        bounds = self.low if low is None else low, self.high if high is None else high
        clipped = np.clip(encoded_values, *bounds)
        if self.allowed_values:
            allowed_values = np.array(self.allowed_values, float)
            midpoints = (allowed_values[1:] + allowed_values[:-1]) / 2
            return allowed_values[np.searchsorted(midpoints, clipped)]
        if self.kind == "number":
            return np.clip(clipped.round(self.decimals), *bounds) if self.decimals else clipped
        if self.kind == "whole" and self.na_values:
            clipped = self._avoid_na_values(clipped)
        return np.rint(clipped)

    def _avoid_na_values(self, encoded_values: Array) -> Array:
        """Move the values that would round to one of `na_values`, because such a fill would still be missing."""
        number_texts = (extract_number(str(na_value)) for na_value in self.na_values)
        encoded_na_values = [float(text) - self.origin for text in number_texts if text]
        ranges = [(value, value) for value in encoded_na_values if value % 1 == 0 and self.low < value < self.high]
        return avoid_ranges(encoded_values, ranges, 1, self.center)

    def round_into_interval(self, encoded_values: Array, lows: Array, highs: Array) -> Array:
        """Round the fills of censored cells so that they lie strictly between `lows` and `highs`.

        Fractional values may get more decimal places than the column has.
        """
        if self.kind == "whole":
            return _clip_ignoring_nan(encoded_values, np.ceil(lows), np.floor(highs))
        widths = np.where(highs > lows, highs - lows, np.nan)
        magnitudes = _clip_ignoring_nan(np.abs(encoded_values), 1e-200, widths)
        last_digit_exponents = np.floor(np.log10(magnitudes)) - (_CENSORED_FILL_PRECISION - 1)
        spacings = np.minimum(10.0**last_digit_exponents, 10.0**-self.decimals)
        # Use only the multiples of `spacings` that are more than half a spacing inside the interval.
        min_multiples = np.floor(lows / spacings + 1.5)
        max_multiples = np.ceil(highs / spacings - 1.5)
        multiples = _clip_ignoring_nan(np.rint(encoded_values / spacings), min_multiples, max_multiples)
        return _clip_ignoring_nan(multiples / np.rint(1 / spacings), lows, highs)

    def decode(self, encoded_values: Array, cells: Cells) -> Array:
        """Convert rounded `encoded_values` to values of the type that `cells` stores."""
        if self.has_labels:
            label_by_key = {to_key(label): label for label in cells.labels}
            labels = _to_object_array([label_by_key.get(key, key) for key in self.labels])
            return labels[encoded_values.astype(np.intp)]
        values = self.decode_numeric(encoded_values)
        if self.decimals and self.kind == "number" and not self.replaces_limits:
            values = values.round(self.decimals)
        cells = self.mask_unusable(cells)
        if cells.missing_mask.all() and not cells.is_categorical:
            if self.format_example is None:
                return values
            example = EXAMPLE_BY_TYPE_NAME.get(self.format_example, self.format_example)
            return _to_object_array(format_like(example, values))
        if cells.storage == "label":
            example = next(iter(cells.get_used_labels()), None)
            return _to_object_array(format_like(example, values))
        if cells.values.dtype.kind in "iu":
            if values.dtype.kind == "f":
                values = np.rint(values)
            limits = np.iinfo(cells.values.dtype)
            if values.min() < limits.min or values.max() > limits.max:
                raise InputError(f"Column {self.name!r} is {limits.dtype}, too narrow for its fills. Widen its dtype.")
        return values.astype(cells.values.dtype)

    def decode_numeric(self, encoded_values: Array) -> Array:
        """Convert rounded `encoded_values` to numbers or instants."""
        if self.kind == "number":
            return encoded_values
        max_magnitude = abs(self.origin) + self.resolution * max(abs(self.low), abs(self.high))
        if max_magnitude < MAX_EXACT_FLOAT:
            values = self.origin + self.resolution * encoded_values.astype(np.int64)
        else:
            clipped = [min(max(int(value), self.low), self.high) for value in encoded_values]
            values = np.array([self.origin + self.resolution * value for value in clipped], object)
        if self.kind == "whole":
            return values
        return values.astype("M8[us]" if self.kind == "date" else "m8[us]")


def require_numeric(name: Key, cells: Cells, *, instants: bool) -> Cells:
    """Convert `cells` to dates or times if `instants`, and otherwise to finite numbers, or raise `InputError`."""
    numeric_cells = cells.to_numeric()
    if numeric_cells is None or (numeric_cells.storage == "instant") != instants:
        expected = "dates" if instants else "numbers"
        raise InputError(
            f"Column {name!r} should hold {expected}, but has {_format_first_invalid_value(cells, instants)}. "
            "Name it as a missing value, or the column as categorical."
        )
    if numeric_cells.values.dtype.kind == "f":
        infinite_mask = np.isinf(numeric_cells.values) & ~numeric_cells.missing_mask
        if infinite_mask.any():
            raise InputError(
                f"Column {name!r} has infinity, first in row {infinite_mask.argmax()} (counting from 0). "
                "Correct it, or name it as a missing value."
            )
    return numeric_cells


def view_as_numbers(cells: Cells) -> Array:
    """Return the values of numeric `cells`, with instants as integer microseconds."""
    return cells.values.view(np.int64) if cells.storage == "instant" else cells.values


def _format_first_invalid_value(cells: Cells, instants: bool) -> str:
    """Return the `repr` of the first label that `require_numeric` rejects, for its error message."""
    labels = [] if cells.storage == "other" else cells.to_labels().get_used_labels()
    for label in labels:
        parsed = Cells("label", np.zeros(1, np.intp), np.zeros(1, bool), [label]).to_numeric()
        if parsed is None or (parsed.storage == "instant") != instants:
            return repr(label)
    return "other values"


def _clip_ignoring_nan(values: Array, lows: Array | float, highs: Array) -> Array:
    return np.fmin(np.fmax(values, lows), highs)


def _to_object_array(items: list[Any]) -> Array:
    """Return a 1D array even if the items are sequences, which `np.array` would unpack."""
    return np.fromiter(items, object, len(items))

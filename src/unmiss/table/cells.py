"""A representation of one column's data that is independent of the frame library."""

import datetime as dt
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cache
from numbers import Real
from typing import Any, Literal

import numpy as np

from unmiss.arrays import Array
from unmiss.table.na_values import FOOTNOTE_FLAG_PATTERN, NA_VALUES

Key = str | int | float | bool

# The lookahead rejects texts such as 2E2, which is the name of a well or a room as often as it is 200.
_NUMBER_PATTERN = re.compile(
    rf"\s*+(?!\d++E\d)([-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?){FOOTNOTE_FLAG_PATTERN}?\s*", re.ASCII
)
_MAX_NUMBER_LENGTH = 100  # characters
_ISO_DATE_PATTERN = re.compile(
    r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?(?P<offset>Z| UTC| ?[-+]\d\d(:?\d\d)?)?)?", re.ASCII
)
_ISO_DATE_LENGTH = len("YYYY-MM-DD")
_EPOCH = dt.datetime(1970, 1, 1)


@dataclass(frozen=True)
class Cells:
    """The values of a column, and which of them are missing.

    Attributes
    ----------
    storage
        What `values` holds: integers or floats ("number"), indices into `labels` ("label"), `datetime64` or
        `timedelta64` in microseconds ("instant"), or a placeholder for unsupported values such as lists ("other").
    values
        One entry per row. It is arbitrary where `missing_mask` is true.
    missing_mask
        Whether each row is missing.
    labels
        The distinct values, for "label" storage. Some may be unused.
    is_categorical, is_ordered
        Whether the source dtype is categorical, and whether its levels are ordered.
    time_zone
        The name of the time zone of a datetime dtype, whose `values` are in UTC.
    """

    storage: Literal["number", "label", "instant", "other"]
    values: Array
    missing_mask: Array
    labels: list[Any] = field(default_factory=list)
    is_categorical: bool = False
    is_ordered: bool = False
    time_zone: str | None = None

    @classmethod
    def from_array(cls, values: Array, missing_mask: Array | None = None) -> Cells:
        """Read a 1D array of any dtype. NaN, NaT and None are missing, in addition to `missing_mask`."""
        if missing_mask is None:
            missing_mask = np.zeros(len(values), bool)
        dtype_kind = values.dtype.kind
        if dtype_kind in "iu":
            return cls("number", values, missing_mask)
        if dtype_kind == "f":
            return cls("number", values, missing_mask | np.isnan(values))
        if dtype_kind in "mM":
            missing_mask = missing_mask | np.isnat(values)
            try:
                return cls("instant", values.astype(f"{dtype_kind}8[us]"), missing_mask)
            except OverflowError:  # DuckDB exports the date 'infinity' as the largest day number.
                return cls("other", missing_mask, missing_mask)
        if dtype_kind == "b":
            return cls("label", values.astype(np.intp), missing_mask, [False, True])
        return cls.from_objects(values.tolist(), missing_mask)

    @classmethod
    def from_objects(cls, items: Sequence[Any], missing_mask: Array) -> Cells:
        """Read Python objects as labels. None and NaN are missing, in addition to `missing_mask`."""
        missing_mask = missing_mask | np.array([_is_missing(item) for item in items], bool)
        code_by_label: dict[Any, int] = {}
        try:
            codes = [
                0 if is_missing else code_by_label.setdefault(item, len(code_by_label))
                for item, is_missing in zip(items, missing_mask, strict=True)
            ]
        except TypeError:  # An item is unhashable.
            return cls("other", missing_mask, missing_mask)
        return cls("label", np.array(codes, np.intp), missing_mask, list(code_by_label))

    @property
    def observed_values(self) -> Array:
        return self.values[~self.missing_mask]

    def mask_values(self, na_values: Sequence[Key]) -> Cells:
        """Return a copy in which the cells that equal one of `na_values` are missing."""
        if not na_values or self.storage == "other":
            return self
        if self.storage == "number":
            match_mask = np.zeros(len(self.values), bool)
            for number in map(_parse_number, na_values):
                if number is not None:
                    match_mask |= self.values == number
        else:
            label_cells = self.to_labels()
            na_keys = {*na_values, *map(str, na_values)}
            na_codes = [code for code, label in enumerate(label_cells.labels) if to_key(label) in na_keys]
            match_mask = np.isin(label_cells.values, na_codes)
        return replace(self, missing_mask=self.missing_mask | match_mask)

    def to_labels(self) -> Cells:
        """Convert numbers or instants to "label" storage, with one label per distinct value."""
        if self.storage in ("label", "other"):
            return self
        distinct_values, observed_codes = np.unique(self.observed_values, return_inverse=True)
        codes = np.zeros(len(self.values), np.intp)
        codes[~self.missing_mask] = observed_codes
        return Cells("label", codes, self.missing_mask, distinct_values.tolist())

    def count_levels(self) -> Array:
        """Return the number of observed cells for each of `labels`."""
        return np.bincount(self.observed_values, minlength=len(self.labels))

    def get_used_labels(self) -> list[Any]:
        """Return the labels that occur in an observed cell."""
        return [self.labels[code] for code in np.flatnonzero(self.count_levels())]

    def get_unparsed_labels(self) -> list[str]:
        """Return the string labels that do not parse as numbers."""
        return [label for label in self.labels if isinstance(label, str) and extract_number(label) is None]

    def get_na_labels(self) -> list[str]:
        """Return the labels that would mean "missing" in a column of numbers or dates."""
        if self.is_categorical:
            return []
        return [label for label in self.labels if isinstance(label, str) and label.strip() in NA_VALUES]

    def to_numeric(self) -> Cells | None:
        """Convert to "number" or "instant" storage. Return None unless all used labels parse as the same type."""
        if self.storage == "other":
            return None
        if self.storage != "label":
            return self
        used_codes = np.flatnonzero(self.count_levels())
        for parse, dtype in ((_parse_number, None), (_parse_date, "M8[us]"), (_parse_time, "m8[us]")):
            parsed_labels = _parse_all(parse, (self.labels[code] for code in used_codes))
            if parsed_labels is not None:
                used_values = np.array(parsed_labels, dtype)
                value_by_code = np.zeros(max(len(self.labels), 1), used_values.dtype)
                value_by_code[used_codes] = used_values
                return Cells("instant" if dtype else "number", value_by_code[self.values], self.missing_mask)
        return None


def to_key(item: Any) -> Key:
    """Convert a column name or label to a JSON scalar, so that it still matches after saving and loading."""
    if isinstance(item, np.generic):
        item = item.item()
    return item if type(item) in (str, int, float, bool) else str(item)


def format_like(example: Any, values: Array) -> list[Any]:
    """Convert numbers or instants to objects of the type of `example`, for a column that stores them as labels."""
    items = values.tolist()
    if isinstance(example, str):
        if values.dtype.kind == "M":
            match = _ISO_DATE_PATTERN.fullmatch(example)
            suffix = (match and match["offset"]) or ""
            separator, length = example[_ISO_DATE_LENGTH : _ISO_DATE_LENGTH + 1] or "T", len(example) - len(suffix)
            offset = _parse_utc_offset(suffix)
            texts = ((item + offset).isoformat(separator, "microseconds") for item in items)
            return [text.ljust(length, "0")[:length] + suffix for text in texts]
        return [str(item) for item in items]
    if isinstance(example, Decimal):
        return [Decimal(str(item)) for item in items]
    if isinstance(example, dt.datetime):
        if example.tzinfo:
            return [item.replace(tzinfo=dt.UTC).astimezone(example.tzinfo) for item in items]
        return items
    if isinstance(example, dt.date):
        return [item.date() for item in items]
    if isinstance(example, dt.time):
        return [(_EPOCH + item).time() for item in items]
    return items


def extract_number(text: str) -> str | None:
    """Return the number in `text` without whitespace or a footnote flag, or None if `text` is not a number."""
    if len(text) > _MAX_NUMBER_LENGTH:
        return None
    match = _NUMBER_PATTERN.fullmatch(text)
    return match[1] if match else None


def _is_missing(item: Any) -> bool:
    # pd.NA and pd.NaT are matched by type name, because pandas is optional.
    if item is None or type(item).__name__ in ("NAType", "NaTType"):
        return True
    return isinstance(item, float | np.floating | Decimal) and item != item


def _parse_all(parse: Callable[[Any], Any], labels: Iterable[Any]) -> list[Any] | None:
    """Apply `parse` to each of `labels`. Return None as soon as it returns None."""
    values = []
    for label in labels:
        if (value := parse(label)) is None:
            return None
        values.append(value)
    return values


def _parse_number(item: Any) -> int | float | None:
    if isinstance(item, str):
        text = extract_number(item)
        if text is None:
            return None
        return int(text) if text.lstrip("+-").isdigit() else float(text)
    if isinstance(item, int | np.integer):
        return int(item)
    return float(item) if isinstance(item, Real | Decimal) else None


def _parse_date(item: Any) -> np.datetime64 | None:
    """Parse a date, a datetime or an ISO 8601 string. An aware datetime is converted to UTC."""
    if isinstance(item, dt.datetime) and item.tzinfo:
        item = item.astimezone(dt.UTC).replace(tzinfo=None)
    if isinstance(item, dt.date):
        return np.datetime64(item, "us")
    if not (isinstance(item, str) and (match := _ISO_DATE_PATTERN.fullmatch(item))):
        return None
    try:
        if suffix := match["offset"]:
            return np.datetime64(item.removesuffix(suffix), "us") - np.timedelta64(_parse_utc_offset(suffix))
        return np.datetime64(item, "us")
    except ValueError:
        return None


@cache
def _parse_utc_offset(suffix: str) -> dt.timedelta:
    """Parse the `suffix` of an ISO 8601 string, such as +05:30. One without digits, such as Z, is 0."""
    digits = re.sub(r"\D", "", suffix).ljust(4, "0")
    return dt.timedelta(hours=int(digits[:2]), minutes=int(digits[2:])) * (-1 if "-" in suffix else 1)


def _parse_time(item: Any) -> dt.timedelta | None:
    """Parse a duration, or a time of day as the duration since midnight."""
    if isinstance(item, dt.time):
        return dt.datetime.combine(_EPOCH, item, tzinfo=None) - _EPOCH
    return item if isinstance(item, dt.timedelta) else None

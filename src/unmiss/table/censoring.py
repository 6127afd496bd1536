"""Censored values: cells such as <0.25, >1000 and <LOD, whose value is known only to lie in an interval."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from unmiss.arrays import Array
from unmiss.stored import require, shaped, stored
from unmiss.table.cells import Cells, Key, extract_number
from unmiss.table.na_values import ABOVE_WORD, BELOW_SIGNS, BELOW_WORD, LIMIT_SIGN

_MAX_LIMIT_LENGTH = 40  # characters after the sign
_LIMIT_PATTERN = re.compile(
    rf"\s*+(?:(?P<below>{BELOW_WORD})|{ABOVE_WORD}|(?P<sign>{LIMIT_SIGN})\s*+(?P<number>.{{1,{_MAX_LIMIT_LENGTH}}}))\s*"
)
_STRICT_SIGNS = ("<", ">", "\uff1c", "\uff1e")
_THOUSANDS_PATTERN = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
_DECIMAL_COMMA_PATTERN = re.compile(r"\s*-?\d+,\d+\s*")
_MAX_EXPONENT = 700  # exp overflows float64 above about 709


class Limit(NamedTuple):
    """A parsed censored cell. `value` is None for a word such as "ND", which does not state the limit."""

    is_below: bool
    value: float | None
    is_strict: bool


@stored("censoring")
class Censoring:
    """How to interpret the censored cells of a column.

    Attributes
    ----------
    min_observed, max_observed
        The limits that a word such as "ND" or "TNTC" implies.
    floor
        The lower bound of all values: 0 or -inf.
    stated_count
        The number of cells that stated a limit at fit.
    is_replaced
        Whether those cells are replaced by fills.
    includes_missing
        Whether the user's bounds exclude most observed values. Missing cells are then censored to those bounds.
    is_ambiguous
        Whether a word such as "ND" may still mean "not done": neither the user nor the other columns have decided it.
    """

    min_observed: float
    max_observed: float
    floor: float
    stated_count: int
    is_replaced: bool = False
    includes_missing: bool = False
    is_ambiguous: bool = True

    def get_intervals(self, cells: Cells, protected_values: Sequence[Key], whole: bool) -> Array:
        """Return the (2, rows) lower and upper bounds of `cells`, with NaN where a cell states no limit.

        If `whole`, the values are integers, and each limit is moved to halfway between two of them.
        """
        limits = parse_limits(cells, protected_values)
        if not limits:
            return np.full((2, len(cells.missing_mask)), np.nan)
        bounds_by_code = np.full((2, len(cells.labels)), np.nan)
        for code, label in enumerate(cells.labels):
            if limit := limits.get(label):
                bounds_by_code[:, code] = self._compute_interval(limit, whole)
        return np.where(cells.missing_mask, np.nan, bounds_by_code[:, cells.values])

    def _compute_interval(self, limit: Limit, whole: bool) -> tuple[float, float]:
        bound = limit.value
        if bound is None:
            bound = self.min_observed if limit.is_below else self.max_observed
        if whole:  # <5 and >=5 split the integers at 4.5, and <=5 and >5 at 5.5.
            bound += -0.5 if limit.is_below == limit.is_strict else 0.5
        if not limit.is_below:
            return bound, np.inf
        if bound > self.floor:
            return self.floor, bound
        return -np.inf, bound


def parse_limit(label: Any) -> Limit | None:
    """Parse a label such as "<0.25" or "ND". Return None if it is not a censored value."""
    if not isinstance(label, str) or not (match := _LIMIT_PATTERN.fullmatch(label)):
        return None
    sign = match["sign"]
    if not sign:
        return Limit(is_below=bool(match["below"]), value=None, is_strict=True)
    text = match["number"].strip()
    comma_replacement = "" if _THOUSANDS_PATTERN.fullmatch(text) else "."
    number_text = extract_number(text.replace(",", comma_replacement))
    if number_text is None or not np.isfinite(float(number_text)):
        return None
    return Limit(is_below=sign[0] in BELOW_SIGNS, value=float(number_text), is_strict=sign in _STRICT_SIGNS)


def parse_limits(cells: Cells, protected_values: Sequence[Key] = ()) -> dict[str, Limit]:
    """Return the limits that `cells` state, by label. The user has declared `protected_values` not to be limits."""
    if cells.storage != "label" or cells.is_categorical:
        return {}
    return {
        label: limit
        for label in cells.get_used_labels()
        if (limit := parse_limit(label)) and label not in protected_values
    }


def normalize_commas(cells: Cells) -> Cells:
    """Rewrite labels such as 0,31 or 1,200 as 0.31 or 1200.

    The readers of frame libraries leave such numbers as text in a column that contains a limit.
    """
    texts = [label for label in cells.labels if isinstance(label, str) and "," in label and not parse_limit(label)]
    if all(map(_THOUSANDS_PATTERN.fullmatch, texts)):
        replacements = {text: text.replace(",", "") for text in texts}
    else:
        replacements = {text: text.replace(",", ".") for text in texts if _DECIMAL_COMMA_PATTERN.fullmatch(text)}
    if not replacements:
        return cells
    return replace(cells, labels=[replacements.get(label, label) for label in cells.labels])


def has_decimal_commas(cells: Cells) -> bool:
    """Return whether a label is a number with a comma that cannot be a thousands separator."""
    return any(
        isinstance(label, str) and _DECIMAL_COMMA_PATTERN.fullmatch(label) and not _THOUSANDS_PATTERN.fullmatch(label)
        for label in cells.labels
    )


@stored("soft-limit")
class SoftLimit:
    """A block of columns in which low values are more likely to be missing.

    Attributes
    ----------
    column_indices
        The columns of the block.
    features_in_rows
        Whether the rows are features and the columns are samples, rather than the reverse.
    is_multiplicative
        Whether the noise has constant variance on the log scale.
    missing_rates
        The fraction of missing cells in the weakest tenth of the features, and in the stronger half. It is empty
        if `is_per_feature`.
    is_per_feature
        Whether each feature has a hard limit of its own, rather than all sharing one dropout curve.
    """

    column_indices: Array
    features_in_rows: bool
    is_multiplicative: bool
    missing_rates: list[float]
    is_per_feature: bool = False

    def __post_init__(self) -> None:
        require(shaped(self.column_indices, np.int64, None), "soft limit")
        require(len(self.missing_rates) == (0 if self.is_per_feature else 2), "soft limit")

    def to_model_scale(self, values: Array) -> Array:
        """Convert `values` to the scale of constant noise variance. Zero means "not detected", and becomes NaN."""
        if self.is_multiplicative:
            return np.log(np.where(values > 0, values, np.nan))
        return np.where(values == 0, np.nan, values)

    def from_model_scale(self, model_values: Array) -> Array:
        """Invert `to_model_scale`."""
        if self.is_multiplicative:
            return np.exp(np.minimum(model_values, _MAX_EXPONENT))
        return model_values

"""Decide whether `NA`, `N/A` and a dash are missing-value markers or values, from the file and from their column."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from shlex import quote

import polars as pl

from unmiss.errors import InputError, listing
from unmiss.files.parsing.column_batches import ColumnBatch, for_batches, without
from unmiss.files.parsing.na_values import Markers
from unmiss.files.parsing.numbers import CURRENCY, Numbers
from unmiss.files.parsing.profile import ColumnProfile, LabelCounts, Profiler, parse_remaining, read_quickly
from unmiss.files.source import Chunk
from unmiss.table.na_values import AMBIGUOUS_LABELS, DASHES, NA_VALUES, UNIVERSAL_NA_VALUES, is_zero_plausible

# No statistic tells the region NA beside EU from a missing state beside NY, so these two patterns are knowledge.
_REGION = re.compile(r"EU[RWN]?|EMEA|AP(?:AC|J)?|LA(?:TAM|C)|MEN?A|ANZ|ROW|AS(?:IA)?|AFR?|SEA|SA|OCE?")
_ANSWER = re.compile(r"yes|no|y|n|pass|fail|never|always|good|poor|.*(?:agree|satisfied)", re.I)
# A currency, a negative amount in brackets, or the padded dash that Excel's accounting format exports.
_ACCOUNTING = rf'{CURRENCY}|\(|^"? -   "?$'
_NOT_APPLICABLE = AMBIGUOUS_LABELS - {"NA"}
_MAX_RATING = 10
_MIN_ANSWER_COUNT = 5  # of N/A among ratings. Fewer may have been typed for a missing value.
_MIN_COUNTRY_COUNT = 70  # two-letter codes. There are fewer states and provinces, and Namibia's code is NA.


class Verdict(Enum):
    MISSING = auto()
    MISSING_IF_UNQUOTED = auto()
    VALUE = auto()
    AMBIGUOUS = auto()


@dataclass(frozen=True)
class MarkerUsage:
    """How a file marks missing values. "" stands for an empty cell or a null."""

    typed_fractions: dict[str, float]  # by marker, its largest fraction of any column of numbers, dates or booleans
    label_markers: set[str]  # those among labels that cannot be labels
    unquoted_markers: set[str]
    has_numbers: bool
    row_count: int

    @classmethod
    def from_profiler(cls, profiler: Profiler, column_count: int) -> MarkerUsage:
        profiles = profiler.profiles.values()
        typed = [profile for profile in profiles if profile.observed and not profile.is_text]
        counts = Counter({"": int(profiler.has_typed_nulls)})
        for profile in typed:
            counts |= Counter(
                {text: count for text, count in profile.gaps.items() if text not in profile.markers.named}
            )
        in_labels = {text for profile in profiles if profile.counts for text in profile.counts.gaps}
        return cls(
            {text: count / profiler.n_rows for text, count in counts.items() if count},
            in_labels & UNIVERSAL_NA_VALUES - AMBIGUOUS_LABELS,
            profiler.unquoted_markers,
            any(profile.is_numeric for profile in typed) or len(profiles) < column_count,
            profiler.n_rows,
        )

    def find_other_markers(self, excluded: Collection[str]) -> set[str]:
        return (self.typed_fractions.keys() | self.label_markers).difference(excluded)


def judge_label(marker: str, counts: LabelCounts, usage: MarkerUsage) -> Verdict:
    """Judge one of `AMBIGUOUS_LABELS` in a text column: by quotes, then by the file's markers, then by the labels."""
    # R quotes the label "NA" and never its marker.
    quoted_count = counts.quoted_gaps[marker]
    if marker == "NA" and quoted_count and marker in usage.unquoted_markers:
        return Verdict.VALUE if quoted_count == counts.gaps[marker] else Verdict.MISSING_IF_UNQUOTED
    if not quoted_count and 0 < counts.n_cells == counts.n_quoted:
        return Verdict.MISSING

    is_confirmed = marker in usage.typed_fractions
    other_markers = usage.find_other_markers({"NA"} if marker == "NA" else _NOT_APPLICABLE)
    # A file with several other markers was typed by hand, and has no convention for N/A to depart from.
    has_convention = (usage.has_numbers or bool(other_markers)) if marker == "NA" else len(other_markers) == 1
    if has_convention and not is_confirmed:
        return Verdict.VALUE

    labels = [label for label in counts.labels or () if label not in NA_VALUES]
    expected = min(2 * usage.typed_fractions.get(marker, 0), 1) * usage.row_count
    is_frequent = counts.gaps[marker] > expected + 3 * expected**0.5
    if marker == "NA":
        is_plausible = _are_regions(labels) or (is_confirmed and is_frequent and _is_like_codes(counts, labels))
    else:
        is_plausible = any(map(_ANSWER.fullmatch, labels)) and (is_frequent or bool(other_markers))
    return Verdict.AMBIGUOUS if is_plausible else Verdict.MISSING


def apply_verdict(markers: Markers, marker: str, verdict: Verdict) -> Markers:
    if verdict is Verdict.MISSING:
        return replace(markers, usual=markers.usual | {marker})
    unquoted = markers.unquoted | {marker} if verdict is Verdict.MISSING_IF_UNQUOTED else markers.unquoted
    return replace(markers, usual=markers.usual - {marker}, unquoted=unquoted)


def _are_regions(labels: list[str]) -> bool:
    region_count = sum(bool(_REGION.fullmatch(label)) for label in labels)
    country_count = sum(bool(re.fullmatch("[A-Z]{2}", label)) for label in labels)
    return 2 * region_count >= len(labels) > 0 or country_count >= _MIN_COUNTRY_COUNT


def _is_like_codes(counts: LabelCounts, labels: list[str]) -> bool:
    """Return whether NA has the form of the other labels, and at most twice the frequency of the most frequent."""
    are_codes = all(re.fullmatch("[A-Z]{1,5}", label) for label in labels) and any(len(label) == 2 for label in labels)
    if not are_codes or counts.labels is None or any(map(_ANSWER.fullmatch, labels)):
        return False
    return counts.gaps["NA"] <= 2 * max(counts.labels[label] for label in labels)


@dataclass
class NumericEvidence:
    """What a numeric column shows about its markers. An accounting format writes 0 as a dash."""

    low: float = float("inf")
    high: float = float("-inf")
    has_zero: bool = False
    has_accounting_format: bool = False

    @property
    def is_accounting(self) -> bool:
        return self.has_accounting_format and not self.has_zero

    @property
    def is_rating(self) -> bool:
        return 0 <= self.low <= self.high <= _MAX_RATING

    @property
    def may_be_zero(self) -> bool:
        return self.is_accounting or is_zero_plausible(self.low, self.high)


def collect_evidence(
    columns: Mapping[int, tuple[Numbers, Markers]], chunks: Iterable[Chunk], quoted: bool
) -> dict[int, NumericEvidence]:
    """Read the numeric `columns` again, each with its parser and markers."""
    evidence = {index: NumericEvidence() for index in columns}
    cell, value = pl.col("cell"), pl.col("value")
    is_grouped = (value.abs() >= 1000) & cell.str.contains(r"^\D*\d{1,3}[.,' \xa0]\d{3}")
    summaries = {
        "low": value.min().cast(pl.Float64).fill_null(float("inf")),
        "high": value.max().cast(pl.Float64).fill_null(float("-inf")),
        "has_zero": (value == 0).any(),
        "has_accounting_format": (is_grouped | cell.str.contains(_ACCOUNTING)).any(),
    }

    def add_batch(chunk: Chunk, key: tuple[Numbers, Markers], batch: ColumnBatch) -> None:
        (parser, markers), cells = key, batch.join(chunk.cells)
        values = read_quickly(parser, cells, markers, wrapped=False)
        cells = without(cells, values.is_not_null())  # A plain number shows no format.
        values = parse_remaining(parser, cells, values, markers, quoted)
        for summary in batch.summarize(pl.DataFrame({"cell": cells, "value": values}), **summaries):
            column = evidence[summary["owner"]]
            column.low, column.high = min(column.low, summary["low"]), max(column.high, summary["high"])
            column.has_zero |= summary["has_zero"]
            column.has_accounting_format |= summary["has_accounting_format"]

    for chunk in chunks:
        if chunk.height:
            for_batches(columns.items(), chunk.height, partial(add_batch, chunk))
    return evidence


def find_ambiguous_dashes(
    evidence: dict[int, NumericEvidence], profiles: dict[int, ColumnProfile], usage: MarkerUsage
) -> list[int]:
    """Return the indices of the columns in which a dash may mean 0 as well as a missing value."""
    has_other_marker = bool(usage.find_other_markers(DASHES))
    # A dash among dates, or among numbers far from 0, shows that the file uses it as a marker.
    is_confirmed = any(not column.may_be_zero for column in evidence.values()) or any(
        profile.calendar and not profile.is_text and not DASHES.isdisjoint(profile.gaps)
        for profile in profiles.values()
    )
    if is_confirmed:
        return [index for index, column in evidence.items() if has_other_marker and column.is_accounting]
    return [index for index, column in evidence.items() if has_other_marker or column.is_accounting]


def find_possible_answer(profile: ColumnProfile, usage: MarkerUsage) -> str | None:
    """Return N/A as a numeric column spells it, if it recurs there in a file that has one other marker."""
    markers = sorted(_NOT_APPLICABLE - profile.markers.named)
    marker = max(markers, key=profile.gaps.__getitem__, default=None)
    is_recurring = marker is not None and profile.gaps[marker] >= _MIN_ANSWER_COUNT
    return marker if is_recurring and len(usage.find_other_markers(_NOT_APPLICABLE)) == 1 else None


def make_ambiguity_error(marker: str, names: list[str]) -> InputError:
    meaning = "0" if marker in DASHES else "a label"
    argument = quote(f"{names[0]}={marker}")
    other_columns = ""
    if len(names) > 1:
        other_columns = f" Columns in doubt: {listing(names, 4)}. Without COLUMN=, an option holds for every column."
    return InputError(
        f"In column {names[0]!r}, {marker!r} may mean {meaning} or a missing value. If it is missing, add "
        f"--na {argument}. If it is {meaning}, add --keep {argument}.{other_columns}"
    )

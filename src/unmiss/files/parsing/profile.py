"""Gather what the cells show about each column. Evidence only accumulates, so chunks can come one at a time."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import polars as pl

from unmiss.files.parsing import censored, numbers
from unmiss.files.parsing.column_batches import ColumnBatch, for_batches, replaced, without
from unmiss.files.parsing.datetimes import Calendar, Datetimes, formats_of
from unmiss.files.parsing.formulas import FORMULA_START
from unmiss.files.parsing.na_values import Markers, bare, trimmed
from unmiss.files.parsing.numbers import Numbers
from unmiss.files.source import Chunk
from unmiss.table.na_values import FOOTNOTE_FLAG_PATTERN, NUMERIC_NA_VALUES

MOST_LABELS = 5_000  # A column with more distinct cells is free text.
_PROBE_CELLS = 50_000
_NUMBER = rf"[-+(]?[$€£]?[.,]?[0-9][0-9., ]*(?:[eE][-+]?[0-9]+)?[%)]?{FOOTNOTE_FLAG_PATTERN}?"
_NUMBER_OR_DATE = f"^(?:{_NUMBER}|[0-9]+[-/.][0-9]+[-/.][0-9]+(?:[ T][0-9:.]+)?)$"
_MOST_WORDS = 4

Quick = Numbers | Datetimes


class Form(Enum):
    """How a number is written. `OTHER` is any way that printing its value would not give back."""

    WHOLE = auto()
    POINT_ZERO = auto()
    SHARE = auto()  # a bare number up to 1
    OTHER = auto()


@dataclass
class LabelCounts:
    """A text column's cells, counted."""

    labels: Counter[str] | None = field(default_factory=Counter)  # None for free text
    gaps: Counter[str] = field(default_factory=Counter)  # cells that are or may be markers
    tidy: bool = True  # no cell is padded or quoted
    n_cells: int = 0
    n_numeric: int = 0  # cells that look like a number or a date
    words: Counter[str] = field(default_factory=Counter)  # the first few that do not
    n_quoted: int = 0
    quoted_gaps: Counter[str] = field(default_factory=Counter)


@dataclass
class ColumnProfile:
    """What a column may still be."""

    markers: Markers
    is_text: bool = False
    allow_codes: bool = False  # 007 is a number here
    observed: bool = False
    gaps: Counter[str] = field(default_factory=Counter)
    fits_point: bool = True
    fits_comma: bool = True
    fits_truth: bool = True
    calendar: Calendar | None = None
    has_point: bool = False
    has_comma: bool = False
    has_hundreds: bool = False  # a cell like 950, beside which 1.234 is likely a thousand
    has_exponent: bool = False
    has_well: bool = False  # a cell like 2E2, which may name a well or a room
    has_zero_dash: bool = False
    has_limits: bool = False  # cells like <0.25 or ND
    is_code: bool = False
    wrapped: bool = False  # some values are padded or quoted
    units: set[str] = field(default_factory=set)
    forms: set[Form] = field(default_factory=set)
    first: str = ""
    marked: str = ""  # a cell with a point or a comma
    stray: str | None = None  # the cell that made it text
    counts: LabelCounts | None = None

    @property
    def is_numeric(self) -> bool:
        return self.observed and not self.is_text and (self.fits_point or self.fits_comma)

    def numbers(self, mark: str) -> Numbers:
        return Numbers(mark, whole=not (self.has_exponent or (self.has_point if mark == "." else self.has_comma)))

    def quick(self) -> Quick | None:
        """A fast parser whose successes would tell nothing new, so that only its failures need examining."""
        if self.is_numeric:
            if self.fits_point and self.fits_comma and not self.has_exponent:
                return Numbers(whole=True)
            return self.numbers("." if self.fits_point else ",") if self.fits_point != self.fits_comma else None
        choices = list(self.calendar.choices().values()) if self.calendar else []
        return choices[0] if len(choices) == 1 else None


class Profiler:
    def __init__(self, profiles: dict[int, ColumnProfile], quoted: bool, whole: bool) -> None:
        self.profiles = profiles
        self.quoted = quoted
        self.whole = whole  # The table is in memory, so collecting its texts is no further cost.
        self.has_typed_nulls = False  # in a column that the file's format types
        self.unquoted_markers: set[str] = set()
        self.formula_texts: set[str] = set()  # the cells of delimited text that start like a formula
        self.n_rows = 0

    def add(self, chunk: Chunk) -> None:
        if not chunk.height:
            return
        if not self.n_rows:
            # A look at the first rows picks each column's fast parser for the rest.
            rows = min(max(_PROBE_CELLS // len(chunk.cells), 8), 500)
            if chunk.height > rows:
                self._scan(Chunk([cells.slice(0, rows) for cells in chunk.cells]))
                for profile in self.profiles.values():
                    profile.gaps.clear()
        self._scan(chunk)
        self.has_typed_nulls |= any(
            cells.has_nulls() for index, cells in enumerate(chunk.cells) if index not in self.profiles
        )
        if not self.n_rows:
            self.start_counting()
        self.count(chunk, [position for position, profile in self.profiles.items() if profile.counts])
        self.n_rows += chunk.height

    def start_counting(self) -> list[int]:
        """Begin to count the text columns that are not being counted yet, and return them."""
        late = [position for position, profile in self.profiles.items() if profile.is_text and not profile.counts]
        for position in late:
            self.profiles[position].counts = LabelCounts()
        return late

    def _scan(self, chunk: Chunk) -> None:
        def scan(key: tuple[Quick | None, Markers, bool, bool], batch: ColumnBatch) -> None:
            quick, markers, wrapped, seek_hundreds = key
            cells = batch.join(chunk.cells)
            unread = cells.is_not_null()
            if quick:
                values = read_quickly(quick, cells, markers, wrapped)
                chunk.parsed.update((position, (quick, part)) for position, part in batch.split(values))
                unread &= values.is_null() | values.abs().is_between(100, 999) if seek_hundreds else values.is_null()
            if unread.any():
                self._examine(self._distinct(batch, cells, unread.arg_true()), batch, markers)

        open_columns = {position: profile for position, profile in self.profiles.items() if not profile.is_text}
        for position, profile in open_columns.items():
            if empty := chunk.cells[position].null_count():
                profile.gaps[""] += empty
        keys = (
            (position, (t.quick(), t.markers, t.wrapped, t.fits_point and t.fits_comma and not t.has_hundreds))
            for position, t in open_columns.items()
        )
        for_batches(keys, chunk.height, scan)

    def _distinct(self, batch: ColumnBatch, cells: pl.Series, rows: pl.Series | None = None) -> pl.DataFrame:
        """Each column's distinct cells in these rows, with their bare `text` and their count `n`."""
        frame = (cells if rows is None else cells.gather(rows)).to_frame("cell")
        if len(batch.members) > 1:
            frame = frame.with_columns(batch.owners(rows)).group_by("owner", "cell", maintain_order=True).len("n")
        else:
            repeats = frame["cell"].head(2 * MOST_LABELS).n_unique() <= MOST_LABELS
            frame = frame.group_by("cell", maintain_order=True).len("n") if repeats else frame.with_columns(n=1)
            frame = frame.with_columns(owner=batch.members[0])
        return frame.with_columns(text=bare(frame["cell"], self.quoted).fill_null(""))

    def _examine(self, frame: pl.DataFrame, batch: ColumnBatch, markers: Markers) -> None:
        is_gap = frame["text"].is_in(markers.texts)
        for owner, gap, n in _totals(frame.filter(is_gap)):
            self.profiles[owner].gaps[gap] += n
        if self.quoted:
            self.unquoted_markers.update(frame["text"].filter(is_gap & (frame["cell"] == frame["text"])).unique())
        frame = self._without_limits(frame.filter(~is_gap))
        if frame.is_empty():
            return
        text, fits_point, fits_comma = pl.col("text"), pl.col("fits_point"), pl.col("fits_comma")
        frame = frame.with_columns(**numbers.evidence(text), fits_truth=text.str.contains("^(?i:true|false)$"))
        summaries = {
            **{name: pl.col(name).all() for name in ("fits_point", "fits_comma", "fits_truth")},
            **{
                name: pl.col(name).any()
                for name in (
                    "has_point",
                    "has_comma",
                    "has_hundreds",
                    "has_exponent",
                    "has_well",
                    "has_zero_dash",
                    "is_code",
                )
            },
            "wrapped": (pl.col("cell") != text).any(),
            "first": text.first(),
            "marked": text.filter(pl.col("has_point") | pl.col("has_comma")).first(),
            "no_number": text.filter(~fits_point & ~fits_comma).first(),
            "not_point": text.filter(~fits_point).first(),
            "min_unit": pl.col("unit").filter(pl.col("unit") != "").min(),
            "max_unit": pl.col("unit").max(),
            "with_unit": text.filter(pl.col("unit") != "").last(),
        }
        for found in batch.summarize(frame, **summaries):
            profile = self.profiles[found["owner"]]
            if not profile.observed and found["no_number"] is not None and formats_of(found["first"]):
                profile.calendar = Calendar()
            _absorb(profile, found)
            if profile.calendar:
                profile.fits_point = profile.fits_comma = False
                profile.stray = profile.calendar.add(frame.filter(owner=found["owner"])["text"])
                profile.is_text = profile.stray is not None

    def _without_limits(self, frame: pl.DataFrame) -> pl.DataFrame:
        """The number in a limit is written like its column's others, and a word shows nothing."""
        stated = censored.is_limit(frame["text"])
        if not stated.any():
            return frame
        for owner in frame["owner"].filter(stated).unique():
            self.profiles[owner].has_limits = True
        text = pl.col("text")
        return frame.filter(~text.str.contains(censored.WORD)).with_columns(text.str.replace(censored.SIGN, ""))

    def look_again(self, chunk: Chunk, positions: Iterable[int]) -> None:
        """Gather what only a few columns need: how plainly their numbers are written."""
        for position in positions:
            profile, text = self.profiles[position], bare(chunk.cells[position], self.quoted).drop_nulls()
            text = text.filter(~text.is_in(profile.markers.texts))
            values = text.cast(pl.Float64, strict=False)
            whole, fractional = (
                (text.cast(own, strict=False).cast(pl.String) == text).fill_null(False) for own in (pl.Int64, float)
            )
            profile.forms |= {
                form
                for form, cells in {
                    Form.WHOLE: whole,
                    Form.POINT_ZERO: text.str.ends_with(".0"),
                    Form.SHARE: (values != 0) & (values.abs() <= 1),
                    Form.OTHER: ~whole & ~fractional,
                }.items()
                if cells.any()
            }

    def count(self, chunk: Chunk, positions: Iterable[int]) -> None:
        """Add a chunk to the label counts of these text columns."""

        def count(markers: Markers, batch: ColumnBatch) -> None:
            frame = self._distinct(batch, batch.join(chunk.cells))
            cell, text, n = pl.col("cell"), pl.col("text"), pl.col("n")
            frame = frame.with_columns(
                is_gap=text.is_in([*markers.texts, *NUMERIC_NA_VALUES]), is_numeric=text.str.contains(_NUMBER_OR_DATE)
            )
            is_word = ~pl.col("is_gap") & ~pl.col("is_numeric")
            in_quotes = cell.str.starts_with('"')
            summaries = {
                "tidy": ((cell.str.len_bytes() == text.str.len_bytes()) & (cell != "")).all(),
                "n_cells": n.filter(~pl.col("is_gap")).sum(),
                "n_numeric": n.filter(pl.col("is_numeric")).sum(),
                "words": pl.struct(text, n).filter(is_word).head(_MOST_WORDS).implode(),
                "n_quoted": n.filter(in_quotes & ~pl.col("is_gap")).sum(),
                "n_distinct": pl.len(),
            }
            counted = {member: counts for member in batch.members if (counts := self.profiles[member].counts)}
            for found in batch.summarize(frame, **summaries):
                counts = counted[found["owner"]]
                counts.tidy &= found["tidy"]
                counts.n_cells += found["n_cells"]
                counts.n_numeric += found["n_numeric"]
                for word in found["words"]:
                    if len(counts.words) < _MOST_WORDS or word["text"] in counts.words:
                        counts.words[word["text"]] += word["n"]
                counts.n_quoted += found["n_quoted"]
                if found["n_distinct"] > MOST_LABELS:
                    counts.labels = None
            for owner, raw_cell, gap, total in frame.filter("is_gap").select("owner", cell, text, n).iter_rows():
                counted[owner].gaps[gap] += total
                if self.quoted and '"' in (raw_cell or ""):
                    counted[owner].quoted_gaps[gap] += total
                else:
                    self.unquoted_markers.add(gap)
            labelled = [member for member, counts in counted.items() if counts.labels is not None]
            for owner, label, total in _totals(frame.filter(pl.col("owner").is_in(labelled))):
                counted[owner].labels[label] += total  # type: ignore[index]
            if self.quoted:
                texts = (frame if self.whole else frame.filter(pl.col("owner").is_in(labelled)))["text"]
                self.formula_texts.update(texts.filter(texts.str.contains(FORMULA_START)))
            for counts in counted.values():
                if len(counts.labels or ()) > MOST_LABELS:
                    counts.labels = None

        if chunk.height:
            for_batches(((position, self.profiles[position].markers) for position in positions), chunk.height, count)


def read_quickly(quick: Quick, cells: pl.Series, markers: Markers, wrapped: bool) -> pl.Series:
    """The values of the cells that need no closer look, and nulls for the rest."""
    text = trimmed(cells) if wrapped else cells
    values = quick.quick(text)
    return without(values, text.is_in(list(markers.named))) if markers.named else values


def parse_remaining(parser: Quick, cells: pl.Series, values: pl.Series, markers: Markers, quoted: bool) -> pl.Series:
    """Complete the `values` that `read_quickly` returned for `cells`. Markers stay null."""
    rows = (values.is_null() & cells.is_not_null()).arg_true()
    if not len(rows):
        return values
    text = bare(cells.gather(rows), quoted)
    is_value = ~text.is_in(markers.texts)
    return replaced(values, rows.filter(is_value), parser.parse(text.filter(is_value)))


def _totals(frame: pl.DataFrame) -> list[tuple[int, str, int]]:
    return frame.group_by("owner", "text", maintain_order=True).agg(pl.col("n").sum()).rows()


def _absorb(profile: ColumnProfile, found: dict[str, Any]) -> None:
    profile.observed = True
    profile.first = profile.first or found["first"]
    profile.marked = profile.marked or found["marked"] or ""
    profile.fits_point &= found["fits_point"]
    profile.fits_comma &= found["fits_comma"]
    profile.fits_truth &= found["fits_truth"]
    profile.wrapped |= found["wrapped"]
    profile.has_point |= found["has_point"]
    profile.has_comma |= found["has_comma"]
    profile.has_hundreds |= found["has_hundreds"]
    profile.has_exponent |= found["has_exponent"]
    profile.has_zero_dash |= found["has_zero_dash"]
    profile.has_well |= found["has_well"] and not profile.allow_codes
    profile.is_code |= found["is_code"] and not profile.allow_codes
    profile.units |= {found["min_unit"], found["max_unit"]} - {None, ""}
    if profile.fits_truth or profile.calendar:
        return
    if not (profile.fits_point or profile.fits_comma):
        profile.is_text, profile.stray = (
            True,
            found["no_number"] or found["not_point"] or found["marked"] or profile.first,
        )
    elif len(profile.units) > 1:
        profile.is_text, profile.stray = True, found["with_unit"]
    elif profile.is_code:
        profile.is_text = True

"""Which cells are gaps."""

from dataclasses import dataclass, replace
from functools import cache

import polars as pl

from unmiss.files.options import ReadOptions
from unmiss.table.na_values import DASHES, NUMERIC_NA_VALUES, UNIVERSAL_NA_VALUES

_DOUBTFUL = (UNIVERSAL_NA_VALUES | DASHES | {"NA"}) - {""}


@dataclass(frozen=True)
class Markers:
    """The spellings of a gap in one column."""

    usual: frozenset[str]
    named: frozenset[str] = frozenset()  # by --na
    kept: frozenset[str] = frozenset()  # by --keep
    unquoted: frozenset[str] = frozenset()  # These are labels where they have quotes.

    @property
    def texts(self) -> list[str]:
        return list(self.usual | self.named)

    @property
    def numbers(self) -> list[float]:
        return [number for number in map(_number, self.named) if number is not None]

    def for_text(self, *, na_is_gap: bool) -> Markers:
        return replace(self, usual=(UNIVERSAL_NA_VALUES | {"NA"} if na_is_gap else UNIVERSAL_NA_VALUES) - self.kept)


def column_markers(names: list[str], options: ReadOptions) -> list[Markers]:
    """Each column's markers while it may hold numbers. What is said of one column overrides what is said of all."""

    @cache
    def markers(column: str | None, were_gaps: frozenset[str], were_labels: frozenset[str]) -> Markers:
        na_all, keep_all, na, keep = (
            frozenset(text.strip() for name, text in pairs if name == scope)
            for scope in (None, column)
            for pairs in (options.na, options.keep)
        )
        kept = (keep_all - na) | keep | (were_labels - were_gaps - na_all - na)
        kept_numbers = {_number(text) for text in kept} - {None}
        named = frozenset(text for text in (na_all | na | were_gaps) - kept if _number(text) not in kept_numbers)
        # `--keep NA` is about labels: it should not turn every numeric column that has an NA into text.
        usual = (UNIVERSAL_NA_VALUES - kept) | (
            NUMERIC_NA_VALUES - (kept & DASHES) - (keep if column is not None else frozenset())
        )
        return Markers(usual, named, kept)

    special = {name for name, _ in (*options.na, *options.keep)}
    # Where NA was a label in one column, it is one in every column where it was not a gap.
    shared = {"NA"} if any("NA" in column_format.labels for column_format in options.column_formats) else set()
    return [
        markers(name if name in special else None, before.gaps, before.labels & _DOUBTFUL | shared)
        for name, before in zip(names, options.formats_for(names), strict=True)
    ]


def _number(text: str) -> float | None:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return None


def bare(cells: pl.Series, quoted: bool) -> pl.Series:
    """Cells without their padding and CSV quotes."""
    text = cells.str.strip_chars()
    if quoted and (opens := text.str.starts_with('"')).any():
        inner = text.str.strip_prefix('"').str.strip_suffix('"').str.replace_all('""', '"', literal=True)
        text = inner.str.strip_chars().zip_with(opens & text.str.ends_with('"'), text)
    return text


def trimmed(cells: pl.Series) -> pl.Series:
    """A quick `bare` for numbers and dates, which hold no quotes."""
    return cells.str.strip_chars(' "')


def bare_cell(cell: str) -> str:
    text = cell.strip()
    return text[1:-1].replace('""', '"').strip() if len(text) > 1 and text[0] == text[-1] == '"' else text

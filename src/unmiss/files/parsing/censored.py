"""Numbers among which some cells state a limit: <0.25, < 0,25, >1,000, <LOD."""

from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from unmiss.files.parsing.column_batches import without
from unmiss.files.parsing.numbers import Numbers, NumberStyle
from unmiss.table.na_values import ABOVE_WORD, BELOW_WORD, LIMIT_SIGN

WORD = f"^(?:{BELOW_WORD}|{ABOVE_WORD})$"
SIGN = rf"^{LIMIT_SIGN}\s*"
_FINER = 6  # decimals


def is_limit(text: pl.Series) -> pl.Series:
    return text.str.contains(f"{SIGN}|{WORD}").fill_null(False)


@dataclass(frozen=True)
class CensoredNumbers:
    """The column stays text, since no number can hold a limit, but its numbers are respelled with a plain point."""

    numbers: Numbers

    def parse(self, text: pl.Series) -> pl.Series:
        plain = text.str.extract(f"({SIGN})").fill_null("") + self.numbers.plain(text.str.replace(SIGN, ""))
        return text.zip_with(text.str.contains(WORD), plain)

    def style(self, seen: dict[str, Any]) -> CensoredStyle:
        style = self.numbers.style(seen)
        # Fills come rounded, and one that replaces <0.01 needs more decimals than the column has.
        return CensoredStyle(replace(style, decimals=style.decimals and style.decimals + _FINER))


@dataclass(frozen=True)
class CensoredStyle:
    numbers: NumberStyle

    def spell(self, values: pl.Series) -> pl.Series:
        if values.dtype.is_numeric():
            return self.numbers.spell(values)
        # Where the column is a category, a fill may itself be a limit.
        sizes = values.str.replace(SIGN, "").cast(pl.Float64, strict=False)
        spelled = values.str.extract(f"({SIGN})").fill_null("") + self.numbers.spell(sizes.fill_null(0))
        return spelled.zip_with(sizes.is_not_null(), values)


def numbers_among(cells: pl.Series, values: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The cells that are plain numbers, and those numbers."""
    numbers = values.cast(pl.Float64, strict=False)
    return without(cells, numbers.is_null()), numbers


def rewritten(old: pl.Series, new: pl.Series) -> pl.Series:
    """Which cells are to be written anew: gaps that were filled or made, and limits that were replaced."""
    moved = old.is_null() != new.is_null()
    if old.dtype != pl.String or not (new.dtype == pl.String or new.dtype.is_float()):
        return moved
    changed = (old != new.cast(pl.String)).fill_null(False)
    return moved | (changed & is_limit(old)) if changed.any() else moved

"""Where the cells of a sheet's XML are, and which of them belong to its table."""

import numpy as np
import polars as pl

from unmiss.errors import InputError
from unmiss.files import limits
from unmiss.files.limits import SHEET_COLUMNS

_TOO_WIDE = f"A sheet has cells beyond the limit of {SHEET_COLUMNS:,} columns, so it is not a valid workbook."
_PREFIX = r"(?:[A-Za-z_][\w.-]*:)?"
_STRAY_DISTANCE = 10  # empty rows or columns for each cell that lies beyond them


def column_number(letters: str) -> int:
    return sum((ord(letter) - 64) * 26**place for place, letter in enumerate(reversed(letters.upper()))) - 1


def column_letters(number: int) -> str:
    return (column_letters(number // 26 - 1) if number >= 26 else "") + chr(65 + number % 26)


def _attribute(tags: pl.Expr, name: str, value: str = "[^\"']*") -> pl.Expr:
    return tags.str.extract(rf"""\s{name}=["']({value})""")


def _counted(stated: pl.Expr, counts: pl.Expr) -> pl.Expr:
    """Positions, where one that is not stated follows the one before."""
    steps = counts.cum_sum().cast(pl.Int64)
    return (stated - steps).forward_fill().fill_null(-1) + steps


def scan(xml: str) -> pl.DataFrame:
    """Each cell that has a value or a formula: `row`, `column`, `style`, `type`, `valued`, `formula` and `xml`."""
    # A count is far quicker than the scan. Rows that hold so many cells on average cannot all be within the limit.
    if xml.count("<c") > 2 * SHEET_COLUMNS * (xml.count("<row") + 1):
        raise InputError(_TOO_WIDE)
    body = rf"<{_PREFIX}row\b[^>]*>|<{_PREFIX}c(?:\s[^>]*)?/>|<{_PREFIX}c(?:\s[^>]*)?>(?s:.*?)</{_PREFIX}c>"
    parts = pl.Series("xml", [xml]).str.extract_all(body).explode().drop_nulls().to_frame()
    part, tag, is_row, letters = pl.col("xml"), pl.col("tag"), pl.col("is_row"), pl.col("letters")
    parts = parts.with_columns(tag=part.str.head(part.str.find(">", literal=True)))
    parts = parts.with_columns(
        is_row=tag.str.contains(rf"^<{_PREFIX}row"), place=_attribute(tag, "r").str.to_uppercase()
    )
    digits = pl.col("place").str.strip_chars_start("ABCDEFGHIJKLMNOPQRSTUVWXYZ").cast(pl.Int64) - 1
    parts = parts.with_columns(letters=pl.col("place").str.strip_chars_end("0123456789"), stated=digits)
    if (parts["letters"].str.len_bytes() > 3).any():
        raise InputError(_TOO_WIDE)
    numbers = {own: column_number(own) for own in parts["letters"].drop_nulls().unique()}
    column = pl.when(is_row).then(-1).otherwise(letters.replace_strict(numbers).cast(pl.Int64))
    parts = parts.with_columns(row=_counted(pl.col("stated"), is_row), column=_counted(column, ~is_row))
    if (parts["column"] >= SHEET_COLUMNS).any():
        raise InputError(_TOO_WIDE)
    cells = parts.filter(~is_row).select(
        "row",
        "column",
        "xml",
        style=_attribute(tag, "s").cast(pl.Int64, strict=False).fill_null(0),
        type=_attribute(tag, "t").fill_null("n"),
        valued=part.str.contains(rf"<{_PREFIX}(?:v|t)(?:\s[^>]*[^/])?>[^<]"),
        formula=part.str.contains(rf"<{_PREFIX}f[\s>/]"),
    )
    return cells.filter(pl.col("valued") | pl.col("formula"))


def near(places: np.ndarray) -> np.ndarray:
    """Of the cells at these rows, or columns, which are no strays: few, and far beyond the rest."""
    used, counts = np.unique(places, return_counts=True)
    before = counts.cumsum()[:-1]
    beyond = len(places) - before
    breaks = np.flatnonzero((np.diff(used) - 1 > _STRAY_DISTANCE * beyond) & (beyond < before))
    return places <= used[breaks[0]] if len(breaks) else np.ones(len(places), bool)


def squeezed(places: np.ndarray, most: int) -> np.ndarray:
    """The rows or columns from the first of these to the last, with at most so many of each run of empty ones."""
    used = np.unique(places)
    spaced = used[:-1][np.diff(used) > 1]
    empty = (spaced[:, None] + np.arange(1, most + 1)).ravel()
    return np.union1d(used, empty[empty < used[-1]])


def packed(cells: pl.DataFrame, rows: np.ndarray, columns: np.ndarray) -> str:
    """A sheet of only these rows and columns, moved together, for a reader that would allocate all between them."""
    limits.check_cells(len(rows), len(columns), limits.WORKBOOK_CELLS)
    cells = cells.filter(pl.col("row").is_in(rows.tolist()), pl.col("column").is_in(columns.tolist()))
    letters = pl.Series(map(column_letters, range(len(columns)))).gather(np.searchsorted(columns, cells["column"]))
    numbers = pl.Series(np.searchsorted(rows, cells["row"]) + 1)
    content = pl.col("xml").str.replace("^<[^>]*>", "").str.replace("</[^>]*>$", "")
    xml = pl.format('<c r="{}{}" s="{}" t="{}">{}</c>', pl.lit(letters), pl.lit(numbers), "style", "type", content)
    return f"<worksheet><sheetData><row>{cells.select(xml.str.join()).item()}</row></sheetData></worksheet>"

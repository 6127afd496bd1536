"""Keep text from being run as a formula by the spreadsheet that opens a CSV file."""

import re
from collections.abc import Collection

import polars as pl

FORMULA_START = r"^\s*[-+=@]"
SIGNED_WORD = re.compile(r"[-+][A-Za-z ]+")
_HARMLESS = r"^\s*(?:[-+=@/]+|[-+][$€£]?[0-9.,' ]+(?:[eE][-+]?[0-9]+)?\s?[%€$£]?|[-+](?i:inf))\s*$"


def escape_formulas(text: pl.Series, verbatim: Collection[str] = ()) -> pl.Series:
    """Prefix an apostrophe to what a spreadsheet would compute, except numbers, bare signs and the `verbatim` texts."""
    is_formula = text.str.contains(FORMULA_START)
    if not is_formula.any():
        return text
    is_exempt = text.str.contains(_HARMLESS) | text.is_in(pl.Series(list(verbatim), dtype=pl.String).implode())
    return ("'" + text).zip_with(is_formula & ~is_exempt, text)

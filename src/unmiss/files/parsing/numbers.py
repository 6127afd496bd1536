"""Numbers as people write them: 1,234.5, 1.234,5, $12, 45 %, (3), 007."""

import re
from dataclasses import dataclass
from typing import Any

import polars as pl

from unmiss.files.parsing.column_batches import without

CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽₺₪฿₫₱₦]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|kr|zł|Kč)"
_MEASURE = "(?i:[kmµ]g|[kcmµn]m|m[ls]|lbs?|oz|ft|min|k?hz|k?wh|kw|[kmg]b)"
# A lone letter is a unit only after a space: 5m and 2g may be labels.
_UNIT = rf"(?: ?(?:{CURRENCY}|[%‰]|°[CF]?|{_MEASURE})| [gmlLshVW])"
_LOOKALIKES = {"\u2212": "-", "\u2013": "-", "\xa0": " ", "\u202f": " ", "\u2009": " ", "\u2019": "'"} | {
    chr(ord(character) + 0xFEE0): character for character in "0123456789.,-+%"
}
# An accounting format's 0. A bare dash gets here only if it is not a marker.
ZERO_DASH = rf"^\s*(?:{CURRENCY}\s*)?[-\u2013\u2014]\s*(?:{CURRENCY})?$"
_INFINITY = r"^[-+]?(?i:inf|infinity)$"
_DIGITS = r"[.,]?[0-9](?:[0-9.,' ]*[0-9])?[.,]?(?:[eE][-+]?[0-9]+)?"
_NOISE, _NOISY_LENGTH = r"([.,][0-9]*?)(?:0{6,}|9{6,})[0-9]{1,2}$", 17
_TELLING_ROWS = 2_000
_LONGEST_FIXED = 12  # More decimals than this come from a program that printed floats in full.


def _pattern(mark: str) -> str:
    group = "[,' ]" if mark == "." else "[.' ]"
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+|[1-9][0-9]?(?:,[0-9]{{2}})+,[0-9]{{3}})"
    digits = rf"(?:{whole}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][-+]?[0-9]+)?"
    before, after = f"(?:{CURRENCY} ?)?", f"{_UNIT}?"
    signed = rf"[-+]?{before}{digits}|{before}[-+]{digits}|{before}{digits}-|{before}\({before}{digits}{after}\)"
    return rf"^(?:{signed}){after}$|{_INFINITY}|{ZERO_DASH}"


PATTERNS = {mark: _pattern(mark) for mark in ".,"}


def _plain(text: pl.Expr) -> pl.Expr:
    return text.str.replace_many(_LOOKALIKES)


def evidence(text: pl.Expr) -> dict[str, pl.Expr]:
    """What each cell shows about how its column writes numbers."""
    text = _plain(text)
    return {
        "fits_point": text.str.contains(PATTERNS["."]),
        "fits_comma": text.str.contains(PATTERNS[","]),
        "has_point": text.str.contains(".", literal=True),
        "has_comma": text.str.contains(",", literal=True),
        "has_hundreds": text.str.contains(r"^[^0-9.,]*[0-9]{3}[^0-9.,]*$"),
        "has_exponent": text.str.contains(rf"[0-9.,][eE][-+]?[0-9]|{_INFINITY}"),
        "has_zero_dash": text.str.contains(ZERO_DASH),
        "has_well": text.str.contains("^[0-9]+E[0-9]+$"),
        "is_code": text.str.contains(r"^0[0-9]+$|^\+[0-9]{9,}$|^[^.,]*(?:[0-9][' ]?){19}[^.,]*$|(?:[.,][0-9]{3}){6}"),
        "unit": text.str.replace(_INFINITY, "").str.replace(_DIGITS, "").str.strip_chars("-+() \u2014"),
    }


@dataclass(frozen=True)
class Numbers:
    mark: str = "."
    whole: bool = False
    decimals: int = 0  # those of an earlier file, which new values get even if this one shows fewer
    unit: str = ""  # likewise, for a column that is empty here
    has_zero_dash: bool = False

    def quick(self, cells: pl.Series) -> pl.Series:
        """Parse the cells that are plain numbers. Codes and all else are left null for `parse`."""
        if self.whole:
            values = cells.cast(pl.Int64, strict=False)
            doubtful = (cells.str.starts_with("0") & (cells.str.len_bytes() > 1)) | (values >= 10**18)
            return without(values, doubtful)
        if self.mark == ",":
            cells = without(cells, cells.str.contains(".", literal=True)).str.replace(",", ".", literal=True)
        values = cells.cast(pl.Float64, strict=False)
        # NaN is above every number to polars.
        doubtful = (cells.str.starts_with("0") & (values >= 1)) | (cells == "00") | (values >= 1e18)
        return without(values, doubtful)

    def plain(self, text: pl.Series) -> pl.Series:
        """The same numbers as a program would write them."""
        cell = _plain(pl.first())
        digits = cell.str.extract(_DIGITS, 0).str.replace_all("[,' ]" if self.mark == "." else "[.' ]", "")
        size = digits.str.replace(",", ".", literal=True)
        value = pl.when(cell.str.contains(r"^[^0-9]*[-(]|[0-9.,]-[^0-9]*$")).then("-" + size).otherwise(size)
        if self.has_zero_dash:
            value = pl.when(cell.str.contains(ZERO_DASH)).then(pl.lit("0")).otherwise(value)
        return text.to_frame().select(value.fill_null(cell)).to_series().alias(text.name)

    def parse(self, text: pl.Series) -> pl.Series:
        return self.plain(text).cast(pl.Int64 if self.whole else pl.Float64, strict=False)

    def telling_rows(self, values: pl.Series) -> pl.Series:
        """Rows that show how a long column is written: its first, its extremes, and any that need more decimals."""
        rows = values.is_not_null().arg_true()
        if len(rows) <= 2 * _TELLING_ROWS:
            return rows
        parts = [rows := rows.head(_TELLING_ROWS)]
        parts.append(pl.Series([values.arg_min(), values.arg_max(), values.abs().arg_min()], dtype=rows.dtype))
        if values.dtype.is_float():
            first = values.gather(rows)
            decimals = next((n for n in range(_LONGEST_FIXED) if (first.round(n) == first).all()), _LONGEST_FIXED)
            parts.append((values.round(decimals) != values).arg_true())
        return pl.concat([part.alias("") for part in parts]).drop_nulls()

    def summaries(self, cells: pl.Series) -> dict[str, pl.Expr]:
        """What `style` needs to know of a column's observed `cell`s and `value`s."""
        cell, value = pl.col("cell"), pl.col("value")
        none = pl.when(cell.is_not_null()).then(pl.lit(0, pl.UInt32))
        plain = self.whole or not cells.str.contains("[^-+0-9.,]").any()
        digits = cell
        if (cells.str.len_bytes() >= _NOISY_LENGTH).any():
            # 8.3945900000000009 has five decimals, and the noise of a float.
            noisy = (cell.str.len_bytes() >= _NOISY_LENGTH) & (value.abs() > 0.001)
            digits = pl.when(noisy).then(cell.str.replace(_NOISE, "${1}")).otherwise(cell)
        if self.whole:
            decimals = pl.lit(0)
        elif plain:
            decimals = (digits.str.len_bytes() - digits.str.find(self.mark, literal=True) - 1).fill_null(none)
        else:
            decimals = _plain(digits).str.extract(f"[{self.mark}]([0-9]*)").str.len_bytes().fill_null(none)
        return {
            "min_decimals": decimals.min(),
            "max_decimals": decimals.max(),
            "max_length": cell.str.len_bytes().max(),
            "max_zero": (value == 0).any(),
            "max_exponent": pl.lit(False) if plain else cell.str.contains("[0-9.,][eE][-+]?[0-9]").any(),
            "min_value": value.min(),
            "max_value": value.max(),
            "min_cell": cell.get(value.arg_min(), null_on_oob=True),
            "max_cell": cell.get(value.arg_max(), null_on_oob=True),
        }

    def style(self, seen: dict[str, Any]) -> NumberStyle:
        """How to write a new value so that it looks like those that `seen` summarizes."""
        in_full = self.decimals > _LONGEST_FIXED
        if seen.get("min_cell") is None:
            before, _, after = self.unit.partition("0")
            return NumberStyle(
                self.mark,
                None if in_full else self.decimals or None,
                figures=17 if in_full else 6,
                positive=(before, after),
                negative=("-" + before, after),
            )
        decimals = max(seen["max_decimals"], self.decimals)
        low, high = seen["min_cell"], seen["max_cell"]
        positive = _unsigned(high)
        negative = _surroundings(low) if seen["min_value"] < 0 else ("-" + positive[0].lstrip("+"), positive[1])
        group = re.search(rf"\d([^\d{self.mark}eE])\d{{3}}", f"{high}|||{low}")
        padded = re.match(r"0\d+", low)
        off_grid = any(round(seen[end], decimals) != seen[end] for end in ("min_value", "max_value"))
        free = seen["max_exponent"] or decimals > _LONGEST_FIXED or off_grid
        return NumberStyle(
            mark=self.mark,
            # Every observed value lies on the finest grid that the column uses, so rounding to that grid
            # leaves a seen value as it is and keeps any other inside the observed range.
            decimals=None if free else decimals or None,
            least_decimals=0 if free else seen["min_decimals"],
            figures=17 if in_full else min(seen["max_length"], 17) if free else 6,
            may_vanish=seen["max_zero"],
            group=group[1] if group else "",
            width=len(padded[0]) if padded else 0,
            positive=positive,
            negative=negative,
        )


def unit_of(seen: dict[str, Any]) -> str:
    """The currency sign or unit of the numbers that `seen` summarizes, around a zero; empty if they have none."""
    before, after = _unsigned(seen.get("max_cell") or "")
    return f"{before.lstrip('+')}0{after}" if before.lstrip("+") or after else ""


def _unsigned(cell: str) -> tuple[str, str]:
    before, after = _surroundings(cell)
    return re.sub("[-(\u2212\u2013]", "", before), re.sub("[-)]", "", after)


def _surroundings(cell: str) -> tuple[str, str]:
    found = re.fullmatch(r"(\D*?)[.,]?\d(?:.*\d)?[.,]?(\D*)", cell)
    return (found[1], found[2]) if found else ("-" * cell.startswith("-"), "")


@dataclass(frozen=True)
class NumberStyle:
    mark: str = "."
    decimals: int | None = None  # None rounds fractions to `figures` significant figures instead
    least_decimals: int = 0
    figures: int = 6
    may_vanish: bool = False  # whether a small value may round to zero
    group: str = ""
    width: int = 0
    positive: tuple[str, str] = ("", "")
    negative: tuple[str, str] = ("-", "")

    def spell(self, values: pl.Series) -> pl.Series:
        text = self._digits(values.abs())
        if self.group or self.width:
            whole, rest = text.str.extract(r"^([0-9]*)"), text.str.replace(r"^[0-9]*", "")
            whole = whole.str.zfill(self.width)
            if self.group:
                whole = whole.str.reverse().str.replace_all(r"([0-9]{3})\B", "${1}_").str.reverse()
            text = whole + rest
        if self.mark != ".":
            text = text.str.replace(".", self.mark, literal=True)
        if self.group:
            text = text.str.replace_all("_", self.group, literal=True)
        positive = self.positive[0] + text + self.positive[1] if any(self.positive) else text
        if not (values < 0).any():
            return positive
        below_zero = (values < 0) & (text.str.strip_chars("0.,") != "")
        return (self.negative[0] + text + self.negative[1]).zip_with(below_zero, positive)

    def _digits(self, sizes: pl.Series) -> pl.Series:
        if sizes.dtype.is_integer():
            return sizes.cast(pl.String) + ("." + "0" * self.least_decimals if self.least_decimals else "")
        sizes = sizes.cast(pl.Float64)
        if self.decimals is None:
            return _shortest(sizes, self.figures)
        fixed = sizes.cast(pl.Decimal(38, self.decimals), strict=False)
        text = fixed.cast(pl.String)
        if spare := self.decimals - self.least_decimals:
            text = text.str.replace(f"0{{1,{spare}}}$", "").str.strip_suffix(".")
        # Past 15 figures the cast is inexact.
        if (too_large := sizes >= 10.0 ** (15 - self.decimals)).any():
            text = _shortest(sizes, 17).zip_with(too_large, text)
        if not self.may_vanish and (vanished := ((fixed == 0) & (sizes != 0)).fill_null(False)).any():
            text = _shortest(sizes, 2).zip_with(vanished, text)
        return text


def _shortest(sizes: pl.Series, figures: int) -> pl.Series:
    """Whole numbers as they are, and fractions to so many significant figures."""
    if figures < 15:
        short = pl.Series(
            [size if size >= 10**figures else float(f"{size:.{figures}g}") for size in sizes], dtype=pl.Float64
        )
        sizes = short.zip_with(sizes < 10**figures, sizes.round())
    return sizes.cast(pl.String).str.strip_suffix(".0")

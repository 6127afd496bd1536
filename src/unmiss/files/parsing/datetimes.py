"""Dates and times as people write them."""

import re
from dataclasses import dataclass, field, replace
from datetime import timedelta
from enum import StrEnum
from typing import Any

import polars as pl

from unmiss.files.parsing.column_batches import without


class Order(StrEnum):
    """The ways to read 10.11.12."""

    DAY_FIRST = "day first"
    MONTH_FIRST = "month first"
    CLOCK = "clock"


_MOST_FORMATS = 8
_POSIX_FIRST_YEAR = 1969
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_TIME = re.compile(
    r"(?P<joint>^|T|,? )\d\d?:\d\d(?P<seconds>:\d\d(?P<fraction>\.\d+)?)?(?P<half> ?[AP]M)?"
    r"(?P<zone> ?(?:Z|UTC|[-+]\d\d(?::?\d\d)?))?$",
    re.IGNORECASE | re.ASCII,
)
_DATES = [
    (re.compile(pattern, re.IGNORECASE | re.ASCII), template)
    for pattern, template in (
        (r"\d{4}([-/.])\d\d?\1\d\d?", r"%Y\1%m\1%d"),
        (r"\d{4}年\d\d?月\d\d?日", "%Y年%m月%d日"),
        (r"\d\d?([-/.])\d\d?\1\d{4}", r"%1\1%2\1%Y"),
        (r"\d\d?(/)\d\d?/\d\d", r"%1/%2/%y"),
        (r"\d\d([-.])\d\d\1\d\d", r"%1\1%2\1%y"),
        (rf"\d\d?(\.?[- /]?){_MONTH}([-, /]*)\d{{4}}", r"%d\1%B\2%Y"),
        (rf"\d\d?([- /]){_MONTH}\1\d\d", r"%d\1%B\1%y"),
        (rf"{_MONTH}(\.? )\d\d?(,? )\d{{4}}", r"%B\1%d\2%Y"),
    )
]


def formats_of(text: str) -> dict[Order, str]:
    """The strptime format of a cell under each way of reading it; nothing if it is no date or time."""
    if len(text) > 50:
        return {}
    if re.fullmatch(r"[0-9]\.[0-9]{2}\.[0-9]{2}", text):
        return {Order.CLOCK: "%H.%M.%S"}
    date, time = text, ""
    if found := _TIME.search(text):
        date, half, zone = text[: found.start()], found["half"] or "", found["zone"] or ""
        time = found["joint"] + ("%I:%M" if half else "%H:%M") + ":%S" * bool(found["seconds"])
        time += "%.f" * bool(found["fraction"]) + half[:-2] + "%p" * bool(half)
        time += " " * zone.startswith(" ") + "%#z" * bool(zone)
        if not date:
            return {} if zone else dict.fromkeys((Order.DAY_FIRST, Order.MONTH_FIRST), time)
    for pattern, template in _DATES:
        if found := pattern.fullmatch(date):
            form = found.expand(template) + time
            ways = {
                Order.DAY_FIRST: form.replace("%1", "%d").replace("%2", "%m"),
                Order.MONTH_FIRST: form.replace("%1", "%m").replace("%2", "%d"),
            }
            return ways | {Order.CLOCK: "%H.%M.%S"} if form == "%1.%2.%y" else ways
    return {}


def _dtype(form: str) -> pl.DataType:
    if "%d" not in form:
        return pl.Time()
    return pl.Datetime("us", "UTC" if "%#z" in form else None) if "%M" in form else pl.Date()


def _parse(text: pl.Series, form: str, first_year: int = _POSIX_FIRST_YEAR) -> pl.Series:
    dtype: Any = _dtype(form)
    values = text.str.strptime(dtype, form, strict=False, cache=False)
    if "%y" in form and first_year != _POSIX_FIRST_YEAR:
        years = values.dt.year()
        return values.dt.offset_by(((years - first_year) % 100 + first_year - years).cast(pl.String) + "y")
    # %Y would take the 21 of 03/04/21 for the year 21.
    return without(values, ~values.dt.year().is_between(1000, 9999)) if "%Y" in form else values


@dataclass(frozen=True)
class Datetimes:
    formats: tuple[str, ...]
    first_year: int = _POSIX_FIRST_YEAR  # of the hundred that two digits stand for
    doubtful_century: bool = False

    @property
    def dtype(self) -> pl.DataType:
        return _dtype(self.fullest)

    @property
    def fullest(self) -> str:
        return max(self.formats, key=lambda form: form.count("%"))

    def with_years(self, years: set[int]) -> Datetimes:
        """Read two-digit years as one run, which starts after the longest stretch without any."""
        ordered = sorted(years)
        start = max(ordered, key=lambda year: (year - ordered[ordered.index(year) - 1]) % 100)
        length = max((year - start) % 100 for year in ordered)
        first = start + (2000 if start < 40 and start + length < 70 else 1900)
        if first >= _POSIX_FIRST_YEAR and first + length < 2030:  # Every program agrees on these.
            return self
        return replace(self, first_year=first - (99 - length) // 2, doubtful_century=True)

    def quick(self, cells: pl.Series) -> pl.Series:
        return _parse(cells, self.formats[0], self.first_year).cast(self.dtype)

    def parse(self, text: pl.Series) -> pl.Series:
        return pl.select(
            pl.coalesce(_parse(text, form, self.first_year).cast(self.dtype) for form in self.formats)
        ).to_series()

    def summaries(self, cells: pl.Series) -> dict[str, pl.Expr]:
        cell = pl.col("cell")
        summaries = {"max_unpadded": cell.str.contains(r"^(?:[0-9]+[-/.]|[A-Za-z]+\.? )?[0-9][-/., :]").any()}
        if "%B" in self.fullest:
            summaries["max_long_month"] = cell.str.contains("[A-Za-z]{4}").any()
        if "%.f" in self.fullest:
            summaries["max_fraction"] = cell.str.extract(r":[0-9]{2}\.([0-9]+)").str.len_bytes().max()
        return summaries

    def style(self, seen: dict[str, Any]) -> DatetimeStyle:
        form, offset = self.fullest, timedelta()
        if seen.get("max_unpadded"):
            form = re.sub(r"%([dm])|^%([HI])", r"%-\1\2", form)
        if not seen.get("max_long_month"):
            form = form.replace("%B", "%b")
        form = form.replace("%.f", "%.3f" if (seen.get("max_fraction") or 0) <= 3 else "%.6f")
        if "%#z" in form:
            zone = re.search(r"([-+])(\d\d):?(\d\d)?$|Z$|UTC$|$", seen.get("first", "").strip(' "'), re.IGNORECASE)
            assert zone
            form = form.replace("%#z", zone[0] or "Z")
            if zone[1]:
                offset = timedelta(hours=int(zone[2]), minutes=int(zone[3] or 0)) * int(zone[1] + "1")
        return DatetimeStyle(form, offset)


@dataclass(frozen=True)
class DatetimeStyle:
    format: str
    offset: timedelta

    def spell(self, values: pl.Series) -> pl.Series:
        if values.dtype == pl.Date:
            values = values.cast(pl.Datetime)
        return (values + self.offset if self.offset else values).dt.strftime(self.format)


@dataclass
class Calendar:
    """The ways of reading a column as dates or times that no cell has ruled out, each with the formats it needs."""

    ways: dict[Order, list[str]] = field(default_factory=lambda: {way: [] for way in Order})

    def add(self, text: pl.Series) -> str | None:
        """Rule out what these cells contradict. If nothing is left, return the cell that ruled out the last way."""
        strays = {way: _extend(formats, way, text) for way, formats in self.ways.items()}
        likeliest = max(self.ways, key=lambda way: bool(self.ways[way]))
        self.ways = {way: formats for way, formats in self.ways.items() if strays[way] is None}
        return None if self.ways else strays[likeliest]

    def choices(self) -> dict[Order, Datetimes]:
        """The readings that differ."""
        first_ways = {tuple(formats): way for way, formats in reversed(self.ways.items()) if formats}
        return {way: Datetimes(formats) for formats, way in reversed(first_ways.items())}


def _extend(formats: list[str], way: Order, text: pl.Series) -> str | None:
    """Add the formats that these cells need, or return one that cannot be read in this way."""
    for form in formats:
        text = text.filter(_parse(text, form).is_null())
    while len(text):
        stray = text[0]
        new = formats_of(stray).get(way)
        if new is None or len(formats) == _MOST_FORMATS or (formats and _family(new) != _family(formats[0])):
            return stray
        unread = _parse(text, new).is_null()
        if unread[0]:
            return stray
        formats.append(new)
        text = text.filter(unread)
    return None


def _family(form: str) -> tuple[bool, bool]:
    """Dates mix with date-times, but not with times of day, nor local times with zoned ones."""
    return "%d" in form, "%#z" in form

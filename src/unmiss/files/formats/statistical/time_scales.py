"""SPSS, Stata and SAS store a time as a number, whose display format gives its unit and origin."""

import datetime as dt
import re
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import polars as pl

from unmiss.arrays import Array

_SECOND, _DAY = 10**6, 86_400 * 10**6  # in microseconds
_FIRST, _LAST = np.array(["0001-01-01", "9999-12-31T23:59:59.999999"], "M8[us]").astype(float)
# The midnights that followed a leap second.
_LEAPS = np.sort(
    np.array(
        [f"{year}-01" for year in (*range(1973, 1981), 1988, 1990, 1991, 1996, 1999, 2006, 2009, 2017)]
        + [f"{year}-07" for year in (1972, 1981, 1982, 1983, 1985, 1992, 1993, 1994, 1997, 2012, 2015)],
        "M8[us]",
    )
).astype(np.int64)


@dataclass(frozen=True)
class TimeScale:
    shows: Literal["date", "moment", "clock", "span"]
    unit: int  # in microseconds
    origin: int  # in days since 1970
    per_year: int = 0  # if it counts Stata's weeks, months, quarters or half-years
    leaps: bool = False

    def values(self, numbers: pl.Series) -> pl.Series | None:
        """The times, in a type that holds all that is stored, whatever the format hides. None if they are no times."""
        stored = numbers.cast(pl.Float64).fill_nan(None)
        counts = stored.fill_null(0).to_numpy()
        if (np.abs(counts) * self.unit > 2**62).any():
            return None
        # Stata shows the hour of a full date with the same format as a time of day.
        is_span = self.shows == "span" or (
            self.shows == "clock" and (self.unit == _SECOND or (np.abs(counts) * self.unit < 366 * _DAY).all())
        )
        if self.per_year:
            ticks = self._period_starts(counts)
        else:
            # A double holds the seconds since 1582 only to a few microseconds.
            step = 1 if is_span else 10
            ticks = np.rint(counts * (self.unit / step)).astype(np.int64) * step + self.origin * _DAY * (not is_span)
            if self.leaps and not is_span:
                ticks -= _SECOND * np.searchsorted(_LEAPS + _SECOND * np.arange(len(_LEAPS)), ticks, "right")
        values = pl.Series(ticks).set(stored.is_null(), None)
        if is_span:
            in_a_day = self.shows == "clock" and values.is_between(0, _DAY - 1).all()
            return (values * 1000).cast(pl.Time) if in_a_day else values.cast(pl.Duration("us"))
        if not values.is_between(_FIRST, _LAST).all():
            return None
        is_date = self.shows == "date" and (values % _DAY == 0).all()
        return values.cast(pl.Datetime("us")).cast(pl.Date if is_date else pl.Datetime("us"))

    def numbers(self, values: pl.Series) -> pl.Series:
        """Times as they are stored."""
        is_span = values.dtype in (pl.Time, pl.Duration)
        exact = values.cast(pl.Duration("us")) if is_span else values.cast(pl.Datetime("us"))
        ticks = exact.to_physical().fill_null(0).to_numpy()
        if self.per_year:
            near = np.rint((ticks / _DAY - self.origin) / 365.2425 * self.per_year) + np.arange(-1, 2)[:, None]
            counts = near[np.abs(self._period_starts(near) - ticks).argmin(axis=0), np.arange(len(ticks))]
        elif is_span:
            counts = ticks / self.unit
        else:
            leaps = np.searchsorted(_LEAPS, ticks, "right") * self.leaps
            whole, rest = np.divmod(ticks + leaps * _SECOND - self.origin * _DAY, self.unit)
            counts = whole + rest / self.unit
        return pl.Series(counts, dtype=pl.Float64).set(values.is_null(), None)

    def _period_starts(self, counts: Array) -> Array:
        years, periods = np.divmod(counts.astype(np.int64), self.per_year)
        months, days = (0, 7 * periods) if self.per_year == 52 else (periods * (12 // self.per_year), 0)
        month_starts = np.datetime64("1960-01") + (12 * years + months).astype("m8[M]")
        return month_starts.astype("M8[us]").astype(np.int64) + days * _DAY


_EPOCH_1582, _EPOCH_1960 = (
    (origin - dt.date(1970, 1, 1)).days for origin in (dt.date(1582, 10, 14), dt.date(1960, 1, 1))
)
_CLOCK = r"(?:[Hh][HhMm]?|[Mm][Mm]|[Ss][Ss]?|[AaPp]\.?[Mm]\.?|[.:_s ]|!.)++"
_SCALES = {
    r"(?:[AEJS]?DATE|QYR|MOYR|WKYR)[\d.]*": TimeScale("date", _SECOND, _EPOCH_1582),
    r"(?:DATETIME|YMDHMS)[\d.]*": TimeScale("moment", _SECOND, _EPOCH_1582),
    r"TIME[\d.]*": TimeScale("clock", _SECOND, _EPOCH_1582),
    r"[DM]TIME[\d.]*": TimeScale("span", _SECOND, _EPOCH_1582),
    rf"%-?tc{_CLOCK}": TimeScale("clock", 1000, _EPOCH_1960),
    rf"%-?tC{_CLOCK}": TimeScale("clock", 1000, _EPOCH_1960, leaps=True),
    r"%-?tc.*": TimeScale("moment", 1000, _EPOCH_1960),
    r"%-?tC.*": TimeScale("moment", 1000, _EPOCH_1960, leaps=True),
    r"%-?t?d.*": TimeScale("date", _DAY, _EPOCH_1960),
    **{
        rf"%-?t{letter}.*": TimeScale("date", 366 * _DAY // count, _EPOCH_1960, count)
        for letter, count in zip("wmqh", (52, 12, 4, 2), strict=True)
    },
}
_SAS_SCALES = {
    r"(?:DATE|(?:DDMMYY|MMDDYY|YYMMDD|YYMM|MMYY|YYQ)[BCDNPS]?|(?:[BE]|IS)8601DA|MONYY|YYMON|(?:WEEK|WORD)DAT[EX]|JULIAN"
    r"|NLDATE)[\d.]*": TimeScale("date", _DAY, _EPOCH_1960),
    r"(?:DATETIME|DATEAMPM|DTDATE|MDYAMPM|NLDATM|(?:[BE]|IS)8601D[TNZ])[\d.]*": TimeScale(
        "moment", _SECOND, _EPOCH_1960
    ),
    r"(?:TIME|TOD|HHMM|TIMEAMPM|(?:[BE]|IS)8601TM)[\d.]*": TimeScale("clock", _SECOND, _EPOCH_1960),
    r"MMSS[\d.]*": TimeScale("span", _SECOND, _EPOCH_1960),
}
_DISPLAYS: dict[Any, dict[str | None, str]] = {
    pl.Date: {"spss": "DATE11", "stata": "%td", "sas": "DATE9"},
    pl.Datetime: {"spss": "DATETIME20", "stata": "%tc", "sas": "DATETIME20"},
    pl.Time: {"spss": "TIME8", "stata": "%tcHH:MM:SS", "sas": "TIME8"},
    pl.Duration: {"spss": "TIME12", "sas": "TIME12"},
}


def scale_of(display: str | None, kind: str | None) -> TimeScale | None:
    """Return the scale of a `display` format in a file of this `kind`. SAS and SPSS use the same names differently."""
    scales, display = (_SAS_SCALES, (display or "").upper()) if kind == "sas" else (_SCALES, display or "")
    return next((scale for pattern, scale in scales.items() if re.fullmatch(pattern, display)), None)


def display_for(values: pl.Series, kind: str | None) -> str | None:
    """A format that shows these times. Stata has none for a duration."""
    return _DISPLAYS.get(values.dtype.base_type(), {}).get(kind)

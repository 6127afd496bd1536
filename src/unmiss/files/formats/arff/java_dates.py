"""Dates in a pattern of Java's SimpleDateFormat, such as dd/MM/yyyy, which is how an ARFF file declares them."""

import datetime as dt
import re

import polars as pl

_TOKEN = re.compile(r"([A-Za-z])\1*|'(?:[^']|'')*+'|.", re.DOTALL)
_NUMBERS = {"y": "%Y", "M": "%m", "d": "%d", "D": "%j", "H": "%H", "h": "%I", "m": "%M", "s": "%S"}
_OTHERS = {"yy": "%y", "M{3}": "%b", "M{4,}": "%B", "E{1,3}": "%a", "E+": "%A", "a+": "%p", "S+": "%f", "Z+|X+": "%z"}
_YEARS_AHEAD = 20  # Java puts a year of two digits in the century that ends this far from today.


def _directive(token: str) -> str:
    if not (token[0].isascii() and token[0].isalpha()):
        return ("'" if token == "''" else token.strip("'").replace("''", "'")).replace("%", "%%")
    directive = next((own for pattern, own in _OTHERS.items() if re.fullmatch(pattern, token)), _NUMBERS.get(token[0]))
    if directive is None:
        raise ValueError(token)
    return directive


class DatePattern:
    """Raises ValueError for a pattern that it does not know, or a cell that does not follow it."""

    def __init__(self, pattern: str) -> None:
        self.tokens = [(found[0], _directive(found[0])) for found in _TOKEN.finditer(pattern)]
        self.letters = {token[0] for token, _ in self.tokens}
        self.zone: dt.tzinfo | None = None

    def parse(self, cells: pl.Series) -> pl.Series:
        form = "".join(directive for _, directive in self.tokens)
        try:
            moments = {
                text: dt.datetime.strptime(text, form) for text in cells.drop_nulls().unique(maintain_order=True)
            }
        except re.error as error:  # A field comes twice.
            raise ValueError(form) from error
        if "%y" in form:
            last = dt.date.today().year + _YEARS_AHEAD
            moments = {text: own.replace(year=last - (last - own.year) % 100) for text, own in moments.items()}
        self.zone = next((moment.tzinfo for moment in moments.values()), None)
        if self.zone:
            moments = {text: moment.astimezone(dt.UTC) for text, moment in moments.items()}
        values = pl.Series([moments.get(text) for text in cells], dtype=pl.Datetime("us", "UTC" if self.zone else None))
        if self.zone or (self.letters & set("yMdD") and self.letters & set("HhmsS")):
            return values
        return values.dt.date() if self.letters & set("yMdD") else values.dt.time()

    def spell(self, value: dt.date | dt.time) -> str:
        if isinstance(value, dt.datetime) and self.zone:
            value = value.astimezone(self.zone)
        return "".join(_spelled(token, directive, value.strftime(directive)) for token, directive in self.tokens)


def _spelled(token: str, directive: str, text: str) -> str:
    if directive in _NUMBERS.values():
        return text.lstrip("0").zfill(len(token))
    if directive == "%f":
        return text[:3].ljust(len(token), "0")
    return f"{text[:3]}:{text[3:]}" if token == "XXX" else text

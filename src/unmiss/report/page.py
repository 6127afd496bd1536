"""A report as plain data, which can be shown as text or as HTML."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from unmiss.report.maps import GapMap, HeatMap


@dataclass(frozen=True)
class Listing:
    """A table. Cells are text or `Figure`s; `n_rows` counts the rows before any were left off."""

    headers: Sequence[str]
    rows: Sequence[Sequence[Any]]
    n_rows: int = 0
    whole: bool = False  # Text, too, shows every row.
    text_column_count: int | None = None  # Text shows only the first so many columns.


@dataclass(frozen=True)
class Figure:
    """A number as text, perhaps beside a bar that fills the share `bar` of its track."""

    text: str
    bar: float | None = None

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Plot:
    """`draw` returns a Matplotlib figure. It is called only for HTML, so that text needs no Matplotlib."""

    caption: str
    draw: Callable[[], Any]


@dataclass(frozen=True)
class Section:
    """`parts` are paragraphs, listings and pictures. A section that is `detail` is left out of the text."""

    heading: str
    parts: Sequence[str | Listing | Plot | GapMap | HeatMap]
    detail: bool = False


@dataclass(frozen=True)
class Page:
    """`facts` are (figure, what it is) pairs, and `reading` says in plain words what the page shows."""

    title: str
    facts: Sequence[tuple[str, str]]
    reading: Sequence[str]
    sections: Sequence[Section] = field(default_factory=list)

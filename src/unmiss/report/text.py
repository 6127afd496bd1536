"""A page as plain text."""

import shutil
import textwrap
from collections.abc import Collection, Sequence

from rich.cells import cell_len

from unmiss.report.page import Figure, Listing, Page
from unmiss.report.wording import printable, short

_MOST_ROWS = 15
_WIDEST = 110


def render(page: Page) -> str:
    width = min(_WIDEST, max(40, shutil.get_terminal_size((_WIDEST, 0)).columns))
    lines = [*_wrapped(f"{page.title}: " + ", ".join(" ".join(fact) for fact in page.facts), width), ""]
    for sentence in page.reading:
        lines += _wrapped(f"- {sentence}", width, indent="  ")
    for section in page.sections:
        if not section.detail:
            lines += ["", printable(section.heading)]
            for part in section.parts:
                lines += _table(part) if isinstance(part, Listing) else _wrapped(part, width)
    return "\n".join(lines)


def _wrapped(part: object, width: int, indent: str = "") -> list[str]:
    if not isinstance(part, str):
        return []
    return textwrap.wrap(printable(part), width, subsequent_indent=indent, break_on_hyphens=False)


def aligned(rows: Sequence[Sequence[str]], right: Collection[int]) -> list[str]:
    """Lines with the cells in columns; those in `right` are flush right."""
    columns = []
    for j, texts in enumerate(zip(*rows, strict=True)):
        width = max(map(cell_len, texts))
        pads = [" " * (width - cell_len(text)) for text in texts]
        columns.append([pad + text if j in right else text + pad for pad, text in zip(pads, texts, strict=True)])
    return ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]


def _table(listing: Listing) -> list[str]:
    rows = listing.rows if listing.whole else listing.rows[:_MOST_ROWS]
    table = [[short(cell, 70) for cell in row[: listing.text_column_count]] for row in (listing.headers, *rows)]
    right = [j for j, cells in enumerate(zip(*rows, strict=True)) if any(isinstance(cell, Figure) for cell in cells)]
    lines = ["  " + line for line in aligned(table, right)]
    rest = max(listing.n_rows, len(listing.rows)) - len(rows)
    return lines + [f"  and {rest:,} more"] * (rest > 0)

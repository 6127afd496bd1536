"""The files that put a table's columns into groups: two columns, or GMT."""

from collections import defaultdict
from collections.abc import Collection
from itertools import chain
from pathlib import Path

import polars as pl

from unmiss.errors import InputError
from unmiss.files.formats.registry import Format
from unmiss.files.options import ReadOptions
from unmiss.files.parsing.na_values import bare
from unmiss.files.source import open_source
from unmiss.files.text import read_lines
from unmiss.table.na_values import NA_VALUES


def read_groups(path: str | Path, columns: Collection[str], encoding: str | None = None) -> dict[str, list[str]]:
    """Each group's columns. A file's two columns may come in either order, with or without a header."""
    if Path(path).name.lower().removesuffix(".gz").removesuffix(".txt").endswith(".gmt"):
        return _read_sets(Path(path), columns, encoding)
    source = open_source(path, ReadOptions(header=False, encoding=encoding), whole=True)
    parts = [
        [bare(cells.cast(pl.String), source.quoted).fill_null("").to_list() for cells in chunk.cells]
        for chunk in source.chunks()
    ]
    # A separator at the end of each line makes a column of nothing.
    filled = [cells for own in zip(*parts, strict=True) if any(cells := list(chain.from_iterable(own)))]
    if len(filled) != 2:
        raise InputError(
            f"The groups file {path} has {len(filled)} column(s). It needs two: a column's name, and its group. "
            "If it is a GMT file, end its name with .gmt."
        )
    rows = list(zip(*filled, strict=True))
    known = set(columns)
    if sum(second in known for _, second in rows) > sum(first in known for first, _ in rows):
        rows = [(second, first) for first, second in rows]
    # A first row whose group comes again is data with a misspelt name, and not a header.
    if len(rows) > 1 and not any(source.names) and rows[0][0] not in known:
        rows = rows if any(group == rows[0][1] for _, group in rows[1:]) else rows[1:]
    groups = defaultdict(list)
    for name, group in rows:
        if group not in NA_VALUES:  # The column then stands alone.
            groups[group].append(name)
    return dict(groups)


def _read_sets(path: Path, columns: Collection[str], encoding: str | None) -> dict[str, list[str]]:
    """A GMT file has a set on each line: its name, a description and its members, between tabs."""
    sets: dict[str, list[str]] = {}
    lines: dict[str, int] = {}
    known = set(columns)
    text = read_lines(path, Format("text", ".gmt", path.suffix.lower() == ".gz"), encoding)
    for number, line in enumerate(text, 1):
        # Spreadsheets quote cells, and pad each line to the longest.
        cells = [cell.strip().strip('"').strip() for cell in line.removeprefix("\ufeff").split("\t")]
        if not any(cells) or cells[0].startswith("#"):
            continue
        name, members = cells[0], list(filter(None, cells[2:]))
        if len(cells) == 1:
            fault = "has no tabs"
        elif not name:
            fault = "has no name for its set"
        elif not members:
            fault = f"has no members for {name!r}"
        elif name in sets:
            fault = f"repeats the name {name!r} of line {lines[name]:,}"
        elif cells[1] in known and cells[1] != name and cells[1] not in members:
            fault = f"has the column {cells[1]!r} where the description of {name!r} should be"
        else:
            sets[name], lines[name] = members, number
            continue
        raise InputError(
            f"Line {number:,} of {path} {fault}. A GMT line has a name of its own, a description (which may be empty) "
            "and one or more members, with a tab between each."
        )
    if not sets:
        raise InputError(f"{path} holds no sets.")
    return sets

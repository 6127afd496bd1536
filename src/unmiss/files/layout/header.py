"""Find the table among a sheet's rows: titles, the header, a row of units, and footnotes."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from unmiss.files.layout.cells import JUDGED_COLUMN_COUNT, Row, is_value, pair_with_columns
from unmiss.files.layout.subheader import is_subheader
from unmiss.files.options import ReadOptions
from unmiss.files.parsing.datetimes import formats_of
from unmiss.table.na_values import NA_VALUES

HEAD_ROWS = 300  # how many rows are looked at, at either end
_MAX_SUBHEADER_COUNT = 3
_FOOTNOTE = re.compile(r"#[ #]|\*.|```|(?:sources?|notes?) ?:|\(\d+ rows?\b", re.IGNORECASE)
_FRACTION = re.compile(r"-?\d*[.,]\d+(?:[eE][-+]?\d+)?")
_MADE_UP_NAME = re.compile(r"column_\d+_*")


@dataclass
class Layout:
    names: list[str]  # "" where there is none
    start: int  # the first row of data
    notes: list[str]
    plain_header: int | None = None  # the header's row, if no row of data could look like it
    header: int | None = None  # the row of the names, if there is one


def find_layout(rows: list[Row], options: ReadOptions, numbers: Sequence[int]) -> Layout:
    """Lay out a table from its first rows, of which at least one has a cell. Notes call them by their `numbers`."""
    filled = [index for index, row in enumerate(rows) if any(row)]
    lines = [index for index in filled if not rows[index][0].startswith(("#", "```"))] or filled
    widths = Counter(len(rows[index]) for index in lines)
    width = max(widths, key=lambda size: (widths[size] * (1 if size > 1 else 0.1), size == len(rows[lines[0]])))
    # A header may end in a separator where the rows do not.
    rows = [row[:-1] if len(row) == width + 1 and not row[-1] and width > 1 else row for row in rows]
    top, header = _as_before(rows, options)
    if top is None:
        top = _skip_titles(rows, filled, width, header)
    below = [rows[index] for index in filled if index > top and len(rows[index]) == width]
    notes = []
    if top > filled[0]:
        notes.append(f"The table starts on row {numbers[top]}. What is above it is not data.")
    has_header = header if header is not None else len(rows[top]) != width or _is_header(rows[top], below)
    if not has_header:
        if header is None:
            notes.append("The first row is data, so columns are named column_1 and so on. Pass --header if it is not.")
        return Layout([""] * len(rows[top]), top, notes)

    names, start = list(rows[top]), top + 1
    if len(below) > 1 and {len(rows[index]) for index in lines if index > top} == {len(names) + 1}:
        if not any(row[-1] for row in below):
            names = [*names, ""]  # Rows end in a separator.
        elif len({row[0] for row in below} - {""}) == len(below):
            names = ["", *names]  # R's write.table leaves its row names unnamed.
            notes.append("The header has one name fewer than the rows have cells: the first column is row names.")
    while len(below) > 1 and start <= top + _MAX_SUBHEADER_COUNT and rows[start] is below[0]:
        is_comment = below[0][0].startswith("#") and below[0][0] not in NA_VALUES and not below[-1][0].startswith("#")
        if not ((is_comment and any(_words_over_values(below[0], below[1:]))) or is_subheader(below[0], below[1:])):
            break
        notes.append(f"Row {numbers[start]} holds units or descriptions, not data.")
        start, below = start + 1, below[1:]
    return Layout(names, start, notes, top if any(_words_over_values(rows[top], below)) else None, top)


def _as_before(rows: list[Row], options: ReadOptions) -> tuple[int | None, bool | None]:
    """The header's row and whether there is one, as far as the user's word and an earlier file's names settle them."""
    names = {column_format.name for column_format in options.column_formats if column_format.name is not None}
    if not names or options.header is False:
        return None, options.header
    own = {name for name in names if not _MADE_UP_NAME.fullmatch(name)}
    top = next((index for index, row in enumerate(rows) if (own or names).issubset(row)), None)
    if top is not None:
        return top, True
    return None, options.header if own else bool(options.header)


def _skip_titles(rows: list[Row], filled: list[int], width: int, header: bool | None) -> int:
    """The row that the table starts on. When in doubt it is the first, so that no data is passed over."""
    regular = [rows[index] for index in filled if len(rows[index]) == width]
    used = sum(any(column) for column in zip(*regular[-20:], strict=True))

    def below(index: int) -> list[Row]:
        return [row for row in rows[index + 1 :] if len(row) == width and any(row)]

    def is_full(index: int) -> bool:
        return len(rows[index]) in (width, width - 1) and _count(rows[index]) > used / 2

    def is_plainly_header(index: int) -> bool:
        words = _words_over_values(rows[index], below(index)) if len(rows[index]) == width and is_full(index) else []
        return 2 * sum(words) > len(words)

    def is_comment(index: int) -> bool:
        # "#id,name" and "#,name" are headers, unless a header follows.
        if index == filled[-1] or not rows[index][0].startswith(("#", "```")) or rows[index][0] in NA_VALUES:
            return False
        following = filled[filled.index(index) + 1]
        # Of two full rows behind "#", the first has the names and the second their units.
        has_units = rows[following][0].startswith("#") and len(rows[following]) == len(rows[index]) == width
        if has_units and is_plainly_header(index) and len(set(rows[index])) == width:
            return not below(following) or is_plainly_header(filled[filled.index(following) + 1])
        return not is_full(index) or is_plainly_header(following)

    def is_detail(index: int, later: list[int]) -> bool:
        """Like "Exported,2024-01-31": shorter than a header soon after it, or set off from one."""
        size = _count(rows[index])
        return any(
            (size < _count(rows[other]) or (size <= 2 and not any(rows[other - 1]))) and is_plainly_header(other)
            for other in later[:5]
        )

    def is_title(row: Row) -> bool:
        return _count(row) == 1 and bool(row[0]) and not is_value(row[0]) and (len(row) == 1 or used > 2)

    candidates = [index for index in filled if not is_comment(index)]
    for at, index in enumerate(candidates):
        if is_full(index) and not is_detail(index, candidates[at + 1 :]):
            if all(is_title(rows[other]) for other in candidates[:at]):
                return index
            distinct = len(set(filter(None, rows[index]))) == _count(rows[index])
            if header is not False and distinct and below(index) and _is_header(rows[index], below(index)):
                return index
            break
    return candidates[0]


def _count(row: Row) -> int:
    return sum(map(bool, row))


def _words_over_values(row: Row, below: list[Row]) -> list[bool]:
    """For each column of numbers or dates, whether this row has a word there."""
    return [
        not is_value(cell) and cell not in column
        for cell, column in pair_with_columns(row, [other for other in below[:20] if other != row])
        if cell not in NA_VALUES and column and sum(map(is_value, column)) >= 0.8 * len(column)
    ]


def _repeats(column: list[str]) -> bool:
    return 2 * len(set(column)) <= len(column)


def _is_header(row: Row, below: list[Row]) -> bool:
    words = _words_over_values(row, below)
    if _scale(row) > max(map(_scale, below[:2]), default=0):
        return True
    if _numbers_samples(row, below):
        return True
    if any(words) and (2 * sum(words) >= len(words) or len(set(row)) == len(row)):
        return True
    # A gap, a number or a label that comes again is data; a word that never comes again may be a name.
    judged = [(cell, column) for cell, column in pair_with_columns(row, below) if cell]
    data = sum(cell in NA_VALUES or cell in column or is_value(cell) for cell, column in judged)
    named = sum(
        cell not in NA_VALUES and cell not in column and not is_value(cell) and _repeats(column)
        for cell, column in judged
    )
    return data == 0 or (named >= data if words else 2 * data <= len(judged) and (named > 0 or len(below) < 5))


def _numbers_samples(row: Row, below: list[Row]) -> bool:
    """Whether the row has distinct whole numbers above columns that nearly always have decimals."""
    numbered = [(cell, column) for cell, column in pair_with_columns(row, below[:20]) if is_value(cell)]
    return (
        len(below) > 1
        and len({cell for cell, _ in numbered}) == len(numbered) > 2
        and all(cell.isdecimal() and column for cell, column in numbered)
        and all(sum(map(bool, map(_FRACTION.fullmatch, column))) >= 0.8 * len(column) for _, column in numbered)
    )


def _scale(row: Row) -> int:
    """How surely the row's numbers name columns: 2 for years, dates or 0 1 2, and 1 for a long row in order."""
    row = row[:JUDGED_COLUMN_COUNT]
    cells = [cell for cell in row if is_value(cell)]
    if len(cells) >= 3 and all(map(formats_of, cells)) and len(set(cells)) == len(cells) >= len(row) - 4:
        return 2
    try:
        values = [float(cell.replace(",", ".")) for cell in cells]
    except ValueError:
        return 0
    steps = {later - earlier for earlier, later in pairwise(values)}
    if not steps or not (min(steps) > 0 or max(steps) < 0):
        return 0
    years = all(value.is_integer() and 1800 <= value <= 2100 for value in values)
    # pandas numbers its columns from 0.
    counted = steps == {1} and values[0] == 0 and len(values) >= max(_count(row) - 1, 2 + (len(values) < _count(row)))
    return 2 if years or counted else int(len(values) >= 8)


def count_footer(rows: list[Row], width: int) -> int:
    """How many of a table's last rows are footnotes or blank."""
    end = len(rows)
    while end > 1:
        row = rows[end - 1]
        if any(row) and not (width > 1 and not any(row[1:]) and _is_footnote(rows, end - 1)):
            break
        end -= 1
    return len(rows) - end


def note_on_footer(last: int) -> str:
    return f"The table ends on row {last}. What is below it is not data."


def _is_footnote(rows: list[Row], index: int) -> bool:
    """A lone cell that opens like a note, or lone sentences set off by a blank row."""
    if _FOOTNOTE.match(rows[index][0]):
        return True
    while index > 0 and " " in rows[index][0] and not any(rows[index][1:]) and not is_value(rows[index][0]):
        index -= 1
        if not any(rows[index]):
            return True
    return False

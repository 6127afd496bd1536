"""Weka's ARFF: declared attributes, then rows in which ? is a gap."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import IO

import polars as pl

from unmiss.errors import InputError, listing
from unmiss.files import limits
from unmiss.files.formats.arff.java_dates import DatePattern
from unmiss.files.formats.registry import Format
from unmiss.files.options import ReadOptions
from unmiss.files.source import ChunkEdit, Source, differences, flat, unnamed
from unmiss.files.stacking import COUNTERS
from unmiss.files.text import open_text_writer, read_lines

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"@attribute\s++({_QUOTED}|[^\s{{]++)\s*+(\S.*)", re.IGNORECASE)
_END = r"(?:,?\s*+(?P<weight>\{[^{}]*+\}))?\s*+(?:%|\Z)"
_BARE = r"""(?!['"])(?:[ ]*+(?:[^,\s%{]++|\{(?![^{}]*+\}\s*+(?:%|\Z))))*+"""  # It stops before a row's weight.
_CELL = re.compile(rf"[ ]*+({_QUOTED}|{_BARE})[ ]*+((?={_END})|,\t*+|\t++(?=[^\s%]))")
_DATE = re.compile(rf"date\s*+({_QUOTED}|[^\s%]*+)", re.IGNORECASE)
_ISO = "yyyy-MM-dd'T'HH:mm:ss"
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_MOST_NOMINAL = 1_000


def _cells(line: str) -> list[re.Match[str]] | None:
    """The cells of a line, or None if a quote is out of place."""
    cells, at = [], len(line) - len(line.lstrip())
    while found := _CELL.match(line, at):
        cells.append(found)
        if not found[2]:
            return cells
        at = found.end()
    return None


def _unquoted(cell: str) -> str:
    if not cell.startswith(("'", '"')):
        return cell
    return re.sub(r"\\(.)", lambda found: _ESCAPES.get(found[1], found[1]), cell[1:-1])


def _quoted(text: str | None) -> str:
    if text is None:
        return "?"
    if re.fullmatch(r"[^\s,'\"%{}\\]+", text) and text != "?":
        return text
    escaped = re.sub(r"(['\\])", r"\\\1", text)
    return "'" + escaped.translate({ord(character): "\\" + letter for letter, character in _ESCAPES.items()}) + "'"


class Arff(Source):
    true_points = True

    def __init__(self, path: Path, form: Format, options: ReadOptions, whole: bool) -> None:
        self.encoding = options.encoding
        self.lines = read_lines(path, form, options.encoding)
        used = [(number, line.strip("\ufeff \t\r\n")) for number, line in enumerate(self.lines)]
        used = [(number, line) for number, line in used if line and not line.startswith("%")]
        start = next((at for at, (_, line) in enumerate(used) if line[:5].lower() == "@data"), None)
        if start is None:
            raise InputError(f"{path} has no @data line. It is cut short, or not an ARFF file.")
        attributes = [self._attribute(number, line) for number, line in used[:start] if line[:9].lower() != "@relation"]
        names = [name for name, _, _ in attributes]
        self.nominal = {at: (number, kind) for at, (_, kind, number) in enumerate(attributes) if kind.startswith("{")}
        self.rows = [number for number, _ in used[start + 1 :]]
        limits.check_cells(len(self.rows), len(names), limits.WORKBOOK_CELLS)
        self.weighted, self.first_attribute = False, min((number for _, _, number in attributes), default=0)
        rows = [self._row(number, line, len(names)) for number, line in used[start + 1 :]]
        cells = [pl.Series(column, dtype=pl.String) for column in zip(*rows, strict=True)]
        self.dates: dict[int, DatePattern] = {}
        misfits = []
        for position, (name, kind, _) in enumerate(attributes if cells else ()):
            if declared := _DATE.match(kind):
                try:
                    pattern = DatePattern(_unquoted(declared[1]) or _ISO)
                    cells[position], self.dates[position] = pattern.parse(cells[position]), pattern
                except ValueError:
                    misfits.append(name)
        super().__init__(form, names, cells)
        if misfits:
            self.notes.append(f"The declared date format does not read {listing(misfits, most=4)}, and is passed over.")
        if self.weighted:
            self.notes.append("The rows' weights play no part in the fit, and only an ARFF output keeps them.")
        self.categorical = [names[position] for position in self.nominal]
        self.strings = {name for name, kind, _ in attributes if kind.lower().startswith("string")}
        self.literal = set(self.categorical) - set(options.numeric)

    @staticmethod
    def _attribute(number: int, line: str) -> tuple[str, str, int]:
        found = _ATTRIBUTE.fullmatch(line)
        if not found or not re.match(r"\{.*\}|numeric|real|integer|string|date", found[2], re.IGNORECASE):
            raise InputError(
                f"Line {number + 1:,} is not a numeric, nominal, string or date @attribute: {line[:60]!r}."
            )
        return _unquoted(found[1]), found[2], number

    def _row(self, number: int, line: str, width: int) -> list[str | None]:
        if line.startswith("{"):
            raise InputError(f"Line {number + 1:,} is a sparse row. Convert the file with Weka's SparseToNonSparse.")
        cells = _cells(line)
        if cells is None:
            raise InputError(f"Line {number + 1:,} has a quote out of place: {line[:60]!r}.")
        if len(cells) != width:
            raise InputError(f"Line {number + 1:,} has {len(cells):,} cells for {width:,} attributes: {line[:60]!r}.")
        self.weighted |= cells[-1]["weight"] is not None
        return [None if cell[1] in ("?", "") else _unquoted(cell[1]) for cell in cells]

    def rewrite(self, edits: Iterable[ChunkEdit], file: IO[bytes], form: Format) -> None:
        lines = list(self.lines)
        for edit in edits:
            self._apply(edit, lines)
        open_text_writer(file, self.encoding).write("".join(lines))

    def write_stacked(self, edits: Iterable[ChunkEdit], file: IO[bytes], form: Format) -> list[str]:
        head, rows = self.lines[: self.rows[0]], []
        for number, edit in enumerate(edits):
            lines = head + self.lines[len(head) :]
            self._apply(edit, lines)
            head = lines[: len(head)]
            rows += [f"{number},{row},{lines[at].strip()}\n" for row, at in enumerate(self.rows, 1)]
        head[self.first_attribute : self.first_attribute] = [f"@attribute {name} numeric\n" for name in COUNTERS]
        open_text_writer(file, self.encoding).write("".join(head + rows))
        return []

    def _apply(self, edit: ChunkEdit, lines: list[str]) -> None:
        changes: dict[int, dict[int, str | None]] = {}
        for position, rows, cells in differences(edit):
            if position in self.dates:
                cells = [None if cell is None else self.dates[position].spell(cell) for cell in cells]
            for row, cell in zip(rows, cells, strict=True):
                changes.setdefault(self.rows[row], {})[position] = cell
            if position in self.nominal:
                # A saved model may know a level that this file does not declare.
                line = lines[number := self.nominal[position][0]]
                start = line.index(self.nominal[position][1].rpartition("}")[0]) + 1
                levels = line[start : line.rindex("}")]
                declared = {_unquoted(cell[1]) for cell in _cells(levels) or ()}
                added = "".join("," + _quoted(level) for level in sorted(set(cells) - declared - {None}))
                lines[number] = line.replace(f"{{{levels}}}", f"{{{levels}{added}}}")
        for number, new in changes.items():
            line = lines[number]
            found = _cells(line) or []
            for position in sorted(new, reverse=True):
                line = line[: found[position].start(1)] + _quoted(new[position]) + line[found[position].end(1) :]
            lines[number] = line


open_source = Arff


def write(frames: Iterable[pl.DataFrame], file: IO[bytes], form: Format) -> None:
    lines, columns = ["@relation table\n\n"], []
    frame = flat(limits.gathered(frames))
    for name, values in zip(frame.columns, unnamed(frame), strict=True):
        # Java's dates end at milliseconds, so finer ones go as text.
        is_moment = values.dtype == pl.Datetime and (values.dt.nanosecond() % 1_000_000 == 0).all()
        is_zoned = getattr(values.dtype, "time_zone", None) is not None
        text = values.cast(pl.String)
        if is_moment:
            text = values.dt.strftime("%Y-%m-%dT%H:%M:%S%.3f" + "%:z" * is_zoned)
        levels = text.drop_nulls().unique(maintain_order=True)
        if values.dtype.is_numeric():
            kind = "numeric"
        elif is_moment or values.dtype == pl.Date:
            kind = f'date "{_ISO}.SSS{"XXX" * is_zoned}"' if is_moment else 'date "yyyy-MM-dd"'
        elif 0 < len(levels) <= _MOST_NOMINAL and len(levels) < text.count():
            kind = "{" + ",".join(map(_quoted, levels)) + "}"
        else:
            kind = "string"
        lines.append(f"@attribute {_quoted(name)} {kind}\n")
        columns.append(map(_quoted, text))
    rows = (",".join(row) + "\n" for row in zip(*columns, strict=True))
    file.write("".join([*lines, "\n@data\n", *rows]).encode())

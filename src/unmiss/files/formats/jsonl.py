"""JSON Lines: one object to a line. A null or an absent key is a gap."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import polars as pl

from unmiss.errors import InputError, listing
from unmiss.files import limits
from unmiss.files.formats.registry import Format
from unmiss.files.options import ReadOptions
from unmiss.files.source import ChunkEdit, Source, differences, parsing
from unmiss.files.text import open_text_writer, read_lines

_TOKEN = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?|true|false")
_BETWEEN = re.compile(r"[\s\ufeff{:,]*")


class _Number(str):
    """A number as it was written."""


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"the key {listing(key for key in record if keys.count(key) > 1)} comes twice")
    return record


_DECODER = json.JSONDecoder(parse_float=_Number, parse_int=_Number, parse_constant=_Number, object_pairs_hook=_unique)


class JsonLines(Source):
    true_points = True

    def __init__(self, path: Path, form: Format, options: ReadOptions, whole: bool) -> None:
        self.encoding = options.encoding
        self.lines = read_lines(path, form, options.encoding)
        self.rows = [number for number, line in enumerate(self.lines) if line.strip("\ufeff \t\r\n")]
        records, keys = [], dict[str, Any]()
        for number in self.rows:
            records.append(self._record(number))
            keys |= records[-1]
            limits.check_cells(len(self.rows), len(keys), limits.WORKBOOK_CELLS)
        self.keys = list(keys)
        self.types: list[set[type]] = []
        cells = []
        with parsing(path, "JSON Lines"):
            for key in self.keys:
                values = [record.get(key) for record in records]
                types = set(map(type, values))
                if types & {list, dict}:
                    values = [None if value is None else _dumped(value) for value in values]
                elif bool in types:
                    values = [json.dumps(value) if isinstance(value, bool) else value for value in values]
                self.types.append(types)
                cells.append(pl.Series(key, values, pl.String))
        super().__init__(form, self.keys, cells)
        self.literal = {key for key, types in zip(self.keys, self.types, strict=True) if types & {list, dict}}

    def _record(self, number: int) -> dict[str, Any]:
        try:
            record = _DECODER.decode(self.lines[number].removeprefix("\ufeff"))
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", error)
        else:
            if isinstance(record, dict):
                return record
            reason = "it holds something else"
        if number == self.rows[0] and self.lines[number].lstrip("\ufeff ").startswith("["):
            raise InputError(
                "The file is a JSON array. JSON Lines has one object on each line, with no commas between."
            )
        last = " The file may be cut short." * (number == self.rows[-1] and number > 0)
        raise InputError(f"Line {number + 1:,} is not one JSON object ({reason}), as JSON Lines requires.{last}")

    def rewrite(self, edits: Iterable[ChunkEdit], file: IO[bytes], form: Format) -> None:
        changes: dict[int, dict[str, str]] = defaultdict(dict)
        for edit in edits:
            for position, rows, cells in differences(edit):
                for row, cell in zip(rows, cells, strict=True):
                    changes[self.rows[row]][self.keys[position]] = self._token(position, cell)
        lines = (
            _patched(line, changes[number]) if number in changes else line for number, line in enumerate(self.lines)
        )
        open_text_writer(file, self.encoding).write("".join(lines))

    def _token(self, position: int, cell: str | None) -> str:
        types = self.types[position]
        if cell is None:
            return "null"
        bare = types & {_Number, bool} or str not in types
        return (
            cell if types & {list, dict} or (bare and _TOKEN.fullmatch(cell)) else json.dumps(cell, ensure_ascii=False)
        )


def _dumped(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(_dumped, value))}]"
    if isinstance(value, dict):
        return f"{{{','.join(f'{_dumped(key)}:{_dumped(item)}' for key, item in value.items())}}}"
    return str(value) if isinstance(value, _Number) else json.dumps(value, ensure_ascii=False)


def _patched(line: str, tokens: dict[str, str]) -> str:
    """The line with these keys' values replaced or added, and every other character in place."""

    def skip(at: int) -> int:
        return found.end() if (found := _BETWEEN.match(line, at)) else at

    pieces, copied, end, absent = [], 0, line.index("{") + 1, dict(tokens)
    while line[at := skip(end)] != "}":
        key, at = _DECODER.raw_decode(line, at)
        start = at + len(line[at:].partition(":")[0]) + 1
        start += len(line[start:]) - len(line[start:].lstrip())
        _, end = _DECODER.raw_decode(line, start)
        if key in absent:
            pieces += [line[copied:start], absent.pop(key)]
            copied = end
    space = " " * ('": ' in line)
    added = "".join(f",{space}{json.dumps(key, ensure_ascii=False)}:{space}{token}" for key, token in absent.items())
    return "".join([*pieces, line[copied:end], added if '"' in line else added[1:], line[end:]])


open_source = JsonLines


def write(frames: Iterable[pl.DataFrame], file: IO[bytes], form: Format) -> None:
    for frame in frames:
        frame.with_columns(pl.col(pl.Binary).bin.encode("hex")).write_ndjson(file)

"""Change cells of a Stata file and nothing else. ReadStat's writer would drop its notes and widen its types.

The layout is that of Stata's `help dta`.
"""

import re
import struct
from collections.abc import Iterable
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.errors import InputError

_OLDEST, _TAGGED = 113, 117  # Stata 8, whose missing values are today's, and Stata 13
_NEWEST = 119
_LONG_TEXT = 32768  # strL: the cell points into a section of its own.
_TYPES = {_LONG_TEXT: "u8", 65526: "f8", 65527: "f4", 65528: "i4", 65529: "i2", 65530: "i1"}
_OLD_TYPES = {255: "f8", 254: "f4", 253: "i4", 252: "i2", 251: "i1"}
_MINIMUM = {"f8": -1.797e308, "f4": -1.701e38, "i4": -2_147_483_647, "i2": -32_767, "i1": -127}
_TEXT_GSO = 130  # The type of a long text that ends in a null byte.
_MISSING = {"f8": 2.0**1023, "f4": 2.0**127, "i4": 2_147_483_621, "i2": 32_741, "i1": 101}  # Every number is lower.


class DtaFile:
    """A dictionary, rows of one width, and then long texts and value labels."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.release = int(data[28:31]) if data.startswith(b"<stata_dta>") else data[0]
        is_big_endian = data[52:55] == b"MSF" if self.release >= _TAGGED else data[1] == 1
        self.order = ">" if is_big_endian else "<"
        self.extras: list[str] = []
        self.declares_encoding = self.release > _TAGGED
        if self.release >= _OLDEST and (self._read_map() if self.release >= _TAGGED else self._read_header()):
            self.extras = ["notes and characteristics"]

    def _unpack(self, layout: str, at: int) -> tuple[Any, ...]:
        return struct.unpack_from(self.order + layout, self.data, at)

    def _read_map(self) -> bool:
        """Find the sections, and say whether there are characteristics."""
        self.index = "I" if self.release == 119 else "H"
        (width,) = self._unpack(self.index, self.data.index(b"<K>") + 3)
        (self.height,) = self._unpack("I" if self.release == _TAGGED else "Q", self.data.index(b"</K><N>") + 7)
        self.map_at = self.data.index(b"</header><map>") + 14
        self.map = self._unpack("14Q", self.map_at)
        self.types = [_TYPES.get(code, f"S{code}") for code in self._unpack(f"{width}H", self.map[2] + 16)]
        self.sort_at, self.start = self.map[4] + len("<sortlist>"), self.map[9] + len("<data>")
        return self.data.startswith(b"<characteristics><ch>", self.map[8])

    def _read_header(self) -> bool:
        """The same for a file without a map."""
        self.index = "H"
        width, self.height = self._unpack("HI", 4)
        self.types = [_OLD_TYPES.get(code, f"S{code}") for code in self._unpack(f"{width}B", 109)]
        self.sort_at = 109 + width * (1 + 33)
        first = at = self.sort_at + 2 * (width + 1) + width * ((12 if self.release == _OLDEST else 49) + 33 + 81)
        while (field := self._unpack("BI", at))[0]:
            at += 5 + field[1]
        self.start = at + 5
        return at > first

    def _view_rows(self, data: bytes | bytearray) -> Array:
        layout = np.dtype([(str(position), self.order + kind) for position, kind in enumerate(self.types)])
        return np.frombuffer(data, layout, self.height, self.start)

    def read_texts(self, position: int) -> list[bytes]:
        """Return the undecoded cells of a string column."""
        cells = self._view_rows(self.data)[str(position)].tolist()
        if self.types[position] == _TYPES[_LONG_TEXT]:
            contents = self._read_long_texts()
            cells = [contents.get(pointer, (_TEXT_GSO, b""))[1] for pointer in cells]
        return [cell.partition(b"\0")[0] for cell in cells]

    def patched(self, changes: Iterable[tuple[int, list[int], list[Any]]], suffix: str) -> bytes:
        """Return the file with the cells in `changes`. Raise OverflowError for one that does not fit."""
        if self.release < _OLDEST:
            raise OverflowError
        data, long_texts = bytearray(self.data), dict[tuple[int, int], bytes]()
        table = self._view_rows(data)
        sorted_by = [*self._unpack(f"{len(self.types)}{self.index}", self.sort_at), 0]
        for position, rows, cells in changes:
            kind = self.types[position]
            if kind in _MISSING:
                numbers = (cell for cell in cells if cell is not None)
                if any(
                    not _MINIMUM[kind] <= cell < _MISSING[kind] or (kind[0] == "i" and cell % 1) for cell in numbers
                ):
                    raise OverflowError
                table[str(position)][rows] = [_MISSING[kind] if cell is None else cell for cell in cells]
            elif kind == _TYPES[_LONG_TEXT]:
                long_texts |= {(row, position): cell for row, cell in zip(rows, cells, strict=True)}
            elif max(map(len, cells)) <= int(kind[1:]):
                table[str(position)][rows] = cells
            else:
                raise OverflowError
            if position + 1 in sorted_by[: sorted_by.index(0)]:
                # Stata trusts this list, and gaps sort last.
                struct.pack_into(f"{len(self.types)}{self.index}", data, self.sort_at, *[0] * len(self.types))
        return self._rebuild_long_texts(data, long_texts) if long_texts else bytes(data)

    @property
    def _gso_header(self) -> struct.Struct:
        """The start of a long text: "GSO", the column and row of its cell from 1, its type and its length."""
        return struct.Struct(self.order + ("3sIIBI" if self.release == _TAGGED else "3sIQBI"))

    def _make_pointer(self, row: int, column: int) -> int:
        bits = {117: 32, 118: 16, 119: 24}[self.release]  # for the column, whose bytes come first
        return row << bits | column if self.order == "<" else column << (64 - bits) | row

    def _read_long_texts(self) -> dict[int, tuple[int, bytes]]:
        """Return the type and the content of each long text, by its pointer."""
        header, offset, contents = self._gso_header, self.map[10] + len("<strls>"), {}
        while self.data.startswith(b"GSO", offset):
            _, column, row, kind, size = header.unpack_from(self.data, offset)
            offset += header.size + size
            contents[self._make_pointer(row, column)] = kind, self.data[offset - size : offset]
        return contents

    def _rebuild_long_texts(self, data: bytearray, new_texts: dict[tuple[int, int], bytes]) -> bytes:
        """Return `data` with `new_texts`, by row and position, and with new pointers in every long-text cell.

        Equal texts share the GSO of their first cell, also across columns, so a change to one cell can move any GSO.
        """
        table, header, old_contents = self._view_rows(data), self._gso_header, self._read_long_texts()
        positions = [position for position, kind in enumerate(self.types) if kind == _TYPES[_LONG_TEXT]]
        columns = [table[str(position)].tolist() for position in positions]
        empty = _TEXT_GSO, b"\0"
        pointers, section = {empty: 0}, []
        for row in range(self.height):
            for position, column in zip(positions, columns, strict=True):
                if (row, position) in new_texts:
                    content = _TEXT_GSO, new_texts[row, position] + b"\0"
                else:
                    content = old_contents[column[row]] if column[row] else empty
                if content not in pointers:
                    pointers[content] = self._make_pointer(row + 1, position + 1)
                    section += [header.pack(b"GSO", position + 1, row + 1, content[0], len(content[1])), content[1]]
                column[row] = pointers[content]
        for position, column in zip(positions, columns, strict=True):
            table[str(position)] = column
        start, end = self.map[10] + len("<strls>"), self.map[11] - len("</strls>")
        growth = sum(map(len, section)) - (end - start)
        offsets = (offset + growth if offset > start else offset for offset in self.map)
        struct.pack_into(self.order + "14Q", data, self.map_at, *offsets)
        return b"".join([data[:start], *section, data[end:]])


def check_release(data: bytes) -> None:
    """Raise InputError for a format that is newer than ReadStat reads."""
    if (match := re.match(rb"<stata_dta><header><release>(\d{3})<", data)) and int(match[1]) > _NEWEST:
        raise InputError(
            f"The file has Stata's format {int(match[1])}, and the newest that can be read is {_NEWEST}. Stata uses "
            "formats 120 and 121 for alias variables: convert those with frunalias, and save the file again."
        )

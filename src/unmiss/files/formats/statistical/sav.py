"""Change cells of an SPSS file and nothing else. ReadStat's writer would drop its weight, sets and attributes.

The layout is that of "System File Format" in the PSPP developers' guide.
"""

import re
import struct
import sys
import zlib
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy as np

from unmiss.arrays import Array

_HEADER, _COMPRESSION = 176, 72
_PADDING, _LITERAL = 0, 253  # Bytecodes. Each other one stands for a slot's value by itself.
_ZLIB_BLOCK = 0x3FF000
_EXTRAS = {5: "variable sets", 7: "response sets", 17: "attributes", 19: "response sets"}  # by extension record


class SavFile:
    """A dictionary, and then rows of 8-byte slots."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.order = "<" if data[64] else ">"
        self.compression, self._weight_slot = self._unpack("2i", _COMPRESSION)  # The slot counts from 1; 0 is none.
        self.segments: list[tuple[bytes, int, int]] = []  # short name, first slot, and width, or 0 for a number
        self.extensions: dict[int, bytes] = {}
        self.n_slots, self.start = 0, _HEADER
        while self._read_record():
            pass
        found = (what for number, what in _EXTRAS.items() if self.extensions.get(number))
        self.extras = ["weighting"] * bool(self._weight_slot) + list(dict.fromkeys(found))

    def _unpack(self, layout: str, at: int) -> tuple[Any, ...]:
        return struct.unpack_from(self.order + layout, self.data, at)

    def _read_record(self) -> bool:
        kind, count = self._unpack("iI", self.start)
        at = self.start + 8
        if kind == 2:
            width, has_label, n_missing, _, _, name = self._unpack("5i8s", at - 4)
            if width >= 0:
                self.segments.append((name.rstrip(), self.n_slots, width))
            self.n_slots += 1
            at += 24
            at += (4 + _padded(self._unpack("I", at)[0], 4) if has_label else 0) + 8 * abs(n_missing)
        elif kind == 3:
            for _ in range(count):
                at += 8 + _padded(self.data[at + 8] + 1, 8)
        elif kind == 7:
            size, length = self._unpack("2I", at)
            self.extensions[count] = self.data[at + 8 : at + 8 + size * length]
            at += 8 + size * length
        else:
            at += count * {4: 4, 6: 80, 999: 0}[kind]
        self.start = at
        return kind != 999

    def _variables(self) -> Iterator[tuple[int, int, list[int]]]:
        """Each one's first slot, width, and its segments' widths. Text of over 255 bytes has several."""
        long = {name: int(width) for name, width in re.findall(rb"([^=\0\t]+)=(\d+)", self.extensions.get(14, b""))}
        segments = iter(self.segments)
        for name, slot, width in segments:
            more = islice(segments, (long[name] - 1) // 252 if name in long else 0)
            yield slot, long.get(name, width), [width, *(own for _, _, own in more)]

    def find_weight_index(self) -> int | None:
        """Return the index of the variable that weights the cases, if there is one."""
        slots = [slot + 1 for slot, _, _ in self._variables()]
        return slots.index(self._weight_slot) if self._weight_slot in slots else None

    def list_widths(self) -> list[int]:
        """Return each variable's declared width in bytes, which is 0 for a number."""
        return [width for _, width, _ in self._variables()]

    def patched(self, changes: Iterable[tuple[int, list[int], list[Any]]], suffix: str) -> bytes:
        """The file with these cells, by position and row. Raises OverflowError for one that does not fit."""
        codes, slots = self._slots()
        variables = list(self._variables())
        for position, rows, cells in changes:
            first, width, parts = variables[position]
            if width:
                new = np.frombuffer(b"".join(_text(cell, width, parts) for cell in cells), "u8")
            else:
                new = np.array([-sys.float_info.max if c is None else c for c in cells], self.order + "f8").view("u8")
            places = (np.array(rows)[:, None] * self.n_slots + first + np.arange(len(new) // len(rows))).ravel()
            codes[places], slots[places] = _LITERAL, new
        compression = 2 if suffix == ".zsav" else min(self.compression, 1)
        head = bytearray(self.data[: self.start])
        head[3:4] = b"3" if compression == 2 else b"2"
        struct.pack_into(self.order + "i", head, _COMPRESSION, compression)
        body = _to_bytecode(codes, slots) if compression else slots.tobytes()
        return bytes(head) + (self._zipped(body) if compression == 2 else body)

    def _slots(self) -> tuple[Array, Array]:
        """Each slot's bytecode, and its bytes where that is literal."""
        body = self._unzipped() if self.compression == 2 else self.data[self.start :]
        words = np.frombuffer(body, "u8", len(body) // 8)
        if not self.compression:
            return np.full(len(words), _LITERAL, np.uint8), words.copy()
        is_codes, at = np.zeros(len(words), bool), 0
        while at < len(words):
            is_codes[at] = True
            at += 1 + body.count(_LITERAL, 8 * at, 8 * at + 8)
        codes = words[is_codes].view(np.uint8)
        codes = codes[codes != _PADDING]
        slots, literals = np.zeros(len(codes), "u8"), words[~is_codes]
        slots[np.flatnonzero(codes == _LITERAL)[: len(literals)]] = literals
        return codes, slots

    def _unzipped(self) -> bytes:
        _, trailer, length = self._unpack("3q", self.start)
        blocks = (self._unpack("2q2i", at) for at in range(trailer + 24, trailer + length, 24))
        return b"".join(zlib.decompress(self.data[at : at + size]) for _, at, _, size in blocks)

    def _zipped(self, body: bytes) -> bytes:
        blocks, index, at = [], [], self.start + 24
        for offset in range(0, len(body), _ZLIB_BLOCK):
            blocks.append(zlib.compress(plain := body[offset : offset + _ZLIB_BLOCK]))
            index.append(struct.pack(self.order + "2q2i", self.start + offset, at, len(plain), len(blocks[-1])))
            at += len(blocks[-1])
        (bias,) = self._unpack("d", 84)
        trailer = struct.pack(self.order + "2q2i", -int(bias), 0, _ZLIB_BLOCK, len(blocks)) + b"".join(index)
        return b"".join([struct.pack(self.order + "3q", self.start, at, len(trailer)), *blocks, trailer])


def _padded(size: int, unit: int) -> int:
    return size + -size % unit


def _text(text: bytes, width: int, parts: list[int]) -> bytes:
    if len(text) > width:
        raise OverflowError
    return b"".join(text[255 * n : 255 * n + own].ljust(_padded(own, 8)) for n, own in enumerate(parts))


def _to_bytecode(codes: Array, slots: Array) -> bytes:
    """Eight codes at a time, each group followed by its literals."""
    groups = np.pad(codes, (0, -len(codes) % 8)).reshape(-1, 8)
    counts = (groups == _LITERAL).sum(axis=1)
    return np.insert(slots[codes == _LITERAL], counts.cumsum() - counts, groups.view("u8").ravel()).tobytes()

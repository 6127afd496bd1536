"""Change cells of a SAS transport file and nothing else. ReadStat's writer would drop its widths and `.A` to `.Z`.

The layout is that of SAS's technical paper TS-140: 80-byte records, then rows of one width.
"""

import math
import re
import struct
from collections.abc import Iterable
from typing import Any

from unmiss.errors import InputError

_RECORD_BYTES = 80
_HEADER = re.compile(rb"HEADER RECORD\*{7}(MEMB|NAM|OBS)[A-Z0-9 ]{4,5}HEADER RECORD!{7}")
_NUMERIC = 1


class XptFile:
    def __init__(self, data: bytes) -> None:
        self.data = data
        self.extras: list[str] = []
        offsets = [match.start() for match in _HEADER.finditer(data) if match.start() % _RECORD_BYTES == 0]
        if len(offsets) > 3:
            raise InputError("The transport file holds several data sets. Export the one to be read to its own file.")
        member_offset, variables_offset, rows_offset = offsets
        descriptor_bytes = int(data[member_offset + 74 : member_offset + 78])
        column_count = int(data[variables_offset + 48 : variables_offset + 58])
        self.start = rows_offset + _RECORD_BYTES
        self.fields: list[tuple[bool, int, int]] = []  # whether it is numeric, its offset in a row, and its width
        self.row_bytes = 0
        for index in range(column_count):
            kind, _, width = struct.unpack_from(
                ">3H", data, variables_offset + _RECORD_BYTES + index * descriptor_bytes
            )
            self.fields.append((kind == _NUMERIC, self.row_bytes, width))
            self.row_bytes += width
        # The file states no row count, and ReadStat would drop a partial row silently.
        padding = data[len(data) - (len(data) - self.start) % self.row_bytes :]
        if padding.strip(b" \0") or len(data) % _RECORD_BYTES:
            raise ValueError("it ends inside a row")

    def patched(self, changes: Iterable[tuple[int, list[int], list[Any]]], suffix: str) -> bytes:
        """Return the file with the cells in `changes`. Raise OverflowError for one that does not fit."""
        data = bytearray(self.data)
        for position, rows, cells in changes:
            is_numeric, offset, width = self.fields[position]
            for row, cell in zip(rows, cells, strict=True):
                # SAS stores a short number by truncating its mantissa.
                encoded = _encode_ibm_float(cell)[:width] if is_numeric else cell.ljust(width)
                if len(encoded) > width:
                    raise OverflowError
                start = self.start + row * self.row_bytes + offset
                data[start : start + width] = encoded
        return bytes(data)


def _encode_ibm_float(value: float | None) -> bytes:
    """Return a sign bit, a base-16 exponent with a bias of 64, and a 56-bit fraction; or the missing value `.`."""
    if value is None:
        return b".".ljust(8, b"\0")
    fraction, binary_exponent = math.frexp(abs(value))
    exponent = -(-binary_exponent // 4)
    if value == 0 or exponent < -64:
        return bytes(8)
    if exponent > 63:
        raise OverflowError
    mantissa = int(math.ldexp(fraction, 56 + binary_exponent - 4 * exponent))
    return bytes([128 * (value < 0) + 64 + exponent]) + mantissa.to_bytes(7)

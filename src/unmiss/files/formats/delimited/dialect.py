"""Separators and quotes in delimited text.

Cells keep their quotes, so that they can be written back as read. To let polars split such text without
interpreting quotes, the separators and line ends inside quotes are first swapped for unused control characters.
"""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from unmiss.errors import InputError
from unmiss.table.na_values import NA_VALUES

_SPARE = bytes((*range(1, 9), *range(14, 28)))
_WINDOW = 1 << 19  # bytes compared at a time, to stay in the processor's cache
_SAMPLE_LINES = 300
_VALUE = re.compile(r'"?[-+.]?\d(?:[-+.,/:eE]?\d)*(?:[eE][-+]\d+)?"?')


@dataclass(frozen=True)
class Masked:
    data: bytes
    swaps: dict[str, str]  # control character -> what it stands for
    open_quote: int | None = None  # where a quote opens that never closes

    def restore(self, text: str) -> str:
        return text.translate(str.maketrans(self.swaps)) if self.swaps else text


def mask(data: bytes, separator: str, eol: bytes) -> Masked:
    """Hide the separators and line ends that are inside quotes. The data must begin at the start of a row."""
    if b'"' not in data:
        return Masked(data, {})
    codes = np.frombuffer(data, np.uint8)
    separators = b" \t" if separator == " " else separator.encode()
    starts = range(0, len(codes), _WINDOW)
    quotes = np.concatenate([np.flatnonzero(codes[at : at + _WINDOW] == ord('"')) + at for at in starts])
    # Where every quote is at the edge of a cell or doubled, quotes simply take turns to open and close.
    is_edge = np.zeros(256, bool)
    is_edge[list(separators + b'"\r\n')] = True
    before, after = codes.take(quotes[::2] - 1, mode="clip"), codes.take(quotes[1::2] + 1, mode="clip")
    if not (is_edge[before].all() and is_edge[after].all()):
        quotes = np.array(_irregular_quotes(data, separators + eol), np.intp)
    open_quote = int(quotes[-1]) if len(quotes) % 2 else None

    hidden: dict[int, list[np.ndarray]] = {code: [] for code in separators + eol}
    for at in starts:
        first, last = np.searchsorted(quotes, (at, at + _WINDOW))
        window = codes[at : at + _WINDOW]
        runs = np.diff(quotes[first:last], prepend=at, append=at + len(window))
        inside = np.repeat(np.arange(first, last + 1) & 1 == 1, runs)
        for code, places in hidden.items():
            places.append(np.flatnonzero(inside & (window == code)) + at)

    spare = (code for code in _SPARE if code not in data)
    masked = codes
    swaps: dict[str, str] = {}
    for code, places in hidden.items():
        if any(map(len, places)):
            if (stand_in := next(spare, None)) is None:
                raise InputError("The file is full of control characters: it is not a table of text.")
            masked = masked if swaps else codes.copy()
            masked[np.concatenate(places)] = stand_in
            swaps[chr(stand_in)] = chr(code)
    return Masked(masked.tobytes() if swaps else data, swaps, open_quote)


def _irregular_quotes(data: bytes, edges: bytes) -> list[int]:
    """Opening and closing quotes, where some are padded or are part of a cell, as in: 5" pipe."""
    edge = re.escape(edges)
    padding = b"" if b" " in edges else b" *+"
    cell = re.compile(rb'(?<![^%s])%s(")(?:[^"]++|"")*+(?:(")(?= *+(?:[%s\r]|\Z))|\Z)' % (edge, padding, edge))
    return [at for found in cell.finditer(data) for at in (found.start(1), found.start(2)) if at >= 0]


def split_line(line: str, separator: str) -> list[str]:
    """The cells of a masked line."""
    line = line.rstrip("\r")
    return re.split("[ \t]+", line.strip(" \t")) if separator == " " else line.split(separator)


def find_separator(start: bytes, eol: bytes, suffix: str) -> str:
    """The separator that cuts the most of these first lines into the same number of cells."""
    samples = {separator: _first_lines(mask(start, separator, eol).data, eol) for separator in "\t;,| "}
    shares = {}
    for separator, lines in samples.items():
        widths = [len(split_line(line, separator)) for line in lines]
        shares[separator] = max((n for width, n in Counter(widths).items() if width > 1), default=0) / len(lines)
        if len(widths) > 5 and len(set(widths[-5:])) == 1 < widths[-1]:
            shares[separator] = max(shares[separator], 0.5)  # A table below a long preamble.
    first, *rest = samples[","]
    if rest and "," not in first and all(re.fullmatch(r"-?[\d.]+(,\d+)?", line) for line in rest):
        return ";"  # One column, perhaps with decimal commas.
    # Decimal commas can be as regular as the separator, so the others win a tie.
    best = max("\t;,|", key=shares.__getitem__)
    if shares[" "] > max(shares[best], 0.5) and " " in samples[" "][0].strip():
        cells = [cell for line in samples[" "][1:] for cell in split_line(line, " ")]
        mostly_values = 2 * sum(cell in NA_VALUES or bool(_VALUE.fullmatch(cell)) for cell in cells) > len(cells)
        # Names and sentences have spaces too, so words need the extension on their side.
        if mostly_values or (suffix not in (".csv", ".tsv") and shares[best] < 0.5):
            return " "
    if shares[best] >= 0.3 or (shares[best] and best in first):
        return best
    # One column, in which a comma here and there is text.
    return next((separator for separator in "\t" * (suffix == ".tsv") + ",;\t" if not shares[separator]), "|")


def _first_lines(data: bytes, eol: bytes) -> list[str]:
    lines = data.split(eol, _SAMPLE_LINES)
    whole = lines[:-1] if len(lines) > 3 else lines  # The last may be cut short.
    texts = [line.decode(errors="ignore").rstrip("\r") for line in whole if line.strip()]
    return [text for text in texts if not text.startswith("#")] or texts or [""]

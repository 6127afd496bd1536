"""CSV and its relatives. Cells are split, not interpreted, and all that is not data is kept as it stands."""

import codecs
import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, pairwise
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

from unmiss.errors import InputError
from unmiss.files import limits
from unmiss.files.formats.delimited.dialect import Masked, find_separator, mask, split_line
from unmiss.files.formats.registry import STANDARD, Format
from unmiss.files.layout.header import HEAD_ROWS, count_footer, find_layout, note_on_footer
from unmiss.files.layout.sums import LONG
from unmiss.files.layout.totals import Ledger, note_on_totals
from unmiss.files.options import ReadOptions
from unmiss.files.parsing.codec import quote
from unmiss.files.parsing.formulas import escape_formulas
from unmiss.files.parsing.na_values import bare_cell, trimmed
from unmiss.files.signatures import describe_signature
from unmiss.files.source import Chunk, ChunkEdit, Source, flat, unnamed
from unmiss.files.text import make_decoding_error, open_text_writer, read_blocks

BLOCK = 16 << 20  # bytes read at a time
_HEAD_BYTES = 1 << 20
_HEAD_CELLS = 4_000_000
_BOM = codecs.BOM_UTF8


@dataclass
class Lines(Chunk):
    asides: pl.DataFrame  # blank lines, comments and totals among the rows: their `row` and `line`
    footer: bytes | None = None  # what follows the last chunk
    ends_line: bool = True

    def places(self) -> pl.Series:
        """Where each row is among the chunk's lines."""
        places = pl.int_range(self.height + self.asides.height, dtype=pl.UInt32, eager=True)
        return places.filter(~places.is_in(self.asides["row"].implode())).alias("row")

    def gather_rows(self, rows: pl.Series) -> Lines:
        """A line that is not data stays before the row that followed it."""
        given_positions = np.append(rows.is_not_null().arg_true().to_numpy(), len(rows))
        aside_numbers = np.arange(self.asides.height)
        positions = given_positions[self.asides["row"].to_numpy() - aside_numbers] + aside_numbers
        asides = self.asides.with_columns(row=pl.Series(positions, dtype=pl.UInt32))
        return replace(self, cells=[cells.gather(rows) for cells in self.cells], asides=asides)

    def set_aside(self, rows: np.ndarray, separator: str) -> Lines:
        if not len(rows):
            return self
        frame, unwanted = pl.DataFrame(self.cells), np.zeros(self.height, bool)
        unwanted[rows] = True
        lines = _joined(frame.filter(unwanted), separator).insert_column(0, self.places().filter(unwanted))
        return replace(self, cells=frame.filter(~unwanted).get_columns(), asides=self.asides.merge_sorted(lines, "row"))


class Delimited(Source):
    quoted = True
    separator: str

    def __init__(self, path: Path, form: Format, options: ReadOptions, whole: bool) -> None:
        self.path, self.form, self.encoding, self.whole = path, form, options.encoding, whole
        blocks = self._blocks()
        start = b""
        for block in blocks:
            start += block
            if max(start.count(b"\n", 0, limits.LINE_BYTES), start.count(b"\r", 0, _HEAD_BYTES)) > 4:
                break
            _check_line(len(start))
        self._unread: tuple[bytes, Iterator[bytes]] | None = (start, blocks)

        skipped = len(_BOM) * start.startswith(_BOM)
        returns, feeds = (start.count(end, 0, _HEAD_BYTES) for end in (b"\r", b"\n"))
        self.eol = b"\r" if returns > 2 * feeds + 1 or (b"\n" not in start and b"\r" in start) else b"\n"
        declared = re.match(rb'"?sep=([\t -~])"?[,;]*(\r\n|\r|\n)', start[skipped : skipped + 100])
        skipped += declared.end() if declared else 0
        sample = start[skipped : skipped + max(_HEAD_BYTES, 8 * start.find(self.eol, skipped))]
        self._check_text(sample)
        self.separator = options.separator or (
            declared[1].decode() if declared else find_separator(sample, self.eol, form.suffix)
        )

        masked = mask(sample, self.separator, self.eol)
        lines = masked.data.split(self.eol, HEAD_ROWS)
        if len(lines) > HEAD_ROWS or (skipped + len(sample) < len(start) and len(lines) > 1):
            lines.pop()
        limits.check_columns(max(line.count(self.separator.encode()) for line in lines) if self.separator != " " else 0)
        rows = [self._row(line, masked) for line in lines]
        if not any(map(any, rows)):
            raise InputError(f"{self._name} has no table at its start.")
        first = 1 + bool(declared)
        layout = find_layout(rows, options, range(first, first + len(rows)))
        super().__init__(form, layout.names)
        self.notes, self._first_row = layout.notes, first + layout.start
        self._mark = options.decimal or ("," if self.separator == ";" else ".")
        # What a line without a cell is made of. In a lone column, such a line is a gap.
        self._blank = b"\r\n" + (b' \t"\x1a' + self.separator.encode()) * (len(self.names) > 1)
        # Totals and the empty rows beside them, once that is known.
        self._not_data: np.ndarray | None = None if options.totals else np.empty(0, int)
        # Files joined end to end repeat their header.
        self._header = b"" if layout.plain_header is None else lines[layout.plain_header].rstrip(b"\r")
        self.head = start[: skipped + sum(len(line) + 1 for line in lines[: layout.start])]
        # The byte offset in `head` at which the header and each row of units ends, before its line break.
        self._header_ends = [
            skipped + sum(len(line) + 1 for line in lines[:index]) + len(lines[index].rstrip(b"\r"))
            for index in range(layout.start if layout.header is None else layout.header, layout.start)
        ]
        data = [line for line in lines[layout.start : -1] if line] or lines[:1]
        self.newline = "\r\n" if 2 * sum(line.endswith(b"\r") for line in data) > len(data) else self.eol.decode()

    @property
    def _name(self) -> str:
        return "Standard input" if str(self.path) == STANDARD else str(self.path)

    def _blocks(self) -> Iterator[bytes]:
        return read_blocks(self.path, self.form, self.encoding, BLOCK, whole=self.whole)

    def _check_text(self, sample: bytes) -> None:
        if not sample.strip():
            raise InputError(f"{self._name} is empty.")
        null_count = sample.count(b"\0", 0, 1000)
        if null_count > min(len(sample), 1000) / 10 or (null_count and describe_signature(self.path)):
            raise make_decoding_error(self.path, self.encoding)
        if re.match(rb'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:', sample):
            raise InputError(f"{self._name} holds JSON. Save it with one object to a line, and name it .jsonl.")
        if re.match(rb"(?i)\s*<(!doctype|html|\?xml)", sample):
            raise InputError(f"{self._name} is a web page or XML, not a table of text. Export the table as CSV.")
        if re.match(rb"(?i)(?:\s|%[^\n]*+)*+@relation\s", sample):
            raise InputError(f"{self._name} is an ARFF file. Name it .arff.")

    def _row(self, line: bytes, masked: Masked) -> list[str]:
        cells = split_line(line.decode(errors="ignore"), self.separator)
        return [bare_cell(masked.restore(cell)) for cell in cells] if b'"' in line else list(map(str.strip, cells))

    def chunks(self) -> Iterator[Chunk]:
        if self.whole:
            held = list(self._lines())
            return self._data(lambda: iter(held))
        return self._data(self._lines)

    def _data(self, read: Callable[[], Iterator[Lines]]) -> Iterator[Lines]:
        """The chunks without their totals. Only a sign of one costs a pass of its own."""
        chunks, ledger, totals = read(), None, np.empty(0, int)
        if self._not_data is None:
            ledger, chunks, is_all = self._open_ledger(chunks)
            if is_all:
                totals, self._not_data = ledger.search_head()
            elif ledger.opens_with_totals():
                totals, self._not_data = ledger.search(chunk.cells for chunk in read())
        start, row, numbers = 0, self._first_row, []
        for chunk in chunks:
            if self._not_data is None and ledger:
                is_last = chunk.footer is not None
                if ledger.may_hold_total(chunk.cells) or (is_last and ledger.closes_with_total(chunk.cells)):
                    totals, not_data = ledger.search(chunk.cells for chunk in read())
                    # Earlier chunks are gone, and every pass must have the same rows.
                    totals, self._not_data = totals[totals >= start], not_data[not_data >= start]
            if len(own := _within(totals, start, chunk.height)):
                numbers += (chunk.places().gather(own) + row).to_list()
            row += chunk.height + chunk.asides.height
            if chunk.footer and chunk.footer.strip(self._blank):
                self._note([note_on_footer(row - 1)])
            not_data = totals if self._not_data is None else self._not_data
            yield chunk.set_aside(_within(not_data, start, chunk.height), self.separator)
            start += chunk.height
        self._not_data = totals if self._not_data is None else self._not_data
        self._note(note_on_totals(numbers))

    def _open_ledger(self, chunks: Iterator[Lines]) -> tuple[Ledger, Iterator[Lines], bool]:
        """A ledger of the first rows, the chunks from their start again, and whether those rows are all."""
        most, first, height = min(LONG, _HEAD_CELLS // len(self.names)), deque[Lines](), 0
        for chunk in chunks:
            first.append(chunk)
            if (height := height + chunk.height) > most:
                break
        head = pl.concat(pl.DataFrame(chunk.cells).head(most) for chunk in first).head(most)
        again = chain((first.popleft() for _ in range(len(first))), chunks)
        return Ledger(head.get_columns(), self._mark), again, height <= most

    def _lines(self) -> Iterator[Lines]:
        """Every row from the first that has a cell to the last."""
        started = len(self.names) == 1
        for masked, line, footer in self._pieces():
            chunk = self._split(masked, line)
            if not started:
                used = _first_used(chunk.cells)
                chunk, started = chunk.set_aside(np.arange(used), self.separator), used < chunk.height
            yield replace(chunk, footer=footer, ends_line=masked.data.endswith(self.eol) or not masked.data)

    def _pieces(self) -> Iterator[tuple[Masked, int, bytes | None]]:
        """Whole lines, with the count of lines before them. The last piece has the footer."""
        pending, blocks = self._unread or (b"", self._blocks())
        self._unread = None
        skip, line = len(self.head), self.head.count(self.eol)
        # One block is held back, so that the table's last rows come together even if the last block is short.
        for block, following in pairwise(chain(blocks, [b""])):
            if following and len(pending) > skip:
                pending, skip = pending[skip:], 0
                masked = mask(pending, self.separator, self.eol)
                cut = masked.data.rfind(self.eol) + 1
                self._check_closed(masked, pending, line, len(pending) - cut > limits.LINE_BYTES)
                _check_line(len(pending) - cut)
                # Empty rows wait too: they are data only if more data follows.
                end = self._end_of_data(masked.data, cut)
                cut = end if cut - end < limits.EMPTY_BYTES else cut
                if cut:
                    yield Masked(masked.data[:cut], masked.swaps), line, None
                    line += _count(memoryview(pending)[:cut], self.eol)
                pending = pending[cut:]
            pending += block
        pending = pending[skip:]
        masked = mask(pending, self.separator, self.eol)
        self._check_closed(masked, pending, line)
        end = self._end_of_data(masked.data, len(pending))
        lines = masked.data[max(0, end - _HEAD_BYTES) : end].removesuffix(self.eol).rsplit(self.eol, HEAD_ROWS)
        rows = [self._row(text, masked) for text in lines[-HEAD_ROWS:]]
        if len(self.names) > 1 and (count := count_footer(rows, len(self.names))):
            end -= sum(len(text) + 1 for text in lines[-count:]) - (not pending.endswith(self.eol, 0, end))
        yield Masked(masked.data[:end], masked.swaps), line, pending[end:]

    def _end_of_data(self, data: bytes, end: int) -> int:
        """Where the last line before `end` that has a cell ends."""
        while end and not (kept := data[max(0, end - 4096) : end].rstrip(self._blank)):
            end = max(0, end - 4096)
        return end and (data.find(self.eol, max(0, end - 4096) + len(kept)) + 1 or len(data))

    def _check_closed(self, masked: Masked, data: bytes, line: int, due: bool = True) -> None:
        if due and masked.open_quote is not None:
            line += data.count(self.eol, 0, masked.open_quote) + 1
            raise InputError(f"A quote opens on line {line:,} and never closes. The file may be cut short.")

    def _split(self, masked: Masked, line: int) -> Lines:
        """Cut whole lines into cells. `line` counts the lines before them."""
        data, width = masked.data, len(self.names)
        asides = pl.DataFrame(schema={"row": pl.UInt32, "line": pl.String})
        cells = self._split_regular(data) if self.separator != " " and not self._repeats_header(data) else None
        if cells is None:
            lines = pl.Series("line", [data.removesuffix(self.eol).decode()]).str.split(self.eol.decode()).explode()
            frame = lines.str.strip_chars_end("\r").to_frame().with_row_index("row")
            text = frame["line"]
            if self.separator == " ":
                text = text.str.strip_chars(" \t").str.replace_all("[ \t]{2,}|\t", " ")
            widths = text.str.count_matches(self.separator, literal=True) + 1
            blank = text.str.contains(f'^(?:[\\s\\x{ord(self.separator):02x}\\x1a]|"")*$')
            is_aside = ((blank | text.str.starts_with("#")) & (widths != width)) | (not data)
            if self._header and (repeated := frame["line"].str.strip_prefix("\ufeff") == self._header.decode()).any():
                is_aside |= repeated
                self._note(["The header comes again among the rows, and is passed over there."])
            if len(ragged := (~is_aside & (widths != width)).arg_true()):
                raise self._ragged(masked, frame["line"], ragged[0], widths[ragged[0]], line)
            asides = frame.filter(is_aside).with_columns(_restored(pl.col("line"), masked))
            rows = text.filter(~is_aside)
            cells = self._read_cells((rows + self.eol.decode()).str.join().item().encode() if len(rows) else b"")
        if masked.swaps:
            hidden = cells.select(pl.all().str.contains_any(list(masked.swaps)).any()).row(0, named=True)
            cells = cells.with_columns(_restored(pl.col(name for name, found in hidden.items() if found), masked))
        columns = cells.get_columns()
        _check_cells(data, self.eol, columns)
        return Lines(columns, asides)

    def _note(self, notes: list[str]) -> None:
        self.notes += [note for note in notes if note not in self.notes]

    def _repeats_header(self, data: bytes) -> bool:
        return bool(self._header) and self._header in data

    def _split_regular(self, data: bytes) -> pl.DataFrame | None:
        """The cells, if every line is a full row of data."""
        try:
            cells = self._read_cells(data)
        except pl.exceptions.PolarsError:
            return None
        # polars pads short rows without a word, and refuses long ones.
        return cells if _count(data, self.separator.encode()) == cells.height * (cells.width - 1) else None

    def _read_cells(self, data: bytes) -> pl.DataFrame:
        schema = {str(position): pl.String for position in range(len(self.names))}
        # A first line of our own keeps polars from taking the data's for a byte-order mark or for packed data.
        header = self.separator.join(schema).encode() + self.eol
        risky = data[:1] in b"\xef\x1f(x\r\n"
        return pl.read_csv(
            header + data if risky else data,
            has_header=risky,
            schema=schema,
            separator=self.separator,
            quote_char=None,
            eol_char=self.eol.decode(),
        )

    def _ragged(self, masked: Masked, lines: pl.Series, row: int, found: int, line: int) -> InputError:
        line += row + 1 + masked.restore("".join(lines.head(row))).count(self.eol.decode())
        width = len(self.names)
        if found < width and row == len(lines) - 1:
            remedy = "The file may be cut short."
        else:
            remedy = f"Give every row the same cells, quote those that hold {self.separator!r}, or pass --separator."
        shown = masked.restore(lines[row])[:60]
        return InputError(f"Line {line:,} has {found:,} cells where the table has {width:,}: {shown!r}. {remedy}")

    def rewrite(self, edits: Iterable[ChunkEdit], file: IO[bytes], form: Format) -> None:
        separator = self.separator
        if form.suffix != self.form.suffix:
            separator = {".tsv": "\t", ".tab": "\t", ".csv": ";" if separator == ";" else ","}.get(
                form.suffix, separator
            )
        writer = open_text_writer(file, self.encoding)
        writer.write(self._reseparated(self.head, separator).decode())
        for edit in edits:
            chunk, cells = edit.chunk, edit.cells
            assert isinstance(chunk, Lines)
            if separator != self.separator:
                cells = [quote(c, separator).zip_with(~c.str.contains(r'^ *"(?s:.*)" *$'), c) for c in cells]
            frame = pl.DataFrame([series.alias(str(position)) for position, series in enumerate(cells)])
            if chunk.asides.height:
                asides = chunk.asides
                if separator != self.separator:
                    lines = {
                        own: self._reseparated(own.encode(), separator).decode() for own in asides["line"].unique()
                    }
                    asides = asides.with_columns(pl.col("line").replace(lines))
                rows = _joined(frame, separator).insert_column(0, chunk.places())
                frame = rows.merge_sorted(asides, "row").drop("row")
            parts = [(frame, self.newline)] if chunk.ends_line else [(frame[:-1], self.newline), (frame[-1:], "")]
            for part, end in parts:
                write_csv = partial(
                    part.write_csv, include_header=False, separator=separator, line_terminator=end, quote_style="never"
                )
                if self.encoding:
                    writer.write(write_csv())
                else:  # polars writes UTF-8 itself, without a Python string.
                    write_csv(file)
            writer.write(self._reseparated(chunk.footer or b"", separator).decode())

    def append_column_name(self, name: str) -> Delimited:
        """Return a copy that writes `name` at the end of its header, for edits that have one more column."""
        extended = copy(self)
        for position, end in reversed(list(enumerate(self._header_ends))):
            cell = (self.separator + ("" if position else name)).encode()
            extended.head = extended.head[:end] + cell + extended.head[end:]
        return extended

    def _reseparated(self, data: bytes, separator: str) -> bytes:
        """Lines above or below the data, for a file with another separator."""
        if separator == self.separator:
            return data
        bom, data = _BOM * data.startswith(_BOM), re.sub(rb'^"?sep=.*?(\r\n|\r|\n)', b"", data.removeprefix(_BOM))
        masked = mask(data, self.separator, self.eol)
        rows = (pl.Series(self._row(line, masked)) for line in masked.data.split(self.eol))
        return bom + self.newline.join(separator.join(quote(row, separator)) for row in rows).encode()


def _count(data: bytes | memoryview, byte: bytes) -> int:
    """Several times quicker than `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord(byte)))


def _joined(cells: pl.DataFrame, separator: str) -> pl.DataFrame:
    return cells.select(line=pl.concat_str(pl.all().fill_null(""), separator=separator))


def _within(rows: np.ndarray, start: int, height: int) -> np.ndarray:
    return rows[(rows >= start) & (rows < start + height)] - start


def _first_used(columns: list[pl.Series]) -> int:
    """The first row that has a cell, or the number of rows."""
    first = len(columns[0])
    for cells in columns:
        if not first or bare_cell(cells[0] or ""):
            return 0
        used = (trimmed(cells[:first]) != "").arg_true()
        first = used[0] if len(used) else first
    return first


def _restored(text: pl.Expr, masked: Masked) -> pl.Expr:
    for stand_in, character in masked.swaps.items():
        text = text.str.replace_all(stand_in, character, literal=True)
    return text


def _check_line(length: int) -> None:
    if length > limits.LINE_BYTES:
        raise InputError(f"A line is longer than the limit of {limits.LINE_BYTES >> 20} MiB. Is this file a table?")


def _check_cells(data: bytes, eol: bytes, columns: list[pl.Series]) -> None:
    step = limits.CELL_BYTES // 2
    if any(data.find(eol, at, at + step) < 0 for at in range(0, len(data) - step, step)):
        longest = pl.concat(columns).str.len_bytes().max()
        if isinstance(longest, int) and longest > limits.CELL_BYTES:
            raise InputError(
                f"A cell holds {longest:,} bytes, and the limit is {limits.CELL_BYTES:,}. Is a quote astray?"
            )


open_source = Delimited


def write(
    frames: Iterable[pl.DataFrame], file: IO[bytes], form: Format, gap: str = "", verbatim: Collection[str] = ()
) -> None:
    separator = "," if form.suffix in (".csv", ".data") else "\t"
    for number, frame in enumerate(frames):
        frame, text_types = flat(frame), (pl.String, pl.Categorical, pl.Enum)
        columns = (
            escape_formulas(column.cast(pl.String), verbatim) if column.dtype in text_types else column
            for column in unnamed(frame)
        )
        names = escape_formulas(pl.Series(frame.columns, dtype=pl.String), verbatim)
        frame = pl.DataFrame(dict(zip(names, columns, strict=True)))
        # Only quotes tell a label such as NA from the marker.
        has_marker_as_label = bool(gap) and any(
            (column == gap).any() for column in unnamed(frame) if column.dtype == pl.String
        )
        frame.write_csv(
            file,
            include_header=number == 0,
            separator=separator,
            null_value=gap,
            quote_style="non_numeric" if has_marker_as_label else "necessary",
        )

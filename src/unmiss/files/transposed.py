"""Files whose variables are in rows, such as gene tables. Cells are turned first, and then read like any others."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import polars as pl

from unmiss.atomic import as_private_as
from unmiss.errors import InputError, listing
from unmiss.files.document import Document
from unmiss.files.formats.database.location import Destination
from unmiss.files.formats.registry import check_destination
from unmiss.files.options import ReadOptions
from unmiss.files.output import write_frame, writing
from unmiss.files.parsing.na_values import bare
from unmiss.files.source import Chunk, ChunkEdit, Source, open_source, unnamed
from unmiss.structure.base import DetectionOptions
from unmiss.structure.detect import detect_structures

SAMPLE = "sample"


class TransposedDocument(Document):
    """A table with a row for each of its file's columns. It is written back as the file was laid out.

    The first column names the variables. The header becomes a column, which is named in `samples` unless it is data or
    the `target`. With `annotated`, the columns that describe the variables are set aside.
    """

    def __init__(
        self, path: str | Path, options: ReadOptions, target: str | None = None, *, annotated: bool = False
    ) -> None:
        try:
            # A row of classes under the header would pass for units, and one in its place for repeated names.
            source, chunks = _opened(path, replace(options, header=False))
        except InputError:
            source, chunks = _opened(path, replace(options, header=True))  # R leaves the header one cell short.
        grid = pl.concat([_frame(chunk.cells) for chunk in chunks] or [pl.DataFrame()])
        if grid.width < 2 or grid.dtypes[0].is_float():
            raise InputError("--transpose needs the variables' names in the first column, and the samples beside them.")
        self._file, self._file_chunks, self._has_header = source, chunks, any(source.names)
        self._positions = _sample_positions(grid, source.quoted) if annotated else list(range(1, grid.width))
        names = bare(grid.to_series().cast(pl.String), source.quoted).fill_null("").to_list()
        cells = _turned(grid[:, self._positions].get_columns())
        self._header = source.names if self._has_header else _first_row(grid, source.quoted)
        if self._has_header:
            names, cells = [source.names[0], *names], [pl.Series([source.names[j] for j in self._positions]), *cells]
        self.samples: list[str] = []
        if names[0] != target and options.header is not False and (options.header or _names_samples(cells[0])):
            names[0] = SAMPLE if SAMPLE not in names[1:] else f"{SAMPLE}_name"
            self.samples = names[:1]
        unique = _numbered(names)
        turned = Source(source.form, unique, cells)
        turned.quoted, turned.separator, turned.true_points = source.quoted, source.separator, source.true_points
        turned.strings, turned.notes = set(self.samples), list(source.notes)
        turned.notes += ["The first row names the samples. Pass --no-header if it is data."] * len(self.samples)
        if aside := [name for j, name in enumerate(self._header) if j and j not in self._positions]:
            turned.notes.append(
                f"Columns that are not like the samples are left as they are: {listing(aside, most=4)}."
            )
        if renamed := [new for old, new in zip(names, unique, strict=True) if old != new]:
            turned.notes.append(f"Rows that repeat a name are numbered: {listing(renamed, most=4)}.")
        super().__init__(turned, options)

    def write(self, frame: pl.DataFrame, destination: Destination) -> None:
        form, source = check_destination(destination), self._file
        self._observe(self._codec.changed(self.frame, frame))
        edit = self._codec.encode(self._chunks[0], self.frame, frame)
        edits = self._turned_back(edit)
        with as_private_as(source.origin):
            if source.can_rewrite(form):
                with writing(destination, form) as file:
                    source.rewrite(edits, file, form)
            else:
                write_frame(self._as_table(pl.concat(_frame(own.cells) for own in edits)), destination)

    def _turned_back(self, edit: ChunkEdit) -> list[ChunkEdit]:
        blank, first = pl.Series([None] * edit.chunk.height, dtype=pl.Float64), int(self._has_header)
        pairs = [edit.values.get(j, (blank, blank)) for j in range(first, len(edit.cells))]
        parts = _turned(edit.cells[first:]), *(_turned(list(side)) for side in zip(*pairs, strict=True))
        edits, start = [], 0
        for chunk in self._file_chunks:
            edits.append(ChunkEdit(chunk, list(chunk.cells), {}))
            for j, *own in zip(self._positions, *parts, strict=True):
                cells, old, new = (part.slice(start, chunk.height) for part in own)
                dtype = chunk.cells[j].dtype
                edits[-1].cells[j] = (cells.cast(pl.Float64).round() if dtype.is_integer() else cells).cast(dtype)
                edits[-1].values[j] = old, new
            start += chunk.height
        return edits

    def _as_table(self, grid: pl.DataFrame) -> pl.DataFrame:
        """The cells for another format, with numbers as such."""
        names = _numbered([name or f"column_{j + 1}" for j, name in enumerate(self._header)])
        cells = (grid if self._has_header else grid[1:]).get_columns()
        plain = Source(self._file.form, names, cells)
        plain.quoted, plain.separator, plain.true_points = (
            self._file.quoted,
            self._file.separator,
            self._file.true_points,
        )
        return Document(plain, ReadOptions()).frame


def read_transposed(path: str | Path, options: ReadOptions, target: str) -> tuple[Document, list[str]]:
    """The turned table, and the name of its column of sample names, if it has one."""
    document = TransposedDocument(path, options, target)
    return document, document.samples


def _opened(path: str | Path, options: ReadOptions) -> tuple[Source, list[Chunk]]:
    source = open_source(path, options, whole=True)
    return source, list(source.chunks())


def _frame(columns: list[pl.Series]) -> pl.DataFrame:
    return pl.DataFrame({str(j): cells for j, cells in enumerate(columns)})


def _first_row(grid: pl.DataFrame, quoted: bool) -> list[str]:
    return bare(pl.Series(grid.cast(pl.String).row(0), dtype=pl.String), quoted).fill_null("").to_list()


def _turned(columns: list[pl.Series]) -> list[pl.Series]:
    frame = _frame(columns)
    frame = frame if all(dtype.is_numeric() for dtype in frame.dtypes) else frame.cast(pl.String)
    return unnamed(frame.transpose().get_columns())


def _sample_positions(grid: pl.DataFrame, quoted: bool) -> list[int]:
    """The columns under a soft limit if there is one, and else those that hold about as many numbers as most do."""
    texts = [bare(own.cast(pl.String), quoted) for own in unnamed(grid[:, 1:].get_columns())]
    numbers = [text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False) for text in texts]
    table = detect_structures(_frame(numbers), DetectionOptions(searches=["soft_limits"])).table
    if found := table.schema.soft_limit_indices | set(table.suspect_zero_indices):
        return [j + 1 for j in sorted(found)]
    counts = pl.Series([own.count() for own in numbers])
    words = [text.n_unique() > 10 + own.n_unique() for text, own in zip(texts, numbers, strict=True)]
    return [j + 1 for j, count in enumerate(counts) if not (words[j] and 5 * count < counts.median())]


def _names_samples(cells: pl.Series) -> bool:
    """Whether a first row is names: all different, and not measurements."""
    named = cells.cast(pl.String).drop_nulls()
    return named.is_unique().all() and not named.str.contains(r'^[ "]*-?\d*[.,]\d+[ "]*$').any()


def _numbered(names: list[str]) -> list[str]:
    """Several probes often share a gene's name. Later ones become NAME.1, NAME.2 and so on."""
    taken, repeats, unique = set(names), Counter[str](), []
    for name in names:
        new = name
        while name and repeats[name] and new in taken:
            new, repeats[name] = f"{name}.{repeats[name]}", repeats[name] + 1
        repeats[name] = max(repeats[name], 1)
        taken.add(new)
        unique.append(new)
    return unique

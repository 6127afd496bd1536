"""Parquet, folders of Parquet files, and Arrow."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import IO

import polars as pl

# Work on CSV files imports this module, and must not load pyarrow.
lazy import pyarrow as pa

from unmiss.files import limits
from unmiss.files.formats.arrow.partitions import Part, find_parts
from unmiss.files.formats.registry import Format
from unmiss.files.options import ReadOptions
from unmiss.files.source import Chunk, ChunkEdit, Source, parsing
from unmiss.files.spool import Spool
from unmiss.files.stacking import counters
lazy from unmiss.files.formats.arrow.columns import edited, view
lazy from unmiss.files.formats.arrow.storage import Storage, read_arrow, write_tables

type _Table = pa.Table  # `dataclass` evaluates its annotations, but not an alias.

CHUNK_CELLS = 3_000_000
PARQUET = Format("parquet", ".parquet")


@dataclass
class ArrowChunk(Chunk):
    table: _Table  # The cells are a view of this.


class Columnar(Source):
    """A table with an Arrow schema, which Parquet and Arrow files both keep."""

    def __init__(self, path: Path, form: Format, schema: pa.Schema, storage: Storage) -> None:
        super().__init__(form, schema.names)
        self._path, self._schema, self._storage = path, schema, storage
        empty = self._chunk(pa.Table.from_batches([], schema)).cells
        self.strings = {name for name, cells in zip(self.names, empty, strict=True) if cells.dtype == pl.String}
        self.categorical = [
            field.name
            for field, cells in zip(schema, empty, strict=True)
            if field.name and pa.types.is_dictionary(field.type) and cells.dtype.is_numeric()
        ]

    def _chunk(self, table: pa.Table) -> ArrowChunk:
        with parsing(self._path, str(self.form.kind).title()):
            return ArrowChunk(list(map(view, table.columns, self._schema, strict=True)), table)

    def _edited(self, edit: ChunkEdit) -> pa.Table:
        assert isinstance(edit.chunk, ArrowChunk)
        return edited(edit.chunk.table, edit)

    def _write(self, tables: Iterable[pa.Table], file: IO[bytes], form: Format) -> None:
        write_tables(tables, file, form, self._storage)

    def can_rewrite(self, form: Format) -> bool:
        return form.kind in ("parquet", "arrow")

    def rewrite(self, edits: Iterable[ChunkEdit], file: IO[bytes], form: Format) -> None:
        self._write(map(self._edited, edits), file, form)

    def write_stacked(self, edits: Iterable[ChunkEdit], file: IO[bytes], form: Format) -> list[str]:
        def numbered(number: int, edit: ChunkEdit) -> pa.Table:
            table = self._edited(edit)
            for position, values in enumerate(counters(number, len(table))):
                table = table.add_column(position, values.name, values.to_arrow())
            return table

        self._write((numbered(*pair) for pair in enumerate(edits)), file, form)
        return []


class Arrow(Columnar):
    def __init__(self, path: Path, form: Format) -> None:
        with parsing(path, "Arrow"):
            self._table, storage = read_arrow(path)
        super().__init__(path, form, self._table.schema, storage)

    def chunks(self) -> Iterator[Chunk]:
        if self.names:
            yield self._chunk(self._table)


class Parquet(Columnar):
    """Some or all files of a table."""

    def __init__(self, parts: list[Part], schema: pa.Schema, whole: bool = False) -> None:
        n_rows = sum(part.height for part in parts)
        if whole:
            limits.check_cells(n_rows, len(schema))
        super().__init__(parts[0].path, PARQUET, schema, parts[0].storage)
        self._parts, self._whole = parts, whole
        self.n_cells = n_rows * len(schema)

    def chunks(self) -> Iterator[Chunk]:
        """The rows as stored: all at once, or in bounded batches."""
        if self.n_cells:
            rows = max(1, CHUNK_CELLS // len(self.names))
            tables = (table for part in self._parts for table in part.tables(self._schema, rows))
            yield from map(self._chunk, [pa.concat_tables(tables)] if self._whole else tables)

    def frames(self) -> Iterator[pl.DataFrame]:
        return (pl.DataFrame(dict(zip(self.names, chunk.cells, strict=True))) for chunk in self.chunks())


class Partition(Parquet):
    """One file of a folder. It is written with its own metadata, and without the columns that subfolders hold."""

    def __init__(self, part: Part, schema: pa.Schema) -> None:
        super().__init__([part], schema)

    def _write(self, tables: Iterable[pa.Table], file: IO[bytes], form: Format) -> None:
        (part,) = self._parts
        tables = tables if part.height else [pa.Table.from_batches([], self._schema)]
        own = (table.drop_columns(part.unstored_keys).replace_schema_metadata(part.stored.metadata) for table in tables)
        super()._write(own, file, form)


class Loaded(Source):
    """Some rows of a Parquet table."""

    def __init__(self, frame: pl.DataFrame, origin: Parquet) -> None:
        super().__init__(PARQUET, frame.columns, frame.get_columns())
        self.strings, self.categorical = origin.strings, origin.categorical


def open_source(path: Path, form: Format, options: ReadOptions, whole: bool) -> Source:
    return Parquet(*find_parts(path), whole) if form.kind == "parquet" else Arrow(path, form)


def write(frames: Iterable[pl.DataFrame], file: IO[bytes], form: Format) -> None:
    frames, oldest = iter(frames), pl.CompatLevel.oldest()  # Older Arrow readers cannot handle string views.
    first, second = next(frames), next(frames, None)
    if second is None:
        first.write_parquet(file) if form.kind == "parquet" else first.write_ipc(file, compat_level=oldest)
        return
    with (spool := Spool(str(getattr(file, "name", "")))):  # polars cannot append.
        for frame in chain((first, second), frames):
            spool.add(frame)
        table = pl.concat(spool.parts, how="vertical_relaxed", parallel=False)
        table.sink_parquet(file) if form.kind == "parquet" else table.sink_ipc(file, compat_level=oldest)

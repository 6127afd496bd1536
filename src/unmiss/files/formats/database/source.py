"""A database table as a `Source`.

The table is read once, in one transaction, into a temporary file. Every pass then has the same rows in the same order,
and no lock is held during the fit.
"""

import sys
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any, cast

import numpy as np
import polars as pl
import pyarrow as pa

from unmiss.errors import InputError, listing, unknown
from unmiss.files import limits
from unmiss.files.formats.database.connection import (
    BATCH_BYTES,
    ColumnDefinition,
    Database,
    TableDefinition,
    Variants,
    open_transaction,
)
from unmiss.files.formats.database.writer import TableWriter
from unmiss.files.formats.registry import Format
from unmiss.files.options import ReadOptions
from unmiss.files.parsing.censored import rewritten
from unmiss.files.source import Chunk, ChunkEdit, Source, unnamed
from unmiss.files.stacking import counters
from unmiss.passwords import mask_password

_DECIMAL_DIGITS = 38  # the maximum precision of a polars Decimal


@dataclass
class DatabaseChunk(Chunk):
    variants: list[Variants]  # by column


class TableSnapshot(Source):
    true_points = True

    def __init__(
        self, form: Format, definition: TableDefinition, batches: Iterable[pa.RecordBatch], whole: bool
    ) -> None:
        columns = definition.columns
        super().__init__(form, [column.name for column in columns])
        self.strings = {column.name for column in columns if column.strings not in ("parsed", "decimal")}
        self.literal = {column.name for column in columns if column.strings in ("literal", "categories")}
        self.categorical = [column.name for column in columns if column.strings == "categories"]
        self._definition, self._whole = definition, whole
        self._row_count = self.byte_count = 0
        self._file = SpooledTemporaryFile(BATCH_BYTES)  # noqa: SIM115  The finalizer closes it.
        weakref.finalize(self, self._file.close)
        self._offsets = [self._append_batch(batch) for batch in batches if batch.num_rows]

    def _append_batch(self, batch: pa.RecordBatch) -> int:
        """Write `batch` to the temporary file, and return its offset."""
        self._check_encoding(batch)
        self._row_count += batch.num_rows
        self.byte_count += batch.nbytes
        if self._whole:
            limits.check_cells(self._row_count, len(self.names))
        offset = self._file.tell()
        batch = batch.rename_columns([str(index) for index in range(batch.num_columns)])
        with pa.ipc.new_stream(self._file, batch.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
            writer.write_batch(batch)
        return offset

    def _check_encoding(self, batch: pa.RecordBatch) -> None:
        names = (column.name for column in self._definition.columns for _ in column.selected_expressions)
        for name, array in zip(names, batch.columns, strict=True):
            try:
                array.validate(full=True)
            except pa.ArrowInvalid:
                raise InputError(f"Column {name!r} has text that is not valid UTF-8.") from None

    def _read_batch(self, offset: int) -> pl.DataFrame:
        self._file.seek(offset)
        return pl.DataFrame(pa.ipc.open_stream(self._file).read_all())

    def chunks(self) -> Iterator[Chunk]:
        frames = map(self._read_batch, self._offsets)
        for frame in [pl.concat(frames, rechunk=True)] if self._whole and self._offsets else frames:
            series, chunk = iter(unnamed(frame)), DatabaseChunk([], [])
            for column in self._definition.columns:
                selected = list(islice(series, len(column.selected_expressions)))
                chunk.cells.append(selected[-1].cast(column.view_dtype) if column.view_dtype else selected[-1])
                chunk.variants.append(selected[: len(column.expressions)])
            yield chunk

    @cached_property
    def exact_dtypes(self) -> dict[int, pl.DataType]:
        indices = [index for index, column in enumerate(self._definition.columns) if column.strings == "decimal"]
        digit_counts = np.zeros((len(indices), 2), int)  # the maxima before and after the decimal point
        for chunk in self.chunks() if indices else ():
            for counts, index in zip(digit_counts, indices, strict=True):
                parts = chunk.cells[index].str.extract_groups(r"^-?(\d*)\.?(\d*?)0*$").struct.unnest()
                np.maximum(counts, parts.select(pl.all().str.len_bytes().max().fill_null(0)).row(0), out=counts)
        return {
            index: pl.Decimal(_DECIMAL_DIGITS, scale) if integer_digits + scale <= _DECIMAL_DIGITS else pl.String()
            for index, (integer_digits, scale) in zip(indices, digit_counts.tolist(), strict=True)
            if integer_digits + scale > sys.float_info.dig
        }

    def _apply_edit(self, edit: ChunkEdit, database: Database) -> list[Variants]:
        """Return the stored values of the chunk, in which only the cells that `edit` fills or empties differ."""
        values = list(cast(DatabaseChunk, edit.chunk).variants)
        for index, (old, new) in edit.values.items():
            column, cells, changed_mask = self._definition.columns[index], edit.cells[index], rewritten(old, new)
            values[index] = _replace_cells(column, values[index], cells, changed_mask, database)
        return values

    def rewrite(self, edits: Iterable[ChunkEdit], file: Any, form: Format) -> None:
        writer: TableWriter = file
        writer.create_table(self._definition)
        for edit in edits:
            writer.insert_rows(self._apply_edit(edit, writer.database))

    def write_stacked(self, edits: Iterable[ChunkEdit], file: Any, form: Format) -> list[str]:
        writer: TableWriter = file
        counter_columns = [writer.database.define_column(*item) for item in counters(0, 0).schema.items()]
        writer.create_table(replace(self._definition, columns=[*counter_columns, *self._definition.columns]))
        for draw_index, edit in enumerate(edits):
            counter_values = [[series] for series in counters(draw_index, edit.chunk.height)]
            writer.insert_rows([*counter_values, *self._apply_edit(edit, writer.database)])
        return []


def _replace_cells(
    column: ColumnDefinition, variants: Variants, cells: pl.Series, changed_mask: pl.Series, database: Database
) -> Variants:
    if not column.view_expression and cells.dtype == variants[0].dtype:
        return [cells.zip_with(changed_mask, variants[0])]
    nulls = cells.clear(len(cells))
    unchanged = [variant.clear(len(variant)).zip_with(changed_mask, variant) for variant in variants]
    return [*unchanged, *database.convert_fills(column, cells.zip_with(changed_mask, nulls))]


def open_source(location: str | Path, form: Format, options: ReadOptions, whole: bool) -> TableSnapshot:
    with open_transaction(str(form.kind), str(location), is_writable=False) as database:
        if options.table is not None and (table := database.find_table(options.table)):
            return TableSnapshot(form, *database.read_table(table), whole)
        names, masked_location = list(database.list_tables()), mask_password(str(location))
    if not names:
        raise InputError(f"The database {masked_location} has no tables.")
    if options.table is not None:
        raise unknown("table", options.table, names)
    raise InputError(f"{masked_location} is a database: name a table with --table. Choose from {listing(names, 12)}.")


def write(frames: Iterable[pl.DataFrame], writer: TableWriter, form: Format, **_: Any) -> None:
    for index, frame in enumerate(frames):
        if index == 0:
            writer.create_table(
                TableDefinition([writer.database.define_column(*item) for item in frame.schema.items()])
            )
        writer.insert_rows([[series] for series in unnamed(frame)])

"""Parquet and Arrow files as pyarrow tables, which keep what polars drops: metadata, unused levels, exact types."""

import base64
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.feather as feather
import pyarrow.parquet as pq

from unmiss.errors import InputError
from unmiss.files import limits
from unmiss.files.formats.arrow.columns import conformed, for_parquet, levels_of, recoded, united
from unmiss.files.formats.arrow.geometry import GEOMETRY_TYPES, register_geometry_type
from unmiss.files.formats.registry import Format
from unmiss.files.spool import Spool

_ARROW_SCHEMA = b"ARROW:schema"


@dataclass(frozen=True)
class Storage:
    """How a file stores its table, beyond the schema."""

    int96: bool = False
    integer_decimals: bool = False
    utc_times: bool = False
    arrow_codec: str | None = None
    arrow_stream: bool = False


@contextmanager
def _open(path: Path, int96_unit: str) -> Iterator[pq.ParquetFile]:
    # Buffered, so that a large row group is not read at once.
    open_file = partial(
        pq.ParquetFile, path, buffer_size=1 << 16, pre_buffer=False, coerce_int96_timestamp_unit=int96_unit
    )
    with open_file() as file:
        if not any(leaf.logical_type.type in GEOMETRY_TYPES for leaf in file.schema):
            yield file
            return
    with register_geometry_type(), open_file() as file:
        yield file


def int96_need(path: Path) -> str | None:
    """INT96 has both nanoseconds and the year 9999, and an Arrow type only one. Which unit a file needs, if either."""
    unit = None
    with _open(path, "us") as coarse:
        leaves = {leaf.path for leaf in coarse.schema if leaf.physical_type == "INT96"}
        names = [name for name in coarse.schema_arrow.names if name in leaves]
        if not names:
            return None
        if any(key.startswith(b"org.apache.spark") for key in coarse.metadata.metadata or ()):
            return "us"  # Spark has no nanoseconds, which spares a pass over its files.
        with _open(path, "ns") as fine:
            for batches in zip(coarse.iter_batches(columns=names), fine.iter_batches(columns=names), strict=True):
                for pair in zip(*(batch.columns for batch in batches), strict=True):
                    micros, nanos = (column.drop_null().cast(pa.int64()).to_numpy() for column in pair)
                    if (np.abs(micros) >= 2**63 // 1000).any():
                        return "us"
                    unit = "ns" if (nanos % 1000).any() else unit
    return unit


def describe_parquet(path: Path, unit: str) -> tuple[int, pa.Schema, Storage]:
    """A file's height, schema and storage."""
    with _open(path, unit) as file:
        meta, fields, leaves = file.metadata, list(file.schema_arrow), list(file.schema)
        metadata = (file.schema_arrow.metadata or {}) | (meta.metadata or {})
    limits.check_columns(len(fields))
    if stored := metadata.pop(_ARROW_SCHEMA, None):
        # pyarrow restores only dictionaries of text.
        declared = {field.name: field.type for field in pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored)))}
        for position, field in enumerate(fields):
            kind = declared.get(field.name, field.type)
            if pa.types.is_dictionary(kind) and field.type.num_fields == 0 and not pa.types.is_dictionary(field.type):
                fields[position] = field.with_type(pa.dictionary(kind.index_type, field.type, kind.ordered))
    physical = {(leaf.logical_type.type, leaf.physical_type) for leaf in leaves}
    storage = Storage(
        # pyarrow writes every timestamp as INT96, or none.
        int96=any(kind == "INT96" for _, kind in physical) and ("TIMESTAMP", "INT64") not in physical,
        integer_decimals=not physical.isdisjoint({("DECIMAL", "INT32"), ("DECIMAL", "INT64")}),
        utc_times=any(str(leaf.logical_type).startswith("Time(isAdjustedToUTC=true") for leaf in leaves),
    )
    return meta.num_rows, pa.schema(fields, metadata or None), storage


def read_parquet(path: Path, schema: pa.Schema, unit: str, rows: int) -> Iterator[pa.Table]:
    """Consecutive tables of this many rows, and a shorter one."""
    waiting, height = pa.Table.from_batches([], schema), 0
    with _open(path, unit) as file:
        # One row group at a time: pyarrow cannot read nested dictionaries across them.
        for group in range(file.num_row_groups):
            for batch in file.iter_batches(rows, [group]):
                batch.validate(full=True)
                height += len(batch)
                columns = map(_as_declared, batch.columns, schema.types, strict=True)
                table = pa.table(list(columns), schema)
                waiting = pa.concat_tables([waiting, table]) if len(waiting) else table
                if len(waiting) >= rows:
                    yield waiting[:rows]
                    waiting = waiting[rows:]
        if height != file.metadata.num_rows:
            raise ValueError("it has another number of rows than it states")
    if len(waiting):
        yield waiting


def _as_declared(column: pa.Array, kind: pa.DataType) -> pa.Array:
    if column.type == kind:
        return column
    return recoded(pa.chunked_array([column]), column.drop_null().unique().sort(), kind)


def read_arrow(path: Path) -> tuple[pa.Table, Storage]:
    limits.check_unpacked(path.stat().st_size)
    # From bytes, not mapped: the file may be replaced while its table is in use.
    data = path.read_bytes()
    is_stream = data.startswith(b"\xff" * 4)
    if data.startswith(b"FEA1"):
        return feather.read_table(pa.BufferReader(data)), Storage()
    reader = pa.ipc.open_stream(data) if is_stream else pa.ipc.open_file(data)
    limits.check_columns(len(reader.schema))
    batches, height, size = [], 0, 0
    for batch in reader if is_stream else map(reader.get_batch, range(reader.num_record_batches)):
        batch.validate(full=True)  # Nothing else checks the offsets of a damaged file.
        height, size = height + len(batch), size + batch.get_total_buffer_size()
        limits.check_cells(height, batch.num_columns)
        limits.check_unpacked(min(size, pa.total_allocated_bytes()))  # Batches may share their buffers.
        batches.append(batch)
    table = pa.Table.from_batches(batches, reader.schema)
    return table, Storage(
        arrow_codec="lz4" if len(data) < table.get_total_buffer_size() else None, arrow_stream=is_stream
    )


def write_tables(tables: Iterable[pa.Table], file: IO[bytes], form: Format, storage: Storage) -> None:
    """Write consecutive tables as one. They wait on disk, since the last may still widen a type or add a level."""
    tables = map(for_parquet, tables) if form.kind == "parquet" else iter(tables)
    first, second = next(tables), next(tables, None)
    if second is None:
        _write([first], first.schema, _levels(first, {}), file, form, storage)
        return
    tables, schemas, levels = chain(iter([first, second]), tables), [], dict[int, pa.Array]()
    del first, second
    with Spool(str(getattr(file, "name", ""))) as folder:
        for number, table in enumerate(tables):
            schemas.append(table.schema)
            levels = _levels(table, levels)
            options = pa.ipc.IpcWriteOptions(compression="lz4")
            with (
                pa.OSFile(f"{folder}/{number}", "w") as sink,
                pa.ipc.new_stream(sink, schemas[-1], options=options) as out,
            ):
                out.write_table(table)
        spooled = (_unspooled(Path(folder, str(number))) for number in range(len(schemas)))
        _write(spooled, united(schemas), levels, file, form, storage)


def _unspooled(path: Path) -> pa.Table:
    data = path.read_bytes()
    path.unlink()
    return pa.ipc.open_stream(data).read_all()


def _levels(table: pa.Table, known: dict[int, pa.Array]) -> dict[int, pa.Array]:
    coded = (position for position, kind in enumerate(table.schema.types) if pa.types.is_dictionary(kind))
    return known | {position: levels_of([table.column(position)], known.get(position)) for position in coded}


def _write(
    tables: Iterable[pa.Table],
    schema: pa.Schema,
    levels: dict[int, pa.Array],
    file: IO[bytes],
    form: Format,
    storage: Storage,
) -> None:
    """Every batch gets the same levels: an Arrow file allows no others, and Parquet would lose their order."""
    levels = {position: own for position, own in levels.items() if pa.types.is_dictionary(schema.types[position])}
    for position, own in levels.items():
        field = schema.field(position)
        schema = schema.set(position, field.with_type(recoded(pa.chunked_array([], field.type), own, field.type).type))
    try:
        with _writer(file, schema, form, storage) as writer:
            for table in tables:
                for position, own in levels.items():
                    field, column = schema.field(position), table.column(position)
                    if column.type != field.type or not all(chunk.dictionary.equals(own) for chunk in column.chunks):
                        table = table.set_column(position, field, recoded(column, own, field.type))
                writer.write_table(conformed(table, schema))
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        other = ".arrow" if form.kind == "parquet" else ".parquet"
        raise InputError(f"Cannot write this table as {form.suffix} ({error}). Use {other}.") from error


def _writer(file: IO[bytes], schema: pa.Schema, form: Format, storage: Storage) -> pq.ParquetWriter:
    if form.kind == "arrow":
        options = pa.ipc.IpcWriteOptions(compression=storage.arrow_codec, unify_dictionaries=True)
        return (pa.ipc.new_stream if storage.arrow_stream else pa.ipc.new_file)(file, schema, options=options)
    return pq.ParquetWriter(
        file,
        schema,
        compression="zstd",  # Not the input's: asking pyarrow for that aborts the process if the footer is damaged.
        # Trying a dictionary on measurements takes most of the time of writing them.
        use_dictionary=[field.name for field in schema if not pa.types.is_floating(field.type)],
        use_deprecated_int96_timestamps=storage.int96,
        store_decimal_as_integer=storage.integer_decimals,
        write_time_adjusted_to_utc=storage.utc_times,
    )

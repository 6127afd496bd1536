"""Arrow columns stay as they were read. polars gets a view of them, and only the cells that change go back."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from unmiss.files.parsing.censored import rewritten
from unmiss.files.source import ChunkEdit

_REFUSALS = (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowTypeError)
_POLARS_REFUSALS = (pl.exceptions.PolarsError, pl.exceptions.PanicException)
_POLARS_ENUM = b"_PL_ENUM"  # The start of the key under which polars lists the levels of an Enum.


def view(column: pa.ChunkedArray, field: pa.Field) -> pl.Series:
    """The values, in a type that depends on the field alone."""
    if not pa.types.is_dictionary(field.type):
        return _plain_view(column)
    chunks = column.chunks or [pa.nulls(0, field.type)]
    # Not polars' own reading: it refuses the -1 that pandas leaves under a gap.
    values = pl.concat(_level_view(chunk.dictionary).gather(pl.Series(chunk.indices)) for chunk in chunks)
    if values.dtype != pl.String:
        return values
    if any(key.startswith(_POLARS_ENUM) for key in field.metadata or ()):
        return values.cast(pl.DataFrame(pa.table([pa.nulls(0, field.type)], pa.schema([field]))).dtypes[0])
    return values.cast(pl.Categorical)


def _level_view(levels: pa.Array) -> pl.Series:
    """Levels such as the intervals of pandas' `cut` are labels too."""
    values = _plain_view(pa.chunked_array([levels]))
    return pl.Series(map(str, values), dtype=pl.String) if values.dtype.is_nested() else values


def _plain_view(column: pa.ChunkedArray) -> pl.Series:
    kind = column.type
    if isinstance(kind, pa.BaseExtensionType):
        return _plain_view(_storage(column))
    if pa.types.is_float16(kind):
        column = column.cast(pa.float32())
    elif pa.types.is_decimal(kind):
        column = column.cast(pa.decimal128(kind.precision, kind.scale) if kind.precision <= 38 else pa.string())
    elif pa.types.is_date64(kind):
        column = column.cast(pa.date32(), safe=False)
    elif pa.types.is_string_view(kind) or pa.types.is_binary_view(kind):
        # polars would follow the pointer under a gap, which Arrow lets be anything.
        values = pl.Series(column).alias("")
        return values.drop_nulls().gather((values.is_not_null().cum_sum() - 1).set(values.is_null(), None))
    with suppress(*_POLARS_REFUSALS):
        return pl.Series(column).alias("")
    if pa.types.is_timestamp(kind):  # polars has no zones such as +05:30.
        return pl.Series(column.cast(pa.timestamp(kind.unit, "UTC"))).alias("")
    # Like other nested values, these are neither learned from nor filled.
    return pl.Series(
        [None if value is None else [str(value)] for value in column.to_pylist()], dtype=pl.List(pl.String)
    )


def _storage(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pa.chunked_array([chunk.storage for chunk in column.chunks], column.type.storage_type)


def _has_views(kind: pa.DataType) -> bool:
    return "_view" in str(kind)


def _to_arrow(values: pl.Series, *, views: bool = False) -> pa.Array:
    return values.to_arrow(compat_level=pl.CompatLevel.newest() if views else pl.CompatLevel.oldest())


def _stored(values: pl.Series, kind: pa.DataType) -> pa.Array:
    """New values in a column's own type. Times and decimals are cut to its precision."""
    if isinstance(kind, pa.BaseExtensionType):
        return pa.ExtensionArray.from_storage(kind, _stored(values, kind.storage_type))
    if values.null_count() == len(values):
        return pa.nulls(len(values), kind)
    values = values.cast(pl.String) if values.dtype in (pl.Categorical, pl.Enum) else values
    is_cut = values.dtype.is_temporal() or pa.types.is_decimal(kind)
    return _to_arrow(values, views=_has_views(kind)).cast(kind, safe=not is_cut)


def edited(table: pa.Table, edit: ChunkEdit) -> pa.Table:
    """The table with the edit's cells. A field changes only if they do not fit it."""
    fields, columns = list(table.schema), table.columns
    for position, (old, new) in edit.values.items():
        cells, field = edit.cells[position], fields[position]
        try:
            column = _replaced(columns[position], cells, rewritten(old, new).arg_true())
        except _REFUSALS:
            column = _to_arrow(cells)
        if cells.dtype == pl.Enum:  # It may have gained a level.
            field = field.with_metadata((field.metadata or {}) | cells.to_frame().to_arrow().field(0).metadata)
        columns[position] = column
        fields[position] = field.with_type(column.type).with_nullable(field.nullable or column.null_count > 0)
    return pa.table(columns, pa.schema(fields, table.schema.metadata))


def _replaced(column: pa.ChunkedArray, cells: pl.Series, rows: pl.Series) -> Any:
    kind = column.type
    if pa.types.is_dictionary(kind):
        return encoded(cells, levels_of([column]), kind)
    if _has_views(kind):  # pyarrow cannot take from these, and polars holds them exactly.
        return _stored(cells, kind)
    picks = np.arange(len(column))
    picks[rows.to_numpy()] = len(column) + np.arange(len(rows))
    return pa.chunked_array([*column.chunks, _stored(cells.gather(rows), kind)]).take(picks)


def levels_of(columns: Iterable[pa.ChunkedArray], known: pa.Array | None = None) -> pa.Array:
    """The levels of dictionary columns, used or not, in the order in which they are first listed."""
    for levels in (chunk.dictionary for column in columns for chunk in column.chunks):
        known = levels if known is None or known.equals(levels) else _extended(known, _level_view(levels))
    return known


def _extended(levels: pa.Array, values: pl.Series) -> pa.Array:
    new = values.filter(~values.is_in(_level_view(levels).implode())).drop_nulls().unique(maintain_order=True)
    return pa.concat_arrays([levels, _stored(new, levels.type)]) if len(new) else levels


def encoded(values: pl.Series, levels: pa.Array | None, kind: pa.DictionaryType) -> pa.DictionaryArray:
    """A dictionary column with these levels, and after them any others that the values need."""
    levels = pa.nulls(0, kind.value_type) if levels is None else levels
    values = values.cast(_level_view(levels).dtype)
    levels = _extended(levels, values)
    codes = pc.index_in(_to_arrow(values), _to_arrow(_level_view(levels)), skip_nulls=True)
    with suppress(pa.ArrowInvalid):
        pa.scalar(max(len(levels) - 1, 0)).cast(kind.index_type)
        codes = codes.cast(kind.index_type)
    return pa.DictionaryArray.from_arrays(codes, levels, ordered=kind.ordered)


def recoded(column: pa.ChunkedArray, levels: pa.Array | None, kind: pa.DictionaryType) -> pa.DictionaryArray:
    return encoded(view(column, pa.field("", column.type)), levels, kind)


def united(schemas: Sequence[pa.Schema]) -> pa.Schema:
    """A schema that holds the columns of all, with the first one's metadata."""
    if all(schema.equals(schemas[0], check_metadata=True) for schema in schemas):
        return schemas[0]
    by_name: dict[str, list[pa.Field]] = defaultdict(list)
    for field in (field for schema in schemas for field in schema):
        by_name[field.name].append(field)
    fields = []
    for name, own in by_name.items():
        agreed = set.intersection(*(set((field.metadata or {}).items()) for field in own))
        nullable = len(own) < len(schemas) or any(field.nullable for field in own)
        fields.append(pa.field(name, _common_type([field.type for field in own]), nullable, dict(agreed) or None))
    return pa.schema(fields, schemas[0].metadata)


def _common_type(kinds: list[pa.DataType]) -> pa.DataType:
    values = [kind.value_type if pa.types.is_dictionary(kind) else kind for kind in kinds]
    for candidates in (kinds, values):
        with suppress(*_REFUSALS):
            schemas = [pa.schema({"": kind}) for kind in candidates]
            return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    return pa.large_string()


def conformed(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """The table with the schema's columns, types and metadata."""
    if table.schema.equals(schema):
        return pa.table(table.columns, schema)
    own = dict(zip(table.column_names, table.columns, strict=True))
    return pa.table([_cast(own.get(field.name), field.type, len(table)) for field in schema], schema)


def _cast(column: pa.ChunkedArray | None, kind: pa.DataType, height: int) -> Any:
    if column is None or pa.types.is_null(column.type):
        return pa.nulls(height, kind)
    if column.type != kind and _has_views(column.type):
        column = _to_arrow(view(column, pa.field("", column.type)), views=_has_views(kind))
    return column.cast(kind)


def for_parquet(table: pa.Table) -> pa.Table:
    """Return `table` without string views as dictionary values, which pyarrow cannot write to Parquet."""
    for position, (field, column) in enumerate(zip(table.schema, table.columns, strict=True)):
        if pa.types.is_dictionary(kind := field.type) and _has_views(kind):
            levels = _to_arrow(_level_view(levels_of([column], pa.nulls(0, kind.value_type))))
            column = recoded(column, levels, pa.dictionary(kind.index_type, levels.type, kind.ordered))
            table = table.set_column(position, field.with_type(column.type), column)
    return table

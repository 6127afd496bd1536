"""PostgreSQL. A type with no exact Arrow equivalent is read in its text representation, and cast back by the server."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import count

import polars as pl
import pyarrow as pa

from unmiss.errors import InputError
from unmiss.files.formats.database.connection import (
    BATCH_BYTES,
    ColumnDefinition,
    Database,
    TableDefinition,
    Variants,
    build_parameters,
    format_coalesce,
    is_sql_integer,
    quote_identifier,
)
from unmiss.files.formats.database.location import POSTGRESQL_SCHEME
from unmiss.passwords import get_connection_uri

_MAX_IDENTIFIER_BYTES = 63
_STAGING_TABLE = "unmiss_staging"
# These make text representations exact and independent of the server's configuration, and the row order repeatable.
_SETTINGS = {
    "client_encoding": "UTF8",
    "client_min_messages": "error",
    "DateStyle": "ISO",
    "IntervalStyle": "postgres",
    "TimeZone": "UTC",
    "extra_float_digits": "3",
    "synchronize_seqscans": "off",
    "max_parallel_workers_per_gather": "0",
}
_NATIVE_TYPES = {"smallint", "integer", "bigint", "real", "double precision", "boolean", "bytea"}
# A column of these types is read as text if a value fails the condition, as 'infinity' and '1 month' do.
_CONDITION_BY_TEMPORAL_TYPE = {
    **dict.fromkeys(
        ("date", "timestamp without time zone", "timestamp with time zone"),
        "{0} >= '0001-01-01' AND {0} < '10000-01-01'",
    ),
    "time without time zone": "{0} < '24:00'",
    "interval": "date_trunc('month', {0}) = '0' AND abs(extract(epoch FROM {0})) < 1e12",
}
_TYPE_BY_DTYPE = {
    pl.Boolean: "boolean",
    pl.Binary: "bytea",
    pl.Int16: "smallint",
    pl.Int32: "integer",
    pl.Float32: "real",
    pl.Float64: "double precision",
    pl.Date: "date",
    pl.Time: "time",
    pl.Duration: "interval",
}
_TABLES_QUERY = """
    SELECT nspname::text, relname::text, pg_table_is_visible(c.oid)
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND nspname !~ '^(pg_|information_schema$)' ORDER BY 1, 2
"""
# The recursion resolves a domain to its base type.
_COLUMNS_QUERY = """
    WITH RECURSIVE types AS (
        SELECT attnum, atttypid AS type_id FROM pg_attribute
        WHERE attrelid = $1::regclass AND attnum > 0 AND NOT attisdropped
        UNION ALL SELECT attnum, typbasetype FROM types JOIN pg_type ON oid = type_id WHERE typtype = 'd'
    )
    SELECT attname::text, format_type(atttypid, atttypmod)
        || CASE WHEN attcollation <> typcollation THEN ' COLLATE ' || attcollation::regcollation ELSE '' END,
        format_type(type_id, -1), typcategory::text
    FROM types JOIN pg_type ON oid = type_id JOIN pg_attribute USING (attnum)
    WHERE attrelid = $1::regclass AND typtype <> 'd' ORDER BY attnum
"""


class PostgreSQL(Database):
    driver_name = "adbc_driver_postgresql"

    @staticmethod
    def get_uri(location: str, is_writable: bool) -> str:
        return POSTGRESQL_SCHEME.sub("postgresql://", get_connection_uri(location))

    def begin_transaction(self, is_writable: bool) -> None:
        self.execute_statement("BEGIN" if is_writable else "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        calls = ", ".join(f"set_config('{name}', '{value}', true)" for name, value in _SETTINGS.items())
        self.fetch_rows(f"SELECT {calls}")

    def list_tables(self) -> dict[str, str]:
        return {
            name if is_visible else f"{schema}.{name}": _qualify_name(schema, name)
            for schema, name, is_visible in self.fetch_rows(_TABLES_QUERY)
        }

    def find_table(self, name: str) -> str | None:
        """`name` is that of a table on the search path, or else SCHEMA.TABLE."""
        tables = self.list_tables()
        qualified_name = _qualify_name(*name.partition(".")[::2])
        return tables.get(name, qualified_name if qualified_name in tables.values() else None)

    def quote_new_table(self, name: str) -> str:
        schema, _, table_name = name.partition(".")
        if table_name and self.fetch_rows("SELECT 1 FROM pg_namespace WHERE nspname::text = $1", schema):
            return _qualify_name(schema, _check_length(table_name))
        # An unqualified name would resolve to the staging table if the two were equal.
        ((schema,),) = self.fetch_rows("SELECT current_schema()::text")
        if schema is None:
            raise InputError(f"No schema on the search path exists for the table {name!r}. Write SCHEMA.NAME.")
        return _qualify_name(schema, _check_length(name))

    def read_table(self, table: str) -> tuple[TableDefinition, Iterator[pa.RecordBatch]]:
        declarations = self.fetch_rows(_COLUMNS_QUERY, table)
        if not declarations:
            raise InputError(f"The table {table} has no columns.")
        conditions = {
            name: _CONDITION_BY_TEMPORAL_TYPE[base_type].format(quote_identifier(name))
            for name, _, base_type, _ in declarations
            if base_type in _CONDITION_BY_TEMPORAL_TYPE
        }
        aggregates = ", ".join(f"bool_and({condition}) IS NOT FALSE" for condition in conditions.values())
        (results,) = self.fetch_rows(f"SELECT {aggregates} FROM {table}") if conditions else [()]
        is_temporal = dict(zip(conditions, results, strict=True))
        columns = [_define_stored_column(*row, is_temporal=is_temporal.get(row[0], False)) for row in declarations]
        expressions = ", ".join(expression for column in columns for expression in column.selected_expressions)
        options = {"adbc.postgresql.batch_size_hint_bytes": str(BATCH_BYTES)}
        return TableDefinition(columns), self.fetch_batches(f"SELECT {expressions} FROM {table}", options)

    def define_column(self, name: str, dtype: pl.DataType) -> ColumnDefinition:
        if isinstance(dtype, pl.Datetime):
            sql_type = "timestamptz" if dtype.time_zone else "timestamp"
        else:
            default_type = "bigint" if is_sql_integer(dtype) else "numeric" if dtype.is_numeric() else "text"
            sql_type = _TYPE_BY_DTYPE.get(dtype.base_type(), default_type)
        return ColumnDefinition(_check_length(name), sql_type, cast_types=[sql_type])

    def insert_rows(self, table: str, columns: Sequence[ColumnDefinition], values: Sequence[Variants]) -> None:
        """Copy the rows to a temporary table, because the driver's binary COPY cannot convert types."""
        indices, expressions = count(), []
        for column, variants in zip(columns, values, strict=True):
            for variant in variants:
                _check_precision(column, variant)
            casts = "".join(f"::{sql_type}" for sql_type in column.cast_types)
            expressions.append(format_coalesce([f"c{next(indices)}{casts}" for _ in variants]))
        self.cursor.adbc_ingest(_STAGING_TABLE, build_parameters(values), temporary=True)
        self.execute_statement(f"INSERT INTO {table} SELECT {', '.join(expressions)} FROM pg_temp.{_STAGING_TABLE}")
        self.execute_statement(f"DROP TABLE pg_temp.{_STAGING_TABLE}")


def _qualify_name(schema: str, name: str) -> str:
    return f"{quote_identifier(schema)}.{quote_identifier(name)}"


def _check_length(name: str) -> str:
    if len(name.encode(errors="surrogateescape")) > _MAX_IDENTIFIER_BYTES:
        raise InputError(f"PostgreSQL would truncate the name {name!r} to {_MAX_IDENTIFIER_BYTES} bytes. Shorten it.")
    return name


def _check_precision(column: ColumnDefinition, values: pl.Series) -> None:
    """Raise InputError if the server would round the times in `values`."""
    has_nanoseconds = values.dtype == pl.Time or getattr(values.dtype, "time_unit", None) == "ns"
    if has_nanoseconds and (values.to_physical() % 1000 != 0).any():
        raise InputError(f"Column {column.name!r} has nanoseconds, and PostgreSQL stores microseconds. Round it first.")


def _define_stored_column(
    name: str, declared_type: str, base_type: str, category: str, *, is_temporal: bool
) -> ColumnDefinition:
    """`category` is `pg_type.typcategory`. `is_temporal` is whether all values fit a temporal dtype."""
    identifier = quote_identifier(name)
    column = ColumnDefinition(name, declared_type, [f"{identifier}::text"], cast_types=[base_type])
    if base_type == "interval" and is_temporal:  # '1 day' and '24:00' are different values with one duration.
        microseconds = f"(extract(epoch FROM {identifier}) * 1000000)::bigint"
        return replace(column, view_expression=microseconds, view_dtype=pl.Duration("us"))
    if base_type in _NATIVE_TYPES or is_temporal:
        return replace(column, expressions=[f"{identifier}::{base_type}"])
    if base_type in ("numeric", "money"):  # The text of money depends on the locale.
        return replace(
            column, expressions=[f"{identifier}::numeric::text"], strings="decimal", cast_types=["numeric", base_type]
        )
    return replace(column, strings="text" if category == "S" else "categories" if category == "E" else "literal")


DIALECT = PostgreSQL

"""SQLite. Each cell has its own storage class, so a column is read as one variant for each class that it contains."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import polars as pl
import pyarrow as pa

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

_BUSY_TIMEOUT_MS = 10_000
_SIZE_SAMPLE_ROWS = 1_000
_LITERAL_BY_CLASS = {"integer": "0", "real": "0.5", "text": "'a'", "blob": "x'00'"}
_TYPE_BY_DTYPE = {pl.Boolean: "BOOLEAN", pl.Binary: "BLOB", pl.Date: "DATE", pl.Datetime: "TIMESTAMP", pl.Time: "TIME"}


class SQLite(Database):
    driver_name = "adbc_driver_sqlite"

    @staticmethod
    def get_uri(location: str, is_writable: bool) -> str:
        return f"{Path(location).resolve().as_uri()}?mode={'rwc' if is_writable else 'ro'}"

    def begin_transaction(self, is_writable: bool) -> None:
        self.fetch_rows(f"PRAGMA busy_timeout = {_BUSY_TIMEOUT_MS}")
        self.execute_statement("BEGIN IMMEDIATE" if is_writable else "BEGIN")

    def list_tables(self) -> dict[str, str]:
        query = "SELECT name FROM sqlite_schema WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*' ORDER BY 1"
        return {name: quote_identifier(name) for (name,) in self.fetch_rows(query)}

    def find_table(self, name: str) -> str | None:
        """SQLite ignores the case of ASCII letters in names."""
        key = name.encode(errors="surrogateescape").lower()
        return next((table for other, table in self.list_tables().items() if other.encode().lower() == key), None)

    def read_table(self, table: str) -> tuple[TableDefinition, Iterator[pa.RecordBatch]]:
        declarations = [row[1:3] for row in self.fetch_rows(f"PRAGMA table_xinfo({table})") if row[6] != 1]
        ((*_, is_strict),) = self.fetch_rows(f"PRAGMA main.table_list({table})")
        identifiers = [quote_identifier(name) for name, _ in declarations]
        aggregates = ", ".join(f"group_concat(DISTINCT typeof({identifier}))" for identifier in identifiers)
        (class_lists,) = self.fetch_rows(f"SELECT {aggregates} FROM {table}")
        columns, selected_classes = [], []
        for (name, declared_type), class_list in zip(declarations, class_lists, strict=True):
            classes = [storage_class for storage_class in _LITERAL_BY_CLASS if storage_class in (class_list or "")]
            column, expression_classes = _define_stored_column(name, declared_type, classes)
            columns.append(column)
            selected_classes += expression_classes
        # The driver infers types from the first batch, so a row of typed literals precedes the data and is dropped.
        # NOT INDEXED prevents a scan in the order of a covering index.
        literals = ", ".join(_LITERAL_BY_CLASS[storage_class] for storage_class in selected_classes)
        expressions = ", ".join(expression for column in columns for expression in column.selected_expressions)
        batches = self.fetch_batches(
            f"SELECT {literals} UNION ALL SELECT {expressions} FROM {table} NOT INDEXED",
            {"adbc.sqlite.query.batch_rows": str(self._estimate_batch_rows(table, identifiers))},
        )
        return TableDefinition(columns, "STRICT" if is_strict else ""), chain([next(batches).slice(1)], batches)

    def _estimate_batch_rows(self, table: str, identifiers: Sequence[str]) -> int:
        aggregates = ", ".join(f"avg(octet_length({identifier}))" for identifier in identifiers)
        (sizes,) = self.fetch_rows(f"SELECT {aggregates} FROM (SELECT * FROM {table} LIMIT {_SIZE_SAMPLE_ROWS})")
        return 1 + int(BATCH_BYTES / sum(8 + (size or 0) for size in sizes))

    def define_column(self, name: str, dtype: pl.DataType) -> ColumnDefinition:
        if is_sql_integer(dtype) or dtype.is_float():
            return ColumnDefinition(name, "REAL" if dtype.is_float() else "INTEGER")
        return ColumnDefinition(name, _TYPE_BY_DTYPE.get(dtype.base_type(), "TEXT"))

    def convert_fills(self, column: ColumnDefinition, fills: pl.Series) -> Variants:
        """Invert the text view of a column that is not all text: the text of a number or a blob is stored as one."""
        if fills.dtype != pl.String or not column.view_expression:
            return [fills]
        reals = fills.cast(pl.Float64, strict=False)
        is_not_number = reals.is_null() | ~reals.is_finite() | fills.str.contains(r"^(\+|0\d)")
        numbers = fills.set(is_not_number, None)
        blobs = fills.str.extract("^X'((?:[0-9A-F]{2})*)'$").str.decode("hex")
        return [numbers.cast(pl.Int64, strict=False), numbers.cast(pl.Float64), blobs, fills]

    def insert_rows(self, table: str, columns: Sequence[ColumnDefinition], values: Sequence[Variants]) -> None:
        placeholders = ", ".join(format_coalesce("?" for _ in variants) for variants in values)
        self.cursor.executemany(f"INSERT INTO {table} VALUES ({placeholders})", build_parameters(values))


def _define_stored_column(name: str, declared_type: str, classes: list[str]) -> tuple[ColumnDefinition, list[str]]:
    """Return the definition of a column with these storage `classes`, and the class of each selected expression."""
    identifier = quote_identifier(name)
    declared_type = declared_type and quote_identifier(declared_type)  # SQLite removes the quotes.
    if len(classes) == 1:
        return ColumnDefinition(name, declared_type, [identifier]), classes
    classes = classes or ["text"]
    expressions = [f"iif(typeof({identifier}) = '{storage_class}', {identifier}, NULL)" for storage_class in classes]
    view_class = "real" if classes == ["integer", "real"] else "text"
    view = f"iif(typeof({identifier}) = 'blob', quote({identifier}), CAST({identifier} AS {view_class}))"
    return ColumnDefinition(name, declared_type, expressions, view), [*classes, view_class]


DIALECT = SQLite

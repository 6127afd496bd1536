"""The interface of a database dialect, and the handling of its connection."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from typing import Any, ClassVar, Literal

import polars as pl
import pyarrow as pa
lazy from adbc_driver_manager import AdbcStatusCode, OperationalError

from unmiss.errors import InputError
from unmiss.files.source import flat
from unmiss.passwords import mask_password

BATCH_BYTES = 16 << 20

# The values of one column, as series of different types. A row's value is that of the first series that is not null.
type Variants = list[pl.Series]


@dataclass(frozen=True)
class ColumnDefinition:
    """How a column is declared, read and written.

    Attributes
    ----------
    name, declared_type
        `declared_type` is SQL, for CREATE TABLE.
    expressions
        SQL for the column's `Variants`, which represent every value exactly.
    view_expression, view_dtype
        SQL for the values that the model receives, if they are not the only variant, and a dtype to cast them to.
    strings
        How to read string values: "parsed" as the cells of a CSV file are, as "decimal" numbers, as "text" that may
        contain NA values, or as "literal" values or "categories" that are never NA values.
    cast_types
        The SQL types to which a value is cast in turn before it is inserted.
    """

    name: str
    declared_type: str
    expressions: Sequence[str] = ()
    view_expression: str | None = None
    view_dtype: pl.DataType | None = None
    strings: Literal["parsed", "decimal", "text", "literal", "categories"] = "parsed"
    cast_types: Sequence[str] = ()

    @property
    def selected_expressions(self) -> list[str]:
        """The variants, then the view if there is one."""
        return [*self.expressions, self.view_expression] if self.view_expression else list(self.expressions)


@dataclass(frozen=True)
class TableDefinition:
    """`options` is the SQL that follows the column list in CREATE TABLE."""

    columns: list[ColumnDefinition]
    options: str = ""


class Database(ABC):
    """A connection with an open transaction. A parameter named `table` is quoted SQL, and `name` is the user's text."""

    driver_name: ClassVar[str]

    def __init__(self, cursor: Any) -> None:
        self.cursor = cursor

    @staticmethod
    @abstractmethod
    def get_uri(location: str, is_writable: bool) -> str: ...

    @abstractmethod
    def begin_transaction(self, is_writable: bool) -> None: ...

    @abstractmethod
    def list_tables(self) -> dict[str, str]:
        """Return the quoted SQL for each name of a table or view."""

    def find_table(self, name: str) -> str | None:
        return self.list_tables().get(name)

    def quote_new_table(self, name: str) -> str:
        return quote_identifier(name)

    @abstractmethod
    def read_table(self, table: str) -> tuple[TableDefinition, Iterator[pa.RecordBatch]]:
        """Return the definition, and bounded batches of all its columns' `selected_expressions`."""

    @abstractmethod
    def define_column(self, name: str, dtype: pl.DataType) -> ColumnDefinition:
        """Return the definition of a new column that stores values of `dtype`."""

    def convert_fills(self, column: ColumnDefinition, fills: pl.Series) -> Variants:
        """Return the variants in which `column` stores new values."""
        return [fills]

    @abstractmethod
    def insert_rows(self, table: str, columns: Sequence[ColumnDefinition], values: Sequence[Variants]) -> None: ...

    def create_table(self, table: str, definition: TableDefinition) -> None:
        columns = ", ".join(f"{quote_identifier(column.name)} {column.declared_type}" for column in definition.columns)
        self.execute_statement(f"CREATE TABLE {table} ({columns}) {definition.options}")

    def execute_statement(self, statement: str) -> None:
        self.cursor.executescript(statement)

    def fetch_rows(self, query: str, *parameters: str) -> list[tuple[Any, ...]]:
        self.cursor.execute(query, parameters or None)
        return list(self.cursor.fetchall())

    def fetch_batches(self, query: str, statement_options: dict[str, str]) -> Iterator[pa.RecordBatch]:
        self.cursor.adbc_statement.set_options(**statement_options)
        self.cursor.execute(query)
        try:
            yield from self.cursor.fetch_record_batch()
        except (OSError, pa.ArrowInvalid) as error:  # pyarrow converts the driver's errors after the first row.
            raise OperationalError(str(error), status_code=AdbcStatusCode.IO) from None


def quote_identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def format_coalesce(expressions: Iterable[str]) -> str:
    first, *others = expressions
    return f"coalesce({', '.join([first, *others])})" if others else first


def build_parameters(values: Sequence[Variants]) -> pa.Table:
    """Return a table of all variants, named c0, c1 and so on, in types that both drivers bind without loss."""
    variants = (variant for column_values in values for variant in column_values)
    frame = pl.DataFrame({f"c{index}": _to_parameter(variant) for index, variant in enumerate(variants)})
    return frame.to_arrow(compat_level=pl.CompatLevel.oldest())


def _to_parameter(values: pl.Series) -> pl.Series:
    dtype = values.dtype
    if dtype.is_float():
        return values if dtype == pl.Float32 else values.cast(pl.Float64)
    if dtype in (pl.Boolean, pl.Binary, pl.String):
        return values
    if is_sql_integer(dtype):
        return values.cast(pl.Int64)
    if isinstance(dtype, pl.Datetime):
        return values.dt.to_string("%Y-%m-%d %H:%M:%S%.f" + ("%:z" if dtype.time_zone else ""))
    if dtype == pl.Time:
        return values.dt.to_string("%H:%M:%S%.f")
    return flat(values.alias("values").to_frame()).to_series().cast(pl.String)


def is_sql_integer(dtype: pl.DataType) -> bool:
    """Return whether every value of `dtype` fits a signed 64-bit integer."""
    return dtype in (pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32)


@contextmanager
def open_transaction(kind: str, location: str, *, is_writable: bool) -> Iterator[Database]:
    """Yield the database at `location`. The transaction is rolled back unless the block executes COMMIT."""
    dialect: type[Database] = import_module(f"{__package__}.{kind}").DIALECT
    try:
        driver = import_module(f"{dialect.driver_name}.dbapi")
    except ModuleNotFoundError as error:
        raise InputError(f"Databases need the package {error.name}. Install the extra unmiss[sql].") from None
    uri = dialect.get_uri(location, is_writable)
    try:
        with driver.connect(uri, autocommit=True) as connection, connection.cursor() as cursor:
            database = dialect(cursor)
            database.begin_transaction(is_writable)
            yield database
    except driver.Error as error:
        # The driver's message may quote the URI, so the exception is not chained.
        reason = _format_driver_error(str(error).replace(uri, mask_password(uri)))
        action = "write to" if is_writable else "read"
        raise InputError(f"Cannot {action} {mask_password(location)}: {reason}.") from None


def _format_driver_error(message: str) -> str:
    """Return the first line of `message` without ADBC's prefixes. Later lines repeat the SQL, or quote rows."""
    reason = message.strip().partition("\n")[0]
    for prefix in ("[libpq] ", "[SQLite] ", "ERROR:  ", "failed to execute query: "):
        reason = reason.rpartition(prefix)[2]
    return reason.rstrip(". ")

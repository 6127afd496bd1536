"""Create a table and insert its rows, in one transaction."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from unmiss.errors import InputError
from unmiss.files.formats.database.connection import Database, TableDefinition, Variants, open_transaction
from unmiss.files.formats.database.location import OutputTable


class TableWriter:
    def __init__(self, database: Database, destination: OutputTable) -> None:
        if database.find_table(destination.name):
            raise InputError(f"The {destination} already exists, and is never replaced. Choose another --output-table.")
        self.database, self._table = database, database.quote_new_table(destination.name)

    def create_table(self, definition: TableDefinition) -> None:
        self._definition = definition
        self.database.create_table(self._table, definition)

    def insert_rows(self, values: Sequence[Variants]) -> None:
        self.database.insert_rows(self._table, self._definition.columns, values)


@contextmanager
def open_table_writer(destination: OutputTable, *, commit: bool = True) -> Iterator[TableWriter]:
    """Yield a writer, and commit its table if the block succeeds."""
    path = Path(destination.database)
    is_new_file = destination.kind == "sqlite" and not path.exists()
    if is_new_file and not path.parent.is_dir():
        raise InputError(f"Cannot create {path}: the directory {path.parent} does not exist.")
    try:
        with open_transaction(destination.kind, destination.database, is_writable=True) as database:
            yield TableWriter(database, destination)
            database.execute_statement("COMMIT" if commit else "ROLLBACK")
    finally:
        if is_new_file and path.exists() and path.stat().st_size == 0:
            path.unlink()


def check_output_table(destination: OutputTable) -> None:
    """Raise InputError if `destination` cannot be created, by creating it in a transaction that is rolled back."""
    with open_table_writer(destination, commit=False) as writer:
        writer.create_table(TableDefinition([writer.database.define_column("value", pl.Int64())]))

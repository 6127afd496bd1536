"""What the commands do with a table in either database."""

import re
import sys
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest
from commands import invoke, n_filled, run

import unmiss
from unmiss.files import ReadOptions
from unmiss.files.formats.database.writer import TableWriter

ORDERS_SCRIPT = """
CREATE TABLE orders (id integer PRIMARY KEY, weight double precision, price double precision, size text);
INSERT INTO orders WITH RECURSIVE numbers(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM numbers WHERE i < 400)
SELECT i, i * 37 % 101 / 4.0, CASE WHEN i % 10 > 0 THEN i * 37 % 101 / 2.0 + i % 3 END,
CASE WHEN i % 8 = 0 THEN NULL WHEN i * 37 % 101 > 50 THEN 'large' ELSE 'small' END FROM numbers;
"""
FAST = ("--method", "mode")


@pytest.fixture
def orders(database):
    """The arguments that read a table with 40 missing prices and 50 missing sizes."""
    database.execute_script(ORDERS_SCRIPT)
    return database.location, "--table", "orders"


@pytest.mark.usefixtures("read_mode")
@pytest.mark.parametrize("read_mode", ["streamed"], indirect=True)
def test_fill_writes_a_new_table(database, orders):
    before = database.fetch_rows("SELECT * FROM orders")
    summary = run("fill", *orders, "--output-table", "filled", "--cells", "cells.csv")
    after = database.fetch_rows("SELECT * FROM filled")
    assert n_filled(summary) == {"price": 40, "size": 50}
    assert pl.read_csv("cells.csv").height == 90
    assert database.fetch_rows("SELECT * FROM orders") == before
    assert database.get_column_types("filled") == database.get_column_types("orders")
    for old_row, new_row in zip(before, after, strict=True):
        assert all(new is not None and old in (None, new) for old, new in zip(old_row, new_row, strict=True))
    assert max(abs(price - 2 * weight - 1) for _, weight, price, _ in after) < 5


@pytest.mark.parametrize(
    "command",
    [
        ["fill", *FAST],
        ["describe"],
        ["ampute"],
        ["screen", "--target", "weight"],
        ["analyze", "--formula", "price ~ weight", "--draws", "2"],
        ["compare", "--methods", "mode", "--mechanisms", "mcar", "--rates", "0.1", "--repeats", "1"],
    ],
    ids=lambda command: command[0],
)
@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_commands_read_a_table_as_they_read_a_file(database, orders, command):
    rows = database.fetch_rows("SELECT * FROM orders")
    pl.DataFrame(rows, ["id", "weight", "price", "size"], orient="row").write_parquet("orders.parquet")
    outputs = [invoke(*command, *source).out for source in (orders, ["orders.parquet"])]
    actual, expected = (re.sub(r" +[\d.]+  best", "", output) for output in outputs)  # `compare` prints its run time.
    assert actual == expected


def test_a_saved_model_fills_a_view_of_one_row(database, orders):
    run("fit", *orders, "-o", "model.unmiss")
    database.execute_script("CREATE VIEW latest AS SELECT * FROM orders WHERE id = 40")
    run("fill", database.location, "--table", "latest", "--model", "model.unmiss", "--output-table", "filled")
    assert database.fetch_rows("SELECT * FROM filled") == [(40, 16.5, pytest.approx(34, abs=3), "large")]


def test_draws_and_amputed_rows_keep_the_column_types(database, orders):
    run("fill", *orders, "--draws", 2, "--output-table", "draws")
    assert database.fetch_rows('SELECT ".imp", count(price) FROM draws GROUP BY 1 ORDER BY 1') == [
        (0, 360),
        (1, 400),
        (2, 400),
    ]
    assert database.get_column_types("draws")[2:] == database.get_column_types("orders")
    hidden_count = run("ampute", *orders, "--only", "weight", "--output-table", "amputed")["n_hidden"]
    assert database.fetch_rows("SELECT count(*) FROM amputed WHERE weight IS NULL") == [(hidden_count,)] != [(0,)]


def test_an_existing_table_is_not_replaced(database, orders):
    database.execute_script("CREATE VIEW recent AS SELECT id FROM orders")
    for name in "orders", "recent":
        assert "already exists" in run("fill", *orders, "--output-table", name, status=2)
    assert database.fetch_rows("SELECT count(price) FROM orders") == [(360,)]


@pytest.mark.usefixtures("read_mode")
@pytest.mark.parametrize("read_mode", ["streamed"], indirect=True)
def test_a_failure_after_some_batches_leaves_no_table(database, orders, monkeypatch):
    insert_rows, calls = TableWriter.insert_rows, []

    def interrupt_second_batch(writer, values):
        insert_rows(writer, values)
        calls.append(values)
        if len(calls) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(TableWriter, "insert_rows", interrupt_second_batch)
    invoke("fill", *orders, *FAST, "--output-table", "filled", status=130)
    assert database.list_tables() == ["orders"]


def test_a_stream_is_unaffected_by_later_writes(database, orders):
    stream = unmiss.files.stream(database.location, ReadOptions(table="orders"))
    database.execute_script("DROP TABLE orders")
    assert pl.concat(stream.batches())["id"].to_list() == list(range(1, 401))


def test_names_are_quoted(database, orders):
    database.execute_script(
        'CREATE TABLE "My ""x"".y" AS SELECT weight AS "select", price AS "a""b?, $1 é" FROM orders'
    )
    name = 'new"; DROP TABLE orders; --'
    run("fill", database.location, "--table", 'My "x".y', *FAST, "--output-table", name)
    assert database.list_tables() == ['My "x".y', name, "orders"]
    assert database.fetch_rows('SELECT count("a""b?, $1 é") FROM "new""; DROP TABLE orders; --"') == [(400,)]


def test_a_file_is_written_to_a_database(database):
    columns = {
        "count": [2**62, None, 2**62],
        "ratio": [0.1, None, 0.1],
        "amount": [Decimal("12345678901234567890.12")] * 3,
        "flag": [True, None, True],
        "day": [date(2024, 2, 29)] * 3,
        "instant": [datetime(2024, 2, 29, 1, 2, 3, 4, UTC)] * 3,
        "start": [time(1, 2, 3, 4)] * 3,
        "blob": [b"\0\xff"] * 3,
    }
    pl.DataFrame(columns).write_parquet("in.parquet")
    run("fill", "in.parquet", *FAST, "--only", "count,ratio,flag", "-o", database.location, "--output-table", "filled")
    row = database.fetch_rows("SELECT * FROM filled")[0]
    assert [str(value).removeprefix("b") for value in row[2:3] + row[4:7]] == [
        str(columns[name][0]) for name in ("amount", "day", "instant", "start")
    ]
    assert (*row[:2], row[3], row[7]) == (2**62, 0.1, True, b"\0\xff")


def test_a_table_is_copied_between_databases(sqlite, postgresql):
    sqlite.execute_script(ORDERS_SCRIPT)
    run("fill", sqlite.location, "--table", "orders", *FAST, "-o", postgresql.location, "--output-table", "first")
    run("fill", postgresql.location, "--table", "first", *FAST, "-o", "copy.db", "--output-table", "second")
    copied = unmiss.files.read("copy.db", ReadOptions(table="second")).frame
    assert copied.rows() == postgresql.fetch_rows("SELECT * FROM first")
    assert copied["price"].count() == 400


def test_errors_name_the_cause(database, orders):
    database.execute_script("CREATE TABLE empty (x integer)")
    for arguments, expected_message in [
        ([], "name a table with --table. Choose from 'empty', 'orders'"),
        (["--table", "order"], "Did you mean 'orders'?"),
        (["--table", "empty"], "no rows"),
        (["--table", "orders", "--output-table", ""], "needs a table name"),
        (["--table", "orders", "--output-table", "new", "-o", "out.csv"], "-o must be an SQLite file"),
        (["--table", "orders", "--output-table", "new", "--scheduler", "none"], "cannot be used with --output-table"),
        (["--table", "orders", "-o", database.location], "with --output-table"),
    ]:
        assert expected_message in run("fill", database.location, *arguments, status=2)
    assert database.list_tables() == ["empty", "orders"]


def test_database_options_need_a_database():
    Path("in.csv").write_text("x,y\n1,2\n3,\n")
    assert "needs an existing SQLite file" in run("fill", "absent.sqlite", "--table", "orders", status=2)
    assert "needs a database" in run("fill", "in.csv", "--output-table", "filled", status=2)
    assert "does not exist" in run("fill", "in.csv", "-o", "absent/new.sqlite", "--output-table", "filled", status=2)
    run("fill", "in.csv", "--only", "z", "-o", "new.sqlite", "--output-table", "filled", status=2)
    assert [path.name for path in Path().iterdir()] == ["in.csv"]


def test_a_missing_driver_names_the_extra(sqlite, monkeypatch):
    sqlite.execute_script(ORDERS_SCRIPT)
    monkeypatch.setitem(sys.modules, "adbc_driver_sqlite.dbapi", None)
    assert "unmiss[sql]" in run("describe", sqlite.location, "--table", "orders", status=2)

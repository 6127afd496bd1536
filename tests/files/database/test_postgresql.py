"""PostgreSQL's types, schemas, privileges and passwords."""

import re
import traceback
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest
from commands import invoke, n_filled, run
from databases import ENCODED_PASSWORD, PASSWORD

import unmiss
from unmiss.files import ReadOptions
from unmiss.impute.modelfile import read_model

# By column: the type, and the values of the rows, of which i is the number.
COLUMNS = {
    "small": ("smallint", "i % 50"),
    "big": ("bigint", "9007199254740993 + i"),
    "single": ("real", "i / 7.0"),
    "double": ("double precision", "i / 7.0"),
    "price": ("numeric(10, 2)", "i * 37 % 101 / 7.0"),
    "exact": ("numeric", "CASE WHEN i % 2 = 0 THEN i / 7.000000000000000000000000 ELSE i END"),
    "cost": ("money", "i * 37 % 101 * 100.25"),
    "quantity": ("positive", "1 + i % 20"),
    "flag": ("boolean", "i % 3 = 0"),
    "key": ("uuid", "md5(i::text)"),
    "document": ("json", """'{"b":  ' || i % 3 || ', "a": 1.0}'"""),
    "binary_document": ("jsonb", "CASE WHEN i % 2 = 0 THEN 'null' ELSE '[1]' END"),
    "day": ("date", "DATE '2024-01-01' + i * 37 % 300"),
    "expiry": ("date", "CASE i % 3 WHEN 0 THEN 'infinity' WHEN 1 THEN '0044-03-15 BC' ELSE '2024-01-01' END"),
    "instant": ("timestamptz", "TIMESTAMPTZ '2024-03-30 12:00+05:30' + i * 37 % 101 * INTERVAL '1:00:00.000001'"),
    "local": ("timestamp(0)", "TIMESTAMP '0001-01-01' + i * 37 % 101 * INTERVAL '1 hour'"),
    "start": ("time", "TIME '00:00' + i * 37 % 101 * INTERVAL '1.5 second'"),
    "zoned": ("timetz", "'12:00+0' || i % 3"),
    "duration": ("interval", "i * 37 % 101 * CASE WHEN i % 2 = 0 THEN INTERVAL '1 day' ELSE INTERVAL '-24:00' END"),
    "term": ("interval", "i % 3 * INTERVAL '1 month'"),
    "padded": ('char(4) COLLATE "C"', "chr(97 + i % 3) || 'x'"),
    "rating": ("level", "(ARRAY['10', '30', 'NA'])[1 + i % 3]"),
    "tags": ("text[]", "ARRAY['a b', NULL, (i % 2)::text]"),
    "pair": ("coordinates", "ROW(i % 2, NULL)"),
    "address": ("inet", "'10.0.0.' || i % 3"),
    "bits": ("bit(3)", "i % 8"),
    "span": ("int4range", "int4range(0, i % 3)"),
    "image": ("bytea", "decode(repeat('00ff', i % 3), 'hex')"),
}
FAST = ("--method", "mode")


def create_numbered_table(postgresql, columns, table="source"):
    """Create a table with 150 rows, in which each column is NULL in every 13th row."""
    declarations = ", ".join(f"{name} {sql_type}" for name, (sql_type, _) in columns.items())
    values = ", ".join(
        f"CASE WHEN (i + {index}) % 13 > 0 THEN ({sql})::{sql_type} END"
        for index, (sql_type, sql) in enumerate(columns.values())
    )
    postgresql.execute_script(
        f"CREATE TABLE {table} ({declarations});\nINSERT INTO {table} SELECT {values} FROM generate_series(1, 150) i"
    )


@pytest.fixture
def source(postgresql):
    create_numbered_table(postgresql, {name: COLUMNS[name] for name in ("small", "price")})
    return postgresql.location, "--table", "source"


@pytest.mark.usefixtures("read_mode")
def test_values_and_types_are_unchanged(postgresql):
    postgresql.execute_script(
        "CREATE DOMAIN positive AS integer CHECK (VALUE > 0);\nCREATE TYPE level AS ENUM ('10', '30', 'NA');\n"
        "CREATE TYPE coordinates AS (x integer, y integer)"
    )
    create_numbered_table(postgresql, COLUMNS)
    session = "?options=-cDateStyle%3DSQL,DMY%20-cTimeZone%3DAsia/Tehran%20-cextra_float_digits%3D-5"
    summary = run("fill", postgresql.location + session, "--table", "source", *FAST, "--output-table", "filled")
    assert postgresql.get_column_types("filled") == postgresql.get_column_types("source")
    texts = ", ".join(f"{name}::text" for name in COLUMNS)
    before, after = (postgresql.fetch_rows(f"SELECT {texts} FROM {table}") for table in ("source", "filled"))
    fill_counts = dict.fromkeys(COLUMNS, 0)
    for old_row, new_row in zip(before, after, strict=True):
        for name, old, new in zip(COLUMNS, old_row, new_row, strict=True):
            assert old in (None, new), name
            fill_counts[name] += old != new
    assert {name: count for name, count in fill_counts.items() if count} == n_filled(summary)
    kinds = {column["column"]: column["kind"] for column in summary["columns"] if column["n_filled"]}
    expected_kinds = {"price": "number", "exact": "number", "cost": "number", "quantity": "whole", "day": "date"}
    assert kinds.items() >= (expected_kinds | {"instant": "date", "duration": "time", "rating": "category"}).items()


@pytest.mark.usefixtures("read_mode")
@pytest.mark.parametrize("read_mode", ["streamed"], indirect=True)
def test_a_file_gets_every_digit_of_a_numeric_column(postgresql):
    long_columns = {"huge": ("numeric", "1e40 + i / 4.0"), "whole": ("numeric(25)", "1e20 + i % 7")}
    columns = {name: COLUMNS[name] for name in ("price", "exact")} | long_columns
    create_numbered_table(postgresql, columns)
    run("fill", postgresql.location, "--table", "source", *FAST, "-o", "filled.parquet")
    filled = pl.read_parquet("filled.parquet")
    assert filled.dtypes[:2] == [pl.Float64, pl.Decimal]
    assert filled["exact"].null_count() == 0
    texts = ", ".join(f"{name}::text" for name in columns)
    for old_row, new_row in zip(postgresql.fetch_rows(f"SELECT {texts} FROM source"), filled.rows(), strict=True):
        assert all(old is None or Decimal(old) == Decimal(str(new)) for old, new in zip(old_row, new_row, strict=True))


def test_names_may_have_a_schema(postgresql):
    postgresql.execute_script("CREATE SCHEMA sales")
    create_numbered_table(postgresql, {"price": COLUMNS["price"]}, "sales.source")
    arguments = "fill", postgresql.location, "--table", "sales.source", *FAST, "--output-table"
    run(*arguments, "sales.filled")
    assert postgresql.fetch_rows("SELECT count(price) FROM sales.filled") == [(150,)]
    run(*arguments, "unmiss_staging")
    assert postgresql.fetch_rows("SELECT count(price) FROM public.unmiss_staging") == [(150,)]
    assert "already exists" in run(*arguments, "sales.source", status=2)
    assert "would truncate" in run(*arguments, "é" * 32, status=2)


def test_nanoseconds_are_not_rounded(postgresql):
    pl.DataFrame({"instant": pl.Series([1, 2]).cast(pl.Datetime("ns")), "x": [1.5, None]}).write_parquet("in.parquet")
    message = run("fill", "in.parquet", *FAST, "-o", postgresql.location, "--output-table", "filled", status=2)
    assert "'instant' has nanoseconds" in message
    assert postgresql.list_tables() == []


def test_a_role_that_may_only_read(postgresql, source):
    postgresql.execute_script(
        f"CREATE ROLE reader LOGIN PASSWORD '{PASSWORD}';\nGRANT USAGE ON SCHEMA public TO reader;\n"
        "GRANT SELECT ON source TO reader"
    )
    arguments = "fill", postgresql.location.replace("tester", "reader"), "--table", "source", *FAST
    assert run(*arguments, "-o", "filled.csv")["rows"] == 150
    assert "permission denied" in run(*arguments, "--output-table", "filled", status=2)


def test_a_server_error_during_the_read_is_reported(postgresql):
    postgresql.execute_script("CREATE VIEW ratios AS SELECT 1 / (90000 - i) AS x FROM generate_series(1, 90000) i")
    message = run("describe", postgresql.location, "--table", "ratios", status=2)
    assert re.fullmatch(r"Error: Cannot read postgresql://\S+: division by zero.\n", message)


def assert_no_password(text):
    assert not re.search("Zq7xW|Kv93", text), text


def test_no_output_contains_the_password(postgresql, source, monkeypatch):
    without_password = postgresql.location.replace(f":{ENCODED_PASSWORD}", "")
    uris = [
        postgresql.location,
        postgresql.location.replace(ENCODED_PASSWORD, PASSWORD).replace("postgresql:", "postgresql+psycopg:"),
        f"{without_password}?password={PASSWORD}&application_name=test",
    ]
    for index, uri in enumerate(uris):
        options = ["--json"] if index else ["--report", "report.html"]
        output = invoke("fill", uri, "--table", "source", *FAST, "--output-table", f"filled_{index}", *options)
        assert "***" in output.out + output.err
        assert_no_password(output.out + output.err)
    assert_no_password(Path("report.html").read_text())
    assert_no_password(invoke("fit", *source, *FAST, "-o", "model.unmiss").err)
    assert_no_password(repr(read_model("model.unmiss")))
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    run("describe", without_password, "--table", "source")


def test_no_error_contains_the_password(postgresql, source):
    uri = postgresql.location.replace(ENCODED_PASSWORD, PASSWORD)
    bad_uris = [uri.replace("%zz", "wrong"), uri + "_absent", uri + "?unknown=1", uri.replace("127.0.0.1", "[::1")]
    for bad_uri in bad_uris:
        with pytest.raises(unmiss.InputError, match="Cannot read postgresql://tester:") as error:
            unmiss.files.read(bad_uri, ReadOptions(table="source"))
        assert_no_password("".join(traceback.format_exception(error.value)))
    for arguments in [
        [uri],
        ["fill", uri],
        ["fill", uri, uri],
        ["fill", uri.replace("postgresql", "mysql")],
        ["fill", *source, f"--output={uri}"],
        ["fill", *source, "--model", uri],
        ["fill", *source, "--sheet", "1"],
        ["fill", f"user=tester password={PASSWORD}", "--table", "source"],
        ["fit", *source, "-o", uri],
    ]:
        assert_no_password(invoke(*arguments, status=2).err)

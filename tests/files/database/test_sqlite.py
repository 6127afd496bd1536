"""SQLite's storage classes, and the safety of its file."""

import re
from pathlib import Path

import pytest
from commands import run

# By declaration: the values of the rows, of which i is the number.
EXPRESSIONS = {
    "big INTEGER": "9007199254740993 + i",
    "late REAL": "iif(i > 250, i / 3.0, NULL)",
    "price DECIMAL(10, 2)": "iif(i % 2, i, i + 0.25)",
    "imported INTEGER": "iif(i % 11, i % 50, '')",
    "untyped": "CASE i % 3 WHEN 0 THEN i WHEN 1 THEN i / 7.0 ELSE CAST(i AS TEXT) END",
    "answer": "CASE i % 3 WHEN 0 THEN 'refused' ELSE 4 END",
    "anything": "CASE i % 4 WHEN 0 THEN x'00ff' WHEN 1 THEN 9007199254740993 WHEN 2 THEN 1e300 ELSE 'a' END",
    "code VARCHAR(3)": "printf('%03d', i % 4)",
    "amount TEXT": "printf('%.2f', i / 7.0)",
    "label TEXT": "CASE i % 9 WHEN 0 THEN ' North' WHEN 1 THEN 'a' || char(0) || 'é' ELSE 'north' END",
    "day DATE": "date('2024-01-01', (i * 37 % 300) || ' days')",
    "stamp TIMESTAMP": "datetime('2024-01-01', (i * 7919 % 9973) || ' minutes')",
    "flag BOOLEAN": "i % 3 = 0",
    "image BLOB": "zeroblob(i % 3)",
}


def create_numbered_table(sqlite, expressions, options=""):
    """Create the table `source` with 300 rows, in which each column is NULL in every 13th row."""
    values = ", ".join(f"iif((i + {index}) % 13, {sql}, NULL)" for index, sql in enumerate(expressions.values()))
    sqlite.execute_script(
        f"CREATE TABLE source ({', '.join(expressions)}) {options}; INSERT INTO source WITH RECURSIVE numbers(i) AS "
        f"(SELECT 1 UNION ALL SELECT i + 1 FROM numbers WHERE i < 300) SELECT {values} FROM numbers"
    )


def fill_and_compare(sqlite, *options, table="source"):
    """Assert that observed values and their storage classes are unchanged, and return the fills by column."""
    run("fill", sqlite.location, "--table", table, "--method", "mode", "--output-table", "filled", *options)
    fills = {}
    for name, _ in sqlite.get_column_types(table):
        before, after = (sqlite.fetch_rows(f"SELECT {name} FROM {source}") for source in (table, "filled"))
        pairs = [(old, new) for (old,), (new,) in zip(before, after, strict=True)]
        assert [(old, new) for old, new in pairs if old not in (None, "") and repr(old) != repr(new)] == []
        fills[name] = {new for old, new in pairs if old in (None, "")}
    return fills


@pytest.mark.usefixtures("read_mode")
def test_values_and_storage_classes_are_unchanged(sqlite):
    create_numbered_table(sqlite, EXPRESSIONS)
    fills = fill_and_compare(sqlite)
    assert sqlite.get_column_types("filled") == sqlite.get_column_types("source")
    assert fills["answer"] == {4}
    assert fills["anything"] < {b"\0\xff", 9007199254740993, 1e300, "a"}
    for name, pattern in {
        "late": r"\d+\.\d+",
        "imported": r"\d+",
        "untyped": r"[\d.]+",
        "code": r"'00\d'",
        "amount": r"'\d+\.\d\d'",
        "day": r"'2024-\d\d-\d\d'",
        "stamp": r"'2024-\d\d-\d\d \d\d:\d\d:00'",
    }.items():
        assert all(re.fullmatch(pattern, repr(fill)) for fill in fills[name]), name


def test_a_strict_table_stays_strict(sqlite):
    create_numbered_table(sqlite, {"code ANY": "iif(i % 2, '007', 7)", "weight REAL": "i / 7.0"}, "STRICT")
    assert None not in fill_and_compare(sqlite)["weight"]


def test_a_view_keeps_values_that_its_declared_type_would_convert(sqlite):
    create_numbered_table(sqlite, {"number INTEGER": "i % 5", "code TEXT": "printf('%03d', i % 4)"})
    sqlite.execute_script(
        "CREATE VIEW mixed AS SELECT number AS a, code AS b FROM source UNION ALL SELECT code, number FROM source"
    )
    fill_and_compare(sqlite, table="mixed")


def test_rows_keep_their_order_despite_an_index(sqlite):
    create_numbered_table(sqlite, {"x REAL": "i * 37 % 101", "y REAL": "i"})
    sqlite.execute_script("CREATE INDEX covering ON source (x, y); ALTER TABLE source ADD z AS (2 * y)")
    run("fill", sqlite.location, "--table", "SOURCE", "--method", "mode", "--output-table", "filled")
    assert sqlite.fetch_rows("SELECT z FROM filled LIMIT 3") == [(2,), (4,), (6,)]


def test_no_output_file_replaces_a_database(sqlite):
    create_numbered_table(sqlite, {"x REAL": "i", "y REAL": "i % 7"})
    content = Path(sqlite.location).read_bytes()
    Path("shop.dat").write_bytes(content)
    for source, command, option in [
        ("shop.dat", "fill", "-o"),
        ("shop.dat", "fit", "-o"),
        (sqlite.location, "fill", "--cells"),
        (sqlite.location, "describe", "--report"),
    ]:
        run(command, source, "--table", "source", option, "shop.dat", status=2)
    run("fill", "shop.dat", "--table", "source", "--output-table", "SOURCE", status=2)
    run("fill", "shop.dat", "--table", "source", "--method", "mode", "-o", "filled.csv")
    assert Path("shop.dat").read_bytes() == content


def test_damaged_data_is_an_error(sqlite):
    create_numbered_table(sqlite, {"name TEXT": "CAST(x'ff41' AS TEXT)"})
    assert "'name' has text that is not valid UTF-8" in run("describe", sqlite.location, "--table", "source", status=2)
    Path("truncated.db").write_bytes(Path(sqlite.location).read_bytes()[:200])
    assert "Cannot read truncated.db" in run("describe", "truncated.db", "--table", "source", status=2)

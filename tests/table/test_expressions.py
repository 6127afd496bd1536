"""An SQL expression reads the table's columns and nothing else."""

from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest

from unmiss import Imputer, InputError, load

ROWS = np.arange(40)
TABLE = pd.DataFrame(
    {"x": ROWS / 2, "y": np.where(ROWS % 4, np.sin(ROWS), np.nan), "note": ["select a", "from b"] * 20}
)
TABLE = TABLE.assign(day=pd.date_range("2019-12-12", periods=40), table=ROWS % 3, **{"^x.*$": -ROWS / 2, "*": ROWS / 4})
SUBQUERY = "SELECT a FROM read_csv('other.csv')"


@pytest.fixture
def parsed_expressions(monkeypatch):
    expressions, parse = [], pl.sql_expr
    monkeypatch.setattr(pl, "sql_expr", lambda text: expressions.append(text) or parse(text))
    return expressions


@pytest.mark.parametrize(
    "condition",
    [
        f"x > ({SUBQUERY})",
        f"x IN ({SUBQUERY.lower()})",
        "x IN (FROM read_csv('other.csv'))",
        "trim(FROM read_csv('other.csv')) = note",
        f"x > (/**/{SUBQUERY})",
        f"x > 1 -- '\n + ({SUBQUERY}) --'",
        f"note = $$'$$ OR x > ({SUBQUERY}) OR note = $$'$$",
        f"note = E'\\'' OR x > ({SUBQUERY}) OR note = E'\\''",
        "x > (VALUES (1))",
        "x > 1e1FROM read_csv('other.csv')",
        f"x > 1; {SUBQUERY}",
        "x" + " + x" * 1_000 + " > 0",
    ],
    ids=range(12),
)
def test_a_query_never_reaches_the_parser(condition, parsed_expressions):
    with pytest.raises(InputError, match="Cannot parse"):
        Imputer(where={"y": condition}).fit(TABLE)
    assert parsed_expressions == []


def test_a_query_in_a_model_file_never_reaches_the_parser(tmp_path, parsed_expressions):
    imputer = Imputer(where={"y": "x > 1"}).fit(TABLE)
    schema = imputer.fitted_.schema
    columns = [replace(column, where=column.where and f"x > ({SUBQUERY})") for column in schema.columns]
    imputer.fitted_ = replace(imputer.fitted_, schema=replace(schema, columns=columns))
    imputer.save(tmp_path / "model")
    with pytest.raises(InputError, match="belongs to a query"):
        load(tmp_path / "model").transform(TABLE)
    assert not any("read_csv" in expression for expression in parsed_expressions)


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("note = 'select a' AND x > 1.5e0", (ROWS % 2 == 0) & (ROWS > 3)),
        ("EXTRACT(year FROM day) >= 2020", ROWS >= 20),
        ("x IS DISTINCT FROM 2", ROWS != 4),
        ("(table + 1) IN (1, 2)", ROWS % 3 < 2),
        ('"^x.*$" < -5', ROWS > 10),
        ('"*" > 5', ROWS > 20),
        ("CASE WHEN x BETWEEN 2 AND 4 THEN true ELSE x::int = 10 END", np.isin(ROWS, [4, 5, 6, 7, 8, 20, 21])),
    ],
)
def test_scalar_expression(condition, expected):
    filled = Imputer(where={"y": condition}, rules=False).fit_transform(TABLE)
    assert filled["y"].notna().tolist() == (expected | TABLE["y"].notna()).tolist()

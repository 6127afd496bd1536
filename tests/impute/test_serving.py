"""A fitted model on new rows: records, unknown columns, other spellings, and drift."""

import datetime as dt
import json
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from commands import invoke, run

import unmiss


def generate_orders(row_count=600, seed=0):
    rng = np.random.default_rng(seed)
    products, distances = rng.integers(12, size=row_count), rng.uniform(0, 50, row_count)
    table = pd.DataFrame(
        {
            "product": [f"Item {code}" for code in products],
            "price": 5 + 2.5 * products,
            "distance": distances,
            "days": np.rint(2 + distances / 5 + rng.normal(size=row_count)).astype(int),
            "courier": np.where(distances + rng.normal(0, 3, row_count) > 25, "Van", "Bike"),
            "ordered": pd.Timestamp("2026-01-01")
            + pd.to_timedelta(100 * seed + rng.integers(100, size=row_count), "D"),
        }
    )
    return table.assign(distance=table["distance"].mask(rng.random(row_count) < 0.1))


@pytest.fixture(scope="module")
def imputer():
    return unmiss.Imputer().fit(generate_orders())


def list_changes(imputer, batch):
    result = imputer.check_drift(batch).query("drifted")
    return dict(zip(result["column"].fillna(result["rule"]), result["change"], strict=True))


def test_records_are_filled_as_a_table_is(imputer):
    table = generate_orders(40, seed=1)
    table = table.astype(object).mask(np.random.default_rng(0).random(table.shape) < 0.2, None)
    records = table.to_dict("records")
    expected = imputer.transform(table).to_dict("records")
    assert imputer.transform(records) == expected
    assert [imputer.transform(record) for record in records[:8]] == expected[:8]
    assert records == table.to_dict("records")


def test_a_record_keeps_its_other_keys_and_gains_the_absent_ones(imputer):
    record = imputer.transform({"request": {"id": 7}, "product": "Item 4", "distance": 45, "days": None})
    assert list(record)[:4] == ["request", "product", "distance", "days"]
    assert (record["request"], record["price"], record["courier"], record["days"]) == ({"id": 7}, 15.0, "Van", 11)
    assert [type(record[name]) for name in ("price", "days", "ordered")] == [float, int, dt.datetime]
    assert imputer.transform([]) == []
    assert imputer.uncertainty([record | {"days": None}])["column"].to_list() == ["days"]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"Distance": 4.0, "days": 3}, "key 'Distance', but lacks the fitted column 'distance'"),
        ({"body": {"days": 3}}, "none of the fitted columns"),
        ({"distance": "far"}, "'distance' should hold numbers, but has 'far'"),
        ({"distance": [4.0], "days": [3]}, "not a dict"),
    ],
)
def test_a_malformed_record_is_refused(imputer, record, message):
    with pytest.raises(unmiss.InputError, match=message):
        imputer.transform(record)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_unknown_columns_pass_through(imputer, convert):
    table = generate_orders(20, seed=1)
    filled = imputer.transform(convert(pd.concat([pd.Series([None, 1.5] * 10, name="extra"), table], axis=1)))
    assert list(filled.columns) == [*table.columns, "extra"]
    np.testing.assert_array_equal(filled["extra"], [np.nan, 1.5] * 10)
    np.testing.assert_array_equal(filled["distance"], imputer.transform(table)["distance"])


def test_model_input_has_only_the_fitted_columns():
    table = generate_orders(100)
    for imputer in unmiss.Imputer(encode=True), unmiss.Imputer().set_output(transform="pandas"):
        assert list(imputer.fit(table).transform(table.assign(extra=1)).columns) == list(
            imputer.get_feature_names_out()
        )


def test_a_label_is_read_whatever_its_case_and_padding(imputer):
    record = imputer.transform({"product": " ITEM  4 ", "courier": "van"})
    assert (record["product"], record["price"]) == (" ITEM  4 ", 15.0)
    assert record["distance"] > 30


def test_batches_from_the_same_distribution_are_not_flagged(imputer):
    assert not any(
        list_changes(imputer, generate_orders(count, seed)) for seed, count in enumerate([5, 60, 300, 2_000], 1)
    )


@pytest.mark.parametrize(
    ("column", "change", "name", "phrase"),
    [
        ("days", lambda table: 14 - table["days"], "days", "outside their intervals"),
        ("courier", lambda table: table["courier"].to_numpy()[::-1], "courier", "of hidden labels wrong"),
        (
            "courier",
            lambda table: table["courier"].mask(table.index % 5 == 0, "Drone"),
            "courier",
            "60 of 300 values of a new",
        ),
        ("distance", lambda table: table["distance"] * 1.3, "distance", "out of range"),
        ("days", lambda table: table["days"].mask(table.index % 4 == 0), "days", "25% missing, from 0%"),
        ("distance", lambda table: table["distance"].fillna(5 * table["days"] - 10), "distance", "0% missing"),
        ("price", lambda table: table["price"] * 1.3, "price is fixed by product", "broken in 300 of 300 rows"),
    ],
)
def test_each_kind_of_drift_is_named(imputer, column, change, name, phrase):
    assert phrase in list_changes(imputer, generate_orders(300, seed=1).assign(**{column: change}))[name]


def test_transform_warns_only_when_a_rule_is_contradicted(imputer):
    batch = generate_orders(300, seed=1)
    with warnings.catch_warnings(action="error"):
        imputer.transform(batch.assign(price=batch["price"].mask(batch.index == 0, 1.0)))
    with pytest.warns(unmiss.DriftWarning, match=r"price is fixed by product \(300 of 300") as caught:
        imputer.transform(batch.assign(price=batch["price"] * 1.3))
    assert caught[0].filename == __file__


def test_the_command_has_an_exit_status_and_a_report(imputer, tmp_path):
    model, source, report = tmp_path / "model", tmp_path / "batch.csv", tmp_path / "report.html"
    imputer.save(model)
    batch = generate_orders(300, seed=1).assign(request="a")
    batch.to_csv(source, index=False)
    assert run("check", source, "--model", model)["drifted"] is False
    batch.assign(price=batch["price"] * 1.3).to_csv(source, index=False)
    result = json.loads(invoke("check", source, "--model", model, "--json", "--report", report, status=3).out)
    assert {check["rule"] for check in result["checks"] if check["drifted"]} == {None, "price is fixed by product"}
    assert "broken in 300 of 300 rows" in report.read_text()
    summary = run("fill", source, "--model", model, "-o", tmp_path / "out.csv")
    assert any("break what held at fit" in note for note in summary["notes"])
    assert list(pd.read_csv(tmp_path / "out.csv").columns) == list(batch.columns)

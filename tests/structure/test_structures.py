"""Every entry point reports the same detected structures, with their sources and overrides."""

import pickle
import re
import warnings
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from commands import invoke, run
from samples import intensities, panel, water

import unmiss
from unmiss.files import streaming
from unmiss.impute import partitioned
from unmiss.table import sampling

AUTO = {"group": "auto", "time": "auto"}


def make_orders(row_count=400):
    """Return generated orders with a sum, a lookup, a skip pattern, a flag, a skewed amount and two keys."""
    rng = np.random.default_rng(0)
    net, tax = rng.lognormal(3, 1.5, (2, row_count)).round(2)
    product, is_gift = rng.integers(4, size=row_count), rng.random(row_count) < 0.5
    table = pd.DataFrame(
        {
            "net": net,
            "tax": tax,
            "total": (net + tax).round(2),
            "product": np.array(list("abcd"))[product],
            "price": np.array([2.5, 9.5, 4.5, 7.5])[product],
        }
    )
    return table.mask(rng.random(table.shape) < 0.1).assign(
        gift=np.where(is_gift, "yes", "no"),
        wrapping=np.where(is_gift, rng.choice(["red", "blue"], row_count), None),
        urgent=np.where(rng.random(row_count) < 0.6, "x", None),
        order_id=rng.choice(5_000, row_count, replace=False),
        token=[f"T{value:08}" for value in rng.choice(10**8, row_count, replace=False)],
    )


def make_schools():
    """Return generated pupils whose schools differ too little to improve a fill."""
    rng = np.random.default_rng(0)
    school = np.arange(12).repeat(25)
    score = rng.normal(0, 0.1, 12)[school] + rng.normal(size=300)
    table = pd.DataFrame({"school": [f"S{index}" for index in school], "age": rng.normal(size=300), "score": score})
    return table.assign(score=table["score"].mask(rng.random(300) < 0.2)).round(3)


TABLES = {
    "orders": make_orders(),
    "schools": make_schools(),
    "visits": panel(20, 12)[1].round(2),
    "proteins": intensities(120, 8)[1].reset_index(drop=True).round(3),
    "water": water(120)[0],
}
EXPECTED = {
    "orders": {
        ("identifier", "order_id", "column_name"),
        ("identifier", "token", "data"),
        ("flag", "urgent", "data"),
        ("skip_pattern", "wrapping", "data"),
        ("rule", "total", "data"),
        ("rule", "product", "data"),
        ("transform", "net", "data"),
    },
    "schools": {("group", "school", "column_name")},
    "visits": {("group", "patient_id", "data"), ("time", "day", "data"), ("group_constant", "sex", "data")},
    "proteins": {("soft_limit", "sample0", "data")},
    "water": {("stated_limit", "nitrate", "data")},
}


def list_decisions(structures):
    """Return each structure without its description, which also says whether the model uses it."""
    records = structures.to_dict("records") if isinstance(structures, pd.DataFrame) else structures
    return [(record["kind"], list(record["columns"]), record["source"], record["override"]) for record in records]


@pytest.fixture(autouse=True)
def in_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", TABLES)
def test_all_entry_points_report_the_same_structures(name):
    table = TABLES[name]
    table.to_parquet("in.parquet")
    Path("parts").mkdir()
    table.to_parquet("parts/0.parquet")
    imputer = unmiss.Imputer(**AUTO).fit(table)
    imputer.save("model")
    expected = list_decisions(imputer.structures_)
    assert {(kind, column, source) for kind, columns, source, _ in expected for column in columns} >= EXPECTED[name]
    reports = {
        "load": unmiss.load("model").structures_,
        "pickle": pickle.loads(pickle.dumps(imputer)).structures_,
        "dask": unmiss.Imputer(**AUTO).fit(dd.from_pandas(table, npartitions=2)).structures_,
        "describe": unmiss.describe(table).structures,
        "multiply_impute": unmiss.multiply_impute(table, m=2).summary().structures,
        "fill command": run("fill", "in.parquet", "-o", "out.parquet")["structures"],
        "directory": run("fill", "parts", "-o", "filled")["structures"],
        "draws command": run("fill", "in.parquet", "-o", "draws.parquet", "--draws", 2)["structures"],
        "describe command": run("describe", "in.parquet")["structures"],
    }
    assert {entry: list_decisions(report) for entry, report in reports.items()} == dict.fromkeys(reports, expected)


def test_a_weak_cluster_is_reported_by_fills_and_used_by_draws():
    fill = unmiss.Imputer(**AUTO).fit(TABLES["schools"])
    draws = unmiss.multiply_impute(TABLES["schools"], m=2).summary()
    assert fill.links_.group is None
    assert fill.structures_["description"].tolist() == ["Groups the rows, but this model does not use it."]
    assert draws.structures["description"].tolist() == ["Groups the rows."]


def test_a_panel_that_is_detected_in_a_sample_is_not_reported_as_the_users(monkeypatch):
    table = panel(60)[1].round(2)
    table.to_csv("in.csv", index=False)
    monkeypatch.setattr(streaming, "LARGE_BYTES", 1)
    monkeypatch.setattr(partitioned, "MAX_IN_MEMORY_CELL_COUNT", 100)
    monkeypatch.setattr(sampling, "SAMPLE_ROWS", 1_000)
    sources = {record["kind"]: record["source"] for record in run("fill", "in.csv", "-o", "out.csv")["structures"]}
    assert (sources["group"], sources["time"]) == ("data", "data")


@pytest.mark.parametrize(
    ("parameters", "kind", "column"),
    [
        ({"numeric": "order_id"}, "identifier", "order_id"),
        ({"only": ["urgent"]}, "flag", "urgent"),
        ({"only": ["wrapping"]}, "skip_pattern", "wrapping"),
        ({"rules": False}, "rule", "total"),
        ({"transforms": False}, "transform", "net"),
    ],
)
def test_the_named_option_overrides_the_decision(parameters, kind, column):
    def find_overrides(**parameters):
        decisions = list_decisions(unmiss.Imputer(**parameters).fit(TABLES["orders"]).structures_)
        return [override for found_kind, columns, _, override in decisions if found_kind == kind and column in columns]

    (override,) = find_overrides()
    assert f"{next(iter(parameters))}=" in override
    assert find_overrides(**parameters) == []
    assert set(re.findall(r"--[\w-]+", override)) <= set(re.findall(r"--[\w-]+", invoke("fill", "--help").out))


def test_the_users_settings_are_reported_as_such():
    imputer = unmiss.Imputer(
        exclude="token",
        categorical="price",
        bounds={"net": (0, None)},
        missing_values={"tax": -1},
        where={"wrapping": "gift = 'yes'"},
        derived={"total": "net + tax"},
    ).fit(TABLES["orders"])
    decisions = list_decisions(imputer.structures_)
    assert {(kind, columns[0]) for kind, columns, source, _ in decisions if source == "user"} == {
        ("excluded", "token"),
        ("column_type", "price"),
        ("bounds", "net"),
        ("missing_value", "tax"),
        ("skip_pattern", "wrapping"),
        ("rule", "total"),
    }


def test_the_terminal_and_the_reports_list_the_structures():
    TABLES["orders"].to_csv("in.csv", index=False)
    printed = invoke("fill", "in.csv", "-o", "out.csv", "--report", "fill.html").err
    assert re.search(r"identifier +order_id +column_name +--categorical or --numeric", printed)
    description = unmiss.describe(TABLES["orders"])
    assert re.search(r"flag +urgent +data +--only", str(description))
    for page in Path("fill.html").read_text(), description.to_html():
        assert "Does not apply where gift is no" in page


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (unmiss.fill, ["wrapping", "urgent"]),
        (lambda table: unmiss.fill(dd.from_pandas(table, npartitions=2)), ["wrapping", "urgent"]),
        (lambda table: unmiss.multiply_impute(table, m=2), ["wrapping", "urgent"]),
        (lambda table: unmiss.fill(table, exclude=["wrapping", "urgent"]), None),
        (lambda table: unmiss.fill(table, only="net"), None),
        (lambda table: unmiss.Imputer().fit(table).transform(table.dropna()), None),
    ],
)
def test_one_warning_names_the_unfilled_columns(function, expected):
    with warnings.catch_warnings(record=True, action="always") as caught:
        function(TABLES["orders"])
    assert [re.findall(r"'(\w+)' \(", str(warning.message)) for warning in caught] == ([expected] if expected else [])
    assert all((warning.category, warning.filename) == (unmiss.UnfilledWarning, __file__) for warning in caught)


def test_a_model_of_an_earlier_format_lists_its_structures_without_unrecorded_sources():
    structures = unmiss.load(Path(__file__).parents[1] / "saved" / "4-default-linked.unmiss").structures_
    assert structures.select("kind", "columns", "source").rows()[:2] == [
        ("group", ["patient_id"], None),
        ("time", ["day"], None),
    ]

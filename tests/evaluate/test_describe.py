import json
import subprocess
import sys
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from samples import survey, to_library, to_pandas, with_gaps

import unmiss
from unmiss.evaluate.describe import counts
from unmiss.files import read


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=70)), st.integers(1, 30))
def test_counts_are_those_of_the_mask(gaps, size):
    x = np.where(gaps, np.nan, np.random.default_rng(0).normal(size=gaps.shape))
    found = unmiss.describe(x[start : start + size] for start in range(0, len(x), size))
    assert (found.n_missing, found.n_complete_rows) == (gaps.sum(), (~gaps.any(axis=1)).sum())
    assert found.columns["n_missing"].to_list() == gaps.sum(axis=0).tolist()
    assert dict(found.rows.rows()) == Counter(gaps.sum(axis=1))
    patterns = {tuple(map(int, columns)): count for columns, count in found.patterns["columns", "n_rows"].rows()}
    assert patterns == Counter(tuple(np.flatnonzero(row)) for row in gaps)
    json.dumps(found.to_dict(), allow_nan=False)


def test_bands_cover_the_rows_however_they_arrive(monkeypatch):
    monkeypatch.setattr(counts, "_MOST_BANDS", 10)
    gaps, counted = np.random.default_rng(0).random((75, 3)) < 0.4, counts.GapCounts(3)
    for part in np.split(gaps, [3, 4, 30, 30, 61]):
        counted.add(part)
    assert np.allclose(counted.band_shares(), [gaps[start : start + 8].mean(axis=0) for start in range(0, 75, 8)])


def test_littles_test_agrees_with_naniar():
    # From naniar 1.1.0's mcar_test on the same generated tables.
    numbers = unmiss.describe(with_gaps(survey()[["height", "weight", "age", "rating"]], 0.2)).little
    assert (numbers.statistic, numbers.p_value) == pytest.approx((14.923665, 0.958714), rel=1e-3)
    assert (numbers.df, numbers.n_patterns) == (26, 13)
    mixed = unmiss.describe(with_gaps(survey().drop(columns="joined"))).little
    assert (mixed.statistic, mixed.df, mixed.n_patterns) == (pytest.approx(190.51541, rel=1e-4), 186, 40)


def test_random_gaps_raise_few_alarms_and_dependent_ones_do():
    random = [unmiss.describe(unmiss.ampute(survey(300, seed), 0.15, random_state=seed)) for seed in range(20)]
    assert sum(len(found.predictors) + len(found.together) + (found.little.p_value < 0.01) for found in random) <= 1
    assert "does not prove" in str(random[0].reading)
    dependent = unmiss.describe(unmiss.ampute(survey(300), 0.15, "mar"))
    assert dependent.little.p_value < 0.001
    assert "not missing completely at random" in str(dependent.reading)
    assert all("cannot be told" in found.reading[-1] for found in (random[0], dependent))


def planted(rows=600):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(rows, 6)), columns=["age", "income", "left", "right", "rent", "sensor"])
    table["owner"] = rng.choice(["yes", "no"], rows, p=[0.3, 0.7])
    table.loc[(table["age"] > 0.7) & (rng.random(rows) < 0.6), "income"] = np.nan
    table.loc[rng.random(rows) < 0.2, ["left", "right"]] = np.nan
    table.loc[table["owner"] == "yes", "rent"] = np.nan
    table.loc[[5, 50, 500], "sensor"] = -200
    return table


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_planted_structure_is_found(library):
    table = to_library(planted(), library)
    found = unmiss.describe(table)
    assert type(found.columns) is type(table)
    predictors = to_pandas(found.predictors).set_index("column")
    assert predictors["predictor"].to_dict() == {"rent": "owner", "income": "age"}
    assert predictors.loc["rent", ["where", "rate", "other_rate"]].tolist() == ["owner is yes", 1, 0]
    assert to_pandas(found.together).to_numpy().tolist() == [["left", "right", 1.0]]
    assert to_pandas(found.codes).to_numpy().tolist() == [["sensor", -200, 3, False]]
    assert to_pandas(found.columns)["note"][4] == "does not apply where owner is yes"
    assert all(phrase in " ".join(found.reading) for phrase in ("left and right", "--na -200", "does not apply"))


def test_markers_and_excluded_columns():
    found = unmiss.describe(planted(), missing_values=-200, exclude="age")
    assert found.codes.empty
    assert found.columns["n_missing"][5] == 3
    assert found.predictors["column"].tolist() == ["rent"]


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_a_long_table_has_exact_counts_and_batches_change_nothing(library):
    table = planted(50_000).assign(n=np.arange(50_000))
    whole = unmiss.describe(table)
    assert whole.n_missing == table.isna().sum().sum()
    assert whole.codes["count"].tolist() == [3]
    assert whole.columns["kind"].iloc[-1] == "identifier"
    assert "random sample of 20,000 rows" in whole.reading[-1]
    batches = (to_library(table[start : start + 17_000], library) for start in range(0, 50_000, 17_000))
    assert unmiss.describe(batches).to_dict() == whole.to_dict()


@pytest.mark.parametrize(
    "table",
    [
        survey(),
        pl.DataFrame({"a": [None, None], "b": [None, None]}),
        pl.DataFrame({"a": [1.5, None, 2.0]}),
        pl.DataFrame({"a": [None], "b": ["x"]}),
        with_gaps(survey()).assign(twin=lambda t: t["height"], lists=[[1]] * 200),
    ],
)
def test_odd_tables_are_described(table):
    found = unmiss.describe(table)
    assert found.n_missing == to_pandas(table).isna().sum().sum()
    assert found.reading[0] in found.to_html()
    assert f"{found.n_missing:,} gaps" in str(found)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (iter([]), "empty"),
        (pl.DataFrame(), "empty"),
        (survey()[:0], "empty"),
        (iter([survey(), survey()[["age"]]]), "after row 200 has other columns"),
    ],
)
def test_mistakes_are_named(table, message):
    with pytest.raises(unmiss.InputError, match=message):
        unmiss.describe(table)


def test_no_heavy_library_is_loaded():
    code = (
        "import sys, numpy as np, unmiss; x = np.random.rand(99, 3); x[x < 0.2] = np.nan; unmiss.describe(x).to_html();"
        "print(*{'sklearn', 'jax', 'pandas', 'numba', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_real_tables(data_folder):
    votes = unmiss.describe(read(data_folder / "incomplete" / "house-votes-84.data").frame)
    assert (votes.n_missing, votes.little.df) == (392, 1029)
    assert votes.little.statistic == pytest.approx(1027.4926, rel=1e-4)  # naniar 1.1.0
    titanic = unmiss.describe(read(data_folder / "incomplete" / "titanic3.xls").frame)
    assert titanic.predictors.row(0)[:3] == ("boat", "survived", "survived is 0")
    assert titanic.columns.filter(pl.col("note") != "")["column"].to_list() == ["cabin", "boat", "body"]

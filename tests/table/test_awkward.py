"""Input that breaks other imputers."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from samples import survey, to_library, to_pandas, with_gaps
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

from unmiss import Imputer, InputError

LIBRARIES = ["pandas", "polars", "pyarrow"]


def line(rows=120, seed=0):
    """`y` follows `x` closely, and every fifth `y` is missing."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=rows)
    truth = x + 0.02 * rng.normal(size=rows)
    return pd.DataFrame({"x": x, "y": np.where(np.arange(rows) % 5, truth, np.nan)}), truth


def actions(imputer):
    return dict(to_pandas(imputer.quality_)[["column", "action"]].to_numpy())


@pytest.mark.parametrize(("scale", "offset"), [(1e-12, 0), (1, 1e9), (1e200, 0), (1e-200, 0)])
def test_scale_and_offset_do_not_matter(scale, offset):
    table, truth = line()
    filled = Imputer().fit_transform(table * scale + offset)
    assert np.abs((filled["y"] - offset) / scale - truth).mean() < 0.02


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(("dtype", "base"), [("Int64", 2**62 + 1), ("UInt64", 2**64 - 5_000), ("Int64", -(2**62) - 1)])
def test_huge_integers_keep_every_digit(library, dtype, base):
    steps = np.random.default_rng(0).integers(0, 4, 100)
    truth = [base + 3 * int(step) for step in steps]
    table = pd.DataFrame({"step": steps, "big": pd.array([None, None, *truth[2:]], dtype)})
    filled = Imputer().fit_transform(to_library(table, library))["big"]
    assert (filled.to_pylist() if library == "pyarrow" else filled.to_list()) == truth


@pytest.mark.parametrize("backend", ["numpy_nullable", "pyarrow"])
def test_nullable_dtypes_come_back(backend):
    table = with_gaps(survey()).convert_dtypes(dtype_backend=backend)
    filled = Imputer().fit_transform(table)
    assert filled.dtypes.equals(table.dtypes)
    assert filled.notna().all().all()


@pytest.mark.parametrize("names", [[3, 0], [("a", 1), ("a", 2)], ["a b:{c}", '[x],"y"'], ["^a.*$", "*"], [1.5, "x"]])
def test_any_column_names(names):
    table, truth = line()
    table = table.set_axis(pd.Index(names), axis=1)
    filled = Imputer(only=[names[1]]).fit(table).transform(table.iloc[:, ::-1])
    assert filled.columns.equals(table.columns)
    assert np.abs(filled.iloc[:, 1] - truth).mean() < 0.02


@pytest.mark.parametrize("rows", [1, 2, 3, 8])
def test_a_few_rows(rows):
    table = survey(rows)
    table.iloc[1:2, :] = None
    # A column that shows one label may be a flag.
    flags = [name for name in ("size", "team", "member") if table[name].nunique() == 1]
    filled = Imputer().fit_transform(table)
    assert filled.drop(columns=flags).notna().all().all()
    assert filled[flags].equals(table[flags])


def test_collinear_and_constant_columns():
    table, truth = line()
    table = table.assign(copy=table["x"], double=2 * table["x"], one=1.5, word="same")
    table.loc[:3, ["one", "word"]] = None
    filled = Imputer().fit_transform(table)
    assert np.abs(filled["y"] - truth).mean() < 0.02
    assert set(filled["one"]) == {1.5}
    assert filled["word"].equals(table["word"])


def test_no_complete_row_and_a_row_of_nothing():
    truth = survey(300)
    table = truth.mask(np.arange(300)[:, None] % 8 == np.arange(8))
    table.iloc[1] = None
    filled = Imputer().fit_transform(table)
    assert filled.notna().all().all()
    assert (filled["height"] - truth["height"])[table["height"].isna()].std() < 0.6 * truth["height"].std()


def test_thousands_of_levels_predict_and_are_predicted():
    rng = np.random.default_rng(0)
    shop = rng.integers(0, 2_000, 12_000)
    truth = pd.DataFrame(
        {"shop": [f"s{i}" for i in shop], "rent": rng.normal(size=2_000)[shop], "noise": rng.normal(size=12_000)}
    )
    table = with_gaps(truth, 0.1)
    filled = Imputer().fit_transform(table)
    rent, name = (table[a].isna() & table[b].notna() for a, b in (("rent", "shop"), ("shop", "rent")))
    assert (filled["rent"] - truth["rent"])[rent].std() < 0.35
    assert (filled["shop"] == truth["shop"])[name].mean() > 0.7


def test_more_columns_than_rows():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(30, 2)) @ rng.normal(size=(2, 60)) + 0.2 * rng.normal(size=(30, 60))
    gaps = rng.random(truth.shape) < 0.15
    assert (Imputer().fit_transform(np.where(gaps, np.nan, truth)) - truth)[gaps].std() < 0.5 * truth.std()


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        (pl.Date, lambda i: dt.date(2020, 1, 1) + dt.timedelta(i)),
        (pl.Datetime("ms", "Europe/Paris"), lambda i: dt.datetime(2020, 1, 1, i, tzinfo=dt.UTC)),
        (pl.Time, lambda i: dt.time(i, 30)),
        (pl.Duration("ns"), lambda i: dt.timedelta(minutes=i)),
        (pl.Decimal(8, 2), lambda i: Decimal(i) + Decimal("0.25")),
        (pl.Enum(list("abcdz")), lambda i: "abcd"[i]),
        (pl.String, lambda i: f"2020-01-0{i + 1}"),
        (pl.UInt8, lambda i: 250 + i),
    ],
)
@pytest.mark.parametrize("library", ["polars", "pyarrow", "pandas"])
def test_other_dtypes(dtype, value, library):
    steps = [0, 1, 2, 3, *np.random.default_rng(0).integers(0, 4, 200).tolist()]
    truth = pl.DataFrame({"step": steps, "value": pl.Series([value(i) for i in steps]).cast(dtype)})
    table = truth.with_columns(pl.when(pl.int_range(pl.len()) >= 4).then("value"))
    convert = {"polars": pl.DataFrame.clone, "pyarrow": pl.DataFrame.to_arrow, "pandas": pl.DataFrame.to_pandas}[
        library
    ]
    filled = Imputer().fit_transform(convert(table))
    if isinstance(dtype, pl.Decimal):
        found = pl.DataFrame(filled)["value"].cast(pl.Float64)
        assert np.allclose(found, truth["value"].cast(pl.Float64), atol=0.05)
    else:
        assert filled.equals(convert(truth).astype(filled.dtypes) if library == "pandas" else convert(truth))


def test_lists_in_cells_are_left():
    table = pl.DataFrame({"a": [1.5, None, 2.5], "tags": [[1], None, [2, 3]]})
    for own in (table, table.to_arrow(), table.to_pandas()):
        imputer = Imputer().fit(own)
        assert actions(imputer) == {"a": "filled with the mean", "tags": "left: free text"}
        assert to_pandas(imputer.transform(own))["a"].tolist() == [1.5, 2.0, 2.5]


def test_nan_in_polars_and_arrow_is_a_gap():
    for table in (pl.DataFrame({"a": [1.5, np.nan, None, 2.5]}), pa.table({"a": [1.5, np.nan, None, 2.5]})):
        assert to_pandas(Imputer().fit_transform(table))["a"].tolist() == [1.5, 2, 2, 2.5]


def test_numbers_held_as_text_with_a_marker():
    table, truth = line()
    table["y"] = table["y"].round(2).astype(object).fillna("?").astype(str)
    filled = Imputer(missing_values="?").fit_transform(table)
    assert filled["y"].dtype == table["y"].dtype
    assert np.abs(filled["y"].astype(float) - truth).mean() < 0.02


def test_a_code_is_warned_of_and_can_be_declared():
    table, truth = line()
    table = table.fillna(-999)
    with pytest.warns(UserWarning, match=r"missing_values=\[-999\]"):
        Imputer().fit(table)
    assert np.abs(Imputer(missing_values={"y": -999}).fit_transform(table)["y"] - truth).mean() < 0.02


def test_only_exclude_bounds_and_kinds():
    table = with_gaps(survey())
    gaps = table.isna()
    assert Imputer(only="age").fit_transform(table).isna().equals(gaps.assign(age=False))
    assert Imputer(exclude=["age"]).fit_transform(table).isna().sum().sum() == gaps["age"].sum()
    assert Imputer(bounds={"height": (168, 172)}).fit_transform(table)["height"][gaps["height"]].between(168, 172).all()
    assert (Imputer(numeric=["rating"]).fit_transform(table)["rating"] % 1).any()
    assert Imputer(categorical=["rating"]).fit(table).quality_.set_index("column").loc["rating", "kind"] == "category"


def test_an_excluded_column_does_not_predict():
    table, _ = line()
    assert Imputer(exclude=["x"]).fit_transform(table)["y"][table["y"].isna()].nunique() == 1


def test_gaps_that_do_not_apply_stay_even_where_the_condition_was_filled():
    truth = survey(400)
    table = truth.assign(fee=truth["height"].where(truth["size"] != "S"))
    small, large = truth["height"].idxmin(), truth["height"].idxmax()
    table.loc[small, "size"], table.loc[large, "fee"] = None, None
    imputer = Imputer()
    filled = imputer.fit_transform(table)
    assert filled["fee"].isna().equals(truth["size"] == "S")
    assert "does not apply where size is S" in actions(imputer)["fee"]
    assert Imputer().fit_transform(filled).equals(filled)
    assert Imputer(only=["fee"]).fit_transform(table)["fee"].notna().all()


def test_a_sparse_table_is_filled_all_the_same():
    assert Imputer().fit_transform(with_gaps(survey(400), 0.6)).notna().all().all()


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("amount_paid", np.arange(100) ** 2 + 7, "whole"),
        ("number_of_visits", np.arange(100) ** 2, "whole"),
        ("year", np.arange(1900, 2000), "whole"),
        ("n", np.arange(1, 101), "identifier"),
        ("PatientID", np.arange(100) // 2 * 13, "identifier"),
        ("store_id", np.arange(100) % 4, "category"),
        ("parcel", [f"0{i * i}" for i in range(100)], "identifier"),
        ("class", ["020", "060"] * 50, "category"),
    ],
)
def test_kinds(name, values, kind):
    assert Imputer().fit(pd.DataFrame({name: values})).quality_["kind"].item() == kind


@pytest.mark.parametrize("library", LIBRARIES)
def test_encode_gives_model_input(library):
    truth = survey()
    table = with_gaps(truth).assign(row_id=np.arange(200))
    imputer = Imputer(encode=True, add_indicator=True)
    encoded = to_pandas(imputer.fit_transform(to_library(table, library)))
    assert list(encoded) == list(imputer.get_feature_names_out())
    assert np.isfinite(encoded.to_numpy(float)).all()
    assert encoded["row_id"].tolist() == list(range(200))
    assert encoded["age_was_missing"].tolist() == table["age"].isna().tolist()
    days = (truth["joined"] - pd.Timestamp(0)).dt.days
    for name, expected in (("age", truth["age"]), ("member", truth["member"]), ("joined", days)):
        assert encoded[name][table[name].notna()].tolist() == expected[table[name].notna()].tolist()
    assert (encoded["size=M"] == (table["size"] == "M"))[table["size"].notna()].all()


def test_in_a_pipeline():
    truth = survey()
    model = make_pipeline(Imputer(encode=True, exclude="joined"), LogisticRegression(solver="newton-cholesky"))
    assert cross_val_score(model, with_gaps(truth.drop(columns="team")), truth["team"], cv=3).mean() > 0.8


@pytest.mark.parametrize(
    ("table", "settings", "message"),
    [
        (pd.DataFrame({"a": [1, np.inf, None]}), {}, "'a' has infinity, first in row 1"),
        (survey(9), {"only": ["hieght"]}, "Unknown column 'hieght'. Did you mean 'height'"),
        (survey(9), {"bounds": {"age": (50, 40)}}, "bounds for 'age'"),
        (survey(9), {"bounds": {"age": (np.nan, 50)}}, "bounds for 'age'"),
        (survey(9), {"bounds": {"team": (0, 1)}}, "cannot have bounds"),
        (survey(9), {"numeric": ["team"]}, "'team' should hold numbers, but has '(north|south)'"),
        (survey(9), {"only": ["age"], "exclude": ["age"]}, "both only and exclude"),
        (survey(9), {"random_state": -1}, "random_state"),
        (survey(0), {}, "empty"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), {}, "More than one column is named 'a'"),
    ],
)
def test_mistakes_are_named(table, settings, message):
    with pytest.raises(InputError, match=message):
        Imputer(**settings).fit(table)


def test_other_columns_at_transform_are_named():
    with pytest.raises(InputError, match=r"lacks 'age'.*did not see 'years'"):
        Imputer().fit(survey(30)).transform(survey(30).rename(columns={"age": "years"}))

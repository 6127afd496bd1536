"""The promises that every imputer keeps, on every frame library."""

import functools

import numpy as np
import pandas as pd
import pytest
from samples import survey, to_library, to_pandas, with_gaps
from sklearn.base import clone
from sklearn.utils import estimator_checks

import unmiss
from unmiss.impute.registry import METHODS, get_estimator_class

# Settings that keep each method quick.
SETTINGS = {
    "default": {},
    "imlp": {"hidden": (32, 32), "epochs": 4, "learning_rate": 0.02, "max_patterns": 4},
    "firefly": {"hidden": (32,), "pretrain_epochs": 0, "epochs": 10, "learning_rate": 0.05, "iterations": 2},
    "autoencoder": {"hidden": (32,), "epochs": 4, "learning_rate": 0.02},
    "mlp": {"hidden": (32,), "epochs": 3, "learning_rate": 1.0},
    "mode": {},
    "random": {},
    "hot-deck": {},
    "knn": {},
    "tree": {},
    "forest": {"n_estimators": 3},
}
IGNORES_OTHER_COLUMNS = {"mode", "random"}
LIBRARIES = ["pandas", "polars", "pyarrow"]
TRUTH = survey()
TABLE = with_gaps(TRUTH).assign(rating=TRUTH["rating"])

pytestmark = pytest.mark.parametrize("method", SETTINGS)


def make(method, **parameters):
    return get_estimator_class(method)(**SETTINGS[method] | parameters)


@functools.cache
def fitted(method, library="pandas"):
    imputer = make(method)
    return imputer, imputer.fit_transform(to_library(TABLE, library))


def assert_same(left, right):
    pd.testing.assert_frame_equal(to_pandas(left), to_pandas(right), rtol=1e-4)


def test_every_method_is_under_contract(method):
    assert set(SETTINGS) == set(METHODS) - {"interpolate", "carry-forward"}  # These use other rows by design.


@pytest.mark.parametrize("library", LIBRARIES)
def test_only_gaps_change(method, library):
    table, (_, filled) = to_library(TABLE, library), fitted(method, library)
    assert type(filled) is type(table)
    assert filled.dtypes.equals(table.dtypes) if library == "pandas" else filled.schema == table.schema
    before, after = to_pandas(table), to_pandas(filled)
    assert after.notna().all().all()
    for name in before:
        assert after[name][before[name].notna()].tolist() == before[name].dropna().tolist()


@pytest.mark.parametrize("library", LIBRARIES[1:])
def test_libraries_agree(method, library):
    imputer, filled = fitted(method, library)
    assert_same(to_pandas(filled).astype({"size": str}).astype(TABLE.dtypes), fitted(method)[1])
    assert type(imputer.quality_) is type(filled)


def test_input_and_index_are_untouched(method):
    table = TABLE.set_axis([7, 7, 3, 1] * 50)
    before = table.copy()
    filled = fitted(method)[0].transform(table)
    assert filled.index.equals(before.index)
    filled.iloc[:, 0] = 0.0
    pd.testing.assert_frame_equal(table, before)


def test_fills_are_values_that_the_column_could_hold(method):
    filled = fitted(method)[1]
    for name in ("height", "weight", "age", "joined"):
        assert filled[name].between(TABLE[name].min(), TABLE[name].max()).all()
    for name in ("size", "team", "member"):
        assert set(filled[name]) <= set(TABLE[name].dropna())
    assert (filled["joined"] == filled["joined"].dt.normalize()).all()


def test_structure_is_used_and_quality_says_so(method):
    imputer, filled = fitted(method)
    quality = imputer.quality_.set_index("column")
    assert list(quality.columns) == ["kind", "n_missing", "action", "error", "baseline_error", "relative_error"]
    assert quality["n_missing"].tolist() == TABLE.isna().sum().tolist()
    gaps = TABLE["height"].isna()
    error = np.sqrt(((filled["height"] - TRUTH["height"])[gaps] ** 2).mean())
    assert 0.5 < quality.loc["height", "error"] / error < 2
    assert (error < 0.85 * TRUTH["height"][gaps].std()) == (method not in IGNORES_OTHER_COLUMNS)


def test_fit_then_transform_on_one_thread_and_y_ignored(method):
    assert_same(make(method, n_jobs=1).fit(TABLE, TRUTH["height"]).transform(TABLE), fitted(method)[1])


def test_a_row_does_not_depend_on_the_other_rows(method):
    imputer, filled = fitted(method)
    assert_same(imputer.transform(TABLE.iloc[::-3]), filled.iloc[::-3])
    for row in np.flatnonzero(TABLE.isna().any(axis=1))[:3]:
        assert_same(imputer.transform(TABLE.iloc[[row]]), filled.iloc[[row]])


def test_saving_and_loading(method, tmp_path):
    imputer, filled = fitted(method)
    imputer.save(tmp_path / "model.unmiss")
    loaded = unmiss.load(tmp_path / "model.unmiss")
    assert type(loaded) is type(imputer)
    assert loaded.get_params() == imputer.get_params()
    assert_same(loaded.transform(TABLE), filled)
    assert_same(loaded.quality_, imputer.quality_)


def test_new_rows_of_every_sort(method):
    imputer = fitted(method)[0]
    assert_same(imputer.transform(TRUTH), TRUTH)
    assert_same(imputer.transform(TABLE[TABLE.columns[::-1]]), fitted(method)[1])
    assert imputer.transform(TABLE.iloc[:0]).shape == (0, TABLE.shape[1])
    new = with_gaps(survey(30, seed=5), 0.3).assign(rating=np.nan)
    new.loc[0, "team"] = "east"
    new["size"] = new["size"].cat.set_categories(["M"])
    filled = imputer.transform(new)
    assert filled.notna().all().all()
    assert filled.loc[0, "team"] == "east"
    assert set(filled["rating"]) <= set(TRUTH["rating"])


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_row_of_nothing_takes_the_fitted_dtypes(method, library):
    imputer, filled = fitted(method, library)
    blank = imputer.transform(to_library(pd.DataFrame({name: [None] for name in TABLE}), library))
    assert to_pandas(blank).notna().all().all()
    if library == "pyarrow":
        assert blank.drop(["size"]).schema.types == filled.drop(["size"]).schema.types
    else:
        assert list(blank.dtypes) == list(filled.dtypes)


def test_nothing_is_invented(method):
    table = TABLE.assign(
        customer_id=np.arange(200.0) * 7,
        note=[f"called on day {row} about the bill" for row in range(200)],
        empty=np.nan,
        rent=TRUTH["height"].where(TRUTH["size"] != "S"),
        size=TRUTH["size"],
    )
    table.loc[:9, ["customer_id", "note"]] = None
    imputer = make(method)
    filled = imputer.fit_transform(table)
    left = ["customer_id", "note", "empty", "rent"]
    assert_same(filled[left], table[left])
    assert imputer.quality_.set_index("column").loc[left, "action"].str.startswith("left").all()


def test_arrays_come_back_complete(method):
    array = TABLE[["height", "weight", "age"]].assign(empty=np.nan).to_numpy("float32", na_value=np.nan)
    filled = make(method).fit_transform(array)
    assert filled.dtype == array.dtype
    assert not np.isnan(filled).any()
    assert (filled == array)[~np.isnan(array)].all()


@pytest.mark.filterwarnings("ignore")
def test_scikit_learn_checks(method):
    imputer = make(method)
    results = estimator_checks.check_estimator(imputer, on_fail=None, on_skip=None)
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}
    for check in (
        estimator_checks.check_set_output_transform,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
    ):
        check(method, clone(imputer))

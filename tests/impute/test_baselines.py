import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble, impute

from unmiss import baselines
from unmiss.impute.baselines.trees import as_forest


def test_random_draws_follow_the_observed_distribution():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"other": rng.normal(size=3000), "label": rng.choice(["a", "b"], 3000, p=[0.8, 0.2])})
    table["amount"] = rng.lognormal(size=3000)
    table.loc[:999, ["label", "amount"]] = None
    fills = baselines.RandomImputer().fit_transform(table)[:1000]
    assert (fills["label"] == "b").mean() == pytest.approx(0.2, abs=0.04)
    assert np.isin(fills["amount"].round(9), table["amount"].round(9)).all()
    assert fills["amount"].median() == pytest.approx(table["amount"].median(), abs=0.15)


def test_hot_deck_copies_the_nearest_row_and_knn_weighs_five():
    # The first donor differs from the last row in one column, the next four in two, and the rest in three.
    rows = ["aabX", "abbY", "babY", "bbaY", "abbY", "bbbZ", "bbbZ", "bbbZ", "bbbZ", "bbbZ"]
    table = pd.DataFrame([*map(list, rows), ["a", "a", "a", None]], columns=list("pqrs"))
    assert baselines.HotDeckImputer().fit_transform(table).iloc[-1, -1] == "X"
    assert baselines.KNNImputer().fit_transform(table).iloc[-1, -1] == "Y"
    table.iloc[0, 2] = "a"
    assert baselines.KNNImputer().fit_transform(table).iloc[-1, -1] == "X"


def test_knn_agrees_with_scikit_learn_on_one_predictor():
    x = np.random.default_rng(0).random((100, 2))
    x[:20, 1] = np.nan
    reference = impute.KNNImputer(weights="distance").fit_transform(x)
    assert np.median(np.abs(baselines.KNNImputer().fit_transform(x) - reference)[:20, 1]) < 0.01


def test_neighbours_work_without_a_complete_row():
    truth = np.repeat(np.random.default_rng(0).integers(3, size=(90, 1)), 6, axis=1).astype(float)
    x = truth.copy()
    x[np.arange(90), np.arange(90) % 6] = np.nan
    assert np.array_equal(baselines.KNNImputer().fit_transform(x), truth)


def test_stored_trees_predict_as_scikit_learn_does():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 5)).astype(np.float32)
    features, labels = np.array([0, 2, 4]), 2 * rng.integers(3, size=200)
    classifier = ensemble.RandomForestClassifier(5, random_state=0).fit(x[:200, features], labels)
    shares = as_forest(classifier, features, 5).predict(x)
    assert np.allclose(shares[:, ::2], classifier.predict_proba(x[:, features]), atol=1e-6)
    assert not shares[:, 1::2].any()
    regressor = ensemble.RandomForestRegressor(5, random_state=0).fit(x[:200, features], x[:200, 1])
    assert np.allclose(as_forest(regressor, features, 5).predict(x)[:, 0], regressor.predict(x[:, features]), atol=1e-5)


@pytest.mark.parametrize("imputer", [baselines.TreeImputer(), baselines.ForestImputer(n_estimators=10)])
def test_trees_learn_an_interaction(imputer):
    a, b = np.random.default_rng(0).integers(2, size=(2, 200))
    truth = pd.DataFrame({"a": a, "b": b, "odd": np.where(a ^ b, "yes", "no")})
    assert imputer.fit_transform(truth.assign(odd=truth["odd"].mask(truth.index < 40))).equals(truth)


def test_the_networks_load_on_first_use():
    code = (
        "import sys; from unmiss import baselines as b; assert 'jax' not in sys.modules; print(b.MLPImputer.__name__)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "MLPImputer"

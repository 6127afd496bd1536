import json

import joblib
import numpy as np
import pandas as pd
import pytest
from samples import survey, to_library, to_pandas, with_gaps
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import unmiss
from unmiss import baselines
from unmiss.evaluate.compare.result import _verdicts

TABLE = with_gaps(survey(), 0.05)
ONCE = {"mechanisms": "mcar", "rates": 0.2, "repeats": 1}


def test_the_better_method_wins_and_twins_tie():
    result = unmiss.compare(TABLE, ["mode", "knn", baselines.KNNImputer()], mechanisms="mcar", repeats=3)
    summary = result.summary.set_index("method")
    assert summary["verdict"].to_dict() == {"knn": "best", "knn (2)": "tied", "mode": "worse"}
    assert "cannot be told apart from knn (2)" in result.reading[0]
    assert summary.loc["mode", "nrmse"] == pytest.approx(1, abs=0.1)
    assert summary.loc["mode", "distortion"] > 2 * summary.loc["knn", "distortion"]
    assert len(result.runs) == 3 * 2 * 3
    assert summary.loc["knn", "error_sd"] == pytest.approx(result.runs.query("method == 'knn'")["error"].std())
    assert set(result.columns["column"]) == set(TABLE)


def test_equal_methods_are_seldom_told_apart():
    rng = np.random.default_rng(0)
    conditions = np.repeat(rng.normal(size=6), 2)
    alarms = ["worse" in _verdicts(conditions + rng.normal(size=(5, 12)), repeats=2) for _ in range(500)]
    assert 0.005 < np.mean(alarms) < 0.07


def test_error_and_distortion_have_known_values():
    table = pd.DataFrame({"label": ["a"] * 700 + ["b"] * 300, "noise": np.random.default_rng(0).normal(size=1000)})
    (run,) = unmiss.compare(table, "mode", only="label", **ONCE).runs.to_dict("records")
    assert run["error"] == run["wrong"] == pytest.approx(0.3, abs=0.08)
    assert run["distortion"] == pytest.approx(0.2 * run["wrong"])


def test_scikit_learn_imputers_are_scored_like_ours():
    table = TABLE.drop(columns=["size", "team", "member"])
    methods = {"ours": "mode", "mean": SimpleImputer(), "scaled": make_pipeline(StandardScaler(), SimpleImputer())}
    assert np.ptp(unmiss.compare(table, methods, **ONCE).summary["error"]) < 1e-6
    labels = unmiss.compare(TABLE[["size", "team"]], ["mode", SimpleImputer(strategy="most_frequent")], **ONCE)
    assert np.ptp(labels.summary["error"]) == 0
    assert unmiss.compare(TABLE, [make_pipeline(StandardScaler(), KNNImputer())], **ONCE).summary["error"][0] < 0.6


def test_failing_methods_are_reported_and_the_rest_finish():
    methods = {
        "raises": SimpleImputer(strategy="nonsense"),
        "idle": StandardScaler(),
        "shuffles": make_pipeline(SimpleImputer(), FunctionTransformer(np.fliplr)),
        "mode": "mode",
    }
    result = unmiss.compare(TABLE, methods, **ONCE)
    assert result.summary["method"].tolist() == ["mode"]
    for name, cause in (("raises", "strategy"), ("idle", "left gaps"), ("shuffles", "order of the columns")):
        assert cause in result.failures[name]
        assert f"{name} failed" in str(result)
    assert "No method finished" in unmiss.compare(TABLE, [StandardScaler()], "team", **ONCE).to_html()


def test_imputers_are_fitted_in_the_fold_and_never_see_the_target():
    seen = []

    class Spy(SimpleImputer):
        def fit(self, X, y=None):
            seen.append((X.shape, y))
            return super().fit(X)

    table = survey().assign(coin=np.random.default_rng(5).choice(["heads", "tails"], 200))
    summary = unmiss.compare(table, [Spy(), "knn"], "coin", folds=4, **ONCE).summary
    assert seen == [((200, 8), None)] + [((150, 8), None)] * 4
    assert summary["score"].between(0.35, 0.62).all()


@pytest.mark.parametrize(
    ("target", "second", "metric"), [("team", "naive-bayes", "accuracy"), ("height", "linear", "R²")]
)
def test_a_target_is_predicted_beside_the_untouched_table(target, second, metric):
    result = unmiss.compare(TABLE, ["knn", "random"], target, folds=3, **ONCE | {"rates": 0.4})
    summary = result.summary.set_index("method")
    assert list(summary.columns[-4:]) == ["svm", second, "knn", "tree"]
    assert min(summary.loc[["untouched", "knn"], "score"]) > summary.loc["random", "score"]
    assert summary.loc["untouched", "score"] > 0.75
    assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["metric"] == metric
    assert "Rows without a target" in result.reading[-1]
    assert list(result.plots()) == ["box", "by_rate", "by_classifier"]


def test_class_codes_splitters_and_sampling():
    table = survey(600).assign(rare=[1] * 5 + [0] * 595)
    result = unmiss.compare(table, "mode", "rare", classifiers="tree", max_rows=100, **ONCE)
    assert result.to_dict()["metric"] == "accuracy"
    assert "random sample" in result.reading[-1]
    settings = {"numeric": "rating", "folds": KFold(2), "classifiers": "knn"}
    assert unmiss.compare(table, "mode", "rating", **settings, **ONCE).to_dict()["metric"] == "R²"


def test_markers_and_gaps_that_do_not_apply():
    table = survey().assign(rent=lambda t: t["height"].where(t["size"] != "S"), customer_id=np.arange(200))
    marked = unmiss.compare(table.fillna({"rent": -1}), ["knn", SimpleImputer()], missing_values=-1, **ONCE)
    plain = unmiss.compare(table, ["knn", SimpleImputer()], **ONCE)
    assert marked.failures == {}
    assert marked.columns.equals(plain.columns)
    assert "customer_id" in plain.reading[-1]


def figures(result):
    return to_pandas(result.runs).drop(columns="seconds")


@pytest.mark.parametrize("library", ["polars", "pyarrow"])
def test_libraries_agree(library):
    table = to_library(TABLE, library)
    result = unmiss.compare(table, ["knn", "mode"], **ONCE)
    assert type(result.summary) is type(table)
    pd.testing.assert_frame_equal(figures(result), figures(unmiss.compare(TABLE, ["knn", "mode"], **ONCE)))


def test_a_cluster_gives_the_same_result(capsys):
    distributed = pytest.importorskip("distributed")
    settings = {"methods": ["random", "tree"], "target": "team", "folds": 2, "classifiers": "tree"} | ONCE
    alone = unmiss.compare(TABLE, **settings, verbose=True)
    assert "3/3" in capsys.readouterr().err
    local = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    client = distributed.Client(processes=False, n_workers=1, threads_per_worker=2, **local)
    with client, joblib.parallel_config(backend="dask"):
        pd.testing.assert_frame_equal(figures(unmiss.compare(TABLE, **settings)), figures(alone))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"methods": ["forrest"]}, "Did you mean 'forest'"),
        ({"methods": []}, "at least one method"),
        ({"methods": [SimpleImputer]}, "imputer object"),
        ({"rates": [0.1, 1.5]}, "above 0 and below 1"),
        ({"rates": 1e-6}, "hides no cell"),
        ({"mechanisms": "random"}, "Unknown mechanism"),
        ({"repeats": 0}, "repeats must be"),
        ({"target": "teem"}, "Did you mean 'team'"),
        ({"target": "same"}, "never varies"),
        ({"target": "kind"}, "Class 'odd' of 'kind' is too small for 5 folds: as few as 2 rows"),
        ({"target": "team", "folds": 1}, "folds must be"),
        ({"target": "team", "classifiers": "linear"}, "Unknown classifier"),
    ],
)
def test_mistakes_are_named(settings, message):
    table = TABLE.assign(same="x", kind=["odd"] * 2 + ["usual"] * 198)
    with pytest.raises(unmiss.InputError, match=message):
        unmiss.compare(table, **{"methods": "mode"} | settings)

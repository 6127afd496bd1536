"""Sample designs in the draws and the analysis, and Table 1. Expected values are from R's survey package."""

import struct

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from commands import invoke, run
from samples import to_library
from study_tables import DESIGN, make_survey, make_trial, remove_values

from unmiss import InputError, analyze, multiply_impute, summarize

SURVEY = make_survey()[[*DESIGN.values(), "population", "arm", "x", "y", "rating"]]


def test_rows_of_zero_weight_stay_in_the_design():
    result = analyze(SURVEY.assign(weight=SURVEY["weight"] * (SURVEY["x"] > 1)), "y ~ arm + x", **DESIGN)
    np.testing.assert_allclose(result.table[["estimate", "std_error", "df"]].iloc[-1], [0.8619006, 0.779848, 16], 1e-5)


def test_apistrat_matches_r(data_folder):
    table, design = (
        pd.read_csv(data_folder / "studies/apistrat.csv"),
        {"weights": "pw", "strata": "stype", "fpc": "fpc"},
    )
    mean, slopes = (analyze(table, f"api00 ~ {x}", **design).table for x in ("1", "ell + meals + mobility"))
    np.testing.assert_allclose(mean[["estimate", "std_error"]], [[662.3, 9.409]], rtol=1e-4)
    np.testing.assert_allclose(slopes["estimate"], [820.8873, -0.480587, -3.141535, 0.225713], rtol=1e-5)
    np.testing.assert_allclose(slopes["std_error"], [10.0777, 0.391973, 0.283947, 0.393218], rtol=1e-5)


@pytest.mark.parametrize("detect", [True, False])
def test_the_imputation_model_holds_the_design(detect):
    table = remove_values(SURVEY[[*DESIGN.values(), "x", "y"]], "y")
    summary = multiply_impute(table, 2, formula="y ~ x", detect=detect, **DESIGN).summary()
    model = summary.table.set_index("column").loc["y"]
    assert {"stratum", "log(weight)", "log(weight):x"} <= set(model["terms"].split(", "))
    assert "random intercept" in model["model"]
    assert "the clusters (psu) and the sampling weight (weight) with its interactions" in summary.methods


def test_draws_preserve_a_slope_that_varies_with_the_weight():
    rng = np.random.default_rng(0)
    x, weight = rng.normal(size=3_000), rng.lognormal(0, 0.8, 3_000)
    complete = pd.DataFrame({"x": x, "weight": weight, "y": x * np.log(weight) + rng.normal(0, 0.3, 3_000)})
    tables = complete, complete.assign(y=complete["y"].mask(rng.random(3_000) < 0.5))
    expected, actual = (analyze(t, "y ~ x", weights="weight", m=4, detect=False).table["estimate"][1] for t in tables)
    assert actual == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"weight": SURVEY["weight"].mask(SURVEY.index == 7, -2)}, DESIGN, "'weight' is negative in 1 of 240 rows"),
        ({"weight": 0}, DESIGN, "is 0 in every row"),
        ({"psu": SURVEY["psu"].mask(SURVEY.index < 3)}, DESIGN, "'psu' is missing in 3 of 240 rows"),
        ({"psu": SURVEY["psu"] * (SURVEY["stratum"] != 2)}, DESIGN, "only one cluster in the stratum with stratum = 2"),
        ({"population": 3}, {**DESIGN, "fpc": "population"}, "less than the number of sampled units"),
        ({}, {"fpc": "population"}, "must be constant in a stratum"),
        ({}, {"cluster": ["stratum", "psu"]}, "name the first stage"),
        ({}, {"weights": SURVEY["weight"]}, "name of a column, not its values"),
        ({}, {"weights": "wieght"}, "In weights: Unknown column"),
    ],
)
def test_design_errors(changes, options, message):
    with pytest.raises(InputError, match=message):
        analyze(SURVEY.assign(**changes), "y ~ x", detect=False, **options)


def test_the_commands_take_a_design_and_name_an_unused_spss_weight(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pyreadstat.write_sav(remove_values(SURVEY[["rating", "weight", "x", "y"]], "y"), "in.sav")
    content = bytearray((tmp_path / "in.sav").read_bytes())
    struct.pack_into("<i", content, 76, 2)  # The header's weight index is the second slot.
    (tmp_path / "in.sav").write_bytes(content)
    for verb, *arguments in ["analyze", "--formula", "y ~ x"], ["summarize"], ["fill", "-o", "out.csv"]:
        arguments = verb, "in.sav", "--draws", 2, "--no-detect", *arguments
        assert "declares the weight 'weight', which was not used" in invoke(*arguments).err
        weighted = str(run(*arguments, "--weights", "weight"))
        assert "which was not used" not in weighted
        assert "the sampling weight (weight)" in weighted
    assert "Add --draws" in run("fill", "in.sav", "--weights", "weight", status=2)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_weighted_table_one_matches_r(library):
    rows = summarize(to_library(SURVEY, library), "arm", columns=["y", "rating"], **DESIGN).to_dict()["table"]
    table = pd.DataFrame(rows)
    np.testing.assert_allclose(
        table.loc[0, ["sd", "q1", "median", "q3"]].astype(float), [1.521376, -0.6, 0.32, 1.34], 1e-6
    )
    expected = [[0.40779, 0.0436], [0.23995, 0.0305], [0.35226, 0.0472], [0.5678241, 0.251045]]
    np.testing.assert_allclose(table.loc[1:4, ["pooled_mean", "std_error"]], expected, rtol=2e-3)
    assert table["level"][1:4].tolist() == ["low", "medium", "high"]


def test_table_one_counts_the_gaps_and_pools_away_their_bias():
    rng = np.random.default_rng(0)
    x = rng.normal(size=600)
    y = pd.Series(x + rng.normal(0, 0.3, 600))
    table = pd.DataFrame({"arm": ["a", "b"] * 300, "x": x, "y": y.mask(x + rng.logistic(size=600) > 1)})
    result = summarize(table, "arm", columns="y", m=5)
    actual, groups = result.table.set_index("group").loc[["a", "b"]], table["arm"]
    assert actual["n_missing"].tolist() == table["y"].isna().groupby(groups).sum().tolist()
    np.testing.assert_allclose(
        actual[["mean", "sd", "median"]], table["y"].groupby(groups).agg(["mean", "std", "median"])
    )
    np.testing.assert_allclose(actual["pooled_mean"], y.groupby(groups).mean(), atol=0.05)
    assert (actual["mean"] < actual["lower"]).all()
    assert result.formatted["a, observed"][1] == f"{actual['mean']['a']:.3f} ({actual['sd']['a']:.3f})"


def test_table_one_counts_subjects_and_not_visits():
    for options, expected in ({}, "60"), ({"group": None, "time": None}, str(len(make_trial()))):
        assert summarize(make_trial(), "arm", **options).formatted["Overall"][0] == expected


def test_table_one_is_written_as_text_in_a_spreadsheet_and_a_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = SURVEY[["arm", "x"]].assign(name=[f"Person {index}" for index in range(240)])
    table.rename(columns={"x": "=1+<b>"}).to_csv("in.csv", index=False)
    output = invoke("summarize", "in.csv", "--by", "arm", "-o", "out.xlsx", "--report", "out.html").out
    assert "leaves out name" in output
    assert pd.read_excel("out.xlsx")["characteristic"][1] == "=1+<b>, mean (SD)"
    assert "=1+&lt;b&gt;, mean (SD)" in (tmp_path / "out.html").read_text()
    assert "Cannot summarize 'name'" in run("summarize", "in.csv", "--columns", "name", status=2)

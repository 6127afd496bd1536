"""The options that fix the imputation model: predictors, by and detect."""

import json

import numpy as np
import pandas as pd
import pytest

from unmiss import InputError, analyze, multiply_impute
from unmiss.cli import main


@pytest.fixture
def trial():
    """`y` rises with `x` in one arm and falls in the other. `proxy` nearly repeats it."""
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 300))
    y = np.tile([1, -1], 150) * x + 0.5 * noise
    table = pd.DataFrame({"arm": ["drug", "placebo"] * 150, "x": x, "y": y, "proxy": y + rng.normal(0, 0.2, 300)})
    return table.assign(y=table["y"].mask(np.arange(300) % 3 == 0))


def get_models(draws):
    return {model["column"]: model for model in draws.summary().to_dict()["models"]}


def correlate_drawn(draws, table, other_name):
    drawn_rows = pd.concat([draw[table["y"].isna()] for draw in draws])
    return drawn_rows["y"].corr(drawn_rows[other_name])


@pytest.mark.parametrize("formula", [None, "proxy ~ y"])
def test_no_other_column_informs_a_column_with_predictors(trial, formula):
    trial.loc[1::7, "proxy"] = np.nan
    assert correlate_drawn(multiply_impute(trial, m=2, formula=formula), trial, "proxy") > 0.85
    draws = multiply_impute(trial, m=4, formula=formula, predictors={"y": "x"})
    assert abs(correlate_drawn(draws, trial, "proxy")) < 0.2
    models, summary = get_models(draws), draws.summary()
    assert models["y"]["dropped"] == {"arm": "not in predictors", "proxy": "not in predictors"}
    assert models["proxy"]["dropped"] == {"y": "its predictors omit this column"}
    assert summary.table["dropped"].iloc[-1] == "arm, proxy (not in predictors)"
    assert "arm and proxy (not in predictors)" in draws.to_html()
    assert "The predictors of y were prespecified (x)" in summary.methods
    assert any("omit proxy" in note for note in summary.notes) == bool(formula)


def test_all_predictors_enter_a_small_study():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 13))).add_prefix("x").rename(columns={"x12": "y"})
    table.loc[:5, "y"] = np.nan
    names = list(table.columns[:10])
    assert get_models(multiply_impute(table, m=2, predictors={"y": names}, detect=False))["y"]["terms"] == names


def test_predictors_apply_to_each_visit():
    rng = np.random.default_rng(0)
    subject = np.arange(60).repeat(2)
    table = pd.DataFrame({"id": subject, "visit": [0, 1] * 60, "arm": subject % 2, "z": rng.normal(size=120)})
    table["y"] = np.where(np.arange(120) % 6 == 1, np.nan, rng.normal(size=120))
    draws = multiply_impute(table, m=2, group="id", time="visit", predictors={"y": ["arm"]}, detect=False)
    assert get_models(draws)["y at visit 1"]["terms"] == ["arm", "y at visit 0"]


def test_by_fits_each_arm_on_its_own_rows(trial):
    trial = trial.drop(columns="proxy").assign(dose=np.tile([np.nan, 0, 5, 0, 5, np.nan], 50))
    draws = multiply_impute(trial, m=2, by="arm", detect=False)
    for arm, sign in ("drug", 1), ("placebo", -1):
        rows = trial["arm"] == arm
        assert sign * correlate_drawn([draw[rows] for draw in draws], trial[rows], "x") > 0.7
    assert draws[0]["dose"].tolist() == [5, 0] * 150
    assert draws.summary().table["arm"].tolist() == ["arm = drug", "arm = placebo"]
    assert "separately in each of the 2 arms of arm" in draws.summary().methods


def test_identical_arms_get_different_draws(trial):
    table = pd.concat([trial[["x", "y"]].assign(arm=arm) for arm in "ab"], ignore_index=True)
    differences = np.subtract(*multiply_impute(table, m=2, by="arm", detect=False)[0]["y"].to_numpy().reshape(2, -1))
    assert differences[trial["y"].isna()].all()


def test_without_detection_only_stated_options_apply(trial):
    rng = np.random.default_rng(0)
    table = trial.assign(
        school=np.arange(300) // 10,
        total=trial["x"] + trial["proxy"],
        dose=np.where(trial["arm"] == "drug", rng.lognormal(0, 1.5, 300), np.nan),
        age=np.where(np.arange(300) % 20, rng.integers(20, 70, 300), -999),
    )
    with pytest.warns(UserWarning, match="-999"):
        detected = multiply_impute(table, m=2).summary()
    assert {"group", "rule", "skip_pattern", "suspected_code"} <= set(detected.structures["kind"])
    draws = multiply_impute(table, m=2, detect=False)
    assert draws.summary().structures.empty
    assert draws[0].notna().all().all()
    assert set(draws.summary().table["model"]) == {"linear"}
    assert {term for model in get_models(draws).values() for term in model["terms"]} <= set(table.columns)
    assert "no detection" in draws.summary().methods

    stated = {"formula": "y ~ arm * x", "group": "school", "where": {"dose": "arm = 'drug'"}}
    draws = multiply_impute(table, m=2, detect=False, **stated)
    assert draws[0]["dose"].isna().equals(table["dose"].isna())
    assert get_models(draws)["y"]["model"] == "linear, random intercept"
    assert "arm:x" in get_models(draws)["y"]["terms"]


def test_unused_columns_are_listed_with_their_reasons(trial):
    table = trial.assign(site="A", copy=trial["x"] * 2, secret=np.arange(300.0) ** 0.5)
    dropped = get_models(multiply_impute(table, m=2, exclude="secret", formula="y ~ x"))["y"]["dropped"]
    assert dropped == {"copy": "constant or collinear in the observed rows", "secret": "excluded", "site": "constant"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"predictors": {"yy": ["x"]}}, "In predictors: Unknown column 'yy'"),
        ({"predictors": {"y": ["x", "age"]}}, "In predictors: Unknown column 'age'"),
        ({"predictors": {"y": ["y"]}}, "'y' as a predictor of itself"),
        ({"predictors": {"y": ["x"]}, "exclude": "x"}, "'x', which is excluded"),
        ({"predictors": ["x"]}, "must map a column"),
        ({"by": "arms"}, "In by: Unknown column 'arms'"),
        ({"by": "y"}, "'y' is missing in 100 of 300 rows"),
        ({"by": ["arm", "cohort"]}, "arm = drug and cohort = pilot is too small to model: it has 3 of"),
        ({"by": "block", "detect": False}, "block = 0 is too small to model: it has 0 observed values of 'y'"),
        ({"detect": "no"}, "True or False"),
    ],
)
def test_invalid_plans(trial, options, message):
    table = trial.assign(cohort=["pilot"] * 6 + ["main"] * 294, block=np.arange(300) % 3)
    with pytest.raises(InputError, match=message):
        analyze(table, "y ~ arm", **options)


@pytest.mark.parametrize("command", [["fill", "--draws", "2"], ["analyze", "--draws", "2", "--formula", "y ~ x"]])
def test_command_options(trial, tmp_path, capsys, command):
    trial.to_csv(tmp_path / "trial.csv", index=False)
    arguments = [str(tmp_path / "trial.csv"), "-o", str(tmp_path / "out.csv"), "--json"]
    with pytest.raises(SystemExit, match=r"^0$"):
        main([*command, *arguments, "--predictors", "y=x", "--by", "arm", "--no-detect"])
    result = json.loads(capsys.readouterr().out)
    summary = result.get("imputation") or result["model"]
    assert [(model["arm"], model["terms"]) for model in summary["models"]] == [
        ("arm = drug", ["x"]),
        ("arm = placebo", ["x"]),
    ]
    assert "no detection" in summary["methods"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--no-detect"], "--no-detect is for multiple imputation"),
        (["--by", "arm"], "--by is for multiple imputation"),
        (["--draws", "2", "--predictors", "y"], "Write --predictors COL=COLS"),
    ],
)
def test_invalid_command_options(trial, tmp_path, capsys, options, message):
    trial.to_csv(tmp_path / "trial.csv", index=False)
    with pytest.raises(SystemExit, match=r"^2$"):
        main(["fill", str(tmp_path / "trial.csv"), "-o", str(tmp_path / "out.csv"), *options])
    assert message in capsys.readouterr().err

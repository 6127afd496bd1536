"""MMRM, reference-based imputation and tipping grids. Expected values are from R's mmrm and emmeans."""

import numpy as np
import pandas as pd
import pytest
from commands import run
from study_tables import TRIAL_FORMULA, TRIAL_OPTIONS, make_trial

from unmiss import InputError, analyze

TRIAL, REFERENCE = make_trial(), {"arm": "placebo"}
# Drug less placebo at week 12, by conditional mean imputation.
EFFECTS = {"mar": -7.403871, "jump_to_reference": -6.100992, "copy_reference": -6.609641, "copy_increments": -6.593794}


def analyze_trial(table=TRIAL, formula=TRIAL_FORMULA, **options):
    return analyze(table, formula, **TRIAL_OPTIONS | {"m": 6} | options)


def get_final_effect(result):
    return result.contrasts["estimate"].iloc[-1]


def test_mmrm_matches_r():
    result = analyze_trial()
    expected = [[-2.364452, 0.5825311, 56.9992], [-5.609658, 0.8668829, 55.74592], [-7.403871, 1.1089776, 53.14672]]
    np.testing.assert_allclose(result.contrasts[["estimate", "std_error", "df"]], expected, rtol=1e-4)
    np.testing.assert_allclose(result.variances["variance"], [4.887801, 9.769089, 15.243333], rtol=1e-4)
    test = result.tests.set_index("term").loc["arm:week"]
    np.testing.assert_allclose(test[["statistic", "df2"]], [16.46921, 47.26804], rtol=1e-3)
    pd.testing.assert_frame_equal(result.contrasts, result.estimate_contrasts("arm", by="week"))


@pytest.mark.parametrize("strategy", EFFECTS)
def test_each_strategy_matches_its_conditional_mean(strategy):
    result = analyze_trial(reference=REFERENCE, strategy=strategy, shift={"change": 0}, m=20)
    assert get_final_effect(result) == pytest.approx(EFFECTS[strategy], abs=0.05)
    assert 0.05 < result.contrasts["fmi"].iloc[-1] < 0.5
    assert strategy.replace("_", " ").replace("mar", "missing at random") in result.methods


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [("mar", -2.80183), ("jump_to_reference", -2.12558), ("copy_reference", -2.37075), ("copy_increments", -2.44918)],
)
def test_antidepressant_trial_matches_r(data_folder, strategy, expected):
    table = pd.read_csv(data_folder / "studies/antidepressant.csv").drop(columns="POOLINV")
    options = {"group": "PATIENT", "time": "VISIT", "reference": {"THERAPY": "PLACEBO"}, "detect": False}
    result = analyze(table, "CHANGE ~ BASVAL * VISIT + THERAPY * VISIT", strategy=strategy, **options)
    assert get_final_effect(result) == pytest.approx(expected, abs=1e-4 if strategy == "mar" else 0.04)
    if strategy == "mar":
        np.testing.assert_allclose(result.contrasts["std_error"], [0.68263, 0.92404, 0.99992, 1.11403], rtol=1e-4)
        np.testing.assert_allclose(result.means["estimate"][-2:], [-7.6364, -4.8346], rtol=1e-4)


def test_a_shuffled_export_with_baseline_and_unscheduled_rows_gives_the_same_effect():
    table = TRIAL.assign(week="Week " + TRIAL["week"].astype(str))
    extra_rows = table.groupby("patient").head(1).assign(week="Baseline", change=0), table[:2].assign(week="Extra")
    result = analyze_trial(pd.concat([table, *extra_rows]).sample(frac=1, random_state=0), reference=REFERENCE)
    assert result.contrasts["week"].tolist() == ["Week 2", "Week 4", "Week 12"]
    assert get_final_effect(result) == pytest.approx(get_final_effect(analyze_trial(reference=REFERENCE)), abs=0.1)
    assert sum("The model leaves out" in note for note in result.notes) == 2


@pytest.mark.parametrize("strategy", ["mar", "jump_to_reference"])
def test_a_missing_baseline_is_drawn(strategy):
    table = TRIAL.assign(baseline=TRIAL["baseline"].mask(TRIAL["patient"] % 7 == 0))
    result = analyze_trial(table, reference=REFERENCE, strategy=strategy)
    assert get_final_effect(result) == pytest.approx(EFFECTS[strategy], abs=0.2)
    assert result.to_dict()["rows"] == (len(TRIAL) if strategy == "mar" else 180)


def test_the_tipping_grid_shifts_each_arm_by_its_dropout():
    result = analyze_trial(formula="change ~ arm * week")
    grid = result.tipping_grid(shifts=[-30, 30]).table.set_index(["treated_shift", "control_shift"])
    dropout = 1 - TRIAL.query("week == 12")["arm"].value_counts() / 30
    expected = [treated * dropout["drug"] - control * dropout["placebo"] for treated, control in grid.index]
    np.testing.assert_allclose(grid["estimate"] - grid["estimate"][0, 0], expected, atol=1e-6)
    assert grid["tipped"].tolist() == (grid["upper"] > 0).tolist() != [False] * 9
    line = result.tipping_point(where="arm = 'drug'", shifts=[-30]).table
    assert line["estimate"][0] == pytest.approx(grid["estimate"][-30, 0])


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (TRIAL, {"reference": {"arm": "Placebo"}}, "Unknown reference arm 'Placebo'"),
        (TRIAL, {"reference": "placebo"}, "must map one column to its level"),
        (TRIAL, {"reference": {"week": 2}}, "needs one arm for each subject"),
        (TRIAL, {"strategy": "copy_reference"}, "needs the reference arm"),
        (TRIAL, {"reference": REFERENCE, "by": "arm"}, "cannot be used with by"),
        (TRIAL, {"reference": REFERENCE, "family": "linear"}, "needs the family mmrm"),
        (TRIAL, {"weights": "baseline"}, "takes no weights"),
        (TRIAL, {"time": None}, "Name the subject in group"),
        (pd.concat([TRIAL, TRIAL[:1]]), {}, "a visit is repeated in 1 row: rows 0 and"),
        (TRIAL.assign(week=TRIAL["week"].mask(TRIAL.index == 0)), {}, "'week' is missing in 1 of"),
        (TRIAL.replace({"week": {2: "early", 4: "mid", 12: "end"}}), {"reference": REFERENCE}, "order of the visits"),
    ],
)
def test_trial_errors(table, options, message):
    with pytest.raises(InputError, match=message):
        analyze_trial(table, **options)


def test_the_command_writes_a_trial_s_tables_and_plots(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TRIAL.to_csv("in.csv", index=False)
    arguments = "analyze", "in.csv", "--formula", TRIAL_FORMULA, "--group", "patient", "--time", "week", "--draws", 4
    options = "--reference", "arm=placebo", "--strategy", "copy_reference", "--means", "arm,week", "--versus", "drug"
    arguments += ("--no-detect",)
    outputs = "--tipping-grid", "arm", "--tipping-shifts", "30", "--contrasts-output", "c.csv", "--report", "r.html"
    summary = run(*arguments, *options, *outputs)
    assert pd.read_csv("c.csv")["estimate"].iloc[-1] == pytest.approx(-EFFECTS["copy_reference"], abs=0.15)
    assert len(summary["tipping_grid"]["table"]) == 4
    assert all(part in summary["methods"] for part in ("copy reference", "Marginal means", "tipping point analysis"))
    assert (tmp_path / "r.html").read_text().count("<svg") == 3
    assert "--reference COL=LEVEL" in run(*arguments, "--reference", "placebo", status=2)

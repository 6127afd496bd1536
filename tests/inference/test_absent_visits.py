"""`analyze` adds and imputes the scheduled visits that have no row."""

import numpy as np
import pandas as pd
import pytest
from commands import run
from samples import to_library, to_pandas
from scipy.special import expit

from unmiss import analyze
from unmiss.inference.draw_input import detect_for_draws
from unmiss.table.settings import AUTO, ColumnSettings

FORMULA = "y ~ arm + C(visit) + (1 | patient)"


def make_trial(visits=(0, 2, 4, 12)):
    """Return the rows that remain of 200 patients after MAR dropout. No mean changes over the visits."""
    rng = np.random.default_rng(0)
    y = np.cumsum(rng.normal(size=(200, 4)), axis=1)
    y -= y.mean(axis=0)
    y[:, 1:][np.maximum.accumulate(rng.random((200, 3)) < expit(-1.5 + 1.2 * y[:, :3]), axis=1)] = np.nan
    patients = np.repeat(np.arange(200), 4)
    arms = np.where(patients % 2, "drug", "placebo")
    return pd.DataFrame({"patient": patients, "arm": arms, "visit": np.tile(visits, 200), "y": y.ravel()}).dropna()


def get_added_rows(table, formula=FORMULA, **settings):
    settings = ColumnSettings(**{"group": AUTO, "time": AUTO, **settings})
    draw_input = detect_for_draws(table, settings, formula, adds_visits=True)
    return to_pandas(draw_input.detection.table.frame.native).iloc[len(table) :]


@pytest.mark.parametrize(
    ("library", "visits"),
    [
        ("pandas", (0, 2, 4, 12)),
        ("polars", ("Baseline", "Week 2", "Week 4", "Week 8")),
        ("pyarrow", ("admission", "surgery", "discharge", "year's end")),
    ],
)
def test_dropout_without_rows_is_imputed(library, visits):
    table = make_trial(visits).sample(frac=1, random_state=0).reset_index(drop=True)
    result, given = (
        analyze(to_library(table, library), FORMULA, m=8, add_visits=add_visits).to_dict()
        for add_visits in (True, False)
    )
    assert (result["added_rows"], given["added_rows"]) == (800 - len(table), 0)
    assert all(f"{800 - len(table)} scheduled visits" in text for text in (result["methods"], result["warnings"][0]))
    pd.testing.assert_frame_equal(pd.DataFrame(result["complete_cases"]), pd.DataFrame(given["complete_cases"]))
    assert abs(result["table"][-1]["estimate"]) < 0.25 < -given["table"][-1]["estimate"]


def test_added_rows_copy_what_the_subject_and_the_visit_determine():
    def add_columns(table):
        dose = np.where(table["arm"] == "drug", 10 * table["visit"], 0)
        return table.assign(age=20 + table["patient"] % 37, label=table["visit"].map("week {}".format), dose=dose)

    table = add_columns(make_trial())
    added = get_added_rows(table.assign(pulse=np.random.default_rng(0).normal(70, 5, len(table))))
    assert len(added) == 800 - len(table)
    assert added[["y", "pulse"]].isna().all(axis=None)
    assert (added["arm"] == np.where(added["patient"] % 2, "drug", "placebo")).all()
    pd.testing.assert_frame_equal(added, add_columns(added), check_dtype=False)


def test_visits_outside_a_subjects_schedule_are_not_added():
    table = make_trial().assign(arm=lambda t: np.where(t["patient"] % 4, "drug", "placebo"))
    table = table.query("arm == 'drug' or visit != 2").copy()
    late_patient = table.query("visit == 12")["patient"].iloc[0]
    table.loc[(table["patient"] == late_patient) & (table["visit"] == 12), "visit"] = 13
    added = get_added_rows(table)
    assert set(added.query("arm == 'placebo'")["visit"]) == {4, 12}
    assert set(added.query("arm == 'drug'")["visit"]) == {2, 4, 12}
    assert late_patient not in set(added["patient"])


def test_calendar_years_before_entry_are_not_added():
    table = make_trial((2010, 2012, 2014, 2016)).query("patient % 5 > 0 or visit > 2010")
    assert set(get_added_rows(table)["visit"]) == {2012, 2014, 2016}


def test_serial_correlation_identifies_visits_under_any_name():
    table = make_trial((1, 2, 3, 4)).rename(columns={"visit": "nr"})
    assert len(get_added_rows(table, "y ~ nr + (1 | patient)")) == 800 - len(table)
    independent = table.assign(y=table["patient"] % 7 + np.random.default_rng(0).normal(size=len(table)))
    assert get_added_rows(independent, "y ~ nr + (1 | patient)").empty
    assert len(get_added_rows(independent, "y ~ nr + (1 | patient)", time="nr")) == 800 - len(table)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ days + (1 | patient)",
        "y ~ arm + (1 | patient)",
        "died ~ arm + C(visit)",
        "Surv(days, died) ~ arm",
        "I(arm == 'drug') ~ y + visit",
    ],
)
def test_irregular_times_and_events_get_no_rows(formula):
    table = make_trial((1, 2, 3, 4))
    intervals = pd.Series(np.random.default_rng(0).integers(1, 90, len(table)), table.index)
    table["days"] = intervals.groupby(table["patient"]).cumsum()
    table["died"] = 1 * (~table["patient"].duplicated(keep="last") & (table["visit"] < 4))
    assert get_added_rows(table, formula).empty


def test_calendar_units_are_not_subjects():
    table = make_trial().rename(columns={"patient": "month"})
    assert get_added_rows(table, "y ~ C(visit) + (1 | month)").empty


def test_jittered_visit_times_are_no_schedule():
    table = make_trial((0, 4, 8, 12))
    table["visit"] += np.random.default_rng(0).integers(-1, 2, len(table)) * (table["visit"] > 0)
    assert get_added_rows(table, time="visit").empty


def test_command_adds_visits(tmp_path):
    (table := make_trial()).to_csv(tmp_path / "trial.csv", index=False)
    arguments = "analyze", tmp_path / "trial.csv", "--formula", FORMULA, "--draws", 2
    assert run(*arguments)["added_rows"] == 800 - len(table)
    assert run(*arguments, "--no-add-visits")["added_rows"] == 0

"""A missing cell is left only on evidence that it does not apply. All tables are generated."""

import numpy as np
import pandas as pd
import pytest

import unmiss
from unmiss.structure.base import DetectionOptions
from unmiss.structure.detect import detect_structures

ROW_COUNT = 600


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def is_left(table, name="target"):
    schema = detect_structures(table, DetectionOptions(searches=[])).schema
    column = schema.columns[list(table).index(name)]
    return bool(column.skip_reason or column.skip_condition)


def make_people(rng):
    age = rng.integers(18, 85, ROW_COUNT)
    return pd.DataFrame(
        {"age": age, "height": rng.normal(170, 9, ROW_COUNT), "town": rng.choice(list("abcd"), ROW_COUNT)}
    )


@pytest.mark.parametrize("missing_fraction", [0.55, 0.7, 0.9])
@pytest.mark.parametrize("kind", ["number", "label", "noise"])
def test_a_column_that_is_mostly_missing_at_random_is_filled(rng, kind, missing_fraction):
    table, noise = make_people(rng), rng.normal(0, 4, ROW_COUNT)
    signal = table["age"] + noise
    values = {"number": signal, "label": np.where(signal > 50, "old", "young"), "noise": noise}[kind]
    assert not is_left(table.assign(target=pd.Series(values).mask(rng.random(ROW_COUNT) < missing_fraction)))


def test_a_second_measurement_is_filled_though_its_missingness_is_predicted(rng):
    table = make_people(rng)
    values = table["height"] + rng.normal(0, 1.5, ROW_COUNT)
    assert not is_left(table.assign(target=values.where(rng.random(ROW_COUNT) < (table["age"] - 18) / 100)))


@pytest.mark.parametrize("kind", ["number", "label"])
@pytest.mark.parametrize("predictor", ["age", "town", "tick box"])
def test_a_column_that_is_observed_in_a_subpopulation_is_left(rng, predictor, kind):
    table = make_people(rng)
    is_eligible = {"age": table["age"] > 60, "town": table["town"] == "a"}.get(predictor, rng.random(ROW_COUNT) < 0.3)
    if predictor == "tick box":
        table["box"] = np.where(is_eligible, "x", None)
    values = rng.lognormal(size=ROW_COUNT) if kind == "number" else np.where(table["height"] > 170, "wood", "wire")
    is_observed = rng.random(ROW_COUNT) < np.where(is_eligible, 0.6, 0.12)
    assert is_left(table.assign(target=pd.Series(values).where(is_observed)))


def test_unpredictable_labels_and_very_few_values_are_left(rng):
    table = make_people(rng)
    assert is_left(table.assign(target=rng.choice(["wood", "wire", None], ROW_COUNT, p=[0.1, 0.1, 0.8])))
    assert is_left(table.assign(target=table["height"].where(table.index % 50 == 0)))


def make_runs(rng, run_count=15, run_length=3):
    mask = np.zeros(ROW_COUNT, bool)
    for start in rng.integers(2, ROW_COUNT - run_length - 2, run_count):
        mask[start : start + run_length] = True
    return mask


def make_station(rng, is_missing, is_smooth=True):
    level = 10 * np.sin(np.arange(ROW_COUNT) / 40) * is_smooth + rng.normal(size=ROW_COUNT)
    return pd.DataFrame(
        {
            "day": pd.date_range("2021-01-01", periods=ROW_COUNT),
            "target": np.where(is_missing, np.nan, level),
            "status": np.where(is_missing, "M", rng.choice(["A", "B"], ROW_COUNT)),
            "pressure": rng.normal(1000, 5, ROW_COUNT),
        }
    )


@pytest.mark.parametrize("layout", ["sorted", "shuffled", "counter", "stations", "white noise", "single rows", "long"])
def test_a_flagged_outage_is_no_skip_pattern(rng, layout):
    is_missing = make_runs(rng, *{"single rows": (40, 1), "long": (1, 350)}.get(layout, ()))
    table = make_station(rng, is_missing, is_smooth=layout != "white noise")
    if layout == "stations":
        table = pd.concat(make_station(rng, make_runs(rng)).assign(site=site) for site in "xyz").sort_values("day")
    elif layout == "shuffled":
        table = table.sample(frac=1, random_state=0)
    elif layout == "counter":
        table = table.drop(columns="day").assign(v1=np.arange(ROW_COUNT) * 5)
    assert not is_left(table)


def test_a_flagged_outage_is_filled_as_well_as_an_unflagged_one(rng):
    is_missing = make_runs(rng)
    table = make_station(rng, is_missing).assign(status=9 * is_missing)
    errors = (unmiss.fill(table)["target"] - 10 * np.sin(np.arange(ROW_COUNT) / 40))[is_missing]
    assert errors.abs().mean(skipna=False) < 1


def test_a_mostly_empty_series_with_interior_outages_is_filled(rng):
    assert not is_left(make_station(rng, make_runs(rng, 1, 380)).drop(columns="status"))


@pytest.mark.parametrize("cause", ["weekend", "late start", "switched off"])
def test_a_series_can_have_a_skip_pattern(rng, cause):
    rows = np.arange(ROW_COUNT)
    is_missing = {"weekend": rows % 7 > 4, "late start": rows < 100, "switched off": make_runs(rng)}[cause]
    table = make_station(rng, is_missing)
    if cause == "switched off":
        table["pressure"] -= 30 * is_missing
    assert is_left(table)


@pytest.mark.parametrize("layout", ["daily dates", "birth dates", "sorted by age", "waves"])
def test_a_filter_question_is_no_outage(rng, layout):
    table, is_employed = make_people(rng), rng.random(ROW_COUNT) < 0.8
    if layout == "daily dates":
        table["submitted"] = pd.date_range("2021-01-01", periods=ROW_COUNT)
    elif layout == "birth dates":
        table["born"] = pd.Timestamp("2021") - pd.to_timedelta(
            365 * table["age"] + rng.integers(365, size=ROW_COUNT), "D"
        )
    elif layout == "sorted by age":
        table = table.sort_values("age").assign(respondent=np.arange(ROW_COUNT))
    else:
        person = np.arange(ROW_COUNT) // 10
        table = table.assign(
            person_id=person, year=2010 + table.index % 10, age=np.sort(table["age"][::10])[person] + table.index % 10
        )
    wage = table["age"] + rng.normal(0, 3, ROW_COUNT)
    assert is_left(table.assign(employed=np.where(is_employed, "yes", "no"), target=wage.where(is_employed)))

"""Draws keep unequal variances, two-part amounts, nested groups and small effects, and respect the analysis model."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import unmiss


def get_model(draws, column):
    return draws.summary().table.set_index("column").loc[column, "model"]


@pytest.mark.parametrize("ratio", [1, 3])
def test_each_arm_keeps_its_variance(ratio):
    rng = np.random.default_rng(0)
    arms = rng.choice(["a", "b", "c"], 1_500)
    y, missing_mask = rng.normal(size=1_500) * np.where(arms == "c", ratio, 1), rng.random(1_500) < 0.4
    draws = unmiss.multiply_impute(pd.DataFrame({"arm": arms, "y": np.where(missing_mask, np.nan, y)}), m=4)
    deviations = pd.concat([draw[missing_mask] for draw in draws]).groupby("arm")["y"].std()
    np.testing.assert_allclose(deviations, [1, 1, ratio], rtol=0.15)
    assert ("unequal variances" in get_model(draws, "y")) == (ratio > 1)


def test_an_amount_keeps_its_zeros_and_its_slope():
    rng = np.random.default_rng(0)
    size = rng.lognormal(0, 0.7, 2_000)
    cost = np.where(rng.random(2_000) < expit(-size), 0, 50 * size * rng.lognormal(0, 0.3, 2_000))
    missing_mask = rng.random(2_000) < expit(np.log(size) - 1)
    draws = unmiss.multiply_impute(pd.DataFrame({"size": size, "cost": np.where(missing_mask, np.nan, cost)}), m=8)
    drawn = np.array([draw["cost"] for draw in draws])
    assert get_model(draws, "cost").startswith("two-part")
    assert np.mean(drawn[:, missing_mask] == 0) == pytest.approx(np.mean(expit(-size[missing_mask])), abs=0.04)
    assert np.polyfit(size, drawn.mean(axis=0), 1)[0] == pytest.approx(np.polyfit(size, cost, 1)[0], rel=0.06)


@pytest.mark.parametrize("family", ["linear", "poisson"])
def test_a_sole_missing_outcome_gives_the_complete_case_estimate(family):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1.5, 1.5, 1_000)
    counts = rng.poisson(np.exp(0.8 * x - 0.3 * x**2))
    table = pd.DataFrame({"x": x, "y": np.where(rng.random(1_000) < expit(x - 0.5), np.nan, counts)})
    result = unmiss.analyze(table, "y ~ x", family=family, m=60)
    expected = result.complete_cases
    assert ((result.table["estimate"] - expected["estimate"]).abs() < 0.5 * expected["std_error"]).all()


def test_a_treatment_stays_in_a_regression_with_more_columns_than_it_has_room_for():
    rng = np.random.default_rng(0)
    factor = rng.normal(size=80)
    table = pd.DataFrame(factor[:, None] + rng.normal(size=(80, 30))).add_prefix("marker").assign(arm=np.arange(80) % 2)
    table["y"] = np.where(rng.random(80) < 0.4, np.nan, factor + rng.normal(size=80))
    model = unmiss.multiply_impute(table, m=2).summary().table.set_index("column").loc["y"]
    assert model["terms"].split(", ")[0] == "arm"
    assert model["terms"].count("marker") >= 30
    assert "shrinkage" in model["model"]


def make_schools(rng):
    """Return 40 schools of 8 classes of 4 pupils, with a variance of 1 at each level."""
    school, classroom = np.arange(40).repeat(32), np.arange(320).repeat(4)
    y = rng.normal(size=40)[school] + rng.normal(size=320)[classroom] + rng.normal(size=1_280)
    return pd.DataFrame({"school_id": school + 1, "class_id": classroom + 1, "y": y})


@pytest.mark.parametrize("layout", ["detected", "inner first", "numbered within schools"])
def test_an_unobserved_class_is_drawn_around_its_school(layout):
    rng = np.random.default_rng(0)
    complete = make_schools(rng)
    missing_mask = (rng.random(320) < 0.3).repeat(4)
    table = complete.assign(y=complete["y"].mask(missing_mask))
    group = {"detected": "auto", "inner first": ["class_id", "school_id"]}.get(layout, ["school_id", "class_id"])
    if layout == "numbered within schools":
        table["class_id"] %= 8
    draws = unmiss.multiply_impute(table.sample(frac=1, random_state=0), m=12, group=group, time=None)
    drawn = np.array([draw["y"].sort_index() for draw in draws])[:, missing_mask]
    school_means = table.groupby("school_id")["y"].transform("mean")[missing_mask]
    assert np.polyfit(school_means, drawn.mean(axis=0), 1)[0] == pytest.approx(0.8, abs=0.2)
    assert drawn.reshape(12, -1, 4).var(axis=2, ddof=1).mean() == pytest.approx(1, rel=0.2)


def test_a_column_of_the_school_is_drawn_once_for_each_school():
    rng = np.random.default_rng(0)
    table = make_schools(rng)
    budgets = rng.normal(size=40).repeat(32)
    table["budget"] = np.where((table["school_id"] % 8 == 0) | (table["class_id"] % 5 == 0), np.nan, budgets)
    for draw in unmiss.multiply_impute(table, m=2, group=["school_id", "class_id"], time=None):
        assert (draw.groupby("school_id")["budget"].agg(np.ptp) < 1e-9).all()


def test_visits_keep_the_effect_of_their_site():
    rng = np.random.default_rng(0)
    site = np.arange(40).repeat(5)
    y = 2 * rng.normal(size=(40, 3))[site] + rng.normal(size=(200, 1)) + 0.5 * rng.normal(size=(200, 3))
    keys = {"site_id": site.repeat(3), "patient_id": np.arange(200).repeat(3), "visit": np.tile(range(3), 200)}
    missing_mask = (keys["visit"] == 2) & (rng.random(600) < 0.3)
    table = pd.DataFrame(keys).assign(y=np.where(missing_mask, np.nan, y.ravel()))
    draws = unmiss.multiply_impute(table, m=8, group=["site_id", "patient_id"], time="visit")
    assert np.std((np.mean([draw["y"] for draw in draws], axis=0) - y.ravel())[missing_mask]) < 1.5


def test_a_missing_integer_key_is_copied_from_its_block_and_the_chains_converge():
    rng = np.random.default_rng(0)
    keys = np.arange(1, 21).repeat(15)
    table = pd.DataFrame({"unit": keys, "year": np.tile(range(1990, 2005), 20), "y": rng.normal(size=20)[keys - 1]})
    table["y"] += rng.normal(0, 0.3, 300)
    table = table.mask(rng.random(table.shape) < 0.1)
    draws = unmiss.multiply_impute(table, m=4, only=list(table))
    assert draws.summary().converged
    assert np.mean((draws[0]["unit"] == keys)[table["unit"].isna()]) > 0.8

"""Fills are of the right size."""

import numpy as np
import pandas as pd
import pytest

import unmiss
from unmiss import Imputer


def folds_off(filled, truth, gaps):
    return np.exp(np.abs(np.log(np.asarray(filled)[gaps] / np.asarray(truth)[gaps])))


@pytest.mark.parametrize("shape", [(400, 5), (150, 300)])
def test_small_values_are_as_well_filled_as_large_ones(shape):
    rng = np.random.default_rng(0)
    truth = np.exp(rng.normal(10, 2.5, (shape[0], 1)) + rng.normal(0, 0.3, shape))
    gaps = rng.random(shape) < 0.1
    imputer, table = Imputer(), np.where(gaps, np.nan, truth)
    off = folds_off(filled := imputer.fit_transform(table), truth, gaps)
    assert np.quantile(off, 0.98) < 3
    assert imputer.quality_["relative_error"].median() == pytest.approx(
        np.median(abs(filled / truth - 1)[gaps]), rel=0.25
    )
    cells = imputer.uncertainty(table)
    assert (
        0.84 < ((cells["lower"].to_numpy() <= truth[gaps]) & (truth[gaps] <= cells["upper"].to_numpy())).mean() < 0.96
    )
    assert (cells["upper"] / cells["lower"]).median() < 4


def test_each_measure_of_a_long_table_keeps_its_size():
    rng = np.random.default_rng(0)
    sizes = {"people": 3e6, "years": 70, "rate": 0.02}
    measure = rng.choice(list(sizes), 600)
    truth = pd.DataFrame({"measure": measure, "value": pd.Series(measure).map(sizes) * rng.lognormal(0, 0.2, 600)})
    table = truth.mask(rng.random((600, 2)) < 0.12)
    for filled in Imputer().fit_transform(table), *unmiss.multiply_impute(table, m=2):
        assert (filled["value"] / filled["measure"].map(sizes)).between(0.4, 2.5).all()


def test_rows_of_different_measures_under_years():
    rng = np.random.default_rng(0)
    counts = np.exp(rng.uniform(8, 18, (60, 1)) + rng.normal(0.02, 0.01, (60, 20)).cumsum(axis=1))
    rates = rng.normal(0, 3, (60, 1)) + rng.normal(0, 0.2, (60, 20)).cumsum(axis=1)
    truth = pd.DataFrame(np.vstack([counts, rates]), columns=map(str, range(2000, 2020)))
    table = truth.mask(rng.random(truth.shape) < 0.1)
    for filled in Imputer().fit_transform(table), *unmiss.multiply_impute(table, m=2):
        assert (filled / truth - 1)[:60].abs().max(axis=None) < 0.15
        assert (filled - truth)[60:].abs().max(axis=None) < 2.5


def test_a_form_of_some_rows_learns_from_them():
    rng = np.random.default_rng(0)
    level, visit = rng.normal(size=400), np.arange(400) % 5 == 0
    truth = pd.DataFrame({"a": level + rng.normal(0, 0.2, 400), "b": 6 * level + rng.normal(size=400)})
    table = truth.mask((rng.random((400, 2)) < 0.12) | ~visit[:, None]).assign(event=np.where(visit, "lab", "call"))
    filled = Imputer().fit_transform(table)
    assert filled["a"][~visit].isna().all()
    assert (filled["a"] - truth["a"])[table["a"].isna() & table["b"].notna()].abs().mean() < 0.4


def test_encoding_keeps_counters_caps_levels_and_names_what_it_drops():
    rng = np.random.default_rng(0)
    shops = pd.Categorical([f"S{k}" for k in rng.integers(150, size=1_500)])
    table = pd.DataFrame(
        {"day": np.arange(1_500), "shop_id": shops, "email": [f"u{k}@a.example" for k in range(1_500)]}
    )
    with pytest.warns(UserWarning, match="drops 'email' .*100 commonest levels of 'shop_id'"):
        encoded = Imputer(encode=True).fit_transform(table)
    assert encoded["day"].tolist() == list(range(1_500))
    assert encoded.shape[1] == 101


def test_a_stage_that_only_the_older_children_have_is_no_measure():
    rng = np.random.default_rng(0)
    age = np.append(rng.uniform(0, 3, 300), rng.uniform(8, 20, 400))
    stage = np.digitize(age + rng.normal(0, 0.8, 700), [11.5, 13, 14.5, 16.5])
    table = pd.DataFrame({"age": age, "height": 50 * (1 + age) ** 0.42 + rng.normal(0, 3, 700), "stage": stage + 1})
    table["stage"] = ("G" + table["stage"].astype(str)).mask((age < 8) | (rng.random(700) < 0.3))
    table.loc[rng.random(700) < 0.05, "height"] = np.nan
    for filled in Imputer(only=list(table)).fit_transform(table), *unmiss.multiply_impute(table, m=4):
        assert (filled["stage"][:300] == "G1").mean() > 0.95


def test_an_amount_that_is_mostly_one_value_has_no_measures():
    rng = np.random.default_rng(0)
    rich = rng.random(3_000) < 0.25
    gain = np.where(rng.random(3_000) < np.where(rich, 0.2, 0.04), rng.lognormal(np.where(rich, 9.5, 7), 0.7), 0)
    table = pd.DataFrame({"income": np.where(rich, "high", "low"), "gain": gain - gain.mean()})
    summary = unmiss.multiply_impute(table.mask(rng.random((3_000, 2)) < 0.2), m=2).summary().table
    assert summary["n_missing"].between(520, 680).all()


@pytest.mark.parametrize("share", [0.3, 0.7])
def test_zeros_stay_out_of_a_relative_error(share):
    rng = np.random.default_rng(0)
    level = rng.normal(size=800)
    amount = np.where(rng.random(800) < share, 0, np.exp(1.5 * level + rng.normal(0, 0.5, 800)))
    table = np.column_stack([level, np.where(rng.random(800) < 0.1, np.nan, amount)])
    assert 0 < unmiss.Imputer().fit(table).quality_["relative_error"][1] < 1

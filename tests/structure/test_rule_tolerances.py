"""A rule limits a cell only as far as the observed rows justify, and never gives an impossible value."""

import numpy as np
import pandas as pd
import pytest

import unmiss
from unmiss import Imputer


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def mask_cells(table, rng, columns=None, rate=0.15):
    is_selected = table.columns.isin(table.columns if columns is None else columns)
    return table.mask((rng.random(table.shape) < rate) & is_selected)


def complete_table(table):
    return [Imputer().fit_transform(table), *unmiss.multiply_impute(table, m=2)]


def get_stated_error(imputer, name):
    return imputer.quality_.set_index("column").loc[name, "error"]


def compute_coverage(imputer, table, truth, name):
    cells = imputer.uncertainty(table).query("column == @name")
    true_values = truth[name].to_numpy()[cells["row"]]
    return ((cells["lower"] - 1e-9 <= true_values) & (true_values <= cells["upper"] + 1e-9)).mean()


def compute_rmse(filled, table, truth, name):
    return np.sqrt(((filled[name] - truth[name])[table[name].isna()] ** 2).mean())


def make_trips(rng, row_count=800):
    minutes = rng.integers(0, 1200, row_count)
    distances = (minutes * 1.5 + rng.normal(0, 6, row_count)).round(1)
    return pd.DataFrame({"minutes": minutes, "hours": minutes // 60, "distance": distances})


def make_items(rng, row_count=400):
    latent = rng.normal(size=(row_count, 1)) + rng.normal(0, 0.8, (row_count, 4))
    return pd.DataFrame(np.clip(np.rint(2 + latent), 0, 4)).add_prefix("item")


def test_bin_limits_the_prediction_of_its_measure(rng):
    truth = make_trips(rng)
    table = mask_cells(truth, rng, ["minutes", "hours"])
    imputer = Imputer()
    filled = imputer.fit_transform(table)
    assert imputer.rules_["kind"][0] == "sum"
    rmse = compute_rmse(filled, table, truth, "minutes")
    assert rmse < 8  # The bin's midpoint has 17.
    assert 0.5 < get_stated_error(imputer, "minutes") / rmse < 2
    assert compute_coverage(imputer, table, truth, "minutes") > 0.8
    for completed in complete_table(table):
        assert (completed["minutes"] // 60 == completed["hours"]).all()
        assert compute_rmse(completed, table, truth, "minutes") < 14


@pytest.mark.parametrize("name", ["first", "mean"])
def test_only_a_reproduced_column_has_no_interval(rng, tmp_path, name):
    truth = pd.DataFrame(rng.integers(20, 100, (500, 3)), columns=["first", "second", "third"])
    truth["mean"] = truth.mean(axis=1).round()
    table = mask_cells(truth, rng, [name])
    Imputer().fit(table).save(tmp_path / "model")
    imputer = unmiss.load(tmp_path / "model")
    cells = imputer.uncertainty(table)
    assert compute_coverage(imputer, table, truth, name) > 0.85
    assert (cells["upper"] - cells["lower"]).max() == (2 if name == "first" else 0)
    assert (get_stated_error(imputer, name) > 0) == (name == "first")


def test_range_of_a_product_scales_with_the_row(rng):
    truth = pd.DataFrame({"clicks": rng.integers(20, 900, 600), "views": rng.integers(1000, 9000, 600)})
    truth["rate"] = (truth["clicks"] / truth["views"]).round(3)
    table = mask_cells(truth, rng, ["views"])
    imputer = Imputer().fit(table)
    assert imputer.rules_["kind"][0] == "product"
    assert 0.8 < compute_coverage(imputer, table, truth, "views") < 0.99
    rmse = compute_rmse(imputer.transform(table), table, truth, "views")
    assert 0.5 < get_stated_error(imputer, "views") / rmse < 2


@pytest.mark.parametrize("row", [[np.nan, 700, 20, 90], [np.nan, 700, np.nan, 90]])
def test_inconsistent_row_gets_no_negative_part(rng, row):
    table = pd.DataFrame(rng.integers(5, 80, (300, 3)), columns=["cars", "vans", "buses"], dtype=float)
    table["vehicles"] = table.sum(axis=1)
    table.loc[0] = row
    assert all((completed >= 0).all(axis=None) for completed in complete_table(table))
    cell = Imputer().fit(table).uncertainty(table).iloc[0]
    assert 0 <= cell["lower"] < cell["upper"]


def test_solution_stays_on_a_rating_scale(rng):
    table = make_items(rng)
    table["total"] = table.sum(axis=1)
    table.loc[0] = [np.nan, 1, 1, 1, 12]
    assert all(completed.loc[0, "item0"] <= 4 for completed in complete_table(table))


@pytest.mark.parametrize("aggregate", ["sum", "mean"])
def test_aggregate_of_the_observed_parts_says_nothing_about_the_missing_ones(rng, aggregate):
    truth = make_items(rng)
    table = mask_cells(truth, rng)
    table["score"] = table.agg(aggregate, axis=1).round(2)
    imputer = Imputer().fit(table)
    assert compute_coverage(imputer, table, truth, "item0") > 0.75
    assert get_stated_error(imputer, "item0") > 0.5
    for completed in complete_table(table):
        assert abs((completed[truth.columns] - truth).to_numpy()[table[truth.columns].isna()].mean()) < 0.25
        assert completed["score"].equals(table["score"].fillna(completed["score"]))
    assert np.allclose(Imputer(encode=True).fit_transform(table)["score"].corr(table["score"]), 1)


def test_columns_that_follow_from_a_partial_total_are_ignored_with_it(rng):
    truth = make_items(rng)
    table = mask_cells(truth, rng)
    table["score"] = table.sum(axis=1)
    table = table.assign(scaled=table["score"] * 5, band=np.where(table["score"] > 8, "high", "low"))
    for completed in complete_table(table):
        assert abs((completed[truth.columns] - truth).to_numpy()[table[truth.columns].isna()].mean()) < 0.25
        assert completed[["score", "scaled", "band"]].equals(table[["score", "scaled", "band"]])


def test_solutions_extend_a_scale_whose_last_value_is_always_missing(rng):
    truth = make_items(rng)
    truth["total"] = truth.sum(axis=1)
    table = truth.assign(item0=truth["item0"].mask(truth["item0"] == 4))
    assert Imputer().fit_transform(table).equals(truth)


def test_total_of_all_parts_still_solves_zeros(rng):
    truth = pd.DataFrame(rng.poisson([0.7, 1.5, 6], (400, 3)), columns=["fatal", "severe", "slight"], dtype=float)
    truth["total"] = truth.sum(axis=1)
    table = mask_cells(truth, rng, ["fatal"])
    assert all(completed.equals(truth) for completed in complete_table(table))


@pytest.mark.parametrize(("part_count", "total", "decimals"), [(3, 100, 0), (4, 1, 2), (6, 100, 1), (3, 1, 3)])
def test_rounded_shares_keep_their_total(rng, part_count, total, decimals):
    truth = pd.DataFrame(total * rng.dirichlet(np.full(part_count, 3), 300)).add_prefix("share").round(decimals)
    table = mask_cells(truth, rng)
    assert Imputer().fit(table).rules_["rule"][0] == f"{' + '.join(truth.columns)} = {total}"
    for completed in complete_table(table):
        assert (completed.dropna().sum(axis=1) - total).abs().max() <= 10.0**-decimals * part_count / 2 + 1e-9
        assert not (completed < 0).any(axis=None)


def test_amount_is_zero_for_a_level_despite_a_few_errors(rng):
    tenure = rng.choice(["owner", "tenant", "lodger"], 700)
    table = pd.DataFrame({"tenure": tenure, "rent": np.where(tenure == "owner", 0, rng.integers(300, 900, 700))})
    table.loc[np.flatnonzero(tenure == "owner")[:3], "rent"] = 500
    table = mask_cells(table.assign(age=rng.normal(50, 9, 700)), rng)
    for completed in complete_table(table):
        assert ((completed["tenure"] == "owner") == (completed["rent"] == 0))[table["rent"].isna()].all()


@pytest.mark.parametrize(("item_count", "column_count"), [(3, 3), (8, 8), (7, 3)])
def test_ranks_in_a_row_are_distinct(rng, item_count, column_count):
    utilities = np.linspace(0, 2, item_count) + rng.normal(size=(300, item_count))
    truth = pd.DataFrame(utilities.argsort(axis=1).argsort(axis=1)[:, :column_count] + 1).add_prefix("rank")
    table = mask_cells(truth, rng, rate=0.25).assign(age=rng.normal(50, 9, 300))
    assert "ranking" in Imputer().fit(table).rules_["kind"].tolist()
    for completed in complete_table(table):
        assert (completed[truth.columns].nunique(axis=1) == column_count).all()
        assert completed[truth.columns].isin(range(1, item_count + 1)).all(axis=None)


@pytest.mark.parametrize("row_count", [20, 60, 300])
def test_independent_integers_are_no_ranking(rng, row_count):
    assert not len(unmiss.describe(pd.DataFrame(rng.integers(1, 40, (row_count, 40))).add_prefix("x")).rules)


def test_a_logarithm_that_is_accurate_to_seven_digits_has_an_interval():
    rng = np.random.default_rng(0)
    prices = rng.integers(5_000, 50_000, 400)
    truth = np.log(prices) * (1 + rng.uniform(-3e-7, 3e-7, 400))
    table = pd.DataFrame({"price": prices, "log_price": np.where(np.arange(400) % 5, truth, np.nan)})
    cells = unmiss.Imputer().fit(table).uncertainty(table)
    assert np.mean((cells["lower"] <= truth[::5]) & (truth[::5] <= cells["upper"])) > 0.8
    assert (cells["upper"] - cells["lower"]).max() < 1e-4

"""Planted rules are found, stated and obeyed; chance makes none."""

import pickle

import numpy as np
import pandas as pd
import pytest

import unmiss
from unmiss import Imputer, InputError


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def holed(table, rng, rate=0.15):
    return table.mask(rng.random(table.shape) < rate)


def completions(table, **settings):
    return [Imputer(**settings).fit_transform(table), *unmiss.multiply_impute(table, m=2, **settings)]


def rules_of(table, **settings):
    return Imputer(**settings).fit(table).rules_["rule"].tolist()


def accounts(rng, rows=300):
    table = pd.DataFrame(rng.lognormal(5, 0.6, (rows, 3)).round(2), columns=["rent", "food", "rebate"])
    return table.assign(spent=(table["rent"] + table["food"] - table["rebate"]).round(2))


def imbalance(table):
    return (table["rent"] + table["food"] - table["rebate"] - table["spent"]).abs().max()


def test_a_sum_decides_one_gap_and_binds_several(rng):
    truth = accounts(rng)
    table = holed(truth, rng)
    assert rules_of(table) == ["spent = rent + food - rebate"]
    decided = table.isna().sum(axis=1) == 1
    for filled in completions(table):
        assert imbalance(filled) < 1e-6
        assert np.allclose(filled[decided], truth[decided], rtol=0, atol=1e-9)


def test_shares_keep_their_total_and_stay_whole(rng):
    table = holed(pd.DataFrame(rng.multinomial(100, [0.5, 0.3, 0.15, 0.05], 300), columns=list("abcd")), rng, 0.25)
    assert rules_of(table) == ["a + b + c + d = 100"]
    for filled in completions(table):
        assert (filled.sum(axis=1) == 100).all()
        assert (filled % 1 == 0).all(axis=None)
        assert (filled >= 0).all(axis=None)


def test_a_product_holds_for_losses_and_zeros_too(rng):
    table = pd.DataFrame({"count": rng.integers(0, 30, 400), "margin": rng.normal(3, 4, 400).round(2)})
    table = holed(table.assign(profit=(table["count"] * table["margin"]).round(2)), rng)
    assert "profit = count * margin" in rules_of(table)
    for filled in completions(table):
        assert ((filled["profit"] - filled["count"] * filled["margin"]).abs() <= 0.005 * filled["count"] + 0.011).all()


def test_a_rule_of_the_positive_rows_alone_is_no_rule(rng):
    years = rng.integers(5, 20, 300)
    table = pd.DataFrame({"years": years, "if_male": years * rng.integers(2, size=300)})
    assert not [rule for rule in rules_of(holed(table, rng)) if "=" in rule]


def test_a_small_term_is_not_taken_for_rounding(rng):
    table = pd.DataFrame({"year": rng.integers(1980, 2020, 200), "quarter": rng.integers(1, 5, 200)})
    table["period"] = 4 * (table["year"] - 1980) + table["quarter"]
    assert rules_of(holed(table, rng)) == ["period = 4 * year + quarter - 7920"]


@pytest.mark.parametrize("seed", range(4))
def test_a_total_with_a_tax_in_it(seed):
    rng = np.random.default_rng(seed)
    truth = pd.DataFrame({"net": rng.lognormal(5, 1, 400).round(2), "ship": rng.choice([0, 4.95, 9.95], 400)})
    truth["vat"] = (truth["net"] / 5).round(2)
    table = holed(truth.assign(total=truth.sum(axis=1).round(2)), rng, 0.1)
    assert rules_of(table)[:2] == ["total = net + ship + vat", "vat = 0.2 * net"]
    assert "vat = 0.2 * net" in rules_of(table, derived={"total": "net + vat + ship"})


def test_a_year_is_exact_and_excuses_no_noise(rng):
    trend = pd.DataFrame({"year": range(2000, 2024), "size": (10 * np.arange(24) + rng.normal(size=24)).round(1)})
    assert not rules_of(trend)


def test_a_typing_error_is_named_and_leaves_the_rule(rng):
    table = holed(accounts(rng, 600), rng, 0.05)
    row = table.dropna().index[7]
    table.loc[row, "food"] *= 10
    rules = Imputer().fit(table).rules_
    assert rules[["n_broken", "broken_rows"]].to_numpy().tolist() == [[1, [row]]]
    assert f"({row}, counting from 0)" in str(unmiss.describe(table).reading)


def test_a_lookup_is_copied_and_an_unpriced_product_gets_one_price(rng):
    product = rng.integers(80, size=900)
    truth = pd.DataFrame(
        {"product": [f"kind {k}" for k in product], "price": rng.lognormal(3, 1, 80).round(2)[product]}
    )
    truth["size"] = truth["price"] * rng.lognormal(0, 0.5, 900)
    table = holed(truth, rng)
    table.loc[product == 3, "price"] = np.nan
    for filled in completions(table):
        assert filled.groupby("product")["price"].nunique().max() == 1
        known = table["product"].notna() & (product != 3)
        assert filled["price"][known].equals(truth["price"][known])


def test_a_group_is_a_range_of_its_measure(rng):
    def group(bmi):
        return pd.cut(bmi, [0, 18.45, 24.95, 29.95, 99], labels=["under", "normal", "over", "obese"]).astype(str)

    table = pd.DataFrame({"bmi": rng.normal(26, 5, 1_500).round(1), "age": rng.integers(18, 80, 1_500)})
    table = holed(table.assign(group=group(table["bmi"])), rng)
    assert rules_of(table) == ["group is fixed by the range of bmi"]
    assert all(filled["group"].eq(group(filled["bmi"])).all() for filled in completions(table))


def test_an_end_follows_its_start(rng):
    start = pd.Timestamp("2021-03-01") + pd.to_timedelta(rng.integers(0, 700, 400), unit="D")
    table = holed(
        pd.DataFrame({"in": start, "out": start + pd.to_timedelta(rng.geometric(0.2, 400) - 1, unit="D")}), rng
    )
    assert rules_of(table) == ["in is never after out"]
    assert all((filled["in"] <= filled["out"]).all() for filled in completions(table))


def test_answers_stay_together(rng):
    smokes = rng.random(500) < 0.4
    table = pd.DataFrame({"smokes": np.where(smokes, "yes", "no"), "packs": smokes * rng.integers(1, 40, 500)})
    for filled in completions(holed(table.assign(age=rng.normal(50, 9, 500)), rng, 0.2)):
        assert ((filled["smokes"] == "no") == (filled["packs"] == 0)).all()


@pytest.mark.parametrize("rows", [15, 40, 300, 3_000])
def test_chance_and_mere_correlation_make_no_rule(rng, rows):
    for _ in range(4):
        shared = rng.normal(size=(rows, 1))
        numbers = (2 * shared + rng.normal(size=(rows, 8)) + rng.normal(0, 3, 8)).round(1)
        table = pd.DataFrame(np.hstack([numbers, np.exp(numbers[:, :3] / 4 + rng.normal(size=(rows, 3)))]))
        table = table.add_prefix("x").assign(a=rng.choice(list("uvw"), rows), b=rng.integers(5, size=rows))
        assert not len(unmiss.describe(holed(table, rng, 0.1)).rules)


def test_opposite_ends_of_two_scales_are_a_tendency(rng):
    mood = rng.normal(size=(2_000, 1)) * np.tile([1, -1], 15)
    assert not len(unmiss.describe(np.clip((1.5 + 1.2 * mood + rng.normal(0, 0.6, mood.shape)).round(), 0, 4)).rules)


def test_rules_are_saved_and_hold_for_one_row_wherever_it_lies(rng, tmp_path):
    imputer = Imputer().fit(holed(accounts(rng), rng))
    imputer.save(tmp_path / "model")
    row = pd.DataFrame({"rent": [5000.0], "food": [np.nan], "rebate": [10.0], "spent": [9000.25]})
    for copy in unmiss.load(tmp_path / "model"), pickle.loads(pickle.dumps(imputer)):
        assert copy.rules_["rule"].tolist() == imputer.rules_["rule"].tolist()
        assert copy.transform(row)["food"][0] == pytest.approx(4010.25, abs=1e-9)
    cell = imputer.uncertainty(row).iloc[0]
    assert cell["lower"] == cell["upper"] == cell["value"]


def test_neural_methods_obey_and_baselines_do_not(rng):
    table = holed(accounts(rng, 120), rng)
    assert imbalance(unmiss.IMLPImputer().fit_transform(table)) < 1e-6
    assert imbalance(unmiss.baselines.ModeImputer().fit_transform(table)) > 1
    assert imbalance(Imputer(rules=False).fit_transform(table)) > 1


def test_stated_rules(rng):
    table = pd.DataFrame({"unit price": rng.lognormal(2, 0.5, 200), "year": rng.integers(2015, 2025, 200)})
    table["dear"] = np.where(table["unit price"] > 8, "yes", "no")
    table = holed(table.assign(dose=rng.normal(size=200)), rng).assign(year=table["year"])
    derived = {"dear": """CASE WHEN "unit price" > 8 THEN 'yes' ELSE 'no' END"""}
    for filled in completions(table, derived=derived, where={"dose": "year >= 2020"}, rules=False):
        assert ((filled["unit price"] > 8) == (filled["dear"] == "yes"))[table["dear"].isna()].all()
        assert filled["dose"].isna().equals(table["dose"].isna() & (table["year"] < 2020))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"derived": {"spent": "rent +"}}, "Cannot parse"),
        ({"derived": {"spent": "rent + fod"}}, "Did you mean 'food'"),
        ({"derived": {"spent": "3 + 4"}}, "names no column"),
        ({"derived": {"spent": "rent + food"}}, "observed rows contradict"),
        ({"derived": {"spent": "sum(rent)"}}, "a value of its own"),
        ({"derived": {"spent": "rent", "rent": "spent"}}, "depends on itself"),
        ({"where": {"spent": "rent + 1"}}, "true or false"),
    ],
)
def test_a_mistaken_rule_is_named(rng, settings, message):
    with pytest.raises(InputError, match=message):
        Imputer(**settings).fit(holed(accounts(rng), rng))


def test_a_percentage_change_that_is_mostly_negative(rng):
    base, change = rng.normal(50, 9, 400).round(1), rng.normal(-4, 6, 400).round(1) * (np.arange(400) % 5 > 0)
    table = holed(pd.DataFrame({"base": base, "change": change, "percent": (100 * change / base).round(2)}), rng)
    for filled in completions(table):
        assert np.allclose(filled["percent"], 100 * filled["change"] / filled["base"], atol=0.2)

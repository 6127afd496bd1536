"""Draws of ordinary studies, against what the complete data say."""

import pickle

import numpy as np
import pandas as pd
import pytest
from statsmodels.formula.api import ols, phreg

from unmiss import InputError, multiply_impute


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def mean_of(draws, statistic):
    return np.mean([statistic(table) for table in draws], axis=0)


def trial(rng, n=2_000):
    """Four visits, with and without the dropout of those who do worse."""
    y = 0.9 * rng.normal(size=(n, 1)) + 0.45 * rng.normal(size=(n, 4))
    gone = np.maximum.accumulate(
        rng.logistic(size=(n, 4)) + 1.5 * np.roll(y, 1, axis=1) * (np.arange(4) > 0) > [99, 2, 2, 2], 1
    )
    return y, np.where(gone, np.nan, y)


@pytest.mark.parametrize("witness", ["status", "last visit", "reason"])
def test_dropouts_are_drawn_beside_a_column_that_names_them(rng, witness):
    full, y = trial(rng)
    left = np.isnan(y[:, 3])
    columns = {
        "status": np.where(left, rng.choice(["withdrew", "lost"], len(y)), "completed"),
        "last visit": (~np.isnan(y)).sum(axis=1),
        "reason": np.where(left, rng.choice(["moved", "ill"], len(y)), None),
    }
    draws = multiply_impute(pd.DataFrame(y).add_prefix("y").assign(**{witness: columns[witness]}), m=4)
    assert draws[0].notna().all().all()
    assert np.nanmean(y[:, 3]) < full[:, 3].mean() - 0.3
    assert mean_of(draws, lambda t: t["y3"].mean()) == pytest.approx(full[:, 3].mean(), abs=0.04)


@pytest.mark.parametrize("jitter", [0, 0.3])
def test_dropout_in_long_form_at_common_or_own_times(rng, jitter):
    full, y = trial(rng, 1_000)
    weeks = np.tile([0, 1, 3, 6], 1_000) + jitter * rng.random(4_000)
    table = pd.DataFrame({"patient": np.arange(1_000).repeat(4), "week": weeks, "y": y.ravel()})
    table["status"] = np.isnan(y[:, 3]).repeat(4)
    draws = multiply_impute(table.sample(frac=1, random_state=0), m=4)
    assert mean_of(draws, lambda t: t["y"].sort_index()[3::4].mean()) == pytest.approx(full[:, 3].mean(), abs=0.09)
    assert ("y at week 6" in str(draws.summary())) == (not jitter)


def test_where_and_only_leave_gaps(rng):
    table = pd.DataFrame({"smokes": rng.random(200) < 0.5, "age": rng.normal(50, 9, 200)})
    table["packs"] = rng.gamma(3, size=200) * np.where(table["smokes"] & (rng.random(200) < 0.9), 1, np.nan)
    assert multiply_impute(table, m=2, only="packs")[0]["packs"].notna().all()
    assert (
        multiply_impute(table, m=2, where={"packs": "smokes"})[0]["packs"]
        .notna()
        .equals(table["smokes"].rename("packs"))
    )
    assert multiply_impute(table, m=2, only="age")[0].equals(table)


def test_a_level_without_observed_values_is_like_the_others(rng):
    region = rng.choice(list("abcde"), 1_500, p=[0.4, 0.15, 0.15, 0.15, 0.15])
    x, lift = rng.normal(size=1_500), pd.Series({"a": 3, "b": 0, "c": 1, "d": -1, "e": 1})[region].to_numpy()
    table = pd.DataFrame(
        {"region": region, "x": x, "y": np.where(region == "e", np.nan, lift + x + rng.normal(size=1_500))}
    )
    means = [draw["y"][region == "e"].mean() for draw in multiply_impute(table, m=6, only="y")]
    assert np.abs(np.subtract(means, table["y"].mean())).max() < 0.85


@pytest.mark.parametrize("cuts", [None, [0], [-1, 0, 1]])
def test_schools_keep_their_share_of_variance(rng, cuts):
    school = np.arange(150).repeat(10)
    y = rng.normal(size=150)[school] + rng.normal(size=1_500)
    y = pd.Series(y if cuts is None else np.digitize(y, cuts))

    def between(values):
        return values.groupby(school).mean().var() / values.var()

    draws = multiply_impute(pd.DataFrame({"school": school, "y": y.mask(rng.random(1_500) < 0.4)}), m=4)
    assert mean_of(draws, lambda t: between(t["y"])) == pytest.approx(between(y), abs=0.04)
    apart = multiply_impute(pd.DataFrame({"school": school, "y": y.mask(rng.random(1_500) < 0.4)}), m=2, group=None)
    assert between(apart[0]["y"]) < between(y) - 0.1


def test_a_trait_is_drawn_once_a_group_and_keeps_its_effect(rng):
    school, w = np.arange(200).repeat(8), rng.normal(size=200)
    y = (w + 0.5 * rng.normal(size=200))[school] + rng.normal(size=1_600)
    table = pd.DataFrame({"school": school, "w": np.where(rng.random(200) < 0.4, np.nan, w)[school], "y": y})
    draws = multiply_impute(table, m=4)
    assert (draws[0].groupby("school")["w"].nunique() == 1).all()
    assert mean_of(draws, lambda t: t["w"].corr(t["y"])) == pytest.approx(np.corrcoef(w[school], y)[0, 1], abs=0.03)


def test_a_formulas_random_slopes_survive(rng):
    school, x = np.arange(100).repeat(20), rng.normal(size=2_000)
    y = rng.normal(size=100)[school] * x + rng.normal(size=2_000)
    table = pd.DataFrame({"school": school, "x": x, "y": np.where(rng.random(2_000) < 0.4, np.nan, y)})

    def spread(values):
        return np.std(np.bincount(school, x * values) / np.bincount(school, x * x))

    draws = multiply_impute(table, m=4, formula="y ~ x + (x | school)")
    assert mean_of(draws, lambda t: spread(t["y"])) == pytest.approx(spread(y), rel=0.08)


@pytest.mark.parametrize("binary", [False, True])
def test_a_series_keeps_its_serial_dependence(rng, binary):
    y = np.convolve(rng.normal(size=1_249), 0.85 ** np.arange(50), "valid")
    y = pd.Series(1.0 * (y > 0) if binary else y)
    table = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=1_200), "y": y.mask(rng.random(1_200) < 0.3)})
    assert mean_of(multiply_impute(table, m=4), lambda t: t["y"].autocorr()) == pytest.approx(
        y.autocorr(), abs=0.08 if binary else 0.03
    )


@pytest.mark.parametrize(("size", "formula"), [(1.5, None), (0.15, "y ~ c3 * c7")])
def test_an_interaction_survives_among_many_columns(rng, size, formula):
    table = pd.DataFrame(rng.normal(size=(800, 20))).add_prefix("c")
    table["y"] = table.iloc[:, 10:].sum(axis=1) / 2 + size * table["c3"] * table["c7"] + rng.normal(size=800)
    gappy = table.assign(y=table["y"].mask(rng.random(800) < 0.5))
    draws, model = multiply_impute(gappy, m=8, formula=formula), " + ".join(["y ~ c3:c7", *table.columns[:20]])
    assert "c3:c7" in draws.summary().table["terms"].iloc[-1]
    assert mean_of(draws, lambda t: ols(model, t).fit().params["c3:c7"]) == pytest.approx(
        ols(model, gappy).fit().params["c3:c7"], abs=0.04
    )


def test_a_cox_formula_keeps_a_hazard_ratio(rng):
    x = rng.normal(size=1_200)
    death, leaving = rng.exponential(np.exp(-x)), rng.uniform(0, 4, 1_200)
    table = pd.DataFrame({"x": x, "years": np.minimum(death, leaving), "died": death < leaving})

    def slope(own):
        return phreg("years ~ x", own, status=own["died"]).fit().params[0]

    draws = multiply_impute(
        table.assign(x=table["x"].mask(rng.random(1_200) < 0.4)), m=4, formula="Surv(years, died) ~ x"
    )
    assert mean_of(draws, slope) == pytest.approx(slope(table), abs=0.09)


@pytest.mark.parametrize(
    "stages", [["G1", "G2", "G3", "G4", "G10"], ["none", "mild", "moderate", "severe", "extreme"], None]
)
def test_ordered_labels_keep_their_order_where_none_was_observed(rng, stages):
    age = rng.uniform(0, 20, 700)
    codes = np.where(age > 9, np.digitize(age + rng.logistic(size=700), [11, 13, 15, 17]), -1)
    stage = pd.Categorical.from_codes(codes, stages or list("zaqbm"), ordered=True)
    table = pd.DataFrame(
        {"age": age, "cm": 60 + 6 * age + rng.normal(0, 6, 700), "stage": stage.astype(object) if stages else stage}
    )
    assert mean_of(multiply_impute(table, m=4), lambda t: np.mean(t["stage"][age < 4] == stage.categories[0])) > 0.97


def test_draws_leave_the_range_within_natural_limits(rng):
    x = np.append(rng.normal(size=299), 6.0)
    noisy = x + 0.1 * rng.normal(size=(4, 300))
    table = pd.DataFrame(
        {
            "free": noisy[0],
            "positive": 3.5 - noisy[1].clip(max=3.4),
            "percent": 70 + 8 * noisy[2].clip(max=3.6),
            "piled": noisy[3].clip(max=1.3),
        }
    )
    for j in range(4):
        last = multiply_impute(table.iloc[:-1, [j]].join(pd.Series(x, name="x"), how="right"), m=2, rules=False)[
            0
        ].iloc[-1, 0]
        assert [5.5 < last < 6.5, 0 < last < 0.6, 92 < last <= 100, last == 1.3][j]


def test_bounds_truncate_and_do_not_clip(rng):
    x = rng.normal(size=600)
    copies = np.exp(1 + 0.7 * x + rng.normal(0, 0.7, 600))
    table = pd.DataFrame({"x": x, "copies": np.where(copies < 1.5, np.nan, copies)})
    drawn = np.concatenate(
        [own["copies"][copies < 1.5] for own in multiply_impute(table, m=4, bounds={"copies": (0, 1.5)})]
    )
    assert 0 < drawn.min() < drawn.max() < 1.5
    assert drawn.mean() == pytest.approx(copies[copies < 1.5].mean(), abs=0.1)


def test_shifts_move_drawn_values_and_what_derives_from_them(rng):
    table = pd.DataFrame(
        {"arm": ["drug", "placebo"] * 500, "before": rng.normal(size=1_000), "count": rng.integers(10, 60, 1_000)}
    )
    table["after"], table["ill"] = table["before"] + rng.normal(size=1_000), rng.choice(["no", "yes"], 1_000)
    table["change"], gaps = table["after"] - table["before"], np.arange(1_000) < 600
    table[["after", "change", "count", "ill"]] = table[["after", "change", "count", "ill"]].mask(
        pd.Series(gaps), axis=0
    )
    shift = {"after": {"arm = 'drug'": 2}, "count": 0.5, "ill": np.log(3)}
    plain, moved = (pd.concat(multiply_impute(table, m=4, shift=own)) for own in (None, shift))
    drawn = np.tile(gaps, 4)
    np.testing.assert_allclose(moved["after"] - plain["after"], 2 * (drawn & (plain["arm"] == "drug")), atol=1e-6)
    np.testing.assert_allclose(moved["change"], moved["after"] - moved["before"], atol=1e-6)
    assert (moved["count"] - plain["count"])[drawn].mean() == pytest.approx(0.5, abs=0.04)
    assert (moved["ill"] == "yes")[drawn].mean() - (plain["ill"] == "yes")[drawn].mean() == pytest.approx(
        0.25, abs=0.03
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shift": {"x": 1}}, "no drawn values"),
        ({"shift": {"kind": 1}}, "two levels"),
        ({"shift": {"y": "much"}}, "must be a number"),
        ({"shift": {"y": {"x > 99": 1}}}, "No gap in 'y' meets"),
        ({"shift": 2}, "maps columns"),
        ({"formula": "y ~ x", "exclude": "x"}, "excluded"),
        ({"m": 10**6}, "at most 1,000"),
    ],
)
def test_mistakes(rng, options, message):
    table = pd.DataFrame({"y": rng.normal(size=60), "kind": list("abc") * 20}).mask(rng.random((60, 2)) < 0.2)
    with pytest.raises(InputError, match=message):
        multiply_impute(table.assign(x=rng.normal(size=60)), **options)


def test_the_summary_and_the_page_tell_the_model(rng):
    table = pd.DataFrame(rng.normal(size=(200, 2)) @ [[1, 1], [0, 1]], columns=["<b>a", "y"]).mask(
        rng.random((200, 2)) < 0.2
    )
    draws = pickle.loads(pickle.dumps(multiply_impute(table, m=3, formula="y ~ I(<b>a ** 2)")))
    summary, page = draws.summary(), draws.to_html()
    assert summary.converged
    assert summary.table["column"].tolist() == ["<b>a", "y"]
    assert "<b>a²" in summary.table["terms"][1]
    assert f"converged in {summary.sweeps} sweeps" in summary.methods
    assert page.count("<svg") == 2
    assert "<b>a" not in page


def test_chains_that_do_not_converge_are_warned_of(rng, monkeypatch):
    monkeypatch.setattr("unmiss.models.draws.sampler._MOST_SWEEPS", (32, 32))
    x = rng.normal(size=1_000)
    table = pd.DataFrame({"x": np.where(np.arange(1_000) < 12, x, np.nan), "y": x + rng.normal(size=1_000)})
    with pytest.warns(UserWarning, match="x had not converged"):
        assert not multiply_impute(table, formula="y ~ x").summary().converged


def test_a_numbered_group_is_found_by_its_rows_alone(rng):
    unit = np.arange(120).repeat(15)
    y = 0.5 * rng.normal(size=120)[unit] + rng.normal(size=1_800)
    table = pd.DataFrame({"v1": 2 * unit + 1, "v2": np.sort(rng.permutation(2_000)[:1_800]), "y": y})
    models = multiply_impute(table.assign(y=table["y"].mask(rng.random(1_800) < 0.3)), m=2).summary().table
    assert models[["model", "terms"]].to_numpy().tolist() == [["linear, random intercept", ""]]
    shuffled = table[["v1"]].assign(y=table["y"].mask(rng.random(1_800) < 0.3)).sample(frac=1, random_state=0)
    assert "grouped by v1" in multiply_impute(shuffled, m=2).summary().methods
    sorted_by_age = pd.DataFrame({"v1": unit, "y": (unit / 60 + rng.normal(size=1_800))})
    sorted_by_age.loc[::4, "y"] = np.nan
    assert multiply_impute(sorted_by_age, m=2).summary().table["model"].tolist() == ["linear"]


def test_a_trial_with_its_bookkeeping_columns(rng):
    """A change score, a responder flag, days in the study and an enrolment date must all do no harm."""
    y, seen = trial(rng, 1_200)
    arm, visits = np.arange(1_200) % 2, (~np.isnan(seen)).sum(axis=1)
    table = pd.DataFrame(seen + np.outer(arm, np.arange(4) / 3)).add_prefix("y").round(2).assign(arm=arm)
    table["change"] = (table["y3"] - table["y0"]).round(2)
    table["responder"] = pd.Series(np.where(table["change"] > 0.5, "yes", "no")).mask(visits < 4)
    table["days"] = np.where(visits < 4, 28 * visits - rng.integers(1, 27, 1_200), rng.integers(82, 87, 1_200))
    table["site"] = rng.integers(100, 140, 1_200)
    table["enrolled"] = pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(900, size=1_200), "D")
    draws = multiply_impute(table, m=8, formula="y3 ~ arm + y0")
    assert "Rows were grouped by site," in draws.summary().methods
    effect = mean_of(draws, lambda t: ols("y3 ~ arm + y0", t).fit().params["arm"])
    assert effect == pytest.approx(1, abs=0.08)
    assert mean_of(draws, lambda t: (t["y3"] - arm).agg(["mean", "std"])) == pytest.approx(
        [y[:, 3].mean(), y[:, 3].std()], abs=0.06
    )
    assert np.std([t["y3"].mean() for t in draws]) < 0.04

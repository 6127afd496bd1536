"""Convergence, separation and nested random terms."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.optimize import minimize_scalar

from unmiss import InputError, analyze


def fit_complete(table, formula, **options):
    return analyze(table, formula, m=2, time=None, **options).complete_cases


def make_outcomes():
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    events, counts = 1 * (x + rng.logistic(size=200) > 0), rng.poisson(np.exp(x))
    return pd.DataFrame({"x": x, "event": events, "count": counts, "months": rng.exponential(np.exp(-x)).round(1)})


def test_cox_converges_where_undamped_newton_diverges():
    rng = np.random.default_rng(0)
    x = rng.lognormal(0, 1.3, 150)
    table = pd.DataFrame({"x": x, "months": rng.exponential(20 / x).round(), "event": 1 * (rng.random(150) < 0.7)})
    model = sm.PHReg(table["months"], x[:, None], table["event"], ties="efron")
    expected = minimize_scalar(lambda slope: -model.loglike(np.array([slope])), bounds=(0, 1), method="bounded").x
    actual = fit_complete(table, "Surv(months, event) ~ x")
    assert actual["estimate"][0] == pytest.approx(expected, abs=1e-4)
    assert actual["std_error"][0] == pytest.approx((-model.hessian(np.array([expected]))[0, 0]) ** -0.5, rel=1e-3)


@pytest.mark.parametrize(
    ("outcome", "family"), [("event", "auto"), ("count", "poisson"), ("Surv(months, event)", "cox")]
)
def test_fit_does_not_depend_on_origin_and_unit(outcome, family):
    expected, actual = (
        fit_complete(make_outcomes(), f"{outcome} ~ {term}", family=family)[["estimate", "std_error"]].iloc[-1]
        for term in ("x", "I(x * 1e-9 + 0.1)")
    )
    np.testing.assert_allclose(actual * 1e-9, expected, rtol=1e-5)


def test_an_extreme_predictor_value_is_not_separation():
    table = make_outcomes()
    expected = fit_complete(table, "event ~ x")["estimate"]
    table.loc[200] = [1e5 + 0.5, 1, 0, 1.0]
    np.testing.assert_allclose(fit_complete(table, "event ~ x", keep=[1e5 + 0.5])["estimate"], expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("outcome", "family"), [("event", "auto"), ("count", "poisson"), ("Surv(months, event)", "cox")]
)
def test_separation_names_only_the_divergent_term(outcome, family):
    table = make_outcomes().assign(rare=lambda t: 1 * ((t["event"] + t["count"] == 0) & (t.index % 3 == 0)))
    result = analyze(table, f"{outcome} ~ x + rare", family=family, m=2, time=None)
    assert any(note.startswith("rare predicts the outcome perfectly") for note in result.notes)
    assert -6 < result.table["estimate"].iloc[-1] < -1


def make_schools():
    index = np.arange(240)
    school, room, week = index // 24, index // 6, index % 6
    y = 2 * np.sin(3 * school) + np.cos(7 * room) + (1 + 0.5 * np.sin(5 * room**2)) * week + np.sin(index**2)
    return pd.DataFrame({"school": school, "room": room % 4, "room_id": room, "week": week, "y": y})[index % 7 != 0]


# The expected values are from lme4's lmer.
@pytest.mark.parametrize(
    ("predictors", "variances", "last_coefficient"),
    [
        ("week + (1 | school/room)", [1.92839, 0.665475, 0.927037], [1.067359, 0.0398124]),
        ("week + (1 | school) + (1 | school:room)", [1.92839, 0.665475, 0.927037], [1.067359, 0.0398124]),
        ("week + (1 + week | room_id) + (1 | school)", [0.768533, 0.08977, 0.126531, 0.47773], [1.055319, 0.0631898]),
        ("(1 + week | room_id)", [1.287038, 1.222926, 0.467334], [-0.675294, 0.159643]),
    ],
)
def test_mixed_model_matches_lme4(predictors, variances, last_coefficient):
    result = analyze(make_schools(), f"y ~ {predictors}", m=2, add_visits=False)
    np.testing.assert_allclose(result.variances["variance"], variances, rtol=2e-3)
    np.testing.assert_allclose(result.table[["estimate", "std_error"]].iloc[-1], last_coefficient, rtol=1e-3)
    assert any("no fixed term" in note for note in result.notes) == (len(result.table) == 1)


def test_each_term_has_the_df_of_its_level():
    table = make_schools().assign(urban=lambda t: t["school"] % 2, streamed=lambda t: t["room"] % 2)
    result = analyze(table, "y ~ urban + streamed + week + (1 | school / room)", m=2, add_visits=False)
    assert result.complete_cases["df"].tolist() == [8, 8, 29, 164]


@pytest.mark.parametrize(
    ("terms", "message"),
    [("(1 | school) + (1 | room)", "crossed"), ("(1 | room_id) + (1 | school:room)", "same groups")],
)
def test_random_terms_must_nest(terms, message):
    with pytest.raises(InputError, match=message):
        analyze(make_schools(), f"y ~ week + {terms}")

"""What draws do with restatements, skip patterns and stored products."""

import numpy as np
import pandas as pd
import pytest
from statsmodels.formula.api import ols

from unmiss import InputError, UnfilledWarning, analyze, describe, multiply_impute


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def average_coefficients(draws, formula):
    return sum(ols(formula, draw).fit().params for draw in draws) / len(draws)


def get_dropped(draws):
    return {model["column"]: model["dropped"] for model in draws.summary().to_dict()["models"]}


def make_survey(rng, row_count=300):
    smoker = rng.choice(["yes", "no"], row_count)
    cigarettes = np.where(smoker == "yes", rng.integers(5, 40, row_count), np.nan)
    table = pd.DataFrame({"smoker": smoker, "cigarettes": cigarettes, "y": rng.normal(size=row_count)})
    return table.assign(cigarettes=table["cigarettes"].mask(rng.random(row_count) < 0.08))


@pytest.mark.parametrize("options", [{}, {"only": ["y", "concentration"]}, {"formula": "y ~ arm + baseline"}])
def test_arm_predicts_an_outcome_that_is_missing_in_one_arm(rng, options):
    arm, (baseline, noise) = np.arange(600) % 2, rng.normal(size=(2, 600))
    complete = pd.DataFrame({"arm": arm, "baseline": baseline, "y": 2 * arm + 0.5 * baseline + noise})
    table = complete.assign(
        concentration=np.where(arm, np.exp(0.5 * noise + 0.5 * rng.normal(size=600)), np.nan),
        y=complete["y"].mask((arm == 0) & (rng.random(600) < 0.4)),
    )
    draws = multiply_impute(table, m=4, **options)
    assert average_coefficients(draws, "y ~ arm")["arm"] == pytest.approx(
        average_coefficients([complete], "y ~ arm")["arm"], abs=0.15
    )
    assert "arm" not in get_dropped(draws)["y"]


def test_columns_of_the_formula_are_not_separated(rng):
    table = make_survey(rng)
    options = {"m": 2, "only": "cigarettes"}
    assert "restates" in get_dropped(multiply_impute(table, **options))["cigarettes"]["smoker"]
    dropped = get_dropped(multiply_impute(table, formula="y ~ smoker + cigarettes", **options))
    assert dropped["cigarettes"] == {"smoker": "constant or collinear in the observed rows"}


@pytest.mark.parametrize("visit_names", [["y0", "y1", "y2"], ["start", "midpoint", "end"]])
def test_a_status_is_dropped_only_from_the_measure_that_it_restates(rng, visit_names):
    scores = 0.9 * rng.normal(size=(500, 1)) + 0.45 * rng.normal(size=(500, 3))
    has_left = np.maximum.accumulate(rng.logistic(size=(500, 3)) + np.roll(scores, 1, axis=1) > [99, 1.5, 1.5], axis=1)
    table = pd.DataFrame(np.where(has_left, np.nan, scores), columns=visit_names).assign(
        status=np.where(has_left[:, 2], "withdrew", "completed"),
        weight=np.where(has_left[:, 1], np.nan, rng.normal(70, 9, 500)),
    )
    draws = multiply_impute(table, m=2)
    assert draws[0].notna().all().all()
    assert {name for name, dropped in get_dropped(draws).items() if "status" in dropped} == set(visit_names[1:])


def test_a_skip_pattern_is_left_and_named(rng):
    table = make_survey(rng)
    with pytest.warns(UnfilledWarning, match="'cigarettes'"):
        draws = multiply_impute(table, m=2)
    assert (draws[0]["cigarettes"].notna() == (table["smoker"] == "yes")).all()
    summary = draws.summary()
    assert "'cigarettes', which is missing where smoker is no" in summary.notes[0]
    assert "smoker is no" in summary.methods
    assert summary.table["n_missing"].sum() == table["cigarettes"][table["smoker"] == "yes"].isna().sum()


@pytest.mark.parametrize(
    ("names", "is_dropout"),
    [(["age", "married", "spouse_age"], False), (["q1", "q2", "q3"], False), (["week0", "stayed", "week8"], True)],
)
def test_a_column_that_resembles_a_complete_one(rng, names, is_dropout):
    first, applies = rng.normal(45, 10, 100), rng.random(100) < 0.6
    second = np.where(applies, first + rng.normal(0, 3, 100), np.nan)
    table = pd.DataFrame(dict(zip(names, [first, applies, second], strict=True)))
    assert multiply_impute(table, m=2)[0][names[2]][~applies].notna().mean() == is_dropout


def test_a_skip_pattern_in_the_formula(rng):
    table = make_survey(rng)
    with pytest.raises(InputError, match=r"'cigarettes', which is missing where smoker is no.* where .* only "):
        analyze(table, "y ~ cigarettes")
    result = analyze(table, "y ~ cigarettes", m=2, where={"cigarettes": "smoker = 'yes'"})
    assert result.to_dict()["rows"] == (table["smoker"] == "yes").sum()
    assert multiply_impute(table, m=2, formula="cigarettes ~ y")[0]["cigarettes"].notna().all()


def test_a_group_without_values_is_drawn(rng):
    school = rng.choice(list("ABCD"), 240)
    table = pd.DataFrame({"school": school, "x": rng.normal(size=240), "y": rng.normal(size=240)})
    table.loc[school == "D", "y"] = np.nan
    assert multiply_impute(table, m=2)[0]["y"].notna().all()


@pytest.mark.parametrize("is_repeated", [True, False])
def test_a_repeated_measure_is_drawn_if_its_subjects_have_it_in_other_rows(rng, is_repeated):
    subject, visit = np.arange(80).repeat(3), np.tile(range(3), 80)
    is_skipped = (subject % 2 == 0) & (visit >= is_repeated)
    y = np.where(is_skipped, np.nan, rng.normal(size=80)[subject] + rng.normal(size=240))
    table = pd.DataFrame({"subject": subject, "visit": visit, "state": np.where(is_skipped, "off", "on"), "y": y})
    draw = multiply_impute(table, m=2, group="subject", time="visit")[0]
    assert draw["y"][is_skipped].notna().mean() == is_repeated


@pytest.mark.parametrize("kind", ["square", "product", "indicator", "stated"])
def test_a_stored_product_follows_its_factors_and_keeps_its_coefficient(rng, kind):
    a, b = rng.normal(size=(2, 600)).round(2)
    b = {"square": a, "indicator": 1.0 * (b > 0)}.get(kind, b)
    stored = (a * b).round(2)
    complete = pd.DataFrame({"stored": stored, "a": a, "b": b, "y": a + stored + rng.normal(size=600)})
    complete = complete.drop(columns=["b"] if kind == "square" else [])
    table = complete.copy()
    table.loc[rng.random(600) < 0.3, ["a", "stored"]] = np.nan
    options = {"derived": {"stored": "a * b"}, "detect": False} if kind == "stated" else {}
    formula = "y ~ " + " + ".join(complete.columns[:-1])
    draws = multiply_impute(table, m=4, formula=formula, **options)
    np.testing.assert_allclose(draws[0]["stored"], draws[0]["a"] * draws[0].get("b", draws[0]["a"]), atol=0.03)
    np.testing.assert_allclose(
        average_coefficients(draws, formula), average_coefficients([complete], formula), atol=0.13
    )


def test_a_stored_product_in_the_formula_is_a_term_even_without_an_effect(rng):
    a, b, y = rng.normal(size=(3, 200))
    table = pd.DataFrame({"a": a, "b": b, "ab": a * b, "a2": a**2, "y": y})
    table.loc[::4, ["a", "ab", "a2"]] = np.nan
    terms = multiply_impute(table, m=2, formula="y ~ ab + a2").summary().to_dict()["models"][-1]["terms"]
    assert set(terms) == {"a", "b", "a:b", "a²"}


def test_a_square_does_not_decide_the_sign_of_its_factor(rng):
    x = rng.uniform(-3, 3, 200).round(2)
    table = pd.DataFrame(
        {"x": np.where(np.arange(200) % 4, x, np.nan), "square": x**2, "y": x + rng.normal(0, 0.1, 200)}
    )
    drawn = multiply_impute(table, m=2)[0]["x"]
    np.testing.assert_allclose(drawn.abs(), np.abs(x), atol=0.011)
    np.testing.assert_allclose(drawn, x, atol=0.7)


def test_a_column_that_is_only_near_a_product_is_no_rule(rng):
    indicator, x = rng.integers(2, size=300), rng.normal(size=300).round(2)
    table = pd.DataFrame({"indicator": indicator, "x": x, "stored": indicator * x})
    assert "stored = indicator * x" in describe(table).rules["rule"].tolist()
    table["stored"] *= rng.normal(1, 0.05, 300)
    assert "product" not in describe(table).rules["kind"].tolist()

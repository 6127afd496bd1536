"""Formula parsing and design matrices."""

import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from unmiss import InputError, analyze, multiply_impute, pool
from unmiss.inference.formula import parse_formula

NAMES = ["y", "age", "age group", "weight (kg)", "log", "a-b", "2020", "df"]
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.normal(2, 1, size=(120, 4)), columns=["y", "x", "z", "t"]).assign(
    a=RNG.choice(["p", "q"], 120),
    b=RNG.choice(["u", "v", "w"], 120),
    k=RNG.integers(1, 4, 120),
    flag=RNG.random(120) < 0.5,
    o=pd.Categorical(RNG.choice(["lo", "mid", "hi"], 120), ["lo", "mid", "hi"], ordered=True),
)


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        ("y ~ age*age group", "age, age group, age:age group"),
        ("y~weight (kg) + log + np.log(age) + a-b", "weight (kg), log, log(age), a-b"),
        ("""`y` ~ `2020` + Q("age group") + 'weight (kg)' """, "2020, age group, weight (kg)"),
        ("y ~ (age + log + df)^2 - age:df", "age, log, df, age:log, log:df"),
        (
            "y ~ I(age^2) + bs(df, df=3) + factor(log, Treatment('age'))",
            "I(age ** 2), bs(df, df=3), C(log, Treatment('age'))",
        ),
        ("Surv(y, df == 2) ~ age + (1 + log | age group) + offset(a-b)", "age"),
        ("y ~ (1 + age + log)^2 - age", "log, age:log"),
        ("y ~ sqrt (age) + I(df == '(0, 5]')", "sqrt(age), I(df == '(0, 5]')"),
        ("y ~ . - age - age group - log - df - `2020`", "weight (kg), a-b"),
    ],
)
def test_terms(text, terms):
    formula = parse_formula(text, NAMES)
    assert ", ".join(formula.restore_names(":".join(piece.code for piece in term)) for term in formula.terms) == terms


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y + age", "needs an outcome"),
        ("y ~ agee", "Did you mean 'age'"),
        ("y ~ age +", "name is missing"),
        ("y ~ age log", "needs a \\+"),
        ("y ~ (age", "not closed"),
        ("y ~ age^2", "I\\(age\\*\\*2\\)"),
        ("y ~ y + age", "among the predictors"),
        ("y ~ I(__import__('os'))", "Unknown column '__import__'"),
        ("y ~ I((age).real)", "may hold only"),
        ("y ~ spline(age)", "no function spline"),
        ("y ~ (1 | log(age))", "intercept and columns"),
        ("y ~ (0 + age | df)", "with an intercept"),
        ("y ~ age | df", r"unexpected \|"),
        ("y ~ age + 0:df", "Unknown column '0'"),
        ("y ~ (age)(df)", "missing between two terms"),
        ("y ~ log(age", "not closed"),
        ("y ~ age grup", "Did you mean 'age group'"),
        ("y ~ age/df", "'age/df' needs a"),
        ("y ~ {age}", "Unknown column '{age}'"),
        ("y ~ poly(age, 2)", "no function poly"),
        ("y ~ C(age, Helmert)", "Unknown column 'Helmert'"),
        ("y ~ I(np.pi * age)", "Unknown column 'pi'"),
        ("y ~ bs(age, 4, extrapolation='clip')", "takes only the arguments"),
    ],
)
def test_syntax_errors(text, message):
    with pytest.raises(InputError, match=message) as raised:
        parse_formula(text, NAMES)
    assert not re.search(r"\x1b|_\d+_", str(raised.value))


@pytest.mark.parametrize(
    ("predictors", "expected"),
    [
        ("z + x:a + b + x", "Intercept; b[T.v]; b[T.w]; z; x; x:a[T.q]"),
        ("x + a - 1", "a[p]; a[q]; x"),
        ("z:x + t:x + x:z:a + a:t:x", "Intercept; z:x; x:z:a[T.q]; t:x; a[T.q]:t:x"),
        ("a:b", "Intercept; b[T.v]; b[T.w]; a[T.q]:b[u]; a[T.q]:b[v]; a[T.q]:b[w]"),
        ("(1 + a):x", "Intercept; x; a[T.q]:x"),
        ("factor(k) + x", "Intercept; C(k)[T.2]; C(k)[T.3]; x"),
        ("C(k + 1)", "Intercept; C(k + 1)[T.3.0]; C(k + 1)[T.4.0]"),
        ("C(b, Treatment(1))", "Intercept; C(b, Treatment(1))[T.u]; C(b, Treatment(1))[T.w]"),
        ("C(b, Sum('u'))", "Intercept; C(b, Sum('u'))[S.v]; C(b, Sum('u'))[S.w]"),
        ("C(b, Sum) - 1", "C(b, Sum)[mean]; C(b, Sum)[S.u]; C(b, Sum)[S.v]"),
        (
            "C(b, levels=['w', 'v', 'u'])",
            "Intercept; C(b, levels=['w', 'v', 'u'])[T.v]; C(b, levels=['w', 'v', 'u'])[T.u]",
        ),
        ("I(x > 0):z", "Intercept; I(x > 0)[False]:z; I(x > 0)[True]:z"),
        ("flag*x", "Intercept; flag[T.True]; x; flag[T.True]:x"),
        ("o", "Intercept; o[T.mid]; o[T.hi]"),
        ("bs(x, df=4)", "Intercept; bs(x, df=4)[0]; bs(x, df=4)[1]; bs(x, df=4)[2]; bs(x, df=4)[3]"),
        ("bs(x, df=1, degree=1)", "Intercept; bs(x, df=1, degree=1)"),
        ("cr(x, df=3)", "Intercept; cr(x, df=3)[1]; cr(x, df=3)[2]"),
        ("cr(x, df=4) - 1", "cr(x, df=4)[0]; cr(x, df=4)[1]; cr(x, df=4)[2]; cr(x, df=4)[3]"),
    ],
)
def test_coefficient_names_match_patsy(predictors, expected):
    assert "; ".join(analyze(TABLE, f"y ~ {predictors}", m=2).table["term"]) == expected


@pytest.mark.parametrize(
    "predictors",
    [
        "scale(x) + standardize(z, center=False) + center(t)",
        "bs(x, df=7)",
        "bs(x, df=5, knots=[2.5, 1.5])",
        "bs(x, df=4, include_intercept=True):a - 1",
        "cr(x, df=3, constraints='center')",
        "C(b, Sum(0)):x + C(o, Treatment('mid'))",
    ],
)
def test_estimates_match_statsmodels(predictors):
    expected = smf.ols(f"y ~ {predictors}", TABLE).fit().params
    np.testing.assert_allclose(analyze(TABLE, f"y ~ {predictors}", m=2).table["estimate"], expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("predictors", "equivalent"),
    [
        ("log(age, 2)", "log2(age)"),
        ("log(age, base=k + 1)", "I(log(age) / log(k + 1))"),
        ("cr(x, df=4)", "cr(x, df=3, constraints='center')"),
        ("a * cr(x, df=4)", "a * cr(x, df=3, constraints='center')"),
        ("bs(x, df=5, include_intercept=True)", "bs(x, df=4)"),
    ],
)
def test_equivalent_terms_have_the_same_test_statistic(predictors, equivalent):
    table = TABLE.assign(age=np.exp(TABLE["x"]))
    actual, expected = (analyze(table, f"y ~ {text}", m=2) for text in (predictors, equivalent))
    assert actual.tests["statistic"].iloc[-1] == pytest.approx(expected.tests["statistic"].iloc[-1])
    if predictors.startswith("log"):
        np.testing.assert_allclose(actual.table["estimate"], expected.table["estimate"])


def test_natural_spline_matches_r():
    x = np.arange(1.0, 31)
    result = analyze(pd.DataFrame({"x": x / 3, "y": np.sin(x / 5)}), "y ~ ns(x, 3)", m=2, time=None)
    np.testing.assert_allclose(result.table["estimate"], [0.26483226, -2.2549208, 0.1479429, -1.4248754], rtol=1e-5)


def test_every_stateful_call_uses_the_mean_of_all_draws():
    table, formula = TABLE[["y", "x"]].assign(x=TABLE["x"].mask(TABLE.index < 40)), "y ~ I(center(x) * center(x))"
    draws = list(multiply_impute(table, m=3, formula=formula))
    mean = pd.concat(draws)["x"].mean()
    expected = pool([smf.ols(f"y ~ I((x - {mean}) ** 2)", draw).fit() for draw in draws])
    np.testing.assert_allclose(analyze(table, formula, m=3).table["estimate"], expected["estimate"])


def test_levels_may_hold_any_text():
    table = TABLE.assign(b=TABLE["b"].map({"u": "__u", "v": "_1_", "w": '[0, 5")'}))
    assert analyze(table, "y ~ b - 1", m=2).table["term"].tolist() == ['b[[0, 5")]', "b[_1_]", "b[__u]"]
    assert analyze(table, "y ~ I(b == '_1_') + C(a, Treatment('q'))", m=2).tests["term"][0] == "I(b == '_1_')"
    assert parse_formula("y ~ I(b == '_9_')", ["y", "b"]).columns == [1, 0]
    result = analyze(table, """y ~ center(1 * (b == '[0, 5")'))""", m=2)
    assert result.table["estimate"][0] == pytest.approx(table["y"].mean())


@pytest.mark.parametrize(
    ("predictors", "message"),
    [
        ("bs(x)", "df or knots is required"),
        ("bs(x, knots=[50])", "between lower_bound and upper_bound"),
        ("bs(x, df=9, knots=[2])", "df is 9, but knots implies 4"),
        ("C(b, Treatment('s'))", "'s' is neither a level"),
        ("C(b, levels=['u', 'v'])", "not among its levels"),
        ("ns(x, knots=[50])", "inside lower_bound and upper_bound"),
        ("sqrt(x, z)", "sqrt takes 1 argument"),
        ("Sum(x)", "one value per row"),
    ],
)
def test_evaluation_errors(predictors, message):
    with pytest.raises(InputError, match=f"Cannot evaluate {re.escape(predictors)}: .*{message}"):
        analyze(TABLE, f"y ~ {predictors}", m=2)


def test_formulaic_is_imported_only_for_a_formula():
    code = (
        "import sys; from unmiss import analyze, multiply_impute; from unmiss.inference.formula import parse_formula; "
        "analyze, multiply_impute; assert 'formulaic' not in sys.modules; parse_formula('y ~ x', ['y', 'x']); "
        "assert 'formulaic' in sys.modules and 'statsmodels' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)

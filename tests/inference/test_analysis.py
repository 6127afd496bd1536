"""`analyze` and its command."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import statsmodels.formula.api as smf
from commands import invoke, run
from samples import to_library

from unmiss import InputError, analyze, multiply_impute, pool, pool_test


def make_study(row_count=300):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "arm": ["placebo", "drug"] * (row_count // 2),
            "age": rng.normal(50, 9, row_count),
            "region": rng.choice(list("NESW"), row_count),
        }
    )
    signal = 0.7 * (table["arm"] == "drug") + (table["age"] - 50) / 18
    table["site"], table["y"] = (
        np.arange(row_count) // 10,
        signal + rng.normal(size=row_count // 10).repeat(10) / 2 + rng.normal(size=row_count),
    )
    table["ill"], table["falls"] = 1 * (signal + rng.logistic(size=row_count) > 0), rng.poisson(np.exp(signal))
    return table.assign(years=rng.exponential(np.exp(-signal)))


def make_incomplete_study(*columns):
    table, rng = make_study(), np.random.default_rng(1)
    return table.assign(**{name: table[name].mask(rng.random(300) < 0.2) for name in columns})[
        ["arm", "age", "region", "y"]
    ]


@pytest.mark.parametrize(
    ("formula", "family", "reference"),
    [
        ("y ~ arm * age + region", "auto", lambda t: smf.ols("y ~ arm * age + region", t).fit()),
        ("ill ~ arm + log(age)", "auto", lambda t: smf.logit("ill ~ arm + np.log(age)", t).fit(disp=0)),
        (
            "falls ~ arm + offset(log(age))",
            "poisson",
            lambda t: smf.poisson("falls ~ arm", t, exposure=t["age"]).fit(disp=0),
        ),
        ("Surv(years, ill) ~ age", "auto", lambda t: smf.phreg("years ~ age", t, status=t["ill"], ties="efron").fit()),
        ("y ~ arm + age + (1 | site)", "auto", lambda t: smf.mixedlm("y ~ arm + age", t, groups="site").fit()),
    ],
)
def test_each_family_matches_statsmodels_on_complete_data(formula, family, reference):
    result, expected = analyze(make_study(), formula, family=family, m=2), pool([reference(make_study())] * 2)
    for table in result.table, result.complete_cases:
        actual = table.set_index("term").loc[expected["term"].str.replace("np.", "")]
        np.testing.assert_allclose(actual[["estimate", "std_error"]], expected[["estimate", "std_error"]], rtol=3e-3)


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_analyze_matches_multiply_impute_and_pool(library):
    table, formula = make_incomplete_study("y", "age", "region"), "y ~ arm + age + region"
    fits = [smf.ols(formula, draw).fit() for draw in multiply_impute(table, m=5, formula=formula)]
    result = analyze(to_library(table, library), formula, m=5).to_dict()
    pd.testing.assert_frame_equal(
        pd.DataFrame(result["table"]).set_index("term"),
        pool(fits).set_index("term"),
        check_like=True,
        check_index_type=False,
    )
    assert pd.DataFrame(result["tests"]).set_index("term").loc["region"].tolist() == pytest.approx(
        pool_test(fits, "region").iloc[0, 1:].tolist()
    )
    assert result["complete_cases"][1]["estimate"] == pytest.approx(smf.ols(formula, table).fit().params.iloc[1])


def test_group_constant_term_has_between_group_df():
    table = make_study().assign(arm=lambda t: t["site"] % 2)
    assert analyze(table, "y ~ arm + age + (1 | site)", m=2).complete_cases["df"].tolist() == [28, 28, 269]
    assert "Add (1 | site)" in " ".join(analyze(table, "y ~ arm", m=2).notes)


def test_at_the_tipping_point_the_interval_ends_at_zero():
    table, where = make_incomplete_study("y"), "arm = 'drug'"
    point = analyze(table, "y ~ arm + age", m=5).tipping_point("arm", where=where).point
    assert point < 0
    assert analyze(table, "y ~ arm + age", m=5, shift={"y": {where: point}}).table["upper"][1] == pytest.approx(
        0, abs=2e-3
    )


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("y ~ age + I(2 * age)", "auto", "failed in 2 of the 2 draws.*a sum of other terms"),
        ("y ~ log(falls)", "auto", "not a finite number"),
        ("region ~ age", "linear", "has 4 levels"),
        ("y ~ age", "poisson", "needs counts"),
        ("y ~ age", "logistic", "two levels"),
        ("y ~ age", "probit", "Unknown family"),
        ("falls ~ age + (1 | site)", "poisson", "Only a linear or a logistic model"),
        ("Surv(years, arm) ~ age", "auto", "Cannot tell which rows had the event"),
    ],
)
def test_fit_errors(formula, family, message):
    with pytest.raises(InputError, match=message):
        analyze(make_study(), formula, family=family, m=2)


def test_a_suspected_code_stops_an_analysis():
    table = make_study().assign(age=lambda t: t["age"].round().mask(t.index < 5, 999))
    with pytest.raises(InputError, match=r"'age' holds 999"), pytest.warns(UserWarning, match="code"):
        analyze(table, "y ~ age", m=2)


def test_without_statsmodels_the_install_line_is_given(monkeypatch):
    monkeypatch.setattr("unmiss.inference.fits.find_spec", lambda name: None)
    with pytest.raises(InputError, match=r'pip install "unmiss\[stats\]"'):
        analyze(make_study(), "y ~ age")


def test_from_a_spreadsheet_to_a_pooled_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_incomplete_study("y", "age").rename(columns={"y": "pain score"}).to_excel("in.xlsx", index=False)
    arguments = "analyze", "in.xlsx", "--formula", "pain score ~ arm + age + region", "--draws", 4
    extras = "--tipping", "pain score where arm = 'drug'", "--report", "r.html", "-o", "out.csv"
    text, page = invoke(*arguments, *extras).out, (tmp_path / "r.html").read_text()
    assert all(
        part in text for part in ("arm[T.placebo]", "complete cases", "Each factor as a whole", "first holds zero")
    )
    assert page.count("<svg") == 4
    shifted = run(*arguments, "--shift", "pain score=5")
    assert shifted["table"][0]["estimate"] != pytest.approx(pd.read_csv("out.csv")["estimate"][0], abs=0.05)
    assert "--shift COL=NUMBER" in run(*arguments, "--shift", "pain score", status=2)
    assert "Add --draws" in run("fill", "in.xlsx", "--formula", "age ~ arm", status=2)


def test_draws_for_stata_and_spss_and_their_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (table := make_incomplete_study("y", "region")).to_csv("in.csv", index=False)
    stderr = invoke("fill", "in.csv", "--draws", 2, "-o", "d.dta", "--formula", "y ~ arm", "--report", "r.html").err
    assert "mi import flong, m(imp) id(id) imputed(region y) clear" in stderr
    assert "Traces" in (tmp_path / "r.html").read_text()
    stata = pd.read_stata("d.dta")
    assert stata["region"].cat.categories.tolist() == list("ENSW")
    assert stata["region"][:300].astype(object).fillna("").tolist() == table["region"].fillna("").tolist()
    run("fill", "in.csv", "--draws", 2, "-o", "d.sav")
    assert pyreadstat.read_sav("d.sav")[0].groupby("Imputation_")["y"].count().tolist() == [
        table["y"].count(),
        300,
        300,
    ]


def test_stata_extended_missing_values_become_system_missing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = make_incomplete_study("y")[["age", "y"]].astype({"y": object}).fillna("a")
    pyreadstat.write_dta(table, "in.dta", missing_user_values={"y": ["a"]})
    run("fill", "in.dta", "--draws", 2, "-o", "d.dta")
    drawn = pyreadstat.read_dta("d.dta", user_missing=True)[0]
    assert drawn["y"][:300].isna().equals(table["y"] == "a")


def test_a_mean_is_a_model_with_only_an_intercept():
    rng = np.random.default_rng(0)
    x = rng.normal(size=600)
    y = pd.Series(x + rng.normal(0, 0.3, 600))
    result = analyze(pd.DataFrame({"x": x, "y": y.mask(x + rng.logistic(size=600) > 1)}), "y ~ 1", m=5)
    assert result.table["estimate"].tolist() == pytest.approx([y.mean()], abs=0.04)
    assert "Intercept" in result.to_html()


def test_a_predictor_below_its_limit_is_drawn_there():
    rng = np.random.default_rng(0)
    lead = rng.lognormal(0, 0.8, 800)
    table = pd.DataFrame({"lead": ["<0.7" if value < 0.7 else f"{value:.3f}" for value in lead]})
    table["y"] = np.log(lead) + rng.normal(0, 0.3, 800)
    assert analyze(table, "y ~ log(lead)", m=5).table["estimate"].tolist() == pytest.approx([0, 1], abs=0.06)

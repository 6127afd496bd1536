"""Screening of laboratory studies: presence, few samples, covariates, sets, survival, and how effects read."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import special, stats

from unmiss import GroupScreener, InputError
from unmiss.screen.stats.moderation import variance_prior


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def ranking(table, y, **settings):
    return GroupScreener(**settings).fit(pd.DataFrame(table), y).ranking_.set_index("group")


def summary(table, y, **settings):
    return " ".join(GroupScreener(**settings).fit(table, y).result_.summary())


def found(table, y, **settings):
    return ranking(table, y, **settings).query("q_value <= 0.05").index


def proteins(rng, rows, columns=1500):
    spreads = 0.4 / np.sqrt(rng.chisquare(6, columns) / 6)
    return rng.normal(25, 2, columns) + spreads * rng.normal(size=(rows, columns))


def dropout(rng, logs, limit=23):
    return np.where(rng.random(logs.shape) < special.expit(2 * (limit - logs)), np.nan, logs)


def arms(each):
    return np.repeat(["control", "case"], each)


def lifetimes(rng, risks):
    death, leaving = rng.exponential(np.exp(-risks)), rng.exponential(2, len(risks))
    return pd.DataFrame({"months": np.ceil(12 * np.minimum(death, leaving)), "died": death < leaving})


@pytest.mark.parametrize("each", [4, 25])
def test_a_protein_present_in_one_class_is_found_and_kept(rng, each):
    logs = dropout(rng, proteins(rng, 2 * each))
    logs[:each, :30], logs[each:, :30] = np.nan, rng.normal(27, 0.4, (each, 30))
    screener = GroupScreener(fdr=0.05).fit(pd.DataFrame(logs), arms(each))
    planted = screener.ranking_.query("group < 30")
    assert screener.get_support()[:30].all()
    assert screener.get_support().sum() <= 35
    assert set(zip(planted["direction"], planted["flag"], strict=True)) == {
        ("seen more in case", "observed in one class")
    }
    assert ranking(logs, arms(each), presence=False).loc[0, "p_value"] == 1


@pytest.mark.parametrize(("first", "second"), [(2, 12), (0, 9), (10, 22), (5, 30)])
def test_presence_agrees_with_fishers_test(rng, first, second):
    column = rng.normal(size=80)
    column[:first] = column[40 : 40 + second] = np.nan
    exact = stats.fisher_exact([[first, 40 - first], [second, 40 - second]]).pvalue
    assert ranking(column, arms(40)).loc[0, "presence_p_value"] == pytest.approx(exact, rel=0.15)


def test_a_class_that_was_measured_less_deeply_makes_no_discoveries(rng):
    table = rng.normal(size=(60, 800))
    table[rng.random(table.shape) < np.repeat([0.1, 0.5], 30)[:, None]] = np.nan
    assert len(found(table, arms(30))) <= 1


def test_a_few_columns_of_a_small_study_get_students_test(rng):
    table = rng.normal(size=(9, 5))
    y = np.repeat(["a", "b"], [4, 5])
    result = ranking(table, y).sort_index()
    assert result["p_value"].tolist() == pytest.approx(stats.ttest_ind(table[:4], table[4:]).pvalue, rel=1e-4)
    assert result["effect"].tolist() == pytest.approx(table[4:].mean(axis=0) - table[:4].mean(axis=0), rel=1e-4)


def test_the_prior_of_the_variances_is_recovered(rng):
    levels, spare = rng.normal(size=20_000), np.full(20_000, 4.0)
    expected = np.exp(-stats.norm.cdf(levels))
    prior, worth = variance_prior(expected * 5 / rng.chisquare(5, 20_000) * rng.chisquare(spare), spare, levels)
    assert prior == pytest.approx(expected, rel=0.08)
    assert np.median(worth) == pytest.approx(5, rel=0.1)


@pytest.mark.parametrize("each", [3, 4])
def test_a_small_study_finds_more_than_a_t_test(rng, each):
    logs = proteins(rng, 2 * each)
    logs[each:, :100] += rng.choice([-2, 2], 100)
    plain = stats.false_discovery_control(stats.ttest_ind(logs[:each], logs[each:]).pvalue)[:100] <= 0.05
    hits = found(2**logs, arms(each))
    assert (hits < 100).sum() > max(plain.sum(), 70)
    assert (hits >= 100).mean() <= 0.12


def test_raw_and_logged_intensities_give_one_ranking(rng):
    logs = dropout(rng, proteins(rng, 12, 300))
    raw, logged = (ranking(table, arms(6)).sort_index() for table in (2**logs, logs))
    pd.testing.assert_frame_equal(raw, logged, rtol=1e-3, atol=1e-5)
    assert "log2 ratio of 'case' against 'control'" in summary(2**logs, arms(6))


def test_zeros_draw_a_hint_among_intensities_but_not_among_counts(rng):
    logs = proteins(rng, 12, 300)
    assert "missing_values=0" in summary(np.nan_to_num(2 ** dropout(rng, logs)), arms(6))
    assert "missing_values=0" not in summary(rng.poisson(2 ** (logs - 23)), arms(6))


def test_a_word_among_intensities_is_a_gap(rng):
    table = pd.DataFrame(dropout(rng, proteins(rng, 12, 60)).round(4)).dropna(axis=1, how="all")
    worded = table.astype(str).where(table.notna(), "Filtered")
    pd.testing.assert_frame_equal(ranking(worded, arms(6)), ranking(table, arms(6)))
    pd.testing.assert_frame_equal(ranking(worded.where(table.notna()), arms(6)), ranking(table, arms(6)))
    assert "'Filtered' among the numbers" in summary(worded, arms(6))
    assert "among the numbers" not in summary(pd.DataFrame({"dose": ["1.5", "2.5", "none"] * 4}), arms(6))


def test_a_stray_count_in_a_wide_table_is_no_code(rng):
    counts = rng.poisson(1, (120, 1000)).clip(max=4)
    counts[:2, 0], counts[:2, 1] = 99, -999
    with pytest.warns(UserWarning, match="-999") as caught:
        GroupScreener().fit(counts, arms(60))
    assert "99 appears 2 times in 0" not in str(caught[0].message)


def test_covariates_give_the_least_squares_test(rng):
    y, site, age = np.arange(24) % 2, rng.choice(["north", "south", "west"], 24), rng.normal(size=24)
    table = pd.DataFrame({"gene": rng.normal(size=24) + y + age, "site": site, "age": age + 1e9})
    table.loc[[2, 7], "gene"] = np.nan
    terms = np.column_stack([y, age, pd.get_dummies(site, dtype=float)])
    expected = sm.OLS(table["gene"].to_numpy(), terms, missing="drop").fit()
    result = ranking(table, y, covariates=["site", "age"])
    assert result.index.tolist() == ["gene"]
    assert result.loc["gene", ["p_value", "effect"]].tolist() == pytest.approx(
        [expected.pvalues[0], expected.params[0]], rel=1e-4
    )


def test_numbered_subjects_give_the_paired_test(rng):
    values = rng.normal(size=(2, 14)) + 5 * rng.normal(size=14)
    table = pd.DataFrame({"gene": values.ravel(), "patient": np.tile(rng.choice(900, 14, replace=False), 2)})
    p_value = ranking(table, arms(14), covariates="patient").loc["gene", "p_value"]
    assert p_value == pytest.approx(stats.ttest_rel(*values).pvalue, rel=1e-4)


def test_a_batch_is_no_discovery_by_values_levels_or_gaps(rng):
    batch = np.arange(120) % 2
    y = batch ^ (rng.random(120) < 0.2)
    table = rng.normal(size=(120, 400))
    table[:, :10] += 1.5 * y[:, None]
    table[:, 10:70] += 2 * batch[:, None]
    table[:, 40:70] = table[:, 40:70] > 1
    table[batch == 1, 70:85] = np.nan
    table = pd.DataFrame(table)
    assert (found(table, y) >= 10).sum() > 50
    assert set(range(10)) <= set(hits := found(table.assign(batch=batch), y, covariates="batch"))
    assert len(hits) <= 12


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"age": [np.nan, *range(39)]}, "'age' has gaps in 1 of 40 rows"),
        ({"arm": np.repeat(["C", "T"], 20)}, "'arm' restates the target"),
        ({"plate": np.arange(40) // 10}, "'plate' restates the target"),
        ({"a": np.sin(range(40)), "b": np.sin(range(40)) + np.arange(40) // 20}, "Together .* restate the target"),
        ({"name": [f"S{i}" for i in range(40)]}, r"'name' cannot be allowed for \(identifier\)"),
    ],
)
def test_a_covariate_that_cannot_serve_is_named(rng, columns, message):
    with pytest.raises(InputError, match=message):
        ranking(pd.DataFrame(rng.normal(size=(40, 3))).assign(**columns), arms(20), covariates=list(columns))


def test_the_values_of_a_covariate_are_not_taken_for_positions(rng):
    with pytest.raises(InputError, match="names of columns, not their values"):
        GroupScreener(covariates=np.arange(40) % 2).fit(rng.normal(size=(40, 3)), arms(20))


def test_survival_agrees_with_coxs_model(rng):
    table = pd.DataFrame(rng.normal(size=(300, 2)), columns=["gene", "age"])
    table["gene"] = stats.zscore(table["gene"] + 0.5 * table["age"])
    y = lifetimes(rng, (0.5 * table["age"] - 0.3 * table["gene"]).to_numpy())
    expected = sm.PHReg(y["months"], table, y["died"], ties="breslow").fit()
    result = ranking(table, y, covariates="age").loc["gene"]
    assert result["effect"] == pytest.approx(expected.params[0] / np.log(2), rel=1e-3)
    assert result["score"] == pytest.approx(-np.log10(expected.pvalues[0]), rel=0.2)
    assert result["direction"] == "lower risk"
    event_first = y[["died", "months"]].to_records(index=False)
    assert ranking(table, event_first, covariates="age").loc["gene"].equals(result)


@pytest.mark.parametrize(
    ("time", "event", "message"),
    [
        (range(8), [1, 2, 3, 1] * 2, "Write 1 where the event happened"),
        (range(-1, 7), [0, 1] * 4, "row 1 is negative"),
        (range(8), [0] * 8, r"0 event\(s\)"),
        (range(8), [None, *[1] * 7], "'event' is missing in 1 of 8"),
    ],
)
def test_a_survival_time_that_cannot_serve_is_named(rng, time, event, message):
    with pytest.raises(InputError, match=message):
        ranking(rng.normal(size=(8, 3)), pd.DataFrame({"time": time, "event": event}))


@pytest.mark.parametrize("rows", [16, 80])
def test_a_numeric_target_has_a_direction(rng, rows):
    dose, table = pd.Series(rng.normal(size=rows), name="dose"), rng.normal(size=(rows, 100))
    table[:, 7] -= 2 * dose
    best = ranking(table, dose).iloc[0]
    assert (best.name, best["direction"]) == (7, "lower as dose rises")
    assert best["effect"] == pytest.approx(-2 * np.ptp(np.sort(dose).reshape(4, -1).mean(axis=1)), rel=0.25)


def test_the_effect_among_many_classes_is_that_of_the_furthest(rng):
    y, table = np.repeat(["a", "b", "c"], [10, 30, 20]), rng.normal(size=(60, 3))
    table[y == "b", 0] += 4
    assert ranking(table, y).loc[0, "direction"] == "higher in b"
    assert ranking(table, y, reference="b").loc[0, "effect"] == pytest.approx(-4, abs=0.7)


@pytest.mark.parametrize("each", [4, 20])
def test_a_set_is_judged_alike_whatever_it_overlaps(rng, each):
    logs = proteins(rng, 2 * each, 200)
    logs[each:, :8] += 1
    sets = {"shifted": [*range(10), "unmeasured"], "beside": list(range(8, 30)), "absent": ["other"]}
    result, alone = (ranking(logs, arms(each), groups=own) for own in (sets, {"shifted": range(10)}))
    assert result.loc["shifted", "p_value"] == pytest.approx(alone.loc["shifted", "p_value"])
    assert result.loc["shifted", "p_value"] < 0.01 < result.loc["beside", "p_value"]
    assert result.loc["shifted", ["direction", "flag"]].tolist() == ["higher in case", "1 of 11 not measured"]
    assert "absent" not in result.index


@pytest.mark.parametrize("in_sets", [False, True])
@pytest.mark.parametrize("study", ["small", "presence", "batch", "survival"])
def test_noise_is_rejected_at_the_stated_rate(rng, study, in_sets):
    rows = 8 if study == "small" else 48
    y, batch, logs = arms(rows // 2), np.arange(rows) // 16, proteins(rng, rows, 9000)
    settings = {"drivers": [], "groups": [[j, j + 1, j + 2] for j in range(0, 8997, 2)] if in_sets else None}
    if study == "batch":
        logs += rng.normal(0, 0.7, (3, 9000))[batch]
    table = dropout(rng, logs, rng.normal(22, 0.5, (rows, 1)))
    if study == "batch":
        table, settings["covariates"] = np.column_stack([table, batch]), [9000]
    p_values = ranking(table, lifetimes(rng, np.zeros(rows)) if study == "survival" else y, **settings)["p_value"]
    assert 0.035 <= np.mean(p_values <= 0.05) <= 0.06


def test_real_proteins_that_appear_in_one_class(data_folder):
    table = pd.read_csv(data_folder / "screening" / "proteins.csv.gz", index_col=0, na_values="Filtered").T
    hits = found(table, arms(10))
    assert {"P01100", "P05412"} <= set(hits)  # FOS and JUN
    assert len(found(table, np.arange(20) % 2)) <= 2 < 100 < len(hits)

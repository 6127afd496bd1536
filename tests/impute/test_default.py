"""What is particular to the default imputer: accuracy on planted structure, honest quality, and uncertainty."""

import numpy as np
import pandas as pd
import pytest
from samples import survey, with_gaps

import unmiss
from unmiss import Imputer, InputError
from unmiss.models.columnwise.neighborhoods import NeighborhoodModel
from unmiss.models.default import ALWAYS_COLUMNWISE
from unmiss.models.wide.model import WideModel


def punch(truth, rate=0.2, seed=1):
    gaps = np.random.default_rng(seed).random(truth.shape) < rate
    return np.where(gaps, np.nan, truth), gaps


def rmse(filled, truth, gaps):
    return np.sqrt(np.mean((filled - truth)[gaps] ** 2))


def factors(rows, columns, noise=0.5, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(rows, 4)) @ rng.normal(size=(4, columns)) / 2 + noise * rng.normal(size=(rows, columns))


def test_near_the_best_possible_on_gaussian_data():
    covariance = 0.7 ** np.abs(np.subtract.outer(range(8), range(8)))
    truth = np.random.default_rng(0).multivariate_normal(np.zeros(8), covariance, 1_500)
    table, gaps = punch(truth)
    best = truth.copy()
    for row, own in zip(best, gaps, strict=True):
        row[own] = covariance[own][:, ~own] @ np.linalg.solve(covariance[~own][:, ~own], row[~own])
    assert rmse(Imputer().fit_transform(table), truth, gaps) < 1.03 * rmse(best, truth, gaps)


def test_interactions_curves_and_totals_are_found():
    a, b, c = np.random.default_rng(0).normal(size=(3, 2_000))
    for target, most in ((a * b, 0.3), (np.sin(3 * a), 0.15), (a + b + c, 0.03), (np.sign(a) * np.sign(b), 0.45)):
        table = np.column_stack([a, b, c, np.where(np.arange(2_000) % 5, target, np.nan)])
        assert rmse(Imputer().fit_transform(table)[:, 3], target, np.isnan(table[:, 3])) < most * target.std()


def test_repeated_rows_are_recognised():
    truth = np.tile(np.random.default_rng(0).normal(size=(300, 8)), (3, 1))
    table, gaps = punch(truth, 0.1)
    assert rmse(Imputer().fit_transform(table), truth, gaps) < 0.35


@pytest.mark.parametrize("shape", [(150, 60), (600, 8), (40, 400), (1_200, 260)])
def test_noise_shows_no_skill(shape):
    table, gaps = punch(np.random.default_rng(0).normal(size=shape))
    imputer = Imputer()
    filled = imputer.fit_transform(table)
    quality = imputer.quality_
    assert (quality["error"] / quality["baseline_error"]).mean() > 0.99
    assert (quality["action"] == "filled with the mean").mean() >= 0.75
    assert np.std(filled - np.nanmean(table, axis=0), where=gaps) < 0.12


def test_noisy_labels_get_their_mode():
    table = with_gaps(pd.DataFrame(np.random.default_rng(0).choice(list("aabc"), (400, 12))))
    imputer = Imputer()
    assert (imputer.fit_transform(table) == "a")[table.isna()].sum().sum() > 0.97 * table.isna().sum().sum()
    assert (imputer.quality_["error"] / imputer.quality_["baseline_error"]).mean() > 0.99


@pytest.mark.parametrize("shape", [(800, 10), (60, 500), (1_200, 260)])
def test_quality_matches_the_true_error(shape):
    truth = factors(*shape)
    table, gaps = punch(truth)
    imputer = Imputer()
    error = rmse(imputer.fit_transform(table), truth, gaps)
    assert error < 0.8 * truth.std()
    assert np.sqrt((imputer.quality_["error"] ** 2).mean()) == pytest.approx(error, rel=0.1)


def test_quality_knows_that_sensors_fail_together_for_days():
    rng = np.random.default_rng(0)
    hours = np.arange(24 * 150)
    weather = np.convolve(rng.normal(size=len(hours)), np.hanning(48), "same")
    warmth = 4 * np.sin(2 * np.pi * hours / 24) + weather
    truth = pd.DataFrame({name: warmth + 0.1 * rng.normal(size=len(hours)) for name in "abc"})
    truth["when"] = pd.Timestamp("2021-01-01") + pd.to_timedelta(hours, unit="h")
    down = (rng.random(50) < 0.25).repeat(72)
    table = truth.copy()
    table.loc[down, ["a", "b", "c"]] = np.nan
    imputer = Imputer()
    error = rmse(imputer.fit_transform(table)["a"], truth["a"], down)
    assert error < 0.9 * warmth.std()
    assert imputer.quality_["error"][0] == pytest.approx(error, rel=0.25)


@pytest.mark.parametrize(("curved", "path"), [(False, WideModel), (True, NeighborhoodModel)])
def test_no_cliff_where_the_wide_path_begins(curved, path):
    truth = factors(300, ALWAYS_COLUMNWISE + 1, noise=0.05 if curved else 0.5)
    truth = np.tanh(5 * truth) if curved else truth
    table, gaps = punch(truth)
    imputer = Imputer()
    before, after = (
        rmse(imputer.fit_transform(own)[:, :99], truth[:, :99], gaps[:, :99]) for own in (table[:, :-1], table)
    )
    assert after < 1.03 * before
    assert type(imputer.fitted_.row_model) is path


def test_scattered_sets_of_related_columns_are_found(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    traits = rng.normal(size=(150, 34))
    curves = np.hstack([traits, traits**2, np.tanh(2 * traits), np.abs(traits)])
    truth = rng.permutation(curves + 0.1 * rng.normal(size=curves.shape), axis=1)
    table, gaps = punch(truth)
    imputer = Imputer()
    filled = imputer.fit_transform(table)
    assert len(imputer.fitted_.row_model.models) > 1
    monkeypatch.setattr("unmiss.models.default.ALWAYS_COLUMNWISE", truth.shape[1])
    assert rmse(filled, truth, gaps) < 1.03 * rmse(Imputer().fit_transform(table), truth, gaps)
    assert np.sqrt(np.mean(imputer.quality_["error"].to_numpy() ** 2)) == pytest.approx(rmse(filled, truth, gaps), 0.15)
    imputer.save(tmp_path / "model")
    np.testing.assert_allclose(unmiss.load(tmp_path / "model").transform(table[:3]), filled[:3], atol=1e-6)


def test_columns_that_are_tied_weakly_to_many_keep_the_wide_model_beside_local_ones(monkeypatch):
    rng = np.random.default_rng(0)
    local = np.tanh(3 * rng.normal(size=(120, 10))).repeat(4, axis=1) + 0.05 * rng.normal(size=(120, 40))
    truth = np.hstack([local, 0.42 * rng.normal(size=(120, 1)) + rng.normal(size=(120, 300))])
    table, gaps = punch(truth)
    filled = Imputer().fit_transform(table)
    monkeypatch.setattr("unmiss.models.default.WIDEST_COLUMNWISE", 0)
    wide = Imputer().fit_transform(table)
    near, far = (
        rmse(filled[:, own], truth[:, own], gaps[:, own]) / rmse(wide[:, own], truth[:, own], gaps[:, own])
        for own in (np.s_[:40], np.s_[40:])
    )
    assert near < 0.7
    assert far < 1.02


@pytest.mark.parametrize("noise", [0.5, 3, 100])
def test_chance_partners_among_very_many_columns_do_not_win(noise):
    assert type(Imputer().fit(punch(factors(100, 1_200, noise=noise))[0]).fitted_.row_model) is WideModel


def test_the_wide_network_beats_the_gaussian_on_clipped_data(tmp_path, monkeypatch):
    monkeypatch.setattr("unmiss.models.default.WIDEST_COLUMNWISE", 0)
    truth = np.clip(factors(3_000, 210, noise=0.05), 0, 1)
    table, gaps = punch(truth, 0.3)
    imputer = Imputer()
    filled = imputer.fit_transform(table)
    gaussian_only = Imputer().fit_transform(table[:1_900])
    assert rmse(filled, truth, gaps) < 0.96 * rmse(gaussian_only, truth[:1_900], gaps[:1_900])
    imputer.save(tmp_path / "wide.unmiss")
    np.testing.assert_allclose(unmiss.load(tmp_path / "wide.unmiss").transform(table[:3]), filled[:3], atol=1e-3)


@pytest.mark.parametrize("shape", [(1_500, 6), (80, 400), (1_200, 260)])
def test_intervals_cover_new_rows(shape):
    truth = factors(2 * shape[0], shape[1])
    table, _ = punch(truth)
    imputer = Imputer().fit(table[: shape[0]])
    for level in (0.5, 0.9):
        cells = imputer.uncertainty(table[shape[0] :], level)
        true = truth[shape[0] :][cells["row"], cells["column"]]
        assert ((cells["lower"].to_numpy() <= true) & (cells["upper"].to_numpy() >= true)).mean() == pytest.approx(
            level, abs=0.04
        )


def test_an_interval_is_wider_where_the_row_says_less():
    truth = factors(1_000, 8, noise=0.2)
    rows = np.array([truth[0], truth[0]])
    rows[0, 0] = rows[1, :7] = np.nan
    cells = Imputer().fit(punch(truth)[0]).uncertainty(rows).filter(column=0)
    first, second = cells["upper"] - cells["lower"]
    assert second > 1.5 * first


def test_uncertainty_lists_exactly_the_fills(tmp_path):
    truth = survey(1_500)
    table = with_gaps(truth).set_axis(range(1_500, 0, -1))
    imputer = Imputer()
    filled = imputer.fit_transform(table)
    imputer.save(tmp_path / "model")
    cells = unmiss.load(tmp_path / "model").uncertainty(table)
    assert list(cells) == ["row", "column", "value", "lower", "upper", "label", "probability"]
    assert len(cells) == table.isna().sum().sum()
    age, size, joined = (cells[cells["column"] == name] for name in ("age", "size", "joined"))
    assert age["value"].tolist() == filled["age"].iloc[age["row"]].tolist()
    assert age["value"].between(age["lower"], age["upper"]).all()
    assert joined["label"].tolist() == filled["joined"].iloc[joined["row"]].dt.strftime("%F").tolist()
    assert size["label"].tolist() == filled["size"].iloc[size["row"]].tolist()
    right = size["label"].to_numpy() == truth["size"].iloc[size["row"]].to_numpy()
    assert size["probability"].mean() == pytest.approx(right.mean(), abs=0.06)
    assert len(imputer.uncertainty(truth)) == 0


@pytest.mark.parametrize("level", [0, 1, 90, "high"])
def test_a_level_outside_0_and_1(level):
    with pytest.raises(InputError, match="between 0 and 1"):
        Imputer().fit(survey(20)).uncertainty(survey(20), level)

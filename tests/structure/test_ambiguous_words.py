"""ND means "not detected" or "not done", as the other columns show."""

import warnings

import numpy as np
import pandas as pd
import pytest

import unmiss

RNG = np.random.default_rng(0)
FERRITIN = RNG.normal(50, 8, 200).round(1)
TABLE = pd.DataFrame({"ferritin": FERRITIN, "outcome": 2 * FERRITIN + RNG.normal(0, 8, 200)})
RANDOM_MASK, LOW_MASK = RNG.random(200) < 0.25, FERRITIN < 45


def write_words(mask, table=TABLE):
    return table.assign(ferritin=table["ferritin"].astype(object).mask(mask, "ND"))


def test_random_words_are_missing_values(tmp_path):
    table = write_words(RANDOM_MASK)
    with pytest.warns(UserWarning, match="'ND' in 'ferritin' is read as \"not done\""):
        unmiss.Imputer().fit(table).save(tmp_path / "model")
    model = unmiss.load(tmp_path / "model")
    fills = model.transform(table)["ferritin"].to_numpy(float)
    assert np.sqrt(np.mean((fills - FERRITIN)[RANDOM_MASK] ** 2)) < 5
    assert model.structures_[["kind", "source"]].to_numpy().tolist() == [["missing_value", "data"]]
    assert unmiss.describe(table).n_missing == RANDOM_MASK.sum()


def test_low_words_are_censored_without_a_warning():
    with warnings.catch_warnings(action="error"):
        fills = unmiss.fill(write_words(LOW_MASK), censored="all")["ferritin"]
    assert fills[LOW_MASK].max() < 45


def test_without_evidence_a_warning_names_the_word_and_the_option():
    table = write_words(RANDOM_MASK, TABLE.assign(outcome=TABLE["outcome"].to_numpy()[::-1]))
    with pytest.warns(UserWarning, match=r"missing_values=\['ND'\]"):
        assert unmiss.fill(table)["ferritin"][RANDOM_MASK].eq("ND").all()
    assert not unmiss.describe(table, missing_values="ND").limits


def test_words_beside_a_stated_limit_are_judged_apart_from_it():
    table = write_words(RANDOM_MASK, TABLE.assign(ferritin=TABLE["ferritin"].astype(object).mask(LOW_MASK, "<45")))
    with pytest.warns(UserWarning, match="and so as missing"):
        fills = unmiss.fill(table, censored="all")["ferritin"]
    assert fills[RANDOM_MASK].mean() == pytest.approx(FERRITIN[RANDOM_MASK].mean(), abs=1.5)
    assert fills[LOW_MASK & ~RANDOM_MASK].max() < 45


def test_naming_the_column_in_censored_overrides_the_data_in_an_analysis():
    def estimate_slope(**options):
        result = unmiss.analyze(write_words(RANDOM_MASK), "outcome ~ ferritin", m=3, n_jobs=1, **options)
        return result.table["estimate"].iloc[1]

    with pytest.warns(UserWarning, match="and so as missing"):
        assert estimate_slope() == pytest.approx(2, abs=0.2)
    assert estimate_slope(censored="ferritin") < 1.2

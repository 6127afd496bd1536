"""Cells such as <0.25, and bounds."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from samples import water

import unmiss
from unmiss import Imputer
from unmiss.table.censoring import parse_limit

TABLE, NITRATE = water()
LOW, GAPS = (TABLE["nitrate"] == "<0.25").to_numpy(), TABLE["nitrate"].isna().to_numpy()


def rmse(a, b):
    return np.sqrt(np.mean((np.asarray(a, float) - b) ** 2))


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("<0.25", (True, 0.25, True)),
        (" < 0,25 ", (True, 0.25, True)),
        ("<=5", (True, 5, False)),
        ("≤ 1e-3", (True, 0.001, False)),
        (">1,000", (False, 1000, True)),
        ("≥-2", (False, -2, False)),
        ("<LOD", (True, None, True)),
        ("n.d.", (True, None, True)),
        ("Not detected", (True, None, True)),
        (">ULOQ", (False, None, True)),
        *((text, None) for text in ("<=50K", "<NA>", "<", "5", "18-25", "< 1 year", "<inf", "land")),
    ],
)
def test_spellings(text, limit):
    assert parse_limit(text) == limit


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas])
def test_limits_are_learned_from_and_kept(library):
    filled = np.array(Imputer().fit_transform(library(TABLE))["nitrate"].to_list())
    assert (filled[~GAPS] == TABLE["nitrate"][~GAPS]).all()
    assert rmse(np.log(filled[GAPS].astype(float)), np.log(NITRATE[GAPS])) < 0.4
    with pytest.warns(UserWarning, match="not learned from"):
        ignoring = Imputer(censored=False).fit_transform(TABLE)["nitrate"]
    assert filled[GAPS].astype(float).min() < 0.2 < ignoring[GAPS].astype(float).min()


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas])
def test_a_named_column_comes_back_as_numbers(library):
    imputer = Imputer(censored=["nitrate"])
    filled = imputer.fit_transform(library(TABLE))["nitrate"].to_numpy()
    np.testing.assert_array_equal(filled[~LOW & ~GAPS], TABLE["nitrate"][~LOW & ~GAPS].astype(float))
    assert 0 < filled[LOW].min() < filled[LOW].max() < 0.25
    assert rmse(filled[LOW], NITRATE[LOW]) < 0.7 * rmse(0.125, NITRATE[LOW])
    cells = imputer.uncertainty(library(TABLE))
    rows, lower, upper = (cells[name].to_numpy() for name in ("row", "lower", "upper"))
    assert upper[LOW[rows]].max() <= 0.25
    assert 0.82 < np.mean((lower < NITRATE[rows]) & (NITRATE[rows] < upper)) < 0.97


def test_decimal_commas_in_a_frame():
    table = TABLE.assign(nitrate=TABLE["nitrate"].str.replace(".", ","))
    kept = Imputer().fit(table).transform(table)["nitrate"]
    assert kept.equals(Imputer().fit_transform(TABLE)["nitrate"].str.replace(".", ","))
    assert Imputer(censored="all").fit_transform(table).equals(Imputer(censored="all").fit_transform(TABLE))


def test_new_rows_may_state_other_limits(tmp_path):
    Imputer(censored="nitrate").fit(TABLE).save(tmp_path / "model")
    rows = pd.DataFrame({"flow": [0, 0, 0, np.nan, 0], "nitrate": ["<0.1", "≤ 0,5", ">3", "<LOQ", "0.7"]})
    model = unmiss.load(tmp_path / "model")
    filled = model.transform(rows)["nitrate"]
    assert 0.07 < filled[0] < 0.1 < filled[3] < 0.25 < filled[1] < 0.5 < filled[4] == 0.7 < 3 < filled[2] < 4
    assert model.transform(rows[2:3])["nitrate"].item() == filled[2]
    assert Imputer().fit(TABLE.assign(nitrate=NITRATE)).transform(rows)["nitrate"].equals(rows["nitrate"])


def test_suppressed_and_capped_counts_stay_whole():
    counts = np.rint(15 * NITRATE + 1)
    table = TABLE.assign(nitrate=["<5" if n < 5 else ">30" if n > 30 else f"{n:.0f}" for n in counts])
    filled = Imputer(censored="all").fit_transform(table)["nitrate"]
    assert (filled % 1 == 0).all()
    assert filled[counts < 5].max() == 4
    assert filled[counts > 30].min() >= 31


def test_each_measure_of_a_long_table_has_its_own_limit():
    sizes = np.resize([0.01, 1, 500], len(NITRATE))
    cells = [
        f"<{0.25 * size:g}" if own < 0.25 else f"{own * size:.3g}" for own, size in zip(NITRATE, sizes, strict=True)
    ]
    table = TABLE.assign(nitrate=cells, analyte=np.resize(["lead", "nitrate", "chloride"], len(cells)))
    filled, low = Imputer(censored="nitrate").fit_transform(table)["nitrate"] / sizes, NITRATE < 0.25
    assert rmse(filled[low], NITRATE[low]) < 0.8 * rmse(0.125, NITRATE[low])


@pytest.mark.parametrize("labels", [["0", "1", "2", ">2"], ["<18", "18-25", ">65"], ["ND", "SD"]])
def test_answers_that_look_like_limits_stay_labels(labels):
    table = TABLE.assign(nitrate=np.where(GAPS, None, np.resize(labels, len(TABLE))))
    assert set(Imputer().fit_transform(table)["nitrate"]) == set(labels)


def test_a_column_without_numbers_cannot_be_named():
    with pytest.raises(unmiss.InputError, match="must also hold some plain numbers"):
        Imputer(censored="nitrate").fit(TABLE.assign(nitrate="<0.25"))


@pytest.mark.parametrize(
    ("bounds", "gaps"), [((0, 0.3), NITRATE < 0.3), ((None, 0.3), NITRATE < 0.3), ((1, None), NITRATE > 1)]
)
def test_bounds_that_set_the_gaps_apart_are_learned_from(bounds, gaps):
    imputer, table = Imputer(bounds={"nitrate": bounds}), TABLE.assign(nitrate=np.where(gaps, np.nan, NITRATE))
    filled = imputer.fit_transform(table)["nitrate"][gaps]
    assert filled.mean() == pytest.approx(NITRATE[gaps].mean(), rel=0.1)
    assert imputer.quality_["error"][1] == pytest.approx(rmse(filled, NITRATE[gaps]), rel=0.4)


def test_other_bounds_truncate_and_do_not_clip():
    rng = np.random.default_rng(1)
    y = TABLE["flow"] + rng.normal(size=len(TABLE))
    table = pd.DataFrame({"flow": TABLE["flow"], "y": y.mask(gaps := (y > -0.5) & (rng.random(len(y)) < 0.3))})
    cells = Imputer(bounds={"y": (-0.5, None)}).fit(table).uncertainty(table)
    assert cells["lower"].min() > -0.5
    assert rmse(cells["value"], y[gaps]) < 0.9 * rmse(Imputer().fit_transform(table)["y"][gaps].clip(-0.5), y[gaps])

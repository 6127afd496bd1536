"""Rows that are linked by a group or by time."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from samples import panel

import unmiss
from unmiss import Imputer, InputError
from unmiss.impute import partitioned

LINKS = {"group": "patient_id", "time": "day"}


def rmse(filled, truth):
    return float(np.sqrt(np.mean((np.asarray(filled) - np.asarray(truth)) ** 2)))


@pytest.fixture(scope="module")
def visits():
    truth, table = panel()
    imputer = Imputer(group="auto", time="auto")
    return truth, table, imputer, imputer.fit_transform(table)


def test_links_are_found_and_beat_a_line_and_the_row_alone(visits):
    truth, table, imputer, filled = visits
    assert imputer.links_ == LINKS | {"period": None}
    line = table.groupby("patient_id")["pulse"].transform(lambda own: own.interpolate(limit_direction="both"))
    assert rmse(filled["pulse"], truth["pulse"]) < 0.75 * rmse(line, truth["pulse"])
    assert rmse(filled["pulse"], truth["pulse"]) < 0.3 * rmse(Imputer().fit_transform(table)["pulse"], truth["pulse"])
    assert filled["sex"].equals(truth["sex"])
    assert (filled["ward"] != truth["ward"])[table["ward"].isna()].mean() < 0.15
    assert filled.where(table.notna()).equals(table)


def test_quality_and_intervals_are_honest(visits):
    truth, table, imputer, filled = visits
    quality, gaps = imputer.quality_.set_index("column").loc["pulse"], table["pulse"].isna()
    assert quality["error"] == pytest.approx(rmse(filled["pulse"][gaps], truth["pulse"][gaps]), rel=0.25)
    assert quality["error"] < quality["interpolation_error"] < quality["baseline_error"]
    cells = imputer.uncertainty(table).query("column == 'pulse'")
    assert 0.83 < truth["pulse"][gaps].between(cells["lower"].to_numpy(), cells["upper"].to_numpy()).mean() < 0.96


def test_the_order_of_the_rows_does_not_matter(visits):
    _, table, _, filled = visits
    pd.testing.assert_frame_equal(unmiss.fill(table.sample(frac=1, random_state=0)).sort_index(), filled, rtol=1e-4)


def test_a_saved_model_fills_new_groups_and_later_levels_and_holds_no_key(visits, tmp_path):
    visits[2].save(tmp_path / "model")
    assert b"P10" not in (tmp_path / "model").read_bytes()
    truth, table = (own.assign(patient_id="N" + own["patient_id"], day=own["day"] + 90) for own in panel(8, seed=1))
    truth["pulse"], table["pulse"] = truth["pulse"] + 60, table["pulse"] + 60
    for imputer in unmiss.load(tmp_path / "model"), pickle.loads(pickle.dumps(visits[2])):
        filled = imputer.transform(table)
        assert filled["sex"].equals(truth["sex"])
        assert (filled["pulse"] - truth["pulse"])[table["pulse"].isna()].abs().median() < 2.5
        assert imputer.transform(table[:1].assign(pulse=np.nan, sex=None)).notna().all(axis=None)


def test_awkward_rows_are_filled():
    _, table = panel(20)
    table.loc[table["patient_id"] == "P1003", ["pulse", "sex"]] = None
    table.loc[:4, ["pulse", "breaths", "ward"]] = None
    table.loc[50, "day"], table.loc[70, "day"], table.loc[90, "patient_id"] = table["day"][51], np.nan, None
    table.loc[len(table)] = ["P9", 3, None, np.nan, 20.0, None]
    filled = unmiss.fill(table, **LINKS)
    assert filled.drop(columns=["patient_id", "day"]).notna().all(axis=None)
    assert filled.groupby("patient_id")["sex"].nunique().max() == 1
    assert filled["pulse"].between(0, 160).all()


@pytest.mark.parametrize(
    "spell",
    [
        lambda months: {"month": months.astype(str)},
        lambda months: {"when": months.strftime("%b %Y")},
        lambda months: {"year": months.year, "month": months.month},
        lambda months: {"period": months.strftime("%Y%m").astype(int)},
        lambda months: {"date": months.to_timestamp(how="end").normalize()},
        lambda months: {"step": np.arange(len(months))},
        lambda months: {},
    ],
)
def test_a_season_is_found_however_time_is_written(spell):
    step, months = np.arange(180), pd.period_range("1990-01", periods=180, freq="M")
    truth = step / 20 + 3 * np.sin(step * np.pi / 6) + np.random.default_rng(0).normal(0, 0.25, 180).cumsum()
    table = pd.DataFrame(spell(months) | {"sold": np.where(step // 4 % 7 == 3, np.nan, truth)})
    table = table if spell(months) else table.set_axis(months)
    imputer = Imputer(time="auto")
    filled = imputer.fit_transform(table)
    assert imputer.links_.period == 12
    assert rmse(filled["sold"], truth) < 0.35 * rmse(table["sold"].interpolate(), truth)


def test_an_index_is_used_even_if_its_calendar_says_all():
    days = pd.date_range("2024-01-01", periods=300)
    truth = pd.DataFrame({"sold": 4 * np.sin(np.arange(300) * 2 * np.pi / 7)}, days)
    table = (truth + np.random.default_rng(0).normal(0, 0.3, (300, 1))).mask(np.arange(300)[:, None] % 9 == 4)
    assert (unmiss.fill(table) - truth)[table.isna()].abs().mean(axis=None) < 0.25


def test_an_interval_is_widest_in_the_middle_of_an_outage_and_max_gap_leaves_it():
    table = pl.DataFrame({"hour": range(600), "level": np.random.default_rng(0).normal(size=600).cumsum()})
    outage = pl.col("hour").is_between(300, 320)
    table = table.with_columns(level=pl.when(~outage & (pl.col("hour") % 11 != 5)).then("level"))
    cells = Imputer(time="hour").fit(table).uncertainty(table)
    widths = dict(zip(cells["row"], cells["upper"] - cells["lower"], strict=True))
    assert widths[310] > 1.4 * max(widths[300], widths[320])
    imputer = Imputer(time="hour", max_gap=6)
    assert imputer.fit_transform(table).filter(pl.col("level").is_null())["hour"].to_list() == list(range(300, 321))
    assert "21 left: in outages of over 6 rows" in imputer.quality_["action"][1]


def test_rain_stays_mostly_zero():
    rng = np.random.default_rng(0)
    rain = np.maximum(np.convolve(rng.normal(size=2_000), np.ones(6), "same") - 3, 0).round(1)
    table = pd.DataFrame({"rain": rain}, pd.date_range("2024-01-01", periods=2_000, freq="h")).mask(
        rng.random((2_000, 1)) < 0.2
    )
    fills = unmiss.fill(table)["rain"][table["rain"].isna()]
    assert (fills == 0).mean() == pytest.approx((rain == 0).mean(), abs=0.08)
    assert fills.min() == 0


def test_a_meter_only_rises_and_a_rate_stays_put():
    rng = np.random.default_rng(0)
    truth = {
        "meter": (rng.gamma(0.5, 4, 600) * (rng.random(600) < 0.6)).cumsum().round(1),
        "rate": rng.random(12).repeat(50),
    }
    table = pd.DataFrame(truth, pd.date_range("2024", periods=600, freq="h")).mask(rng.random((600, 2)) < 0.2)
    filled, level = unmiss.fill(table), table["rate"].ffill() == table["rate"].bfill()
    assert filled["meter"].is_monotonic_increasing
    assert (filled["rate"] == table["rate"].ffill())[level & table["rate"].isna()].mean() > 0.95


@pytest.mark.parametrize("seed", range(3))
def test_a_spike_and_repeated_times_do_not_spoil_a_series(seed):
    rng = np.random.default_rng(seed)
    truth = pd.DataFrame({"x": 20 + rng.normal(0, 0.3, 500).cumsum()}, pd.date_range("2024", periods=500, freq="h"))
    truth = pd.concat([truth, truth[:150] + 0.01]).sort_index()
    truth.iloc[450], gaps = 900, (rng.random(650) < 0.12) & (np.arange(650) != 450)
    assert (unmiss.fill(truth.mask(gaps[:, None])) - truth)["x"].abs()[gaps].median() < 0.25


def test_a_handful_of_rows_get_no_mere_mean():
    table = pd.DataFrame({"year": range(2000, 2006), "people": [100.3, None, 120.9, 129.5, 140.2, 151.0]})
    assert unmiss.fill(table, time="year")["people"][1] == pytest.approx(110.6, abs=4)


def test_a_smooth_measure_is_not_blurred_by_a_noisy_one():
    rng, shape = np.random.default_rng(0), (30, 20)
    people = np.exp(rng.normal(15, 1.5, (30, 1)) + rng.normal(0.015, 0.002, shape).cumsum(axis=1))
    keys = pd.MultiIndex.from_product([["people", "growth"], [f"C{k}" for k in range(30)], range(2000, 2020)])
    truth = keys.to_frame(index=False, name=["measure", "country", "year"]).assign(
        value=np.append(people, rng.normal(2, 3, shape))
    )
    table = truth.assign(value=truth["value"].mask(gaps := rng.random(1_200) < 0.12))
    assert (unmiss.fill(table)["value"] / truth["value"] - 1).abs()[:600][gaps[:600]].median() < 0.004


@pytest.mark.parametrize(
    "labels",
    [
        ["baseline", "week 2", "week 4", "week 12"],
        ["day 3", "2 weeks", "month 1", "year 1"],
        ["1999/00", "2000/01", "2001/02", "2002/03"],
    ],
)
def test_labels_that_count_time_are_ordered(labels):
    table = pd.DataFrame({"when": labels, "dose": [1.5, 2.5, np.nan, 9.5]})[::-1]
    assert unmiss.baselines.CarryForwardImputer(time="when").fit_transform(table)["dose"][2] == 2.5


def test_one_wild_cell_does_not_spread(visits):
    truth, table, imputer, _ = visits
    row = table.index[table["pulse"].isna() & table["breaths"].notna()][9]
    filled = imputer.transform(table.assign(breaths=table["breaths"].mask(table.index == row, 1_234.5)))
    assert abs(filled["pulse"][row] - truth["pulse"][row]) < 30


def test_clusters_without_a_time():
    rng = np.random.default_rng(0)
    school = rng.integers(150, size=1_500)
    truth = pd.DataFrame(
        {"school": [f"S{k}" for k in school], "mark": rng.normal(0, 2, 150)[school] + rng.normal(size=1_500)}
    )
    table = truth.assign(mark=truth["mark"].mask(gaps := rng.random(1_500) < 0.2))
    assert rmse(unmiss.fill(table, group="school")["mark"][gaps], truth["mark"][gaps]) < 1.15


def test_rows_stay_independent_unless_asked_or_if_nothing_is_gained(visits):
    assert Imputer().fit(visits[1]).links_ == {"group": None, "time": None, "period": None}
    rng = np.random.default_rng(0)
    table = (
        pd.DataFrame(rng.normal(size=(400, 1)) + rng.normal(size=(400, 3)))
        .add_prefix("x")
        .mask(rng.random((400, 3)) < 0.2)
    )
    table = table.assign(date=pd.date_range("2020-01-01", periods=400), site_id=rng.integers(40, size=400))
    assert unmiss.fill(table).equals(Imputer().fit_transform(table))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"group": "patient"}, "Did you mean 'patient_id'"),
        ({"time": "ward"}, "Cannot order the rows by 'ward'"),
        ({"time": ["pulse", "breaths"]}, "several columns make a time only"),
        ({"group": "day", "time": "day"}, "both the group and the time"),
        ({"time": None, "max_gap": 3}, "max_gap needs a time"),
    ],
)
def test_mistakes_are_named(visits, settings, message):
    with pytest.raises(InputError, match=message):
        unmiss.fill(visits[1], **settings)


def test_baselines_agree_with_pandas(visits):
    table = visits[1].assign(day=np.tile(np.arange(30), 40))
    grouped = table.groupby("patient_id")["pulse"]
    alone = table[["pulse"]][:30]
    assert np.allclose(
        unmiss.baselines.InterpolateImputer().fit_transform(alone), alone.interpolate(limit_direction="both")
    )
    line = unmiss.baselines.InterpolateImputer().fit_transform(table)["pulse"]
    assert np.allclose(line, grouped.transform(lambda own: own.interpolate(limit_direction="both")))
    carried = unmiss.baselines.CarryForwardImputer().fit_transform(table)["pulse"]
    assert np.allclose(carried, grouped.transform(lambda own: own.ffill().bfill()))
    with pytest.raises(InputError, match="Only the default method"):
        unmiss.baselines.KNNImputer(time="day").fit(table)


def test_dask_gives_the_whole_result_or_says_what_it_needs(visits, monkeypatch):
    _, table, _, filled = visits
    split = dd.from_pandas(table, npartitions=7)
    assert np.allclose(unmiss.fill(split).compute()["pulse"], filled["pulse"])
    monkeypatch.setattr(partitioned, "MAX_IN_MEMORY_CELL_COUNT", 100)
    apart = table.assign(day=table["day"] + 1_000 * (table.index // 30))  # No two patients share a day.
    imputer = Imputer(**LINKS).fit(apart)
    by_patient = imputer.transform(dd.from_pandas(apart, chunksize=300)).compute()
    assert np.allclose(by_patient["pulse"], imputer.transform(apart)["pulse"])
    with pytest.raises(InputError, match="Each group must lie within one partition"):
        imputer.transform(dd.from_pandas(apart, npartitions=7))


def test_a_large_dask_frame_that_splits_a_detected_group_is_filled_row_by_row(visits, monkeypatch):
    monkeypatch.setattr(partitioned, "MAX_IN_MEMORY_CELL_COUNT", 100)
    monkeypatch.setattr("unmiss.table.sampling.SAMPLE_ROWS", 600)
    monkeypatch.setattr(partitioned, "_RUN_LENGTH", 60)
    with pytest.warns(UserWarning, match="Each group must lie within one partition. Until then"):
        filled = unmiss.fill(dd.from_pandas(visits[1], npartitions=7)).compute()
    assert filled["pulse"].notna().all()


def test_describe_ampute_and_compare_follow_the_links(visits):
    truth = visits[0].sample(frac=1, random_state=0)
    holed = unmiss.ampute(truth, 0.2, "runs")
    assert holed[["patient_id", "day"]].notna().all(axis=None)
    gaps = holed.sort_index()["pulse"].isna().to_numpy()
    assert gaps.mean() == pytest.approx(0.2, abs=0.01)
    assert gaps[1:][gaps[:-1]].mean() > 0.55
    found = unmiss.describe(holed)
    assert found.links == LINKS | {"period": None}
    runs = (
        holed.sort_index()
        .groupby("patient_id")["pulse"]
        .apply(lambda own: own.isna().groupby(own.notna().cumsum()).sum().max())
    )
    assert found.outages.set_index("column")["n_rows"]["pulse"] == runs.max()
    methods = ["mode", "interpolate", "default"]
    result = unmiss.compare(truth, methods, mechanisms="runs", rates=0.2, repeats=1, only=["pulse", "breaths"])
    assert result.summary["method"].tolist() == methods[::-1]


@pytest.mark.parametrize("seed", range(5))
def test_a_category_and_a_row_number_are_no_link(seed):
    assert unmiss.describe(unmiss.example.example_table(200 + 200 * (seed % 2), seed)).links["time"] is None

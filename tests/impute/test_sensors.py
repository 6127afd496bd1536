"""Networks of sensors, time axes, and the patterns that a series keeps: angles, nights, resets and frozen values."""

import numpy as np
import pandas as pd
import pytest
from samples import compute_rmse, generate_run_mask, generate_sensor_network

import unmiss
from unmiss import Imputer, InputError

HOURS = pd.date_range("2023-12-25", periods=480, freq="h")


def list_structure_columns(structures, kind):
    return [name for names in structures.query("kind == @kind")["columns"] for name in names]


def compute_angle_errors(actual, expected, period=360):
    return np.abs((np.asarray(actual, float) - expected + period / 2) % period - period / 2)


@pytest.fixture(scope="module")
def network():
    truth = generate_sensor_network()
    missing_mask = generate_run_mask(truth.shape, 4)
    return truth, truth.mask(missing_mask), missing_mask


def test_a_wide_network_uses_lagged_neighbours_and_survives_saving(network, tmp_path):
    truth, table, missing_mask = network
    imputer = Imputer(time="auto")
    filled = imputer.fit_transform(table)
    assert compute_rmse(filled, truth) < 0.3 * compute_rmse(table.interpolate(), truth)
    cells = imputer.uncertainty(table)
    assert (
        0.83
        < np.mean(
            (cells["lower"] <= truth.to_numpy()[missing_mask]) & (truth.to_numpy()[missing_mask] <= cells["upper"])
        )
        < 0.97
    )
    imputer.save(tmp_path / "model")
    loaded = unmiss.load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.transform(table), filled)
    assert compute_rmse(loaded.transform(table[:60]), truth[:60]) < 0.4 * compute_rmse(
        table[:60].interpolate(), truth[:60]
    )


def test_a_long_network_is_filled_like_a_wide_one(network):
    truth, table, _ = network
    long_table = table.reset_index().melt("time", var_name="sensor").sample(frac=1, random_state=0)
    filled = unmiss.fill(long_table).pivot(index="time", columns="sensor", values="value")
    assert compute_rmse(filled, truth) < 0.3 * compute_rmse(table.interpolate(), truth)


def test_a_joint_outage_of_random_walks_is_as_good_as_a_line():
    rng = np.random.default_rng(0)
    truth = pd.DataFrame((rng.normal(size=(480, 1)) + rng.normal(0, 0.3, (480, 3))).cumsum(axis=0), HOURS)
    table = truth.mask(generate_run_mask((480, 1), 20).repeat(3, axis=1))
    assert compute_rmse(unmiss.fill(table), truth) < 1.05 * compute_rmse(table.interpolate(), truth)


@pytest.mark.parametrize(
    "time_columns",
    [
        {"stamp": HOURS.strftime("%Y-%m-%dT%H:%M:%SZ")},
        {"stamp": HOURS.tz_localize("UTC").tz_convert("Asia/Kolkata").astype(str)},
        {"Year": HOURS.year, "DoY": HOURS.day_of_year, "Hour": HOURS.hour * 1.0},
        {"year": HOURS.year, "day_of_year": HOURS.day_of_year, "hhmm": 100 * HOURS.hour},
        {"YY": HOURS.year, "MM": HOURS.month, "DD": HOURS.day, "hh": HOURS.hour, "mm": 50},
        {"timestamp": HOURS.strftime("%Y%m%d%H%M").astype(int)},
    ],
)
def test_a_time_and_its_daily_period_are_found_in_any_row_order(time_columns):
    level = pd.Series(np.random.default_rng(0).normal(size=480).cumsum()).mask(np.arange(480) % 9 == 4)
    table = pd.DataFrame(time_columns).assign(level=level).sample(frac=1, random_state=0)
    links = unmiss.describe(table).links
    assert (np.ravel(links["time"]).tolist(), links["group"], links["period"]) == (list(time_columns), None, 24)


def test_a_filled_iso_time_keeps_the_offset_of_its_column():
    texts = pd.Series(HOURS[:40].strftime("%Y-%m-%dT%H:%M:%S-03:30"))
    table = pd.DataFrame({"time": texts.mask(texts.index == 20)})
    assert unmiss.baselines.InterpolateImputer(time=None).fit_transform(table)["time"][20] == texts[20]


def test_a_sorted_irregular_number_is_an_axis():
    depths = np.cumsum(np.random.default_rng(0).exponential(1, 300) ** 2 + 0.01)
    truth, missing_mask = 10 * np.sin(depths / 15), generate_run_mask((300,), 1)
    filled = unmiss.fill(pd.DataFrame({"depth": depths, "signal": np.where(missing_mask, np.nan, truth)}))
    line = np.interp(depths, depths[~missing_mask], truth[~missing_mask])
    assert compute_rmse(filled["signal"], truth) < 1.1 * compute_rmse(line, truth)


def test_radians_around_zero_are_circular():
    angles = np.angle(np.exp(1j * np.random.default_rng(0).normal(0, 0.3, 480).cumsum()))
    structures = unmiss.describe(pd.DataFrame({"phase": angles}, HOURS)).structures
    assert list_structure_columns(structures, "circular") == ["phase"]


def test_an_angle_wraps(tmp_path):
    period = 360
    turns = 0.1 * np.sin(np.arange(480) / 9) + np.random.default_rng(0).normal(0, 0.005, 480)
    truth, missing_mask = turns * period % period, generate_run_mask((480,), 3)
    table, imputer = pd.DataFrame({"heading": np.where(missing_mask, np.nan, truth)}, HOURS), Imputer(time="auto")
    filled = imputer.fit_transform(table)["heading"]
    errors = compute_angle_errors(filled, truth, period)[missing_mask]
    assert errors.max() < period / 20
    assert filled.between(0, period).all()
    assert imputer.quality_["error"][0] == pytest.approx(compute_rmse(errors, 0), rel=0.6)
    imputer.save(tmp_path / "model")
    cells = unmiss.load(tmp_path / "model").uncertainty(table)
    assert np.mean(errors <= (cells["upper"] - cells["value"]).to_numpy()) > 0.75
    assert (cells["upper"] - cells["lower"]).median() < period / 10


def test_a_stated_period_applies_to_independent_rows():
    rng = np.random.default_rng(0)
    shifts = rng.uniform(-2, 2, 200)
    months = np.rint(shifts + 11) % 12 + 1
    table = pd.DataFrame({"shift": shifts, "peak": np.where(np.arange(200) % 5 == 0, np.nan, months)})
    filled = Imputer(circular={"peak": 12}).fit_transform(table)["peak"]
    assert set(filled) <= {10, 11, 12, 1, 2}
    assert compute_angle_errors(filled, months, 12).max() <= 1


@pytest.mark.parametrize(
    "values",
    [
        180 + 175 * np.sin(np.arange(480) / 9),
        np.random.default_rng(0).uniform(0, 360, 480),
        np.where(np.arange(480) % 40 < 20, 0, 350),
        np.arange(480) % 24,
    ],
)
def test_a_range_alone_is_not_circular(values):
    assert "circular" not in set(unmiss.describe(pd.DataFrame({"x": values}, HOURS)).structures["kind"])


@pytest.mark.parametrize(
    ("circular", "message"),
    [
        ({"x": 0}, "period of 'x' must be a number above 0"),
        ({"x": 10}, "exceeds its circular period 10"),
        ({"label": 360}, "not numeric"),
        ({"z": 360}, "Unknown column 'z'"),
        (["x"], 'circular must be "auto"'),
    ],
)
def test_an_invalid_circular_setting_is_named(circular, message):
    with pytest.raises(InputError, match=message):
        unmiss.fill(pd.DataFrame({"x": np.linspace(0, 50, 20), "label": ["a", "b"] * 10}), circular=circular)


@pytest.mark.parametrize("past_only", [False, True])
def test_night_stays_dark(past_only):
    daylight = np.maximum(np.sin((HOURS.hour.to_numpy() - 6) * np.pi / 12).round(6), 0)
    truth, missing_mask = (
        daylight * np.random.default_rng(0).uniform(600, 1200, 20).repeat(24),
        generate_run_mask((480,), 10),
    )
    filled = unmiss.fill(pd.DataFrame({"solar": np.where(missing_mask, np.nan, truth)}, HOURS), past_only=past_only)
    tested_mask = missing_mask & (np.arange(480) >= 200 * past_only)
    assert set(filled["solar"][tested_mask & (daylight == 0)]) == {0}
    assert filled["solar"][tested_mask & (daylight > 0.5)].min() > 200


@pytest.mark.parametrize("reset_rows", [range(0, 480, 24), [0, 97, 180, 333, 402]])
def test_a_counter_rises_between_its_resets(reset_rows):
    cycles = np.isin(np.arange(480), reset_rows).cumsum()
    truth = pd.Series(np.random.default_rng(0).uniform(4.5, 5.5, 480)).groupby(cycles).cumsum()
    missing_mask = generate_run_mask((480,), 3)
    missing_mask[[94, 95, 96, 97, 98, 178, 179, 180, 181]] = True
    filled = unmiss.fill(pd.DataFrame({"time": HOURS, "energy": truth.mask(missing_mask)}))["energy"]
    assert filled.groupby(cycles).diff().min() >= 0
    assert (filled - truth).abs().max() < 5


def test_a_stuck_sensor_is_named_and_predicts_nothing():
    rng = np.random.default_rng(0)
    truth = pd.DataFrame(rng.normal(size=(480, 1)).cumsum(axis=0) + rng.normal(0, [0.02, 0.02, 0.3], (480, 3)), HOURS)
    table = truth.set_axis(list("abc"), axis=1)
    table.iloc[200:300, 1] = table.iloc[200, 1]
    table.iloc[220:280, 0] = table.iloc[250, 1] = np.nan
    description = unmiss.describe(table)
    assert description.stuck.to_dict("records") == [{"column": "b", "n_rows": 99, "first_row": 201}]
    assert list_structure_columns(description.structures, "stuck") == ["b"]
    assert "b seems stuck" in str(description)
    filled = unmiss.fill(table)
    assert compute_rmse(filled["a"][220:280], truth[0][220:280]) < 0.5
    assert filled["b"].iloc[200:300].nunique() == 1


def test_a_dry_spell_and_a_level_that_lasts_are_not_stuck():
    rng = np.random.default_rng(0)
    rain = np.maximum(np.convolve(rng.normal(size=480), np.ones(4), "same"), 0) * (np.arange(480) < 300)
    assert unmiss.describe(pd.DataFrame({"rain": rain, "rate": rng.random(32).repeat(15)}, HOURS)).stuck.empty

"""Under `past_only`, no later row changes a fill."""

import numpy as np
import pandas as pd
import pytest
from samples import compute_rmse, generate_run_mask, generate_sensor_network, panel

import unmiss
from unmiss import Imputer, InputError


@pytest.fixture(scope="module")
def network():
    truth = generate_sensor_network(200, 4)
    table, imputer = truth.mask(generate_run_mask(truth.shape, 2)), Imputer(past_only=True)
    return truth, table, imputer, imputer.fit_transform(table)


def test_fills_beat_the_last_value_and_state_their_error(network):
    truth, table, imputer, filled = network
    assert compute_rmse(filled[50:], truth[50:]) < 0.7 * compute_rmse(table.ffill()[50:], truth[50:])
    errors = (filled - truth).to_numpy()[table.isna()]
    assert imputer.quality_["error"].mean() == pytest.approx(compute_rmse(errors, 0), rel=0.4)
    cells = imputer.uncertainty(table)
    assert np.mean(np.abs(errors) <= cells["upper"] - cells["value"]) > 0.8


def test_later_rows_may_change_or_be_absent(network):
    _, table, _, filled = network
    changed = table.copy()
    changed.iloc[130:] = -30 * changed.iloc[130:].to_numpy()[::-1]
    changed.iloc[135:, 0] = np.nan
    for other in changed, table[:130]:
        pd.testing.assert_frame_equal(unmiss.fill(other, past_only=True)[:130], filled[:130], rtol=1e-10)


def test_a_long_table_uses_the_other_groups_up_to_the_same_time():
    truth = generate_sensor_network(160, 4)
    wide = truth.mask(generate_run_mask(truth.shape, 2))
    table = wide.reset_index().melt("time", var_name="sensor")
    filled = unmiss.fill(table, group="sensor", time="time", past_only=True)
    is_early = table["time"] < truth.index[120]
    pd.testing.assert_frame_equal(
        unmiss.fill(table[is_early], group="sensor", time="time", past_only=True), filled[is_early]
    )
    values = filled.pivot(index="time", columns="sensor", values="value")
    assert compute_rmse(values[80:], truth[80:]) < 0.7 * compute_rmse(wide.ffill()[80:], truth[80:])


def test_labels_traits_and_rounding_ignore_later_rows():
    table = panel(12, 10)[1]
    table["pulse"] = table["pulse"].round()
    is_early = table["day"] <= table["day"].median()
    changed = table.assign(
        pulse=table["pulse"].where(is_early, table["pulse"] - 70.5),
        sex=table["sex"].where(is_early, "unknown"),
        ward=table["ward"].where(is_early, "new"),
    )
    first, second = (unmiss.fill(item, group="patient_id", time="day", past_only=True) for item in (table, changed))
    pd.testing.assert_frame_equal(first[is_early], second[is_early])
    assert first[~is_early].notna().all(axis=None)


def test_a_cell_without_a_past_is_left_and_rows_without_a_time_keep_their_order():
    imputer = Imputer(past_only=True)
    filled = imputer.fit_transform(pd.DataFrame({"level": [None, None, 2.5, None, 90.5]}))
    np.testing.assert_array_equal(filled["level"], [np.nan, np.nan, 2.5, 2.5, 90.5])
    assert imputer.quality_["action"][0] == "filled; 2 left: before any observed value"


def test_a_saved_model_serves_a_short_later_batch(network, tmp_path):
    network[2].save(tmp_path / "model")
    truth = generate_sensor_network(30, 4, seed=1).shift(200, freq="h")
    table = truth.copy()
    table.iloc[3::2, 2] = np.nan
    imputer = unmiss.load(tmp_path / "model")
    assert compute_rmse(imputer.transform(table), truth) < 0.6 * compute_rmse(table.ffill(), truth)
    assert imputer.transform(table[:1] * np.nan).notna().all(axis=None)


@pytest.mark.parametrize(
    ("imputer", "message"),
    [
        (Imputer(past_only="yes"), "must be True or False"),
        (Imputer(past_only=True, encode=True), "encode=True fills every gap"),
        (Imputer(past_only=True, derived={"s1": "s0 + 1"}), "cannot be combined with derived"),
        (unmiss.baselines.InterpolateImputer(past_only=True), "needs the default method"),
    ],
)
def test_conflicting_settings_are_named(network, imputer, message):
    with pytest.raises(InputError, match=message):
        imputer.fit(network[1])

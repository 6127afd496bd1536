"""Links survive missing keys, shuffled rows, integer codes and unknown names, and a measurement is no key."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import unmiss
from unmiss.structure.base import DetectionOptions
from unmiss.structure.detect import detect_structures
from unmiss.table.cells import Cells
from unmiss.table.panel_spec import PanelSpec
from unmiss.table.settings import ColumnSettings

SCHEDULE = np.array([0, 1, 2, 4, 6, 9, 12, 18, 24, 36], float)
PANEL_SPEC = PanelSpec([0], [1], ["group", "time"], completes_keys=True)


def make_panel(group_count=60):
    """Return random walks, with a group in `v0` and an uneven shared schedule in `v1`."""
    rng = np.random.default_rng(1)
    values = rng.normal(0, 2, (group_count, 1)) + rng.normal(0, 0.5, (group_count, len(SCHEDULE))).cumsum(axis=1)
    groups = np.repeat(rng.permutation(group_count) + 1.0, len(SCHEDULE))
    return pd.DataFrame({"v0": groups, "v1": np.tile(SCHEDULE, group_count), "v2": values.ravel()})


def remove_cells(table, fraction=0.1):
    return table.mask(np.random.default_rng(2).random(table.shape) < fraction)


def shuffle_rows(table):
    return table.sample(frac=1, random_state=0).reset_index(drop=True)


def detect_links(table, purpose="prediction"):
    options = DetectionOptions(ColumnSettings(group="auto", time="auto"), searches=["panel"], purpose=purpose)
    links = (detect_structures(table, options).schema.panel_spec or PanelSpec([], [], [])).to_dict()
    return links["group"], links["time"]


def compute_keys(table, panel_spec=PANEL_SPEC):
    return panel_spec.compute_keys([Cells.from_array(table[name].to_numpy()) for name in ("v0", "v1")], len(table))


ROW_ORDERS = {
    "by_group": lambda table: table,
    "descending": lambda table: table[::-1].reset_index(drop=True),
    "by_time": lambda table: table.sort_values(["v1", "v0"], ignore_index=True),
    "shuffled": shuffle_rows,
}


@pytest.mark.parametrize("row_order", ROW_ORDERS)
@pytest.mark.parametrize("fraction", [0.02, 0.1, 0.25])
def test_links_are_detected_with_missing_keys_and_unknown_names(row_order, fraction):
    assert detect_links(remove_cells(ROW_ORDERS[row_order](make_panel()), fraction)) == ("v0", "v1")


@pytest.mark.parametrize("row_order", ["by_group", "descending", "by_time"])
def test_row_order_completes_keys(row_order):
    truth = ROW_ORDERS[row_order](make_panel())
    table = remove_cells(truth)
    (codes, times), (expected_codes, expected_times) = compute_keys(table), compute_keys(truth)
    has_group, has_time = codes <= expected_codes.max(), ~np.isnan(times)
    assert np.array_equal(codes[has_group], expected_codes[has_group])
    assert has_group[table["v0"].isna()].mean() > 0.7
    assert has_time[table["v1"].isna()].mean() > 0.7
    assert (times == expected_times)[table["v1"].isna() & has_time].mean() > 0.95


def test_unused_slot_completes_a_key_in_shuffled_rows():
    truth = shuffle_rows(make_panel())
    table = truth.copy()
    table.loc[3, "v0"] = table.loc[200, "v1"] = np.nan
    np.testing.assert_array_equal(compute_keys(table), compute_keys(truth))


def test_ambiguous_keys_stay_missing():
    table = shuffle_rows(make_panel())
    rows = table.index[table["v0"] == 1][:2]
    table.loc[rows, "v1"] = np.nan
    assert np.isnan(compute_keys(table)[1][rows]).all()


def test_released_models_do_not_complete_keys():
    table = remove_cells(make_panel())
    codes, times = compute_keys(table, replace(PANEL_SPEC, completes_keys=False))
    assert np.array_equal(np.isnan(times), table["v1"].isna())
    assert len(np.unique(codes)) == table["v0"].nunique() + table["v0"].isna().sum()


@pytest.mark.parametrize("row_count", [1, 2, 12])
@pytest.mark.parametrize("columns", [["v0"], ["v1"], ["v0", "v1"]])
def test_completion_accepts_an_empty_key_column(row_count, columns):
    table = make_panel()[:row_count].assign(**dict.fromkeys(columns, np.nan))
    assert [len(keys) for keys in compute_keys(table)] == [row_count, row_count]


def test_detected_keys_are_filled():
    truth = make_panel()
    truth["v0"] = [f"unit {code:.0f}" for code in truth["v0"]]
    table, imputer = remove_cells(truth), unmiss.Imputer(group="auto", time="auto", n_jobs=1)
    filled = imputer.fit_transform(table)
    assert (imputer.links_["group"], imputer.links_["time"]) == ("v0", "v1")
    assert filled.notna().all(axis=None)
    assert (filled["v0"] == truth["v0"])[table["v0"].isna()].mean() > 0.85


def test_stated_keys_are_left():
    table = remove_cells(make_panel())
    filled = unmiss.fill(table, group="v0", time="v1", n_jobs=1)
    pd.testing.assert_frame_equal(filled[["v0", "v1"]], table[["v0", "v1"]])


@pytest.mark.parametrize("purpose", ["prediction", "inference"])
@pytest.mark.parametrize("cluster_count", [20, 70])
def test_shuffled_integer_codes_are_clusters(purpose, cluster_count):
    rng = np.random.default_rng(3)
    codes = rng.integers(cluster_count, size=900)
    table = pd.DataFrame({"v0": codes + 100, "v1": rng.normal(size=cluster_count)[codes] + rng.normal(size=900)})
    assert detect_links(remove_cells(table), purpose) == ("v0", None)


@pytest.mark.parametrize("purpose", ["prediction", "inference"])
def test_measurements_are_no_keys(purpose):
    rng = np.random.default_rng(4)
    age, hours = rng.integers(18, 80, 900), rng.normal(40, 9, 900).round()
    table = pd.DataFrame({"age": age, "age_squared": age**2, "hours": hours, "pay": hours * rng.normal(20, 1, 900)})
    assert detect_links(remove_cells(table), purpose) == (None, None)


def test_growing_measurement_is_not_the_time():
    table = make_panel()
    weights = np.random.default_rng(5).integers(5, 40, (60, len(SCHEDULE))).cumsum(axis=1).ravel()
    table = table.assign(v2=weights, v3=np.where(table["v0"] % 2, "odd", "even"))
    assert detect_links(remove_cells(table[["v2", "v0", "v1", "v3"]])) == ("v0", "v1")

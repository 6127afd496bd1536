"""Absent rows are counted, and `add_rows` inserts them in the table's own format."""

import numpy as np
import pandas as pd
import pytest
from samples import compute_rmse, to_library, to_pandas

import unmiss
from unmiss import InputError
from unmiss.baselines import InterpolateImputer

HOURS = pd.date_range("2023-12-29", periods=120, freq="h")
MONTHS = pd.period_range("1990-01", periods=120, freq="M")
OFFICE_HOURS = pd.date_range("2024-01-01 09:00", periods=120, freq="bh")
ABSENT_ROWS = [5, 6, 23, 24, *range(68, 76)]


def create_table(**columns):
    table = pd.DataFrame(columns)
    return table.assign(level=np.random.default_rng(0).normal(size=len(table)).cumsum())


def insert_rows(table, add_rows=True):
    """The interpolation baseline shares the insertion with the default method, and is faster."""
    return InterpolateImputer(add_rows=add_rows).fit_transform(table)


@pytest.mark.parametrize(
    "time_columns",
    [
        {"time": HOURS},
        {"time": HOURS[::-1]},
        {"time": HOURS.strftime("%Y-%m-%dT%H:%M:%S+05:30")},
        {"time": pd.date_range("2024-03-08", periods=120, freq="D", tz="Europe/Berlin")},
        {"time": pd.date_range("2024-03-30", periods=120, freq="h", tz="Europe/Berlin")},
        {"time": pd.date_range("2024-03-30", periods=120, freq="h", tz="Europe/Berlin").tz_localize(None)},
        {"time": pd.date_range("2024-01-01", periods=120, freq="B")},
        {"time": OFFICE_HOURS},
        {"time": pd.date_range("2000-01-31", periods=120, freq="ME")},
        {"month": MONTHS.strftime("%b %Y")},
        {"month": MONTHS},
        {"period": MONTHS.strftime("%Y%m").astype(int)},
        {"year": MONTHS.year, "month": MONTHS.month},
        {"Year": HOURS.year, "DoY": HOURS.day_of_year, "Hour": HOURS.hour + 0.5},
        {"date": HOURS.date, "time": HOURS.time},
        {"date": HOURS.normalize(), "hour": HOURS.hour + 1},
        {"t": np.arange(120) / 10},
    ],
)
def test_absent_times_are_counted_and_restored(time_columns):
    expected = create_table(**time_columns)
    table = expected.drop(index=ABSENT_ROWS)
    assert unmiss.describe(table).n_absent_rows == len(ABSENT_ROWS)
    filled = insert_rows(table)
    pd.testing.assert_frame_equal(filled[list(time_columns)], expected[list(time_columns)])
    assert np.flatnonzero(filled["row_was_added"]).tolist() == ABSENT_ROWS
    assert filled["level"].drop(index=ABSENT_ROWS).equals(table["level"])


@pytest.mark.parametrize("library", ["polars", "pyarrow", "index"])
@pytest.mark.parametrize("sort_names", [["site", "time"], ["time", "site"]])
def test_each_group_gets_its_rows_and_the_cells_that_its_keys_determine(library, sort_names):
    times = HOURS[:60].append(HOURS[10:70])
    expected = create_table(site=np.repeat(["a", "b"], 60), time=times, hour=times.hour, height=np.repeat([2.5, 9], 60))
    expected = expected.sort_values(sort_names, ignore_index=True)
    table = expected.drop(index=[5, 6, 23, 24, 80, 81])
    filled = insert_rows(
        table.set_index(sort_names) if library == "index" else to_library(table.reset_index(drop=True), library)
    )
    filled = filled.reset_index() if library == "index" else to_pandas(filled)
    names = ["site", "time", "hour", "height"]
    pd.testing.assert_frame_equal(filled[names], expected[names], check_dtype=False)


def test_a_schedule_of_visits_is_completed_without_other_times():
    expected = create_table(patient_id=np.arange(20).repeat(4), week=np.tile([0, 1, 2, 8], 20))
    filled = insert_rows(expected.drop(index=[2, 3, 9, 44]))
    pd.testing.assert_frame_equal(filled[["patient_id", "week"]], expected[["patient_id", "week"]])


def test_a_slower_sensor_lacks_no_rows():
    table = create_table(site=np.repeat(["a", "b"], [120, 40]), time=HOURS.append(HOURS[::3]))
    assert unmiss.describe(table).n_absent_rows == 0


def test_a_step_upsamples_numbers_and_labels():
    table = create_table(time=HOURS, state=np.repeat(["on", "off", "on"], 40))
    filled = unmiss.fill(table, add_rows="15min")
    line = table.set_index("time")["level"].asfreq("15min").interpolate()
    assert filled["time"].tolist() == line.index.tolist()
    assert compute_rmse(filled["level"], line) < 0.3
    assert filled["state"][:150].eq("on").all()


def test_a_saved_model_adds_rows_to_a_short_batch_by_its_own_grid(tmp_path):
    table = create_table(time=pd.date_range("2024-01-01", periods=120, freq="B"))
    unmiss.Imputer(add_rows=True).fit(table).save(tmp_path / "model")
    imputer = unmiss.load(tmp_path / "model")
    filled = imputer.transform(table.iloc[[3, 6]])
    assert filled["time"].tolist() == table["time"][3:7].tolist()
    assert imputer.uncertainty(table.iloc[[3, 6]])["row"].tolist() == [1, 2]
    assert imputer.get_feature_names_out().tolist() == list(filled)


def test_a_table_that_is_sampled_or_batched_is_counted_whole():
    table = to_library(
        create_table(time=pd.date_range("2020", periods=21_000, freq="h")).drop(index=range(50, 187)), "polars"
    )
    assert unmiss.describe(table.iter_slices(5_000)).to_dict()["n_absent_rows"] == 137


def test_a_verbose_fill_counts_absent_rows_and_extrapolated_fills(capsys):
    table = create_table(time=HOURS).drop(index=ABSENT_ROWS)
    table.loc[[0, 1, 2, 119], "level"] = np.nan
    unmiss.fill(table, verbose=True)
    summary = capsys.readouterr().err
    assert "12 rows at steps of 1 hour in time are absent" in summary
    assert "before a series begins, which are extrapolated: 3" in summary
    assert "after a series ends, which are extrapolated: 1" in summary


EVENT_TIMES = HOURS[0] + pd.to_timedelta(np.random.default_rng(0).exponential(600, 120).cumsum().round(), unit="s")


@pytest.mark.parametrize(
    ("columns", "add_rows", "message"),
    [
        ({"time": EVENT_TIMES}, True, "irregular"),
        ({"time": EVENT_TIMES}, "5min", "not multiples of it"),
        ({"time": HOURS}, "1ms", "over 100 times as many"),
        ({"time": HOURS}, "5 parsecs", "must be True or a positive step"),
        ({"time": HOURS}, 2, "needs a unit"),
        ({"year": np.arange(1900, 2020)}, "1h", "must be a number"),
        ({"year": np.arange(1900, 2020)}, 0.5, "too coarse"),
        ({"time": HOURS, "row_was_added": True}, True, "already has"),
        ({"label": ["a", "b", "b"] * 9}, True, "needs a time"),
    ],
)
def test_impossible_insertions_are_refused_with_their_cause(columns, add_rows, message):
    with pytest.raises(InputError, match=message):
        unmiss.fill(create_table(**columns), add_rows=add_rows)


def test_events_have_no_absent_rows():
    assert unmiss.describe(create_table(time=EVENT_TIMES)).n_absent_rows is None

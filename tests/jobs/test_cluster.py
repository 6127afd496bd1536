"""Tables beyond memory and beyond one machine. The cluster is real: worker processes on the loopback interface."""

import os
import pickle
import socket
import sys
from pathlib import Path

import dask.dataframe as dd
import joblib
import numpy as np
import polars as pl
import psutil
import pytest
from commands import n_filled, run
from distributed import Client, LocalCluster
from pandas.testing import assert_frame_equal
from polars.testing import assert_frame_equal as assert_polars_equal
from samples import survey, with_gaps

import unmiss
from unmiss import cluster as clusters
from unmiss.example import example_table
from unmiss.files import ReadOptions, streaming
from unmiss.files.formats.arrow import source as parquet
from unmiss.files.formats.delimited import source as delimited
from unmiss.impute.dask_frames import DaskTable
from unmiss.jobs.directories import fill_directory
from unmiss.jobs.fitting import FitOptions
from unmiss.jobs.inputs import Request
from unmiss.table import sampling

HERE = {"scheduler": "sync"}


@pytest.fixture(scope="module")
def client():
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**settings, silence_logs=50) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def small_samples(monkeypatch):
    monkeypatch.setattr(sampling, "SAMPLE_ROWS", 400)


def sorted_table(rows=6_000):
    """Sorted by `x`. The last rows alone have a rare level, and a gap hides `y`, which is twice `x`."""
    x = np.sort(np.random.default_rng(0).normal(50, 10, rows)).round(2)
    place = np.where(x < 50, "low", "high").astype(object)
    place[-2:] = "rare"
    table = pl.DataFrame({"id": np.arange(rows), "x": x, "y": 2 * x, "place": place.tolist()})
    return table.with_columns(pl.when(pl.col("id") % 7 != 3).then("y"), pl.when(pl.col("id") % 11 != 5).then("place"))


def split(table, folder, names):
    size = -(-table.height // len(names))
    for name, part in zip(names, table.iter_slices(size), strict=True):
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        part.write_parquet(Path(folder, name))


def listed(folder):
    return sorted(str(path.relative_to(folder)) for path in Path(folder).rglob("*") if path.is_file())


def test_a_dask_frame_gets_the_local_result_though_a_worker_dies(client, tmp_path):
    table = with_gaps(survey(600))
    frame, mark = dd.from_pandas(table, npartitions=8), tmp_path / "died"

    def die_once(part):
        if 300 in part.index and not mark.exists():
            mark.touch()
            os._exit(1)
        return part

    with client.as_current():
        lazy = unmiss.Imputer().fit_transform(frame)
    filled = client.compute(lazy.map_partitions(die_once, meta=lazy._meta)).result()
    assert mark.exists()
    assert_frame_equal(filled, unmiss.Imputer().fit_transform(frame.compute(**HERE)))


def test_a_folder_gets_the_single_file_result_though_a_worker_is_killed(client):
    table, names = example_table(1_200), [f"part.{number}.parquet" for number in range(24)]
    table.write_parquet("whole.parquet")
    split(table, "in", names)
    client.wait_for_workers(2)
    victims = list(client.run(os.getpid).values())[:1]

    def kill(stage, done, total):
        if stage == "Filling rows" and done >= 200 and victims:
            psutil.Process(victims.pop()).kill()

    address = client.scheduler.address
    summary = fill_directory(Request("in", ReadOptions()), Path("out"), None, FitOptions(), address, kill).to_dict()
    assert not victims
    assert summary["columns"] == run("fill", "whole.parquet", "-o", "expected.parquet")["columns"]
    assert listed("out") == sorted(names)
    assert_polars_equal(pl.read_parquet([f"out/{name}" for name in names]), pl.read_parquet("expected.parquet"))

    run("fit", "in", "-o", "model")
    assert n_filled(run("fill", "in", "-o", "again", "--model", "model", "--scheduler", address)) == n_filled(summary)
    assert_polars_equal(pl.read_parquet("again"), pl.read_parquet("out"))


def test_compare_and_draws_on_a_cluster_equal_the_local_ones(client):
    table = with_gaps(survey(150))
    settings = {"methods": ["default", "mode"], "mechanisms": ["mcar"], "rates": [0.2], "repeats": 2}
    local = unmiss.compare(table, **settings), unmiss.multiply_impute(table, m=3)

    def tasks_run():
        return client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)

    before = tasks_run()
    with client.as_current(), joblib.parallel_config(backend="dask", client=client):
        comparison = unmiss.compare(table, **settings)
        between = tasks_run()
        draws = unmiss.multiply_impute(table, m=3)
    assert before < between < tasks_run()
    assert_frame_equal(*(result.runs.drop(columns="seconds") for result in (comparison, local[0])))
    for drawn, expected in zip(draws, local[1], strict=True):
        assert_frame_equal(drawn, expected)


@pytest.mark.parametrize("settings", [{}, {"add_indicator": True}, {"encode": True, "add_indicator": True}])
def test_every_partition_has_the_promised_columns_and_dtypes(settings):
    table = with_gaps(survey())
    imputer = unmiss.Imputer(**settings).fit(table)
    new = table[table.columns[::-1]].assign(size=table["size"].cat.set_categories(["L"]), team=np.nan)
    new["weight"] = new["weight"].astype(float).mask(new.index < 50)
    lazy = imputer.transform(dd.from_pandas(new, npartitions=4))
    for part in lazy.partitions:
        assert_frame_equal(part.compute(**HERE).iloc[:0], lazy._meta, check_index_type=False)
    assert_frame_equal(lazy.compute(**HERE), imputer.transform(new), check_categorical=False)


def test_transform_is_lazy_and_holds_the_model_once():
    table = with_gaps(survey())
    imputer = unmiss.Imputer().fit(table)
    frame = dd.from_pandas(table, npartitions=20)
    imputer.transform(frame.map_partitions(lambda part: 1 / 0, meta=frame._meta))
    size = len(pickle.dumps(imputer.fitted_))
    graph = imputer.transform(frame).optimize().__dask_graph__()
    assert sum(len(pickle.dumps(task)) > size / 2 for task in graph.values()) == 1


def test_the_sample_of_a_sorted_dask_frame_is_uniform_and_has_rare_levels(small_samples):
    table = sorted_table().to_pandas()
    uneven = dd.from_pandas(table, npartitions=1).repartition(divisions=[*range(0, 1_000, 50), 5_999])
    sample = DaskTable(uneven).sample_rows(1).rows
    assert 400 <= len(sample) <= 415
    assert (np.diff(sample["id"]) > 0).all()
    assert np.bincount(sample["id"] // 1_500).min() > 70
    assert (sample["x"].min(), sample["x"].max()) == (table["x"].min(), table["x"].max())
    assert "rare" in set(sample["place"])


@pytest.mark.parametrize("source", ["in.csv", "in.parquet", "in"])
def test_a_sorted_file_is_streamed_right(source, small_samples, monkeypatch):
    monkeypatch.setattr(streaming, "LARGE_BYTES", 1_000)
    monkeypatch.setattr(delimited, "BLOCK", 30_000)
    monkeypatch.setattr(parquet, "CHUNK_CELLS", 5_000)
    table, suffix = sorted_table(), Path(source).suffix
    table.write_csv("in.csv")
    table.write_parquet("in.parquet")
    split(table, "in", ["a.parquet", "b.parquet", "c.parquet"])
    summary = run("fill", source, "-o", f"direct{suffix}", "--independent")
    run("fit", source, "-o", "model")
    run("fill", source, "--model", "model", "-o", f"applied{suffix}")
    load = pl.read_csv if suffix == ".csv" else pl.read_parquet
    filled = load(f"direct{suffix}")

    assert "fitted on a sample of 4" in summary["notes"][-1]
    assert n_filled(summary) == {name: table[name].null_count() for name in ("y", "place")}
    assert_polars_equal(load(f"applied{suffix}"), filled)
    assert_polars_equal(table.update(filled, include_nulls=True).update(table), filled)
    assert (filled["y"] - 2 * filled["x"]).abs().max() < 3
    assert ((filled["place"] == "low") == (filled["x"] < 50)).mean() > 0.99
    assert "rare" in unmiss.load("model").fitted_.schema.columns[3].labels


def test_subfolders_are_kept_and_predict():
    values = {"2020": 10.0, "2021": 50.0, "__HIVE_DEFAULT_PARTITION__": 90.0}
    for year, value in values.items():
        noise = np.random.default_rng(0).normal(size=100)
        table = pl.DataFrame({"noise": noise, "level": [None, value, value, value] * 25})
        split(table, f"run=1/in/year={year}", ["a.parquet", "b.parquet"])
    table.clear().write_parquet("run=1/in/year=2020/none.parquet")
    summary = run("fill", "run=1/in", "-o", "out")
    assert listed("out") == listed("run=1/in")
    assert n_filled(summary) == {"level": 75}
    assert [column["column"] for column in summary["columns"]] == ["noise", "level", "year"]
    assert pl.read_parquet("out/year=2020/none.parquet").shape == (0, 2)
    for year in ("2020", "2021"):
        part = pl.read_parquet(f"out/year={year}/a.parquet", hive_partitioning=False)
        assert part.columns == ["noise", "level"]
        assert (part["level"] == values[year]).all()


def test_a_folder_is_written_whole_or_not_at_all():
    split(pl.DataFrame({"a": [1.5, None] * 20, "b": [1, 2] * 20}), "in", ["1.parquet", "2.parquet"])
    Path("out").mkdir()
    Path("out/old.parquet").touch()
    assert "not an empty folder" in run("fill", "in", "-o", "out", status=2)
    assert "part of the input" in run("fill", "in", "-o", "in/out", status=2)
    assert "overwrite the input" in run("fill", "in", "-o", "in", status=2)
    Path("out/old.parquet").unlink()

    def fail(stage, done, total):
        if stage == "Filling rows":
            raise KeyboardInterrupt

    for name in ("out", "new"):
        with pytest.raises(KeyboardInterrupt):
            fill_directory(Request("in", ReadOptions()), Path(name), None, FitOptions(), None, fail)
    assert sorted(os.listdir()) + os.listdir("out") == ["in", "out"]
    run("fill", "in", "-o", "out")
    assert sorted(os.listdir("out")) == listed("in")


def test_mistakes_with_a_scheduler_are_named(monkeypatch):
    monkeypatch.setattr(clusters, "CONNECT_SECONDS", 0.2)
    monkeypatch.setattr(clusters, "WORKER_SECONDS", 0.2)
    split(pl.DataFrame({"a": [1.5, None]}), "in", ["1.parquet"])
    Path("none").mkdir()

    def message(source, address):
        return run("fill", source, "-o", "out", "--scheduler", address, status=2)

    with LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as idle:
        assert "has no workers" in message("in", idle.scheduler_address)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        assert "Cannot reach a Dask scheduler" in message("in", address)
        assert "is not a folder" in message("in/1.parquet", address)
        assert "no Parquet files" in message("none", address)
        monkeypatch.setitem(sys.modules, "distributed", None)
        assert "needs Dask" in message("in", address)
    assert not Path("out").exists()

"""Parquet and Arrow files keep their schema and metadata: whole, streamed, as folders, and as draws."""

import datetime as dt
import struct
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather as feather
import pyarrow.parquet as pq
import pytest

from unmiss import InputError
from unmiss.files import ReadOptions, limits, read, stream
from unmiss.files.formats.arrow import source as parquet
from unmiss.files.formats.arrow.geometry import WkbType
from unmiss.jobs.directories import fill_directory
from unmiss.jobs.fitting import FitOptions
from unmiss.jobs.inputs import Request

NOON = dt.datetime(2024, 3, 1, 12)
PAIRS = {
    "tiny": (pa.int8(), 1, -3),
    "huge": (pa.uint64(), 2**63 + 1, 7),
    "single": (pa.float32(), 0.1, 2.5),
    "price": (pa.decimal128(7, 2), Decimal("1.10"), Decimal("-20.05")),
    "vast": (pa.decimal256(50, 3), Decimal("1" * 40 + ".125"), Decimal("2.000")),
    "india": (pa.timestamp("us", "+05:30"), NOON, dt.datetime(1999, 1, 1)),
    "nanos": (pa.timestamp("ns", "Europe/Paris"), 1_700_000_000_123_456_789, 5),
    "clock": (pa.time32("ms"), dt.time(1, 2, 3), dt.time(23)),
    "span": (pa.duration("s"), 103_772, 1),
    "text": (pa.string(), "é", "b"),
    "key": (pa.binary(2), b"ab", b"\0\1"),
    "flag": (pa.bool_(), True, False),
    "list": (pa.list_(pa.int16()), [1, None], []),
    "record": (pa.struct({"n": pa.int8()}), {"n": 1}, {"n": 2}),
}


def save(table, path, **settings):
    (pq.write_table if path.suffix == ".parquet" else feather.write_feather)(table, path, **settings)
    return path


def load(path):
    return pq.ParquetFile(path).read() if path.suffix == ".parquet" else feather.read_table(path)


def forward(frame):
    return frame.fill_null(strategy="forward")


def typed(gaps):
    columns = {name: pa.array([a, None if gaps else a, b] * 8, kind) for name, (kind, a, b) in PAIRS.items()}
    columns["map"] = pa.array([[("a", 1)]] * 24, pa.map_(pa.string(), pa.int8()))
    columns["visits"] = pa.array([[NOON]] * 24, pa.list_(pa.timestamp("us", "+05:30")))
    columns["tensor"] = pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(96.0).reshape(24, 2, 2))
    fields = [pa.field(name, own.type, name != "map", {"about": name}) for name, own in columns.items()]
    return pa.table(list(columns.values()), pa.schema(fields, {"owner": "lab"}))


@pytest.mark.parametrize("second", [".parquet", ".arrow"])
@pytest.mark.parametrize(("first", "streamed"), [(".parquet", False), (".parquet", True), (".arrow", False)])
def test_only_the_gaps_change(first, second, streamed, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "CHUNK_CELLS", 6 * typed(gaps=True).num_columns)
    source, out = save(typed(gaps=True), tmp_path / f"in{first}"), tmp_path / f"out{second}"
    stream(source).write(forward, out) if streamed else read(source).write(forward(read(source).frame), out)
    expected = load(save(load(save(typed(gaps=False), tmp_path / f"a{first}")), tmp_path / f"b{second}"))
    assert load(out).schema.equals(expected.schema, check_metadata=True)
    assert load(out).equals(expected)


def graded():
    grades = pd.CategoricalDtype(["low", "mid", "high", "unused"], ordered=True)
    columns = {
        "grade": pd.Categorical(["high", None, "low", "mid"] * 10, dtype=grades),
        "stars": pd.Categorical([5, None, 1, 3] * 10, [5, 4, 3, 1], ordered=True),
        "count": pd.array([1, None, 3, 4] * 10, "Int16"),
        "month": pd.PeriodIndex(["2020-01", None, "2021-06", "2020-01"] * 10, freq="M"),
    }
    return pd.DataFrame(columns, pd.Index(np.arange(40) * 3 + np.arange(40) % 2, name="key"))


def test_pandas_gets_its_feather_frame_back(tmp_path):
    document = read(path := save(pa.Table.from_pandas(graded()), tmp_path / "table.feather"))
    assert document.categorical == ["stars"]
    document.write(forward(document.frame), path)
    pd.testing.assert_frame_equal(pd.read_feather(path), graded().ffill())


@pytest.mark.parametrize("index", [graded().index, pd.RangeIndex(10, 90, 2), pd.Index([f"r{n}" for n in range(40)])])
@pytest.mark.parametrize("suffix", [".parquet", ".arrow"])
def test_streaming_keeps_the_index_and_levels(index, suffix, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "CHUNK_CELLS", 40)
    table = graded().set_axis(index)
    table.to_parquet(path := tmp_path / "in.parquet", row_group_size=12)
    opened = stream(path)
    assert opened.categorical == ["stars"]
    opened.write(lambda frame: forward(frame).fill_null(strategy="backward"), out := tmp_path / f"out{suffix}")
    filled = load(out).to_pandas()
    assert load(out).column_names == load(path).column_names
    pd.testing.assert_index_equal(filled.index, index)
    assert filled["grade"].dtype == table["grade"].dtype
    assert filled.notna().all().all()
    assert (filled["stars"].astype(int) == table["stars"].astype(float))[table["stars"].notna()].all()


@pytest.mark.parametrize("first", [".parquet", ".arrow"])
@pytest.mark.parametrize("second", [".parquet", ".arrow"])
def test_polars_gets_its_frame_back(first, second, tmp_path):
    table = pl.DataFrame(
        {
            "enum": pl.Series(["a", None, "c"], dtype=pl.Enum(["c", "b", "a"])),
            "category": pl.Series(["x", None, "y"], dtype=pl.Categorical),
            "text": ["longer than twelve bytes", None, "b"],
            "words": [["a"], None, []],
        }
    )
    (table.write_parquet if first == ".parquet" else table.write_ipc)(path := tmp_path / f"in{first}")
    read(path).write(forward(read(path).frame), out := tmp_path / f"out{second}")
    written = (pl.read_parquet if second == ".parquet" else pl.read_ipc)(out)
    assert (written.schema, written.rows()) == (table.schema, forward(table).rows())


@pytest.mark.parametrize(("unit", "value"), [("us", dt.datetime(9999, 12, 31)), ("ns", 1_700_000_000_123_456_789)])
def test_int96_keeps_far_dates_or_nanoseconds(unit, value, tmp_path):
    table = pa.table({"until": pa.array([value, None], pa.timestamp(unit))})
    path = save(table, tmp_path / "table.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    read(path).write(forward(read(path).frame), path)
    file = pq.ParquetFile(path, coerce_int96_timestamp_unit=unit)
    assert file.schema.column(0).physical_type == "INT96"
    assert file.read()["until"].equals(table["until"].take([0, 0]))


@pytest.mark.parametrize("suffix", [".parquet", ".arrow"])
def test_a_field_widens_only_for_a_late_batch_that_needs_it(suffix, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "CHUNK_CELLS", 6)
    kind = pa.dictionary(pa.int8(), pa.string())
    schema = pa.schema([pa.field("n", pa.int64(), False), ("level", kind), ("none", pa.null())])
    levels = pa.array(["a", "a", None, "a"]).dictionary_encode().cast(kind)
    path = save(pa.table([[1, 2, 3, 4], levels, pa.nulls(4)], schema), tmp_path / "in.parquet")

    def change(frame):
        late = frame.with_columns(pl.col("n").replace(4, None), pl.col("level").fill_null("new"), none=0.5)
        return late if frame["n"][0] == 3 else frame

    stream(path).write(change, out := tmp_path / f"out{suffix}")
    assert load(out).to_pydict() == {
        "n": [1, 2, 3, None],
        "level": ["a", "a", "new", "a"],
        "none": [None, None, 0.5, 0.5],
    }
    assert sorted(tmp_path.iterdir()) == [path, out]


def test_each_file_of_a_folder_keeps_its_metadata(tmp_path):
    table = graded()[["grade", "count"]].reset_index(drop=True)
    for year, part in (2020, table[:20]), (2021, table[20:]):
        (folder := tmp_path / "in" / f"year={year}").mkdir(parents=True)
        part.to_parquet(folder / "a.parquet")
    fill_directory(
        Request(str(tmp_path / "in"), ReadOptions()), tmp_path / "out", None, FitOptions(), None, lambda *_: None
    )
    before, after = (load(tmp_path / name / "year=2021" / "a.parquet") for name in ("in", "out"))
    assert after.schema.equals(before.schema, check_metadata=True)
    filled = after.to_pandas()
    assert (list(filled.index), filled["grade"].dtype) == (list(range(20, 40)), table["grade"].dtype)
    assert filled.notna().all().all()


@pytest.mark.parametrize("suffix", [".parquet", ".arrow"])
def test_draws_keep_the_types(suffix, tmp_path):
    document = read(save(typed(gaps=True), tmp_path / f"in{suffix}"))
    document.write_stacked([forward(document.frame)], out := tmp_path / f"out{suffix}")
    draws = load(out)
    assert draws.select([".imp", ".id"]).to_pydict() == {".imp": [0] * 24 + [1] * 24, ".id": [*range(1, 25)] * 2}
    expected = pa.concat_tables(load(save(typed(gaps), tmp_path / f"{gaps}{suffix}")) for gaps in (True, False))
    assert draws.drop_columns([".imp", ".id"]).equals(expected)
    assert draws.schema.metadata[b"owner"] == b"lab"


def test_what_lies_under_a_gap_is_never_followed(tmp_path):
    views = np.array([[1, ord("a"), 0, 0], [10**9, 0, 99, 10**9]], np.int32)
    text = pa.Array.from_buffers(pa.string_view(), 2, [pa.py_buffer(b"\1"), pa.py_buffer(views)])
    assert read(save(pa.table({"text": text}), tmp_path / "table.arrow")).frame["text"].to_list() == ["a", None]


def test_a_compressed_arrow_file_is_measured_unpacked(tmp_path, monkeypatch):
    path = save(pa.table({"a": np.zeros(200_000)}), tmp_path / "table.arrow", compression="zstd")
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 1 << 20)
    with pytest.raises(InputError, match="limit"):
        read(path)


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("store_schema", [False, True])
def test_logical_types_are_kept(is_streamed, store_schema, tmp_path, monkeypatch):
    points = pa.array([struct.pack("<BIdd", 1, 1, row, 0) for row in range(6)])
    geometry, geography = (
        WkbType(pa.binary(), metadata).wrap_array(points)
        for metadata in (b'{"crs":"EPSG:3857"}', b'{"crs":"OGC:CRS84","edges":"spherical"}')
    )
    columns = {"x": [1.0, None] * 3, "a": geometry, "b": geography, "c": pa.array(range(6), pa.time32("ms"))}
    source, output = tmp_path / "in.parquet", tmp_path / "out.parquet"
    pq.write_table(pa.table(columns), source, store_schema=store_schema, write_time_adjusted_to_utc=True)
    monkeypatch.setattr(parquet, "CHUNK_CELLS", 8)
    if is_streamed:
        stream(source).write(lambda frame: frame.with_columns(pl.col("x").fill_null(2)), output)
    else:
        document = read(source)
        document.write(document.frame.with_columns(pl.col("x").fill_null(2)), output)
    expected, actual = ([str(leaf.logical_type) for leaf in pq.ParquetFile(path).schema] for path in (source, output))
    assert actual == expected
    assert pq.read_table(output)["b"].to_pylist() == points.to_pylist()

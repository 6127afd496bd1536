"""Arrow streams and LazyFrames give the results of the tables that they contain, at every entry point."""

import multiprocessing

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import unmiss
from unmiss.baselines import KNNImputer, ModeImputer

ROW_COUNT = 80
rng = np.random.default_rng(0)
X = rng.normal(size=ROW_COUNT)
CLASSES = np.where(X > 0, "high", "low")
TABLE = pa.table(
    {
        "x": X,
        "y": pa.array(2 * X + rng.normal(size=ROW_COUNT), mask=rng.random(ROW_COUNT) < 0.2),
        "site": pa.array(rng.choice(["north", "south"], ROW_COUNT), mask=rng.random(ROW_COUNT) < 0.2),
    }
)


class SingleUseStream:
    """An object that has only the Arrow C stream interface."""

    def __init__(self, table):
        self._tables = [table]

    def __arrow_c_stream__(self, requested_schema=None):
        return self._tables.pop().__arrow_c_stream__(requested_schema)


def create_single_use_lazy_frame(table):
    frames = [pl.DataFrame(table)]
    return pl.defer(frames.pop, schema=frames[0].schema)


STREAM_FACTORIES = {
    "reader": lambda table: table.to_reader(max_chunksize=30),
    "batch": lambda table: table.to_batches()[0],
    "duckdb": lambda table: duckdb.connect().from_arrow(table),
    "protocol": SingleUseStream,
    "lazy": create_single_use_lazy_frame,
}
ENTRY_POINTS = {
    "fill": lambda table: unmiss.fill(table=table),
    "fit": lambda table: unmiss.Imputer().fit(table).transform(TABLE),
    "transform": lambda table: KNNImputer().fit(TABLE).transform(table),
    "uncertainty": lambda table: unmiss.Imputer().fit(TABLE).uncertainty(table),
    "describe": lambda table: unmiss.describe(table).columns,
    "ampute": lambda table: unmiss.ampute(table, random_state=0),
    "multiply_impute": lambda table: unmiss.multiply_impute(table, m=2)[1],
    "analyze": lambda table: unmiss.analyze(table, "y ~ x", m=2).table,
    "compare": lambda table: unmiss.compare(table, ["mode"], mechanisms="mcar", rates=0.2, repeats=1).runs[:1],
    "screen": lambda table: unmiss.GroupScreener(top=1).fit_transform(table, CLASSES),
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
def test_each_entry_point_evaluates_a_stream_once(entry_point):
    def get_rows(table):
        return pl.DataFrame(ENTRY_POINTS[entry_point](table)).drop("seconds", strict=False).rows()

    expected_rows = get_rows(TABLE)
    for kind in "reader", "lazy":
        assert get_rows(STREAM_FACTORIES[kind](TABLE)) == expected_rows


@pytest.mark.parametrize("kind", STREAM_FACTORIES)
def test_the_result_is_an_in_memory_table(kind):
    filled = KNNImputer().fit_transform(STREAM_FACTORIES[kind](TABLE))
    assert isinstance(filled, pl.DataFrame if kind == "lazy" else pa.Table)
    assert pl.DataFrame(filled).equals(pl.DataFrame(KNNImputer().fit_transform(TABLE)))


def test_duckdb_types_and_observed_values_are_unchanged():
    relation = duckdb.connect().sql(
        """SELECT md5(i::text)::uuid AS id, i::hugeint AS total, [i, 1] AS items, {'a': i} AS record,
        to_months(i::int) AS period, if(i % 7 = 0, NULL, i * 1.37)::decimal(9, 2) AS price,
        if(i % 5 = 0, NULL, ['s', 'l'][1 + i % 2])::enum('s', 'l') AS size,
        if(i % 9 = 0, NULL, DATE '2024-01-01' + i::int) AS day,
        if(i % 2 = 0, DATE 'infinity', DATE '2024-01-01') AS expiry FROM range(80) t(i)"""
    )
    original, filled = pa.table(relation), unmiss.fill(relation)
    assert filled.schema == original.schema
    for before, after in zip(original.columns, filled.columns, strict=True):
        assert after.null_count == 0
        assert after.filter(before.is_valid()).equals(before.drop_null())


def test_a_consumed_reader_is_an_error():
    reader = TABLE.to_reader()
    imputer = KNNImputer().fit(reader)
    with pytest.raises(unmiss.InputError, match="consumed only once"):
        imputer.transform(reader)


def test_a_target_may_be_a_stream():
    expected_ranking = unmiss.GroupScreener().fit(TABLE, CLASSES).ranking_
    for target in pa.table({"class": CLASSES}).to_reader(), pa.chunked_array([CLASSES]):
        assert unmiss.GroupScreener().fit(TABLE, target).ranking_ == expected_ranking


def fill_second_cell(kind):
    columns = {"x": [1, None, 3, 5]}
    table = pl.LazyFrame(columns) if kind == "lazy" else pa.table(columns).to_reader()
    return ModeImputer().fit_transform(table)["x"][1]


@pytest.mark.filterwarnings("ignore:.*fork")
def test_streams_work_in_a_forked_worker():
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    worker = context.Process(target=lambda: results.put([fill_second_cell(kind) for kind in ("lazy", "reader")]))
    worker.start()
    worker.join(30)
    worker.kill()
    assert worker.exitcode == 0
    assert results.get() == [3, pa.scalar(3)]

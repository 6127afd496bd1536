"""Dask frames: learn from a sample, and fill each partition on its worker."""

from itertools import accumulate, pairwise
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask.dataframe.utils import has_known_categories

from unmiss.cluster import held, map_tasks
from unmiss.errors import InputError
from unmiss.impute import panel_partitions
from unmiss.impute.fills import fill_frame
from unmiss.impute.fitted import Fitted
from unmiss.impute.partitioned import can_fill_separately, fits_in_memory, format_panel_problem
from unmiss.table.cells import to_key
from unmiss.table.column import Column
from unmiss.table.sampling import Reservoir, Sample, get_sample_size, merge_reservoirs
from unmiss.table.schema import Schema
from unmiss.table.table import apply_schema


class DaskTable:
    """A `PartitionedTable`. Each pass over the frame also counts its rows, so that `shape` needs none of its own."""

    partition_name = "partition"

    def __init__(self, frame: Any, seed: int = 0) -> None:
        self._frame, self._seed = frame, seed
        self._row_count: int | None = None
        self._partition_sizes: list[int] | None = None

    @property
    def shape(self) -> tuple[int, int]:
        row_count = sum(self.get_partition_sizes()) if self._row_count is None else self._row_count
        return row_count, len(self._frame.columns)

    def get_partition_sizes(self) -> list[int]:
        if self._partition_sizes is None:
            self._partition_sizes = list(map_tasks(len, zip(self._frame.to_delayed())))
        return self._partition_sizes

    def sample_rows(self, run_length: int) -> Sample:
        partitions, size = enumerate(self._frame.to_delayed()), get_sample_size(len(self._frame.columns))
        reservoir = next(map_tasks(_sample_partition, partitions, size, self._seed, run_length, merge=merge_reservoirs))
        self._row_count = reservoir.n_rows
        return reservoir.to_sample()

    def read_head(self) -> pd.DataFrame:
        return self._frame.head(panel_partitions.MARGIN_ROW_COUNT, npartitions=-1)

    def read_all(self) -> Sample:
        return Sample(self._frame.compute())

    def keeps_panel_intact(self, schema: Schema) -> bool:
        sizes, key_sets = zip(*map_tasks(_list_groups, zip(self._frame.to_delayed()), schema), strict=True)
        self._partition_sizes = list(sizes)
        return panel_partitions.are_disjoint(key_sets)


def fill_lazily(frame: Any, fitted: Fitted) -> Any:
    """Return the filled frame, with the same partitions. Nothing is computed unless a panel must be checked."""
    if not fitted.schema.has_names:
        raise InputError("This model was fitted on an array, so it returns arrays. Fit it on a frame to use Dask.")
    if fitted.time_grid:
        raise InputError(
            "This model was fitted with add_rows, which needs the whole table. Call compute() on it first."
        )
    empty_table = apply_schema(frame._meta, fitted.schema)
    meta = fill_frame(fitted, empty_table, thread_count=1)
    if not fitted.encode:
        for name, column in zip(empty_table.names, fitted.schema.columns, strict=True):
            meta[name] = _widen_dtype(meta[name], column)
    dtypes = {name: series.dtype for name, series in meta.items() if not _has_unknown_categories(series)}
    table = DaskTable(frame)
    if frame.npartitions == 1 or not _needs_all_rows(table, fitted):
        return frame.map_partitions(_fill_partition, held(fitted), dtypes, meta=meta, enforce_metadata=False)
    if not fits_in_memory(table):
        raise InputError(
            f"{format_panel_problem(table, fitted)} To fill each row by itself, pass group=None and time=None."
        )
    filled = dask.delayed(_fill_partition)(dask.delayed(pd.concat)(frame.to_delayed()), held(fitted), dtypes)
    offsets = accumulate(table.get_partition_sizes(), initial=0)
    partitions = [filled.iloc[start:stop] for start, stop in pairwise(offsets)]
    return dd.from_delayed(partitions, meta, frame.divisions, verify_meta=False)


def _needs_all_rows(table: DaskTable, fitted: Fitted) -> bool:
    if fitted.schema.panel_spec and not can_fill_separately(table, fitted):
        return True
    return fitted.prefers_all_rows and fits_in_memory(table)


def _sample_partition(index: int, partition: pd.DataFrame, size: int, seed: int, run_length: int) -> Reservoir:
    run_priorities = np.random.default_rng([seed, index]).random(-(-len(partition) // run_length))
    return Reservoir.from_rows(partition, run_priorities.repeat(run_length)[: len(partition)], size)


def _list_groups(partition: pd.DataFrame, schema: Schema) -> tuple[int, set[Any]]:
    return len(partition), set(panel_partitions.list_group_runs(apply_schema(partition, schema)))


def _fill_partition(partition: pd.DataFrame, fitted: Fitted, dtypes: dict[Any, Any]) -> pd.DataFrame:
    # Dask already runs a task on each of a worker's threads.
    filled = fill_frame(fitted, apply_schema(partition, fitted.schema), thread_count=1)
    for name, dtype in dtypes.items():
        if isinstance(dtype, pd.CategoricalDtype):
            filled[name] = filled[name].astype("category").cat.set_categories(dtype.categories, dtype.ordered)
        elif filled[name].dtype != dtype:
            filled[name] = filled[name].astype(dtype)
    return filled


def _has_unknown_categories(series: pd.Series) -> bool:
    return isinstance(series.dtype, pd.CategoricalDtype) and not has_known_categories(series)


def _widen_dtype(empty_series: pd.Series, column: Column) -> pd.Series:
    """Return the series in a dtype that can hold the fills of every partition."""
    if column.skip_reason or _has_unknown_categories(empty_series):
        return empty_series
    if isinstance(empty_series.dtype, pd.CategoricalDtype):
        categories = {to_key(category) for category in empty_series.cat.categories}
        return empty_series.cat.add_categories([label for label in column.labels if label not in categories])
    has_numeric_labels = bool(column.labels) and all(type(label) in (int, float) for label in column.labels)
    if empty_series.dtype.kind != "f" or column.kind in ("number", "whole") or has_numeric_labels:
        return empty_series
    # Readers give floats for a column that has no value.
    dtype = column.dtype
    return empty_series.astype(
        dtype.name if dtype and dtype.library == "pandas" and dtype.categories is None else object
    )

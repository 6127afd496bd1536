"""The adapter for polars frames. Both null and NaN are missing."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from unmiss.arrays import Array
from unmiss.table.cells import Cells
from unmiss.table.frames.base import Dtype, Edit, Frame

_INTEGER_DTYPES = {pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32, pl.UInt64}
_NUMERIC_DTYPES = {pl.Float32, pl.Float64, *_INTEGER_DTYPES}
_DTYPE_BY_NAME = {
    str(dtype): dtype for dtype in (*_NUMERIC_DTYPES, pl.Boolean, pl.String, pl.Categorical, pl.Date, pl.Time)
}
_MAX_PYTHON_FACTORIZE_ROWS = 2000  # Up to this length, Python factorizes strings faster than polars starts a query.


class PolarsFrame(Frame):
    def __init__(self, native: pl.DataFrame) -> None:
        self.native = native
        self.names = native.columns
        self.n_rows = native.height

    @cached_property
    def _series(self) -> list[pl.Series]:
        # Series methods select the series by name, and would interpret a name such as ^a$ as a regular expression.
        return [series.alias("") for series in self.native.get_columns()]

    def get_cells(self, column_index: int) -> Cells:
        return read_series(self._series[column_index])

    def get_dtype(self, column_index: int) -> Dtype:
        dtype = self._series[column_index].dtype
        if isinstance(dtype, pl.Datetime):
            return Dtype("polars", "Datetime", unit=dtype.time_unit, zone=dtype.time_zone)
        categories = dtype.categories.to_list() if isinstance(dtype, pl.Enum) else None
        return Dtype("polars", str(dtype.base_type()), categories)

    def apply_edits(
        self, edits: Mapping[int, Edit], column_indices: Sequence[int], extra_columns: Mapping[str, Array]
    ) -> pl.DataFrame:
        columns = {}
        for index in column_indices:
            series = self._series[index]
            columns[self.names[index]] = edit_series(series, edits[index]) if index in edits else series
        return pl.DataFrame(columns | dict(extra_columns))

    def mask_cells(self, mask: Array) -> pl.DataFrame:
        row_indices = pl.Series(np.arange(self.n_rows))
        columns = {}
        for name, series, column_mask in zip(self.names, self._series, mask.T, strict=True):
            if column_mask.any():
                series = series.gather(row_indices.set(pl.Series(column_mask), None))
            columns[name] = series
        return pl.DataFrame(columns)

    def gather_cells(self, row_indices: Array) -> pl.DataFrame:
        columns = zip(self.names, self._series, row_indices.T, strict=True)
        return pl.DataFrame(
            {name: series.gather(pl.Series(rows).set(pl.Series(rows < 0), None)) for name, series, rows in columns}
        )

    def take(self, rows: Array) -> pl.DataFrame:
        return self.native[rows]

    def concat(self, others: Sequence[Any]) -> pl.DataFrame:
        # Appending "" copies the strings. Until then, gathered strings reference the buffers of their whole batch.
        return pl.concat([self.native, *others], how="vertical_relaxed").with_columns(pl.col(pl.String) + "")

    def get_numeric_block(self) -> tuple[Array, Array]:
        column_indices = np.flatnonzero([type(dtype) in _NUMERIC_DTYPES for dtype in self.native.dtypes])
        if len(column_indices) == 0:
            return column_indices, np.empty((self.n_rows, 0))
        if len(column_indices) == len(self.names):
            return column_indices, self.native.to_numpy()
        return column_indices, self.select(list(column_indices)).to_numpy()


def read_series(series: pl.Series) -> Cells:
    """Convert a series of any dtype to `Cells`."""
    dtype = series.dtype
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        return replace(Cells.from_array(series.to_numpy()), time_zone=dtype.time_zone)
    if dtype.is_float() or isinstance(dtype, pl.Date | pl.Datetime | pl.Duration):
        return Cells.from_array(series.to_numpy())
    if len(series) <= _MAX_PYTHON_FACTORIZE_ROWS and isinstance(dtype, pl.String | pl.Categorical):
        return _factorize_in_python(series)
    missing_mask = series.is_null().to_numpy()
    if type(dtype) in _NUMERIC_DTYPES or dtype == pl.Boolean:
        placeholder = False if dtype == pl.Boolean else 0
        return Cells.from_array(series.fill_null(placeholder).to_numpy(), missing_mask)
    if dtype.is_nested() or dtype == pl.Object:
        return Cells("other", missing_mask, missing_mask)
    if not isinstance(dtype, pl.String | pl.Categorical | pl.Enum):
        return Cells.from_objects(series.to_list(), missing_mask)
    strings = series.cast(pl.String)
    labels = dtype.categories if isinstance(dtype, pl.Enum) else strings.drop_nulls().unique(maintain_order=True)
    codes = strings.cast(pl.Enum(labels)).to_physical().fill_null(0).to_numpy()
    return Cells(
        "label", codes, missing_mask, labels.to_list(), is_categorical=dtype != pl.String, is_ordered=dtype == pl.Enum
    )


def _factorize_in_python(series: pl.Series) -> Cells:
    strings = series.to_list()
    # None gets code -1, and the labels follow in order of first occurrence.
    code_by_label = {label: code for code, label in enumerate(dict.fromkeys([None, *strings]), start=-1)}
    codes = np.fromiter(map(code_by_label.__getitem__, strings), np.intp, len(strings))
    labels = list(code_by_label)[1:]
    return Cells("label", codes.clip(0), codes < 0, labels, is_categorical=series.dtype != pl.String)


def edit_series(series: pl.Series, edit: Edit) -> pl.Series:
    """Return a copy of `series` with `edit` applied. An Enum is extended with any new labels."""
    values = pl.Series(edit.values.tolist() if edit.values.dtype == object else edit.values)
    if edit.dtype is not None and not isinstance(series.dtype, pl.Enum):
        series = pl.Series(series.name, dtype=_to_polars_dtype(edit.dtype) or values.dtype).clear(len(series))
    dtype = series.dtype
    if isinstance(dtype, pl.Enum):
        dtype = pl.Enum(pl.concat([dtype.categories, values.cast(pl.String)]).unique(maintain_order=True))
        series = series.cast(pl.String).cast(dtype)
    if type(dtype) in _NUMERIC_DTYPES:
        return series.clone().scatter(edit.rows, values.cast(dtype))
    # Unlike `scatter`, `gather` supports every dtype, but it has the overhead of a query.
    source_indices = np.arange(len(series))
    source_indices[edit.rows] = len(series) + np.arange(len(values))
    return pl.concat([series, values.cast(dtype)]).gather(source_indices)


def _to_polars_dtype(dtype: Any) -> Any:
    """Return the polars dtype that a stored `Dtype` describes, or None if it cannot be reconstructed."""
    if dtype.library != "polars":
        return None
    if dtype.name == "Enum":
        return pl.Enum(dtype.categories)
    if dtype.name == "Datetime":
        return pl.Datetime(dtype.unit, dtype.zone)
    return _DTYPE_BY_NAME.get(dtype.name)

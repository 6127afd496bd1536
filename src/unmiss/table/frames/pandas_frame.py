"""The adapter for pandas frames, with NumPy, nullable or Arrow dtypes."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from unmiss.arrays import Array
from unmiss.table.cells import Cells, to_key
from unmiss.table.frames.base import Dtype, Edit, Frame
from unmiss.table.frames.numpy_frame import ArrayFrame


class PandasFrame(Frame):
    def __init__(self, native: pd.DataFrame) -> None:
        self.native = native
        self.names = native.columns.tolist()
        self.n_rows = len(native)
        self._dtypes = native.dtypes.tolist()

    @cached_property
    def _matrix(self) -> Array | None:
        """The frame as one array if it has a single numeric dtype, which is much faster than a Series per column."""
        dtypes = set(self._dtypes)
        if len(dtypes) == 1 and _is_numpy_number(dtypes.pop()):
            return self.native.to_numpy()
        return None

    @cached_property
    def _arrays(self) -> list[Any]:
        return [_extract_array(series) for _, series in self.native.items()]

    def get_cells(self, column_index: int) -> Cells:
        if self._matrix is not None:
            return Cells.from_array(np.ascontiguousarray(self._matrix[:, column_index]))
        array = self._arrays[column_index]
        dtype = self._dtypes[column_index]
        if isinstance(dtype, pd.SparseDtype):
            return Cells.from_array(array.to_dense())
        if isinstance(dtype, np.dtype) and dtype.kind in "iufmMb":
            return Cells.from_array(array)
        if isinstance(dtype, pd.CategoricalDtype):
            codes = np.maximum(array.codes, 0)
            labels = dtype.categories.tolist()
            return Cells("label", codes, array.codes < 0, labels, is_categorical=True, is_ordered=bool(dtype.ordered))
        missing_mask = np.asarray(pd.isna(array))
        if dtype.kind in "iufb":
            values = array.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0))
            return Cells.from_array(values, missing_mask)
        if isinstance(dtype, pd.DatetimeTZDtype):
            return replace(Cells.from_array(array.tz_convert(None).to_numpy()), time_zone=str(dtype.tz))
        if _is_arrow_timestamp(dtype):
            return replace(Cells.from_array(array.__arrow_array__().to_numpy()), time_zone=dtype.pyarrow_dtype.tz)
        try:
            codes, labels = pd.factorize(array)
        except TypeError, NotImplementedError:
            return Cells("other", missing_mask, missing_mask)
        return Cells("label", np.maximum(codes, 0), missing_mask, list(labels))

    def get_index_levels(self) -> list[tuple[Any, Cells]]:
        index = self.native.index
        if isinstance(index, pd.RangeIndex) and index.name is None:
            return []
        default_names = ["index"] if index.nlevels == 1 else [f"level_{level}" for level in range(index.nlevels)]
        level_frame = self._build_level_frame()
        return [
            (default_names[level] if name is None else name, level_frame.get_cells(level))
            for level, name in enumerate(index.names)
        ]

    def _build_level_frame(self) -> PandasFrame:
        """Return the levels of the index as columns. A period becomes the timestamp of its start."""
        levels = map(self.native.index.get_level_values, range(self.native.index.nlevels))
        columns = [values.to_timestamp() if isinstance(values, pd.PeriodIndex) else values for values in levels]
        return PandasFrame(pd.DataFrame(dict(enumerate(columns))))

    def rebuild_rows(self, source_rows: Mapping[int, Array], edits: Mapping[int, Edit]) -> pd.DataFrame:
        table, index = super().rebuild_rows(source_rows, edits), self.native.index
        table.attrs = self.native.attrs
        if -1 not in source_rows:
            return table
        level_edits = {-1 - key: edit for key, edit in edits.items() if key < 0}
        level_rows = {-1 - key: rows for key, rows in source_rows.items() if key < 0}
        levels = []
        for level, values in self._build_level_frame().rebuild_rows(level_rows, level_edits).items():
            dtype = index.get_level_values(level).dtype
            values = values.dt.to_period(dtype.freq) if isinstance(dtype, pd.PeriodDtype) else values
            levels.append(pd.Index(values).rename(index.names[level]))
        table.index = pd.MultiIndex.from_arrays(levels) if isinstance(index, pd.MultiIndex) else levels[0]
        return table

    def get_dtype(self, column_index: int) -> Dtype:
        dtype = self._dtypes[column_index]
        if isinstance(dtype, pd.CategoricalDtype):
            categories = [to_key(category) for category in dtype.categories]
            return Dtype("pandas", "category", categories, bool(dtype.ordered))
        if _is_numpy_number(dtype):
            return Dtype("pandas", f"{dtype.kind}{dtype.itemsize}")
        return Dtype("pandas", str(dtype))

    def apply_edits(
        self, edits: Mapping[int, Edit], column_indices: Sequence[int], extra_columns: Mapping[str, Array]
    ) -> pd.DataFrame:
        is_same_order = list(column_indices) == list(range(len(self.names)))
        names = self.native.columns.copy() if is_same_order else self.native.columns[list(column_indices)]
        if self._matrix is not None and not extra_columns and all(edit.dtype is None for edit in edits.values()):
            matrix = ArrayFrame(self._matrix).apply_edits(edits, column_indices, {})
            return self._attach_metadata(pd.DataFrame(matrix, copy=False), names)
        arrays = [
            _edit_array(self._arrays[index], edits[index]) if index in edits else self._arrays[index]
            for index in column_indices
        ]
        if extra_columns:
            arrays.extend(extra_columns.values())
            names = names.append(pd.Index(list(extra_columns)))
        return self._build_frame(arrays, names)

    def mask_cells(self, mask: Array) -> pd.DataFrame:
        arrays = [_mask_array(array, column_mask) for array, column_mask in zip(self._arrays, mask.T, strict=True)]
        return self._build_frame(arrays, self.native.columns)

    def gather_cells(self, row_indices: Array) -> pd.DataFrame:
        arrays = [_mask_array(array[rows], rows < 0) for array, rows in zip(self._arrays, row_indices.T, strict=True)]
        output_frame = PandasFrame(pd.DataFrame(index=pd.RangeIndex(len(row_indices))))
        return output_frame._build_frame(arrays, self.native.columns)

    def take(self, rows: Array) -> pd.DataFrame:
        return self.native.iloc[rows]

    def concat(self, others: Sequence[Any]) -> pd.DataFrame:
        table = pd.concat([self.native, *others])
        # pandas drops the categorical dtype if the categories of the frames differ.
        for index, dtype in enumerate(self._dtypes):
            if isinstance(dtype, pd.CategoricalDtype) and table.dtypes.iloc[index] != "category":
                table.isetitem(index, table.iloc[:, index].astype("category"))
        return table

    def select(self, column_indices: Sequence[int]) -> pd.DataFrame:
        return self.native.iloc[:, list(column_indices)].copy()

    def get_numeric_block(self) -> tuple[Array, Array]:
        if self._matrix is not None:
            return np.arange(len(self.names)), self._matrix
        column_indices = np.flatnonzero([_is_numpy_number(dtype) for dtype in self._dtypes])
        return column_indices, self.native.iloc[:, column_indices].to_numpy(float)

    def build_table(self, columns: Mapping[str, Any]) -> pd.DataFrame:
        return pd.DataFrame(dict(columns))

    def _build_frame(self, arrays: list[Any], names: pd.Index) -> pd.DataFrame:
        # pandas would infer a new dtype for an object array that is not wrapped in a Series.
        columns = [pd.Series(array, dtype=object) if array.dtype == object else array for array in arrays]
        frame = pd.DataFrame(dict(enumerate(columns)), index=pd.RangeIndex(self.n_rows))
        return self._attach_metadata(frame, names)

    def _attach_metadata(self, frame: pd.DataFrame, names: pd.Index) -> pd.DataFrame:
        """Give `frame` the column `names`, and the index and `attrs` of this table, in place."""
        frame.index = self.native.index
        frame.columns = names
        frame.attrs = self.native.attrs
        return frame


def _is_numpy_number(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "iuf"


def _is_arrow_timestamp(dtype: Any) -> bool:
    return isinstance(dtype, pd.ArrowDtype) and str(dtype).startswith("timestamp")


def _extract_array(series: pd.Series) -> Any:
    """Return the NumPy array or extension array that backs `series`."""
    return series.to_numpy() if isinstance(series.dtype, np.dtype) else series.array


def _mask_array(array: Any, mask: Array) -> Any:
    """Return `array` with missing values where `mask` is true. NumPy integers and booleans become nullable."""
    if not mask.any():
        return array
    if isinstance(array.dtype, pd.SparseDtype):
        return pd.arrays.SparseArray(np.where(mask, np.nan, array.to_dense()), fill_value=array.fill_value)
    needs_nullable_dtype = isinstance(array, np.ndarray) and array.dtype.kind in "iub"
    result = pd.array(array) if needs_nullable_dtype else array.copy()
    result[mask] = None
    return result


def _edit_array(array: Any, edit: Edit) -> Any:
    if edit.dtype is not None and not isinstance(array, pd.Categorical):
        return _rebuild_array(len(array), edit, edit.dtype)
    if isinstance(array.dtype, pd.SparseDtype):
        return pd.array(_edit_array(array.to_dense(), edit), dtype=array.dtype)
    values: Any = edit.values
    if isinstance(array, pd.Categorical):
        categories = set(array.categories)
        array = array.add_categories([value for value in dict.fromkeys(values.tolist()) if value not in categories])
    elif isinstance(array.dtype, pd.DatetimeTZDtype):
        values = pd.DatetimeIndex(values, tz="UTC").as_unit(array.unit).tz_convert(array.tz)
    elif _is_arrow_timestamp(array.dtype):
        time_zone = "UTC" if array.dtype.pyarrow_dtype.tz else None
        values = pd.array(pd.DatetimeIndex(values, tz=time_zone), dtype=array.dtype)
    elif not isinstance(array, np.ndarray):
        values = pd.array(values.tolist(), dtype=array.dtype)
    array = array.copy()
    array[edit.rows] = values
    return array


def _rebuild_array(row_count: int, edit: Edit, dtype: Dtype) -> Any:
    """Build a column from `edit` alone. It is cast to `dtype` if that is a pandas dtype."""
    series = pd.Series(edit.values.tolist(), index=edit.rows, dtype=float if edit.values.dtype.kind == "f" else None)
    if dtype.library == "pandas" and dtype.name == "category":
        series = series.astype(pd.CategoricalDtype(dtype.categories, dtype.ordered))
    elif dtype.library == "pandas":
        with suppress(TypeError, NotImplementedError):  # Some dtypes cannot be constructed from their names.
            target_dtype = pd.api.types.pandas_dtype(dtype.name)
            has_time_zone = isinstance(target_dtype, pd.DatetimeTZDtype) or "tz=" in dtype.name
            localized = series.dt.tz_localize("UTC") if has_time_zone else series
            series = localized.astype(target_dtype)
    return _extract_array(series.reindex(range(row_count)))

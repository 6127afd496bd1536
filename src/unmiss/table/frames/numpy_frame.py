"""The adapter for 2D NumPy arrays. A column's name is its index."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.errors import InputError
from unmiss.table.cells import Cells
from unmiss.table.frames.base import Dtype, Edit, Frame
from unmiss.table.kinds import MAX_EXACT_FLOAT


class ArrayFrame(Frame):
    has_names = False

    def __init__(self, data: Any) -> None:
        array = np.asarray(data)
        if array.dtype.kind == "U" and not isinstance(data, np.ndarray):
            array = np.asarray(data, dtype=object)  # NumPy would convert a list's numbers and NaN to strings.
        if array.ndim != 2:
            raise InputError(
                f"Expected a table with rows and columns, but got a {array.ndim}D {type(data).__name__}. "
                "Reshape your data: array.reshape(-1, 1) for one column, or array.reshape(1, -1) for one row."
            )
        if array.dtype.kind == "c":
            raise InputError("Complex data not supported.")
        self.native = _mask_array(array, np.ma.getmaskarray(data)) if np.ma.is_masked(data) else array
        self.n_rows = array.shape[0]
        self.names = list(range(array.shape[1]))

    def get_cells(self, column_index: int) -> Cells:
        cells = Cells.from_array(np.ascontiguousarray(self.native[:, column_index]))
        if cells.storage == "other":
            raise TypeError(f"Column {column_index}: each argument must be a string, a date or a number.")
        return cells

    def get_dtype(self, column_index: int) -> Dtype:
        return Dtype("numpy")

    def apply_edits(
        self, edits: Mapping[int, Edit], column_indices: Sequence[int], extra_columns: Mapping[str, Array]
    ) -> Array:
        array = self.native.take(column_indices, axis=1)
        has_strings = any(edit.values.dtype == object and isinstance(edit.values[0], str) for edit in edits.values())
        if has_strings and array.dtype.kind != "O":
            array = array.astype(object)
        for output_index, column_index in enumerate(column_indices):
            if column_index in edits:
                edit = edits[column_index]
                array[edit.rows, output_index] = edit.values
        if extra_columns:
            return np.column_stack([array, *extra_columns.values()])
        return array

    def mask_cells(self, mask: Array) -> Array:
        return _mask_array(self.native, mask)

    def gather_cells(self, row_indices: Array) -> Array:
        return _mask_array(np.take_along_axis(self.native, row_indices, axis=0), row_indices < 0)

    def take(self, rows: Array) -> Array:
        return self.native[rows]

    def concat(self, others: Sequence[Any]) -> Array:
        return np.vstack([self.native, *others])

    def get_numeric_block(self) -> tuple[Array, Array]:
        if self.native.dtype.kind in "iuf":
            return np.arange(len(self.names)), self.native
        return np.arange(0), np.empty((self.n_rows, 0))


def _mask_array(array: Array, mask: Array) -> Array:
    """Return a copy of `array` that is missing where `mask` is true, in a dtype that loses no information."""
    if array.dtype.kind in "fmM":
        result = array.astype(array.dtype)
    elif array.dtype.kind in "iu" and np.abs(array.astype(float)).max(initial=0) < MAX_EXACT_FLOAT:
        result = array.astype(float)
    else:
        result = array.astype(object)
    result[mask] = np.nan if result.dtype.kind == "f" else None
    return result

"""The adapter for pyarrow tables. polars reads and edits the columns, which are cast back to their Arrow types."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from unmiss.arrays import Array
from unmiss.table.cells import Cells
from unmiss.table.frames.base import Dtype, Edit, Frame
from unmiss.table.frames.polars_frame import edit_series, read_series


class ArrowFrame(Frame):
    def __init__(self, native: pa.Table) -> None:
        self.native = native
        self.names = native.column_names
        self.n_rows = native.num_rows

    def get_cells(self, column_index: int) -> Cells:
        column = self.native.column(column_index)
        if not _is_supported(column.type):
            missing_mask = column.is_null().to_numpy()
            return Cells("other", missing_mask, missing_mask)
        if not pa.types.is_dictionary(column.type):
            return read_series(_to_series(column))
        return replace(read_series(_to_series(column)).to_labels(), is_categorical=True)

    def get_dtype(self, column_index: int) -> Dtype:
        return Dtype("pyarrow", str(self.native.column(column_index).type))

    def apply_edits(
        self, edits: Mapping[int, Edit], column_indices: Sequence[int], extra_columns: Mapping[str, Array]
    ) -> pa.Table:
        columns, fields = [], []
        for index in column_indices:
            column = self.native.column(index)
            if index in edits:
                column = _edit_column(column, edits[index])
            columns.append(column)
            fields.append(self.native.field(index).with_type(column.type))
        # pandas' metadata describes the original columns, and would misread different ones with the same names.
        has_original_fields = bool(fields) and fields == [self.native.field(index) for index in column_indices]
        metadata = self.native.schema.metadata if has_original_fields else None
        fields += [pa.field(name, pa.from_numpy_dtype(values.dtype)) for name, values in extra_columns.items()]
        return pa.table([*columns, *extra_columns.values()], pa.schema(fields, metadata))

    def mask_cells(self, mask: Array) -> pa.Table:
        return self.gather_cells(np.where(mask, -1, np.arange(self.n_rows)[:, None]))

    def gather_cells(self, row_indices: Array) -> pa.Table:
        columns = [
            column.take(pa.array(rows, mask=rows < 0))
            for column, rows in zip(self.native.columns, row_indices.T, strict=True)
        ]
        schema = self.native.schema
        return pa.table(columns, pa.schema([field.with_nullable(True) for field in schema], schema.metadata))

    def take(self, rows: Array) -> pa.Table:
        return self.native.take(rows)

    def concat(self, others: Sequence[Any]) -> pa.Table:
        return pa.concat_tables([self.native, *others], promote_options="permissive")

    def get_numeric_block(self) -> tuple[Array, Array]:
        is_numeric = [pa.types.is_integer(dtype) or pa.types.is_floating(dtype) for dtype in self.native.schema.types]
        column_indices = np.flatnonzero(is_numeric)
        block = np.empty((self.n_rows, len(column_indices)), order="F")
        for block_index, column_index in enumerate(column_indices):
            block[:, block_index] = self.native.column(int(column_index)).to_numpy()
        return column_indices, block

    def build_table(self, columns: Mapping[str, Any]) -> pa.Table:
        return super().build_table(columns).to_arrow(compat_level=pl.CompatLevel.oldest())


def _is_supported(dtype: pa.DataType) -> bool:
    """Return whether polars can read `dtype` as scalar values. It cannot import intervals or unions, even if nested."""
    if pa.types.is_dictionary(dtype):
        return not isinstance(dtype.value_type, pa.BaseExtensionType) and _is_supported(dtype.value_type)
    return not (pa.types.is_nested(dtype) or pa.types.is_interval(dtype))


def _to_series(column: pa.ChunkedArray) -> pl.Series:
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    return pl.Series(column)


def _edit_column(column: pa.ChunkedArray, edit: Edit) -> Any:
    dtype = column.type
    edited = edit_series(_to_series(column), edit).to_arrow(compat_level=pl.CompatLevel.oldest())
    if pa.types.is_dictionary(dtype) and not pa.types.is_null(dtype.value_type):
        edited = edited.cast(dtype.value_type)
        levels = pa.concat_arrays([column.combine_chunks().dictionary, edited.drop_null()]).unique()
        codes = pc.index_in(edited, levels).cast(dtype.index_type)
        return pa.DictionaryArray.from_arrays(codes, levels, ordered=dtype.ordered)
    if edit.dtype is None:
        return edited.cast(dtype)
    if edit.dtype.library == "pyarrow":
        if edit.dtype.name.startswith("dictionary"):
            return edited.dictionary_encode()
        with suppress(ValueError):  # A parameterized type has no alias, so the type that polars inferred is used.
            return edited.cast(pa.type_for_alias(edit.dtype.name))
    return edited

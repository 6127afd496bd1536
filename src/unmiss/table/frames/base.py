"""The interface of the adapters for frame libraries.

Each library has a separate adapter, because dtypes must be preserved exactly and wide tables must be read in bulk.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
lazy import polars as pl

from unmiss.arrays import Array
from unmiss.errors import unknown
from unmiss.stored import stored
from unmiss.table.cells import Cells, Key, to_key


@stored("dtype")
class Dtype:
    """The `name` of a dtype in `library`, with the parameters that the name omits.

    `categories` and `ordered` apply to categorical dtypes, and the time `unit` and time `zone` to datetimes.
    """

    library: str
    name: str = ""
    categories: list[Key] | None = None
    ordered: bool = False
    unit: str | None = None
    zone: str | None = None


@dataclass(frozen=True)
class Edit:
    """New `values` for some `rows` of a column.

    If `dtype` is given, the column is rebuilt in that dtype from `values` alone, and its other rows are missing.
    """

    rows: Array
    values: Array
    dtype: Dtype | None = None


class Frame(ABC):
    """A read-only adapter for the table `native`. Operations return a new table of the same library."""

    native: Any
    names: list[Any]
    n_rows: int
    has_names = True

    @abstractmethod
    def get_cells(self, column_index: int) -> Cells: ...

    @abstractmethod
    def get_dtype(self, column_index: int) -> Dtype: ...

    @abstractmethod
    def apply_edits(
        self, edits: Mapping[int, Edit], column_indices: Sequence[int], extra_columns: Mapping[str, Array]
    ) -> Any:
        """Return the columns at `column_indices` with `edits` (by column index) applied, then `extra_columns`."""

    @abstractmethod
    def mask_cells(self, mask: Array) -> Any:
        """Return a copy that is missing where the (rows, columns) `mask` is true. Dtypes widen only if necessary."""

    @abstractmethod
    def gather_cells(self, row_indices: Array) -> Any:
        """Return the table whose cell (i, j) is row `row_indices[i, j]` of column j, or missing if that is -1."""

    @abstractmethod
    def take(self, rows: Array) -> Any:
        """Return the rows at the indices `rows`."""

    @abstractmethod
    def concat(self, others: Sequence[Any]) -> Any:
        """Return this table's rows, followed by those of the native tables `others`, which have the same columns."""

    @abstractmethod
    def get_numeric_block(self) -> tuple[Array, Array]:
        """Return the indices of the integer and float columns, and their values as a read-only matrix.

        Missing cells are NaN.
        """

    def get_index_levels(self) -> list[tuple[Any, Cells]]:
        """Return the name and cells of each level of the row index, if the library has one."""
        return []

    def rebuild_rows(self, source_rows: Mapping[int, Array], edits: Mapping[int, Edit]) -> Any:
        """Gather each column from its `source_rows`, in which -1 is a missing cell, and then apply `edits`.

        Both are keyed by column index. Index levels count down from -1, and the index is reset if they are omitted.
        """
        column_indices = range(len(self.names))
        gathered = type(self)(self.gather_cells(np.array([source_rows[index] for index in column_indices]).T))  # type: ignore[call-arg]
        return gathered.apply_edits({index: edit for index, edit in edits.items() if index >= 0}, column_indices, {})

    def select(self, column_indices: Sequence[int]) -> Any:
        """Return the columns at `column_indices`."""
        return self.apply_edits({}, column_indices, {})

    def build_table(self, columns: Mapping[str, Any]) -> Any:
        """Build a result table from arrays or lists. NaN and None become the library's missing value."""
        # Use only constructors: a computation would need polars' threads, which a forked worker lacks.
        return pl.DataFrame(
            [pl.Series(name, _unify_types(values), nan_to_null=True) for name, values in columns.items()]
        )

    @cached_property
    def column_indices(self) -> dict[Key, int]:
        """The index of each column, by name."""
        return {to_key(name): index for index, name in enumerate(self.names)}

    def get_index(self, name: Any) -> int:
        """Return the index of the column `name`, or raise `InputError`."""
        if to_key(name) not in self.column_indices:
            raise unknown("column", name, self.names)
        return self.column_indices[to_key(name)]

    def get_indices(self, names: Any) -> list[int]:
        """Return the column indices for `names`, which is None, one name or an iterable of names."""
        if names is None:
            return []
        # A tuple can be a single name, in a pandas MultiIndex.
        if isinstance(names, str) or not isinstance(names, Iterable) or to_key(names) in self.column_indices:
            return [self.get_index(names)]
        return [self.get_index(name) for name in names]


def _unify_types(values: Any) -> Any:
    """Convert `values` to a single type, as a polars column requires. Mixed types become strings."""
    if isinstance(values, np.ndarray) and values.dtype != object:
        return values
    items = [None if isinstance(item, float) and item != item else item for item in values]
    item_types = {type(item) for item in items if item is not None}
    if not item_types and any(item is not None for item in values):  # Only NaN and None: a float column.
        return np.full(len(items), np.nan)
    if len(item_types) > 1:
        return [None if item is None else str(item) for item in items]
    return items

"""The adapter for new rows that are given as records: a mapping from column names to values, or a list of them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.errors import InputError
from unmiss.table.cells import Cells
from unmiss.table.frames.base import Dtype, Edit
from unmiss.table.frames.numpy_frame import ArrayFrame
from unmiss.table.kinds import MAX_EXACT_FLOAT
from unmiss.table.spelling import normalize_spacing


def are_records(data: Any) -> bool:
    """Return whether `data` is one record or a list of them. A mapping of lists is neither."""
    if isinstance(data, Mapping):
        return not all(isinstance(value, list | tuple | np.ndarray) for value in data.values())
    return isinstance(data, list | tuple) and all(isinstance(item, Mapping) for item in data)


class RecordFrame(ArrayFrame):
    """The columns `names` of some records. A key that a record lacks is a missing cell."""

    has_names = True

    def __init__(self, data: Any, names: list[Any]) -> None:
        self.native, self.names = data, names
        self._records = [data] if isinstance(data, Mapping) else data
        self.n_rows = len(self._records)
        name_set = set(names)
        for keys in {tuple(record) for record in self._records if not name_set <= record.keys()}:
            _check_keys(keys, name_set)

    def get_cells(self, column_index: int) -> Cells:
        items = [record.get(self.names[column_index]) for record in self._records]
        types = set(map(type, items)) - {type(None)}
        if types <= {float}:
            return Cells.from_array(np.array(items, float))
        missing_mask = np.array([item is None for item in items])
        if types <= {int, float} and all(abs(item) < MAX_EXACT_FLOAT for item in items if type(item) is int):
            return Cells.from_array(np.array([item or 0 for item in items]), missing_mask)
        return Cells.from_objects(items, missing_mask)

    def get_dtype(self, column_index: int) -> Dtype:
        return Dtype("records")

    def take(self, rows: Array) -> Any:
        return RecordFrame([self._records[row] for row in rows], self.names)

    def apply_edits(
        self, edits: Mapping[int, Edit], column_indices: Sequence[int], extra_columns: Mapping[str, Array]
    ) -> Any:
        """Return new records. Unless `column_indices` is empty, they keep all their keys, in their own order."""
        records = [dict(record) if column_indices else {} for record in self._records]
        for index, edit in edits.items():
            for row, value in zip(edit.rows.tolist(), edit.values.tolist(), strict=True):
                records[row][self.names[index]] = value
        for name, values in extra_columns.items():
            for record, value in zip(records, values.tolist(), strict=True):
                record[name] = value
        return records[0] if isinstance(self.native, Mapping) else records


def _check_keys(keys: Sequence[Any], names: set[Any]) -> None:
    """Refuse a record that seems to have a value under the wrong key, since that cell would be filled instead."""
    if keys and names.isdisjoint(keys):
        raise InputError(f"A record has none of the fitted columns. Its first key is {keys[0]!r}.")
    name_by_spelling = {_fold_key(name): name for name in names.difference(keys)}
    for key in keys:
        if key not in names and (name := name_by_spelling.get(_fold_key(key))) is not None:
            raise InputError(f"A record has the key {key!r}, but lacks the fitted column {name!r}. Rename the key.")


def _fold_key(key: Any) -> str:
    return normalize_spacing(str(key)).casefold().replace("_", "").replace(" ", "")

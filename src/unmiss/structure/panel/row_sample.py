"""The sample of rows that the panel search reads, and its statistics by column, group and time."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.structure.column_names import has_entity_key_name
from unmiss.structure.panel.memoize import memoize_method
from unmiss.table.cells import Cells
from unmiss.table.panel_spec import encode_groups, find_missing_keys
from unmiss.table.sampling import choose_rows
from unmiss.table.table import Table
from unmiss.table.time_index import parse_time_index

MAX_SAMPLE_ROW_COUNT = 30_000
MAX_FIXED_EFFECT_LEVEL_COUNT = 32  # The cross-sectional model makes full use of a category with this many levels.
MIN_ROW_ORDER_AGREEMENT = 0.8  # mean sign of the steps, for a time that follows the row order; exclusive
_MAX_VALUE_CHANGES_PER_LEVEL = 1.2  # between consecutive rows, in a column whose levels are contiguous
# The levels of a key often have even sizes. Those of a measurement are large at the mode and small in the tails.
_MIN_EVEN_LEVEL_SIZE = 1.6  # rows, on average
_MAX_EVEN_SIZE_VARIATION = 0.5  # coefficient of variation
# A group and a time form a grid if they have far fewer duplicates than independent columns would have.
_MIN_EXPECTED_DUPLICATE_COUNT = 12
_MIN_EXPECTED_DUPLICATE_FRACTION = 0.05  # of the rows
_MAX_GRID_DUPLICATE_RATIO = 0.1  # of the observed to the expected count
_MAX_GRID_SIZE_RATIO = 1.2  # of the rows that share one key to the number of levels of the other
_PROBE_ROW_COUNT = 200
_MAX_PROBE_DUPLICATE_RATIO = 0.3  # of the observed to the expected count, in the probed rows
_LOW_DISCREPANCY_INCREMENT = 0.7548776662  # the reciprocal of the plastic number

# The columns that form a group or a time; empty if there is none. Index levels count down from -1.
type ColumnIndices = tuple[int, ...]

_MIN_DROPOUT_COUNT = 15  # groups
_MAX_RETURN_FRACTION = 0.2  # of the dropouts


@dataclass(frozen=True)
class PanelRowSample:
    """Up to `MAX_SAMPLE_ROW_COUNT` rows of `table`.

    Half are its first rows, so that close neighbors are included, and half are drawn uniformly from the remainder.
    """

    table: Table

    @cached_property
    def row_count(self) -> int:
        return min(self.table.frame.n_rows, MAX_SAMPLE_ROW_COUNT)

    @cached_property
    def columns(self) -> dict[int, tuple[Any, Cells]]:
        """The name and sampled cells by column index, starting with the index levels."""
        table = self.table
        columns = {-1 - level: column for level, column in enumerate(table.frame.get_index_levels())}
        columns.update(enumerate(zip(table.names, table.cells, strict=True)))
        if table.frame.n_rows <= MAX_SAMPLE_ROW_COUNT:
            return columns

        head_count = MAX_SAMPLE_ROW_COUNT // 2
        drawn_rows = head_count + choose_rows(table.frame.n_rows - head_count, head_count, 0)
        rows = np.append(np.arange(head_count), drawn_rows)
        return {
            index: (name, replace(cells, values=cells.values[rows], missing_mask=cells.missing_mask[rows]))
            for index, (name, cells) in columns.items()
        }

    def get_name(self, index: int) -> Any:
        return self.columns[index][0]

    def get_cells(self, index: int) -> Cells:
        return self.columns[index][1]

    def is_feature(self, index: int) -> bool:
        """Return whether the cross-sectional model reads column `index`."""
        return index >= 0 and self.table.schema.columns[index].varies

    def is_numeric_feature(self, index: int) -> bool:
        return self.is_feature(index) and not self.table.schema.columns[index].has_labels

    @memoize_method
    def is_key(self, index: int) -> bool:
        """Return whether column `index` is named like a key or is not a feature."""
        return not self.is_feature(index) or has_entity_key_name(self.get_name(index))

    def count_missing(self, index: int) -> int:
        return int(np.count_nonzero(self.get_cells(index).missing_mask))

    @memoize_method
    def compute_level_sizes(self, index: int) -> Array:
        """Return the number of rows with each distinct observed value in column `index`."""
        return np.unique(self.get_cells(index).observed_values, return_counts=True)[1]

    def count_levels(self, index: int) -> int:
        """Return the number of distinct observed values in column `index`."""
        return len(self.compute_level_sizes(index))

    def has_even_level_sizes(self, index: int) -> bool:
        """Return whether the values in column `index` repeat, and about equally often."""
        sizes = self.compute_level_sizes(index)
        return bool(sizes.mean() >= _MIN_EVEN_LEVEL_SIZE and sizes.std() <= _MAX_EVEN_SIZE_VARIATION * sizes.mean())

    @memoize_method
    def has_contiguous_levels(self, index: int) -> bool:
        """Return whether the rows that share a value in column `index` are mostly consecutive."""
        values = self.get_cells(index).observed_values
        change_count = np.count_nonzero(values[1:] != values[:-1])
        return bool(change_count < _MAX_VALUE_CHANGES_PER_LEVEL * self.count_levels(index))

    @memoize_method
    def encode_group(self, group: ColumnIndices) -> Array:
        """Return the group code of each row. An empty `group` puts all rows in one group."""
        return encode_groups([self.get_cells(index) for index in group], self.row_count)

    def is_nested(self, inner_index: int, outer_index: int) -> bool:
        """Return whether each level of one complete column lies within one level of another."""
        return len(np.unique(self.encode_group((outer_index, inner_index)))) == self.count_levels(inner_index)

    @memoize_method
    def compute_max_group_size(self, group: ColumnIndices) -> int:
        return int(np.bincount(self.encode_group(group)).max())

    @memoize_method
    def parse_time(self, time: ColumnIndices) -> tuple[Array, bool]:
        """Return the time of each row and whether it counts days. Raise `InputError` if `time` cannot be parsed."""
        return parse_time_index([self.columns[index] for index in time])

    @memoize_method
    def sort_rows(self, group: ColumnIndices, time: ColumnIndices) -> Array:
        """Return the row indices sorted by `group` and then `time`, or quasi-randomly if `time` is empty.

        Rows in which either is missing are omitted.
        """
        if time:
            sort_keys, _ = self.parse_time(time)
        else:
            sort_keys = np.arange(self.row_count) * _LOW_DISCREPANCY_INCREMENT % 1
        missing_mask = find_missing_keys([self.get_cells(index) for index in group], self.row_count)
        rows = np.flatnonzero(~missing_mask & ~np.isnan(sort_keys))
        return rows[np.lexsort((sort_keys[rows], self.encode_group(group)[rows]))]

    @memoize_method
    def compute_duplicate_fraction(self, group: ColumnIndices, time: ColumnIndices) -> float:
        """Return the fraction of the rows with both keys that repeat the `group` and `time` of an earlier row."""
        order = self.sort_rows(group, time)
        codes = self.encode_group(group)[order]
        times = self.parse_time(time)[0][order]
        is_duplicate = (codes[1:] == codes[:-1]) & (times[1:] == times[:-1])
        return int(np.count_nonzero(is_duplicate)) / max(len(order), 1)

    def has_dropout(self, group: ColumnIndices, time: ColumnIndices) -> bool:
        """Return whether some column, once it is missing in a group, stays missing at nearly all later times."""
        order = self.sort_rows(group, time)
        is_same_group = np.diff(self.encode_group(group)[order]) == 0
        for _, cells in self.columns.values():
            changes = np.diff(cells.missing_mask[order].astype(np.int8))[is_same_group]
            exit_count, return_count = np.count_nonzero(changes > 0), np.count_nonzero(changes < 0)
            if exit_count >= _MIN_DROPOUT_COUNT and return_count <= _MAX_RETURN_FRACTION * exit_count:
                return True
        return False

    def can_form_grid(self, group_index: int, time_index: int) -> bool:
        """Return whether two columns may pass `is_grid`, from their level sizes and the rows of a few groups."""
        group_sizes, time_sizes = self.compute_level_sizes(group_index), self.compute_level_sizes(time_index)
        max_group_size = self._get_max_level_size(group_index)
        if max_group_size > _MAX_GRID_SIZE_RATIO * len(time_sizes):
            return False
        if self._get_max_level_size(time_index) > _MAX_GRID_SIZE_RATIO * len(group_sizes):
            return False
        if not _is_duplication_expected(group_sizes, time_sizes):
            return False
        times, rows = self.get_cells(time_index), self._select_probe_rows(group_index)
        rows = rows[~times.missing_mask[rows]]
        pairs = zip(self.get_cells(group_index).values[rows].tolist(), times.values[rows].tolist(), strict=True)
        expected_count = _estimate_duplicate_fraction(group_sizes, time_sizes) * len(rows)
        return len(rows) - len(set(pairs)) <= _MAX_PROBE_DUPLICATE_RATIO * expected_count

    @memoize_method
    def _get_max_level_size(self, index: int) -> int:
        return int(self.compute_level_sizes(index).max())

    @memoize_method
    def _select_probe_rows(self, index: int) -> Array:
        """Return the rows of the first levels of column `index`, until they reach `_PROBE_ROW_COUNT`."""
        cells = self.get_cells(index)
        rank = min(_PROBE_ROW_COUNT, len(cells.observed_values) - 1)
        last_value = np.partition(cells.observed_values, rank)[rank]
        return np.flatnonzero(~cells.missing_mask & (cells.values <= last_value))

    @memoize_method
    def is_grid(self, group: ColumnIndices, time: ColumnIndices) -> bool:
        """Return whether the groups share values of `time` and each has a value once, which measurements do not."""
        rows = self.sort_rows(group, time)
        if not group or not len(rows):
            return False
        group_sizes = np.bincount(self.encode_group(group)[rows])
        _, time_sizes = np.unique(self.parse_time(time)[0][rows], return_counts=True)
        max_fraction = _MAX_GRID_DUPLICATE_RATIO * _estimate_duplicate_fraction(group_sizes, time_sizes)
        is_unique = self.compute_duplicate_fraction(group, time) <= max_fraction
        return is_unique and _is_duplication_expected(group_sizes, time_sizes)

    @memoize_method
    def compute_row_order_agreement(self, group: ColumnIndices, time: ColumnIndices) -> float:
        """Return the mean sign of the steps in `time` along the rows of each group, in absolute value."""
        rows = np.sort(self.sort_rows(group, time))
        codes = self.encode_group(group)
        rows = rows[np.argsort(codes[rows], kind="stable")]
        steps = np.diff(self.parse_time(time)[0][rows])[np.diff(codes[rows]) == 0]
        return float(abs(np.sign(steps).mean())) if len(steps) else 0.0


def _estimate_duplicate_fraction(group_sizes: Array, time_sizes: Array) -> float:
    """Return the expected fraction of duplicate rows if two keys with these level sizes were independent."""
    row_count = time_sizes.sum()
    match_probability = np.sum(time_sizes * (time_sizes - 1)) / max(row_count * (row_count - 1), 1)
    # A row has a Poisson number of matches in its group, and the first row of each combination is no duplicate.
    match_count = match_probability * np.sum(group_sizes * (group_sizes - 1)) / group_sizes.sum()
    return float(1 + np.expm1(-match_count) / match_count) if match_count else 0.0


def _is_duplication_expected(group_sizes: Array, time_sizes: Array) -> bool:
    """Return whether independent keys with these level sizes would have enough duplicates to test their absence."""
    min_fraction = max(_MIN_EXPECTED_DUPLICATE_FRACTION, _MIN_EXPECTED_DUPLICATE_COUNT / time_sizes.sum())
    return bool(_estimate_duplicate_fraction(group_sizes, time_sizes) >= min_fraction)

"""Find the levels of one column under which another is nearly always missing, as after a survey's filter question."""

from collections.abc import Sequence

import numpy as np

from unmiss.arrays import Array
from unmiss.table.cells import Cells, Key, to_key
from unmiss.table.column import Condition
from unmiss.table.conditions import MIN_SKIPPING_FRACTION, MIN_SKIPPING_ROW_COUNT

_MIN_ROW_COUNT = 20  # under a condition
_MAX_COLUMN_COUNT = 2_000
_MAX_LEVEL_COUNT = 30  # the most frequent levels of a column, which are tested
_FEW_LEVELS_COUNT = 10  # Up to this many values are treated as answers, of which several may skip a column.
_LEVEL_SAMPLE_SIZE = 1_000  # cells in which a numeric column's distinct values are counted
_SCREENING_ROW_COUNT = 40  # per level
_MIN_SCREENING_FRACTION = 0.8  # of those rows, which lack the column
_MIN_EXPLAINED_FRACTION = 0.9  # of a column's missing cells, which are under the condition
# A condition that explains less passes if the column is missing in nearly all of its rows, and in few of the others.
_MIN_STRICT_SKIPPING_FRACTION = 0.99
_MAX_NONRESPONSE_FRACTION = 0.25


def find_skip_conditions(
    candidates: Sequence[Cells | None], has_labels: Sequence[bool], missing_mask: Array
) -> dict[int, Condition]:
    """Return, by column index, the condition that explains the most missing cells of each column that has one.

    `candidates` has None for a column that cannot be a condition.
    """
    target_indices = np.flatnonzero(missing_mask.sum(axis=0) >= _MIN_ROW_COUNT * MIN_SKIPPING_FRACTION).tolist()
    if not target_indices or len(candidates) > _MAX_COLUMN_COUNT:
        return {}
    missing_mask = missing_mask[:, target_indices]
    conditions: dict[int, Condition] = {}
    best_counts = np.zeros(len(target_indices), int)
    for index, cells in enumerate(candidates):
        if cells is None or not (rows_by_level := _group_rows(cells, has_labels[index])):
            continue
        is_plausible = np.any([_screen_level(missing_mask, rows) for rows in rows_by_level.values()], axis=0)
        for target in np.flatnonzero(is_plausible):
            count, levels = _select_skipping_levels(missing_mask[:, target], rows_by_level, ~cells.missing_mask)
            if count > best_counts[target]:
                best_counts[target] = count
                conditions[target_indices[target]] = Condition(index, levels)
    return conditions


def _screen_level(missing_mask: Array, row_indices: Array) -> Array:
    """Return the mask of the columns that are mostly missing in a few of the rows. It rules out nearly all."""
    sampled_rows = row_indices[:: max(1, len(row_indices) // _SCREENING_ROW_COUNT)]
    return missing_mask[sampled_rows].mean(axis=0) >= _MIN_SCREENING_FRACTION


def _select_skipping_levels(
    missing_mask: Array, rows_by_level: dict[Key, Array], answered_mask: Array
) -> tuple[int, list[Key]]:
    """Return the number of a column's missing cells that some levels explain, or 0, and those levels."""
    # Rows in which the condition's own column is missing are no evidence.
    missing_count = np.count_nonzero(missing_mask & answered_mask)
    counts = {level: np.count_nonzero(missing_mask[rows]) for level, rows in rows_by_level.items()}
    # Among many people or sites, several may lack a value for other reasons, so one level must explain it alone.
    min_count = _MIN_EXPLAINED_FRACTION * missing_count if len(rows_by_level) > _FEW_LEVELS_COUNT else 0
    levels = [
        level
        for level, rows in rows_by_level.items()
        if counts[level] >= max(min_count, MIN_SKIPPING_FRACTION * len(rows))
    ]
    row_count = sum(len(rows_by_level[level]) for level in levels)
    explained_count = sum(counts[level] for level in levels)
    other_row_count = np.count_nonzero(answered_mask) - row_count
    if row_count < _MIN_ROW_COUNT or other_row_count == 0 or 2 * explained_count < np.count_nonzero(missing_mask):
        return 0, []
    is_strictly_skipped = (
        explained_count >= _MIN_STRICT_SKIPPING_FRACTION * row_count
        and missing_count - explained_count <= _MAX_NONRESPONSE_FRACTION * other_row_count
    )
    if is_strictly_skipped or explained_count >= _MIN_EXPLAINED_FRACTION * missing_count:
        return int(explained_count), sorted(levels, key=str)
    return 0, []


def _group_rows(cells: Cells, has_labels: bool) -> dict[Key, Array]:
    """Return the rows of each value that could be a condition: a label, one of few numbers, or else zero."""
    if not has_labels and cells.storage != "number":
        return {}
    if not has_labels and len(np.unique(cells.observed_values[:_LEVEL_SAMPLE_SIZE])) > _FEW_LEVELS_COUNT:
        zero_rows = np.flatnonzero((cells.values == 0) & ~cells.missing_mask)
        return {0: zero_rows} if len(zero_rows) >= _MIN_ROW_COUNT else {}
    cells = cells.to_labels()
    counts = cells.count_levels()
    return {
        to_key(cells.labels[code]): np.flatnonzero((cells.values == code) & ~cells.missing_mask)
        for code in np.argsort(-counts, kind="stable")[:_MAX_LEVEL_COUNT]
        if counts[code] >= MIN_SKIPPING_ROW_COUNT
    }

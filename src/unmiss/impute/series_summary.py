"""What the summary of a fill says about a table's series: absent or added rows, and fills that are extrapolated."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.errors import listing
from unmiss.structure.panel.absence_report import detect_absent_rows, format_absent_rows
from unmiss.structure.panel.absent_rows import AbsentRows
from unmiss.table.table import ADDED_ROW_NAME, Table
from unmiss.table.writeback import get_fillable_rows

_MAX_LISTED_NAME_COUNT = 4


def find_edge_cells(table: Table) -> Array:
    """Return (columns, rows) of -1 for a missing cell before its series begins, 1 for one after it ends, and else 0."""
    sides, panel_spec = np.zeros((len(table.cells), table.frame.n_rows), np.int8), table.schema.panel_spec
    if not (panel_spec and panel_spec.time_indices):
        return sides
    order, panel = table.sorted_panel
    for index, cells in enumerate(table.cells):
        if index not in (*panel_spec.constant_indices, *panel_spec.column_indices) and cells.missing_mask.any():
            before, after = panel.around(missing_mask := cells.missing_mask[order])
            sides[index, order[missing_mask]] = (after < 0).astype(np.int8) - (before < 0)
    return sides


def count_edge_fills(sides: Array, filled_rows: list[Array]) -> Array:
    """Return (2, columns) counts of the `filled_rows` before and after their series, by `find_edge_cells`."""
    pairs = list(zip(sides, filled_rows, strict=True))
    return np.array([[np.count_nonzero(column[rows] == side) for column, rows in pairs] for side in (-1, 1)])


@dataclass(frozen=True)
class SeriesSummary:
    """`absent_rows` is None if they were not counted. `edge_counts` is from `count_edge_fills`."""

    names: list[Any]
    edge_counts: Array
    absent_rows: AbsentRows | None
    added_row_count: int

    @classmethod
    def create(cls, table: Table, edge_counts: Array, *, is_whole_table: bool) -> SeriesSummary:
        if table.source_rows is not None:
            return cls(table.names, edge_counts, None, int(np.count_nonzero(table.source_rows < 0)))
        absent_rows = detect_absent_rows(table) if is_whole_table else None
        if absent_rows is not None and absent_rows.panel_spec is not table.schema.panel_spec:
            # The rows are a series, although the model does not use their order.
            sides = find_edge_cells(table.replace_schema(panel_spec=absent_rows.panel_spec))
            edge_counts = count_edge_fills(sides, get_fillable_rows(table))
        return cls(table.names, edge_counts, absent_rows, 0)

    def to_dict(self) -> dict[str, Any]:
        return {
            "n_absent_rows": None if self.absent_rows is None else len(self.absent_rows),
            "n_added_rows": self.added_row_count,
            "n_before_start": int(self.edge_counts[0].sum()),
            "n_after_end": int(self.edge_counts[1].sum()),
        }

    def list_sentences(self) -> list[str]:
        sentences = [format_absent_rows(self.absent_rows)] if self.absent_rows else []
        if self.added_row_count:
            sentences.append(f"Absent rows added: {self.added_row_count:,}. The column {ADDED_ROW_NAME} marks them.")
        for counts, position in zip(self.edge_counts, ("before a series begins", "after a series ends"), strict=True):
            if counts.any():
                names = [self.names[index] for index in np.argsort(-counts, kind="stable") if counts[index]]
                sentences.append(
                    f"Fills {position}, which are extrapolated: {counts.sum():,}, in "
                    f"{listing(names, _MAX_LISTED_NAME_COUNT)}."
                )
        return sentences

"""The longest run of gaps in each column of a series."""

from dataclasses import dataclass

import numpy as np

from unmiss.arrays import Array
from unmiss.table.table import Table


@dataclass
class Outages:
    """Each column's longest run in the rows' own order, over consecutive batches: its `lengths` and `starts`."""

    lengths: Array
    starts: Array
    _open: Array
    _n_rows: int = 0

    @classmethod
    def none(cls, n_columns: int) -> Outages:
        return cls(*np.zeros((3, n_columns), np.int64))

    def add(self, gaps: Array) -> None:
        """`gaps` is (columns, rows)."""
        count, lacking = gaps.shape[1], gaps.any(axis=1)
        for j in np.flatnonzero(lacking).tolist():
            starts, stops = np.flatnonzero(np.diff(gaps[j], prepend=False, append=False)).reshape(-1, 2).T.copy()
            starts[0] -= self._open[j] * (starts[0] == 0)
            self._keep(j, starts + self._n_rows, stops - starts)
            self._open[j] = (stops[-1] - starts[-1]) * (stops[-1] == count)
        self._open *= lacking | (count == 0)
        self._n_rows += count

    def ranked(self) -> Array:
        """The columns that have a gap, the longest run first."""
        return np.argsort(-self.lengths, kind="stable")[: np.count_nonzero(self.lengths)]

    def _keep(self, j: int, starts: Array, lengths: Array) -> None:
        if lengths.max(initial=0) > self.lengths[j]:
            self.lengths[j], self.starts[j] = lengths.max(), starts[lengths.argmax()]

    @classmethod
    def along(cls, table: Table) -> Outages:
        """The same within each group and in order of time."""
        (order, panel), found = table.sorted_panel, cls.none(len(table.cells))
        for j, cells in enumerate(table.cells):
            starts, lengths = panel.outages(cells.missing_mask[order])
            found._keep(j, order[starts], lengths)
        return found

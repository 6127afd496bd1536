"""The extreme values of a column, which can be accumulated over batches."""

from dataclasses import dataclass

import numpy as np

from unmiss.arrays import Array
from unmiss.table.cells import Cells

_TAIL_LENGTH = 24  # distinct values in each tail
_PROBE_LABEL_COUNT = 20  # labels that are parsed to decide whether a column is text
_MAX_UNPARSED_FRACTION = 0.5  # of those labels, in a numeric column


@dataclass(frozen=True)
class Tails:
    """The lowest and highest distinct `values` of a column in ascending order, with their `counts`."""

    values: Array
    counts: Array

    @classmethod
    def from_cells(cls, cells: Cells) -> Tails | None:
        """Return the tails of `cells`, or None unless they are numbers or dates."""
        numeric_cells = _extract_numeric_cells(cells)
        if numeric_cells is None or numeric_cells.values.dtype.kind not in "iufM":
            return None
        tails = cls(*np.unique(numeric_cells.observed_values, return_counts=True))._trim_middle()
        values = tails.values
        if values.dtype.kind == "M":
            return tails
        if values.dtype.kind == "f" and values.itemsize < 8:
            values = values.astype(str)  # Via text, so that a float32 -999.9 stays -999.9.
        return cls(values.astype(float), tails.counts)

    def __add__(self, other: Tails) -> Tails:
        """Merge the tails of two batches. If their dtypes differ, return those with the higher total count."""
        if self.values.dtype != other.values.dtype:
            return max(self, other, key=lambda tails: tails.counts.sum())
        values, inverse = np.unique(np.concatenate([self.values, other.values]), return_inverse=True)
        counts = np.bincount(inverse, weights=np.concatenate([self.counts, other.counts])).astype(int)
        return Tails(values, counts)._trim_middle()

    def __getitem__(self, index: Array | slice) -> Tails:
        return Tails(self.values[index], self.counts[index])

    def _trim_middle(self) -> Tails:
        if len(self.values) <= 2 * _TAIL_LENGTH:
            return self
        return self[np.r_[:_TAIL_LENGTH, -_TAIL_LENGTH:0]]


def _extract_numeric_cells(cells: Cells) -> Cells | None:
    """Return the numbers or dates in `cells`, with any text among them masked, or None for a text column."""
    if cells.storage != "label":
        return cells.to_numeric()
    # Testing only the first labels avoids parsing every label of a text column.
    labels = cells.labels[:_PROBE_LABEL_COUNT]
    probe = Cells("label", np.arange(len(labels)), np.zeros(len(labels), bool), labels)
    if len(probe.get_unparsed_labels()) <= _MAX_UNPARSED_FRACTION * len(labels):
        return cells.mask_values(cells.get_unparsed_labels()).to_numeric()
    return cells.mask_values(cells.get_na_labels()).to_numeric()

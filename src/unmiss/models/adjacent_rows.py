"""Predict a column's missing cells from the nearest observed rows above and below, in the table's own order."""

from dataclasses import dataclass

import numpy as np

from unmiss.arrays import Array

# The situations of a cell: its two neighbours imply the same value, they imply different ones, or there is only one.
AGREEING, DIFFERING, ONE_SIDED = CONTEXTS = range(3)
_AGREEMENT_TOLERANCE = 1e-6  # of the typical step between rows


@dataclass(frozen=True)
class Neighbours:
    """The (2, cells) values of the observed rows before and after each cell, and their distances in rows.

    A cell that has one neighbour only has it on both sides, with a negative distance on the side that lacks one.
    """

    values: Array
    distances: Array

    @classmethod
    def find(cls, column: Array, rows: Array, min_distances: Array | int = 1) -> Neighbours:
        """Find those of `rows` in `column` that are at least `min_distances` away. They are NaN if there are none."""
        observed_rows = np.flatnonzero(~np.isnan(column))
        min_before, min_after = np.broadcast_to(min_distances, (2, len(rows)))
        before = np.searchsorted(observed_rows, rows - min_before, "right") - 1
        after = np.searchsorted(observed_rows, rows + min_after)
        has_before, has_after = before >= 0, after < len(observed_rows)
        indices = np.array([np.where(has_before, before, after), np.where(has_after, after, before)])
        neighbour_rows = np.append(observed_rows, 0)[indices]
        values = np.where(has_before | has_after, column[neighbour_rows], np.nan)
        return cls(values, np.array([rows - neighbour_rows[0], neighbour_rows[1] - rows]))

    @property
    def is_one_sided(self) -> Array:
        return (self.distances < 0).any(axis=0)

    def interpolate(self) -> Array:
        spans = self.distances.sum(axis=0)
        weights = np.divide(self.distances[0], spans, np.zeros(len(spans)), where=spans > 0)
        return self.values[0] + weights * (self.values[1] - self.values[0])

    def continue_steps(self, step: float) -> Array:
        """Return the (2, cells) values that each neighbour implies if the column changes by `step` in each row."""
        return self.values + step * self.distances * np.array([[1], [-1]])

    def classify(self, step: float) -> Array:
        """Return each cell's context."""
        forward, backward = self.continue_steps(step)
        do_agree = np.abs(forward - backward) <= _AGREEMENT_TOLERANCE * abs(step)
        return np.where(self.is_one_sided, ONE_SIDED, np.where(do_agree, AGREEING, DIFFERING))


def find_usual_step(column: Array) -> float:
    """Return the change that over half of the adjacent observed rows have, as a counter does, or else 0."""
    steps = np.diff(column)
    steps = np.sort(steps[~np.isnan(steps)])
    if not len(steps):
        return 0.0
    median = steps[len(steps) // 2]
    return float(median) if np.mean(np.isclose(steps, median, _AGREEMENT_TOLERANCE, 0)) > 0.5 else 0.0

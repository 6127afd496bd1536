"""A numeric column that wraps around, and its conversion to and from a point on the unit circle."""

import numpy as np

from unmiss.arrays import Array
from unmiss.stored import require, stored
from unmiss.table.column import Column
from unmiss.table.kinds import Source


@stored("circular-column")
class CircularColumn:
    """Values that differ by `period` are the same. Fills lie from `start`, inclusive, to a period above it."""

    column_index: int
    period: float
    start: float
    source: Source

    def __post_init__(self) -> None:
        require(self.period > 0, "circular period")

    def to_components(self, encoded_values: Array) -> Array:
        """Return the (2, rows) cosines and sines of `encoded_values`."""
        angles = 2 * np.pi / self.period * encoded_values
        return np.array([np.cos(angles), np.sin(angles)])

    def from_components(self, components: Array, column: Column) -> Array:
        """Return the valid encoded values of `column` in the directions of the (2, rows) `components`."""
        encoded_values = np.arctan2(components[1], components[0]) * self.period / (2 * np.pi)
        encoded_values = np.rint(encoded_values) if column.kind == "whole" else encoded_values
        encoded_start = self.start - column.origin
        return np.asarray((encoded_values - encoded_start) % self.period + encoded_start)

    def subtract(self, values: Array, others: Array | float) -> Array:
        """Return the signed differences by the shorter way round."""
        return np.asarray((values - others + self.period / 2) % self.period - self.period / 2)

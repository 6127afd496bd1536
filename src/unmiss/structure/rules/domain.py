"""Units, bounds and grids of columns. Rules use natural units: numbers as written, dates in days, times in seconds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unmiss.arrays import Array
from unmiss.table.column import Column

_GRID_SAMPLE_SIZE = 2_000  # values
_MAX_DECIMALS = 6
_MIN_GCD_VALUES = 11  # distinct values, for the common divisor of their differences to count as a precision
_MIN_LATTICE_DIFFERENCES = 4
_MAX_LATTICE_DIFFERENCES = 20
_MAX_LATTICE_DIFFERENCE_RATIO = 1e6  # multiple of the smallest difference
_MAX_LATTICE_DIVISOR = 399  # lattice steps in the smallest difference
_LATTICE_TOLERANCE = 1e-3  # lattice steps


@dataclass(frozen=True)
class Domain:
    """The values that `columns` can take. `grid_steps` is the spacing of each column's valid values, or 0 for none."""

    columns: Sequence[Column]
    grid_steps: Array

    @cached_property
    def units(self) -> Array:
        """Natural units per encoded unit."""
        return np.array([column.unit for column in self.columns])

    @cached_property
    def origins(self) -> Array:
        """The encoded value 0 in natural units."""
        return np.array([column.origin / column.resolution for column in self.columns]) * self.units

    @cached_property
    def bounds(self) -> Array:
        """(2, columns): the lower and upper bounds of imputed values."""
        encoded_bounds = np.array([[column.low, column.high] for column in self.columns], float).T
        return self.to_natural_units(encoded_bounds)

    @cached_property
    def means(self) -> Array:
        return self.to_natural_units(np.array([column.center for column in self.columns]))

    @cached_property
    def scales(self) -> Array:
        """The columns' standard deviations."""
        return np.array([column.scale for column in self.columns]) * self.units

    @cached_property
    def label_mask(self) -> Array:
        return np.array([column.has_labels for column in self.columns], bool)

    def to_natural_units(self, encoded_values: Array) -> Array:
        return encoded_values * self.units + self.origins

    def to_encoded_values(self, values: Array) -> Array:
        encoded_values = (values - self.origins) / self.units
        is_integer = [column.kind != "number" for column in self.columns]
        return np.where(is_integer, np.rint(encoded_values), encoded_values)

    def round_to_grid(self, values: Array, column_indices: Array | int) -> Array:
        """Round `values` to the grids of `column_indices`, which broadcast against them."""
        grid_steps, origins = self.grid_steps[column_indices], self.origins[column_indices]
        has_grid = grid_steps > 0
        step_sizes = np.where(has_grid, grid_steps, 1)
        step_counts = np.rint((values - origins) / step_sizes)
        # 3 / 10 is 0.3 in floating point, but 3 * 0.1 is not.
        offsets = np.where(step_sizes < 1, step_counts / np.round(1 / step_sizes, 6), step_counts * step_sizes)
        return np.where(has_grid, origins + offsets, values)


def infer_grid_and_precision(column: Column, values: Array) -> tuple[float, float]:
    """Return the step that a column's `values` are written in, and the step they were rounded to. Either may be 0."""
    if column.has_labels:
        return 0.0, 0.0
    distinct_values = np.unique(values[~np.isnan(values)][:_GRID_SAMPLE_SIZE])
    if len(distinct_values) < 2:
        return 0.0, 0.0

    if column.kind != "number":
        if len(distinct_values) < _MIN_GCD_VALUES:
            return column.unit, column.unit
        encoded_differences = np.rint(np.diff(distinct_values) / column.unit).astype(np.int64)
        return column.unit, column.unit * float(np.gcd.reduce(encoded_differences))

    is_float32 = (distinct_values.astype(np.float32) == distinct_values).all()
    float_errors = np.abs(distinct_values) * (3e-7 if is_float32 else 1e-13)
    for decimals in range(_MAX_DECIMALS + 1):
        if (np.abs(distinct_values.round(decimals) - distinct_values) <= float_errors).all():
            return 10.0**-decimals, 10.0**-decimals
    # A unit conversion leaves values on a lattice that no number of decimals describes.
    return 0.0, _infer_lattice_step(distinct_values)


def _infer_lattice_step(distinct_values: Array) -> float:
    """Return the largest step that divides the smallest differences of the sorted `distinct_values`, or 0."""
    differences = np.sort(np.diff(distinct_values))[:_MAX_LATTICE_DIFFERENCES]
    min_difference = differences[0]
    differences = differences[differences < _MAX_LATTICE_DIFFERENCE_RATIO * min_difference]
    if len(differences) < _MIN_LATTICE_DIFFERENCES:
        return 0.0
    divisors = np.arange(1, _MAX_LATTICE_DIVISOR + 1)
    step_counts = differences / min_difference * divisors[:, None]
    valid_divisors = divisors[np.abs(step_counts - np.rint(step_counts)).max(axis=1) < _LATTICE_TOLERANCE]
    if not len(valid_divisors):
        return 0.0
    return float(min_difference / valid_divisors[0])

"""The transform between a column's encoded values and the scores that models use."""

import numpy as np

from unmiss.arrays import Array
from unmiss.stored import require, shaped, stored

_MAX_LOG_SMEARING_FACTOR = 1.0  # natural logarithm
_MAX_SINH_ARGUMENT = 700  # sinh overflows float64 above about 710


@stored("scale")
class ColumnTransform:
    """Map a column's values to `(asinh(value / knee) - center) / scale`, optionally with parameters per group.

    Each array has one entry per label of the group column, followed by one for the whole column (group -1).

    Attributes
    ----------
    column_index
        The column to transform.
    group_column_index
        The column whose label selects the parameters, or None.
    origin
        The column's origin: `value = encoded_value + origin`.
    knees
        The magnitude at which the transform changes from linear to logarithmic. A knee of 0 omits the asinh.
    centers, scales
        The mean and standard deviation after the asinh.
    lows, highs
        The bounds of a fill, as encoded values.
    """

    column_index: int
    group_column_index: int | None
    origin: float
    knees: Array
    centers: Array
    scales: Array
    lows: Array
    highs: Array

    def __post_init__(self) -> None:
        arrays = self.knees, self.centers, self.scales, self.lows, self.highs
        require(all(shaped(array, np.float64, len(self.knees)) for array in arrays), "scale")
        require((self.scales > 0).all(), "scale")

    def get_groups(self, values: Array) -> Array:
        """Return the group of each row of a table's encoded `values`, or -1 where it has none."""
        if self.group_column_index is None:
            return np.full(len(values), -1, np.intp)
        codes = values[:, self.group_column_index]
        return np.where(np.isnan(codes), -1, codes).astype(np.intp)

    def to_scores(self, encoded_values: Array, groups: Array) -> Array:
        """Convert `encoded_values` to scores. If there is a group column, a row without a group gets NaN."""
        transformed = apply_asinh(encoded_values + self.origin, self.knees[groups])
        scores = (transformed - self.centers[groups]) / self.scales[groups]
        if self.group_column_index is None:
            return scores
        return np.where(groups < 0, np.nan, scores)

    def from_scores(self, scores: Array, groups: Array, deviations: Array | float = 0.0) -> Array:
        """Convert `scores` to encoded values.

        Given the scores' standard `deviations`, a smearing factor moves the result from the median towards the mean.
        """
        knees = self.knees[groups]
        scales = self.scales[groups]
        transformed = self.centers[groups] + scales * scores
        medians = knees * np.sinh(np.clip(transformed, -_MAX_SINH_ARGUMENT, _MAX_SINH_ARGUMENT))
        smearing_factors = np.exp(np.minimum((scales * deviations) ** 2 / 2, _MAX_LOG_SMEARING_FACTOR))
        return np.where(knees > 0, medians * smearing_factors, transformed) - self.origin

    def compute_log_densities(self, encoded_values: Array) -> Array:
        """Return the (values, groups) log density of each value in each group, up to a constant."""
        values = encoded_values[:, None] + self.origin
        knees, centers, scales = self.knees[:-1], self.centers[:-1], self.scales[:-1]
        scores = (apply_asinh(values, knees) - centers) / scales
        inverse_jacobians = scales * np.where(knees > 0, np.hypot(values, knees), 1)
        return -(scores**2) / 2 - np.log(inverse_jacobians)


def apply_asinh(values: Array, knees: Array | float) -> Array:
    """Return `asinh(values / knees)` where `knees` is positive, and `values` elsewhere."""
    has_knee = np.greater(knees, 0)
    return np.where(has_knee, np.arcsinh(values / np.where(has_knee, knees, 1)), values)

"""What is kept of numeric columns besides their levels, and whether they are intensities that need a logarithm."""

import math
from typing import NamedTuple

import numpy as np

from unmiss.arrays import Array
from unmiss.kernels import kernel
from unmiss.models.log_scale import are_raw_intensities

AS_GIVEN, LOGGED = range(2)
_FEWEST_INTENSITIES = 20


class Measures(NamedTuple):
    """`means` is (columns, 2 scales, classes) and `spreads` is (columns, 2 scales), with NaN where there are none.

    Logarithms are of a value plus its column's `shift`. `values` is (columns, rows), or has no rows if not needed.
    It is in single precision, and so is counted from each column's `origin`.
    """

    means: Array
    spreads: Array
    shifts: Array
    origins: Array
    values: Array

    @classmethod
    def blank(cls, n_columns: int, n_classes: int, n_kept: int) -> Measures:
        means, spreads = np.full((n_columns, 2, n_classes), np.nan), np.full((n_columns, 2), np.nan)
        return cls(means, spreads, np.zeros(n_columns), np.zeros(n_columns), np.zeros((n_columns, n_kept), np.float32))

    @classmethod
    def of(cls, values: Array, ordered: Array, ranked: Array, classes: Array, kept: bool) -> Measures:
        """From (columns, rows) of floats, given with each column sorted too."""
        measures = cls.blank(len(values), classes.max() + 1, len(classes) * kept)
        _summarise(values, ordered, ranked | kept, classes, *measures)
        return measures

    def put(self, positions: Array, part: Measures) -> None:
        for whole, own in zip(self, part, strict=True):
            whole[positions] = own

    def intensities(self, continuous: Array) -> Array:
        """A mask of the columns to take logarithms of: all that are never negative, or none.

        The table decides as a whole, so that its effects share one unit.
        """
        positive = np.isfinite(self.spreads[:, LOGGED])
        judged = continuous & positive & (self.spreads > 0).all(axis=1)
        if judged.sum() < max(_FEWEST_INTENSITIES, 0.9 * continuous.sum()):
            return np.zeros(len(positive), bool)
        log_means = np.nanmean(self.means[judged, LOGGED], axis=1) * math.log(2)
        log_deviations = self.spreads[judged, LOGGED] * math.log(2)
        return positive & are_raw_intensities(log_means, self.spreads[judged, AS_GIVEN], log_deviations)

    def on_scale(self, columns: Array, logged: Array) -> Array:
        """Some columns' values: in log2 where `logged`, and otherwise from their origins."""
        values, own = self.values[columns].astype(float), logged[columns]
        with np.errstate(divide="ignore"):
            values[own] = np.log2(values[own] + (self.origins + self.shifts)[columns[own], None])
        return values


@kernel
def _summarise(
    values: Array,
    ordered: Array,
    may_log: Array,
    classes: Array,
    means: Array,
    spreads: Array,
    shifts: Array,
    origins: Array,
    kept: Array,
) -> None:
    n, n_classes = len(classes), means.shape[2]
    counts, sums, own = np.zeros(n_classes), np.zeros(n_classes), np.zeros(n)
    for j in range(len(values)):
        lowest, highest, least_positive = np.inf, -np.inf, np.inf
        for value in ordered[j]:
            if math.isfinite(value):
                lowest, highest = min(lowest, value), value
                least_positive = min(least_positive, value if value > 0 else np.inf)
        if lowest > highest:
            continue
        shifts[j] = least_positive / 2 if lowest == 0 and highest > 0 else 0.0
        for i in range(n):  # An infinite value, such as the logarithm of 0, counts as the nearest finite one.
            own[i] = np.nan if np.isnan(values[j, i]) else min(max(values[j, i], lowest), highest)
        origins[j] = min(max(0.0, lowest), highest)
        for i in range(kept.shape[1]):
            kept[j, i] = own[i] - origins[j]
        for scale in range(2 if may_log[j] and lowest + shifts[j] > 0 else 1):
            top = math.log2(highest + shifts[j]) if scale == LOGGED else highest
            counts[:], sums[:], squares = 0.0, 0.0, 0.0
            for i in range(n):
                if not np.isnan(own[i]):
                    value = (math.log2(own[i] + shifts[j]) if scale == LOGGED else own[i]) - top
                    counts[classes[i]] += 1
                    sums[classes[i]] += value
                    squares += value * value
            for r in range(n_classes):
                means[j, scale, r] = top + sums[r] / counts[r]
            spreads[j, scale] = math.sqrt(max(0.0, squares / counts.sum() - (sums.sum() / counts.sum()) ** 2))

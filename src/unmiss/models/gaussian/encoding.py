"""The Gaussian's view of a table: indicators for labels, and a normal score beside each skewed number."""

from functools import cached_property
from statistics import NormalDist

import numpy as np

from unmiss.arrays import Array
from unmiss.kernels import bare_kernel
from unmiss.stored import require, shaped, stored

MOST_CLASSES = 32
_LEAST_LEVEL_COUNT = 3
_SKEWED_BELOW = 0.97
_GRID = np.linspace(-3.2, 3.2, 65)
_GRID_SHARES = np.array([NormalDist().cdf(score) for score in _GRID])
_FINE_GRID = np.linspace(-5, 5, 401)
_FINE_SHARES = np.array([NormalDist().cdf(score) for score in _FINE_GRID])


@stored("expansion")
class GaussianEncoding:
    """Column `j` becomes `widths[j]` dimensions.

    A label's last dimension stands for all its rarer levels. A number with two dimensions is mapped to the second
    from `knots[j]` to `scores[j]`; the outer knots also limit how far out a new row's number counts.
    """

    levels: Array
    widths: Array
    knots: Array
    scores: Array

    def __post_init__(self) -> None:
        count = len(self.levels)
        require(shaped(self.levels, np.int64, count) and shaped(self.widths, np.int64, count), "expansion")
        require(shaped(self.knots, np.float64, count, len(_GRID)) and self.scores.shape == self.knots.shape, "knots")
        require(((self.widths >= 1) & (self.widths <= np.where(self.levels, self.levels, 2))).all(), "widths")

    @cached_property
    def starts(self) -> Array:
        return np.concatenate([[0], np.cumsum(self.widths)])

    @cached_property
    def owners(self) -> Array:
        return np.repeat(np.arange(len(self.widths)), self.widths)

    def dimensions(self, columns: Array) -> Array:
        """The dimensions of some columns, in that order."""
        widths = self.widths[columns]
        return np.arange(widths.sum()) + np.repeat(self.starts[columns] - np.cumsum(widths) + widths, widths)

    def of(self, columns: Array) -> GaussianEncoding:
        return GaussianEncoding(self.levels[columns], self.widths[columns], self.knots[columns], self.scores[columns])

    def encode(self, x: Array) -> Array:
        require(x.shape[1] == len(self.levels), "table width")
        z = np.zeros((len(x), self.starts[-1]))
        _encode(np.ascontiguousarray(x, float), self.levels, self.starts, self.knots, self.scores, z)
        return z

    def coordinates(self, x: Array, completed: Array) -> Array:
        """One float32 per column to measure distances by: a label's code, or a number's least skewed dimension."""
        points = np.empty(x.shape, np.float32)
        _coordinates(np.ascontiguousarray(x, float), completed, self.levels, self.starts, points)
        return points


def fit_encoding(x: Array, levels: Array, most_classes: int = MOST_CLASSES) -> GaussianEncoding:
    widths = np.ones(len(levels), np.int64)
    knots, scores = np.zeros((2, len(levels), len(_GRID)))
    for j, column in enumerate(np.sort(x.T, axis=1)):
        values = column[: np.searchsorted(column, np.nan)]
        if levels[j]:
            common = int(np.sum(np.bincount(values.astype(np.intp)) >= _LEAST_LEVEL_COUNT))
            widths[j] = min(levels[j], most_classes, max(2, common + 1))
        elif len(values):
            knots[j] = values[(_GRID_SHARES * len(values)).astype(np.intp)]
            knots[j, [0, -1]] = values[[0, -1]]
            ranks = np.searchsorted(values, knots[j], "left") + np.searchsorted(values, knots[j], "right")
            scores[j] = np.interp(ranks / (2 * len(values)), _FINE_SHARES, _FINE_GRID)
            sample = values[:: max(1, len(values) // 2000)]
            normal = np.interp(sample, knots[j], scores[j])
            if normal.std() > 0:
                scores[j] = (scores[j] - normal.mean()) / normal.std()
                widths[j] += np.corrcoef(sample, normal)[0, 1] < _SKEWED_BELOW
    return GaussianEncoding(levels, widths, knots, scores)


@bare_kernel
def _encode(x: Array, levels: Array, starts: Array, knots: Array, scores: Array, z: Array) -> None:
    last = knots.shape[1] - 1
    for i in range(len(x)):
        for j in range(len(levels)):
            value, start, stop = x[i, j], starts[j], starts[j + 1]
            if np.isnan(value):
                for d in range(start, stop):
                    z[i, d] = np.nan
            elif levels[j]:
                z[i, min(start + max(int(value), 0), stop - 1)] = 1.0
            else:
                reach = knots[j, last] - knots[j, 0]
                z[i, start] = min(max(value, knots[j, 0] - reach), knots[j, last] + reach)
                if stop - start == 2:
                    above = 0
                    for k in range(last):
                        above += knots[j, k] < value
                    below = max(above - 1, 0)
                    span = knots[j, above] - knots[j, below]
                    share = min((value - knots[j, below]) / span, 1.0) if span > 0 else 0.0
                    z[i, start + 1] = scores[j, below] + share * (scores[j, above] - scores[j, below])


@bare_kernel
def _coordinates(x: Array, completed: Array, levels: Array, starts: Array, points: Array) -> None:
    for i in range(len(x)):
        for j in range(len(levels)):
            if not levels[j]:
                points[i, j] = completed[i, starts[j + 1] - 1]
            elif not np.isnan(x[i, j]):
                points[i, j] = x[i, j]
            else:
                best = starts[j]
                for d in range(starts[j], starts[j + 1]):
                    if completed[i, d] > completed[i, best] + 1e-9:
                        best = d
                points[i, j] = best - starts[j]

"""The default method for wide tables: one Gaussian for all columns and, given enough rows, a network to correct it."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from unmiss.arrays import Array
from unmiss.models.conformal import ConformalIntervals
from unmiss.models.gaussian.conjugate_gradient import DenseGaussian, FactorGaussian
from unmiss.models.onehot import OneHot
from unmiss.models.wide.residual_network import ResidualNetwork
from unmiss.parallel import blocks, parallel_map
from unmiss.stored import require, shaped, stored

_BLOCK_CELLS = 400_000


@stored("wide-scaling")
class Scaling:
    """Centre each dimension and divide it by its range. A deviation would blow up columns that are nearly constant."""

    coding: OneHot
    centre: Array
    scale: Array
    low: Array
    high: Array

    def __post_init__(self) -> None:
        parts = (self.centre, self.scale, self.low, self.high)
        require(all(shaped(part, np.float32, self.coding.width) for part in parts), "scaling")

    def scaled(self, x: Array) -> tuple[Array, Array]:
        """The rows, with zeros in their gaps, and the gaps."""
        z = self.coding.encode(x)
        gaps = np.isnan(z)
        z -= self.centre
        z /= self.scale
        np.clip(z, 2 * self.low - self.high, 2 * self.high - self.low, out=z)
        z[gaps] = 0
        return z, gaps

    @property
    def ends(self) -> Array:
        return np.array([self.low, self.high])

    def unscaled(self, z: Array) -> Array:
        return np.clip(z, self.low, self.high) * self.scale + self.centre


@stored("wide-calibration")
class Calibration:
    """From held-out cells: each column's error, `intervals` for errors in those units, and the accuracy of labels
    at each of the `scores` that the winning level can have."""

    errors: Array
    usual_headroom: Array
    intervals: ConformalIntervals
    scores: Array
    accuracies: Array


@stored("wide")
class WideModel:
    """A dimension's prediction is `gains * (Gaussian fill + network_weight * correction)`; no gain leaves the mean."""

    scaling: Scaling
    gaussian: DenseGaussian | FactorGaussian
    network: ResidualNetwork | None
    network_weight: float
    gains: Array
    calibration: Calibration | None

    def __post_init__(self) -> None:
        width = self.scaling.coding.width
        require(self.gaussian.width == width and shaped(self.gains, np.float32, width), "wide model")

    @property
    def levels(self) -> Array:
        return self.scaling.coding.levels

    def fill(self, x: Array, threads: int) -> Array:
        return self.assess(x, (), threads)[0]

    def assess(self, x: Array, levels: Sequence[float], threads: int) -> tuple[Array, Array]:
        """The filled rows and, for each level, each gap's interval's half-width or its label's probability."""
        filled, uncertainty, known = x.copy(), np.zeros((len(levels), *x.shape)), self.calibration

        def fill_block(rows: slice) -> None:
            predicted = self.predict(x[rows])
            np.copyto(filled[rows], self.scaling.coding.decode(predicted), where=np.isnan(x[rows]))
            if levels and known:
                difficulties = self.difficulties(x[rows], predicted, known.usual_headroom)
                chances = np.interp(self.top(predicted), known.scores, known.accuracies)
                for own, level in zip(uncertainty, levels, strict=True):
                    own[rows] = np.where(
                        self.levels, chances, known.errors * known.intervals.half_widths(difficulties, level)
                    )

        parallel_map(fill_block, blocks(len(x), max(64, _BLOCK_CELLS // len(self.gains))), threads)
        return filled, uncertainty

    def parts(self, z: Array, gaps: Array) -> tuple[Array, Array]:
        """The Gaussian's fill of scaled rows, and the network's correction of it, both within the range."""
        filled = self.gaussian.complete(z, gaps)
        ends = self.scaling.ends
        change = 0 if self.network is None else self.network.correction(filled, gaps, ends)
        inside = np.clip(filled, *ends)
        return inside, np.clip(filled + change, *ends) - inside

    def predict(self, x: Array) -> Array:
        filled, change = self.parts(*self.scaling.scaled(x))
        return self.combine(filled, change)

    def combine(self, filled: Array, change: Array) -> Array:
        return self.scaling.unscaled(self.gains * (filled + np.float32(self.network_weight) * change))

    def top(self, predicted: Array) -> Array:
        """Each column's largest dimension: a number's value, or the score of a label's winning level."""
        return np.maximum.reduceat(predicted, self.scaling.coding.starts[:-1], axis=1)

    def headroom(self, predicted: Array) -> Array:
        """How much room a prediction has to be wrong: none at either end of its column's range."""
        low, high = self._ends
        value = self.top(predicted)
        return np.sqrt(np.maximum((value - low) * (high - value), 0))

    def difficulties(self, x: Array, predicted: Array, usual_headroom: Array) -> Array:
        """(rows, columns, measures) near 1: headroom, the share of the row that is gone, and how unusual it is."""
        gaps = np.isnan(x)
        size = np.sum(x**2, axis=1, where=~gaps & (self.levels == 0)) / ((~gaps).sum(axis=1) + 1)
        measures = self.headroom(predicted) / usual_headroom, gaps.mean(axis=1)[:, None], np.sqrt(size)[:, None]
        return np.stack(np.broadcast_arrays(*measures), axis=-1)

    @cached_property
    def _ends(self) -> Array:
        return self.top(self.scaling.unscaled(self.scaling.ends))

"""The chance that a value goes undetected, and what a gap therefore says about its value."""

import numpy as np
import scipy  # Its modules load on first use, which spares a table without limits.

from unmiss.arrays import Array
from unmiss.stored import require, stored

_RAREST = 1e-4
_FAR = 5.0  # widths above its limit, where a value is detected for certain


@stored("dropout-curve")
class DropoutCurve:
    """A value `y` is lost with chance `stray + (1 - stray) * Phi((limit - y) / width)`.

    Without the `stray` gaps, one lost injection would drag a strong signal down to the limit.
    """

    width: float
    stray: float

    def __post_init__(self) -> None:
        require(self.width > 0 and 0 < self.stray < 1, "dropout curve")

    def chance(self, depths: Array, variances: Array | float = 0.0) -> Array:
        """Of losing a normal value whose mean lies so far below the limit."""
        return self.stray + (1 - self.stray) * scipy.special.ndtr(depths / np.sqrt(variances + self.width**2))

    def evidence(self, depths: Array, variances: Array) -> tuple[Array, Array]:
        """The slope and minus the curvature of a gap's log likelihood, in its mean."""
        spreads = np.sqrt(variances + self.width**2)
        z = depths / spreads
        ratios = (1 - self.stray) * _density(z) / self.chance(depths, variances)
        return -ratios / spreads, ratios * (z + ratios) / spreads**2

    def detection_slopes(self, heights: Array) -> tuple[Array, Array]:
        """The observed values that are near their limits, by position, and the slope of each in its limit."""
        near = np.flatnonzero(heights < _FAR * self.width)
        z = np.maximum(heights[near] / self.width, -_FAR)
        return near, -_density(z) / scipy.special.ndtr(z) / self.width

    def improved(self, heights: Array, depths: Array, variances: Array, narrowest: float) -> DropoutCurve:
        """One scoring step, from the observed values' heights over their limits and the gaps' depths below theirs."""
        near, slopes = self.detection_slopes(heights)
        of_gaps = self.evidence(depths, variances)[0] * depths * self.width**2 / (variances + self.width**2)
        scores = np.concatenate([slopes * np.maximum(heights[near], -_FAR * self.width), of_gaps])
        width = self.width * np.exp(np.clip(scores.sum() / (scores @ scores + 1), -0.5, 0.5))
        # Cells far above the limit tell the stray rate, and those near it would slow EM down.
        clear = 1 - scipy.special.ndtr(depths / np.sqrt(variances + self.width**2))
        odds = clear / self.chance(depths, variances)
        stray = self.stray + (odds.sum() - len(heights) / (1 - self.stray)) / (odds @ odds + len(heights))
        stray = np.clip(stray, self.stray / 3, 3 * self.stray)
        return DropoutCurve(float(max(width, narrowest)), float(np.clip(stray, _RAREST, 0.9)))


def _density(z: Array) -> Array:
    return np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)

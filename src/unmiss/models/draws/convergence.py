"""When chains have run long enough, and which of their sweeps to take as draws."""

from dataclasses import dataclass

import numpy as np

from unmiss.arrays import Array

CHAINS = 4
CONVERGED = 1.1
_SHORTEST, _SPACING = 24, 4.8  # sweeps: of the part that is judged, and between a chain's draws
_GROWTH = 1.5
_IMMATERIAL = 0.12  # of the variance that wholly unpredictable values would have
_IMMATERIAL_SAMPLING_FRACTION = 0.02  # of the sampling variance of the whole column's mean


@dataclass(frozen=True)
class Run:
    """Each chain makes `sweeps`, and gives `count` draws from those after the first `warm_up`."""

    sweeps: int
    warm_up: int
    count: int

    @property
    def spacing(self) -> int:
        return (self.sweeps - self.warm_up) // self.count

    @property
    def taken(self) -> list[int]:
        return [self.sweeps - back * self.spacing for back in range(self.count)]

    def r_hat(self, traces: Array, missing_fractions: Array) -> Array:
        """Split R-hat for each column, from (chains, sweeps, columns, statistics) and its missing fraction.

        A chain is split into pieces of a few draws, so a low value also shows that its draws are far enough apart.
        """
        pieces = max(2, self.count * 2 // 5)
        length = (self.sweeps - self.warm_up) // pieces
        parts = traces[:, -pieces * length :].reshape(-1, length, *traces.shape[2:])
        within = parts.var(axis=1, ddof=1).mean(axis=0)
        excess = parts.mean(axis=1).var(axis=0, ddof=1) - within / length
        floors = np.maximum(_IMMATERIAL, _IMMATERIAL_SAMPLING_FRACTION / missing_fractions)[:, None]
        return np.asarray(np.sqrt(1 + np.maximum(np.mean(excess / (within + floors), axis=-1), 0)))


def schedules(m: int, most_sweeps: int) -> list[Run]:
    """Ever longer runs, each a continuation of the one before."""
    count = -(-m // CHAINS)
    judged, found = max(_SHORTEST, _SPACING * count), list[Run]()
    most_sweeps *= int(judged) // _SHORTEST
    while not found or judged * 4 / 3 <= most_sweeps:
        found.append(Run(int(judged * 4 / 3), int(judged / 3), count))
        judged *= _GROWTH
    return found

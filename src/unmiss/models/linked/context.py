"""What a table says about one column's gaps, beyond that column's neighbouring values.

Whatever smoother estimates the target is also applied to other series, as if they had the target's gaps. What it then
misses in them is their surprise: if humidity jumped during the outage, temperature probably did too.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np

from unmiss.arrays import Array
from unmiss.models.linked.smoother import smooth
from unmiss.panel import Panel

_CURVED = 3
_INDICATORS = 4
_LAGS = ((1,), (2, 3), (4, 5, 6, 7))  # in periods


@dataclass(frozen=True)
class Seasons:
    """What the periods of a panel need, worked out once for all columns."""

    panel: Panel
    periods: Array

    @cached_property
    def waves(self) -> list[Array]:
        angles = [
            2 * np.pi * k * self.panel.clock / period for period in self.periods for k in (1, 2) if period > 2 * k
        ]
        return [wave(angle) for angle in angles for wave in (np.sin, np.cos)]

    @cached_property
    def _rows(self) -> list[tuple[tuple[Array, Array], list[Array]]]:
        def lagged(period: float, multiples: tuple[int, ...]) -> Array:
            return np.array([self.panel.shifted(side * k * period) for k in multiples for side in (-1, 1)], np.int32)

        return [
            (self.panel.window(period / 2), [lagged(period, own) for own in _LAGS[: 1 if number else None]])
            for number, period in enumerate(self.periods)
        ]

    def echoes(self, values: Array) -> list[Array]:
        """How far a complete column was from its moving average, whole periods before and after each row."""
        found, sums = [], np.append(0, np.cumsum(values))
        for (starts, stops), lags in self._rows:
            swings = np.append(values - (sums[stops] - sums[starts]) / (stops - starts), 0).astype(np.float32)
            found += [swings[rows].sum(axis=0) / np.maximum((rows >= 0).sum(axis=0), 1) for rows in lags]
        return found


@dataclass(frozen=True)
class Evidence:
    """At a column's gaps: the smoother's estimate and its spreads, and the other series' surprises."""

    estimate: Array
    deviation: Array
    roughness: Array
    surprises: Array

    def __getitem__(self, rows: Array) -> Evidence:
        return Evidence(*(part[rows] for part in vars(self).values()))


@dataclass(frozen=True)
class Context:
    """`x` has gaps, and `completed` the best estimates so far. `across` says whether other groups count."""

    x: Array
    completed: Array
    levels: Array
    seasons: Seasons
    across: bool

    @property
    def panel(self) -> Panel:
        return self.seasons.panel

    @cached_property
    def dimensions(self) -> tuple[Array, Array]:
        """Each series' column, and for a label the code that it indicates."""
        widths = np.clip(self.levels - 1, 1, _INDICATORS)
        return np.repeat(np.arange(len(widths)), widths), np.concatenate([np.arange(width) for width in widths])

    def dimension(self, number: int) -> Array:
        column, code = (part[number] for part in self.dimensions)
        return self.completed[:, column] == code if self.levels[column] else self.completed[:, column]

    def series(self, target: int, dimensions: Array) -> Array:
        """The target, some other columns, its own seasons, and the other groups at the same moments."""
        own = self.completed[:, target]
        parts = [own, *map(self.dimension, dimensions), *self.seasons.waves, *self.seasons.echoes(own)]
        near = [np.clip(own, -4, 4) for own in parts[1 : 1 + min(_CURVED, len(dimensions))] if own.dtype != bool]
        parts += [first * second / 2 for first, second in combinations_with_replacement(near, 2)]
        if self.across:
            moments, swings = self.panel.moments, own - self.panel.means(own)
            parts.append(
                (np.bincount(moments, swings)[moments] - swings) / np.maximum(np.bincount(moments) - 1, 1)[moments]
            )
        return np.array(parts, np.float32).T

    def evidence(self, target: int, series: Array, params: Array) -> Evidence:
        gaps = np.isnan(self.x[:, target])
        estimates, deviation, roughness = smooth(series, gaps, self.panel, params)
        return Evidence(estimates[:, 0], deviation, roughness, series[gaps, 1:] - estimates[:, 1:])

    def with_fills(self, fills: dict[int, Array], *, in_place: bool = False) -> Context:
        completed = self.completed if in_place else self.completed.copy(order="F")
        for target, values in fills.items():
            completed[np.isnan(self.x[:, target]), target] = values
        return replace(self, completed=completed)

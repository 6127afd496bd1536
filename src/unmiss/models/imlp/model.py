"""A network for each missing pattern, and a shared one for the rest. Filling needs NumPy alone."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unmiss.arrays import Array
from unmiss.models.neural.layers import Network, bucket, perceptron, widened
from unmiss.models.onehot import OneHot
from unmiss.models.problem import Model
from unmiss.parallel import blocks
from unmiss.stored import require, shaped, stored

_FARTHEST = 100.0  # standard deviations
_CELLS_PER_BLOCK = 2**20


@dataclass(frozen=True)
class Units:
    """A table as a network sees it: one-hot labels and numbers, then a 1 for each number, then padding.

    A hidden cell's units are all zero, which no observed cell's are (bar the rarest levels of a column with very
    many). So the input carries its own mask.
    """

    coding: OneHot

    @cached_property
    def _numbers(self) -> Array:
        return np.flatnonzero(self.coding.levels == 0)

    @cached_property
    def owners(self) -> Array:
        """Each unit's column. Padding belongs to the first."""
        owners = np.concatenate([self.coding.owners, self._numbers])
        return widened(owners, bucket(len(owners)))

    @property
    def width(self) -> int:
        return len(self.owners)

    @property
    def outputs(self) -> int:
        return bucket(self.coding.width)

    def of(self, x: Array) -> Array:
        """Float32 rows of units, zero at gaps."""
        x = np.where(self.coding.levels == 0, np.clip(x, -_FARTHEST, _FARTHEST), x)
        units = np.zeros((len(x), self.width), np.float32)
        units[:, : self.coding.width] = np.nan_to_num(self.coding.encode(x), copy=False)
        units[:, self.coding.width : self.coding.width + len(self._numbers)] = ~np.isnan(x[:, self._numbers])
        return units


@stored("pattern-networks")
class PatternNetworks:
    """`own` stacks a network for each row of `patterns`. `shared` serves every other row, and sees gaps as `blank`."""

    coding: OneHot
    blank: Array
    shared: Network
    patterns: Array
    own: Network | None

    def __post_init__(self) -> None:
        units = Units(self.coding)
        require(shaped(self.blank, np.float32, units.width), "blank units")
        require(shaped(self.patterns, np.bool_, None, len(self.levels)), "patterns")
        require((self.own is None) == (len(self.patterns) == 0), "pattern networks")
        for network, stack in (self.shared, ()), (self.own, (len(self.patterns),)):
            expected = (stack, units.width, units.outputs)
            require(network is None or (network.stack, network.inputs, network.outputs) == expected, "network shape")

    @property
    def levels(self) -> Array:
        return self.coding.levels

    def fill(self, x: Array, threads: int) -> Array:
        units, filled = Units(self.coding), x.copy()
        networks = [self.shared.layers, *(self.own.unstacked() if self.own else [])]
        numbers = {pattern.tobytes(): number for number, pattern in enumerate(self.patterns, 1)}
        for block in blocks(len(x), max(1, _CELLS_PER_BLOCK // units.width)):
            gaps = np.isnan(x[block])
            # Double precision keeps a row's result from varying with the rows that it is multiplied with.
            inputs = np.where(gaps[:, units.owners], self.blank, units.of(x[block])).astype(np.float64)
            chosen = np.array([numbers.get(pattern.tobytes(), 0) for pattern in gaps])
            outputs = np.empty((len(gaps), units.outputs))
            for number in np.unique(chosen):
                outputs[chosen == number] = perceptron(networks[number], inputs[chosen == number])
            np.copyto(filled[block], self.coding.decode(outputs), where=gaps)
        return filled


@stored("bins")
class Bins:
    """Numbers cut into labels. A number column's `centres` are its bins' medians, and its `edges` lie between them."""

    levels: Array
    edges: list[Array]
    centres: list[Array]

    def __post_init__(self) -> None:
        require(shaped(self.levels, np.int64, None), "levels")
        require(len(self.edges) == len(self.centres) == np.count_nonzero(self.levels == 0), "bins")
        for edges, centres in zip(self.edges, self.centres, strict=True):
            require(shaped(edges, np.float64, None) and shaped(centres, np.float64, len(edges) + 1), "bins")

    @classmethod
    def of(cls, x: Array, levels: Array, most: int) -> Bins:
        """Bins of about equal counts, or one for each value of a column that has no more than `most`."""
        edges, centres = [], []
        for column in x.T[levels == 0]:
            values = np.sort(column[~np.isnan(column)]) if not np.isnan(column).all() else np.zeros(1)
            distinct = np.unique(values)
            tops = distinct if len(distinct) <= most else np.unique(values[len(values) * np.arange(1, most) // most])
            tops = tops[tops < distinct[-1]]
            edges.append((tops + distinct[np.searchsorted(distinct, tops) + 1]) / 2)
            centres.append(np.array([np.median(part) for part in np.split(values, np.searchsorted(values, edges[-1]))]))
        return cls(levels, edges, centres)

    @property
    def cut_levels(self) -> Array:
        levels = self.levels.copy()
        levels[self.levels == 0] = [len(centres) for centres in self.centres]
        return levels

    def cut(self, x: Array) -> Array:
        codes = x.copy()
        for j, edges in zip(np.flatnonzero(self.levels == 0), self.edges, strict=True):
            codes[:, j] = np.searchsorted(edges, x[:, j])
        return np.where(np.isnan(x), np.nan, codes)


@stored("binned")
class Binned:
    """A model of labels, applied to a table that has numbers too."""

    bins: Bins
    model: Model

    def __post_init__(self) -> None:
        require(np.array_equal(getattr(self.model, "levels", ()), self.bins.cut_levels), "binned model")

    @property
    def levels(self) -> Array:
        return self.bins.levels

    def fill(self, x: Array, threads: int) -> Array:
        filled = self.model.fill(self.bins.cut(x), threads)
        for j, centres in zip(np.flatnonzero(self.levels == 0), self.bins.centres, strict=True):
            filled[:, j] = centres[filled[:, j].astype(np.intp)]
        return np.where(np.isnan(x), filled, x)

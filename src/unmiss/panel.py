"""Rows in order of group and time, and who is next to whom."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unmiss.arrays import Array

_NEAR = 0.45  # steps


@dataclass(frozen=True)
class Panel:
    """`groups` are ascending codes. `clock` counts usual steps, ascends within a group, and is all 0 without a time."""

    groups: Array
    clock: Array

    def __len__(self) -> int:
        return len(self.groups)

    def __getitem__(self, rows: Array | slice) -> Panel:
        return Panel(self.groups[rows], self.clock[rows])

    @cached_property
    def firsts(self) -> Array:
        """Whether each row opens its group."""
        return np.diff(self.groups, prepend=-1) != 0

    @cached_property
    def members(self) -> Array:
        """Each row's group, numbered without holes."""
        return np.cumsum(self.firsts) - 1

    @cached_property
    def steps(self) -> Array:
        """The time since the row before, or -1 at the start of a group."""
        return np.where(self.firsts, -1.0, np.diff(self.clock, prepend=0))

    @cached_property
    def moments(self) -> Array:
        """A code for each step of the clock, which rows of different groups share."""
        return np.unique(np.floor(self.clock + 0.5), return_inverse=True)[1]

    @cached_property
    def _line(self) -> Array:
        """The groups end to end on one clock."""
        return np.cumsum(np.where(self.firsts, 1.0, self.steps))

    def shifted(self, lag: float) -> Array:
        """For each row, the row of its group that is this much later, or -1."""
        rows = np.minimum(np.searchsorted(self._line, self._line + lag - _NEAR), len(self) - 1)
        return np.where(
            (self.groups[rows] == self.groups) & (np.abs(self.clock[rows] - self.clock - lag) <= _NEAR), rows, -1
        )

    def window(self, reach: float) -> tuple[Array, Array]:
        """For each row, the start and stop of its group's rows that lie within `reach` of it."""
        edges = np.append(np.flatnonzero(self.firsts), len(self))
        starts, stops = (np.searchsorted(self._line, self._line + side * reach - 0.01) for side in (-1, 1))
        return np.maximum(starts, edges[self.members]), np.minimum(stops, edges[self.members + 1])

    def around(self, gaps: Array) -> tuple[Array, Array]:
        """For each gap of a column, its group's nearest observed rows before and after, or -1."""
        rows, seen = np.flatnonzero(gaps), np.concatenate([[-1], np.flatnonzero(~gaps), [-1]])
        after = np.cumsum(~gaps)[rows] + 1
        before, after = (
            np.where(self.groups[own] == self.groups[rows], own, -1) for own in (seen[after - 1], seen[after])
        )
        return before, after

    def find_phase_neighbours(self, missing_mask: Array, period: float, offsets: Iterable[int]) -> Array:
        """Return (offsets, rows) of the observed rows at the same phase of `period` in each row's group, or -1.

        An offset of -1 is the nearest such row before, and one of 2 is the second after.
        """
        phase_count = int(np.ceil(period))
        keys = self.members * phase_count + (np.floor(self.clock + 0.5) % period).astype(np.intp)
        order = np.argsort(keys, kind="stable")
        observed_rows = np.concatenate([[-1], order[~missing_mask[order]], [-1]])
        counts = np.empty(len(self), np.intp)  # of the observed rows up to each row, in that order
        counts[order] = np.cumsum(~missing_mask[order])
        positions = np.array([counts + offset + (offset < 0) * missing_mask for offset in offsets])
        rows = observed_rows[np.clip(positions, 0, len(observed_rows) - 1)]
        return np.where(keys[rows] == keys, rows, -1)

    def outages(self, gaps: Array) -> tuple[Array, Array]:
        """The first row and the length of each run of gaps in a column."""
        continues = np.append(gaps[1:] & gaps[:-1] & ~self.firsts[1:], False)
        starts = np.flatnonzero(gaps & ~np.roll(continues, 1))
        return starts, np.flatnonzero(gaps & ~continues) + 1 - starts

    def means(self, values: Array) -> Array:
        """Each row's group's mean of complete values."""
        return (np.bincount(self.members, values) / np.bincount(self.members))[self.members]

    def line(self, values: Array, *, forward: bool = False) -> Array:
        """A column's gaps by a straight line between their neighbours, or by the value before. NaN if there is none."""
        gaps = np.isnan(values)
        before, after = self.around(gaps)
        before, after = np.where(before < 0, after, before), np.where(after < 0, before, after)
        span = self.clock[after] - self.clock[before]
        share = (
            0
            if forward
            else np.divide(self.clock[gaps] - self.clock[before], span, np.full(len(span), 0.5), where=span > 0)
        )
        return np.where(before < 0, np.nan, values[before] + share * (values[after] - values[before]))

    def repeated(self, count: int) -> Panel:
        """Copies that share neither groups nor moments."""
        copies = np.arange(count).repeat(len(self))
        panel = Panel(np.tile(self.members, count) + copies * len(self), np.tile(self.clock, count))
        vars(panel)["moments"] = np.tile(self.moments, count) + copies * (self.moments.max() + 1)
        return panel

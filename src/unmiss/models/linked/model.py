"""Fill the gaps of linked rows from the table that they are in. The model holds no rows, and knows no group."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.models.linked.context import Context, Seasons
from unmiss.models.linked.labels import Choices, LinkedLabel
from unmiss.models.linked.numbers import GapInputs, LinkedNumber, Sweep
from unmiss.models.linked.smoother import smooth
from unmiss.panel import Panel
from unmiss.parallel import parallel_map
from unmiss.stored import require, shaped, stored, within


def without_spikes(x: Array, levels: Array) -> Array:
    """A copy in which a lone wild number takes its neighbour's value. It says nothing of the gaps around it."""
    x = np.array(x, order="F")
    for own in (x[:, j] for j in np.flatnonzero(levels == 0)):
        if len(rows := np.flatnonzero(~np.isnan(own))) >= 50:
            low, high = np.quantile(own[rows], [0.02, 0.98])
            wild = np.abs(own[rows] - (low + high) / 2) > 3 * (high - low)
            lone = np.flatnonzero(wild & ~np.roll(wild, 1) & ~np.roll(wild, -1) & (high > low))
            own[rows[lone]] = own[rows[np.abs(lone - 1)]]
    return x


def first_context(x: Array, levels: Array, seasons: Seasons, across: bool, smoothers: Array, threads: int) -> Context:
    """Each column completed from itself alone."""
    x = without_spikes(x, levels)
    completed, panel = x.copy(order="F"), seasons.panel
    completed[np.isnan(x)] = 0

    def complete(j: int) -> None:
        if (gaps := np.isnan(x[:, j])).any():
            completed[gaps, j] = (
                np.nan_to_num(panel.line(x[:, j], forward=True))
                if levels[j]
                else smooth(completed[:, j, None], gaps, panel, smoothers[j])[0][:, 0]
            )

    parallel_map(complete, range(len(levels)), threads)
    return Context(x, completed, levels, seasons, across)


@stored("linked")
class LinkedModel:
    """`smoothers` has a row of parameters for each column. Each list of `sweeps` improves on the one before."""

    levels: Array
    periods: Array
    across: bool
    smoothers: Array
    sweeps: list[list[Sweep]]
    columns: list[LinkedNumber | LinkedLabel]

    def __post_init__(self) -> None:
        require(shaped(self.smoothers, np.float64, len(self.levels), 6), "smoothers")
        require(within(np.array(self.targets, int), 0, len(self.levels)), "linked columns")

    @property
    def targets(self) -> list[int]:
        return [column.target for column in self.columns]

    def assess(
        self, x: Array, panel: Panel, alone: Array, confidence: Array, levels: Sequence[float], threads: int
    ) -> dict[int, tuple[Array, Array]]:
        """By column, its gaps' values and, for each level, their intervals' half-widths or their probabilities.

        `alone` is the table as filled row by row, and `confidence` the probabilities of those labels. A value is NaN
        where the links say nothing.
        """
        lacking = np.count_nonzero(np.isnan(x), axis=0) > 0
        first = context = first_context(
            x, self.levels, Seasons(panel, self.periods), self.across, self.smoothers, threads
        )
        for sweeps in self.sweeps:
            needed = [sweep for sweep in sweeps if lacking[sweep.target]]
            fills = parallel_map(lambda sweep, known=context: sweep.predict(known), needed, threads)  # type: ignore[misc]
            fills_by_target = {sweep.target: values for sweep, values in zip(needed, fills, strict=True)}
            context = context.with_fills(fills_by_target, in_place=context is not first)

        def fill(column: Any) -> tuple[Array, Array]:
            j, gaps = column.target, np.isnan(x[:, column.target])
            if self.levels[j]:
                values, chances = column.predict(
                    Choices.of(x[:, j], panel, alone[:, j], confidence[:, j], column.shares)
                )
                sure = np.tile(chances, (len(levels), 1))
            else:
                cells = GapInputs.of(column.last, context, first.completed[:, j], alone[:, j])
                difficulties = cells.difficulties(values := column.predict(cells))
                sure = np.array([column.intervals.half_widths(difficulties, level) for level in levels])
            return np.where(panel.means(gaps)[gaps] < 1, values, np.nan), sure

        columns = [column for column in self.columns if lacking[column.target]]
        return dict(zip((column.target for column in columns), parallel_map(fill, columns, threads), strict=True))

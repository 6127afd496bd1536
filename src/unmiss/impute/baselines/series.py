"""Baselines that look along a column, as pandas' `interpolate` and `ffill` do."""

from collections.abc import Sequence
from functools import partial
from typing import ClassVar

import numpy as np

from unmiss.arrays import Array
from unmiss.impute.baselines.simple import ModeImputer
from unmiss.models.linked.hiding import hide_outages
from unmiss.models.problem import HeldOut, Learned, LinkedProblem, MethodSpec
from unmiss.panel import Panel
from unmiss.parameters import Columns, keyword_parameters
from unmiss.stored import stored


@stored("line")
class LineModel:
    """`carried` marks the columns whose last value is carried forward."""

    carried: Array
    targets: list[int]
    across = False

    def assess(
        self, x: Array, panel: Panel, alone: Array, confidence: Array, levels: Sequence[float], threads: int
    ) -> dict[int, tuple[Array, Array]]:
        lines = {j: panel.line(x[:, j], forward=self.carried[j]) for j in self.targets}
        return {j: (line, np.full((len(levels), len(line)), 0.5)) for j, line in lines.items()}


def _learn_line(forward: bool, problem: LinkedProblem) -> Learned:
    x, model = problem.rows.x, LineModel((problem.rows.levels > 0) | forward, problem.targets)
    hidden = hide_outages(np.isnan(x), problem.panel, problem.targets, 1, np.random.default_rng(problem.rows.seed))
    masked, held_out = np.where(hidden, np.nan, x), {}
    for index, (line, _) in model.assess(masked, problem.panel, x, x, [], 1).items():
        rows = np.flatnonzero(hidden[:, index])
        held_out[index] = HeldOut(rows, x[rows, index], np.nan_to_num(line[hidden[np.isnan(masked[:, index]), index]]))
    return Learned(model, held_out)


@keyword_parameters
class InterpolateImputer(ModeImputer):
    """Fill a number by a straight line between its group's neighbouring values, and carry a label forward.

    The group and the time are found unless named. Without a time, the rows' own order is used.

    Parameters
    ----------
    {shared}

    Examples
    --------
    >>> import polars as pl, unmiss
    >>> unmiss.baselines.InterpolateImputer().fit_transform(pl.DataFrame({"level": [1.5, None, 2.5]}))["level"][1]
    2.0
    """

    group: Columns = "auto"
    time: Columns = "auto"
    _forward: ClassVar[bool] = False

    def _get_method_spec(self) -> MethodSpec:
        return MethodSpec(self._learn, learn_panel=partial(_learn_line, self._forward), needs_row_order=True)


class CarryForwardImputer(InterpolateImputer):
    """Fill each gap with its group's last value before it, or else the first after it.

    Parameters
    ----------
    {shared}

    Examples
    --------
    >>> import polars as pl, unmiss
    >>> unmiss.baselines.CarryForwardImputer().fit_transform(pl.DataFrame({"level": [1.5, None, 2.5]}))["level"][1]
    1.5
    """

    _forward = True

"""The default method for all but very wide tables: one model per column, each fitted once."""

from collections.abc import Sequence
from functools import cached_property
from itertools import count

import numpy as np

from unmiss.arrays import Array
from unmiss.models.columnwise.column_fit import fit_column
from unmiss.models.columnwise.column_model import ColumnModel
from unmiss.models.columnwise.conditional import JointModel, TargetView
from unmiss.models.columnwise.joint_fit import JointFit
from unmiss.models.problem import HeldOut, Learned, Problem
from unmiss.parallel import blocks, parallel_map
from unmiss.stored import stored

_BLOCK_ROWS = 2_048


@stored("narrow")
class ColumnwiseModel:
    joint: JointModel
    models: list[ColumnModel]

    def __post_init__(self) -> None:
        self.views  # noqa: B018  Building the views checks each model against the joint one.

    @cached_property
    def views(self) -> list[TargetView]:
        return [model.view(self.joint) for model in self.models]

    @property
    def levels(self) -> Array:
        return self.joint.encoding.levels

    def fill(self, x: Array, threads: int) -> Array:
        return self.assess(x, (), threads)[0]

    def assess(self, x: Array, levels: Sequence[float], threads: int) -> tuple[Array, Array]:
        """The filled rows and, for each level, each gap's interval's half-width or its label's probability."""
        filled, uncertainty, gaps = x.copy(), np.zeros((len(levels), *x.shape)), np.isnan(x)
        lacking = [np.flatnonzero(gaps[:, view.target]) for view in self.views]
        tasks = [(index, rows[block]) for index, rows in enumerate(lacking) for block in blocks(len(rows), _BLOCK_ROWS)]

        def fill_cells(task: tuple[int, Array]) -> None:
            model, view, rows = self.models[task[0]], self.views[task[0]], task[1]
            found = model.predict(view, x[rows])
            filled[rows, view.target] = found.values
            for own, level in zip(uncertainty, levels, strict=True):
                own[rows, view.target] = (
                    model.intervals.half_widths(found.uncertainty, level) if model.intervals else found.uncertainty
                )

        parallel_map(fill_cells, tasks, threads if len(x) > 200 else 1)
        return filled, uncertainty


def learn_columnwise(problem: Problem, joint_fit: JointFit, targets: list[int]) -> Learned:
    # The slowest columns go first, so that no thread is left alone with one at the end.
    targets = sorted(targets, key=lambda j: -joint_fit.joint.encoding.widths[j])
    finished = count(1)

    def fit(target: int) -> tuple[ColumnModel, HeldOut]:
        result = fit_column(joint_fit, target)
        problem.progress("Fitting columns", next(finished), len(targets))
        return result

    models, trials = zip(*parallel_map(fit, targets, problem.threads), strict=True)
    return Learned(ColumnwiseModel(joint_fit.joint, list(models)), dict(zip(targets, trials, strict=True)))

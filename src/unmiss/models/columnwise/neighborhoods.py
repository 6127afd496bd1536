"""Models for each column of a table too wide for one Gaussian: each set of related columns is a table of its own."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from unmiss.arrays import Array
from unmiss.models.columnwise.joint_fit import fit_joint
from unmiss.models.columnwise.model import ColumnwiseModel, learn_columnwise
from unmiss.models.problem import HeldOut, Learned, Problem
from unmiss.models.wide.model import WideModel
from unmiss.parallel import blocks, matrix_threads
from unmiss.progress import silent
from unmiss.stored import require, shaped, stored, within

_PARTNERS = 16
_PROBED, _PROBE_PARTNERS = 24, 8
_CLEARLY = 1.15
_MOST_COLUMNS = 112
_CORRELATION_ROWS = 2_000
_CORRELATIONS_AT_ONCE = 4_000_000


@stored("neighborhoods")
class NeighborhoodModel:
    """`models[k]` sees the table's `columns[k]`, and fills some of those. The `wide` model fills the rest."""

    wide: WideModel
    columns: list[Array]
    models: list[ColumnwiseModel]

    def __post_init__(self) -> None:
        for columns, model in zip(self.columns, self.models, strict=True):
            require(shaped(columns, np.int64, None) and within(columns, 0, len(self.levels)), "neighborhood")
            require(np.array_equal(self.levels[columns], model.levels), "neighborhood")

    @property
    def levels(self) -> Array:
        return self.wide.levels

    def fill(self, x: Array, threads: int) -> Array:
        return self.assess(x, (), threads)[0]

    def assess(self, x: Array, levels: Sequence[float], threads: int) -> tuple[Array, Array]:
        """As `ColumnwiseModel.assess`."""
        filled, uncertainty = self.wide.assess(x, levels, threads)
        for columns, model in zip(self.columns, self.models, strict=True):
            own = [view.target for view in model.views]
            values, reaches = model.assess(x.take(columns, axis=1), levels, threads)
            filled[:, columns[own]], uncertainty[:, :, columns[own]] = values[:, own], reaches[:, :, own]
        return filled, uncertainty


def learn_neighborhoods(problem: Problem, targets: list[int], wide: Learned) -> Learned:
    rows = np.random.default_rng(problem.seed).permutation(len(problem.x))
    partners = _partners(problem, rows, targets, _PARTNERS)
    sets, models, held_out = [], [], dict[int, HeldOut]()
    for members, columns in _neighborhoods(partners):
        problem.progress("Fitting columns", len(held_out), len(partners))
        learned = _learn_among(problem, columns, members)
        sets.append(columns)
        models.append(learned.model)
        held_out |= learned.held_out
    return Learned(NeighborhoodModel(wide.model, sets, models), wide.held_out | held_out)


def probe_neighborhoods(problem: Problem, targets: list[int]) -> dict[int, HeldOut]:
    """How some columns would fare. Of so many partners some fit by chance, so other rows choose them than judge."""
    choosing, judging = np.array_split(np.random.default_rng(problem.seed).permutation(len(problem.x)), 2)
    partners = _partners(problem, choosing, targets[:: max(1, len(targets) // (4 * _PROBED))], _PROBE_PARTNERS)
    if not (probed := list(partners)[:: max(1, len(partners) // _PROBED)]):
        return {}
    tested = _learn_among(problem, np.unique(np.concatenate([probed, *(partners[j] for j in probed)])), probed).held_out
    for j, own in tested.items():
        if own.by_row is not None:
            rows = judging[~np.isnan(own.by_row[0, judging])]
            tested[j] = HeldOut(rows, problem.x[rows, j], own.by_row[0, rows])
    return tested


def _partners(problem: Problem, rows: Array, targets: list[int], count: int) -> dict[int, Array]:
    """The columns most correlated with each target, and more than by chance. A target with no clear one is left out.

    A number counts as itself or as its size, which shows a curve; a label as either of its two commonest levels.
    """
    x, labels = problem.x[rows[:_CORRELATION_ROWS]].astype(np.float32), problem.levels > 0
    gaps, x = np.isnan(x), np.where(labels, x, np.clip(x, -4, 4))
    ways = [_unit_columns(np.where(labels, x == code, own), gaps) for code, own in enumerate([x, np.abs(x)])]
    found, chance = {}, np.sqrt(2 * np.log(x.shape[1]) / len(x))
    with matrix_threads(problem.threads):
        for block in blocks(len(targets), 1 + _CORRELATIONS_AT_ONCE // x.shape[1]):
            strengths = np.maximum(*(np.abs(ways[0][:, targets[block]].T @ own) for own in ways))
            strengths[problem.source == np.array(targets[block])[:, None]] = -1
            best = np.argpartition(-strengths, count, axis=1)[:, :count]
            for j, places, own in zip(targets[block], best, strengths, strict=True):
                if own[places].max() > _CLEARLY * chance:
                    found[j] = places[own[places] > chance]
    return found


def _unit_columns(z: Array, gaps: Array) -> Array:
    z = np.where(gaps, 0, z - z.sum(axis=0, where=~gaps) / np.maximum((~gaps).sum(axis=0, dtype=np.float32), 1))
    return z / (np.linalg.norm(z, axis=0) + 1e-9)


def _neighborhoods(partners: dict[int, Array]) -> Iterator[tuple[list[int], Array]]:
    """Sets of targets, each with the columns that they need. A set grows through its partners, who share many."""
    waiting = dict.fromkeys(partners)
    while waiting:
        members, columns = list[int](), dict[int, None]()
        while waiting and len(columns) < _MOST_COLUMNS - _PARTNERS:
            members.append(target := next((j for j in columns if j in waiting), next(iter(waiting))))
            del waiting[target]
            columns |= dict.fromkeys([target, *partners[target].tolist()])
        yield members, np.sort(list(columns))


def _learn_among(problem: Problem, columns: Array, targets: list[int]) -> Learned:
    """A model of the table's `columns`, with held-out cells under the table's own numbers."""
    place = {j: own for own, j in enumerate(columns.tolist())}
    part = replace(
        problem,
        x=problem.x.take(columns, axis=1),
        levels=problem.levels[columns],
        target_mask=np.isin(columns, targets),
        source=np.array([place.get(problem.source[j], own) for j, own in place.items()]),
        progress=silent,
        applicable={place[j]: rows for j, rows in problem.applicable.items() if j in place},
    )
    with matrix_threads(1):
        joint_fit = fit_joint(part, len(problem.levels))
        learned = learn_columnwise(part, joint_fit, [place[j] for j in targets])
    return Learned(learned.model, {int(columns[j]): own for j, own in learned.held_out.items()})

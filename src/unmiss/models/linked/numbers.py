"""A number's gaps: the smoother's estimate, corrected by the surprises and by what the row says alone."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unmiss.arrays import Array
from unmiss.models.blending import nonnegative_weights
from unmiss.models.conformal import ConformalIntervals
from unmiss.models.linked.context import Context, Evidence
from unmiss.stored import require, shaped, stored

FOLDS = 4
_PENALTIES = (0.02, 0.2, 2.0, 20.0)
_HUBER = 3.5


@stored("correction")
class ClippedRidge:
    """Each input counts only up to its limit, in the smoother's deviations: one wild cell must not spread."""

    weights: Array
    limits: Array

    def predict(self, design: Array, deviation: Array) -> Array:
        return (np.clip(design / deviation[:, None], -self.limits, self.limits) * self.weights).sum(axis=1) * deviation


@stored("sweep")
class Sweep:
    """A regression on the surprises of some `dimensions`, under a smoother's `params`."""

    target: int
    dimensions: Array
    params: Array
    regression: ClippedRidge

    def __post_init__(self) -> None:
        require(shaped(self.params, np.float64, 6) and shaped(self.dimensions, np.int64, None), "sweep")

    def evidence(self, context: Context) -> Evidence:
        return context.evidence(self.target, context.series(self.target, self.dimensions), self.params)

    def predict(self, context: Context) -> Array:
        evidence = self.evidence(context)
        return evidence.estimate + self.regression.predict(evidence.surprises, evidence.deviation)


@dataclass(frozen=True)
class GapInputs:
    """All that the last step knows of some gaps. `rivals` are other estimates: the last sweep's first."""

    evidence: Evidence
    rivals: Array
    alone: Array

    @classmethod
    def of(cls, sweep: Sweep, context: Context, first: Array, alone: Array) -> GapInputs:
        own = context.x[:, sweep.target]
        gaps, line = np.isnan(own), context.panel.line(own)
        rivals = [context.completed[gaps, sweep.target], first[gaps], np.where(np.isnan(line), first[gaps], line)]
        return cls(sweep.evidence(context), np.column_stack(rivals), alone[gaps])

    def __getitem__(self, rows: Array) -> GapInputs:
        return GapInputs(self.evidence[rows], self.rivals[rows], self.alone[rows])

    @cached_property
    def design(self) -> Array:
        return np.hstack([self.evidence.surprises, self.rivals - self.evidence.estimate[:, None]])

    def leanings(self, alone_error: float) -> Array:
        """Ways in which the row alone may count for more where the series says less."""
        share = self.evidence.deviation**2 / (self.evidence.deviation**2 + alone_error**2)
        return np.column_stack([np.ones(len(share)), share, share**3])

    def leaned(self, linear: Array, alone_error: float, weights: Array) -> Array:
        differences = np.nan_to_num(self.alone - linear)  # `alone` is NaN where the row by itself is uninformative.
        return linear + np.minimum((self.leanings(alone_error) * weights).sum(axis=1), 1) * differences

    def difficulties(self, estimate: Array) -> Array:
        evidence, local = self.evidence, self.evidence.deviation * self.evidence.roughness
        moved = np.abs(estimate - evidence.estimate)
        disagreement = np.where(np.isnan(self.alone), evidence.deviation, np.abs(estimate - self.alone))
        return np.column_stack([evidence.deviation, local, local * evidence.roughness, moved, disagreement])


@stored("linked-number")
class LinkedNumber:
    """The `last` sweep's weights are for `GapInputs.design`. Estimates below `floor[0]` become `floor[1]`."""

    last: Sweep
    alone_error: float
    leaning: Array
    floor: list[float] | None = None
    intervals: ConformalIntervals | None = None

    @property
    def target(self) -> int:
        return self.last.target

    def predict(self, cells: GapInputs) -> Array:
        linear = cells.evidence.estimate + self.last.regression.predict(cells.design, cells.evidence.deviation)
        return floored(cells.leaned(linear, self.alone_error, self.leaning), self.floor)


def floored(estimate: Array, floor: list[float] | None) -> Array:
    return estimate if floor is None else np.where(estimate < floor[0], floor[1], estimate)


def fit_floor(estimate: Array, truth: Array) -> list[float] | None:
    """For a column such as rain, which is mostly at its least: a cut that leaves nearly as many fills there."""
    share = np.mean(truth == truth.min())
    return [float(np.quantile(estimate, share - 0.15 * (1 - share))), float(truth.min())] if share > 0.5 else None


def fit_regression(design: Array, aim: Array, evidence: Evidence, folds: Array) -> tuple[ClippedRidge, Array]:
    """A robust ridge regression, and its out-of-fold predictions. Cells count for less where more is unknown."""
    deviation = evidence.deviation
    rows, scales = design / deviation[:, None], np.sqrt(deviation)
    limits = 1.5 * np.quantile(np.abs(rows), 0.997, axis=0)
    rows, aim = np.clip(rows, -limits, limits) * (deviation / scales)[:, None], aim / scales
    # An input that is nearly always small must not get a weight that is wild when it is not.
    sizes = np.sqrt(np.mean(rows**2, axis=0)) + 0.3 * np.sqrt(np.mean(aim**2)) + 1e-12
    rows, trust, members = rows / sizes, np.ones(len(aim)), [folds == fold for fold in range(FOLDS)]
    weights, predicted = np.zeros(len(sizes)), np.zeros(len(aim))
    for _ in range(2 if len(sizes) else 0):
        weighted = rows * trust[:, None]
        grams = np.array([weighted[own].T @ rows[own] for own in members])
        moments = np.array([aim[own] @ weighted[own] for own in members])[:, :, None]
        ridges = np.multiply.outer(np.array(_PENALTIES) * np.sqrt(len(aim)), np.eye(len(sizes)))
        without = np.linalg.solve(grams.sum(axis=0) - grams + ridges[:, None], moments.sum(axis=0) - moments)[..., 0]
        trials = np.einsum("ij,pij->pi", rows, without[:, folds])
        best = ((trials - aim) ** 2 @ trust).argmin()
        weights, predicted = np.linalg.solve(grams.sum(axis=0) + ridges[best], moments.sum(axis=0))[:, 0], trials[best]
        misses = np.abs(predicted - aim)
        trust = 1 / np.maximum(misses / (_HUBER * np.mean(misses) + 1e-300), 1)
    return ClippedRidge(weights / sizes, limits), predicted * scales


def fit_leaning(cells: GapInputs, linear: Array, truth: Array, alone_error: float) -> Array:
    scales = np.sqrt(cells.evidence.deviation)
    pulls = cells.leanings(alone_error) * ((cells.alone - linear) / scales)[:, None]
    limit = 10 * np.quantile(np.abs(aim := (truth - linear) / scales), 0.95)
    return nonnegative_weights(pulls, np.clip(aim, -limit, limit), np.array([0, 0.2, 0.3]), 2)

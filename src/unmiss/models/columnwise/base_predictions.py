"""The base learners' predictions for some rows, from the Gaussians and the neighbours, and the final one.

Numbers are predicted as departures from their mean, and labels as logits over their classes.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unmiss.arrays import Array
from unmiss.models.blending import softmax
from unmiss.models.columnwise.conditional import Conditional, TargetView
from unmiss.models.columnwise.neighbors import NEIGHBOURS

_BY_RANK = 1 / (np.arange(NEIGHBOURS, dtype=np.float32) + 6)
_DIFFICULTY_MEASURES = 4


@dataclass(frozen=True)
class ColumnPrediction:
    """Each row's value or code. For a label, `uncertainty` is its probability; for a number, measures of difficulty."""

    values: Array
    uncertainty: Array


def point_estimates(view: TargetView, conditional: Conditional) -> Array:
    """The first Gaussian's estimate in brief: a number's value, or a label's likeliest class."""
    first = conditional.estimates[:, 0]
    return first[:, 0].argmax(axis=1).astype(np.float32) if view.classes else (first[:, 0, 0] + first[:, 1, 0]) / 2


@dataclass(frozen=True)
class BasePredictions:
    """Some rows, with their neighbours. `prior` is the mean or the classes' shares."""

    view: TargetView
    prior: Array
    donor_estimates: Array
    conditional: Conditional
    found: Array
    distances: Array

    def __getitem__(self, rows: slice) -> BasePredictions:
        return BasePredictions(
            self.view, self.prior, self.donor_estimates, self.conditional[rows], self.found[rows], self.distances[rows]
        )

    @cached_property
    def values(self) -> Array:
        return self.view.donor_values[self.found]

    @cached_property
    def point_estimate(self) -> Array:
        return point_estimates(self.view, self.conditional)

    @cached_property
    def shifts(self) -> Array:
        """How far the Gaussian puts the row from each of its neighbours."""
        return self.point_estimate[:, None] - self.donor_estimates[self.found]

    @cached_property
    def posteriors(self) -> Array:
        """(rows, Gaussian, classes)."""
        return softmax(self.conditional.estimates[:, :, 1] + np.log(self.prior))

    @cached_property
    def chances(self) -> Array:
        """The first Gaussian's probabilities, by both of its ways."""
        means = np.maximum(self.conditional.estimates[:, 0, 0], 0.03 * self.prior)
        return (means / means.sum(axis=1, keepdims=True) + self.posteriors[:, 0]) / 2

    def pair_features(self) -> Array:
        apart = np.minimum(np.abs(self.shifts), 1 if self.view.classes else 3)
        return self.view.neighbors.pair_features(
            self.conditional.points, self.conditional.known, self.found, self.distances, apart
        )

    def attention_values(self, truth: Array) -> Array:
        """Each neighbour's value or its probability of the true class, and last the Gaussian's."""
        if self.view.classes:
            agree = np.minimum(self.values, self.view.classes - 1) == truth[:, None]
            return np.hstack([agree, np.take_along_axis(self.chances, truth[:, None], 1)])
        return np.column_stack([self.values + 0.25 * self.shifts, self.point_estimate]) - self.prior

    def candidates(self, attention: Array) -> Array:
        """(candidate, row, output), in the order of `candidate_priors`."""
        near, own, estimates = attention[:, :-1], attention[:, -1:], self.conditional.estimates
        ranked = np.isfinite(self.distances) * _BY_RANK
        ranked /= ranked.sum(axis=1, keepdims=True) + 1e-12
        if self.view.classes:
            prior, polled = self.prior, _votes(self.values, ranked, self.view.classes)
            attended = own * self.chances + _votes(self.values, near, self.view.classes)
            votes = [np.log(attended + 0.02 * prior), np.log(polled + 0.1 * prior), polled]
            plain = [np.log(self.chances + 0.003 * prior), np.broadcast_to(np.log(prior), attended.shape)]
            gaussians = [*np.log(self.posteriors + 0.01 * prior).swapaxes(0, 1), *estimates[:, :, 0].swapaxes(0, 1)]
            return np.array([*votes, *plain, *gaussians], np.float32)
        residuals = self.values + self.shifts - self.point_estimate[:, None]
        means = [
            _weighted(near, self.values) + own[:, 0] * self.point_estimate,
            _weighted(near, residuals) + self.point_estimate,
            _weighted(ranked, self.values),
            _weighted(ranked, residuals) + self.point_estimate,
        ]
        return (np.array([*means, *estimates.reshape(len(estimates), -1).T]) - self.prior)[:, :, None]

    def features(self, candidates: Array, scores: Array, dimensions: Array) -> Array:
        """Input for the learners that correct the blended `scores`."""
        if self.view.classes:
            summary = list((scores - scores.mean(axis=1, keepdims=True)).T[: 1 if self.view.classes == 2 else 3])
        else:
            summary = [scores[:, 0], candidates[-1, :, 0], candidates[0, :, 0] - scores[:, 0]]
        extra = np.array([*summary, self.conditional.deviation], np.float32).T
        return np.ascontiguousarray(np.hstack([self.conditional.others.take(dimensions, axis=1), extra]))

    def halfway(self, scores: Array) -> Array:
        """Where the correcting learners start. From the whole blend they would add little that it has not said."""
        return (scores + np.log(self.prior)) / 2 if self.view.classes else scores / 2

    def prediction(self, attention: Array, candidates: Array, scores: Array) -> ColumnPrediction:
        near, own = attention[:, :-1], attention[:, -1]
        if self.view.classes:
            return self._label(softmax(scores.astype(float)), near, own)
        estimate, deviation = scores + self.prior, self.conditional.deviation
        apart = np.abs(self.values - estimate)
        discord = np.abs(candidates[:, :, 0] - scores[:, 0]).mean(axis=0)
        difficulties = [deviation, _weighted(near, apart) + own * deviation, apart.mean(axis=1), discord]
        return ColumnPrediction(estimate[:, 0].astype(float), np.array(difficulties).T)

    def _label(self, chances: Array, near: Array, own: Array) -> ColumnPrediction:
        last = self.view.classes - 1
        rare = np.full(len(chances), float(last))
        if self.view.encoding.levels[-1] > self.view.classes:
            # The last class stands for many rare labels. The neighbours say which, and how much of it that one has.
            votes = near * (self.values >= last)
            support = np.einsum("ijk,ik->ij", self.values[:, :, None] == self.values[:, None, :], votes)
            rare = np.maximum(np.take_along_axis(self.values, support.argmax(axis=1)[:, None], 1)[:, 0], rare)
            chances[:, last] *= support.max(axis=1) / (votes.sum(axis=1) + own * chances[:, last] + 1e-6)
        chosen = chances.argmax(axis=1)
        return ColumnPrediction(np.where(chosen == last, rare, chosen), chances.max(axis=1))


def candidate_priors(view: TargetView) -> Array:
    """The weights to blend the candidates by, where a column has too few rows to say."""
    count = len(view.joint.gaussians)
    if view.classes:
        return np.array([0.4, 0.1, 0.0, 0.25, 0.0, *[0.18 / count] * count, *[0.0] * count])
    return np.array([0.25, 0.25, 0.1, 0.1, *[0.15 / count] * (2 * count)])


def prior_prediction(view: TargetView, prior: Array, count: int) -> ColumnPrediction:
    """The mean, or the mode: levels are coded commonest first."""
    if view.classes:
        return ColumnPrediction(np.zeros(count), np.full(count, prior[0], float))
    return ColumnPrediction(np.full(count, prior[0], float), np.zeros((count, _DIFFICULTY_MEASURES)))


def _weighted(weights: Array, values: Array) -> Array:
    return np.einsum("ij,ij->i", weights, values)


def _votes(codes: Array, weights: Array, classes: int) -> Array:
    """(rows, classes) of the neighbours' summed weights."""
    cells = np.minimum(codes, classes - 1).astype(np.intp) + classes * np.arange(len(codes))[:, None]
    return np.bincount(cells.ravel(), weights.ravel(), classes * len(codes)).reshape(-1, classes).astype(np.float32)

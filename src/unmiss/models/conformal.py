"""Calibrated uncertainty, from errors on held-out cells."""

import numpy as np

from unmiss.arrays import Array
from unmiss.models.blending import nonnegative_weights
from unmiss.stored import require, shaped, stored

STANDARD_COVERAGE = 0.68  # of one standard deviation
_MOST_SCORES = 400
_FLOOR = 1e-9


@stored("spread")
class ConformalIntervals:
    """Split-conformal intervals. A cell's scale is a weighted sum of difficulties, and `scores` are the sorted
    held-out errors in units of their own scales."""

    weights: Array
    scores: Array

    def __post_init__(self) -> None:
        require(shaped(self.weights, np.float64, None) and shaped(self.scores, np.float64, None), "intervals")

    def half_widths(self, difficulties: Array, level: float) -> Array:
        """Infinite where too few errors were seen to promise the level."""
        rank = level * (len(self.scores) + 1)
        score = np.interp(rank, np.arange(len(self.scores) + 1), [0, *self.scores], right=np.inf)
        return score * _scales(difficulties, self.weights)


def fit_intervals(difficulties: Array, errors: Array, picks: Array | slice = np.s_[:]) -> ConformalIntervals:
    """`difficulties` is (cells, measures), each on the scale of an error. The `picks` are like the real gaps."""
    errors = np.abs(errors)
    measures = np.column_stack([np.ones(len(difficulties)), difficulties])
    if not len(errors):
        return ConformalIntervals(np.ones(measures.shape[1]), np.zeros(0))
    size = errors.mean() + _FLOOR
    means = measures.mean(axis=0) + _FLOOR
    measures, shares = measures / means, np.full(measures.shape[1], 1 / measures.shape[1])
    prior = shares
    for _ in range(2):
        # Errors vary as much as their scale, so each cell is weighed by its own.
        scale = measures @ shares + 0.1
        shares = nonnegative_weights(measures / scale[:, None], errors / size / scale, prior, 10)
    shares[0] += 0.02
    weights = shares * size / means
    scores = np.sort((errors / _scales(difficulties, weights))[picks])
    if len(scores) > _MOST_SCORES:
        scores = scores[np.arange(1, _MOST_SCORES + 1) * len(scores) // (_MOST_SCORES + 1)]
    return ConformalIntervals(weights, scores)


def _scales(difficulties: Array, weights: Array) -> Array:
    return weights[0] + difficulties @ weights[1:] + _FLOOR

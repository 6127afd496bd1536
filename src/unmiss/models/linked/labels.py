"""A label's gaps: a choice among the labels before and after, the group's commonest, and what the row says alone."""

from dataclasses import dataclass

import numpy as np

from unmiss.arrays import Array
from unmiss.models.blending import blended, fit_blend, softmax
from unmiss.panel import Panel
from unmiss.stored import require, shaped, stored

_BARRED = -30.0
_PRIOR = np.array([1, -1.5, 0.3, 0.3, 0.6, 0.6, 0.2, 1, 0.2, 0.3, 0.5, 0])  # a weight for each of `Choices.features`


@dataclass(frozen=True)
class Choices:
    """Each gap's `options` as codes, and (feature, gap, option) of what speaks for them and, last, for none."""

    options: Array
    features: Array

    @classmethod
    def of(cls, codes: Array, panel: Panel, alone: Array, confidence: Array, shares: Array) -> Choices:
        """`alone` and its `confidence` are for every row, and `shares` are the levels' in the column."""
        gaps, size = np.isnan(codes), len(shares)
        sides, members = np.array(panel.around(gaps)), panel.members[gaps]
        near = np.where(sides < 0, -1, np.nan_to_num(codes)[sides]).astype(np.intp)
        cells, counts = np.unique(panel.members[~gaps] * size + codes[~gaps].astype(np.intp), return_counts=True)
        commonest, order = np.zeros(panel.members[-1] + 1, np.intp), np.lexsort((-cells, counts))
        commonest[cells[order] // size] = cells[order] % size
        guess = np.nan_to_num(alone[gaps]).astype(np.intp)
        options = np.column_stack([guess, *near, commonest[members], 0 * guess, 0 * guess + 1])
        keys, cells, counts = members[:, None] * size + options, np.append(cells, -1), np.append(counts, 0)
        places = np.searchsorted(cells[:-1], keys)
        held = counts[places] * (cells[places] == keys)
        total = np.bincount(panel.members[~gaps], minlength=len(commonest))[members, None]
        distances = np.where(sides < 0, np.inf, np.abs(panel.clock[sides] - panel.clock[gaps]))[:, :, None]
        # Without a time, which rows are adjacent means nothing.
        same = (options == near[:, :, None]) & bool(panel.clock.any())
        sure, agrees = np.clip(np.nan_to_num(confidence[gaps, None]), 0.02, 0.98), options == guess[:, None]
        repeats = np.array([(options[:, :k] == options[:, k, None]).any(axis=1) for k in range(options.shape[1])]).T
        features = [
            _BARRED * (repeats | (options < 0)),
            np.zeros(options.shape),
            *same,
            *(same / np.maximum(distances, 0.5) ** 0.7),
            same[0] * (distances[0] < distances[1]) + same[1] * (distances[1] < distances[0]),
            held / (total + 1),
            np.log((held + shares[options]) / (total + 1)),
            agrees,
            agrees * np.log(sure / (1 - sure)),
            np.log(shares[options]),
        ]
        none = np.zeros((len(features), len(guess), 1))
        none[0], none[1] = _BARRED * (size <= 2), 1
        return cls(options, np.concatenate([features, none], axis=2).astype(np.float32))

    def __getitem__(self, rows: Array) -> Choices:
        return Choices(self.options[rows], self.features[:, rows])


@stored("linked-label")
class LinkedLabel:
    target: int
    shares: Array
    weights: Array

    def __post_init__(self) -> None:
        require(shaped(self.weights, np.float64, len(_PRIOR)) and shaped(self.shares, np.float64, None), "linked label")

    def predict(self, choices: Choices) -> tuple[Array, Array]:
        """Each gap's code and its probability."""
        chances = softmax(blended(choices.features, self.weights).astype(float))[:, :-1]
        return np.take_along_axis(choices.options, chances.argmax(axis=1)[:, None], 1)[:, 0] * 1.0, chances.max(axis=1)


def fit_label(target: int, shares: Array, choices: Choices, truth: Array) -> LinkedLabel:
    right = np.column_stack([choices.options == truth[:, None], np.ones(len(truth), bool)]).argmax(axis=1)
    return LinkedLabel(target, shares, fit_blend(choices.features, right, _PRIOR, firmness=0.2))

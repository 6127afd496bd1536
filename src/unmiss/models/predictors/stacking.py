"""Combine the row model's prediction with the evidence of texts, coordinates and keys, as held-out cells show best."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from unmiss.arrays import Array
from unmiss.models.blending import fit_blend, nonnegative_weights, softmax
from unmiss.models.columnwise.boosting import boost, boosting_params
from unmiss.models.conformal import STANDARD_COVERAGE, ConformalIntervals, fit_intervals
from unmiss.models.predictors.base import Evidence, LabelEvidence, NumberEvidence
from unmiss.models.trees import Forest
from unmiss.stored import require, shaped, stored

_USUAL_NOVELTY_QUANTILE = 0.95
_UNFAMILIAR_NOVELTY_FRACTION = 0.25  # of the range above the usual novelty, at which a predictor counts as unknown
_FALLBACK_EXPONENT = 6  # of the novelty, so that a predictor that is partly known keeps its weight
_MAX_DEVIATION_QUANTILE = 0.9
_PRIOR_CELL_COUNT = 20  # the weight of the prior blend
_MIN_TREE_CELL_COUNT = 200
_CANDIDATE_COUNT = 8  # labels that are scored for each cell
_VOTE_FLOOR = 0.03
_IMPOSSIBLE_LOGIT = -30.0


@dataclass(frozen=True)
class RowPrediction:
    """The row model's scores or codes, and their deviations or probabilities of error. Those are 0.5 if unknown."""

    scores: Array
    deviations: Array

    def select(self, cells: Array | slice) -> RowPrediction:
        return RowPrediction(self.scores[cells], self.deviations[cells])


@stored("number-stack")
class NumberStack:
    """`effect_variances` is what each predictor explains. A cell lacks that if its novelty is far above the usual."""

    weights: Array
    forest: Forest | None
    intervals: ConformalIntervals
    usual_novelties: Array
    effect_variances: Array
    max_deviation: float

    def __post_init__(self) -> None:
        require(shaped(self.effect_variances, np.float64, len(self.usual_novelties)), "stack")

    def predict(
        self, row: RowPrediction, evidence: Sequence[NumberEvidence], terms: Array, coverages: Sequence[float]
    ) -> tuple[Array, Array]:
        """Return the scores, and their (coverages, cells) half-widths."""
        candidates, novelties = _list_candidates(row, evidence), stack_novelties(evidence)
        scores = (candidates * self.weights[:, None]).sum(axis=0)
        unfamiliarities = measure_unfamiliarities(novelties, self.usual_novelties)
        if self.forest:
            corrections = self.forest.predict(_build_tree_features(scores, candidates, novelties, terms))[:, 0]
            scores = scores + (1 - unfamiliarities.max(axis=0)) * corrections
        difficulties = _list_difficulties(scores, row, evidence, self.usual_novelties)
        # The weights were learned where the predictors say something. Where none does, the row model is right.
        shifts = (unfamiliarities * novelties**_FALLBACK_EXPONENT).min(axis=0) * (row.scores - scores)
        lost_deviations = np.sqrt((unfamiliarities * self.effect_variances[:, None]).sum(axis=0) + shifts**2)
        half_widths = np.array([self.intervals.half_widths(difficulties, coverage) for coverage in coverages])
        # The last half-width enters the fill of a logarithmic column exponentially, so it is limited and not widened.
        half_widths[-1] = np.minimum(half_widths[-1], self.max_deviation)
        for index, coverage in enumerate(coverages[:-1]):
            half_widths[index] = np.hypot(
                half_widths[index], NormalDist().inv_cdf((1 + coverage) / 2) * lost_deviations
            )
        return scores + shifts, half_widths

    def match_errors(
        self, scores: Array, truth: Array, row: RowPrediction, novelties: Array, missing_novelties: Array
    ) -> Array:
        """Return held-out `scores` with errors of the size to expect at `missing_novelties`."""
        lost_variance = np.sum(
            _measure_excess(novelties, missing_novelties, self.usual_novelties) * self.effect_variances
        )
        errors = scores - truth
        return np.asarray(truth + errors * np.sqrt(1 + lost_variance / (np.mean(errors**2) + 1e-12)))


def fit_number_stack(
    row: RowPrediction, evidence: Sequence[NumberEvidence], terms: Array, truth: Array, seed: int
) -> tuple[NumberStack, Array]:
    """Return the stack, and its out-of-fold scores. The cells are in random order."""
    candidates, novelties = _list_candidates(row, evidence), stack_novelties(evidence)
    prior = np.zeros(len(candidates))
    prior[: 1 + len(evidence)] = 1 / (1 + len(evidence))
    weights = nonnegative_weights(candidates.T, truth, prior, 0)
    # The prior counts for less the more its error exceeds the best blend's.
    best_error, prior_error = (np.mean((blend @ candidates - truth) ** 2) + 1e-12 for blend in (weights, prior))
    weights = nonnegative_weights(candidates.T, truth, prior, _PRIOR_CELL_COUNT * best_error / prior_error)
    scores, forest = weights @ candidates, None
    if len(truth) >= _MIN_TREE_CELL_COUNT:
        params = boosting_params(len(truth), 1)
        features, folds = (
            _build_tree_features(scores, candidates, novelties, terms),
            np.arange(len(truth)) % params.models,
        )
        forest, boosted = boost(
            features, truth.astype(np.float32), scores[:, None].astype(np.float32), folds, params, seed
        )
        scores = boosted[:, 0].astype(float)
    usual_novelties = np.quantile(novelties, _USUAL_NOVELTY_QUANTILE, axis=1)
    difficulties = _list_difficulties(scores, row, evidence, usual_novelties)
    intervals = fit_intervals(difficulties, scores - truth)
    max_deviation = float(np.quantile(intervals.half_widths(difficulties, STANDARD_COVERAGE), _MAX_DEVIATION_QUANTILE))
    effect_variances = np.concatenate([np.mean(item.effects.astype(float) ** 2, axis=1) for item in evidence])
    return NumberStack(weights, forest, intervals, usual_novelties, effect_variances, max_deviation), scores


def stack_novelties(evidence: Sequence[Evidence]) -> Array:
    return np.vstack([item.novelties for item in evidence]).astype(float)


def measure_unfamiliarities(novelties: Array, usual_novelties: Array) -> Array:
    """Return (predictors, cells) from 0, where held-out cells were as novel, to 1, where none was nearly so."""
    usual = usual_novelties[:, None]
    return np.clip((novelties - usual) / (_UNFAMILIAR_NOVELTY_FRACTION * (1 - usual) + 1e-6), 0, 1)


def _measure_excess(novelties: Array, missing_novelties: Array, usual_novelties: Array) -> Array:
    """Return, for each predictor, how much more of it is unknown at the missing cells than at the held-out ones."""
    held_out, missing = (
        np.maximum(measure_unfamiliarities(values, usual_novelties), values).mean(axis=1)
        for values in (novelties, missing_novelties)
    )
    noise = 2 * novelties.std(axis=1) / np.sqrt(missing_novelties.shape[1])
    return np.clip((missing - held_out - noise) / (1 - held_out + 1e-6), 0, 1)


def _list_candidates(row: RowPrediction, evidence: Sequence[NumberEvidence]) -> Array:
    """Effects are candidates by themselves too, so that they can add to the row model and to one another."""
    effects = [item.effects.sum(axis=0) for item in evidence]
    return np.array(
        [row.scores, *(item.linear_part + own for item, own in zip(evidence, effects, strict=True)), *effects]
    )


def _build_tree_features(scores: Array, candidates: Array, novelties: Array, terms: Array) -> Array:
    differences = candidates[: (len(candidates) + 1) // 2] - scores
    effects = candidates[len(differences) :]
    return np.ascontiguousarray(np.vstack([scores, differences, effects, novelties, terms.T]).T, np.float32)


def _list_difficulties(
    scores: Array, row: RowPrediction, evidence: Sequence[NumberEvidence], usual_novelties: Array
) -> Array:
    novelties = np.minimum(stack_novelties(evidence), usual_novelties[:, None])
    spreads = [item.spreads for item in evidence if item.spreads is not None]
    return np.column_stack([row.deviations, np.abs(scores - row.scores), *np.sqrt(novelties), *spreads])


@stored("label-stack")
class LabelStack:
    """A conditional logit over each cell's likeliest labels and one further outcome: that it is none of them."""

    weights: Array
    class_counts: Array
    usual_novelties: Array

    def predict(self, row: RowPrediction, evidence: Sequence[LabelEvidence]) -> tuple[Array, Array]:
        """Return the codes and their probabilities."""
        codes, probabilities = _select_labels(*_build_choices(row, evidence, self.class_counts), self.weights)
        # Without a familiar predictor, a label is no more probable than the row model or its frequency makes it.
        unfamiliarities = measure_unfamiliarities(stack_novelties(evidence), self.usual_novelties).min(axis=0)
        fallbacks = np.where(
            codes == row.scores, 1 - row.deviations, self.class_counts[codes] / self.class_counts.sum()
        )
        return codes, probabilities - unfamiliarities * np.maximum(probabilities - fallbacks, 0)

    def match_errors(
        self, scores: Array, truth: Array, row: RowPrediction, novelties: Array, missing_novelties: Array
    ) -> Array:
        """Return held-out codes of which as many are the row model's as have no familiar predictor when missing."""
        fraction = _measure_excess(novelties, missing_novelties, self.usual_novelties).min()
        return np.where(np.arange(len(scores)) < fraction * len(scores), row.scores, scores)


def fit_label_stack(
    row: RowPrediction, evidence: Sequence[LabelEvidence], truth: Array, class_counts: Array
) -> tuple[LabelStack, Array, Array]:
    """Return the stack, and the codes and probabilities that it gives to these cells."""
    classes, features = _build_choices(row, evidence, class_counts, truth)
    is_true = (classes == truth[:, None]) & (features[0, :, :-1] == 0)
    choices = np.where(is_true.any(axis=1), is_true.argmax(axis=1), classes.shape[1])
    prior = np.zeros(len(features))
    prior[[0, 4]], prior[5::2], prior[6::2] = (1, 0.3), 2, 0.5
    weights = fit_blend(features, choices, prior, firmness=0.02)
    weights[0] = 1
    usual_novelties = np.quantile(stack_novelties(evidence), _USUAL_NOVELTY_QUANTILE, axis=1)
    return LabelStack(weights, class_counts, usual_novelties), *_select_labels(classes, features, weights)


def _build_choices(
    row: RowPrediction, evidence: Sequence[LabelEvidence], class_counts: Array, truth: Array | None = None
) -> tuple[Array, Array]:
    """Return each cell's candidate classes, and (features, cells, candidates + 1) with "none of them" last.

    A held-out cell's `truth` does not count toward its class, so a label that occurs once stands for an unseen one.
    """
    all_votes, cells = [votes for item in evidence for votes in item.votes], np.arange(len(row.scores))
    ranking = sum(all_votes[1:], all_votes[0]).toarray() + (class_counts / class_counts.sum() / 100).astype(np.float32)
    ranking[cells, row.scores.astype(np.intp)] = np.inf
    candidate_count = min(_CANDIDATE_COUNT, len(class_counts))
    classes = np.sort(np.argpartition(ranking, -candidate_count, axis=1)[:, -candidate_count:], axis=1)
    counts = class_counts[classes] - (0 if truth is None else classes == truth[:, None])
    total = class_counts.sum() - (truth is not None)
    other_counts = total - counts.sum(axis=1) + np.count_nonzero(class_counts == 1)
    counts = np.column_stack([counts, other_counts])
    row_logits = np.log((1.01 - row.deviations) / (0.01 + row.deviations))
    is_row_choice = np.column_stack([classes == row.scores[:, None], np.zeros(len(cells))])
    is_other = np.broadcast_to(np.arange(candidate_count + 1) == candidate_count, counts.shape)
    features = [
        np.where(counts > 0, 0, _IMPOSSIBLE_LOGIT),
        is_other,
        is_row_choice,
        is_row_choice * row_logits[:, None],
    ]
    features.append(np.log(np.maximum(counts, 1)))
    for votes in all_votes:
        votes.sort_indices()
        own = votes[cells.repeat(candidate_count), classes.ravel()].reshape(classes.shape)
        own = np.column_stack([own, np.zeros(len(cells))])
        features += [own, np.log1p(np.maximum(own, 0) / _VOTE_FLOOR)]
    return classes, np.array(features, float)


def _select_labels(classes: Array, features: Array, weights: Array) -> tuple[Array, Array]:
    probabilities = softmax((features * weights[:, None, None]).sum(axis=0))[:, :-1]
    return classes[np.arange(len(classes)), probabilities.argmax(axis=1)], probabilities.max(axis=1)

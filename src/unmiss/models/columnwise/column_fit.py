"""Fit one column's model, on rows made to look like its real gaps, and test it on folds that it has not seen."""

from dataclasses import dataclass, replace

import numpy as np

from unmiss.arrays import Array
from unmiss.models.blending import blended, fit_blend, gain_over_prior
from unmiss.models.columnwise.attention import attend, fit_attention
from unmiss.models.columnwise.base_predictions import (
    BasePredictions,
    ColumnPrediction,
    candidate_priors,
    point_estimates,
    prior_prediction,
)
from unmiss.models.columnwise.boosting import boost, boosting_params
from unmiss.models.columnwise.column_model import ColumnModel, Corrections, Ensemble
from unmiss.models.columnwise.conditional import TargetView
from unmiss.models.columnwise.joint_fit import FOLDS, VIEW_DIMENSIONS, JointFit
from unmiss.models.columnwise.neighbors import MOST_DISTANCE_COLUMNS
from unmiss.models.columnwise.random_features import fit_ridge
from unmiss.models.conformal import STANDARD_COVERAGE, fit_intervals
from unmiss.models.problem import HeldOut
from unmiss.models.validation import hide_like_gaps, outage_reaches
from unmiss.parallel import blocks

_VIEW_COLUMNS = 48
_LEARNER_DIMENSIONS = 28
_ATTENTION_ROWS = 2_500
_ROWS_IF_COMPLETE = 600
_LONG, _FEW_MODELS = 8_000, 2
_LEAST_ROWS = 5
_LEAST_TREE_ROWS = 40
_LEAST_RIDGE_ROWS, _RIDGE_ROWS_PER_DIMENSION = 100, 12
# Twice the log likelihood ratio that a prediction must reach over the mean or mode, as in a chi-square test.
# Stopping the trees at their best round gains a little even on noise, so they raise the bar.
_LEAST_GAIN, _LEAST_GAIN_WITH_TREES = 4.0, 7.0


@dataclass(frozen=True)
class _TrainingSet:
    """The rows that a column learns from: their true values, the same as the learners see them, and their folds."""

    base: BasePredictions
    values: Array
    truth: Array
    folds: Array
    rows: Array  # in the table


def fit_column(joint_fit: JointFit, target: int) -> tuple[ColumnModel, HeldOut]:
    rng = np.random.default_rng([joint_fit.seed, target])
    view = _choose_view(joint_fit, target)
    prior = _prior(view)
    if len(view.donor_rows) < _LEAST_ROWS:
        return _finish(view, prior, None, joint_fit.positions[view.donor_rows], view.donor_values, None)
    training = _training_set(joint_fit, view, prior, rng)
    base, truth = training.base, training.truth
    theta, attention = _learn_attention(training)
    candidates = base.candidates(attention)
    blend = fit_blend(candidates, truth, candidate_priors(view))
    scores, tested, corrections = blended(candidates, blend), np.ones(len(truth), bool), None
    # A column without gaps may never need filling, so it does without the costly learners.
    if joint_fit.corrects and joint_fit.rates[target] > 0 and len(truth) >= _LEAST_TREE_ROWS:
        corrections, scores, tested = _learn_corrections(joint_fit, training, candidates, blend, rng)
    if gain_over_prior(scores[tested], truth[tested], prior) < (_LEAST_GAIN_WITH_TREES if corrections else _LEAST_GAIN):
        return _finish(view, prior, None, training.rows, training.values, None)
    prediction = base.prediction(attention, candidates, scores)
    ensemble = Ensemble(base.donor_estimates, theta, blend, corrections)
    shown = ColumnPrediction(prediction.values[tested], prediction.uncertainty[tested])
    model, held_out = _finish(view, prior, ensemble, training.rows[tested], training.values[tested], shown)
    if len(joint_fit.gaps) > len(joint_fit.x):
        return model, held_out
    by_row = np.full((2, len(joint_fit.gaps)), np.nan, np.float32)
    by_row[:, training.rows] = prediction.values, prediction.uncertainty if view.classes else 0 * prediction.values
    return model, replace(held_out, by_row=by_row)


def _finish(
    view: TargetView,
    prior: Array,
    ensemble: Ensemble | None,
    row_indices: Array,
    values: Array,
    prediction: ColumnPrediction | None,
) -> tuple[ColumnModel, HeldOut]:
    prediction = prediction or prior_prediction(view, prior, len(values))
    intervals = None if view.classes else fit_intervals(prediction.uncertainty, prediction.values - values)
    deviations = (
        intervals.half_widths(prediction.uncertainty, STANDARD_COVERAGE) if intervals else 1 - prediction.uncertainty
    )
    held_out = HeldOut(row_indices, values.astype(float), prediction.values, deviations=deviations)
    return ColumnModel(view.columns, view.weights, prior, ensemble, intervals), held_out


def _prior(view: TargetView) -> Array:
    values = view.donor_values
    if not view.classes:
        return np.array([values.sum(dtype=float) / max(len(values), 1)], np.float32)
    counts = np.bincount(np.minimum(values, view.classes - 1).astype(np.intp), minlength=view.classes) + 0.5
    return (counts / counts.sum()).astype(np.float32)


def _choose_view(joint_fit: JointFit, target: int) -> TargetView:
    strengths = np.where(joint_fit.source == target, -1, joint_fit.column_strengths[target])
    ranked = np.argsort(-strengths, kind="stable")
    ranked = ranked[ranked != target][:_VIEW_COLUMNS]
    ranked = ranked[: max(1, int(np.searchsorted(joint_fit.joint.encoding.widths[ranked].cumsum(), VIEW_DIMENSIONS)))]
    weights = np.maximum(strengths[ranked[:MOST_DISTANCE_COLUMNS]], 1e-3) ** 0.7
    return TargetView(joint_fit.joint, np.append(ranked, target), weights / weights.sum())


def _training_set(joint_fit: JointFit, view: TargetView, prior: Array, rng: np.random.Generator) -> _TrainingSet:
    donors, target = view.donor_rows, view.target
    applicable = joint_fit.applicable.get(target)
    gaps, rates = (joint_fit.gaps, joint_fit.rates) if applicable is None else (joint_fit.gaps[applicable], None)
    hidden = hide_like_gaps(joint_fit.x[donors], gaps, target, joint_fit.source, rng, rates)
    conditional = view.conditional(hidden, joint_fit.folds[donors], joint_fit.without)
    rows = rng.permutation(len(donors))[: joint_fit.most_rows if joint_fit.rates[target] else _ROWS_IF_COMPLETE]
    # A row is not its own neighbour, nor are those that would have shared its outage.
    places, reach = joint_fit.positions[donors], outage_reaches(gaps[:, target], len(rows), rng) + joint_fit.reach
    barred = np.searchsorted(places, np.column_stack([places[rows] - reach, places[rows] + reach + 1]))
    own, values = conditional[rows], view.donor_values[rows]
    base = BasePredictions(
        view, prior, point_estimates(view, conditional), own, *view.neighbors.nearest(own.points, own.known, barred)
    )
    truth = np.minimum(values, view.classes - 1).astype(np.intp) if view.classes else values - prior[0]
    return _TrainingSet(base, values, truth, joint_fit.folds[donors[rows]], places[rows])


def _learn_attention(training: _TrainingSet) -> tuple[Array, Array]:
    """The parameters, learned on the first rows, and every row's attention by parameters that have not seen it."""
    first, *rest = blocks(len(training.truth), _ATTENTION_ROWS)
    base, truth, folds = training.base[first], training.truth[first], training.folds[first]
    pair_features = base.pair_features()
    theta, without = fit_attention(
        pair_features, base.attention_values(truth), None if base.view.classes else truth, folds, FOLDS
    )
    others = (attend(training.base[rows].pair_features(), theta) for rows in rest)
    return theta, np.vstack([attend(pair_features, without, folds), *others])


def _learn_corrections(
    joint_fit: JointFit, training: _TrainingSet, candidates: Array, blend: Array, rng: np.random.Generator
) -> tuple[Corrections, Array, Array]:
    """The corrections, the final scores, and which rows' scores are out of fold."""
    base, truth, folds = training.base, training.truth, training.folds
    view, scores = base.view, blended(candidates, blend)
    dimensions, strengths = _learner_dimensions(joint_fit, view)
    features, start = base.features(candidates, scores, dimensions), base.halfway(scores)
    params = boosting_params(*start.shape)
    # A long column is tested on its first folds alone. In others the folds join up, so that every row is tested.
    n_models = _FEW_MODELS if len(truth) >= _LONG and folds.min() < _FEW_MODELS else params.models
    joined = folds % params.models if n_models == params.models else folds
    tested = joined < n_models
    forest, boosted = boost(features, truth, start, joined, params._replace(models=n_models), joint_fit.seed)
    ridge, corrected, shares = None, [boosted], [0.5]
    if not view.classes and len(truth) >= max(_LEAST_RIDGE_ROWS, _RIDGE_ROWS_PER_DIMENSION * len(dimensions)):
        # The earlier estimates count for little: how they differ between folds gives away a fold's own values.
        emphasis = np.full(features.shape[1], 0.05)
        emphasis[: len(dimensions)] = np.sqrt(strengths / strengths.sum())
        ridge, change = fit_ridge(features, emphasis, truth - start[:, 0], folds, rng)
        corrected, shares = [boosted, start + change[:, None]], [0.35, 0.25]
    candidates = np.concatenate([candidates, corrected])
    final = fit_blend(candidates[:, tested], truth[tested], np.append((1 - sum(shares)) * blend, shares), firmness=3)
    # The trees saw the untested rows, so those keep their earlier scores.
    return (
        Corrections(dimensions, forest, ridge, final),
        np.where(tested[:, None], blended(candidates, final), scores),
        tested,
    )


def _learner_dimensions(joint_fit: JointFit, view: TargetView) -> tuple[Array, Array]:
    """The most telling dimensions and their strengths. One of a number's two, or of a two-level label's, is enough."""
    encoding = view.encoding
    owners = encoding.owners[: encoding.starts[-2]]
    dimensions = np.flatnonzero((encoding.widths[owners] != 2) | (np.arange(len(owners)) > encoding.starts[owners]))
    owners = owners[dimensions]
    strengths = 0.02 + joint_fit.dimension_strengths[view.target, view.dimensions[dimensions]]
    strengths += joint_fit.column_strengths[view.target, view.columns[owners]] / np.maximum(encoding.widths[owners], 2)
    best = np.argsort(-strengths, kind="stable")[:_LEARNER_DIMENSIONS]
    return dimensions[best], strengths[best]

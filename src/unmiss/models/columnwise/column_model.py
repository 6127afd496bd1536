"""The default method for one column: the Gaussians and the neighbours are blended, and two learners correct that."""

import numpy as np

from unmiss.arrays import Array
from unmiss.models.blending import blended
from unmiss.models.columnwise.attention import attend
from unmiss.models.columnwise.base_predictions import BasePredictions, ColumnPrediction, prior_prediction
from unmiss.models.columnwise.conditional import JointModel, TargetView
from unmiss.models.columnwise.neighbors import MOST_DISTANCE_COLUMNS, PAIR_FEATURES
from unmiss.models.columnwise.random_features import RandomFeatureRidge
from unmiss.models.conformal import ConformalIntervals
from unmiss.models.trees import Forest
from unmiss.stored import require, shaped, stored, within


@stored("corrections")
class Corrections:
    """Learners on some of the view's `dimensions`. `blend` weighs the first candidates, then the learners' own."""

    dimensions: Array
    forest: Forest | None
    ridge: RandomFeatureRidge | None
    blend: Array

    def scores(self, base: BasePredictions, candidates: Array, scores: Array) -> Array:
        features, start = base.features(candidates, scores, self.dimensions), base.halfway(scores)
        corrected = [start if self.forest is None else start + self.forest.predict(features)]
        if self.ridge is not None:
            corrected.append(start + self.ridge.predict(features)[:, None])
        return blended(np.concatenate([candidates, corrected]), self.blend)


@stored("predictor")
class Ensemble:
    donor_estimates: Array
    attention: Array
    blend: Array
    corrections: Corrections | None


@stored("column-model")
class ColumnModel:
    """Without a `ensemble`, the other columns were found to say nothing, and the `prior` is the answer."""

    columns: Array
    weights: Array
    prior: Array
    ensemble: Ensemble | None
    intervals: ConformalIntervals | None

    def view(self, joint: JointModel) -> TargetView:
        require(shaped(self.columns, np.int64, None) and within(self.columns, 0, len(joint.reliability)), "columns")
        require(shaped(self.weights, np.float64, None) and 0 < len(self.weights) < len(self.columns), "distances")
        require(len(self.weights) <= MOST_DISTANCE_COLUMNS, "distances")
        view = TargetView(joint, self.columns, self.weights)
        require(shaped(self.prior, np.float32, max(view.classes, 1)) and (self.weights >= 0).all(), "prior")
        if self.ensemble is not None:
            require(self.ensemble.attention.shape == (len(self.weights) + PAIR_FEATURES + 1,), "attention")
            require(shaped(self.ensemble.donor_estimates, np.float32, len(view.donor_rows)), "donors")
            require(len(view.donor_rows), "donors")
        return view

    def predict(self, view: TargetView, x: Array) -> ColumnPrediction:
        """For rows that lack the target."""
        if (ensemble := self.ensemble) is None:
            return prior_prediction(view, self.prior, len(x))
        conditional = view.conditional(x)
        base = BasePredictions(
            view,
            self.prior,
            ensemble.donor_estimates,
            conditional,
            *view.neighbors.nearest(conditional.points, conditional.known),
        )
        attention = attend(base.pair_features(), ensemble.attention)
        candidates = base.candidates(attention)
        scores = blended(candidates, ensemble.blend)
        if ensemble.corrections is not None:
            scores = ensemble.corrections.scores(base, candidates, scores)
        return base.prediction(attention, candidates, scores)

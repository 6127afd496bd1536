"""Ridge regression on random rectified features, for the smooth curves that trees can only approach in steps."""

import numpy as np

from unmiss.arrays import Array
from unmiss.stored import require, shaped, stored

_FEWEST_UNITS, _MOST_UNITS = 64, 160
_PENALTIES = (0.01, 0.1, 1.0)


@stored("smooth")
class RandomFeatureRidge:
    """`max(features @ projection + offset, 0) @ weights + intercept`, kept within `limit` of zero."""

    projection: Array
    offset: Array
    weights: Array
    intercept: float
    limit: float

    def __post_init__(self) -> None:
        require(shaped(self.projection, np.float32, None, len(self.weights)), "random features")

    def predict(self, features: Array) -> Array:
        # Double precision, because a matrix product's rounding depends on the number of rows.
        hidden = features.astype(float) @ self.projection
        hidden += self.offset
        estimate = np.maximum(hidden, 0, out=hidden) @ self.weights + self.intercept
        return np.clip(estimate, -self.limit, self.limit).astype(np.float32)


def fit_ridge(
    features: Array, emphasis: Array, aim: Array, folds: Array, rng: np.random.Generator
) -> tuple[RandomFeatureRidge, Array]:
    """The model and its out-of-fold predictions. `emphasis` says how much each feature should count."""
    units = int(np.clip(len(features) // 8, _FEWEST_UNITS, _MOST_UNITS))
    directions = rng.normal(size=(features.shape[1], units)) * (emphasis / (features.std(axis=0) + 0.2))[:, None]
    projection = directions.astype(np.float32)
    hidden = features @ projection
    offset = -hidden[rng.integers(len(hidden), size=units), np.arange(units)]  # Each unit bends at a real row.
    hidden += offset
    centre = np.maximum(hidden, 0, out=hidden).mean(axis=0)
    hidden -= centre
    parts = [(rows, hidden[rows]) for rows in (np.flatnonzero(folds == fold) for fold in np.unique(folds))]
    grams = np.array([own.T @ own for _, own in parts], float)
    moments = np.array([aim[rows] @ own for rows, own in parts], float)[:, :, None]
    gram, moment, limit = grams.sum(axis=0), moments.sum(axis=0), float(np.abs(aim).max())
    ridge = np.eye(units) * (np.trace(gram) / len(hidden) + 1e-6)

    def held_out(penalty: float) -> Array:
        without = np.linalg.solve(gram - grams + penalty * ridge, moment - moments)[:, :, 0].astype(np.float32)
        predicted = np.empty_like(aim)
        for (rows, own), weights in zip(parts, without, strict=True):
            predicted[rows] = own @ weights
        return np.clip(predicted, -limit, limit)

    penalty, predicted = min(((p, held_out(p)) for p in _PENALTIES), key=lambda pair: np.sum((pair[1] - aim) ** 2))
    weights = np.linalg.solve(gram + penalty * ridge, moment)[:, 0]
    return RandomFeatureRidge(projection, offset, weights, float(-centre @ weights), limit), predicted

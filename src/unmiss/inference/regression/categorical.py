"""Weighted likelihoods of an outcome with several levels, whose `codes` count from 0. Each is a `ConcaveModel`."""

import numpy as np
from scipy.linalg import block_diag
from scipy.special import expit, log_expit, logit
lazy import statsmodels.api as sm

from unmiss.arrays import Array


class MultinomialModel:
    """The parameters are the coefficients of level 1 against level 0, then those of level 2, and so on."""

    def __init__(self, codes: Array, design: Array, weights: Array) -> None:
        self._model, self._design, self._weights = sm.MNLogit(codes, design, check_rank=False), design, weights
        self.start = np.zeros(codes.max() * design.shape[1])

    def loglike(self, params: Array) -> float:
        return float(np.sum(self._weights @ self._model.loglikeobs(params)))

    def score(self, params: Array) -> Array:
        residuals = self._model.wendog[:, 1:] - self._compute_probabilities(params)
        return np.ravel((residuals.T * self._weights) @ self._design)

    def score_obs(self, params: Array) -> Array:
        return np.asarray(self._weights[:, None] * self._model.score_obs(params))

    def hessian(self, params: Array) -> Array:
        blocks = self._compute_probabilities(params).T[:, :, None] * self._design
        weighted_blocks = blocks * self._weights[:, None]
        diagonal = block_diag(*(self._design.T @ weighted_blocks))
        return np.asarray(np.hstack([*weighted_blocks]).T @ np.hstack([*blocks]) - diagonal)

    def compute_predictors(self, params: Array) -> Array:
        return np.asarray(self._design @ params.reshape(-1, self._design.shape[1]).T)

    def _compute_probabilities(self, params: Array) -> Array:
        return np.asarray(self._model.cdf(self.compute_predictors(params))[:, 1:])


class OrdinalModel:
    """Proportional odds: `logit P(code <= k) = thresholds[k] - design @ coefficients - offset`.

    The parameters are the coefficients and then the thresholds. statsmodels' OrderedModel takes no weights, and has
    only numerical derivatives.
    """

    def __init__(self, codes: Array, design: Array, offset: Array, weights: Array) -> None:
        threshold_count, self._offset, self._weights = codes.max(), offset, weights
        indicators = np.eye(threshold_count + 2)[:, 1:-1]
        # A row's level lies between two cumulative logits, which are infinite beyond the first and the last threshold.
        self._upper_design = np.hstack([-design, indicators[codes + 1]])
        self._lower_design = np.hstack([-design, indicators[codes]])
        self._upper_limits = np.where(codes == threshold_count, np.inf, 0)
        self._lower_limits = np.where(codes == 0, -np.inf, 0)
        cumulative_fractions = np.bincount(codes, weights).cumsum()[:-1] / weights.sum()
        self.start = np.append(np.zeros(design.shape[1]), logit(cumulative_fractions) + offset.mean())

    def loglike(self, params: Array) -> float:
        lower, upper = self._compute_logits(params)
        return float(self._weights @ (log_expit(upper) + log_expit(-lower) + np.log(-np.expm1(lower - upper))))

    def score(self, params: Array) -> Array:
        return np.asarray(self.score_obs(params).sum(axis=0))

    def score_obs(self, params: Array) -> Array:
        lower, upper = self._compute_logits(params)
        width_slopes = 1 / np.expm1(upper - lower)
        upper_slopes, lower_slopes = expit(-upper) + width_slopes, -expit(lower) - width_slopes
        scores = upper_slopes[:, None] * self._upper_design + lower_slopes[:, None] * self._lower_design
        return np.asarray(self._weights[:, None] * scores)

    def hessian(self, params: Array) -> Array:
        lower, upper = self._compute_logits(params)
        width_slopes = 1 / np.expm1(upper - lower)
        parts = (
            (self._upper_design, expit(upper) * expit(-upper)),
            (self._lower_design, expit(lower) * expit(-lower)),
            (self._upper_design - self._lower_design, width_slopes * (1 + width_slopes)),
        )
        return -np.sum([(design.T * (self._weights * curvatures)) @ design for design, curvatures in parts], axis=0)

    def compute_predictors(self, params: Array) -> Array:
        lower, upper = self._lower_design @ params, self._upper_design @ params
        return np.append(lower[self._lower_limits == 0], upper[self._upper_limits == 0])

    def _compute_logits(self, params: Array) -> tuple[Array, Array]:
        lower, upper = self._lower_design @ params - self._offset, self._upper_design @ params - self._offset
        return lower + self._lower_limits, upper + self._upper_limits

"""Weighted logistic, Poisson and negative binomial likelihoods, from those of statsmodels."""

from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar
lazy import statsmodels.api as sm

from unmiss.arrays import Array
from unmiss.inference.regression.likelihood import maximize_likelihood

_LOG_THETA_BOUNDS = np.log(1e-4), np.log(1e6)
_LOG_THETA_TOLERANCE = 1e-5
_MAX_THETA_ITERATION_COUNT = 50


class _WeightedModel:
    """A `ConcaveModel` around a statsmodels `model` that has one linear predictor."""

    def __init__(self, model: Any, weights: Array) -> None:
        self._model, self._design, self._weights = model, model.exog, weights

    def loglike(self, params: Array) -> float:
        return float(self._weights @ self._model.loglikeobs(params))

    def score(self, params: Array) -> Array:
        return np.asarray((self._weights * self._model.score_factor(params)) @ self._design)

    def score_obs(self, params: Array) -> Array:
        return np.asarray((self._weights * self._model.score_factor(params))[:, None] * self._design)

    def hessian(self, params: Array) -> Array:
        return self._sum_outer_products(self._model.hessian_factor(params))

    def compute_predictors(self, params: Array) -> Array:
        return np.asarray(self._design @ params)

    def _sum_outer_products(self, factors: Array) -> Array:
        return np.asarray((self._design.T * (self._weights * factors)) @ self._design)


class LogisticModel(_WeightedModel):
    def __init__(self, y: Array, design: Array, offset: Array, weights: Array) -> None:
        super().__init__(sm.Logit(y, design, offset=offset, check_rank=False), weights)
        self.start = -offset @ design / len(y)

    def compute_firth_covariance(self, params: Array) -> Array:
        """Count the pseudo-observations that Firth's penalty adds to each row, as R's logistf does."""
        variances, inverse_information = -self._model.hessian_factor(params), np.linalg.inv(-self.hessian(params))
        added_fractions = variances * np.sum(self._design @ inverse_information * self._design, axis=1)
        return np.linalg.inv(self._sum_outer_products(variances * (1 + added_fractions)))


class PoissonModel(_WeightedModel):
    def __init__(self, y: Array, design: Array, offset: Array, weights: Array) -> None:
        super().__init__(sm.Poisson(y, design, offset=offset, check_rank=False), weights)
        self.start = _select_count_start(y, design, offset)

    def compute_dispersion(self, params: Array) -> float:
        """Return Pearson's statistic per residual degree of freedom."""
        means = self._model.predict(params)
        pearson_statistic = np.nansum(self._weights * (self._model.endog - means) ** 2 / means)
        return float(pearson_statistic / (len(means) - len(params)))


class NegativeBinomialModel(_WeightedModel):
    """The likelihood of the coefficients at the current `theta`."""

    def __init__(self, y: Array, design: Array, offset: Array, weights: Array) -> None:
        self.theta, self.start = 1.0, _select_count_start(y, design, offset)
        super().__init__(sm.GLM(y, design, _create_family(self.theta), offset=offset, hasconst=False), weights)

    def loglike(self, params: Array) -> float:
        return self._compute_log_likelihood(self._model.predict(params), self.theta)

    def hessian(self, params: Array) -> Array:
        return -self._sum_outer_products(self._model.hessian_factor(params))  # GLM's factor is of the information.

    def compute_expected_covariance(self, params: Array) -> Array:
        """Return the inverse of the expected information, as R's glm.nb does."""
        return np.linalg.inv(self._sum_outer_products(self._model.hessian_factor(params, observed=False)))

    def estimate_theta(self, maximize: Any = maximize_likelihood) -> None:
        """Alternate between `theta` and the coefficients, which are nearly uncorrelated, and update `start`."""
        log_likelihood = -np.inf
        for _ in range(_MAX_THETA_ITERATION_COUNT):
            self.start = maximize(self, self.start)[0]
            result = minimize_scalar(
                lambda log_theta, means: -self._compute_log_likelihood(means, np.exp(log_theta)),
                bounds=_LOG_THETA_BOUNDS,
                args=(self._model.predict(self.start),),
            )
            change, self.theta = abs(result.x - np.log(self.theta)), float(np.exp(result.x))
            self._model.family = _create_family(self.theta)
            if change < _LOG_THETA_TOLERANCE or -result.fun <= log_likelihood:
                return
            log_likelihood = -result.fun
        raise ArithmeticError("theta did not converge")

    def _compute_log_likelihood(self, means: Array, theta: float) -> float:
        return float(self._weights @ _create_family(theta).loglike_obs(self._model.endog, means))


def _create_family(theta: float) -> Any:
    return sm.families.NegativeBinomial(alpha=1 / theta)


def _select_count_start(y: Array, design: Array, offset: Array) -> Array:
    """Return the first iteration of R's glm, or a constant rate if that overshoots at an extreme predictor value."""
    weights, log_rates = np.sqrt(y + 0.1), np.log(y + 0.1) - offset
    weighted_start = np.linalg.lstsq(design * weights[:, None], log_rates * weights)[0]
    constant_start = design.mean(axis=0) * np.log(np.sum(y + 0.1) / np.exp(offset).sum())
    return np.asarray(
        min(
            weighted_start,
            constant_start,
            key=lambda start: np.sum(np.exp(design @ start + offset) - y * (design @ start)),
        )
    )

"""Maximize a concave likelihood by Newton's method with step halving.

statsmodels' own Newton steps are undamped, and diverge on a skewed predictor.
"""

from typing import Protocol

import numpy as np

from unmiss.arrays import Array

_MAX_ITERATION_COUNT = 200
_MAX_HALVING_COUNT = 60
_MIN_DECREMENT = 1e-10  # Newton's decrement, which is twice the expected gain in log-likelihood
_MIN_RELATIVE_DECREMENT = 1e-14  # of the trace of the information matrix; below it, rounding errors dominate
_ROUNDING_TOLERANCE = 1e-4  # of the log-likelihood, whose terms can be as large as the counts of a Poisson model
_MIN_SEPARATION_GAIN = 0.1  # in log-likelihood
_MIN_DIVERGENT_CHANGE = 1e-3  # relative change of a row's linear predictor in the last step


class ConcaveModel(Protocol):
    """A model with a concave log-likelihood and the interface of statsmodels."""

    def loglike(self, params: Array) -> float: ...
    def score(self, params: Array) -> Array: ...
    def hessian(self, params: Array) -> Array: ...

    def score_obs(self, params: Array) -> Array:
        """Return each row's weighted contribution to `score`."""

    def compute_predictors(self, params: Array) -> Array:
        """Return the linear predictors, without any offset."""


class SeparationError(ArithmeticError):
    """The likelihood has no maximum: it increases without end along `direction`."""

    def __init__(self, direction: Array) -> None:
        super().__init__("the likelihood has no maximum")
        self.direction = direction


def maximize_likelihood(model: ConcaveModel, start: Array) -> tuple[Array, Array]:
    """Return the estimates and their covariance. The model's design should have orthogonal columns of equal scale.

    Near a maximum, Newton's steps vanish together with the gain. Under separation the gain vanishes while each step
    still changes some linear predictors by about 1, which tells it from an estimate that is merely large.
    """
    estimates, log_likelihood = start, model.loglike(start)
    covariance, min_log_likelihood = None, log_likelihood + _MIN_SEPARATION_GAIN
    for _ in range(_MAX_ITERATION_COUNT):
        gradient, information = model.score(estimates), -model.hessian(estimates)
        try:
            step = np.linalg.solve(information, gradient)
        except np.linalg.LinAlgError:
            break
        decrement = abs(gradient @ step)
        if decrement < max(_MIN_DECREMENT, _MIN_RELATIVE_DECREMENT * information.trace()):
            changes, predictors = model.compute_predictors(step), model.compute_predictors(estimates)
            if np.any(np.abs(changes) > _MIN_DIVERGENT_CHANGE * (1 + np.abs(predictors))):
                raise SeparationError(step)
            estimates, covariance = estimates + step, np.linalg.inv(information)
            break
        for _ in range(_MAX_HALVING_COUNT):
            candidate = model.loglike(estimates + step)
            if np.isfinite(candidate) and candidate >= log_likelihood - _ROUNDING_TOLERANCE:
                break
            step = step / 2
        else:
            break
        estimates, log_likelihood = estimates + step, candidate
    # Complete separation by a narrow margin reaches estimates so large that the derivatives are lost in rounding.
    if (
        log_likelihood > min_log_likelihood
        and model.loglike(2 * estimates - start) > log_likelihood - _ROUNDING_TOLERANCE
    ):
        raise SeparationError(estimates - start)
    if covariance is None:
        raise ArithmeticError("it did not converge")
    return estimates, covariance

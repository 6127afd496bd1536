"""Firth's (1993) penalty, half the log determinant of the information, for finite estimates under separation."""

import numpy as np
from scipy.optimize import minimize

from unmiss.arrays import Array
from unmiss.inference.regression.likelihood import ConcaveModel

_DIFFERENCE_STEP = 1e-3  # standard errors
_MAX_DECREMENT = 1e-8  # Newton's decrement at an accepted maximum
_MAX_RESTART_COUNT = 20


def maximize_penalized_likelihood(model: ConcaveModel, start: Array) -> tuple[Array, Array]:
    """Return the penalized estimates, and the inverse of the unpenalized information at them."""
    estimates = start
    for _ in range(_MAX_RESTART_COUNT):
        root = _compute_covariance_root(model, estimates)
        if np.sum((_compute_gradient(model, estimates, root) @ root) ** 2) < _MAX_DECREMENT:
            return estimates, root @ root.T
        arguments = model, estimates, root
        estimates = estimates + root @ minimize(_compute_loss, 0 * start, arguments, "BFGS", jac=True, tol=1e-6).x
    raise ArithmeticError("it did not converge with Firth's penalty")


def _compute_loss(step: Array, model: ConcaveModel, origin: Array, scale: Array) -> tuple[float, Array]:
    """Return the negative penalized log-likelihood at `origin + scale @ step`, and its gradient by `step`."""
    estimates = origin + scale @ step
    try:
        root = _compute_covariance_root(model, estimates)
    except np.linalg.LinAlgError:
        return np.inf, step
    loss = np.log(root.diagonal()).sum() - model.loglike(estimates)
    return (loss, -_compute_gradient(model, estimates, root) @ scale) if np.isfinite(loss) else (np.inf, step)


def _compute_covariance_root(model: ConcaveModel, estimates: Array) -> Array:
    return np.linalg.inv(np.linalg.cholesky(-model.hessian(estimates))).T


def _compute_gradient(model: ConcaveModel, estimates: Array, root: Array) -> Array:
    """Return the penalized score.

    Third derivatives are symmetric, so the penalty's gradient is a sum of second derivatives of the score along the
    columns of `root`. Their differences cost as much as one Hessian, in any model.
    """
    score = model.score(estimates)
    differences = [
        model.score(estimates + step) + model.score(estimates - step) - 2 * score for step in _DIFFERENCE_STEP * root.T
    ]
    return np.asarray(score - np.sum(differences, axis=0) / (2 * _DIFFERENCE_STEP**2))

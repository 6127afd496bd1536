"""Attention over a row's neighbours.

A row's prediction is a softmax-weighted mean over its neighbours and one more value, the Gaussian's. A neighbour's
logit is minus a linear function of how it differs from the row; the Gaussian's is a constant. So near-duplicates
dominate where there are any, and the Gaussian takes over where no neighbour is close.
"""

import numpy as np

from unmiss.arrays import Array
from unmiss.kernels import bare_kernel
from unmiss.models.columnwise.neighbors import FARTHEST, NEIGHBOURS, PAIR_FEATURES
from unmiss.simd import exp, greatest, larger, load, repeated, store, total, where

_ROUNDS = 6


def attend(pair_features: Array, theta: Array, groups: Array | None = None) -> Array:
    """(rows, neighbours + 1) weights, the Gaussian's last. Row `i` uses `theta[groups[i]]`."""
    weights = np.empty((len(pair_features), NEIGHBOURS + 1), np.float32)
    groups = np.zeros(len(pair_features), np.int64) if groups is None else groups
    _softmax(pair_features, np.atleast_2d(theta).astype(np.float32), groups, weights)
    return weights


def fit_attention(
    pair_features: Array, attention_values: Array, truth: Array | None, folds: Array, n_folds: int
) -> tuple[Array, Array]:
    """The parameters, and for each fold those that the other folds' rows would have given.

    `attention_values` is (rows, neighbours + 1). For a number the loss is their squared error against `truth`. For a
    label they are probabilities of the true label, `truth` is None, and the loss is log loss.
    """
    width, attention_values = pair_features.shape[1] - PAIR_FEATURES, np.ascontiguousarray(attention_values, np.float32)
    typical = float(np.median(pair_features[:, width, NEIGHBOURS // 2])) + 0.02
    prior = np.zeros(width + PAIR_FEATURES + 1)
    prior[width], prior[-1] = 2 / typical, -1.0
    penalty = np.concatenate([np.full(width, 15.0), [0.3 * typical**2], np.full(PAIR_FEATURES - 1, 0.05), [0.2]])
    slopes, predicted = np.empty((len(pair_features), len(prior)), np.float32), np.empty(len(pair_features), np.float32)

    def evaluate(theta: Array) -> tuple[float, Array, Array]:
        """The loss, and each row's scaled slope and residual, as Gauss-Newton needs them."""
        _slopes(pair_features, attend(pair_features, theta), attention_values, slopes, predicted)
        regret = 0.5 * float(penalty @ (theta - prior) ** 2)
        if truth is None:
            likelihood = predicted + 0.01
            return (
                regret - np.log(likelihood).sum(dtype=float),
                slopes / likelihood[:, None],
                np.ones(len(pair_features)),
            )
        spread = float(np.sqrt(np.mean((truth - predicted) ** 2))) + 1e-4
        return regret + len(truth) * np.log(spread), slopes / spread, (truth - predicted) / spread

    theta, damping = prior, 0.1
    loss, jacobian, residual = evaluate(theta)
    for _ in range(_ROUNDS):
        curvature = jacobian.T @ jacobian + np.diag(penalty)
        pull = residual @ jacobian - penalty * (theta - prior)
        step = np.linalg.solve(curvature + damping * np.diag(curvature.diagonal()), pull)
        trial = evaluate(theta + step)
        if trial[0] < loss:
            theta, damping, gain = theta + step, damping / 5, loss - trial[0]
            loss, jacobian, residual = trial
            if gain < 1e-3 * len(pair_features):
                break
        else:
            damping = 10 * damping + 0.1
    # One Newton step takes a fold's influence out, at a fraction of the cost of fitting without it.
    curvature = jacobian.T @ jacobian + np.diag(penalty)
    parts = [(jacobian[rows], residual[rows]) for rows in (np.flatnonzero(folds == fold) for fold in range(n_folds))]
    others = curvature + 1e-3 * np.eye(len(theta)) - np.array([own.T @ own for own, _ in parts])
    pulls = np.array([misses @ own for own, misses in parts])
    return theta, theta - np.linalg.solve(others, pulls[:, :, None])[:, :, 0]


@bare_kernel
def _softmax(pair_features: Array, theta: Array, groups: Array, weights: Array) -> None:
    width = pair_features.shape[1]
    for i in range(len(pair_features)):
        logits, own = repeated(np.float32(0), NEIGHBOURS), theta[groups[i], width]
        for k in range(width):
            logits -= theta[groups[i], k] * load(pair_features, (i, k, 0), NEIGHBOURS)
        # A place that no donor filled is marked by its distance.
        logits = where(load(pair_features, (i, width - PAIR_FEATURES, 0), NEIGHBOURS) < FARTHEST, logits, -np.inf)
        top = greatest(larger(logits, own))
        odds, own_odds = exp(logits - top), total(exp(repeated(own - top, 1)))
        scale = 1 / (total(odds) + own_odds)
        store(weights, (i, 0), odds * scale)
        weights[i, NEIGHBOURS] = own_odds * scale


@bare_kernel
def _slopes(pair_features: Array, weights: Array, attention_values: Array, slopes: Array, predicted: Array) -> None:
    """Each row's prediction, and its derivative by the parameters."""
    width = pair_features.shape[1]
    for i in range(len(pair_features)):
        near, values = load(weights, (i, 0), NEIGHBOURS), load(attention_values, (i, 0), NEIGHBOURS)
        own, own_value = weights[i, NEIGHBOURS], attention_values[i, NEIGHBOURS]
        predicted[i] = mean = total(near * values) + own * own_value
        sway = near * (mean - values)
        for k in range(width):
            slopes[i, k] = total(sway * load(pair_features, (i, k, 0), NEIGHBOURS))
        slopes[i, width] = own * (own_value - mean)

"""Combine a few predictors of one column, with weights drawn toward a prior that small tables need."""

import numpy as np

from unmiss.arrays import Array

_MOST_ROWS = 4_000
_MAX_ROW_SIZE = 6  # root mean squares, beyond which a row is downweighted
_CONVEX_PRIOR_STRENGTH = 30  # rows


def blended(candidates: Array, weights: Array) -> Array:
    # Not a matrix product, whose rounding can depend on the number of rows.
    return (candidates * weights.astype(np.float32)[:, None, None]).sum(axis=0)


def fit_blend(candidates: Array, truth: Array, prior: Array, firmness: float = 1) -> Array:
    """Weights for (candidate, row, output) estimates of a number, or logits of a label."""
    if candidates.shape[2] > 1:
        return _logit_weights(candidates, truth, prior, 10 * firmness)
    return nonnegative_weights(candidates[:, :, 0].T, truth, prior, 60 * firmness)


def gain_over_prior(scores: Array, truth: Array, prior: Array) -> float:
    """Twice the log likelihood ratio of held-out scores against the mean, or against the classes' shares."""
    if scores.shape[1] > 1:
        return float(2 * np.log((softmax(scores)[np.arange(len(truth)), truth] + 1e-6) / prior[truth]).sum())
    return float(len(truth) * np.log((np.sum(truth**2) + 1e-12) / (np.sum((truth - scores[:, 0]) ** 2) + 1e-12)))


def nonnegative_weights(candidates: Array, truth: Array, prior: Array, strength: float) -> Array:
    """Least squares with weights of zero or more (Lawson and Hanson). `strength` is the prior's worth, in rows."""
    gram, moment = candidates.T.astype(float) @ candidates, candidates.T @ truth.astype(float)
    penalty = strength * float(np.mean((truth - candidates @ prior) ** 2)) + 1e-9
    gram, moment = gram + penalty * np.eye(len(prior)), moment + penalty * prior
    weights, free = np.ones(len(prior)), np.ones(len(prior), bool)
    for _ in range(10 * len(prior)):  # Rounding could otherwise admit and drop one weight for ever.
        best = np.zeros(len(prior))
        best[free] = np.linalg.solve(gram[free][:, free], moment[free])
        if best.min() < 0:
            # Go toward it until a weight reaches zero, and drop that one.
            reach = np.divide(weights, weights - best, out=np.full(len(prior), np.inf), where=best < 0)
            weights = np.maximum(weights + reach.min() * (best - weights), 0)
            free[reach.argmin()] = False
            continue
        weights, pull = best, np.where(free, 0, moment - gram @ best)
        if pull.max() <= 1e-10 * np.abs(moment).max():
            break
        free[pull.argmax()] = True
    return weights


def fit_convex_weights(rows: Array, kinds: Array, kind_count: int, prior: Array) -> Array:
    """Return (kinds, candidates) weights that sum to at most 1, each kind's shrunk toward those of all `rows`.

    A row holds the candidates and then the true value, all less a default estimate, which takes the remaining weight.
    """
    sizes = np.abs(rows).max(axis=1)
    typical_size = np.sqrt(np.sum(sizes**2) / max(len(sizes), 1)) + 1e-300
    rows = rows / np.maximum(sizes / _MAX_ROW_SIZE, typical_size)[:, None]

    def fit_rows(selected: Array, prior: Array) -> Array:
        if not len(selected):
            return prior
        weights = nonnegative_weights(selected[:, :-1], selected[:, -1], prior, _CONVEX_PRIOR_STRENGTH)
        return np.asarray(weights / max(weights.sum(), 1))

    common_weights = fit_rows(rows, prior)
    return np.array([fit_rows(rows[kinds == kind], common_weights) for kind in range(kind_count)])


def softmax(logits: Array) -> Array:
    chances = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return chances / chances.sum(axis=-1, keepdims=True)


def _logit_weights(candidates: Array, truth: Array, prior: Array, strength: float) -> Array:
    """Weights on (candidate, row, class) scores that minimise log loss, by damped Newton steps."""
    stride = -(-len(truth) * candidates.shape[2] // (4 * _MOST_ROWS))
    # Classes come first, so that sums over them are whole-array operations.
    scores = np.ascontiguousarray(candidates[:, ::stride].transpose(0, 2, 1), float)
    truth = truth[::stride]
    flat, actual = scores.reshape(len(prior), -1), scores[:, truth, np.arange(len(truth))].sum(axis=1)

    def evaluate(weights: Array) -> tuple[float, Array]:
        logits = (weights @ flat).reshape(scores.shape[1:])
        top = logits.max(axis=0)
        odds = np.exp(logits - top)
        total = odds.sum(axis=0)
        regret = 0.5 * strength * np.sum((weights - prior) ** 2)
        return float((np.log(total) + top).sum() - weights @ actual + regret), odds / total

    weights, length = prior.astype(float), 1.0
    loss, chances = evaluate(weights)
    for _ in range(8):
        weighted = scores * chances
        expected = weighted.sum(axis=1)
        curvature = weighted.reshape(flat.shape) @ flat.T - expected @ expected.T + strength * np.eye(len(prior))
        step = length * np.linalg.solve(curvature, actual - expected.sum(axis=1) - strength * (weights - prior))
        trial_loss, trial_chances = evaluate(weights + step)
        if trial_loss > loss:
            length /= 3
            continue
        gain, weights, loss, chances, length = loss - trial_loss, weights + step, trial_loss, trial_chances, 1.0
        if gain < 5e-4 * len(truth):
            break
    return weights

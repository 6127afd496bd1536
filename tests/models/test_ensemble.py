"""Attention and blending against plain references."""

import numpy as np
import pytest
from scipy.optimize import minimize, nnls
from scipy.special import log_softmax, softmax

from unmiss.models.blending import blended, fit_blend, nonnegative_weights
from unmiss.models.columnwise.attention import _slopes, attend, fit_attention
from unmiss.models.columnwise.neighbors import NEIGHBOURS, PAIR_FEATURES


def test_the_blend_is_the_nonnegative_least_squares_solution():
    rng = np.random.default_rng(0)
    for _ in range(300):  # Among candidates this alike, a dropped weight must often come back.
        candidates = rng.normal(size=(30, 8)) @ rng.normal(size=(8, 8)) + 3 * rng.normal(size=(30, 1))
        truth, prior, strength = candidates @ rng.normal(size=8), rng.dirichlet(np.ones(8)), rng.choice([0.001, 1])
        root = np.sqrt(strength * np.mean((truth - candidates @ prior) ** 2))
        expected = nnls(np.vstack([candidates, root * np.eye(8)]), np.append(truth, root * prior))[0]
        np.testing.assert_allclose(nonnegative_weights(candidates, truth, prior, strength), expected, atol=1e-6)


def test_a_labels_blend_minimises_the_penalised_log_loss():
    rng = np.random.default_rng(0)
    logits, prior = rng.normal(size=(3, 600, 4)), np.full(3, 1 / 3)
    truth = (blended(logits, np.array([1.5, 0.5, 0])) + rng.gumbel(size=(600, 4))).argmax(axis=1)

    def loss(weights):
        chances = log_softmax(np.tensordot(weights, logits, 1), axis=1)
        return 5 * np.sum((weights - prior) ** 2) - chances[np.arange(600), truth].sum()

    np.testing.assert_allclose(fit_blend(logits, truth, prior), minimize(loss, prior).x, atol=0.02)


@pytest.fixture
def features():
    """(rows, features, neighbours): two columns' differences, then the distance and the rest."""
    return np.random.default_rng(0).random((800, 2 + PAIR_FEATURES, NEIGHBOURS), np.float32)


def reference(features, theta):
    logits = np.where(features[:, 2] < 1e3, -theta[:-1] @ features, -np.inf)
    return softmax(np.column_stack([logits, np.full(len(features), theta[-1])]), axis=1)


def test_attention_is_a_softmax_that_passes_over_unfilled_places(features):
    thetas, groups = np.random.default_rng(1).normal(size=(2, features.shape[1] + 1)), np.arange(800) % 2
    features[::3, 2, -2:] = 1e3
    weights = attend(features, thetas, groups)
    for group, theta in enumerate(thetas):
        np.testing.assert_allclose(weights[group::2], reference(features, theta)[group::2], atol=1e-5)
    assert not weights[::3, -3:-1].any()


def test_attentions_slopes_are_the_derivatives(features):
    rng = np.random.default_rng(1)
    theta, values = rng.normal(size=features.shape[1] + 1), rng.normal(size=(800, NEIGHBOURS + 1)).astype(np.float32)
    slopes, predicted = np.empty((800, len(theta)), np.float32), np.empty(800, np.float32)
    _slopes(features, attend(features, theta), values, slopes, predicted)
    moved = [(reference(features, theta + step) * values).sum(axis=1) for step in 1e-6 * np.eye(len(theta))]
    expected = (reference(features, theta) * values).sum(axis=1)
    np.testing.assert_allclose(predicted, expected, atol=1e-5)
    np.testing.assert_allclose(slopes.T, (moved - expected) / 1e-6, atol=1e-4)


def test_attention_learns_which_difference_matters(features):
    rng = np.random.default_rng(1)
    truth = rng.normal(size=800).astype(np.float32)
    values = np.column_stack([truth[:, None] + 3 * features[:, 0] * rng.normal(size=(800, NEIGHBOURS)), np.zeros(800)])
    theta, without = fit_attention(features, values.astype(np.float32), truth, np.arange(800) % 4, 4)
    assert theta[0] > 2 > 4 * abs(theta[1])
    np.testing.assert_allclose(without[:, 0], theta[0], rtol=0.2)

"""The Kalman smoother against the Gaussian process that it stands for."""

import numpy as np

from unmiss.models.linked.smoother import smooth
from unmiss.panel import Panel


def test_it_agrees_with_exact_conditioning():
    rng = np.random.default_rng(0)
    panel = Panel(np.arange(3).repeat(25), rng.choice([0, 1, 1, 2.5, 9], (3, 25)).cumsum(axis=1).ravel())
    params, z, gaps = np.array([0.8, 0.6, 0.2, 0.3, 0.5, 0.1]), rng.normal(size=(75, 2)), rng.random(75) < 0.4
    apart = np.abs(panel.clock[:, None] - panel.clock)
    kernel = 0.8 + 0.6 * (1 + 0.2 * apart) * np.exp(-0.2 * apart) + 0.3 * np.exp(-0.5 * apart)
    kernel = kernel * (panel.groups[:, None] == panel.groups) + 0.1 * np.eye(75)
    weights = np.linalg.solve(kernel[~gaps][:, ~gaps], kernel[~gaps][:, gaps])
    estimates, deviations, _ = smooth(z, gaps, panel, params)
    np.testing.assert_allclose(estimates, weights.T @ z[~gaps], atol=1e-5)
    np.testing.assert_allclose(deviations**2, (kernel[gaps][:, gaps] - kernel[gaps][:, ~gaps] @ weights).diagonal())

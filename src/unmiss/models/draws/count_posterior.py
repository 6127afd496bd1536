"""A normal approximation to the posterior of a negative binomial or Cox regression. The first term is the constant."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from unmiss.arrays import Array
from unmiss.models.draws.linalg import (
    compute_gram,
    draw_deviation,
    invert_cholesky,
    multiply_transposed,
    solve_normal_equations,
)
from unmiss.models.draws.logit_posteriors import FIT_TOLERANCE, MAX_ITERATION_COUNT, get_draw_tolerance
from unmiss.models.draws.shrinkage import Shrinkage

_MIN_SIZE, _POISSON_SIZE = 0.01, 1e4  # of a negative binomial
_SIZES = np.geomspace(0.05, 500, 13)


@dataclass
class CountPosterior:
    """The link is the logarithm. With `durations`, each row's event is Poisson, offset by its baseline hazard."""

    mode: Array
    precisions: Array
    durations: Array | None
    size: float
    offsets: Array | float = 0.0

    @classmethod
    def fit(
        cls, design: Array, counts: Array, durations: Array | None = None, shrinkage: Shrinkage | None = None
    ) -> CountPosterior:
        mean, size = counts.mean(), 2.0 if durations is None else _POISSON_SIZE
        event_counts, row_weights = np.array([[np.count_nonzero(counts)], [mean * size / (mean + size)]])
        precisions = (shrinkage or Shrinkage()).compute_precisions(design, event_counts, row_weights)[0]
        posterior = cls(np.append(np.log(mean + 0.01), np.zeros(design.shape[1] - 1)), precisions, durations, size)
        for _ in range(2 if durations is None else 6):
            if durations is not None:
                posterior._set_baseline(design @ posterior.mode, counts, None)
            posterior._optimize(design, counts, FIT_TOLERANCE)
            if durations is None:
                log_likelihoods = posterior.compute_log_likelihoods(design @ posterior.mode, counts, _SIZES)
                posterior.size = float(_SIZES[log_likelihoods.argmax()])
        return posterior

    def compute_log_likelihoods(self, linear: Array, counts: Array, sizes: Array) -> Array:
        """Return the log likelihood under each of `sizes`."""
        sizes, (values, frequencies) = sizes[:, None], np.unique(counts, return_counts=True)
        logits = linear + self.offsets - np.log(sizes)
        constants = (gammaln(values + sizes) - gammaln(sizes) - gammaln(values + 1)) @ frequencies
        return np.asarray(constants + logits @ counts - np.sum((counts + sizes) * np.logaddexp(0, logits), axis=1))

    def compute_mode_log_likelihood(self, design: Array, counts: Array) -> float:
        return float(self.compute_log_likelihoods(design @ self.mode, counts, np.array([self.size]))[0])

    def compute_scores(self, design: Array, counts: Array) -> tuple[Array, Array]:
        """Return each row's score and weight at the mode."""
        means = np.exp(np.minimum(design @ self.mode + self.offsets, 25))
        fractions = self.size / (self.size + means)
        return (counts - means) * fractions, means * fractions**2 * (1 + counts / self.size)

    def draw(self, design: Array, counts: Array, rng: np.random.Generator) -> Array:
        """Return coefficients, and draw the baseline hazard or, by a Metropolis step, the size."""
        root = self._optimize(design, counts, get_draw_tolerance(len(self.mode)))
        coefficients = self.mode + draw_deviation(root, rng)[0]
        linear = design @ coefficients
        if self.durations is not None:
            self._set_baseline(linear, counts, rng)
            return coefficients
        step_scale = min(1, 4 * (1 + self.size / counts.mean()) / len(counts) ** 0.5)
        proposed_size = self.size * np.exp(rng.standard_normal() * step_scale)
        current, proposed = self.compute_log_likelihoods(linear, counts, np.array([self.size, proposed_size]))
        if _MIN_SIZE < proposed_size < _POISSON_SIZE and proposed - current > -rng.standard_exponential():
            self.size = float(proposed_size)
        return coefficients

    def _optimize(self, design: Array, counts: Array, tolerance: float) -> Array:
        """Move `mode` toward the maximum, and return the `root` of its covariance."""
        for _ in range(MAX_ITERATION_COUNT):
            scores, weights = self.compute_scores(design, counts)
            root = invert_cholesky(compute_gram(design, weights, self.precisions))
            gradient = multiply_transposed(design, scores) - self.precisions * self.mode
            step, squared_norm = solve_normal_equations(root, gradient)
            divisor = max(1, np.abs(step).max())
            self.mode = self.mode + step / divisor
            if divisor == 1 and squared_norm < tolerance:
                break
        return root

    def _set_baseline(self, linear: Array, events: Array, rng: np.random.Generator | None) -> None:
        """Use Breslow's estimate, or a draw from its gamma posterior."""
        time_ranks = np.unique(np.asarray(self.durations), return_inverse=True)[1]
        at_risk = np.bincount(time_ranks, np.exp(linear))[::-1].cumsum()[::-1]
        jumps = np.bincount(time_ranks, events)
        self.offsets = np.log(np.cumsum((rng.standard_gamma(jumps) if rng else jumps) / at_risk) + 1e-30)[time_ranks]

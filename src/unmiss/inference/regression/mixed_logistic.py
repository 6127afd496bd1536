"""Fit a logistic model with nested random effects by maximum likelihood.

A single random intercept is integrated by adaptive Gauss-Hermite quadrature, and any other structure by Laplace's
approximation, which is the same rule with one node. statsmodels has only Bayesian approximations of this model.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logsumexp, roots_hermitenorm

from unmiss.arrays import Array
from unmiss.inference.regression.groups import MixedFit, RandomLevel, build_indicators

QUADRATURE_NODE_COUNT = 25
_MAX_MODE_ITERATION_COUNT = 100
_MODE_TOLERANCE = 1e-9  # standard deviations of a random effect
_DIFFERENCE_STEP = 1e-4
_MAX_DECREMENT = 1e-5  # Newton's decrement at an accepted maximum
_MAX_FACTOR_ENTRY = 100.0  # log odds


def fit_mixed_logistic(y: Array, design: Array, offset: Array, levels: Sequence[RandomLevel], start: Array) -> MixedFit:
    """`levels` go from the outermost to the innermost. `start` has the coefficients without random effects."""
    likelihood = _MarginalLikelihood(y, design, offset, levels)
    parameters = np.append(start, np.equal(*likelihood.factor_indices))
    scale = np.sqrt(len(y))  # The Hessian is then near the identity, with which BFGS starts.

    def compute_scaled_loss(scaled_parameters: Array) -> tuple[float, Array]:
        loss, gradient = likelihood.compute_loss(scaled_parameters * 4 / scale)
        return loss, gradient * 4 / scale

    parameters = minimize(compute_scaled_loss, parameters * scale / 4, method="BFGS", jac=True).x * 4 / scale
    gradient, steps = likelihood.compute_loss(parameters)[1], _DIFFERENCE_STEP * np.eye(len(parameters))
    hessian = np.array([likelihood.compute_loss(parameters + step)[1] - gradient for step in steps]) / _DIFFERENCE_STEP
    covariance, factor = np.linalg.pinv(hessian + hessian.T, 1e-9) * 2, likelihood.build_factor(parameters)
    if np.abs(factor).max() > _MAX_FACTOR_ENTRY:
        raise ArithmeticError("the outcome hardly varies within the groups, so their variance has no finite estimate")
    if not abs(gradient @ covariance @ gradient) < _MAX_DECREMENT:
        raise ArithmeticError("it did not converge")
    random_covariances = [(factor @ factor.T)[effects, effects] for effects in likelihood.effect_slices]
    return MixedFit(parameters[: len(start)], covariance[: len(start), : len(start)], random_covariances)


class _Solution(NamedTuple):
    """By innermost group, for its own and its outer groups' effects: the solution, and the block of the inverse."""

    values: Array
    inverses: Array
    log_determinant: float


class _MarginalLikelihood:
    """The parameters are the coefficients, and then the entries of each level's Cholesky factor.

    Standard normal effects enter a row through its `loadings`, which are its random design times the factors.
    """

    def __init__(self, y: Array, design: Array, offset: Array, levels: Sequence[RandomLevel]) -> None:
        self._y, self._design, self._offset = y, design, offset
        self._random_design, self._codes = np.hstack([level.design for level in levels]), levels[-1].codes
        sizes = [level.design.shape[1] for level in levels]
        self.effect_slices = [slice(stop - size, stop) for size, stop in zip(sizes, np.cumsum(sizes), strict=True)]
        self.factor_indices = np.nonzero(block_diag(*map(np.tri, sizes)))
        outer_codes = [np.zeros(len(y), np.intp), *(level.codes for level in levels[:-1])]
        self._parents = [codes[level.first_rows] for codes, level in zip(outer_codes, levels, strict=True)]
        self._parent_indicators = list(map(build_indicators, self._parents))
        self._indicators = build_indicators(self._codes)
        # An outer group's effects are repeated in each innermost group, so each copy has a fraction of their prior.
        inner_codes = [level.codes[levels[-1].first_rows] for level in levels]
        self._prior_fractions = np.repeat([1 / np.bincount(codes)[codes] for codes in inner_codes], sizes, axis=0).T
        self._modes = np.zeros(self._prior_fractions.shape)

    def build_factor(self, parameters: Array) -> Array:
        factor = np.zeros((self._modes.shape[1],) * 2)
        factor[self.factor_indices] = parameters[self._design.shape[1] :]
        return factor

    def compute_loss(self, parameters: Array) -> tuple[float, Array]:
        """Return the negative log-likelihood and its exact gradient, which allows for the movement of the nodes."""
        fixed_predictors = self._design @ parameters[: self._design.shape[1]] + self._offset
        loadings = self._random_design @ self.build_factor(parameters)
        solution = self._update_modes(fixed_predictors, loadings)
        modes = self._modes[self._codes]
        means = expit(fixed_predictors + np.vecdot(loadings, modes))
        residuals, variances = self._y - means, means * (1 - means)
        if loadings.shape[1] == 1:
            integral = self._integrate_by_quadrature(fixed_predictors, loadings[:, 0], solution.inverses[:, 0, 0])
        else:
            log_density = self._compute_log_density(fixed_predictors, loadings, self._modes)
            integral = _Integral(log_density, residuals, residuals[:, None] * modes, 0, solution.inverses)

        # The curvature at the modes enters through its determinant and the nodes' spacing, and the modes move too.
        weighted_loadings = variances[:, None] * np.matvec(integral.curvature_weights[self._codes], loadings)
        curvature_slopes = (means - 0.5) * np.vecdot(weighted_loadings, loadings)
        mode_slopes = self._indicators @ (curvature_slopes[:, None] * loadings) + integral.mode_slopes
        adjoints = self._solve(loadings, variances, mode_slopes).values[self._codes]
        slopes = curvature_slopes - variances * np.vecdot(loadings, adjoints)
        loading_slopes = slopes[:, None] * modes + residuals[:, None] * adjoints - weighted_loadings
        factor_gradient = self._random_design.T @ (loading_slopes + integral.loading_slopes)
        gradient = np.append((slopes + integral.predictor_slopes) @ self._design, factor_gradient[self.factor_indices])
        return solution.log_determinant / 2 - integral.log_value, -gradient

    def _integrate_by_quadrature(self, fixed_predictors: Array, loadings: Array, mode_variances: Array) -> _Integral:
        nodes, node_weights = roots_hermitenorm(QUADRATURE_NODE_COUNT)
        deviations = np.sqrt(mode_variances)[:, None] * nodes
        effects = self._modes + deviations
        predictors = fixed_predictors[:, None] + loadings[:, None] * effects[self._codes]
        log_probabilities = log_expit((2 * self._y - 1)[:, None] * predictors)
        log_terms = self._indicators @ log_probabilities + (nodes**2 - effects**2) / 2 + np.log(node_weights)
        log_integrals = logsumexp(log_terms, axis=1, keepdims=True)
        posteriors = np.exp(log_terms - log_integrals)
        residuals = (1 - 2 * self._y)[:, None] * np.expm1(log_probabilities)
        effect_slopes = posteriors * (self._indicators @ (loadings[:, None] * residuals) - effects)
        return _Integral(
            float(log_integrals.sum()),
            np.vecdot(residuals, posteriors[self._codes]),
            np.vecdot(residuals, (posteriors * effects)[self._codes])[:, None],
            effect_slopes.sum(axis=1, keepdims=True),
            (mode_variances * (1 + np.vecdot(effect_slopes, deviations)))[:, None, None],
        )

    def _compute_log_density(self, fixed_predictors: Array, loadings: Array, effects: Array) -> float:
        predictors = fixed_predictors + np.vecdot(loadings, effects[self._codes])
        return float(log_expit((2 * self._y - 1) * predictors).sum() - np.sum(self._prior_fractions * effects**2) / 2)

    def _update_modes(self, fixed_predictors: Array, loadings: Array) -> _Solution:
        """Move `_modes` to the conditional modes by Newton's method, and return the last step's solution."""
        log_density = self._compute_log_density(fixed_predictors, loadings, self._modes)
        for _ in range(_MAX_MODE_ITERATION_COUNT):
            means = expit(fixed_predictors + np.vecdot(loadings, self._modes[self._codes]))
            gradients = self._indicators @ ((self._y - means)[:, None] * loadings) - self._prior_fractions * self._modes
            solution = self._solve(loadings, means * (1 - means), gradients)
            step, min_log_density = solution.values, log_density - 1e-9 * (1 + abs(log_density))
            while (log_density := self._compute_log_density(fixed_predictors, loadings, self._modes + step)) < (
                min_log_density
            ):
                step = step / 2
            self._modes = self._modes + step
            if np.abs(solution.values).max() < _MODE_TOLERANCE:
                return solution
        raise ArithmeticError("its random effects did not converge")

    def _solve(self, loadings: Array, variances: Array, right_sides: Array) -> _Solution:
        """Solve with the effects' information matrix, by eliminating the levels from the innermost.

        `right_sides` has a row for each innermost group. Its entries for an outer effect are summed.
        """
        size = loadings.shape[1]
        products = (variances[:, None] * loadings)[:, :, None] * loadings[:, None, :]
        matrices = (self._indicators @ products.reshape(len(products), -1)).reshape(-1, size, size)
        systems, log_determinant, eliminations = np.dstack([matrices, right_sides]), 0.0, []
        for effects, indicators in zip(self.effect_slices[::-1], self._parent_indicators[::-1], strict=True):
            outer_count, retained = effects.start, [*range(effects.start), -1]
            pivots = systems[:, effects, effects] + np.eye(effects.stop - outer_count)
            log_determinant += np.linalg.slogdet(pivots)[1].sum()
            inverse_pivots = np.linalg.inv(pivots)
            multipliers = inverse_pivots @ systems[:, effects][:, :, retained]
            eliminations.append((inverse_pivots, multipliers[:, :, :-1], multipliers[:, :, -1]))
            reduced = systems[:, :outer_count, retained] - systems[:, :outer_count, effects] @ multipliers
            systems = indicators @ reduced.reshape(len(reduced), -1)
            systems = systems.reshape(len(systems), outer_count, outer_count + 1)
        values, inverses = np.zeros((1, 0)), np.zeros((1, 0, 0))
        for parents, (inverse_pivots, multipliers, offsets) in zip(self._parents, eliminations[::-1], strict=True):
            values, inverses = values[parents], inverses[parents]
            values, crossed = np.hstack([values, offsets - np.matvec(multipliers, values)]), -multipliers @ inverses
            inverses = np.block([[inverses, crossed.mT], [crossed, inverse_pivots - crossed @ multipliers.mT]])
        return _Solution(values, inverses, float(log_determinant))


class _Integral(NamedTuple):
    """The log of the integral over the effects, without the determinant, and its partial derivatives.

    Those are by each row's fixed predictor and loadings, and by each group's mode. With the determinant, the derivative
    by a group's curvature is `-curvature_weights / 2`.
    """

    log_value: float
    predictor_slopes: Array
    loading_slopes: Array
    mode_slopes: Array | float
    curvature_weights: Array

"""Fit a mixed model for repeated measures: a linear model with an unstructured covariance of the visits, by REML.

Newton's method runs on the entries of that covariance, whose information also gives Satterthwaite's degrees of freedom.
statsmodels has no such model.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from unmiss.arrays import Array

_MAX_ITERATION_COUNT = 200
_MAX_HALVING_COUNT = 40
_MIN_DECREMENT = 1e-10  # of the deviance
_MAX_LOG_STEP = 2.0  # change in the log of a variance in one iteration
_MIN_EIGENVALUE_RATIO = 1e-9  # of the correlation matrix, and of the information matrix


@dataclass(frozen=True)
class VisitLayout:
    """Each row's subject and visit, numbered from 0. No pair occurs twice."""

    subject_codes: Array
    visit_codes: Array
    subject_count: int
    visit_count: int

    def pad_rows(self, values: Array) -> Array:
        """Return `values` with the leading dimensions (subjects, visits), and zeros where there is no row."""
        padded = np.zeros((self.subject_count, self.visit_count, *values.shape[1:]), values.dtype)
        padded[self.subject_codes, self.visit_codes] = values
        return padded

    def select_rows(self, row_mask: Array) -> VisitLayout:
        return replace(self, subject_codes=self.subject_codes[row_mask], visit_codes=self.visit_codes[row_mask])


class VisitPatterns:
    """The distinct rows of a (subjects, visits) `mask`."""

    def __init__(self, mask: Array) -> None:
        packed = np.ascontiguousarray(np.packbits(mask, axis=1))
        keys = packed.view(f"V{packed.shape[1]}").ravel()
        _, first_subjects, self._codes, self._counts = np.unique_all(keys)
        self._pair_masks = mask[first_subjects, :, None] & mask[first_subjects, None, :]

    def invert_blocks(self, covariance: Array) -> tuple[Array, float]:
        """Return each subject's inverse block of `covariance`, padded with zeros, and the summed log determinant."""
        blocks = np.where(self._pair_masks, covariance, np.eye(len(covariance)))
        log_determinant = float(self._counts @ np.linalg.slogdet(blocks)[1])
        return (np.linalg.inv(blocks) * self._pair_masks)[self._codes], log_determinant


def move_covariance(covariance: Array, change: Array, max_log_step: float = np.inf) -> Array:
    """Return a positive definite matrix that equals `covariance + change` to first order."""
    root = np.linalg.cholesky(covariance)
    inverse_root = np.linalg.inv(root)
    log_steps, directions = np.linalg.eigh(inverse_root @ change @ inverse_root.T)
    log_steps *= min(1, max_log_step / (np.abs(log_steps).max() + 1e-300))
    factor = root @ directions * np.exp(log_steps / 2)
    return np.asarray(factor @ factor.T)


class GlsFit:
    """Generalized least squares at a given `visit_covariance`, with the derivatives of the REML deviance.

    `y` and `design` are padded. The covariance parameters are the entries of the upper triangle.
    """

    def __init__(self, y: Array, design: Array, patterns: VisitPatterns, visit_covariance: Array) -> None:
        self._y, self._design, self._patterns, self.visit_covariance = y, design, patterns, visit_covariance
        self.precisions, log_determinant = patterns.invert_blocks(visit_covariance)
        self._weighted_design = self.precisions @ design
        information = np.tensordot(design, self._weighted_design, ((0, 1), (0, 1)))
        self.covariance = np.linalg.inv(information)
        self.estimates = self.covariance @ np.tensordot(y, self._weighted_design)
        residuals = y - design @ self.estimates
        self.weighted_residuals = np.matvec(self.precisions, residuals)
        self.deviance = (
            log_determinant + np.linalg.slogdet(information)[1] + np.vdot(residuals, self.weighted_residuals)
        )

    def refit(self, change: Array, max_log_step: float = np.inf) -> GlsFit:
        """Return the fit after a `change` of the covariance parameters."""
        covariance = move_covariance(self.visit_covariance, np.tensordot(change, self._directions, 1), max_log_step)
        return GlsFit(self._y, self._design, self._patterns, covariance)

    @cached_property
    def gradient(self) -> Array:
        return np.asarray(np.tensordot(self._directions, np.sum(self.precisions - self._leverages - self._squares, 0)))

    @cached_property
    def parameter_root(self) -> Array:
        """A root of the parameters' covariance, from the observed information or, far from the optimum, the expected.

        Parameters that the data do not identify, as for two visits that no subject shares, get no variance.
        """
        expected, quadratic = self._compute_information_parts()
        deviations = np.sqrt(self.visit_covariance.diagonal())
        scales = np.outer(deviations, deviations)[np.triu_indices(len(deviations))]
        for hessian in 2 * quadratic - expected, expected:
            values, vectors = np.linalg.eigh(hessian * np.outer(scales, scales))
            if values[0] > -_MIN_EIGENVALUE_RATIO * values[-1]:
                break
        is_identified = values > _MIN_EIGENVALUE_RATIO * values[-1]
        return np.asarray(scales[:, None] * vectors[:, is_identified] * np.sqrt(2 / values[is_identified]))

    def compute_covariance_gradients(self) -> Array:
        """Return `Fit.covariance_gradients`."""
        gradients = self.covariance @ self._information_gradients @ self.covariance
        return np.asarray(np.tensordot(self.parameter_root.T, gradients, 1))

    @cached_property
    def _directions(self) -> Array:
        """The derivative of the visits' covariance by each parameter."""
        rows, columns = np.triu_indices(visit_count := len(self.visit_covariance))
        directions = np.zeros((len(rows), visit_count, visit_count))
        directions[np.arange(len(rows)), rows, columns] = directions[np.arange(len(rows)), columns, rows] = 1
        return directions

    @cached_property
    def _leverages(self) -> Array:
        return np.asarray(self._weighted_design @ self.covariance @ self._weighted_design.mT)

    @cached_property
    def _squares(self) -> Array:
        return np.asarray(self.weighted_residuals[:, :, None] * self.weighted_residuals[:, None, :])

    @cached_property
    def _information_gradients(self) -> Array:
        """Minus the derivative of the coefficients' information by each parameter."""
        products = np.tensordot(self._weighted_design, self._weighted_design, (0, 0))
        return np.asarray(np.tensordot(self._directions, products, ((1, 2), (0, 2))))

    def _compute_information_parts(self) -> tuple[Array, Array]:
        """Return tr(P V_k P V_l) and y' P V_k P V_l P y, for REML's projection P and the derivatives V_k."""
        directions = self._directions

        def sum_traces(matrices: Array) -> Array:
            products = np.tensordot(matrices, self.precisions, (0, 0))
            return np.asarray(np.tensordot(np.tensordot(directions, products, ((1, 2), (1, 2))), directions.T))

        scaled_gradients = self.covariance @ self._information_gradients
        expected = sum_traces(self.precisions - 2 * self._leverages)
        expected += np.tensordot(scaled_gradients, scaled_gradients, ((1, 2), (2, 1)))
        cross_products = np.tensordot(directions, np.tensordot(self.weighted_residuals, self._weighted_design, (0, 0)))
        quadratic = sum_traces(self._squares) - cross_products @ self.covariance @ cross_products.T
        return expected, quadratic


def fit_mmrm(y: Array, design: Array, layout: VisitLayout) -> GlsFit:
    """Return the fit at the REML estimate of the visits' covariance. `design` must have full column rank."""
    row_mask = layout.pad_rows(np.ones(len(y), bool))
    residuals = layout.pad_rows(y - design @ np.linalg.lstsq(design, y)[0])
    # Zero padding shrinks these covariances, and so keeps the matrix positive semidefinite.
    residuals /= np.sqrt(np.maximum(row_mask.sum(axis=0), 1) * (1 - design.shape[1] / len(y)))
    start = residuals.T @ residuals
    start += np.diag(1e-6 * start.diagonal() + np.where(start.diagonal() > 1e-12 * start.max(), 0, start.max()))
    fit = GlsFit(layout.pad_rows(y), layout.pad_rows(design), VisitPatterns(row_mask), start)
    for _ in range(_MAX_ITERATION_COUNT):
        whitened_gradient = fit.gradient @ fit.parameter_root
        if whitened_gradient @ whitened_gradient < _MIN_DECREMENT * max(1, abs(fit.deviance) * 1e-3):
            return fit
        step = -fit.parameter_root @ whitened_gradient / 2
        for _ in range(_MAX_HALVING_COUNT):
            if (candidate := fit.refit(step, _MAX_LOG_STEP)).deviance <= fit.deviance + 1e-12 * abs(fit.deviance):
                break
            step = step / 2
        else:
            break
        fit = candidate
        deviations = np.sqrt(fit.visit_covariance.diagonal())
        if np.linalg.eigvalsh(fit.visit_covariance / np.outer(deviations, deviations))[0] < _MIN_EIGENVALUE_RATIO:
            break
    raise ArithmeticError(
        "the covariance of the visits has no estimate, because one visit repeats the others or has too few subjects"
    )

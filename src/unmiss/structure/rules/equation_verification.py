"""Decide whether a set of columns satisfies an equation up to rounding, and whether chance could explain it."""

from dataclasses import dataclass

import numpy as np

from unmiss.arrays import Array
from unmiss.structure.rules.domain import Domain
from unmiss.structure.rules.equation_fitting import (
    fit_coefficients,
    fit_constant,
    generate_rounded_equations,
    normalize_equation,
)
from unmiss.structure.rules.equations import Equation
from unmiss.structure.rules.forward_selection import MIN_DEGREES_OF_FREEDOM
from unmiss.structure.rules.tolerances import (
    FITTED_TOLERANCE_FACTOR,
    RELATIVE_ROUNDING_ERROR,
    compute_rounding_errors,
    compute_tolerances,
    count_allowed_violations,
)

_MIN_T_STATISTIC = 4  # standard errors from zero, for a term to be retained
_EXACT_TOLERANCE_FACTOR = 1e-4  # multiple of the rounding tolerance
_PERMUTATION_ROWS = 400
_EVIDENCE_MARGIN = 10  # nats beyond the multiple-comparison penalty
_MIN_EXACT_TERM_EVIDENCE = 5  # nats, for every term of an exact equation
_MIN_EXACT_DEGREES_OF_FREEDOM = 3  # distinct rows beyond one per term, unless the coefficients are simple
_MAX_PERMUTED_PASS_RATE = 0.15  # fraction of rows
_MIN_SECOND_SINGULAR_VALUE = 10  # rounding errors by which any other combination of the same columns must deviate
_MIN_RESIDUAL_TO_ROUNDING_RATIO = 0.6  # RMS residual, in standard deviations of the rounding error
_MAX_STANDARDIZED_RESIDUAL = 2  # likewise; limits the weight of data-entry errors in that RMS
_REDUCED_TOLERANCE_FACTOR = 1.5  # multiple of the rounding error of the columns that are not exact
_ROWS_PER_REDUCED_VIOLATION = 5


@dataclass(frozen=True)
class EquationVerifier:
    """Tests equations on the rows of `sample`. `operands` are the complete rows of an equation's columns."""

    sample: Array
    precisions: Array
    domain: Domain

    def fit_and_verify(self, column_indices: Array, log_mask: Array) -> Equation | None:
        """Fit an equation to `column_indices`, drop insignificant terms, and return it if it holds beyond chance."""
        all_operands = self.sample[:, column_indices]
        complete_operands = all_operands[~np.isnan(all_operands).any(axis=1)]
        operands = complete_operands[(complete_operands[:, log_mask] > 0).all(axis=1)]
        if len(operands) < len(column_indices) + MIN_DEGREES_OF_FREEDOM:
            return None
        # A column can be constant in the complete rows, as a trial's arm is in those that have a dose.
        varying_mask = np.ptp(operands, axis=0) > 0
        if not varying_mask.all():
            is_testable = varying_mask[0] and varying_mask.sum() >= 2
            return self.fit_and_verify(column_indices[varying_mask], log_mask[varying_mask]) if is_testable else None

        equation = Equation(column_indices.astype(np.int64), np.ones(len(column_indices)), log_mask, 0.0)
        equation, standard_errors = fit_coefficients(equation, operands, self.precisions, self.domain)
        significant_mask = np.abs(equation.coefficients) > _MIN_T_STATISTIC * standard_errors
        if not significant_mask.all():
            if significant_mask.sum() < 2:
                return None
            return self.fit_and_verify(column_indices[significant_mask], log_mask[significant_mask])

        for candidate, is_simple in generate_rounded_equations(equation, standard_errors):
            candidate = fit_constant(candidate, operands, self.precisions, self.domain)
            if not self._holds_beyond_chance(candidate, operands, is_simple):
                continue
            if self._holds_for_nonpositive_values(candidate, complete_operands):
                return normalize_equation(candidate)
        return None

    def is_exact(self, equation: Equation) -> bool:
        """Return whether the residuals of `equation` are negligible even relative to rounding error."""
        operands = self.sample[:, equation.column_indices]
        absolute_residuals = np.abs(equation.compute_residuals(operands, self.domain))
        tolerances = compute_tolerances(equation, operands, self.precisions, self.domain)
        return _is_within_tolerances(absolute_residuals, _EXACT_TOLERANCE_FACTOR * tolerances)

    def _holds_beyond_chance(self, equation: Equation, operands: Array, is_simple: bool) -> bool:
        """Test the residuals and run a permutation test. Exact equations and `is_simple` ones need less evidence."""
        row_count, term_count = operands.shape
        absolute_residuals = np.abs(equation.compute_residuals(operands, self.domain))
        tolerances = compute_tolerances(equation, operands, self.precisions, self.domain)
        is_exact = _is_within_tolerances(absolute_residuals, _EXACT_TOLERANCE_FACTOR * tolerances)
        if is_exact:
            tolerances = tolerances * _EXACT_TOLERANCE_FACTOR
        elif not is_simple:
            tolerances = tolerances * FITTED_TOLERANCE_FACTOR
        if not _is_within_tolerances(absolute_residuals, tolerances):
            return False

        weighted_terms = equation.compute_terms(operands[:_PERMUTATION_ROWS]) * equation.coefficients
        pass_rates = np.sort(_compute_permuted_pass_rates(weighted_terms, tolerances[:_PERMUTATION_ROWS]))
        evidence = -(row_count - term_count) * np.log(pass_rates)  # per term, the strongest first
        min_evidence = term_count * np.log(self.sample.shape[1]) + _EVIDENCE_MARGIN
        if evidence[1] < min_evidence:
            return False

        degrees_of_freedom = _count_distinct_rows(operands[:_PERMUTATION_ROWS]) - term_count
        if is_exact:
            if evidence[-1] < _MIN_EXACT_TERM_EVIDENCE:
                return False
            return degrees_of_freedom >= (0 if is_simple else _MIN_EXACT_DEGREES_OF_FREEDOM)
        if not self._is_explained_by_rounding(equation, operands, absolute_residuals):
            return False
        if degrees_of_freedom < MIN_DEGREES_OF_FREEDOM:
            return False
        if is_simple:
            return bool(pass_rates[1] < _MAX_PERMUTED_PASS_RATE)
        if pass_rates[-1] >= _MAX_PERMUTED_PASS_RATE:
            return False
        return self._has_unique_coefficients(equation, operands, weighted_terms)

    def _is_explained_by_rounding(self, equation: Equation, operands: Array, absolute_residuals: Array) -> bool:
        """Return whether rounding still explains `absolute_residuals` once exact columns are discounted.

        Residuals far below a column's rounding error show that the column is exact, as a calendar year is.
        """
        rounding_errors = compute_rounding_errors(equation, operands, self.precisions, self.domain)
        max_violations = count_allowed_violations(len(operands)) + len(operands) // _ROWS_PER_REDUCED_VIOLATION
        coarsest_first = np.argsort(-np.median(rounding_errors, axis=0))
        for term_index in coarsest_first[:-1]:
            # The variance of a uniform error on [-a, a] is a² / 3.
            standard_deviations = np.sqrt((rounding_errors**2).sum(axis=1) / 3 + 1e-300)
            # The median would not do: terms on a common grid, such as rounded shares, mostly leave a residual of 0.
            ratios = np.minimum(absolute_residuals / standard_deviations, _MAX_STANDARDIZED_RESIDUAL)
            if np.sqrt(np.mean(ratios**2)) > _MIN_RESIDUAL_TO_ROUNDING_RATIO:
                break
            gradients = equation.compute_gradients(operands, self.domain)[:, term_index]
            exact_column_errors = RELATIVE_ROUNDING_ERROR * np.abs(gradients * operands[:, term_index])
            rounding_errors[:, term_index] = np.minimum(rounding_errors[:, term_index], exact_column_errors)
            reduced_tolerances = _REDUCED_TOLERANCE_FACTOR * rounding_errors.sum(axis=1) + 1e-12
            if np.count_nonzero(absolute_residuals > reduced_tolerances) > max_violations:
                return False
        return True

    def _has_unique_coefficients(self, equation: Equation, operands: Array, weighted_terms: Array) -> bool:
        """Reject highly correlated columns: some fitted sum of them is always within rounding, but so are others."""
        rounding_errors = compute_rounding_errors(equation, operands, self.precisions, self.domain)
        median_errors = np.median(rounding_errors, axis=0) + 1e-300
        scaled_terms = (weighted_terms - weighted_terms.mean(axis=0)) / median_errors
        singular_values = np.linalg.svd(scaled_terms, compute_uv=False) / np.sqrt(len(weighted_terms))
        return bool(singular_values[-2] > _MIN_SECOND_SINGULAR_VALUE)

    def _holds_for_nonpositive_values(self, equation: Equation, operands: Array) -> bool:
        """Test a product on the rows with zero or negative factors, which the fit in log space excluded."""
        if not equation.is_product:
            return True  # Transforms such as log(1 + x) map zero to another value, which the rule does not cover.
        zero_mask = operands == 0
        sign_violations = equation.find_sign_mismatches(operands) & ~zero_mask.any(axis=1)

        # A row's only zero must be what the other factors imply, to within its column's precision.
        has_one_zero = zero_mask.sum(axis=1) == 1
        implied_values = equation.solve_unknown(np.where(zero_mask, np.nan, operands)[has_one_zero], self.domain)
        zero_column_indices = equation.column_indices[zero_mask[has_one_zero].argmax(axis=1)]
        zero_violations = np.abs(implied_values) > self.precisions[zero_column_indices]

        violation_count = np.count_nonzero(sign_violations) + np.count_nonzero(zero_violations)
        return bool(violation_count <= count_allowed_violations(len(operands)))


def _is_within_tolerances(absolute_residuals: Array, tolerances: Array) -> bool:
    """Return whether no more rows exceed `tolerances` than data-entry errors explain."""
    violation_count = np.count_nonzero(absolute_residuals > tolerances)
    return bool(violation_count <= count_allowed_violations(len(absolute_residuals)))


def _compute_permuted_pass_rates(weighted_terms: Array, tolerances: Array) -> Array:
    """Return, for each term, the fraction of rows that would stay within `tolerances` if it were shuffled."""
    row_count = len(weighted_terms)
    permutation = np.random.default_rng(0).permutation(row_count)
    absolute_changes = np.abs(weighted_terms - weighted_terms[permutation])
    return np.maximum((absolute_changes <= tolerances[:, None]).mean(axis=0), 1 / row_count)


def _count_distinct_rows(operands: Array) -> int:
    """Count by hashing each row to a weighted sum, which is faster than comparing rows."""
    hash_weights = np.sqrt(np.arange(2, operands.shape[1] + 2))
    return len(np.unique(operands @ hash_weights))

"""Estimate an equation's coefficients and constant, and round them to the form that a person would write."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from unmiss.arrays import Array
from unmiss.structure.rules.domain import Domain
from unmiss.structure.rules.equations import Equation
from unmiss.structure.rules.tolerances import compute_tolerances, count_allowed_violations

_FIT_ITERATIONS = 3
_MAX_ROUNDING_SHIFT = 3  # standard errors by which rounding may move a coefficient or the constant
_MAX_COEFFICIENT_DIGITS = 16  # significant digits
_MAX_CONSTANT_DIGITS = 6  # significant digits
_SMALLEST_INTEGER_COEFFICIENTS = (1, 2, 3)  # tried in turn for the coefficient of smallest magnitude
_MAX_INTEGER_COEFFICIENT = 1e4
_MAX_SIMPLE_COEFFICIENT = 12
_INTEGER_RELATIVE_TOLERANCE = 0.02 + 1e-9  # fraction of the coefficient
_MAX_INLIER_DISTANCE = 2  # rounding tolerances from the median residual
# Rounding errors are not always symmetric, so the constant may move further, up to the smaller of these two limits.
_MAX_BIAS_FACTOR = 100  # multiple of the shift that its standard error allows
_BIAS_TOLERANCE_DIVISOR = 10  # divides the median rounding tolerance


def fit_coefficients(equation: Equation, operands: Array, precisions: Array, domain: Domain) -> tuple[Equation, Array]:
    """Regress the first term on the others by reweighted least squares, excluding the rows with the largest residuals.

    Return the fitted equation and the standard errors of its coefficients.
    """
    terms = equation.compute_terms(operands)
    design = terms - np.median(terms, axis=0)
    scales = np.abs(design).mean(axis=0) + 1e-300
    design /= scales
    weights = 1 / np.maximum(np.abs(design).max(axis=1), 1)
    target = design[:, 0].copy()
    design[:, 0] = 1  # The intercept replaces the target.

    for iteration in range(_FIT_ITERATIONS):
        weighted_design = design * weights[:, None]
        inverse_gram = np.linalg.pinv(weighted_design.T @ weighted_design, 1e-15, hermitian=True)
        solution = inverse_gram @ (weighted_design.T @ (target * weights))
        # One step of iterative refinement.
        solution += inverse_gram @ (weighted_design.T @ ((target - design @ solution) * weights))
        equation = replace(equation, coefficients=np.append(1, -solution[1:] * scales[0] / scales[1:]))
        absolute_residuals = np.abs(target - design @ solution)
        if iteration == _FIT_ITERATIONS - 1:
            break
        tolerances = compute_tolerances(equation, operands, precisions, domain) / scales[0]
        outlier_indices = np.argsort(-absolute_residuals / tolerances)[: count_allowed_violations(len(operands))]
        if iteration == 0 and len(outlier_indices):
            weights = 1 / tolerances * (weights / weights.max())
        else:
            weights = 1 / tolerances
        weights[outlier_indices] = 0

    degrees_of_freedom = len(operands) - len(solution)
    residual_deviation = np.sqrt(np.sum((absolute_residuals * weights) ** 2) / degrees_of_freedom) + 1e-6
    standard_errors = residual_deviation * np.sqrt(np.abs(inverse_gram.diagonal())) * scales[0] / scales
    return equation, np.append(0, standard_errors[1:])


def fit_constant(equation: Equation, operands: Array, precisions: Array, domain: Domain) -> Equation:
    """Return `equation`, whose constant must be 0, with the constant of fewest digits that `operands` allow."""
    residuals = equation.compute_residuals(operands, domain)
    tolerances = compute_tolerances(equation, operands, precisions, domain)
    inlier_mask = np.abs(residuals - float(np.median(residuals))) <= _MAX_INLIER_DISTANCE * tolerances
    if not inlier_mask.any():
        return equation

    inliers = residuals[inlier_mask]
    weights = tolerances[inlier_mask] ** -2.0
    mean = float(np.average(inliers, weights=weights))
    standard_error = np.sqrt(np.average((inliers - mean) ** 2, weights=weights) / len(inliers))
    sampling_shift = _MAX_ROUNDING_SHIFT * standard_error + 1e-9
    bias_shift = min(_MAX_BIAS_FACTOR * sampling_shift, float(np.median(tolerances)) / _BIAS_TOLERANCE_DIVISOR)
    max_shift = max(sampling_shift, bias_shift)

    for constant in _generate_rounded_constants(mean, is_log=equation.is_product):
        if abs(constant - mean) <= max_shift:
            return replace(equation, constant=constant)
    return replace(equation, constant=mean)


def generate_rounded_equations(equation: Equation, standard_errors: Array) -> Iterator[tuple[Equation, bool]]:
    """Yield `equation` with integer ratios if it is near them, then with short decimals, then unchanged.

    Each comes with `is_simple`: whether its coefficients are in the ratios of small integers.
    """
    if equation.is_linear or equation.is_product:
        integers = _find_integer_ratios(equation.coefficients)
        if integers is not None:
            is_simple = bool(np.abs(integers).max() <= _MAX_SIMPLE_COEFFICIENT)
            yield replace(equation, coefficients=integers / integers[0]), is_simple
    short_coefficients = [
        _shorten_coefficient(coefficient, standard_error)
        for coefficient, standard_error in zip(equation.coefficients, standard_errors, strict=True)
    ]
    yield replace(equation, coefficients=np.array(short_coefficients)), False
    yield equation, False


def normalize_equation(equation: Equation) -> Equation:
    """Put the dependent variable first with a coefficient of 1, and the other terms in column order."""
    dependent_index = _select_dependent_term(equation)
    other_indices = [index for index in np.argsort(equation.column_indices) if index != dependent_index]
    term_order = [dependent_index, *other_indices]
    divisor = equation.coefficients[dependent_index]
    return Equation(
        equation.column_indices[term_order],
        equation.coefficients[term_order] / divisor,
        equation.log_mask[term_order],
        equation.constant / divisor + 0.0,  # Adding 0.0 turns -0.0 into 0.0.
    )


def _select_dependent_term(equation: Equation) -> int:
    """Return the index of a term that is alone on its side. Among equals, take the last in the table."""
    coefficients = equation.coefficients
    if equation.is_product:
        # Any factor could be the result, and people write the result last. Prefer one that leaves integer exponents.
        exponent_ratios = np.abs(coefficients) / np.abs(coefficients).min()
        has_integer_ratios = np.isclose(exponent_ratios, exponent_ratios.round()).all()
        preferred_mask = np.isclose(exponent_ratios, 1) | ~has_integer_ratios
    elif equation.is_linear:
        same_sign_counts = np.count_nonzero(np.outer(coefficients, coefficients) > 0, axis=1)
        preferred_mask = same_sign_counts == 1
    else:
        preferred_mask = ~equation.log_mask
    return max(range(len(coefficients)), key=lambda index: (preferred_mask[index], equation.column_indices[index]))


def _find_integer_ratios(coefficients: Array) -> Array | None:
    """Return integers that are nearly proportional to `coefficients`, whose first element is 1, or None."""
    for smallest_integer in _SMALLEST_INTEGER_COEFFICIENTS:
        unit = np.abs(coefficients).min() / smallest_integer
        integers = np.rint(coefficients / unit)
        if np.abs(integers).max() <= _MAX_INTEGER_COEFFICIENT and np.allclose(
            coefficients * integers[0], integers, rtol=_INTEGER_RELATIVE_TOLERANCE, atol=0
        ):
            return integers
    return None


def _shorten_coefficient(coefficient: float, standard_error: float) -> float:
    """Round `coefficient` to the fewest significant digits that `standard_error` allows."""
    max_shift = _MAX_ROUNDING_SHIFT * standard_error + 1e-12 * abs(coefficient)
    for digit_count in range(1, _MAX_COEFFICIENT_DIGITS + 1):
        rounded_coefficient = _round_to_significant_digits(coefficient, digit_count)
        if abs(rounded_coefficient - coefficient) <= max_shift:
            return rounded_coefficient
    return coefficient


def _generate_rounded_constants(constant: float, *, is_log: bool) -> Iterator[float]:
    """Yield 0, then `constant` with more and more digits. If `is_log`, it is `exp(constant)` that is rounded."""
    yield 0.0
    for digit_count in range(1, _MAX_CONSTANT_DIGITS + 1):
        if is_log:
            factor = np.exp(np.clip(constant, -700, 700))  # Clipped against overflow.
            yield float(np.log(_round_to_significant_digits(factor, digit_count)))
        else:
            yield _round_to_significant_digits(constant, digit_count)


def _round_to_significant_digits(value: float, digit_count: int) -> float:
    return float(f"{value:.{digit_count}g}")

"""Measure what a detected equation implies for a missing cell: an exact value, a range, or nothing."""

from dataclasses import replace

import numpy as np

from unmiss.arrays import Array
from unmiss.structure.rules.domain import Domain
from unmiss.structure.rules.equation_ranges import compute_residual_scales, find_partial_totals
from unmiss.structure.rules.equations import Equation, EquationTolerance, PartSubstitute
from unmiss.structure.rules.tolerances import (
    FITTED_TOLERANCE_FACTOR,
    compute_tolerances,
    count_allowed_violations,
)

_MAX_EXACT_ERROR = 1e-9  # fraction of the value. A number that was cut to six or seven digits has a larger one.
_MAX_RATING_SPAN = 10  # whole steps between the ends of a rating scale
_MIN_POINT_MASS_COUNT = 10  # cells at an end of a rating scale
_MIN_PARTIAL_TOTAL_RATIO = 2  # rows that match a partial total, over those that chance predicts
_MIN_PARTIAL_TOTAL_EVIDENCE = 6  # nats


def calibrate_equation(equation: Equation, sample: Array, precisions: Array, domain: Domain) -> Equation:
    """Return `equation` with the `tolerance` that the rows of `sample` show."""
    all_operands = sample[:, equation.column_indices]
    operands = all_operands[~np.isnan(all_operands).any(axis=1)]
    rounding_steps, residual_bounds = _fit_residual_bounds(equation, operands, precisions, domain)
    term_indices = range(len(equation.column_indices))
    exact_mask = np.array([_reproduces_term(equation, operands, index, domain) for index in term_indices])
    tolerance = EquationTolerance(exact_mask, rounding_steps, residual_bounds, _infer_sign_limits(equation, domain))
    for substitute in _list_part_substitutes(equation):
        candidate = replace(tolerance, part_substitute=substitute)
        if _has_partial_totals(replace(equation, tolerance=candidate), all_operands, operands, domain):
            tolerance = candidate
            break
    scale_limits = _infer_scale_limits(replace(equation, tolerance=tolerance), all_operands, domain)
    value_limits = np.where(np.isnan(scale_limits), tolerance.value_limits, scale_limits)
    return replace(equation, tolerance=replace(tolerance, value_limits=value_limits))


def _reproduces_term(equation: Equation, operands: Array, term_index: int, domain: Domain) -> bool:
    """Return whether solving for `term_index` gives its values in the complete `operands`."""
    column_index, observed_values = equation.column_indices[term_index], operands[:, term_index]
    masked_operands = operands.copy()
    masked_operands[:, term_index] = np.nan
    solutions = domain.round_to_grid(equation.solve_unknown(masked_operands, domain), column_index)
    max_errors = domain.grid_steps[column_index] / 2 or _MAX_EXACT_ERROR * np.abs(observed_values) + 1e-12
    mismatch_count = np.count_nonzero(np.abs(solutions - observed_values) > max_errors)
    return bool(mismatch_count <= count_allowed_violations(len(operands)))


def _fit_residual_bounds(equation: Equation, operands: Array, precisions: Array, domain: Domain) -> tuple[Array, Array]:
    """Return the `rounding_steps` and `residual_bounds` that are narrowest, with one term rounded or with all."""
    residuals = equation.compute_residuals(operands, domain)
    tolerances = FITTED_TOLERANCE_FACTOR * compute_tolerances(equation, operands, precisions, domain)
    inlier_mask = np.abs(residuals) <= tolerances
    steps = precisions[equation.column_indices]
    if not inlier_mask.any():
        return steps, np.array([-1.0, 1.0])

    operands, residuals = operands[inlier_mask], residuals[inlier_mask]
    trimmed_count = count_allowed_violations(len(operands)) // 2
    candidates = []
    # The rounding error of a linear equation is the same in every row, whichever terms are rounded.
    for rounding_steps in [steps] if equation.is_linear else [steps, *np.diag(steps)]:
        scales = compute_residual_scales(equation, operands, rounding_steps, domain)
        bounds = np.sort(residuals / scales)[[trimmed_count, -1 - trimmed_count]]
        candidates.append((np.ptp(bounds) * np.median(scales), rounding_steps.copy(), bounds))
    return min(candidates, key=lambda candidate: candidate[0])[1:]


def _infer_sign_limits(equation: Equation, domain: Domain) -> Array:
    """Return (2, terms) limits that keep a column of one sign on its side of zero."""
    lower_bounds, upper_bounds = domain.bounds[:, equation.column_indices]
    has_sign = np.array([domain.columns[index].kind != "date" for index in equation.column_indices])
    return np.where(has_sign & [lower_bounds >= 0, upper_bounds <= 0], 0, [[-np.inf], [np.inf]])


def _infer_scale_limits(equation: Equation, all_operands: Array, domain: Domain) -> Array:
    """Return the (2, terms) ends of the rating scales that `equation` sums, and NaN for every other limit."""
    bounds = lower_bounds, upper_bounds = domain.bounds[:, equation.column_indices]
    is_rating = (lower_bounds <= 1) & (upper_bounds >= 1) & (upper_bounds - lower_bounds <= _MAX_RATING_SPAN)
    is_rating &= domain.grid_steps[equation.column_indices] == 1
    if not (is_rating.any() and equation.is_linear and np.ptp(np.abs(equation.coefficients[1:])) < 1e-9):
        return np.full(bounds.shape, np.nan)
    # The extremes of an unbounded count are rare, whereas those of a scale are about as common as its other values.
    missing_mask = np.isnan(all_operands)
    mean_counts = (~missing_mask).sum(axis=0) / (upper_bounds - lower_bounds + 1)
    is_point_mass = (all_operands == bounds[:, None]).sum(axis=1) >= np.maximum(_MIN_POINT_MASS_COUNT, mean_counts / 2)

    # More solutions beyond an end than data-entry errors explain show that the scale's last values are all missing.
    is_solvable = (missing_mask.sum(axis=1) == 1) & ~find_partial_totals(equation, all_operands, domain)
    solutions = np.rint(equation.solve_unknown(all_operands[is_solvable], domain))[:, None]
    is_beyond = np.array([solutions < lower_bounds, solutions > upper_bounds]) & missing_mask[is_solvable]
    is_contradicted = is_beyond.sum(axis=1) > max(1, count_allowed_violations(len(all_operands)))
    return np.where(is_rating & is_point_mass & ~is_contradicted, bounds, np.nan)


def _list_part_substitutes(equation: Equation) -> list[PartSubstitute]:
    if not equation.is_linear or len(equation.column_indices) < 3 or (equation.coefficients > 0).all():
        return []
    return ["zero", "mean"] if np.ptp(equation.coefficients[1:]) < 1e-9 else ["zero"]


def _has_partial_totals(equation: Equation, all_operands: Array, complete_operands: Array, domain: Domain) -> bool:
    """Return whether far more totals ignore their missing parts than in complete rows with the same cells masked."""
    missing_mask = np.isnan(all_operands)
    testable_mask = ~missing_mask[:, 0] & missing_mask.any(axis=1)
    match_count = np.count_nonzero(find_partial_totals(equation, all_operands[testable_mask], domain))
    if not match_count:
        return False
    patterns = np.resize(missing_mask[testable_mask], complete_operands.shape)
    chance_mask = find_partial_totals(equation, np.where(patterns, np.nan, complete_operands), domain)
    expected_count = testable_mask.sum() * (chance_mask.sum() + 1) / (len(chance_mask) + 1)
    evidence = match_count * np.log(match_count / expected_count) - match_count + expected_count  # Poisson
    return bool(match_count > _MIN_PARTIAL_TOTAL_RATIO * expected_count and evidence > _MIN_PARTIAL_TOTAL_EVIDENCE)

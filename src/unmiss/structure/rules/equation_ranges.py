"""The values that an equation allows for a cell, given its `EquationTolerance`.

`ranges` has a first axis of length 2: the lowest and the highest value of each cell, or NaN if there is no limit.
"""

import numpy as np

from unmiss.arrays import Array
from unmiss.structure.rules.domain import Domain
from unmiss.structure.rules.equations import Equation, Relation
from unmiss.structure.rules.tolerances import RELATIVE_ROUNDING_ERROR

# Fraction of the column's standard deviation. A model cannot improve on the solution within a narrower range.
MAX_SOLVED_WIDTH = 0.05
_GRID_TOLERANCE = 1e-3  # grid steps by which floating-point error may put a range's end short of a grid value


def compute_residual_scales(equation: Equation, operands: Array, rounding_steps: Array, domain: Domain) -> Array:
    """Return each row's largest residual from rounding the terms to `rounding_steps`, or to six digits if 0."""
    errors = np.where(rounding_steps > 0, rounding_steps / 2, RELATIVE_ROUNDING_ERROR * np.abs(operands))
    return (np.abs(equation.compute_gradients(operands, domain)) * errors).sum(axis=1) + 1e-12


def compute_ranges(
    relation: Relation, operands: Array, solutions: Array, domain: Domain, operand_errors: Array | None = None
) -> Array:
    """Return the `ranges` of the one NaN in each row of `operands`, around its rounded value in `solutions`.

    `operand_errors` is the largest error of each other operand. A range is NaN if none of its values is possible.
    """
    missing_mask = np.isnan(operands)
    term_indices = missing_mask.argmax(axis=1)
    column_indices = relation.column_indices[term_indices]
    completed_operands = np.where(missing_mask, solutions[:, None], operands)
    ranges, tolerance = np.array([solutions, solutions]), relation.tolerance

    if isinstance(relation, Equation) and tolerance and not tolerance.exact_mask[term_indices].all():
        scales = compute_residual_scales(relation, completed_operands, tolerance.rounding_steps, domain)
        ends = [relation.solve_unknown(operands, domain, bound * scales) for bound in tolerance.residual_bounds]
        ranges = np.where(tolerance.exact_mask[term_indices], ranges, np.sort(ends, axis=0))
    if operand_errors is not None and operand_errors[~missing_mask].any():
        gradients = np.abs(relation.compute_gradients(completed_operands, domain))
        residual_errors = np.where(missing_mask, 0, gradients * operand_errors).sum(axis=1)
        ranges += np.array([[-1], [1]]) * residual_errors / np.maximum(gradients[missing_mask], 1e-300)

    is_exact = ranges[0] == ranges[1]
    inward_offsets = np.array([[1], [-1]]) * (0.5 - _GRID_TOLERANCE) * domain.grid_steps[column_indices]
    ranges = domain.round_to_grid(ranges + inward_offsets, column_indices)
    ranges = np.where(~is_exact & (ranges[0] <= ranges[1]), ranges, solutions)
    if tolerance:
        lower_limits, upper_limits = tolerance.value_limits[:, term_indices]
        is_possible = (np.fmax(ranges[1], solutions) >= lower_limits) & (np.fmin(ranges[0], solutions) <= upper_limits)
        ranges = np.where(is_possible, np.clip(ranges, lower_limits, upper_limits), np.nan)
    return ranges + 0.0  # Adding 0.0 turns -0.0 into 0.0.


def intersect_ranges(ranges: Array, other_ranges: Array) -> Array:
    """Return the intersection, or `ranges` where the two are disjoint."""
    intersection = np.array([np.fmax(ranges[0], other_ranges[0]), np.fmin(ranges[1], other_ranges[1])])
    return np.where(intersection[0] <= intersection[1], intersection, ranges)


def find_partial_totals(equation: Equation, operands: Array, domain: Domain) -> Array:
    """Return a mask of the rows whose first operand was computed from the observed parts alone."""
    tolerance, missing_mask = equation.tolerance, np.isnan(operands)
    if not tolerance or not tolerance.part_substitute:
        return np.zeros(len(operands), bool)
    substitutes = np.zeros(len(operands))
    if tolerance.part_substitute == "mean":
        substitutes = np.nansum(operands[:, 1:], axis=1) / np.maximum((~missing_mask[:, 1:]).sum(axis=1), 1)
    completed_operands = np.where(missing_mask, substitutes[:, None], operands)
    max_residuals = 1e-9 * np.abs(completed_operands).max(axis=1)
    if tolerance.part_substitute == "mean" or not tolerance.exact_mask.all():
        total_step = tolerance.rounding_steps[0]
        max_residuals += total_step / 2 or RELATIVE_ROUNDING_ERROR * np.abs(completed_operands[:, 0])
    is_satisfied = np.abs(equation.compute_residuals(completed_operands, domain)) <= max_residuals
    return is_satisfied & missing_mask.any(axis=1) & ~missing_mask[:, 0]

"""Enforce equations: solve for a single unknown, or project imputed values onto the constraints."""

from collections.abc import Sequence

import numpy as np

from unmiss.arrays import Array
from unmiss.parallel import blocks
from unmiss.structure.rules.domain import Domain
from unmiss.structure.rules.equation_ranges import MAX_SOLVED_WIDTH, compute_ranges, intersect_ranges
from unmiss.structure.rules.equations import Equation, Relation

_MAX_JACOBIAN_SIZE = 2_000_000  # elements per block of rows
_MAX_LINEAR_ITERATIONS = 2
_MAX_NONLINEAR_ITERATIONS = 8
_NEGATIVE_TOLERANCE = 3  # grid steps below zero that count as rounding error
_MIN_UNCERTAINTY = 1e-6  # fraction of the column's range
_NONZERO_FACTOR_DIVISOR = 10  # divides the uncertainty, to give a factor that must not be zero its starting value
_MAX_SHRINK_FACTOR = 4  # per iteration, for a value inside a logarithm
_MIN_DETERMINED_LEVERAGE = 1 - 1e-4

# The order in which a row's cells are fixed, highest first. A tie-breaker in [0, 1] is added.
_OUT_OF_BOUNDS_PRIORITY = 4
_UNDETERMINED_PRIORITY = 2
_DETERMINED_PRIORITY = 0


def solve_single_unknowns(
    relations: Sequence[Relation], values: Array, fillable_mask: Array, ranges: Array, max_width: float, domain: Domain
) -> bool:
    """Narrow the `ranges` of each fillable cell that is a relation's only unknown. Return whether any was filled.

    A cell of `values` is filled if its range is at most `max_width` standard deviations of its column wide.
    """
    has_changed = False
    for relation in relations:
        missing_mask = np.isnan(values[:, relation.column_indices])
        has_one_unknown = missing_mask.sum(axis=1) == 1
        is_fillable = (missing_mask & fillable_mask[:, relation.column_indices]).any(axis=1)
        row_indices = np.flatnonzero(has_one_unknown & is_fillable)
        if not len(row_indices):
            continue
        unknown_indices = relation.column_indices[missing_mask[row_indices].argmax(axis=1)]
        cell_indices = np.ix_(row_indices, relation.column_indices)
        operands = values[cell_indices]
        solutions = _round_solutions(relation.solve_unknown(operands, domain), unknown_indices, domain)
        operand_errors = np.nan_to_num(ranges[1][cell_indices] - ranges[0][cell_indices]) / 2
        cell_ranges = compute_ranges(relation, operands, solutions, domain, operand_errors)
        lows, highs = intersect_ranges(cell_ranges, ranges[:, row_indices, unknown_indices])
        ranges[:, row_indices, unknown_indices] = lows, highs
        is_solved = ~np.isnan(cell_ranges[0]) & (highs - lows <= max_width * domain.scales[unknown_indices])
        solutions = np.where(is_solved, np.clip(solutions, lows, highs), np.nan)
        values[row_indices, unknown_indices] = solutions
        if not np.isnan(solutions).all():
            has_changed = True
    return has_changed


def enforce_equations(
    relations: Sequence[Relation],
    values: Array,
    fillable_mask: Array,
    uncertainties: Array,
    domain: Domain,
    placeholder_mask: Array | None = None,
) -> None:
    """Satisfy `relations` on the columns' grids by the least change to `values`, measured in `uncertainties`.

    The cells in `placeholder_mask` hold no prediction that would be worth keeping within an equation's tolerance.
    """
    predictions = values.copy()
    for component in _find_connected_components(relations):
        column_indices = np.unique(np.concatenate([relation.column_indices for relation in component]))
        row_indices = np.flatnonzero(fillable_mask[:, column_indices].any(axis=1))
        block_size = max(1, _MAX_JACOBIAN_SIZE // (len(column_indices) * len(component)))
        for block in blocks(len(row_indices), block_size):
            cell_indices = np.ix_(row_indices[block], column_indices)
            block_values = values[cell_indices]
            block_mask = fillable_mask[cell_indices] & ~np.isnan(block_values)
            _project_and_round(component, column_indices, block_values, block_mask, uncertainties[cell_indices], domain)
            values[cell_indices] = block_values
    predicted_mask = fillable_mask if placeholder_mask is None else fillable_mask & ~placeholder_mask
    for column_index, rows in _find_adjustable_rows(relations, values, fillable_mask).items():
        lows, highs = _compute_column_ranges(relations, values[rows], column_index, domain)
        is_wide = (highs - lows > MAX_SOLVED_WIDTH * domain.scales[column_index]) & predicted_mask[rows, column_index]
        adjusted_values = np.where(
            is_wide | np.isnan(lows), predictions[rows, column_index], values[rows, column_index]
        )
        values[rows, column_index] = np.fmin(np.fmax(adjusted_values, lows), highs)


def _find_adjustable_rows(relations: Sequence[Relation], values: Array, fillable_mask: Array) -> dict[int, Array]:
    """Return, by column index, the rows in which a projected value is impossible or is not the only one allowed."""
    adjustable_mask = np.zeros(values.shape, bool)
    for relation in relations:
        if tolerance := relation.tolerance:
            operands, (lower_limits, upper_limits) = values[:, relation.column_indices], tolerance.value_limits
            is_complete = ~np.isnan(operands).any(axis=1, keepdims=True)
            is_impossible = (operands < lower_limits) | (operands > upper_limits)
            adjustable_mask[:, relation.column_indices] |= is_impossible | (is_complete & ~tolerance.exact_mask)
    adjustable_mask &= fillable_mask
    column_indices = np.flatnonzero(adjustable_mask.any(axis=0)).tolist()
    return {index: np.flatnonzero(adjustable_mask[:, index]) for index in column_indices}


def _compute_column_ranges(relations: Sequence[Relation], values: Array, column_index: int, domain: Domain) -> Array:
    """Return the ranges that `relations` allow in `column_index`, given the other `values`, or NaN if there is none."""
    ranges = np.full((2, len(values)), np.nan)
    current_values = values[:, column_index]
    for relation in relations:
        unknown_mask = relation.column_indices == column_index
        if not unknown_mask.any():
            continue
        rows = np.flatnonzero(~np.isnan(values[:, relation.column_indices]).any(axis=1))
        operands = np.where(unknown_mask, np.nan, values[np.ix_(rows, relation.column_indices)])
        solutions = _round_solutions(relation.solve_unknown(operands, domain), np.full(len(rows), column_index), domain)
        solutions = np.where(np.isnan(solutions), current_values[rows], solutions)
        ranges[:, rows] = intersect_ranges(ranges[:, rows], compute_ranges(relation, operands, solutions, domain))
    return ranges


def _round_solutions(solutions: Array, column_indices: Array, domain: Domain) -> Array:
    """Round to the grids. In a non-negative column, a solution that the other terms' rounding made negative is 0."""
    solutions = domain.round_to_grid(solutions, column_indices)
    grid_steps = domain.grid_steps[column_indices]
    lower_bounds, upper_bounds = domain.bounds[:, column_indices]
    tolerances = np.where(grid_steps < 1, _NEGATIVE_TOLERANCE * grid_steps, 0) + 1e-9 * np.abs(upper_bounds)
    is_rounding_error = (solutions < 0) & (solutions >= -tolerances) & (lower_bounds >= 0)
    return np.where(is_rounding_error, 0, solutions) + 0.0  # Adding 0.0 turns -0.0 into 0.0.


def _find_connected_components(relations: Sequence[Relation]) -> list[list[Relation]]:
    """Group the `relations` that have columns in common, directly or transitively."""
    components: list[tuple[set[int], list[Relation]]] = []
    for relation in relations:
        merged_indices = set(relation.column_indices.tolist())
        merged_relations: list[Relation] = []
        disjoint_components = []
        for component_indices, component_relations in components:
            if component_indices & merged_indices:
                merged_indices |= component_indices
                merged_relations += component_relations
            else:
                disjoint_components.append((component_indices, component_relations))
        components = [*disjoint_components, (merged_indices, [*merged_relations, relation])]
    return [component_relations for _, component_relations in components]


def _project_and_round(
    relations: list[Relation],
    column_indices: Array,
    values: Array,
    fillable_mask: Array,
    uncertainties: Array,
    domain: Domain,
) -> None:
    """Project onto `relations`, round and fix one cell per row, and repeat. The last cell absorbs the rounding error.

    The arrays hold only the columns in `column_indices`. `values` and `fillable_mask` are modified in place.
    """
    lower_bounds, upper_bounds = domain.bounds[:, column_indices]
    grid_steps = domain.grid_steps[column_indices]
    operand_indices = [np.searchsorted(column_indices, relation.column_indices) for relation in relations]
    min_uncertainties = _MIN_UNCERTAINTY * (upper_bounds - lower_bounds) + 1e-300
    uncertainties = np.maximum(np.nan_to_num(uncertainties), min_uncertainties)
    is_linear = all(relation.is_linear for relation in relations)
    max_iterations = _MAX_LINEAR_ITERATIONS if is_linear else _MAX_NONLINEAR_ITERATIONS

    nonzero_mask = np.zeros(values.shape, bool)
    for relation, indices in zip(relations, operand_indices, strict=True):
        if isinstance(relation, Equation) and relation.is_product:
            if relation.tolerance:
                nonzero_mask[:, indices] |= _find_nonzero_factors(
                    relation, values[:, indices], fillable_mask[:, indices]
                )
            values[:, indices] = _repair_zeros_and_signs(
                relation, values[:, indices], fillable_mask[:, indices], uncertainties[:, indices], domain
            )

    while fillable_mask.any():
        row_indices = np.flatnonzero(fillable_mask.any(axis=1))
        row_values = values[row_indices]
        row_mask = fillable_mask[row_indices]
        row_uncertainties = uncertainties[row_indices]
        for _ in range(max_iterations):
            previous_values = row_values.copy()
            determined_mask = _apply_gauss_newton_step(
                relations, operand_indices, row_values, row_mask * row_uncertainties, domain
            )
            if np.allclose(previous_values, row_values, rtol=1e-11, atol=0, equal_nan=True):
                break

        clipped_values = np.clip(row_values, lower_bounds, upper_bounds)
        bound_violations = np.abs(row_values - clipped_values) / row_uncertainties
        priorities = _compute_priorities(determined_mask, bound_violations, grid_steps / row_uncertainties)
        selected_indices = np.where(row_mask, priorities, -1).argmax(axis=1)
        selected_cells = np.arange(len(row_indices)), selected_indices
        selected_values = np.where(determined_mask, row_values, clipped_values)[selected_cells]
        is_nonzero = (nonzero_mask[row_indices] & ~determined_mask)[selected_cells]
        min_magnitudes = np.where(is_nonzero, grid_steps[selected_indices], 0)
        selected_values = np.copysign(np.maximum(np.abs(selected_values), min_magnitudes), selected_values)
        row_values[selected_cells] = _round_solutions(selected_values, column_indices[selected_indices], domain)
        values[row_indices] = row_values
        fillable_mask[row_indices, selected_indices] = False


def _compute_priorities(determined_mask: Array, bound_violations: Array, relative_grid_steps: Array) -> Array:
    """Rank cells for fixing. Within a priority, the largest bound violation or the coarsest grid goes first."""
    is_out_of_bounds = bound_violations > 0
    priorities = np.where(is_out_of_bounds, _OUT_OF_BOUNDS_PRIORITY, _UNDETERMINED_PRIORITY)
    priorities = np.where(determined_mask, _DETERMINED_PRIORITY, priorities)
    return priorities + np.tanh(np.where(is_out_of_bounds, bound_violations, relative_grid_steps))


def _find_nonzero_factors(product: Equation, operands: Array, fillable_mask: Array) -> Array:
    """Return a mask of the factors that must not be rounded to 0, because the other side is fixed and is not 0."""
    left_side_mask = product.coefficients > 0
    is_fixed_nonzero = ~fillable_mask & (np.abs(operands) > 0)
    left, right = (is_fixed_nonzero[:, mask].all(axis=1, keepdims=True) for mask in (left_side_mask, ~left_side_mask))
    return np.where(left_side_mask, right, left)


def _repair_zeros_and_signs(
    product: Equation, operands: Array, fillable_mask: Array, uncertainties: Array, domain: Domain
) -> Array:
    """Give both sides of `product` the same sign, and a zero on both or neither. A step in log space cannot."""
    lower_bounds = domain.bounds[0, product.column_indices]
    left_side_mask = product.coefficients > 0
    distances_to_zero = np.abs(operands) / uncertainties

    # A fixed zero on one side requires a zero on the other.
    has_fixed_zero = np.zeros(len(operands), bool)
    for side_mask in (left_side_mask, ~left_side_mask):
        side_has_fixed_zero = ((operands == 0) & ~fillable_mask)[:, side_mask].any(axis=1)
        other_side_has_zero = (operands[:, ~side_mask] == 0).any(axis=1)
        costs = np.where(fillable_mask & ~side_mask & (lower_bounds <= 0), distances_to_zero, np.inf)
        row_indices = np.flatnonzero(side_has_fixed_zero & ~other_side_has_zero & np.isfinite(costs).any(axis=1))
        operands[row_indices, costs[row_indices].argmin(axis=1)] = 0
        has_fixed_zero |= side_has_fixed_zero

    zero_mask = operands == 0
    has_zero_on_both_sides = zero_mask[:, left_side_mask].any(axis=1) & zero_mask[:, ~left_side_mask].any(axis=1)
    unmatched_zero_mask = zero_mask & fillable_mask & ~(has_fixed_zero | has_zero_on_both_sides)[:, None]
    operands = np.where(unmatched_zero_mask, uncertainties / _NONZERO_FACTOR_DIVISOR, operands)

    negatable_mask = fillable_mask & product.signed_mask & ((operands < 0) | (lower_bounds < 0))
    costs = np.where(negatable_mask, distances_to_zero, np.inf)
    mismatch_mask = product.find_sign_mismatches(operands)
    if product.tolerance:  # With a factor of 0, the others may have any sign.
        mismatch_mask &= (operands != 0).all(axis=1)
    row_indices = np.flatnonzero(mismatch_mask & np.isfinite(costs).any(axis=1))
    operands[row_indices, costs[row_indices].argmin(axis=1)] *= -1
    return operands


def _apply_gauss_newton_step(
    relations: list[Relation], operand_indices: list[Array], values: Array, uncertainties: Array, domain: Domain
) -> Array:
    """Move `values` in place by the minimum-norm step in units of `uncertainties`, which are 0 for fixed cells.

    Return a mask of the cells that the relations determine.
    """
    row_count, column_count = values.shape
    jacobian = np.zeros((row_count, len(relations), column_count))
    residuals = np.zeros((row_count, len(relations)))
    log_mask = np.zeros(column_count, bool)
    for relation_index, (relation, indices) in enumerate(zip(relations, operand_indices, strict=True)):
        operands = values[:, indices]
        residuals[:, relation_index] = relation.compute_residuals(operands, domain)
        gradients = np.nan_to_num(relation.compute_gradients(operands, domain))
        jacobian[:, relation_index, indices] = gradients * uncertainties[:, indices]
        if isinstance(relation, Equation):
            log_mask[indices] |= relation.log_mask

    jacobian[np.isnan(residuals)] = 0
    gradient_norms = np.sqrt((jacobian**2).sum(axis=2))
    gradient_norms[gradient_norms == 0] = np.inf
    jacobian /= gradient_norms[:, :, None]
    normalized_residuals = np.nan_to_num(residuals) / gradient_norms

    gains = np.linalg.solve(jacobian @ jacobian.mT + 1e-11 * np.eye(len(relations)), jacobian)
    updated_values = values - uncertainties * (gains * normalized_residuals[:, :, None]).sum(axis=1)
    # A value inside a logarithm must not reach or cross zero.
    overshoot_mask = log_mask & (updated_values * values < values**2 / _MAX_SHRINK_FACTOR)
    values[:] = np.where(overshoot_mask, values / _MAX_SHRINK_FACTOR, updated_values)
    leverages = (gains * jacobian).sum(axis=1)
    return leverages > _MIN_DETERMINED_LEVERAGE

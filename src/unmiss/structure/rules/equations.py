"""Equality constraints: detected sums and products, and the user's derived columns.

`operands` is (rows, len(column_indices)): the values of a relation's columns, in the relation's order.
"""

from dataclasses import replace
from typing import Literal

import numpy as np

from unmiss.arrays import Array
from unmiss.stored import require, shaped, stored
from unmiss.structure.rules.domain import Domain
from unmiss.table.expressions import Operand, evaluate_derived

_FINITE_DIFFERENCE_STEP = 1e-6  # fraction of the column's scale
# A change in the result beyond the sum of these, over one finite-difference step, is a discontinuity.
_MAX_RELATIVE_CHANGE = 0.01  # fraction of the result
_MAX_ABSOLUTE_CHANGE = 1  # natural units

type PartSubstitute = Literal["zero", "mean"]


@stored("equation-tolerance")
class EquationTolerance:
    """How closely an equation held in the observed rows. The last axis of each array but one is the equation's terms.

    Attributes
    ----------
    exact_mask
        The terms whose observed cells are reproduced by solving for them.
    rounding_steps
        The step that each term is taken to be rounded to, or 0. They give each row's residual scale.
    residual_bounds
        The lowest and the highest residual, as multiples of that scale.
    value_limits
        The lowest and the highest possible value of each term, which may be infinite.
    part_substitute
        What stood for a missing part when the first term was computed, as with a spreadsheet's SUM or AVERAGE.
    """

    exact_mask: Array
    rounding_steps: Array
    residual_bounds: Array
    value_limits: Array
    part_substitute: PartSubstitute | None = None

    def __post_init__(self) -> None:
        term_count = len(self.exact_mask)
        require(
            shaped(self.exact_mask, np.bool_, term_count)
            and shaped(self.rounding_steps, np.float64, term_count)
            and shaped(self.residual_bounds, np.float64, 2)
            and shaped(self.value_limits, np.float64, 2, term_count),
            "equation tolerance",
        )


@stored("equation")
class Equation:
    """`sum(coefficients * terms) == constant`. A term is a column's value, or its logarithm where `log_mask` is set.

    The first of `column_indices` is the dependent variable. Without a `tolerance`, as in a model file of format 4 or
    earlier, every solution counts as exact and possible. With `has_signed_square`, a squared factor may be negative, so
    the equation gives only its magnitude and is never solved for it.
    """

    column_indices: Array
    coefficients: Array
    log_mask: Array
    constant: float
    tolerance: EquationTolerance | None = None
    has_signed_square: bool = False

    def __post_init__(self) -> None:
        term_count = len(self.column_indices)
        require(
            shaped(self.coefficients, np.float64, term_count) and shaped(self.log_mask, np.bool_, term_count),
            "equation",
        )
        require(not self.tolerance or len(self.tolerance.exact_mask) == term_count, "equation")

    @property
    def is_linear(self) -> bool:
        return not self.log_mask.any()

    @property
    def is_product(self) -> bool:
        return bool(self.log_mask.all())

    @property
    def signed_mask(self) -> Array:
        """The factors that determine a product's sign. They may be negative only if every exponent is an integer."""
        allows_negative_factors = self.is_product and (self.coefficients % 1 == 0).all()
        return (self.coefficients % 2 == 1) & allows_negative_factors

    @property
    def _signed_square_mask(self) -> Array:
        return (self.coefficients % 2 == 0) & self.has_signed_square

    def _compute_magnitudes(self, operands: Array) -> Array:
        return np.where(self.signed_mask | self._signed_square_mask, np.abs(operands), operands)

    def compute_terms(self, operands: Array) -> Array:
        """Apply the logarithms to `operands`. An undefined logarithm is NaN."""
        if self.is_linear:
            return operands
        magnitudes = self._compute_magnitudes(operands)
        logarithms = np.log(np.where(magnitudes > 0, magnitudes, np.nan))
        return np.where(self.log_mask, logarithms, operands)

    def find_sign_mismatches(self, operands: Array) -> Array:
        """Return a mask of the rows in which the two sides of a product differ in sign."""
        return np.count_nonzero(operands[:, self.signed_mask] < 0, axis=1) % 2 == 1

    def compute_residuals(self, operands: Array, domain: Domain) -> Array:
        return (self.compute_terms(operands) * self.coefficients).sum(axis=1) - self.constant

    def compute_gradients(self, operands: Array, domain: Domain) -> Array:
        """Differentiate each row's residual with respect to `operands`."""
        return self.coefficients / np.where(self.log_mask & (operands != 0), operands, 1)

    def solve_unknown(self, operands: Array, domain: Domain, residuals: Array | float = 0.0) -> Array:
        """Solve for the one NaN in each row of `operands`, so that the rows have `residuals`.

        The result is NaN if there is no solution, or more than one. A zero factor gives zero.
        """
        missing_mask = np.isnan(operands)
        unknown_indices = missing_mask.argmax(axis=1)
        magnitudes = self._compute_magnitudes(operands)
        with np.errstate(all="ignore"):
            terms = np.where(self.log_mask, np.log(magnitudes), operands)
            observed_sums = np.where(missing_mask, 0, terms * self.coefficients).sum(axis=1)
            unknown_terms = (self.constant + residuals - observed_sums) / self.coefficients[unknown_indices]
            solutions = np.where(self.log_mask[unknown_indices], np.exp(unknown_terms), unknown_terms)
        # Only an unknown with an odd exponent can resolve a sign mismatch.
        sign_corrections = np.where(self.signed_mask[unknown_indices], -1, np.nan)
        solutions *= np.where(self.find_sign_mismatches(operands), sign_corrections, 1)
        return np.where(np.isfinite(solutions) & ~self._signed_square_mask[unknown_indices], solutions, np.nan)


@stored("derivation")
class Derivation:
    """The first of `column_indices` is the SQL `expression` of the others."""

    column_indices: Array
    expression: str
    is_linear = False
    tolerance = None

    def evaluate_expression(self, operands: Array, domain: Domain) -> Array:
        derived_column, *input_columns = (domain.columns[index] for index in self.column_indices)
        origins, units = domain.origins[self.column_indices], domain.units[self.column_indices]
        encoded_operands = (operands - origins) / units
        # A resolution of 1 leaves the inputs unrounded, so that finite differences work on dates too.
        inputs = [
            Operand(replace(column, resolution=1), encoded_operands[:, operand_index] * column.resolution)
            for operand_index, column in enumerate(input_columns, 1)
        ]
        description = f"the derived column {derived_column.name!r}"
        encoded_results = evaluate_derived(self.expression, inputs, derived_column, description)
        return encoded_results * units[0] + origins[0]

    def compute_residuals(self, operands: Array, domain: Domain) -> Array:
        return operands[:, 0] - self.evaluate_expression(operands, domain)

    def compute_gradients(self, operands: Array, domain: Domain) -> Array:
        """Differentiate each row's residual by finite differences. Labels and discontinuities give 0."""
        gradients = np.zeros(operands.shape)
        gradients[:, 0] = 1
        results = self.evaluate_expression(operands, domain)
        if domain.columns[self.column_indices[0]].has_labels:
            return gradients

        max_changes = _MAX_RELATIVE_CHANGE * np.abs(results) + _MAX_ABSOLUTE_CHANGE
        for operand_index, column_index in enumerate(self.column_indices[1:], 1):
            column = domain.columns[column_index]
            if column.has_labels:
                continue
            step_size = _FINITE_DIFFERENCE_STEP * (column.scale * domain.units[column_index])
            perturbed_operands = operands.copy()
            perturbed_operands[:, operand_index] += step_size
            derivatives = np.nan_to_num((results - self.evaluate_expression(perturbed_operands, domain)) / step_size)
            is_discontinuous = np.abs(derivatives) * step_size > max_changes
            gradients[:, operand_index] = np.where(is_discontinuous, 0, derivatives)
        return gradients

    def solve_unknown(self, operands: Array, domain: Domain) -> Array:
        """Evaluate the rows whose derived value is missing. The others give NaN: `expression` is not inverted."""
        return np.where(np.isnan(operands[:, 0]), self.evaluate_expression(operands, domain), np.nan)


type Relation = Equation | Derivation

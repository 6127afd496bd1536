"""Detect a stored square or product whose factors may be zero or negative, such as `arm * age`.

The search for products among logarithms cannot use such rows, so this one compares values in natural units.
"""

from collections.abc import Iterator

import numpy as np

from unmiss.arrays import Array
from unmiss.structure.rules.domain import Domain
from unmiss.structure.rules.equation_fitting import fit_constant
from unmiss.structure.rules.equations import Equation
from unmiss.structure.rules.tolerances import RELATIVE_ROUNDING_ERROR, count_allowed_violations

_MAX_COLUMNS = 100
_SCREENING_ROWS = 200
_MIN_SQUARED_COSINE = 0.95  # between a column and a product, in the screening rows
_MAX_CANDIDATES = 3  # products that are verified for each column
_MIN_TESTING_ROWS = 20  # in which the product is not 0, and likewise in which shuffling either factor changes it
_MIN_TESTING_FRACTION = 0.1  # of the complete rows
_MAX_RELATIVE_TOLERANCE = 0.25  # median tolerance, in standard deviations of the column


def find_nonpositive_products(
    sample: Array, column_indices: Array, precisions: Array, domain: Domain
) -> Iterator[Equation]:
    """Yield each `column = constant * first * second` in which a factor has an observed value of at most 0."""
    column_indices = column_indices[[domain.columns[index].kind in ("number", "whole") for index in column_indices]]
    if not 2 <= len(column_indices) <= _MAX_COLUMNS:
        return
    values = sample[:, column_indices]
    is_nonpositive = (values <= 0).any(axis=0)
    pairs = np.argwhere(np.triu(is_nonpositive[:, None] | is_nonpositive))
    screening_rows = np.argsort(np.isnan(values).sum(axis=1), kind="stable")[:_SCREENING_ROWS]
    scores = _compute_squared_cosines(values[screening_rows] / domain.scales[column_indices], pairs)
    # With a factor of 1 or -1, either column is the product. The stored one is missing more often, or comes later.
    for target in np.argsort(np.isnan(values).sum(axis=0), kind="stable")[::-1]:
        target_scores = scores[target]
        candidates = np.flatnonzero((target_scores > _MIN_SQUARED_COSINE) & (pairs != target).all(axis=1))
        for candidate in candidates[np.argsort(-target_scores[candidates], kind="stable")[:_MAX_CANDIDATES]]:
            if equation := _verify_product(sample, column_indices[[target, *pairs[candidate]]], precisions, domain):
                yield equation
                break


def _compute_squared_cosines(values: Array, pairs: Array) -> Array:
    """Return the (columns, pairs) similarity of each column to each product, in the rows that have both."""
    products = values[:, pairs[:, 0]] * values[:, pairs[:, 1]]
    value_mask, product_mask = ~np.isnan(values), ~np.isnan(products)
    values, products = np.nan_to_num(values), np.nan_to_num(products)
    return (values.T @ products) ** 2 / (((values**2).T @ product_mask) * (value_mask.T @ products**2) + 1e-300)


def _verify_product(sample: Array, indices: Array, precisions: Array, domain: Domain) -> Equation | None:
    """Return the equation of the column at `indices[0]` and its two factors, if it holds up to rounding."""
    operands = sample[:, indices]
    operands = operands[~np.isnan(operands).any(axis=1)]
    nonzero_operands = operands[(operands != 0).all(axis=1)]
    if len(nonzero_operands) < _MIN_TESTING_ROWS:
        return None
    is_square = bool(indices[1] == indices[2])
    if is_square and len(np.unique(operands[:, 1])) <= 2:  # Any function of two values is linear.
        return None
    exponents = np.array([1.0, -2.0] if is_square else [1.0, -1.0, -1.0])
    term_count = len(exponents)
    equation = Equation(indices[:term_count], exponents, np.ones(term_count, bool), 0.0, has_signed_square=is_square)
    equation = fit_constant(equation, nonzero_operands[:, :term_count], precisions, domain)

    # A factor with two values is an indicator or a sign, which was not rounded.
    steps = np.where([len(np.unique(column)) > 2 for column in operands.T], precisions[indices], 0)
    errors = (steps / 2 + RELATIVE_ROUNDING_ERROR * np.abs(operands)).T
    (target, first, second), constant = operands.T, np.exp(equation.constant)
    product_errors = (np.abs(first) + errors[1]) * (np.abs(second) + errors[2]) - np.abs(first * second)
    tolerances = errors[0] + constant * product_errors
    if np.median(tolerances) > _MAX_RELATIVE_TOLERANCE * target.std():
        tolerances = errors[0] * RELATIVE_ROUNDING_ERROR  # Small integers must match exactly.

    def count_violations(first: Array, second: Array) -> int:
        return int(np.count_nonzero(np.abs(target - constant * first * second) > tolerances))

    if count_violations(first, second) > count_allowed_violations(len(nonzero_operands)):
        return None
    shuffled_count = min(count_violations(np.roll(first, 1), second), count_violations(first, np.roll(second, 1)))
    return equation if shuffled_count >= max(_MIN_TESTING_ROWS, _MIN_TESTING_FRACTION * len(target)) else None

"""How far observed rows may deviate from a rule, through data-entry errors and through rounding."""

import numpy as np

from unmiss.arrays import Array
from unmiss.structure.rules.domain import Domain
from unmiss.structure.rules.equations import Relation

RELATIVE_ROUNDING_ERROR = 5e-6  # fraction of the value: any number may have been cut to six significant digits
FITTED_TOLERANCE_FACTOR = 1.25  # multiple of the rounding tolerance, allowing for error in fitted coefficients
_TOLERANCE_MARGIN = 1.02  # multiple of the worst-case rounding error
_ROWS_PER_VIOLATION = 100


def count_allowed_violations(row_count: int) -> int:
    """Return how many of `row_count` rows may violate a rule as data-entry errors."""
    return row_count // _ROWS_PER_VIOLATION


def compute_tolerances(relation: Relation, operands: Array, precisions: Array, domain: Domain) -> Array:
    """Return the largest residual of `relation` that rounding alone can cause in each row of `operands`."""
    return compute_rounding_errors(relation, operands, precisions, domain).sum(axis=1) * _TOLERANCE_MARGIN + 1e-12


def compute_rounding_errors(relation: Relation, operands: Array, precisions: Array, domain: Domain) -> Array:
    """Return the largest contribution to the residual of `relation` that rounding each cell of `operands` can make."""
    rounding_steps = precisions[relation.column_indices]
    gradients = relation.compute_gradients(operands, domain)
    cell_errors = np.where(rounding_steps > 0, rounding_steps / 2, RELATIVE_ROUNDING_ERROR * np.abs(operands))
    return np.abs(gradients) * cell_errors

"""Detect pairs of columns in which one never exceeds the other, although their ranges overlap."""

from statistics import NormalDist

import numpy as np

from unmiss.arrays import Array
from unmiss.structure.rules.domain import Domain
from unmiss.structure.rules.orders import OrderConstraint
from unmiss.structure.rules.tolerances import count_allowed_violations

_MAX_COLUMNS = 1_000
_MAX_FLOAT64_COLUMNS = 100  # Wider tables are screened in float32.
_MAX_PAIRS = 400
_SCREENING_ROWS = 48  # The counts must fit in uint8.
_MAX_SCREENING_VIOLATIONS = 1  # rows
_MIN_ROWS = 30
_VIOLATION_ALLOWANCE_DIVISOR = 2  # An order tolerates half as many violations as the other rules.
_EVIDENCE_MARGIN = 8  # nats beyond the multiple-comparison penalty
_MIN_PERMUTED_VIOLATION_RATE = 0.05  # fraction of rows
_MIN_PERMUTED_TO_OBSERVED_RATIO = 25  # of the violation rates
_MIN_BOUNDARY_ROWS_PER_VIOLATION = 50
_MIN_EXPECTED_VIOLATIONS = 5  # rows, under a normal model of the differences
_MIN_EXPECTED_PER_VIOLATION = 10  # further rows for each observed violation
_NORMAL_QUARTILE = 0.6745  # standard deviations from the median


def find_orders(sample: Array, column_indices: Array, domain: Domain) -> list[OrderConstraint]:
    """Return the order constraints among `column_indices`, without those that two others imply by transitivity."""
    column_indices = column_indices[:_MAX_COLUMNS]
    min_evidence = np.log(max(len(column_indices), 2) ** 2) + _EVIDENCE_MARGIN
    orders = []
    for pair in _screen_pairs(sample, column_indices, domain):
        order = _verify_order(sample, pair, min_evidence, domain)
        if order is not None:
            orders.append(order)

    edges = {tuple(order.column_indices) for order in orders}
    transitive_edges = {(start, end) for start, middle in edges for source, end in edges if source == middle}
    return [order for order in orders if tuple(order.column_indices) not in transitive_edges]


def _screen_pairs(sample: Array, column_indices: Array, domain: Domain) -> Array:
    """Return (pairs, 2) column indices that are ordered in the first rows of `sample`, the most overlapping first."""
    column_count = len(column_indices)
    dtype = np.float32 if column_count > _MAX_FLOAT64_COLUMNS else np.float64
    values = sample[:_SCREENING_ROWS, column_indices].astype(dtype)
    # Element [i, j] counts how often column i exceeds column j: in the same row, and across adjacent rows.
    violation_counts = np.zeros((column_count, column_count), np.uint8)
    permuted_counts = np.zeros((column_count, column_count), np.uint8)
    for row, previous_row in zip(values, np.roll(values, 1, axis=0), strict=True):
        violation_counts += row[:, None] > row
        permuted_counts += previous_row[:, None] > row

    kinds = np.array([domain.columns[index].kind.replace("whole", "number") for index in column_indices])
    candidate_mask = (
        (violation_counts <= _MAX_SCREENING_VIOLATIONS)
        & (violation_counts < violation_counts.T)
        & (permuted_counts > violation_counts)
        & (kinds[:, None] == kinds)
    )
    sort_order = np.argsort(-permuted_counts[candidate_mask].astype(int), kind="stable")
    return column_indices[np.argwhere(candidate_mask)[sort_order[:_MAX_PAIRS]]]


def _verify_order(sample: Array, pair: Array, min_evidence: float, domain: Domain) -> OrderConstraint | None:
    """Return the constraint that the first column of `pair` is at most the second, if it holds beyond chance."""
    pair_values = sample[:, pair]
    lower_values, upper_values = pair_values[~np.isnan(pair_values).any(axis=1)].T
    differences = upper_values - lower_values
    row_count = len(differences)
    violation_count = np.count_nonzero(differences < 0)
    max_violations = count_allowed_violations(row_count) // _VIOLATION_ALLOWANCE_DIVISOR
    if row_count < _MIN_ROWS or violation_count > max_violations:
        return None

    # Rows in which both values are zero are evidence for a combination rule instead.
    nonzero_mask = (lower_values != 0) | (upper_values != 0)
    permuted_rate = _compute_permuted_violation_rate(lower_values[nonzero_mask], upper_values[nonzero_mask])
    min_rate = max(_MIN_PERMUTED_VIOLATION_RATE, _MIN_PERMUTED_TO_OBSERVED_RATIO * violation_count / row_count)
    if permuted_rate < min_rate:
        return None
    evidence = -nonzero_mask.sum() * np.log1p(-permuted_rate)
    if evidence < min_evidence:
        return None

    valid_differences = np.sort(differences[nonzero_mask & (differences >= 0)])
    if violation_count:
        # Data-entry errors can be of any size. The tail of a distribution is just past zero, with few rows just inside.
        median_violation = -np.median(differences[differences < 0])
        boundary_count = np.count_nonzero(valid_differences <= median_violation)
        if boundary_count < _MIN_BOUNDARY_ROWS_PER_VIOLATION * violation_count:
            return None

    # The differences of merely correlated columns thin out toward zero, whereas a constraint truncates them there.
    lower_quartile = valid_differences[len(valid_differences) // 4]
    median = valid_differences[len(valid_differences) // 2]
    expected_violations = len(valid_differences) * _estimate_negative_probability(lower_quartile, median)
    is_numeric = domain.columns[pair[0]].kind in ("number", "whole")
    if is_numeric and expected_violations < _MIN_EXPECTED_VIOLATIONS + _MIN_EXPECTED_PER_VIOLATION * violation_count:
        return None

    grid_steps = domain.grid_steps[pair]
    is_strict = grid_steps.all() and differences[differences >= 0].min() > 0
    strict_difference = float(grid_steps.max()) if is_strict else 0.0
    return OrderConstraint(
        pair.astype(np.int64),
        min_difference=min(strict_difference, float(valid_differences[0])),
        default_difference=max(strict_difference, float(lower_quartile)),
    )


def _compute_permuted_violation_rate(lower_values: Array, upper_values: Array) -> float:
    """Return the probability that a random one of `lower_values` exceeds a random one of `upper_values`."""
    violation_count = np.searchsorted(np.sort(upper_values), lower_values).sum()
    return float(violation_count / max(len(lower_values), 1) ** 2)


def _estimate_negative_probability(lower_quartile: float, median: float) -> float:
    """Return the mass below zero of a normal distribution with this `lower_quartile` and `median`."""
    if median > lower_quartile:
        return NormalDist().cdf(-_NORMAL_QUARTILE * median / (median - lower_quartile))
    return 1.0 if median == 0 else 0.0

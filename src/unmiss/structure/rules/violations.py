"""Check a rule against the observed rows, and report those that violate it."""

import numpy as np

from unmiss.arrays import Array
from unmiss.errors import InputError
from unmiss.structure.rules.combinations import CombinationConstraint, encode_levels
from unmiss.structure.rules.domain import Domain
from unmiss.structure.rules.equations import Derivation, Equation, Relation
from unmiss.structure.rules.lookups import Lookup
from unmiss.structure.rules.messages import format_rule
from unmiss.structure.rules.orders import OrderConstraint
from unmiss.structure.rules.pair_lookups import PairLookup
from unmiss.structure.rules.rankings import Ranking, find_duplicate_rows
from unmiss.structure.rules.ruleset import Rule, RuleReport
from unmiss.structure.rules.tolerances import FITTED_TOLERANCE_FACTOR, compute_tolerances, count_allowed_violations

_MAX_REPORTED_ROWS = 20
_EXACT_SUM_TOLERANCE = 1e-7  # fraction of the row's largest operand
_MAX_DERIVED_VIOLATION_FRACTION = 0.05  # of the testable rows
_MAX_ZERO_TOLERANCE_ROWS = 10  # With more testable rows, a derived column may always have one violation.


def build_rule_report(rule: Rule, values: Array, precisions: Array, domain: Domain, *, is_sampled: bool) -> RuleReport:
    """Count the violations of `rule` in `values`. If `is_sampled`, row indices would mislead and are omitted.

    Raise `InputError` if the rows contradict a derived column.
    """
    testable_mask, violation_mask = find_violations(rule, values, precisions, domain)
    testable_count = int(testable_mask.sum())
    violation_indices = np.flatnonzero(violation_mask & testable_mask)
    text, kind = format_rule(rule, domain)

    if isinstance(rule, Derivation) and _is_contradicted(len(violation_indices), testable_count):
        location = "" if is_sampled else f", first in row {violation_indices[0]:,} (counting from 0)"
        raise InputError(
            f"The observed rows contradict {text}: it fails in {len(violation_indices):,} of the {testable_count:,} "
            f"that can test it{location}. Check the expression and the columns' units."
        )
    return RuleReport(
        rule=text,
        kind=kind,
        columns=[str(domain.columns[index].name) for index in rule.column_indices],
        n_rows=testable_count,
        n_broken=len(violation_indices),
        broken_rows=[] if is_sampled else violation_indices[:_MAX_REPORTED_ROWS].tolist(),
    )


def _is_contradicted(violation_count: int, testable_count: int) -> bool:
    min_allowance = 1 if testable_count > _MAX_ZERO_TOLERANCE_ROWS else 0
    return violation_count > max(_MAX_DERIVED_VIOLATION_FRACTION * testable_count, min_allowance)


def find_violations(rule: Rule, values: Array, precisions: Array, domain: Domain) -> tuple[Array, Array]:
    """Return `(testable_mask, violation_mask)`. `violation_mask` is arbitrary outside `testable_mask`."""
    operands = values[:, rule.column_indices]
    complete_mask = ~np.isnan(operands).any(axis=1)
    match rule:
        case Lookup():
            expected_values = rule.observed_entries.get_values(operands[:, 0])
            return complete_mask & ~np.isnan(expected_values), expected_values != operands[:, 1]
        case PairLookup():
            expected_values = rule.get_values(operands)
            return complete_mask & ~np.isnan(expected_values), expected_values != operands[:, 2]
        case OrderConstraint():
            return complete_mask, operands[:, 0] > operands[:, 1]
        case CombinationConstraint():
            first_levels, second_levels = (encode_levels(values, index, domain) for index in rule.column_indices)
            return complete_mask, rule.forbidden_mask[first_levels, second_levels]
        case Ranking():
            return (~np.isnan(operands)).sum(axis=1) > 1, find_duplicate_rows(operands)
        case Equation() | Derivation():
            return _find_relation_violations(rule, operands, complete_mask, precisions, domain)


def _find_relation_violations(
    relation: Relation, operands: Array, complete_mask: Array, precisions: Array, domain: Domain
) -> tuple[Array, Array]:
    absolute_residuals = np.abs(relation.compute_residuals(operands, domain))
    if domain.columns[relation.column_indices[0]].has_labels:
        return complete_mask, absolute_residuals != 0

    testable_mask = complete_mask & ~np.isnan(absolute_residuals)
    if relation.is_linear:  # A sum that is exact in nearly all rows gets no allowance for rounding.
        inexact_mask = absolute_residuals > _EXACT_SUM_TOLERANCE * np.abs(operands).max(axis=1)
        if np.count_nonzero(inexact_mask & testable_mask) <= count_allowed_violations(int(testable_mask.sum())):
            return testable_mask, inexact_mask
    tolerances = FITTED_TOLERANCE_FACTOR * compute_tolerances(relation, operands, precisions, domain)
    return testable_mask, absolute_residuals > tolerances

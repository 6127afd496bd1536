"""Format rules as text."""

from collections.abc import Sequence

import numpy as np

from unmiss.arrays import Array
from unmiss.structure.rules.combinations import CombinationConstraint, get_baseline_value
from unmiss.structure.rules.domain import Domain
from unmiss.structure.rules.equations import Derivation, Equation
from unmiss.structure.rules.lookups import Lookup
from unmiss.structure.rules.orders import OrderConstraint
from unmiss.structure.rules.pair_lookups import PairLookup
from unmiss.structure.rules.rankings import Ranking
from unmiss.structure.rules.ruleset import Rule, RuleReport

_LEADING_SUMMARY_RULES = 5  # shown even without violations
_MAX_SUMMARY_RULES = 10
_MAX_LISTED_ROWS = 5
_MAX_LISTED_CLAUSES = 3
_MAX_LISTED_LABELS = 4


def format_rule(rule: Rule, domain: Domain) -> tuple[str, str]:
    """Return the `rule` and `kind` fields of a `RuleReport`."""
    names = [str(domain.columns[index].name) for index in rule.column_indices]
    match rule:
        case Equation(is_product=True):
            return _format_product(rule, names), "product"
        case Equation():
            return _format_sum(rule, names), "sum" if rule.is_linear else "logarithm"
        case Derivation():
            return f"{names[0]} = {rule.expression}", "derived"
        case Lookup():
            key_text = f"the range of {names[0]}" if rule.is_binned else names[0]
            return f"{names[1]} is fixed by {key_text}", "lookup"
        case PairLookup():
            return f"{names[2]} is fixed by {names[0]} and {names[1]}", "lookup"
        case OrderConstraint():
            return f"{names[0]} {_format_comparison(rule, domain)} {names[1]}", "order"
        case CombinationConstraint():
            return _format_combination(rule, domain), "combination"
        case Ranking():
            return f"{', '.join(names)} all differ", "ranking"


def format_rule_summary(statements: Sequence[RuleReport]) -> list[str]:
    """Return sentences for the first few `statements`, and for later ones that observed rows violate."""
    shown_reports = [
        report for index, report in enumerate(statements) if index < _LEADING_SUMMARY_RULES or report.n_broken
    ]
    sentences = [_format_report(report) for report in shown_reports[:_MAX_SUMMARY_RULES]]
    omitted_count = len(statements) - len(sentences)
    if omitted_count:
        noun = "rule" if omitted_count == 1 else "rules"
        sentences.append(f"... and {omitted_count:,} more {noun}; --json and the report list them all.")
    return sentences


def _format_report(report: RuleReport) -> str:
    if not report.n_broken:
        return f"Rule: {report.rule}."
    location = ""
    if report.broken_rows:
        row_list = ", ".join(map(str, report.broken_rows[:_MAX_LISTED_ROWS]))
        if report.n_broken > _MAX_LISTED_ROWS:
            row_list += ", ..."
        location = f" ({row_list}, counting from 0)"
    verb = "breaks" if report.n_broken == 1 else "break"
    return f"Rule: {report.rule}. {report.n_broken:,} of {report.n_rows:,} observed rows {verb} it{location}."


def _format_product(equation: Equation, names: list[str]) -> str:
    numerator, denominator = [], []
    for name, exponent in zip(names[1:], -equation.coefficients[1:], strict=True):
        power = name if np.isclose(abs(exponent), 1) else f"{name}^{abs(exponent):.6g}"
        if exponent > 0:
            numerator.append(power)
        elif exponent < 0:
            denominator.append(power)
    if abs(equation.constant) > 1e-9 or not numerator:
        numerator.insert(0, f"{np.exp(equation.constant):.6g}")
    quotient = " / ".join([" * ".join(numerator), *denominator])
    return f"{names[0]} = {quotient}"


def _format_sum(equation: Equation, names: list[str]) -> str:
    """Solve for the dependent variable, unless all terms add up to a constant, as percentages do."""
    if equation.is_linear and (equation.coefficients[1:] > 0).all():
        sort_order = np.argsort(equation.column_indices)
        sorted_names = [names[index] for index in sort_order]
        left_side = _format_linear_combination(sorted_names, equation.coefficients[sort_order], 0)
        return f"{left_side} = {equation.constant:.8g}"
    terms = [f"ln({name})" if is_log else name for name, is_log in zip(names[1:], equation.log_mask[1:], strict=True)]
    return f"{names[0]} = {_format_linear_combination(terms, -equation.coefficients[1:], equation.constant)}"


def _format_linear_combination(terms: list[str], coefficients: Array, constant: float) -> str:
    """Write the added `terms` first, then the subtracted ones, then `constant` unless it is 0."""
    added_terms, subtracted_terms = [], []
    for term, coefficient in zip(terms, coefficients, strict=True):
        scaled_term = term if np.isclose(abs(coefficient), 1) else f"{abs(coefficient):.6g} * {term}"
        if coefficient < 0:
            subtracted_terms.append(f" - {scaled_term}")
        else:
            added_terms.append(f" + {scaled_term}")
    text = "".join(added_terms + subtracted_terms)
    if constant:
        sign = "-" if constant < 0 else "+"
        text += f" {sign} {abs(constant):.8g}"
    return text.removeprefix(" + ").strip()


def _format_comparison(order: OrderConstraint, domain: Domain) -> str:
    is_strict = order.min_difference > 0
    if domain.columns[order.column_indices[0]].kind == "date":
        return "is before" if is_strict else "is never after"
    return "is less than" if is_strict else "is at most"


def _format_combination(constraint: CombinationConstraint, domain: Domain) -> str:
    """Write one clause for each group of one column's levels that forbid the same levels of the other."""
    condition_index, outcome_index = constraint.column_indices
    forbidden_mask = constraint.forbidden_mask
    if _count_row_patterns(forbidden_mask.T) < _count_row_patterns(forbidden_mask):  # Fewer clauses this way.
        condition_index, outcome_index = outcome_index, condition_index
        forbidden_mask = forbidden_mask.T

    level_groups: dict[tuple[int, ...], list[int]] = {}
    for level, row in enumerate(forbidden_mask):
        if row.any():
            level_groups.setdefault(tuple(np.flatnonzero(row).tolist()), []).append(level)

    clauses = []
    for forbidden_levels, condition_levels in list(level_groups.items())[:_MAX_LISTED_CLAUSES]:
        allowed_levels = [level for level in range(forbidden_mask.shape[1]) if level not in forbidden_levels]
        if len(allowed_levels) <= len(forbidden_levels):
            outcome = _format_levels(outcome_index, allowed_levels, domain)
        else:
            outcome = _format_levels(outcome_index, forbidden_levels, domain, verb="is never")
        clauses.append(f"where {_format_levels(condition_index, condition_levels, domain)}, {outcome}")
    if len(level_groups) > _MAX_LISTED_CLAUSES:
        clauses.append(f"and {len(level_groups) - _MAX_LISTED_CLAUSES} more")
    return "; ".join(clauses)


def _count_row_patterns(mask: Array) -> int:
    return len({row.tobytes() for row in mask})


def _format_levels(column_index: int, levels: Sequence[int], domain: Domain, verb: str = "is") -> str:
    """Write that `column_index` has one of `levels`. `verb` applies only to a label column."""
    column = domain.columns[column_index]
    if not column.has_labels:
        comparison = "is" if levels[0] == 0 else "is not"
        return f"{column.name} {comparison} {get_baseline_value(column_index, domain):g}"
    labels = [repr(column.labels[level]) for level in levels[:_MAX_LISTED_LABELS]]
    if len(levels) > _MAX_LISTED_LABELS:
        labels.append(f"{len(levels) - _MAX_LISTED_LABELS} more")
    return f"{column.name} {verb} {' or '.join(labels)}"

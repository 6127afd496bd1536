"""Count the rows of a batch that break each fitted rule."""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from unmiss.arrays import Array
from unmiss.errors import DriftWarning, get_own_directories, join_items
from unmiss.impute.drift.rates import Rate, compute_excess_p_value
from unmiss.structure.rules.domain import infer_grid_and_precision
from unmiss.structure.rules.messages import format_rule
from unmiss.structure.rules.ruleset import RuleSet
from unmiss.structure.rules.violations import find_violations
from unmiss.table.table import Table

_MAX_WARNING_ROW_COUNT = 5_000
_MIN_EXCESS = 0.02  # of the rows that can test a rule
_WARNING_P_VALUE = 0.002


class RuleCheck(NamedTuple):
    """How often the batch and the fitted rows break a rule."""

    rule: str
    batch: Rate
    reference: Rate

    def compute_p_value(self) -> float:
        return compute_excess_p_value(self.batch, self.reference, _MIN_EXCESS)


def check_rules(rules: RuleSet, table: Table, encoded_values: Array) -> Iterator[RuleCheck]:
    """Test the observed cells of `encoded_values`, which are some rows of `table`."""
    domain, reports = rules.build_domain(table.schema), {report.rule: report for report in rules.statements}
    values, precisions = domain.to_natural_units(encoded_values[:, rules.column_indices]), rules.grid_steps
    if rules.equations:
        inferred = [
            infer_grid_and_precision(column, own)[1] for column, own in zip(domain.columns, values.T, strict=True)
        ]
        precisions = np.maximum(precisions, inferred)
    for rule in rules.list_rules():
        testable_mask, violation_mask = find_violations(rule, values, precisions, domain)
        text = format_rule(rule, domain)[0]
        batch = Rate(int(np.count_nonzero(violation_mask & testable_mask)), int(np.count_nonzero(testable_mask)))
        # An older release may have worded the rule differently.
        report = reports.get(text) or max(rules.statements, key=lambda report: report.n_broken)
        yield RuleCheck(text, batch, Rate(report.n_broken, report.n_rows))


def describe_contradictions(rules: RuleSet, table: Table) -> str | None:
    """Return a message if the observed cells of `table` break rules far more often than the fitted rows did."""
    if not rules:
        return None
    encoded_values = table.encode()[:: 1 + table.frame.n_rows // _MAX_WARNING_ROW_COUNT]
    phrases = [
        f"{check.rule} ({check.batch.event_count:,} of {check.batch.trial_count:,} tested rows)"
        for check in check_rules(rules, table, encoded_values)
        if check.compute_p_value() < _WARNING_P_VALUE
    ]
    if not phrases:
        return None
    remedy = "Fills still follow it, so fit again if it has changed."
    return f"These rows break what held at fit: {join_items(phrases, 3)}. {remedy}"


def warn_about_contradictions(rules: RuleSet, table: Table) -> None:
    if message := describe_contradictions(rules, table):
        warnings.warn(message, DriftWarning, skip_file_prefixes=get_own_directories())

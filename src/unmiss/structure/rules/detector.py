"""Detect the rules that rows obey, and check the expressions that the user states."""

from collections.abc import Iterator

from unmiss.structure.base import Detection, Structure
from unmiss.structure.rules.ruleset import RuleSet
from unmiss.structure.rules.search import find_rules
from unmiss.table.schema import Schema


class RuleDetector:
    def detect(self, detection: Detection) -> None:
        options = detection.options
        searches = options.runs_search("rules")
        if searches or options.settings.derived:
            is_sample = options.tails is not None
            detection.rules = find_rules(
                detection.table, detection.encoded_values, options.settings, search=searches, sampled=is_sample
            )

    def describe(self, schema: Schema, rules: RuleSet) -> Iterator[Structure]:
        for report in rules.statements:
            if report.kind == "derived":
                yield Structure("rule", report.columns, "user", f"{report.rule}.", "--derived (derived=)")
            else:
                yield Structure("rule", report.columns, "data", f"{report.rule}.", "--no-rules (rules=False)")

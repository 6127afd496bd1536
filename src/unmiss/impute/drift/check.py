"""Run all the tests of a batch, and tabulate them."""

from typing import Any

import numpy as np

from unmiss.errors import InputError
from unmiss.impute.drift.columns import check_columns
from unmiss.impute.drift.rules import check_rules
from unmiss.impute.fitted import Fitted
from unmiss.table.table import Table

_MAX_CHECKED_CELL_COUNT, _MAX_CHECKED_ROW_COUNT = 200_000, 5_000
_FALSE_ALARM_RATE = 0.01  # of a whole batch, shared equally among its tests
_FIELDS = (
    "column", "rule", "drifted", "change", "error", "fit_error", "surprise_rate", "missing_rate", "fit_missing_rate",
    "n_out_of_range", "n_new_level", "broken_rate", "fit_broken_rate",
)  # fmt: skip


def tabulate_drift(fitted: Fitted, table: Table, thread_count: int) -> dict[str, Any]:
    """Return the columns of the result of `check_drift`: a row for each column, and then for each rule."""
    if not table.frame.n_rows:
        raise InputError("The batch has no rows, so there is nothing to check.")
    table = _limit_rows(fitted, table)
    column_checks = check_columns(fitted, table, thread_count)
    rule_checks = list(check_rules(fitted.rules, table, table.encode())) if fitted.rules else []
    threshold = _FALSE_ALARM_RATE / (sum(len(check.tests) for check in column_checks) + len(rule_checks))
    rows: list[dict[str, Any]] = [
        {
            "column": name,
            "change": "; ".join(text for text, p_value in check.tests if p_value < threshold),
            "error": check.error,
            "fit_error": fit_error,
            "surprise_rate": check.surprise_rate,
            "missing_rate": check.missing_rate,
            "fit_missing_rate": check.fit_missing_rate,
            "n_out_of_range": check.out_of_range_count,
            "n_new_level": check.new_level_count,
        }
        for name, check, fit_error in zip(table.names, column_checks, fitted.quality.error.tolist(), strict=True)
    ]
    for rule_check in rule_checks:
        rule, batch, reference = rule_check
        rows.append({"rule": rule, "change": "", "broken_rate": batch.fraction, "fit_broken_rate": reference.fraction})
        if rule_check.compute_p_value() < threshold:
            rows[-1]["change"] = f"broken in {batch.event_count:,} of {batch.trial_count:,} rows"
    defaults = {"column": None, "rule": None, "n_out_of_range": 0, "n_new_level": 0}
    rows = [row | {"drifted": bool(row["change"])} for row in rows]
    return {name: [row.get(name, defaults.get(name, np.nan)) for row in rows] for name in _FIELDS}


def _limit_rows(fitted: Fitted, table: Table) -> Table:
    """Return a uniform sample of a large batch. Rows that help to fill one another are all kept."""
    row_count = min(_MAX_CHECKED_ROW_COUNT, max(_MAX_CHECKED_CELL_COUNT // len(table.cells), 200))
    if fitted.uses_other_rows or table.frame.n_rows <= row_count:
        return table
    return table.select_rows(np.sort(np.random.default_rng(0).choice(table.frame.n_rows, row_count, replace=False)))

"""What a job did to each column, for the terminal, `--json` and the report."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import add
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.impute.min_probability import LabelThreshold, count_uncertain_labels
from unmiss.impute.quality import Quality, describe_action
from unmiss.impute.series_summary import SeriesSummary, count_edge_fills, find_edge_cells
from unmiss.structure.base import Structure
from unmiss.structure.censoring.messages import format_limit
from unmiss.structure.rules.messages import format_rule_summary
from unmiss.structure.rules.ruleset import RuleReport
from unmiss.table.column import NOT_APPLICABLE_REASONS, Column
from unmiss.table.panel_spec import PanelSpec
from unmiss.table.schema import Schema
from unmiss.table.table import Table
from unmiss.table.writeback import get_fillable_rows

_ERRORS = "error", "baseline_error", "relative_error", "interpolation_error"


@dataclass(frozen=True)
class FillCounts:
    """Rows read, and each column's gaps found and filled."""

    rows: int = 0
    missing: Any = 0
    filled: Any = 0
    empty_rows: int = 0  # that were left as they are
    uncertain: Any = 0  # labels that were left because of `min_probability`
    edge_fills: Any = 0  # (2, columns): before a series begins, and after it ends

    def __add__(self, other: FillCounts) -> FillCounts:
        return FillCounts(*map(add, vars(self).values(), vars(other).values(), strict=True))

    @classmethod
    def of(cls, table: Table, filled: Array | None = None, edge_sides: Array | None = None) -> FillCounts:
        missing = np.array([cells.missing_mask.sum() for cells in table.cells])
        filled_rows = get_fillable_rows(table, filled)
        done = np.array([len(rows) for rows in filled_rows])
        edge_fills = count_edge_fills(find_edge_cells(table) if edge_sides is None else edge_sides, filled_rows)
        return cls(table.frame.n_rows, missing, done, len(table.empty_rows), count_uncertain_labels(table), edge_fills)


@dataclass(frozen=True)
class ColumnSummary:
    """Errors are None where they were not measured."""

    column: Column
    n_missing: int
    n_filled: int
    n_uncertain: int
    action: str
    error: float | None
    baseline_error: float | None
    relative_error: float | None
    interpolation_error: float | None

    @property
    def may_not_apply(self) -> bool:
        """Whether gaps were left that `only` would fill."""
        return self.n_filled + self.n_uncertain < self.n_missing and (
            self.column.skip_reason in NOT_APPLICABLE_REASONS or bool(self.column.skip_condition)
        )


@dataclass(frozen=True)
class Summary:
    method: str | None
    rows: int
    columns: list[ColumnSummary]
    notes: list[str]
    rules: Sequence[RuleReport] = ()
    links: PanelSpec | None = None
    draws: int | None = None
    files: int | None = None
    model: dict[str, Any] | None = None  # of draws
    limits: Sequence[dict[str, Any]] = ()
    structures: Sequence[Structure] = ()
    series: SeriesSummary | None = None

    @property
    def sentences(self) -> list[str]:
        linked = [f"Rows are {self.links}, and learn from one another; --independent stops that."]
        if self.links and self.links.is_past_only:
            linked = [f"Rows are {self.links}, and no fill depends on a later row."]
        return [
            *self.notes,
            *map(format_limit, self.limits),
            *linked * bool(self.links),
            *(self.series.list_sentences() if self.series else ()),
            *format_rule_summary(self.rules),
        ]

    @property
    def under_soft_limits(self) -> set[Any]:
        return {name for own in self.limits if own["kind"] != "stated" for name in own["columns"]}

    def to_dict(self) -> dict[str, Any]:
        columns = [
            {"column": None, "kind": own.column.kind} | vars(own) | {"column": own.column.name} for own in self.columns
        ]
        return {name: value for name, value in vars(self).items() if value is not None} | {
            "columns": columns,
            "links": self.links and self.links.to_dict(),
            "series": self.series and self.series.to_dict(),
            "structures": [vars(structure) for structure in self.structures],
            "rules": [vars(own) for own in self.rules],
        }


def summarise_columns(
    schema: Schema, counts: FillCounts, quality: Quality | None = None, threshold: LabelThreshold | None = None
) -> list[ColumnSummary]:
    summaries, measured = [], quality.to_columns(schema) if quality else {}
    for j, column in enumerate(schema.columns):
        missing, filled = int(counts.missing[j]), int(counts.filled[j])
        uncertain = int(counts.uncertain[j]) if threshold else 0
        errors = [measured[name][j] if name in measured else np.nan for name in _ERRORS]
        action = describe_action(
            schema,
            column,
            missing,
            missing - filled - uncertain,
            bool(quality and quality.uses_baseline[j]),
            counts.empty_rows,
        )
        if threshold:
            action = threshold.extend_action(action, uncertain, filled)
        summaries.append(
            ColumnSummary(column, missing, filled, uncertain, action, *(None if e != e else float(e) for e in errors))
        )
    return summaries

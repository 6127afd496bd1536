"""The page for a filled table: what was done to each column, and how far to trust it."""

from functools import partial

import numpy as np

from unmiss.evaluate.describe.counts import GapCounts
from unmiss.evaluate.describe.sections import (
    MOST_LISTED,
    gap_facts,
    map_section,
    pattern_section,
    rule_section,
)
from unmiss.impute.fitted import Prediction
from unmiss.jobs.doubts import Doubts
from unmiss.jobs.fill_maps import build_map_sections
from unmiss.jobs.series_plots import SeriesPlots
from unmiss.jobs.summary import ColumnSummary, Summary
from unmiss.report import plots
from unmiss.report.page import Figure, Listing, Page, Plot, Section
from unmiss.report.panels import MOST_PANELS, distribution_panel
from unmiss.report.result import Report
from unmiss.report.structures import build_structure_sections
from unmiss.report.wording import NOTHING, counted, names, number, percent, short, whole
from unmiss.table.sampling import UniformSample
from unmiss.table.table import Table
from unmiss.table.writeback import get_fillable_rows

_USEFUL_RATIO = 0.95
_UNITS = {"date": " days", "time": " s"}


class FillRecord:
    """What the report needs of the filled batches: exact counts, and as many rows as `table` has, for the plots."""

    def __init__(self, table: Table, level: float) -> None:
        self._table, self._gaps, self._doubts = table, GapCounts(len(table.cells)), Doubts(level)
        self._series = SeriesPlots(level)
        self._rows = UniformSample(table.frame.n_rows, seed=0)

    def add(self, table: Table, prediction: Prediction) -> None:
        self._doubts.add(table, prediction, self._gaps.n_rows)
        self._series.add(table, prediction, self._gaps.n_rows)
        self._gaps.add(table.missing_mask)
        shown = table.encode()
        for j, rows in enumerate(get_fillable_rows(table, prediction.values)):
            shown[rows, j] = prediction.values[rows, j]
        self._rows.add(np.hstack([table.missing_mask, shown]))

    def report(self, summary: Summary) -> Report:
        table, (missing, values) = self._table, np.hsplit(self._rows.rows, 2)
        order = sorted(range(len(summary.columns)), key=lambda j: -summary.columns[j].n_missing)
        gappy = [summary.columns[j] for j in order if summary.columns[j].n_missing]
        changed = [j for j in order if summary.columns[j].n_filled]
        drawn = [j for j in changed if j in table.schema.feature_indices][:MOST_PANELS]
        panels = [distribution_panel(table, j, values[:, j], missing[:, j] > 0) for j in drawn]
        sections = [_column_section(gappy)] if gappy else []
        sections += build_map_sections(table, values, missing > 0, changed)
        sections += [*self._series.sections(), *self._doubts.sections(table), *rule_section(summary.rules)]
        sections += build_structure_sections(summary.structures)
        if panels:
            caption = (
                "Best guesses spread less than observed values. A shift is right where gaps depend on other columns."
            )
            if len(drawn) < len(changed):
                caption += f" These are the {len(drawn)} columns with the most gaps."
            sections.append(Section("Observed and filled", [Plot(caption, partial(plots.distributions, panels))], True))
        if gappy:
            sections += [map_section(self._gaps, table.names), pattern_section(self._gaps, table.names)]
        facts = [*gap_facts(self._gaps)[:3], (f"{sum(own.n_filled for own in gappy):,}", "filled")]
        return Report(
            Page(
                "Filled table", facts, [*_reading(gappy, bool(summary.under_soft_limits)), *summary.sentences], sections
            )
        )


def _reading(gappy: list[ColumnSummary], expected: bool) -> list[str]:
    if not gappy:
        return ["No cell was missing, so nothing changed."]
    changed = [own for own in gappy if own.n_filled]
    reading = [f"Filled {counted(sum(own.n_filled for own in gappy), 'gap')} in {counted(len(changed), 'column')}."]
    if ratios := {own.column.name: (own.error or 0) / own.baseline_error for own in changed if own.baseline_error}:
        change = 1 - float(np.median(list(ratios.values())))
        basis = "By the model's own reckoning" if expected else "On cells hidden as a test"
        reading.append(
            f"{basis}, the median column's error was {abs(change):.0%} "
            f"{'below' if change >= 0 else 'above'} that of filling with the mean or mode."
        )
    if weak := [name for name, ratio in ratios.items() if ratio > _USEFUL_RATIO]:
        reading.append(f"Fills of {names(weak)} are hardly better than the mean or mode. Treat them as placeholders.")
    if left := {own.column.name: own.n_missing - own.n_filled for own in gappy if own.n_filled < own.n_missing}:
        reading.append(f"Left {counted(sum(left.values()), 'gap')} in {names(list(left))}. The table below says why.")
    if changed:
        reading.append("Each fill is one best guess. For standard errors and tests, use --draws or multiply_impute.")
    return reading


def _column_section(gappy: list[ColumnSummary]) -> Section:
    rows = []
    for own in gappy[:MOST_LISTED]:
        column, error, baseline = own.column, own.error, own.baseline_error
        figures = [Figure(NOTHING)] * 3
        if own.n_filled and error is not None and baseline is not None:
            unit = _UNITS.get(column.kind, "")
            texts = [f"{percent(e)} wrong" if column.has_labels else f"{number(e)}{unit}" for e in (error, baseline)]
            texts[0] += "" if own.relative_error is None else f" (±{percent(round(own.relative_error, 3))})"
            ratio = Figure(percent(round(error / baseline, 2)), error / baseline) if baseline else Figure(NOTHING)
            figures = [*map(Figure, texts), ratio]
        rows.append([short(column.name), column.kind, whole(own.n_missing), *figures, short(own.action, 100)])
    headers = ["column", "kind", "gaps", "error", "baseline", "error / baseline", "action"]
    explanation = "Error is RMSE in the column's units, or the share of wrong labels. The baseline is the mean or mode."
    if any(own.relative_error is not None for own in gappy):
        explanation += " Where values differ greatly in size, half of the fills are within the percentage shown."
    return Section("Error against the baseline", [Listing(headers, rows, len(gappy)), explanation])

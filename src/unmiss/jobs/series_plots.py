"""A few series for the report, each around its longest outage, with the fills and their bands."""

from functools import partial
from typing import Any

import numpy as np

from unmiss.impute.fitted import Prediction
from unmiss.report import plots
from unmiss.report.page import Plot, Section
from unmiss.report.wording import percent, short
from unmiss.table.table import Table
from unmiss.table.writeback import get_fillable_rows

_MOST_SERIES = 4
_LEAST_AROUND, _MOST_ROWS = 40, 1_500


class SeriesPlots:
    """Keeps each column's longest filled outage over consecutive batches. Groups go by a row number, not by name."""

    def __init__(self, level: float) -> None:
        self._level, self._best = level, dict[int, tuple[int, Any]]()

    def add(self, table: Table, prediction: Prediction, first_row: int) -> None:
        if not (table.schema.panel_spec and table.schema.panel_spec.is_ordered):
            return
        order, panel = table.sorted_panel
        for j, rows in enumerate(get_fillable_rows(table, prediction.values)):
            column, filled = table.schema.columns[j], np.zeros(len(order), bool)
            filled[rows] = column.kind in ("number", "whole") and j not in table.schema.panel_spec.constant_indices
            starts, lengths = panel.outages(filled[order])
            if lengths.max(initial=0) > self._best.get(j, (0,))[0]:
                start, length = starts[lengths.argmax()], min(lengths.max(), _MOST_ROWS // 3)
                around = max(length, _LEAST_AROUND)
                near = np.arange(max(start - around, 0), min(start + length + around, len(order)))
                near = near[panel.groups[near] == panel.groups[start]]
                own = order[near]
                parts = [part[own, j] + column.origin for part in prediction[:3] if part.size]
                parts = [np.where(table.cells[j].missing_mask[own] & ~filled[own], np.nan, part) for part in parts]
                title = f"{short(table.names[j], 40)}, around row {first_row + order[start]:,}"
                self._best[j] = lengths.max(), (title, panel.clock[near] - panel.clock[start], filled[own], *parts)

    def sections(self) -> list[Section]:
        series = [own for _, own in sorted(self._best.values(), key=lambda entry: -entry[0])[:_MOST_SERIES]]
        caption = (
            f"Each series around its longest outage, in steps of time. Bands are {percent(self._level)} intervals."
        )
        return [Section("Series", [Plot(caption, partial(plots.series, series))], True)] if series else []

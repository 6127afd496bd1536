"""Detect the calendar cycles that a date column covers."""

from collections.abc import Iterator

import numpy as np

from unmiss.structure.base import Detection, Structure, get_column_names
from unmiss.structure.rules.ruleset import RuleSet
from unmiss.table.cells import Cells
from unmiss.table.column import MICROSECONDS_PER_DAY, Column
from unmiss.table.schema import CalendarCycle, Schema
from unmiss.table.time_index import DAYS_PER_YEAR

_PERIOD_NAMES = {  # by length in microseconds
    MICROSECONDS_PER_DAY: "day",
    7 * MICROSECONDS_PER_DAY: "week",
    round(DAYS_PER_YEAR * MICROSECONDS_PER_DAY): "year",
}
_PHASE_COUNT = 12  # bins per period
_MIN_OBSERVED_PHASE_COUNT = 3  # bins


class CalendarDetector:
    def detect(self, detection: Detection) -> None:
        cycles = [
            CalendarCycle(index, period)
            for index, column in enumerate(detection.schema.columns)
            if detection.options.detects and column.kind == "date" and column.varies
            for period in _select_periods(column, detection.table.cells[index])
        ]
        if cycles:
            detection.update_schema(cycles=cycles)

    def describe(self, schema: Schema, rules: RuleSet) -> Iterator[Structure]:
        for index in dict.fromkeys(cycle.column_index for cycle in schema.cycles):
            periods = [_PERIOD_NAMES[cycle.period] for cycle in schema.cycles if cycle.column_index == index]
            description = f"The date's phase within the {' and the '.join(periods)} is a predictor."
            yield Structure("calendar", get_column_names(schema, [index]), "data", description, "--exclude (exclude=)")


def _select_periods(column: Column, cells: Cells) -> Iterator[int]:
    """Yield the periods that the dates span, and within which they fall at several phases."""
    encoded_values = column.encode(cells)
    offsets = np.rint(encoded_values[~np.isnan(encoded_values)]) * column.resolution
    for period in _PERIOD_NAMES:
        if np.ptp(offsets) >= period:
            phases = offsets % period // (period // _PHASE_COUNT)
            if len(np.unique(phases)) >= _MIN_OBSERVED_PHASE_COUNT:
                yield period

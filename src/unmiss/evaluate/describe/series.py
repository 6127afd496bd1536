"""The findings about a series that need all its rows: absent rows and stuck sensors."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from unmiss.report.wording import counted, short
from unmiss.structure.panel.absence_report import detect_absent_rows, format_absent_rows
from unmiss.structure.panel.absent_rows import AbsentRows
from unmiss.structure.panel.fitting import fit_sensor_patterns, fit_time_scale
from unmiss.table.frames.base import Frame
from unmiss.table.schema import Schema
from unmiss.table.table import Table, apply_schema

_MAX_RETAINED_CELL_COUNT = 10_000_000  # of a table that arrives in batches
_MAX_LISTED_COUNT = 3


@dataclass(frozen=True)
class StuckSensor:
    """`n_rows` of `column` repeat a frozen value, and `first_row` is the first of them. The fields are public."""

    column: Any
    n_rows: int
    first_row: int


@dataclass(frozen=True)
class SeriesFindings:
    """`absent_rows` is None unless the table is a regular series, or has a schedule of visits."""

    absent_rows: AbsentRows | None = None
    stuck_sensors: list[StuckSensor] = field(default_factory=list)

    @classmethod
    def from_table(cls, table: Table) -> SeriesFindings:
        sensors = [StuckSensor(table.names[j], len(rows), int(np.min(rows))) for j, rows in table.stuck_rows.items()]
        return cls(detect_absent_rows(table), sorted(sensors, key=lambda sensor: -sensor.n_rows))

    def list_sentences(self) -> list[str]:
        sentences = [short(format_absent_rows(self.absent_rows), 300)] if self.absent_rows else []
        return sentences + [
            f"{short(sensor.column)} seems stuck: it repeats a frozen value in {counted(sensor.n_rows, 'row')}, from "
            f"row {sensor.first_row:,}. A fill keeps those cells, but predicts nothing from them."
            for sensor in self.stuck_sensors[:_MAX_LISTED_COUNT]
        ]


class RetainedBatches:
    """Holds a single frame of any size, or several batches while they are small enough to concatenate."""

    def __init__(self) -> None:
        self._frames: list[Frame] = []
        self._batch_count = self._cell_count = 0

    def add_batch(self, frame: Frame) -> None:
        self._batch_count += 1
        self._cell_count += frame.n_rows * len(frame.names)
        self._frames.append(frame)
        if self._batch_count > 1 and self._cell_count > _MAX_RETAINED_CELL_COUNT:
            self._frames.clear()

    def read_series(self, schema: Schema) -> Table | None:
        """Return all the rows by the `schema` of a sample, or None if they were not retained or have no time."""
        panel_spec = schema.panel_spec
        has_time = bool(panel_spec and panel_spec.time_indices)
        if not self._frames or not (has_time or any(column.kind == "date" for column in schema.columns)):
            return None
        first, *others = self._frames
        table = apply_schema(first.concat([frame.native for frame in others]) if others else first.native, schema)
        if not (panel_spec and has_time):
            return table
        table = table.replace_schema(panel_spec=(panel_spec := fit_time_scale(panel_spec, table)))
        return replace(table, schema=replace(schema, panel_spec=fit_sensor_patterns(panel_spec, table)))

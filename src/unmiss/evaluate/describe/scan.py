"""One pass over a table or its batches: exact counts, exact extremes, and a uniform sample for everything else."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from unmiss.errors import InputError
from unmiss.evaluate.describe.counts import GapCounts
from unmiss.evaluate.describe.outages import Outages
from unmiss.evaluate.describe.series import RetainedBatches, SeriesFindings
from unmiss.structure.base import DetectionOptions, Structure
from unmiss.structure.detect import detect_structures, list_structures
from unmiss.structure.na_detection import mask_na_values
from unmiss.structure.rules.ruleset import RuleSet
from unmiss.table.frames.dispatch import wrap_frame
from unmiss.table.panel_spec import PanelSpec
from unmiss.table.sampling import UniformSample
from unmiss.table.settings import AUTO, ColumnSettings, ResolvedSettings, update_settings
from unmiss.table.table import Table
from unmiss.table.tails import Tails

_MOST_LINKED_COLUMNS = 1_000
_SAMPLE_CELLS = 2_000_000
_FEWEST_ROWS, _MOST_ROWS = 1_000, 20_000


@dataclass(frozen=True)
class Scan:
    """`sample` is the whole table unless that is long. `kinds` and its codes allow for the rows outside it."""

    gap_counts: GapCounts
    sample: Table
    kinds: list[str]
    links: PanelSpec | None
    outages: Outages
    rules: RuleSet
    structures: list[Structure]
    series: SeriesFindings


def scan(batches: Iterable[Any], settings: ColumnSettings, seed: int) -> Scan:
    """The result does not depend on how the rows are cut into batches."""
    frames = map(wrap_frame, batches)
    frame = next(frames, None)
    if frame is None:
        raise InputError("The table is empty: there are no batches of rows.")
    names, said = frame.names, ResolvedSettings.resolve(frame, settings)
    gap_counts, tails, outages = GapCounts(len(names)), dict[int, Tails](), Outages.none(len(names))
    sample = UniformSample(int(np.clip(_SAMPLE_CELLS // max(len(names), 1), _FEWEST_ROWS, _MOST_ROWS)), seed)
    retained = RetainedBatches()
    while frame is not None:
        if frame.names != names:
            raise InputError(f"The batch after row {gap_counts.n_rows:,} has other columns than the first.")
        if not names:
            detect_structures(frame)  # It says what is wrong.
        gaps = np.empty((len(names), frame.n_rows), bool)
        for j in range(len(names)):
            cells = mask_na_values(names[j], frame.get_cells(j), said.na_values[j], said.protected_values[j])[0]
            gaps[j] = cells.missing_mask
            if own := Tails.from_cells(cells):
                tails[j] = tails[j] + own if j in tails else own
        gap_counts.add(gaps.T)
        if len(names) <= _MOST_LINKED_COLUMNS:
            outages.add(gaps)
            retained.add_batch(frame)
        sample.add(frame.native)
        frame = next(frames, None)
    if len(names) <= _MOST_LINKED_COLUMNS:
        settings = update_settings(settings, group=AUTO, time=AUTO)
    is_sample = len(sample.rows) < gap_counts.n_rows
    detection = detect_structures(sample.rows, DetectionOptions(settings, tails=tails if is_sample else None))
    table = detection.base_table
    if not is_sample and any(column.not_done_words for column in table.schema.columns):
        gap_counts = GapCounts(len(names))
        gap_counts.add(table.missing_mask)
    kinds: list[str] = [column.kind for column in table.schema.columns]
    if table.frame.n_rows < gap_counts.n_rows:
        kinds = [_kind(table, j, tails.get(j), gap_counts.n_rows, n) for j, n in enumerate(gap_counts.by_column)]
    panel_spec = detection.schema.panel_spec
    if not (panel_spec and panel_spec.time_indices):
        outages = Outages.none(len(names))
    elif not is_sample:
        outages = Outages.along(detection.table)
    elif np.mean(np.diff(detection.table.sorted_panel.order) == 1) < 0.5:  # The rows are not in the series' order.
        outages = Outages.none(len(names))
    whole_table = retained.read_series(detection.schema) if is_sample else detection.table
    series = SeriesFindings.from_table(whole_table) if whole_table else SeriesFindings()
    if whole_table:
        panel_spec = whole_table.schema.panel_spec
    elif panel_spec:  # A sample's steps are not the table's.
        panel_spec = replace(panel_spec, periods=[], resetting_indices=[], phase_constants=[], stuck_indices=[])
    structures = list_structures(replace(detection.schema, panel_spec=panel_spec), detection.rules)
    return Scan(gap_counts, table, kinds, panel_spec, outages, detection.rules, structures, series)


def _kind(sample: Table, position: int, tails: Tails | None, n_rows: int, n_missing: int) -> str:
    """A sample may lack a sparse column's values, and cannot show that a column numbers the rows."""
    kind, values = sample.schema.columns[position].kind, sample.cells[position].observed_values
    if kind == "empty" and n_missing < n_rows:
        return "text" if tails is None else "date" if tails.values.dtype.kind == "M" else "number"
    if kind == "whole" and tails and len(values) >= _FEWEST_ROWS:
        span = np.ptp(tails.values)
        if span < n_rows <= 2 * span and len(np.unique(values)) == len(values) > 5 * n_rows**0.5:
            return "identifier"
    return kind

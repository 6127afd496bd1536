"""Fill a file. Each row is predicted once, for the table, `--cells` and `--report` alike."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.files import Document
from unmiss.files.formats.database.location import Destination
from unmiss.files.output import write_frames
from unmiss.files.spool import Spool
from unmiss.impute.fills import apply_threshold, get_required_coverage
from unmiss.impute.fitted import Fitted, Prediction
from unmiss.impute.panel_partitions import add_margins
from unmiss.impute.series_summary import find_edge_cells
from unmiss.impute.uncertainty import build_uncertainty_table
from unmiss.jobs.fill_page import FillRecord
from unmiss.jobs.fitting import Job
from unmiss.jobs.summary import FillCounts, Summary
from unmiss.progress import Progress
from unmiss.table.table import ADDED_ROW_NAME, Table, apply_schema


@dataclass(frozen=True)
class Outputs:
    table: Destination
    cells: str | None = None
    level: float = 0.9
    report: Path | None = None


@dataclass
class Filler:
    """Fills consecutive batches, and keeps what the other outputs need of them."""

    fitted: Fitted
    threads: int
    level: float | None = None  # of the intervals, if any output needs them
    cells: Spool | None = None
    record: FillRecord | None = None
    keeps_empty_rows: bool = False
    windows: Iterator[tuple[Any, slice]] | None = None  # For linked rows: each batch among its neighbours.
    counts: FillCounts = FillCounts()  # noqa: RUF009  It is frozen.

    def fill(self, table: Table, prediction: Prediction | None = None, edge_sides: Array | None = None) -> Any:
        """The filled frame, with its columns in the file's order."""
        prediction = prediction or self._predict(table)
        table = apply_threshold(self.fitted, table, prediction)
        names = table.frame.names if table.source_rows is None else [*table.frame.names, ADDED_ROW_NAME]
        frame = self.fitted.build_frame(table, prediction.values)[names]
        if self.cells:
            self.cells.add(build_uncertainty_table(table, prediction, first_row=self.counts.rows))
        if self.record:
            self.record.add(table, prediction)
        self.counts += FillCounts.of(table, prediction.values, edge_sides)
        return frame

    def fill_batch(self, rows: Any) -> Any:
        table = replace(apply_schema(rows, self.fitted.schema), skips_empty_rows=self.keeps_empty_rows)
        if self.windows is None:
            return self.fill(table)
        around, own = next(self.windows)
        wider, only = apply_schema(around, self.fitted.schema), np.zeros(len(around), bool)
        only[own] = True
        prediction = Prediction(*(part[own] for part in self._predict(wider, only)))
        return self.fill(
            replace(table, preset_long_run_rows={j: at[only[at]] - own.start for j, at in wider.long_run_rows.items()}),
            prediction,
            find_edge_cells(wider)[:, own],
        )

    def _predict(self, table: Table, row_mask: Array | None = None) -> Prediction:
        return self.fitted.predict(table, self.threads, get_required_coverage(self.fitted, self.level), row_mask)


def fill_file(job: Job, outputs: Outputs, threads: int, progress: Progress) -> Summary:
    opened, cells = job.opened, Spool(outputs.cells) if outputs.cells else None
    record = FillRecord(job.table, outputs.level) if outputs.report else None
    level = outputs.level if (cells or record) and job.model.method == "default" else None
    filler = Filler(job.model.fitted, threads, level, cells, record, job.table.skips_empty_rows)
    with cells or nullcontext():
        if isinstance(opened, Document) and job.table.source_rows is not None:
            opened.write_extended(filler.fill(job.table), job.table.source_rows, outputs.table)
        elif isinstance(opened, Document):
            opened.write(filler.fill(replace(job.table, locked_rows=opened.locked(outputs.table))), outputs.table)
        else:
            filler.windows = add_margins(opened.batches()) if job.model.fitted.uses_other_rows else None
            opened.write(
                filler.fill_batch, outputs.table, lambda _: progress("Filling rows", filler.counts.rows, opened.n_rows)
            )
        if cells and outputs.cells:
            write_frames((part.collect() for part in cells.parts), outputs.cells, opened.formula_texts)
    summary = job.summarize(filler.counts)
    if filler.record:
        filler.record.report(summary).to_html(outputs.report)
    return summary

"""Multiple imputation of a file: read it for draws, and write them."""

from dataclasses import replace
from pathlib import Path
from shlex import quote
from typing import cast

from unmiss.errors import InputError
from unmiss.files import Document
from unmiss.files.formats.database.location import Destination
from unmiss.inference.analysis_plan import AnalysisPlan
from unmiss.inference.draw_input import DrawInput, detect_for_draws
from unmiss.inference.imputations import DrawOptions, Imputations
from unmiss.inference.multiple import summarize_draws
from unmiss.jobs.inputs import Request
from unmiss.jobs.summary import FillCounts, Summary, summarise_columns
from unmiss.progress import Progress
from unmiss.table.settings import AUTO, FILL_ONLY_PARAMETERS


class DrawFile:
    """A whole file in memory, and the `settings` under which to detect its structure."""

    def __init__(self, request: Request, plan: AnalysisPlan) -> None:
        if "max_gap" in request.extra_settings:
            raise InputError("--max-gap cannot be used with draws: an analysis would drop the rows that it leaves.")
        for name in FILL_ONLY_PARAMETERS:
            if request.extra_settings.get(name):
                raise InputError(f"--{name.replace('_', '-')} is for a single fill, and cannot be used with draws.")
        self._request, self._plan = request.with_defaults(group=AUTO, time=AUTO), plan
        self.document = cast(Document, self._request.open(whole=True))
        self.settings = self._request.get_settings(self.document, self.document.frame.columns)

    def review(self, draw_input: DrawInput) -> list[str]:
        """Return the notes on reading the file, and mark its empty rows in `draw_input`."""
        detection, notes, weight_name = draw_input.detection, list(self.document.notes), self.document.weight_name
        self._request.review(detection.base_table, notes)
        detection.table = replace(detection.table, skips_empty_rows=self._request.skips_empty_rows(self.document))
        if weight_name and weight_name != self._plan.weights:
            notes.append(
                f"The file declares the weight {weight_name!r}, which was not used. If it is a sampling weight, add "
                f"--weights {quote(weight_name)}."
            )
        return notes


def write_draws(
    request: Request,
    destination: Destination,
    report: Path | None,
    formula: str | None,
    options: DrawOptions,
    progress: Progress,
) -> Summary:
    """Stack the table and its draws in one file, and summarise what was drawn."""
    file = DrawFile(request, options.plan)
    document, draw_input = file.document, detect_for_draws(file.document.frame, file.settings, formula, options.plan)
    notes = file.review(draw_input)
    imputations = Imputations.draw(draw_input, options, progress)
    summary, frames = summarize_draws(imputations)
    notes += [summary.reading[0], *summary.notes, *document.write_stacked(frames, destination)]
    if report:
        summary.to_html(report)
    table, rules = imputations.table, imputations.setup.state.rules
    columns = summarise_columns(table.schema, FillCounts.of(table, imputations.get_values(0)))
    return Summary(
        None,
        document.n_rows,
        columns,
        notes,
        rules.statements,
        table.schema.panel_spec,
        options.m,
        model=summary.to_dict(),
        structures=imputations.setup.structures,
    )

"""`unmiss analyze` and `unmiss summarize`: report on a file's draws, and write the tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from unmiss.errors import InputError
from unmiss.files import write_frame
from unmiss.files.formats.registry import check_destination
from unmiss.inference.analysis import Analysis
from unmiss.inference.analysis_input import detect_for_analysis
from unmiss.inference.fits import require_statsmodels
from unmiss.inference.imputations import DrawOptions
from unmiss.inference.marginal_means import MeansQuery
from unmiss.inference.model_options import ModelOptions
from unmiss.inference.summary import build_methods_section
from unmiss.inference.table_one import TableOne, detect_for_summary
from unmiss.inference.tipping import TippingPoint
from unmiss.inference.tipping_grid import TippingGrid
from unmiss.jobs.drawing import DrawFile
from unmiss.jobs.inputs import Request, check_distinct, check_report
from unmiss.progress import Progress
from unmiss.report.result import Report


@dataclass(frozen=True)
class TippingOptions:
    """`column` is shifted where `condition` holds or, if there is an `arm`, in each of two of its `levels`."""

    column: str | None
    condition: str | None
    arm: str | None
    levels: Sequence[str] | None
    term: str | None
    shifts: Sequence[float] | None

    def __post_init__(self) -> None:
        if (self.term or self.shifts) and not (self.column or self.arm):
            raise InputError("--term and --tipping-shifts are for a tipping analysis. Add --tipping or --tipping-grid.")
        if self.arm and self.condition:
            raise InputError("--tipping-grid shifts each arm, so --tipping may name a column but no condition.")

    def run_analysis(self, analysis: Analysis) -> TippingPoint | TippingGrid | None:
        if self.arm:
            return analysis.tipping_grid(
                self.arm, levels=self.levels, term=self.term, column=self.column, shifts=self.shifts
            )
        if self.column:
            return analysis.tipping_point(self.term, self.column, where=self.condition, shifts=self.shifts)
        return None


class FileAnalysis(Report):
    def __init__(self, analysis: Analysis, tipping: TippingPoint | TippingGrid | None) -> None:
        self._analysis, self._tipping, page = analysis, tipping, analysis.page
        self._methods = f"{analysis.methods} {tipping.methods}" if tipping else analysis.methods
        if tipping:
            methods = build_methods_section(self._methods)
            sections = [methods if section.heading == methods.heading else section for section in page.sections]
            sections.insert(1, tipping.page.sections[0])
            page = replace(page, reading=[*page.reading, *tipping.reading], sections=sections)
        super().__init__(page)

    def to_dict(self) -> dict[str, Any]:
        result = self._analysis.to_dict() | {"methods": self._methods, "tipping": None, "tipping_grid": None}
        if self._tipping:
            result["tipping_grid" if isinstance(self._tipping, TippingGrid) else "tipping"] = self._tipping.to_dict()
        return result


def analyze_file(
    request: Request,
    model_options: ModelOptions,
    query: MeansQuery | None,
    tipping: TippingOptions,
    outputs: Mapping[str, str | None],
    report: Path | None,
    options: DrawOptions,
    progress: Progress,
) -> tuple[FileAnalysis, list[str]]:
    """Return the result, and notes on reading the file. `outputs` has the destination of each table, by option."""
    require_statsmodels()
    _check_outputs(request, outputs, report)
    file = DrawFile(request, options.plan)
    analysis_input = detect_for_analysis(file.document.frame, file.settings, options.plan, model_options)
    notes = file.review(analysis_input.draw_input)
    analysis = Analysis(analysis_input, options, progress, query)
    result = FileAnalysis(analysis, tipping.run_analysis(analysis))
    extra_columns = [
        table[name].alias(f"{prefix}_{name}")
        for prefix, table in {"ratio": analysis.ratios, "complete": analysis.complete_cases}.items()
        if table is not None
        for name in ("estimate", "lower", "upper")
    ]
    tables = {
        "output": analysis.table.with_columns(extra_columns),
        "means-output": analysis.means,
        "contrasts-output": analysis.contrasts,
    }
    if absent_option := next((option for option in tables if outputs[option] and tables[option] is None), None):
        raise InputError(f"--{absent_option} has no table to write. Name a predictor in --means; Cox has no means.")
    for option, table in tables.items():
        if destination := outputs[option]:
            write_frame(table, destination)
    return result, notes


def summarize_file(
    request: Request,
    by: Sequence[str],
    columns: Sequence[str],
    level: float,
    output: str | None,
    report: Path | None,
    options: DrawOptions,
    progress: Progress,
) -> tuple[TableOne, list[str]]:
    """Return Table 1, and notes on reading the file. Its formatted cells go to `output`."""
    _check_outputs(request, {"output": output}, report)
    file = DrawFile(request, options.plan)
    draw_input = detect_for_summary(file.document.frame, file.settings, by, options.plan)
    notes = file.review(draw_input)
    result = TableOne(draw_input, columns, level, options, progress)
    if output:
        write_frame(result.formatted, output)
    return result, notes


def _check_outputs(request: Request, outputs: Mapping[str, str | None], report: Path | None) -> None:
    check_report(request.source, report)
    check_distinct(request.source, **outputs, report=report)
    for destination in filter(None, outputs.values()):
        check_destination(destination)

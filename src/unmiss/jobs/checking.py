"""Check a file against a saved model, and present the result."""

from pathlib import Path
from typing import Any

from unmiss.impute.drift.check import tabulate_drift
from unmiss.impute.modelfile import read_model
from unmiss.jobs.fitting import apply_model
from unmiss.jobs.inputs import Request, check_distinct
from unmiss.parallel import thread_count
from unmiss.report.page import Figure, Listing, Page, Section
from unmiss.report.result import Report
from unmiss.report.wording import NOTHING, counted, number, percent, records, short, whole

_MAX_SENTENCE_COUNT = 10


class DriftReport(Report):
    """`checks` has a record for each row of `check_drift`."""

    def __init__(self, checks: list[dict[str, Any]], row_count: int) -> None:
        self.checks, self.row_count = checks, row_count
        drifted = [check for check in checks if check["drifted"]]
        self.has_drifted = bool(drifted)
        reading = [f"{short(check['rule'] or check['column'], 80)}: {check['change']}." for check in drifted]
        verdict = "These rows differ from those at fit. Fit again before you trust new fills."
        reading = [verdict, *reading[:_MAX_SENTENCE_COUNT]] if drifted else ["No drift was found."]
        facts = [(f"{row_count:,}", "rows"), (f"{len(drifted):,}", f"of {counted(len(checks), 'check')} drifted")]
        ordered = sorted(checks, key=lambda check: not check["drifted"])
        sections = [_build_column_section([check for check in ordered if check["rule"] is None])]
        if rule_checks := [check for check in ordered if check["rule"] is not None]:
            sections.append(_build_rule_section(rule_checks))
        super().__init__(Page("Drift check", facts, reading, sections))

    def to_dict(self) -> dict[str, Any]:
        return {"rows": self.row_count, "drifted": self.has_drifted, "checks": self.checks}


def check_file(request: Request, model: Path, report: Path | None, n_jobs: int | None) -> tuple[DriftReport, list[str]]:
    """Return the result of `unmiss check`, and the notes on how the file was parsed."""
    check_distinct(request.source, model=model, report=report)
    job = apply_model(request, read_model(model))
    checks = records(tabulate_drift(job.model.fitted, job.table, thread_count(n_jobs)))
    return DriftReport(checks, getattr(job.opened, "n_rows", job.table.frame.n_rows)), job.notes


def _format_error(error: float | None) -> Figure:
    return Figure(NOTHING) if error is None else number(error)


def _format_rate(rate: float | None) -> Figure:
    return Figure(NOTHING if rate is None else percent(rate))


def _build_column_section(checks: list[dict[str, Any]]) -> Section:
    rows = [
        [
            short(check["column"]),
            "yes" if check["drifted"] else "",
            *(_format_error(check[name]) for name in ("error", "fit_error")),
            *(_format_rate(check[name]) for name in ("missing_rate", "fit_missing_rate")),
            *(whole(check[name]) for name in ("n_out_of_range", "n_new_level")),
        ]
        for check in checks
    ]
    headers = ["column", "drifted", "error", "at fit", "missing", "at fit", "out of range", "new level"]
    explanation = "Error is the RMSE, or the fraction of wrong labels, on observed cells that were hidden as a test."
    return Section("Columns", [Listing(headers, rows, len(rows)), explanation])


def _build_rule_section(checks: list[dict[str, Any]]) -> Section:
    rows = [
        [
            short(check["rule"], 80),
            "yes" if check["drifted"] else "",
            _format_rate(check["broken_rate"]),
            _format_rate(check["fit_broken_rate"]),
        ]
        for check in checks
    ]
    return Section("Rules", [Listing(["rule", "drifted", "broken", "at fit"], rows, len(rows))])

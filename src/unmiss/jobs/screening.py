"""Screen a file's columns against one of them."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from unmiss.errors import InputError, listing
from unmiss.files import Document, read, write_frame
from unmiss.files.formats.registry import check_destination
from unmiss.files.groups import read_groups
from unmiss.files.notes import Note, discreet
from unmiss.files.output import write_frames
from unmiss.files.transposed import read_transposed
from unmiss.jobs.inputs import Request, check_distinct
from unmiss.screen.page import screen_report
from unmiss.screen.result import Flag, ScreenResult
from unmiss.screen.run import screen
from unmiss.screen.settings import Settings
from unmiss.structure.missing_codes import find_suspected_codes
from unmiss.table.frames.base import Frame
from unmiss.table.frames.dispatch import wrap_frame
from unmiss.table.settings import ColumnSettings
from unmiss.table.tails import Tails


@dataclass(frozen=True)
class Screening:
    """`carried` names what a reduced table has besides the kept columns: the target, covariates and identifiers."""

    frame: Frame
    result: ScreenResult
    carried: list[str]
    formula_texts: frozenset[str]

    def ranking(self) -> pl.DataFrame:
        result = self.result
        more = {
            "n_columns": np.array([len(names) for names in result.members]),
            "missing_share": result.missing_shares.round(6),
            "kept": np.arange(len(result.groups)) < result.n_kept,
        }
        readings = result.readings()  # These come last, so that scripts may count the others by position.
        tests = {name: column for name, column in result.ranking().items() if name not in readings}
        return self.frame.build_table(tests | more | readings)

    def summary(self) -> dict[str, Any]:
        result = self.result
        return {
            "method": result.method,
            "target": result.target,
            "rows": result.n_rows,
            "classes": result.classes,
            "n_columns": result.n_columns,
            "n_groups": len(result.groups),
            "rule": result.rule,
            "effect": result.effect_unit,
            "kept": self.ranking().head(result.n_kept).drop("kept").to_dicts(),
            "kept_columns": result.kept_columns,
            "drivers": [asdict(pattern) for pattern in result.patterns],
            "flags": result.flags,
            "notes": result.notes,
        }


def run_screen(
    request: Request,
    target: str,
    event: str | None,
    groups: str | None,
    transpose: bool,
    settings: Settings,
    destination: str,
    kept: str | None,
    report: Path | None,
) -> Screening:
    """Screen a file and write its ranking, and if asked its `kept` columns and a report."""
    for table in filter(None, (destination, kept)):
        check_destination(table)
    check_distinct(request.source, groups=groups, output=destination, **{"keep-top": kept}, report=report)
    job = _screen_file(request, target, event, groups, transpose, settings)
    if kept is not None:
        kept_indices = sorted(job.frame.get_indices([*job.carried, *job.result.kept_columns]))
        write_frames([job.frame.select(kept_indices)], kept, job.formula_texts)
    if report:
        screen_report(job.result).to_html(report)
    write_frame(job.ranking(), destination)
    return job


def _screen_file(
    request: Request, target: str, event: str | None, groups: str | None, transpose: bool, settings: Settings
) -> Screening:
    if groups == request.source:
        raise InputError("The table and the groups cannot come from the same place. Name another file in --groups.")
    outcome, covariates = [target] if event is None else [target, event], list(settings.covariates or ())
    if transpose:
        document, samples = read_transposed(request.source, request.options, target)
    else:
        document, samples = read(request.source, request.options), []
    _check_names(wrap_frame(document.frame), outcome, covariates, transpose)
    table, on_reading = (
        _without_annotations(document, target, samples) if transpose else (document.frame, document.notes)
    )
    frame = wrap_frame(table)
    y, categorical = table.to_series(frame.get_index(target)), [*request.options.categorical, *document.categorical]
    if target in categorical and settings.slices is None and event is None:
        y = y.cast(pl.String).cast(pl.Categorical)
    codes = find_suspected_codes(
        target, Tails.from_cells(wrap_frame(y.to_frame()).get_cells(0)), kept=request.kept(target)
    )
    notes = request.check_codes([code for code in codes if not code.high and y.dtype.is_numeric()])
    keep = {name: kept for name in frame.names if (kept := request.kept(name))}
    excluded = [*outcome, *samples, *request.options.exclude]
    settings = replace(
        settings,
        groups=None if groups is None else read_groups(groups, frame.names, request.options.encoding),
        column_settings=ColumnSettings(
            categorical=categorical, numeric=list(request.options.numeric), exclude=excluded, keep=keep
        ),
    )
    given = y if event is None else frame.select(frame.get_indices(outcome))
    result = screen(frame, given, settings, lambda codes: notes.extend(request.check_codes(codes)))
    identifiers = [name for name, flag in result.flags.items() if flag is Flag.IDENTIFIER]
    return Screening(
        frame,
        replace(result, notes=discreet(on_reading, {*excluded, *result.flags}) + notes + result.notes),
        list(dict.fromkeys([*outcome, *covariates, *samples, *identifiers])),
        document.formula_texts,
    )


def _check_names(frame: Frame, outcome: list[str], covariates: list[str], transpose: bool) -> None:
    hint = (
        "With --transpose, it names a row that has a value for each sample."
        if transpose
        else "If the variables are in rows, add --transpose."
    )
    for option, name in [
        *zip(("target", "event"), outcome, strict=False),
        *(("covariates", own) for own in covariates),
    ]:
        try:
            frame.get_indices(name)
        except InputError as error:
            raise InputError(f"--{option}: {error} {hint}") from None
    if len(set(outcome)) < len(outcome):
        raise InputError("--event names the target. The target is the time, and --event says whether it ended in one.")
    if repeated := [name for name in covariates if name in outcome]:
        raise InputError(
            f"The covariate {repeated[0]!r} is the target, so nothing would be left to find. Leave it out."
        )


def _without_annotations(turned: Document, target: str, samples: list[str]) -> tuple[pl.DataFrame, list[str]]:
    """The samples, and the notes on reading them. A column of the file that has no target describes the variables."""
    frame = wrap_frame(turned.frame)
    blank = frame.get_cells(frame.get_index(target)).missing_mask
    if not samples or not 0 < blank.sum() < len(blank):
        return turned.frame, turned.notes
    aside = turned.frame.to_series(frame.get_index(samples[0])).filter(blank).to_list()
    notes = [note for note in turned.notes if not isinstance(note, Note)]  # The others would quote the annotations.
    notes.append(f"Columns with no {target!r} were left out: {listing(aside, most=4)}.")
    return frame.take(np.flatnonzero(~blank)), notes

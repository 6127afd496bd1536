"""`unmiss fill`: check that its options go together, and pick the job that they ask for."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from unmiss.atomic import real_path
from unmiss.errors import InputError
from unmiss.files.formats.database.location import OutputTable
from unmiss.files.formats.registry import check_destination
from unmiss.impute.drift.rules import describe_contradictions
from unmiss.impute.min_probability import check_min_probability
from unmiss.impute.modelfile import read_model
from unmiss.impute.uncertainty import check_level
from unmiss.jobs.filling import Outputs, fill_file
from unmiss.jobs.fitting import FitOptions, apply_model, fit_file
from unmiss.jobs.inputs import Request, check_distinct, check_report
from unmiss.jobs.summary import Summary
from unmiss.parallel import thread_count
from unmiss.parameters import Shifts
from unmiss.progress import Progress
lazy from unmiss.inference.analysis_plan import AnalysisPlan
lazy from unmiss.inference.imputations import DrawOptions
lazy from unmiss.jobs.directories import fill_directory
lazy from unmiss.jobs.drawing import write_draws


def run_fill(
    request: Request,
    outputs: Outputs,
    options: FitOptions,
    progress: Progress,
    *,
    method: str | None = None,
    model: Path | None = None,
    draws: int | None = None,
    formula: str | None = None,
    shift: Shifts = None,
    plan: Mapping[str, Any] | None = None,
    scheduler: str | None = None,
) -> Summary:
    source, destination, cells, report = Path(request.source), outputs.table, outputs.cells, outputs.report
    is_file = isinstance(destination, str) and destination != "-"
    _refuse(
        "scheduler",
        scheduler,
        "a cluster writes Parquet files",
        **{"output-table": isinstance(destination, OutputTable) or None},
    )
    to_folder = scheduler is not None or (source.is_dir() and is_file and not Path(str(destination)).suffix)
    kinds = {"categorical": request.options.categorical, "numeric": request.options.numeric}
    _refuse(
        "model",
        model,
        "a saved model has its own",
        method=method,
        only=request.only,
        exclude=request.options.exclude,
        **kinds,
        **{_option(*entry): True for entry in request.extra_settings.items()},
    )
    _refuse("draws", draws, "each draw needs a fit of its own, so that the model's uncertainty counts", model=model)
    _refuse("draws", draws, "draws have a method and a spread of their own", method=method, cells=cells)
    _refuse("draws", draws, "each draw fills every label", **{"min-probability": options.min_probability})
    turned = request.transposed or None
    _refuse("draws", draws, "draws find features in rows by themselves", transpose=turned)
    _refuse(
        "transpose", turned, "the added rows would be columns", **{"add-rows": request.extra_settings.get("add_rows")}
    )
    for name, value in {"shift": shift or None, "formula": formula, **(plan or {})}.items():
        if draws is None and value is not None:
            raise InputError(f"--{_option(name, value)} is for multiple imputation. Add --draws 20.")
    _refuse(
        "output FOLDER",
        to_folder or None,
        "a folder is only filled",
        draws=draws,
        cells=cells,
        report=report,
        transpose=turned,
    )
    saved = read_model(model) if model else None
    options = replace(options, method=saved.method if saved else method or options.method)
    check_level(outputs.level)
    check_min_probability(options.min_probability, options.method)
    if cells:
        check_destination(cells)
        if options.method != "default":
            raise InputError(f"--cells needs the default method: {options.method} has no calibrated uncertainty.")
    in_place = is_file and real_path(str(destination)) == real_path(source) and not (draws or to_folder)
    check_distinct(request.source, model=model, output=None if in_place else destination, cells=cells, report=report)
    if to_folder:
        return fill_directory(request, Path(str(destination)), saved, options, scheduler, progress)
    check_destination(destination)
    request = replace(request, destination=destination)
    if draws is not None:
        check_report(request.source, report)
        drawing = DrawOptions(draws, options.seed, options.n_jobs, shift, AnalysisPlan(**plan or {}))
        return write_draws(request, destination, report, formula, drawing, progress)
    job = apply_model(request, saved) if saved else fit_file(request, options, progress)
    if saved and (message := describe_contradictions(job.model.fitted.rules, job.table)):
        job.notes.append(message)
    return fill_file(job.with_min_probability(options.min_probability), outputs, thread_count(options.n_jobs), progress)


def _option(role: str, value: object) -> str:
    if value is None and role in ("group", "time"):
        return "independent"
    return "no-" * (value is None or value is False) + role.replace("_", "-")


def _refuse(option: str, value: object, reason: str, **others: object) -> None:
    for other, given in others.items():
        if value is not None and given not in (None, ()):
            raise InputError(f"--{option} cannot be used with --{other}: {reason}.")

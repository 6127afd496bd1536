"""Give a file a model: fit one, or check the file against a saved one."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from unmiss.errors import InputError, listing
from unmiss.files import Document, Stream
from unmiss.impute.fills import set_min_probability
from unmiss.impute.fitting import FitResult, FitSettings, fit_model
from unmiss.impute.modelfile import SavedModel, write_model
from unmiss.impute.partitioned import PartitionedFit, find_panel_problem, fit_partitioned, fits_in_memory
from unmiss.impute.registry import get_method_spec, get_saved_parameters
from unmiss.impute.series_summary import SeriesSummary
from unmiss.jobs.inputs import Request, check_distinct
from unmiss.jobs.saved_formats import apply_saved_formats, record_formats, replace_columns
from unmiss.jobs.sources import FileTable, StreamTable
from unmiss.jobs.summary import FillCounts, Summary, summarise_columns
from unmiss.progress import Progress
from unmiss.structure.censoring.messages import get_limit_records
from unmiss.structure.detect import detect_panel
from unmiss.structure.missing_codes import find_suspected_codes
from unmiss.table.code_values import SuspectedCode
from unmiss.table.column import Column
from unmiss.table.sampling import Sample
from unmiss.table.settings import AUTO, ColumnSettings, is_panel_requested, requires_series
from unmiss.table.table import Table
from unmiss.table.tails import Tails


@dataclass(frozen=True)
class Job:
    """A file with a model for it. `table` is the whole file or a sample of it."""

    opened: Document | Stream
    table: Table
    model: SavedModel
    notes: list[str]

    def get_model_with_formats(self) -> SavedModel:
        """Return the model with a record of how its file was parsed."""
        return record_formats(self.model, self.opened.column_formats(), self.table)

    def with_min_probability(self, min_probability: float | None) -> Job:
        """Return the job with this threshold. None keeps that of a saved model."""
        return replace(self, model=replace(self.model, fitted=set_min_probability(self.model.fitted, min_probability)))

    def summarize(self, counts: FillCounts) -> Summary:
        fitted, notes = self.model.fitted, list(self.notes)
        if names := fitted.row_order_names:
            notes.append(f"Adjacent rows help to fill {listing(names, 4)}; --independent stops that.")
        notes += fitted.list_predictor_sentences()
        return Summary(
            self.model.method,
            counts.rows,
            summarise_columns(fitted.schema, counts, fitted.quality, fitted.label_threshold),
            notes,
            fitted.rules.statements,
            fitted.schema.panel_spec,
            limits=get_limit_records(fitted.schema),
            structures=fitted.list_structures(),
            series=SeriesSummary.create(
                self.table, counts.edge_fills, is_whole_table=self.table.frame.n_rows == counts.rows
            ),
        )


@dataclass(frozen=True)
class FitOptions:
    method: str = "default"
    seed: int = 0
    n_jobs: int | None = None
    min_probability: float | None = None
    fills_new_rows: bool = False  # The model will be saved.


def save_model(request: Request, destination: Path, options: FitOptions, progress: Progress) -> Summary:
    """Run `unmiss fit`."""
    if str(destination) == "-":
        raise InputError("A model cannot go to standard output. Name a file with -o.")
    check_distinct(request.source, output=destination)
    # A saved model may serve one row at a time, so it uses a panel only on request.
    is_requested = not request.extra_settings.keys().isdisjoint(("group", "time", "max_gap", "add_rows", "past_only"))
    job = fit_file(request if is_requested else request.with_defaults(group=None, time=None), options, progress)
    if not is_requested and options.method == "default" and (panel_spec := detect_panel(job.table).schema.panel_spec):
        job.notes.append(
            f"Rows seem to be {panel_spec}, but this model fills each alone. To use that, pass --group auto."
        )
    write_model(job.get_model_with_formats(), destination)
    return job.summarize(FillCounts.of(job.table))


def fit_file(request: Request, options: FitOptions, progress: Progress) -> Job:
    get_method_spec(options.method)  # An unknown method is refused before the file is read.
    opened = request.open(whole=requires_series(ColumnSettings(**request.extra_settings)))
    table = opened if isinstance(opened, Document) else StreamTable(request, opened, options.seed)
    return fit_table(request, table, options, progress)


def fit_table(request: Request, table: Document | FileTable, options: FitOptions, progress: Progress) -> Job:
    method, notes = get_method_spec(options.method), list[str]()
    if method.learn_panel:
        request = request.with_defaults(group=AUTO, time=AUTO)

    def get_document(sample: Sample) -> Document | Stream:
        return table if isinstance(table, Document) else table.get_document(sample)

    def fit(sample: Sample, settings: FitSettings) -> FitResult:
        notes[:] = get_document(sample).notes
        review = partial(request.review, notes=notes)
        return fit_model(sample, method, settings, review, progress, fills_new_rows=options.fills_new_rows)

    sample = Sample(table.frame) if isinstance(table, Document) else table.sample_rows(1)
    parameters: dict[str, Any] = vars(request.get_settings(get_document(sample), sample.rows.columns))
    parameters |= {"random_state": options.seed}
    method_name, method_parameters = get_saved_parameters(options.method)
    parameters |= {name: value for name, value in method_parameters.items() if name in parameters}
    settings = FitSettings(**parameters, n_jobs=options.n_jobs)
    if isinstance(table, Document):
        outcome = PartitionedFit(sample, settings, fit(sample, settings))
    else:
        outcome = fit_partitioned(table, sample, method, settings, fit)
        if outcome.panel_problem and is_panel_requested(settings):
            raise InputError(f"{outcome.panel_problem} To fill each row by itself, pass --independent.")
        if (sample_size := len(outcome.sample.rows)) < table.shape[0]:
            notes.append(f"The model was fitted on a sample of {sample_size:,} of the {table.shape[0]:,} rows.")
        if outcome.panel_problem:
            notes.append(f"{outcome.panel_problem} Until then, each row is filled by itself.")
    parameters |= {"group": outcome.settings.group, "time": outcome.settings.time} | method_parameters
    opened = get_document(outcome.sample)
    fitted_table = replace(outcome.result.table, skips_empty_rows=request.skips_empty_rows(opened))
    return Job(opened, fitted_table, SavedModel(method_name, parameters, outcome.result.fitted), notes)


def apply_model(request: Request, saved: SavedModel) -> Job:
    """Parse a file as the saved model's own file was parsed, and check it against the model."""
    request = apply_saved_formats(saved.fitted.schema, request)
    panel_spec = saved.fitted.schema.panel_spec
    opened = request.open(whole=bool(saved.fitted.time_grid or (panel_spec and panel_spec.is_past_only)))
    if isinstance(opened, Document):
        return _apply_to_sample(request, opened, Sample(opened.frame), saved)
    table = StreamTable(request, opened, seed=0)
    sample = table.read_all() if saved.fitted.schema.panel_spec and fits_in_memory(table) else table.sample_rows(1)
    return apply_to_table(request, table, sample, saved)


def apply_to_table(request: Request, table: FileTable, sample: Sample, saved: SavedModel) -> Job:
    if saved.fitted.time_grid:
        raise InputError("This model was fitted with --add-rows, which needs the whole table in one file.")
    job = _apply_to_sample(request, table.get_document(sample), sample, saved)
    if problem := find_panel_problem(table, job.model.fitted):
        raise InputError(problem)
    return job


def _apply_to_sample(request: Request, opened: Document | Stream, sample: Sample, saved: SavedModel) -> Job:
    schema, names = saved.fitted.schema, sample.rows.columns
    # A model that was fitted on an array, or on numbered columns, takes a file's columns by position.
    has_text_names = schema.has_names and all(isinstance(column.name, str) for column in schema.columns)
    if not has_text_names and len(names) == len(schema.columns):
        columns = [replace(column, name=name) for column, name in zip(schema.columns, names, strict=True)]
        schema = replace(schema, columns=columns, has_names=True)
    columns = [_protect_values(column, request.kept(str(column.name))) for column in schema.columns]
    # The command writes the user's own columns, whatever the model returns in the library.
    fitted = replace(saved.fitted, schema=replace(schema, columns=columns), indicator_indices=[], encode=False)
    table = fitted.read_table(sample.rows)
    codes = {(code.column, code.value): code for code in (*table.find_new_codes(), *_find_file_codes(table, sample))}
    columns = [_add_codes(column, [value for name, value in codes if name == column.name]) for column in columns]
    saved = replace_columns(replace(saved, fitted=fitted), columns)
    table = replace(table, schema=saved.fitted.schema, suspected_codes=list(codes.values()))
    notes = list(opened.notes)
    request.review(table, notes)
    return Job(opened, replace(table, skips_empty_rows=request.skips_empty_rows(opened)), saved, notes)


def _protect_values(column: Column, values: list[str]) -> Column:
    """Apply `--keep`. The file's reader has already masked the column's other NA values."""
    codes = column.suspected_codes and [code for code in column.suspected_codes if str(code) not in values]
    return replace(column, na_values=[], suspected_codes=codes, protected_values=[*column.protected_values, *values])


def _add_codes(column: Column, values: list[Any]) -> Column:
    return replace(column, suspected_codes=[*(column.suspected_codes or ()), *values]) if values else column


def _find_file_codes(table: Table, sample: Sample) -> Iterator[SuspectedCode]:
    """Yield the suspected codes of the whole file. A value within the range that the model learned from is real."""
    for column, cells, frame_index in zip(table.schema.columns, table.cells, table.frame_indices, strict=True):
        if column.kind in ("number", "whole") and column.varies:
            tails = sample.tails.get(frame_index) if sample.tails else Tails.from_cells(cells)
            for code in find_suspected_codes(column.name, tails, (), column.protected_values):
                if isinstance(code.value, str) or not column.low <= code.value - column.origin <= column.high:
                    yield replace(code, high=code.high or code.value in (column.suspected_codes or ()))

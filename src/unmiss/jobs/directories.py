"""Fill a directory of Parquet files into another, one task to a file."""

import secrets
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from unmiss.cluster import connected, map_tasks
from unmiss.errors import InputError
from unmiss.files import ReadOptions, Stream
from unmiss.files.formats.arrow.partitions import Part, find_parts
from unmiss.files.formats.arrow.source import PARQUET, Partition
from unmiss.files.output import writing
from unmiss.impute.fitted import Fitted
from unmiss.impute.modelfile import SavedModel
from unmiss.impute.partitioned import fits_in_memory
from unmiss.jobs.filling import Filler
from unmiss.jobs.fitting import FitOptions, apply_to_table, fit_table
from unmiss.jobs.inputs import Request
from unmiss.jobs.saved_formats import apply_saved_formats, replace_columns
from unmiss.jobs.sources import DirectoryTable, check_visible
from unmiss.jobs.summary import FillCounts, Summary
from unmiss.parallel import thread_count
from unmiss.progress import Progress
from unmiss.table.column import SkipReason


@dataclass(frozen=True)
class _FillTask:
    """What every file's task needs."""

    fitted: Fitted
    schema: pa.Schema
    options: ReadOptions
    source: Path
    destination: Path
    threads: int


def fill_directory(
    request: Request,
    destination: Path,
    saved: SavedModel | None,
    options: FitOptions,
    scheduler: str | None,
    progress: Progress,
) -> Summary:
    """Fill each file into the same relative path under `destination`, which gets all the files or none."""
    source = Path(request.source)
    _check_directories(source, destination)
    parts, arrow_schema = find_parts(source)
    if not any(part.height for part in parts) or not arrow_schema:
        raise InputError(f"The files in {source} have no rows of data.")
    request.options.check_columns(arrow_schema.names)
    with nullcontext() if scheduler is None else connected(scheduler) as client:
        run_tasks = partial(map_tasks, client=client) if client else _map_locally
        if saved:
            request = apply_saved_formats(saved.fitted.schema, request)
            table = DirectoryTable(request, parts, arrow_schema, run_tasks, 0, progress)
            job = apply_to_table(request, table, table.sample_rows(1), saved)
        else:
            table = DirectoryTable(request, parts, arrow_schema, run_tasks, options.seed, progress)
            job = fit_table(request, table, options, progress)
            job = replace(job, model=job.get_model_with_formats())
            request = apply_saved_formats(job.model.fitted.schema, request)  # Each file is parsed as the sample was.
        job = job.with_min_probability(options.min_probability)
        job, counts = replace(job, model=_skip_partition_keys(job.model, parts)), FillCounts()
        fitted = job.model.fitted
        threads = 1 if client else thread_count(options.n_jobs)  # Dask already runs a task on each of its threads.
        part_groups = [parts] if fitted.uses_other_rows and fits_in_memory(table) else [[part] for part in parts]
        with _stage_directory(destination) as staging_directory:
            task = _FillTask(fitted, arrow_schema, request.options, source.absolute(), staging_directory, threads)
            for task_counts in run_tasks(_fill_parts, zip(part_groups), task):
                counts += task_counts
                progress("Filling rows", counts.rows, table.shape[0])
    return replace(job.summarize(counts), files=len(parts))


def _map_locally(task: Callable[..., Any], items: Iterable[tuple[Any, ...]], *shared: Any) -> Iterator[Any]:
    return (task(*item, *shared) for item in items)


def _check_directories(source: Path, destination: Path) -> None:
    if not source.is_dir():
        problem = "is not a folder" if source.exists() or str(source) == "-" else "does not exist"
        raise InputError(f"{source} {problem}. A cluster fills a folder of Parquet files; drop --scheduler for a file.")
    if str(destination) == "-":
        raise InputError("A folder of files cannot go to standard output. Name a folder or a file with -o.")
    if destination.resolve().is_relative_to(source.resolve()):
        raise InputError(f"Cannot write {destination}: it would become part of the input. Name a folder outside it.")
    if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        raise InputError(
            f"Cannot write {destination}: it exists and is not an empty folder, and old files would mix with the "
            "new. Remove it, or name another."
        )


def _fill_parts(parts: list[Part], task: _FillTask) -> FillCounts:
    """Safe to run again, even beside an earlier run: each file is written under another name and renamed."""
    check_visible(task.destination)
    filler = Filler(task.fitted, task.threads)
    streams = {part.path: Stream(Partition(part, task.schema), task.options) for part in parts if part.height}
    fill: Callable[[Any], Any] = filler.fill_batch
    if task.fitted.uses_other_rows and streams:  # Linked rows are filled together, and then dealt out again.
        whole = pl.concat((rows for stream in streams.values() for rows in stream.batches()), how="vertical_relaxed")
        fill = partial(_next_rows, [filler.fill_batch(whole)])
    for part in parts:
        destination = task.destination / part.path.relative_to(task.source)
        destination.parent.mkdir(parents=True, exist_ok=True)
        if part.height:
            streams[part.path].write(fill, destination)
        else:
            with writing(destination, PARQUET) as file:
                Partition(part, task.schema).rewrite([], file, PARQUET)
    return filler.counts


def _next_rows(left: list[pl.DataFrame], batch: pl.DataFrame) -> pl.DataFrame:
    own, left[0] = left[0][: batch.height], left[0][batch.height :]
    return own


def _skip_partition_keys(model: SavedModel, parts: list[Part]) -> SavedModel:
    """A gap in a column that names subfolders stays: filling it would move the row to another file."""
    keys = {name for part in parts for name, value in part.keys.items() if value.null_count()}
    columns = model.fitted.schema.columns
    return replace_columns(
        model,
        [replace(c, skip_reason=c.skip_reason or SkipReason.PARTITION_KEY) if c.name in keys else c for c in columns],
    )


@contextmanager
def _stage_directory(destination: Path) -> Iterator[Path]:
    """A hidden folder, whose files become the destination's if the block succeeds."""
    place = destination.resolve()
    # A folder that exists may be a mount, or have permissions to keep.
    exists = place.is_dir()
    stage = (place if exists else place.parent) / f".unmiss-{secrets.token_hex(4)}"
    try:
        stage.mkdir()
        yield stage
        # A worker that was killed leaves its draft behind.
        for draft in list(stage.rglob(".*")):
            shutil.rmtree(draft) if draft.is_dir() else draft.unlink(missing_ok=True)
        if not exists:
            stage.rename(place)
        for entry in list(stage.iterdir()) if exists else ():
            entry.rename(place / entry.name)
    except OSError as error:
        raise InputError(f"Cannot write {destination}: {error.strerror or error}.") from error
    finally:
        shutil.rmtree(stage, ignore_errors=True)

"""Describe a file, make gaps in it, and compare methods on it."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from inspect import signature
from itertools import chain
from pathlib import Path
from typing import Any

from unmiss.evaluate.ampute.api import amputation
from unmiss.evaluate.ampute.mechanisms import checked_mechanism, checked_rate
from unmiss.evaluate.describe.api import Description, investigate
from unmiss.files import Document, Stream, read
from unmiss.files.formats.database.location import Destination
from unmiss.files.formats.registry import check_destination
from unmiss.files.notes import discreet
from unmiss.jobs.inputs import Request, check_distinct, rows_to_learn_from
from unmiss.progress import Progress
from unmiss.table.sampling import Sample
lazy from unmiss.evaluate.compare.api import compare
lazy from unmiss.evaluate.compare.result import Comparison

_ALWAYS_IN_SAMPLE = 10_000
_MODEST_BYTES = 150_000_000


def describe_file(request: Request, seed: int, progress: Progress) -> tuple[Description, list[str]]:
    """The description, and notes on how the file was read. A suspected code is reported, and does not stop it."""
    opened = request.open(whole=_is_modest_text(Path(request.source)))
    batches = iter([opened.frame]) if isinstance(opened, Document) else _counted(opened, progress)
    first = next(batches)
    findings = investigate(chain([first], batches), request.get_settings(opened, first.columns), seed)
    notes = discreet(opened.notes, set(findings.scan.sample.private_names))
    return Description(replace(findings, notes=tuple(notes))), notes


def _is_modest_text(path: Path) -> bool:
    """Streaming reads a file twice, and at this size saves little memory for it."""
    return path.suffix.lower() in (".csv", ".tsv", ".txt") and path.is_file() and path.stat().st_size < _MODEST_BYTES


def _counted(opened: Stream, progress: Progress) -> Iterator[Any]:
    done = 0
    for batch in opened.batches():
        progress("Counting gaps", done, opened.n_rows)
        done += batch.height
        yield batch


def ampute_file(request: Request, destination: Destination, rate: float, mechanism: str, seed: int) -> dict[str, Any]:
    """Write the file with cells emptied, and say which."""
    rate, mechanism = checked_rate(rate), checked_mechanism(mechanism)
    check_destination(destination)
    check_distinct(request.source, output=destination)
    opened = read(request.source, request.options)
    table, notes = request.detect_columns(opened, Sample(opened.frame))
    done = amputation(table, rate, mechanism, seed)
    opened.write(done.table, destination)
    return {name: value for name, value in vars(done).items() if name != "table"} | {"notes": notes}


def compare_file(request: Request, seed: int, max_rows: int, **settings: Any) -> tuple[Comparison, list[str]]:
    """The comparison, and notes on how the file was read. `settings` go to `compare`."""
    opened = request.open(whole=max_rows > _ALWAYS_IN_SAMPLE)
    sample = rows_to_learn_from(opened, seed)
    frame = sample.rows
    roles = request.get_settings(opened, frame.columns)
    notes = request.detect_columns(opened, sample)[1]
    if isinstance(opened, Stream):
        notes.append(f"Read a sample of {frame.height:,} of the file's {opened.n_rows:,} rows.")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* may be a code for a missing value")  # The notes have said so.
        columns = {
            name: value for name, value in vars(roles).items() if value and name in signature(compare).parameters
        }
        return compare(frame, random_state=seed, max_rows=max_rows, **columns, **settings), notes

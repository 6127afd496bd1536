"""Open a user's file as a table, with their word on its columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from shlex import quote
from typing import Any

from unmiss.atomic import real_path
from unmiss.errors import InputError
from unmiss.files import Document, ReadOptions, Stream, read
from unmiss.files.formats.database.location import Destination, OutputTable, get_database_kind
from unmiss.files.formats.registry import check_destination, format_of
from unmiss.files.limits import check_sheet_size
from unmiss.files.notes import discreet
from unmiss.files.streaming import read_or_stream
from unmiss.files.transposed import TransposedDocument
from unmiss.structure.ambiguities import list_limit_ambiguities
from unmiss.structure.base import DetectionOptions
from unmiss.structure.detect import detect_structures
from unmiss.structure.missing_codes import summarize_codes
from unmiss.table.code_values import SuspectedCode
from unmiss.table.sampling import Sample, get_sample_size
from unmiss.table.settings import ColumnSettings
from unmiss.table.table import Table
lazy from unmiss.files.formats.database.writer import check_output_table


@dataclass(frozen=True)
class Request:
    """A file, and what the user said about it."""

    source: str
    options: ReadOptions
    only: tuple[str, ...] = ()
    extra_settings: Mapping[str, Any] = field(default_factory=dict)  # further `Roles`
    transposed: bool = False  # The variables are in rows.
    destination: Destination = "-"  # of the filled table, which must be able to hold it

    def skips_empty_rows(self, opened: Document | Stream) -> bool:
        """Whether rows with no value are left empty: in text and sheets they are more often spacers than cases."""
        return opened.has_spacers and not self.only

    def open(self, *, whole: bool = False) -> Document | Stream:
        """The file in memory or, if it is large and need not be whole, as a stream."""
        if self.transposed:
            return TransposedDocument(self.source, self.options, annotated=True)
        opened = read(self.source, self.options) if whole else read_or_stream(self.source, self.options)
        if format_of(self.destination).kind == "workbook":
            check_sheet_size(opened.n_rows, len(opened.names) if isinstance(opened, Stream) else opened.frame.width)
        return opened

    def get_settings(self, opened: Document | Stream, names: Sequence[str]) -> ColumnSettings:
        """The user's word on the columns, and the file's own. Markers are repeated so that a saved model has them."""
        options = self.options
        markers = {
            name: [text for column, text in options.na if column in (None, name)] for name in names if options.na
        }
        declared = [name for name in opened.categorical if name not in options.numeric]
        return ColumnSettings(
            categorical=[*options.categorical, *declared] or None,
            numeric=list(options.numeric) or None,
            only=list(self.only) or None,
            exclude=list(options.exclude) or None,
            missing_values={
                name: kept
                for name, texts in markers.items()
                if (kept := [t for t in texts if t not in self.kept(name)])
            }
            or None,
            keep={name: kept for name in names if (kept := self.kept(name))} or None,
            **self.extra_settings,
        )

    def check_codes(self, codes: Sequence[SuspectedCode]) -> list[str]:
        """Stop at a code that is almost never real. The others get one note."""
        certain = [code for code in codes if not code.high]
        if not codes:
            return []
        values, phrase = summarize_codes(certain or codes)
        na, keep = (" ".join(f"--{option} {quote(str(value))}" for value in values[:8]) for option in ("na", "keep"))
        remedy = (
            f"If it is, add {na}. If it is a real value, add {keep}. Write COLUMN={values[0]} to say so of one column."
        )
        if certain:
            raise InputError(f"{phrase} and looks like a code for a missing value. {remedy}")
        return [f"{phrase} and may be a code for a missing value, so it was kept but not learned from. {remedy}"]

    def review(self, table: Table, notes: list[str]) -> None:
        """Stop at what the user must rule on, and add to the notes what they should know."""
        notes[:] = [
            *discreet(notes, set(table.private_names)),
            *self.check_codes(table.suspected_codes),
            *list_limit_ambiguities(table),
        ]

    def detect_columns(self, opened: Document | Stream, sample: Sample) -> tuple[Table, list[str]]:
        """Return the reviewed table of `sample`, with independent rows, and the notes on how the file was parsed."""
        options = DetectionOptions(self.get_settings(opened, sample.rows.columns), ["soft_limits"], tails=sample.tails)
        table, notes = detect_structures(sample.rows, options).table, list(opened.notes)
        self.review(table, notes)
        return replace(table, skips_empty_rows=self.skips_empty_rows(opened)), notes

    def with_defaults(self, **settings: Any) -> Request:
        """Return the request with those of `settings` that the user has not given."""
        return replace(self, extra_settings={**settings, **self.extra_settings})

    def with_options(self, **changes: Any) -> Request:
        return replace(self, options=replace(self.options, **changes))

    def kept(self, name: str) -> list[str]:
        return [text for column, text in self.options.keep if column in (None, name)]


def rows_to_learn_from(opened: Document | Stream, seed: int) -> Sample:
    """The whole table, or a bounded sample of a stream."""
    if isinstance(opened, Document):
        return Sample(opened.frame)
    return opened.sample(get_sample_size(len(opened.names)), seed)


def select_output_table(source: str, output: str | None, name: str) -> OutputTable:
    """Return the table `name` in the database `output`, or else in `source`, after checking that it can be created."""
    if not name:
        raise InputError("--output-table needs a table name, and it is empty.")
    if output is None and not get_database_kind(source):
        raise InputError(
            "--output-table needs a database, and the input is not one. Name an SQLite file or a postgresql:// URI "
            "with -o."
        )
    if output is not None and not get_database_kind(output) and (format_of(output).kind or "://" in output):
        raise InputError(f"With --output-table, -o must be an SQLite file or a postgresql:// URI, not {output}.")
    destination = OutputTable(source if output is None else output, name)
    check_output_table(destination)
    return destination


def check_distinct(source: str, **outputs: Destination | None) -> None:
    """Refuse outputs, by option name, that would overwrite the input or one another, or that have no folder."""
    taken = {real_path(source): "the input"}
    if len(piped := [option for option, path in outputs.items() if str(path) == "-" and option != "groups"]) > 1:
        raise InputError(f"--{piped[1]} and --{piped[0]} cannot go to the same place. Name a file for one of them.")
    for option, path in outputs.items():
        if isinstance(path, OutputTable):  # It may share the input's database, but no file may replace its own.
            taken.setdefault(real_path(path.database), f"--{option}")
            continue
        if path is None or str(path) == "-":
            continue
        if get_database_kind(path) and real_path(path) not in taken:
            check_destination(path)
        place = real_path(path)
        if place in taken:
            raise InputError(f"--{option} {path} would overwrite {taken[place]}. Give it another name.")
        if not place.parent.is_dir():
            raise InputError(f"Cannot write {path}: there is no folder {Path(path).parent}.")
        taken[place] = f"--{option}"


def check_report(source: str, report: Path | None) -> None:
    """Refuse a report that could not be written, before the work is done."""
    if report and (str(report) == "-" or report.is_dir()):
        raise InputError(f"--report needs the name of a file, such as report.html, not {str(report)!r}.")
    check_distinct(source, report=report)

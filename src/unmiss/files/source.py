"""What every format offers: its cells as stored, in chunks, and a way to store them again."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import polars as pl

from unmiss.errors import InputError, listing
from unmiss.files import limits
from unmiss.files.formats.database.location import get_database_kind
from unmiss.files.formats.registry import STANDARD, Format, format_of, module_for
from unmiss.files.muting import muted
from unmiss.files.options import ReadOptions
from unmiss.files.parsing.censored import rewritten
from unmiss.files.signatures import describe_signature
from unmiss.files.text import translate_read_errors
from unmiss.passwords import mask_password


@dataclass
class Chunk:
    """Consecutive data rows as the file stores them, one series to a column."""

    cells: list[pl.Series]
    # By position: the parser that the profiler tried and what it made of the column, to spare parsing it again.
    parsed: dict[int, tuple[Any, pl.Series]] = field(default_factory=dict, kw_only=True)

    @property
    def height(self) -> int:
        return len(self.cells[0])

    def gather_rows(self, rows: pl.Series) -> Chunk:
        """Return the chunk with these ascending `rows`, in which a null inserts a row of missing cells."""
        return Chunk([cells.gather(rows) for cells in self.cells])


@dataclass
class ChunkEdit:
    """A chunk, the cells that replace its own, and the old and new values of each changed column."""

    chunk: Chunk
    cells: list[pl.Series]
    values: dict[int, tuple[pl.Series, pl.Series]]


class Source:
    """A table in a file. String columns are profiled for what they hold; others keep their type."""

    quoted = False  # Whether cells still wear their CSV quotes.
    separator: str | None = None
    origin: Path | None = None  # Whoever cannot read this must not read what is written from it.
    weight_name: str | None = None  # the column that the file declares to be its rows' weights
    true_points = False  # Whether 1.234 is known to have a decimal point.

    def __init__(self, form: Format, names: Sequence[str], cells: Sequence[pl.Series] = ()) -> None:
        limits.check_columns(len(names))
        if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
            raise InputError(
                f"More than one column is named {listing(repeated)}. Rename them, or pass --no-header if that row "
                "is data."
            )
        self.form = form
        self.names = list(names)  # "" for a column without a name
        self.notes: list[str] = []
        self.categorical: list[str] = []
        self.strings: set[str] = set()  # Columns that the file declares to be text.
        self.literal: set[str] = set()  # Those of them whose every label is declared, and so is no marker or slip.
        self.missing_ranges: dict[int, list[tuple[float, float]]] = {}  # By position, the numbers declared missing.
        self.locked: dict[int, list[int]] = {}  # By position, the rows whose gaps `rewrite` cannot fill.
        self._cells = unnamed(cells)

    def chunks(self) -> Iterator[Chunk]:
        if self._cells:
            yield Chunk(self._cells)

    @cached_property
    def exact_dtypes(self) -> dict[int, pl.DataType]:
        """By column index, the dtype in which another format stores decimal text that a float would round."""
        return {}

    def can_rewrite(self, form: Format) -> bool:
        return form.kind == self.form.kind

    def rewrite(self, edits: Iterable[ChunkEdit], file: IO[bytes], form: Format) -> None:
        """Store the table again with other cells, keeping all else that the file holds."""
        module_for(form).write(map(self.as_frame, edits), file, form)

    def as_frame(self, edit: ChunkEdit) -> pl.DataFrame:
        return pl.DataFrame(dict(zip(self.names, edit.cells, strict=True)))


def unnamed(columns: Iterable[pl.Series]) -> list[pl.Series]:
    """Columns that are safe to work on. A series' methods look it up by name, and take ^a$ for a pattern."""
    return [values.alias("") for values in columns]


def open_source(source: str | Path, options: ReadOptions, *, whole: bool) -> Source:
    """Open a table whose rows come as one chunk if `whole`, and otherwise in bounded chunks where the format allows."""
    path = Path(source)
    form = Format("parquet", ".parquet") if str(source) != STANDARD and path.is_dir() else format_of(source)
    database_kind = None if str(source) == STANDARD else get_database_kind(source)
    if options.sheet is not None and (database_kind or form.kind != "workbook"):
        raise InputError(f"--sheet is for workbooks, and {mask_password(str(source))} is not one.")
    if database_kind:
        form = Format(database_kind, "")
        snapshot: Source = module_for(form).open_source(source, form, options, whole)
        snapshot.origin = path if database_kind == "sqlite" else None
        return snapshot
    if options.table is not None:
        # The message omits `source`, which may be a connection string in an unknown syntax, with a password.
        raise InputError("--table needs an existing SQLite file or a postgresql:// URI, and the input is neither.")
    if str(source) != STANDARD:
        with translate_read_errors(path):
            if path.stat().st_size == 0 and path.is_file():
                raise InputError(f"{path} is empty.")
    form = Format(form.kind or "text", form.suffix, form.gzipped)
    opened: Source = module_for(form).open_source(path, form, options, whole)
    opened.origin = path
    return opened


@contextmanager
def parsing(path: Path, what: str) -> Iterator[None]:
    """Turn whatever a format's library raises for a damaged file into one message."""
    try:
        with muted():
            yield
    except InputError, MemoryError:
        raise
    except UnicodeDecodeError as error:
        raise InputError(f"Cannot decode the text in {path}. Name its encoding with --encoding.") from error
    except (Exception, pl.exceptions.PanicException) as error:
        reason = str(error).strip().partition("\n")[0][:200].rstrip(".")
        hint = describe_signature(path) or " It may be cut short, damaged or wrongly named."
        raise InputError(f"Cannot read {path} as {what} ({reason}).{hint}") from error


def differences(edit: ChunkEdit) -> Iterator[tuple[int, list[int], list[Any]]]:
    """For each column with changed cells: its position, their rows, and the new cells."""
    for position, (old, new) in edit.values.items():
        rows = rewritten(old, new).arg_true()
        yield position, rows.to_list(), edit.cells[position].gather(rows).to_list()


def clock(durations: pl.Series) -> pl.Series:
    """Durations as a spreadsheet shows and reads them: 25:30:00."""
    size = pl.first().abs()
    minutes, seconds = (
        (part % 60).cast(pl.String).str.zfill(2) for part in (size.dt.total_minutes(), size.dt.total_seconds())
    )
    per_second = {"ms": 10**3, "us": 10**6, "ns": 10**9}[getattr(durations.dtype, "time_unit", "us")]
    fraction = (
        (size.to_physical() % per_second + per_second).cast(pl.String).str.replace("1", ".").str.strip_chars_end("0")
    )
    sign = pl.when(pl.first().to_physical() < 0).then(pl.lit("-")).otherwise(pl.lit(""))
    text = pl.format("{}{}:{}:{}{}", sign, size.dt.total_hours(), minutes, seconds, fraction.str.strip_suffix("."))
    return durations.to_frame().select(text).to_series().alias(durations.name)


def flat(frame: pl.DataFrame) -> pl.DataFrame:
    """The frame with the types that only Parquet and Arrow can hold turned into text."""
    return frame.with_columns(
        clock(frame[name])
        if dtype == pl.Duration
        else pl.Series(name, [None if value is None else str(value) for value in frame[name].to_list()], pl.String)
        for name, dtype in frame.schema.items()
        if dtype.is_nested() or dtype in (pl.Binary, pl.Duration, pl.Object)
    )

"""Files too large for memory, read and written a chunk at a time with the decisions of the whole file."""

from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import cast

import polars as pl

from unmiss.atomic import as_private_as
from unmiss.errors import InputError
from unmiss.files.document import Document, read
from unmiss.files.formats.arrow.partitions import find_parts
from unmiss.files.formats.arrow.source import Parquet
from unmiss.files.formats.database.location import Destination, get_database_kind
from unmiss.files.formats.registry import STANDARD, check_destination, format_of
from unmiss.files.options import ColumnFormat, ReadOptions
from unmiss.files.output import Step, write_steps
from unmiss.files.parsing.codec import Codec
from unmiss.files.parsing.infer import make_plan
from unmiss.files.parsing.labels import Labels
from unmiss.files.source import Chunk, Source, open_source
from unmiss.table.sampling import Sample, build_reservoir, choose_rows
lazy from unmiss.files.formats.database.source import TableSnapshot

LARGE_BYTES = 50_000_000
LARGE_CELLS = 8_000_000


def is_large(source: str | Path) -> bool:
    """Whether a table should be streamed: it is large, and in a format that can be.

    Parameters
    ----------
    source : str or Path

    Returns
    -------
    bool

    Examples
    --------
    >>> import pathlib, unmiss
    >>> _ = pathlib.Path("prices.csv").write_text("item;price\\n007;2,50\\n012;\\n")
    >>> unmiss.files.is_large("prices.csv")
    False
    """
    path, form = Path(source), format_of(source)
    if str(source) == STANDARD or not (path.is_file() or path.is_dir()):
        return False
    if path.is_dir() or form.kind == "parquet":
        stored = sum(file.stat().st_size for file in (path.rglob("*") if path.is_dir() else [path]) if file.is_file())
        return stored > LARGE_BYTES or (stored > 0 and Parquet(*find_parts(path)).n_cells > LARGE_CELLS)
    if form.kind not in ("text", None):
        return False
    size = path.stat().st_size
    if form.gzipped and size > 4:
        # The trailer gives the last member's size modulo 4 GiB, so it can only be too small.
        with path.open("rb") as file:
            file.seek(-4, 2)
            size = max(5 * size, int.from_bytes(file.read(), "little"))
    return size > LARGE_BYTES


class Stream:
    """A table that is read again for each use, as `stream` returns it.

    Attributes
    ----------
    names : list of str
    n_rows, notes, categorical
        As in a `Document`.

    Examples
    --------
    >>> import pathlib, unmiss
    >>> _ = pathlib.Path("prices.csv").write_text("item;price\\n007;2,50\\n012;\\n")
    >>> stream = unmiss.files.stream("prices.csv")
    >>> [batch.shape for batch in stream.batches()]
    [(2, 2)]
    """

    def __init__(self, source: Source, options: ReadOptions) -> None:
        plan = make_plan(source, options, source.chunks)
        self._source, self._codec = source, Codec(source, plan)
        # Only text that is parsed to another type has a format for fills to match.
        has_parsed_text = any(
            column.parser and not isinstance(column.parser, Labels) for column in plan.columns.values()
        )
        self._observed = not (source.quoted or has_parsed_text)
        self.notes, self.n_rows, self.categorical = plan.notes, plan.n_rows, source.categorical
        self.formula_texts = plan.formula_texts

    @property
    def names(self) -> list[str]:
        return list(self._codec.plan.names.values())

    @property
    def has_spacers(self) -> bool:
        """As in a `Document`, of the batches read so far."""
        return self._codec.saw_spacer

    def column_formats(self) -> list[ColumnFormat]:
        self._observe()
        return self._codec.column_formats()

    def _observe(self) -> None:
        if not self._observed:
            deque(self._observing(), maxlen=0)

    def _observing(self) -> Iterator[pl.DataFrame]:
        """The batches, noting how their cells look if no pass has yet. That spares writing a pass of its own."""
        for chunk, frame in self._decoded():
            if not self._observed:
                self._codec.observe(chunk, frame, self._codec.plan.columns)
            if frame.height:
                yield frame
        self._observed = True

    def _decoded(self) -> Iterator[tuple[Chunk, pl.DataFrame]]:
        n_rows = 0
        for chunk in self._source.chunks():
            n_rows += chunk.height
            yield chunk, self._codec.decode(chunk)
        if n_rows != self.n_rows:
            raise InputError("The file changed while it was being read. Try again when it is complete.")

    def batches(self) -> Iterator[pl.DataFrame]:
        """Consecutive frames, all with the same columns and types."""
        return (frame for _, frame in self._decoded() if frame.height)

    def sample(self, rows: int, seed: int = 0, run: int = 1) -> Sample:
        """A uniform sample in file order, and at most a quarter as many rows more for extremes and rare levels.

        With a `run`, the sample is of stretches of so many rows.
        """
        return build_reservoir(self._observing(), choose_rows(self.n_rows, rows, seed, run), rows).to_sample()

    def write(
        self,
        transform: Callable[[pl.DataFrame], pl.DataFrame],
        destination: Destination,
        progress: Callable[[int], object] | None = None,
    ) -> None:
        """Pass each batch through `transform` and write it. `progress` is told how many rows each batch had."""
        form, codec = check_destination(destination), self._codec

        def steps() -> Iterator[Step]:
            for chunk, frame in self._decoded():
                yield chunk, frame, transform(frame) if frame.height else frame
                if progress:
                    progress(frame.height)

        if self._source.can_rewrite(form):
            self._observe()
        with as_private_as(self._source.origin):
            write_steps(codec, steps(), destination)


def stream(source: str | Path, options: ReadOptions | None = None) -> Stream:
    """Profile a file once, to then read it in batches.

    Parameters
    ----------
    source : str or Path
    options : ReadOptions, optional

    Returns
    -------
    Stream

    Examples
    --------
    >>> import pathlib, unmiss
    >>> _ = pathlib.Path("prices.csv").write_text("item;price\\n007;2,50\\n012;\\n")
    >>> stream = unmiss.files.stream("prices.csv")
    >>> stream.n_rows
    2
    """
    if str(source) == STANDARD:
        raise InputError("Standard input cannot be streamed, because it can be read only once. Save it to a file.")
    options = options or ReadOptions()
    return Stream(open_source(source, options, whole=False), options)


def read_or_stream(source: str | Path, options: ReadOptions) -> Document | Stream:
    """Stream a large table, and read any other into memory."""
    if not get_database_kind(source):
        return stream(source, options) if is_large(source) else read(source, options)
    snapshot = cast(TableSnapshot, open_source(source, options, whole=False))
    if snapshot.byte_count > LARGE_BYTES:
        return Stream(snapshot, options)
    return Document(snapshot, options)

"""Write tables: to a file in one step, or to standard output."""

import gzip
import io
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any, cast

import polars as pl

from unmiss.atomic import replacing
from unmiss.errors import InputError
from unmiss.files.formats.database.location import Destination, OutputTable
from unmiss.files.formats.registry import STANDARD, Format, check_destination, module_for
from unmiss.files.parsing.codec import Codec
from unmiss.files.source import Chunk
lazy from unmiss.files.formats.database.writer import open_table_writer

Step = tuple[Chunk, pl.DataFrame, pl.DataFrame]  # a chunk, its frame, and the changed frame


class _Relay(io.RawIOBase):
    """Hides a file's descriptor, which polars would write to directly, and keeps the error that polars rewords."""

    def __init__(self, file: Any) -> None:
        self.file, self.name = file, getattr(file, "name", "")
        self.error: BaseException | None = None

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        try:
            self.file.write(data)
        except BaseException as error:
            self.error = error
            raise
        return memoryview(data).nbytes


def writing(destination: Destination, form: Format) -> AbstractContextManager[Any]:
    """Open what the module of `form` writes to: a binary file, or a database's `TableWriter`."""
    return open_table_writer(destination) if isinstance(destination, OutputTable) else _open_file(destination, form)


@contextmanager
def _open_file(destination: str | Path, form: Format) -> Iterator[IO[bytes]]:
    with ExitStack() as stack:
        file: Any
        if str(destination) == STANDARD:
            sys.stdout.flush()
            file = sys.stdout.buffer
        else:
            file = stack.enter_context(stack.enter_context(replacing(destination)).open("wb"))
        if form.gzipped:
            file = stack.enter_context(gzip.GzipFile("", "wb", 5, file, mtime=0))
        relay = _Relay(file)
        try:
            yield cast(IO[bytes], relay)
            file.flush()
        except Exception as error:
            cause = relay.error or error
            if isinstance(cause, UnicodeEncodeError):
                character = cause.object[cause.start]
                raise InputError(f"Cannot write {character!r} in the file's --encoding. Save it as UTF-8.") from error
            if str(destination) == STANDARD and isinstance(cause, OSError) and not isinstance(cause, BrokenPipeError):
                raise InputError(f"Cannot write to standard output: {cause.strerror or cause}.") from error
            raise cause from cause.__cause__


def write_frames(
    frames: Iterable[pl.DataFrame], destination: Destination, verbatim: Collection[str] = (), **settings: Any
) -> None:
    """Write consecutive frames as one new table. In delimited text, the `verbatim` texts are not escaped."""
    form = check_destination(destination)
    if form.kind == "text":
        settings["verbatim"] = verbatim
    with writing(destination, form) as file:
        module_for(form).write(frames, file, form, **settings)


def write_steps(codec: Codec, steps: Iterable[Step], destination: Destination, **settings: Any) -> None:
    """Write a changed table: in its file's own spelling where the format is the same, and else as a new table."""
    form = check_destination(destination)
    if codec.source.can_rewrite(form):
        with writing(destination, form) as file:
            codec.source.rewrite((codec.encode(*step) for step in steps), file, form)
    else:
        write_frames((codec.as_read(*step) for step in steps if step[0].height), destination, **settings)


def write_frame(frame: pl.DataFrame, destination: Destination) -> None:
    """Write a new table.

    Parameters
    ----------
    frame : polars.DataFrame
    destination : str or Path
        Its extension picks the format, and "-" is standard output.

    Examples
    --------
    >>> import polars as pl, unmiss
    >>> pets = pl.DataFrame({"legs": [4, 2] * 20, "pet": ["cat", "hen"] * 19 + [None, None]})
    >>> unmiss.files.write_frame(pets, "pets.xlsx")
    >>> unmiss.files.read("pets.xlsx").frame.equals(pets)
    True
    """
    write_frames([frame], destination)

"""A file read into memory, which can be written back with some cells changed."""

from collections.abc import Collection, Iterable, Iterator
from itertools import accumulate, chain, pairwise
from pathlib import Path

import numpy as np
import polars as pl

from unmiss.arrays import Array
from unmiss.atomic import as_private_as
from unmiss.errors import InputError, listing
from unmiss.files.formats.database.location import Destination
from unmiss.files.formats.delimited.source import Delimited
from unmiss.files.formats.registry import check_destination, module_for
from unmiss.files.options import ColumnFormat, ReadOptions
from unmiss.files.output import Step, write_frames, write_steps, writing
from unmiss.files.parsing.codec import Codec
from unmiss.files.parsing.infer import make_plan
from unmiss.files.source import Source, open_source, unnamed
from unmiss.files.stacking import COUNTERS, Stackable, counters


class Document:
    """A table and the way that its file spells it, as `read` returns it.

    Attributes
    ----------
    frame : polars.DataFrame
        The values, typed, with gaps as nulls.
    n_rows : int
    notes : list of str
        What was decided in reading.
    categorical : list of str
        The columns that the file itself declares categorical.

    Examples
    --------
    >>> import pathlib, unmiss
    >>> _ = pathlib.Path("prices.csv").write_text("item;price\\n007;2,50\\n012;\\n")
    >>> unmiss.files.read("prices.csv").notes
    ["The comma is the decimal mark in 'price'."]
    """

    def __init__(self, source: Source, options: ReadOptions) -> None:
        self._chunks = list(source.chunks())
        plan = make_plan(source, options, lambda: self._chunks, whole=True)
        self._codec = Codec(source, plan)
        self._frames = [self._codec.decode(chunk) for chunk in self._chunks]
        self.frame = pl.concat(self._frames)
        self.notes, self.n_rows, self.formula_texts = plan.notes, plan.n_rows, plan.formula_texts
        self.categorical = [name for name in source.categorical if name not in options.numeric]

    def column_formats(self) -> list[ColumnFormat]:
        """How each column was read, for a later file to be read alike."""
        self._observe(self._codec.plan.columns)
        return self._codec.column_formats()

    @property
    def has_spacers(self) -> bool:
        """Whether rows of a text file or sheet hold nothing at all, not even a marker."""
        return self._codec.saw_spacer

    @property
    def weight_name(self) -> str | None:
        """The column that an SPSS file declares to be its weight."""
        return self._codec.source.weight_name

    def locked(self, destination: Destination) -> dict[str, list[int]]:
        """By column, the rows whose gaps stay when the table is written there, as a workbook's formulas do."""
        source, names = self._codec.source, self._codec.plan.names
        kept = source.locked if source.can_rewrite(check_destination(destination)) else {}
        return {names[position]: rows for position, rows in kept.items() if position in names}

    def _observe(self, positions: Collection[int]) -> None:
        for chunk, frame in zip(self._chunks, self._frames, strict=True):
            self._codec.observe(chunk, frame, positions)

    def _steps(self, frame: pl.DataFrame) -> Iterator[Step]:
        starts = accumulate((chunk.height for chunk in self._chunks), initial=0)
        parts = (frame.slice(start, end - start) for start, end in pairwise(starts))
        return zip(self._chunks, self._frames, parts, strict=True)

    def write(self, frame: pl.DataFrame, destination: Destination) -> None:
        """Write the table with gaps filled or cells emptied. Other cells are written as read.

        Parameters
        ----------
        frame : polars.DataFrame
            With the same rows and columns.
        destination : str or Path
            Its extension picks the format, and "-" is standard output.

        Examples
        --------
        >>> import pathlib, unmiss
        >>> _ = pathlib.Path("prices.csv").write_text("item;price\\n007;2,50\\n012;\\n")
        >>> document = unmiss.files.read("prices.csv")
        >>> document.write(document.frame.fill_null(3.0), "filled.csv")
        >>> pathlib.Path("filled.csv").read_text().split()
        ['item;price', '007;2,50', '012;3,00']
        """
        form, codec = check_destination(destination), self._codec
        changed = codec.changed(self.frame, frame)
        if codec.source.can_rewrite(form):
            self._observe(changed)
        settings = {"original": self.frame} if form.kind == "workbook" else {}
        with as_private_as(codec.source.origin):
            write_steps(codec, self._steps(frame), destination, **settings)

    def write_extended(self, frame: pl.DataFrame, source_rows: Array, destination: Destination) -> None:
        """Write `frame`, which has added rows and a last, boolean column that marks them.

        `source_rows` has each row's index in this table, or -1. Delimited text keeps its cells as they were read, and
        any other format is written as a new table.
        """
        form, codec, marker = check_destination(destination), self._codec, frame.to_series(-1)
        self._observe(codec.plan.columns)
        first_rows = list(accumulate((chunk.height for chunk in self._chunks), initial=0))
        given_positions = np.append(np.flatnonzero(source_rows >= 0), len(frame))
        bounds = [0, *given_positions[first_rows[1:]].tolist()]
        steps, markers = [], []
        for index, (start, stop) in enumerate(pairwise(bounds)):
            rows = pl.Series(source_rows[start:stop] - first_rows[index]).set(marker[start:stop], None)
            old_frame = pl.DataFrame(
                [series.gather(rows) for series in unnamed(self._frames[index])], self.frame.columns
            )
            steps.append((self._chunks[index].gather_rows(rows), old_frame, frame[start:stop, :-1]))
            markers.append(marker[start:stop])
        with as_private_as(codec.source.origin):
            if isinstance(codec.source, Delimited) and codec.source.can_rewrite(form):
                edits = [codec.encode(*step) for step in steps]
                for edit, values in zip(edits, markers, strict=True):
                    edit.cells.append(values.cast(pl.String))
                with writing(destination, form) as file:
                    codec.source.append_column_name(marker.name).rewrite(edits, file, form)
            else:
                frames = (codec.as_read(*step).hstack([values]) for step, values in zip(steps, markers, strict=True))
                write_frames(frames, destination, self.formula_texts)

    def write_stacked(self, frames: Iterable[pl.DataFrame], destination: Destination) -> list[str]:
        """Write this table as `.imp` 0 and then each filled one, in the long form that R's mice reads.

        Returns notes on what the new file could not keep.
        """
        if taken := [name for name in COUNTERS if name in self.frame]:
            raise InputError(f"The table already has {listing(taken)}, which stacked draws need. Rename or drop it.")
        form, codec, versions = check_destination(destination), self._codec, chain([self.frame], frames)
        if isinstance(codec.source, Stackable) and codec.source.can_rewrite(form):
            (chunk,) = self._chunks
            self._observe(codec.plan.columns)
            with writing(destination, form) as file:
                edits = (codec.encode(chunk, self.frame, frame) for frame in versions)
                return codec.source.write_stacked(edits, file, form)
        plain = (pl.concat(codec.as_read(*step) for step in self._steps(frame)) for frame in versions)
        numbered = (counters(number, frame.height).hstack(frame) for number, frame in enumerate(plain))
        if form.kind in ("spss", "stata"):
            with writing(destination, form) as file:
                return list(module_for(form).write_draws(numbered, file, form))
        # R takes an empty cell among labels for a label.
        write_frames(numbered, destination, self.formula_texts, **({"gap": "NA"} if form.kind == "text" else {}))
        return []


def read(source: str | Path, options: ReadOptions | None = None) -> Document:
    """Read a file as people save it.

    Parameters
    ----------
    source : str or Path
        Its extension picks the format, and "-" is delimited text on standard input.
    options : ReadOptions, optional

    Returns
    -------
    Document

    Examples
    --------
    >>> import pathlib, unmiss
    >>> _ = pathlib.Path("prices.csv").write_text("item;price\\n007;2,50\\n012;\\n")
    >>> unmiss.files.read("prices.csv").frame.rows()
    [('007', 2.5), ('012', None)]
    """
    options = options or ReadOptions()
    return Document(open_source(source, options, whole=True), options)

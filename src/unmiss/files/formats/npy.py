"""NumPy's .npy files. NaN is a gap."""

from collections.abc import Iterable
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

from unmiss.errors import InputError, listing
from unmiss.files import limits
from unmiss.files.formats.registry import Format
from unmiss.files.options import ReadOptions
from unmiss.files.source import ChunkEdit, Source, parsing


class NumpyFile(Source):
    def __init__(self, path: Path, form: Format, options: ReadOptions, whole: bool) -> None:
        with parsing(path, "a NumPy array of numbers"):
            array = np.lib.format.open_memmap(path, mode="r")  # Never unpickles, and reads nothing yet.
        if array.ndim not in (1, 2) or array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
            raise InputError(f"{path} holds {array.dtype} of shape {array.shape}; a table of numbers is needed.")
        self.is_vector = array.ndim == 1
        table = array[:, None] if self.is_vector else array
        limits.check_cells(*table.shape)
        columns = np.array(table.T, table.dtype.newbyteorder("="), order="C")
        super().__init__(form, [""] * len(columns), [pl.Series(column) for column in columns])

    def rewrite(self, edits: Iterable[ChunkEdit], file: IO[bytes], form: Format) -> None:
        for edit in edits:
            array = _array(edit.cells)
            np.save(file, array[:, 0] if self.is_vector else array)


def _array(columns: list[pl.Series]) -> np.ndarray:
    numbers = (
        cells.cast(pl.Float64) if cells.has_nulls() and not cells.dtype.is_float() else cells for cells in columns
    )
    return np.column_stack([(cells.cast(float) if cells.dtype.is_decimal() else cells).to_numpy() for cells in numbers])


open_source = NumpyFile


def write(frames: Iterable[pl.DataFrame], file: IO[bytes], form: Format) -> None:
    frame = limits.gathered(frames)
    if others := [name for name, dtype in frame.schema.items() if not (dtype.is_numeric() or dtype == pl.Boolean)]:
        raise InputError(f"A .npy file holds only numbers, which rules out {listing(others)}. Use .csv or .parquet.")
    np.save(file, _array(frame.get_columns()))

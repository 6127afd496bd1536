"""A folder of Parquet files as one table, with hive-style subfolders such as year=2020 as columns."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from urllib.parse import unquote

import polars as pl

# Work on CSV files imports this module, and must not load pyarrow.
lazy import pyarrow as pa

from unmiss.errors import InputError
from unmiss.files.source import parsing
lazy from unmiss.files.formats.arrow.columns import conformed, united
lazy from unmiss.files.formats.arrow.storage import Storage, describe_parquet, int96_need, read_parquet

# `dataclass` evaluates its annotations, but not an alias.
type _Schema = pa.Schema
type _Storage = Storage

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Part:
    """One file of a table. `keys` has a value for each column that its subfolders name."""

    path: Path
    height: int
    stored: _Schema
    storage: _Storage
    int96_unit: str
    keys: dict[str, pl.Series]

    @property
    def unstored_keys(self) -> list[str]:
        return [name for name in self.keys if name not in self.stored.names]

    def tables(self, schema: pa.Schema, rows: int) -> Iterator[pa.Table]:
        """So many rows at a time, with the columns and types of the whole table."""
        tables = read_parquet(self.path, self.stored, self.int96_unit, rows)
        while True:
            with parsing(self.path, "Parquet"):
                if (table := next(tables, None)) is None:
                    return
                for name in self.unstored_keys:
                    table = table.append_column(name, self.keys[name].new_from_index(0, len(table)).to_arrow())
                table = conformed(table, schema)
            yield table


def find_parts(path: Path) -> tuple[list[Part], pa.Schema]:
    """The files of a folder in order, or one file, and the columns that they have between them."""
    files = _files(path) if path.is_dir() else [path]
    named = [_keys(file.parent.relative_to(path)) if path.is_dir() else {} for file in files]
    keys = {
        name: _typed(pl.Series([own.get(name) for own in named], dtype=pl.String)).alias(name)
        for name in dict.fromkeys(chain.from_iterable(named))
    }
    needs, parts = set(), []
    for file in files:
        with parsing(file, "Parquet"):
            needs.add(int96_need(file))
    unit = "ns" if needs - {None} == {"ns"} else "us"
    for number, file in enumerate(files):
        with parsing(file, "Parquet"):
            own = {name: values.slice(number, 1) for name, values in keys.items()}
            parts.append(Part(file.absolute(), *describe_parquet(file, unit), unit, own))
    with parsing(path, "Parquet"):
        schema = united([part.stored for part in parts])
    for field in pl.DataFrame({name: keys[name] for name in keys if name not in schema.names}).to_arrow().schema:
        schema = schema.append(field)
    return parts, schema


def _files(folder: Path) -> list[Path]:
    files = [
        file
        for file in chain(folder.rglob("*.parquet"), folder.rglob("*.pq"))
        if file.is_file() and not any(part.startswith((".", "_")) for part in file.relative_to(folder).parts)
    ]
    if not files:
        raise InputError(f"{folder} is a folder with no Parquet files in it. Name a file.")
    # part.2 comes before part.10.
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)))


def _keys(subfolder: Path) -> dict[str, str | None]:
    pairs = (name.split("=", 1) for name in subfolder.parts if "=" in name[1:])
    return {unquote(name): None if value == _NO_VALUE else unquote(value) for name, value in pairs}


def _typed(text: pl.Series) -> pl.Series:
    """Numbers, dates or truth values, if every name is the plain spelling of one."""
    whole, number = (text.cast(dtype, strict=False) for dtype in (pl.Int64, pl.Float64))
    readings = (whole, number, text.str.to_date("%Y-%m-%d", strict=False), text == "true")
    return next((values for values in readings if values.cast(pl.String).equals(text)), text)

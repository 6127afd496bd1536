"""Draws in the long form that R's mice reads: the table as `.imp` 0, and then each filled one."""

from collections.abc import Iterable
from typing import IO, Protocol, runtime_checkable

import polars as pl

from unmiss.files.formats.registry import Format
from unmiss.files.source import ChunkEdit

COUNTERS = (".imp", ".id")


@runtime_checkable
class Stackable(Protocol):
    """A source whose file says more of its columns than a frame can."""

    def write_stacked(self, edits: Iterable[ChunkEdit], file: IO[bytes], form: Format) -> list[str]:
        """As `rewrite`, where each edit is a version of the whole table. Returns notes on what was not kept."""


def counters(number: int, height: int) -> pl.DataFrame:
    """The columns that go before a version of the table."""
    return pl.select(pl.lit(number, pl.Int64).alias(COUNTERS[0]), pl.int_range(1, height + 1).alias(COUNTERS[1]))

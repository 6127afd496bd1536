"""Work on many short columns as one long one.

A polars call costs about 0.1 ms however little it does, which is minutes over 20,000 columns. So columns that need
the same treatment are stacked end to end, treated once, and cut apart. A tall column is a batch by itself.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import polars as pl

_BATCH_CELLS = 250_000


@dataclass(frozen=True)
class ColumnBatch:
    members: list[int]  # positions of the columns
    height: int

    def join(self, columns: Sequence[pl.Series] | dict[int, pl.Series]) -> pl.Series:
        parts = [columns[member] for member in self.members]
        return parts[0] if len(parts) == 1 else pl.concat(parts, rechunk=True)

    def split(self, joined: pl.Series) -> Iterator[tuple[int, pl.Series]]:
        return ((member, joined.slice(at * self.height, self.height)) for at, member in enumerate(self.members))

    def owners(self, rows: pl.Series | None = None) -> pl.Series:
        """The column that each of these rows of the joined series came from."""
        if rows is None:
            rows = pl.int_range(len(self.members) * self.height, dtype=pl.UInt32, eager=True)
        return pl.Series("owner", self.members, pl.UInt32).gather(rows // self.height)

    def summarize(self, frame: pl.DataFrame, **summaries: pl.Expr) -> Iterator[dict[str, Any]]:
        """One row of summaries for each column, with its position as `owner`. A taller frame brings its owners."""
        if len(self.members) == 1:
            return frame.select(owner=self.members[0], **summaries).iter_rows(named=True)
        owned = frame if "owner" in frame else frame.with_columns(self.owners())
        return owned.group_by("owner").agg(**summaries).iter_rows(named=True)


def for_batches[BatchKey: Hashable](
    keys: Iterable[tuple[int, BatchKey]], height: int, work: Callable[[BatchKey, ColumnBatch], None]
) -> None:
    """Batch the columns that have equal keys, and work on the batches side by side."""
    groups: dict[BatchKey, list[int]] = defaultdict(list)
    for position, key in keys:
        groups[key].append(position)
    size = max(1, _BATCH_CELLS // max(height, 1))
    jobs = [
        (key, ColumnBatch(members[start : start + size], height))
        for key, members in groups.items()
        for start in range(0, len(members), size)
    ]
    if sum(len(members) for members in groups.values()) * height < _BATCH_CELLS:
        for job in jobs:
            work(*job)
        return
    pool = ThreadPoolExecutor(min(pl.thread_pool_size(), 8))
    try:
        list(pool.map(lambda job: work(*job), jobs))
    finally:
        pool.shutdown(cancel_futures=True)


def replaced(series: pl.Series, rows: pl.Series, values: pl.Series | None) -> pl.Series:
    """A copy with other values, or nulls, in these rows."""
    return series.clone().scatter(rows, values) if len(rows) else series


def without(series: pl.Series, unwanted: pl.Series) -> pl.Series:
    """A copy with nulls where `unwanted` is true."""
    if not unwanted.any():
        return series
    return pl.select(pl.when(unwanted.fill_null(False).not_()).then(series)).to_series()

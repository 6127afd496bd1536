"""A streamed file and a directory of Parquet files, as partitioned tables."""

from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any, Protocol, cast

import numpy as np
lazy import pyarrow as pa

from unmiss.arrays import Array
from unmiss.errors import InputError
from unmiss.files import Document, ReadOptions, Stream
from unmiss.impute.panel_partitions import are_disjoint, is_stream_sorted, list_group_runs
from unmiss.impute.partitioned import PartitionedTable
from unmiss.jobs.inputs import Request
from unmiss.jobs.saved_formats import apply_saved_formats
from unmiss.progress import Progress
from unmiss.table.panel_spec import PanelSpec
from unmiss.table.sampling import Reservoir, Sample, build_reservoir, choose_rows, get_sample_size, merge_reservoirs
from unmiss.table.schema import Schema
from unmiss.table.table import apply_schema
lazy from unmiss.files.formats.arrow.partitions import Part
lazy from unmiss.files.formats.arrow.source import Loaded, Parquet, Partition


class FileTable(PartitionedTable, Protocol):
    def get_document(self, sample: Sample) -> Document | Stream:
        """Return the reader through which one of this table's samples was parsed."""


class StreamTable:
    partition_name = None

    def __init__(self, request: Request, stream: Stream, seed: int) -> None:
        self._request, self._stream, self._seed = request, stream, seed
        self._document: Document | None = None
        self.shape = stream.n_rows, len(stream.names)

    def sample_rows(self, run_length: int) -> Sample:
        return self._stream.sample(get_sample_size(len(self._stream.names)), self._seed, run_length)

    def read_head(self) -> Any:
        return next(self._stream.batches())

    def read_all(self) -> Sample:
        self._document = cast(Document, self._request.open(whole=True))
        return Sample(self._document.frame)

    def keeps_panel_intact(self, schema: Schema) -> bool:
        batches = (apply_schema(rows, schema) for rows in self._stream.batches())
        return is_stream_sorted(batches, cast(PanelSpec, schema.panel_spec))

    def get_document(self, sample: Sample) -> Document | Stream:
        return self._document if self._document and self._document.frame is sample.rows else self._stream


class DirectoryTable:
    """`map_tasks` runs a function on each file, in this process or on a cluster."""

    partition_name = "file"

    def __init__(
        self,
        request: Request,
        parts: list[Part],
        arrow_schema: pa.Schema,
        map_tasks: Callable[..., Iterator[Any]],
        seed: int,
        progress: Progress,
    ) -> None:
        self._request, self._parts, self._arrow_schema = request, parts, arrow_schema
        self._map_tasks, self._seed, self._progress = map_tasks, seed, progress
        self._documents: list[Document] = []
        self.shape = sum(part.height for part in parts), len(arrow_schema)

    def sample_rows(self, run_length: int) -> Sample:
        row_count, column_count = self.shape
        return self._read_rows(choose_rows(row_count, get_sample_size(column_count), self._seed, run_length))

    def read_head(self) -> Any:
        first_part = next(part for part in self._parts if part.height)
        return next(Stream(Partition(first_part, self._arrow_schema), self._request.options).batches())

    def read_all(self) -> Sample:
        return self._read_rows(np.arange(self.shape[0]))

    def keeps_panel_intact(self, schema: Schema) -> bool:
        options = apply_saved_formats(schema, self._request).options
        parts = [part for part in self._parts if part.height]
        return are_disjoint(self._map_tasks(_list_groups, zip(parts), self._arrow_schema, options, schema))

    def get_document(self, sample: Sample) -> Document:
        return next(document for document in self._documents if document.frame is sample.rows)

    def _read_rows(self, row_indices: Array) -> Sample:
        """Only these rows, and those that augment them, travel from the workers."""
        offsets = accumulate((part.height for part in self._parts), initial=0)
        tasks = [
            (part, row_indices[slice(*np.searchsorted(row_indices, (start, stop)))] - start)
            for part, (start, stop) in zip(self._parts, pairwise(offsets), strict=True)
            if part.height
        ]
        reservoirs = self._map_tasks(_sample_part, tasks, self._arrow_schema, len(row_indices))
        sample = merge_reservoirs(self._report_progress(reservoirs, len(tasks))).to_sample()
        document = Document(Loaded(sample.rows, Parquet(self._parts, self._arrow_schema)), self._request.options)
        self._documents.append(document)
        return sample._replace(rows=document.frame)

    def _report_progress(self, reservoirs: Iterable[Reservoir], total: int) -> Iterator[Reservoir]:
        for count, reservoir in enumerate(reservoirs, 1):
            self._progress("Sampling files", count, total)
            yield reservoir


def check_visible(path: Path) -> None:
    if not path.exists():
        raise InputError(f"A worker cannot see {path}. Both folders must be at the same path on every machine.")


def _sample_part(part: Part, row_indices: Array, arrow_schema: pa.Schema, size: int) -> Reservoir:
    check_visible(part.path)
    return build_reservoir(Parquet([part], arrow_schema).frames(), row_indices, size)


def _list_groups(part: Part, arrow_schema: pa.Schema, options: ReadOptions, schema: Schema) -> set[Any]:
    batches = Stream(Partition(part, arrow_schema), options).batches()
    return {key for rows in batches for key in list_group_runs(apply_schema(rows, schema))}

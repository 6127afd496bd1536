"""A bounded sample of a table that arrives in batches: uniform rows, augmented with extremes and rare levels."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from unmiss.arrays import Array
from unmiss.table.frames.base import Frame
from unmiss.table.frames.dispatch import wrap_frame
from unmiss.table.tails import Tails

SAMPLE_ROWS = 100_000  # The maximum size of a sample.
_MIN_SAMPLE_ROWS = 10_000
_TARGET_SAMPLE_CELLS = 4_000_000
_MAX_LEVEL_COUNT = 1_000  # A column with more distinct values is not searched for rare levels.
_LEVEL_PROBE_ROWS = 4 * _MAX_LEVEL_COUNT  # Tested first, to reject most columns cheaply.
_ROWS_PER_LEVEL = 3
# The cap on the rows that augment a sample is the larger of these two.
_EXTRA_ROW_FRACTION = 0.25  # of the sample size
_MIN_EXTRA_ROW_CAP = 100  # rows


def get_sample_size(column_count: int) -> int:
    """Return the number of rows of a large table to fit on."""
    row_count = _TARGET_SAMPLE_CELLS // max(column_count, 1)
    return min(SAMPLE_ROWS, max(_MIN_SAMPLE_ROWS, row_count))


class Sample(NamedTuple):
    """The `rows` to fit on and, unless they are the whole table, the `tails` of its columns by index."""

    rows: Any
    tails: dict[int, Tails] | None = None


@dataclass(frozen=True)
class Reservoir:
    """The candidate rows for a sample.

    Attributes
    ----------
    rows
        A frame of the candidates, in the table's order.
    priorities
        One per row. The rows with the `size` lowest finite priorities are the uniform sample.
    size
        The size of the uniform sample.
    is_augmented
        Whether rows with extreme values and rare levels are retained too.
    tails
        The tails of all processed rows by column index, if `is_augmented`.
    n_rows
        The number of processed rows, including discarded ones.
    """

    rows: Any
    priorities: Array
    size: int
    is_augmented: bool = True
    tails: dict[int, Tails] = field(default_factory=dict)
    n_rows: int = 0

    @classmethod
    def from_rows(cls, rows: Any, priorities: Array, size: int) -> Reservoir:
        """Return the pruned, augmented reservoir of one batch."""
        return cls(rows, priorities, size, tails=_compute_tails(wrap_frame(rows)), n_rows=len(rows)).prune()

    def prune(self) -> Reservoir:
        """Discard the rows that cannot be in the sample, whatever later batches contain."""
        selected_mask = self._compute_uniform_mask()
        if selected_mask.all():
            return self
        frame = wrap_frame(self.rows)
        if self.is_augmented:
            selected_mask[_find_extreme_and_rare_rows(frame, np.zeros_like(selected_mask))] = True
        # `concat` copies the rows, which releases the buffers of the batch.
        rows = wrap_frame(frame.take(np.flatnonzero(selected_mask))).concat([])
        return replace(self, rows=rows, priorities=self.priorities[selected_mask])

    def to_sample(self) -> Sample:
        """Return the uniform sample, with a capped number of extra rows for the extremes and levels that it lacks."""
        selected_mask = self._compute_uniform_mask()
        if selected_mask.all():
            has_discarded_rows = self.n_rows > len(self.priorities)
            return Sample(self.rows, self.tails if has_discarded_rows else None)
        frame = wrap_frame(self.rows)
        candidate_rows = _find_extreme_and_rare_rows(frame, selected_mask)
        extra_rows = candidate_rows[~selected_mask[candidate_rows]]
        max_extra_rows = max(int(_EXTRA_ROW_FRACTION * self.size), _MIN_EXTRA_ROW_CAP)
        selected_mask[extra_rows[:max_extra_rows]] = True
        return Sample(frame.take(np.flatnonzero(selected_mask)), self.tails)

    def _compute_uniform_mask(self) -> Array:
        uniform_mask = np.isfinite(self.priorities)
        if uniform_mask.sum() > self.size:
            uniform_mask[np.argpartition(self.priorities, self.size)[self.size :]] = False
        return uniform_mask


def merge_reservoirs(reservoirs: Iterable[Reservoir]) -> Reservoir:
    """Merge consecutive `reservoirs`. They are pruned incrementally, so memory does not grow with their number."""
    pending: list[Reservoir] = []
    for reservoir in reservoirs:
        pending.append(reservoir)
        new_row_count = sum(len(unmerged.priorities) for unmerged in pending[1:])
        if new_row_count > max(len(pending[0].priorities), reservoir.size):
            pending = [_concatenate_and_prune(pending)]
    return _concatenate_and_prune(pending)


def _concatenate_and_prune(reservoirs: list[Reservoir]) -> Reservoir:
    priorities = np.concatenate([reservoir.priorities for reservoir in reservoirs])
    first, *others = reservoirs
    rows = first.rows
    if others:
        rows = wrap_frame(rows).concat([other.rows for other in others])
    tails = reduce(_merge_tails, (reservoir.tails for reservoir in reservoirs))
    row_count = sum(reservoir.n_rows for reservoir in reservoirs)
    return replace(first, rows=rows, priorities=priorities, tails=tails, n_rows=row_count).prune()


def _compute_tails(frame: Frame) -> dict[int, Tails]:
    return {index: tails for index in range(len(frame.names)) if (tails := Tails.from_cells(frame.get_cells(index)))}


def _merge_tails(first: dict[int, Tails], second: dict[int, Tails]) -> dict[int, Tails]:
    return first | {index: first[index] + tails if index in first else tails for index, tails in second.items()}


def choose_rows(n_rows: int, size: int, seed: int, run_length: int = 1) -> Array:
    """Return the sorted indices of a uniform sample of `size` rows, drawn in runs of `run_length` consecutive rows."""
    run_count = -(-n_rows // run_length)
    sampled_run_count = min(-(-size // run_length), run_count)
    run_indices = np.sort(np.random.default_rng(seed).choice(run_count, sampled_run_count, replace=False))
    row_indices = (run_indices[:, None] * run_length + np.arange(run_length)).ravel()
    return row_indices[row_indices < n_rows]


def build_reservoir(batches: Iterable[Any], row_indices: Array, size: int) -> Reservoir:
    """Collect the rows at the sorted `row_indices` of consecutive `batches`, and the candidates to augment them."""

    def generate_reservoirs() -> Iterator[Reservoir]:
        offset = 0
        for batch in batches:
            start, stop = np.searchsorted(row_indices, (offset, offset + len(batch)))
            priorities = np.full(len(batch), np.inf)
            priorities[row_indices[start:stop] - offset] = 0
            yield Reservoir.from_rows(batch, priorities, size)
            offset += len(batch)

    return merge_reservoirs(generate_reservoirs())


class UniformSample:
    """A uniform sample of `size` rows from a stream of batches of unknown length."""

    def __init__(self, size: int, seed: int) -> None:
        self._size = size
        self._rng = np.random.default_rng(seed)
        self._reservoirs: list[Reservoir] = []  # Empty until the first batch, and then of length 1.

    def add(self, rows: Any) -> None:
        batch = Reservoir(rows, self._rng.random(len(rows)), self._size, is_augmented=False)
        self._reservoirs = [merge_reservoirs([*self._reservoirs, batch.prune()])]

    @property
    def rows(self) -> Any:
        return self._reservoirs[0].rows


def _find_extreme_and_rare_rows(frame: Frame, sampled_mask: Array) -> Array:
    """Return the rows of each column's extremes, followed by the first rows of each level absent from the sample."""
    extreme_rows = [np.zeros(0, np.intp)]
    rare_level_rows = []
    for column_index in range(len(frame.names)):
        cells = frame.get_cells(column_index)
        observed_rows = np.flatnonzero(~cells.missing_mask)
        if cells.storage == "other" or not len(observed_rows):
            continue
        values = cells.values[observed_rows]
        if cells.storage != "label":
            extreme_rows.append(observed_rows[[values.argmin(), values.argmax()]])
        if _is_discrete(values):
            is_unsampled_level = ~np.isin(values, values[sampled_mask[observed_rows]])
            first_occurrences = _find_first_occurrences(values[is_unsampled_level])
            rare_level_rows.append(observed_rows[is_unsampled_level][first_occurrences])
    row_indices = np.concatenate([*extreme_rows, *rare_level_rows])
    _, unique_indices = np.unique(row_indices, return_index=True)
    return row_indices[np.sort(unique_indices)]


def _is_discrete(values: Array) -> bool:
    """Return whether `values` are levels. Integral floats qualify: pandas stores integers with NaN as floats."""
    if values.dtype.kind in "mM":
        return False
    probe = values[:_LEVEL_PROBE_ROWS]
    if values.dtype.kind == "f" and (probe != np.rint(probe)).any():
        return False
    return len(np.unique(probe)) <= _MAX_LEVEL_COUNT and len(np.unique(values)) <= _MAX_LEVEL_COUNT


def _find_first_occurrences(values: Array) -> Array:
    """Return the sorted indices of the first `_ROWS_PER_LEVEL` occurrences of each distinct value."""
    order = np.argsort(values, kind="stable")
    sorted_values = values[order]
    selected_mask = np.ones(len(order), bool)
    selected_mask[_ROWS_PER_LEVEL:] = sorted_values[_ROWS_PER_LEVEL:] != sorted_values[:-_ROWS_PER_LEVEL]
    return np.sort(order[selected_mask])

"""Check that a partitioned table keeps each row near its group and its neighbours in time, and read it with them."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from unmiss.table.cells import to_key
from unmiss.table.frames.dispatch import wrap_frame
from unmiss.table.panel_spec import PanelSpec
from unmiss.table.table import Table

MARGIN_ROW_COUNT = 20_000  # on each side of a batch, which are read with it
_MAX_INTERLEAVED_GROUP_COUNT = 200


def list_group_runs(table: Table) -> list[Any]:
    """Return the key of each run of consecutive rows of one group. Rows without a key are skipped."""
    panel_spec = table.schema.panel_spec or PanelSpec([], [], [])
    columns = [cells.to_labels() for cells in table.get_panel_cells(panel_spec)[: len(panel_spec.group_indices)]]
    if not columns:
        return [()] if table.frame.n_rows else []
    has_key = ~np.any([cells.missing_mask for cells in columns], axis=0)
    codes = np.array([cells.values for cells in columns])[:, has_key]
    run_codes = codes[:, np.diff(codes, prepend=-1).any(axis=0)].T
    return [tuple(to_key(cells.labels[code]) for cells, code in zip(columns, run, strict=True)) for run in run_codes]


def are_disjoint(key_sets: Iterable[set[Any]]) -> bool:
    """Return whether no group's key is in two partitions."""
    earlier_keys: set[Any] = set()
    for keys in key_sets:
        if not earlier_keys.isdisjoint(keys):
            return False
        earlier_keys |= keys
    return True


def is_stream_sorted(batches: Iterable[Table], panel_spec: PanelSpec) -> bool:
    """Return whether each row's neighbours lie within the margin: rows are by group or, in few groups, by time."""
    key_hashes: set[int] = set()
    last_key, last_time = None, np.zeros(0)
    is_grouped, run_length, max_run_length = True, 0, 0
    time_signs: set[float] = set()
    within_group_signs: set[float] = set()
    for table in batches:
        keys = list_group_runs(table)
        continues_group = bool(keys) and keys[0] == last_key
        new_hashes = [hash(key) for key in (keys[1:] if continues_group else keys)]
        is_grouped &= key_hashes.isdisjoint(new_hashes) and len(set(new_hashes)) == len(new_hashes)
        key_hashes.update(new_hashes)

        cells = table.get_panel_cells(panel_spec)
        groups, times = replace(panel_spec, uses_row_order=False).compute_keys(cells, table.frame.n_rows)
        signs = np.nan_to_num(np.sign(np.diff(times, prepend=last_time if len(last_time) else times[:1])))
        is_same_group = np.append(continues_group, np.diff(groups) == 0)
        time_signs.update(np.unique(signs))
        within_group_signs.update(np.unique(signs[is_same_group]))

        run_lengths = np.diff([-run_length, *np.flatnonzero(~is_same_group), len(is_same_group)])
        run_length, max_run_length = run_lengths[-1], max(max_run_length, run_lengths.max())
        last_key, last_time = (keys[-1] if keys else last_key), times[-1:]
        is_sorted_by_time = bool(panel_spec.time_indices) and not {-1, 1} <= time_signs
        if not is_grouped and not (is_sorted_by_time and len(key_hashes) <= _MAX_INTERLEAVED_GROUP_COUNT):
            return False
    return not is_grouped or max_run_length <= MARGIN_ROW_COUNT or not {-1, 1} <= within_group_signs


def add_margins(batches: Iterator[Any]) -> Iterator[tuple[Any, slice]]:
    """Yield each batch with a margin of the rows on either side, and the slice that the batch occupies in them."""
    preceding: list[Any] = []
    queue: deque[Any] = deque()
    while True:
        while not queue or sum(map(len, queue)) < len(queue[0]) + MARGIN_ROW_COUNT:
            if (batch := next(batches, None)) is None:
                break
            queue.append(batch)
        if not queue:
            return
        first, *others = [*preceding, *queue]
        rows = wrap_frame(first).concat(others) if others else first
        start = sum(map(len, preceding))
        stop = start + len(queue.popleft())
        yield rows[: stop + MARGIN_ROW_COUNT], slice(start, stop)
        preceding = [rows[max(stop - MARGIN_ROW_COUNT, 0) : stop]]

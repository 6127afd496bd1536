"""The target as classes. A numeric one is sliced at its quantiles, and a survival time is kept beside its events."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.errors import InputError, listing, unknown
from unmiss.screen.stats.binning import MOST_PLAIN_LEVELS, bin_count
from unmiss.structure.column_types import infer_kind, infer_numeric_kind
from unmiss.structure.value_labels import find_event_levels, select_reference_label
from unmiss.table.cells import Cells, to_key
from unmiss.table.frames.base import Frame
from unmiss.table.frames.dispatch import is_instance, wrap_frame
from unmiss.table.kinds import MAX_DISCRETE_VALUE_COUNT, NUMERIC_KINDS

# Up to here ranks cannot reach the p-values that thousands of columns call for, and values are taken as they are.
MOST_SMALL = 30

_LEAST_ROWS = 4
_LEAST_EVENTS = 2


@dataclass(frozen=True)
class Target:
    """Effects are measured from the class numbered `reference`. `order` holds the numbers of a target that has them.

    The classes of a survival time are "event" and, if there are any, "censored". `trend` marks a number with too few
    rows to compare its slices.
    """

    name: str | None
    classes: Array
    labels: list[str]
    notes: list[str]
    reference: int = 0
    order: Array | None = None
    times: Array | None = None
    trend: bool = False

    @property
    def sizes(self) -> Array:
        return np.bincount(self.classes)

    @property
    def sliced(self) -> bool:
        return self.order is not None and self.times is None

    @property
    def compared(self) -> list[int]:
        return [r for r in range(len(self.labels)) if r != self.reference]

    @property
    def events(self) -> Array:
        return (self.classes == 0).astype(float)


def read_target(y: Any, shape: tuple[int, int], slices: int | None, reference: Any = None) -> Target:
    """Number the classes of a list, array, series or one-column table. Two columns are a time and an event."""
    if y is None:
        raise InputError("Screening requires y to be passed, but the target y is None. Call fit(X, y).")
    columns = _columns(y)
    for name, cells in columns:
        _check(name, cells, *shape)
    if len(columns) == 1:
        return _classes(*columns[0], slices, reference)
    if slices is not None or reference is not None:
        raise InputError("A survival time has no classes, so it takes neither slices nor a reference.")
    return _survival(columns)


def _called(name: str | None) -> str:
    return "The target" + (f" {name!r}" if name else "")


def _check(name: str | None, cells: Cells, n_rows: int, n_columns: int) -> None:
    called = _called(name)
    if cells.storage == "other":
        raise InputError("The target must hold labels or numbers, not lists or other structures.")
    if len(cells.missing_mask) != n_rows:
        turn = " If the samples are its columns, transpose it." * (
            0 <= n_columns - len(cells.missing_mask) < n_columns / 2
        )
        raise InputError(f"{called} has {len(cells.missing_mask):,} values, but the table has {n_rows:,} rows.{turn}")
    if n_rows < _LEAST_ROWS:
        raise InputError(f"The table has {n_rows} sample(s), and screening needs at least {_LEAST_ROWS} rows.")
    if cells.missing_mask.any():
        gaps = np.flatnonzero(cells.missing_mask)
        raise InputError(
            f"{called} is missing in {len(gaps):,} of {n_rows:,} rows (the first is row {gaps[0] + 1:,}, counting "
            "from 1). Screening needs it in every row: drop those rows first. Do not fill a target."
        )


def _survival(columns: list[tuple[str | None, Cells]]) -> Target:
    statuses = [_statuses(cells) for _, cells in columns]
    if statuses[0] is not None and statuses[1] is None:  # scikit-survival puts the event first.
        columns, statuses = columns[::-1], statuses[::-1]
    (name, cells), (status_name, status), events = *columns, statuses[1]
    if events is None:
        called = repr(status_name) if status_name else "the second"
        raise InputError(
            f"A target of two columns is a survival time and its event, but {called} holds "
            f"{listing(status.to_labels().get_used_labels(), most=4)}. Write 1 where the event happened, and "
            "0 where the time is censored."
        )
    measures = cells.to_numeric()
    if measures is None or measures.values.dtype.kind == "M" or np.isin(measures.values, (0, 1)).all():
        raise InputError(f"{_called(name)} must hold the time to the event or to censoring, as numbers or durations.")
    times = measures.values.astype(float)
    if (times < 0).any():
        raise InputError(f"{_called(name)} is a survival time, but row {np.argmax(times < 0) + 1:,} is negative.")
    if events.sum() < _LEAST_EVENTS or np.ptp(times) == 0:
        raise InputError(
            f"{_called(name)} has {events.sum()} event(s) and {len(np.unique(times))} distinct time(s). Screening "
            "needs two or more of each."
        )
    return Target(name, 1 - events, ["event", "censored"][: 2 - events.min()], [], order=times, times=times)


def _statuses(cells: Cells) -> Array | None:
    """1 for an event and 0 for a censored time, if that is what the cells hold."""
    labelled = cells.to_labels()
    event_levels = find_event_levels(labelled.get_used_labels())
    if event_levels is None:
        return None
    return np.array([label in event_levels for label in labelled.labels], np.int64)[labelled.values]


def _classes(name: str | None, cells: Cells, slices: int | None, reference: Any) -> Target:
    called, n_rows, order = _called(name), len(cells.missing_mask), None
    measured = slices is not None or infer_kind(None, cells, must_fill=True) in NUMERIC_KINDS
    measures = cells.to_numeric() if measured else None
    if slices is not None and measures is None:
        raise InputError(f"{called} holds labels, which cannot be cut into slices. Leave that setting out.")
    if measures is not None and (slices is not None or _is_continuous(measures)):
        classes, labels = _sliced(measures.values, slices or bin_count(n_rows))
        order, first = measures.values, 0
        notes = [f"{called} is numeric, so it was sliced into {len(labels)} quantile classes: {'; '.join(labels)}."]
    else:
        labelled = cells.to_labels()
        used, classes = np.unique(labelled.values, return_inverse=True)
        labels, notes = [str(labelled.labels[i]) for i in used], []
        # Chosen by name, so that the sign of an effect does not depend on the order of the rows.
        baseline = select_reference_label(labels)
        first = labels.index(baseline) if cells.storage == "label" and not cells.is_ordered else 0
    if len(labels) < 2:
        raise InputError(f"{called} has only one class, {labels[0]!r}. Screening needs rows of two or more classes.")
    if len(labels) > max(n_rows / 2, 2):
        raise InputError(
            f"{called} has {len(labels):,} classes in {n_rows:,} rows ({listing(labels, most=3)}), too few rows to "
            "a class. Choose another target, or merge its classes."
        )
    if lone := [label for label, size in zip(labels, np.bincount(classes), strict=True) if size == 1]:
        notes.append(f"{called} has just one row of {listing(lone)}. Check that this is not a misspelt class.")
    if reference is not None:
        if order is not None:
            raise InputError(f"{called} is numeric, so effects run from its lowest values and it takes no reference.")
        if str(to_key(reference)) not in labels:
            raise unknown("reference class", reference, labels)
        first = labels.index(str(to_key(reference)))
    trend = order is not None and slices is None and n_rows <= MOST_SMALL
    return Target(name, classes.astype(np.int64), labels, notes, first, order, trend=trend)


def _columns(y: Any) -> list[tuple[str | None, Cells]]:
    """The name and cells of each column of the target."""
    if is_instance(y, "pandas", "Series") or is_instance(y, "polars", "Series"):
        name = getattr(y, "name", None)
        return [(str(name) if name not in (None, "") else None, wrap_frame(y.to_frame()).get_cells(0))]
    if is_instance(y, "pandas", "Categorical"):
        return [(None, Cells("label", y.codes, y.codes < 0, y.categories.tolist(), True, y.ordered))]
    if isinstance(y, np.ndarray) and y.ndim == 1 and len(y.dtype.names or ()) == 2:
        return [(name, Cells.from_array(y[name])) for name in y.dtype.names or ()]
    if not hasattr(y, "columns"):
        values = np.array(y, object) if isinstance(y, list | tuple) else np.asanyarray(y)
        y = values[:, None] if values.ndim == 1 else values
    if len(y.shape) != 2 or y.shape[1] not in (1, 2):
        raise InputError(
            f"The target must be one column with a value for each row, or two for a survival time and its event, not "
            f"of shape {y.shape}."
        )
    frame: Frame = wrap_frame(y)
    return [(str(name) if frame.has_names else None, frame.get_cells(j)) for j, name in enumerate(frame.names)]


def _is_continuous(measures: Cells) -> bool:
    count = len(np.unique(measures.values))
    most = MAX_DISCRETE_VALUE_COUNT if infer_numeric_kind(measures) == "whole" else MOST_PLAIN_LEVELS
    return count > max(2, min(most, len(measures.values) / 2))


def _sliced(values: Array, slices: int) -> tuple[Array, list[str]]:
    """Classes of nearly equal size, with equal values in one class."""
    distinct, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    places = (2 * np.cumsum(counts) - counts) * slices // (2 * len(values))
    _, firsts, classes = np.unique(places, return_index=True, return_inverse=True)
    ends = list(zip(distinct[firsts], distinct[np.append(firsts[1:], len(distinct)) - 1], strict=True))
    labels = [f"{low:.6g} to {high:.6g}" for low, high in ends] if values.dtype.kind == "f" else []
    if len(set(labels)) < len(ends):
        labels = [f"{low} to {high}" for low, high in ends]
    return classes[inverse], labels

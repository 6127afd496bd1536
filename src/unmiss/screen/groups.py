"""Which columns are screened together."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.errors import InputError, listing, unknown
from unmiss.streams import is_instance
from unmiss.table.cells import Cells, to_key
from unmiss.table.frames.base import Frame

_FORMS = "Give a label for each column, a dict from columns to labels, or a dict from labels to lists of columns."


@dataclass(frozen=True)
class Groups:
    """Group g holds the positions `columns[starts[g]:starts[g + 1]]`. Groups may overlap.

    `unmeasured` names, by group, the members that the table lacks. `lost` labels the groups left with none.
    """

    labels: list[Any]
    starts: Array
    columns: Array
    unmeasured: dict[int, list[Any]] = field(default_factory=dict)
    lost: list[Any] = field(default_factory=list)

    @property
    def sizes(self) -> Array:
        return np.diff(self.starts)

    @property
    def owners(self) -> Array:
        """The group of each entry in `columns`."""
        return np.repeat(np.arange(len(self.labels)), self.sizes)

    def members(self, group: int) -> Array:
        return self.columns[self.starts[group] : self.starts[group + 1]]

    def total(self, by_column: Array) -> Array:
        """Sum a figure over each group's members."""
        return np.bincount(self.owners, by_column[self.columns], len(self.labels))

    def only(self, wanted: Array) -> Groups:
        """The same groups, perhaps now empty, with just the columns that a mask marks."""
        starts = np.concatenate([[0], np.cumsum(self.total(wanted))]).astype(np.int64)
        return Groups(self.labels, starts, self.columns[wanted[self.columns]])

    def notes(self) -> list[str]:
        notes = []
        if names := dict.fromkeys(name for own in self.unmeasured.values() for name in own):
            notes.append(f"Members that the table lacks were left out of their groups: {listing(names, most=4)}.")
        if self.lost:
            notes.append(f"Groups with no member in the table were left out: {listing(self.lost, most=4)}.")
        return notes

    @classmethod
    def singles(cls, names: list[Any], positions: Array) -> Groups:
        return cls([names[j] for j in positions.tolist()], np.arange(len(positions) + 1), positions)


def read_groups(given: Any, frame: Frame, positions: Array) -> Groups:
    """Group the columns at these positions, in order of first appearance. One in no group stands alone."""
    if given is None:
        return Groups.singles(frame.names, positions)
    labels, columns, lacking = _memberships(given, frame)
    assigned = Cells.from_objects([*labels, *lacking], np.zeros(len(labels) + len(lacking), bool))
    if assigned.storage == "other":
        raise InputError(f"A group's label must be a name or a number. {_FORMS}")
    width, count = len(frame.names), len(assigned.labels)
    listed = ~assigned.missing_mask[: len(labels)] & np.isin(columns, positions)
    codes, columns = assigned.values[: len(labels)][listed], columns[listed]
    alone = np.setdiff1d(positions, columns)
    codes, columns = np.divmod(np.unique(np.append(codes * width + columns, (count + alone) * width + alone)), width)
    used, firsts, sizes = np.unique(codes, return_index=True, return_counts=True)
    order = np.argsort(columns[firsts], kind="stable")
    names = [assigned.labels[code] if code < count else frame.names[code - count] for code in used[order].tolist()]
    places = {name: place for place, name in enumerate(names) if used[order[place]] < count}
    return Groups(
        names,
        np.concatenate([[0], np.cumsum(sizes[order])]),
        columns[np.argsort(np.repeat(columns[firsts], sizes), kind="stable")],
        {places[label]: own for label, own in lacking.items() if label in places},
        [to_key(label) for label in lacking if label not in places],
    )


def _memberships(given: Any, frame: Frame) -> tuple[list[Any], Array, dict[Any, list[Any]]]:
    """A label and a position for each member that the table has; and by label, the names of those that it lacks."""
    by_name = is_instance(given, "pandas", "Series") and frame.has_names and given.index.dtype.kind not in "iu"
    if isinstance(given, Mapping) or by_name:
        return _assigned(given.items(), frame)
    if not _is_several(given) or isinstance(given, set | frozenset):
        raise InputError(f"groups cannot be {given!r}. {_FORMS}")
    labels = given.tolist() if isinstance(given, np.ndarray) else list(given)
    if labels and all(isinstance(label, list | range | np.ndarray) for label in labels):
        return _assigned(enumerate(labels), frame)
    if len(labels) != len(frame.names):
        raise InputError(f"groups has {len(labels):,} labels, but the table has {len(frame.names):,} columns. {_FORMS}")
    return [label.as_py() if hasattr(label, "as_py") else label for label in labels], np.arange(len(labels)), {}


def _assigned(items: Iterable[tuple[Any, Any]], frame: Frame) -> tuple[list[Any], Array, dict[Any, list[Any]]]:
    labels, columns = [], []
    lacking: dict[Any, dict[Any, None]] = {}
    for left, right in items:
        label, names = (left, right) if _is_several(right) else (right, [left])
        for name in map(to_key, names):
            if name in frame.column_indices:
                labels.append(label)
                columns.append(frame.column_indices[name])
            else:
                lacking.setdefault(label, {})[name] = None
    if lacking and not columns:
        label, names = next(iter(lacking.items()))
        raise InputError(
            f"Group {to_key(label)!r} names a column that the table lacks, and no group names one that it has. Check "
            f"that both use the same kind of identifier. {unknown('column', next(iter(names)), frame.names)}"
        )
    return labels, np.array(columns, np.int64), {label: list(names) for label, names in lacking.items()}


def _is_several(item: Any) -> bool:
    return isinstance(item, Iterable) and not isinstance(item, str | bytes)

"""A table as one-byte levels and means. Numbers are read in bulk, and a Dask array a block of columns at a time."""

from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from unmiss.arrays import Array
from unmiss.cluster import map_tasks
from unmiss.parallel import blocks, parallel_map
from unmiss.screen.result import Flag
from unmiss.screen.stats.binning import Levelled, level_numbers
from unmiss.screen.stats.contingency import GAP
from unmiss.screen.stats.measures import Measures
from unmiss.structure.column_types import infer_kind
from unmiss.structure.missing_codes import find_suspected_codes
from unmiss.structure.na_detection import mask_na_values
from unmiss.table.cells import Cells
from unmiss.table.code_values import SuspectedCode, has_code_form, match_values
from unmiss.table.column import require_numeric
from unmiss.table.frames.base import Frame
from unmiss.table.frames.dispatch import wrap_frame
from unmiss.table.kinds import LABEL_KINDS, MAX_DISCRETE_VALUE_COUNT
from unmiss.table.settings import ResolvedSettings
from unmiss.table.tails import Tails

_CELLS_AT_ONCE = 2**18
_MOST_IDENTIFIERS = 10
_MOST_WORDS = 3
# Among this many columns of counts, some end in a stray 9 or 99 by chance. So few cells could not sway a test anyway.
_WIDE, _CHANCE_CODE, _CHANCE_CELLS = 1000, 1000, 3


class Summaries(NamedTuple):
    """Numbers are summed up by class, and kept as well if `with_values`. `width` is that of the whole table."""

    classes: Array
    with_values: bool
    width: int


@dataclass
class Discretized:
    """The columns' levels, with what reading them showed. Columns are known by position."""

    table: Levelled
    measures: Measures
    summaries: Summaries
    flags: dict[int, Flag] = field(default_factory=dict)
    numbered: list[int] = field(default_factory=list)  # Columns that number the rows, in any order.
    pooled: list[int] = field(default_factory=list)
    codes: list[SuspectedCode] = field(default_factory=list)
    dated: list[int] = field(default_factory=list)  # Their values are places in an order.
    words: dict[int, list[str]] = field(default_factory=dict)  # Text among measures, which counts as gaps.

    @classmethod
    def blank(cls, n_columns: int, summaries: Summaries) -> Discretized:
        n_rows = len(summaries.classes)
        measures = Measures.blank(n_columns, summaries.classes.max() + 1, n_rows * summaries.with_values)
        return cls(Levelled.blank(n_columns, n_rows), measures, summaries)

    def add(self, offset: int, part: Discretized) -> None:
        self.table.put(offset + np.arange(len(part.table.levels)), part.table)
        self.measures.put(offset + np.arange(len(part.table.levels)), part.measures)
        self.dated += [offset + position for position in part.dated]
        self.flags |= {offset + position: flag for position, flag in part.flags.items()}
        self.words |= {offset + position: words for position, words in part.words.items()}
        self.numbered += [offset + position for position in part.numbered]
        self.pooled += [offset + position for position in part.pooled]
        self.codes += [replace(code, column=offset + code.column) for code in part.codes]

    def unusable(self) -> dict[int, Flag]:
        # A table has few identifiers. Where many columns number the rows, they are ranks.
        most = min(_MOST_IDENTIFIERS, max(1, len(self.table.levels) // 2))
        return self.flags | dict.fromkeys(self.numbered if len(self.numbered) <= most else [], Flag.IDENTIFIER)


def discretize_frame(frame: Frame, settings: ResolvedSettings, summaries: Summaries, threads: int) -> Discretized:
    discretized = Discretized.blank(len(frame.names), summaries)
    positions, block = frame.get_numeric_block()
    special = settings.categorical | settings.exclude | np.array([bool(own) for own in settings.na_values])
    in_bulk = np.flatnonzero(~special[positions])
    others = np.setdiff1d(np.flatnonzero(~settings.exclude), positions[in_bulk])
    size = max(1, _CELLS_AT_ONCE // frame.n_rows)

    def read_numbers(part: slice) -> None:
        _add_numbers(discretized, frame, settings, positions[in_bulk[part]], block[:, in_bulk[part]].T)

    parallel_map(read_numbers, blocks(len(in_bulk), size), threads)
    for part in blocks(len(others), size):
        numbers = {
            j: values for j in others[part].tolist() if (values := _read(discretized, frame, settings, j)) is not None
        }
        if numbers:
            _add_numbers(discretized, frame, settings, np.array(list(numbers)), np.array(list(numbers.values())))
    discretized.codes.sort(key=lambda code: code.column)
    return discretized


def discretize_dask(array: Any, settings: ResolvedSettings, summaries: Summaries) -> Discretized:
    """Level each block of columns where it lies, so that only the levels are gathered."""
    array = array.rechunk({0: -1, 1: "auto"}) if array.numblocks[0] > 1 else array
    spans = zip(pairwise(np.cumsum([0, *array.chunks[1]]).tolist()), array.to_delayed().ravel(), strict=True)
    items = {start: (block, settings[start:stop], summaries) for (start, stop), block in spans if stop > start}
    discretized = Discretized.blank(array.shape[1], summaries)
    for start, part in zip(items, map_tasks(_discretize_block, items.values()), strict=True):
        discretized.add(start, part)
    return discretized


def _discretize_block(block: Array, settings: ResolvedSettings, summaries: Summaries) -> Discretized:
    return discretize_frame(wrap_frame(block), settings, summaries, threads=1)


def _read(discretized: Discretized, frame: Frame, settings: ResolvedSettings, position: int) -> Array | None:
    """A column as floats if it holds measures. Any other is levelled or flagged here."""
    name, cells = frame.names[position], frame.get_cells(position)
    cells = mask_na_values(name, cells, settings.na_values[position], settings.protected_values[position])[0]
    if settings.numeric[position]:
        cells = cells.to_numeric() or require_numeric(name, cells, instants=False)  # Which then names the misfit.
    elif cells.storage == "other":
        discretized.flags[position] = Flag.TEXT
        return None
    elif settings.categorical[position]:
        _add_labels(discretized, position, cells.to_labels())
        return None
    elif cells.storage == "label":
        if numbers := _numbers_among_words(cells):
            discretized.words[position] = cells.get_unparsed_labels()
            return np.where(numbers.missing_mask, np.nan, numbers.values.astype(float))
        few = len(cells.labels) <= min(
            5, len(cells.observed_values) // 4
        )  # Plainly categories: skip the slower inference.
        kind = "category" if few else infer_kind(_hinting(name), cells, must_fill=False)
        if kind in (*LABEL_KINDS, "empty"):
            _add_labels(discretized, position, cells)
            return None
        if kind in ("identifier", "text"):
            discretized.flags[position] = Flag.IDENTIFIER if kind == "identifier" else Flag.TEXT
            return None
        cells = cells.to_numeric() or cells
    if cells.storage == "instant":  # Only order matters, and the half keeps a run of days from numbering the rows.
        discretized.dated.append(position)
        return np.where(cells.missing_mask, np.nan, np.unique(cells.values, return_inverse=True)[1] + 0.5)
    return np.where(cells.missing_mask, np.nan, cells.values.astype(float))


def _numbers_among_words(cells: Cells) -> Cells | None:
    """Measures with a word such as "Filtered" or "<LOD" where they fail. Coded categories would repeat themselves."""
    words = [] if cells.is_categorical else cells.get_unparsed_labels()
    if not 0 < len(words) <= _MOST_WORDS or len(words) == len(cells.labels):
        return None
    rest = cells.mask_values(words)
    numbers = rest.to_numeric()
    if numbers is None or numbers.storage != "number" or len(rest.observed_values) == len(cells.observed_values):
        return None
    count = len(rest.get_used_labels())
    return numbers if count > MAX_DISCRETE_VALUE_COUNT or 2 * count > len(rest.observed_values) else None


def _may_be_chance(code: SuspectedCode) -> bool:
    return isinstance(code.value, int) and 0 < code.value < _CHANCE_CODE and code.count <= _CHANCE_CELLS


def _add_labels(discretized: Discretized, position: int, cells: Cells) -> None:
    counts = cells.count_levels()
    used = np.flatnonzero(counts)
    if len(used) > 1 and counts.max() == 1:
        discretized.flags[position] = Flag.ALL_DISTINCT
    elif len(used) > GAP:
        used = used[np.argsort(-counts[used], kind="stable")]
        discretized.pooled.append(position)
    level_of = np.zeros(len(counts) + 1, np.uint8)
    level_of[used] = np.minimum(np.arange(len(used)), GAP - 1)
    discretized.table.levels[position] = np.where(
        cells.missing_mask, GAP, level_of[np.where(cells.missing_mask, 0, cells.values)]
    )
    discretized.table.n_levels[position], discretized.table.ranked[position] = min(len(used), GAP), False
    discretized.measures.means[position] = discretized.measures.spreads[position] = np.nan


def _add_numbers(
    discretized: Discretized, frame: Frame, settings: ResolvedSettings, positions: Array, numbers: Array
) -> None:
    """Level (columns, rows) of numbers. The few that might be identifiers or hold a code get a closer look."""
    classes, with_values, width = discretized.summaries
    values = np.ascontiguousarray(numbers, float)
    ordered = np.sort(values, axis=1)
    lowest, highest = ordered[:, 0], np.fmax.reduce(ordered, axis=1)
    repeats_negative = (lowest < 0) & (lowest == ordered[:, 1]) & (lowest != -highest)
    for i in np.flatnonzero(repeats_negative | has_code_form(lowest) | has_code_form(highest)):
        position = int(positions[i])
        found = find_suspected_codes(
            position, Tails.from_cells(Cells.from_array(numbers[i])), kept=settings.protected_values[position]
        )
        if found := [code for code in found if width < _WIDE or not _may_be_chance(code)]:
            discretized.codes += found
            values = values.copy() if np.may_share_memory(values, numbers) else values
            values[i, match_values(numbers[i], [code.value for code in found])] = np.nan
            ordered[i] = np.sort(values[i])
    part, whole = level_numbers(values, ordered, settings.numeric[positions])
    discretized.table.put(positions, part)
    discretized.measures.put(positions, Measures.of(values, ordered, part.ranked, classes, with_values))
    counted = np.flatnonzero(whole & part.ranked & ~settings.numeric[positions])
    steps = np.diff(np.nan_to_num(ordered[counted, :MAX_DISCRETE_VALUE_COUNT], posinf=0, neginf=0), axis=1)
    for i, may_number_rows in zip(counted, ((steps > 0) & (steps < MAX_DISCRETE_VALUE_COUNT)).all(axis=1), strict=True):
        position = int(positions[i])
        if (name := _hinting(frame.names[position])) or may_number_rows:
            cells = Cells.from_array(values[i])
            kind = infer_kind(name, cells, must_fill=False)
            if kind == "identifier" and infer_kind(None, cells, must_fill=False) == "identifier":
                discretized.numbered.append(position)
            elif kind == "identifier":
                discretized.flags[position] = Flag.IDENTIFIER
            elif kind == "category":
                _add_labels(discretized, position, cells.to_labels())


def _hinting(name: Any) -> str | None:
    """The name, if it may tell a column's kind. ID1 and PID1 are genes, so one that ends in a digit does not."""
    return name if isinstance(name, str) and (not name[-1:].isdigit() or name.startswith("Unnamed")) else None

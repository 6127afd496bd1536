"""The panel structure of a table: its group and time columns, and the row order that they define."""

from collections.abc import Sequence
from dataclasses import field, replace
from typing import Any, NamedTuple

import numpy as np

from unmiss.arrays import Array
from unmiss.panel import Panel
from unmiss.stored import require, stored
from unmiss.table.cells import Cells, Key
from unmiss.table.time_index import parse_time_index

_MIN_CLEAR_GAIN = 0.08  # fraction of the held-out error
_MISSING_TIME_SPACING = 1e5  # time steps
_MIN_SAMPLED_GROUP_COUNT = 20  # Whole groups are sampled if this many of the largest would fit in the sample.
_SAMPLED_INTERVAL_COUNT = 8  # Otherwise the sample consists of this many time intervals.

# A pattern in the row order completes a missing key only if the observed keys confirm it.
_MIN_PATTERN_CASE_COUNT = 4
_MIN_PATTERN_AGREEMENT = 0.98  # fraction of the cases
_MAX_RUNS_PER_GROUP = 1.2  # for groups to count as contiguous; exclusive
_MIN_GRID_DENSITY = 0.8  # rows per combination of a group and a time, for an unused one to complete a key


class SortedPanel(NamedTuple):
    """The rows of a table sorted by group and time: row `order[i]` of the table is row `i` of `panel`."""

    order: Array
    panel: Panel

    def sample_rows(self, max_row_count: int, rng: np.random.Generator) -> Array:
        """Return up to `max_row_count` row indices of `panel`: whole groups or, if those are long, time intervals."""
        panel = self.panel
        if len(panel) <= max_row_count:
            return np.arange(len(panel))

        if np.bincount(panel.members).max() <= max_row_count / _MIN_SAMPLED_GROUP_COUNT:
            block_codes = panel.members
        else:
            time_ranks = np.argsort(np.argsort(panel.clock, kind="stable"))
            block_codes = time_ranks // (max_row_count // _SAMPLED_INTERVAL_COUNT)
        shuffled_blocks = rng.permutation(block_codes.max() + 1)
        cumulative_sizes = np.bincount(block_codes)[shuffled_blocks].cumsum()
        return np.flatnonzero(np.isin(block_codes, shuffled_blocks[cumulative_sizes <= max_row_count]))


@stored("phase-constant")
class PhaseConstant:
    """A column that has the encoded `value` at the same phases of each `period`, as solar output is 0 at night."""

    column_index: int
    period: float  # time steps
    value: float


@stored("links")
class PanelSpec:
    """The group and time of a table, and what was learned about its series. The fields are part of the model format.

    Attributes
    ----------
    group_indices, time_indices
        Column indices. Index levels count down from -1.
    names
        The names of the group columns, followed by those of the time columns.
    origin, step
        The time index is `(time - origin) / step`.
    periods
        Seasonal periods, in time steps.
    constant_indices
        The columns that are constant within a group.
    max_gap
        The length of the longest run of missing values to impute, in rows, or None for no limit.
    uses_row_order
        Whether the row number serves as the time index.
    span
        The length of the time index in steps if no feature holds the time, and otherwise 0.
    stepwise_indices
        The columns that are piecewise constant within a group.
    increasing_indices, decreasing_indices
        The columns that are monotonic within a group.
    gain
        The fraction of the held-out error that the panel model removes.
    completes_keys
        Whether a missing group or time is inferred for sorting. False in models of formats 1 to 4.
    unpacks_clock
        Whether an integer time may end in a time of day, as 202401311330 does. False in models of formats 1 to 5.
    resetting_indices
        The columns that increase within a group, except when they reset.
    phase_constants
        The values that columns keep throughout part of a period.
    stuck_indices
        The columns that had a frozen value at fit.
    masks_stuck_values
        Whether frozen values are left out of the features. False in models of formats 1 to 5.
    is_past_only
        Whether no fill depends on a later row.
    last_time
        Under `is_past_only`, the unscaled time of the last row at fit. A later row may use what was learned then.
    """

    group_indices: list[int]
    time_indices: list[int]
    names: list[Key]
    origin: float = 0.0
    step: float = 1.0
    periods: list[float] = field(default_factory=list)
    constant_indices: list[int] = field(default_factory=list)
    max_gap: int | None = None
    uses_row_order: bool = False
    span: float = 0.0
    stepwise_indices: list[int] = field(default_factory=list)
    increasing_indices: list[int] = field(default_factory=list)
    decreasing_indices: list[int] = field(default_factory=list)
    gain: float = 0.0
    completes_keys: bool = False
    unpacks_clock: bool = False
    resetting_indices: list[int] = field(default_factory=list)
    phase_constants: list[PhaseConstant] = field(default_factory=list)
    stuck_indices: list[int] = field(default_factory=list)
    masks_stuck_values: bool = False
    is_past_only: bool = False
    last_time: float | None = None

    def __post_init__(self) -> None:
        require(len(self.names) == len(self.column_indices), "links")
        require(self.step > 0, "links")
        require(not self.periods or min(self.periods) > 1, "links")

    @property
    def column_indices(self) -> list[int]:
        return [*self.group_indices, *self.time_indices]

    @property
    def is_ordered(self) -> bool:
        return bool(self.time_indices) or self.uses_row_order

    @property
    def has_clear_gain(self) -> bool:
        return self.gain >= _MIN_CLEAR_GAIN

    @property
    def _group_names(self) -> list[Key]:
        return self.names[: len(self.group_indices)]

    @property
    def _time_names(self) -> list[Key]:
        return self.names[len(self.group_indices) :]

    def can_be_stuck(self, column_index: int) -> bool:
        """Return whether a repeated value in a column can be a fault, which it is not in a key or a counter."""
        counters = *self.increasing_indices, *self.decreasing_indices, *self.resetting_indices
        return column_index not in (*self.column_indices, *self.constant_indices, *counters)

    def to_dict(self) -> dict[str, Any]:
        """Return the `group` and `time` as a user would pass them, and the shortest `period`."""
        return {
            "group": _convert_to_setting(self._group_names),
            "time": _convert_to_setting(self._time_names),
            "period": round(self.periods[0], 2) if self.periods else None,
        }

    def __str__(self) -> str:
        phrases = []
        if group_text := " and ".join(map(str, self._group_names)):
            phrases.append(f"grouped by {group_text}")
        if self.is_ordered:
            time_text = " and ".join(map(str, self._time_names)) or "their place in the table"
            phrases.append(f"ordered by {time_text}")
        description = " and ".join(phrases)
        if self.periods:
            period_text = " and ".join(f"{period:.4g}" for period in self.periods)
            description += f" (allowing for seasons of {period_text} steps)"
        return description

    def get_time_columns(self, cells: Sequence[Cells]) -> list[tuple[Key, Cells]]:
        """Return the name and the cells of each time column. `cells` are those of `column_indices`."""
        return list(zip(self._time_names, cells[len(self.group_indices) :], strict=True))

    def parse_times(self, cells: Sequence[Cells]) -> tuple[Array, bool]:
        """Return each row's unscaled time and whether it counts days. `cells` are those of `column_indices`."""
        return parse_time_index(self.get_time_columns(cells), unpacks_clock=self.unpacks_clock)

    def compute_keys(self, cells: Sequence[Cells], row_count: int) -> tuple[Array, Array]:
        """Return the group code and the time index of each row. `cells` are those of `column_indices`."""
        group_column_count = len(self.group_indices)
        group_cells = cells[:group_column_count]
        if self.completes_keys:
            group_cells = [_copy_repeating_keys(column) for column in group_cells]
        group_codes = encode_groups(group_cells, row_count)
        if self.time_indices:
            times, _ = self.parse_times(cells)
            if self.completes_keys:
                group_codes, times = _complete_keys(group_codes, find_missing_keys(group_cells, row_count), times)
            return group_codes, (times - self.origin) / self.step
        if self.uses_row_order:
            return group_codes, np.arange(row_count, dtype=float)
        return group_codes, np.zeros(row_count)

    def compute_time_features(self, sorted_panel: SortedPanel) -> Array:
        """Return a standardized trend and a sine and cosine per period, in table order, for a cross-sectional model."""
        time_index = np.empty(len(sorted_panel.order))
        time_index[sorted_panel.order] = sorted_panel.panel.clock
        # A uniform variable on [0, 1] has variance 1/12, and a sinusoid has variance 1/2.
        features = [np.clip(time_index / self.span - 0.5, -1, 1) * np.sqrt(12)]
        for period in self.periods:
            phase = 2 * np.pi * time_index / period
            features += [np.sin(phase) * np.sqrt(2), np.cos(phase) * np.sqrt(2)]
        return np.column_stack(features)

    def sort_rows(self, cells: Sequence[Cells], row_count: int) -> SortedPanel:
        """Return the rows sorted by group and time. `cells` are those of `column_indices`."""
        group_codes, time_index = self.compute_keys(cells, row_count)
        # A row with a missing time stays in its group, but far from every other row.
        missing_mask = np.isnan(time_index)
        last_time = np.fmax.reduce(time_index, initial=0)
        time_index[missing_mask] = last_time + _MISSING_TIME_SPACING * np.arange(1, missing_mask.sum() + 1)
        order = np.lexsort((time_index, group_codes))
        return SortedPanel(order, Panel(group_codes[order], time_index[order]))


def encode_groups(columns: Sequence[Cells], row_count: int) -> Array:
    """Return the group code of each row, ordered by the keys in `columns` and so independent of the row order.

    Each row with a missing key is a separate group.
    """
    codes = np.zeros(row_count, np.int64)
    missing_mask = find_missing_keys(columns, row_count)
    for column_number, cells in enumerate(columns):
        ranks, level_count = _rank_keys(cells)
        codes = codes * level_count + ranks
        if column_number > 0:
            _, codes = np.unique(codes, return_inverse=True)  # Renumber, so that the product cannot overflow.
    codes[missing_mask] = codes.max(initial=0) + 1 + np.arange(missing_mask.sum())
    return codes


def find_missing_keys(columns: Sequence[Cells], row_count: int) -> Array:
    """Return the mask of the rows in which any of `columns` has no usable key."""
    missing_mask = np.zeros(row_count, bool)
    for cells in columns:
        missing_mask |= cells.missing_mask | (cells.storage == "other")
    return missing_mask


def _is_confirmed(agreement_mask: Array) -> bool:
    """Return whether a pattern holds in nearly all of enough cases. `agreement_mask` has an entry per case."""
    return len(agreement_mask) >= _MIN_PATTERN_CASE_COUNT and bool(agreement_mask.mean() >= _MIN_PATTERN_AGREEMENT)


def _copy_repeating_keys(cells: Cells) -> Cells:
    """Complete a key that repeats at a fixed lag: 1 row in contiguous blocks, or the length of a cycle.

    A missing cell takes the key on which the nearest observed cells at multiples of that lag agree, on either side.
    In a cycle that never shifts, one side is enough.
    """
    if cells.storage == "other" or not cells.missing_mask.any():
        return cells
    rows = np.flatnonzero(~cells.missing_mask)
    rows = rows[np.argsort(cells.values[rows], kind="stable")]
    lags = np.diff(rows)[cells.values[rows[1:]] == cells.values[rows[:-1]]]
    if not len(lags):
        return cells

    lag = np.bincount(lags).argmax()
    phases = np.arange(len(cells.values)) % lag
    order = np.argsort(phases, kind="stable")
    phases, values, missing_mask = phases[order], cells.values[order], cells.missing_mask[order]
    observed_phases, observed = phases[~missing_mask], values[~missing_mask]
    is_equal = observed[:-1] == observed[1:]
    is_regular_cycle = lag > 1 and _is_confirmed(is_equal[np.diff(observed_phases) == 0])
    is_enclosed = (observed[:-2] == observed[2:]) & (observed_phases[:-2] == observed_phases[2:])
    if not (is_regular_cycle or _is_confirmed(is_equal[1:][is_enclosed])):
        return cells

    before, after = Panel(phases, np.zeros(len(phases))).around(missing_mask)
    if is_regular_cycle:
        before, after = np.where(before < 0, after, before), np.where(after < 0, before, after)
    is_known = (before >= 0) & (after >= 0) & (values[before] == values[after])
    source_rows = np.arange(len(values))
    source_rows[order[missing_mask][is_known]] = order[before[is_known]]
    return replace(cells, values=cells.values[source_rows], missing_mask=cells.missing_mask[source_rows])


def _complete_keys(group_codes: Array, ungrouped_mask: Array, times: Array) -> tuple[Array, Array]:
    """Return `group_codes` and `times` with the missing ones that the row order or the grid of keys determines."""
    if not (ungrouped_mask.any() or np.isnan(times).any()):
        return group_codes, times
    # The steps modify these arrays, in which a missing group is -1 and a missing time is NaN.
    codes = np.where(ungrouped_mask, -1, group_codes)
    times = _copy_repeating_keys(Cells.from_array(times)).values.copy()
    if direction := _detect_time_direction(codes, times):
        _extend_group_blocks(codes, direction * times)
        times = direction * _interpolate_times(codes, direction * times)
    _assign_unused_slots(codes, times)
    return np.where(codes < 0, group_codes, codes), times


def _detect_time_direction(codes: Array, times: Array) -> int:
    """Return 1 if `times` increase along the rows of each group, -1 if they decrease, and otherwise 0."""
    rows = np.flatnonzero((codes >= 0) & ~np.isnan(times))
    rows = rows[np.argsort(codes[rows], kind="stable")]
    steps = np.diff(times[rows])[np.diff(codes[rows]) == 0]
    steps = steps[steps != 0]
    return int(_is_confirmed(steps > 0)) - int(_is_confirmed(steps < 0))


def _extend_group_blocks(codes: Array, times: Array) -> None:
    """Assign a row next to contiguous groups to the only one whose increasing `times` it continues."""
    keyed_rows = np.flatnonzero((codes >= 0) & ~np.isnan(times))
    run_count = 1 + np.count_nonzero(np.diff(codes[keyed_rows]))
    if run_count >= _MAX_RUNS_PER_GROUP * len(np.unique(codes[keyed_rows])):
        return
    rows = np.flatnonzero(codes < 0)
    indices = np.searchsorted(keyed_rows, rows)
    padded_rows = np.concatenate([[-1], keyed_rows, [-1]])
    before, after = padded_rows[indices], padded_rows[indices + 1]
    continues_previous = (before >= 0) & (times[rows] > times[before])
    precedes_next = (after >= 0) & (times[rows] < times[after])
    codes[rows] = np.where(continues_previous != precedes_next, codes[np.where(precedes_next, after, before)], -1)


def _interpolate_times(codes: Array, times: Array) -> Array:
    """Return `times`, which increase along the rows of each group, with missing ones placed by their row position.

    Interpolation is linear in the rank among all distinct times, so it recovers an uneven shared schedule. At either
    end of a group it extrapolates, within the observed range.
    """
    order = np.flatnonzero(codes >= 0)
    order = order[np.argsort(codes[order], kind="stable")]
    missing_mask = np.isnan(times[order])
    schedule = np.unique(times[~np.isnan(times)])
    ranks = np.where(missing_mask, np.nan, np.searchsorted(schedule, times[order]))
    panel = Panel(codes[order], np.arange(len(order), dtype=float))
    rank_steps = np.diff(ranks)[~panel.firsts[1:]]
    rank_steps = rank_steps[~np.isnan(rank_steps)]
    rank_step = np.median(rank_steps) if len(rank_steps) else np.nan

    positions = np.flatnonzero(missing_mask)
    before, after = panel.around(missing_mask)
    offsets = np.where((before < 0) | (after < 0), rank_step * (positions - np.maximum(before, after)), 0)
    completed = times.copy()
    completed[order[positions]] = np.interp(
        panel.line(ranks) + offsets, np.arange(len(schedule)), schedule, left=np.nan, right=np.nan
    )
    return completed


def _assign_unused_slots(codes: Array, times: Array) -> None:
    """In a dense grid of groups and times, give the only row that lacks one key the only unused slot of the other."""
    has_group, has_time = codes >= 0, ~np.isnan(times)
    groups, schedule = np.unique(codes[has_group]), np.unique(times[has_time])
    if not 0 < _MIN_GRID_DENSITY * len(groups) * len(schedule) <= len(codes):
        return
    group_ranks, time_ranks = np.searchsorted(groups, codes), np.searchsorted(schedule, times)
    keyed_mask = has_group & has_time
    is_unused = np.ones((len(groups), len(schedule)), bool)
    is_unused[group_ranks[keyed_mask], time_ranks[keyed_mask]] = False
    if np.count_nonzero(~is_unused) < _MIN_PATTERN_AGREEMENT * np.count_nonzero(keyed_mask):
        return  # A slot can hold several rows.
    for keys, levels, row_mask, other_ranks, slots in (
        (times, schedule, has_group & ~has_time, group_ranks, is_unused),
        (codes, groups, has_time & ~has_group, time_ranks, is_unused.T),
    ):
        rows, ranks = np.flatnonzero(row_mask), other_ranks[row_mask]
        is_determined = (slots.sum(axis=1)[ranks] == 1) & (np.bincount(ranks)[ranks] == 1)
        keys[rows[is_determined]] = levels[slots.argmax(axis=1)[ranks[is_determined]]]


def _rank_keys(cells: Cells) -> tuple[Array, int]:
    """Return the rank of each row's key among the levels of `cells`, and the level count. Labels sort as text."""
    labeled_cells = cells.to_labels()
    level_count = len(labeled_cells.labels)
    if level_count == 0:
        return np.zeros(len(cells.missing_mask), np.intp), 0
    if cells.storage != "label":
        return labeled_cells.values, level_count  # `to_labels` sorts numbers and instants.

    texts = [str(label) for label in cells.labels]
    level_ranks = np.empty(level_count, np.intp)
    level_ranks[sorted(range(level_count), key=texts.__getitem__)] = np.arange(level_count)
    return level_ranks[cells.values], level_count


def _convert_to_setting(names: list[Key]) -> Key | list[Key] | None:
    """Return None for no `names`, the name itself for one, and otherwise the list."""
    if not names:
        return None
    return names[0] if len(names) == 1 else names

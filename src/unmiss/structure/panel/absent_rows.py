"""Find the rows that a regular series or a schedule of visits lacks."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.errors import InputError, listing
from unmiss.stored import stored
from unmiss.structure.panel.schedule import VisitGrid, encode_keys
from unmiss.structure.panel.time_step import TimeStep, fits_intervals, infer_step, parse_step
from unmiss.table.panel_spec import PanelSpec
from unmiss.table.table import Table
from unmiss.table.time_index import convert_days_to_months, parse_time_unit
from unmiss.table.time_values import can_format_times, get_day_offset
from unmiss.table.time_zones import convert_to_local, convert_to_utc

MAX_ROW_RATIO = 100  # of the rows after insertion to those before
_MAX_DUPLICATE_FRACTION = 0.3  # of the rows, which repeat the group and the time of another
_MIN_GROUP_INTERVAL_COUNT = 10  # for a group to have a longer step than the others
_HOUR = 1 / 24  # days
_TOLERANCE = 1e-8  # days
# A phase of the calendar is not sampled if nearly all its rows are absent, in more cycles than chance explains.
_MIN_ABSENT_FRACTION = 0.95
_MIN_CHANCE_ABSENCE = 0.1  # the lowest probability that is assumed for an outage in one cycle
_MAX_FALSE_SCHEDULE_PROBABILITY = 0.1  # over all the phases of a cycle
_CYCLES = ("day", "week", "year")
_SUNDAY = 3  # The epoch is a Thursday.
_CLOCK_CHANGE_MONTHS = (2, 3, 8, 9)  # from 0: March, April, September and October
_LAST_CLOCK_CHANGE_HOUR = 4  # exclusive


@stored("time-grid")
class TimeGrid:
    """The times at which a group should have rows: every `step`, or the table's shared visits if that is None.

    `skipped_phases` has, for each of `_CYCLES`, the phases that are not sampled, such as weekends or nights.
    """

    step: TimeStep | None
    is_stated: bool = False
    uses_local_time: bool = False
    skipped_phases: list[list[int]] = field(default_factory=lambda: [[] for _ in _CYCLES])


@dataclass(frozen=True)
class AbsentRows:
    """The `times` of the absent rows of `grid`. Each is in the group of its row in `anchor_rows`, and next to it."""

    grid: TimeGrid
    anchor_rows: Array
    times: Array
    panel_spec: PanelSpec

    def __len__(self) -> int:
        return len(self.times)

    def __str__(self) -> str:
        count, names = len(self), " and ".join(map(str, self.panel_spec.names[len(self.panel_spec.group_indices) :]))
        spacing = f"at steps of {self.grid.step} in {names}" if self.grid.step else f"of the shared visits in {names}"
        return f"{count:,} {'row' if count == 1 else 'rows'} {spacing}"


@dataclass(frozen=True)
class SeriesKeys:
    """The group and the time of each row of `table`, by `panel_spec`, which has a time."""

    table: Table
    panel_spec: PanelSpec

    @cached_property
    def time_columns(self) -> list[Any]:
        return self.panel_spec.get_time_columns(self.table.get_panel_cells(self.panel_spec))

    @cached_property
    def group_codes(self) -> Array:
        """-1 where the group is missing."""
        cells = self.table.get_panel_cells(self.panel_spec)[: len(self.panel_spec.group_indices)]
        return encode_keys(cells) if cells else np.zeros(self.table.frame.n_rows, np.intp)

    @cached_property
    def _parsed_times(self) -> tuple[Array, bool]:
        return self.panel_spec.parse_times(self.table.get_panel_cells(self.panel_spec))

    @property
    def times(self) -> Array:
        return self._parsed_times[0]

    @property
    def is_dated(self) -> bool:
        return self._parsed_times[1]

    @property
    def time_names(self) -> list[Any]:
        return [name for name, _ in self.time_columns]

    @property
    def zone(self) -> str | None:
        return self.time_columns[0][1].time_zone

    @cached_property
    def order(self) -> Array:
        """The rows that have a group and a time, sorted by both."""
        rows = np.flatnonzero((self.group_codes >= 0) & ~np.isnan(self.times))
        return rows[np.lexsort((self.times[rows], self.group_codes[rows]))]

    @cached_property
    def intervals(self) -> Array:
        """The (2, count) earlier and later rows of each pair of consecutive, distinct times of a group."""
        is_interval = (np.diff(self.group_codes[self.order]) == 0) & (np.diff(self.times[self.order]) > 0)
        return np.array([self.order[:-1], self.order[1:]])[:, is_interval]

    @cached_property
    def visit_grid(self) -> VisitGrid:
        distinct_times = np.unique(self.times[~np.isnan(self.times)])
        visit_codes = np.where(np.isnan(self.times), -1, np.searchsorted(distinct_times, self.times))
        is_calendar = self.is_dated or parse_time_unit(self.time_names[0]) == "year"
        return VisitGrid(self.group_codes, visit_codes, distinct_times, is_calendar=is_calendar)

    def get_interval_times(self, is_local: bool) -> Array:
        """Return the (2, count) times of `intervals`, in local time if `is_local`."""
        times = self.times[self.intervals]
        return convert_to_local(times.ravel(), self.zone).reshape(times.shape) if is_local else times

    def convert_to_calendar(self, times: Array) -> Array:
        """Return the finite `times` as local days from the epoch."""
        return convert_to_local(times, self.zone) - get_day_offset(self.time_columns) + _TOLERANCE


def fit_time_grid(keys: SeriesKeys, setting: Any = True) -> TimeGrid:
    """Return the grid for the `add_rows` `setting`. Raise `InputError` if the times lie on none."""
    names, is_stated = listing(keys.time_names), not isinstance(setting, bool | np.bool_)
    stated_step = parse_step(setting, keys.is_dated) if is_stated else None
    series_count = len(np.unique(keys.group_codes[keys.order]))
    if keys.intervals.shape[1] + series_count < (1 - _MAX_DUPLICATE_FRACTION) * len(keys.order):
        raise InputError(
            f"add_rows needs one row for each time of a series, but many rows share a value of {names}. "
            "Name the columns that distinguish the series in group, or aggregate the rows."
        )
    has_schedule = not is_stated and len(keys.order) > 0 and len(keys.visit_grid.schedule) > 0
    if not can_format_times(keys.time_columns) or (has_schedule and not keys.visit_grid.is_calendar):
        if has_schedule:
            return TimeGrid(None)
        raise InputError(f"add_rows cannot continue the labels of {names}. Convert them to dates or numbers.")

    for is_local in [True, False] if keys.zone else [False]:
        starts, ends = keys.get_interval_times(is_local)
        step = stated_step or infer_step(starts, ends, keys.is_dated)
        # A series with steps of up to an hour continues through a clock change. Longer steps may follow the clock.
        if not step or (is_stated and not fits_intervals(step, starts, ends)):
            continue
        if is_local and step.unit == "day" and not _follows_local_time(keys, step):
            continue
        grid = TimeGrid(step, is_stated, is_local)
        return grid if is_stated or not keys.is_dated else _add_skipped_phases(keys, grid)
    if has_schedule:
        return TimeGrid(None)
    if is_stated:
        raise InputError(
            f"add_rows cannot use a step of {stated_step}: the intervals of {names} are not multiples of it. "
            "Resample or aggregate the rows to that step first."
        )
    raise InputError(
        f"add_rows needs a regular series, but the intervals of {names} are irregular, as those of events are. "
        "Aggregate the rows to a fixed step first or, if most rows of a regular series are absent, name its step."
    )


def find_absent_rows(keys: SeriesKeys, grid: TimeGrid) -> AbsentRows:
    """Return the rows of `grid` that are absent between each group's first and last rows, or from its visits."""
    if grid.step is None:
        return _find_absent_visits(keys, grid)
    starts, ends = keys.get_interval_times(grid.uses_local_time)
    if not len(starts):
        return AbsentRows(grid, np.zeros(0, np.intp), np.zeros(0), keys.panel_spec)
    step_counts = np.maximum(np.rint(grid.step.count_steps(starts, ends)), 1)
    if (row_count := step_counts.sum()) > MAX_ROW_RATIO * len(keys.times):
        raise InputError(
            f"add_rows at steps of {grid.step} would turn {len(keys.times):,} rows into {row_count:,.0f}, over "
            f"{MAX_ROW_RATIO} times as many. Name a longer step, or check {listing(keys.time_names)} for outliers."
        )
    step_counts = step_counts.astype(np.int64)
    strides = np.ones_like(step_counts) if grid.is_stated else _compute_strides(keys, step_counts)
    counts = step_counts // strides - 1
    sources = np.arange(len(counts)).repeat(counts)
    offsets = (np.arange(len(sources)) - (np.cumsum(counts) - counts)[sources] + 1) * strides[sources]
    times = grid.step.advance_times(starts[sources], offsets, ends)
    times = convert_to_utc(times, keys.zone) if grid.uses_local_time else times
    is_absent = np.ones(len(times), bool)
    if keys.is_dated:
        calendar_times = keys.convert_to_calendar(times)
        for cycle, phases in zip(_CYCLES, grid.skipped_phases, strict=True):
            is_absent &= ~np.isin(_split_calendar(calendar_times, cycle, grid.step)[1], phases)
        if not keys.zone and not grid.is_stated and grid.step.size < _HOUR + _TOLERANCE:
            is_absent &= ~_is_clock_change(calendar_times, counts[sources] * grid.step.size)
    return AbsentRows(grid, keys.intervals[0, sources[is_absent]], times[is_absent], keys.panel_spec)


def _follows_local_time(keys: SeriesKeys, step: TimeStep) -> bool:
    """Return whether intervals are multiples of `step` in local time at least as often as in UTC."""
    counts = (step.count_steps(*keys.get_interval_times(is_local)) for is_local in (True, False))
    local_error, utc_error = (np.abs(count - np.rint(count)).sum() for count in counts)
    return step.size > _HOUR + _TOLERANCE and bool(local_error <= utc_error)


def _find_absent_visits(keys: SeriesKeys, grid: TimeGrid) -> AbsentRows:
    subjects = visits = np.zeros(0, np.intp)
    if len(keys.order) and len(keys.visit_grid.schedule):
        subjects, visits = keys.visit_grid.find_absent_visits([])
    # Each visit is anchored at its subject's last earlier row or, if there is none, at the first.
    visit_count, row_subjects = len(keys.visit_grid.times), keys.group_codes[keys.order]
    row_keys = row_subjects * visit_count + keys.visit_grid.visit_codes[keys.order]
    previous = np.searchsorted(row_keys, subjects * visit_count + visits) - 1
    anchor_rows = keys.order[np.maximum(previous, np.searchsorted(row_subjects, subjects))]
    return AbsentRows(grid, anchor_rows, keys.visit_grid.times[visits], keys.panel_spec)


def _compute_strides(keys: SeriesKeys, step_counts: Array) -> Array:
    """Return, for each interval, its group's own step as a multiple of the common one."""
    _, first_indices, sizes = np.unique(keys.group_codes[keys.intervals[0]], return_index=True, return_counts=True)
    return np.where(sizes >= _MIN_GROUP_INTERVAL_COUNT, np.gcd.reduceat(step_counts, first_indices), 1).repeat(sizes)


def _split_calendar(times: Array, cycle: str, step: TimeStep) -> tuple[Array, Array]:
    """Return the number of the `cycle` in which each of the local `times` lies, and its phase in that cycle."""
    if cycle == "year":
        return np.divmod(convert_days_to_months(times), 12)
    if cycle == "week":
        return np.divmod(np.floor(times).astype(np.int64), 7)
    return np.floor(times), np.floor(times % 1 / step.size + 0.25).astype(np.int64)


def _add_skipped_phases(keys: SeriesKeys, grid: TimeGrid) -> TimeGrid:
    """Return `grid` with the weekdays, times of day and months at which there is regularly no row."""
    assert grid.step is not None
    present_times = keys.convert_to_calendar(keys.times[keys.order])
    absent_times, skipped_phases = keys.convert_to_calendar(find_absent_rows(keys, grid).times), []
    for cycle in _CYCLES:
        cycle_numbers, phases = _split_calendar(absent_times, cycle, grid.step)
        present_phases = _split_calendar(present_times, cycle, grid.step)[1]
        phase_count = max(phases.max(initial=0), present_phases.max()) + 1
        absent_counts, present_counts = (np.bincount(item, minlength=phase_count) for item in (phases, present_phases))
        is_empty = absent_counts > _MIN_ABSENT_FRACTION * (absent_counts + present_counts)
        is_empty &= present_counts < (1 - _MIN_ABSENT_FRACTION) * present_counts.max()
        is_empty &= grid.step.unit == "day" or cycle == "year"
        other_count = absent_counts[~is_empty].sum()
        absence_rate = max(other_count / (other_count + len(present_times)), _MIN_CHANCE_ABSENCE)
        cycle_phases = np.unique(cycle_numbers.astype(np.int64) * phase_count + phases) % phase_count
        probabilities = phase_count * absence_rate ** np.bincount(cycle_phases, minlength=phase_count)
        is_skipped = is_empty & (probabilities < _MAX_FALSE_SCHEDULE_PROBABILITY)
        skipped_phases.append(np.flatnonzero(is_skipped).tolist())
        absent_times = absent_times[~is_skipped[phases]]
    return replace(grid, skipped_phases=skipped_phases)


def _is_clock_change(times: Array, durations: Array) -> Array:
    """Return which `times` without a zone lie in a hole of one hour on a Sunday night in spring, as local time has."""
    is_spring = np.isin(convert_days_to_months(times) % 12, _CLOCK_CHANGE_MONTHS)
    is_sunday_night = (np.floor(times) % 7 == _SUNDAY) & (times % 1 < _LAST_CLOCK_CHANGE_HOUR * _HOUR)
    return np.asarray(is_spring & is_sunday_night & (np.abs(durations - _HOUR) < _TOLERANCE))

"""Nominate columns as the group or the time of a panel, from their names, kinds, level sizes and grids."""

from dataclasses import dataclass
from enum import IntEnum, auto
from functools import cached_property
from itertools import islice, takewhile

import numpy as np

from unmiss.errors import InputError
from unmiss.structure.column_names import has_time_index_name, is_age_name
from unmiss.structure.panel.row_sample import (
    MAX_SAMPLE_ROW_COUNT,
    ColumnIndices,
    PanelRowSample,
)
from unmiss.table.column import MICROSECONDS_PER_DAY, SkipReason
from unmiss.table.time_index import parse_component_units

_MAX_SCANNED_COLUMN_COUNT = 300
_MAX_MISSING_FRACTION = 0.5  # of the rows, exclusive

_MAX_GROUP_CANDIDATE_COUNT = 6
_GROUP_KINDS = ("category", "identifier", "text", "index", "whole")
# A repeat is a row whose value occurs in an earlier row. Sampling splits groups, so a sampled table needs fewer.
_MIN_REPEAT_FRACTION = 0.3  # of the rows
_MIN_REPEAT_COUNT = 8
_MIN_SAMPLED_REPEAT_COUNT = 150

_MAX_TIME_CANDIDATE_COUNT = 4
_COUNTER_KINDS = ("whole", "identifier", "index")
_MIN_INCREASING_FRACTION = 0.66  # of the pairs of consecutive observed values, exclusive
_AXIS_KINDS = ("number", "whole", "index")
_MIN_SORTED_FRACTION = 0.9  # of the pairs of consecutive rows, exclusive; the rest may start a group
_MAX_SORTED_TIME_COUNT = 2
_MIN_PERIOD_LABEL_COUNT = 4
_MIN_GRID_TIME_COUNT = 3  # distinct values
_REPEAT_PROBE_ROW_COUNT = 500  # A column of decimals that has few repeats in so many rows is no grid time.
_CENTURY_DIGITS = ("19", "20")
_CLOCK_UNITS = ("hour", "minute", "second")
# The components of a time that spans several columns. Any prefix of two or more components is a candidate.
_COMPOSITE_TIMES = (
    ("date", "time"),
    ("date", *_CLOCK_UNITS),
    ("year", "month", "day", *_CLOCK_UNITS),
    ("year", "month", "day", "time"),
    ("year", "yearday", *_CLOCK_UNITS),
    ("year", "yearday", "time"),
    ("year", "day", *_CLOCK_UNITS),
    ("year", "quarter"),
    ("year", "week"),
    ("month", "day", *_CLOCK_UNITS),
    ("yearday", *_CLOCK_UNITS),
    ("day", *_CLOCK_UNITS),
)


class _TimeEvidence(IntEnum):
    """The reason for nominating a time, from the strongest to the weakest."""

    COMPOSITE = auto()
    DATE = auto()
    NAME_OR_DTYPE = auto()
    PERIOD_LABELS = auto()  # such as 1990Q1
    COUNTER_OR_AGE = auto()


@dataclass(frozen=True)
class PanelCandidates:
    """The plausible groups and times of `sample`, each in descending order of plausibility."""

    sample: PanelRowSample

    @cached_property
    def groups(self) -> list[ColumnIndices]:
        """Single columns: keys first, then contiguous levels, non-integers, even level sizes, and more levels."""
        sample = self.sample

        def get_sort_key(index: int) -> tuple[bool, bool, bool, bool, int, int]:
            return (
                not sample.is_key(index),
                not sample.has_contiguous_levels(index),
                self._kinds[index] == "whole",
                self._kinds[index] == "whole" and not sample.has_even_level_sizes(index),
                -sample.count_levels(index),
                index,
            )

        indices = sorted(filter(self._is_possible_group, self._kinds), key=get_sort_key)
        return [(index,) for index in indices[:_MAX_GROUP_CANDIDATE_COUNT]]

    @property
    def times(self) -> list[ColumnIndices]:
        return list(dict.fromkeys([*self._time_evidence, *self.grid_times]))

    @cached_property
    def grid_times(self) -> list[ColumnIndices]:
        """The columns that form a grid with one of `groups`, whatever their names and the row order."""
        times = ((index,) for index in self._kinds if self._is_grid_time(index))
        return list(islice(times, _MAX_TIME_CANDIDATE_COUNT))

    @cached_property
    def sorted_times(self) -> list[ColumnIndices]:
        """Other numeric columns that strictly increase or decrease along the rows, such as a depth or an odometer."""
        times = ((index,) for index, kind in self._kinds.items() if kind in _AXIS_KINDS and self._is_sorted(index))
        return list(islice((time for time in times if time not in self.times), _MAX_SORTED_TIME_COUNT))

    def _is_sorted(self, index: int) -> bool:
        cells = self.sample.get_cells(index)
        if cells.storage != "number" or cells.missing_mask.any():
            return False
        values = cells.values
        step_count = max(np.count_nonzero(values[1:] > values[:-1]), np.count_nonzero(values[1:] < values[:-1]))
        return bool(step_count > _MIN_SORTED_FRACTION * (len(values) - 1))

    def is_grid_only(self, time: ColumnIndices) -> bool:
        """Return whether nothing but a grid nominates `time`."""
        return time not in self._time_evidence and time not in self.sorted_times

    @property
    def explicit_times(self) -> list[ColumnIndices]:
        """The `times` that a name, a dtype or calendar labels identify as such."""
        return [time for time, evidence in self._time_evidence.items() if evidence < _TimeEvidence.COUNTER_OR_AGE]

    @cached_property
    def _kinds(self) -> dict[int, str]:
        """The kind of each eligible column by column index. An index level has the kind "index"."""
        sample = self.sample
        kinds: dict[int, str] = {}
        for index, (_, cells) in islice(sample.columns.items(), _MAX_SCANNED_COLUMN_COUNT):
            if cells.storage == "other" or sample.count_missing(index) / sample.row_count >= _MAX_MISSING_FRACTION:
                continue
            if index < 0:
                kinds[index] = "index"
            elif (column := sample.table.schema.columns[index]).skip_reason is not SkipReason.EXCLUDED:
                kinds[index] = column.kind
        return kinds

    def _is_possible_group(self, index: int) -> bool:
        sample = self.sample
        if self._kinds[index] not in _GROUP_KINDS or sample.get_cells(index).storage == "instant":
            return False
        level_count = sample.count_levels(index)
        observed_count = sample.row_count - sample.count_missing(index)
        if sample.row_count < MAX_SAMPLE_ROW_COUNT:
            min_repeat_count = max(_MIN_REPEAT_FRACTION * observed_count, _MIN_REPEAT_COUNT)
        else:
            min_repeat_count = _MIN_SAMPLED_REPEAT_COUNT
        return level_count > 1 and observed_count - level_count >= min_repeat_count

    def _is_grid_time(self, index: int) -> bool:
        sample = self.sample
        if not self.groups:
            return False
        if self._kinds[index] == "number":
            values = sample.get_cells(index).observed_values[:_REPEAT_PROBE_ROW_COUNT]
            if len(np.unique(values)) > (1 - _MIN_REPEAT_FRACTION) * len(values):
                return False
        if sample.count_levels(index) < _MIN_GRID_TIME_COUNT:
            return False
        groups = (group for group in self.groups if index not in group and sample.can_form_grid(group[0], index))
        try:
            return any(sample.is_grid(group, (index,)) for group in groups)
        except InputError:  # The labels have no order.
            return False

    @cached_property
    def _time_evidence(self) -> dict[ColumnIndices, _TimeEvidence]:
        """The best-supported times that can be parsed, with the evidence for each."""
        nominated = dict.fromkeys(self._find_composite_times(), _TimeEvidence.COMPOSITE)
        for index in self._kinds:
            if (evidence := self._classify_time_column(index)) is not None:
                nominated[(index,)] = evidence

        accepted = {}
        for time, evidence in sorted(nominated.items(), key=lambda item: item[1]):
            try:
                _, is_dated = self.sample.parse_time(time)
            except InputError:
                continue
            if is_dated or evidence is not _TimeEvidence.PERIOD_LABELS:
                accepted[time] = evidence
            if len(accepted) == _MAX_TIME_CANDIDATE_COUNT:
                break
        return accepted

    def _classify_time_column(self, index: int) -> _TimeEvidence | None:
        """Return the evidence that column `index` is a time, or None if there is none."""
        name, cells = self.sample.columns[index]
        kind = self._kinds[index]
        if kind == "date":
            return _TimeEvidence.DATE
        if kind == "time" or cells.storage == "instant" or has_time_index_name(name):
            return _TimeEvidence.NAME_OR_DTYPE
        if cells.storage == "label":
            if len(cells.labels) < _MIN_PERIOD_LABEL_COUNT:
                return None
            may_contain_year = any(digits in str(cells.labels[0]) for digits in _CENTURY_DIGITS)
            return _TimeEvidence.PERIOD_LABELS if may_contain_year else None
        if is_age_name(name) or (kind in _COUNTER_KINDS and self._is_mostly_increasing(index)):
            return _TimeEvidence.COUNTER_OR_AGE
        return None

    def _is_mostly_increasing(self, index: int) -> bool:
        values = self.sample.get_cells(index).observed_values
        increase_count = np.count_nonzero(values[1:] > values[:-1])
        return bool(increase_count > _MIN_INCREASING_FRACTION * (len(values) - 1))

    def _find_composite_times(self) -> list[ColumnIndices]:
        """Return the matches of `_COMPOSITE_TIMES`, that no other one contains, by each unit's first column."""
        index_by_component: dict[str, int] = {}
        units = parse_component_units([self.sample.get_name(index) for index in self._kinds])
        for (index, kind), unit in zip(self._kinds.items(), units, strict=True):
            component = kind if kind in ("date", "time") else unit
            if kind == "date" and self.sample.table.schema.columns[index].resolution < MICROSECONDS_PER_DAY:
                continue  # It has its time of day already.
            if component is not None:
                index_by_component.setdefault(component, index)

        times = []
        for components in _COMPOSITE_TIMES:
            prefix = list(takewhile(lambda component: component in index_by_component, components))
            if len(prefix) > 1:
                times.append(tuple(index_by_component[component] for component in prefix))
        return [time for time in times if not any(set(time) < set(other) for other in times)]

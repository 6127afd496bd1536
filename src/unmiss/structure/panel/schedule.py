"""Find the visits that the subjects of a table share, and those of them that have no row."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unmiss.arrays import Array
from unmiss.table.cells import Cells
from unmiss.table.panel_spec import encode_groups, find_missing_keys

_MIN_REPEAT_FRACTION = 0.1  # of a column's observed cells, which must confirm the value of another with the same key
_MIN_SUBJECT_COUNT = 6
_MAX_DUPLICATE_FRACTION = 0.05  # of the rows
_MIN_FINAL_ATTENDANCE = 0.1  # fraction of the subjects who attend the last scheduled visit
_MIN_FINAL_SUBJECT_COUNT = 3
_MIN_COMPLETER_ATTENDANCE = 0.5  # fraction of those subjects who attend each other scheduled visit; exclusive
_MAX_UNSCHEDULED_FRACTION = 0.1  # of the rows
_MIN_DENSITY = 0.4  # fraction of the scheduled visits that have a row
_MAX_CHANCE_ABSENCE_PROBABILITY = 1e-4  # below which a cohort without any row at a visit did not have it scheduled


def encode_keys(columns: Sequence[Cells]) -> Array:
    """Return each row's combination of `columns` as consecutive ascending codes from 0, or -1 if one is missing."""
    row_count = len(columns[0].missing_mask)
    codes = np.unique(encode_groups(columns, row_count), return_inverse=True)[1]
    return np.where(find_missing_keys(columns, row_count), -1, codes)


def find_conflicts(value_codes: Array, keys: Array) -> Array | None:
    """Return the mask of the rows that differ from the first with the same key, or None if keys rarely repeat."""
    observed_keys = np.where(value_codes < 0, -1, keys)
    first_rows, observed_mask = find_first_rows(observed_keys, keys.max() + 1), observed_keys >= 0
    if np.count_nonzero(first_rows >= 0) >= (1 - _MIN_REPEAT_FRACTION) * np.count_nonzero(observed_mask):
        return None
    return np.asarray(observed_mask & (value_codes != value_codes[first_rows[observed_keys]]))


def find_first_rows(keys: Array, key_count: int) -> Array:
    """Return the first row that has each key from 0 to `key_count - 1`, or -1. Negative `keys` are missing."""
    distinct_keys, rows = np.unique(keys, return_index=True)
    first_rows = np.full(key_count, -1)
    first_rows[distinct_keys[distinct_keys >= 0]] = rows[distinct_keys >= 0]
    return first_rows


@dataclass(frozen=True)
class VisitGrid:
    """Each row's subject and visit, numbered from 0, or -1 if it is missing. Visit `k` is at `times[k]`, ascending."""

    subject_codes: Array
    visit_codes: Array
    times: Array
    is_ordered: bool = True  # If not, the order of `times` was inferred.
    is_calendar: bool = False  # whether `times` are dates or years, before which a subject may not have existed

    @cached_property
    def keyed_mask(self) -> Array:
        return np.asarray((self.subject_codes >= 0) & (self.visit_codes >= 0))

    @cached_property
    def subject_count(self) -> int:
        return int(self.subject_codes.max()) + 1

    @cached_property
    def _attended(self) -> tuple[Array, Array]:
        """The subject and the visit of each distinct pair that has a row."""
        pairs = np.unique((self.subject_codes * len(self.times) + self.visit_codes)[self.keyed_mask])
        return np.divmod(pairs, len(self.times))

    @cached_property
    def schedule(self) -> Array:
        """The codes of the shared visits, which most completers attend. It is empty if there is no schedule."""
        (subjects, visits), row_count = self._attended, np.count_nonzero(self.keyed_mask)
        counts = np.bincount(visits, minlength=len(self.times))
        common_visits = np.flatnonzero(
            counts >= max(_MIN_FINAL_ATTENDANCE * self.subject_count, _MIN_FINAL_SUBJECT_COUNT)
        )
        if not len(common_visits) or len(visits) < (1 - _MAX_DUPLICATE_FRACTION) * row_count:
            return np.zeros(0, np.intp)
        completers = subjects[visits == common_visits[-1]]
        completer_counts = np.bincount(visits[np.isin(subjects, completers)], minlength=len(self.times))
        min_counts = _MIN_COMPLETER_ATTENDANCE * len(completers)
        schedule = common_visits[completer_counts[common_visits] > min_counts]
        scheduled_count = counts[schedule].sum()
        is_shared = (
            len(schedule) > 1
            and self.subject_count >= max(_MIN_SUBJECT_COUNT, len(schedule))  # Otherwise these are long series.
            and scheduled_count >= (1 - _MAX_UNSCHEDULED_FRACTION) * len(visits)
            and scheduled_count >= _MIN_DENSITY * self.subject_count * len(schedule)
        )
        return schedule if is_shared else schedule[:0]

    def find_absent_visits(self, cohort_codes: list[Array]) -> tuple[Array, Array]:
        """Return the subject and the visit codes of the scheduled visits that have no row.

        Each of `cohort_codes` divides the subjects into cohorts, such as arms, which may have different schedules.
        If `is_ordered`, a row between two visits stands for the nearer one.
        """
        (subjects, visits), schedule = self._attended, self.schedule
        scheduled_times = self.times[schedule]
        nearest_indices = np.searchsorted((scheduled_times[1:] + scheduled_times[:-1]) / 2, self.times[visits])
        counted_mask = np.isin(visits, schedule) | self.is_ordered
        attended_mask = np.zeros((self.subject_count, len(schedule)), bool)
        attended_mask[subjects[counted_mask], nearest_indices[counted_mask]] = True
        absent_mask = ~attended_mask
        if self.is_calendar:
            absent_mask &= np.logical_or.accumulate(attended_mask, axis=1)
        for codes in cohort_codes:
            counts, sizes = np.zeros((codes.max() + 1, len(schedule))), np.bincount(codes)[:, None]
            np.add.at(counts, codes, attended_mask)
            absence_rates = 1 - (attended_mask.sum(axis=0) - counts) / (self.subject_count - sizes + 1)
            is_unscheduled = (counts == 0) & (absence_rates**sizes < _MAX_CHANCE_ABSENCE_PROBABILITY)
            absent_mask &= ~is_unscheduled[codes]
        # A row without a time may be any of its subject's absent visits.
        absent_mask[self.subject_codes[(self.subject_codes >= 0) & (self.visit_codes < 0)]] = False
        absent_subjects, schedule_indices = np.nonzero(absent_mask)
        return absent_subjects, schedule[schedule_indices]

    def get_consecutive_rows(self, row_mask: Array) -> tuple[Array, Array]:
        """Return the earlier and the later row of each pair of consecutive visits of a subject, among `row_mask`."""
        rows = np.flatnonzero(self.keyed_mask & row_mask)
        rows = rows[np.lexsort((self.visit_codes[rows], self.subject_codes[rows]))]
        pair_mask = np.diff(self.subject_codes[rows]) == 0
        return rows[:-1][pair_mask], rows[1:][pair_mask]

"""Tell a status column that marks the outages of a series, such as a quality flag, from a survey's filter question.

Both predict exactly which cells are missing. Only in an outage does the series continue on both sides of the missing
cells, with nothing else in the rows changing.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from unmiss.arrays import Array
from unmiss.structure.associations import MAX_PREDICTOR_COUNT, Predictor, compute_correlation
from unmiss.structure.column_fitting import are_packed_dates
from unmiss.structure.column_names import has_time_name
from unmiss.table.table import Table

_MIN_SERIES_LENGTH = 30  # rows; the waves of a panel survey are fewer
_MAX_CANDIDATE_COUNT = 4  # times, and groups for each
_PROBE_ROW_COUNT = 2_000  # in which a column's distinct values are counted
_MAX_UNDATED_FRACTION = 0.2  # of the rows
_MIN_SORTED_FRACTION = 0.9  # of the steps of an unnamed time, which do not fall
_MIN_REGULAR_FRACTION = 0.7  # of the intervals, which are about as long as their median
_INTERVAL_TOLERANCE = 0.11  # fraction of the median, which allows for the lengths of months
_MIN_FLAGGED_FRACTION = 0.9  # of a column's missing cells, which are under the flag
_MIN_INTERIOR_FRACTION = 0.5  # of the flagged cells, which are in runs that begin and end inside a series
_MIN_AUTOCORRELATION = 0.3  # at lag 1
_MAX_CLUSTERED_FRACTION = 0.25  # of the rows, which are flagged, if their clustering is the only evidence
_MIN_Z_SCORE = 4
_MIN_SCHEDULE_RUN_COUNT = 3
_MIN_MEASUREMENT_VALUE_COUNT = 11  # distinct values; a column with fewer may be another flag
_MIN_JUMP = 0.5  # standard deviations of a measurement, between the two sides of a run's boundary


class _Series(NamedTuple):
    """The row indices in `order` of group and time, and the `group_ids` of the sorted rows."""

    order: Array
    group_ids: Array
    has_stated_time: bool  # as opposed to a counter, which may number a survey's respondents


class OutageTest:
    """Tests the columns of one table, whose `predictors` are keyed by column index."""

    def __init__(self, table: Table, predictors: Mapping[int, Predictor]) -> None:
        self._table, self._predictors = table, predictors

    def is_outage(self, column_index: int, target: Predictor, flagged_mask: Array) -> bool:
        """Return whether the rows in `flagged_mask`, which lack `target`, are outages of a series."""
        if self._table.schema.columns[column_index].kind == "date":
            return False  # The dates of a record rise with the date by which the records are sorted.
        missing_mask = self._table.cells[column_index].missing_mask
        flagged_count = np.count_nonzero(flagged_mask & missing_mask)
        if flagged_count < _MIN_FLAGGED_FRACTION * np.count_nonzero(missing_mask):
            return False
        return any(self._is_outage_of(series, target, flagged_mask) for series in self._series)

    def _is_outage_of(self, series: _Series, target: Predictor, flagged_mask: Array) -> bool:
        is_flagged, is_continued = flagged_mask[series.order], np.diff(series.group_ids) == 0
        has_previous, has_next = np.append(False, is_continued), np.append(is_continued, False)
        starts = np.flatnonzero(is_flagged & ~(has_previous & np.roll(is_flagged, 1)))
        ends = np.flatnonzero(is_flagged & ~(has_next & np.roll(is_flagged, -1)))
        is_interior = has_previous[starts] & has_next[ends]
        starts, ends = starts[is_interior], ends[is_interior]
        if (ends - starts + 1).sum() < _MIN_INTERIOR_FRACTION * np.count_nonzero(is_flagged):
            return False
        if len(starts) >= _MIN_SCHEDULE_RUN_COUNT and _is_regular(np.diff(starts)):
            return False  # A schedule, such as weekends or nights.
        # A respondent's answer does not depend on the previous row, and neither does whether it is skipped.
        is_serial = (not target.is_nominal and _is_autocorrelated(target.values[series.order], series.group_ids)) or (
            series.has_stated_time
            and float(is_flagged.mean()) <= _MAX_CLUSTERED_FRACTION
            and _is_autocorrelated(is_flagged.astype(float), series.group_ids)
        )
        inside_rows, outside_rows = series.order[np.append(starts, ends)], series.order[np.append(starts - 1, ends + 1)]
        return is_serial and not any(_has_jump(values, inside_rows, outside_rows) for values in self._measurements)

    @cached_property
    def _measurements(self) -> list[Array]:
        return [
            predictor.values
            for predictor in self._predictors.values()
            if not predictor.is_nominal and _count_distinct(predictor.values) >= _MIN_MEASUREMENT_VALUE_COUNT
        ]

    @cached_property
    def _series(self) -> list[_Series]:
        """The ways to sort the rows into long, evenly spaced series. The panel is not detected yet."""
        table = self._table
        if table.frame.n_rows < _MIN_SERIES_LENGTH:
            return []
        keys = dict(self._predictors)
        for index, column in enumerate(table.schema.columns[:MAX_PREDICTOR_COUNT]):
            cells = table.cells[index]
            if column.kind == "identifier" and (key := Predictor.from_cells(cells, cells.storage == "label")):
                keys[index] = key
        # The waves of a panel survey do not group its rows into series.
        group_keys = [key for index, key in keys.items() if not has_time_name(table.schema.columns[index].name)]
        found: list[_Series] = []
        candidates = sorted(self._find_times(keys), key=lambda candidate: not candidate[1])
        for times, has_stated_time in candidates[:_MAX_CANDIDATE_COUNT]:
            if not has_stated_time and (found or self._has_sort_key(times)):
                break
            for groups in _list_groups(keys.values() if has_stated_time else group_keys, times):
                order = np.lexsort((times, groups))
                group_ids = np.cumsum(np.append(False, np.diff(groups[order]) != 0))
                steps = np.diff(times[order])[np.diff(group_ids) == 0]
                # Uneven times, such as dates of birth, belong to unrelated records.
                if np.mean(steps == 0) < 1 / _MIN_SERIES_LENGTH and _is_regular(steps):
                    found.append(_Series(order, group_ids, has_stated_time))
                    break
        return found

    def _find_times(self, keys: Mapping[int, Predictor]) -> Iterator[tuple[Array, bool]]:
        """Yield the values of each column that may be a time, and whether its kind or name says so."""
        for index, (values, is_nominal) in keys.items():
            column = self._table.schema.columns[index]
            if is_nominal or np.isnan(values).mean() > _MAX_UNDATED_FRACTION:
                continue
            observed = values[~np.isnan(values)]
            is_stated = column.kind == "date" or has_time_name(column.name) or are_packed_dates(observed)
            if is_stated or np.mean(np.diff(observed) >= 0) >= _MIN_SORTED_FRACTION:
                distinct = np.unique(observed)
                if not is_stated and column.kind == "identifier" and len(distinct) < len(observed):
                    continue  # It numbers groups.
                if len(distinct) >= _MIN_SERIES_LENGTH and (is_stated or _is_regular(np.diff(distinct))):
                    yield values, is_stated

    def _has_sort_key(self, counter: Array) -> bool:
        """Return whether another measurement is sorted as `counter` is, which makes adjacent rows alike by itself."""
        order = np.argsort(counter, kind="stable")
        for values in self._measurements:
            steps = np.diff(values[order][~np.isnan(values[order])])
            if values is not counter and ((steps >= 0).all() or (steps <= 0).all()):
                return True
        return False


def _list_groups(keys: Iterable[Predictor], times: Array) -> Iterator[Array]:
    """Yield a single group, and then the columns that could split the rows into long series with distinct `times`."""
    yield np.zeros(len(times))
    min_count = np.median(np.unique(times, return_counts=True)[1])
    candidate_count = 0
    for key in keys:
        if candidate_count == _MAX_CANDIDATE_COUNT:
            return
        if key.values is times or np.isnan(key.values).any():
            continue
        if min_count <= len(np.unique(key.values)) <= len(times) / _MIN_SERIES_LENGTH:
            candidate_count += 1
            yield key.values


def _count_distinct(values: Array) -> int:
    return len(np.unique(values[:: 1 + len(values) // _PROBE_ROW_COUNT]))


def _is_regular(intervals: Array) -> bool:
    median = np.median(np.nan_to_num(intervals))
    return bool(np.mean(np.abs(intervals - median) <= _INTERVAL_TOLERANCE * median) >= _MIN_REGULAR_FRACTION)


def _is_autocorrelated(values: Array, group_ids: Array) -> bool:
    """Return whether adjacent `values` of one group are alike, beyond sharing that group's mean."""
    is_known = ~np.isnan(values)
    means = np.bincount(group_ids, np.where(is_known, values, 0)) / np.maximum(np.bincount(group_ids, is_known), 1)
    residuals = values - means[group_ids]
    previous = np.where(np.diff(group_ids) == 0, residuals[:-1], np.nan)
    pair_count = np.count_nonzero(~np.isnan(previous + residuals[1:]))
    correlation = compute_correlation(previous, residuals[1:])
    return bool(correlation >= _MIN_AUTOCORRELATION and correlation * pair_count**0.5 >= _MIN_Z_SCORE)


def _has_jump(values: Array, inside_rows: Array, outside_rows: Array) -> bool:
    """Return whether a measurement shifts at the runs' boundaries, so that the flag describes a real state."""
    jumps = values[inside_rows] - values[outside_rows]
    jumps = jumps[~np.isnan(jumps)]
    if len(jumps) < 2 * _MIN_SCHEDULE_RUN_COUNT:
        return False
    # A run of one row gives two dependent jumps, so each run counts once.
    standard_error = jumps.std() / np.sqrt(len(jumps) / 2)
    return bool(abs(jumps.mean()) > max(_MIN_Z_SCORE * standard_error, _MIN_JUMP * np.nanstd(values)))

"""Select the clusters and the repeated-measures time that multiple imputation must account for."""

from dataclasses import dataclass

import numpy as np

from unmiss.structure.column_names import has_cluster_name, has_entity_key_name, is_age_name
from unmiss.structure.panel.candidates import PanelCandidates
from unmiss.structure.panel.memoize import memoize_method
from unmiss.structure.panel.prediction_selection import PanelPredictionSelector
from unmiss.structure.panel.row_sample import (
    MAX_FIXED_EFFECT_LEVEL_COUNT,
    MIN_ROW_ORDER_AGREEMENT,
    ColumnIndices,
    PanelRowSample,
)
from unmiss.structure.panel.similarity import PanelScorer

_MIN_CLUSTER_COUNT = 6
_MAX_CLUSTER_FRACTION = 0.5  # of the rows, in the largest cluster; exclusive
_MAX_CLUSTER_SIZE_RATIO = 8  # of the largest cluster to the mean, for a numeric column; exclusive

_MAX_VISIT_DUPLICATE_FRACTION = 0.05  # of the rows; exclusive
_MIN_ROWS_PER_SCHEDULED_TIME = 5
_MAX_SCHEDULE_LENGTH_RATIO = 2  # of the number of distinct times to the size of the largest group


@dataclass(frozen=True)
class PanelInferenceSelector:
    """Revises the selection of `prediction_selector`, because no held-out test follows in inference.

    A detected group or time must look like part of the study design, and one that does needs no similarity score.
    """

    sample: PanelRowSample
    candidates: PanelCandidates
    scorer: PanelScorer
    prediction_selector: PanelPredictionSelector

    def select_group_and_time(
        self, stated_group: ColumnIndices | None, stated_time: ColumnIndices | None
    ) -> tuple[ColumnIndices, ColumnIndices]:
        """Return the group and the time, detecting `stated_group` or `stated_time` if it is None."""
        select_for_prediction = self.prediction_selector.select_group_and_time
        group, time = select_for_prediction(stated_group, stated_time)
        if stated_time is None and time and not self._is_visit_time(group, time):
            # The group was selected together with the rejected time, so it is selected again.
            group, time = select_for_prediction(stated_group, ())

        if stated_group is None and not self._is_design_group(group, time):
            group = self._find_cluster(stated_time or ())
            if group:
                _, time = select_for_prediction(group, stated_time)

        if stated_time is None and not (time and self._is_visit_time(group, time)):
            time = self._find_visit_time(group) if group else ()
        if stated_group is None and len(group) == 1:
            group = self._add_nested_level(group, time)
        return group, time

    def _add_nested_level(self, group: ColumnIndices, time: ColumnIndices) -> ColumnIndices:
        """Return an outer and an inner cluster if a candidate is nested with `group`, and else `group`."""
        sample = self.sample
        for other in self.candidates.groups:
            outer, inner = sorted((*group, *other), key=sample.count_levels)
            if (
                other not in (group, time)
                and _MIN_CLUSTER_COUNT <= sample.count_levels(outer) < sample.count_levels(inner)
                and not (sample.count_missing(outer) or sample.count_missing(inner))
                and not (time and inner in other)
                and sample.is_nested(inner, outer)
                and self._is_cluster_column(other[0])
            ):
                return outer, inner
        return group

    def _is_design_group(self, group: ColumnIndices, time: ColumnIndices) -> bool:
        """Return whether to keep `group`. Without a `time`, a numeric feature must look like a cluster identifier."""
        if not group:
            return False
        return bool(time) or not self.sample.is_numeric_feature(group[0]) or self._is_cluster_column(group[0])

    def _find_cluster(self, excluded_indices: ColumnIndices) -> ColumnIndices:
        """Return the first candidate group outside `excluded_indices` that identifies clusters, or the empty group."""
        sample = self.sample
        for group in self.candidates.groups:
            (index,) = group
            if (
                index not in excluded_indices
                and sample.count_levels(index) >= _MIN_CLUSTER_COUNT
                and self._is_cluster_column(index)
                and sample.compute_max_group_size(group) < _MAX_CLUSTER_FRACTION * sample.row_count
            ):
                return group
        return ()

    @memoize_method
    def _is_cluster_column(self, index: int) -> bool:
        """Return whether the name or the values of column `index` suggest a cluster identifier."""
        sample = self.sample
        if sample.is_key(index) or has_cluster_name(sample.get_name(index)):
            return True
        if not sample.is_numeric_feature(index):
            return sample.count_levels(index) > MAX_FIXED_EFFECT_LEVEL_COUNT

        sizes = sample.compute_level_sizes(index)
        if sizes.max() >= _MAX_CLUSTER_SIZE_RATIO * sizes.mean():
            return False
        if len(sizes) > MAX_FIXED_EFFECT_LEVEL_COUNT and not sample.count_missing(index):
            return self.scorer.compute_level_effect_fraction(index) > 0
        # Measurements often have few levels or missing cells, so these need more evidence.
        return self.prediction_selector.has_code_values(index)

    def _find_visit_time(self, group: ColumnIndices) -> ColumnIndices:
        """Return the first explicit time that indexes repeated measures within `group`, or the empty time."""
        for time in self.candidates.explicit_times:
            if set(time).isdisjoint(group) and self._is_visit_time(group, time):
                return time
        return ()

    @memoize_method
    def _is_visit_time(self, group: ColumnIndices, time: ColumnIndices) -> bool:
        """Return whether `time` indexes repeated measures within `group`.

        It must distinguish the rows of a group, and be a shared schedule, their order, that of their dropout, or an
        informative date.
        """
        if self.sample.compute_duplicate_fraction(group, time) >= _MAX_VISIT_DUPLICATE_FRACTION:
            return False
        if self._is_shared_schedule(group, time):
            return True
        name = self.sample.get_name(time[0])
        if has_entity_key_name(name):
            return False

        follows_row_order = self.sample.compute_row_order_agreement(group, time) > MIN_ROW_ORDER_AGREEMENT
        if follows_row_order and (time in self.candidates.explicit_times or is_age_name(name)):
            return True
        if time in self.candidates.explicit_times and self.sample.has_dropout(group, time):
            return True
        # The enrollment dates of a site's patients are not visits, and neither is every increasing number.
        _, is_dated = self.sample.parse_time(time)
        return (is_dated or follows_row_order) and self.scorer.score_order(group, time) > 0

    def _is_shared_schedule(self, group: ColumnIndices, time: ColumnIndices) -> bool:
        """Return whether the groups share a small set of values of `time`."""
        sample = self.sample
        times, _ = sample.parse_time(time)
        time_count = len(np.unique(times[~np.isnan(times)]))
        return (
            time_count <= sample.row_count / _MIN_ROWS_PER_SCHEDULED_TIME
            and time_count <= _MAX_SCHEDULE_LENGTH_RATIO * sample.compute_max_group_size(group)
        )

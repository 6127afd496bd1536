"""Select the group and time under which neighboring rows are most similar."""

import math
from dataclasses import dataclass
from itertools import combinations, islice

from unmiss.errors import InputError, listing
from unmiss.structure.column_names import is_age_name
from unmiss.structure.panel.candidates import PanelCandidates
from unmiss.structure.panel.memoize import memoize_method
from unmiss.structure.panel.row_sample import (
    MAX_FIXED_EFFECT_LEVEL_COUNT,
    MIN_ROW_ORDER_AGREEMENT,
    ColumnIndices,
    PanelRowSample,
)
from unmiss.structure.panel.similarity import PanelScorer

# Scores are those of `PanelScorer`: log ratios of distances.
_MIN_SCORE = 0.12
_MIN_NUMERIC_GROUP_SCORE = 0.25
_CANDIDATE_SCORE_FACTOR = 1.03  # A candidate must exceed an earlier, more plausible one by this factor.
_STATED_SCORE_FACTOR = 1.05  # It must exceed the stated group or time alone by this factor plus the margin.
_STATED_SCORE_MARGIN = 0.02

# Duplicates are rows that repeat the group and time of an earlier row.
_MAX_DUPLICATE_FRACTION = 0.45
_MAX_UNIQUE_KEY_DUPLICATE_FRACTION = 0.02  # exclusive
_MAX_UNORDERED_GROUP_FRACTION = 0.25  # of the rows, in the largest group; exclusive
_MAX_PAIRED_COLUMN_COUNT = 5
_MAX_COLUMN_PAIR_COUNT = 3
_MIN_LEVEL_EFFECT_FRACTION = 0.5  # of the targets, for effects alone to mark a column as a key


@dataclass(frozen=True)
class PanelPredictionSelector:
    """Proposes a group and a time for imputation. The fit keeps them only if they reduce the held-out error."""

    sample: PanelRowSample
    candidates: PanelCandidates
    scorer: PanelScorer

    @memoize_method
    def select_group_and_time(
        self, stated_group: ColumnIndices | None, stated_time: ColumnIndices | None
    ) -> tuple[ColumnIndices, ColumnIndices]:
        """Return the group and the time, detecting `stated_group` or `stated_time` if it is None."""
        best_group = stated_group or ()
        best_time = stated_time or ()
        if overlap := set(best_group) & set(best_time):
            names = listing(self.sample.get_name(index) for index in overlap)
            raise InputError(f"{names} cannot be both the group and the time.")
        if stated_group is not None and stated_time is not None:
            return stated_group, stated_time

        if best_group or best_time:
            score_to_beat = _STATED_SCORE_FACTOR * self.scorer.score_panel(best_group, best_time) + _STATED_SCORE_MARGIN
        else:
            score_to_beat = _MIN_SCORE

        times = [(), *self.candidates.times] if stated_time is None else [stated_time]
        if stated_time is None and not self.candidates.explicit_times:
            times += self.candidates.sorted_times
        for time in times:
            for group in self._list_groups(stated_group, time, is_time_stated=stated_time is not None):
                score = self.scorer.score_panel(group, time)
                if score <= score_to_beat:
                    continue
                if stated_group is None and group and self._is_spurious_group(group, time):
                    continue
                if stated_time is None and time and self._is_spurious_time(group, time):
                    continue
                best_group, best_time = group, time
                score_to_beat = _CANDIDATE_SCORE_FACTOR * score
        return best_group, best_time

    def select_series(
        self, stated_group: ColumnIndices | None, stated_time: ColumnIndices | None
    ) -> tuple[ColumnIndices, ColumnIndices]:
        """Like `select_group_and_time`, but prefer an explicit time that identifies the rows, alike or not."""
        group, time = self.select_group_and_time(stated_group, stated_time)
        times = self.candidates.explicit_times if stated_time is None else [stated_time] if stated_time else []
        times = sorted(times, key=lambda candidate: (not self.sample.parse_time(candidate)[1], candidate != time))
        for candidate in times:
            if candidate == time and self._is_unique_key(group, candidate):
                return group, candidate
            for other_group in self._list_groups(stated_group, candidate, is_time_stated=True):
                if self._is_unique_key(other_group, candidate) and self._is_series_group(other_group, candidate):
                    return other_group, candidate
        return group, time

    def _is_series_group(self, group: ColumnIndices, time: ColumnIndices) -> bool:
        """Return whether `group` is absent, a key or an axis of a grid. Any measurement makes a time unique."""
        return all(map(self.sample.is_key, group)) or self.sample.is_grid(group, time)

    def has_code_values(self, index: int) -> bool:
        """Return whether the numbers in column `index` identify groups, and do not measure a quantity."""
        if self.sample.has_contiguous_levels(index) or self.sample.has_even_level_sizes(index):
            return self.scorer.compute_level_effect_fraction(index) > 0
        return self.sample.count_levels(index) > MAX_FIXED_EFFECT_LEVEL_COUNT and self._has_key_effects(index)

    def _has_key_effects(self, index: int) -> bool:
        return self.scorer.compute_level_effect_fraction(index) >= _MIN_LEVEL_EFFECT_FRACTION

    def _list_groups(
        self, stated_group: ColumnIndices | None, time: ColumnIndices, *, is_time_stated: bool
    ) -> list[ColumnIndices]:
        """Return the groups to score with `time`. The empty group treats the table as a single series."""
        sample = self.sample
        groups = [(), *self.candidates.groups] if stated_group is None else [stated_group]
        groups = [group for group in groups if set(group).isdisjoint(time)]
        if not time:
            return [group for group in groups if self._is_useful_without_time(group)]

        if not is_time_stated:
            if self.candidates.is_grid_only(time):
                # A grid is symmetric, so a column that is explicitly a time is not its group.
                groups = [
                    group for group in groups if group and (stated_group or group not in self.candidates.explicit_times)
                ]
                return [group for group in groups if sample.is_grid(group, time)]
            groups = [
                group for group in groups if sample.compute_duplicate_fraction(group, time) <= _MAX_DUPLICATE_FRACTION
            ]
            if is_age_name(sample.get_name(time[0])):
                # Age is a time only within a person.
                return [
                    group
                    for group in groups
                    if group and (stated_group or sample.is_key(group[0]) or sample.is_grid(group, time))
                ]
        if stated_group is None and not any(self._is_unique_key(group, time) for group in groups):
            groups += self._find_column_pairs(time)
        return groups

    def _is_useful_without_time(self, group: ColumnIndices) -> bool:
        """Return whether `group` is one column with small groups that the cross-sectional model cannot fully use."""
        sample = self.sample
        if len(group) != 1:
            return False
        is_category = sample.is_feature(group[0]) and not sample.is_numeric_feature(group[0])
        if is_category and sample.count_levels(group[0]) <= MAX_FIXED_EFFECT_LEVEL_COUNT:
            return False
        return sample.compute_max_group_size(group) < _MAX_UNORDERED_GROUP_FRACTION * sample.row_count

    def _is_unique_key(self, group: ColumnIndices, time: ColumnIndices) -> bool:
        """Return whether `group` and `time` together identify nearly every row."""
        return self.sample.compute_duplicate_fraction(group, time) < _MAX_UNIQUE_KEY_DUPLICATE_FRACTION

    def _find_column_pairs(self, time: ColumnIndices) -> list[ColumnIndices]:
        """Return groups of two candidate columns that form a unique key with `time`."""
        indices = [index for (index,) in self.candidates.groups if index not in time]
        pairs = combinations(indices[:_MAX_PAIRED_COLUMN_COUNT], 2)
        # Two columns with many levels are unique with any measurement, so a time that is no date must form a grid.
        _, is_dated = self.sample.parse_time(time)
        unique_pairs = (
            pair for pair in pairs if self._is_unique_key(pair, time) and (is_dated or self.sample.is_grid(pair, time))
        )
        return list(islice(unique_pairs, _MAX_COLUMN_PAIR_COUNT))

    def _is_spurious_group(self, group: ColumnIndices, time: ColumnIndices) -> bool:
        """Return whether the score of a detected `group` may be no more than the effect of an ordinary feature."""
        sample = self.sample
        # Rows with the same measurement, such as one age, are often slightly similar.
        if sample.is_numeric_feature(group[0]) and self.scorer.score_panel(group, time) < _MIN_NUMERIC_GROUP_SCORE:
            return True
        if not (time and sample.is_grid(group, time)) and any(map(self._may_be_measurement, group)):
            return True
        # The rows of a fixed-effect level are similar in any order, which the cross-sectional model already captures.
        level_count = math.prod(sample.count_levels(index) for index in group)
        is_fixed_effect = sample.is_feature(group[0]) and level_count <= MAX_FIXED_EFFECT_LEVEL_COUNT
        if not time and sample.is_numeric_feature(group[0]) and self.has_code_values(group[0]):
            return False  # The cross-sectional model reads integer codes as a quantity.
        return is_fixed_effect and self.scorer.score_order(group, time) <= _MIN_SCORE

    def _may_be_measurement(self, index: int) -> bool:
        """Return whether column `index` holds numbers without the name, the blocks or the effects of a key."""
        sample = self.sample
        if not sample.is_numeric_feature(index) or sample.is_key(index):
            return False
        has_even_blocks = sample.has_contiguous_levels(index) and sample.has_even_level_sizes(index)
        return not (has_even_blocks or self.has_code_values(index))

    def _is_spurious_time(self, group: ColumnIndices, time: ColumnIndices) -> bool:
        """Return whether a detected `time` may be a factor of a crossed design, or a measurement such as a duration."""
        sample, candidates = self.sample, self.candidates
        is_numeric = len(time) == 1 and sample.is_numeric_feature(time[0]) and not sample.parse_time(time)[1]
        follows_row_order = sample.compute_row_order_agreement(group, time) > MIN_ROW_ORDER_AGREEMENT
        if candidates.is_grid_only(time):
            if is_numeric and self._has_key_effects(time[0]):
                return True  # Adjacent values are unrelated, so this axis of the grid is the group.
            return not follows_row_order and self.scorer.score_order(group, time) <= _MIN_SCORE
        if not is_numeric or sample.is_grid(group, time) or (follows_row_order and time in candidates.explicit_times):
            return False
        if any(sample.is_grid(group, other) for other in candidates.grid_times if set(other).isdisjoint(group)):
            return True  # A quantity that grows, such as a weight, orders the rows only because the shared time does.
        return not (follows_row_order or self._is_unique_key(group, time))

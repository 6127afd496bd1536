"""What was learned about a table's columns, and their layout in the feature matrix that models see.

A cell has three representations: its value in the frame, its encoded value (see `Column`), and its score, which is
the standardized or transformed value in the feature matrix. For a label, the last two are both its code.
"""

from dataclasses import field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from unmiss.arrays import Array
from unmiss.stored import require, stored
from unmiss.table.cells import Key
from unmiss.table.censoring import SoftLimit
from unmiss.table.circular import CircularColumn
from unmiss.table.column import Column
from unmiss.table.coordinates import Coordinates
from unmiss.table.kinds import Source
from unmiss.table.panel_spec import PanelSpec, SortedPanel
from unmiss.table.transform import ColumnTransform


@stored("cycle")
class CalendarCycle:
    """A day, week or year over which the date in column `column_index` repeats. `period` is in microseconds."""

    column_index: int
    period: int


@stored("panel-key")
class PanelKey:
    """A detected group or time, whether or not the `PanelSpec` uses it. `source` is None in an older model file."""

    role: Literal["group", "time"]
    column_indices: list[int]
    names: list[Key]
    source: Source | None


@stored("schema")
class Schema:
    """The features are each column that varies, a sine and a cosine per cycle, and the panel's time features."""

    columns: list[Column]
    cycles: list[CalendarCycle]
    has_names: bool
    transforms: list[ColumnTransform] = field(default_factory=list)
    panel_spec: PanelSpec | None = None
    soft_limits: list[SoftLimit] = field(default_factory=list)
    panel_keys: list[PanelKey] = field(default_factory=list)
    coordinates: list[Coordinates] = field(default_factory=list)
    circular_columns: list[CircularColumn] = field(default_factory=list)

    def __post_init__(self) -> None:
        require(all(isinstance(column, Column) for column in self.columns), "columns")
        require(all(c.column_index in self.feature_indices and c.period > 0 for c in self.cycles), "calendar")
        conditions = [column.skip_condition for column in self.columns if column.skip_condition]
        require(all(condition.column_index in range(len(self.columns)) for condition in conditions), "conditions")
        require(self.soft_limit_indices <= self.feature_indices.keys(), "soft limits")
        for transform in self.transforms:
            group_index = transform.group_column_index
            group_count = 0 if group_index is None else len(self.columns[group_index].labels)
            require(transform.column_index in self.feature_indices, "transforms")
            require(len(transform.knees) == group_count + 1, "transforms")

    @cached_property
    def feature_indices(self) -> dict[int, int]:
        """The feature index of each column that varies, by column index."""
        column_indices = [index for index, column in enumerate(self.columns) if column.varies]
        return {column_index: feature_index for feature_index, column_index in enumerate(column_indices)}

    @cached_property
    def circular_indices(self) -> list[int]:
        return [column.column_index for column in self.circular_columns]

    @cached_property
    def soft_limit_indices(self) -> set[int]:
        """The columns under a soft limit. A dropout model fills them, and other models use them as predictors."""
        return {index for limit in self.soft_limits for index in limit.column_indices.tolist()}

    @cached_property
    def soft_limit_names(self) -> set[Any]:
        return {self.columns[index].name for index in self.soft_limit_indices}

    @cached_property
    def censored_indices(self) -> list[int]:
        """The columns, other than those under a soft limit, in which some cells are known to lie in an interval."""
        return [j for j in self.feature_indices if self.columns[j].censoring and j not in self.soft_limit_indices]

    @cached_property
    def truncated_indices(self) -> list[int]:
        """The columns, other than those under a soft limit, whose bounds truncate the distribution of a fill."""
        indices = (j for j in self.feature_indices if any(self.columns[j].truncated_bounds))
        return [j for j in indices if j not in self.soft_limit_indices]

    @cached_property
    def origins(self) -> Array:
        return np.array([column.origin for column in self.columns], float)

    @property
    def feature_count(self) -> int:
        return len(self.feature_indices) + 2 * len(self.cycles) + self._time_feature_count

    @property
    def _time_feature_count(self) -> int:
        if self.panel_spec and self.panel_spec.span:
            return 1 + 2 * len(self.panel_spec.periods)
        return 0

    @cached_property
    def level_counts(self) -> Array:
        """The number of labels of each feature, or 0 if it is numeric."""
        counts = np.zeros(self.feature_count, np.int64)
        counts[: len(self.feature_indices)] = [len(self.columns[index].labels) for index in self.feature_indices]
        return counts

    @cached_property
    def target_mask(self) -> Array:
        """The features that the imputation method must predict."""
        mask = np.zeros(self.feature_count, bool)
        mask[: len(self.feature_indices)] = [
            not (self.columns[index].skip_reason or index in self.soft_limit_indices) for index in self.feature_indices
        ]
        return mask

    @property
    def source_indices(self) -> Array:
        """For each feature, the feature of the date from which it is computed, or else its own index."""
        date_indices = [self.feature_indices[cycle.column_index] for cycle in self.cycles for _ in range(2)]
        indices = np.arange(self.feature_count, dtype=np.int64)
        indices[len(self.feature_indices) : len(self.feature_indices) + len(date_indices)] = date_indices
        return indices

    @cached_property
    def transform_by_column(self) -> dict[int, ColumnTransform]:
        return {transform.column_index: transform for transform in self.transforms}

    def to_features(self, encoded_values: Array, sorted_panel: SortedPanel | None = None) -> Array:
        """Return the feature matrix of `encoded_values`. The time features are 0 unless `sorted_panel` is given."""
        features = np.empty((len(encoded_values), self.feature_count))
        column_indices = list(self.feature_indices)
        centers = np.array([self.columns[index].center for index in column_indices], float)
        scales = np.array([self.columns[index].scale for index in column_indices], float)
        features[:, : len(column_indices)] = encoded_values[:, column_indices] / scales - centers / scales
        for transform in self.transforms:
            features[:, self.feature_indices[transform.column_index]] = transform.to_scores(
                encoded_values[:, transform.column_index], transform.get_groups(encoded_values)
            )
        self._set_calendar_features(features)
        if self.panel_spec and self.panel_spec.span:
            time_features = self.panel_spec.compute_time_features(sorted_panel) if sorted_panel else 0
            features[:, -self._time_feature_count :] = time_features
        return features

    def get_transform_groups(self, column_index: int, encoded_values: Array, row_indices: Array) -> Array:
        """Return the group that selects the column's transform in each row, or -1 for the whole column's."""
        transform = self.transform_by_column.get(column_index)
        if transform is None or transform.group_column_index is None:
            return np.full(len(row_indices), -1)
        return transform.get_groups(encoded_values)[row_indices]

    def to_scores(self, column_index: int, encoded_values: Array, groups: Array) -> Array:
        if transform := self.transform_by_column.get(column_index):
            return transform.to_scores(encoded_values, groups)
        column = self.columns[column_index]
        return (encoded_values - column.center) / column.scale

    def from_scores(self, column_index: int, scores: Array, groups: Array, deviations: Array | float = 0.0) -> Array:
        """Return encoded values. Given the scores' `deviations`, an inverse transform estimates the mean."""
        if transform := self.transform_by_column.get(column_index):
            return transform.from_scores(scores, groups, deviations)
        return self.columns[column_index].unstandardize(scores)

    def get_bounds(self, column_index: int, groups: Array) -> tuple[Any, Any]:
        """Return the lowest and the highest fill of a column, as encoded values."""
        if transform := self.transform_by_column.get(column_index):
            return transform.lows[groups], transform.highs[groups]
        return self.columns[column_index].low, self.columns[column_index].high

    def round_scores(self, column_index: int, scores: Array, groups: Array, deviations: Array | float = 0.0) -> Array:
        """Return the encoded values nearest to `scores` that the column can hold."""
        encoded_values = self.from_scores(column_index, scores, groups, deviations)
        return self.columns[column_index].round_and_clip(encoded_values, *self.get_bounds(column_index, groups))

    def _set_calendar_features(self, features: Array) -> None:
        for cycle_index, cycle in enumerate(self.cycles):
            column = self.columns[cycle.column_index]
            dates = np.rint(column.unstandardize(features[:, self.feature_indices[cycle.column_index]]))
            angles = 2 * np.pi * (column.origin % cycle.period + column.resolution * dates) / cycle.period
            feature_index = len(self.feature_indices) + 2 * cycle_index
            features[:, feature_index] = np.sqrt(2) * np.sin(angles)
            features[:, feature_index + 1] = np.sqrt(2) * np.cos(angles)

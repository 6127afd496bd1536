"""Measure how much a group and a time explain of the columns that are to be imputed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unmiss.arrays import Array
from unmiss.structure.panel.memoize import memoize_method
from unmiss.structure.panel.row_sample import ColumnIndices, PanelRowSample
from unmiss.table.column import SkipReason
from unmiss.table.time_index import parse_component_units

_MAX_TARGET_COLUMN_COUNT = 16
_MIN_Z_SCORE = 4.5

_MIN_NEIGHBOR_PAIR_COUNT = 8
_SMALL_SAMPLE_PAIR_COUNT = 10  # With this many pairs of neighbors, `_MIN_Z_SCORE` is doubled.
_MIN_BOUNDARY_PAIR_COUNT = 17  # pairs of adjacent rows from different groups
# A target is a smooth function of a numeric group if rows with adjacent codes are this close, relative to random ones.
_MAX_SMOOTH_DISTANCE_RATIO = 0.1
_DISTANCE_RATIO_OFFSET = 0.003  # Bounds the score of a column whose neighbors are all equal.

_MIN_LEVEL_EFFECT_LEVEL_COUNT = 12
_MIN_ROWS_PER_LEVEL = 1.5  # exclusive
_MIN_ADJACENT_VARIANCE_FRACTION = 0.5  # of the variance between all levels


@dataclass(frozen=True)
class _SimilarityTarget:
    """A scored column. `values` are category codes or ranks, which are robust to outliers, with NaN if missing."""

    values: Array
    is_categorical: bool

    @cached_property
    def observed_mask(self) -> Array:
        return ~np.isnan(self.values)

    @cached_property
    def random_pair_distance(self) -> float:
        """The expected distance between two observed values that are drawn independently."""
        observed = self.values[self.observed_mask]
        if self.is_categorical:
            frequencies = np.bincount(observed.astype(np.intp)) / len(observed)
            return float(1 - np.sum(frequencies**2))
        return float(2 * observed.var())

    def compute_distances(self, rows: Array) -> Array:
        """Return the distances between consecutive `rows`: mismatches of codes, or squared differences of ranks."""
        values = self.values[rows]
        differences = values[1:] - values[:-1]
        return differences != 0 if self.is_categorical else differences**2


@dataclass(frozen=True)
class PanelScorer:
    """Scores groups and times on the columns of `sample` that have the most missing values.

    Neighbors are rows of one group that are adjacent in time. A column's score is the log ratio of a baseline
    distance to the mean distance between neighbors, or 0 if that is not significantly positive.
    """

    sample: PanelRowSample

    @memoize_method
    def score_panel(self, group: ColumnIndices, time: ColumnIndices) -> float:
        """Return the similarity of neighbors relative to random pairs of rows."""
        return self._score_targets(group, time, is_baseline_within_group=False)

    @memoize_method
    def score_order(self, group: ColumnIndices, time: ColumnIndices) -> float:
        """Return the similarity of neighbors relative to random pairs of rows from the same group."""
        return self._score_targets(group, time, is_baseline_within_group=True)

    @memoize_method
    def compute_level_effect_fraction(self, index: int) -> float:
        """Return the fraction of the targets whose mean numeric column `index` affects as a key does, not smoothly."""
        cells, has_effects = self.sample.get_cells(index), []
        # Multiple imputation fills a mostly empty column too.
        for target_index, target in self._select_targets(SkipReason.MOSTLY_EMPTY).items():
            if target_index == index:
                continue
            row_mask = target.observed_mask & ~cells.missing_mask
            values = target.values[row_mask]
            if target.is_categorical:
                values = values == 0  # the indicator of the first category
            has_effects.append(_has_discontinuous_means(values, cells.values[row_mask]))
        return sum(has_effects) / max(len(has_effects), 1)

    @memoize_method
    def _select_targets(self, ignored_skip_reason: SkipReason | None) -> dict[int, _SimilarityTarget]:
        """Return the imputable features with the most missing values by column index, or all if they are complete."""
        table = self.sample.table
        columns = table.schema.columns
        missing_counts = {
            index: np.count_nonzero(table.cells[index].missing_mask)
            for index in table.schema.feature_indices
            if columns[index].skip_reason in (None, ignored_skip_reason)
        }
        # A date or an hour would make any column that rises with it look like a time.
        units = dict(zip(missing_counts, parse_component_units([columns[j].name for j in missing_counts]), strict=True))
        measured_indices = [index for index, unit in units.items() if not unit and columns[index].kind != "date"]
        indices = [index for index, count in missing_counts.items() if count] or measured_indices or list(units)
        indices.sort(key=lambda index: -missing_counts[index])

        return {index: self._create_target(index) for index in indices[:_MAX_TARGET_COLUMN_COUNT]}

    @memoize_method
    def _create_target(self, index: int) -> _SimilarityTarget:
        column = self.sample.table.schema.columns[index]
        values = column.encode(self.sample.get_cells(index))
        return _SimilarityTarget(values if column.has_labels else _rank_values(values), column.has_labels)

    @cached_property
    def _shuffle_keys(self) -> Array:
        return np.random.default_rng(0).random(self.sample.row_count)

    def _has_key_layout(self, group: ColumnIndices, time: ColumnIndices) -> bool:
        """Return whether `group` is a key by its name, its contiguous levels or its grid with `time`."""
        sample = self.sample
        if all(sample.is_key(index) or sample.has_contiguous_levels(index) for index in group):
            return True
        return bool(time) and sample.is_grid(group, time)

    def _score_targets(self, group: ColumnIndices, time: ColumnIndices, *, is_baseline_within_group: bool) -> float:
        """Return the average of the maximum and the mean of the targets' scores, so that the best counts most."""
        order = self.sample.sort_rows(group, time)
        group_codes = self.sample.encode_group(group)
        is_numeric_group = any(map(self.sample.is_numeric_feature, group))

        scores = []
        for index, target in self._select_targets(None).items():
            if index in group or index in time:
                continue
            rows = order[target.observed_mask[order]]
            codes = group_codes[rows]
            neighbor_mask = codes[1:] == codes[:-1]
            pair_count = int(np.count_nonzero(neighbor_mask))
            if pair_count < _MIN_NEIGHBOR_PAIR_COUNT:
                continue

            distances = target.compute_distances(rows)
            boundary_pair_count = len(distances) - pair_count
            if is_baseline_within_group:
                shuffled_rows = rows[np.lexsort((self._shuffle_keys[: len(rows)], codes))]
                baseline = target.compute_distances(shuffled_rows)[neighbor_mask].mean()
            elif is_numeric_group and boundary_pair_count >= _MIN_BOUNDARY_PAIR_COUNT:
                # If rows with adjacent values of `group` are as similar as those with equal values, it is a
                # measurement and not a key.
                baseline = min(target.random_pair_distance, distances[~neighbor_mask].mean())
                is_smooth = baseline < _MAX_SMOOTH_DISTANCE_RATIO * target.random_pair_distance
                if is_smooth and not self._has_key_layout(group, time):
                    continue
            else:
                baseline = target.random_pair_distance
            scores.append(_score_distance(distances[neighbor_mask].mean(), baseline, pair_count))
        return (max(scores) + sum(scores) / len(scores)) / 2 if scores else 0.0


def _rank_values(values: Array) -> Array:
    """Return twice the mid-rank of each of `values`, less 1, with NaN for NaN."""
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks = 2 * np.cumsum(counts) - counts
    return np.where(np.isnan(values), np.nan, ranks[codes])


def _score_distance(neighbor_distance: float, baseline: float, pair_count: int) -> float:
    """Return the log ratio of `baseline` to `neighbor_distance`, or 0 if `pair_count` pairs do not support it."""
    ratio = neighbor_distance / baseline if baseline > 0 else 1.0
    score = float(-np.log(ratio + _DISTANCE_RATIO_OFFSET))
    min_z_score = _MIN_Z_SCORE * (1 + _SMALL_SAMPLE_PAIR_COUNT / pair_count)
    return score if score * np.sqrt(pair_count) > min_z_score else 0.0


def _has_discontinuous_means(values: Array, levels: Array) -> bool:
    """Return whether the mean of `values` differs between adjacent `levels` significantly, and about as much as
    between any two levels."""
    _, codes, sizes = np.unique(levels, return_inverse=True, return_counts=True)
    level_count = len(sizes)
    if not _MIN_LEVEL_EFFECT_LEVEL_COUNT <= level_count < len(values) / _MIN_ROWS_PER_LEVEL:
        return False

    means = np.bincount(codes, values) / sizes
    degrees_of_freedom = len(values) - level_count
    # Without level effects, all three estimate the variance of `values`.
    within_variance = np.sum((values - means[codes]) ** 2) / degrees_of_freedom
    between_variance = np.mean(sizes * (means - values.mean()) ** 2)
    adjacent_variance = np.mean(np.diff(means) ** 2 / (1 / sizes[1:] + 1 / sizes[:-1]))

    relative_standard_error = np.sqrt(3 / level_count + 2 / degrees_of_freedom)
    is_significant = adjacent_variance > within_variance * (1 + _MIN_Z_SCORE * relative_standard_error)
    return bool(is_significant and adjacent_variance > _MIN_ADJACENT_VARIANCE_FRACTION * between_variance)

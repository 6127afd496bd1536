"""Model any number of series by overlapping blocks of related ones, each with a vector autoregression."""

from dataclasses import replace

import numpy as np
import scipy

from unmiss.arrays import Array
from unmiss.models.linked.autoregression import SeriesMatrix, VectorAutoregression, fit_autoregression
from unmiss.models.linked.series_grid import create_segment_panel
from unmiss.parallel import parallel_map
from unmiss.stored import require, shaped, stored, within

_MIN_BLOCK_SIZE, _MAX_BLOCK_SIZE = 8, 40  # series
_ROWS_PER_SERIES = 10  # in a block
_TARGET_FRACTION = 0.7  # of a block's series; the others only predict
_MAX_FITTED_ROW_COUNT = 12_000  # the most recent
_MAX_CORRELATED_ROW_COUNT = 4_000
_MAX_SCORE = 1e6  # standard deviations


@stored("series-block")
class SeriesBlock:
    """`model` is of the series at `indices`, and predicts the first `target_count` of them."""

    indices: Array
    target_count: int
    centers: Array
    scales: Array
    observed_counts: Array
    model: VectorAutoregression

    def __post_init__(self) -> None:
        size = self.model.whitening.shape[1]
        require(shaped(self.indices, np.int64, size) and within(np.array(self.target_count), 1, size + 1), "block")
        require(shaped(self.centers, np.float64, size) and shaped(self.scales, np.float64, size), "block")

    @property
    def target_indices(self) -> Array:
        return self.indices[: self.target_count]

    def standardize(self, series: SeriesMatrix) -> SeriesMatrix:
        """Return the block's own columns of `series`, as its model sees them."""
        return _standardize(series, self.indices, self.centers, self.scales)


def fit_series_blocks(series: SeriesMatrix, thread_count: int) -> list[SeriesBlock]:
    """Return blocks whose targets are all the columns of `series`, or none if no row has a predecessor."""
    series = series[-_MAX_FITTED_ROW_COUNT:]
    if not series.histories.any():
        return []

    partitions = _partition_series(series)

    def fit_block(partition: tuple[Array, int]) -> SeriesBlock:
        indices, target_count = partition
        centers, scales = _compute_moments(series.values[:, indices])
        standardized = _standardize(series, indices, centers, scales)
        model = fit_autoregression(standardized, _interpolate(standardized), max(thread_count // len(partitions), 1))
        return SeriesBlock(
            indices, target_count, centers, scales, np.sum(~np.isnan(standardized.values), axis=0), model
        )

    return parallel_map(fit_block, partitions, thread_count)


def _standardize(series: SeriesMatrix, indices: Array, centers: Array, scales: Array) -> SeriesMatrix:
    return replace(series, values=np.clip((series.values[:, indices] - centers) / scales, -_MAX_SCORE, _MAX_SCORE))


def _compute_moments(values: Array) -> tuple[Array, Array]:
    """Return the mean and the standard deviation of each column. A constant column takes the others' deviation."""
    counts = np.maximum(np.count_nonzero(~np.isnan(values), axis=0), 1)
    centers = np.nansum(values, axis=0) / counts
    scales = np.sqrt(np.nansum((values - centers) ** 2, axis=0) / counts)
    varies = scales > 1e-9 * np.abs(centers)
    return centers, np.where(varies, scales, scales[varies].min() if varies.any() else 1.0)


def _interpolate(series: SeriesMatrix) -> Array:
    """Return the values with each missing cell on a line within its segment, or at 0 if that has no value."""
    completed = series.values.copy()
    segments = create_segment_panel(series.histories)
    for column in completed.T:
        column[np.isnan(column)] = np.nan_to_num(segments.line(column))
    return completed


def _partition_series(series: SeriesMatrix) -> list[tuple[Array, int]]:
    """Return each block's series and its number of targets. Related series have correlated changes and levels."""
    row_count, series_count = series.values.shape
    block_size = int(np.clip(row_count // _ROWS_PER_SERIES, _MIN_BLOCK_SIZE, _MAX_BLOCK_SIZE))
    if series_count <= block_size:
        return [(np.arange(series_count, dtype=np.int64), series_count)]
    recent = series[-_MAX_CORRELATED_ROW_COUNT:]
    changes = np.diff(recent.values, axis=0)[recent.histories[1:] > 0]
    similarities = 0.75 * correlate_columns(changes) + 0.25 * correlate_columns(recent.values)
    distances = scipy.spatial.distance.squareform(np.maximum(1 - similarities, 0), checks=False)
    order = scipy.cluster.hierarchy.leaves_list(scipy.cluster.hierarchy.linkage(distances, "average"))
    partitions = []
    for targets in np.array_split(order, -(-series_count // int(_TARGET_FRACTION * block_size))):
        relevances = similarities[targets].max(axis=0)
        relevances[targets] = -1
        neighbours = np.argsort(-relevances, kind="stable")[: block_size - len(targets)]
        partitions.append((np.append(targets, neighbours).astype(np.int64), len(targets)))
    return partitions


def correlate_columns(values: Array) -> Array:
    """Return the absolute correlations, with missing cells at their column's mean."""
    centers, scales = _compute_moments(values)
    scores = np.nan_to_num((values - centers) / scales)
    scores /= np.maximum(np.linalg.norm(scores, axis=0), 1e-300)
    return np.asarray(np.abs(scores.T @ scores))

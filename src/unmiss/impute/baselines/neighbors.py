"""Nearest-neighbor baselines, which impute from the most similar training rows."""

from functools import cached_property

import numpy as np

from unmiss.arrays import Array
from unmiss.impute.base import BaseImputer
from unmiss.kernels import kernel
from unmiss.models.problem import Learned, Problem, compute_baseline_values
from unmiss.parallel import blocks, parallel_map
from unmiss.stored import require, shaped, stored

_KNN_NEIGHBOR_COUNT = 5
_MAX_DONOR_ROWS = 20_000
_MIN_COMPLETE_ROW_FRACTION = 0.1  # With fewer complete rows, incomplete rows are donors too.
_ROWS_PER_BLOCK = 256
_MISMATCH_DEVIATIONS = 2  # The difference between two numbers, in standard deviations, that counts as one mismatch.
_MISSING_DONOR_DISTANCE = 0.5  # mismatches per missing cell of a donor
_DISTANCE_OFFSET = 1e-3  # mismatches; keeps the weight of an exact match finite
_MAX_QUERY_MAGNITUDE = 1e30  # within the range of float32


@stored("donors")
class DonorModel:
    """Fill each cell from the `n_neighbors` nearest donors in which it is observed.

    `donors` is (columns, rows), with the rows shuffled so that ties favor no part of the table. `levels` is each
    column's number of labels, or 0 if it is numeric. `typical` is each column's fill if no donor has a value.
    """

    levels: Array
    donors: Array
    typical: Array
    n_neighbors: int

    def __post_init__(self) -> None:
        column_count = len(self.levels)
        require(shaped(self.levels, np.int64, column_count), "columns")
        require(shaped(self.typical, np.float64, column_count), "columns")
        require(shaped(self.donors, np.float64, column_count, None), "donors")
        require(isinstance(self.n_neighbors, int) and 1 <= self.n_neighbors <= _MAX_DONOR_ROWS, "neighbours")

    @cached_property
    def _column_scales(self) -> Array:
        """Factors under which a mismatch, of labels or of numbers, is a difference of at least 1."""
        return np.where(self.levels > 0, 1.0, 1 / _MISMATCH_DEVIATIONS)

    @cached_property
    def _scaled_donors(self) -> Array:
        return (self.donors * self._column_scales[:, None]).astype(np.float32)

    def fill(self, x: Array, threads: int) -> Array:
        filled = np.where(np.isnan(x), self.typical, x)
        queries = np.clip(x * self._column_scales, -_MAX_QUERY_MAGNITUDE, _MAX_QUERY_MAGNITUDE).astype(np.float32)
        scaled_donors = self._scaled_donors

        def fill_block(rows: slice) -> None:
            _fill_from_neighbors(queries[rows], scaled_donors, self.donors, self.levels, self.n_neighbors, filled[rows])

        parallel_map(fill_block, blocks(len(x), _ROWS_PER_BLOCK), threads)
        return filled


@kernel
def _fill_from_neighbors(
    queries: Array, scaled_donors: Array, donors: Array, level_counts: Array, n_neighbors: int, filled: Array
) -> None:
    """Write the inverse-distance weighted mean or mode of the nearest donors to `filled` where `queries` is NaN."""
    column_count, donor_count = scaled_donors.shape
    distances = np.empty(donor_count, np.float32)
    neighbor_distances = np.empty(n_neighbors)
    neighbor_values = np.empty(n_neighbors)
    mismatch_distance = np.float32(1)
    missing_distance = np.float32(_MISSING_DONOR_DISTANCE)
    for row in range(len(queries)):
        # Compute the distance to every donor, over the columns that are observed in the query.
        distances[:] = 0
        for column in range(column_count):
            query_value = queries[row, column]
            if not np.isnan(query_value):
                for donor in range(donor_count):
                    difference = abs(scaled_donors[column, donor] - query_value)
                    distances[donor] += missing_distance if np.isnan(difference) else min(difference, mismatch_distance)

        for column in range(column_count):
            if not np.isnan(queries[row, column]):
                continue

            # Select the nearest donors in which `column` is observed, by insertion sort.
            neighbor_distances[:] = np.inf
            for donor in range(donor_count):
                if distances[donor] < neighbor_distances[n_neighbors - 1] and not np.isnan(donors[column, donor]):
                    rank = n_neighbors - 1
                    while rank > 0 and distances[donor] < neighbor_distances[rank - 1]:
                        neighbor_distances[rank] = neighbor_distances[rank - 1]
                        neighbor_values[rank] = neighbor_values[rank - 1]
                        rank -= 1
                    neighbor_distances[rank] = distances[donor]
                    neighbor_values[rank] = donors[column, donor]

            total_weight = 0.0
            weighted_offset = 0.0
            max_label_weight = 0.0
            for rank in range(n_neighbors):
                if neighbor_distances[rank] == np.inf:
                    break
                if level_counts[column] == 0:
                    # Averaging offsets from the nearest value reproduces that value exactly if all neighbors agree.
                    weight = 1 / (neighbor_distances[rank] + _DISTANCE_OFFSET)
                    total_weight += weight
                    weighted_offset += weight * (neighbor_values[rank] - neighbor_values[0])
                    filled[row, column] = neighbor_values[0] + weighted_offset / total_weight
                else:
                    label_weight = 0.0
                    for other in range(n_neighbors):
                        if neighbor_distances[other] < np.inf and neighbor_values[other] == neighbor_values[rank]:
                            label_weight += 1 / (neighbor_distances[other] + _DISTANCE_OFFSET)
                    if label_weight > max_label_weight:
                        max_label_weight = label_weight
                        filled[row, column] = neighbor_values[rank]


def _fit_donor_model(problem: Problem, n_neighbors: int) -> Learned:
    x = problem.x
    donor_rows = np.flatnonzero(~np.isnan(x)[:, problem.target_mask].any(axis=1))
    if len(donor_rows) < max(n_neighbors, _MIN_COMPLETE_ROW_FRACTION * len(x)):
        donor_rows = np.arange(len(x))
    donor_rows = np.random.default_rng(problem.seed).permutation(donor_rows)[:_MAX_DONOR_ROWS]
    donors = np.ascontiguousarray(x[donor_rows].T)
    return Learned(DonorModel(problem.levels, donors, compute_baseline_values(x, problem.levels), n_neighbors))


class HotDeckImputer(BaseImputer):
    """Copy each row's missing cells from the most similar complete row. Similarity is that of `KNNImputer`.

    Parameters
    ----------
    {shared}

    Examples
    --------
    >>> import polars as pl, unmiss
    >>> pets = pl.DataFrame({"legs": [4, 2] * 20, "pet": ["cat", "hen"] * 19 + [None, None]})
    >>> unmiss.baselines.HotDeckImputer().fit_transform(pets)["pet"].tail(2).to_list()
    ['cat', 'hen']
    """

    def _learn(self, problem: Problem) -> Learned:
        return _fit_donor_model(problem, n_neighbors=1)


class KNNImputer(BaseImputer):
    """Let the five most similar complete rows vote, weighted by inverse distance. Numbers get their weighted mean.

    The distance is Hamming's; two numbers count as a whole mismatch from two standard deviations apart, and in
    proportion below that. Where under a tenth of the rows are complete, any row that has the missing cell may vote,
    and each of its own gaps counts as half a mismatch. The model keeps up to 20,000 training rows.

    Parameters
    ----------
    {shared}

    Examples
    --------
    >>> import polars as pl, unmiss
    >>> pets = pl.DataFrame({"legs": [4, 2] * 20, "pet": ["cat", "hen"] * 19 + [None, None]})
    >>> unmiss.baselines.KNNImputer().fit_transform(pets)["pet"].tail(2).to_list()
    ['cat', 'hen']
    """

    def _learn(self, problem: Problem) -> Learned:
        return _fit_donor_model(problem, n_neighbors=_KNN_NEIGHBOR_COUNT)

"""Estimate the missing cells of a panel's columns from the joint model of its series."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from unmiss.arrays import Array
from unmiss.models.linked.autoregression import SeriesMatrix
from unmiss.models.linked.series_blocks import SeriesBlock
from unmiss.models.linked.series_grid import SeriesGrid
from unmiss.parallel import parallel_map

_MIN_VARIANCE = 1e-12  # of a standardized series


class JointEstimates(NamedTuple):
    """One entry per missing cell of a column."""

    means: Array
    deviations: Array
    outage_fractions: Array  # of the related series, which are missing at the same time; 1 if there are none


def estimate_cells(
    grid: SeriesGrid, series: SeriesMatrix, blocks: Sequence[SeriesBlock], missing_mask: Array, thread_count: int
) -> list[JointEstimates]:
    """Return the estimates for each column of the panel's `missing_mask`. `series` is that panel on the `grid`."""
    series_estimates: list[Array] = [np.zeros(0)] * series.values.shape[1]

    def estimate_block(block: SeriesBlock) -> None:
        standardized = block.standardize(series)
        moments = block.model.smooth(standardized, max(thread_count // len(blocks), 1))
        rows, columns = np.nonzero(block_mask := np.isnan(standardized.values))
        outage_fractions = 1 - np.sum(~block_mask, axis=1) / max(len(block.indices) - 1, 1)
        for position, index in enumerate(block.target_indices.tolist()):
            (means, variances), scale = moments[:, columns == position], block.scales[position]
            deviations = scale * np.sqrt(np.maximum(variances, _MIN_VARIANCE))
            fields = block.centers[position] + scale * means, deviations, outage_fractions[rows[columns == position]]
            series_estimates[index] = np.array(fields)

    parallel_map(estimate_block, blocks, thread_count)
    estimates, column_count = [], missing_mask.shape[1]
    for index, rows in enumerate(missing_mask.T):
        cell_indices = np.flatnonzero(np.isnan(series.values[:, index::column_count].T))
        requested = grid.group_indices[rows] * len(grid.histories) + grid.row_indices[rows]
        # A row that shares its group and time with an observed one has no missing cell in the grid, and gets NaN.
        positions = np.searchsorted(cell_indices, requested)
        positions[np.append(cell_indices, -1)[positions] != requested] = -1
        values = np.column_stack([*series_estimates[index::column_count], np.full(3, np.nan)])
        estimates.append(JointEstimates(*values[:, positions]))
    return estimates

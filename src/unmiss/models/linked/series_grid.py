"""Arrange the rows of a panel as a matrix of series at equal time steps."""

from dataclasses import dataclass

import numpy as np

from unmiss.arrays import Array
from unmiss.models.linked.autoregression import SeriesMatrix
from unmiss.panel import Panel

_MAX_BRIDGED_STEP_COUNT = 24  # A longer interval without rows starts a new segment.
_HARMONIC_COUNT = 4  # of each period
_MAX_STEP_ERROR = 0.25  # time steps
_MIN_REGULAR_FRACTION = 0.6  # of the steps
_MIN_DENSITY = 0.4  # rows per group and time, for the groups to be series side by side
MIN_SHARED_TIME_COUNT = 60  # for the same


@dataclass(frozen=True)
class SeriesGrid:
    """Row `i` of the panel is row `row_indices[i]` of the grid, in block `group_indices[i]` of its series."""

    row_indices: Array
    group_indices: Array
    covariates: Array
    histories: Array

    @classmethod
    def stack_groups(cls, panel: Panel, periods: Array) -> SeriesGrid:
        """The groups are segments of the same series, one for each column."""
        return cls._create(panel, np.arange(len(panel)), np.zeros(len(panel), np.intp), periods)

    @classmethod
    def align_groups(cls, panel: Panel, periods: Array) -> SeriesGrid:
        """Each column of each group is a series, so that a long table is arranged as its wide form is."""
        times = np.bincount(panel.moments, panel.clock) / np.bincount(panel.moments)
        return cls._create(Panel(np.zeros(len(times), np.intp), times), panel.moments, panel.members, periods)

    @classmethod
    def _create(cls, axis: Panel, axis_indices: Array, group_indices: Array, periods: Array) -> SeriesGrid:
        step_counts = np.maximum(np.floor(axis.steps + 0.499), 1)
        is_start = axis.firsts | (step_counts > _MAX_BRIDGED_STEP_COUNT)
        positions = np.cumsum(np.where(is_start, 1, step_counts)).astype(np.intp) - 1
        grid_rows = np.arange(positions[-1] + 1)
        histories = grid_rows - np.maximum.accumulate(np.isin(grid_rows, positions[is_start]) * grid_rows)
        times = np.interp(grid_rows, positions, axis.clock)
        frequencies = [k / period for period in periods for k in range(1, _HARMONIC_COUNT + 1) if period > 2 * k]
        angles = 2 * np.pi * np.outer(times, frequencies)
        covariates = np.column_stack([np.ones(len(times)), np.sin(angles), np.cos(angles)])
        return cls(positions[axis_indices], group_indices, covariates, histories)

    def to_matrix(self, values: Array) -> SeriesMatrix:
        """Arrange the panel's (rows, columns) `values`. Of two rows with the same group and time, the later counts."""
        matrix = np.full((len(self.histories), self.group_indices.max() + 1, values.shape[1]), np.nan)
        matrix[self.row_indices, self.group_indices] = values
        return SeriesMatrix(matrix.reshape(len(matrix), -1), self.covariates, self.histories)

    def to_rows(self, matrix: Array) -> Array:
        """Invert `to_matrix`."""
        return matrix.reshape(len(matrix), self.group_indices.max() + 1, -1)[self.row_indices, self.group_indices]


def create_segment_panel(histories: Array) -> Panel:
    """Return the rows of a grid that has these `histories` as a panel, with a group for each segment."""
    return Panel(np.cumsum(histories == 0), histories.astype(float))


def has_regular_steps(panel: Panel) -> bool:
    """Return whether most steps of `panel` are near a positive integer, so that a grid does not distort its times."""
    steps = panel.steps[~panel.firsts]
    is_regular = (np.abs(steps - np.rint(steps)) <= _MAX_STEP_ERROR) & (steps > _MAX_STEP_ERROR)
    return bool(np.count_nonzero(is_regular) > _MIN_REGULAR_FRACTION * len(steps))


def can_align_groups(panel: Panel) -> bool:
    """Return whether `panel` has several long groups that share most of their times."""
    group_count, time_count = panel.members[-1] + 1, panel.moments.max() + 1
    is_dense = len(panel) >= _MIN_DENSITY * group_count * time_count
    return bool(group_count > 1 and time_count >= MIN_SHARED_TIME_COUNT and is_dense)

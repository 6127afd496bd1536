"""Estimate the missing cells of numeric series from rows of the same or an earlier time."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from unmiss.arrays import Array
from unmiss.models.blending import fit_convex_weights
from unmiss.models.linked.power_scale import PowerScale, fit_power_scale
from unmiss.models.linked.series_blocks import SeriesBlock, fit_series_blocks
from unmiss.models.linked.series_grid import SeriesGrid, can_align_groups
from unmiss.panel import Panel
from unmiss.parallel import parallel_map
from unmiss.stored import require, shaped, stored, within

# The weights of the joint model, the group's mean, the same phase of earlier seasons, and the last value moved along
# that season. The last value takes the rest.
_PRIOR_WEIGHTS = np.array([0.4, 0.0, 0.0, 0.0])
_DISTANCE_EDGES = (1.5, 6.5, np.finfo(float).max)  # time steps since the last value, between the kinds of gap
_KIND_COUNT = len(_DISTANCE_EDGES) + 1
_MAX_DEVIATION_COUNT = 2  # of the joint model, by which another estimate may differ from its own
_SEASON_COUNT = 4  # that are averaged
_WARM_UP_ROW_COUNT = 200  # of each group, which are filtered before the first estimated row
_MAX_BLENDED_CELL_COUNT = 10_000  # the most recent of a column
_MIN_OBSERVED_COUNT = 5  # cells of a series, for the joint model to estimate it


class Candidates(NamedTuple):
    """Estimates of some missing cells of one column, on its power scale."""

    row_indices: Array
    last_values: Array
    differences: Array  # (cells, candidates) of the other estimates less `last_values`
    deviations: Array
    kinds: Array


@stored("forecaster")
class Forecaster:
    """The parameters that were learned from `row_count` rows. Times are unscaled, and `periods` count `step`s.

    `means` are on the `scales`, and NaN for a column without a value. `weights` is (columns, kinds, candidates).
    """

    row_count: int
    step: float
    periods: Array
    scales: list[PowerScale]
    means: Array
    blocks: list[SeriesBlock]
    weights: Array

    def __post_init__(self) -> None:
        column_count = len(self.scales)
        require(shaped(self.weights, np.float64, column_count, _KIND_COUNT, len(_PRIOR_WEIGHTS)), "forecast weights")
        require(self.step > 0 and all(within(block.indices, 0, column_count) for block in self.blocks), "forecaster")

    def transform(self, values: Array) -> Array:
        return np.array([scale.transform(column) for scale, column in zip(self.scales, values.T, strict=True)]).T

    def scale_times(self, panel: Panel) -> Panel:
        """Return `panel` in steps. Only equal times share a moment, so that a slightly later row is not used."""
        scaled = Panel(panel.groups, panel.clock / self.step)
        vars(scaled)["moments"] = np.unique(panel.clock, return_inverse=True)[1]
        return scaled

    def blend(self, column_index: int, candidates: Candidates) -> Array:
        weights = self.weights[column_index, candidates.kinds]
        return np.asarray(candidates.last_values + (candidates.differences * weights).sum(axis=1))


def fit_forecaster(values: Array, panel: Panel, step: float, periods: Array, thread_count: int) -> Forecaster:
    """Fit all but the weights, which are left at their priors. `panel` has unscaled times."""
    scales = [fit_power_scale(column, panel) for column in values.T]
    weights = np.tile(_PRIOR_WEIGHTS, (len(scales), _KIND_COUNT, 1))
    forecaster = Forecaster(len(values), step, periods, scales, np.zeros(0), [], weights)
    transformed, counts = forecaster.transform(values), np.count_nonzero(~np.isnan(values), axis=0)
    series = SeriesGrid.stack_groups(forecaster.scale_times(panel), periods).to_matrix(transformed)
    means = np.nansum(transformed, axis=0) / np.where(counts > 0, counts, np.nan)
    return replace(forecaster, means=means, blocks=fit_series_blocks(series, thread_count))


def fit_forecast_weights(samples: Array) -> Array:
    """Return one column's (kinds, candidates) weights, from the stacked results of `create_blend_samples`."""
    samples = samples[-_MAX_BLENDED_CELL_COUNT:]
    return fit_convex_weights(samples[:, 1:], samples[:, 0], _KIND_COUNT, _PRIOR_WEIGHTS)


def create_blend_samples(candidates: Candidates, true_values: Array) -> Array:
    """Return a row for each cell that has a true value: its kind, and its differences and residual without units."""
    rows = np.column_stack([candidates.differences, true_values - candidates.last_values])
    is_known = np.isfinite(rows).all(axis=1)
    size = np.abs(rows[is_known]).mean() if is_known.any() else 1.0
    return np.column_stack([candidates.kinds, rows / (size + 1e-300)])[is_known]


class IntervalForecast:
    """Estimates the rows of `panel` from `start_time` on. All that it learns is from the rows up to that time."""

    def __init__(
        self, forecaster: Forecaster, values: Array, panel: Panel, start_time: float, thread_count: int
    ) -> None:
        self._forecaster, self._thread_count = forecaster, thread_count
        self._panel, self._is_estimated = forecaster.scale_times(panel), panel.clock >= start_time
        is_known = panel.clock <= start_time
        known_counts = np.bincount(panel.members, is_known).astype(np.intp)[panel.members]
        positions = np.arange(len(panel)) - np.flatnonzero(panel.firsts)[panel.members]
        is_filtered = (positions >= known_counts - _WARM_UP_ROW_COUNT) & (panel.means(self._is_estimated) > 0)
        self._layouts = [
            (is_filtered, self._create_grid(SeriesGrid.stack_groups, panel[is_filtered]), forecaster.blocks)
        ]
        if can_align_groups(forecaster.scale_times(panel[is_known])):
            known_grid = self._create_grid(SeriesGrid.align_groups, panel[is_known])
            blocks = fit_series_blocks(known_grid.to_matrix(forecaster.transform(values[is_known])), thread_count)
            is_aligned = (known_counts > 0) & (positions >= known_counts - _WARM_UP_ROW_COUNT)
            self._layouts.append((is_aligned, self._create_grid(SeriesGrid.align_groups, panel[is_aligned]), blocks))

    def _create_grid(self, create: Callable[[Panel, Array], SeriesGrid], panel: Panel) -> SeriesGrid:
        return create(self._forecaster.scale_times(panel), self._forecaster.periods)

    def list_candidates(self, values: Array) -> list[Candidates]:
        """Return the candidates for each column's missing cells in the estimated rows of `values`."""
        transformed = self._forecaster.transform(values)
        joint = np.full((2, *values.shape), np.nan)
        for row_mask, grid, blocks in self._layouts:
            moments = self._filter_blocks(grid, blocks, transformed[row_mask])
            joint[:, row_mask] = np.where(np.isnan(moments), joint[:, row_mask], moments)
        return [self._create_candidates(index, column, joint[..., index]) for index, column in enumerate(transformed.T)]

    def _filter_blocks(self, grid: SeriesGrid, blocks: list[SeriesBlock], transformed: Array) -> Array:
        """Return the (2, rows, columns) means and deviations of the missing cells, or NaN."""
        series = grid.to_matrix(transformed)
        moments = np.full((2, *series.values.shape), np.nan)

        def filter_block(block: SeriesBlock) -> None:
            standardized = block.standardize(series)
            results = np.full((2, *standardized.values.shape), np.nan)
            results[:, np.isnan(standardized.values)] = block.model.filter(standardized)
            results[0], results[1] = block.centers + block.scales * results[0], block.scales * np.sqrt(results[1])
            results[..., block.observed_counts < _MIN_OBSERVED_COUNT] = np.nan
            moments[..., block.target_indices] = results[..., : block.target_count]

        parallel_map(filter_block, blocks, self._thread_count)
        return np.array([grid.to_rows(matrix) for matrix in moments])

    def _create_candidates(self, column_index: int, values: Array, joint: Array) -> Candidates:
        panel, missing_mask = self._panel, np.isnan(values)
        rows = np.flatnonzero(missing_mask & self._is_estimated)
        previous = panel.around(missing_mask)[0][self._is_estimated[missing_mask]]
        sums, counts = (np.bincount(panel.moments, item).cumsum() for item in (np.nan_to_num(values), ~missing_mask))
        column_means = np.where(counts > 0, sums / np.maximum(counts, 1), self._forecaster.means[column_index])
        last_values = np.where(previous < 0, column_means[panel.moments[rows]], values[previous])
        estimates = np.full((len(_PRIOR_WEIGHTS), len(rows)), np.nan)
        estimates[:2] = joint[0, rows], _compute_running_means(values, panel)[rows]
        if len(self._forecaster.periods):
            neighbours = panel.find_phase_neighbours(
                missing_mask, self._forecaster.periods[0], range(-_SEASON_COUNT, 0)
            )
            neighbours = neighbours[:, [rows, previous]]
            counts = np.count_nonzero(neighbours >= 0, axis=0)
            seasons = np.where(neighbours < 0, 0, values[neighbours]).sum(axis=0) / np.where(counts > 0, counts, np.nan)
            estimates[2:] = seasons[0], np.where(previous < 0, np.nan, last_values + seasons[0] - seasons[1])
        distances = np.where(previous < 0, np.inf, panel.clock[rows] - panel.clock[previous])
        # A weight that was learned while a series stayed near its mean must not pull it back once it has left.
        margins = _MAX_DEVIATION_COUNT * joint[1, rows]
        estimates = np.where(
            np.isnan(margins), estimates, np.clip(estimates, estimates[0] - margins, estimates[0] + margins)
        )
        differences = np.nan_to_num(estimates - last_values).T
        return Candidates(rows, last_values, differences, joint[1, rows], np.searchsorted(_DISTANCE_EDGES, distances))


def _compute_running_means(values: Array, panel: Panel) -> Array:
    """Return the mean of the observed `values` of each row's group up to that row, or NaN."""
    totals = np.pad(np.array([np.nan_to_num(values), ~np.isnan(values)]).cumsum(axis=1), [(0, 0), (1, 0)])
    sums, counts = totals[:, 1:] - totals[:, np.flatnonzero(panel.firsts)[panel.members]]
    return np.asarray(sums / np.where(counts > 0, counts, np.nan))

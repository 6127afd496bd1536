"""Blend the per-column linked model with a joint model of all the related series, such as a network of sensors."""

from collections.abc import Sequence
from itertools import pairwise, starmap
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.models.conformal import ConformalIntervals
from unmiss.models.linked.autoregression import SeriesMatrix
from unmiss.models.linked.gap_candidates import (
    CANDIDATE_COUNT,
    GAP_KIND_COUNT,
    MIN_JOINT_OUTAGE_FRACTION,
    BlendInputs,
    GapCandidates,
    SeriesScale,
)
from unmiss.models.linked.joint_estimates import estimate_cells
from unmiss.models.linked.line_fallback import LineFallback
from unmiss.models.linked.numbers import floored
from unmiss.models.linked.series_blocks import SeriesBlock, fit_series_blocks
from unmiss.models.linked.series_grid import SeriesGrid, can_align_groups
from unmiss.models.trees import Forest
from unmiss.panel import Panel
from unmiss.parallel import parallel_map
from unmiss.stored import require, shaped, stored, within

_STANDARD_COVERAGE = 0.68
_BATCH_ROW_COUNT = 200_000
_MAX_LOG_FACTOR = 1.0  # as in `ColumnTransform.from_scores`


@stored("network-column")
class NetworkColumn:
    """`weights` has a row for each kind of gap, and `forest` corrects that blend. `floor` is as in `LinkedNumber`."""

    target: int
    weights: Array
    predictor_indices: Array
    forest: Forest | None
    fallback: LineFallback
    floor: list[float] | None
    intervals: ConformalIntervals | None  # None keeps the base model's.

    def __post_init__(self) -> None:
        require(shaped(self.weights, np.float64, GAP_KIND_COUNT, CANDIDATE_COUNT), "network weights")

    def predict(
        self, cells: GapCandidates, scale: SeriesScale, levels: Sequence[float], base_widths: Array
    ) -> tuple[Array, Array]:
        """Return the scores of `cells`, and their half-widths at `levels`, of which the last is one deviation."""
        estimates = cells.blend(self.weights[cells.kinds])
        if self.forest:
            estimates += cells.deviations * self.forest.predict(cells.compute_features(estimates))[:, 0]
        model_weights = self.fallback.get_weights(cells.outage_distances)
        estimates = cells.line + model_weights * (estimates - cells.line)
        scores, widths = scale.invert(estimates), base_widths.copy()
        if self.intervals:
            difficulties = cells.compute_difficulties(estimates, scale)
            for level_widths, level in zip(widths, levels, strict=True):
                level_widths[:] = self.intervals.half_widths(difficulties, level)
        if scale.is_logarithmic and len(levels):
            # A fill is multiplied up from a median to a mean. A line needs none of that, and a square root half.
            log_factors = np.minimum((scale.scale * widths[-1]) ** 2 / 2, _MAX_LOG_FACTOR)
            scores -= (
                np.sign(estimates) * (1 - model_weights * (1 - scale.power_scale.power)) * log_factors / scale.scale
            )
        return floored(scores, self.floor), widths


@stored("sensor-network")
class NetworkModel:
    """Refines the `columns` of the `base` model. The joint model is of the features that `scales` name.

    If `aligns_groups`, each group has series of its own. A model knows no group, so the joint model is then fitted to
    the rows of each call. Otherwise the groups share the stored `blocks`.
    """

    base: Any
    scales: list[SeriesScale]
    periods: Array
    aligns_groups: bool
    blocks: list[SeriesBlock]
    columns: list[NetworkColumn]

    def __post_init__(self) -> None:
        require(all(within(block.indices, 0, len(self.scales)) for block in self.blocks), "network blocks")
        require({column.target for column in self.columns} <= {scale.index for scale in self.scales}, "network")

    @property
    def targets(self) -> list[int]:
        return sorted({*self.base.targets, *(column.target for column in self.columns)})

    @property
    def across(self) -> bool:
        return bool(self.aligns_groups or self.base.across)

    def assess(
        self, x: Array, panel: Panel, alone: Array, confidence: Array, levels: Sequence[float], threads: int
    ) -> dict[int, tuple[Array, Array]]:
        """As `LinkedModel.assess`."""
        base_results = self.assess_base(x, panel, alone, confidence, levels, threads)
        results = {index: (scores, widths[:-1]) for index, (scores, widths) in base_results.items()}
        columns = [column for column in self.columns if np.isnan(x[:, column.target]).any()]
        if not columns or (self.aligns_groups and not can_align_groups(panel)):
            return results
        if not (inputs := self.collect_inputs(x, panel, alone, base_results, threads)):
            return results
        scales = {scale.index: scale for scale in self.scales}

        def refine_column(column: NetworkColumn) -> tuple[Array, Array]:
            scale = scales[column.target]
            cells = inputs.collect_candidates(scale, column.predictor_indices)
            unknown = np.full((1 + len(levels), len(cells.base)), np.nan)
            scores, widths = results.get(column.target, (unknown[0], unknown[1:]))
            is_refined = np.isfinite(cells.base + cells.joint + cells.line)
            scores[is_refined], widths[:, is_refined] = column.predict(
                cells[is_refined], scale, levels, widths[:, is_refined]
            )
            return scores, widths

        return results | dict(
            zip((c.target for c in columns), parallel_map(refine_column, columns, threads), strict=True)
        )

    def assess_base(
        self, x: Array, panel: Panel, alone: Array, confidence: Array, levels: Sequence[float], threads: int
    ) -> dict[int, tuple[Array, Array]]:
        """Return the base model's results, with one standard deviation as the last level. `alone` is modified.

        That model learned how far to trust the row by itself from typical rows, so a row in a joint outage is ignored.
        """
        indices = [scale.index for scale in self.scales]
        if len(indices) > 1:
            missing_counts = sum(np.isnan(x[:, index]).astype(np.int32) for index in indices)
            is_joint_outage = missing_counts - 1 >= MIN_JOINT_OUTAGE_FRACTION * (len(indices) - 1)
            alone[np.flatnonzero(is_joint_outage)[:, None], indices] = np.nan
        # Unless it looks across groups, it can take a few groups at a time, which bounds its memory.
        starts = np.flatnonzero(panel.firsts)
        starts = starts[:1] if self.base.across else starts[np.unique(starts // _BATCH_ROW_COUNT, return_index=True)[1]]
        parts: dict[int, list[tuple[Array, Array]]] = {index: [] for index in self.base.targets}
        for rows in starmap(slice, pairwise([*starts, len(x)])):
            arguments = x[rows], panel[rows], alone[rows], confidence[rows], [*levels, _STANDARD_COVERAGE], threads
            for index, result in self.base.assess(*arguments).items():
                parts[index].append(result)
        return {
            index: (np.hstack([scores for scores, _ in items]), np.hstack([widths for _, widths in items]))
            for index, items in parts.items()
            if items
        }

    def arrange_series(self, x: Array, panel: Panel) -> tuple[SeriesGrid, SeriesMatrix, Array]:
        """Return the grid, the series of the features `x` on it, and the (groups, columns) means that they lack."""
        grid = (SeriesGrid.align_groups if self.aligns_groups else SeriesGrid.stack_groups)(panel, self.periods)
        values = np.empty((len(x), len(self.scales)), order="F")
        means = np.empty((panel.members[-1] + 1, len(self.scales)))
        for position, scale in enumerate(self.scales):
            column = scale.read_column(x)
            counts = np.maximum(np.bincount(panel.members, ~np.isnan(column)), 1)
            means[:, position] = np.bincount(panel.members, np.nan_to_num(column)) / counts
            values[:, position] = column - means[panel.members, position]
        return grid, grid.to_matrix(values), means

    def collect_inputs(
        self, x: Array, panel: Panel, alone: Array, base_results: dict[int, tuple[Array, Array]], threads: int
    ) -> BlendInputs | None:
        """Run the joint model, which is fitted to `x` unless it is stored. Return None if it cannot be fitted."""
        grid, series, means = self.arrange_series(x, panel)
        if not (blocks := self.blocks or fit_series_blocks(series, threads)):
            return None
        missing_mask = np.isnan(x)[:, [scale.index for scale in self.scales]]
        all_estimates, completed = estimate_cells(grid, series, blocks, missing_mask, threads), x.astype(np.float32)
        for scale, estimates, rows, group_means in zip(
            self.scales, all_estimates, missing_mask.T, means.T, strict=True
        ):
            estimates.means[:] += group_means[panel.members[rows]]
            completed[rows, scale.index] = scale.invert(estimates.means)
        joint = {scale.index: estimates for scale, estimates in zip(self.scales, all_estimates, strict=True)}
        return BlendInputs(x, panel, alone, completed, base_results, joint, blocks)

"""Learn how to blend the joint model with the per-column one, on cells that are hidden as the real gaps are."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from unmiss.arrays import Array
from unmiss.models.blending import fit_convex_weights
from unmiss.models.columnwise.boosting import boost, boosting_params
from unmiss.models.conformal import fit_intervals
from unmiss.models.linked.gap_candidates import DISTANCE_EDGES, GAP_KIND_COUNT, GapCandidates, SeriesScale
from unmiss.models.linked.hiding import circumstances, hide_joint_outages, like_real, summarize_held_out
from unmiss.models.linked.line_fallback import LineFallback, fit_line_fallbacks
from unmiss.models.linked.measures import learn_by_measure
from unmiss.models.linked.network import NetworkColumn, NetworkModel
from unmiss.models.linked.numbers import FOLDS, fit_floor, floored
from unmiss.models.linked.power_scale import PowerScale, fit_power_scale
from unmiss.models.linked.series_blocks import SeriesBlock, correlate_columns
from unmiss.models.linked.series_grid import SeriesGrid, can_align_groups, create_segment_panel, has_regular_steps
from unmiss.models.problem import HeldOut, Learned, LinkedProblem
from unmiss.models.trees import Forest
from unmiss.panel import Panel
from unmiss.parallel import parallel_map

_MIN_ROW_COUNT = 30
_MAX_ALIGNED_SERIES_COUNT = 3_000
_TRAINING_ROW_COUNT, _MAX_COPY_COUNT = 8_000, 6
_MAX_TRAINING_CELL_COUNT = 3_000_000  # in one copy
_MIN_CELL_COUNT = 30  # hidden in a column
_MAX_COLUMN_CELL_COUNT = 60_000
_STRETCH_COUNT = 40  # of consecutive rows or times, which are assigned to folds
_PRIOR_WEIGHTS = np.array([0.3, 0.05])
_COMMON_FRACTIONS = (1.0, 0.7, 0.35, 0.0)
_MAX_RESIDUAL = 6  # root mean squares, at which an error is capped
_MIN_FOREST_CELL_COUNT = 300
_MIN_LEAF_SIZE, _TREE_DEPTH = 20, 5
_MAX_PREDICTOR_COUNT = 16  # other features, which the trees read
_MAX_CORRELATED_ROW_COUNT = 3_000
_MIN_GAIN_Z_SCORE = 1.25
_CLEAR_GAIN = 0.1  # fraction of the root mean squared error, averaged over the columns
_MIN_GAIN = 0.005  # fraction of the root mean squared error


@dataclass(frozen=True)
class _HiddenCells:
    """The hidden cells of one column in all copies of the table. The last axis is the cells."""

    scale: SeriesScale
    predictor_indices: list[int]
    candidates: GapCandidates
    row_indices: Array
    true_scores: Array
    circumstances: Array
    folds: Array

    @property
    def true_values(self) -> Array:
        return self.scale.transform(self.true_scores)

    @property
    def stretches(self) -> Array:
        """A code for each cell's range of rows, within which errors are dependent."""
        return np.asarray(self.row_indices * _STRETCH_COUNT // (self.row_indices.max() + 1))

    def compute_blend_samples(self) -> Array:
        """Return the rows for `fit_convex_weights` without units. A cell counts for less where more is unknown."""
        candidates = self.candidates
        rows = np.column_stack([candidates.differences, self.true_values - candidates.base])
        rows /= np.sqrt(candidates.deviations)[:, None]
        return np.asarray(rows / (np.abs(rows[:, -1]).mean() + 1e-300))

    def compute_relative_errors(self, estimates: Array) -> Array:
        """Return the (2, cells) absolute errors of `estimates` and of the line, in units of their mean."""
        errors = np.abs(np.array([estimates, self.candidates.line]) - self.true_values)
        return np.asarray(errors / (errors.mean() + 1e-300))

    def has_gain(self, estimates: Array) -> bool:
        """Return whether `estimates` are better than the base model's, in more than a few outages."""
        gains = np.abs(self.candidates.base - self.true_values) - np.abs(estimates - self.true_values)
        gains = np.bincount(self.stretches, gains)
        is_significant = bool(gains.sum() > _MIN_GAIN_Z_SCORE * np.linalg.norm(gains))
        return is_significant and self.compute_loss(estimates) < 1 - _MIN_GAIN

    def compute_loss(self, estimates: Array) -> float:
        """Return the root mean squared error in units of the base model's, with outliers capped."""
        base_errors = np.abs(self.candidates.base - self.true_values)
        cap = _MAX_RESIDUAL * np.sqrt(np.mean(base_errors**2))
        errors = np.minimum([np.abs(estimates - self.true_values), base_errors], cap)
        error, base_error = np.linalg.norm(errors, axis=1)
        return float(error / base_error) if base_error else 1.0


class _Blend(NamedTuple):
    """A column's parameters and its out-of-fold `estimates`, which are the base model's unless it `has_gain`."""

    weights: Array
    forest: Forest | None
    estimates: Array
    has_gain: bool


def learn_network(problem: LinkedProblem) -> Learned:
    """Learn the per-column model, and refine the numeric series that gain from a joint model."""
    base = learn_by_measure(problem)
    x, panel = problem.extended_rows or (problem.rows.x, problem.panel)
    indices = [index for index in problem.targets if not problem.rows.levels[index]]
    if not has_regular_steps(panel) or len(x) < _MIN_ROW_COUNT or not indices:
        return base
    problem.rows.progress("Learning from related series", 0, 1)
    series_count = len(indices) * (panel.members[-1] + 1)
    aligns_groups = bool(problem.across and can_align_groups(panel) and series_count <= _MAX_ALIGNED_SERIES_COUNT)
    scales = [_fit_scale(index, problem.value_scales[index], x, panel) for index in indices]
    model = NetworkModel(base.model, scales, problem.periods, aligns_groups, [], [])
    columns, blocks = _hide_and_estimate(model, problem, x, panel)
    if not columns:
        return base
    blends, real_mask = _select_blends(columns, problem.rows.seed, problem.rows.threads), np.isnan(x)
    errors = [cells.compute_relative_errors(blend.estimates) for cells, blend in zip(columns, blends, strict=True)]
    fallbacks = fit_line_fallbacks(
        errors,
        [cells.candidates.outage_distances for cells in columns],
        [cells.stretches for cells in columns],
        np.array(DISTANCE_EDGES),
    )
    network_columns, held_out = [], dict(base.held_out)
    for cells, blend, fallback in zip(columns, blends, fallbacks, strict=True):
        column, scores = _calibrate_column(cells, blend, fallback, real_mask, panel)
        base_scores = base.held_out.get(column.target)
        if scores:
            gain = 1 - (1 - scores.gain) * (1 - (base_scores.gain if base_scores else 0))
            held_out[column.target] = replace(scores, gain=gain, is_of_extended_rows=problem.extended_rows is not None)
        if scores or base_scores:
            network_columns.append(column)
    if not network_columns:
        return base
    # The intervals were calibrated on the variances of these blocks, which a refit on all cells would lower.
    return Learned(replace(model, columns=network_columns, blocks=[] if aligns_groups else blocks), held_out)


def _fit_scale(index: int, value_scale: Array, x: Array, panel: Panel) -> SeriesScale:
    scale = SeriesScale(index, bool(value_scale[0]), float(value_scale[1]), float(value_scale[2]), PowerScale())
    return replace(scale, power_scale=fit_power_scale(scale.transform(x[:, index]), panel))


def _hide_and_estimate(
    model: NetworkModel, problem: LinkedProblem, x: Array, panel: Panel
) -> tuple[list[_HiddenCells], list[SeriesBlock]]:
    """Return the hidden cells of each column that has enough, and the joint model of the last copy."""
    rng, indices = np.random.default_rng([problem.rows.seed, 4]), [scale.index for scale in model.scales]
    alone = np.full(x.shape, np.nan) if problem.extended_rows else problem.alone
    row_count = len(x) if model.aligns_groups else min(len(x), _MAX_TRAINING_CELL_COUNT // len(indices))
    x, panel, alone = x[:row_count], panel[:row_count], alone[:row_count]
    grid = (SeriesGrid.align_groups if model.aligns_groups else SeriesGrid.stack_groups)(panel, np.zeros(0))
    grid_mask, time_count = np.isnan(grid.to_matrix(x[:, indices]).values), len(grid.histories)
    segments = create_segment_panel(grid.histories)
    folds = (rng.permutation(_STRETCH_COUNT) % FOLDS)[grid.row_indices * _STRETCH_COUNT // time_count]
    correlations, threads = correlate_columns(x[:: 1 + len(x) // _MAX_CORRELATED_ROW_COUNT]), problem.rows.threads
    np.fill_diagonal(correlations, -1)
    predictors = np.argsort(-correlations, axis=1, kind="stable")[:, : min(_MAX_PREDICTOR_COUNT, x.shape[1] - 1)]
    copies: dict[int, list[_HiddenCells]] = {index: [] for index in indices}
    for _ in range(int(np.clip(round(_TRAINING_ROW_COUNT / time_count), 1, _MAX_COPY_COUNT))):
        masked = x.copy()
        masked[:, indices] = np.where(grid.to_rows(hide_joint_outages(grid_mask, segments, rng)), np.nan, x[:, indices])
        masked_alone, missing_mask = alone.copy(), np.isnan(masked)
        base_results = model.assess_base(masked, panel, masked_alone, np.broadcast_to(1.0, x.shape), [], threads)
        inputs = model.collect_inputs(masked, panel, masked_alone, base_results, threads)
        for scale in model.scales:
            # The row model's out-of-fold predictions stand in for the base model, if there are any.
            has_row_predictions = np.isinf(problem.errors[index := scale.index]) and not problem.extended_rows
            if not inputs or not (index in base_results or has_row_predictions):
                continue
            candidates = inputs.collect_candidates(scale, predictors[index])
            rows = np.flatnonzero(missing_mask[:, index])
            cells = np.flatnonzero(np.isfinite(x[rows, index] + candidates.base + candidates.joint + candidates.line))
            cells = cells[:: 1 + len(cells) // _MAX_COLUMN_CELL_COUNT]
            situations, rows = circumstances(missing_mask, index, panel)[:, cells], rows[cells]
            copies[index].append(
                _HiddenCells(
                    scale, predictors[index].tolist(), candidates[cells], rows, x[rows, index], situations, folds[rows]
                )
            )
    columns = [_concatenate_copies(items) for items in copies.values() if items]
    return [cells for cells in columns if len(cells.row_indices) >= _MIN_CELL_COUNT], inputs.blocks if inputs else []


def _concatenate_copies(copies: list[_HiddenCells]) -> _HiddenCells:
    def concatenate_fields(items: list[_HiddenCells] | list[GapCandidates]) -> dict[str, Array]:
        names = [name for name, value in vars(items[0]).items() if isinstance(value, np.ndarray)]
        return {name: np.concatenate([getattr(item, name) for item in items], axis=-1) for name in names}

    candidates = GapCandidates(**concatenate_fields([cells.candidates for cells in copies]))
    return _HiddenCells(copies[0].scale, copies[0].predictor_indices, candidates, **concatenate_fields(copies))


def _fit_blends(columns: list[_HiddenCells]) -> tuple[list[Array], list[Array]]:
    """Return each column's weights by kind of gap, and its out-of-fold estimates.

    Like sensors do best with common weights and unlike series with their own, so the folds choose a mixture.
    """
    samples = [cells.compute_blend_samples() for cells in columns]
    kinds, folds = [cells.candidates.kinds for cells in columns], [cells.folds for cells in columns]

    def fit_weights(samples: Array, kinds: Array, folds: Array) -> Array:
        """Return weights without each fold, and then from all cells."""
        masks = (folds != fold for fold in range(FOLDS + 1))
        return np.array([fit_convex_weights(samples[m], kinds[m], GAP_KIND_COUNT, _PRIOR_WEIGHTS) for m in masks])

    common_weights = fit_weights(*map(np.concatenate, (samples, kinds, folds)))
    own_weights, trials = list(map(fit_weights, samples, kinds, folds, strict=True)), []
    for fraction in _COMMON_FRACTIONS:
        weights = [fraction * common_weights + (1 - fraction) * item for item in own_weights]
        pairs = zip(columns, weights, strict=True)
        estimates = [cells.candidates.blend(item[cells.folds, cells.candidates.kinds]) for cells, item in pairs]
        trials.append(([item[-1] for item in weights], estimates))
    return min(trials, key=lambda trial: _compute_mean_loss(columns, trial[1]))


def _compute_mean_loss(columns: list[_HiddenCells], estimates: list[Array]) -> float:
    return float(np.mean(list(map(_HiddenCells.compute_loss, columns, estimates, strict=True))))


def _select_blends(columns: list[_HiddenCells], seed: int, thread_count: int) -> list[_Blend]:
    """Return each column's blend. If the columns gain clearly as a whole, one of them needs no evidence of its own."""
    all_weights, all_estimates = _fit_blends(columns)
    is_clear = _compute_mean_loss(columns, all_estimates) < 1 - _CLEAR_GAIN

    def select_blend(index: int) -> _Blend:
        cells, weights = columns[index], all_weights[index]
        forest, estimates = _fit_forest(cells, all_estimates[index], seed)
        if cells.has_gain(estimates) or (is_clear and cells.compute_loss(estimates) < 1 + _CLEAR_GAIN):
            return _Blend(weights, forest, estimates, has_gain=True)
        return _Blend(0 * weights, None, cells.candidates.base, has_gain=False)

    return parallel_map(select_blend, range(len(columns)), thread_count)


def _calibrate_column(
    cells: _HiddenCells, blend: _Blend, fallback: LineFallback, real_mask: Array, panel: Panel
) -> tuple[NetworkColumn, HeldOut | None]:
    """Return the column's model and, if the blend gains, the hidden cells that stand for the gaps in `real_mask`."""
    scale, candidates = cells.scale, cells.candidates
    estimates = candidates.line + fallback.get_weights(candidates.outage_distances) * (
        blend.estimates - candidates.line
    )
    scores = scale.invert(estimates)
    scores = floored(scores, floor := fit_floor(scores, cells.true_scores))
    predictor_indices = np.array(cells.predictor_indices if blend.forest else [], np.int64)
    column = NetworkColumn(scale.index, blend.weights, predictor_indices, blend.forest, fallback, floor, None)
    if not blend.has_gain:
        return column, None
    picks = like_real(cells.circumstances, circumstances(real_mask, scale.index, panel))
    intervals = fit_intervals(candidates.compute_difficulties(estimates, scale), scores - cells.true_scores, picks)
    line, gain = scale.invert(candidates.line), 1 - cells.compute_loss(estimates)
    tested = HeldOut(cells.row_indices, cells.true_scores, scores, line, gain=gain)
    held_out = summarize_held_out(tested, picks, np.zeros(len(scores)), real_mask[:, scale.index], panel)
    return replace(column, intervals=intervals), held_out


def _fit_forest(cells: _HiddenCells, estimates: Array, seed: int) -> tuple[Forest | None, Array]:
    """Return trees that correct the `estimates` if they lower the error, and the out-of-fold estimates."""
    if len(estimates) < _MIN_FOREST_CELL_COUNT:
        return None, estimates
    deviations = cells.candidates.deviations
    targets = (cells.true_values - estimates) / deviations
    limit = _MAX_RESIDUAL * np.quantile(np.abs(targets), 0.68)
    forest, corrections = boost(
        cells.candidates.compute_features(estimates),
        np.clip(targets, -limit, limit),
        np.zeros((len(targets), 1), np.float32),
        cells.folds,
        boosting_params(len(targets), 1)._replace(models=FOLDS, least_rows=_MIN_LEAF_SIZE, depth=_TREE_DEPTH),
        seed,
    )
    corrected = estimates + deviations * corrections[:, 0]
    is_better = cells.compute_loss(corrected) < (1 - _MIN_GAIN) * cells.compute_loss(estimates)
    return (forest, corrected) if is_better else (None, estimates)

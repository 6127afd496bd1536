"""Use the order of the rows: sorted columns, counters, keys in blocks, and series without a time column."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from unmiss.arrays import Array
from unmiss.impute.distributions import ScoreDistribution
from unmiss.impute.held_out import ColumnEvaluation
from unmiss.impute.state import ImputationState
from unmiss.models.adjacent_rows import CONTEXTS, DIFFERING, ONE_SIDED, Neighbours, find_usual_step
from unmiss.stored import require, shaped, stored
from unmiss.table.schema import Schema

_LINE_WEIGHTS = np.array([[0.25], [0.5], [0.75], [1.0]])  # of the interpolation, in a blend with the row's prediction
_MAX_DISORDER = 0.95  # of adjacent rows' differences to those of distant rows, for a column to be tested at all
_MAX_DISORDER_INCREASE = 0.25  # in new rows, beyond which they are not in the order of the fit
_MAX_COMPARED_ROW_COUNT = 5_000
_MIN_CELL_COUNT = 5  # held-out cells in a context
_MIN_GAIN = 0.05  # of the mean loss
_MIN_GAIN_Z_SCORE = 2.5
_MAX_LOSS = 3.0  # scores, so that one outlier does not decide
_DISTANCE_EXPONENT = 0.25  # with which an error grows; that of a random walk would be 0.5
_ERROR_QUANTILES = np.linspace(0, 1, 101)


@stored("row-order")
class RowOrderModel:
    """For each context of a cell in column `column_index`, the index of the candidate that predicts it, or 0 for none.

    `errors` has quantiles of each context's absolute errors per unit of difficulty or, for labels, its error rate.
    """

    column_index: int
    step: float
    disorder: float
    typical_gap: float  # the mean difference of two neighbours' scores
    choices: Array
    errors: Array

    def __post_init__(self) -> None:
        require(shaped(self.choices, np.int64, len(CONTEXTS)), "row order")
        require(shaped(self.errors, np.float64, len(CONTEXTS), len(_ERROR_QUANTILES)), "row order")


@dataclass(frozen=True)
class _Candidates:
    """(candidates, cells) of scores, the first being the row model's, and what decides among them."""

    scores: Array
    contexts: Array
    gaps: Array
    distances: Array

    @classmethod
    def build(cls, schema: Schema, index: int, neighbours: Neighbours, step: float, row_scores: Array) -> _Candidates:
        groups, contexts = np.full(len(row_scores), -1), neighbours.classify(step)
        implied = schema.to_scores(index, neighbours.continue_steps(step), groups)
        nearest = np.where(neighbours.distances[0] <= neighbours.distances[1], *implied)
        if schema.columns[index].has_labels:
            candidates = [row_scores, nearest, np.where((implied == row_scores).any(axis=0), row_scores, nearest)]
        else:
            line = schema.to_scores(index, neighbours.interpolate(), groups)
            closest = np.where(np.less_equal(*np.abs(implied - row_scores)), *implied)
            clipped = np.clip(row_scores, implied.min(axis=0), implied.max(axis=0))
            candidates = [row_scores, nearest, closest, clipped, *(row_scores + _LINE_WEIGHTS * (line - row_scores))]
        gaps = np.abs(implied[0] - implied[1])
        return cls(np.array(candidates), contexts, gaps, np.abs(neighbours.distances).min(axis=0))

    def compute_difficulties(self, typical_gap: float) -> Array:
        """Return a scale for each cell's error: it grows with its neighbours' difference and distance."""
        gap_factors = np.where(self.contexts == DIFFERING, np.sqrt(self.gaps + typical_gap), 1)
        return gap_factors * self.distances**_DISTANCE_EXPONENT


@stored("row-order-stage")
class RowOrderStage:
    models: list[RowOrderModel]

    def predict_cells(self, state: ImputationState) -> Iterator[ScoreDistribution]:
        for model in self.models:
            distribution, column = state.score_distributions.get(model.column_index), state.schema.columns
            values = state.encoded_values[:, model.column_index]
            has_labels = column[model.column_index].has_labels
            if not distribution or not _measure_disorder(values, has_labels) <= model.disorder + _MAX_DISORDER_INCREASE:
                continue
            neighbours = Neighbours.find(values, distribution.row_indices)
            candidates = _Candidates.build(
                state.schema, model.column_index, neighbours, model.step, distribution.scores
            )
            choices = model.choices[candidates.contexts]
            quantile_indices = np.ceil(np.array(distribution.coverages) * (len(_ERROR_QUANTILES) - 1)).astype(np.intp)
            half_widths = model.errors[candidates.contexts, quantile_indices[:, None]]
            if not has_labels:
                half_widths = half_widths * candidates.compute_difficulties(model.typical_gap)
            yield replace(
                distribution,
                scores=candidates.scores[choices, np.arange(len(choices))],
                half_widths=np.where(choices > 0, half_widths, distribution.half_widths).astype(np.float32),
            )


def fit_row_order_stage(
    state: ImputationState, evaluations: dict[int, ColumnEvaluation], rng: np.random.Generator
) -> RowOrderStage | None:
    """Return a stage for the columns in which adjacent rows beat `evaluations` on their cells, and update those."""
    models = []
    for index, evaluation in list(evaluations.items()):
        transform = state.schema.transform_by_column.get(index)
        if evaluation.row_indices is None or (transform and transform.group_column_index is not None):
            continue
        if result := _fit_column(state, index, evaluation, rng):
            models.append(result[0])
            evaluations[index] = result[1]
    return RowOrderStage(models) if models else None


def _fit_column(
    state: ImputationState, index: int, evaluation: ColumnEvaluation, rng: np.random.Generator
) -> tuple[RowOrderModel, ColumnEvaluation] | None:
    schema, values, has_labels = state.schema, state.encoded_values[:, index], state.schema.columns[index].has_labels
    missing_rows, rows = np.flatnonzero(np.isnan(values)), np.asarray(evaluation.row_indices)
    if not len(missing_rows) or not (disorder := _measure_disorder(values, has_labels)) <= _MAX_DISORDER:
        return None
    # Each held-out cell has no neighbour nearer than those of a missing cell, and none on a side where that has none.
    distances = Neighbours.find(values, rng.choice(missing_rows, len(rows))).distances
    neighbours = Neighbours.find(values, rows, np.where(distances < 0, len(values), distances))
    groups, step = np.full(len(rows), -1), 0.0 if has_labels else find_usual_step(values)
    true_scores = schema.to_scores(index, evaluation.true_values, groups)
    candidates = _Candidates.build(
        schema, index, neighbours, step, schema.to_scores(index, evaluation.predictions, groups)
    )
    contexts = np.where(np.isnan(neighbours.values[0]), -1, candidates.contexts)
    residuals = 1.0 * (candidates.scores != true_scores) if has_labels else np.abs(candidates.scores - true_scores)
    typical_gap = float(np.mean(candidates.gaps[contexts == DIFFERING])) if DIFFERING in contexts else 1.0
    difficulties = candidates.compute_difficulties(typical_gap)
    choices, errors = np.zeros(len(CONTEXTS), np.int64), np.zeros((len(CONTEXTS), len(_ERROR_QUANTILES)))
    for context in CONTEXTS:
        mask, candidate_count = contexts == context, len(residuals)
        if context == ONE_SIDED and len(np.unique(rows[mask])) < _MIN_CELL_COUNT:
            # The nearest row needs one side only, so every cell can test it.
            mask, candidate_count, difficulties = contexts >= 0, 2, candidates.distances**_DISTANCE_EXPONENT
        choices[context] = choice = _select_candidate(residuals[:candidate_count, mask], rows[mask])
        if choice and has_labels:
            errors[context] = (residuals[choice, mask].sum() + 0.5) / (mask.sum() + 1)
        elif choice:
            probabilities = np.minimum(_ERROR_QUANTILES * (1 + 1 / mask.sum()), 1)
            errors[context] = np.quantile(residuals[choice, mask] / difficulties[mask], probabilities)
    if not choices.any():
        return None
    cell_choices = np.where(contexts < 0, 0, choices[contexts])
    predictions = schema.round_scores(index, candidates.scores[cell_choices, np.arange(len(rows))], groups)
    predictions = np.where(cell_choices > 0, predictions, evaluation.predictions)
    model = RowOrderModel(index, step, disorder, typical_gap, choices, errors)
    return model, replace(evaluation, predictions=predictions, is_baseline=False)


def _select_candidate(residuals: Array, row_indices: Array) -> int:
    """Return the candidate with the least loss if it clearly beats the first, and else 0."""
    if len(np.unique(row_indices)) < _MIN_CELL_COUNT:
        return 0
    capped = np.minimum(residuals, _MAX_LOSS)
    # The absolute error rewards exact cells, and the squared one guards against rare large errors.
    losses = capped.mean(axis=1) + np.sqrt(np.mean(capped**2, axis=1))
    best = int(losses.argmin())
    gains = np.bincount(row_indices, capped[0] - capped[best])  # A row that is held out twice counts once.
    z_score = min(_MIN_GAIN_Z_SCORE, np.sqrt(np.count_nonzero(gains)) / 2)
    return best if losses[best] < (1 - _MIN_GAIN) * losses[0] and gains.sum() > z_score * np.linalg.norm(gains) else 0


def _measure_disorder(values: Array, has_labels: bool) -> float:
    """Return how much adjacent observed cells differ, relative to cells at random; NaN if that cannot be measured."""
    observed = values[~np.isnan(values)][:_MAX_COMPARED_ROW_COUNT]
    differences = np.diff([observed, np.random.default_rng(0).permutation(observed)], axis=1)
    adjacent, shuffled = (
        np.count_nonzero(differences, axis=1) if has_labels else np.sqrt(np.abs(differences)).sum(axis=1)
    )
    return float(adjacent / shuffled) if shuffled else np.nan

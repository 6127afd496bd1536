"""Fit the text, coordinate and key models of each column, and keep those that reduce its held-out error."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.impute.held_out import ColumnEvaluation
from unmiss.impute.method_fitting import FitContext, MethodFit
from unmiss.impute.stages.predictors.candidates import (
    Candidates,
    KeyColumn,
    acts_as_codes,
    are_crossed,
    count_key_pairs,
)
from unmiss.impute.stages.predictors.inputs import TableInputs
from unmiss.impute.stages.predictors.stage import UNKNOWN_DEVIATION, PredictorColumn, PredictorStage
from unmiss.impute.state import ImputationState
from unmiss.models.gaussian.encoding import MOST_CLASSES
from unmiss.models.predictors.base import Evidence, PredictorModel, Target
from unmiss.models.predictors.class_means import fit_class_means
from unmiss.models.predictors.covariates import Covariates, solve_least_squares
from unmiss.models.predictors.key_effects import fit_key_effects
from unmiss.models.predictors.keys import Key, fit_key_votes
from unmiss.models.predictors.kriging import fit_kriging
from unmiss.models.predictors.ngrams import Vocabulary
from unmiss.models.predictors.screening import score_key
from unmiss.models.predictors.stacking import RowPrediction, fit_label_stack, fit_number_stack, stack_novelties
from unmiss.models.predictors.text_classifier import fit_text_classifier
from unmiss.models.predictors.text_regression import fit_text_regression
from unmiss.models.problem import HeldOut
from unmiss.parallel import parallel_map
from unmiss.table.settings import ColumnSettings

_MAX_COLUMN_COUNT = 128  # to fit. In a wider table, they are the first that have missing cells.
_MIN_CELL_COUNT, _MAX_CELL_COUNT = 30, 8_000  # held-out cells of a column
_MAX_RANKED_CELL_COUNT = 16_000_000  # held-out cells times classes
_MIN_RARE_FRACTION = 0.1  # of a column's cells
_SCREENED_OUTPUT_COUNT = 2  # of a label's embedding
_MAX_KEY_COUNT = 6
_MIN_SUPPORTING_Z_SCORE = 4.0  # for a key to join those that passed the screen
_MAX_PAIR_FRACTION = 0.6  # distinct pairs per row, for two keys to have an effect for each pair
_MIN_GAIN = 0.01  # of the squared error, or of a label's Brier score
_MIN_GAIN_Z_SCORE = 1.5
_MAX_ASSESSED_CELL_COUNT = 500  # missing cells, on which the novelty of all is judged


def fit_predictor_stage(
    state: ImputationState,
    method_fit: MethodFit,
    evaluations: Mapping[int, ColumnEvaluation],
    settings: ColumnSettings,
    context: FitContext,
) -> tuple[PredictorStage | None, dict[int, HeldOut]]:
    """Return a stage for the columns of `evaluations` that gain, and their replacements in `method_fit.held_out`."""
    schema, vocabularies, seed = state.schema, dict[int, Vocabulary](), context.seed
    row_order = np.random.default_rng(seed).permutation(state.table.frame.n_rows)
    candidates = Candidates(TableInputs(state, vocabularies), vocabularies, settings, row_order)
    column_indices = [j for j, evaluation in evaluations.items() if evaluation.row_indices is not None]
    if not context.fills_new_rows or len(column_indices) > _MAX_COLUMN_COUNT:
        has_pending_cells = (state.unknown_mask & ~state.decided_mask).any(axis=0)
        column_indices = [index for index in column_indices if has_pending_cells[index]][:_MAX_COLUMN_COUNT]
    if not (column_indices and (schema.coordinates or candidates.text_indices or candidates.keys)):
        return None, {}
    priorities = np.argsort(row_order)
    fits = [
        _ColumnFit(
            candidates,
            index,
            method_fit.held_out[schema.feature_indices[index]],
            method_fit.row_indices,
            priorities,
            seed,
        )
        for index in column_indices
    ]
    fits = [fit for fit in fits if fit.screen()]
    results = [result for result in parallel_map(_ColumnFit.run, fits, context.thread_count) if result]
    if not results:
        return None, {}
    columns = [column for column, _ in results]
    used_indices = {index for column in columns for model in column.models for index in model.column_indices}
    text_indices = sorted(used_indices & vocabularies.keys())
    stage = PredictorStage(columns, text_indices, [vocabularies[index] for index in text_indices])
    return stage, {schema.feature_indices[column.column_index]: cells for column, cells in results}


class _ColumnFit:
    """`screen` selects the predictors to try, and `run` fits and tests them."""

    def __init__(
        self, candidates: Candidates, index: int, held_out: HeldOut, row_indices: Array, priorities: Array, seed: int
    ) -> None:
        self.candidates, self.inputs, self.index, self.held_out = candidates, candidates.inputs, index, held_out
        self.schema = schema = self.inputs.state.schema
        feature_index = schema.feature_indices[index]
        values, class_count = self.inputs.features[:, feature_index], int(schema.level_counts[feature_index])
        rows = row_indices[held_out.row_indices]
        cells = np.unique(priorities[rows], return_index=True)[1]
        cell_count = min(_MAX_CELL_COUNT, _MAX_RANKED_CELL_COUNT // (1 + class_count))
        self.cells = cells = cells[~np.isnan(values[rows[cells]])][:cell_count]
        train_rows = candidates.row_order[~np.isnan(values[candidates.row_order])]
        self.target = Target(feature_index, values, class_count, train_rows, rows[cells], seed)
        self.truth = values[rows[cells]]
        deviations = (
            np.full(len(cells), UNKNOWN_DEVIATION) if held_out.deviations is None else held_out.deviations[cells]
        )
        self.row = RowPrediction(held_out.predicted[cells].astype(float), deviations)
        # The row model has one class for all but the most frequent labels.
        self.has_rare_labels = (
            class_count > MOST_CLASSES and np.mean(self.truth >= MOST_CLASSES - 1) > _MIN_RARE_FRACTION
        )
        self.text_indices, self.keys = list[int](), list[KeyColumn]()
        # A coordinate that became the panel's group is no longer a feature.
        other_indices = schema.feature_indices.keys() - {index}
        self.pairs = [pair.column_indices for pair in schema.coordinates if {*pair.column_indices} <= other_indices]

    def screen(self) -> bool:
        if len(self.cells) < _MIN_CELL_COUNT:
            return False
        target = self.target
        embedded, predicted = (
            target.embed(values)[:, :_SCREENED_OUTPUT_COUNT] for values in (self.truth, self.row.scores)
        )
        embedded, predicted = embedded - embedded.mean(axis=0), predicted - embedded.mean(axis=0)
        residuals = embedded - predicted * (1 - self.row.deviations[:, None] if target.class_count else 1)
        residuals -= residuals.mean(axis=0)
        if np.mean(residuals**2) < 1e-10:
            return False
        self.text_indices = self.candidates.screen_texts(self.index, target.test_rows, residuals, embedded)
        if self.index not in self.candidates.looked_up_indices:
            # An interaction need not show in either key alone.
            crossed_keys = [] if target.class_count else self.candidates.crossed_keys
            self.keys = self.candidates.screen_keys(self.index, target, residuals) or crossed_keys
        return bool(self.text_indices or self.keys or self.pairs or self.has_rare_labels)

    def run(self) -> tuple[PredictorColumn, HeldOut] | None:
        target, truth, row = self.target, self.truth, self.row
        covariates = self._fit_covariates()
        fitted = list(self._fit_models(covariates))
        if not fitted:
            return None
        models, evidence = [model for model, _ in fitted], list[Any](item for _, item in fitted)
        stack: Any
        if covariates is None:
            class_counts = np.bincount(target.values[target.train_rows].astype(np.intp), minlength=target.class_count)
            stack, scores, probabilities = fit_label_stack(row, evidence, truth.astype(np.intp), class_counts)
            row_probabilities = np.mean(row.scores == truth) if self.held_out.deviations is None else 1 - row.deviations
            losses = (
                _compute_brier_scores(scores == truth, probabilities),
                _compute_brier_scores(row.scores == truth, row_probabilities),
            )
        else:
            terms = covariates.select_terms(self.inputs.features, target.test_rows)
            stack, scores = fit_number_stack(row, evidence, terms, truth, target.seed)
            losses = (scores - truth) ** 2, (row.scores - truth) ** 2
        # The earlier stages' probabilities of rare labels are poorly calibrated, so equal accuracy is enough.
        is_recalibration = self.has_rare_labels and np.mean(scores == truth) > np.mean(row.scores == truth) - _MIN_GAIN
        if not (is_recalibration or _has_gain(*losses)):
            return None
        column = PredictorColumn(self.index, models, stack, covariates, self.held_out.deviations is not None)
        held_out, cells = self.held_out, self.cells
        interpolated = None if held_out.interpolated is None else held_out.interpolated[cells]
        scores = self._match_missing_cells(column, scores, stack_novelties(evidence))
        return column, replace(
            held_out,
            row_indices=held_out.row_indices[cells],
            truth=truth,
            predicted=scores,
            interpolated=interpolated,
            deviations=None,
        )

    def _list_other_features(self, excluded_indices: Collection[int] = ()) -> Array:
        """Return the features that derive from neither the target nor the columns at `excluded_indices`."""
        excluded = [self.schema.feature_indices[index] for index in (self.index, *excluded_indices)]
        return np.flatnonzero(~np.isin(self.schema.source_indices, excluded))

    def _fit_covariates(self, excluded_indices: Collection[int] = ()) -> Covariates | None:
        if self.target.class_count:
            return None
        feature_indices = self._list_other_features(excluded_indices)
        return Covariates.fit(self.inputs.features, self.schema.level_counts, feature_indices, self.target)

    def _fit_models(self, covariates: Covariates | None) -> Iterator[tuple[PredictorModel, Evidence]]:
        inputs, target = self.inputs, self.target
        if indices := self.text_indices:
            row_count = self.candidates.count_text_rows(indices)
            if covariates is None:
                yield fit_text_classifier(inputs, indices, target, row_count)
            else:
                yield fit_text_regression(inputs, indices, target, covariates, row_count)
        for pair in self.pairs:
            if located := fit_kriging(inputs, pair, target, self._fit_covariates(pair)):
                yield located
        if self.has_rare_labels and (
            means := fit_class_means(inputs, target, self.schema.level_counts, self._list_other_features())
        ):
            yield means
        if not (columns := self._rank_keys(covariates) if self.keys or self.has_rare_labels else []):
            return
        keys = [Key.fit(inputs, [key.column_index], target.train_rows, key.is_private) for key in columns]
        is_crossed = len(columns) > 1 and are_crossed(*columns[:2])
        if is_crossed and count_key_pairs(*columns[:2]) < _MAX_PAIR_FRACTION * len(target.values):
            indices, is_private = (
                [key.column_index for key in columns[:2]],
                columns[0].is_private or columns[1].is_private,
            )
            keys.append(Key.fit(inputs, indices, target.train_rows, is_private))
        if covariates is None:
            yield from (fit_key_votes(inputs, key, target) for key in keys)
        else:
            yield fit_key_effects(inputs, keys, target, covariates, is_crossed)

    def _rank_keys(self, covariates: Covariates | None) -> list[KeyColumn]:
        """Return the screened keys and those that the row model had accounted for, with two that cross first."""
        rows = self.target.test_rows
        design = np.ones((len(rows), 1)) if covariates is None else covariates.build_design(self.inputs.features, rows)
        values = self.target.embed(self.truth)
        residuals = values - design @ solve_least_squares(design, values)
        screened = {key.column_index for key in self.keys}
        scored = [
            (score_key(key.codes[rows], residuals), key)
            for key in self.candidates.keys
            if key.column_index != self.index
        ]
        scored.sort(key=lambda item: (item[1].column_index not in screened, -item[0]))
        keys = [
            key
            for score, key in scored
            if key.column_index in screened
            or (score > _MIN_SUPPORTING_Z_SCORE and acts_as_codes(key, self.target))
            or (key.is_private and not self.target.class_count)
        ]
        keys = keys[:_MAX_KEY_COUNT]
        crossed = next((pair for pair in combinations(keys[:3], 2) if are_crossed(*pair)), ())
        return [*crossed, *(key for key in keys if not any(key is other for other in crossed))]

    def _match_missing_cells(self, column: PredictorColumn, scores: Array, novelties: Array) -> Array:
        """Return the held-out `scores`, with larger errors if the missing cells' predictors are less familiar."""
        state, order = self.inputs.state, self.candidates.row_order
        rows = order[(state.unknown_mask[:, self.index] & ~state.decided_mask[:, self.index])[order]]
        rows = rows[:_MAX_ASSESSED_CELL_COUNT]
        if not len(rows):
            return scores
        missing_novelties = [
            model.measure_novelties(self.inputs, self.target.feature_index, rows) for model in column.models
        ]
        return column.stack.match_errors(scores, self.truth, self.row, novelties, np.vstack(missing_novelties))


def _compute_brier_scores(is_correct: Array, probabilities: Array | float) -> Array:
    """Return the Brier score of the chosen label, with the other labels' probabilities taken to be negligible."""
    return np.asarray(1 - 2 * probabilities * is_correct + np.square(probabilities))


def _has_gain(losses: Array, incumbent_losses: Array) -> bool:
    gains = incumbent_losses - losses
    # Square roots keep a few large gains from hiding the many small ones in the test.
    roots = np.sign(gains) * np.sqrt(np.abs(gains))
    z_score = max(values.mean() * np.sqrt(len(values)) / (values.std() + 1e-300) for values in (gains, roots))
    return bool(gains.mean() > _MIN_GAIN * incumbent_losses.mean() and z_score > _MIN_GAIN_Z_SCORE)

"""Replace a column's predictions with those that also use its texts, coordinates and keys."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.errors import listing
from unmiss.impute.distributions import ScoreDistribution
from unmiss.impute.stages.predictors.inputs import TableInputs
from unmiss.impute.stages.row_model import MAX_HALF_WIDTH
from unmiss.impute.state import ImputationState
from unmiss.models.predictors import class_means, key_effects, keys, kriging, text_classifier, text_regression
from unmiss.models.predictors.base import PredictorModel
from unmiss.models.predictors.covariates import Covariates
from unmiss.models.predictors.ngrams import Vocabulary
from unmiss.models.predictors.stacking import LabelStack, NumberStack, RowPrediction
from unmiss.parallel import blocks, parallel_map
from unmiss.stored import require, stored
from unmiss.structure.base import Structure, get_column_names
from unmiss.table.schema import Schema

UNKNOWN_DEVIATION = 0.5
_BLOCK_ROW_COUNT = 8_192
_BLOCK_CELL_COUNT = 4_000_000  # rows times classes
_TEXT = "text_predictor", "Its words help to fill", "--text (text=)"
_KEY = "key", "Rows with the same value help to fill", "--exclude (exclude=)"
_DESCRIPTIONS = {  # kind, description and override
    text_regression.TextRegression: _TEXT,
    text_classifier.TextClassifier: _TEXT,
    key_effects.KeyEffects: _KEY,
    keys.KeyVotes: _KEY,
    class_means.ClassMeans: _KEY,
    kriging.Kriging: ("spatial_predictor", "Nearby rows help to fill", "--coordinates (coordinates=)"),
}


@stored("predictor-column")
class PredictorColumn:
    """The `models` of the column at `column_index`. Without `uses_deviations`, the fit had none from the row model."""

    column_index: int
    models: list[PredictorModel]
    stack: NumberStack | LabelStack
    covariates: Covariates | None
    uses_deviations: bool

    def predict(
        self, inputs: TableInputs, row_indices: Array, row: RowPrediction, coverages: Sequence[float], thread_count: int
    ) -> tuple[Array, Array]:
        """Return the cells' scores, and their (coverages, cells) half-widths or probabilities of error."""
        schema = inputs.state.schema
        feature_index = schema.feature_indices[self.column_index]
        models = [model.bind(inputs, feature_index) for model in self.models]
        if not self.uses_deviations:
            row = RowPrediction(row.scores, np.full(len(row_indices), UNKNOWN_DEVIATION))

        def predict_block(cells: slice) -> tuple[Array, Array]:
            evidence: list[Any] = [predict(row_indices[cells]) for predict in models]
            if isinstance(self.stack, LabelStack):
                scores, probabilities = self.stack.predict(row.select(cells), evidence)
                half_widths = np.tile(1 - probabilities, (len(coverages), 1))
            else:
                assert self.covariates is not None
                terms = self.covariates.select_terms(inputs.features, row_indices[cells])
                scores, half_widths = self.stack.predict(row.select(cells), evidence, terms, coverages)
            return scores, np.minimum(half_widths, MAX_HALF_WIDTH)

        block_size = min(_BLOCK_ROW_COUNT, 1 + _BLOCK_CELL_COUNT // (1 + int(schema.level_counts[feature_index])))
        results = parallel_map(predict_block, blocks(len(row_indices), block_size), thread_count)
        scores, half_widths = map(partial(np.concatenate, axis=-1), zip(*results, strict=True))
        return scores, half_widths


@stored("predictor-stage")
class PredictorStage:
    """`vocabularies` are those of the columns at `text_indices`."""

    columns: list[PredictorColumn]
    text_indices: list[int]
    vocabularies: list[Vocabulary]

    def __post_init__(self) -> None:
        require(len(self.text_indices) == len(self.vocabularies), "vocabularies")

    @property
    def uses_other_rows(self) -> bool:
        """Whether a fill depends on the other rows of the call that have the same identifier."""
        return any(model.uses_other_rows for column in self.columns for model in column.models)

    def predict_cells(self, state: ImputationState) -> Iterator[ScoreDistribution]:
        inputs = TableInputs(state, dict(zip(self.text_indices, self.vocabularies, strict=True)))
        for column in self.columns:
            if not (distribution := state.score_distributions.get(column.column_index)):
                continue
            rows = distribution.row_indices
            cells = np.arange(len(rows)) if state.row_mask is None else np.flatnonzero(state.row_mask[rows])
            if not len(cells):
                continue
            row = RowPrediction(distribution.scores, distribution.half_widths[-1].astype(float)).select(cells)
            scores, half_widths = distribution.scores.copy(), distribution.half_widths.copy()
            scores[cells], half_widths[:, cells] = column.predict(
                inputs, rows[cells], row, distribution.coverages, state.thread_count
            )
            yield replace(distribution, scores=scores, half_widths=half_widths)

    def list_structures(self, schema: Schema) -> list[Structure]:
        targets: dict[tuple[Any, ...], list[int]] = {}
        for column in self.columns:
            for model in column.models:
                is_pair = isinstance(model, kriging.Kriging)
                for indices in [model.column_indices] if is_pair else zip(model.column_indices):
                    targets.setdefault((_DESCRIPTIONS[type(model)], *indices), []).append(column.column_index)
        return [
            Structure(
                kind,
                get_column_names(schema, indices),
                "data",
                f"{description} {listing(get_column_names(schema, dict.fromkeys(target_indices)), 4)}.",
                override,
            )
            for ((kind, description, override), *indices), target_indices in targets.items()
        ]

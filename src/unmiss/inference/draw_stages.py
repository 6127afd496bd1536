"""The stages that only draws use: the dropout model's posterior, and the result of the Gibbs sampler."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from unmiss.arrays import Array
from unmiss.impute.distributions import ScoreDistribution
from unmiss.impute.stages.dropout import DropoutDistribution, DropoutStage, get_model_values
from unmiss.impute.state import STANDARD_COVERAGE, ImputationState
from unmiss.models.limits.dropout import DropoutPosterior
from unmiss.parallel import matrix_threads
from unmiss.table.censoring import SoftLimit
from unmiss.table.schema import Schema

_SAMPLES_PER_COVARIATE = 4
_MAX_COVARIATE_COUNT = 12


@dataclass(frozen=True)
class DropoutPosteriorStage:
    """The cells below one soft limit. The columns at `covariate_indices` predict each of its features."""

    limit: SoftLimit
    posterior: DropoutPosterior
    covariate_indices: list[int]
    distribution: DropoutDistribution  # averaged over the posterior of the features
    initial_state: ImputationState

    def predict_cells(self, state: ImputationState) -> Iterator[DropoutDistribution]:
        """Yield the cells' distribution under one draw of the features' parameters, which all their cells share."""
        assert state.rng is not None
        cells, row_indices = self.posterior.given_drawn_features(state.rng), np.arange(len(state.encoded_values))
        yield DropoutDistribution.from_posterior(self.initial_state, self.limit, row_indices, cells)


@dataclass(frozen=True)
class SampledDistribution(ScoreDistribution):
    """`scores` are already one draw, made jointly with those of the other columns."""

    def draw_sample(self, rng: np.random.Generator) -> Array:
        return self.schema.from_scores(self.column_index, self.scores, self.get_groups())


@dataclass(frozen=True)
class SamplerStage:
    """`scores` is the feature matrix as one draw completed it, and `deviations` has each feature's over all draws."""

    scores: Array
    deviations: Array

    def predict_cells(self, state: ImputationState) -> Iterator[SampledDistribution]:
        schema, missing_mask = state.schema, np.isnan(state.get_features())
        for index in np.flatnonzero(state.unknown_mask.any(axis=0)).tolist():
            if (feature_index := schema.feature_indices.get(index)) is not None:
                rows, deviation = np.flatnonzero(missing_mask[:, feature_index]), self.deviations[feature_index]
                scores, half_widths = self.scores[rows, feature_index], np.full((1, len(rows)), deviation)
                yield SampledDistribution(
                    schema, state.encoded_values, index, rows, scores, [STANDARD_COVERAGE], half_widths, deviation
                )


def fit_dropout_posteriors(
    state: ImputationState, preferred_indices: Collection[int], seed: int
) -> list[DropoutPosteriorStage]:
    """Return a stage for each soft limit. The columns at `preferred_indices` are the first to become covariates."""
    schema, stages = state.schema, list[DropoutPosteriorStage]()
    if not schema.soft_limits:
        return stages
    features = state.table.compute_features(state.encoded_values)
    models = DropoutStage.fit(state, np.random.default_rng(seed)).models
    for limit, model in zip(schema.soft_limits, models, strict=True):
        indices, covariates = list[int](), features[:, :0]
        if not limit.features_in_rows:
            indices, covariates = _select_covariates(schema, features, preferred_indices)
        with matrix_threads(1):
            posterior = model.posterior(get_model_values(state, limit), covariates)
        distribution = DropoutDistribution.from_posterior(state, limit, np.arange(len(features)), posterior.lost)
        stages.append(DropoutPosteriorStage(limit, posterior, indices, distribution, state))
    return stages


def _select_covariates(schema: Schema, features: Array, preferred_indices: Collection[int]) -> tuple[list[int], Array]:
    """Return columns and their standardized design. Draws that ignored a sample's class would blur the classes."""
    indices, blocks = [], [features[:, :0]]
    remaining_count = min(_MAX_COVARIATE_COUNT, max(1, len(features) // _SAMPLES_PER_COVARIATE))
    candidates = schema.feature_indices.keys() - schema.soft_limit_indices
    for index in sorted(candidates, key=lambda j: (j not in preferred_indices, not schema.columns[j].labels, j)):
        block = features[:, [schema.feature_indices[index]]]
        if label_count := len(schema.columns[index].labels):
            block = np.where(np.isnan(block), np.nan, block == np.arange(1, label_count))
        if block.shape[1] <= remaining_count and not np.isnan(block).all():
            remaining_count -= block.shape[1]
            indices.append(index)
            blocks.append(np.nan_to_num(block - np.nanmean(block, axis=0)) / (np.nanstd(block, axis=0) + 1e-9))
    return indices, np.hstack(blocks)

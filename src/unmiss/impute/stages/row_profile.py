"""Predict a row of similar columns, such as one country's years, from that row's own cells."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from unmiss.arrays import Array
from unmiss.impute.distributions import CellDistribution
from unmiss.impute.held_out import ColumnEvaluation, compare_stage
from unmiss.impute.state import ImputationState
from unmiss.models.row_profile import ProfilePrediction, RowProfile, fit_profile, fit_variograms, like_columns
from unmiss.stored import stored
from unmiss.structure.bounds import infer_proportion_limit

_MAX_SCALE = 1e100  # Beyond it, squares overflow.
_SEARCH_ROW_COUNT = 500  # in which similar columns are sought
_MIN_ROW_SIZE_RATIO = 100  # of the 95th to the 5th percentile of the rows' magnitudes, for draws to use a profile


@dataclass(frozen=True)
class ProfileDistribution(CellDistribution):
    """Kriging predictions with the profile's calibrated errors, clipped to the (2, cells) encoded `bounds`."""

    profile: RowProfile
    row_indices: Array
    column_indices: Array
    prediction: ProfilePrediction
    origins: Array
    bounds: Array

    def compute_mean(self) -> Array:
        return self._encode(0.0)

    def compute_quantiles(self, probabilities: Array) -> Array:
        coverages = np.round(np.abs(2 * probabilities - 1), 12)
        return self._encode(np.sign(probabilities - 0.5) * self.profile.compute_half_widths(coverages))

    def draw_sample(self, rng: np.random.Generator) -> Array:
        return self._encode(rng.choice(self.profile.errors, len(self.row_indices)))

    def _encode(self, errors: Array | float) -> Array:
        return np.clip(self.prediction.compute_values(errors) - self.origins, *self.bounds)


@stored("profile-stage")
class RowProfileStage:
    profile: RowProfile
    min_capped_maximum: float = 0.0  # A row whose largest value is lower is not taken for proportions or percentages.

    def predict_cells(self, state: ImputationState) -> Iterator[ProfileDistribution]:
        indices, schema = self.profile.columns, state.schema
        values = _get_values(state, indices)
        rows, offsets, prediction = self.profile.predict(values, state.unknown_mask[:, indices])
        origins = schema.origins[indices[offsets]]
        # A non-negative row stays so, and a row of percentages within 100. The user's bounds take precedence.
        lows, highs = np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
        ceilings = np.where(highs >= self.min_capped_maximum, infer_proportion_limit(lows, highs), np.inf)
        row_bounds = np.array([np.where(lows >= 0, 0, -np.inf), ceilings])
        columns = [schema.columns[index] for index in indices]
        user_bounds = np.array([(c.low, c.high) if c.has_user_bounds else (-np.inf, np.inf) for c in columns], float)
        bounds = np.clip(row_bounds[:, rows] - origins, *user_bounds[offsets].T)
        yield ProfileDistribution(self.profile, rows, indices[offsets], prediction, origins, bounds)


def select_profile_stages(
    state: ImputationState, column_sets: list[Array], evaluations: dict[int, ColumnEvaluation], seed: int
) -> list[RowProfileStage]:
    """Return the stages that beat `evaluations` on the same held-out cells, and update those with their predictions."""
    stages = []
    for indices in column_sets:
        values = _get_values(state, indices)
        if not (profile := fit_profile(indices, values, np.random.default_rng(seed))):
            continue

        def fit_stage(rows: Array, indices: Array = indices, values: Array = values) -> RowProfileStage:
            return RowProfileStage(fit_variograms(indices, values[rows]))

        incumbents = {index: evaluations[index] for index in indices.tolist() if index in evaluations}
        if improved := compare_stage(fit_stage, state, incumbents, np.random.default_rng(seed)):
            stages.append(RowProfileStage(profile))
            evaluations |= improved
    return stages


def fit_profile_stages_for_draws(state: ImputationState, seed: int) -> list[RowProfileStage]:
    """Return stages for the similar columns whose rows differ too much in magnitude for one regression."""
    stages = []
    for indices in find_similar_columns(state):
        values = _get_values(state, indices)
        magnitudes = np.fmax.reduce(np.abs(values), axis=1)
        small, large = np.quantile(magnitudes[magnitudes > 0], [0.05, 0.95])
        if large > _MIN_ROW_SIZE_RATIO * small:
            profile = fit_profile(indices, values, np.random.default_rng(seed))
            if profile:
                stages.append(RowProfileStage(profile))
    return stages


def find_similar_columns(state: ImputationState) -> list[Array]:
    schema = state.schema
    is_continuous = [
        column.varies and column.kind in ("number", "whole") and not column.allowed_values and column.scale < _MAX_SCALE
        for column in schema.columns
    ]
    censored_indices = [*schema.soft_limit_indices, *schema.censored_indices]
    indices = np.setdiff1d(np.flatnonzero(is_continuous), censored_indices).astype(np.intp)
    sample = state.encoded_values[:: 1 + len(state.encoded_values) // _SEARCH_ROW_COUNT, indices]
    return [indices[members] for members in like_columns(sample + schema.origins[indices])]


def _get_values(state: ImputationState, column_indices: Array) -> Array:
    return state.encoded_values[:, column_indices] + state.schema.origins[column_indices]

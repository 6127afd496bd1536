"""Condition the predictions of the earlier stages on the user's bounds."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from statistics import NormalDist

import numpy as np

from unmiss.arrays import Array
from unmiss.impute.distributions import ScoreDistribution
from unmiss.impute.state import ImputationState
from unmiss.models.limits.truncated import TruncatedNormal
from unmiss.stored import stored

_MIN_DEVIATION, _MAX_DEVIATION = 1e-3, 10.0  # scores


@dataclass(frozen=True)
class TruncatedDistribution(ScoreDistribution):
    """The cells in `truncated_mask` take their quantiles from `normal`, and have its moments as their scores."""

    truncated_mask: Array
    normal: TruncatedNormal

    def compute_quantiles(self, probabilities: Array) -> Array:
        quantiles, mask = super().compute_quantiles(probabilities), self.truncated_mask
        scores = self.normal.quantiles(np.broadcast_to(probabilities, quantiles.shape)[:, mask])
        quantiles[:, mask] = self.schema.from_scores(self.column_index, scores, self.get_groups()[mask])
        return quantiles


@stored("bounds-stage")
class BoundsStage:
    """The bounds are in the schema, so it has nothing to fit."""

    def predict_cells(self, state: ImputationState) -> Iterator[TruncatedDistribution]:
        for index in state.schema.truncated_indices:
            if distribution := state.score_distributions.get(index):
                yield _truncate(distribution)


def _truncate(distribution: ScoreDistribution) -> TruncatedDistribution:
    schema, index = distribution.schema, distribution.column_index
    column = schema.columns[index]
    limits = [column.low - column.rounding_margin, column.high + column.rounding_margin]
    bounds = np.where(column.truncated_bounds, limits, [-np.inf, np.inf])[:, None].repeat(
        len(distribution.row_indices), 1
    )
    score_bounds = schema.to_scores(index, bounds, distribution.get_groups())
    mask = ~np.isnan(score_bounds[0])  # A bound has no score in a row whose transform is not yet known.

    def create_normal(coverage_index: int) -> TruncatedNormal:
        normal_quantile = NormalDist().inv_cdf((1 + distribution.coverages[coverage_index]) / 2)
        deviations = (distribution.half_widths[coverage_index, mask] / normal_quantile).astype(float)
        deviations = np.clip(deviations, _MIN_DEVIATION, _MAX_DEVIATION)
        return TruncatedNormal(distribution.scores[mask], deviations, *score_bounds[:, mask])

    scores, half_widths = distribution.scores.copy(), distribution.half_widths.copy()
    scores[mask], variances = create_normal(-1).moments()
    half_widths[-1, mask] = np.sqrt(variances)
    arguments = {field.name: getattr(distribution, field.name) for field in fields(ScoreDistribution) if field.init}
    arguments |= {"scores": scores, "half_widths": half_widths}
    return TruncatedDistribution(**arguments, truncated_mask=mask, normal=create_normal(0))

"""Replace the row model's predictions with those that also use the other rows of a group or a series."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from unmiss.impute.distributions import LabelDistribution, ScoreDistribution
from unmiss.impute.stages.row_model import MAX_HALF_WIDTH
from unmiss.impute.state import ImputationState
from unmiss.stored import stored


@stored("panel-stage")
class PanelStage:
    """`model` predicts the features in its `targets`, and gives NaN for a cell on which the other rows say nothing."""

    model: Any

    @property
    def uses_other_groups(self) -> bool:
        return bool(self.model.across)

    def predict_cells(self, state: ImputationState) -> Iterator[ScoreDistribution]:
        if not state.score_distributions:
            return
        order, panel = state.table.sorted_panel
        positions, features = np.argsort(order), state.get_features()
        if (np.diff(order) != 1).any():
            features = features[order]
        row_scores = np.where(np.isnan(features), 0, features)
        confidences = np.broadcast_to(np.float32(1), features.shape)  # Only a label's is read.
        if state.schema.level_counts.any():
            confidences = confidences.copy()
        distributions = {state.schema.feature_indices[j]: d for j, d in state.score_distributions.items()}
        for feature_index, distribution in distributions.items():
            row_scores[positions[distribution.row_indices], feature_index] = distribution.scores
            if isinstance(distribution, LabelDistribution):
                confidences[positions[distribution.row_indices], feature_index] = 1 - distribution.deviations
        predictions = self.model.assess(features, panel, row_scores, confidences, state.coverages, state.thread_count)
        for feature_index, (scores, uncertainty) in predictions.items():
            if feature_index not in distributions:
                continue
            distribution = distributions[feature_index]
            # The model returns the missing cells in the panel's order, and the distribution has them in the table's.
            table_order = np.argsort(order[np.isnan(features[:, feature_index])])
            scores, uncertainty = scores[table_order], uncertainty[:, table_order]
            is_label = isinstance(distribution, LabelDistribution)
            half_widths = 1 - uncertainty if is_label else np.minimum(uncertainty, MAX_HALF_WIDTH)
            is_predicted = np.isfinite(scores)
            yield replace(
                distribution,
                scores=np.where(is_predicted, scores, distribution.scores),
                half_widths=np.where(is_predicted, half_widths, distribution.half_widths).astype(np.float32),
            )

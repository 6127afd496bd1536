"""The competing estimates of a series' missing cells, on the scale on which they are blended."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unmiss.arrays import Array
from unmiss.models.linked.joint_estimates import JointEstimates
from unmiss.models.linked.model import without_spikes
from unmiss.models.linked.power_scale import PowerScale
from unmiss.models.linked.series_blocks import SeriesBlock
from unmiss.panel import Panel
from unmiss.stored import stored

DISTANCE_EDGES = (1.5, 4.5, 16.5)  # time steps to the nearest observed cell, between the kinds of gap
MIN_JOINT_OUTAGE_FRACTION = 0.75  # of the related series, which are missing
GAP_KIND_COUNT = 2 * (len(DISTANCE_EDGES) + 1)
CANDIDATE_COUNT = 2  # beside the base model: the joint model and a line
_MAX_DISTANCE = 1e4  # time steps, which stands for no neighbor
_MAX_FEATURE = 1e30  # within the range of a float32
_MAX_BASE_DEVIATION = 3.0  # scores; it is infinite if too few cells were held out
_MAX_SCORE = 700  # The hyperbolic sine overflows beyond it.


@stored("series-scale")
class SeriesScale:
    """Maps the scores of feature `index` to a power scale.

    The column's value is proportional to `center + scale * score` or, if `is_logarithmic`, to its hyperbolic sine.
    """

    index: int
    is_logarithmic: bool
    center: float
    scale: float
    power_scale: PowerScale

    def transform(self, scores: Array) -> Array:
        values = self.center + self.scale * np.asarray(scores, float)
        return self.power_scale.transform(
            np.sinh(np.clip(values, -_MAX_SCORE, _MAX_SCORE)) if self.is_logarithmic else values
        )

    def read_column(self, x: Array) -> Array:
        """Return the transformed feature of `x`, without lone spikes."""
        return self.transform(without_spikes(x[:, [self.index]], np.zeros(1))[:, 0])

    def invert(self, transformed: Array) -> Array:
        values = self.power_scale.invert(transformed)
        return ((np.arcsinh(values) if self.is_logarithmic else values) - self.center) / self.scale


@dataclass(frozen=True)
class GapCandidates:
    """The estimates of some missing cells of one column, on its `SeriesScale`. The last axis is the cells."""

    base: Array
    base_deviations: Array
    joint: Array
    deviations: Array
    line: Array
    alone: Array  # NaN where there is none
    neighbours: Array  # the values before and after
    distances: Array  # to them
    outage_fractions: Array
    predictors: Array  # other features of the row

    def __getitem__(self, cells: Array) -> GapCandidates:
        return GapCandidates(*(getattr(self, name)[..., cells] for name in self.__dataclass_fields__))

    @cached_property
    def kinds(self) -> Array:
        """The kind of each gap: how far its series' nearest value is, and whether the related series are out."""
        is_joint_outage = self.outage_fractions >= MIN_JOINT_OUTAGE_FRACTION
        return np.asarray(2 * np.searchsorted(DISTANCE_EDGES, self.distances.min(axis=0)) + is_joint_outage)

    @property
    def outage_distances(self) -> Array:
        """The distance to the nearest value of the series where no related series is observed, and otherwise NaN."""
        return np.where(self.outage_fractions == 1, self.distances.min(axis=0), np.nan)

    @cached_property
    def differences(self) -> Array:
        """(cells, `CANDIDATE_COUNT`) of the other estimates less the base model's."""
        return np.column_stack([self.joint - self.base, self.line - self.base])

    def blend(self, weights: Array) -> Array:
        """`weights` is (cells, `CANDIDATE_COUNT`)."""
        return np.asarray(self.base + (self.differences * weights).sum(axis=1))

    def compute_features(self, blended: Array) -> Array:
        """Return the (cells, features) input of the trees that correct the `blended` estimates."""
        estimates = np.vstack([self.base, self.joint, self.line, self.alone, self.neighbours])
        differences = np.nan_to_num(np.vstack([estimates - blended, self.base_deviations])) / self.deviations
        features = [differences, self.distances, self.outage_fractions, blended, self.predictors]
        return np.ascontiguousarray(np.clip(np.vstack(features).T, -_MAX_FEATURE, _MAX_FEATURE), np.float32)

    def compute_difficulties(self, estimates: Array, scale: SeriesScale) -> Array:
        """Return (cells, measures) on the scale of an error of the scores."""
        slopes = (scale.invert(estimates + self.deviations) - scale.invert(estimates - self.deviations)) / 2
        disagreements = np.abs([self.joint - self.base, self.line - estimates, self.base_deviations])
        return np.asarray(np.column_stack([self.deviations, *disagreements]) * (slopes / self.deviations)[:, None])


@dataclass(frozen=True)
class BlendInputs:
    """The features `x` of a `panel`, filled `alone` and `completed` jointly, and both models' results."""

    x: Array
    panel: Panel
    alone: Array
    completed: Array
    base_results: dict[int, tuple[Array, Array]]
    joint_estimates: dict[int, JointEstimates]
    blocks: list[SeriesBlock]

    def collect_candidates(self, scale: SeriesScale, predictor_indices: Array) -> GapCandidates:
        """Return the candidates for all the missing cells of the feature of `scale`."""
        panel, values, joint = self.panel, scale.read_column(self.x), self.joint_estimates[scale.index]
        missing_mask = np.isnan(values)
        # A column that the base model does not predict starts from its row, which gives the mean in a joint outage.
        row_scores = self.alone[missing_mask, scale.index]
        row_scores = np.where(
            np.isnan(row_scores) & (joint.outage_fractions >= MIN_JOINT_OUTAGE_FRACTION), 0, row_scores
        )
        base_scores, widths = self.base_results.get(scale.index, (row_scores, np.zeros((1, len(row_scores)))))
        sides, line = np.array(panel.around(missing_mask)), panel.line(values)
        base_deviations = np.minimum(widths[-1], _MAX_BASE_DEVIATION)
        return GapCandidates(
            base=scale.transform(base_scores),
            base_deviations=(
                scale.transform(base_scores + base_deviations) - scale.transform(base_scores - base_deviations)
            )
            / 2,
            joint=joint.means,
            deviations=joint.deviations,
            line=line,
            alone=scale.transform(self.alone[missing_mask, scale.index]),
            neighbours=np.where(sides < 0, line, values[sides]),
            distances=np.where(sides < 0, _MAX_DISTANCE, np.abs(panel.clock[sides] - panel.clock[missing_mask])),
            outage_fractions=joint.outage_fractions,
            predictors=self.completed[np.ix_(missing_mask, predictor_indices)].T,
        )

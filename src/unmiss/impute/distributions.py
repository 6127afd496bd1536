"""Predictive distributions of missing cells, from which a fill, an interval and a draw are all computed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

import numpy as np
import scipy

from unmiss.arrays import Array
from unmiss.table.schema import Schema

# Equally likely quantiles, whose mean approximates that of a distribution.
QUANTILE_GRID = (np.arange(16)[:, None] + 0.5) / 16
_MIN_TAIL_PROBABILITY = 1e-12  # of a draw, so that its quantile is finite


class CellDistribution(Protocol):
    """Independent distributions of the cells at `row_indices` and `column_indices`, in encoded values."""

    row_indices: Array
    column_indices: Array
    # Whether the cells lie beyond a limit, so that no rule may move them.
    is_censored: ClassVar[bool] = False

    def compute_mean(self) -> Array:
        """Return a fill for each cell."""

    def compute_quantiles(self, probabilities: Array) -> Array:
        """Return (count, cells) quantiles, for `probabilities` of shape (count, 1) or (count, cells)."""

    def draw_sample(self, rng: np.random.Generator) -> Array:
        """Return a random value for each cell."""
        probabilities = np.maximum(rng.random((1, len(self.row_indices))), _MIN_TAIL_PROBABILITY)
        return self.compute_quantiles(probabilities)[0]


@dataclass(frozen=True)
class IntervalDistribution(CellDistribution):
    """Cells with final encoded `values`, and `half_widths` that were calibrated for the requested coverage alone."""

    row_indices: Array
    column_indices: Array
    values: Array
    half_widths: Array

    @classmethod
    def create(cls, column_index: int, row_indices: Array, values: Array, half_widths: Array) -> IntervalDistribution:
        return cls(row_indices, np.full(len(row_indices), column_index), values, half_widths)

    def compute_mean(self) -> Array:
        return self.values

    def compute_quantiles(self, probabilities: Array) -> Array:
        """`probabilities` must be those of the interval's ends."""
        return np.asarray(self.values + np.sign(probabilities - 0.5) * self.half_widths)


@dataclass(frozen=True)
class ScoreDistribution(CellDistribution):
    """Cells of one column, symmetric about their `scores` on the model's scale.

    `half_widths` is (coverages, cells), of the intervals that were calibrated for `coverages`. The last coverage is
    that of one standard deviation. The inverse transform may depend on a label that is missing too, so
    `encoded_values` is the table's matrix itself, and the methods are called only once that label has been filled.
    """

    schema: Schema
    encoded_values: Array
    column_index: int
    row_indices: Array
    scores: Array
    coverages: Sequence[float]
    half_widths: Array
    default_deviation: float  # for a cell of the column that an earlier stage filled
    column_indices: Array = field(init=False)
    # (2, cells) encoded limits in place of the column's own, for cells that are extrapolated.
    fill_bounds: Array | None = field(default=None, kw_only=True)
    interval_bounds: Array | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        object.__setattr__(self, "column_indices", np.broadcast_to(self.column_index, self.row_indices.shape))

    @property
    def deviations(self) -> Array | float:
        return self.half_widths[-1] if self.coverages else 0.0

    def get_groups(self) -> Array:
        return self.schema.get_transform_groups(self.column_index, self.encoded_values, self.row_indices)

    def get_fill_bounds(self) -> Any:
        return self._get_bounds(self.fill_bounds)

    def _get_bounds(self, bounds: Array | None) -> Any:
        return self.schema.get_bounds(self.column_index, self.get_groups()) if bounds is None else bounds

    def compute_mean(self) -> Array:
        return self.schema.from_scores(self.column_index, self.scores, self.get_groups(), self.deviations)

    def compute_quantiles(self, probabilities: Array) -> Array:
        """Scale the half-width of the nearest calibrated coverage as for a normal distribution.

        Quantiles are not rounded: rounded outwards, an interval would cover more than it claims.
        """
        normal_quantiles = scipy.special.ndtri(probabilities)
        calibrated_quantiles = scipy.special.ndtri((1 + np.array(self.coverages)) / 2)
        nearest = np.abs(np.abs(normal_quantiles)[..., None] - calibrated_quantiles).argmin(axis=-1)
        half_widths = self.half_widths[nearest, np.arange(len(self.row_indices))]
        scores = self.scores + half_widths * (normal_quantiles / calibrated_quantiles[nearest])
        quantiles = self.schema.from_scores(self.column_index, scores, self.get_groups())
        return np.clip(quantiles, *self._get_bounds(self.interval_bounds))


@dataclass(frozen=True)
class LabelDistribution(ScoreDistribution):
    """`scores` are the most probable codes, and each row of `half_widths` is the probability that they are wrong."""

    def compute_probabilities(self, codes: Array) -> Array:
        """Return the probability of each cell's code. For a code other than the most probable, it is an upper bound."""
        return np.where(codes == self.scores, 1 - self.half_widths[0], self.half_widths[0])

    def compute_quantiles(self, probabilities: Array) -> Array:
        """Order the most probable label first. The other labels share the remaining probability equally."""
        label_count = len(self.schema.columns[self.column_index].labels)
        error_probabilities = np.maximum(self.half_widths[0], _MIN_TAIL_PROBABILITY)
        offsets = np.ceil((probabilities - (1 - error_probabilities)) / error_probabilities * (label_count - 1))
        return (self.scores + np.clip(offsets, 0, label_count - 1)) % label_count

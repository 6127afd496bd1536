"""A table's encoded values while stages complete them. Fills and draws share it."""

from dataclasses import dataclass, field

import numpy as np

from unmiss.arrays import Array
from unmiss.impute.distributions import CellDistribution, ScoreDistribution
from unmiss.models.conformal import STANDARD_COVERAGE
from unmiss.structure.rules.ruleset import CellRanges, RuleSet
from unmiss.table.schema import Schema
from unmiss.table.table import Table


@dataclass
class ImputationState:
    """`encoded_values` is completed in place.

    `unknown_mask` marks the cells to fill, and `decided_mask` those among them whose values are final.
    """

    table: Table
    rules: RuleSet
    encoded_values: Array
    unknown_mask: Array
    decided_mask: Array
    rng: np.random.Generator | None = None  # If given, cells take a draw in place of their mean.
    interval_coverage: float | None = None  # If given, `value_distributions` are kept for intervals.
    needs_deviations: bool = False
    thread_count: int = 1
    row_mask: Array | None = None  # The only rows whose predictions will be used.
    features: Array | None = None
    value_distributions: list[CellDistribution] = field(default_factory=list)
    score_distributions: dict[int, ScoreDistribution] = field(default_factory=dict)  # by column index
    cell_ranges: CellRanges | None = None
    # The row indices, column indices and values of observed cells that are unknown until `complete_values` ends.
    masked_cells: tuple[Array, Array, Array] | None = None

    @property
    def schema(self) -> Schema:
        return self.table.schema

    @property
    def coverages(self) -> list[float]:
        """The coverages for which a `ScoreDistribution` must have half-widths."""
        if self.interval_coverage:
            return [self.interval_coverage, STANDARD_COVERAGE]
        return [STANDARD_COVERAGE] if self.needs_deviations else []

    def get_features(self) -> Array:
        """Return the feature matrix, with the cells that had been filled when it was first requested."""
        if self.features is None:
            self.features = self.table.compute_features(self.encoded_values)
        return self.features

    def get_column_scores(self, column_index: int) -> tuple[Array, Array]:
        """Return a column's observed or predicted score in each row, and its deviation or probability of error."""
        distribution = self.score_distributions[column_index]
        scores = self.get_features()[:, self.schema.feature_indices[column_index]].copy()
        scores[distribution.row_indices] = distribution.scores
        deviations = np.full(len(scores), distribution.default_deviation, distribution.half_widths.dtype)
        deviations[distribution.row_indices] = distribution.deviations
        return scores, deviations

    def compute_values(self, distribution: CellDistribution) -> Array:
        return distribution.draw_sample(self.rng) if self.rng else distribution.compute_mean()

    def add_distribution(self, distribution: CellDistribution) -> None:
        """Fill the distribution's cells. Scores wait for `complete_values`, so that a later stage may replace them."""
        if isinstance(distribution, ScoreDistribution):
            self.score_distributions[distribution.column_index] = distribution
            return
        values = self.compute_values(distribution)
        self.set_values(distribution.row_indices, distribution.column_indices, values, distribution.is_censored)
        if self.interval_coverage:
            self.value_distributions.append(distribution)

    def set_values(self, row_indices: Array, column_indices: Array, values: Array, is_censored: bool) -> None:
        """Fill those of the cells that are still missing, without clipping them to the observed range."""
        is_missing = np.isnan(self.encoded_values[row_indices, column_indices])
        rows, columns, values = row_indices[is_missing], column_indices[is_missing], values[is_missing]
        is_whole = np.array([column.kind == "whole" for column in self.schema.columns])
        values = np.where(is_whole[columns], np.rint(values), values)
        for index in np.intersect1d(columns, list(self.table.censoring_intervals)).astype(int).tolist():
            in_column = columns == index
            lows, highs = self.table.censoring_intervals[index][:, rows[in_column]]
            values[in_column] = self.schema.columns[index].round_into_interval(values[in_column], lows, highs)
        self.encoded_values[rows, columns] = values
        self.decided_mask[rows, columns] = is_censored

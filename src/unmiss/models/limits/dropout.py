"""A fitted model of values lost below a soft limit, and what it says of each gap. The idea is proDA's and limpa's."""

from dataclasses import dataclass, field, replace

import numpy as np

from unmiss.arrays import Array
from unmiss.models.limits.absence import AbsenceModel
from unmiss.models.limits.curve import DropoutCurve
from unmiss.models.limits.effects import (
    FeaturePrior,
    Features,
    FeatureSolver,
    GapMeans,
    Samples,
    improved_samples,
    without_chance,
)
from unmiss.parallel import blocks
from unmiss.stored import require, stored

_ROUNDS = 10
_TAIL_DF = 6  # Real noise has heavier tails than a normal, however well its variance is known.
_NODES, _REACH = 72, 6.0  # deviations
_BLOCK_GAPS = 4_000
_COVARIATE_STRENGTH = 2.0


@dataclass(frozen=True)
class LostValues:
    """The gaps at `rows` and `columns`. Each is a Student's t, weighted by the chance of being lost below its limit.

    The parameters describe `(value - origins) / scales`. The methods take and return values.
    """

    rows: Array
    columns: Array
    means: Array
    variances: Array
    dfs: Array
    limits: Array
    origins: Array
    scales: Array
    curve: DropoutCurve

    def __getitem__(self, part: Array | slice) -> LostValues:
        cells = {name: own[part] for name, own in vars(self).items() if name != "curve"}
        return LostValues(**cells, curve=self.curve)

    def compute_log_probabilities(self, shape: tuple[int, ...]) -> Array:
        """Return a (rows, columns) matrix of each cell's log probability of being missing, with NaN for the others."""
        matrix = np.full(shape, np.nan)
        matrix[self.rows, self.columns] = np.log(self.curve.chance(self.limits - self.means, self.variances))
        return matrix

    def expected(self) -> Array:
        return self.origins + self.scales * self._compute_standardized_means()

    def _compute_standardized_means(self) -> Array:
        return self.means + self.variances * self.curve.evidence(self.limits - self.means, self.variances)[0]

    def deviations(self) -> Array:
        curvatures = self.curve.evidence(self.limits - self.means, self.variances)[1]
        return self.scales * np.sqrt(self.variances * (1 - self.variances * curvatures) * self.dfs / (self.dfs - 2))

    def quantiles(self, shares: Array, lows: Array, highs: Array) -> Array:
        """(count, gaps) for as many `shares`, of values that are also known to lie between two ends."""
        lows, highs = (lows - self.origins) / self.scales, (highs - self.origins) / self.scales
        found, centres = np.empty(shares.shape), np.clip(self._compute_standardized_means(), lows, highs)
        # A stray gap lies round the mean, and a lost one perhaps far below it.
        reaches = _REACH * np.sqrt(self.variances)
        starts = np.maximum(np.minimum(centres, np.minimum(self.means, highs)) - reaches, lows)
        widths = (np.minimum(centres + reaches, highs) - starts) / _NODES
        for block in blocks(len(centres), _BLOCK_GAPS):
            own, each = self[block], np.arange(len(centres[block]))
            nodes = starts[block] + widths[block] * (np.arange(_NODES)[:, None] + 0.5)
            logs = -(own.dfs + 1) / 2 * np.log1p((nodes - own.means) ** 2 / (own.variances * own.dfs))
            masses = np.exp(logs - logs.max(axis=0)) * self.curve.chance(own.limits - nodes) + 1e-300
            totals = masses.cumsum(axis=0)
            for result, wanted in zip(found[:, block], shares[:, block] * totals[-1], strict=True):
                at = (totals < wanted).sum(axis=0)
                result[:] = starts[block] + widths[block] * (at + 1 - (totals[at, each] - wanted) / masses[at, each])
        return self.origins + self.scales * found


@stored("dropout")
class DropoutModel:
    """It keeps the side that the table's columns are, and infers each row's effects from that row alone."""

    prior: FeaturePrior
    curve: DropoutCurve
    columns: Samples | Features
    absence: AbsenceModel | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        require(self.columns.effects.shape[1] == 1 + len(self.prior.strengths), "factors")

    def lost(self, table: Array) -> LostValues:
        """The gaps of (rows, columns), which has some in every row."""
        if isinstance(self.columns, Samples):
            cells = self._lost(*infer_features(table, self.prior, self.columns, self.curve), self.columns)
        else:
            samples = self._infer_samples(table.T, self.columns)
            cells = self._lost(self.columns, self.columns.gaps(table.T, samples), samples)
        return self._apply_absence(cells, table.shape)[0]

    def posterior(self, table: Array, covariates: Array) -> DropoutPosterior:
        """Of the fitted table. If its rows are samples, `covariates` are their other columns, standardised."""
        if isinstance(self.columns, Samples):
            y, prior, samples = table, self.prior, self.columns
        else:
            y, samples = table.T, self._infer_samples(table.T, self.columns)
            samples = Samples(np.column_stack([samples.effects, covariates]), samples.limits)
            strengths = np.append(self.prior.strengths, [_COVARIATE_STRENGTH] * covariates.shape[1])
            prior = replace(self.prior, strengths=strengths)
        features, gaps = infer_features(y, prior, samples, self.curve)
        cells, absent_mask = self._apply_absence(self._lost(features, gaps, samples), table.shape)
        return DropoutPosterior(cells, features, gaps, samples, absent_mask)

    def _apply_absence(self, cells: LostValues, shape: tuple[int, ...]) -> tuple[LostValues, Array]:
        """Return `cells` with low values where a feature is absent in a condition, and the mask of those cells."""
        if not self.absence:
            return cells, np.zeros(len(cells.rows), bool)
        log_probabilities, conditions = cells.compute_log_probabilities(shape), self.absence.conditions
        if isinstance(self.columns, Samples):
            absent_mask = conditions.find_absent_cells(log_probabilities)[cells.rows, cells.columns]
        else:
            absent_mask = conditions.find_absent_cells(log_probabilities.T)[cells.columns, cells.rows]
        means = np.where(absent_mask, self.absence.mean, cells.means)
        variances = np.where(absent_mask, self.absence.variance, cells.variances)
        return replace(cells, means=means, variances=variances), absent_mask

    def _infer_samples(self, y: Array, features: Features) -> Samples:
        samples = Samples(np.zeros((y.shape[1], features.effects.shape[1])), np.full(y.shape[1], self.prior.limit))
        for _ in range(_ROUNDS):
            gaps = features.gaps(y, samples)
            samples, information = improved_samples(y, samples, features, gaps, self.prior, self.curve)
        samples, failed = without_chance(samples, information, self.prior), np.isnan(y).all(axis=0)
        # A sample that holds nothing was not measured, which does not make it weak.
        samples.effects[failed], samples.limits[failed] = 0, self.prior.level - 20 * self.prior.spread
        return samples

    def _lost(self, features: Features, gaps: GapMeans, samples: Samples) -> LostValues:
        rows, columns = (gaps.features, gaps.samples)[:: 1 if isinstance(self.columns, Samples) else -1]
        dfs = 1 / (1 / features.dfs[gaps.features] + 1 / _TAIL_DF)
        limits, origins, scales = samples.limits[gaps.samples], np.zeros(len(rows)), np.ones(len(rows))
        return LostValues(rows, columns, gaps.means, gaps.variances, dfs, limits, origins, scales, self.curve)


@dataclass(frozen=True)
class DropoutPosterior:
    lost: LostValues
    features: Features
    gaps: GapMeans
    samples: Samples
    absent_mask: Array  # of the cells of `lost` whose feature is absent in their condition

    def given_drawn_features(self, rng: np.random.Generator) -> LostValues:
        """The gaps under one draw of each feature's variance, level and loadings, which all its gaps share."""
        features, at = self.features, (self.gaps.features, self.gaps.samples)
        ratios = features.dfs / rng.chisquare(features.dfs)
        roots = np.linalg.cholesky(features.covariances * ratios[:, None, None])
        effects = features.effects + np.einsum("fab,fb->fa", roots, rng.normal(size=features.effects.shape))
        means = replace(features, effects=effects).means(self.samples)[at]
        variances = (features.variances * ratios)[at[0]] * (1 - 2 / _TAIL_DF)
        if self.absent_mask.any():  # The level of a feature's absent cells is drawn apart from that of its others.
            level_deviations = np.sqrt(np.maximum(self.lost.variances - variances, 0))
            absent_means = self.lost.means + level_deviations * rng.normal(size=len(ratios))[at[0]]
            means = np.where(self.absent_mask, absent_means, means)
            variances = np.where(self.absent_mask, np.minimum(variances, self.lost.variances), variances)
        return replace(self.lost, means=means, variances=variances, dfs=np.full(len(means), float(_TAIL_DF)))


def infer_features(y: Array, prior: FeaturePrior, samples: Samples, curve: DropoutCurve) -> tuple[Features, GapMeans]:
    solver = FeatureSolver(y, prior, samples.limits, curve.stray)
    for _ in range(_ROUNDS):
        found = solver.step(prior, samples, curve)
    return found

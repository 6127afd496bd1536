"""A model of similar measurements in which each feature has a hard detection limit: its minimum observed value.

Subtracting that limit and dividing by the feature's scale gives all features a common limit of 0, so the solvers of
the dropout model apply. Matrices named `values` are (features, samples), with NaN for missing cells.
"""

from dataclasses import replace

import numpy as np

from unmiss.arrays import Array
from unmiss.models.limits.curve import DropoutCurve
from unmiss.models.limits.dropout import DropoutModel, DropoutPosterior, LostValues, infer_features
from unmiss.models.limits.effects import FeaturePrior, Features, FeatureSolver, GapMeans, Samples, improved_samples
from unmiss.stored import require, shaped, stored

_FIT_ITERATION_COUNT = 12
_SAMPLE_ITERATION_COUNT = 10
_MAX_FIT_FEATURE_COUNT = 1_000
_MAX_FIT_SAMPLE_COUNT = 2_000

_MAX_FACTOR_COUNT = 15
_MIN_SAMPLES_PER_FACTOR = 4
_MIN_FEATURES_PER_FACTOR = 6
_MIN_NOISE_FRACTION = 0.1  # of a feature's variance, when features are weighted for the factors
_VARIANCE_PRIOR_DF = 6.0
_MIN_LEVEL_DEVIATION = 0.5  # scales

_LIMIT_WIDTH = 0.01  # scales
_RANDOM_RATE_RANGE = (1e-4, 0.5)  # fraction of the cells that are missing whatever their value
_RANDOM_RATE_QUANTILE = 0.1  # of the features' missing counts
# A lower estimate than either of these is more likely due to outliers below the limit, which must not be filled high.
_MIN_RANDOM_RATE = 0.003  # of the cells
_MIN_RANDOM_FRACTION = 0.07  # of the missing cells
_NEGLIGIBLE_RATE = 1e-200

_SCALE_PRIOR_COUNT = 3  # observed cells that the mean log scale counts as
# A feature's scale predicts the length of its lower tail only in part, so tails are shrunk toward the mean scale.
_TAIL_LOG_VARIANCE = 0.2  # the part of the variance of the log scales that does not carry over to the tails
_MAX_TAIL_SHRINKAGE = 0.5


@stored("feature-scaling")
class FeatureScaling:
    """Each feature's limit and scale, and the factor by which its distances below the limit are multiplied."""

    limits: Array
    scales: Array
    tail_factors: Array

    def __post_init__(self) -> None:
        require(all(shaped(array, np.float64, len(self.limits)) for array in vars(self).values()), "feature scaling")

    def standardize(self, values: Array) -> Array:
        return (values - self.limits[:, None]) / self.scales[:, None]


@stored("scaling-prior")
class ScalingPrior:
    """`default_limit` is that of a feature that has no observed value."""

    mean_log_scale: float
    tail_shrinkage: float
    default_limit: float

    @classmethod
    def fit(cls, values: Array) -> ScalingPrior:
        log_deviations, dfs = _compute_log_deviations(values)
        mean = float(np.average(log_deviations, weights=dfs))
        variance = float(np.average((log_deviations - mean) ** 2, weights=dfs))
        shrinkage = _TAIL_LOG_VARIANCE / max(variance, _TAIL_LOG_VARIANCE / _MAX_TAIL_SHRINKAGE)
        return cls(mean, shrinkage, float(np.nanquantile(np.fmin.reduce(values, axis=1), 0.05)))

    def compute_scaling(self, values: Array) -> FeatureScaling:
        log_deviations, dfs = _compute_log_deviations(values)
        log_ratios = (log_deviations - self.mean_log_scale) * dfs / (dfs + _SCALE_PRIOR_COUNT)
        limits = np.nan_to_num(np.fmin.reduce(values, axis=1), nan=self.default_limit)
        return FeatureScaling(
            limits, np.exp(self.mean_log_scale + log_ratios), np.exp(-self.tail_shrinkage * log_ratios)
        )


@stored("feature-limits", kw_only=True)
class FeatureLimitModel(DropoutModel):
    """`scaling` is that of the fitted features if they are the table's columns, and else a prior for each row's."""

    scaling: FeatureScaling | ScalingPrior

    def __post_init__(self) -> None:
        DropoutModel.__post_init__(self)
        require(isinstance(self.scaling, ScalingPrior) == isinstance(self.columns, Samples), "feature limits")

    def lost(self, table: Array) -> LostValues:
        scaling, standardized = self._standardize(table)
        return self._unstandardize(DropoutModel.lost(self, standardized), scaling)

    def posterior(self, table: Array, covariates: Array) -> DropoutPosterior:
        scaling, standardized = self._standardize(table)
        posterior = DropoutModel.posterior(self, standardized, covariates)
        # Shrunken tails lower the error of a fill, but would bias an estimate of one feature's mean or variance.
        scaling = replace(scaling, tail_factors=np.ones(len(scaling.limits)))
        return replace(posterior, lost=self._unstandardize(posterior.lost, scaling))

    def _infer_samples(self, y: Array, features: Features) -> Samples:
        limits = np.zeros(y.shape[1])
        samples = Samples(np.zeros((len(limits), features.effects.shape[1])), limits)
        for _ in range(_SAMPLE_ITERATION_COUNT):
            updated = improved_samples(y, samples, features, features.gaps(y, samples), self.prior, self.curve)[0]
            samples = Samples(updated.effects, limits)
        # A sample without any value was not measured, which does not make it weak.
        empty_mask = np.isnan(y).all(axis=0)
        samples.effects[empty_mask], samples.limits[empty_mask] = 0, -100
        return samples

    def _standardize(self, table: Array) -> tuple[FeatureScaling, Array]:
        if isinstance(self.scaling, FeatureScaling):
            return self.scaling, self.scaling.standardize(table.T).T
        scaling = self.scaling.compute_scaling(table)
        return scaling, scaling.standardize(table)

    def _unstandardize(self, cells: LostValues, scaling: FeatureScaling) -> LostValues:
        indices = cells.rows if isinstance(self.columns, Samples) else cells.columns
        curve = self.curve
        missing_probabilities = curve.chance(cells.limits - cells.means, cells.variances)
        censored_probabilities = (1 - curve.stray / missing_probabilities) / (1 - curve.stray)
        origins = scaling.limits[indices]
        scales = scaling.scales[indices] * scaling.tail_factors[indices] ** censored_probabilities
        return replace(cells, origins=origins, scales=scales)


def fit_feature_limits(table: Array, features_in_rows: bool, rng: np.random.Generator) -> FeatureLimitModel:
    """Fit the model to `table`, which is on the scale on which the noise is additive."""
    values = table if features_in_rows else table.T[:, ~np.isnan(table).all(axis=1)]
    scaling_prior = ScalingPrior.fit(values)
    scaling = scaling_prior.compute_scaling(values)
    standardized = scaling.standardize(values)
    if not features_in_rows:
        standardized = standardized[:, np.sort(rng.permutation(values.shape[1])[:_MAX_FIT_SAMPLE_COUNT])]
    feature_indices = np.flatnonzero((~np.isnan(standardized)).sum(axis=1) > 1)
    feature_indices = np.sort(rng.permutation(feature_indices)[:_MAX_FIT_FEATURE_COUNT])
    prior, samples, curve = _fit_shared_parameters(standardized[feature_indices])
    if features_in_rows:
        return FeatureLimitModel(prior, curve, samples, scaling=scaling_prior)
    return FeatureLimitModel(prior, curve, infer_features(standardized, prior, samples, curve)[0], scaling=scaling)


def _fit_shared_parameters(values: Array) -> tuple[FeaturePrior, Samples, DropoutCurve]:
    """Alternate between the features' posterior and the samples' factors, for standardized `values`."""
    sample_count, missing_mask = values.shape[1], np.isnan(values)
    # Cells that are missing at random would be in every feature, so the most complete features bound their rate.
    min_missing_count = np.quantile(missing_mask.sum(axis=1), _RANDOM_RATE_QUANTILE)
    max_random_rate = np.clip((min_missing_count + 1) / sample_count, *_RANDOM_RATE_RANGE)
    curve = DropoutCurve(_LIMIT_WIDTH, _RANDOM_RATE_RANGE[0])
    prior = FeaturePrior(1.0, np.full(2, 2.0), np.zeros(1), np.zeros(1), _VARIANCE_PRIOR_DF, np.zeros(0), 0.0)
    samples = Samples(np.zeros((sample_count, 1)), np.zeros(sample_count))
    solver = FeatureSolver(values, prior, samples.limits, curve.stray)
    for _ in range(_FIT_ITERATION_COUNT):
        solver.step(prior, samples, curve)
        features, cells = solver.step(prior, samples, curve)
        random_rate = curve.improved(values[~missing_mask], -cells.means, cells.variances, _LIMIT_WIDTH).stray
        curve = DropoutCurve(_LIMIT_WIDTH, float(min(random_rate, max_random_rate)))
        scores, loading_variances = _estimate_factors(values, features, cells, curve)
        samples = Samples(np.column_stack([np.zeros(sample_count), scores]), samples.limits)
        levels, noise_variance = features.effects[:, 0], 1 / np.mean(1 / solver.variances)
        level_deviation = max(np.sqrt(levels.var() + features.covariances[:, 0, 0].mean()), _MIN_LEVEL_DEVIATION)
        prior = replace(
            prior,
            level=float(levels.mean()),
            halves=np.full(2, level_deviation),
            log_variances=np.log([noise_variance]),
            strengths=loading_variances / noise_variance,
        )
    if curve.stray < max(_MIN_RANDOM_RATE, _MIN_RANDOM_FRACTION * missing_mask.mean()):
        curve = DropoutCurve(_LIMIT_WIDTH, _NEGLIGIBLE_RATE)
    return prior, samples, curve


def _estimate_factors(values: Array, features: Features, cells: GapMeans, curve: DropoutCurve) -> tuple[Array, Array]:
    """Return the (samples, factors) scores of unit variance, and the variance of the loadings on each factor."""
    feature_count, sample_count = values.shape
    completed = values.copy()
    completed[cells.features, cells.samples] = (
        cells.means + cells.variances * curve.evidence(-cells.means, cells.variances)[0]
    )
    completed -= completed.mean(axis=1, keepdims=True)
    noise_variances = np.maximum(features.variances, _MIN_NOISE_FRACTION * completed.var(axis=1))
    _, singular_values, axes = np.linalg.svd(completed / np.sqrt(noise_variances)[:, None], full_matrices=False)
    noise_edge = np.sqrt(feature_count) + np.sqrt(sample_count)  # the largest singular value of pure noise
    max_count = min(
        _MAX_FACTOR_COUNT, sample_count // _MIN_SAMPLES_PER_FACTOR, feature_count // _MIN_FEATURES_PER_FACTOR
    )
    factor_count = int(np.clip(np.count_nonzero(singular_values > noise_edge), 1, max_count))
    scores = axes[:factor_count].T * np.sqrt(sample_count)
    mean_squares = np.mean((completed @ scores / sample_count) ** 2, axis=0)
    return scores, np.maximum(mean_squares - noise_variances.mean() / sample_count, mean_squares / 4)


def _compute_log_deviations(values: Array) -> tuple[Array, Array]:
    """Return each feature's log standard deviation and its degrees of freedom. Both are 0 if it does not vary."""
    counts = (~np.isnan(values)).sum(axis=1)
    means = np.nansum(values, axis=1) / np.maximum(counts, 1)
    variances = np.nansum((values - means[:, None]) ** 2, axis=1) / np.maximum(counts - 1, 1)
    varying_mask = np.fmax.reduce(values, axis=1) > np.fmin.reduce(values, axis=1)
    return np.log(np.where(varying_mask, variances, 1)) / 2, np.where(varying_mask, counts - 1, 0)

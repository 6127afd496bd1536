"""Fit the dropout curve, the samples' effects and the features' prior together, by empirical Bayes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy

from unmiss.arrays import Array
from unmiss.models.limits.absence import AbsenceModel, fit_conditions
from unmiss.models.limits.curve import DropoutCurve
from unmiss.models.limits.dropout import DropoutModel, infer_features
from unmiss.models.limits.effects import (
    FeaturePrior,
    Features,
    FeatureSolver,
    GapMeans,
    Samples,
    improved_samples,
    without_chance,
)

_ROUNDS, _FACTOR_ROUND = 10, 4
_MOST_CELLS, _FEWEST_FEATURES = 24_000, 1_000
_KNOTS = 0.05, 0.25, 0.5, 0.9  # quantiles of the levels
_LEAST_DF, _MOST_DF = 4.0, 30.0
_MOST_FACTORS = 10
_BROAD = 3.0
_NARROW, _APART = 0.6, 6.0
_MEDIAN_CHI_SQUARE = 0.455
_MAX_ABSENCE_ROW_COUNT = 2_500  # features in rows, from which conditions are estimated


def fit_dropout(table: Array, features_in_rows: bool, rng: np.random.Generator) -> DropoutModel:
    """`table` is on the scale on which noise is about even."""
    whole = table if features_in_rows else table.T[:, ~np.isnan(table).all(axis=1)]
    y = whole[np.sort(rng.permutation(len(whole))[: max(_FEWEST_FEATURES, _MOST_CELLS // whole.shape[1])])]
    prior, samples, curve = _start(y)
    seen, solver = ~np.isnan(y), FeatureSolver(y, prior, samples.limits, curve.stray)
    solver.step(prior, samples, curve)
    for number in range(_ROUNDS):
        features, gaps = solver.step(prior, samples, curve)
        depths = samples.limits[gaps.samples] - gaps.means
        curve = curve.improved((y - samples.limits)[seen], depths, gaps.variances, prior.spread / 50)
        scores = samples.effects[:, 1:]
        samples, information = improved_samples(y, samples, features, gaps, prior, curve)
        samples.effects[:, 1:] = scores  # Refitted on every feature, they would turn toward the classes again.
        prior = replace(_improved_prior(prior, features, solver), limit=float(np.median(samples.limits)))
        if number == _FACTOR_ROUND:
            scores, strengths = _broad_factors(y, features, gaps, samples, curve)
            samples = Samples(np.column_stack([samples.effects, scores]), samples.limits)
            prior = replace(prior, strengths=strengths)
    samples = without_chance(samples, information, prior)
    return DropoutModel(prior, curve, samples if features_in_rows else infer_features(whole, prior, samples, curve)[0])


def add_absence_model(model: DropoutModel, table: Array, sample_labels: Sequence[Array]) -> DropoutModel:
    """Return `model`, which was fitted to `table`, with the features that are absent in a whole condition.

    Each of `sample_labels` has a code per sample, or NaN, and may give the conditions.
    """
    if isinstance(model.columns, Samples):
        values = table[:: 1 + len(table) // _MAX_ABSENCE_ROW_COUNT]
        log_probabilities = model.lost(values).compute_log_probabilities(values.shape)
    else:
        measured_mask = ~np.isnan(table).all(axis=1)
        values, sample_labels = table[measured_mask].T, [labels[measured_mask] for labels in sample_labels]
        log_probabilities = model.lost(values.T).compute_log_probabilities(values.T.shape).T
    conditions = fit_conditions(values, log_probabilities, sample_labels, isinstance(model.columns, Samples))
    if conditions is None:
        return model
    sample_count = values.shape[1]
    samples = Samples(np.zeros((sample_count, 1)), np.full(sample_count, model.prior.limit))
    prior = replace(model.prior, strengths=np.zeros(0))
    unobserved = infer_features(np.full((1, sample_count), np.nan), prior, samples, model.curve)[1]
    return replace(model, absence=AbsenceModel(conditions, float(unobserved.means[0]), float(unobserved.variances[0])))


def _start(y: Array) -> tuple[FeaturePrior, Samples, DropoutCurve]:
    seen = ~np.isnan(y)
    counts = seen.sum(axis=1)
    full = counts >= max(2, np.median(counts))
    levels = np.nansum(y, axis=1) / np.maximum(counts, 1)
    offsets = np.nansum((y - levels[:, None])[full], axis=0) / np.maximum(seen[full].sum(axis=0), 1)
    known, limit = levels[counts > 0], float(np.quantile(y[seen], (1 - seen.mean()) / 2))
    spread = float(known.std())
    variance = max(np.median(np.nanvar(y[full] - offsets, axis=1, ddof=1)), 1e-6 * spread**2)
    trend = np.quantile(known, _KNOTS), np.full(len(_KNOTS), np.log(variance))
    prior = FeaturePrior(float(known.mean()), np.full(2, spread), *trend, _LEAST_DF, np.zeros(0), limit)
    stray = np.clip(1 - seen[(counts > 0) & (levels >= np.quantile(known, 0.75))].mean(), 0.002, 0.8)
    return prior, Samples(offsets[:, None], np.full(y.shape[1], limit)), DropoutCurve(spread / 4, float(stray))


def _improved_prior(prior: FeaturePrior, features: Features, solver: FeatureSolver) -> FeaturePrior:
    levels = features.effects[:, 0]
    trend, basis = (
        prior.variances(levels),
        np.array([np.interp(levels, prior.knots, own) for own in np.eye(len(_KNOTS))]),
    )
    information = (basis * solver.counts / (solver.counts + prior.df)) @ basis.T + np.eye(len(_KNOTS))
    steps = np.clip(np.linalg.solve(information, basis @ (1 - trend / solver.variances)), -0.7, 0.7)
    # As in limma: what chance does not explain of the scatter of the log variances gives the prior's weight.
    full = solver.observed >= max(2, np.median(solver.observed))
    counts, repeats = np.unique(solver.observed[full], return_counts=True)
    by_chance = np.average(scipy.special.polygamma(1, (counts - 1) / 2), weights=repeats)
    excess = np.var(np.log(solver.squares[full] / solver.counts[full] / trend[full])) - by_chance
    level, halves = _split_normal(levels, float(np.mean(solver.observed == 0)))
    return replace(
        prior,
        level=level,
        halves=halves,
        log_variances=prior.log_variances + steps,
        df=float(np.clip(1 + 2 / max(excess, 1e-3), _LEAST_DF, _MOST_DF)),
    )


def _split_normal(levels: Array, unseen: float) -> tuple[float, Array]:
    """The mode, and the deviations below and above it, that best match the quantiles above the `unseen` share."""
    shares, below = unseen + (1 - unseen) * np.linspace(0.02, 0.9, 23), np.linspace(0.15, 0.55, 17)[:, None]
    lower, upper = (
        scipy.special.ndtri(np.minimum(own, 0.5)) for own in (shares / below / 2, (1 - shares) / (1 - below) / 2)
    )
    shapes, quantiles = below * lower - (1 - below) * upper, np.quantile(levels, shares)
    best = np.corrcoef(quantiles, shapes)[0, 1:].argmax()
    size, mode = np.polyfit(shapes[best], quantiles, 1)
    return float(mode), size * np.array([below[best, 0], 1 - below[best, 0]])


def _broad_factors(
    y: Array, features: Features, gaps: GapMeans, samples: Samples, curve: DropoutCurve
) -> tuple[Array, Array]:
    """The samples' scores on the factors that move the median feature, and the strengths of those.

    A factor of the few features that differ between two classes would paint that difference onto all the others.
    """
    residuals, counts, size = y - features.means(samples), (~np.isnan(y)).sum(axis=1), y.shape[1]
    slopes = curve.evidence(samples.limits[gaps.samples] - gaps.means, gaps.variances)[0]
    residuals[gaps.features, gaps.samples] = slopes * gaps.noise
    residuals = (residuals / np.sqrt(features.variances)[:, None])[counts >= np.median(counts)]
    count = min(_MOST_FACTORS, min(residuals.shape) // 4)
    residuals = residuals[~_set_apart(residuals, count)]
    axes = np.linalg.svd(residuals, full_matrices=False)[2][:count].T
    squares = (residuals @ axes) ** 2
    noise = ((residuals**2).sum(axis=1) - squares.sum(axis=1)) / (size - 1 - count) + 1e-9
    ratios = np.median(squares / noise[:, None], axis=0) / _MEDIAN_CHI_SQUARE
    broad = (
        ratios > _BROAD * (1 + np.sqrt(size / len(residuals))) ** 2
    )  # The first axis of pure noise reaches this far.
    return axes[:, broad] * np.sqrt(size), (ratios[broad] - 1) / size


def _set_apart(residuals: Array, count: int) -> Array:
    """The features that make up a narrow factor. Left in, they would tilt the broad ones toward it."""
    loadings = np.linalg.svd(residuals, full_matrices=False)[0][:, :count] * np.sqrt(len(residuals))
    rotated = loadings
    for _ in range(20):  # A quartimax rotation gives each narrow factor an axis of its own.
        left, _, right = np.linalg.svd(loadings.T @ (rotated * rotated**2))
        rotated = loadings @ left @ right
    usual = np.median(rotated**2, axis=0) / _MEDIAN_CHI_SQUARE
    return np.asarray(((usual < _NARROW) & (rotated**2 > _APART * usual)).any(axis=1))

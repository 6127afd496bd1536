"""What is learned from a table once, before any column's model: the Gaussians, the donors and who predicts whom."""

from dataclasses import dataclass
from functools import partial, reduce
from operator import add

import numpy as np

from unmiss.arrays import Array
from unmiss.models.columnwise.conditional import JointModel
from unmiss.models.gaussian.em import Gaussian, expected_moments, fit_gaussian
from unmiss.models.gaussian.encoding import MOST_CLASSES, GaussianEncoding, fit_encoding
from unmiss.models.gaussian.relevance import chatterjee_xi, linear_strengths
from unmiss.models.problem import Problem
from unmiss.models.validation import assign_folds
from unmiss.parallel import blocks, parallel_map

FOLDS = 8
VIEW_DIMENSIONS = 160
_MOST_DONORS = 30_000
_MOST_DONOR_CELLS = 2_000_000
_MOST_TRAINING_ROWS = 20_000
_MOST_TRAINING_CELLS = 500_000
_FEWEST_DONOR_ROWS, _FEWEST_TRAINING_ROWS = 4_000, 1_500
_MOST_DIMENSIONS = 500
_WIDEST_CORRECTED = 3_000  # Trees take about 2% off the error, and make a column's model five times as large.
_LEAST_DONORS = 200
_EM_ROWS = 3_000
_MOST_REFIT_ROUNDS = 3
_HARMLESS_LEVERAGE = 0.01


@dataclass(frozen=True)
class JointFit:
    """Rows are the donors', and `positions` their places in the table, whose whole mask is `gaps`.

    `without[f]` are the Gaussians fitted without the folds that are `f` modulo `len(without)`. There are none if
    the table is too long for it to matter.
    """

    joint: JointModel
    x: Array
    positions: Array
    folds: Array
    without: list[list[Gaussian]]
    gaps: Array
    rates: Array
    applicable: dict[int, Array]
    source: Array
    dimension_strengths: Array
    column_strengths: Array
    most_rows: int
    seed: int
    reach: int
    corrects: bool


def fit_joint(problem: Problem, width: int) -> JointFit:
    """`width` sets each column's share of time and memory. It is that of the table, of which this may be a part."""
    problem.progress("Fitting the Gaussian", 0, 1)
    rng = np.random.default_rng(problem.seed)
    gaps = np.isnan(problem.x)
    positions = _donor_rows(gaps, min(_MOST_DONORS, max(_MOST_DONOR_CELLS // width, _FEWEST_DONOR_ROWS)), rng)
    x, folds = problem.x[positions], assign_folds(gaps, FOLDS, rng, problem.reach)[positions]
    most_classes = MOST_CLASSES
    while most_classes > 4 and np.clip(problem.levels, 2, most_classes).sum() > _MOST_DIMENSIONS:
        most_classes //= 2
    encoding = fit_encoding(x, problem.levels, most_classes)
    z = encoding.encode(x)
    gaussians, without, conditional_variance = _fit_gaussians(z, encoding, folds, problem.threads, rng)

    first, starts = gaussians[0], encoding.starts[:-1]
    points = parallel_map(
        lambda rows: encoding.coordinates(x[rows], first.means(z[rows])), blocks(len(z), 2_048), problem.threads
    )
    lacking = np.isnan(x).sum(axis=0)
    variances = np.add.reduceat(conditional_variance, starts) / np.maximum(lacking, 1)
    unexplained = np.where(lacking, variances / np.add.reduceat(first.covariance.diagonal(), starts), 0.5)
    reliability = 1 - 0.85 * np.sqrt(np.minimum(unexplained, 1))
    joint = JointModel(encoding, gaussians, x.astype(np.float32), np.vstack(points), reliability)

    marginal, direct = linear_strengths(encoding, first)
    by_dimension = marginal / 2 + direct
    by_column = _beyond_chance(
        np.add.reduceat(by_dimension**2, starts, axis=1), encoding.widths, len(x) - lacking, len(x)
    )
    by_column += chatterjee_xi(x, problem.levels, rng) / 2
    most_rows = min(_MOST_TRAINING_ROWS, max(_MOST_TRAINING_CELLS // width, _FEWEST_TRAINING_ROWS))
    return JointFit(
        joint,
        x,
        positions,
        folds,
        without,
        gaps,
        gaps.mean(axis=0),
        problem.applicable,
        problem.source,
        by_dimension,
        by_column,
        most_rows,
        problem.seed,
        problem.reach,
        width <= _WIDEST_CORRECTED,
    )


def _beyond_chance(squared: Array, widths: Array, observed: Array, n_rows: int) -> Array:
    """Strengths, with all that chance could explain made equal.

    Neighbours weighted by chance correlations would seem, on these very rows, to predict pure noise.
    """
    chance = 2 * n_rows / np.maximum(np.outer(observed, observed), 1) * (widths + 2 * np.sqrt(widths))
    return np.sqrt(np.maximum(squared - chance, 0)) + 0.3 * np.sqrt(chance.min())


def _donor_rows(gaps: Array, most: int, rng: np.random.Generator) -> Array:
    """A uniform sample in table order, topped up for any column so sparse that the sample would miss it."""
    if len(gaps) <= most:
        return np.arange(len(gaps))
    chosen = np.zeros(len(gaps), bool)
    chosen[rng.choice(len(gaps), most, replace=False)] = True
    for j in np.flatnonzero((~gaps[chosen]).sum(axis=0) < _LEAST_DONORS):
        chosen[rng.permutation(np.flatnonzero(~gaps[:, j]))[:_LEAST_DONORS]] = True
    return np.flatnonzero(chosen)


def _fit_gaussians(
    z: Array, encoding: GaussianEncoding, folds: Array, threads: int, rng: np.random.Generator
) -> tuple[list[Gaussian], list[list[Gaussian]], Array]:
    """The Gaussians of all rows, those without each fold, and each dimension's summed conditional variance."""
    n_rows, width = z.shape
    # An indicator varies less than a standardised number, so it needs less of a ridge.
    ridge = np.clip(1.5 * min(width, VIEW_DIMENSIONS) / n_rows, 1e-3, 0.5) * np.where(
        encoding.levels[encoding.owners], 0.4, 1.0
    )
    ridges = [ridge, ridge / 12] if 10 * width < n_rows < 200 * width else [ridge]
    # Most rounds run on a sample: only the last need every row's detail.
    sample = z[rng.permutation(n_rows)[: max(_EM_ROWS, 3 * width)]]
    groups = FOLDS if width <= VIEW_DIMENSIONS else FOLDS // 2
    parts = [z[folds % groups == fold] for fold in range(groups)]
    gaussians: list[Gaussian] = []
    by_fold = []
    for own in ridges:
        gaussian = fit_gaussian(sample, own, 8 if gaussians else 6, threads, *gaussians)
        gaussian = fit_gaussian(z, own, int(len(sample) < n_rows), threads, gaussian)
        by_fold.append(parallel_map(partial(expected_moments, gaussian=gaussian), parts, threads))
        gaussians.append(reduce(add, by_fold[-1]).gaussian(own))

    # A covariance that has seen a row flatters itself on it. Each round of EM without the row leaves about as much
    # of that as the share of pairs of cells with a gap. The first round is a sum of the other folds' moments.
    remains = 1 - (1 - np.quantile(np.isnan(z).mean(axis=0), 0.9)) ** 2
    rounds = int(np.count_nonzero(width / n_rows * remains ** np.arange(_MOST_REFIT_ROUNDS) > _HARMLESS_LEVERAGE))

    def refit(fold: int) -> list[Gaussian]:
        others = z[folds % groups != fold] if rounds > 1 else z[:0]
        starts = (reduce(add, own[:fold] + own[fold + 1 :]) for own in by_fold)
        return [
            fit_gaussian(others, own, rounds - 1, 1, start.gaussian(own))
            for own, start in zip(ridges, starts, strict=True)
        ]

    without = parallel_map(refit, range(groups), threads) if rounds and n_rows >= FOLDS else []
    return gaussians, without, reduce(add, by_fold[0]).conditional_variance

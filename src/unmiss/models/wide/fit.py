"""Fit the wide model, and test it on rows that it has not seen."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from unmiss.arrays import Array
from unmiss.models.conformal import fit_intervals
from unmiss.models.gaussian.conjugate_gradient import DenseGaussian, FactorGaussian
from unmiss.models.onehot import OneHot
from unmiss.models.problem import HeldOut, Learned, Problem
from unmiss.models.validation import hide_scattered
from unmiss.models.wide.model import Calibration, Scaling, WideModel
from unmiss.models.wide.residual_network import fit_residual_network
from unmiss.parallel import blocks

_MOST_DENSE_WIDTH = 4_096
_MOST_FACTORS = 1_000
_MOST_CELLS = 60_000_000
_LEAST_NETWORK_ROWS = 2_000
_EM_ROUNDS = 5
_EM_ROWS = 12_000
_FOLDS = 6
_TESTED_CELLS = 3_000_000
_MOST_PASSES = 8


@dataclass(frozen=True)
class _Test:
    """Held-out rows (each perhaps several times), the cells hidden in them, and the two parts' predictions."""

    x: Array
    hidden: Array
    filled: Array
    change: Array
    row_indices: Array


def learn_wide(problem: Problem) -> Learned:
    rng = np.random.default_rng(problem.seed)
    coding = OneHot(problem.levels, 16)
    dense = coding.width <= _MOST_DENSE_WIDTH and len(problem.x) > min(coding.width, _MOST_FACTORS)
    rows = rng.permutation(len(problem.x))[: _MOST_CELLS // coding.width if dense else _MOST_FACTORS]
    scaling = _fit_scaling(problem.x, coding)
    untrained = WideModel(
        scaling,
        FactorGaussian(np.zeros((1, coding.width), np.float32), 1.0),
        None,
        0.0,
        np.ones(coding.width, np.float32),
        None,
    )
    model, test = (_fit_many_rows if dense else _fit_few_rows)(problem, rows, untrained, rng)
    return _calibrate(problem, model, test)


def _fit_scaling(x: Array, coding: OneHot) -> Scaling:
    sums, squares, counts = np.zeros((3, coding.width))
    low, high = np.full(coding.width, np.inf), np.full(coding.width, -np.inf)
    for rows in blocks(len(x), 1 + 2_000_000 // coding.width):
        z = coding.encode(x[rows])
        low, high = np.fmin(low, np.fmin.reduce(z)), np.fmax(high, np.fmax.reduce(z))
        gaps = np.isnan(z)
        z[gaps] = 0
        sums, squares, counts = sums + z.sum(axis=0), squares + (z * z).sum(axis=0), counts + (~gaps).sum(axis=0)
    centre = sums / np.maximum(counts, 1)
    low, high = np.minimum(low, centre), np.maximum(high, centre)
    span = np.where(high > low, high - low, 1)
    variance = np.maximum(squares / np.maximum(counts, 1) - centre**2, 0)
    scale = span * np.sqrt(np.mean(variance / span**2) + 1e-12)
    return Scaling(
        coding, *(part.astype(np.float32) for part in (centre, scale, (low - centre) / scale, (high - centre) / scale))
    )


def _scaled(scaling: Scaling, x: Array, rows: Array) -> tuple[Array, Array]:
    z, gaps = np.empty((len(rows), scaling.coding.width), np.float32), np.empty((len(rows), scaling.coding.width), bool)
    for block in blocks(len(rows), 2_048):
        z[block], gaps[block] = scaling.scaled(x[rows[block]])
    return z, gaps


def _hide(problem: Problem, rows: Array, passes: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Rows, several times over, and a mask of observed cells to predict in them."""
    x = np.tile(problem.x[rows], (passes, 1))
    gaps = np.isnan(problem.x[:: 1 + problem.x.size // _TESTED_CELLS])
    return x, hide_scattered(x, gaps, rng, 0.1)[:, problem.source] & ~np.isnan(x)


def _predict_hidden(model: WideModel, x: Array, hidden: Array) -> tuple[Array, Array]:
    return model.parts(*model.scaling.scaled(np.where(hidden, np.nan, x)))


def _best_ridge(
    model: WideModel,
    x: Array,
    hidden: Array,
    gaussian_with: Callable[[float], DenseGaussian | FactorGaussian],
    ridge: float,
) -> float:
    """Walk from a first guess, by factors of three, while the held-out error falls."""
    truth, wanted = model.scaling.scaled(x)[0], hidden[:, model.scaling.coding.owners]

    @cache
    def error(power: int) -> float:
        filled = _predict_hidden(replace(model, gaussian=gaussian_with(ridge * 3.0**power)), x, hidden)[0]
        return float(np.sum((filled - truth)[wanted] ** 2))

    power, step = 0, -1 if error(-1) < error(0) else 1
    while abs(power) < 5 and error(power + step) < 0.999 * error(power):
        power += step
    return ridge * 3.0**power


def _fit_many_rows(
    problem: Problem, rows: Array, model: WideModel, rng: np.random.Generator
) -> tuple[WideModel, _Test]:
    scaling, width = model.scaling, model.scaling.coding.width
    held, rows = np.split(rows, [min(1_000, len(rows) // 6 + 1)])
    x, hidden = _hide(problem, held, int(np.clip(_TESTED_CELLS // (len(held) * width), 1, _MOST_PASSES)), rng)
    z, gaps = _scaled(scaling, problem.x, rows)
    share = np.sqrt(np.maximum(1 - gaps.mean(axis=0), 0.01))
    covariance = z.T @ z / len(z) / np.outer(share, share)

    def gaussian_with(ridge: float) -> DenseGaussian:
        return DenseGaussian(np.linalg.inv(covariance + ridge * np.eye(width)).astype(np.float32))

    ridge = float(np.clip(width / len(z), 0.02, 1))
    for done in range(_EM_ROUNDS if gaps.any() else 0):
        problem.progress("Fitting the Gaussian", done, _EM_ROUNDS)
        count = len(z) if done == _EM_ROUNDS - 1 else max(_EM_ROWS, 4 * width)
        covariance = _expected_covariance(z[:count], gaps[:count], covariance + ridge / 3 * np.eye(width), rng)
    ridge = _best_ridge(model, x[:400], hidden[:400], gaussian_with, ridge)
    model = replace(model, gaussian=(gaussian := gaussian_with(ridge)))
    if len(z) >= _LEAST_NETWORK_ROWS:
        closeness = _closeness(covariance, scaling.coding.starts[:-1])
        network = fit_residual_network(
            z,
            gaps,
            gaussian.precision,
            closeness,
            scaling.coding.owners,
            scaling.ends,
            rng,
            problem.progress,
        )
        model = replace(model, network=network)
    test = _Test(x, hidden, *_predict_hidden(model, x, hidden), np.resize(held, len(x)))
    if len(held) > 0.05 * len(z):
        # The test is done, so a short table gets its held-out rows back.
        extra = _expected_covariance(*_scaled(scaling, problem.x, held), covariance + ridge * np.eye(width), rng)
        covariance += (extra - covariance) * len(held) / (len(held) + len(z))
        model = replace(model, gaussian=gaussian_with(ridge))
    return model, test


def _expected_covariance(z: Array, gaps: Array, covariance: Array, rng: np.random.Generator) -> Array:
    root = np.linalg.cholesky(covariance).T.astype(np.float32)
    gaussian = DenseGaussian(np.linalg.inv(covariance).astype(np.float32))
    total = np.zeros_like(covariance)
    for rows in blocks(len(z), 512):
        completed, conditional_covariance = gaussian.expect(z[rows], gaps[rows], root, rng)
        total += completed.T @ completed + conditional_covariance
    return total / len(z)


def _closeness(covariance: Array, firsts: Array) -> Array:
    between = covariance[np.ix_(firsts, firsts)]
    correlation = np.abs(between) / np.sqrt(between.diagonal() + 1e-9)
    return (np.argsort(np.argsort(-correlation, axis=1), axis=1) / len(firsts)).astype(np.float32)


def _fit_few_rows(problem: Problem, rows: Array, model: WideModel, rng: np.random.Generator) -> tuple[WideModel, _Test]:
    """Each fold of rows is filled from the others. A row among its own factors would just give its own gaps back."""
    z, gaps = _scaled(model.scaling, problem.x, rows)
    folds = [fold for fold in np.array_split(np.arange(len(z)), _FOLDS) if len(fold)]
    passes = int(np.clip(4 * _TESTED_CELLS // z.size, 1, _MOST_PASSES))
    ridge, tests = z.shape[1] / len(z) / 3, []
    known = z / np.sqrt(np.maximum(1 - gaps.mean(axis=0, dtype=np.float32), 0.05))
    for sweep in range(2):
        completed = z.copy()
        for number, fold in enumerate(folds):
            problem.progress("Fitting the Gaussian", sweep * len(folds) + number, 2 * len(folds))
            others = np.delete(known, fold, axis=0)
            # Centred with the fold's rows, the others would add up to minus those rows, and so give them away.
            gaussian = FactorGaussian.of(others - others.mean(axis=0), ridge)
            if sweep == 0:
                x, hidden = _hide(problem, rows[fold], passes, rng)
                if number == 0:
                    ridge = _best_ridge(model, x[:64], hidden[:64], partial(FactorGaussian, gaussian.factors), ridge)
                    gaussian = replace(gaussian, ridge=ridge)
                predictions = _predict_hidden(replace(model, gaussian=gaussian), x, hidden)
                tests.append(_Test(x, hidden, *predictions, np.resize(rows[fold], len(x))))
            completed[fold] = gaussian.complete(z[fold], gaps[fold])
        known = completed
    test = _Test(*(np.concatenate(part) for part in zip(*(vars(test).values() for test in tests), strict=True)))
    return replace(model, gaussian=FactorGaussian.of(known, ridge)), test


def _calibrate(problem: Problem, model: WideModel, test: _Test) -> Learned:
    """Weigh the network and each column's prediction by the held-out cells, and learn how large the errors are."""
    coding, hidden = model.scaling.coding, test.hidden
    wanted = hidden[:, coding.owners]
    truth, filled, change = (part * wanted for part in (model.scaling.scaled(test.x)[0], test.filled, test.change))
    weight = float(np.clip(np.vdot(truth - filled, change) / (np.vdot(change, change) + 1e-9), 0, 1))
    gains = _gains(truth, filled + np.float32(weight) * change, hidden.sum(axis=0), coding)
    model = replace(model, network=model.network if weight else None, network_weight=weight, gains=gains)

    predicted = model.combine(test.filled, test.change)
    values, counts = coding.decode(predicted), hidden.sum(axis=0)
    misses = np.where(hidden, values - test.x, 0)
    numbers = hidden & (problem.levels == 0)
    # A few borrowed cells of average error steady a column that has few of its own.
    errors = (
        np.sqrt(((misses**2).sum(axis=0) + 3 * np.sum(misses[numbers] ** 2) / (numbers.sum() + 1)) / (counts + 3))
        + 1e-9
    )
    usual_headroom = model.headroom(predicted).mean(axis=0) + 1e-6
    few = slice(0, None, 1 + hidden.size // 1_000_000)
    difficulties = model.difficulties(np.where(hidden[few], np.nan, test.x[few]), predicted[few], usual_headroom)
    intervals = fit_intervals(difficulties[numbers[few]], (misses[few] / errors)[numbers[few]])
    labels = hidden & (problem.levels > 0)
    calibration = Calibration(
        errors, usual_headroom, intervals, *_accuracy_curve(model.top(predicted)[labels], misses[labels] == 0)
    )
    cuts = np.cumsum(counts)
    truths, guesses = (np.split(part.T[hidden.T], cuts) for part in (test.x, values))
    row_indices = np.split(test.row_indices[np.nonzero(hidden.T)[1]], cuts)
    held_out = {int(j): HeldOut(row_indices[j], truths[j], guesses[j]) for j in np.flatnonzero(problem.target_mask)}
    return Learned(replace(model, calibration=calibration), held_out)


def _gains(truth: Array, predicted: Array, counts: Array, coding: OneHot) -> Array:
    """Each column's slope of truth on prediction, drawn toward the whole table's. Without skill there is none."""
    agreement, power, energy = (
        np.add.reduceat(np.einsum("ij,ij->j", a, b), coding.starts[:-1]).astype(float)
        for a, b in ((truth, predicted), (predicted, predicted), (truth, truth))
    )
    overall = agreement.sum() / (power.sum() + 1e-12)
    prior = 100 * power / np.maximum(counts, 1) + 1e-12
    gains = np.clip((agreement + prior * overall) / (power + prior), 0, 1)
    skill = agreement / np.sqrt(power * energy + 1e-12)
    hopeless = (skill * np.sqrt(counts) < 2) & (counts >= 150) & (skill < 0.15)
    pointless = agreement.sum() * overall < 0.003 * energy.sum()
    return np.where((hopeless | pointless), 0, gains)[coding.owners].astype(np.float32)


def _accuracy_curve(scores: Array, right: Array) -> tuple[Array, Array]:
    if not len(scores):
        return np.array([0.0, 1.0]), np.array([0.0, 1.0])
    groups = np.array_split(np.argsort(scores), int(np.clip(len(scores) // 100, 1, 20)))
    return np.array([scores[group].mean() for group in groups], float), np.array(
        [right[group].mean() for group in groups]
    )

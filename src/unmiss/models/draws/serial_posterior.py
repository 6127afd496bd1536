"""Draw the parameters of a normal regression whose errors have a correlation that decays with time."""

import numpy as np

from unmiss.arrays import Array
from unmiss.models.draws.gibbs import rescaled
from unmiss.models.draws.linalg import draw_deviation
from unmiss.models.draws.normal_posterior import TRANSFORM_COST, fit_normal

_DECAY_RATES = np.geomspace(3e-4, 8, 160)  # per time step


def draw_serial_regression(
    design: Array,
    values: Array,
    steps: Array,
    transforms: Array,
    penalties: Array,
    decay_rate: float,
    rng: np.random.Generator,
) -> tuple[int, float, float, Array, Array]:
    """Learn from the first rows, each of which is `steps` after the one before, and given the last `decay_rate`.

    Return the index of the transform, the deviation, the decay rate, the coefficients and the negated residuals.
    """
    count = len(steps)
    responses, evidence = rescaled(values[:count], transforms)
    evidence -= TRANSFORM_COST * (transforms[:, 0] > 0)
    index, mode, root, squares, degrees_of_freedom = fit_normal(
        _decorrelate(design[:count], steps, decay_rate).astype(np.float32),
        np.ascontiguousarray(_decorrelate(responses.T, steps, decay_rate).T),
        evidence,
        penalties,
        rng,
    )
    coefficients = mode + np.sqrt(squares / rng.chisquare(degrees_of_freedom)) * draw_deviation(root, rng)[0]
    linear = design @ coefficients - rescaled(values, transforms[index : index + 1])[0][0]
    decay_rate = _draw_decay_rate(linear[:count], steps, rng)
    squares = np.sum(_decorrelate(linear[:count, None], steps, decay_rate) ** 2) + 1e-10 * count
    return index, np.sqrt(squares / rng.chisquare(count)), decay_rate, coefficients, linear


def _decorrelate(values: Array, steps: Array, decay_rate: float) -> Array:
    correlations = np.exp(-decay_rate * steps)[:, None]
    return np.asarray((values - correlations * np.roll(values, 1, axis=0)) / np.sqrt(1 - correlations**2))


def _draw_decay_rate(residuals: Array, steps: Array, rng: np.random.Generator) -> float:
    """The prior is flat in the correlation over one step. Steps of similar length are pooled."""
    classes, previous = np.rint(8 * np.log(4 * steps)).astype(np.intp), np.roll(residuals, 1)
    sums = [np.bincount(classes, weights) for weights in (None, steps, residuals**2, residuals * previous, previous**2)]
    counts, step_sums, squares, products, previous_squares = (part[sums[0] > 0] for part in sums)
    correlations = np.exp(-_DECAY_RATES[:, None] * step_sums / counts)
    error_squares = (squares - 2 * correlations * products + correlations**2 * previous_squares) / (1 - correlations**2)
    log_densities = len(steps) * np.log(np.maximum(error_squares.sum(axis=1), 1e-300))
    log_densities = -0.5 * (log_densities + np.log1p(-(correlations**2)) @ counts) + np.log(_DECAY_RATES) - _DECAY_RATES
    return float(_DECAY_RATES[np.argmax(log_densities + rng.gumbel(size=len(_DECAY_RATES)))])

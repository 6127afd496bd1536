"""Truncate predictions to the ranges that equations allow. Each array has one entry per cell of `ranges`."""

from statistics import NormalDist

import numpy as np

from unmiss.arrays import Array
from unmiss.models.limits.truncated import TruncatedNormal
from unmiss.structure.rules.ruleset import CellRanges

# Multiples of the range's width.
_MIN_DEVIATION, _UNIFORM_DEVIATION = 1e-3, 10.0
_WEIGHT_EXPONENT = 4  # of the ratio of standard deviations; 2 would treat the model and the solution as independent


def limit_fills(ranges: CellRanges, values: Array, deviations: Array, rng: np.random.Generator | None) -> Array:
    """Return the truncated predictions' means, moved toward the solutions.

    With `rng`, `values` are draws, and only those outside their range are replaced.
    """
    if not len(values):
        return values
    normal = _truncate_predictions(ranges, values, deviations)
    if rng is None:
        # The model reads the equation's other terms too, so it adds information only if it is the more precise.
        precision_ratios = compute_uniform_deviations(ranges) / normal.deviations
        solution_weights = 1 / (1 + precision_ratios**_WEIGHT_EXPONENT)
        means = normal.moments()[0]
        return _round_into_ranges(ranges, means + solution_weights * (ranges.solutions - means))
    is_inside = (normal.lows <= values) & (values <= normal.highs)
    return _round_into_ranges(ranges, np.where(is_inside, values, normal.quantiles(rng.random(len(values)))))


def limit_intervals(ranges: CellRanges, intervals: Array, probabilities: Array) -> Array:
    """Truncate the (2, cells) `intervals` between the quantiles at `probabilities`. An empty one had no model."""
    if not intervals.size:
        return intervals
    widths = intervals[1] - intervals[0]
    deviations = np.where(widths > 0, widths / 2 / NormalDist().inv_cdf(probabilities[1, 0]), np.inf)
    normal = _truncate_predictions(ranges, intervals.mean(axis=0), deviations)
    return _round_into_ranges(ranges, normal.quantiles(probabilities))


def draw_uniformly(ranges: CellRanges, rng: np.random.Generator | None) -> Array:
    """Return a random value from each range, or its midpoint without `rng`."""
    fractions = rng.random(len(ranges.lows)) if rng else 0.5
    widths = ranges.highs - ranges.lows + ranges.grid_steps
    return _round_into_ranges(ranges, ranges.lows - ranges.grid_steps / 2 + fractions * widths)


def compute_uniform_deviations(ranges: CellRanges) -> Array:
    """Return the standard deviation of a value that is equally likely at each grid point of its range."""
    widths = ranges.highs - ranges.lows
    return np.sqrt(widths * (widths + 2 * ranges.grid_steps) / 12)


def _truncate_predictions(ranges: CellRanges, means: Array, deviations: Array) -> TruncatedNormal:
    """A mean outside its range is wrong by at least its distance from it, which is therefore the least deviation."""
    lows, highs = ranges.lows - ranges.grid_steps / 2, ranges.highs + ranges.grid_steps / 2
    widths = highs - lows
    deviations = np.clip(deviations, _MIN_DEVIATION * widths, _UNIFORM_DEVIATION * widths)
    means = np.clip(means, lows - _UNIFORM_DEVIATION * widths, highs + _UNIFORM_DEVIATION * widths)
    return TruncatedNormal(means, np.fmax(deviations, np.abs(means - np.clip(means, lows, highs))), lows, highs)


def _round_into_ranges(ranges: CellRanges, values: Array) -> Array:
    step_sizes = np.where(ranges.grid_steps > 0, ranges.grid_steps, np.nan)
    rounded_values = ranges.lows + np.rint((values - ranges.lows) / step_sizes) * step_sizes
    return np.clip(np.where(ranges.grid_steps > 0, rounded_values, values), ranges.lows, ranges.highs)

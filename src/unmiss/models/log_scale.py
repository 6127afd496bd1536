"""Decide whether positive values are better modelled as logarithms.

Both tests compare a dispersion on the two scales, after multiplying that of the logarithms by the geometric mean, as
the Box-Cox likelihood does.
"""

import math

import numpy as np

from unmiss.arrays import Array

_MIN_LEVEL_DEVIATION = 0.5 * math.log(2)  # of the features' log means, for a slope to be estimated
_MIN_LOG_LOG_SLOPE = 0.4  # of their standard deviations on their means; Poisson counts have 0.5
_MIN_RELATIVE_DEVIATION = 0.25  # median standard deviation of the logarithms, for a skew to matter


def are_raw_intensities(log_means: Array, deviations: Array, log_deviations: Array) -> bool:
    """Return whether similar features have noise that grows with their level, or wide noise that is lognormal.

    Each argument has one entry per feature: the mean of its natural logarithms, the standard deviation of its values,
    and that of its logarithms.
    """
    if log_means.std() > _MIN_LEVEL_DEVIATION and np.polyfit(log_means, np.log(deviations), 1)[0] > _MIN_LOG_LOG_SLOPE:
        return True
    is_wide = np.median(log_deviations) > _MIN_RELATIVE_DEVIATION
    return bool(is_wide and np.mean(np.log(deviations / log_deviations) - log_means) > 0)


def measure_steps(previous_values: Array, next_values: Array, order: int) -> tuple[Array, Array]:
    """Return the size of each series' steps as ratios and as differences, in the same units.

    Arguments are (series, steps), and a size is the power mean of `order` over the steps between positive values. A
    series whose first size is the smaller moves in proportion to its level, as a price does.
    """
    mask = (previous_values > 0) & (next_values > 0)
    previous_values, next_values = np.where(mask, previous_values, 1), np.where(mask, next_values, 1)
    previous_logs, next_logs = np.log(previous_values), np.log(next_values)
    counts = np.maximum(mask.sum(axis=1), 1)
    geometric_means = np.exp((previous_logs + next_logs).sum(axis=1) / 2 / counts)
    log_sizes, sizes = (
        ((np.abs(steps) ** order).sum(axis=1) / counts) ** (1 / order)
        for steps in (next_logs - previous_logs, next_values - previous_values)
    )
    return log_sizes * geometric_means, sizes

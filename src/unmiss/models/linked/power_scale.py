"""A power transform that makes the steps of a series equally variable at all its levels."""

import numpy as np

from unmiss.arrays import Array
from unmiss.panel import Panel
from unmiss.stored import require, stored

_POWERS = (1.0, 0.5, 0.0)
_MIN_STEP_COUNT = 20
_MAX_STEP_COUNT = 20_000
_OFFSET_FRACTION = 0.1  # of the mean, which is added to a column that reaches 0
_MIN_LOG_LIKELIHOOD_GAIN = 0.02  # nats per step, over the next higher power
_MAX_EXPONENT = 200


@stored("power-scale")
class PowerScale:
    """The Box-Cox transform of `1 + |value| / offset` with the sign of the value. It is linear if `power` is 1."""

    power: float = 1.0
    offset: float = 1.0

    def __post_init__(self) -> None:
        require(self.power in _POWERS and self.offset > 0, "power scale")

    def transform(self, values: Array) -> Array:
        if self.power == 1:
            return values / self.offset
        logarithms = np.log1p(np.abs(values) / self.offset)
        return np.sign(values) * (np.expm1(self.power * logarithms) / self.power if self.power else logarithms)

    def invert(self, transformed: Array) -> Array:
        if self.power == 1:
            return transformed * self.offset
        magnitudes = np.abs(transformed)
        logarithms = np.log1p(self.power * magnitudes) / self.power if self.power else magnitudes
        return np.sign(transformed) * self.offset * np.expm1(np.minimum(logarithms, _MAX_EXPONENT))


def fit_power_scale(values: Array, panel: Panel) -> PowerScale:
    """Return the scale on which the differences of consecutive observed `values` are most likely to be normal."""
    rows = np.flatnonzero(~np.isnan(values))[-_MAX_STEP_COUNT:]
    observed, is_step = values[rows], np.diff(panel.groups[rows]) == 0
    best_scale = PowerScale(1.0, float(np.abs(observed).max(initial=0)) or 1.0)
    if np.count_nonzero(np.diff(observed)[is_step]) < _MIN_STEP_COUNT or observed.min() < 0:
        return best_scale
    offset, best_likelihood = float(_OFFSET_FRACTION * (observed.min() or observed.mean())), -np.inf
    mean_logarithm = np.log1p(observed[1:][is_step] / offset).mean()
    for power in _POWERS:
        scale = PowerScale(power, offset)
        differences = np.diff(scale.transform(observed))[is_step]
        likelihood = (power - 1) * mean_logarithm - np.log(np.mean(differences**2)) / 2
        if likelihood > best_likelihood + _MIN_LOG_LIKELIHOOD_GAIN:
            best_scale, best_likelihood = scale, likelihood
    return best_scale

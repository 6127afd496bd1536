"""Interpolate a counter that resets, such as a daily energy total or a packet count that overflows."""

from dataclasses import dataclass

import numpy as np

from unmiss.arrays import Array
from unmiss.panel import Panel

_MIN_SCHEDULED_RESET_COUNT = 2
_MIN_SCHEDULED_FRACTION = 0.8  # of the observed resets, which are at one phase


@dataclass(frozen=True)
class _Cycle:
    """A counter that resets at `phase` of each `period`. `totals[k]` is its usual increase in the first `k` steps."""

    period: int
    phase: int
    totals: Array

    def split_times(self, times: Array) -> tuple[Array, Array]:
        """Return the number of resets up to each of `times`, and the usual increase since the last."""
        counts, elapsed = np.divmod(np.rint(times) - self.phase, self.period)
        return counts, self.totals[elapsed.astype(np.intp)]


def interpolate_counter(values: Array, panel: Panel, periods: list[float]) -> Array:
    """Return a value for each missing cell of `values`, in `panel` order, or NaN if its neighbors determine none."""
    missing_mask, increments = np.isnan(values), np.where(panel.firsts, np.nan, np.diff(values, prepend=np.nan))
    is_reset, is_rise = increments < 0, (increments >= 0) & (panel.steps > 0)
    if not is_rise.any():
        return np.full(np.count_nonzero(missing_mask), np.nan)
    rate = increments[is_rise].sum() / panel.steps[is_rise].sum() + 1e-300
    start_value = np.median(values[is_reset]) if is_reset.any() else np.nanmin(values)
    sides, times = np.array(panel.around(missing_mask)), panel.clock[missing_mask]
    before, after = np.where(sides < 0, np.nan, values[sides])
    start_times, end_times = np.where(sides < 0, np.nan, panel.clock[sides])

    # Each of the three cells gets the number of its cycle, and its progress in units of the counter.
    if cycle := _find_cycle(increments, panel, periods, rate):
        cycles, progress = cycle.split_times(np.nan_to_num([start_times, times, end_times]))
        cycles[0, sides[0] < 0], cycles[2, sides[1] < 0] = -np.inf, np.inf
    else:
        elapsed = np.maximum(after - start_value, 0) / rate
        reset_times = np.fmin(np.fmax(end_times - np.rint(elapsed), start_times + 1), end_times)
        all_times = np.array([start_times, times, end_times])
        cycles = 1.0 * (((after < before) | np.isnan(before)) & (all_times > reset_times - 0.5))
        progress = rate * (all_times - np.where(cycles, reset_times, 0))
        cycles[0, sides[0] < 0], cycles[2, sides[1] < 0] = -1, 1
    follows_before, precedes_after = cycles[1] == cycles[0], cycles[1] == cycles[2]
    low = np.where(follows_before, before, np.fmin(start_value, np.where(precedes_after, after, np.nan)))
    increase, total = progress[1:] - np.where(follows_before, progress[0], 0)
    interpolated = low + (after - low) * np.divide(increase, total, np.zeros(len(low)), where=total > 0)
    return np.where(precedes_after, interpolated, np.where(follows_before | bool(cycle), low + increase, np.nan))


def _find_cycle(increments: Array, panel: Panel, periods: list[float], rate: float) -> _Cycle | None:
    """Return the schedule of the resets, if they have one. `rate` is the increase per step at an unobserved phase."""
    times = np.rint(panel.clock).astype(np.int64)
    reset_times = times[(increments < 0) & (np.rint(panel.steps) == 1)]
    if len(reset_times) < _MIN_SCHEDULED_RESET_COUNT:
        return None
    for period in map(round, periods):
        counts = np.bincount(reset_times % period)
        phase, is_step = int(counts.argmax()), ~np.isnan(increments) & (np.rint(panel.steps) == 1)
        phases = (times[is_step] - phase) % period
        # A monthly reset is also at midnight, but most midnights have none.
        if counts[phase] >= _MIN_SCHEDULED_FRACTION * max(len(reset_times), int(np.sum(phases == 0))):
            sums = np.bincount(phases, np.maximum(increments[is_step], 0), period)
            sizes = np.bincount(phases, minlength=period)
            means = np.where(sizes > 0, sums / np.maximum(sizes, 1), rate) + 1e-6 * rate
            return _Cycle(period, phase, np.cumsum(means) - means[0])
    return None

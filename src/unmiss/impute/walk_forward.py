"""Fill numeric series in order of time, refitting at geometrically spaced times and filtering in between.

The parameters for an interval come from the rows up to its first time. The intervals are counted from the first row,
so neither changing nor appending later rows changes a fill.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from unmiss.arrays import Array
from unmiss.models.linked.forecast import (
    Candidates,
    Forecaster,
    IntervalForecast,
    create_blend_samples,
    fit_forecast_weights,
    fit_forecaster,
)
from unmiss.models.linked.hiding import hide_outages
from unmiss.panel import Panel
from unmiss.progress import Progress, silent
from unmiss.structure.panel.periods import find_period
from unmiss.structure.panel.phase_constants import find_constant_phases, find_phase_constant
from unmiss.table.time_index import compute_median_step, select_calendar_periods

_GROWTH = 1.35  # of the number of distinct times, from one fit to the next


class Forecasts(NamedTuple):
    """Some cells of one column. `difficulties` is (cells, 2), on the scale of an error."""

    row_indices: Array
    values: Array
    last_values: Array
    difficulties: Array

    @classmethod
    def concatenate(cls, parts: list[Forecasts]) -> Forecasts:
        empty = cls(np.zeros(0, np.intp), np.zeros(0), np.zeros(0), np.zeros((0, 2)))
        return cls(*map(np.concatenate, zip(empty, *parts, strict=True)))


@dataclass
class WalkForward:
    """`values` are (rows, columns) in the order of `panel`, whose times are unscaled and count days if `is_dated`.

    `saved_forecaster` was fitted on rows up to `saved_time`. It serves later rows until they have more history.
    """

    values: Array
    panel: Panel
    is_dated: bool
    seed: int
    thread_count: int
    saved_forecaster: Forecaster | None = None
    saved_time: float = np.inf
    progress: Progress = silent

    def __post_init__(self) -> None:
        self._samples: list[list[Array]] = [[] for _ in self.values.T]

    def run(self) -> tuple[list[Forecasts], list[Forecasts]]:
        """Return, for each column, the forecasts of its missing cells and those of cells that were hidden as a test."""
        fills, tests = ([list[Forecasts]() for _ in self.values.T] for _ in range(2))
        for start_time, stop_time in pairwise([*self._list_start_times(), np.inf]):
            rows = np.flatnonzero(self.panel.clock < stop_time)
            self.progress("Filling in order of time", len(rows), len(self.values))
            values, panel, forecaster = self.values[rows], self.panel[rows], self.get_forecaster(start_time)
            forecast = IntervalForecast(forecaster, values, panel, start_time, self.thread_count)
            masked = self._hide_cells(values, panel, start_time)
            columns = zip(forecast.list_candidates(values), forecast.list_candidates(masked), strict=True)
            for index, (candidates, masked_candidates) in enumerate(columns):
                true_values = values[masked_candidates.row_indices, index]
                hidden = Candidates(*(item[~np.isnan(true_values)] for item in masked_candidates))
                true_values = forecaster.scales[index].transform(values[hidden.row_indices, index])
                self._samples[index].append(create_blend_samples(hidden, true_values))
                for parts, cells, series in (fills, candidates, values), (tests, hidden, masked):
                    forecasts = _blend_candidates(forecaster, index, cells)
                    _apply_phase_constant(forecasts, forecaster, series[:, index], panel, start_time)
                    parts[index].append(forecasts._replace(row_indices=rows[cells.row_indices]))
        return list(map(Forecasts.concatenate, fills)), list(map(Forecasts.concatenate, tests))

    def get_forecaster(self, time: float) -> Forecaster:
        """Return the parameters for the rows from `time` on. `run` must have passed all earlier intervals."""
        is_known = self.panel.clock <= time
        if self.saved_forecaster and time > self.saved_time and is_known.sum() < self.saved_forecaster.row_count:
            return self.saved_forecaster
        values, panel = self.values[is_known], self.panel[is_known]
        step = compute_median_step(panel.steps, self.is_dated)
        periods = select_calendar_periods(step, float(np.ptp(panel.clock))) if self.is_dated else []
        periods = periods or find_period(list(values.T), Panel(panel.groups, panel.clock / step))
        forecaster = fit_forecaster(values, panel, step, np.array(periods, float), self.thread_count)
        if not self._samples[0]:
            return forecaster
        return replace(forecaster, weights=np.array([fit_forecast_weights(np.vstack(item)) for item in self._samples]))

    def _list_start_times(self) -> Iterator[float]:
        times, index = np.unique(self.panel.clock), 0
        first_new_index = int(np.searchsorted(times, self.saved_time, side="right"))
        while index < len(times):
            yield float(times[index])
            next_index = max(index + 1, int(_GROWTH * index))
            index = first_new_index if index < first_new_index < next_index else next_index

    def _hide_cells(self, values: Array, panel: Panel, start_time: float) -> Array:
        """Return `values` with more outages after `start_time`, whose own rows the parameters have seen."""
        masked, rng = values.copy(), np.random.default_rng([self.seed, len(self._samples[0])])
        rows = np.flatnonzero(panel.clock >= start_time)
        hidden_mask = hide_outages(np.isnan(values[rows]), panel[rows], list(range(values.shape[1])), 1, rng)
        masked[rows] = np.where(hidden_mask, np.nan, values[rows])
        return masked


def _blend_candidates(forecaster: Forecaster, column_index: int, candidates: Candidates) -> Forecasts:
    scale, blended = forecaster.scales[column_index], forecaster.blend(column_index, candidates)
    values, last_values = scale.invert(blended), scale.invert(candidates.last_values)
    deviations = np.where(np.isnan(candidates.deviations), np.abs(blended), candidates.deviations)
    half_widths = (scale.invert(blended + deviations) - scale.invert(blended - deviations)) / 2
    return Forecasts(
        candidates.row_indices, values, last_values, np.column_stack([half_widths, np.abs(values - last_values)])
    )


def _apply_phase_constant(
    forecasts: Forecasts, forecaster: Forecaster, values: Array, panel: Panel, start_time: float
) -> None:
    """Overwrite the `forecasts` at phases that have had one value, if the rows up to `start_time` show that pattern."""
    is_known, scaled_panel = panel.clock <= start_time, forecaster.scale_times(panel)
    if constant := find_phase_constant(values[is_known], scaled_panel[is_known], forecaster.periods.tolist()):
        is_constant = find_constant_phases(values, scaled_panel, *constant, past_only=True)
        forecasts.values[is_constant[forecasts.row_indices]] = constant[1]

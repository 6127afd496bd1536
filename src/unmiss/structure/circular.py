"""Detect the columns that wrap around, such as a wind direction or an hour of the day."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.checks import number
from unmiss.errors import InputError
from unmiss.panel import Panel
from unmiss.structure.base import Detection, Structure, get_column_names
from unmiss.structure.panel.shapes import is_calendar_counter
from unmiss.structure.rules.ruleset import RuleSet
from unmiss.table.circular import CircularColumn
from unmiss.table.kinds import Source
from unmiss.table.schema import Schema
from unmiss.table.settings import is_auto

_PERIODS = (360.0, 24.0, 2 * np.pi)
_MIN_SPAN = 0.85  # periods, from the lowest value to the highest
_ROUNDING_TOLERANCE = 0.003  # periods
# A wrap is a step of nearly a period. Between independent uniform values, it is a third as common as a half turn.
_MIN_WRAP_SIZE, _MIN_HALF_TURN_SIZE = 0.75, 0.5  # periods
_MIN_WRAP_RATIO = 1.2  # of the wraps to the half turns
_MIN_Z_SCORE = 4.0  # of the wraps' share of both, against that of independent uniform values
_MAX_WRAP_STEP_RATIO = 8  # of a wrap to another step, both modulo the period, for a few wraps to be enough


class CircularDetector:
    def detect(self, detection: Detection) -> None:
        setting, table = detection.options.settings.circular, detection.table
        if detection.options.purpose != "prediction" or setting is None or setting is False:
            return
        if isinstance(setting, Mapping):
            circular_columns = [_create_stated_column(detection, *item) for item in setting.items()]
        elif is_auto(setting):
            circular_columns = list(_search_columns(detection)) if detection.options.runs_search("circular") else []
        else:
            raise InputError(
                f'circular must be "auto", None, or a period for each column as in {{"heading": 360}}, not {setting!r}.'
            )
        if not (circular_columns := [column for column in circular_columns if column]):
            return
        detection.update_schema(circular_columns=circular_columns)
        if panel_spec := table.schema.panel_spec:
            indices = detection.schema.circular_indices
            shapes: dict[str, Any] = {
                name: [index for index in getattr(panel_spec, name) if index not in indices]
                for name in ("increasing_indices", "decreasing_indices", "resetting_indices", "stepwise_indices")
            }
            detection.update_schema(panel_spec=replace(panel_spec, **shapes))

    def describe(self, schema: Schema, rules: RuleSet) -> Iterator[Structure]:
        for column in schema.circular_columns:
            description = f"Wraps around at {column.period:.4g}, so fills and errors take the shorter way round."
            names = get_column_names(schema, [column.column_index])
            yield Structure("circular", names, column.source, description, "--circular or --no-circular (circular=)")


def _create_stated_column(detection: Detection, name: Any, period: Any) -> CircularColumn | None:
    """Return None for a column that no model reads."""
    index = detection.table.frame.get_index(name)
    column, period = detection.schema.columns[index], number(f"The circular period of {name!r}", period, positive=True)
    if column.kind not in ("number", "whole"):
        raise InputError(f"Column {name!r} is named in circular, but is of kind {column.kind} and not numeric.")
    if not column.varies:
        return None
    values = detection.encoded_values[:, index] + column.origin
    low, high = np.nanmin(values), np.nanmax(values)
    if high - low > period * (1 + _ROUNDING_TOLERANCE):
        raise InputError(
            f"Column {name!r} runs from {low:g} to {high:g}, which exceeds its circular period {period:g}."
        )
    return _create_column(index, period, low, high, "user")


def _create_column(index: int, period: float, low: float, high: float, source: Source) -> CircularColumn:
    """The range starts at 0 or at minus half a period if the values lie within it, and else at `low`, as months do."""
    margin = _ROUNDING_TOLERANCE * period
    starts = (
        start
        for start in (0.0, -period / 2)
        if start - margin <= low and high < start + period + margin * (low <= start)
    )
    return CircularColumn(index, period, next(starts, float(low)), source)


def _search_columns(detection: Detection) -> Iterator[CircularColumn]:
    schema, panel_spec = detection.schema, detection.schema.panel_spec
    skipped_indices = {*panel_spec.column_indices, *panel_spec.resetting_indices} if panel_spec else set()
    for index, column in enumerate(schema.columns):
        is_eligible = column.varies and column.kind in ("number", "whole") and not column.skip_reason
        if not is_eligible or index in skipped_indices or column.censoring or column.has_user_bounds:
            continue
        low, high = column.origin + column.low, column.origin + column.high
        for period in _PERIODS:
            limit = period * (1 + _ROUNDING_TOLERANCE)
            if high - low >= _MIN_SPAN * period and (0 <= low <= high <= limit or max(-low, high) <= limit / 2):
                order, panel = detection.table.sorted_panel
                values = detection.encoded_values[order, index]
                is_whole_period = column.kind == "number" or period % 1 == 0
                if is_whole_period and not is_calendar_counter(values, panel) and _has_wraps(values / period, panel):
                    yield _create_column(index, period, low, high, "data")


def _has_wraps(turns: Array, panel: Panel) -> bool:
    """Return whether the large steps of `turns`, which are in periods, are small ones modulo the period."""
    observed_mask = ~np.isnan(turns)
    steps = np.abs(np.diff(turns[observed_mask]))[np.diff(panel.groups[observed_mask]) == 0]
    is_wrap = steps > _MIN_WRAP_SIZE
    wrap_count, large_count = np.count_nonzero(is_wrap), np.count_nonzero(steps > _MIN_HALF_TURN_SIZE)
    if not 0 < wrap_count < len(steps) or wrap_count < _MIN_WRAP_RATIO * (large_count - wrap_count):
        return False
    # A switch between the two ends, or a lone spike, also makes large steps, but they are unlike the series' others.
    is_continuous = np.median(1 - steps[is_wrap]) <= _MAX_WRAP_STEP_RATIO * steps[~is_wrap].mean()
    is_significant = wrap_count - large_count / 4 > _MIN_Z_SCORE * np.sqrt(3 * large_count / 16)
    is_smooth = wrap_count == large_count and np.median(1 - steps[is_wrap]) < 1 - _MIN_SPAN
    return bool(is_continuous and steps[~is_wrap].any() and (is_significant or is_smooth))

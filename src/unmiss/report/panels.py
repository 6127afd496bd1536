"""A column's observed and filled values, binned for a plot."""

from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.report.wording import number, short
from unmiss.structure.transforms.knees import select_knee
from unmiss.table.table import Table
from unmiss.table.transform import apply_asinh

MOST_PANELS = 12
_MOST_LABELS = 6
_BINS = 20


def spelled(table: Table, position: int, steps: Array) -> list[str]:
    """A column's codes or steps, as a reader would write them."""
    column, cells = table.schema.columns[position], table.cells[position]
    settled = column.round_and_clip(steps, np.minimum(steps, column.low), np.maximum(steps, column.high))
    values = settled if column.kind == "number" else column.decode(settled, cells)
    if values.dtype.kind == "M":
        return [str(text).replace("T", " ") for text in np.datetime_as_string(values.astype("M8[s]"), "auto")]
    if values.dtype.kind == "f":
        close = column.scale < 0.01 * abs(column.center)
        return [
            f"{value:.0f}" if column.kind == "whole" else str(number(value, ".7g" if close else ".3g"))
            for value in values
        ]
    return [str(value) for value in values.tolist()]


def distribution_panel(
    table: Table, position: int, values: Array, missing: Array
) -> tuple[Any, list[str], Array, Array, bool]:
    column, name, known = table.schema.columns[position], table.names[position], ~np.isnan(values)
    if column.has_labels:
        size = min(len(column.labels), _MOST_LABELS)
        bins, labels = np.minimum(values[known], size - 1), [str(label) for label in column.labels[:size]]
        labels[-1] = "other" if size < len(column.labels) else labels[-1]
    else:
        levels, origin = values[known], float(column.origin)
        if column.kind in ("number", "whole") and not column.allowed_values and (knee := select_knee(levels + origin)):
            levels, name = apply_asinh(levels + origin, knee), f"{short(name, 23)} (log axis)"
            centres = _centres(levels, few=False, step=0)
            labels = spelled(table, position, knee * np.sinh(centres) - origin)
        else:
            centres = _centres(levels, few=bool(column.allowed_values), step=column.kind != "number")
            labels = spelled(table, position, centres)
        size, bins = len(centres), np.searchsorted((centres[1:] + centres[:-1]) / 2, levels)
    was_gap = missing[known]
    observed, filled = (
        np.bincount(bins[rows].astype(np.intp), minlength=size) / max(rows.sum(), 1) for rows in (~was_gap, was_gap)
    )
    return name, labels, observed, filled, not column.has_labels


def _centres(values: Array, few: bool, step: float) -> Array:
    """Bin centres that outliers do not stretch. Whole numbers fall equally many to a bin."""
    if few:
        return np.unique(values)
    low, high = np.quantile(values, [0.005, 0.995], method="nearest")
    low, high = (low, high) if low < high else (values.min(), values.max())
    width = (high - low) / (_BINS - 1) or 1.0
    width = np.ceil(width / step) * step if step else width
    return low + step / 4 + width * np.arange(round((high - low) / width) + 1)

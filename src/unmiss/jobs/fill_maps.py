"""Maps for the report: where the observed and the filled values of a column lie."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from unmiss.arrays import Array
from unmiss.report import map_plots
from unmiss.report.page import Plot, Section
from unmiss.report.wording import short
from unmiss.table.coordinates import find_invalid_degrees
from unmiss.table.table import Table

_MAX_MAP_COUNT = 4
_OUTER_QUANTILE = 0.01
_MAX_POINT_COUNT = 1_500  # of the observed and of the filled cells in one map


def build_map_sections(
    table: Table, values: Array, missing_mask: Array, column_indices: Sequence[int]
) -> list[Section]:
    """Map the first of `column_indices`. `values` holds the completed encoded values of a sample of rows."""
    schema = table.schema
    if not schema.coordinates:
        return []
    pair = schema.coordinates[0]
    positions = values[:, pair.column_indices] + schema.origins[pair.column_indices]
    is_located = ~missing_mask[:, pair.column_indices].any(axis=1) & ~np.isnan(positions).any(axis=1)
    if not pair.is_planar:
        is_located &= ~find_invalid_degrees(positions).any(axis=1)
    if is_located.any():  # A few distant points would leave no room for the others.
        low, high = np.quantile(positions[is_located], [_OUTER_QUANTILE, 1 - _OUTER_QUANTILE], axis=0)
        is_located &= (np.abs(positions - (low + high) / 2) <= high - low).all(axis=1)
    panels, rng = list[map_plots.MapPanel](), np.random.default_rng(0)
    for index in column_indices:
        column, has_value = schema.columns[index], is_located & ~np.isnan(values[:, index])
        masks = has_value & ~missing_mask[:, index], has_value & missing_mask[:, index]
        if column.kind not in ("date", "time") and all(map(np.any, masks)) and len(panels) < _MAX_MAP_COUNT:
            points = np.column_stack([positions[:, ::-1], values[:, index] + column.origin])
            observed, filled = (points[rng.permutation(np.flatnonzero(mask))[:_MAX_POINT_COUNT]] for mask in masks)
            panels.append(map_plots.MapPanel(short(table.names[index], 40), observed, filled, column.labels))
    axis_names = [short(table.names[index], 40) for index in pair.column_indices[::-1]]
    plot = Plot(
        "Dots are observed values, and outlined squares are fills. Distant points may be left out.",
        partial(map_plots.draw_maps, panels, axis_names, pair.is_planar),
    )
    return [Section("Maps", [plot], True)] if panels else []

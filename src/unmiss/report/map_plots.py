"""Scatter plots of a column's values by location."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from unmiss.arrays import Array
from unmiss.report.plots import INK, MUTED, create_figure, get_color
from unmiss.report.wording import short

_MAX_COLORED_LABEL_COUNT = 6  # The rest share one colour.
_COLOR_QUANTILES = (0.02, 0.98)
_MIN_LONGITUDE_SCALE = 0.2  # the length of a degree of longitude, in degrees of latitude


class MapPanel(NamedTuple):
    """`observed` and `filled` are (points, 3): x, y, and a number or the index of one of `labels`."""

    title: str
    observed: Array
    filled: Array
    labels: Sequence[Any]


def draw_maps(panels: Sequence[MapPanel], axis_names: Sequence[str], is_planar: bool) -> Any:
    column_count = min(len(panels), 2)
    row_count = -(-len(panels) // column_count)
    figure, grid = create_figure(4.2 * row_count, row_count, column_count, width=7.0 if column_count == 1 else 10.0)
    for axes in grid[len(panels) :]:
        axes.remove()
    for axes, panel in zip(grid, panels, strict=False):
        low, high = np.quantile(panel.observed[:, 2], _COLOR_QUANTILES)
        for points, style in (
            (panel.observed, {"s": 8, "linewidths": 0}),
            (panel.filled, {"s": 16, "marker": "s", "edgecolors": INK, "linewidths": 0.4}),
        ):
            if panel.labels:
                colors = [get_color(int(code)) for code in np.minimum(points[:, 2], _MAX_COLORED_LABEL_COUNT)]
                axes.scatter(points[:, 0], points[:, 1], c=colors, **style)
            else:
                marks = axes.scatter(points[:, 0], points[:, 1], c=points[:, 2], vmin=low, vmax=high, **style)
        if panel.labels:
            _add_legend(axes, panel.labels)
        else:
            figure.colorbar(marks, ax=axes, shrink=0.8).outline.set_visible(False)
        longitude_scale = max(np.cos(np.radians(np.median(panel.observed[:, 1]))), _MIN_LONGITUDE_SCALE)
        axes.set_aspect(1 if is_planar else 1 / longitude_scale, adjustable="datalim")
        axes.set_title(panel.title, parse_math=False, fontsize=10, color=INK, loc="left")
        axes.set_xlabel(axis_names[0], parse_math=False, color=MUTED)
        axes.set_ylabel(axis_names[1], parse_math=False, color=MUTED)
    return figure


def _add_legend(axes: Any, labels: Sequence[Any]) -> None:
    names = [short(label, 22) for label in labels[:_MAX_COLORED_LABEL_COUNT]]
    names += ["other"] * (len(labels) > _MAX_COLORED_LABEL_COUNT)
    handles = [axes.scatter([], [], color=get_color(index)) for index in range(len(names))]
    for text in axes.legend(handles, names, fontsize=7, framealpha=0.7).get_texts():
        text.set_parse_math(False)

"""The plots of a trial: means by visit, and a tipping grid."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.report.plots import INK, MUTED, ORANGE, add_legend, create_figure, get_color, get_marker
from unmiss.report.wording import p_figure, short

_MAX_LABELLED_SHIFT_COUNT = 15


def plot_means(tick_labels: Sequence[str], lines: Mapping[str, Array], x_label: str, y_label: str) -> Any:
    """Each of `lines` is (3, ticks) of estimates and their intervals."""
    figure, (axes,) = create_figure(3.6)
    handles = []
    for index, (estimates, lower, upper) in enumerate(lines.values()):
        positions = np.arange(len(tick_labels)) + 0.2 * (index - (len(lines) - 1) / 2) / len(lines)
        axes.vlines(positions, lower, upper, color=get_color(index), linewidth=1.4)
        handles += axes.plot(positions, estimates, marker=get_marker(index), color=get_color(index), markersize=5)
    axes.set_xticks(range(len(tick_labels)), [short(label, 18) for label in tick_labels], parse_math=False)
    axes.set_xlabel(short(x_label), color=MUTED, parse_math=False)
    axes.set_ylabel(short(y_label), color=MUTED, parse_math=False)
    if len(lines) > 1:
        add_legend(figure, handles, list(lines))
    return figure


def plot_tipping_grid(amounts: Array, p_values: Array, margins: Array, row_label: str, column_label: str) -> Any:
    """`p_values` and `margins` have a row and a column for each of `amounts`. A negative margin has tipped."""
    figure, (axes,) = create_figure(5.6, width=7.5)
    if len(amounts) > 1 and margins.min() < 0 < margins.max():
        axes.contourf(amounts, amounts, margins, [margins.min(), 0], colors=[ORANGE], alpha=0.25)
        axes.contour(amounts, amounts, margins, [0], colors=[ORANGE], linewidths=1.6)
    if len(amounts) <= _MAX_LABELLED_SHIFT_COUNT:
        for (row, column), p_value in np.ndenumerate(p_values):
            weight = "bold" if amounts[row] == amounts[column] == 0 else "normal"
            style = {"ha": "center", "va": "center", "fontsize": 8, "color": INK, "fontweight": weight}
            axes.text(amounts[column], amounts[row], str(p_figure(p_value)), **style)
        axes.set(xticks=amounts, yticks=amounts)
    padding = np.ptp(amounts) / 16 or 1
    limits = amounts[0] - padding, amounts[-1] + padding
    axes.set(xlim=limits, ylim=limits)
    axes.set_xlabel(f"shift where {short(column_label)}", color=MUTED, parse_math=False)
    axes.set_ylabel(f"shift where {short(row_label)}", color=MUTED, parse_math=False)
    return figure

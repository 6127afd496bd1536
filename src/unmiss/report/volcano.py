"""The volcano plot: each column's effect against its evidence."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.report.plots import BLUE, INK, MUTED, ORANGE, RULE, create_figure
from unmiss.report.wording import short

_MOST_NAMED = 12
_CELLS = 150  # Along each axis. One point is drawn in each, which keeps the page small however wide the table.


def volcano(effects: Array, scores: Array, found: Array, names: Sequence[Any], sides: Array, unit: str) -> Any:
    """Points come best first. One that has no effect is drawn at the edge that its side, -1 or 1, gives."""
    figure, (axes,) = create_figure(4.6)
    known = np.isfinite(effects)
    reach, height = np.abs(effects[known]).max() or 1.0, scores.max() or 1.0
    places = np.where(known, effects, 1.12 * reach * sides)
    shown = np.flatnonzero(known | (sides != 0))
    cells = np.column_stack([places / reach / 2, scores / height, found])[shown]
    shown = shown[np.sort(np.unique(np.round(cells * _CELLS), axis=0, return_index=True)[1])]
    axes.axvline(0, color=RULE, linewidth=0.8)
    if found.any():
        axes.axhline(scores[found].min(), color=MUTED, linewidth=0.8, linestyle="--")
    for color, chosen in (("#aab4be", ~found), (BLUE, found & (places < 0)), (ORANGE, found & (places >= 0))):
        for marker, shaped in (("o", known), ("<", ~known & (sides < 0)), (">", ~known & (sides > 0))):
            own = shown[(chosen & shaped)[shown]]
            axes.plot(places[own], scores[own], marker, color=color, markersize=3.5 if marker == "o" else 6, mew=0)
    named: list[int] = []
    for i in shown[found[shown]][: 5 * _MOST_NAMED].tolist():
        crowded = (np.abs(places[named] - places[i]) < 0.4 * reach) & (np.abs(scores[named] - scores[i]) < height / 22)
        if len(named) < _MOST_NAMED and not crowded.any():
            named.append(i)
            way = 1 if (places[i] > 0) == (abs(places[i]) < 0.8 * reach) else -1  # Outward, while there is room.
            style = {"ha": "left" if way > 0 else "right", "fontsize": 8, "color": INK, "parse_math": False}
            axes.annotate(
                short(names[i], 20), (places[i], scores[i]), (4 * way, 3), textcoords="offset points", **style
            )
    axes.set_xlim(-1.2 * reach, 1.2 * reach)
    axes.set_ylim(0, 1.08 * height)
    axes.set_xlabel(short(unit, 90), color=MUTED, parse_math=False)
    axes.set_ylabel("-log10 p", color=MUTED)
    return figure

"""The report's plots. Matplotlib loads when the first is drawn, and pyplot's global state is never touched."""

from collections.abc import Sequence
from typing import Any

import numpy as np
lazy from matplotlib.figure import Figure

from unmiss.arrays import Array
from unmiss.report.wording import percent, short

INK, MUTED, RULE = "#1c2733", "#5b6875", "#d5dbe1"
BLUE, ORANGE = "#2166a5", "#e0761a"
# Okabe and Ito's colours, which colour-blind readers can tell apart; markers tell more methods apart than these do.
_COLORS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7a7a7a", "#1c2733")
_MARKERS = "osD^vP*"
_WIDTH = 10.0


def distributions(panels: Sequence[tuple[Any, Sequence[str], Array, Array, bool]], label: str = "filled") -> Any:
    """Panels are (name, a label for each bar, observed shares, filled shares, whether the bars are in order)."""
    figure, grid = _small_multiples(len(panels))
    for axes, (name, labels, observed, filled, ordered) in zip(grid, panels, strict=False):
        places = np.arange(len(labels))
        if ordered:
            edges = np.arange(len(labels) + 1) - 0.5
            axes.stairs(observed, edges, fill=True, color="#b9c6d3", label="observed")
            axes.stairs(filled, edges, color=ORANGE, linewidth=1.8, label=label)
            ticks = np.unique(np.linspace(0, len(labels) - 1, 3).round().astype(int))
        else:
            axes.bar(places - 0.2, observed, 0.4, color="#b9c6d3", label="observed")
            axes.bar(places + 0.2, filled, 0.4, color=ORANGE, label=label)
            ticks = places
        most = 19 if ordered else max(7, 40 // len(labels))
        axes.set_xticks(ticks, [short(labels[i], most) for i in ticks], parse_math=False, fontsize=8)
        axes.set_title(short(name, 34), parse_math=False, fontsize=10, color=INK, loc="left")
        axes.set_yticks([])
        axes.spines["left"].set_visible(False)
    add_legend(figure, *grid[0].get_legend_handles_labels())
    return figure


def traces(panels: Sequence[tuple[str, Array]], warm_up: int) -> Any:
    """Panels are a name and (chains, sweeps)."""
    figure, grid = _small_multiples(len(panels))
    for axes, (name, chains) in zip(grid, panels, strict=True):
        axes.axvspan(0, warm_up, color=RULE, alpha=0.5, linewidth=0)
        for i, chain in enumerate(chains):
            axes.plot(np.arange(1, len(chain) + 1), chain, color=get_color(i), linewidth=0.9)
        axes.set_title(short(name, 34), parse_math=False, fontsize=10, color=INK, loc="left")
    return figure


def forest(terms: Sequence[str], sets: dict[str, Array], label: str, ratios: bool) -> Any:
    """Each set is (3, terms) of estimates and their intervals."""
    figure, (axes,) = create_figure(1.1 + 0.42 * len(terms))
    axes.axvline(float(ratios), color=MUTED, linewidth=0.8)
    handles = []
    for i, (estimates, lower, upper) in enumerate(sets.values()):
        places, color = np.arange(len(terms)) + 0.26 * (i - (len(sets) - 1) / 2), MUTED if i else BLUE
        axes.hlines(places, lower, upper, color=color, linewidth=1.6)
        handles += axes.plot(estimates, places, _MARKERS[i], color=color, markersize=5)
    axes.set_yticks(range(len(terms)), [short(term, 34) for term in terms], parse_math=False)
    axes.set_ylim(len(terms) - 0.5, -0.5)
    if ratios:
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(
            lambda x, _: f"{x:g}" if np.ptp(np.log10(axes.get_xlim())) < 3 and f"{x:e}"[0] in "25" else ""
        )
    axes.set_xlabel(label, color=MUTED)
    add_legend(figure, handles, list(sets))
    return figure


def tipping(lines: Array, point: float | None, term: str) -> Any:
    shifts, estimates, lower, upper = lines
    figure, (axes,) = create_figure(3.2)
    axes.fill_between(shifts, lower, upper, color=BLUE, alpha=0.15, linewidth=0)
    axes.plot(shifts, estimates, ".-", color=BLUE)
    axes.axhline(0, color=MUTED, linewidth=0.8)
    if point is not None:
        add_legend(figure, [axes.axvline(point, color=ORANGE, linestyle="--")], ["tipping point"])
    axes.set_xlabel("shift", color=MUTED)
    axes.set_ylabel(short(term, 40), color=MUTED, parse_math=False)
    return figure


def series(panels: Sequence[tuple[Any, ...]]) -> Any:
    """Panels are (title, times, which are filled, values) and perhaps the lower and upper ends."""
    figure, grid = create_figure(0.4 + 1.7 * len(panels), len(panels))
    for axes, (title, times, filled, values, *ends) in zip(grid, panels, strict=True):
        if ends:
            axes.fill_between(times, *ends, color=ORANGE, alpha=0.2, linewidth=0)
        axes.plot(times, values, color=ORANGE, linewidth=1)
        axes.plot(
            times, np.where(filled, np.nan, values), ".-", color=BLUE, linewidth=1.2, markersize=3, label="observed"
        )
        axes.plot(times[filled], values[filled], ".", color=ORANGE, markersize=5, label="filled")
        axes.set_title(title, parse_math=False, fontsize=10, color=INK, loc="left")
    add_legend(figure, *grid[0].get_legend_handles_labels())
    return figure


def boxes(methods: Sequence[str], values: Array, label: str, untouched: float | None) -> Any:
    figure, (axes,) = create_figure(0.9 + 0.34 * len(methods))
    lines = {"color": MUTED}
    drawn = axes.boxplot(
        list(values),
        orientation="horizontal",
        widths=0.6,
        patch_artist=True,
        boxprops={"edgecolor": MUTED},
        whiskerprops=lines,
        capprops=lines,
        medianprops={"color": INK, "linewidth": 1.5},
        flierprops={"markersize": 3, "markeredgecolor": MUTED},
    )
    for i, box in enumerate(drawn["boxes"]):
        box.set_facecolor((get_color(i), 0.55))
    axes.set_yticks(range(1, len(methods) + 1), [short(name, 28) for name in methods], parse_math=False)
    axes.invert_yaxis()
    axes.set_xlabel(label, color=MUTED)
    if untouched is not None:
        add_legend(figure, [axes.axvline(untouched, color=INK, linestyle="--", linewidth=1)], ["untouched"])
    return figure


def by_rate(
    methods: Sequence[str], values: Array, label: str, untouched: float | None, mechanisms: Array, rates: Array
) -> Any:
    kinds, levels = list(dict.fromkeys(mechanisms)), np.unique(rates)
    figure, grid = create_figure(3.2, 1, len(kinds), sharey=True)
    for axes, kind in zip(grid, kinds, strict=True):
        means = np.transpose([values[:, (mechanisms == kind) & (rates == rate)].mean(axis=1) for rate in levels])
        handles = [
            axes.plot(levels, line, color=get_color(i), marker=get_marker(i), markersize=5)[0]
            for i, line in enumerate(means)
        ]
        if untouched is not None:
            handles.append(axes.axhline(untouched, color=INK, linestyle="--", linewidth=1))
        axes.set_xticks(levels, [percent(rate) for rate in levels])
        axes.set_title(kind.upper(), fontsize=10, color=INK)
        axes.set_xlabel("cells hidden", color=MUTED)
    grid[0].set_ylabel(label, color=MUTED)
    add_legend(figure, handles, [*methods, "untouched"][: len(handles)])
    return figure


def by_learner(methods: Sequence[str], scores: dict[str, Array], label: str, untouched: Sequence[float]) -> Any:
    figure, (axes,) = create_figure(3.2)
    places, width, stacked = np.arange(len(scores)), 0.8 / len(methods), np.array(list(scores.values()))
    handles = [
        axes.bar(
            places - 0.4 + (i + 0.5) * width,
            own.mean(axis=1),
            0.9 * width,
            yerr=own.std(axis=1, ddof=min(1, own.shape[1] - 1)),
            color=get_color(i),
            alpha=0.85 if i < len(_COLORS) else 0.4,
            error_kw={"linewidth": 1, "ecolor": MUTED},
        )
        for i, own in enumerate(stacked.transpose(1, 0, 2))
    ]
    handles.append(axes.hlines(untouched, places - 0.44, places + 0.44, color=INK, linestyle="--", linewidth=1))
    axes.set_xticks(places, list(scores))
    axes.set_ylabel(label, color=MUTED)
    add_legend(figure, handles, [*methods, "untouched"])
    return figure


def ranked_scores(scores: Array, marked: Array, label: str) -> Any:
    """Every score by rank, on a logarithmic axis that gives the top ranks room."""
    figure, (axes,) = create_figure(2.8)
    ranks = np.unique(np.geomspace(1, len(scores), 300).round().astype(int))
    axes.plot(ranks, scores[ranks - 1], color=MUTED, linewidth=1.2)
    ranks = ranks[marked[ranks - 1]]
    if len(ranks):
        add_legend(figure, axes.plot(ranks, scores[ranks - 1], "o", color=BLUE, markersize=4), [label])
    if len(scores) > 30:
        axes.set_xscale("log")
    else:
        axes.locator_params(axis="x", integer=True)
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.set_xlabel("rank", color=MUTED)
    axes.set_ylabel("score", color=MUTED)
    return figure


def _small_multiples(count: int) -> tuple[Any, Any]:
    across = min(3, count)
    down = -(-count // across)
    figure, grid = create_figure(0.3 + 1.9 * down, down, across, width=_WIDTH * max(across, 1.5) / 3)
    for axes in grid[count:]:
        axes.remove()
    figure.get_layout_engine().set(hspace=0.1, wspace=0.06)
    return figure, grid[:count]


def create_figure(
    height: float, down: int = 1, across: int = 1, width: float = _WIDTH, **shared: Any
) -> tuple[Any, Any]:
    figure = Figure((width, height), layout="constrained")
    grid = figure.subplots(down, across, squeeze=False, **shared).ravel()
    for axes in grid:
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_color(RULE)
        axes.tick_params(color=RULE, labelcolor=INK, labelsize=9)
    return figure, grid


def add_legend(figure: Any, handles: Sequence[Any], labels: Sequence[str]) -> None:
    legend = figure.legend(
        handles, [short(label, 22) for label in labels], loc="outside upper right", ncols=6, frameon=False, fontsize=9
    )
    for text in legend.get_texts():
        text.set_parse_math(False)


def get_color(index: int) -> str:
    return _COLORS[index % len(_COLORS)]


def get_marker(index: int) -> str:
    return _MARKERS[index % len(_MARKERS)]

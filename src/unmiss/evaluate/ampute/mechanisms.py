"""Choose cells to hide: completely at random, by other columns' values, by their own, or in runs."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.errors import InputError, unknown
from unmiss.evaluate.ranks import mid_ranks
from unmiss.table.table import Table

CLASSICAL = ("mcar", "mar", "mnar")
MECHANISMS = (*CLASSICAL, "runs")

_LOG_ODDS_RANGE = 5.0  # From a column's lowest value to its highest.
_DRIVER_SHARE = 0.2
_LEAST_VARIED_SHARE = 0.2
_HIGHEST_COLUMN_RATE = 0.95
_RUN_LENGTHS = 3, 24
_RESCUE_ROUNDS = 10


@dataclass(frozen=True)
class Hidden:
    """A (rows, columns) mask and, under MAR, the column that drives each column's gaps."""

    mask: Array
    drivers: dict[int, int]


def checked_rate(rate: Any) -> float:
    if not isinstance(rate, Real) or not 0 < float(rate) < 1:
        percent = isinstance(rate, Real) and 1 < float(rate) < 100
        hint = f" For {rate:g}%, write {float(rate) / 100:g}." if percent else ""
        raise InputError(f"The rate must be a share above 0 and below 1, not {rate!r}.{hint}")
    return float(rate)


def checked_mechanism(mechanism: Any) -> str:
    name = str(mechanism).strip().lower().replace("nmar", "mnar")
    if name not in MECHANISMS:
        raise unknown("mechanism", mechanism, MECHANISMS)
    return name


def hide(table: Table, columns: list[int], rate: float, mechanism: str, rng: np.random.Generator) -> Hidden:
    """Hide `rate` of the observed cells in `columns`, exactly.

    Each column loses the cells with the highest sum of a score and logistic noise: a logistic model whose intercept
    is whatever gives the rate.
    """
    observed = ~table.missing_mask
    counts = observed.sum(axis=0)
    total = rate * counts[columns].sum()
    drivers = _choose_drivers(table, columns, counts, total, rng) if mechanism == "mar" else {}
    targets = list(drivers) or columns
    # Rounding the running total keeps the overall rate exact, however short the columns.
    running = np.rint(np.cumsum(counts[targets]) * total / counts[targets].sum()).astype(int)
    quotas = np.minimum(np.diff(running, prepend=0), counts[targets] - 1)
    priority = rng.logistic(size=(len(targets), table.frame.n_rows)).astype(np.float32)
    if mechanism == "runs":
        order, panel = table.sorted_panel
        usual = np.clip(len(panel) / (panel.members[-1] + 1) / 20, *_RUN_LENGTHS)
        for row in priority:  # Stretches of random lengths are each hidden whole.
            row[order] = row[np.cumsum(rng.random(len(order)) < 1 / usual) % len(order)] + np.linspace(
                0, 1e-3, len(order)
            )
    elif mechanism != "mcar":
        causes = [drivers.get(j, j) for j in targets]
        scores = {j: _scores(table, j, rng) for j in dict.fromkeys(causes)}
        for row, j in zip(priority, causes, strict=True):
            # Columns that share a driver pull opposite ways, or a few rows would take all the gaps.
            row += _LOG_ODDS_RANGE * scores[j] * (rng.choice([-1, 1]) if drivers else 1)
    present = observed[:, targets].T
    priority[~present] = -np.inf
    chosen = _highest(priority, quotas)
    # A row with nothing left would be taken for a blank line in a file, so it gets one cell back where it can.
    for _ in range(_RESCUE_ROUNDS if len(targets) > 1 else 0):
        lost = chosen.sum(axis=0)
        emptied = np.flatnonzero((lost > 0) & (lost == observed.sum(axis=1)))
        if len(emptied) == 0:
            break
        priority[(rng.random((len(targets), len(emptied))) * present[:, emptied]).argmax(axis=0), emptied] -= 100
        chosen = _highest(priority, quotas)
    mask = np.zeros_like(observed)
    mask[:, targets] = chosen.T
    return Hidden(mask, drivers)


def _highest(priority: Array, quotas: Array) -> Array:
    chosen = np.zeros(priority.shape, bool)
    for j in np.flatnonzero(quotas > 0):
        chosen[j, np.argpartition(priority[j], -quotas[j])[-quotas[j] :]] = True
    return chosen


def _choose_drivers(
    table: Table, columns: list[int], counts: Array, total: float, rng: np.random.Generator
) -> dict[int, int]:
    """A driver must lose no cells, or the gaps would depend on hidden values."""
    selected = set(columns)

    def weakness(position: int) -> tuple[bool, float]:
        """A column that is nearly all gaps or one value would make gaps that depend on next to nothing."""
        values = table.features[:, table.schema.feature_indices[position]]
        repeats = np.unique(values[~np.isnan(values)], return_counts=True)[1]
        return bool(repeats.sum() - repeats.max(initial=0) < _LEAST_VARIED_SHARE * len(values)), -counts[position]

    varying = sorted(rng.permutation(list(table.schema.feature_indices)).tolist(), key=weakness)
    drivers = [j for j in varying if j not in selected and counts[j] >= table.frame.n_rows / 2]
    if not drivers:
        inside = [j for j in varying if j in selected][: max(1, int(_DRIVER_SHARE * len(columns)))]
        remaining = counts[columns].sum() - np.cumsum(counts[inside])
        drivers = inside[: np.count_nonzero(total <= _HIGHEST_COLUMN_RATE * remaining)]
    if not drivers:
        raise InputError(
            "mar needs a column that varies and stays whole, and the rest cannot lose enough cells to reach the rate. "
            "Lower the rate, or use mcar or mnar."
        )
    targets = sorted(selected - set(drivers))
    return {j: drivers[turn % len(drivers)] for j, turn in zip(targets, rng.permutation(len(targets)), strict=True)}


def _scores(table: Table, position: int, rng: np.random.Generator) -> Array:
    """Ranks from -0.5 to 0.5, with labels in a random order and gaps in the middle."""
    scores = np.zeros(table.frame.n_rows)
    if position in table.schema.feature_indices:
        values = table.features[:, table.schema.feature_indices[position]]
        known = ~np.isnan(values)
        shuffled = rng.permutation(len(table.schema.columns[position].labels))
        scores[known] = mid_ranks(shuffled[values[known].astype(np.intp)] if len(shuffled) else values[known]) - 0.5
    return scores

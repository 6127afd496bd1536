"""A few visits that groups have in common, as a table with a row for each group.

There each visit has regressions of its own on the earlier ones, so no shape of trend or correlation is assumed.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unmiss.arrays import Array
from unmiss.models.draws.problem import DrawProblem, Factor

_MOST_VISITS = 12
_MOST_COLUMNS = 200
_GROUPS_PER_COLUMN = 5
_FEWEST_VALUES = 8
_LEAST_ATTENDANCE = 0.4


@dataclass(frozen=True)
class Visits:
    """Column `k` of the wide `problem` is the long table's `columns[k]` at visit `visits[k]`, or -1 for a trait.

    For each gap of the long table, `places` has its number among the wide one's, or -1 if it is one of `constants`.
    `times` has a row of the long table for each visit.
    """

    problem: DrawProblem
    columns: Array
    visits: Array
    times: Array
    places: Array
    constants: Array

    def lengthened(self, values: Array, constants: Array | float) -> Array:
        """(draws, gaps) of the wide table as those of the long one."""
        return np.where(self.places < 0, constants, values[:, self.places])


def by_visit(long: DrawProblem) -> Visits | None:
    """The wide form, if the visits are few and common, and the groups many enough."""
    panel, groups = long.panel, long.n_groups
    if panel is None or not long.timed or set(long.slopes) - {long.time}:
        return None
    _, times, visit = np.unique(panel.clock, return_index=True, return_inverse=True)
    count, gaps = len(times), np.isnan(long.x)
    varying = max(1, int(np.sum(gaps.any(axis=0) & ~long.traits)))
    if not 1 < count <= _MOST_VISITS or groups < _GROUPS_PER_COLUMN * count * varying or (panel.steps == 0).any():
        return None
    rows = np.full((count, groups), -1)
    rows[visit, panel.members] = np.arange(len(panel))
    if np.mean(rows >= 0) < _LEAST_ATTENDANCE:
        return None
    kept: list[tuple[int, int, Array]] = []
    wide_of, constants = np.full(long.x.shape, -1), np.full(long.x.shape, np.nan)
    for j, trait in enumerate(long.traits):
        for at, own in [(-1, np.flatnonzero(panel.firsts))] if trait else enumerate(rows):
            values, filled = long.x[own[own >= 0], j], np.s_[:] if trait else own[own >= 0]
            observed = values[~np.isnan(values)]
            if len(observed) < _FEWEST_VALUES:
                return None
            if observed.min() == observed.max():
                constants[filled, j] = observed[0]
            else:
                wide_of[filled, j] = len(kept)
                kept.append((j, at, own))
    if not 0 < len(kept) <= _MOST_COLUMNS or (wide_of[gaps] < 0).all():
        return None
    columns, visits, sources = (np.array(part) for part in zip(*kept, strict=True))
    cells, absent = (sources.T, columns), sources.T < 0
    x, index = np.where(absent, np.nan, long.x[cells]), {(j, at): k for k, (j, at, _) in enumerate(kept)}

    def at_visit(factors: tuple[Factor, ...], at: int) -> tuple[Factor, ...]:
        places = (index.get((own.column, at), index.get((own.column, -1))) for own in factors)
        return tuple(Factor(k, own.form) for k, own in zip(places, factors, strict=True) if k is not None)

    def repeat_terms(terms: Sequence[tuple[Factor, ...]]) -> list[tuple[Factor, ...]]:
        return list(filter(None, dict.fromkeys(at_visit(term, at) for term in terms for at in range(count))))

    def list_stated_terms(j: int, visit: int) -> list[tuple[Factor, ...]]:
        """Return the stated predictors up to `visit`, or at all visits for a trait, and the earlier visits of `j`."""
        terms = [at_visit(term, at) for term in long.predictors[j] for at in range(visit + 1 or count)]
        return list(filter(None, dict.fromkeys([*terms, *(at_visit((Factor(j),), at) for at in range(visit))])))

    outcomes = list(dict.fromkeys(own for at in range(count) for own in at_visit(tuple(long.outcomes), at)))
    problem = DrawProblem(
        x,
        long.levels[columns],
        long.ranked[columns],
        long.zeros[columns],
        long.units[columns],
        np.isin(columns, long.outer_traits),
        np.where((visits < 0) & np.isin(np.arange(len(kept)), [own.column for own in outcomes]), count, visits),
        np.where(absent, long.lows.min(axis=0)[columns], long.lows[cells]),
        np.where(absent, long.highs.max(axis=0)[columns], long.highs[cells]),
        long.stated[cells] & ~absent,
        repeat_terms(long.terms),
        outcomes,
        measures=[np.flatnonzero(columns == j).tolist() for j in np.unique(columns)],
        conditional=np.flatnonzero(np.isin(columns, long.conditional)).tolist(),
        predictors={
            k: list_stated_terms(j, at)
            for (j, at), k in index.items()
            if j in long.predictors and np.isnan(x[:, k]).any()
        },
        searches=long.searches,
        design_terms=repeat_terms(long.design_terms),
        panel=long.outer_panel and long.outer_panel[panel.firsts],
    )
    numbers = np.cumsum(np.isnan(x)).reshape(x.shape) - 1
    places = np.where(wide_of[gaps] < 0, -1, numbers[panel.members[np.nonzero(gaps)[0]], wide_of[gaps]])
    return Visits(problem, columns, visits, times, places, constants[gaps])

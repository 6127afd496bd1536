"""Decide which columns may not meet in a regression, and which come late in the chain, before any is fitted."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.sparse.csgraph import shortest_path

from unmiss.arrays import Array
from unmiss.models.draws.problem import DrawProblem
from unmiss.models.draws.restatements import find_restatements

_MIN_BLANK_FRACTION = 0.5  # of a status's cells in the rows that have the column which it restates


def apply_constraints(problem: DrawProblem) -> tuple[DrawProblem, Array]:
    """Return `problem` with its final stages and the cells that restatements imply, and the `untied` matrix.

    `untied[k, j]` is true if column `k` restates whether `j` is missing, or if the `predictors` of `j` omit it.
    """
    untied, is_listed = np.zeros((2, problem.x.shape[1], problem.x.shape[1]), bool)  # (predictor, column)
    for j, terms in problem.predictors.items():
        is_listed[[factor.column for term in terms for factor in term], j] = True
    is_linked = is_listed | is_listed.T
    if problem.searches:
        problem, untied = _apply_restatements(problem, is_linked)

    missing_mask = np.isnan(problem.x)
    if np.delete(untied, list(problem.conditional), axis=1).any():
        # Regressed on both a status and the column that it restates, a baseline would no longer predict the dropouts.
        is_modelled = missing_mask.any(axis=0)
        is_modelled[[factor.column for factor in problem.outcomes]] = True
        is_modelled[-1] |= problem.durations is not None
        problem = _move_last(problem, np.flatnonzero(is_modelled).tolist())
    # Cells that do not apply must predict nothing. A reason for leaving does not apply to those who stayed.
    blank_statuses = [
        c for c, j in np.argwhere(untied).tolist() if missing_mask[~missing_mask[:, j], c].mean() > _MIN_BLANK_FRACTION
    ]
    problem = _move_last(problem, sorted({*problem.conditional, *blank_statuses} - set(problem.formula_columns)))

    if named_columns := list(problem.predictors):
        untied[:, named_columns] = ~is_linked[:, named_columns]
        np.fill_diagonal(untied, False)
        # A column with stated predictors follows them and all others, or a later regression would let those inform it.
        ancestor_counts = np.isfinite(shortest_path(is_listed[np.ix_(named_columns, named_columns)])).sum(axis=0)
        for count in np.unique(ancestor_counts):
            problem = _move_last(problem, np.compress(ancestor_counts == count, named_columns).tolist())
    return problem, untied


def _move_last(problem: DrawProblem, columns: Sequence[int]) -> DrawProblem:
    """Return `problem` with `columns` in stages after all others, and in the same order among themselves."""
    stages = problem.stages.copy()
    stages[list(columns)] += np.ptp(stages) + 2  # `Structure` adds up to 1 for a column's role.
    return replace(problem, stages=stages)


def _apply_restatements(problem: DrawProblem, is_linked: Array) -> tuple[DrawProblem, Array]:
    """Return `problem` with the cells that restatements imply, and `untied` without the pairs that the user needs."""
    x, panel = problem.x, problem.panel
    untied, implied = find_restatements(x, problem.measures)
    if panel and problem.timed and problem.traits.any():  # A patient's status describes the last visit.
        untied |= find_restatements(x[np.roll(panel.firsts, -1)], problem.measures)[0] & problem.traits[:, None]
    untied[np.ix_(problem.formula_columns, problem.formula_columns)] = False
    completed = x.copy()
    for c, j in np.argwhere(~np.isnan(implied) & ~problem.traits[:, None]):
        completed[np.isnan(x[:, c]) & ~np.isnan(x[:, j]), c] = implied[c, j]
    return replace(problem, x=completed), untied & ~is_linked

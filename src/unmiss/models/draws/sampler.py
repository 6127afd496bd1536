"""Proper multiple imputation from a chain of regressions, each column on those before it.

Draws from such a chain stay true to curves and interactions: if `y` depends on `a * b`, a gap in `a` is drawn knowing
it. Chained equations, which regress `a` on `y` directly, cannot say that. See Lüdtke, Robitzsch and West (2020).
"""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from unmiss.arrays import Array
from unmiss.models.draws.chain import Chain
from unmiss.models.draws.constraints import apply_constraints
from unmiss.models.draws.convergence import CHAINS, CONVERGED, Run, schedules
from unmiss.models.draws.plan import ChainPlan, informative
from unmiss.models.draws.problem import DrawProblem
from unmiss.models.draws.regression_selection import RegressionSelector
from unmiss.models.draws.selection import TermSearch
from unmiss.models.draws.start import GaussianStart
from unmiss.models.draws.structure import Structure
from unmiss.models.draws.variables import MOST_BINS, Basis, Variable
from unmiss.parallel import matrix_threads

_SAMPLE_ROWS = 5_000
_ORDER_ROWS = 2_000
_MOST_DIMENSIONS = 400
_PILOT_SWEEPS = 4, 6
_MOST_CELL_SWEEPS, _MOST_SWEEPS = 5_000_000, (170, 1_300)

Runner = Callable[[Callable[[Chain], Chain], Sequence[Chain], int], list[Chain]]
"""Applies a function to each chain, anywhere and in any order. It is told how many sweeps they will then have made."""


@dataclass(frozen=True)
class Sampled:
    """`values` and `odds` are (draws, gaps), in the order of `x[np.isnan(x)]`.

    `traces` is (chains, sweeps, columns with gaps) of the mean drawn value, and `r_hat` is for the same columns.
    """

    values: Array
    odds: Array
    plan: ChainPlan
    schedule: Run
    traces: Array
    r_hat: Array


def sample(problem: DrawProblem, m: int, seed: int, run: Runner) -> Sampled:
    gaps = np.isnan(problem.x)
    with matrix_threads(1):
        start, plan, posteriors = _planned(problem, np.random.default_rng([seed, 0]))
        chains = []
        for number in range(CHAINS):
            rng = np.random.default_rng([seed, 1, number])
            chains.append(Chain(plan.structure.extended(start.draw(rng), rng), rng, deepcopy(posteriors)))
    count, missing_counts = -(-m // CHAINS), np.count_nonzero(plan.structure.gaps, axis=0)
    missing_counts = missing_counts[missing_counts > 0]
    most = int(np.clip(_MOST_CELL_SWEEPS // problem.x.size, *_MOST_SWEEPS))
    options = [Run(count, 0, count)] if plan.is_direct else schedules(m, most)
    for at, schedule in enumerate(options):
        keep = {number for later in options[at:] for number in later.taken}
        chains = run(partial(_advance, plan, schedule.sweeps, keep), chains, schedule.sweeps)
        traces = np.array([chain.traces for chain in chains])
        r_hat = np.ones(traces.shape[2]) if plan.is_direct else schedule.r_hat(traces, missing_counts / len(gaps))
        if r_hat.max() < CONVERGED:
            break
    kept = [chain.kept[number] for number in schedule.taken for chain in chains][:m]
    # Gaps that a restatement settled were never drawn.
    drawn, settled = plan.structure.gaps[gaps], plan.structure.problem.x[gaps]
    values, odds = np.tile(settled, (m, 1)), np.full((m, len(settled)), np.nan, np.float32)
    values[:, drawn], odds[:, drawn] = zip(*kept, strict=True)
    return Sampled(values, odds, plan, schedule, traces[..., 0] / np.sqrt(missing_counts), r_hat)


def _advance(plan: ChainPlan, until: int, keep: set[int], chain: Chain) -> Chain:
    with matrix_threads(1):
        return replace(chain, x=np.array(chain.x)).advance(plan, until, keep)  # A worker's copy may be read-only.


def _planned(problem: DrawProblem, rng: np.random.Generator) -> tuple[GaussianStart, ChainPlan, dict]:
    """The start, the model, and its logistic regressions near their modes."""
    problem, untied = apply_constraints(problem.copy_traits())
    x, panel = problem.x, problem.panel
    most_bins = int(np.clip(_MOST_DIMENSIONS // max(int(np.count_nonzero(problem.levels)), 1), 6, MOST_BINS))
    variables = [_variable(problem, j, most_bins) for j in range(x.shape[1])]
    rows = np.sort(rng.permutation(len(x))[:_SAMPLE_ROWS])
    start = GaussianStart.of(problem, variables, rows, most_bins)
    relevance, clusters = start.ties()
    # Gaussian draws would water down the very interactions that the order is chosen by.
    complete = rows[~np.isnan(x[rows]).any(axis=1)]
    judged = complete if len(complete) >= max(len(rows) / 5, 10 * len(variables)) else rows
    judged = np.sort(rng.permutation(judged)[:_ORDER_ROWS])
    firsts = np.diff(panel.members[judged], prepend=-1) != 0 if panel else np.ones(len(judged), bool)
    some = start.draw(rng, judged)
    structure = Structure(problem, Basis(variables), relevance, untied).counting(some, firsts)
    structure = structure.finalize_families().ordered(some, firsts).linked()

    pilot = Chain(structure.extended(start.draw(rng), rng), rng)
    plan = _chosen(structure, clusters, pilot.x, rng)
    # Terms and scales are chosen again on the model's own draws, which no longer hide them.
    for sweeps in () if plan.is_direct else _PILOT_SWEEPS[: 1 + (x.size < 50_000)]:
        pilot = Chain(pilot.x, rng, decays=pilot.decays).advance(plan, sweeps)
        plan = _chosen(structure, clusters, pilot.x, rng)
    return start, plan, Chain(pilot.x, rng).advance(plan, 1).posteriors


def _variable(problem: DrawProblem, j: int, most_bins: int) -> Variable:
    panel = problem.outer_panel if j in problem.outer_traits else problem.panel
    rows = panel.firsts if panel and problem.traits[j] else np.s_[:]
    own, gaps = problem.x[rows, j], np.isnan(problem.x[:, j])
    observed = np.sort(own[~np.isnan(own)])
    if observed[0] == observed[-1]:  # A trait that varies only by slips.
        observed = np.sort(problem.x[~gaps, j])
    if problem.durations is not None and j == len(problem.levels) - 1:
        variable = Variable(observed, observed[:0], 1, counted=(0, 1))
    elif problem.levels[j]:
        variable = Variable.of_label(observed, bool(problem.ranked[j]), most_bins)
    else:
        logged = any((j, "log") in term for term in [*problem.terms, problem.outcomes])
        # Donors cannot serve a gap whose limits hold few observed values.
        stated = gaps & problem.stated[:, j]
        donors = np.searchsorted(observed, problem.highs[stated, j], "right") - np.searchsorted(
            observed, problem.lows[stated, j]
        )
        variable = Variable.of_number(observed, float(problem.zeros[j]), logged, bool((donors >= 5).all()))
        if stated.any():  # Other scales take an end of the observed values for the end of all.
            transforms = variable.transforms[: 1 + (observed[0] > problem.zeros[j])]
            variable = replace(variable, transforms=transforms, logarithm=transforms[-1])
    if not problem.searches:
        variable = replace(variable, transforms=variable.transforms[:1], spans_widely=False)
    return replace(variable, of_group=bool(problem.traits[j]), is_outer=j in problem.outer_traits, source=j)


def _chosen(structure: Structure, clusters: Array, x: Array, rng: np.random.Generator) -> ChainPlan:
    """Each regression, chosen on the rows that say something about it."""
    problem, order = structure.problem, list(structure.order)
    candidates = {j: structure.candidates(j, order[: order.index(j)]) for j in structure.modelled}
    active = informative(structure, {j: list(own.parents) for j, own in candidates.items()})
    shuffled, regressions = rng.permutation(len(x)), {}
    searches = problem.searches and not structure.uses_analysis_model
    search = TermSearch(structure.basis, x, problem.n_groups, bool(problem.outcomes), searches)
    for j, own in candidates.items():
        heads = structure.basis.variables[j].get_head_mask(problem)
        masks = active[:, j], ~structure.gaps[:, j] & heads, structure.gaps[:, j] & heads
        rows, observed, gaps = (np.sort(shuffled[mask[shuffled]][:_SAMPLE_ROWS]) for mask in masks)
        parent_columns = [k for k in own.parents if k < problem.x.shape[1]]
        missing_mask = structure.gaps[np.ix_(observed, parent_columns)]
        own = replace(
            own,
            design_variables=structure.find_design_variables(parent_columns),
            tests_variance=problem.searches and not structure.is_serial(j),
            completeness=(1 - missing_mask.sum() / max(missing_mask.size, 1)) ** 2,
        )
        regressions[j] = RegressionSelector(search, own, rows, observed, gaps).select()
    return ChainPlan(structure, regressions, clusters)

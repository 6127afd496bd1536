"""The variables of a table's model, their order in the chain, and what each may depend on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from unmiss.arrays import Array
from unmiss.models.draws.problem import DrawProblem
from unmiss.models.draws.selection import Candidates, Term, TermSearch, required_terms
from unmiss.models.draws.variables import UNTRANSFORMED, Basis, Role, Variable

FEWEST_GROUPS = 6
_FEWEST_FOR_TRENDS = 15
_MOST_MEANS = 40
_ORDER_BUDGET = 60
_MOVES = 3
_NESTED = 0.8
_END, _RARELY = 0.15, 0.03  # of the rows, and of those in an end
_MOST_SCALE_POINTS, _MOST_COUNT = 5.5, 1e5


@dataclass(frozen=True)
class Structure:
    """`relevance[j, k]` is how much column `k` says about column `j`; `untied` columns never meet in a regression.

    The problem's columns are the first variables of the `basis`, and the others are made from them.
    """

    problem: DrawProblem
    basis: Basis
    relevance: Array
    untied: Array
    order: Sequence[int] = ()

    @cached_property
    def gaps(self) -> Array:
        return np.isnan(self.problem.x)

    @cached_property
    def modelled(self) -> list[int]:
        """The columns that need a regression: complete ones that come first are simply given."""
        first = next(at for at, j in enumerate(self.order) if self.gaps[:, j].any())
        return [j for j in self.order[first:] if j not in self.restated_by_hazard or self.gaps[:, j].any()]

    @property
    def restated_by_hazard(self) -> list[int]:
        """A survival time and its event tell their predictors nothing that the hazard does not."""
        return [] if self.problem.durations is None else [factor.column for factor in self.problem.outcomes]

    def durations(self, j: int) -> Array | None:
        return self.problem.durations if j == len(self.relevance) - 1 else None

    def ordered(self, x: Array, firsts: Array) -> Structure:
        """With the order in which the chain best explains some complete rows. `firsts` marks one row of each group.

        Straight-line relations read as well in any order, so only curves, interactions and skew can tell: they put an
        outcome after its causes.
        """
        problem, search, stages = self.problem, TermSearch(self.basis, x, self.problem.n_groups), self._stages()
        order, columns = self._first_order(stages), range(len(stages))
        if not problem.searches:
            return replace(self, order=order)
        rows = np.arange(len(x)), np.flatnonzero(firsts)

        @cache
        def gain(j: int, parents: frozenset[int]) -> float:
            own = rows[int(problem.traits[j])]
            return search.gain(self.candidates(j, sorted(parents)), own) if len(own) > 5 else 0.0

        def total(order: list[int], stage: float) -> float:
            return sum(gain(j, frozenset(order[:place])) for place, j in enumerate(order) if stages[j] == stage)

        def unlike(j: int) -> float:
            before, peers = (
                frozenset(np.flatnonzero(own).tolist()) - {j} for own in (stages < stages[j], stages <= stages[j])
            )
            return abs(gain(j, peers) - gain(j, before))

        open_stages = {stages[j] for j in columns if stages[j] >= stages[self.gaps.any(axis=0)].min()}
        movable = [j for j in columns if stages[j] in open_stages and np.sum(stages == stages[j]) > 1]
        movable = sorted(movable, key=lambda j: -unlike(j))[: max(2, _ORDER_BUDGET // len(order))]
        for _ in range(_MOVES):
            options = []
            for j in movable:
                rest = [k for k in order if k != j]
                for moved in [*rest, j], [j, *rest]:
                    moved.sort(key=lambda k: stages[k])
                    options.append((total(moved, stages[j]) - total(order, stages[j]), moved))
            if not options or (best := max(options))[0] <= 2 * np.log(len(order)):
                break
            order = best[1]
        return replace(self, order=order)

    def _first_order(self, stages: Array) -> list[int]:
        """Complete columns go first, later visits after earlier ones, and counts last."""
        variables, holes = self.basis.variables, self.gaps[:: 1 + len(self.gaps) // 5_000] * 1.0
        shared = holes.T @ holes
        depth = np.sum((shared >= _NESTED * shared.diagonal()) & (shared > 0), axis=1)
        late = np.array([2 * bool(own.counted) for own in variables])
        if self.problem.searches and (shared < _NESTED * np.minimum.outer(shared.diagonal(), shared.diagonal())).any():
            # The chain must iterate anyway, so the likeliest outcome, the column best explained, may as well go last.
            # That is free among numbers, but a label is better told from a number than the other way round.
            others = self.relevance - np.diag(self.relevance.diagonal())
            explained = int(np.argmax(others.sum(axis=1)))
            late[explained] += not (variables[explained].bins or variables[int(others[explained].argmax())].bins)
        return sorted(
            range(len(stages)), key=lambda j: (stages[j], late[j], depth[j], -variables[j].bins, shared[j, j])
        )

    def counting(self, x: Array, firsts: Array) -> Structure:
        """With the counts that a negative binomial suits better than their bins or scales do, in some complete rows."""
        problem, variables, search = self.problem, list(self.basis.variables), TermSearch(self.basis, x)
        for j, variable in enumerate(variables if problem.searches else ()):
            ends = variable.observed[[0, len(variable.observed) // 2, -1]]
            low, middle, high = (ends - problem.zeros[j]) / (problem.units[j] or np.nan)
            like_count = -0.5 < low < 3 and max(_MOST_SCALE_POINTS, 2 * middle) < high < _MOST_COUNT
            if like_count and variable.numbers > 1 and not (problem.timed or problem.stated[:, j].any()):
                counted = replace(variable, cuts=variable.cuts[:0], counted=(problem.zeros[j], problem.units[j]))
                others = self.candidates(j, [k for k in range(len(variables)) if k != j])
                if search.suits(counted, others, np.flatnonzero(firsts | ~problem.traits[j])):
                    variables[j] = counted
        return replace(self, basis=Basis(variables))

    def finalize_families(self) -> Structure:
        """Return the structure with two-part models for amounts, and the analysis' own model for a sole outcome."""
        problem, variables = self.problem, list(self.basis.variables)
        for j, variable in enumerate(variables):
            if not problem.stated[:, j].any():
                variable = variable.split_at_point_mass(float(problem.zeros[j]))
            if j == problem.sole_outcome_index and variable.numbers and not variable.is_two_part:
                counted = variable.counted if problem.family is None else None
                if problem.family == "poisson" and problem.units[j]:
                    counted = problem.zeros[j], problem.units[j]
                variable = replace(variable, cuts=variable.cuts[:0], counted=counted)
            variables[j] = variable if problem.searches else replace(variable, transforms=variable.transforms[:1])
        return replace(self, basis=Basis(variables))

    @property
    def uses_analysis_model(self) -> bool:
        """Whether the only regression is that of the analysis. It could not reproduce a point mass."""
        index = self.problem.sole_outcome_index
        return index is not None and not self.basis.variables[index].is_two_part

    def is_serial(self, j: int) -> bool:
        """Return whether the errors of variable `j` are correlated in time."""
        variable = self.basis.variables[j]
        return self.problem.timed and not (variable.bins or variable.of_group or variable.counted)

    def find_design_variables(self, indices: Sequence[int]) -> list[int]:
        """Return the complete two-level columns among `indices`, the most balanced first."""
        variables = self.basis.variables
        binary_indices = [k for k in indices if variables[k].bins == 2 and not variables[k].numbers]
        imbalances = {k: abs(np.mean(variables[k].observed < variables[k].cuts[0]) - 0.5) for k in binary_indices}
        return sorted((k for k in binary_indices if not self.gaps[:, k].any()), key=imbalances.__getitem__)

    def _stages(self) -> Array:
        """Traits come before rows. Within each, the order is design, predictors, outcome and columns out of reach."""
        problem = self.problem
        stages = problem.stages.astype(float)
        stages[[factor.column for factor in problem.outcomes]] += 0.5
        stages[[term[0].column for term in problem.design_terms if len(term) == 1]] -= 0.25
        remote = self._out_of_reach() if problem.searches else np.zeros(0, np.intp)
        remote = np.setdiff1d(remote, [factor.column for factor in problem.outcomes])
        stages[remote] += np.where(np.isin(remote, problem.formula_columns), 0.25, 0.75)
        depths = 1 * problem.traits + np.isin(np.arange(len(stages)), problem.outer_traits)
        return stages - depths * (stages.max() + 1)

    def _out_of_reach(self) -> Array:
        """The columns that go unobserved in one end of another, as a puberty stage does in infants.

        Early in the chain, their gaps would be set to whatever best explains those rows, and not to what they could be.
        """
        x = self.problem.x[:: 1 + len(self.gaps) // 2_000]
        ranked, counts = np.sort(x, axis=0), np.count_nonzero(~np.isnan(x), axis=0)
        low, high = np.take_along_axis(ranked, (np.outer([_END, 1 - _END], counts)).astype(np.intp), axis=0)
        ends, seen = np.hstack([x <= low, x >= high]).astype(np.float32), (~np.isnan(x)).astype(np.float32)
        sizes = ends.sum(axis=0)
        unseen = (seen.T @ ends < _RARELY * sizes) & (sizes > _END * len(x) / 2) & ~np.tile(self.untied.T, 2)
        return np.flatnonzero(unseen.any(axis=1))

    def linked(self) -> Structure:
        """With the variables that carry what the rows of a group share, and what a row takes from the one before."""
        problem, variables = self.problem, list(self.basis.variables)
        if problem.panel is None:
            return self
        nothing, own = np.zeros(0), [j for j in self.modelled if not problem.traits[j]]

        def add(role: Role, source: int, count: int = 1) -> None:
            is_outer = role == "outer_intercept"
            variable = Variable(
                nothing, nothing, 1, of_group=role != "first", is_outer=is_outer, role=role, source=source
            )
            variables.extend([variable] * count)

        if problem.n_groups >= FEWEST_GROUPS and own:
            given = [j for j in self.order if j not in self.modelled and not problem.traits[j]]
            for j in sorted(given, key=lambda j: -self.relevance[own, j].max()):
                if len(variables) < len(self.order) + _MOST_MEANS:
                    add("mean", j, len(self.basis.dimensions(j)))
            for j in own:
                add("intercept", j)
                add("slope", j, len(self._sloped(j)))
        for j in self.modelled if problem.outer_panel else ():
            if j not in problem.outer_traits:
                add("outer_intercept", j)
        if problem.timed and (binned := [j for j in own if variables[j].bins]):
            add("first", -1)
            variables += [replace(variables[j], role="previous", source=j) for j in binned]
        return replace(self, basis=Basis(variables))

    def _sloped(self, j: int) -> list[int]:
        """The dimensions with a random slope in a column's regression: the formula's, and each group's own trend."""
        problem = self.problem
        columns = list(problem.slopes) if j in [factor.column for factor in problem.outcomes] else []
        trending = problem.n_groups >= _FEWEST_FOR_TRENDS and len(problem.x) >= 3 * problem.n_groups
        if problem.time is not None and trending and self.gaps[:, j].any() and not self.basis.variables[j].nominal:
            columns.append(problem.time)
        earlier = [
            k for k in dict.fromkeys(columns) if k in self.order[: self.order.index(j)] and not problem.traits[k]
        ]
        return [d for k in earlier for d in self.basis.dimensions(k, "plain")]

    def made(self, role: Role, source: int | None = None) -> list[int]:
        return [k for k, own in enumerate(self.basis.variables) if own.role == role and source in (None, own.source)]

    def extended(self, x: Array, rng: np.random.Generator) -> Array:
        """The problem's completed columns, and after them the other variables. Random effects get a rough start."""
        panel, variables, width = self.problem.panel, self.basis.variables, x.shape[1]
        if panel is None or len(variables) == width:
            return x
        values, whole = Basis(variables[:width]).of(x)[1], np.empty((len(x), len(variables)))
        whole[:, :width] = x
        for k, variable in enumerate(variables[width:], width):
            j = variable.source
            if variable.role == "first":
                whole[:, k] = panel.firsts
            elif variable.role == "previous":
                whole[:, k] = np.where(panel.firsts, variable.observed[0], np.roll(x[:, j], 1))
            else:
                place = self.made(variable.role, j).index(k)
                own = values[:, self.basis.dimensions(j)[place if variable.role == "mean" else 0]]
                if variable.role == "slope":
                    own = (own - panel.means(own)) * values[:, self._sloped(j)[place]]
                own_panel, outer_panel = variable.get_panel(self.problem) or panel, self.problem.outer_panel
                centers = (
                    outer_panel.means(own) if outer_panel and variable.role == "intercept" else own.mean(dtype=float)
                )
                means = own_panel.means(own) - centers
                noise = rng.standard_normal(self.problem.n_groups)[own_panel.members] * 0.4 * variable.is_latent
                whole[:, k] = means / max(means.std(), 1e-3) + noise
        return whole

    def candidates(self, j: int, earlier: Sequence[int]) -> Candidates:
        problem, basis, variable = self.problem, self.basis, self.basis.variables[j]
        tied = [k for k in earlier if not (self.untied[j, k] or self.untied[k, j])]
        named, required, design_terms = (
            [
                term
                for factors in terms
                if all(factor.column in tied for factor in factors)
                for term in required_terms(basis, [basis.dimensions(*factor) for factor in factors])
            ]
            for terms in (problem.terms, problem.list_stated_terms(j), problem.design_terms)
        )
        tied = [k for k in tied if j in self.restated_by_hazard or k not in self.restated_by_hazard]
        parents = sorted(tied, key=lambda k: -self.relevance[j, k])
        if len(basis.variables) > len(self.relevance) and not problem.traits[j]:
            parents += [made for role in ("intercept", "mean") for k in parents for made in self.made(role, k)]
            required += self._linking_terms(j)
        if outer_effects := self.made("outer_intercept", j):
            parents += [made for k in parents for made in self.made("outer_intercept", k)]
            required += [basis.term(basis.starts[k]) for k in outer_effects]
        if (durations := self.durations(j)) is not None:
            return Candidates(j, parents, named + required, design_terms, durations=durations)
        outcome = next((factor for factor in problem.outcomes if factor.column == j), None)
        if outcome is None:
            if problem.outcomes:  # The products describe the outcome's slopes, and would only add noise here.
                design_terms = [term for term in design_terms if term[1] == basis.one]
            wanted = [
                term for term in named + design_terms if all(k < 0 or k in tied for k in basis.owners[list(term)])
            ]
            return Candidates(j, parents, required, wanted)
        logged = outcome.form == "log" and variable.numbers > 1
        if self.uses_analysis_model:
            return Candidates(j, [], named, design_terms, [variable.logarithm if logged else UNTRANSFORMED])
        transforms = [variable.logarithm] if logged else None
        return Candidates(
            j, parents, named + required, design_terms, transforms, needs_raw_mean=outcome.form == "plain"
        )

    def _linking_terms(self, j: int) -> list[Term]:
        basis = self.basis
        effects = [basis.starts[k] for k in (*self.made("intercept", j), *self.made("slope", j))]
        # Correlated random effects are sums of independent ones, as in a Cholesky factor.
        sloped = [basis.one, *self._sloped(j)]
        terms = [basis.term(effect, d) for at, effect in enumerate(effects) for d in sloped[at:]]
        terms += [basis.term(d) for d in sloped[1:] if effects]
        for k in self.made("previous", j):
            first = basis.starts[self.made("first")[0]]
            terms += [basis.term(d) for d in (first, *basis.dimensions(k))]
            terms += [basis.term(first, effect) for effect in effects[:1]]
        return terms

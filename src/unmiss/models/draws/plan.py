"""A chain of regressions, laid out for sampling: which cells matter to which, and in what order to redraw them.

A gap on which nothing observed depends says nothing about the parameters. They are drawn without it, so a study with
monotone dropout needs no iteration at all (Schafer, 1997).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from unmiss.arrays import Array
from unmiss.models.draws.gibbs import GIVEN_ALL, GIVEN_PARENTS, MOVE, PROPOSED, Wiring
from unmiss.models.draws.selection import Regression
from unmiss.models.draws.structure import Structure

_APART = 1e5  # steps: rows this far from each other are of different groups
_NEAREST = 0.25


def informative(structure: Structure, parents: Mapping[int, list[int]]) -> Array:
    """(rows, variables), true where a cell is observed, is known to lie within limits, or predicts such a cell."""
    problem, variables = structure.problem, structure.basis.variables
    panel, width = problem.panel, problem.x.shape[1]
    active = np.zeros((len(problem.x), len(variables)), bool, order="F")
    active[:, :width] = ~structure.gaps | problem.stated
    for j in [*reversed(structure.modelled), *range(width, len(variables))]:
        if own_panel := variables[j].get_panel(problem):
            active[:, j] = (own_panel.means(active[:, j]) > 0) & own_panel.firsts
        elif panel and structure.made("previous", j):
            lasts = np.maximum.reduceat(np.where(active[:, j], np.arange(len(panel)), -1), np.flatnonzero(panel.firsts))
            active[:, j] = np.arange(len(panel)) <= lasts[panel.members]
        for k in parents.get(j, ()):
            active[:, k] |= active[:, j]
    return active


@dataclass(frozen=True)
class ChainPlan:
    """`clusters` numbers the sets of columns that are closely tied."""

    structure: Structure
    regressions: Mapping[int, Regression]
    clusters: Array

    @cached_property
    def latents(self) -> list[int]:
        return [k for k, own in enumerate(self.structure.basis.variables) if own.is_latent]

    @cached_property
    def active(self) -> Array:
        owners = self.structure.basis.owners
        parents = {j: np.setdiff1d(owners[np.array(own.terms)], -1).tolist() for j, own in self.regressions.items()}
        active = informative(self.structure, parents)
        active[:, np.setdiff1d(np.arange(active.shape[1]), [*self.regressions, *self.latents])] = False
        return active

    @cached_property
    def rows(self) -> dict[int, tuple[Array, int]]:
        """For each regression, the rows that it is worked out in, and how many, from the first, it learns from."""
        structure, rows = self.structure, {}
        for j in self.regressions:
            idle = structure.gaps[:, j] & ~self.active[:, j] & self._heads(j)
            rows[j] = np.append(np.flatnonzero(self.active[:, j]), np.flatnonzero(idle)), int(self.active[:, j].sum())
        return rows

    def _heads(self, j: int) -> Array | bool:
        return self.structure.basis.variables[j].get_head_mask(self.structure.problem)

    def paths(self, j: int) -> Array:
        """Return the (bins, nodes) sides of variable `j`. A residual and a log deviation are nodes of the last bin."""
        variable, regression = self.structure.basis.variables[j], self.regressions.get(j)
        normal_node_count = 1 + bool(regression and regression.variance_indices)
        if not regression or not variable.bins:
            return np.ones((1, normal_node_count), np.float32)
        if variable.is_two_part:
            return np.array([[-1] + [0] * normal_node_count, [1] + [1] * normal_node_count], np.float32)
        return variable.ladder if regression.ordinal else variable.tree

    @cached_property
    def term_starts(self) -> dict[int, int]:
        sizes = [len(own.terms) for own in self.regressions.values()]
        return dict(zip([*self.regressions, -1], np.cumsum([0, *sizes]).tolist(), strict=True))

    @cached_property
    def records(self) -> Array:
        records = self.structure.basis.records.copy()
        shapes = np.array([self.paths(j).shape for j in range(len(records))])
        records["first_bin"], records["node"] = (shapes.cumsum(axis=0) - shapes).T
        records["nodes"], records["deviation"] = shapes[:, 1], 1
        for j, (record, variable) in enumerate(zip(records, self.structure.basis.variables, strict=True)):
            if variable.is_two_part and j in self.regressions:
                record["residual_node"], record["zero"], record["min_amount"] = (
                    1,
                    variable.observed[0],
                    variable.cuts[0],
                )
            elif variable.bins or variable.counted:
                record["residual_node"] = record["nodes"]
            record["has_errors"] = j in self.regressions and not self.structure.is_serial(j)
        for k in self.structure.made("previous"):
            records["next_row"][self.structure.basis.variables[k].source] = k
        return records

    @cached_property
    def line(self) -> Array:
        panel = self.structure.problem.panel
        if panel is None:
            return np.zeros(0)
        return np.cumsum(np.where(panel.firsts, _APART, np.clip(panel.steps, _NEAREST, _APART / 2)))

    @cached_property
    def wiring(self) -> Wiring:
        basis, variables = self.structure.basis, self.structure.basis.variables
        uses = np.array(
            sorted(
                (k, j, d - basis.starts[k], *term[:place], *term[place + 1 :], self.term_starts[j] + t)
                for j, regression in self.regressions.items()
                for t, term in enumerate(regression.terms)
                for place, d in enumerate(term)
                if (k := basis.owners[d]) >= 0
            ),
            np.int64,
        ).reshape(-1, 6)
        starts = np.flatnonzero(np.diff(uses[:, :2], axis=0, prepend=-1).any(axis=1))
        children = np.column_stack([uses[starts, 1], starts, np.append(starts[1:], len(uses))[: len(starts)]])
        paths = [
            [(0, 1), (0, -1)] if variable.counted else [(node, path[node]) for node in np.flatnonzero(path)]
            for j, variable in enumerate(variables)
            for path in self.paths(j)
        ]
        donors = [
            own
            for j, variable in enumerate(variables)
            for own in (
                np.split(variable.observed, np.searchsorted(variable.observed, variable.cuts))
                if len(self.paths(j)) > 1
                else [variable.observed[:0]]
            )
        ]
        depths, moves = np.maximum.reduceat([len(path) for path in paths], self.records["first_bin"]), self.moves
        heard = self.active.copy("C")
        heard[:, self.structure.restated_by_hazard] = False
        spans = np.ones(len(variables))
        np.maximum.at(spans, moves["column"], moves["stop"] - moves["start"])
        entries = (spans + 2) * np.bincount(uses[starts, 0], depths[children[:, 0]], len(variables)) + 2 * depths.max()
        return Wiring(
            np.searchsorted(uses[starts, 0], np.arange(len(variables) + 1)),
            children,
            uses[:, 2:].astype(np.uint32),
            np.cumsum([0, *map(len, paths)]),
            np.array([step for path in paths for step in path], np.int64),
            np.cumsum([0, *map(len, donors)]),
            np.concatenate(donors),
            heard,
            self._neighbours(),
            self.line,
            int(entries.max()),
            int((entries * np.diff(basis.starts)).max()),
        )

    def _neighbours(self) -> Array:
        """An idle gap is drawn after the row before it, whatever that is."""
        n, width = self.structure.gaps.shape
        neighbours = np.zeros((n * self.structure.problem.timed, width, 2), np.int32)
        for j in filter(self.structure.is_serial, self.regressions):
            own, rows = np.concatenate([[-1], np.flatnonzero(self.active[:, j]), [-1]]), np.arange(n)
            counts = np.cumsum(self.active[:, j])
            neighbours[:, j] = np.column_stack(
                [np.where(self.active[:, j], own[counts - 1], rows - 1), own[counts + 1]]
            )
        return neighbours

    @cached_property
    def moves(self) -> Array:
        """Blocks of tied gaps, then each gap by itself, row by row; last the idle ones, in the order of the chain."""
        structure, problem, parts = self.structure, self.structure.problem, []
        for j in [*self.latents, *self.regressions]:
            latent, heads = j in self.latents, self._heads(j)
            rows = np.flatnonzero(heads if latent else structure.gaps[:, j] & heads)
            own = np.zeros(len(rows), MOVE)
            own["start"], own["stop"], own["column"] = rows, rows + 1, j
            if panel := structure.basis.variables[j].get_panel(problem):
                own["stop"] = rows + np.bincount(panel.members)[panel.members[rows]]
            own["mode"] = np.where(self.active[rows, j], GIVEN_ALL, GIVEN_PARENTS)
            own["low"], own["high"] = (-9, 9) if latent else (problem.lows[rows, j], problem.highs[rows, j])
            parts.append(own)
        moves = np.concatenate(parts)
        busy = moves[moves["mode"] == GIVEN_ALL]
        busy = busy[np.argsort(busy["start"], kind="stable")]
        return np.concatenate([self._blocks(busy), busy, moves[moves["mode"] == GIVEN_PARENTS]])

    def _blocks(self, moves: Array) -> Array:
        variables, stated = self.structure.basis.variables, self.structure.problem.stated
        free = [j for j in self.regressions if not (variables[j].of_group or self.records["next_row"][j])]
        moves = moves[np.isin(moves["column"], free)]
        moves = moves[~stated[moves["start"], moves["column"]]]
        keys = moves["start"].astype(np.int64) * len(variables) + self.clusters[moves["column"]]
        moves = moves[np.argsort(keys, kind="stable")]
        _, firsts, sizes = np.unique(np.sort(keys), return_index=True, return_counts=True)
        moves["mode"], moves["block"][firsts] = PROPOSED, sizes
        return moves[np.repeat(sizes > 1, sizes)]

    @cached_property
    def is_direct(self) -> bool:
        """Whether one sweep gives an independent draw."""
        return not (self.moves["mode"] == GIVEN_ALL).any() and not any(map(self.structure.is_serial, self.regressions))

    @cached_property
    def expansions(self) -> list[tuple[int, list[int], int]]:
        """For each random effect, the groups' dimensions that it could trade places with, and how often it is used."""
        basis, found = self.structure.basis, []
        shared = [basis.one, *(d for d in range(basis.one) if basis.variables[basis.owners[d]].of_group)]
        is_outer_dimension = [basis.variables[owner].is_outer for owner in basis.owners[:-1]]
        for k in self.latents:
            own, count = basis.starts[k], 0
            is_outer = basis.variables[k].is_outer
            rivals = [d for d in shared if d != own and (not is_outer or d == basis.one or is_outer_dimension[d])]
            for regression in self.regressions.values():
                terms = set(regression.terms)
                for rest in ([d for d in term if d != own] for term in regression.terms if own in term):
                    rivals, count = [d for d in rivals if basis.term(d, *rest) in terms], count + 1
            found.append((k, rivals, count))
        return found

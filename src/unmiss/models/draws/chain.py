"""One Markov chain: alternate between drawing the regressions' parameters and drawing the gaps."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.models.draws.gibbs import Position, sweep
from unmiss.models.draws.linalg import invert_cholesky
from unmiss.models.draws.parameter_sampler import ParameterSampler
from unmiss.models.draws.plan import ChainPlan


def create_position(plan: ChainPlan, x: Array) -> Position:
    """Return the position at the completed rows `x`, which it modifies in place, with no parameters drawn yet."""
    node_counts = plan.records["nodes"]
    return Position(
        plan.records.copy(),
        np.zeros((plan.term_starts[-1], node_counts.max()), np.float32),
        np.zeros(len(plan.wiring.step_starts)),
        x,
        *plan.structure.basis.of(x),
        np.zeros((len(x), node_counts.sum()), np.float32),
        np.zeros(plan.structure.gaps.shape, np.float32),
        np.ones(x.shape, np.float32),
    )


@dataclass
class Chain:
    """`kept` has, by sweep, the values of the gaps and their log odds. `traces` is (sweeps, columns with gaps, 3)."""

    x: Array
    rng: np.random.Generator
    posteriors: dict[int, Any] = field(default_factory=dict)
    decays: dict[int, float] = field(default_factory=dict)
    traces: list[Array] = field(default_factory=list)
    kept: dict[int, tuple[Array, Array]] = field(default_factory=dict)

    def advance(self, plan: ChainPlan, until: int, keep: Collection[int] = ()) -> Chain:
        """Sweep until there have been so many sweeps."""
        gaps, at = plan.structure.gaps, create_position(plan, self.x)
        trace = _Tracer(plan)
        samplers = [ParameterSampler(plan, at, j, self) for j, (rows, _) in plan.rows.items() if len(rows)]
        self.kept = {number: own for number, own in self.kept.items() if number in keep}
        for number in range(len(self.traces) + 1, until + 1):
            self._standardise_effects(plan, at)
            for sampler in samplers:
                sampler.draw()
            sweep(plan.wiring, at, plan.moves, self.rng)
            self.traces.append(trace(at))
            if number in keep:
                self.kept[number] = self.x[:, : gaps.shape[1]][gaps], at.odds[gaps]
        return self

    def _standardise_effects(self, plan: ChainPlan, at: Position) -> None:
        """Let each random effect hand what fixed terms could explain over to them, and take a new size.

        This is parameter expansion (Liu and Wu, 1999). Without it, large groups would hold those terms still.
        """
        for k, rivals, uses in plan.expansions:
            rows, record = np.flatnonzero(plan.active[:, k]), at.variables[k]
            if len(rows) > len(rivals) + 3:
                design, own = at.basis[:, rivals].astype(float), self.x[rows, k]
                root = invert_cholesky(design[rows].T @ design[rows] + 1e-6 * np.eye(len(rivals)))
                best = (own @ design[rows]) @ root.T @ root
                free = len(rows) - len(rivals)
                size = np.sqrt(
                    np.sum((own - design[rows] @ best) ** 2) / self.rng.chisquare(free - min(uses, free / 4))
                )
                shift = design @ (best + size * self.rng.standard_normal(len(rivals)) @ root)
                at.basis[:, record["start"]] = self.x[:, k] = (self.x[:, k] - shift) / size
            at.linear[:, record["node"]] = -self.x[:, k]


class _Tracer:
    """For each column with gaps, the means of its drawn values, their squares, and their products with the column that
    is closest to it. Each is in units of the standard error that unpredictable values would give it."""

    def __init__(self, plan: ChainPlan) -> None:
        structure, basis = plan.structure, plan.structure.basis
        columns, self.rows = np.nonzero(structure.gaps.T)
        self.starts = np.flatnonzero(np.diff(columns, prepend=-1))
        self.sizes = np.sqrt(np.diff(self.starts, append=len(columns)))[:, None]
        # A label is traced by its commonest level, and a number by its logarithm. No outlier may sway it.
        traced = np.array(
            [start + 2 * (own.numbers > 1) for start, own in zip(basis.starts, basis.variables, strict=False)]
        )
        closest = np.argmax(structure.relevance * (1 - np.eye(len(structure.relevance))), axis=1)
        self.own, self.other = traced[columns], traced[closest[columns]]

    def __call__(self, at: Position) -> Array:
        own, other = (np.clip(at.basis[self.rows, part], -2.5, 2.5).astype(float) for part in (self.own, self.other))
        parts = np.array([own, own * own, own * other])
        return np.asarray(np.add.reduceat(parts, self.starts, axis=1).T / self.sizes)

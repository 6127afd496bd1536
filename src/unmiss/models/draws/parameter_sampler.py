"""Draw one regression's parameters at a chain's position, by the posterior of its family."""

from typing import Any, Protocol

import numpy as np

from unmiss.arrays import Array
from unmiss.models.draws.count_posterior import CountPosterior
from unmiss.models.draws.gibbs import MAX_LOG_DEVIATION, Position
from unmiss.models.draws.logit_posteriors import LogisticPosterior, OrdinalPosterior
from unmiss.models.draws.normal_posterior import draw_normal_regression, shift_above_floor
from unmiss.models.draws.plan import ChainPlan
from unmiss.models.draws.serial_posterior import draw_serial_regression
from unmiss.models.draws.variables import design_of

_MIN_FLOOR_COUNT = 3  # cells at the lowest observed value


class ChainState(Protocol):
    """What lasts from one sweep to the next. The dictionaries are by variable index."""

    rng: np.random.Generator
    posteriors: dict[int, Any]
    decays: dict[int, float]


class ParameterSampler:
    """Draws the parameters of one regression into a `Position`, and keeps its posterior in the chain."""

    def __init__(self, plan: ChainPlan, position: Position, variable_index: int, chain: ChainState) -> None:
        self.chain, self.plan, self.position, self.index = chain, plan, position, variable_index
        self.regression = regression = plan.regressions[variable_index]
        self.variable = plan.structure.basis.variables[variable_index]
        self.rows, self.training_count = plan.rows[variable_index]
        self.record = record = position.variables[variable_index]
        self.terms, self.transforms = np.array(regression.terms, np.uint32), np.array(regression.transforms)
        self.penalties = np.zeros(len(self.terms)) + regression.shrinkage.penalties
        self.variance_indices = np.array(regression.variance_indices, np.int64)
        # These are views of this regression's part of the position.
        self.coefficients = position.coefficients[plan.term_starts[variable_index] :][: len(self.terms)]
        self.linear = position.linear[:, record["node"] : record["node"] + record["nodes"]]
        self.bin_weights = position.bin_weights[record["first_bin"] :][: self.variable.bins]
        self.values, self.bins = position.x[:, variable_index], position.bins[:, variable_index]
        self.spreads = position.spreads[:, variable_index]

    def draw(self) -> None:
        design, count = design_of(self.position.basis, self.terms, self.rows), self.training_count
        if self.variable.counted:
            self._draw_count(design)
        elif self.variable.is_two_part:
            self._draw_logits(design)
            # Only the training rows that have an amount inform it, but every row needs its predictor.
            is_informative = (self.bins[self.rows] > 0) & (np.arange(len(design)) < count)
            order = np.argsort(~is_informative, kind="stable")
            self._draw_normal(design[order], self.rows[order], int(is_informative.sum()), first_node=1)
            self.spreads[self.rows[:count][~is_informative[:count]]] = 1
        elif self.variable.bins:
            self._draw_logits(design)
        elif self.plan.structure.is_serial(self.index):
            self._draw_serial(design)
        else:
            self._draw_normal(design, self.rows, count, first_node=0)
            if self.plan.structure.uses_analysis_model and not self.transforms[0, 0]:
                self._respect_floor(self.rows[count:])

    def _draw_logits(self, design: Array) -> None:
        posteriors, count = self.chain.posteriors, self.training_count
        bins = self.bins[self.rows[:count]]
        if self.index not in posteriors:
            family = OrdinalPosterior if self.regression.ordinal else LogisticPosterior
            paths = self.variable.ladder if self.regression.ordinal else self.variable.tree
            posteriors[self.index] = family.fit(design[:count], paths, bins, self.regression.shrinkage)
        coefficients, self.bin_weights[:] = posteriors[self.index].draw(design[:count], bins, self.chain.rng)
        self._store(self.rows, 0, coefficients, design @ coefficients.astype(np.float32))

    def _draw_count(self, design: Array) -> None:
        posteriors, count = self.chain.posteriors, self.training_count
        counts = self.variable.counts(self.values[self.rows[:count]])
        if self.index not in posteriors:
            durations = self.plan.structure.durations(self.index)
            posteriors[self.index] = CountPosterior.fit(design[:count], counts, durations, self.regression.shrinkage)
        posterior = posteriors[self.index]
        coefficients = posterior.draw(design[:count], counts, self.chain.rng)
        self.record["size"] = posterior.size
        logits = design @ coefficients + posterior.offsets - np.log(posterior.size)
        self._store(self.rows, 0, coefficients[:, None], logits[:, None])

    def _draw_normal(self, design: Array, rows: Array, count: int, first_node: int) -> None:
        transform_index, self.record["deviation"], coefficients, linear, self.spreads[rows] = draw_normal_regression(
            design, self.values[rows], count, self.transforms, self.penalties, self.variance_indices, self.chain.rng
        )
        self.record["transform"] = self.transforms[transform_index]
        node_count = self.linear.shape[1] - first_node
        self._store(rows, first_node, coefficients[:, :node_count], linear[:, :node_count])

    def _respect_floor(self, rows: Array) -> None:
        """Change the errors of `rows` so that no draw is below the column's floor, and its mean stays the same."""
        observed, means = self.variable.observed, self.values[rows] + self.linear[rows, 0]
        has_point_mass = np.count_nonzero(observed == observed[0]) >= _MIN_FLOOR_COUNT
        floors = observed[0] if has_point_mass else self.plan.structure.problem.lows[rows, self.index]
        deviations = self.record["deviation"] * np.exp(
            self.linear[rows, 1:].sum(axis=1).clip(-MAX_LOG_DEVIATION, MAX_LOG_DEVIATION)
        )
        # With this dither, rounding to whole numbers keeps the mean too.
        dither = self.plan.structure.problem.units[self.index] * self.chain.rng.uniform(-0.5, 0.5, len(rows))
        self.spreads[rows] = shift_above_floor(self.spreads[rows], (means - floors) / deviations) + dither / deviations

    def _draw_serial(self, design: Array) -> None:
        decays, times = self.chain.decays, self.plan.line[self.rows[: self.training_count]]
        transform_index, self.record["deviation"], decays[self.index], coefficients, linear = draw_serial_regression(
            design,
            self.values[self.rows],
            np.minimum(np.diff(times, prepend=-np.inf), 1e5),
            self.transforms,
            self.penalties,
            decays.get(self.index, 1.0),
            self.chain.rng,
        )
        self.record["transform"], self.record["decay"] = self.transforms[transform_index], decays[self.index]
        self._store(self.rows, 0, coefficients[:, None], linear[:, None])

    def _store(self, rows: Array, first_node: int, coefficients: Array, linear: Array) -> None:
        nodes = slice(first_node, first_node + linear.shape[1])
        self.coefficients[:, nodes], self.linear[rows, nodes] = coefficients, linear

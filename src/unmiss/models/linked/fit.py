"""Learn the linked model on outages made in copies of the table, and keep it for the columns in which it gains."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.models.conformal import fit_intervals
from unmiss.models.linked.context import Context, Seasons
from unmiss.models.linked.hiding import circumstances, hide_outages, like_real, summarize_held_out
from unmiss.models.linked.labels import Choices, LinkedLabel, fit_label
from unmiss.models.linked.model import LinkedModel, first_context, without_spikes
from unmiss.models.linked.numbers import (
    FOLDS,
    ClippedRidge,
    GapInputs,
    LinkedNumber,
    Sweep,
    fit_floor,
    fit_leaning,
    fit_regression,
    floored,
)
from unmiss.models.linked.smoother import fit_smoother
from unmiss.models.problem import HeldOut, Learned, LinkedProblem
from unmiss.parallel import parallel_map

_TRAINING_ROWS, _MOST_COPIES = 24_000, 10
_MAX_TRAINING_CELL_COUNT = 3_000_000
_FEWEST_ROWS = 1_000
_SWEEPS = 2
_MOST_DIMENSIONS = 20
_LEAST_CELLS = 20
_FEWEST_ACROSS = 1.5  # rows a moment
_MOST_ACROSS = 200  # groups; more could not be filled in pieces
_SIGNIFICANT = 2.0
_LEAST_GAIN = 0.02


def learn_linked(problem: LinkedProblem) -> Learned:
    """Its held-out cells are of the columns that it keeps."""
    x, panel, levels, threads = problem.rows.x, problem.panel, problem.rows.levels, problem.rows.threads
    rng, gaps = np.random.default_rng([problem.rows.seed, 3]), np.isnan(x)
    training_row_count = min(_TRAINING_ROWS, _MAX_TRAINING_CELL_COUNT // x.shape[1])
    copies = int(np.clip(round(training_row_count / len(x)), 1, max(_MOST_COPIES, _FEWEST_ROWS // len(x))))
    hidden = hide_outages(gaps, panel, problem.targets, copies, rng)
    truth = np.asfortranarray(np.tile(x, (copies, 1)))
    calm = without_spikes(x, levels)
    smoothers = np.array(
        parallel_map(
            lambda j: np.ones(6) if levels[j] else fit_smoother(calm[:, j], panel), range(len(levels)), threads
        )
    )
    n_moments = panel.moments.max() + 1
    across = problem.across and 1 < n_moments <= len(x) / _FEWEST_ACROSS and 0 < panel.members[-1] < _MOST_ACROSS
    seasons = Seasons(panel.repeated(copies), problem.periods)
    first = first_context(np.where(hidden, np.nan, truth), levels, seasons, bool(across), smoothers, threads)
    # Folds are stretches of the table, the same in each copy: a cell that is hidden twice must not test itself.
    stretch = max(1, min(len(x) // (6 * FOLDS), 200))
    folds = np.tile(rng.permutation(len(x) // stretch + 1).repeat(stretch)[: len(x)] % FOLDS, copies)
    training = _Copies(problem, truth, hidden, folds, first)

    targets = [j for j in problem.targets if np.count_nonzero(hidden[:, j]) >= _LEAST_CELLS]
    strengths, context, sweeps = _strengths(first, len(x)), first, []
    plans = [
        Sweep(j, _most_related(first, strengths, j), smoothers[j], ClippedRidge(*np.zeros((2, 0))))
        for j in targets
        if not levels[j]
    ]
    for number in range(_SWEEPS):
        problem.rows.progress("Learning from linked rows", number, _SWEEPS + 1)
        done = parallel_map(partial(training.sweep, context, number == 0), plans, threads)
        sweeps.append([sweep for sweep, _, _ in done])
        context, plans = (
            context.with_fills({sweep.target: fills for sweep, fills, _ in done}),
            [own for _, _, own in done],
        )
    tested: list[Any] = parallel_map(partial(training.number, context), plans, threads)
    tested += parallel_map(training.label, [j for j in targets if levels[j]], threads)
    kept = [own for own in tested if own is not None]
    model = LinkedModel(levels, problem.periods, bool(across), smoothers, sweeps, [column for column, _ in kept])
    return Learned(model, {column.target: held_out for column, held_out in kept})


def _strengths(context: Context, n_rows: int) -> Array:
    """How closely each pair of series goes together, in its changes and, less, in its levels."""
    series = np.array([context.dimension(k)[:n_rows] for k in range(len(context.dimensions[0]))], float)
    changes = np.diff(series, axis=1)[:, ~context.panel.firsts[1:n_rows]]
    with np.errstate(all="ignore"):
        together = [
            np.abs(np.nan_to_num(np.atleast_2d(np.corrcoef(own)))) for own in (changes, series) if own.shape[1] > 1
        ]
    return together[0] + together[-1] / 3


def _most_related(context: Context, strengths: Array, target: int) -> Array:
    columns = context.dimensions[0]
    ranked = np.argsort(-strengths[np.searchsorted(columns, target)], kind="stable")
    return ranked[columns[ranked] != target][:_MOST_DIMENSIONS].astype(np.int64)


@dataclass(frozen=True)
class _Copies:
    """Copies of the table, end to end. In `first`, the `hidden` cells are gaps beside the real ones."""

    problem: LinkedProblem
    truth: Array
    hidden: Array
    folds: Array
    first: Context

    def sweep(self, context: Context, refit: bool, plan: Sweep) -> tuple[Sweep, Array, Sweep]:
        """The fitted sweep, its fills, and the plan for the next one."""
        j, count = plan.target, len(self.problem.rows.x)
        series = context.series(j, plan.dimensions)
        evidence, rows = context.evidence(j, series, plan.params), self.hidden[:, j]
        own = evidence[known := rows[np.isnan(context.x[:, j])]]
        regression, predicted = fit_regression(own.surprises, self.truth[rows, j] - own.estimate, own, self.folds[rows])
        fills = evidence.estimate + regression.predict(evidence.surprises, evidence.deviation)
        fills[known] = own.estimate + predicted
        if not refit:
            return replace(plan, regression=regression), fills, plan
        # The smoother should suit what the other series leave unexplained.
        rest = context.x[:count, j] - series[:count, 1:] @ regression.weights
        return (
            replace(plan, regression=regression),
            fills,
            replace(plan, params=fit_smoother(rest, self.problem.panel, plan.params)),
        )

    def _tested(self, j: int) -> tuple[Array, Array, Array]:
        """The column as filled alone, and the rows that can test it: among all rows, and among its gaps."""
        alone = np.resize(self.problem.alone[:, j], len(self.truth))
        gaps = np.isnan(self.first.x[:, j])
        rows = self.hidden[:, j] & ~np.isnan(alone) & (self.first.panel.means(gaps) < 1)
        return alone, rows, rows[gaps]

    def number(self, context: Context, plan: Sweep) -> tuple[LinkedNumber, HeldOut] | None:
        alone, rows, among = self._tested(j := plan.target)
        if np.count_nonzero(rows) < _LEAST_CELLS:
            return None
        cells, truth, folds = (
            GapInputs.of(plan, context, self.first.completed[:, j], alone)[among],
            self.truth[rows, j],
            self.folds[rows],
        )
        alone_error = float(np.sqrt(np.mean((cells.alone - truth) ** 2))) + 1e-9
        regression, change = fit_regression(cells.design, truth - cells.evidence.estimate, cells.evidence, folds)
        # With few cells to learn from, a straight line may beat what was learned.
        if np.abs(cells.rivals[:, -1] - truth).sum() < np.abs(cells.evidence.estimate + change - truth).sum():
            picked = np.arange(len(regression.weights)) == len(regression.weights) - 1
            regression, change = ClippedRidge(picked * 1.0, picked * 1e30), cells.design[:, -1]
        leaning = fit_leaning(cells, linear := cells.evidence.estimate + change, truth, alone_error)
        predicted = cells.leaned(linear, alone_error, leaning)
        predicted = floored(predicted, floor := fit_floor(predicted, truth))
        if (judged := self._judged(j, rows, among, predicted, cells.alone)) is None:
            return None
        # The smoother and the earlier sweeps saw these cells in other copies, which flatters a short series.
        flattery = min(1 + len(regression.weights) / np.count_nonzero(~np.isnan(self.problem.rows.x[:, j])), 1.5)
        intervals = fit_intervals(cells.difficulties(predicted), flattery * (predicted - truth), judged[0])
        return LinkedNumber(replace(plan, regression=regression), alone_error, leaning, floor, intervals), judged[1]

    def label(self, j: int) -> tuple[LinkedLabel, HeldOut] | None:
        (alone, rows, among), problem = self._tested(j), self.problem
        if np.count_nonzero(rows) < _LEAST_CELLS:
            return None
        counts = np.bincount(self.truth[rows, j].astype(np.intp), minlength=problem.rows.levels[j]) + 0.5
        confidence, shares = np.resize(problem.confidence[:, j], len(alone)), counts / counts.sum()
        choices = Choices.of(self.first.x[:, j], self.first.panel, alone, confidence, shares)[among]
        column = fit_label(j, shares, choices, self.truth[rows, j])  # A dozen weights need no folds.
        judged = self._judged(j, rows, among, column.predict(choices)[0], alone[rows])
        return None if judged is None else (column, judged[1])

    def _judged(
        self, j: int, rows: Array, among: Array, predicted: Array, alone: Array
    ) -> tuple[Array, HeldOut] | None:
        """If the links clearly gain: which tested cells stand for the real gaps, and how they were filled."""
        own, truth, is_label = self.first.x[:, j], self.truth[rows, j], self.problem.rows.levels[j] > 0
        before, after = (guess != truth if is_label else (guess - truth) ** 2 for guess in (alone, predicted))
        # A cell that is hidden in several copies is one piece of evidence. One spike must not drown the rest.
        cap = 1 if is_label else 25 * np.quantile(before * 1.0, 0.98)
        before, after = np.minimum(before, cap), np.minimum(after, cap)
        gains = np.bincount(
            np.flatnonzero(rows) % len(self.problem.rows.x), np.sqrt(before * 1.0) - np.sqrt(after * 1.0)
        )
        bar = min(_SIGNIFICANT, np.sqrt(np.count_nonzero(gains)) / 2)
        if gains.sum() <= bar * np.sqrt(gains @ gains):
            return None
        if after.mean() > (1 - _LEAST_GAIN) * min(before.mean(), self.problem.errors[j]):
            return None
        gaps, panel = np.isnan(self.problem.rows.x), self.problem.panel
        picks = like_real(
            circumstances(np.isnan(self.first.x), j, self.first.panel)[:, among], circumstances(gaps, j, panel)
        )
        line = self.first.panel.line(own, forward=is_label)[among]
        gain = 1 - (after.mean() / before.mean()) ** (1 if is_label else 0.5)
        tested = HeldOut(np.flatnonzero(rows) % len(self.problem.rows.x), truth, predicted, line, gain=float(gain))
        return picks, summarize_held_out(tested, picks, alone, gaps[:, j], panel)

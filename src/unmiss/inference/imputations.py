"""Run the sampler on a table, and turn what it drew into completed tables."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
lazy import joblib

from unmiss.arrays import Array
from unmiss.errors import InputError
from unmiss.impute.completion import complete_values
from unmiss.impute.stages.base import run_stages
from unmiss.inference.analysis_plan import AnalysisPlan
from unmiss.inference.draw_input import DrawInput
from unmiss.inference.draw_setup import Arm, DrawSetup, set_up_draws
from unmiss.inference.draw_stages import SamplerStage
from unmiss.inference.formula import Formula
from unmiss.inference.shifts import Shift, read_shifts
from unmiss.models.draws.chain import Chain
from unmiss.models.draws.precompile import precompile_sweep
from unmiss.models.draws.sampler import Sampled, sample
from unmiss.models.draws.visits import Visits, by_visit
from unmiss.parallel import parallel_map, thread_count
from unmiss.progress import Progress
from unmiss.table.column import SkipReason
from unmiss.table.table import Table
from unmiss.table.writeback import build_filled_frame

MAX_DRAW_COUNT = 1_000
_MAX_SERIAL_CELL_COUNT = 2_500  # A smaller table's time is spent in Python, where threads only wait for the GIL.
_ARM_SEED_STEP = 2**32  # above every user's seed
_DEFAULT_DEVIATION = 0.5  # of a label, or of a feature that has no draws


@dataclass(frozen=True)
class DrawOptions:
    m: int
    seed: int
    n_jobs: int | None = None
    shift: Any = None
    plan: AnalysisPlan = field(default_factory=AnalysisPlan)

    def __post_init__(self) -> None:
        if not isinstance(self.m, Integral) or self.m < 2:
            raise InputError(
                f"Multiple imputation needs at least 2 draws to show how they differ, not {self.m!r}. 20 is usual."
            )
        if self.m > MAX_DRAW_COUNT:
            raise InputError(
                f"Multiple imputation makes at most {MAX_DRAW_COUNT:,} draws, not {self.m:,}. 20 is usual."
            )


class _SampledCells(NamedTuple):
    """The (2, cells) rows and features that the sampler drew, and (draws, cells) of their scores and log odds."""

    indices: Array
    scores: Array
    log_odds: Array


@dataclass(frozen=True)
class ArmSample:
    """The sampler's result for one arm. If there are `visits`, it is of the arm's rows in wide form."""

    arm: Arm
    sampled: Sampled
    visits: Visits | None

    def get_cells(self) -> _SampledCells:
        arm, scores, log_odds = self.arm, self.sampled.values, self.sampled.odds
        rows, variables = np.nonzero(np.isnan(arm.problem.x))
        if visits := self.visits:
            scores, log_odds = visits.lengthened(scores, visits.constants), visits.lengthened(log_odds, np.nan)
        if arm.label_ranks:
            scores = scores.copy()
        for variable, ranks in arm.label_ranks.items():
            scores[:, variables == variable] = np.argsort(ranks)[scores[:, variables == variable].astype(np.intp)]
        return _SampledCells(np.array([arm.row_indices[rows], arm.feature_indices[variables]]), scores, log_odds)


@dataclass(frozen=True)
class Imputations:
    """`samples` omits the arms in which no cell needed the sampler."""

    setup: DrawSetup
    options: DrawOptions
    formula: Formula | None
    shifts: Sequence[Shift]
    samples: Sequence[ArmSample]

    @classmethod
    def draw(cls, draw_input: DrawInput, options: DrawOptions, progress: Progress) -> Imputations:
        return cls.sample(set_up_draws(draw_input, options.plan, options.seed), options, progress)

    @classmethod
    def sample(cls, setup: DrawSetup, options: DrawOptions, progress: Progress) -> Imputations:
        shifts, samples = read_shifts(options.shift, setup.state.table), []
        for arm_index, arm in enumerate(setup.arms):
            if not np.isnan(arm.problem.x).any():
                continue
            visits = by_visit(arm.problem)
            run_chains = partial(_run_chains, options.n_jobs, arm.problem.x.size <= _MAX_SERIAL_CELL_COUNT, progress)
            # With one seed, the arms' parameters would err together, and their difference would vary too little.
            seed = options.seed + arm_index * _ARM_SEED_STEP
            with precompile_sweep(thread_count(options.n_jobs)):
                sampled = sample(visits.problem if visits else arm.problem, options.m, seed, run_chains)
            samples.append(ArmSample(arm, sampled, visits))
        return cls(setup, options, setup.spec.formula, shifts, samples)

    @classmethod
    def skip(cls, setup: DrawSetup, options: DrawOptions) -> Imputations:
        """Return draws that leave every missing cell, for an analysis that reads none of them."""
        table = setup.state.table
        columns = [
            replace(column, skip_reason=SkipReason.NOT_SELECTED, skip_condition=None) for column in table.schema.columns
        ]
        state = replace(setup.state, table=table.replace_schema(columns=columns))
        return cls(replace(setup, state=state, dropout_stages=[]), options, setup.spec.formula, [], [])

    @property
    def table(self) -> Table:
        return self.setup.state.table

    def get_values(self, draw_index: int, shifts: Sequence[Shift] | None = None) -> Array:
        """Return one draw as encoded values. `shifts` replaces those of the options."""
        state = self.setup.state
        unshifted = self._complete(draw_index, state.encoded_values, state.decided_mask)
        shifts = self.shifts if shifts is None else shifts
        return self._shift(draw_index, unshifted, shifts) if shifts else unshifted

    def build_frame(self, encoded_values: Array) -> Any:
        return build_filled_frame(self.table, encoded_values, {})

    @cached_property
    def _cells(self) -> _SampledCells:
        no_values = np.zeros((self.options.m, 0), np.float32)
        parts = [_SampledCells(np.zeros((2, 0), np.intp), no_values, no_values)]
        parts += [sample.get_cells() for sample in self.samples]
        return _SampledCells(*map(np.hstack, zip(*parts, strict=True)))

    @cached_property
    def _base_scores(self) -> Array:
        """The features with a placeholder in each missing cell, which is final for a feature constant in its arm."""
        scores = self.setup.state.get_features().copy()
        for arm in self.setup.arms:
            arm_scores = scores[arm.row_indices]
            lows, highs = np.fmin.reduce(arm_scores), np.fmax.reduce(arm_scores)
            scores[arm.row_indices] = np.where(np.isnan(arm_scores), np.where(lows == highs, lows, 0), arm_scores)
        return scores

    @cached_property
    def _deviations(self) -> Array:
        """Each feature's standard deviation between draws, in proportion to which a rule moves its cells."""
        schema, feature_indices = self.table.schema, self._cells.indices[1]
        counts = np.bincount(feature_indices, minlength=schema.feature_count)
        sums = np.bincount(feature_indices, np.var(self._cells.scores, axis=0, ddof=1), schema.feature_count)
        deviations = np.sqrt(sums / np.maximum(counts, 1))
        return np.where((schema.level_counts > 0) | (counts == 0), _DEFAULT_DEVIATION, deviations)

    def _complete(self, draw_index: int, encoded_values: Array, decided_mask: Array) -> Array:
        """Return a copy of `encoded_values` with its missing cells drawn."""
        setup = self.setup
        scores = self._base_scores.copy()
        scores[*self._cells.indices] = self._cells.scores[draw_index]
        state = replace(
            setup.state,
            encoded_values=encoded_values.copy(),
            decided_mask=decided_mask.copy(),
            rng=np.random.default_rng([self.options.seed, 2, draw_index]),
            score_distributions={},
        )
        run_stages([*setup.dropout_stages, *setup.profile_stages, SamplerStage(scores, self._deviations)], state)
        complete_values(state, setup.spec.computations)
        return state.encoded_values

    def _shift(self, draw_index: int, unshifted: Array, shifts: Sequence[Shift]) -> Array:
        table, state = self.table, self.setup.state
        values, decided_mask = state.encoded_values.copy(), state.decided_mask.copy()
        log_odds = np.full(state.get_features().shape, np.nan)
        log_odds[*self._cells.indices] = self._cells.log_odds[draw_index]
        for shift_index, shift in enumerate(shifts):
            index = shift.position
            uniforms = np.random.default_rng([self.options.seed, 3, draw_index, shift_index]).random(len(values))
            if table.schema.panel_spec and index in table.schema.panel_spec.constant_indices:
                uniforms[table.sorted_panel.order] = uniforms[table.sorted_panel.panel.members]
            drawn_mask = state.unknown_mask[:, index] & ~state.decided_mask[:, index]
            values[:, index] = np.where(drawn_mask & ~decided_mask[:, index], unshifted[:, index], values[:, index])
            decided_mask[drawn_mask, index] = True
            rows = drawn_mask & shift.rows(table, unshifted)
            feature_index = table.schema.feature_indices[index]
            values[rows, index] = shift.applied(
                table, values[rows, index], log_odds[rows, feature_index], uniforms[rows]
            )
        # The other cells are completed again around the shifted ones, so that a derived column follows them.
        return np.where(decided_mask, values, self._complete(draw_index, values, decided_mask))


def _run_chains(
    n_jobs: int | None,
    is_serial: bool,
    progress: Progress,
    advance: Callable[[Chain], Chain],
    chains: Sequence[Chain],
    sweep_count: int,
) -> list[Chain]:
    if type(joblib.parallel.get_active_backend(prefer="threads")[0]) is not joblib.parallel.ThreadingBackend:
        return list(joblib.Parallel(n_jobs or -1)(map(joblib.delayed(advance), chains)))
    finished_chains: list[Chain] = []

    def advance_and_report(chain: Chain) -> Chain:
        progress(f"Drawing, {sweep_count} sweeps", len(finished_chains), len(chains))
        finished_chains.append(chain := advance(chain))
        progress(f"Drawing, {sweep_count} sweeps", len(finished_chains), len(chains))
        return chain

    return parallel_map(advance_and_report, chains, 1 if is_serial else thread_count(n_jobs))

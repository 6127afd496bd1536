"""The columns that an analysis reads, in each draw and under any shifts."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from unmiss.arrays import Array
from unmiss.errors import InputError
from unmiss.inference.draw_setup import DrawSetup
from unmiss.inference.imputations import DrawOptions, Imputations
from unmiss.inference.multiple import summarize_draws
from unmiss.inference.outcome_draws import OutcomeImputer
from unmiss.inference.outcomes import WEIGHT_KEY, FormulaCells
from unmiss.inference.regression.mmrm_draws import Strategy
from unmiss.inference.repeated_measures import RepeatedMeasures
from unmiss.inference.shifts import Shift, read_shifts
from unmiss.progress import Progress
from unmiss.table.cells import Cells
from unmiss.table.column import SkipReason
from unmiss.table.frames.dispatch import wrap_frame


class AnalysisDraws:
    """`draws` has the columns at `column_indices` under the options' `shifts`, and `observed` has them as given.

    The sampler runs only if it has a cell of these columns to draw. Rows with `weights` of 0 count as incomplete.
    With an `outcome_imputer`, the outcome is drawn by that if `imputes_outcome`, and otherwise keeps its gaps.
    """

    def __init__(
        self,
        setup: DrawSetup,
        column_indices: Sequence[int],
        options: DrawOptions,
        progress: Progress,
        weights: Array | None = None,
        outcome_imputer: OutcomeImputer | None = None,
    ) -> None:
        self.table = table = setup.state.table
        self.shifts, self.outcome_imputer = read_shifts(options.shift, table), outcome_imputer
        self._column_indices = column_indices
        self._weights = {} if weights is None else {WEIGHT_KEY: Cells.from_array(weights, weights == 0)}
        self.observed = {index: table.cells[index] for index in column_indices} | self._weights
        self._outcome_indices = outcome_imputer.column_indices if outcome_imputer else []
        self.uses_sampler = bool(table.missing_mask[:, list({*column_indices} - {*self._outcome_indices})].any())
        self._imputations = (
            Imputations.sample(setup, options, progress) if self.uses_sampler else Imputations.skip(setup, options)
        )
        self.summary, frames = summarize_draws(self._imputations)
        self._sampled_draws = list(map(self._read_frame, frames)) if self.uses_sampler else [self.observed] * options.m
        self.imputes_outcome = self._needs_outcome_draws(self.shifts)
        self.draws = self.get_draws(self.shifts)

    def get_draws(self, shifts: Sequence[Shift]) -> list[FormulaCells]:
        sampler_shifts, outcome_shifts = self._split_shifts(shifts)
        draws, imputations, imputer = self._sampled_draws, self._imputations, self.outcome_imputer
        if is_reshifted := self.uses_sampler and sampler_shifts != self._split_shifts(self.shifts)[0]:
            values = (imputations.get_values(index, sampler_shifts) for index in range(len(draws)))
            draws = list(map(self._read_frame, map(imputations.build_frame, values)))
        if imputer and self._needs_outcome_draws(shifts):
            return imputer.shift_outcomes(
                imputer.draw_outcomes(draws) if is_reshifted else self._outcome_draws, outcome_shifts
            )
        if imputer and self.uses_sampler:
            return [draw | {index: self.observed[index] for index in self._outcome_indices} for draw in draws]
        return draws

    @cached_property
    def _outcome_draws(self) -> list[FormulaCells]:
        return self.outcome_imputer.draw_outcomes(self._sampled_draws) if self.outcome_imputer else []

    def _needs_outcome_draws(self, shifts: Sequence[Shift]) -> bool:
        """Under MAR, an MMRM's fit to the observed outcomes is the limit of its pooled fit to its own draws."""
        imputer = self.outcome_imputer
        return imputer is not None and (imputer.strategy != "mar" or bool(self._split_shifts(shifts)[1]))

    def _split_shifts(self, shifts: Sequence[Shift]) -> tuple[list[Shift], list[Shift]]:
        outcome_shifts = [shift for shift in shifts if shift.position in self._outcome_indices]
        return [shift for shift in shifts if shift.position not in self._outcome_indices], outcome_shifts

    def _read_frame(self, completed: Any) -> FormulaCells:
        frame, columns = wrap_frame(completed), self.table.schema.columns
        cells = {index: frame.get_cells(index).mask_values(columns[index].na_values) for index in self._column_indices}
        return cells | self._weights


def create_outcome_imputer(
    setup: DrawSetup, measures: RepeatedMeasures, strategy: Strategy, seed: int
) -> OutcomeImputer | None:
    """Return None if an MMRM's outcome is complete, or if the user's options need the general sampler to draw it."""
    table, spec = setup.state.table, setup.spec
    assert spec.formula is not None
    imputer = OutcomeImputer(table, spec.formula, measures, strategy, seed)
    if not imputer.column_indices or not imputer.drawn_mask.any():
        return None
    for index in imputer.column_indices:
        column = table.schema.columns[index]
        obstacles = {
            "by": spec.by_indices,
            "predictors for it": index in spec.predictors,
            "bounds for it": column.has_user_bounds,
            "a detection limit in it": column.censoring or index in table.schema.soft_limit_indices,
            "only, which omits it": column.skip_reason is SkipReason.NOT_SELECTED,
            "an outcome of two levels": column.has_labels or len(column.allowed_values) == 2,
        }
        if obstacle := next((name for name, is_present in obstacles.items() if is_present), None):
            if strategy != "mar":
                raise InputError(
                    f"The strategy {strategy} draws {column.name!r} from the MMRM, and cannot be used with {obstacle}."
                )
            return None
    return imputer

"""Draw an MMRM's missing outcomes from that model itself, given predictors that are complete or already drawn."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from unmiss.arrays import Array
from unmiss.errors import InputError, listing
from unmiss.inference.fits import evaluate_offset
from unmiss.inference.formula import Formula
from unmiss.inference.levels import list_levels
from unmiss.inference.outcomes import RESPONSE_KEY, FormulaCells, evaluate_numeric, get_complete_mask
from unmiss.inference.regression.basis import orthogonalize
from unmiss.inference.regression.fit import FitError
from unmiss.inference.regression.mmrm_draws import MmrmPosterior, Strategy
from unmiss.inference.repeated_measures import RepeatedMeasures
from unmiss.inference.shifts import Shift
from unmiss.table.cells import Cells
from unmiss.table.conditions import compute_applicable_mask
from unmiss.table.table import Table
lazy from unmiss.inference.design import FormulaDesign


@dataclass(frozen=True)
class OutcomeImputer:
    """Draws the outcome as the formula writes it, so `log(y)` is drawn and shifted on the log scale."""

    table: Table
    formula: Formula
    measures: RepeatedMeasures
    strategy: Strategy
    seed: int

    @property
    def column_indices(self) -> list[int]:
        """The columns that only the outcome reads, whose other draws are not used."""
        predictor_indices = {
            *self.formula.term_indices,
            *(i for piece in self.formula.adjustments for i in piece.columns),
        }
        return [index for index in self.formula.outcome_indices if index not in predictor_indices]

    @property
    def drawn_mask(self) -> Array:
        table, indices = self.table, self.column_indices
        applicable_mask = np.all([compute_applicable_mask(table, index) for index in indices], axis=0)
        return np.asarray(table.missing_mask[:, indices].any(axis=1) & applicable_mask)

    def draw_outcomes(self, draws: Sequence[FormulaCells]) -> list[FormulaCells]:
        """Return `draws` with a `RESPONSE_KEY` in place of the `column_indices`.

        The normal deviates are centred across the draws. That leaves their variance between draws unchanged, and
        removes nearly all Monte Carlo error from the pooled estimate.
        """
        observed = {index: self.table.cells[index] for index in self.column_indices}
        responses = [evaluate_numeric(self.formula, self.formula.outcomes[0], draw | observed) for draw in draws]
        drawn_mask = self.drawn_mask
        draws = [
            {index: cells for index, cells in draw.items() if index not in observed}
            | {RESPONSE_KEY: Cells("number", response, np.isnan(response) & ~drawn_mask)}
            for draw, response in zip(draws, responses, strict=True)
        ]
        design, layout = FormulaDesign(self.formula, self.table, draws, self.formula.intercept), self.measures.layout
        parameter_count = len(design.names) + layout.visit_count * (layout.visit_count + self._count_arms())

        def draw_noise(draw_index: int) -> Array:
            size = parameter_count + layout.subject_count * layout.visit_count
            return np.random.default_rng([self.seed, 4, draw_index]).standard_normal(size)

        mean_noise, posterior = sum(map(draw_noise, range(len(draws)))) / len(draws), None
        is_fixed = not self.table.missing_mask[:, list({*self.formula.columns} - {*observed})].any()
        for draw_index, (draw, response) in enumerate(zip(draws, responses, strict=True)):
            row_mask, offset = get_complete_mask(draw), evaluate_offset(self.formula, draw)
            if posterior is None or not is_fixed:
                posterior = self._fit_posterior(design, draw, (response - offset)[row_mask])
            parameter_noise, cell_noise = np.split(draw_noise(draw_index) - mean_noise, [parameter_count])
            outcomes = posterior.draw_outcomes(
                self.strategy, parameter_noise, cell_noise.reshape(-1, layout.visit_count)
            )
            response[row_mask & drawn_mask] = (outcomes + offset[row_mask])[drawn_mask[row_mask]]
        return draws

    def shift_outcomes(self, draws: Sequence[FormulaCells], shifts: Sequence[Shift]) -> list[FormulaCells]:
        amounts = self.drawn_mask * sum(shift.amount * shift.rows(self.table, None) for shift in shifts)
        return [draw | {RESPONSE_KEY: Cells.from_array(draw[RESPONSE_KEY].values + amounts)} for draw in draws]

    def _count_arms(self) -> int:
        reference = self.measures.reference
        return len(list_levels(self.table, reference.column_index)) if reference else 0

    def _fit_posterior(self, design: FormulaDesign, draw: FormulaCells, y: Array) -> MmrmPosterior:
        row_mask, reference = get_complete_mask(draw), self.measures.reference
        layout = self.measures.layout.select_rows(row_mask)
        try:
            matrix = reference_matrix = design.build_finite_matrix(draw)
            if reference and self.strategy != "mar":  # Each arm has its own mean at each visit, whatever the formula.
                reference_draw = draw | {reference.column_index: reference.build_column(len(row_mask))}
                matrix = np.hstack([matrix, self._build_cell_indicators(draw)[row_mask]])
                reference_cells = self._build_cell_indicators(reference_draw)[row_mask]
                reference_matrix = np.hstack([design.build_matrix(reference_draw), reference_cells])
            if np.count_nonzero(~np.isnan(y)) <= matrix.shape[1]:
                raise FitError("it has more coefficients than observed values")
            _, transform, estimable_mask = orthogonalize(matrix[~np.isnan(y)])
            if len(collinear_indices := np.flatnonzero(~estimable_mask[: len(design.names)])):
                collinear_names = listing([design.names[index] for index in collinear_indices], 4)
                raise FitError(f"{collinear_names} is constant, or a sum of other terms, where it is observed")
            with warnings.catch_warnings(action="ignore"):
                return MmrmPosterior(y, matrix @ transform, reference_matrix @ transform, layout)
        except (FitError, ArithmeticError, np.linalg.LinAlgError) as error:
            raise InputError(f"The MMRM of the observed outcome failed: {error}.") from None

    def _build_cell_indicators(self, draw: FormulaCells) -> Array:
        """Return an indicator of each pair of an arm and a visit."""
        reference, layout = self.measures.reference, self.measures.layout
        assert reference is not None
        arm_cells, visit_indicators = draw[reference.column_index], np.eye(layout.visit_count)[layout.visit_codes]
        arms = list_levels(self.table, reference.column_index)
        return np.hstack([arm.match_rows(arm_cells)[:, None] * visit_indicators for arm in arms])

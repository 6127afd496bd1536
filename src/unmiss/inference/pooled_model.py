"""Draw, fit and pool: the computation behind `Analysis`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from unmiss.errors import InputError
from unmiss.inference.absent_visits import AddedVisits
from unmiss.inference.analysis_draws import AnalysisDraws, create_outcome_imputer
from unmiss.inference.analysis_input import AnalysisInput
from unmiss.inference.draw_setup import set_up_draws
from unmiss.inference.families import FAMILIES
from unmiss.inference.fits import Regressor
from unmiss.inference.imputations import DrawOptions
from unmiss.inference.levels import find_control_level
from unmiss.inference.marginal_means import MAX_LEVEL_COUNT, MarginalEstimator
from unmiss.inference.outcomes import FormulaCells
from unmiss.inference.pooling import rubin, wald_test
from unmiss.inference.regression.fit import Fit, FitError
from unmiss.inference.shifts import Shift
from unmiss.progress import Progress, silent
from unmiss.table.table import Table

type TableColumns = dict[str, Any]


@dataclass(frozen=True)
class PooledModel:
    """`fits` has the fit of each of `draws`, which are those of `source` under some shifts."""

    analysis_input: AnalysisInput
    source: AnalysisDraws
    regressor: Regressor
    draws: Sequence[FormulaCells]
    fits: Sequence[Fit]

    @classmethod
    def fit(cls, analysis_input: AnalysisInput, options: DrawOptions, progress: Progress) -> PooledModel:
        (draw_input, sample), formula = analysis_input.resolve_model(), analysis_input.formula
        setup, measures = set_up_draws(draw_input, options.plan, options.seed), analysis_input.measures
        strategy = analysis_input.options.get_strategy()
        imputer = create_outcome_imputer(setup, measures, strategy, options.seed) if measures else None
        column_indices = [*formula.columns, *formula.group_indices]
        source = AnalysisDraws(setup, column_indices, options, progress, sample.weights if sample else None, imputer)
        regressor = Regressor(formula, str(draw_input.family), source.table, source.draws, sample, measures)
        return cls(analysis_input, source, regressor, source.draws, regressor.fit_draws(source.draws, progress))

    def refit(self, shifts: Sequence[Shift]) -> PooledModel:
        draws = self.source.get_draws(shifts)
        fits = self.regressor.fit_draws(draws, silent)
        return PooledModel(self.analysis_input, self.source, self.regressor, draws, fits)

    @property
    def table(self) -> Table:
        return self.source.table

    @property
    def level(self) -> float:
        return self.analysis_input.options.level

    @property
    def is_pooled(self) -> bool:
        """Whether the model reads any drawn value."""
        return self.source.uses_sampler or self.source.imputes_outcome

    @property
    def skips_missing_outcomes(self) -> bool:
        """Whether the model is an MMRM that is fitted to the observed outcomes alone."""
        return self.source.outcome_imputer is not None and not self.source.imputes_outcome

    @property
    def added_visits(self) -> AddedVisits | None:
        return None if self.skips_missing_outcomes else self.analysis_input.draw_input.added_visits

    @cached_property
    def marginals(self) -> MarginalEstimator:
        return MarginalEstimator(self.regressor, self.table, self.draws, self.fits, self.level)

    @cached_property
    def coefficients(self) -> TableColumns:
        return self._pool_fits(self.fits)

    @cached_property
    def complete_fit(self) -> Fit | FitError:
        if not self.is_pooled:
            return self.fits[0]
        try:
            return self.regressor.fit(self.source.observed, allows_collinear=True)
        except FitError as failure:
            return failure

    @cached_property
    def tables(self) -> dict[str, TableColumns | None]:
        """The columns of each table that `Analysis` has as an attribute."""
        ratios = complete_cases = None
        if FAMILIES[self.regressor.family].ratio_name:
            with np.errstate(over="ignore"):  # A predictor in tiny units has an infinite ratio per unit.
                ratios = self.coefficients | {x: np.exp(self.coefficients[x]) for x in ("estimate", "lower", "upper")}
        if isinstance(self.complete_fit, Fit):
            complete_cases = self._pool_fits([self.complete_fit] * 2)
            del complete_cases["fmi"], complete_cases["mc_error"]
        return {
            "table": self.coefficients,
            "ratios": ratios,
            "complete_cases": complete_cases,
            "tests": self._test_terms(),
            "variances": self._average_variances(),
        }

    @property
    def theta(self) -> float | None:
        """The reciprocal of the draws' mean overdispersion, which stays finite if some of them have none."""
        overdispersions = [1 / fit.theta for fit in self.fits if fit.theta]
        return float(1 / np.mean(overdispersions)) if overdispersions else None

    @cached_property
    def visit_index(self) -> int | None:
        """The predictor that is the scheduled visit, if there is one."""
        measures, panel_spec = self.regressor.measures, self.table.schema.panel_spec
        indices = panel_spec.time_indices if panel_spec and panel_spec.group_indices else []
        indices = [measures.visits[0].column_index] if measures else indices
        return next((index for index in indices if self._is_reportable(index)), None)

    @cached_property
    def arm_index(self) -> int | None:
        """The reference's column, or else the factor that seems most like a treatment.

        That is one with a level such as placebo, then one that interacts with the visit, and then the first.
        """
        formula, measures = self.regressor.formula, self.regressor.measures
        if measures and measures.reference and self._is_reportable(measures.reference.column_index):
            return measures.reference.column_index
        columns = self.table.schema.columns
        term_columns = [{index for factor in term for index in factor.columns} for term in formula.terms]
        return min(
            (
                index
                for index in formula.term_indices
                if index != self.visit_index
                and self._is_reportable(index)
                and (columns[index].has_labels or len(columns[index].allowed_values) == 2)
            ),
            key=lambda index: (
                find_control_level(self.marginals.list_levels(index)) is None,
                not any({index, self.visit_index} <= indices for indices in term_columns),
            ),
            default=None,
        )

    def get_arm_and_visit_names(self) -> list[Any]:
        return [None if index is None else self.table.names[index] for index in (self.arm_index, self.visit_index)]

    def _is_reportable(self, index: int) -> bool:
        formula = self.regressor.formula
        if index not in formula.term_indices or index in formula.private_columns:
            return False
        return len(np.unique(self.table.cells[index].observed_values)) <= MAX_LEVEL_COUNT

    def _pool_fits(self, fits: Sequence[Fit]) -> TableColumns:
        estimates, variances = np.array([(fit.estimates, fit.covariance.diagonal()) for fit in fits]).transpose(1, 0, 2)
        complete_df = np.min([fit.df for fit in fits], axis=0)
        return {"term": self.regressor.names, **rubin(estimates, variances, complete_df, self.level, keeps_df=True)}

    def _test_terms(self) -> TableColumns:
        estimates = np.array([fit.estimates for fit in self.fits])
        tests: TableColumns = {name: [] for name in ("term", "statistic", "df1", "df2", "p_value")}
        for term, indices in self.regressor.terms.items():
            covariances = np.array([fit.covariance[np.ix_(indices, indices)] for fit in self.fits])
            try:
                test = wald_test(
                    estimates[:, indices], covariances, self.fits[0].compute_joint_df(indices), keeps_df=True
                )
            except InputError:  # The term has more coefficients than the design has degrees of freedom.
                test = {"df1": len(indices)}
            for name, values in tests.items():
                values.append(term if name == "term" else test.get(name, np.nan))
        return tests

    def _average_variances(self) -> TableColumns | None:
        variances = {key: np.mean([fit.variances[key] for fit in self.fits]) for key in self.fits[0].variances}
        if measures := self.regressor.measures:
            covariance = np.mean(
                [fit.visit_covariance for fit in self.fits if fit.visit_covariance is not None], axis=0
            )
            name = self.table.names[measures.visits[0].column_index]
            variances = {("Residual", f"{name} = {x}"): covariance[k, k] for k, x in enumerate(measures.visits)}
        if not variances:
            return None
        groups, terms = map(list, zip(*variances, strict=True))
        return {"group": groups, "term": terms, "variance": np.array(list(variances.values()))}

"""Fit a formula to completed tables."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from itertools import pairwise

import numpy as np
from scipy.linalg import block_diag

from unmiss.arrays import Array
from unmiss.errors import InputError, listing
from unmiss.inference.families import CATEGORICAL_FAMILIES, FAMILIES
from unmiss.inference.formula import Formula
from unmiss.inference.formula_limits import MAX_COEFFICIENT_COUNT
from unmiss.inference.outcomes import (
    RESPONSE_KEY,
    FormulaCells,
    encode_binary_outcome,
    evaluate_entry_times,
    evaluate_factor,
    evaluate_numeric,
    evaluate_survival_outcome,
    format_level,
    get_complete_mask,
    list_outcome_levels,
)
from unmiss.inference.regression.basis import orthogonalize
from unmiss.inference.regression.cox import SurvivalData
from unmiss.inference.regression.estimation import ModelData, apply_sample_design, fit_likelihood, fit_linear
from unmiss.inference.regression.fit import Fit, FitError
from unmiss.inference.regression.groups import RandomLevel
from unmiss.inference.regression.likelihood import SeparationError
from unmiss.inference.regression.mixed_linear import compute_degrees_of_freedom, fit_mixed_model
from unmiss.inference.regression.mixed_logistic import fit_mixed_logistic
from unmiss.inference.regression.mmrm import VisitLayout, fit_mmrm
from unmiss.inference.regression.sandwich import SampleDesign
from unmiss.inference.repeated_measures import RepeatedMeasures
from unmiss.progress import Progress
from unmiss.table.cells import Cells
from unmiss.table.panel_spec import encode_groups
from unmiss.table.table import Table
lazy from unmiss.inference.design import FormulaDesign

_MIN_DIVERGENT_FRACTION = 1e-3  # of the largest change in a standardized coefficient


def require_statsmodels() -> None:
    if not find_spec("statsmodels"):
        raise InputError('Fitting a model needs statsmodels. Install it with: pip install "unmiss[stats]"')


class Regressor:
    """Fits `formula` to any of `draws`. `names` has the coefficient names, and `terms` each term's indices in it.

    A multinomial model repeats the design's coefficients for each of the `outcome_levels` after the first. An ordinal
    model has its thresholds last.
    """

    def __init__(
        self,
        formula: Formula,
        family: str,
        table: Table,
        draws: Sequence[FormulaCells],
        sample: SampleDesign | None = None,
        measures: RepeatedMeasures | None = None,
    ) -> None:
        self.formula, self.family, self.sample, self.measures = formula, family, sample, measures
        # Factors are coded against an intercept, which a baseline hazard or the thresholds then absorb.
        self.first_index = int(family in ("cox", "ordinal"))
        if not formula.terms and (family == "cox" or not formula.intercept):
            raise InputError("The formula has no term to estimate.")
        self.design = FormulaDesign(formula, table, draws, formula.intercept or bool(self.first_index))
        self._random_designs = [
            FormulaDesign(replace(formula, terms=term.slopes), table, draws, True) for term in formula.random_terms
        ]
        self.outcome_levels = list_outcome_levels(formula, table)[0] if family in CATEGORICAL_FAMILIES else []
        labels, design_names = list(map(format_level, self.outcome_levels)), self.design.names[self.first_index :]
        prefixes = [f"{label}:" for label in labels[1:]] if family == "multinomial" else [""]
        self.names = [prefix + name for prefix in prefixes for name in design_names]
        self.names += map("|".join, pairwise(labels if family == "ordinal" else ()))
        block_starts = len(design_names) * np.arange(len(prefixes)) - self.first_index
        self.terms = {
            formula.format_term(term): np.add.outer(block_starts, indices).ravel()
            for term, indices in self.design.term_indices.items()
        }
        if len(self.names) > min(MAX_COEFFICIENT_COUNT, table.frame.n_rows - 2):
            raise InputError(
                f"The model has {len(self.names):,} coefficients, too many for {table.frame.n_rows:,} rows or to fit."
            )

    def fit_draws(self, draws: Sequence[FormulaCells], progress: Progress) -> list[Fit]:
        """Fit every draw, or raise InputError. If one draw needs Firth's penalty, all get it."""
        fits: list[Fit] = []
        failures: list[FitError] = []
        separating_names: tuple[str, ...] = ()
        for index, draw in enumerate(draws):
            try:
                is_repeat = fits and draw is draws[index - 1]
                fits.append(fits[-1] if is_repeat else self.fit(draw, separating_names=separating_names))
                if fits[-1].separating_names and not separating_names:
                    separating_names = fits[-1].separating_names
                    fits[:-1] = [self.fit(draw, separating_names=separating_names) for draw in draws[: len(fits) - 1]]
            except FitError as failure:
                failures.append(failure)
            if len(fits) > 1:  # They are large, and those of the first draw give the degrees of freedom.
                fits[-1] = replace(fits[-1], covariance_gradients=None)
            progress("Fitting", index + 1, len(draws))
        if failures:
            raise InputError(
                f"The model failed in {len(failures)} of the {len(draws)} draws, so nothing was pooled: {failures[0]}. "
                "Simplify the formula, or merge rare levels."
            )
        if len({fit.n_rows for fit in fits}) > 1:
            raise InputError("The draws leave gaps in different rows, because a where condition reads a drawn column.")
        return fits

    def fit(
        self, columns: FormulaCells, *, allows_collinear: bool = False, separating_names: tuple[str, ...] = ()
    ) -> Fit:
        """Fit the complete rows of `columns`. If `allows_collinear`, a collinear column gets NaN and is no error.

        Firth's penalty applies under separation, or if there are `separating_names` from another draw.
        """
        if get_complete_mask(columns).sum() < 3:
            raise FitError("fewer than 3 rows are complete")
        design = self.design.build_finite_matrix(columns)
        if len(design) <= design.shape[1]:
            raise FitError("it has more coefficients than rows")
        basis, design_transform, design_mask = orthogonalize(design)
        transform, estimable_mask, scales = self._expand_transform(design_transform, design_mask, design.std(axis=0))
        if not (estimable_mask.all() or (allows_collinear and estimable_mask.any())):
            collinear_names = listing(np.array(self.names)[~estimable_mask].tolist(), 4)
            raise FitError(f"{collinear_names} is constant, or a sum of other terms")
        data = self._read_data(columns, basis[:, self.first_index :])
        try:
            with warnings.catch_warnings(action="ignore"):
                if self.formula.random_terms:
                    fit = self._fit_random_terms(data, design, design_mask, columns)
                elif self.measures:
                    fit = _fit_repeated_measures(data, self.measures.layout.select_rows(get_complete_mask(columns)))
                elif self.family == "linear":
                    fit = fit_linear(data)
                else:
                    fit = fit_likelihood(self.family, data, is_penalized=bool(separating_names))
        except SeparationError as error:
            changes = np.abs(transform @ error.direction) * scales
            names = tuple(np.array(self.names)[changes >= _MIN_DIVERGENT_FRACTION * changes.max()].tolist())
            if not self.formula.random_terms:
                return self.fit(columns, allows_collinear=allows_collinear, separating_names=names)
            raise FitError(
                f"{listing(names, 4)} predicts the outcome perfectly in some rows, so it has no finite estimate"
            ) from None
        except np.linalg.LinAlgError:
            raise FitError("its information matrix is singular") from None
        except (ValueError, ArithmeticError) as error:
            raise FitError(str(error).rstrip(".")) from None
        if not (np.isfinite([fit.estimates, *fit.covariance]).all() and (fit.covariance.diagonal() > 0).all()):
            raise FitError("it gave no finite standard errors")
        return replace(fit.transform_coefficients(transform, estimable_mask), separating_names=separating_names)

    def _expand_transform(self, transform: Array, estimable_mask: Array, scales: Array) -> tuple[Array, Array, Array]:
        """Convert arguments that have a row for each design column to a row for each of `names`."""
        first, extra_count = self.first_index, len(self.outcome_levels) - 1
        if self.family == "multinomial":
            transform = block_diag(*[transform] * extra_count)
            return transform, np.tile(estimable_mask, extra_count), np.tile(scales, extra_count)
        if self.family == "ordinal":  # The basis is centred, which shifts the thresholds.
            shifts = np.tile(-transform[0, 1:], (extra_count, 1))
            slopes = np.pad(transform[1:, 1:], ((0, 0), (0, extra_count)))
            mask = np.append(estimable_mask[1:], np.ones(extra_count, bool))
            transform = np.vstack([slopes, np.hstack([shifts, np.eye(extra_count)])])
            return transform, mask, np.pad(scales[1:], (0, extra_count))
        return transform[first:, first:], estimable_mask[first:], scales[first:]

    def _read_data(self, columns: FormulaCells, basis: Array) -> ModelData:
        formula, row_mask = self.formula, get_complete_mask(columns)
        sample, offset = self.sample and self.sample.select_rows(row_mask), evaluate_offset(formula, columns)[row_mask]
        if self.family != "cox":
            return ModelData(self._evaluate_outcome(columns, row_mask), basis, offset, sample)
        exit_times, events = (values[row_mask] for values in evaluate_survival_outcome(formula, columns))
        strata = [Cells.from_array(evaluate_factor(formula, piece, columns)[0][row_mask]) for piece in formula.strata]
        entry_times = evaluate_entry_times(formula, columns)[row_mask]
        survival = SurvivalData(entry_times, exit_times, events > 0, encode_groups(strata, len(events)))
        return ModelData(events, basis, offset, sample, survival)

    def _evaluate_outcome(self, columns: FormulaCells, row_mask: Array) -> Array:
        formula, outcome = self.formula, self.formula.outcomes[0]
        if RESPONSE_KEY in columns:
            return np.asarray(columns[RESPONSE_KEY].values[row_mask])
        if self.outcome_levels:
            values = evaluate_factor(formula, outcome, columns)[0][row_mask]
            indicators = np.array([values == level for level in self.outcome_levels])
            if not (indicators.any(axis=0).all() and indicators.any(axis=1).all()):
                raise FitError("its rows do not have the same outcome levels as the table")
            return np.asarray(indicators.argmax(axis=0))
        binary = encode_binary_outcome(formula, outcome, columns)
        if binary and (FAMILIES[self.family].link == "logit" or isinstance(binary[1], str)):
            return np.asarray(binary[0][row_mask])
        return np.asarray(evaluate_numeric(formula, outcome, columns)[row_mask])

    def _fit_random_terms(self, data: ModelData, design: Array, estimable_mask: Array, columns: FormulaCells) -> Fit:
        formula, row_mask = self.formula, get_complete_mask(columns)
        levels, transforms, slope_masks = [], [], []
        for term, random_design in zip(formula.random_terms, self._random_designs, strict=True):
            codes = encode_groups([columns[index] for index in term.group_indices], len(row_mask))[row_mask]
            random_basis, transform, _ = orthogonalize(random_design.build_finite_matrix(columns))
            levels.append(RandomLevel(np.unique(codes, return_inverse=True)[1], random_basis))
            transforms.append(transform)
            slope_mask = np.zeros(len(estimable_mask), bool)
            for fixed_term, indices in self.design.term_indices.items():
                slope_mask[indices] = any(factor in fixed_term for (factor,) in term.slopes)
            slope_masks.append(slope_mask[estimable_mask])
        if self.family == "mixed":
            fit = fit_mixed_model(data.y - data.offset, data.basis, levels)
            df = compute_degrees_of_freedom(design[:, estimable_mask], levels, slope_masks)
        else:
            start = fit_likelihood("logistic", data, is_penalized=False)
            fit, df = fit_mixed_logistic(data.y, data.basis, data.offset, levels, start.estimates), start.df
        variances = {}
        for index, (term, transform) in enumerate(zip(formula.random_terms, transforms, strict=True)):
            diagonal = (transform @ fit.random_covariances[index] @ transform.T).diagonal()
            for name, variance in zip(self._random_designs[index].names, diagonal, strict=True):
                variances[formula.format_group(term), name] = variance
        if fit.residual_variance is not None:
            variances["Residual", ""] = fit.residual_variance
        return Fit(fit.estimates, fit.covariance, df, len(data.y), variances=variances)


def evaluate_offset(formula: Formula, columns: FormulaCells) -> Array:
    if formula.offset is None:
        return np.zeros(len(get_complete_mask(columns)))
    return evaluate_numeric(formula, formula.offset, columns)


def _fit_repeated_measures(data: ModelData, layout: VisitLayout) -> Fit:
    result = fit_mmrm(data.y - data.offset, data.basis, layout)
    if data.sample:
        scores = result.weighted_residuals[layout.subject_codes, layout.visit_codes, None] * data.basis
        fit = apply_sample_design(result.estimates, result.covariance, scores, data.sample)
    else:
        df, gradients = np.full(len(result.estimates), np.nan), result.compute_covariance_gradients()
        fit = Fit(result.estimates, result.covariance, df, len(data.y), covariance_gradients=gradients)
    return replace(fit, visit_covariance=result.visit_covariance)

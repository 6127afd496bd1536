"""Put together one regression: its terms and scale, their shrinkage, and the model of its variance."""

from dataclasses import dataclass, replace

import numpy as np

from unmiss.arrays import Array
from unmiss.models.draws.gibbs import invert_transform, rescaled
from unmiss.models.draws.linalg import invert_cholesky
from unmiss.models.draws.normal_posterior import TRANSFORM_COST
from unmiss.models.draws.selection import MAX_TERM_COUNT, Candidates, Regression, TermSearch, compute_residuals
from unmiss.models.draws.shrinkage import Shrinkage, estimate_penalties
from unmiss.models.draws.variables import UNTRANSFORMED, Transform, Variable
from unmiss.models.draws.variance_selection import select_variance_terms

_ROWS_PER_UNPENALIZED_TERM = 6
_MAX_PENALTY_RESPONSE_COUNT = 8
_MAX_LINEAR_ERROR_RATIO = 0.9  # to the raw squared error of a transformed model, for the linear one to replace it
_MIN_RESIDUAL_FRACTION = 0.05  # one minus the leverage of a row
_SMEARING_NODE_COUNT = 20  # quantiles of the residuals, over which a transformed prediction is averaged


@dataclass(frozen=True)
class RegressionSelector:
    """Selects on the completed `rows`. No term enters that the `observed_rows` cannot support in the `missing_rows`."""

    search: TermSearch
    candidates: Candidates
    rows: Array
    observed_rows: Array
    missing_rows: Array

    @property
    def _variable(self) -> Variable:
        return self.search.basis.variables[self.candidates.j]

    def select(self) -> Regression:
        search, variable, j = self.search, self._variable, self.candidates.j
        regression, linear_count = self._select_terms(self.candidates, variable, self.rows)
        selected_terms, normal_variable, normal_rows = [], variable, self.rows
        if variable.is_two_part:  # Both parts get the terms of either.
            selected_terms = list(regression.terms)
            normal_variable, normal_rows = variable.get_amount(), self.rows[search.get_bins(j, self.rows) > 0]
            regression, _ = self._select_terms(self.candidates, normal_variable, normal_rows)
        is_normal = not (normal_variable.bins or normal_variable.counted)
        if is_normal and self.candidates.needs_raw_mean and regression.transforms[0] != UNTRANSFORMED:
            regression = self._compare_with_linear(regression, normal_variable, normal_rows)
        selected_terms = list(dict.fromkeys([*selected_terms, *regression.terms]))
        terms = search.drop_unsupported_terms(selected_terms, linear_count, self.observed_rows, self.missing_rows)
        is_ordinal = variable.bins > 2 and not variable.nominal and search.is_ordinal(j, terms, self.rows)

        exempt_terms = set(search.list_exempt_terms(self.candidates))
        exempt_count = sum(term in exempt_terms for term in terms)
        terms.sort(key=lambda term: term not in exempt_terms)
        if variable.bins <= 2 or is_ordinal:  # The predictors for which there was no room are shrunk, and not dropped.
            max_count = min(MAX_TERM_COUNT, len(variable.observed))
            linear_terms = search.list_linear_terms(self.candidates, max_count, self.observed_rows)
            terms += [term for term in linear_terms if term not in selected_terms]
        regression = replace(regression, terms=terms, ordinal=is_ordinal)
        regression = replace(regression, shrinkage=self._estimate_shrinkage(regression, exempt_count))
        if is_normal and self.candidates.tests_variance:
            return self._add_variance_model(regression, np.intersect1d(normal_rows, self.observed_rows))
        return regression

    def _select_terms(self, candidates: Candidates, variable: Variable, rows: Array) -> tuple[Regression, int]:
        """Also return how many of the terms were not searched for."""
        regression, _, linear_count = self.search.select_terms(candidates, variable, rows, True, self.observed_rows)
        return regression, linear_count

    def _compare_with_linear(self, transformed: Regression, variable: Variable, rows: Array) -> Regression:
        """A logarithm that fits the many small values can be far off for the few large ones, which decide a slope."""
        linear, _ = self._select_terms(replace(self.candidates, transforms=[UNTRANSFORMED]), variable, rows)
        rows = np.intersect1d(rows, self.observed_rows)
        if not len(rows):
            return transformed
        error, linear_error = (self._compute_raw_error(regression, rows) for regression in (transformed, linear))
        return linear if linear_error < _MAX_LINEAR_ERROR_RATIO * error else transformed

    def _compute_raw_error(self, regression: Regression, rows: Array) -> float:
        """Return the leave-one-out squared error of the regression's mean, on the column's own scale."""
        values, transforms = self.search.x[rows, self.candidates.j], np.array(regression.transforms[:1])
        design, responses = self.search.design(regression.terms, rows).astype(float), rescaled(values, transforms)[0][0]
        basis = design @ invert_cholesky(design.T @ design + 1e-3 * np.eye(design.shape[1])).T
        residuals = responses - basis @ (responses @ basis)
        predictions = responses - residuals / np.maximum(1 - np.sum(basis**2, axis=1), _MIN_RESIDUAL_FRACTION)
        errors = np.quantile(residuals, (np.arange(_SMEARING_NODE_COUNT) + 0.5) / _SMEARING_NODE_COUNT)
        draws = invert_transform(np.ravel(predictions[:, None] + errors - errors.mean()), transforms[0])
        return float(np.sum((values - np.maximum(draws, values.min()).reshape(len(rows), -1).mean(axis=1)) ** 2))

    def _estimate_shrinkage(self, regression: Regression, exempt_count: int) -> Shrinkage:
        """Without a formula any term may be analysed, so terms are shrunk only if there are too many for the rows."""
        search, variable, j, term_count = self.search, self._variable, self.candidates.j, len(regression.terms)
        is_crowded = _ROWS_PER_UNPENALIZED_TERM * term_count > len(variable.observed) * self.candidates.completeness
        if exempt_count == term_count or not (is_crowded or (search.has_formula and search.searches)):
            return Shrinkage(exempt_count)
        # Linear regressions of these responses stand for a regression of any family.
        if variable.nominal:
            levels = np.arange(min(variable.bins - 1, _MAX_PENALTY_RESPONSE_COUNT))
            responses = 1.0 * (search.get_bins(j, self.rows)[:, None] == levels)
        else:
            transform = variable.logarithm if variable.counted or variable.is_two_part else regression.transforms[0]
            responses = rescaled(search.x[self.rows, j], np.array([transform]))[0].T
        design = search.design(regression.terms, self.rows)
        return Shrinkage(exempt_count, estimate_penalties(design, responses, exempt_count))

    def _add_variance_model(self, regression: Regression, rows: Array) -> Regression:
        """Return `regression` with the terms that explain its variance in `rows`, on the scale that then fits best."""
        basis, shrinkage = self.search.basis, regression.shrinkage
        if len(rows) < _ROWS_PER_UNPENALIZED_TERM * shrinkage.exempt_count:
            return regression
        transforms = list(dict.fromkeys([regression.transforms[0], *(self.candidates.transforms or [UNTRANSFORMED])]))
        design = self.search.design(regression.terms, rows)
        responses, log_jacobians = rescaled(self.search.x[rows, self.candidates.j], np.array(transforms))
        all_residuals = compute_residuals(design, responses, shrinkage.penalties)
        is_main = np.array([term[0] != basis.one == term[1] for term in regression.terms])
        is_main &= [not basis.variables[basis.owners[term[0]]].is_latent for term in regression.terms]
        is_exempt = np.arange(len(is_main)) < shrinkage.exempt_count
        options: list[tuple[float, Transform, list[int]]] = []
        for transform, residuals, log_jacobian in zip(transforms, all_residuals, log_jacobians, strict=True):
            indices, gain = select_variance_terms(design, residuals, is_main, is_exempt)
            log_likelihood = log_jacobian - len(rows) / 2 * np.log(np.sum(residuals**2) + 1e-9) + gain
            if indices or not options:
                options.append((log_likelihood - TRANSFORM_COST * (transform != UNTRANSFORMED), transform, indices))
        _, transform, indices = max(options)
        return replace(regression, transforms=[transform], variance_indices=indices) if indices else regression

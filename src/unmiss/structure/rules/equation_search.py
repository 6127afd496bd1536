"""Detect the sums and products that a table's rows satisfy, up to the rounding of their columns.

A correlation matrix with mean imputation identifies the columns that the others nearly explain. For each of those,
forward selection adds terms, on the rows in which all are observed, until only rounding error remains. Products are
sums of logarithms.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from unmiss.arrays import Array
from unmiss.structure.rules.domain import Domain
from unmiss.structure.rules.equation_verification import EquationVerifier
from unmiss.structure.rules.equations import Equation
from unmiss.structure.rules.forward_selection import FeatureMatrix, find_correlated_pairs
from unmiss.structure.rules.product_search import find_nonpositive_products
from unmiss.structure.rules.share_search import find_share_equations

_SELECTION_ROWS = 400
_MAX_COLUMNS = 1_000
_MAX_EQUATIONS = 100
_MIN_NONZERO_FRACTION = 0.5  # of a column's observed values, for it to be a factor
_MIN_POSITIVE_FRACTION = 0.1  # likewise; low, because a percentage change is a product with many negative values
_MIN_LINEAR_PAIR_R_SQUARED = 0.99999
_MIN_LOG_PAIR_R_SQUARED = 0.995
_MAX_LONGER_CANDIDATES = 3  # equations tried after an inexact one
_RANK_TOLERANCE = 1e-4  # singular value, with each equation's largest coefficient scaled to 1
# The search stops after this many targets without an equation, plus a budget that shrinks in wide tables.
_BASE_FAILURE_COUNT = 2
_FAILURE_BUDGET = 16  # targets
_FULL_BUDGET_COLUMNS = 100


def find_equations(sample: Array, column_indices: Array, precisions: Array, domain: Domain) -> list[Equation]:
    """Return independent equations among `column_indices`, the exact ones first so that they are applied first."""
    column_indices = column_indices[:_MAX_COLUMNS]
    if len(column_indices) < 2:
        return []
    linear_features, log_features = _build_feature_matrices(sample, column_indices, domain)
    verifier = EquationVerifier(sample, precisions, domain)
    search = _EquationSearch(verifier)

    for pair in find_correlated_pairs(linear_features, linear_features, _MIN_LINEAR_PAIR_R_SQUARED):
        search.add_pair(pair, np.array([False, False]))
    collinear_pairs = [equation.column_indices for equation in search.equations]
    for equation in find_share_equations(sample, column_indices, precisions, domain):
        search.add_equation(equation)
    search.add_by_forward_selection(linear_features)
    # Forward selection would also find a signed square, but only for the positive values of its factor.
    products = list(find_nonpositive_products(sample, column_indices, precisions, domain))
    for equation in products:
        if equation.has_signed_square:
            search.add_equation(equation)
    search.add_by_forward_selection(log_features)
    for equation in products:
        search.add_equation(equation)
    for pair in find_correlated_pairs(linear_features, log_features, _MIN_LOG_PAIR_R_SQUARED):
        search.add_pair(pair, np.array([False, True]))

    equations = [_extend_to_exact_sum(equation, collinear_pairs, verifier) for equation in search.equations]
    return sorted(equations, key=lambda equation: not verifier.is_exact(equation))


@dataclass
class _EquationSearch:
    """Accumulates verified `equations`, none of which is implied by those before it."""

    verifier: EquationVerifier
    equations: list[Equation] = field(default_factory=list)

    def add_pair(self, column_indices: Array, log_mask: Array) -> None:
        self.add_equation(self.verifier.fit_and_verify(column_indices, log_mask))

    def add_equation(self, equation: Equation | None) -> None:
        if equation is not None and self._is_independent(equation):
            self.equations.append(equation)

    def add_by_forward_selection(self, features: FeatureMatrix) -> None:
        feature_count = len(features.column_indices)
        # A rescaled copy of a total would otherwise be its only term, and hide the total's parts.
        copy_indices = [e.column_indices[0] for e in self.equations if e.is_linear and len(e.column_indices) == 2]
        solved_mask = np.isin(features.column_indices, copy_indices) & (not features.is_log)
        failure_count = 0
        for target_index in features.find_collinear_features():
            max_failures = _FAILURE_BUDGET * min(1, _FULL_BUDGET_COLUMNS / feature_count) + _BASE_FAILURE_COUNT
            if failure_count >= max_failures or len(self.equations) >= _MAX_EQUATIONS:
                break
            equation = self._find_best_equation(features, target_index, np.zeros(feature_count, bool))
            if equation is None:
                failure_count += 1
                continue
            if not self._is_independent(equation):
                # The shortest equation is preferred, but this one is redundant. Retry without the earlier targets.
                if not solved_mask.any():
                    continue
                equation = self._find_best_equation(features, target_index, solved_mask)
                if equation is None or not self._is_independent(equation):
                    continue
            self.equations.append(equation)
            solved_mask[target_index] = True

    def _find_best_equation(self, features: FeatureMatrix, target_index: int, excluded_mask: Array) -> Equation | None:
        """Return the shortest equation, unless its apparent rounding error is a small term, such as a quarter-year."""
        candidates = self._generate_equations(features, target_index, excluded_mask)
        shortest = next(candidates, None)
        if shortest is None or not shortest.is_linear or self.verifier.is_exact(shortest):
            return shortest
        for candidate in islice(candidates, _MAX_LONGER_CANDIDATES):
            if self.verifier.is_exact(candidate):
                return candidate
        return shortest

    def _generate_equations(
        self, features: FeatureMatrix, target_index: int, excluded_mask: Array
    ) -> Iterator[Equation]:
        for column_indices in features.select_terms(target_index, excluded_mask, self.verifier.precisions):
            equation = self.verifier.fit_and_verify(column_indices, np.full(len(column_indices), features.is_log))
            if equation is not None:
                yield equation

    def _is_independent(self, candidate: Equation) -> bool:
        """Return whether `candidate` adds a constraint that `self.equations` do not imply."""
        # An exact equation may contain inexact ones: a total has both a net amount and its rounded tax as terms.
        candidate_indices = set(candidate.column_indices)
        contained = [equation for equation in self.equations if set(equation.column_indices) <= candidate_indices]
        if contained and (not self.verifier.is_exact(candidate) or any(map(self.verifier.is_exact, contained))):
            return False

        system = [equation for equation in (*self.equations, candidate) if equation.is_linear == candidate.is_linear]
        coefficient_matrix = np.zeros((len(system), self.verifier.sample.shape[1]))
        for row, equation in zip(coefficient_matrix, system, strict=True):
            row[equation.column_indices] = equation.coefficients / np.abs(equation.coefficients).max()
        used_mask = coefficient_matrix.any(axis=0)
        return bool(np.linalg.matrix_rank(coefficient_matrix[:, used_mask], _RANK_TOLERANCE) == len(system))


def _build_feature_matrices(
    sample: Array, column_indices: Array, domain: Domain
) -> tuple[FeatureMatrix, FeatureMatrix]:
    """Return the features for sums and those for products, from the most complete rows of `sample`."""
    missing_counts = np.isnan(sample[:, column_indices]).sum(axis=1)
    row_indices = np.argsort(missing_counts, kind="stable")[:_SELECTION_ROWS]
    values = sample[np.ix_(row_indices, column_indices)]

    kinds = np.array([domain.columns[index].kind for index in column_indices])
    observed_counts = (~np.isnan(values)).sum(axis=0)
    factor_mask = (
        ((np.abs(values) > 0).sum(axis=0) > _MIN_NONZERO_FRACTION * observed_counts)
        & ((values > 0).sum(axis=0) > _MIN_POSITIVE_FRACTION * observed_counts)
        & (kinds != "date")
    )
    logarithms = np.log(np.where(values != 0, np.abs(values), np.nan))[:, factor_mask]
    return (
        FeatureMatrix.from_features(values, column_indices, is_log=False),
        FeatureMatrix.from_features(logarithms, column_indices[factor_mask], is_log=True),
    )


def _extend_to_exact_sum(equation: Equation, collinear_pairs: list[Array], verifier: EquationVerifier) -> Equation:
    """Add the other column of one of `collinear_pairs` to an inexact sum, if that makes it exact.

    A total is exact with both a net amount and its tax, but only approximate with a multiple of either.
    """
    if not equation.is_linear or len(equation.column_indices) <= 2 or verifier.is_exact(equation):
        return equation
    for pair in collinear_pairs:
        if np.isin(pair, equation.column_indices).sum() != 1:
            continue
        column_indices = np.union1d(equation.column_indices, pair)
        extended_equation = verifier.fit_and_verify(column_indices, np.zeros(len(column_indices), bool))
        if extended_equation is not None and verifier.is_exact(extended_equation):
            return extended_equation
    return equation

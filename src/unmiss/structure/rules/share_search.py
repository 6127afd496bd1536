"""Detect adjacent columns that are shares of a whole.

Forward selection misses many or coarsely rounded shares, because no single one explains much of another.
"""

from collections.abc import Iterator

import numpy as np

from unmiss.arrays import Array
from unmiss.structure.rules.domain import Domain
from unmiss.structure.rules.equation_fitting import normalize_equation
from unmiss.structure.rules.equations import Equation
from unmiss.structure.rules.tolerances import compute_tolerances, count_allowed_violations

_TOTALS = (1.0, 100.0)
_MIN_PARTS, _MAX_PARTS = 3, 64
_SCREENING_ROWS = 100
_MAX_SCREENING_VIOLATIONS = 3  # rows
_MAX_MEAN_DEVIATION = 0.1  # fraction of the total, for the sum of the columns' means
_MAX_CANDIDATES = 100  # runs per total
_MAX_PERMUTED_PASS_RATE = 0.5  # fraction of rows
_MIN_EVIDENCE = 20  # nats


def find_share_equations(sample: Array, column_indices: Array, precisions: Array, domain: Domain) -> list[Equation]:
    """Return equations for disjoint runs of `column_indices` that sum to one of `_TOTALS`, up to rounding."""
    candidates = []
    for indices, total in _screen_runs(sample, column_indices, precisions, domain):
        equation = Equation(indices, np.ones(len(indices)), np.zeros(len(indices), bool), total)
        if (error := _measure_error(equation, sample, precisions, domain)) is not None:
            candidates.append((error, equation))

    equations: list[Equation] = []
    for _, equation in sorted(candidates, key=lambda candidate: candidate[0]):
        if not any(np.isin(equation.column_indices, other.column_indices).any() for other in equations):
            equations.append(normalize_equation(equation))
    return equations


def _screen_runs(
    sample: Array, column_indices: Array, precisions: Array, domain: Domain
) -> Iterator[tuple[Array, float]]:
    """Yield the runs of non-negative columns whose means sum nearest to a total, with that total."""
    means = domain.means[column_indices]
    lower_bounds, upper_bounds = domain.bounds[:, column_indices]
    for total in _TOTALS:
        is_share = (lower_bounds >= 0) & (upper_bounds <= total) & (precisions[column_indices] < total / 10)
        cumulative_means = np.append(0, np.cumsum(np.where(is_share, means, 2 * total)))
        starts = np.arange(len(means))[:, None]
        ends = np.minimum(starts + np.arange(_MIN_PARTS, _MAX_PARTS + 1), len(means) + 1)
        deviations = np.abs(np.append(cumulative_means, np.inf)[ends] - cumulative_means[starts] - total) / total
        start_indices, length_indices = np.nonzero(deviations < _MAX_MEAN_DEVIATION)
        for index in np.argsort(deviations[start_indices, length_indices])[:_MAX_CANDIDATES]:
            start = start_indices[index]
            yield column_indices[start : ends[start, length_indices[index]]].astype(np.int64), total


def _measure_error(equation: Equation, sample: Array, precisions: Array, domain: Domain) -> float | None:
    """Return the mean residual as a fraction of the total, or None unless `equation` holds beyond chance."""
    operands = sample[:_SCREENING_ROWS, equation.column_indices]
    max_residual = precisions[equation.column_indices].sum() + 1e-4 * equation.constant
    if np.count_nonzero(np.abs(operands.sum(axis=1) - equation.constant) > max_residual) > _MAX_SCREENING_VIOLATIONS:
        return None
    operands = sample[:, equation.column_indices]
    operands = operands[~np.isnan(operands).any(axis=1)]
    residuals = np.abs(equation.compute_residuals(operands, domain))
    tolerances = compute_tolerances(equation, operands, precisions, domain)
    if np.count_nonzero(residuals > tolerances) > count_allowed_violations(len(operands)):
        return None
    permuted_residuals = equation.compute_residuals(np.random.default_rng(0).permuted(operands, axis=0), domain)
    pass_rate = (np.count_nonzero(np.abs(permuted_residuals) <= tolerances) + 1) / (len(operands) + 1)
    if pass_rate > _MAX_PERMUTED_PASS_RATE or -len(operands) * np.log(pass_rate) < _MIN_EVIDENCE:
        return None
    return float(np.minimum(residuals, tolerances).mean() / equation.constant)

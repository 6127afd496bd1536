"""Tell a mostly empty column that may not apply to its other rows from one that is merely mostly missing."""

from collections.abc import Mapping
from functools import cached_property
from statistics import NormalDist

import numpy as np

from unmiss.arrays import Array
from unmiss.structure.associations import Predictor, sample_rows

MOSTLY_EMPTY_FRACTION = 0.5  # of a column's cells, which are missing
_MIN_ROW_COUNT = 20
_MIN_EXCESS_FRACTION = 0.25  # of its cells, which are missing beyond the median column's fraction
_MIN_OBSERVED_COUNT = 20  # cells; with fewer, neither test has power
_P_VALUE = 0.001  # over all the predictors of one column
_MIN_EFFECT_SIZE = 0.1  # squared standard deviations between the rows of two outcomes
_MIN_CORRELATION = 0.9  # with a numeric predictor, at which a column is a second measurement of it


def find_mostly_empty_columns(missing_mask: Array) -> Array:
    """Return the mask of the columns that are mostly missing, in a table whose median column is far fuller."""
    fractions = missing_mask.mean(axis=0)
    is_mostly_missing = fractions > MOSTLY_EMPTY_FRACTION
    if len(missing_mask) < _MIN_ROW_COUNT or is_mostly_missing.all():
        return np.zeros(len(fractions), bool)
    median = np.quantile(fractions, 0.5, method="lower")
    # The largest excess that sampling error would give among this many columns.
    sampling_excess = np.sqrt(median * (1 - median) / len(missing_mask)) * (1 + np.sqrt(2 * np.log(len(fractions))))
    return is_mostly_missing & (fractions > median + max(_MIN_EXCESS_FRACTION, sampling_excess))


class MissingnessTest:
    """Tests the mostly empty columns of one table against its `predictors`, which are keyed by column index."""

    def __init__(self, predictors: Mapping[int, Predictor], row_count: int) -> None:
        self._predictors, self._rows = predictors, sample_rows(np.ones(row_count, bool))

    @cached_property
    def _levels(self) -> Array:
        """The (rows, predictors) levels, with -1 for an unknown value."""
        return np.column_stack([predictor.discretize(self._rows) for predictor in self._predictors.values()])

    @cached_property
    def _numbers(self) -> Array:
        """The (rows, predictors) values, with NaN for an unknown value and for every label."""
        numbers = np.column_stack([predictor.values[self._rows] for predictor in self._predictors.values()])
        return np.where([predictor.is_nominal for predictor in self._predictors.values()], np.nan, numbers)

    def is_fillable(self, column_index: int, target: Predictor, applicable_mask: Array) -> bool:
        """Return whether the rows in `applicable_mask` that lack `target` can be filled from those that have it."""
        values, is_applicable = target.values[self._rows], applicable_mask[self._rows]
        is_observed, is_missing = is_applicable & ~np.isnan(values), is_applicable & np.isnan(values)
        if np.count_nonzero(is_observed) < _MIN_OBSERVED_COUNT:
            return False
        is_other = np.array(list(self._predictors)) != column_index
        if _test_dependence(is_observed[is_applicable].astype(int), self._levels[is_applicable])[is_other].any():
            # The observed rows are a subpopulation, unless the column measures what another column has in most rows.
            if target.is_nominal:
                return False
            indices = np.flatnonzero(
                is_other & (_correlate_columns(values[is_observed], self._numbers[is_observed]) >= _MIN_CORRELATION)
            )
            return bool((np.isnan(self._numbers[:, indices][is_missing]).mean(axis=0) < MOSTLY_EMPTY_FRACTION).any())
        if not target.is_nominal:
            return True
        # A blank label often means "none", and a label that nothing predicts would only be filled with its mode.
        return bool(
            _test_dependence(target.discretize(self._rows[is_observed]), self._levels[is_observed])[is_other].any()
        )


def _test_dependence(outcomes: Array, levels: Array) -> Array:
    """Return, for each column of `levels`, whether a G-test finds `outcomes` clearly dependent on it."""
    shape = levels.shape[1], levels.max() + 2, outcomes.max() + 1
    cell_indices = (levels + 1 + np.arange(shape[0]) * shape[1]) * shape[2] + outcomes[:, None]
    counts = np.bincount(cell_indices.ravel(), minlength=np.prod(shape)).reshape(shape)[:, 1:]
    level_counts, outcome_counts = counts.sum(axis=2), counts.sum(axis=1)
    totals = np.maximum(level_counts.sum(axis=1), 1)
    statistics = 2 * (
        _sum_count_logs(counts)
        - _sum_count_logs(level_counts)
        - _sum_count_logs(outcome_counts)
        + totals * np.log(totals)
    )
    degrees_of_freedom = np.maximum(
        (np.count_nonzero(level_counts, axis=1) - 1) * (np.count_nonzero(outcome_counts, axis=1) - 1), 1
    )
    # Wilson and Hilferty's approximation of the chi-square quantile.
    variances = 2 / (9 * degrees_of_freedom)
    z_score = NormalDist().inv_cdf(1 - _P_VALUE / shape[0])
    critical_values = degrees_of_freedom * (1 - variances + z_score * np.sqrt(variances)) ** 3
    # For two outcomes this is n p (1 - p), the statistic for a difference of one standard deviation between them.
    unit_statistics = (totals - (outcome_counts**2).sum(axis=1) / totals) / 2
    return statistics > np.maximum(critical_values, degrees_of_freedom + _MIN_EFFECT_SIZE * unit_statistics)


def _sum_count_logs(counts: Array) -> Array:
    """Return the sum of n log n over all axes but the first."""
    return (counts * np.log(np.maximum(counts, 1))).reshape(len(counts), -1).sum(axis=1)


def _correlate_columns(values: Array, numbers: Array) -> Array:
    """Return the absolute correlation of `values` with each column of `numbers`, or 0 if it has too few values."""
    is_known = ~np.isnan(numbers)
    counts = is_known.sum(axis=0)
    first, second = (
        np.where(is_known, matrix - np.where(is_known, matrix, 0).sum(axis=0) / np.maximum(counts, 1), 0)
        for matrix in (values[:, None], numbers)
    )
    norms = np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0)
    is_valid = (counts >= _MIN_OBSERVED_COUNT) & (norms > 0)
    return np.abs((first * second).sum(axis=0)) / np.where(is_valid, norms, np.inf)

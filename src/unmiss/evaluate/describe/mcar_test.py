"""Little's test that values are missing completely at random (JASA 83, 1988)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from unmiss.arrays import Array
from unmiss.evaluate.describe.counts import pattern_keys
from unmiss.evaluate.ranks import label_ranks
from unmiss.models.gaussian.em import Gaussian, Moments, iterate
from unmiss.table.table import Table

_MOST_COLUMNS = 50
_ROWS_PER_COLUMN = 5
_MOST_ROWS = 10_000
_MOST_WORK = 1_000_000  # Entries in all rows' conditional covariances.
_MOST_STEPS = 200
_TOLERANCE = 1e-5
_RIDGE = 1e-6  # Lets a column repeat another.


@dataclass(frozen=True)
class LittleTest:
    """The chi-squared statistic, and how much of the table it was computed on."""

    statistic: float
    df: int
    p_value: float
    n_patterns: int
    n_rows: int
    n_columns: int


def little_test(table: Table, seed: int) -> LittleTest | None:
    """Compare each pattern's means with the overall ones. Labels count as sorted codes, as in R's naniar.

    Returns None where there is nothing to test, or too few rows to estimate a covariance.
    """
    x = _matrix(table, seed)
    gaps = np.isnan(x)
    if x.shape[1] < 2 or not gaps.any():
        return None
    _, first, pattern, sizes = np.unique(pattern_keys(gaps), return_index=True, return_inverse=True, return_counts=True)
    df = int((~gaps[first]).sum()) - x.shape[1]
    if df <= 0:
        return None
    expect = _expectation(x, gaps[first], pattern, sizes)
    start = Gaussian(np.zeros(x.shape[1]), np.eye(x.shape[1]))
    # Next to no shrinkage, as the test's distribution assumes.
    gaussian = iterate(lambda own: Moments.of(*expect(own)), start, _RIDGE, _MOST_STEPS, _TOLERANCE)
    deviations, precision = expect(gaussian)[0] - gaussian.mean, gaussian.precision
    # With gaps at their conditional means, the whole precision gives the distance that the observed block's would.
    sums = np.transpose([np.bincount(pattern, column) for column in deviations.T])
    statistic = float((((sums @ precision) * sums).sum(axis=1) / sizes).sum())
    return LittleTest(statistic, df, float(chdtrc(df, statistic)), len(sizes), *x.shape)


def _matrix(table: Table, seed: int) -> Array:
    """The columns and rows to test, chosen without regard to their values."""
    positions = np.array(list(table.schema.feature_indices), int)
    counts = (~table.missing_mask[:, positions]).sum(axis=0)
    most = min(_MOST_COLUMNS, table.frame.n_rows // _ROWS_PER_COLUMN)
    slots = np.flatnonzero(counts > 2 * min(most, len(positions)))
    slots = np.sort(slots[np.argsort(counts[slots], kind="stable")[:most]])
    x = table.features[:, slots]
    for values, position in zip(x.T, positions[slots], strict=True):
        if labels := table.schema.columns[position].labels:
            known = ~np.isnan(values)
            values[known] = label_ranks(labels)[values[known].astype(np.intp)]
    lacking = np.isnan(x).sum(axis=1)
    n_rows = int(min(_MOST_ROWS, _MOST_WORK / max(np.mean(lacking**2), 1)))
    if len(x) > n_rows:
        x = x[np.random.default_rng(seed).choice(len(x), n_rows, replace=False)]
    return x[:, np.fmin.reduce(x, axis=0) < np.fmax.reduce(x, axis=0)]


def _expectation(x: Array, patterns: Array, pattern: Array, sizes: Array) -> Callable[[Gaussian], tuple[Array, Array]]:
    """`Gaussian.expect` of the standardised rows, a pattern at a time. Loading Numba would take longer than this."""
    z, gaps, width = (x - np.nanmean(x, axis=0)) / np.nanstd(x, axis=0), np.isnan(x), x.shape[1]
    stacks, n_gaps = [], patterns.sum(axis=1)
    for count in np.unique(n_gaps[n_gaps > 0]):  # Patterns with equally many gaps are solved as one stack.
        own, rows = np.flatnonzero(n_gaps == count), np.flatnonzero(n_gaps[pattern] == count)
        columns = np.nonzero(patterns[own])[1].reshape(len(own), count)
        places = np.searchsorted(own, pattern[rows])
        pairs = width * columns[:, :, None] + columns[:, None, :]
        stacks.append((pairs, sizes[own, None, None], places, width * rows[:, None] + columns[places]))

    def expect(gaussian: Gaussian) -> tuple[Array, Array]:
        deviations = np.ascontiguousarray(np.where(gaps, 0, z - gaussian.mean))
        pulls, scatter = deviations @ gaussian.precision, np.zeros((width, width))
        for pairs, counts, places, cells in stacks:
            conditional = np.linalg.inv(gaussian.precision.take(pairs))
            deviations.put(cells, -np.einsum("rij,rj->ri", conditional[places], pulls.take(cells)))
            scatter += np.bincount(pairs.ravel(), (counts * conditional).ravel(), width**2).reshape(width, width)
        return deviations + gaussian.mean, (scatter + scatter.T) / 2

    return expect

"""What a column's gaps depend on: other columns' values, and other columns' gaps.

Both use the likelihood-ratio (G) test, whose far tail holds at small counts where Pearson's does not, and both allow
for every pair of columns tried.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, xlogy

from unmiss.arrays import Array
from unmiss.evaluate.ranks import mid_ranks
from unmiss.parallel import blocks
from unmiss.table.table import Table

SIGNIFICANCE = 0.01

_NUMBER_BINS = 4
_MOST_LEVELS = 12
_MOST_PREDICTOR_PAIRS = 3_000_000
_MOST_PAIRED_COLUMNS = 3_000
_LEAST_CORRELATION = 0.3
_LEAST_SHARED_GAPS = 2  # One bad row is no tendency.
_MOST_TELLING = 25
_COLUMNS_PER_BLOCK = 200


@dataclass(frozen=True)
class Predictor:
    """The column that best predicts another's gaps, with Cramér's V as `strength`.

    `rate` is the share of gaps where the predictor's slot lies from `low` to `high`, and `other_rate` elsewhere.
    """

    column: int
    predictor: int
    strength: float
    p_value: float
    low: float
    high: float
    rate: float
    other_rate: float


@dataclass(frozen=True)
class Together:
    """Pairs of columns whose gaps coincide, strongest first, and the groups that they link, largest first.

    `matrix` holds all the correlations among a few `telling` columns: some of each group, then the gappiest.
    """

    pairs: Array
    correlations: Array
    groups: list[list[int]]
    n_tested: int
    telling: Array
    matrix: Array


def gappiest(gaps: Array, most: int) -> Array:
    """The columns that have both gaps and values, those with the most gaps first."""
    counts = gaps.sum(axis=0)
    partial = np.flatnonzero((counts > 0) & (counts < len(gaps)))
    return partial[np.argsort(-counts[partial], kind="stable")[:most]]


def absence_predictors(table: Table) -> tuple[list[Predictor], int]:
    """The significant predictors, strongest first, and how many columns' gaps were tested."""
    positions = np.array(list(table.schema.feature_indices), int)
    targets = gappiest(table.missing_mask, _MOST_PREDICTOR_PAIRS // max(len(positions), 1))
    if len(targets) == 0 or len(positions) == 0:
        return [], 0
    absent = table.missing_mask[:, targets].T.astype(np.float32)
    tests = [
        _g_tests(absent, [_bins(table, position) for position in positions[part]])
        for part in blocks(len(positions), _COLUMNS_PER_BLOCK)
    ]
    statistic, df = np.hstack([test[0] for test in tests]), np.concatenate([test[1] for test in tests])
    found = []
    # Wilson and Hilferty's normal score ranks tests whose p-values all round to zero.
    normal = (np.cbrt(statistic / df) - 1 + 2 / (9 * df)) * np.sqrt(4.5 * df)
    for i, best in enumerate(normal.argmax(axis=1)):
        p_value = float(chdtrc(df[best], statistic[i, best])) * statistic.size
        if p_value < SIGNIFICANCE:
            found.append(_described(table, int(targets[i]), int(positions[best]), p_value))
    return sorted(found, key=lambda predictor: -predictor.strength), len(targets)


def _correlations(gaps: Array) -> Array:
    centred = gaps.astype(np.float32) - gaps.mean(axis=0, dtype=np.float32)
    centred /= np.linalg.norm(centred, axis=0)
    return np.clip(centred.T @ centred, -1, 1)


def missing_together(gaps: Array) -> Together:
    columns = gappiest(gaps, _MOST_PAIRED_COLUMNS)
    correlations = _correlations(gaps[:, columns])
    first, second = np.nonzero(np.triu(correlations >= _LEAST_CORRELATION, 1))
    n, counts, phi = len(gaps), gaps[:, columns].sum(axis=0).astype(float), correlations[first, second]
    a, b = counts[first], counts[second]
    both = np.clip(np.rint((a * b + phi * np.sqrt(a * (n - a) * b * (n - b))) / n), a + b - n, np.minimum(a, b))
    statistic = 2 * (_fit(both, a) + _fit(b - both, n - a) - _fit(b, n))
    p_values = chdtrc(1, statistic) * len(columns) * (len(columns) - 1) / 2
    chosen = np.flatnonzero((p_values < SIGNIFICANCE) & (both >= _LEAST_SHARED_GAPS))
    chosen = chosen[np.argsort(-phi[chosen], kind="stable")]
    pairs = np.sort(np.column_stack([columns[first[chosen]], columns[second[chosen]]]), axis=1)
    groups = _linked(pairs, gaps.shape[1])
    grouped = [j for group in groups for j in group[: max(5, _MOST_TELLING // len(groups))]]
    telling = np.array(list(dict.fromkeys([*grouped, *columns]))[:_MOST_TELLING], int)
    strengths = phi[chosen].astype(float).round(4)
    return Together(pairs, strengths, groups, len(columns), telling, _correlations(gaps[:, telling]))


def _linked(pairs: Array, n_columns: int) -> list[list[int]]:
    if len(pairs) == 0:
        return []
    from scipy.sparse import coo_array, csgraph

    links = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), (n_columns, n_columns))
    labels = csgraph.connected_components(links, directed=False)[1]
    groups = [np.flatnonzero(labels == label).tolist() for label in np.flatnonzero(np.bincount(labels) > 1)]
    return sorted(groups, key=len, reverse=True)


def _bins(table: Table, position: int) -> Array:
    """Quarters of a measure, or the commonest labels and one bin for the rest. Gaps are -1."""
    values = table.features[:, table.schema.feature_indices[position]]
    known, bins = ~np.isnan(values), np.full(len(values), -1, np.int8)
    if table.schema.columns[position].has_labels:
        bins[known] = np.minimum(values[known], _MOST_LEVELS)
    else:
        bins[known] = _NUMBER_BINS * mid_ranks(values[known])
    return bins


def _g_tests(absent: Array, binned: list[Array]) -> tuple[Array, Array]:
    """Each (target, predictor) statistic, on the rows that have the predictor, and each predictor's freedom."""
    widths = [int(bins.max()) + 1 for bins in binned]
    members = np.vstack([bins == np.arange(width)[:, None] for bins, width in zip(binned, widths, strict=True)])
    sizes, starts = members.sum(axis=1), np.cumsum([0, *widths[:-1]])
    missing = (absent @ members.T.astype(np.float32)).astype(float)
    apart = np.add.reduceat(_fit(missing, sizes), starts, axis=1)
    pooled = _fit(np.add.reduceat(missing, starts, axis=1), np.add.reduceat(sizes, starts))
    return np.maximum(2 * (apart - pooled), 0), np.maximum(np.add.reduceat(sizes > 0, starts, dtype=int) - 1, 1)


def _fit(hits: Array, trials: Array | int) -> Array:
    """The binomial log-likelihood at the observed rate."""
    return xlogy(hits, hits) + xlogy(trials - hits, trials - hits) - xlogy(trials, trials)


def _described(table: Table, column: int, predictor: int, p_value: float) -> Predictor:
    bins = _bins(table, predictor)
    known = bins >= 0
    sizes, missing = np.bincount(bins[known]), np.bincount(bins[known], table.missing_mask[known, column])
    n, overall = sizes.sum(), missing.sum() / sizes.sum()
    excess = (missing - overall * sizes) / np.sqrt(np.maximum(sizes, 1) * overall * (1 - overall))
    worst = int(excess.argmax())
    values = table.features[bins == worst, table.schema.feature_indices[predictor]]
    rates = missing[worst] / sizes[worst], (missing.sum() - missing[worst]) / (n - sizes[worst])
    strength = min(1.0, float(np.sqrt((excess**2).sum() / n)))
    return Predictor(column, predictor, strength, p_value, values.min(), values.max(), *map(float, rates))

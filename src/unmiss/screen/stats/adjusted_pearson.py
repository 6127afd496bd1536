"""The adjusted Pearson statistic (APC) and the choice of drivers, as published.

He, Li and Deng, "Group feature screening for ultrahigh-dimensional data missing at random",
AIMS Mathematics 9(2), 2024.
"""

import math

import numpy as np

from unmiss.arrays import Array
from unmiss.kernels import kernel
from unmiss.parallel import blocks, parallel_map
from unmiss.progress import Progress
from unmiss.screen.stats.contingency import cross, joint_levels, margins, pearson, row_weights, weighted_table

_PATTERNS_AT_ONCE = 64


def screening_size(n_rows: int) -> int:
    """The customary number of groups to keep: n / ln n."""
    return int(n_rows / math.log(n_rows))


def largest_ratio(descending: Array, most: int) -> int:
    """How many scores come before the largest ratio of one to the next, among the first `most`."""
    scores = descending[: most + 1]
    if len(scores) < 2 or scores[0] <= 0:
        return int(np.count_nonzero(scores > 0))
    with np.errstate(divide="ignore", invalid="ignore"):
        return int(np.nanargmax(scores[:-1] / scores[1:])) + 1


def ratio_drivers(
    gaps: Array, candidates: list[Array], levels: Array, n_levels: Array, threads: int, progress: Progress
) -> list[list[int]]:
    """For each of (patterns, rows), the columns of the candidate groups that the maximum-ratio rule keeps."""
    if not candidates:
        return [[] for _ in gaps]
    n = gaps.shape[1]
    joined = [joint_levels(levels, members) for members in candidates]
    values, n_values = np.array([v for v, _ in joined], np.int32), np.array([count for _, count in joined])
    log_sizes = np.array([np.log(n_levels[members]).sum() for members in candidates])
    most = min(screening_size(n), len(candidates) - 1)

    def choose(part: slice) -> list[list[int]]:
        statistics = _against_gaps(values, n_values, np.ascontiguousarray(gaps[part].T, np.int32))
        chosen = []
        # Rounding lets equal scores tie, so that position decides between them.
        for scores in np.round(statistics.T / (n * log_sizes), 12):
            leaders = np.flatnonzero(scores >= np.partition(scores, -most - 1)[-most - 1])
            leaders = leaders[np.argsort(-scores[leaders], kind="stable")]
            kept = leaders[: largest_ratio(scores[leaders], most)]
            chosen.append([column for group in kept for column in candidates[group].tolist()])
        progress("Finding drivers", part.stop, len(gaps))
        return chosen

    return [found for part in parallel_map(choose, blocks(len(gaps), _PATTERNS_AT_ONCE), threads) for found in part]


@kernel
def _against_gaps(values: Array, n_values: Array, gaps: Array) -> Array:
    """Pearson's statistic of each complete variable against each of (rows, patterns)."""
    n, width = gaps.shape
    shares, statistics = np.zeros(width), np.zeros((len(values), width))
    for i in range(n):
        for k in range(width):
            shares[k] += gaps[i, k] / n
    for u in range(len(values)):
        sizes, counts = np.zeros(n_values[u]), np.zeros((n_values[u], width), np.int32)
        for i in range(n):
            level = values[u, i]
            sizes[level] += 1
            for k in range(width):
                counts[level, k] += gaps[i, k]
        for level in range(n_values[u]):
            for k in range(width):
                expected = sizes[level] * shares[k]
                statistics[u, k] += (counts[level, k] - expected) ** 2 / (expected * (1 - shares[k]))
    return statistics


@kernel
def group_apc(
    starts: Array,
    columns: Array,
    patterns: Array,
    driver_starts: Array,
    drivers: Array,
    classes: Array,
    class_sizes: Array,
    levels: Array,
    n_levels: Array,
) -> Array:
    """Each group's APC against the classes. Groups and drivers are delimited as for `group_log_p`."""
    n, n_classes = len(classes), len(class_sizes)
    scores = np.zeros(len(starts) - 1)
    for g in range(len(scores)):
        members, k = columns[starts[g] : starts[g + 1]], patterns[g]
        values, n_values = joint_levels(levels, members)
        if len(members) == 0 or n_values == 0:
            continue
        strata, n_strata = cross(classes, n_classes, levels, drivers[driver_starts[k] : driver_starts[k + 1]])
        table = weighted_table(values, n_values, classes, n_classes, row_weights(values, strata, n_strata)[0])
        rows, _, total = margins(table)
        log_size = 0.0
        for column in members:
            log_size += math.log(n_levels[column])
        # The classes keep their shares of all rows, even where strata went unobserved.
        scores[g] = pearson(table, rows, class_sizes, float(n)) / (total * log_size)
    return scores

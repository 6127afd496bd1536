"""Find the column that depends most on a pattern of gaps, among very many.

Testing every complete column against every pattern is the bulk of screening. Here a cell is a byte with a field for
each level, so one vector addition counts a row of many columns, and single-precision moments rule out each column that
provably cannot beat the best so far. The few that are left get the exact test, so the answer is that of `try_every`.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from unmiss.arrays import Array
from unmiss.kernels import inlined, kernel
from unmiss.screen.stats.contingency import log_tail, margin_terms, with_moments
from unmiss.screen.stats.tally import FIELDS, MOST_RUNS, RUN, WIDTH, tally
from unmiss.simd import aligned_zeros, flags, floats, larger, load, repeated, store

LEAST_PAIRS = 200_000  # Below this the exact test of every pair is quick, and saves compiling the search.

_LEAST_COLUMNS = 16
_MOST_LEVELS = 16
_SHARE, _SCALE, _REST, _SPREAD = range(4)  # of a pattern's terms
_LOG_P, _Z, _C = range(3)  # of a bound
_Z_SQUARED, _ABOVE, _BELOW = range(3)  # of a pattern's limits
_TIE = 1e-9
_SLACK = 0.99  # Covers single precision, and the bound's grid.


@kernel
def gap_test(column: Array, n_levels: int, gaps: Array, strata: Array, n_strata: int) -> tuple[float, float, float]:
    """Pearson's statistic of a complete column against the gaps, and its null moments, each summed over the strata."""
    counts = np.zeros((n_strata, n_levels, 2))
    for i in range(len(column)):
        counts[strata[i], column[i], np.int64(gaps[i])] += 1
    statistic = mean = variance = 0.0
    for stratum in range(n_strata):
        seen = missing = 0.0
        for level in range(n_levels):
            seen, missing = seen + counts[stratum, level, 0], missing + counts[stratum, level, 1]
        if seen == 0 or missing == 0:
            continue
        total = seen + missing
        squares = present = inverse_sum = 0.0
        for level in range(n_levels):
            size = counts[stratum, level, 0] + counts[stratum, level, 1]
            if size > 0:
                squares += (counts[stratum, level, 1] * total - size * missing) ** 2 / size
                present, inverse_sum = present + 1, inverse_sum + 1 / size
        test = with_moments(squares / (seen * missing), total, present, inverse_sum, 2.0, 1 / seen + 1 / missing)
        statistic, mean, variance = statistic + test[0], mean + test[1], variance + test[2]
    return statistic, mean, variance


class Contest(NamedTuple):
    """The columns, some patterns of `gaps` within `strata`, and each pattern's `best` column so far."""

    levels: Array
    n_levels: Array
    gaps: Array
    strata: Array
    n_strata: int
    best: Array
    log_p: Array


@kernel
def _try(k: int, column: int, contest: Contest) -> None:
    levels, n_levels, gaps, strata, n_strata, best, log_p = contest
    tail = log_tail(*gap_test(levels[column], n_levels[column], gaps[k], strata, n_strata))
    if tail < log_p[k] - _TIE or (tail <= log_p[k] + _TIE and not 0 <= best[k] < column):
        best[k], log_p[k] = column, tail


@kernel
def try_every(columns: Array, contest: Contest) -> None:
    """Update each pattern's best column and its log p-value. Ties go to the earlier column."""
    for column in columns:
        for k in range(len(contest.gaps)):
            _try(k, column, contest)


class PackedSearch:
    """The candidate columns in tiles of `WIDTH`, in one panel for each number of levels."""

    def __init__(self, levels: Array, n_levels: Array, candidates: Array, log_gate: float, n_patterns: int) -> None:
        self._log_gate = log_gate
        self._panels: list[tuple[Array, Array]] = []
        packed = np.zeros(len(candidates), bool)
        if len(candidates) * n_patterns >= LEAST_PAIRS:
            for count in np.unique(n_levels[candidates]):
                alike = n_levels[candidates] == count
                if count <= _MOST_LEVELS and (size := int(alike.sum())) >= _LEAST_COLUMNS:
                    shape = -(-size // WIDTH), -(-(int(count) - 1) // FIELDS), levels.shape[1] + 1, WIDTH
                    self._panels.append((candidates[alike], tiles := aligned_zeros(shape, np.uint8)))
                    _pack(candidates[alike], levels, count - 1, tiles)
                    packed |= alike
        self._unpacked = candidates[~packed]

    def scan(self, contest: Contest) -> Array:
        """Do as `try_every` for the columns that are packed, and return the others."""
        if self._panels:
            rows, starts, counts = _row_lists(contest.gaps, contest.strata, contest.n_strata)
            bounds = quantile_bounds(self._log_gate, len(contest.strata))
            prepared = rows, starts, counts[-1], _pattern_terms(counts), bounds
            for columns, tiles in self._panels:
                last = int(contest.n_levels[columns[0]]) - 1
                margins = aligned_zeros((contest.n_strata, 2 * last + 4, WIDTH), np.float32)
                sums = aligned_zeros(
                    (len(contest.strata) // (RUN * MOST_RUNS) + 1, FIELDS * tiles.shape[1], WIDTH), np.uint8
                )
                _scan(tiles, last, margins, sums, *prepared, columns, contest)
        return self._unpacked


@lru_cache(maxsize=8)
def quantile_bounds(log_gate: float, n_rows: int) -> Array:
    """Rows of (log p, z, c), from the gate down: a tail under p needs X² - E >= z sd + c Var / E.

    That is a lower bound on the gamma quantile for every shape from 1 / n_rows, which is the least there can be.
    """
    from scipy.special import gammainccinv, ndtri

    log_p = -np.geomspace(-log_gate, 700, 60)
    shapes, z = np.geomspace(1 / n_rows, 1e7, 80), -ndtri(np.exp(log_p))
    c = (gammainccinv(shapes, np.exp(log_p)[:, None]) - shapes - z[:, None] * np.sqrt(shapes)).min(axis=1)
    return np.column_stack([log_p, _SLACK * z, _SLACK * c - (1 - _SLACK)])


@kernel
def _pack(columns: Array, levels: Array, last: int, tiles: Array) -> None:
    """Fill (tiles, bytes to a cell, rows and a blank one, the columns of a tile). The last level needs no field."""
    for place, column in enumerate(columns):
        for i in range(levels.shape[1]):
            level = np.int64(levels[column, i])
            if level < last:
                tiles[place // WIDTH, level // FIELDS, i, place % WIDTH] = 1 << 2 * (level % FIELDS)


@kernel
def _row_lists(gaps: Array, strata: Array, n_strata: int) -> tuple[Array, Array, Array]:
    """Offsets of the rows to count by pattern and stratum, the run at which each list starts, and its true length.

    They are the gaps or the observed rows, whichever are fewer: the statistic is the same. After the last pattern come
    the whole strata. The blank row pads each list to whole runs.
    """
    n_patterns, n = gaps.shape
    counts, inverted = np.zeros((n_patterns + 1, n_strata)), np.zeros((n_patterns, n_strata), np.bool_)
    for i in range(n):
        counts[n_patterns, strata[i]] += 1
    starts = np.zeros((n_patterns + 1) * n_strata + 1, np.int64)
    for k in range(n_patterns + 1):
        for i in range(n if k < n_patterns else 0):
            counts[k, strata[i]] += gaps[k, i]
        for s in range(n_strata):
            if k < n_patterns and 2 * counts[k, s] > counts[n_patterns, s]:
                inverted[k, s], counts[k, s] = True, counts[n_patterns, s] - counts[k, s]
            starts[k * n_strata + s + 1] = starts[k * n_strata + s] + (int(counts[k, s]) + RUN - 1) // RUN
    rows, ends = np.full(RUN * starts[-1], n * WIDTH, np.uint32), RUN * starts
    for k in range(n_patterns + 1):
        for i in range(n):
            if k == n_patterns or gaps[k, i] != inverted[k, strata[i]]:
                rows[ends[k * n_strata + strata[i]]] = i * WIDTH
                ends[k * n_strata + strata[i]] += 1
    return rows, starts, counts


@inlined
def _count(tiles: Array, tile: int, rows: Array, start: int, stop: int, sums: Array) -> int:
    """Count a tile's levels over some listed rows, in parts that fit a byte. Returns the length of `sums` used."""
    n_bytes, stride, place = tiles.shape[1], tiles.shape[2] * WIDTH, 0
    while start < stop:
        for byte in range(n_bytes):
            tally(tiles, (tile * n_bytes + byte) * stride, rows, RUN * start, min(stop - start, MOST_RUNS), sums, place)
            place += FIELDS * WIDTH
        start += MOST_RUNS
    return place


@inlined
def _counted(sums: Array, level: int, used: int) -> Any:
    count, stride = floats(load(sums, level * WIDTH, WIDTH)), sums.shape[1] * WIDTH
    place = level * WIDTH + stride
    while place < used:
        count, place = count + floats(load(sums, place, WIDTH)), place + stride
    return count


@kernel
def _pattern_terms(counts: Array) -> Array:
    """By pattern and stratum: the share of gaps, the factor of X², and the factors of a column's variance terms."""
    terms = np.zeros((len(counts) - 1, counts.shape[1], 4), np.float32)
    for k in range(len(terms)):
        for stratum in range(counts.shape[1]):
            total, missing = counts[-1, stratum], counts[k, stratum]
            if total >= 4 and 0 < missing < total:
                rest, t = margin_terms(total, 2.0, 1 / missing + 1 / (total - missing))
                terms[k, stratum, _SHARE] = missing / total
                terms[k, stratum, _SCALE] = total * total / (missing * (total - missing))
                terms[k, stratum, _REST] = 2 * total / (total - 3) * rest
                terms[k, stratum, _SPREAD] = total * total * t / (total - 1)
    return terms


@kernel
def _scan(
    tiles: Array,
    last: int,
    scratch: Array,
    sums: Array,
    rows: Array,
    starts: Array,
    totals: Array,
    terms: Array,
    bounds: Array,
    columns: Array,
    contest: Contest,
) -> None:
    """For the tile in hand, `scratch` holds each stratum's margins.

    They are every level's size and its inverse, the last level's inverse, the null mean, and two terms of the variance.
    """
    n_patterns, n_strata, log_p = len(contest.gaps), contest.n_strata, contest.log_p
    stratum_stride, zero = scratch.shape[1] * WIDTH, repeated(np.float32(0), WIDTH)
    steps, limits = np.full(n_patterns, -1), np.zeros((n_patterns, 3), np.float32)
    for k in range(n_patterns):
        _tighten(k, log_p, bounds, steps, limits)
    for tile in range(len(tiles)):
        for s in range(n_strata):
            total, at, listed = totals[s], s * stratum_stride, n_patterns * n_strata + s
            if total < 4:
                continue
            used = _count(tiles, tile, rows, starts[listed], starts[listed + 1], sums)
            remaining, present, inverse_sum = zero + total, zero, zero
            for level in range(last + 1):
                size = remaining
                if level < last:
                    size = _counted(sums, level, used)
                    store(scratch, at, size)
                    remaining, at = remaining - size, at + WIDTH
                inverse = 1 / larger(size, 1)
                store(scratch, at, inverse)  # An empty level has no excess, so its inverse may be anything.
                occupied = size * inverse
                present, inverse_sum, at = present + occupied, inverse_sum + occupied * inverse, at + WIDTH
            rest, spread = margin_terms(total, present, inverse_sum)
            store(scratch, at, total / (total - 1) * (present - 1))
            store(scratch, at + WIDTH, rest)
            store(scratch, at + 2 * WIDTH, spread)
        for k in range(n_patterns):
            statistic = zero
            for s in range(n_strata):
                if terms[k, s, _SCALE] == 0:
                    continue
                at, listed = s * stratum_stride, k * n_strata + s
                used = _count(tiles, tile, rows, starts[listed], starts[listed + 1], sums)
                squares, drift = zero, zero
                for level in range(last):
                    excess = _counted(sums, level, used) - terms[k, s, _SHARE] * load(scratch, at, WIDTH)
                    squares, drift = squares + excess * excess * load(scratch, at + WIDTH, WIDTH), drift + excess
                    at += 2 * WIDTH
                # The excesses sum to zero, which gives the last level's.
                statistic = statistic + terms[k, s, _SCALE] * (squares + drift * drift * load(scratch, at, WIDTH))
            mean, variance = zero, zero  # In a loop of their own, these need not leave the registers.
            for s in range(n_strata):
                if terms[k, s, _SCALE] != 0:
                    at = (s + 1) * stratum_stride - 3 * WIDTH
                    mean = mean + load(scratch, at, WIDTH)
                    variance = variance + terms[k, s, _REST] * load(scratch, at + WIDTH, WIDTH)
                    variance = variance + terms[k, s, _SPREAD] * load(scratch, at + 2 * WIDTH, WIDTH)
            room = larger(statistic - mean - variance * (limits[k, _ABOVE] / larger(mean, 1) + limits[k, _BELOW]), 0)
            passed = flags(room * room > limits[k, _Z_SQUARED] * variance)
            if passed != 0:
                for lane in range(min(WIDTH, len(columns) - tile * WIDTH)):
                    if passed >> lane & 1:
                        _try(k, columns[tile * WIDTH + lane], contest)
                _tighten(k, log_p, bounds, steps, limits)


@kernel
def _tighten(k: int, log_p: Array, bounds: Array, steps: Array, limits: Array) -> None:
    """Set a pattern's limits, z² and c by its sign, to the strictest bound that its best tail so far allows."""
    while steps[k] < 0 or (steps[k] + 1 < len(bounds) and log_p[k] < bounds[steps[k] + 1, _LOG_P]):
        steps[k] += 1
    z, c = bounds[steps[k], _Z], bounds[steps[k], _C]
    # The exact test drops strata that cannot vary, so its mean lies between 1 and this one's: take the safer end.
    limits[k, _Z_SQUARED], limits[k, _ABOVE], limits[k, _BELOW] = z * z, max(c, 0.0), min(c, 0.0)

"""A linear model for each column, on its observed rows: what the target explains beyond some other terms."""

import math
from typing import NamedTuple

import numpy as np

from unmiss.arrays import Array
from unmiss.kernels import kernel
from unmiss.screen.stats.algebra import copy, dot, extend, project_out
from unmiss.screen.stats.contingency import GAP, log_tail, with_moments

_HUBER = 2.5  # In mean absolute residuals: two standard deviations, if they are normal.
_HUBER_ROUNDS = 8


class Regressions(NamedTuple):
    """An entry for each column. `freedom` is that of its test, and 0 if there is none.

    A measure has sums of squares, `explained` by the target and `unexplained` on `spare` degrees of freedom, and the
    target's `coefficients`. A column of categories has its `log_p` at once.
    """

    freedom: Array
    spare: Array
    explained: Array
    unexplained: Array
    log_p: Array
    coefficients: Array

    @classmethod
    def blank(cls, n_columns: int, n_contrasts: int) -> Regressions:
        freedom, spare, explained, unexplained, log_p = np.zeros((5, n_columns))
        return cls(freedom, spare, explained, unexplained, log_p, np.full((n_columns, n_contrasts), np.nan))


@kernel
def _temper(residuals: Array, basis: Array, n_seen: int) -> None:
    """Draw in the outlying residuals. The target plays no part in it, so the test stays valid."""
    given, tempered = residuals.copy(), residuals.copy()
    for _ in range(_HUBER_ROUNDS):
        limit = _HUBER * np.abs(tempered).sum() / n_seen
        for i in range(len(given)):
            tempered[i] = min(max(given[i], -limit), limit)
        copy(tempered, residuals)
        project_out(residuals, basis)
        for i in range(len(given)):
            given[i] -= tempered[i] - residuals[i]


@kernel
def _leverage(basis: Array, n_seen: int, total: float) -> float:
    """What the inverse sum is to a table's margin, had `total` rows the same unevenness of leverage."""
    squares = 0.0
    for i in range(basis.shape[1]):
        leverage = 0.0
        for k in range(len(basis)):
            leverage += basis[k, i] ** 2
        squares += leverage**2
    return (squares * n_seen + 2 * len(basis) + 1) / total


@kernel
def regress(
    columns: Array,
    values: Array,
    levels: Array,
    measured: Array,
    design: Array,
    contrasts: Array,
    robust: bool,
    starts: Array,
    directions: Array,
    fits: Regressions,
) -> None:
    """Fit some columns, whose `values` come in the same order. Terms are rows, and the design's first is constant.

    Column j gets `directions[starts[j]:starts[j + 1]]`, if there is such room: its residuals from the design alone, as
    orthonormal rows. There is one for a measure, and one less than the levels for categories.
    """
    n = design.shape[1]
    basis, seen = np.zeros((len(design) + len(contrasts) + GAP + 1, n)), np.zeros(n, np.bool_)
    known = tested = n_seen = 0
    for place, j in enumerate(columns):
        changed = False
        for i in range(n):
            changed |= seen[i] != (levels[j, i] != GAP)
            seen[i] = levels[j, i] != GAP
        if changed:
            known = extend(basis, np.int64(0), design, seen)  # type: ignore[arg-type]
            tested, n_seen = extend(basis, known, contrasts, seen), int(seen.sum())
        target = basis[known:tested].copy()
        if len(target) == 0:
            continue
        if measured[j]:
            own = np.zeros((1, n))
            for i in range(n):
                own[0, i] = values[place, i] if seen[i] else 0.0
            size = dot(own[0], own[0])
            project_out(own[0], basis[:known])
            if not dot(own[0], own[0]) > 1e-14 * size:
                continue
            if len(target) == len(contrasts):
                for a in range(len(target) - 1, -1, -1):
                    rest = dot(target[a], own[0])
                    for b in range(a + 1, len(target)):
                        rest -= dot(target[a], contrasts[b]) * fits.coefficients[j, b]
                    fits.coefficients[j, a] = rest / dot(target[a], contrasts[a])
            if robust:
                _temper(own[0], basis[:known], n_seen)
            size = dot(own[0], own[0])
            own /= math.sqrt(size)
        else:
            own = np.zeros((levels[j][seen].max(), n))
            for i in range(n):
                if seen[i] and levels[j, i] > 0:
                    own[levels[j, i] - 1, i] = 1
            own = basis[known : extend(basis, known, own, seen)].copy()
            copy(target, basis[known:tested])
        share = 0.0
        for a in range(len(own)):
            for b in range(len(target)):
                share += dot(own[a], target[b]) ** 2
        if measured[j]:
            fits.freedom[j], fits.spare[j] = len(target), n_seen - tested
            fits.explained[j], fits.unexplained[j] = size * share, size * max(1 - share, 1e-14)
        else:
            total = n_seen - known + 1.0
            test = with_moments(
                total * share,
                total,
                len(own) + 1.0,
                _leverage(own, n_seen, total),
                len(target) + 1.0,
                _leverage(target, n_seen, total),
            )
            fits.freedom[j], fits.log_p[j] = len(own) * len(target) * (test[2] > 0), log_tail(*test)
        for a in range(min(len(own), starts[j + 1] - starts[j])):
            for i in range(n):
                directions[starts[j] + a, i] = own[a, i]


def summed_log_p(statistics: Array, freedom: Array, directions: Array, spare: int) -> float:
    """The tail of a sum of chi-squares, as correlated as their columns' `directions` are beyond chance.

    The directions lie in a space of `spare` dimensions.
    """
    count, mean = len(directions), float(freedom.sum())
    products = directions @ directions.T if count < directions.shape[1] else directions.T @ directions
    excess = (np.square(products).sum() - count - count * (count - 1) / spare) * (spare + 1) / max(spare - 1, 1)
    return log_tail(float(statistics.sum()), mean, 2 * mean * (1 + max(0.0, float(excess)) / count))

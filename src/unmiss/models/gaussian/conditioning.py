"""Condition a multivariate normal on each row's observed cells, exactly.

Each of a few rows has a lane, so their small systems are solved in step. A row with fewer gaps than the others starts
with spare ones, in a dimension that is tied to nothing, and so gets the result that it would get alone.
"""

from typing import NamedTuple

import numpy as np

from unmiss.arrays import Array
from unmiss.kernels import bare_kernel
from unmiss.simd import aligned_zeros, larger, load, padded, repeated, root, store, total

_LANES = 8


class Conditioned(NamedTuple):
    """`distances` are squared, from the last gaps' mean to each of their corners, by their conditional covariance."""

    completed: Array
    last_variance: Array
    distances: Array
    summed_covariance: Array


def condition(z: Array, mean: Array, precision: Array, classes: int, covariances: bool) -> Conditioned:
    """Set each row's gaps M to `mean_M - inv(K_MM) K_MO (z_O - mean_O)`. With `covariances`, sum each `inv(K_MM)`."""
    (count, width), lengths = z.shape, np.count_nonzero(np.isnan(z), axis=1)
    room, most = padded(width + 1, _LANES), int(lengths.max(initial=0))
    order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    wider = np.zeros((room, room))
    wider[:width, :width] = precision
    completed, variance, distances = np.array(z, float, order="C"), np.zeros(count), np.zeros((count, classes))
    summed = np.zeros((room, room) if covariances else (0, 0))
    factor, inverse = aligned_zeros((2, most + 1, most, _LANES), float)
    _condition(
        completed,
        order,
        lengths,
        np.ascontiguousarray(mean),
        wider,
        np.zeros((_LANES, room)),
        np.zeros((_LANES, most + 1), np.uint32),
        factor,
        inverse,
        variance,
        distances,
        summed,
    )
    if covariances:
        summed = (summed + np.tril(summed, -1).T)[:width, :width]
    return Conditioned(completed, variance, distances, summed)


@bare_kernel
def _condition(
    z: Array,
    order: Array,
    lengths: Array,
    mean: Array,
    precision: Array,
    centred: Array,
    gaps: Array,
    factor: Array,
    inverse: Array,
    last_variance: Array,
    distances: Array,
    summed: Array,
) -> None:
    """Rows come in `order` of falling `lengths`. Below the m rows of the Cholesky `factor` is the right-hand side."""
    count, width, classes, zero = len(order), z.shape[1], distances.shape[1], repeated(0.0, _LANES)
    for start in range(0, count, _LANES):
        m, used = lengths[order[start]], _LANES if count - start > _LANES else count - start
        for lane in range(used):
            row = order[start + lane]
            found = m - lengths[row]
            for a in range(found):
                gaps[lane, a] = width
            for d in range(width):
                value = z[row, d] - mean[d]
                gaps[lane, found], centred[lane, d] = d, value if value == value else 0.0
                found += value != value
            for a in range(m):
                gap, pull = gaps[lane, a], zero
                for d in range(0, width, _LANES):
                    pull -= load(precision, (gap, d), _LANES) * load(centred, (lane, d), _LANES)
                factor[m, a, lane] = total(pull)
                for b in range(a + 1):
                    factor[a, b, lane] = precision[gap, gaps[lane, b]]
        # The diagonal holds reciprocals. Factoring the last row too is the forward substitution.
        for b in range(m):
            scale = zero
            for a in range(b, m + 1):
                rest = load(factor, (a, b, 0), _LANES)
                for c in range(b):
                    rest -= load(factor, (a, c, 0), _LANES) * load(factor, (b, c, 0), _LANES)
                if a == b:
                    scale = 1.0 / root(larger(rest, 1e-12))
                store(factor, (a, b, 0), scale if a == b else rest * scale)
        for a in range(m - 1, -1, -1):
            rest = load(factor, (m, a, 0), _LANES)
            for b in range(a + 1, m):
                rest -= load(factor, (b, a, 0), _LANES) * load(factor, (m, b, 0), _LANES)
            store(factor, (m, a, 0), rest * load(factor, (a, a, 0), _LANES))
        # Row a of `inverse` is column a of the factor's inverse, and its last row is row a of inv(K_MM).
        for a in range(m if len(summed) else 0):
            for b in range(a, m):
                rest = zero + (a == b)
                for c in range(a, b):
                    rest -= load(factor, (b, c, 0), _LANES) * load(inverse, (a, c, 0), _LANES)
                store(inverse, (a, b, 0), rest * load(factor, (b, b, 0), _LANES))
            for b in range(a + 1):
                rest = zero
                for c in range(a, m):
                    rest += load(inverse, (a, c, 0), _LANES) * load(inverse, (b, c, 0), _LANES)
                store(inverse, (m, b, 0), rest)
            for lane in range(used):
                for b in range(m - lengths[order[start + lane]], a + 1):
                    summed[gaps[lane, a], gaps[lane, b]] += inverse[m, b, lane]
        for lane in range(used):
            row, first = order[start + lane], m - classes
            for a in range(m - lengths[row], m):
                z[row, gaps[lane, a]] = mean[gaps[lane, a]] + factor[m, a, lane]
            last_variance[row] = factor[m - 1, m - 1, lane] * factor[m - 1, m - 1, lane]
            # The last gaps' own precision, the other gaps summed out, is the product of the factor's last block.
            for b in range(first, m if classes <= lengths[row] else 0):
                factor[b, b, lane], shared = 1 / factor[b, b, lane], 0.0
                for a in range(b, m):
                    shared -= factor[a, b, lane] * z[row, gaps[lane, a]]
                for a in range(first, m):
                    offset = shared + (factor[a, b, lane] if a >= b else 0.0)
                    distances[row, a - first] += offset * offset

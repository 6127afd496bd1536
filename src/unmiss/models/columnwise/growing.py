"""Grow one tree on binned features, from histograms of the rows' gradients."""

from typing import NamedTuple

import numpy as np

from unmiss.arrays import Array
from unmiss.kernels import subroutine
from unmiss.simd import (
    aligned_zeros,
    every,
    flags,
    greatest,
    load,
    lowest_flag,
    padded,
    positions,
    repeated,
    store,
    where,
)

BINS = 32
CHANNELS = 4  # A row's count of one, and three measures of its gradient.
FEATURE, EDGE, CHILD, LEAF = range(4)  # A node's fields. `CHILD` is the first of two, or itself in a leaf.
_TOGETHER = 8  # features whose splits are tried in step
_CELL = _TOGETHER * CHANNELS


class Growth(NamedTuple):
    """The data, and room to grow a tree in. A histogram is (bin, feature, channel)."""

    binned: Array
    least_rows: int
    sketch: Array
    rows: Array
    spare: Array
    spans: Array
    stack: Array
    histograms: Array

    @classmethod
    def of(cls, binned: Array, features: int, depth: int, least_rows: int) -> Growth:
        return cls(
            binned,
            least_rows,
            aligned_zeros((len(binned), CHANNELS), np.float32),
            np.zeros(len(binned), np.uint32),
            np.zeros(len(binned), np.uint32),
            np.zeros((2 ** (depth + 1), 2), np.uint32),
            np.zeros((depth + 2, 2), np.int64),
            aligned_zeros((depth + 2, BINS, padded(features, _TOGETHER), CHANNELS), np.float32),
        )


@subroutine
def grow(growth: Growth, features: Array, used: int, nodes: Array, root: int) -> int:
    """Grow depth first from the first `used` rows, and leave each node's at `rows[spans[node - root]]`.

    Returns the number of nodes. A node's histogram sits at its place on the stack. Only the smaller child's is counted;
    the other is what remains.
    """
    binned, least_rows, sketch, rows, spare, spans, stack, histograms = growth
    depth, cells = len(histograms) - 2, BINS * histograms.shape[2] * CHANNELS
    spans[0, 0], spans[0, 1], stack[0, 0], stack[0, 1] = 0, used, 0, 0
    size, top, counted = 1, 0, False
    while top >= 0:
        node, level = stack[top, 0], stack[top, 1]
        start, stop = spans[node, 0], spans[node, 1]
        if not counted and level < depth:
            for cell in range(top * cells, (top + 1) * cells, _CELL):
                store(histograms, cell, repeated(np.float32(0), _CELL))
            for r in range(start, stop):
                row, own = rows[r], load(sketch, (rows[r], 0), CHANNELS)
                for f in range(len(features)):
                    at = top, binned[row, features[f]], f, 0
                    store(histograms, at, load(histograms, at, CHANNELS) + own)
            for cell in range((top - 1) * cells, top * cells if top else -cells, _CELL):
                store(histograms, cell, load(histograms, cell, _CELL) - load(histograms, cell + cells, _CELL))
        place, edge = -1, 0
        if level < depth and stop - start >= 2 * least_rows:
            place, edge = _best_split(histograms, top, len(features), least_rows)
        counted = place < 0
        if place < 0:
            nodes[root + node, FEATURE], nodes[root + node, EDGE], nodes[root + node, CHILD] = 0, BINS - 1, root + node
            top -= 1
            continue
        feature, middle, moved = features[place], np.uint64(start), np.uint64(0)
        for r in range(start, stop):
            row = rows[r]
            goes_right = np.uint64(binned[row, feature] > edge)
            rows[middle] = spare[moved] = row
            middle, moved = middle + np.uint64(1) - goes_right, moved + goes_right
        for r in range(moved):
            rows[middle + r] = spare[r]
        nodes[root + node, FEATURE], nodes[root + node, EDGE], nodes[root + node, CHILD] = feature, edge, root + size
        nodes[root + node, LEAF] = 0
        spans[size, 0], spans[size, 1], spans[size + 1, 0], spans[size + 1, 1] = start, middle, middle, stop
        smaller = size + (moved < middle - start)
        stack[top, 0], stack[top + 1, 0] = 2 * size + 1 - smaller, smaller
        stack[top, 1] = stack[top + 1, 1] = level + 1
        size, top = size + 2, top + 1
    return size


@subroutine
def _best_split(histograms: Array, top: int, n_features: int, least_rows: int) -> tuple[int, int]:
    """The (feature's place, last bin on the left) that most reduces the gradients' variance, or (-1, 0)."""
    most, place, edge = np.float32(0), -1, 0
    for first in range(0, n_features, _TOGETHER):
        sums = repeated(np.float32(0), _CELL)
        for b in range(BINS):
            sums += load(histograms, (top, b, first, 0), _CELL)
        count, all1, all2, all3 = every(sums, 4, 0), every(sums, 4, 1), every(sums, 4, 2), every(sums, 4, 3)
        unsplit = (all1 * all1 + all2 * all2 + all3 * all3) / (count + least_rows)
        best, edges, sums = unsplit, repeated(np.int32(0), _TOGETHER), repeated(np.float32(0), _CELL)
        for b in range(BINS - 1):
            sums += load(histograms, (top, b, first, 0), _CELL)
            n, g1, g2, g3 = every(sums, 4, 0), every(sums, 4, 1), every(sums, 4, 2), every(sums, 4, 3)
            others, h1, h2, h3 = count - n, all1 - g1, all2 - g2, all3 - g3
            gain = (g1 * g1 + g2 * g2 + g3 * g3) / (n + least_rows) + (h1 * h1 + h2 * h2 + h3 * h3) / (
                others + least_rows
            )
            better = (n >= least_rows) & (others >= least_rows) & (gain > best)
            best, edges = where(better, gain, best), where(better, b, edges)
        gains = best - unsplit
        if greatest(gains) > most:
            most = greatest(gains)
            lane = lowest_flag(flags(gains == most))
            place, edge = first + lane, greatest(where(positions(_TOGETHER) == lane, edges, 0))
    return place, edge

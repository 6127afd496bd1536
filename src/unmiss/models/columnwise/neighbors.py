"""Find the rows most like a given one, under a distance weighted for one target column."""

from dataclasses import dataclass

import numpy as np

from unmiss.arrays import Array
from unmiss.kernels import bare_kernel
from unmiss.models.columnwise.tiles import TILE, Tiles
from unmiss.simd import load, magnitude, repeated, root, smaller, store, where

NEIGHBOURS = 32
PAIR_FEATURES = 6
MOST_DISTANCE_COLUMNS = 24  # Which of them a row knows must fit the bits of an int32.
FARTHEST = 1e3
_TILES_SEARCHED = 18
_TILE_MASK = 0xFFF
_NUMBER_CAP = 3.0
_MANY_LEVELS = 50


@dataclass(frozen=True)
class NeighborIndex:
    """Rows that have the target, over the columns that bear on it.

    A cap of 1 on a difference makes any two labels equally far apart. Gaps hold estimates. In a query these count for
    `reliability` of their weight, and a donor pays for its own through its handicap. `known` has a bit for each column.
    """

    points: Array
    known: Array
    weights: Array
    reliability: Array
    tiles: Tiles
    landmarks: Tiles | None
    pace: Array

    @classmethod
    def of(cls, points: Array, known: Array, weights: Array, reliability: Array, levels: Array) -> NeighborIndex:
        """Cut the donors into tiles of like rows. A tile's landmarks are its two quartile points."""
        points, weights, reliability = (
            np.ascontiguousarray(part, np.float32) for part in (points, weights, reliability)
        )
        caps = np.where(levels > 0, 1, _NUMBER_CAP).astype(np.float32)
        # A scrambled trace of each position breaks ties, which would otherwise favour the top of a sorted table.
        trace = 1e-3 * (np.arange(len(points)) * 0.6180339887 % 1)
        handicaps = (~known) @ (0.5 * weights * (1 - reliability)) + trace
        tiles = Tiles.of(points, handicaps, _tile_order(points, weights, caps), caps, TILE - 1)
        # Among hundreds of labels no landmark matches, but a tile holds a run of codes: so near codes lead to it.
        pace = np.where(levels > _MANY_LEVELS, 4 / np.maximum(levels, 1), 1).astype(np.float32)
        landmarks = None
        if (count := len(tiles.points)) > _TILES_SEARCHED:
            quartiles = (tiles.quantiles([TILE // 4, -TILE // 4]) * pace).reshape(count, -1)
            landmarks = Tiles.of(quartiles, np.zeros(count), np.arange(count), np.tile(caps, 2), _TILE_MASK)
        flagged = (known @ (1 << np.arange(len(caps)))).astype(np.int32)
        return cls(points, flagged, weights, reliability, tiles, landmarks, pace)

    def nearest(self, points: Array, known: Array, barred: Array | None = None) -> tuple[Array, Array]:
        """As `Tiles.nearest`, in the most promising tiles, so that the cost hardly grows with their number."""
        weights, visits = self.weights * np.where(known, 1, self.reliability), None
        if self.landmarks:
            visits = self.landmarks.nearest(np.tile(points * self.pace, 2), np.tile(weights, 2), _TILES_SEARCHED)[0]
        return self.tiles.nearest(points, weights, NEIGHBOURS, visits, barred)

    def pair_features(self, points: Array, known: Array, found: Array, distances: Array, shifts: Array) -> Array:
        """(queries, features, neighbours) for attention to weigh each neighbour by."""
        width = len(self.weights)
        pair_features = np.empty((len(found), width + PAIR_FEATURES, NEIGHBOURS), np.float32)
        query = np.ascontiguousarray(points), np.ascontiguousarray(known)
        scales = self.weights, self.reliability, self.tiles.caps
        _describe_pairs(*query, self.points, self.known[found], *scales, found, pair_features)
        pair_features[:, width], pair_features[:, -1] = np.minimum(distances, FARTHEST), shifts
        return pair_features


def _tile_order(points: Array, weights: Array, caps: Array) -> Array:
    """Donors in the order of a k-d tree's leaves, each of one tile."""
    order = np.argsort(np.arange(len(points)) * 0.7548776662 % 1)
    spans = [(0, len(points))]
    while spans:
        start, stop = spans.pop()
        if stop - start > TILE:
            rows = order[start:stop]
            sample = points[rows[:: len(rows) // 64]]
            spread = np.minimum(np.abs(sample[:32] - sample[-32:]), caps).sum(axis=0) * weights
            half = -(-len(rows) // TILE) // 2 * TILE
            order[start:stop] = rows[np.argpartition(points[rows, spread.argmax()], half)]
            spans += [(start, start + half), (start + half, stop)]
    return order


@bare_kernel
def _describe_pairs(
    points: Array,
    known: Array,
    donors: Array,
    donors_known: Array,
    weights: Array,
    reliability: Array,
    caps: Array,
    found: Array,
    pair_features: Array,
) -> None:
    width, zero = len(caps), repeated(np.float32(0), NEIGHBOURS)
    for q in range(len(found)):
        for k in range(width):
            for n in range(NEIGHBOURS):
                pair_features[q, k, n] = donors[np.uint32(found[q, n]), k]
        shared = equal = rooted = unknown = zero
        for k in range(width):
            gap = smaller(magnitude(load(pair_features, (q, k, 0), NEIGHBOURS) - points[q, k]), caps[k])
            has = (load(donors_known, (q, 0), NEIGHBOURS) & (known[q, k] << k)) > 0
            both = where(has, zero + weights[k], 0)
            store(pair_features, (q, k, 0), where(has, gap, gap * reliability[k]))
            shared += both
            equal += where(gap == 0, both, 0)
            rooted += both * root(gap)
            unknown += where(has, zero, known[q, k] * weights[k] * (1 - reliability[k]))
        store(pair_features, (q, width + 1, 0), unknown)
        store(pair_features, (q, width + 2, 0), 1 - equal / (shared + 0.05))
        store(pair_features, (q, width + 3, 0), rooted / (shared + 0.01))
        store(pair_features, (q, width + 4, 0), where(rooted == 0, 0 - shared, 0))

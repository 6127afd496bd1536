"""Points laid out in tiles, and the search for a query's nearest among some of those tiles.

The distance is `handicap + sum(weight * min(|difference|, cap))`. Distances are compared by their bits, which order as
integers do and leave room at the bottom for a point's place, so that few are equal.
"""

from dataclasses import dataclass

import numpy as np

from unmiss.arrays import Array
from unmiss.kernels import bare_kernel
from unmiss.simd import (
    aligned_zeros,
    bits,
    count_true,
    flags,
    greatest,
    least,
    load,
    lowest_flag,
    magnitude,
    padded,
    positions,
    repeated,
    smaller,
    store,
    where,
)

TILE = 128
_PARTS = 4
_PART = TILE // _PARTS  # As many distances as stay in the registers.
_HALF = TILE // 2  # As many flags as fit a word.
_FEW = 16
_INFINITY = 0x7F800000


@dataclass(frozen=True)
class Tiles:
    """`points` is (tile, part, dimension, place). Keys end in the bits of a point's place that are in `place_mask`."""

    points: Array
    members: Array
    handicaps: Array
    caps: Array
    place_mask: int

    @classmethod
    def of(cls, points: Array, handicaps: Array, order: Array, caps: Array, place_mask: int) -> Tiles:
        """The last tile is made up with its own points again, infinitely far."""
        places = np.arange(padded(len(order), TILE))
        last = len(places) - TILE
        places[last:] = last + np.arange(TILE) % (len(order) - last)
        members = order[places].astype(np.int32).reshape(-1, _PARTS, _PART)
        laid_out, added = aligned_zeros((len(members), _PARTS, len(caps), _PART), np.float32), handicaps[members]
        laid_out[:] = points.take(members, axis=0).swapaxes(2, 3)
        added.ravel()[len(order) :] = np.inf
        return cls(laid_out, members, added.astype(np.float32), caps, place_mask)

    def quantiles(self, ranks: list[int]) -> Array:
        """(tile, rank, dimension)."""
        by_dimension = self.points.swapaxes(1, 2).reshape(len(self.points), -1, TILE)
        return np.sort(by_dimension, axis=2)[:, :, ranks].swapaxes(1, 2)

    def nearest(
        self, queries: Array, weights: Array, count: int, visits: Array | None = None, barred: Array | None = None
    ) -> tuple[Array, Array]:
        """Each query's `count` nearest members and their distances, nearest first, from the tiles that it `visits`.

        `barred` is a (start, stop) range of members that a query may not use. Unfilled places are infinitely far.
        """
        if visits is None:
            visits = np.tile(np.arange(len(self.points), dtype=np.int32), (len(queries), 1))
        barred = np.zeros((len(queries), 2), np.int32) if barred is None else barred.astype(np.int32)
        found, distances = np.zeros((len(queries), count), np.int32), np.full((len(queries), count), np.inf, np.float32)
        keys, lowest, candidates, owners = aligned_zeros((4, (visits.shape[1] + 1) * TILE), np.int32)
        _search(
            np.ascontiguousarray(queries, np.float32),
            np.ascontiguousarray(weights, np.float32),
            barred,
            visits,
            np.argsort(visits[:, 0]),  # Queries that share tiles find them in the processor's cache.
            self.points,
            self.members,
            self.handicaps,
            self.caps,
            self.place_mask,
            keys,
            lowest,
            candidates,
            owners,
            found,
            distances.view(np.int32),
        )
        return found, distances


@bare_kernel
def _search(
    queries: Array,
    weights: Array,
    barred: Array,
    visits: Array,
    order: Array,
    points: Array,
    members: Array,
    handicaps: Array,
    caps: Array,
    place_mask: int,
    keys: Array,
    lowest: Array,
    candidates: Array,
    owners: Array,
    found: Array,
    best: Array,
) -> None:
    wanted, far = found.shape[1], repeated(np.int32(_INFINITY), _PART)
    for turn in range(len(order)):
        q = order[turn]
        store(lowest, 0, repeated(np.int32(_INFINITY), TILE))
        for visit in range(visits.shape[1]):
            tile = visits[q, visit]
            for part in range(_PARTS):
                distance = load(handicaps, (tile, part, 0), _PART)
                for k in range(len(caps)):
                    apart = magnitude(load(points, (tile, part, k, 0), _PART) - queries[q, k])
                    distance += weights[q, k] * smaller(apart, caps[k])
                key = bits(distance) & ~place_mask | (positions(_PART) + (tile * TILE + part * _PART)) & place_mask
                member = load(members, (tile, part, 0), _PART)
                key = where((member >= barred[q, 0]) & (member < barred[q, 1]), far, key)
                store(keys, visit * TILE + part * _PART, key)
                store(lowest, part * _PART, smaller(key, load(lowest, part * _PART, _PART)))
        # A bound that enough of the places' lowest keys meet lets hardly any other keys through.
        left, right = load(lowest, 0, _HALF), load(lowest, _HALF, _HALF)
        low, bound = least(smaller(left, right)) - 1, greatest(smaller(load(lowest, 0, TILE), _INFINITY - 1))
        while bound - low > 1:
            middle = (low + bound) >> 1
            under = count_true(left <= middle) + count_true(right <= middle)
            low, bound = (middle, bound) if under < wanted else (low, middle)
            if 0 <= under - wanted < 3:
                break
        count = 0
        for start in range(0, visits.shape[1] * TILE, _HALF):
            passed = flags(load(keys, start, _HALF) <= bound)
            while passed:
                at = start + lowest_flag(passed)
                candidates[count], owners[count] = (
                    keys[at],
                    members[visits[q, at // TILE], at // _PART % _PARTS, at % _PART],
                )
                count, passed = count + 1, passed & (passed - 1)
        store(candidates, count, far)
        for c in range(count):
            rank = 0
            for others in range(0, count, _FEW):
                rank += count_true(load(candidates, others, _FEW) < candidates[c])
            while rank < wanted and best[q, rank] == candidates[c]:
                rank += 1
            if rank < wanted:
                best[q, rank], found[q, rank] = candidates[c], owners[c]

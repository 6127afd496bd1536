"""The distinct patterns of gaps among columns and groups."""

from dataclasses import dataclass

import numpy as np

from unmiss.arrays import Array
from unmiss.parallel import blocks
from unmiss.screen.groups import Groups
from unmiss.screen.stats.contingency import GAP


@dataclass(frozen=True)
class Gaps:
    """Each column's gaps as packed bits, how many values it has, and in how many classes."""

    bits: Array
    observed: Array
    classes_seen: Array
    n_rows: int

    @classmethod
    def of(cls, levels: Array, classes: Array) -> Gaps:
        n_columns, n_rows = levels.shape
        bits = np.empty((n_columns, (n_rows + 7) // 8), np.uint8)
        for part in blocks(n_columns, max(1, 2**22 // n_rows)):
            bits[part] = np.packbits(levels[part] == GAP, axis=1)
        seen = np.zeros(n_columns, np.int64)
        for label in range(classes.max() + 1):
            seen += (~bits & np.packbits(classes == label)).any(axis=1)
        return cls(bits, n_rows - np.bitwise_count(bits).sum(axis=1, dtype=np.int64), seen, n_rows)

    def of_groups(self, groups: Groups) -> Array:
        """A group is missing wherever a member is."""
        bits, filled = np.zeros((len(groups.labels), self.bits.shape[1]), np.uint8), groups.sizes > 0
        if filled.any():
            bits[filled] = np.bitwise_or.reduceat(self.bits[groups.columns], groups.starts[:-1][filled])
        return bits


@dataclass(frozen=True)
class Patterns:
    """`gaps` is (patterns, rows). A column or group with nothing to correct has the number after the last pattern."""

    gaps: Array
    of_columns: Array
    of_groups: Array

    @classmethod
    def among(cls, gaps: Gaps, columns: Array, groups: Groups, *, by_group: bool) -> Patterns:
        """The patterns of some columns, and perhaps of the groups taken jointly."""
        bits = np.concatenate([gaps.bits, gaps.of_groups(groups)])
        wanted = np.zeros(len(bits), bool)
        wanted[columns], wanted[len(gaps.bits) :] = True, by_group
        missing = np.bitwise_count(bits).sum(axis=1, dtype=np.int64)
        units = np.flatnonzero(wanted & (missing > 0) & (missing < gaps.n_rows))
        seen: dict[bytes, int] = {}
        found = [seen.setdefault(row.tobytes(), len(seen)) for row in bits[units]]
        numbers = np.full(len(bits), len(seen))
        numbers[units] = found
        distinct = np.frombuffer(b"".join(seen), np.uint8).reshape(-1, bits.shape[1])
        unpacked = np.unpackbits(distinct, axis=1, count=gaps.n_rows).view(bool)
        return cls(unpacked, numbers[: len(gaps.bits)], numbers[len(gaps.bits) :])

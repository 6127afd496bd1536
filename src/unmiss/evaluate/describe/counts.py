"""Count a table's gaps exactly, a batch of rows at a time, in bounded memory."""

import numpy as np

from unmiss.arrays import Array

_MOST_BANDS = 900
_MOST_PATTERNS = 1_000_000
_MOST_PATTERN_BYTES = 50_000_000


class GapCounts:
    """`by_column` counts each column's gaps, and `by_row[k]` the rows with `k` gaps.

    When patterns are too many to keep, the rarest are forgotten, and `patterns_exact` turns false.
    """

    def __init__(self, n_columns: int) -> None:
        self.n_rows, self.n_columns = 0, n_columns
        self.by_row = np.zeros(n_columns + 1, np.int64)
        self.patterns_exact = True
        self._patterns = pattern_keys(np.zeros((0, n_columns), bool))
        self._pattern_counts = np.zeros(0, np.int64)
        self._band_size = 1
        self._bands = np.zeros((0, n_columns), np.int64)

    def add(self, gaps: Array) -> None:
        """Count the next rows, given as a (rows, columns) mask."""
        if len(gaps):
            self.by_row += np.bincount(gaps.sum(axis=1, dtype=np.int32), minlength=len(self.by_row))
            self._add_patterns(gaps)
            self._add_bands(gaps)
            self.n_rows += len(gaps)

    @property
    def by_column(self) -> Array:
        return self._bands.sum(axis=0)

    @property
    def n_patterns(self) -> int:
        return len(self._patterns)

    def commonest_patterns(self, most: int) -> tuple[Array, Array]:
        """The patterns as a mask, and how many rows have each."""
        top = np.argsort(-self._pattern_counts, kind="stable")[:most]
        packed = self._patterns[top].view(np.uint8).reshape(len(top), -1)
        return np.unpackbits(packed, axis=1, count=self.n_columns).astype(bool), self._pattern_counts[top]

    def band_shares(self) -> Array:
        """The share of gaps in each column of each band of consecutive rows."""
        sizes = np.minimum(self._band_size, self.n_rows - self._band_size * np.arange(len(self._bands)))
        return self._bands / sizes[:, None]

    def _add_patterns(self, gaps: Array) -> None:
        most = min(_MOST_PATTERNS, _MOST_PATTERN_BYTES // self._patterns.itemsize)
        if self.n_patterns > most:
            kept = np.argsort(-self._pattern_counts, kind="stable")[:most]
            self._patterns, self._pattern_counts = self._patterns[kept], self._pattern_counts[kept]
            self.patterns_exact = False
        found, counts = np.unique(pattern_keys(gaps), return_counts=True)
        self._patterns, places = np.unique(np.concatenate([self._patterns, found]), return_inverse=True)
        self._pattern_counts = np.bincount(places, np.concatenate([self._pattern_counts, counts])).astype(np.int64)

    def _add_bands(self, gaps: Array) -> None:
        while self.n_rows + len(gaps) > _MOST_BANDS * self._band_size:
            self._band_size *= 2
            self._bands = np.add.reduceat(self._bands, np.arange(0, len(self._bands), 2), axis=0)
        spilled = self.n_rows % self._band_size
        starts = np.maximum(np.arange(-spilled, len(gaps), self._band_size), 0)
        bands = np.array([np.add.reduceat(column, starts, dtype=np.int64) for column in gaps.T]).T
        if spilled:
            self._bands[-1] += bands[0]
        self._bands = np.vstack([self._bands, bands[1:] if spilled else bands])


def pattern_keys(gaps: Array) -> Array:
    """One sortable value for each row of a mask, equal for equal rows."""
    n_bytes = 8 * -(-gaps.shape[1] // 64)
    packed = np.zeros((len(gaps), n_bytes), np.uint8)
    packed[:, : -(-gaps.shape[1] // 8)] = np.packbits(np.ascontiguousarray(gaps), axis=1)
    return packed.view(np.uint64 if n_bytes == 8 else f"V{n_bytes}").ravel()

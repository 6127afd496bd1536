"""One-hot encoding of label columns."""

from functools import cached_property

import numpy as np

from unmiss.arrays import Array
from unmiss.stored import require, shaped, stored

MOST_LEVELS = 64


@stored("one-hot")
class OneHot:
    """A number keeps one column. A label gets one for each of its `most` commonest levels; rarer ones are all zeros."""

    levels: Array
    most: int = MOST_LEVELS

    def __post_init__(self) -> None:
        require(shaped(self.levels, np.int64, None) and self.levels.min(initial=0) >= 0 and self.most > 0, "levels")

    @cached_property
    def starts(self) -> Array:
        """Column `j` spans `starts[j]:starts[j + 1]`."""
        return np.concatenate([[0], np.cumsum(np.clip(self.levels, 1, self.most))])

    @cached_property
    def owners(self) -> Array:
        """The table column behind each encoded column."""
        return np.repeat(np.arange(len(self.levels)), np.diff(self.starts))

    @property
    def width(self) -> int:
        return int(self.starts[-1])

    def encode(self, x: Array) -> Array:
        """The float32 matrix, with NaN across the span of each gap."""
        z = x.astype(np.float32)
        if not self.levels.any():
            return z
        z = z.take(self.owners, axis=1)
        indicators = np.flatnonzero(self.levels[self.owners])
        codes = z[:, indicators]
        z[:, indicators] = np.where(np.isnan(codes), codes, codes == indicators - self.starts[self.owners[indicators]])
        return z

    def decode(self, z: Array) -> Array:
        """Numbers, and the strongest level of each label, from a matrix without gaps."""
        x = z[:, self.starts[:-1]].astype(float)
        for j in np.flatnonzero(self.levels):
            x[:, j] = z[:, self.starts[j] : self.starts[j + 1]].argmax(axis=1)
        return x

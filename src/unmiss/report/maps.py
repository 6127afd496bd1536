"""Shaded grids, laid out by the browser: loading Matplotlib would take longer than describing a million rows."""

import base64
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
lazy from PIL import Image

from unmiss.arrays import Array

_PALE, _BLUE = (237, 241, 245), (33, 102, 165)
_MOST_LABELS, _SPARSE_LABELS = 60, 20


@dataclass(frozen=True)
class GapMap:
    """`shares` is (bands of rows, bands of columns). Columns run down the page, so that their names read level."""

    caption: str
    shares: Array
    columns: Sequence[str]
    n_rows: int

    @property
    def labels(self) -> Sequence[str]:
        """Every column's name or, if they are many, the name at the middle of each of some equal bands."""
        count = len(self.columns)
        if count <= _MOST_LABELS:
            return self.columns
        return [self.columns[int((band + 0.5) * count / _SPARSE_LABELS)] for band in range(_SPARSE_LABELS)]

    @property
    def ticks(self) -> list[tuple[str, float]]:
        """A few round row numbers, each with its place in percent."""
        power = 10 ** max(0, math.floor(math.log10(self.n_rows / 4)))
        step = next(power * factor for factor in (1, 2, 5, 10) if 4 * power * factor >= self.n_rows)
        return [(f"{row:,}", 100 * (row - 0.5) / self.n_rows) for row in range(step, self.n_rows + 1, step)]

    @property
    def image(self) -> str:
        """A PNG as a data address. The square root lets a few gaps among many cells show."""
        picture = Image.fromarray(np.ceil(255 * np.sqrt(self.shares.T)).astype(np.uint8))
        picture.putpalette(np.linspace(_PALE, _BLUE, 256).round().astype(np.uint8).tobytes())
        png = io.BytesIO()
        picture.save(png, "png")
        return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()


@dataclass(frozen=True)
class HeatMap:
    """A square matrix of values from -1 to 1."""

    caption: str
    values: Array
    labels: Sequence[str]

"""A pair of columns that locates each row."""

import numpy as np

from unmiss.arrays import Array
from unmiss.stored import require, stored
from unmiss.table.kinds import Source

DEGREE_LIMITS = ((-90, 90), (-180, 360))  # of a latitude, and of a longitude in either convention


@stored("coordinates")
class Coordinates:
    """`column_indices` are a latitude and a longitude in degrees or, if `is_planar`, a northing and an easting."""

    column_indices: list[int]
    is_planar: bool
    source: Source
    invalid_count: int = 0  # rows at fit whose degrees were out of range

    def __post_init__(self) -> None:
        require(len(self.column_indices) == 2, "coordinates")

    def to_points(self, values: Array) -> Array:
        """Convert (rows, 2) `values` to Cartesian points, with NaN where a value is missing or out of range.

        Degrees go onto the unit sphere, where the nearest points are those at the least great-circle distance.
        """
        if self.is_planar:
            return np.where(np.isnan(values).any(axis=1, keepdims=True), np.nan, values)
        latitudes, longitudes = np.radians(values).T
        radii = np.cos(latitudes)
        points = np.column_stack([radii * np.cos(longitudes), radii * np.sin(longitudes), np.sin(latitudes)])
        return np.where((np.isnan(values) | find_invalid_degrees(values)).any(axis=1, keepdims=True), np.nan, points)


def find_invalid_degrees(values: Array) -> Array:
    """Return the mask of the (rows, 2) latitudes and longitudes that are out of range."""
    lows, highs = np.transpose(DEGREE_LIMITS)
    return (values < lows) | (values > highs)

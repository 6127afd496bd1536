"""When all related series are out, fall back on a straight line unless held-out outages show the model to be better."""

import numpy as np

from unmiss.arrays import Array
from unmiss.stored import require, shaped, stored

_MIN_CELL_COUNT = 20  # held out at a distance or beyond
_TESTED_DISTANCE_QUANTILE = 0.95
_MIN_Z_SCORE = 0.5  # of the gain over the line. The model has its full weight one unit above it.
# Beyond the tested distances, the model's weight goes from 0 to 1 between these ratios of its error to the line's.
_UNTESTED_ERROR_RATIOS = (0.85, 0.55)
_UNTESTED_WEIGHT = 0.5  # if too few such cells were held out


@stored("line-fallback")
class LineFallback:
    """The model's `weights` against the line, in each class of distance and last beyond `max_tested_distance`."""

    distance_edges: Array
    max_tested_distance: float
    weights: Array

    def __post_init__(self) -> None:
        require(shaped(self.weights, np.float64, len(self.distance_edges) + 2), "line fallback")

    def get_weights(self, distances: Array) -> Array:
        """`distances` are in time steps to the nearest observed cell, and NaN where a related series is observed."""
        classes = np.where(distances > self.max_tested_distance, -1, np.searchsorted(self.distance_edges, distances))
        return np.where(np.isnan(distances), 1, self.weights[classes])


def fit_line_fallbacks(
    errors: list[Array], distances: list[Array], clusters: list[Array], distance_edges: Array
) -> list[LineFallback]:
    """Fit each column, given its entry of each list. The average column counts as much as its own few outages."""
    columns = np.repeat(np.arange(len(errors)), list(map(len, distances)))
    is_outage = ~np.isnan(np.concatenate(distances))
    all_errors, all_distances, all_clusters = (
        np.hstack(item)[..., is_outage] for item in (errors, distances, clusters)
    )
    weights = ((columns[is_outage] == index) + 1 / len(errors) for index in range(len(errors)))
    return [_fit_column(all_errors * item, all_distances, all_clusters, distance_edges) for item in weights]


def _fit_column(errors: Array, distances: Array, clusters: Array, distance_edges: Array) -> LineFallback:
    """`errors` is (2, cells) of the model's absolute errors and the line's. They are dependent within `clusters`."""
    weights, untested_weight, max_distance = list[float](), _UNTESTED_WEIGHT, 0.0
    for min_distance in (-1, *distance_edges):
        mask = distances > min_distance
        if np.count_nonzero(mask) >= _MIN_CELL_COUNT:
            gains = np.bincount(clusters[mask], errors[1, mask] - errors[0, mask])
            weight = np.clip(gains.sum() / (np.linalg.norm(gains) + 1e-300) - _MIN_Z_SCORE, 0, 1)
            error_ratio = errors[0, mask].sum() / (errors[1, mask].sum() + 1e-300)
            untested_weight = weight * np.interp(error_ratio, _UNTESTED_ERROR_RATIOS[::-1], (1, 0))
            max_distance = float(np.quantile(distances[mask], _TESTED_DISTANCE_QUANTILE))
            weights.append(weight)
        else:
            weights.append(weights[-1] if weights else untested_weight)
    return LineFallback(distance_edges, max_distance, np.array([*weights, untested_weight], float))

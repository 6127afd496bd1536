"""Predict a number or a label from the nearest located rows, by kriging. The cost is linear in the rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import scipy

from unmiss.arrays import Array
from unmiss.models.predictors.base import (
    Evidence,
    Inputs,
    LabelEvidence,
    NumberEvidence,
    PredictorModel,
    Target,
    count_pairs,
)
from unmiss.models.predictors.covariates import Covariates, solve_least_squares
from unmiss.parallel import blocks
from unmiss.stored import require, shaped, stored, within

_NEIGHBOR_COUNT = 16
_MAX_POINT_COUNT = 250_000
_MAX_SELECTION_CELL_COUNT = 400
_MIN_REFERENCE_COUNT, _MAX_REFERENCE_COUNT = 4, 2_000  # points, for the variogram
_BLOCK_ROW_COUNT = 2_048
# A range is a multiple of the typical distance to a neighbour, and a nugget of the semivariance at that distance.
_RANGE_AND_NUGGET_FACTORS = ((32, 0.003), (8, 0.003), (2, 0.003), (8, 0.1), (2, 0.1), (8, 0.5), (3, 1.5))


@stored("covariance")
class Covariance:
    """A Matérn correlation with a smoothness of 1/2 or, if `is_smooth`, 3/2. `nugget` is the noise variance."""

    is_smooth: bool
    range: float
    nugget: float

    def correlate(self, distances: Array) -> Array:
        scaled = distances / self.range
        return np.exp(-scaled) * (1 + scaled) if self.is_smooth else np.exp(-scaled)


@dataclass(frozen=True)
class _Neighborhoods:
    """For each of some points: its neighbours, its distances to them, and their distances to one another."""

    indices: Array
    distances: Array
    mutual_distances: Array

    @classmethod
    def find(cls, tree: Any, points: Array, own_indices: Array | None = None) -> _Neighborhoods:
        """A point that is in the `tree` at `own_indices` is not its own neighbour."""
        count = min(_NEIGHBOR_COUNT, tree.n - 1)
        distances, indices = tree.query(points, np.arange(1, count + 1 + (own_indices is not None)))
        if own_indices is not None:
            others = np.argsort(indices == own_indices[:, None], axis=1, kind="stable")[:, :count]
            distances, indices = np.take_along_axis(distances, others, 1), np.take_along_axis(indices, others, 1)
        offsets = tree.data[indices] - points[:, None]
        squares = np.square(distances)[:, :, None] - offsets @ offsets.swapaxes(1, 2)
        return cls(indices, distances, np.sqrt(np.maximum(squares + squares.swapaxes(1, 2), 0)))

    def solve(self, covariance: Covariance) -> Array:
        """Return the neighbours' weights."""
        matrices = covariance.correlate(self.mutual_distances) + covariance.nugget * np.eye(self.distances.shape[1])
        return np.linalg.solve(matrices, covariance.correlate(self.distances)[..., None])[..., 0]


@stored("kriging")
class Kriging(PredictorModel):
    """`values` holds the codes of labels at `points`, or the residuals of numbers from the `covariates`.

    `variogram` is (2, count): distances to the nearest point, and the novelty of a point at each.
    """

    column_indices: list[int]
    points: Array
    values: Array
    class_count: int
    covariance: Covariance
    variogram: Array
    covariates: Covariates | None
    coefficients: Array

    def __post_init__(self) -> None:
        require(shaped(self.points, np.float64, len(self.values), None) and len(self.values) > 1, "points")
        require(not self.class_count or within(self.values, 0, self.class_count), "labels")

    @cached_property
    def _tree(self) -> Any:
        return _build_tree(self.points)

    def bind(self, inputs: Inputs, feature_index: int) -> Callable[[Array], Evidence]:
        tree = self._tree

        def predict(rows: Array) -> Evidence:
            points = inputs.get_points(self.column_indices, rows)
            return self.build_evidence(inputs, rows, *_compute_weights(tree, self.covariance, points))

        return predict

    def build_evidence(self, inputs: Inputs, rows: Array, indices: Array, weights: Array, distances: Array) -> Evidence:
        values, novelties = self.values[indices], np.interp(distances, self.variogram[0], self.variogram[1], right=1)
        # The covariance suits the distances between neighbours, and would carry their slope far beyond them.
        weights = weights * (1 - novelties[:, None] ** 2)
        if self.covariates is None:
            cells = np.repeat(np.arange(len(rows)), indices.shape[1])
            votes = count_pairs(cells, values.ravel(), (len(rows), self.class_count), weights.ravel())
            return LabelEvidence([votes], novelties[None])
        effects, sizes = np.einsum("ij,ij->i", weights, values), np.abs(weights)
        spreads = np.einsum("ij,ij->i", sizes, np.abs(values - effects[:, None])) / (sizes.sum(axis=1) + 1e-9)
        linear_part = self.covariates.build_design(inputs.features, rows) @ self.coefficients
        return NumberEvidence(linear_part, effects[None], novelties[None], spreads)


def fit_kriging(
    inputs: Inputs, column_indices: list[int], target: Target, covariates: Covariates | None
) -> tuple[Kriging, Evidence] | None:
    """Return the model, and evidence for each test row from the other rows; or None if too few rows are located."""
    rows = target.limit_rows(_MAX_POINT_COUNT)
    all_points = inputs.get_points(column_indices, rows)
    test_points, is_located = all_points[: len(target.test_rows)], ~np.isnan(all_points[:, 0])
    rows, points, test_mask = rows[is_located], all_points[is_located], is_located[: len(test_points)]
    if test_mask.sum() <= _NEIGHBOR_COUNT + 1:
        return None
    tree, values = _build_tree(points), target.values[rows]
    sample = np.arange(min(int(test_mask.sum()), _MAX_SELECTION_CELL_COUNT))
    design = np.ones((len(rows), 1)) if covariates is None else covariates.build_design(inputs.features, rows)
    neighborhoods = _Neighborhoods.find(tree, points[sample], sample)
    covariance = _select_covariance(neighborhoods, target.embed(values), design)
    indices, weights, distances = _compute_weights(tree, covariance, test_points, np.cumsum(test_mask) - 1)
    coefficients = np.zeros(0)
    if covariates is not None:
        innovations = _compute_innovations(np.column_stack([values, design]), indices[test_mask], weights[test_mask])
        coefficients = solve_least_squares(innovations[:, 1:], innovations[:, 0])
        # The neighbours explain nearly all of an intercept, so its estimate from the innovations is unreliable.
        coefficients[0] += np.mean(values - design @ coefficients)
        values = values - design @ coefficients
    variogram = _estimate_variogram(points, target.embed(values), neighborhoods)
    model = Kriging(
        column_indices,
        points,
        values.astype(np.float32),
        target.class_count,
        covariance,
        variogram,
        covariates,
        coefficients,
    )
    return model, model.build_evidence(inputs, target.test_rows, indices, weights, distances)


def _build_tree(points: Array) -> Any:
    return scipy.spatial.KDTree(points, balanced_tree=False)


def _compute_weights(
    tree: Any, covariance: Covariance, points: Array, own_indices: Array | None = None
) -> tuple[Array, Array, Array]:
    """Return each point's neighbours, their weights, and the distance to the nearest. A NaN point has weights of 0."""
    indices = np.zeros((len(points), min(_NEIGHBOR_COUNT, tree.n - 1)), np.intp)
    weights, distances = np.zeros(indices.shape), np.full(len(points), np.inf)
    located = np.flatnonzero(~np.isnan(points[:, 0]))
    for rows in (located[block] for block in blocks(len(located), _BLOCK_ROW_COUNT)):
        found = _Neighborhoods.find(tree, points[rows], None if own_indices is None else own_indices[rows])
        indices[rows], weights[rows], distances[rows] = found.indices, found.solve(covariance), found.distances[:, 0]
    return indices, weights, distances


def _estimate_variogram(points: Array, values: Array, neighborhoods: _Neighborhoods) -> Array:
    """Return distances, and the fraction of the spatial variance that is lost if the nearest point is that far.

    The first points are compared with their own neighbours, and then with the nearest of ever fewer other points.
    """
    count = len(neighborhoods.indices)
    levels = [(np.median(neighborhoods.distances[:, 0]), values[:count] - values[neighborhoods.indices[:, 0]])]
    reference_count = min(len(points) // 2, _MAX_REFERENCE_COUNT)
    all_distances = scipy.spatial.distance.cdist(points[:count], points[::-1][:reference_count])
    all_distances[all_distances == 0] = np.inf
    while reference_count >= _MIN_REFERENCE_COUNT:
        nearest = all_distances[:, :reference_count].argmin(axis=1)
        levels.append((np.median(all_distances[np.arange(count), nearest]), values[:count] - values[::-1][nearest]))
        reference_count //= 3
    distances = np.maximum.accumulate(np.nan_to_num([distance for distance, _ in levels], posinf=0))
    semivariances = np.maximum.accumulate([np.mean(differences**2) / 2 for _, differences in levels])
    spatial_variance = max(float(values.var(axis=0).mean() - semivariances[0]), 1e-12)
    novelties = np.minimum((semivariances - semivariances[0]) / spatial_variance, 1)
    return np.array([[*distances, 3 * distances[-1]], [*novelties, 1]])


def _compute_innovations(columns: Array, indices: Array, weights: Array) -> Array:
    """Return what the neighbours do not predict of the first rows of `columns`."""
    return np.asarray(columns[: len(indices)] - (weights[:, None] @ columns[indices])[:, 0])


def _select_covariance(neighborhoods: _Neighborhoods, values: Array, design: Array) -> Covariance:
    """Return the covariance with the least leave-one-out error of the (points, outputs) `values`."""
    distances = neighborhoods.distances[neighborhoods.distances > 0]
    typical_distance = float(np.median(distances)) if len(distances) else 1.0
    columns = np.hstack([values, design])

    def compute_loss(covariance: Covariance) -> float:
        innovations = _compute_innovations(columns, neighborhoods.indices, neighborhoods.solve(covariance))
        outputs, terms = np.hsplit(innovations, [values.shape[1]])
        return float(np.sum((outputs - terms @ solve_least_squares(terms, outputs)) ** 2))

    candidates = []
    for is_smooth, (range_factor, nugget_factor) in product((False, True), _RANGE_AND_NUGGET_FACTORS):
        covariance = Covariance(is_smooth, range_factor * typical_distance, 0.0)
        semivariance = 1 - float(covariance.correlate(np.array(typical_distance)))
        candidates.append(replace(covariance, nugget=nugget_factor * semivariance))
    return min(candidates, key=compute_loss)

"""What the Gaussians say about one column of some rows, and where to look for those rows' neighbours."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.models.columnwise.neighbors import NeighborIndex
from unmiss.models.gaussian.em import Gaussian
from unmiss.models.gaussian.encoding import GaussianEncoding
from unmiss.stored import require, shaped, stored

# Five equally likely points with the mean and variance of a standard normal.
_QUADRATURE = np.array([-1.465, -0.595, 0.0, 0.595, 1.465])


@stored("background")
class JointModel:
    """What all columns' models share. `donors` are training rows, and `points` their coordinates with gaps estimated.

    The first of the `gaussians` has the usual ridge. A second has far less, and so keeps exact relations such as a
    total and its parts. `reliability` says how good each column's estimates are, from 0 to 1.
    """

    encoding: GaussianEncoding
    gaussians: list[Gaussian]
    donors: Array
    points: Array
    reliability: Array

    def __post_init__(self) -> None:
        levels = self.encoding.levels
        require({len(gaussian.mean) for gaussian in self.gaussians} == {self.encoding.starts[-1]}, "Gaussians")
        require(shaped(self.donors, np.float32, None, len(levels)) and len(self.donors) < 2**19, "donors")
        require(shaped(self.points, np.float32, *self.donors.shape), "donors' coordinates")
        require(shaped(self.reliability, np.float64, len(levels)) and (self.reliability >= 0).all(), "trust")
        codes = self.donors[:, levels > 0]
        require(not ((codes < 0) | (codes >= levels[levels > 0])).any(), "donors' labels")


@dataclass(frozen=True)
class Conditional:
    """The Gaussians' conditional estimates for some rows.

    `estimates` is (rows, Gaussian, way, output). A number is estimated linearly and through its normal score; a label
    by its indicators' means and by each class's log likelihood. `others` are the other dimensions, completed.
    """

    estimates: Array
    deviation: Array
    others: Array
    points: Array
    known: Array

    def __getitem__(self, rows: Array | slice) -> Conditional:
        return Conditional(*(part[rows] for part in vars(self).values()))


@dataclass(frozen=True)
class TargetView:
    """The joint model as one target sees it: through the `columns` that bear on it, with itself last.

    The first `len(weights)` of them measure distance.
    """

    joint: JointModel
    columns: Array
    weights: Array

    @property
    def target(self) -> int:
        return int(self.columns[-1])

    @cached_property
    def encoding(self) -> GaussianEncoding:
        return self.joint.encoding.of(self.columns)

    @cached_property
    def dimensions(self) -> Array:
        return self.joint.encoding.dimensions(self.columns)

    @cached_property
    def gaussians(self) -> list[Gaussian]:
        return [gaussian.marginal(self.dimensions) for gaussian in self.joint.gaussians]

    @cached_property
    def classes(self) -> int:
        """The number of classes that a label is modelled with; 0 for a number."""
        return int(self.encoding.widths[-1]) if self.encoding.levels[-1] else 0

    @cached_property
    def donor_rows(self) -> Array:
        return np.flatnonzero(~np.isnan(self.joint.donors[:, self.target]))

    @cached_property
    def donor_values(self) -> Array:
        return self.joint.donors[self.donor_rows, self.target]

    @cached_property
    def neighbors(self) -> NeighborIndex:
        joint, columns = self.joint, self.columns[: len(self.weights)]
        points, donors = (part[self.donor_rows].take(columns, axis=1) for part in (joint.points, joint.donors))
        levels = joint.encoding.levels[columns]
        return NeighborIndex.of(points, ~np.isnan(donors), self.weights, joint.reliability[columns], levels)

    def conditional(
        self, x: Array, folds: Array | None = None, without: list[list[Gaussian]] | None = None
    ) -> Conditional:
        """Condition on rows that lack the target. Given Gaussians fitted `without` each fold, a row uses its fold's."""
        x = x.take(self.columns, axis=1)
        split, near, count = self.encoding.starts[-2], slice(0, len(self.weights)), len(self.joint.gaussians)
        groups: list[Any]
        if without and folds is not None:
            groups = [np.flatnonzero(folds % len(without) == fold) for fold in range(len(without))]
            gaussians = [[gaussian.marginal(self.dimensions) for gaussian in own] for own in without]
        else:
            groups, gaussians = [np.s_[:]], [self.gaussians]
        others, points = np.empty((len(x), split), np.float32), np.empty((len(x), near.stop), np.float32)
        targets, variances = np.empty((count, len(x), self.encoding.widths[-1])), np.empty((count, len(x)))
        estimates = np.empty((len(x), count, 2, max(self.classes, 1)), np.float32)
        for rows, own in zip(groups, gaussians, strict=True):
            z = self.encoding.encode(x[rows])
            # The first Gaussian goes last, and leaves the completion that the rest is built on.
            for index in reversed(range(count)):
                completed, variances[index, rows], evidence = own[index].complete(z, self.classes)
                targets[index, rows] = completed[:, split:]
                if self.classes:
                    estimates[rows, index, 0], estimates[rows, index, 1] = completed[:, split:], evidence
            others[rows], points[rows] = completed[:, :split], self.encoding.coordinates(x[rows], completed)[:, near]
        deviations = np.sqrt(variances)
        for index in range(0 if self.classes else count):
            found = self._number(targets[index], deviations[index])
            estimates[:, index, 0, 0], estimates[:, index, 1, 0], deviations[index] = found
        return Conditional(estimates, deviations[0], others, points, ~np.isnan(x[:, near]))

    def _number(self, target: Array, deviation: Array) -> tuple[Array, Array, Array]:
        """A number's linear estimate, the mean that its normal score implies, and its deviation in its own units."""
        knots, scores = self.encoding.knots[-1], self.encoding.scores[-1]
        linear = np.minimum(np.maximum(target[:, 0], knots[0]), knots[-1])
        if target.shape[1] == 1:
            return linear, linear, deviation
        spread = np.interp(target[:, 1] + deviation * _QUADRATURE[:, None], scores, knots)
        return linear, spread.mean(axis=0), spread.std(axis=0)

"""A Gaussian view of the table: where chains start, and which columns belong together."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.linalg import block_diag
from scipy.sparse.csgraph import connected_components

from unmiss.arrays import Array
from unmiss.models.draws.linalg import invert_cholesky
from unmiss.models.draws.problem import DrawProblem
from unmiss.models.draws.variables import Variable
from unmiss.models.gaussian.em import Gaussian, fit_gaussian
from unmiss.models.gaussian.encoding import GaussianEncoding, fit_encoding
from unmiss.models.gaussian.relevance import linear_strengths

_CLOSE, _CLOSE_GIVEN_REST = 0.7, 0.6


@dataclass(frozen=True)
class GaussianStart:
    problem: DrawProblem
    variables: Sequence[Variable]
    encoding: GaussianEncoding
    gaussian: Gaussian

    @classmethod
    def of(cls, problem: DrawProblem, variables: Sequence[Variable], rows: Array, most_bins: int) -> GaussianStart:
        encoding = fit_encoding(problem.x, problem.levels, most_bins)
        z = encoding.encode(problem.x[rows])
        return cls(problem, variables, encoding, fit_gaussian(z, min(0.3, 0.3 * z.shape[1] / len(z)), rounds=10))

    def ties(self) -> tuple[Array, Array]:
        """(columns, columns) of how much the second says about the first, and a number for each closely tied set."""
        marginal, partial = linear_strengths(self.encoding, self.gaussian)
        starts = self.encoding.starts[:-1]
        close = self._canonical_correlations() > _CLOSE
        close |= np.add.reduceat(partial**2, starts, axis=1) > _CLOSE_GIVEN_REST**2
        return np.add.reduceat((marginal + partial) ** 2, starts, axis=1), connected_components(close)[1]

    def _canonical_correlations(self) -> Array:
        """(columns, columns), or 0 if plainly weak. One level that goes with one of another column holds both still."""
        covariance, starts = self.gaussian.covariance, self.encoding.starts
        parts = [np.s_[start:stop] for start, stop in pairwise(starts)]
        root = block_diag(*(invert_cholesky(np.array(covariance[own, own], float, order="C")) for own in parts))
        crossed = root @ covariance @ root.T
        bounds = np.add.reduceat(np.add.reduceat(crossed**2, starts[:-1]), starts[:-1], axis=1)
        found = np.zeros(bounds.shape)
        for j, k in np.argwhere(np.triu(bounds > _CLOSE**2, 1)):
            found[j, k] = np.linalg.norm(crossed[parts[j], parts[k]], 2)
        return found

    def draw(self, rng: np.random.Generator, rows: Array | slice = np.s_[:]) -> Array:
        """A joint draw of these rows' gaps, at values that their columns could hold."""
        problem, encoding, gaussian, x = self.problem, self.encoding, self.gaussian, self.problem.x[rows]
        z = encoding.encode(x)
        noise = rng.standard_normal(z.shape) @ np.linalg.cholesky(gaussian.covariance).T
        points = encoding.coordinates(x, gaussian.complete(z - noise)[0] + noise).astype(float)
        for j, variable in enumerate(self.variables):
            own, observed = points[:, j], variable.observed
            if not encoding.levels[j] and encoding.widths[j] == 2:
                own = np.interp(own, encoding.scores[j], encoding.knots[j])
            lows, highs = problem.lows[rows, j], problem.highs[rows, j]
            own = np.clip(own, observed[0], observed[-1])
            # A value outside its limits is spread within them, thinning away from the one that it met.
            inward = np.minimum(highs - lows, 1) * (1 - np.sqrt(rng.random(len(own))))
            own = np.where(own < lows, lows + inward, np.where(own > highs, highs - inward, own))
            if problem.units[j] and not variable.bins:
                own = observed[0] + problem.units[j] * np.rint((own - observed[0]) / problem.units[j])
            elif variable.bins:
                own = observed[np.searchsorted((observed[1:] + observed[:-1]) / 2, own)]
            if (panel := variable.get_panel(problem)) and isinstance(rows, slice):
                own = own[panel.firsts][panel.members]
            points[:, j] = own
        return np.where(np.isnan(x), points, x)

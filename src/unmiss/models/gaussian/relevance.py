"""How much each column says about each other one."""

import numpy as np

from unmiss.arrays import Array
from unmiss.kernels import bare_kernel
from unmiss.models.gaussian.em import Gaussian
from unmiss.models.gaussian.encoding import GaussianEncoding

_MOST_ROWS = 8_000


def linear_strengths(encoding: GaussianEncoding, gaussian: Gaussian) -> tuple[Array, Array]:
    """Two (target column, dimension) matrices on the scale of a correlation: marginal, and given all the rest."""
    starts, variance = encoding.starts[:-1], gaussian.covariance.diagonal()
    shares = variance / np.add.reduceat(variance, starts)[encoding.owners]

    def strength(matrix: Array) -> Array:
        squared = matrix**2 / np.outer(matrix.diagonal(), matrix.diagonal())
        return np.sqrt(np.add.reduceat(squared * shares[:, None], starts, axis=0))

    return strength(gaussian.covariance), strength(gaussian.precision)


def chatterjee_xi(x: Array, levels: Array, rng: np.random.Generator) -> Array:
    """(target, predictor): how much more alike the target is in rows that are adjacent by the predictor.

    This is Chatterjee's xi (2021) with gaps and labels allowed. It sees curves, and labels with thousands of levels.
    """
    x = x[rng.permutation(len(x))[:_MOST_ROWS]]
    # The last order is the shuffled one, which shows how alike rows are by chance.
    orders = np.vstack([np.argsort(x.T, axis=1, kind="stable"), np.arange(len(x))])
    lengths = np.append((~np.isnan(x)).sum(axis=0), len(x))
    sums, counts = np.zeros((2, len(orders), x.shape[1]))
    _adjacent_differences(x, orders, lengths, np.where(levels > 0, 1.0, 3.0), sums, counts)
    means = sums / np.maximum(counts, 1)
    xi = 1 - means[:-1] / np.maximum(means[-1], 1e-12) - 3 / np.sqrt(np.maximum(counts[:-1], 1))
    return np.sqrt(np.maximum(xi, 0)).T


@bare_kernel
def _adjacent_differences(x: Array, orders: Array, lengths: Array, caps: Array, sums: Array, counts: Array) -> None:
    for k in range(len(orders)):
        for i in range(1, lengths[k]):
            first, second = x[orders[k, i - 1]], x[orders[k, i]]
            for j in range(len(caps)):
                difference = abs(first[j] - second[j])
                if not np.isnan(difference):
                    sums[k, j] += min(difference, caps[j])
                    counts[k, j] += 1

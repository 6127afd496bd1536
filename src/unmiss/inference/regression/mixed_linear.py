"""Fit a linear mixed model with nested groups by REML.

The coefficients and the residual variance are profiled out, as in lme4 (Bates et al., 2015), and the criterion is
computed from each group's cross products. statsmodels' MixedLM loops over the groups in Python at every evaluation.
"""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array

from unmiss.arrays import Array
from unmiss.inference.regression.groups import MixedFit, RandomLevel, build_indicators

_MAX_PARAMETER = 12.0  # asinh of a random effect's standard deviation over the residual one
_MAX_RESTART_COUNT = 10
_RESTART_OFFSET = 0.03  # A variance of 0 is always a stationary point, so a restart moves the parameters off it.
_DEVIANCE_TOLERANCE = 1e-7


def fit_mixed_model(y: Array, design: Array, levels: Sequence[RandomLevel]) -> MixedFit:
    """Fit `y` on `design`. `levels` go from the outermost to the innermost, and their columns have unit scale."""
    ols_estimates = np.linalg.lstsq(design, y)[0]
    residuals = y - design @ ols_estimates  # Fitting these avoids cancellation in the cross products.
    scale = residuals.std() or 1.0
    criterion = _RemlCriterion(residuals / scale, design, levels)
    parameters = criterion.minimize()
    cross_products = criterion.compute_cross_products(parameters)[0]
    inverse_information = np.linalg.inv(cross_products[:-1, :-1])
    estimates = inverse_information @ cross_products[:-1, -1]
    variance = scale**2 * (cross_products[-1, -1] - estimates @ cross_products[:-1, -1]) / criterion.residual_df
    return MixedFit(
        ols_estimates + scale * estimates,
        variance * inverse_information,
        [variance * factor @ factor.T for factor in criterion.build_factors(parameters)],
        variance,
    )


def compute_degrees_of_freedom(design: Array, levels: Sequence[RandomLevel], slope_masks: Sequence[Array]) -> Array:
    """Return the between-within degrees of freedom of each column of `design`.

    A column belongs to the outermost level within whose groups it is constant, or else to the rows. It is tested at an
    outer level if that level's entry in `slope_masks` gives it a random slope.
    """
    tolerances = 1e-9 * np.ptp(design, axis=0)
    constant_masks = [
        (np.abs(design - design[level.first_rows][level.codes]) <= tolerances).all(axis=0) for level in levels
    ]
    row_level_mask = np.ones(design.shape[1], bool)
    level_indices = np.argmax([*constant_masks, row_level_mask], axis=0)
    unit_counts = [0, *(level.codes.max() + 1 for level in levels), len(design)]
    df_by_level = np.diff(unit_counts) - np.bincount(level_indices, minlength=len(levels) + 1)
    tested_level_indices = np.minimum(level_indices, np.argmax([*slope_masks, row_level_mask], axis=0))
    return np.maximum(df_by_level[tested_level_indices], 1)


class _RemlCriterion:
    """The deviance as a function of each level's Cholesky factor, relative to the residual standard deviation."""

    def __init__(self, y: Array, design: Array, levels: Sequence[RandomLevel]) -> None:
        self.residual_df = len(y) - design.shape[1]
        self._sizes = [level.design.shape[1] for level in levels]
        self._triangles = [np.tril_indices(size) for size in self._sizes]
        columns = np.column_stack([design, y])
        self._total_products = columns.T @ columns
        self._group_products: list[Array] = []  # by level: Z'[Z, the outer levels' Z, X, y] of each group
        self._membership: list[list[csr_array]] = []  # by level and outer level: sums groups into the outer groups
        for index, level in enumerate(levels):
            columns, indicators = np.column_stack([level.design, columns]), build_indicators(level.codes)
            self._group_products.append(np.stack([indicators @ (z[:, None] * columns) for z in level.design.T], axis=1))
            self._membership.append([build_indicators(outer.codes[level.first_rows]) for outer in levels[:index]])

    def build_factors(self, parameters: Array) -> list[Array]:
        """Return each level's factor. `parameters` are the asinh of their entries, which suits 0 and large values."""
        factors, start = [], 0
        for size, (rows, columns) in zip(self._sizes, self._triangles, strict=True):
            factors.append(factor := np.zeros((size, size)))
            factor[rows, columns] = np.sinh(parameters[start : start + len(rows)])
            start += len(rows)
        return factors

    def compute_cross_products(self, parameters: Array) -> tuple[Array, float]:
        """Return [X, y]' inv(V) [X, y] and log det V, by eliminating the random effects from the innermost level."""
        total, group_products, log_determinant = self._total_products, list(self._group_products), 0.0
        for index, factor in reversed(list(enumerate(self.build_factors(parameters)))):
            size, products = len(factor), factor.T @ group_products[index]
            cholesky = np.linalg.cholesky(np.eye(size) + products[:, :, :size] @ factor)
            log_determinant += 2 * np.log(cholesky.diagonal(axis1=1, axis2=2)).sum()
            whitened = np.linalg.inv(cholesky) @ products[:, :, size:]
            for outer_index in reversed(range(index)):
                outer_size, outer_products = self._sizes[outer_index], group_products[outer_index]
                updates = (whitened[:, :, :outer_size].mT @ whitened).reshape(len(whitened), -1)
                outer_updates = self._membership[index][outer_index] @ updates
                group_products[outer_index] = outer_products - outer_updates.reshape(outer_products.shape)
                whitened = whitened[:, :, outer_size:]
            whitened = whitened.reshape(-1, len(total))
            total = total - whitened.T @ whitened
        return total, log_determinant

    def compute_deviance(self, parameters: Array) -> float:
        """Return the deviance per residual degree of freedom, up to a constant."""
        try:
            cross_products, log_determinant = self.compute_cross_products(parameters)
            log_pivots = 2 * np.log(np.linalg.cholesky(cross_products).diagonal())
        except np.linalg.LinAlgError:  # The residual variance is lost in rounding.
            return np.inf
        return float((log_determinant + log_pivots[:-1].sum()) / self.residual_df + log_pivots[-1])

    def minimize(self) -> Array:
        """Return the optimal parameters, restarting a search that stalls or ends near a variance of 0."""
        diagonal = np.concatenate([rows == columns for rows, columns in self._triangles]).astype(float)
        start, best = diagonal / 2, None
        for _ in range(_MAX_RESTART_COUNT):
            result = minimize(self.compute_deviance, start, method="BFGS", options={"gtol": 1e-6})
            if not np.isfinite(result.fun) or np.abs(result.x).max() > _MAX_PARAMETER:
                raise ArithmeticError("the outcome has no residual variance within the groups")
            if result.success and np.all(np.abs(result.x[diagonal > 0]) > _RESTART_OFFSET):
                return np.asarray(result.x)
            if best is not None and result.fun > best.fun - _DEVIANCE_TOLERANCE:
                return np.asarray((result if result.fun < best.fun else best).x)
            start, best = result.x + np.copysign(_RESTART_OFFSET, result.x) * diagonal, result
        raise ArithmeticError("it did not converge")

"""The result of fitting a model to one table."""

from dataclasses import dataclass, field, replace

import numpy as np

from unmiss.arrays import Array


class FitError(Exception):
    """The fit to one table failed. The message is the reason, as a clause."""


@dataclass(frozen=True)
class Fit:
    """The coefficients of one table. A coefficient that is not estimable is NaN.

    Attributes
    ----------
    df
        The degrees of freedom of each coefficient.
    dispersion
        A Poisson model's Pearson statistic per residual degree of freedom.
    theta
        A negative binomial model's shape: the variance is `mean + mean**2 / theta`.
    variances
        The variance components, by group and term.
    visit_covariance
        An MMRM's residual covariance matrix.
    covariance_gradients
        For Satterthwaite's approximation: the derivatives of `covariance` by uncorrelated covariance parameters of
        unit variance, of shape (parameters, coefficients, coefficients).
    separating_names
        The coefficients without a finite maximum likelihood estimate, if Firth's penalty was used.
    """

    estimates: Array
    covariance: Array
    df: Array
    n_rows: int
    dispersion: float = 1.0
    theta: float | None = None
    variances: dict[tuple[str, str], float] = field(default_factory=dict)
    visit_covariance: Array | None = None
    covariance_gradients: Array | None = None
    separating_names: tuple[str, ...] = ()

    def compute_df(self, contrasts: Array) -> Array:
        """Return the degrees of freedom of each row of `contrasts`.

        Without `covariance_gradients`, they are the minimum over the coefficients that the row involves.
        """
        if self.covariance_gradients is None:
            contributions = np.abs(contrasts) * np.sqrt(self.covariance.diagonal())
            is_involved = contributions > 1e-9 * contributions.max(axis=1, keepdims=True)
            return np.asarray(np.where(is_involved, self.df, np.inf).min(axis=1))
        variances = np.sum(contrasts @ self.covariance * contrasts, axis=1)
        variance_gradients = np.sum(contrasts @ self.covariance_gradients * contrasts, axis=2)
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(2 * variances**2 / np.sum(variance_gradients**2, axis=0))

    def compute_joint_df(self, indices: Array) -> float:
        """Return the denominator degrees of freedom for testing the coefficients at `indices` together."""
        if self.covariance_gradients is None:
            return float(self.df[indices].min())
        contrasts = np.zeros((len(indices), len(self.estimates)))
        contrasts[:, indices] = np.linalg.eigh(self.covariance[np.ix_(indices, indices)]).eigenvectors.T
        df = self.compute_df(contrasts)
        return float(2 + 1 / np.mean(1 / (df - 2)) if df.min() > 2 else df.min())  # This matches the mean of F.

    def transform_coefficients(self, transform: Array, estimable_mask: Array) -> Fit:
        """Return the fit of the coefficients `transform @ estimates`, which are NaN outside `estimable_mask`."""
        transform = np.where(estimable_mask[:, None], transform, np.nan)
        df = np.full(len(transform), np.nan)
        df[estimable_mask] = (
            self.df if self.covariance_gradients is None else self.compute_df(transform[estimable_mask])
        )
        gradients = self.covariance_gradients
        return replace(
            self,
            estimates=transform @ self.estimates,
            covariance=transform @ self.covariance @ transform.T,
            df=df,
            covariance_gradients=None if gradients is None else transform @ gradients @ transform.T,
        )

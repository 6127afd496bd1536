"""The linearized covariance of a total under a stratified cluster sample."""

from dataclasses import dataclass

import numpy as np

from unmiss.arrays import Array
from unmiss.inference.regression.groups import build_indicators


@dataclass(frozen=True)
class SampleDesign:
    """Row `i` has `weights[i]` and lies in the primary sampling unit `cluster_codes[i]`.

    Cluster `k` is in stratum `stratum_codes[k]`, and each stratum has one of the `sampling_fractions`. A cluster stays
    in the design when none of its rows is selected, as the variance of a subpopulation's estimate requires.
    """

    weights: Array
    cluster_codes: Array
    stratum_codes: Array
    sampling_fractions: Array

    def select_rows(self, row_mask: Array) -> SampleDesign:
        return SampleDesign(
            self.weights[row_mask], self.cluster_codes[row_mask], self.stratum_codes, self.sampling_fractions
        )

    @property
    def df(self) -> int:
        """The clusters less the strata, among those that have rows."""
        clusters = np.unique(self.cluster_codes)
        return len(clusters) - len(np.unique(self.stratum_codes[clusters]))

    def compute_deviations(self, scores: Array) -> Array:
        """Return a row for each cluster. Their cross products are the covariance of the weighted `scores`' total."""
        totals = build_indicators(self.cluster_codes, len(self.stratum_codes)) @ scores
        cluster_counts = np.bincount(self.stratum_codes)
        means = build_indicators(self.stratum_codes) @ totals / cluster_counts[:, None]
        factors = (1 - self.sampling_fractions) * cluster_counts / np.maximum(cluster_counts - 1, 1)
        return np.asarray((totals - means[self.stratum_codes]) * np.sqrt(factors)[self.stratum_codes, None])

    def compute_covariance(self, scores: Array, inverse_information: Array, *, is_penalized: bool = False) -> Array:
        """Return the sandwich estimate.

        If `is_penalized`, no direction gets less than its model-based variance: separated rows have scores near 0.
        """
        root = np.linalg.cholesky(inverse_information)
        deviations = self.compute_deviations(scores) @ root
        design_effects, directions = np.linalg.eigh(deviations.T @ deviations)
        factor = root @ directions * np.sqrt(np.maximum(design_effects, 1 if is_penalized else 0))
        return np.asarray(factor @ factor.T)

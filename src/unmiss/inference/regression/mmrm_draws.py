"""Draw missing outcomes from an MMRM's posterior, under MAR or by reference (Carpenter, Roger and Kenward, 2013)."""

from typing import Literal

import numpy as np

from unmiss.arrays import Array
from unmiss.inference.regression.mmrm import VisitLayout, VisitPatterns, fit_mmrm

Strategy = Literal["mar", "jump_to_reference", "copy_reference", "copy_increments"]


class MmrmPosterior:
    """The normal approximation around the REML fit to the rows in which `y` is not NaN.

    `reference_design` is `design` with every subject in the reference arm.
    """

    def __init__(self, y: Array, design: Array, reference_design: Array, layout: VisitLayout) -> None:
        observed_rows = ~np.isnan(y)
        self._fit = fit_mmrm(y[observed_rows], design[observed_rows], layout.select_rows(observed_rows))
        self._layout, self._y = layout, layout.pad_rows(np.nan_to_num(y))
        self._design, self._design_change = layout.pad_rows(design), layout.pad_rows(reference_design - design)
        observed_mask = layout.pad_rows(observed_rows)
        self._last_visits = np.where(observed_mask, np.arange(layout.visit_count), -1).max(axis=1, keepdims=True)
        self._dropout_mask = np.arange(layout.visit_count) > self._last_visits
        self._observed_patterns = VisitPatterns(observed_mask)
        self._on_treatment_patterns = VisitPatterns(layout.pad_rows(np.ones(len(y), bool)) & ~self._dropout_mask)

    def draw_outcomes(self, strategy: Strategy, parameter_noise: Array, cell_noise: Array) -> Array:
        """Return `y` completed. The noise is standard normal: enough for every parameter, and (subjects, visits)."""
        root = self._fit.parameter_root
        fit = self._fit.refit(root @ parameter_noise[: root.shape[1]])
        coefficients = fit.estimates + np.linalg.cholesky(fit.covariance) @ parameter_noise[-len(fit.estimates) :]
        covariance = fit.visit_covariance
        outcomes = self._design @ coefficients + cell_noise @ np.linalg.cholesky(covariance).T
        outcomes += np.matvec(self._observed_patterns.invert_blocks(covariance)[0], self._y - outcomes) @ covariance

        # Each strategy changes only the mean after the last observed visit, so intermittent gaps stay MAR.
        changes = self._design_change @ coefficients
        if strategy == "copy_reference":
            changes -= np.matvec(self._on_treatment_patterns.invert_blocks(covariance)[0], changes) @ covariance
        elif strategy == "copy_increments":
            changes -= np.take_along_axis(changes, self._last_visits, axis=1) * (self._last_visits >= 0)
        if strategy != "mar":
            outcomes += changes * self._dropout_mask
        return np.asarray(outcomes[self._layout.subject_codes, self._layout.visit_codes])

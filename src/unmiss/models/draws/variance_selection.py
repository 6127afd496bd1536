"""Select the terms of a log-linear model of a regression's residual variance."""

import numpy as np

from unmiss.arrays import Array
from unmiss.models.draws.normal_posterior import fit_variance

_MAX_TERM_COUNT = 4
_MIN_ROWS_PER_TERM = 25
_MIN_SCORE_STATISTIC = 5.0  # chi-square with 1 degree of freedom, before the correction for the number of tests
_MAX_ABSOLUTE_RESIDUAL = 3.5  # standard deviations
_TERM_COST = 1.5  # log likelihood


def select_variance_terms(
    design: Array, residuals: Array, candidate_mask: Array, preferred_mask: Array
) -> tuple[list[int], float]:
    """Return the indices of the constant and the selected terms, or none, and the net gain in log likelihood.

    Terms enter by a studentized score test on the absolute residuals. The test of a term in `preferred_mask` is
    corrected for the number of those terms only.
    """
    residuals = residuals / np.sqrt(np.mean(residuals**2) + 1e-300)
    magnitudes = np.minimum(np.abs(residuals), _MAX_ABSOLUTE_RESIDUAL)
    magnitudes, centered = magnitudes - magnitudes.mean(), design - design.mean(axis=0, dtype=float)
    test_counts = np.where(preferred_mask, np.sum(candidate_mask & preferred_mask), candidate_mask.sum())
    thresholds, indices = _MIN_SCORE_STATISTIC + 2 * np.log(np.maximum(test_counts, 1)), [0]
    for _ in range(min(_MAX_TERM_COUNT, len(design) // _MIN_ROWS_PER_TERM)):
        # The empirical variance of the score keeps a few rows of high leverage from passing the test.
        statistics = (magnitudes @ centered) ** 2 / (magnitudes**2 @ centered**2 + 1e-9)
        best = int(np.argmax(np.where(candidate_mask, statistics - thresholds, -np.inf)))
        if not candidate_mask[best] or statistics[best] < thresholds[best]:
            break
        indices.append(best)
        direction = centered[:, best] / np.linalg.norm(centered[:, best])
        magnitudes = magnitudes - direction * (direction @ magnitudes)
        centered = centered - np.outer(direction, direction @ centered)
    if len(indices) == 1:
        return [], 0.0
    return indices, fit_variance(np.array(design[:, indices], np.float32, order="C"), residuals)[2] - _TERM_COST * (
        len(indices) - 1
    )

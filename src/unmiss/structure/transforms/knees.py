"""Select the knee of the transform `asinh(value / knee)`, which is logarithmic above the knee and linear around zero.

A knee of 0 means no transform. Matrices are (rows, columns), with NaN for missing values.
"""

import numpy as np

from unmiss.arrays import Array
from unmiss.table.transform import apply_asinh

KNEE_TO_MINIMUM_RATIO = 0.25  # A knee this far below the values makes the transform nearly a logarithm.

_MIN_NONZERO_COUNT = 10  # cells
_MAGNITUDE_QUANTILES = (0.05, 0.25, 0.95)
_MIN_DYNAMIC_RANGE = 10  # 95th percentile / 5th percentile of the nonzero absolute values
_MIN_LOG_LIKELIHOOD_GAIN = 0.35  # nats per row


def select_knee(values: Array) -> float:
    """Return the knee for the 1-D `values`, or 0 if they need no transform."""
    knees, _ = select_knees(values[:, None])
    return float(knees[0])


def select_knees(values: Array) -> tuple[Array, Array]:
    """Return the knee of each column of `values`, and the column's `compute_normal_losses` with that knee."""
    magnitudes = np.sort(np.where(values == 0, np.nan, np.abs(values)), axis=0)
    nonzero_counts = (~np.isnan(magnitudes)).sum(axis=0)
    last_indices = np.maximum(nonzero_counts - 1, 0)
    column_indices = np.arange(values.shape[1])
    lows, lower_quartiles, highs = (
        magnitudes[(quantile * last_indices).astype(int), column_indices] for quantile in _MAGNITUDE_QUANTILES
    )
    candidate_indices = np.flatnonzero((nonzero_counts >= _MIN_NONZERO_COUNT) & (highs > _MIN_DYNAMIC_RANGE * lows))
    candidate_values = values[:, candidate_indices]

    # A logarithm diverges at zero, so a column that reaches zero gets a larger knee.
    candidate_knees = np.where(
        (candidate_values <= 0).any(axis=0),
        lower_quartiles[candidate_indices],
        KNEE_TO_MINIMUM_RATIO * lows[candidate_indices],
    )
    nonzero_values = np.where(candidate_values == 0, np.nan, candidate_values)
    gains = compute_normal_losses(nonzero_values, 0.0) - compute_normal_losses(nonzero_values, candidate_knees)
    selected_mask = gains > _MIN_LOG_LIKELIHOOD_GAIN
    selected_indices = candidate_indices[selected_mask]

    knees = np.zeros(values.shape[1])
    knees[selected_indices] = candidate_knees[selected_mask]
    losses = compute_normal_losses(values, 0.0)
    losses[selected_indices] = compute_normal_losses(values[:, selected_indices], knees[selected_indices])
    return knees, losses


def compute_normal_losses(values: Array, knees: Array | float) -> Array:
    """Return each column's negative log likelihood per row, up to a constant, if it is normal after the transform.

    The loss includes the Jacobian, so it is comparable between different `knees`.
    """
    observed_mask = ~np.isnan(values)
    counts = np.maximum(observed_mask.sum(axis=0), 1)
    if np.any(knees):
        transformed = apply_asinh(values, knees)
        jacobian_terms = np.sum(np.log(np.hypot(values, knees)), axis=0, where=observed_mask) / counts
    else:
        transformed = values
        jacobian_terms = 0
    means = np.sum(transformed, axis=0, where=observed_mask) / counts
    variances = np.sum((transformed - means) ** 2, axis=0, where=observed_mask) / counts
    return np.log(variances + 1e-300) / 2 + jacobian_terms

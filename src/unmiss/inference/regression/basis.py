"""Replace a design matrix by an orthogonal basis of its columns."""

import numpy as np

from unmiss.arrays import Array

_COLLINEARITY_TOLERANCE = 1e-7  # of a design column's standard deviation
_ROUNDING_TOLERANCE = 1e-12  # of its root mean square


def orthogonalize(design: Array) -> tuple[Array, Array, Array]:
    """Return `basis`, `transform` and the mask of the columns of `design` that do not depend on earlier ones.

    `basis` equals `design @ transform`, and has orthogonal columns with a mean square of 1. A fit to it is therefore
    well conditioned whatever the origin and the unit of each predictor.
    """
    design_scale = len(design) ** 0.5
    tolerances = np.maximum(
        _COLLINEARITY_TOLERANCE * design.std(axis=0), _ROUNDING_TOLERANCE * np.sqrt(np.mean(design**2, axis=0))
    )
    estimable_mask = np.ones(design.shape[1], bool)
    while True:
        orthonormal, triangular = np.linalg.qr(design[:, estimable_mask])
        dependent_mask = np.abs(triangular.diagonal()) <= design_scale * tolerances[estimable_mask]
        if not dependent_mask.any():
            break
        estimable_mask[np.flatnonzero(estimable_mask)[dependent_mask.argmax()]] = False
    transform = np.zeros((design.shape[1], len(triangular)))
    transform[estimable_mask] = design_scale * np.linalg.inv(triangular)
    return design_scale * orthonormal, transform, estimable_mask

"""Priors that shrink a regression's auxiliary terms, in place of dropping some of them."""

from dataclasses import dataclass

import numpy as np

from unmiss.arrays import Array
from unmiss.models.draws.linalg import invert_cholesky

_MIN_PRECISION = 1 / 16  # A prior deviation of 4 keeps a perfect predictor's logit finite.
_MAX_SAMPLE_ROW_COUNT = 1_000
_ITERATION_COUNT = 15
_PRIOR_DEGREES_OF_FREEDOM = 2.0  # of the Student t, whose tails leave a strong predictor nearly unshrunk


@dataclass(frozen=True)
class Shrinkage:
    """The first `exempt_count` terms are never shrunk. `penalties` are ridge penalties of a linear model, by term."""

    exempt_count: int = 1
    penalties: Array | float = 0.0

    def compute_precisions(self, design: Array, event_counts: Array, row_weights: Array) -> Array:
        """Return the (nodes, terms) prior precisions of a generalized linear model, whose rows have `row_weights`.

        They grow as the events per term fall, or a node would separate its few events perfectly.
        """
        variances = design[:: 1 + len(design) // _MAX_SAMPLE_ROW_COUNT].var(axis=0, dtype=float)
        precisions = np.outer(design.shape[1] / np.maximum(event_counts, 1), variances)
        precisions = np.maximum(precisions, row_weights[:, None] * self.penalties)
        precisions[:, : self.exempt_count] = 0
        precisions = np.maximum(precisions, _MIN_PRECISION)
        precisions[:, 0] = _MIN_PRECISION / 8
        return precisions


def estimate_penalties(design: Array, responses: Array, exempt_count: int) -> Array:
    """Return ridge penalties for the regressions of the (rows, responses) `responses`, by empirical Bayes.

    The standardized coefficients after the first `exempt_count` have a Student t prior, whose scale EM estimates.
    """
    design = design.astype(float)
    gram, products, squares = design.T @ design, design.T @ responses, np.sum(responses**2, axis=0)
    variances, penalties = design.var(axis=0)[exempt_count:] + 1e-9, np.full(len(gram), 1e-3)
    prior_variances = np.full(len(variances), 1 / len(variances))
    for _ in range(_ITERATION_COUNT):
        penalties[exempt_count:] = variances / prior_variances
        root = invert_cholesky(gram + np.diag(penalties))
        coefficients = root.T @ (root @ products)
        noise = np.maximum(squares - np.sum(coefficients * products, axis=0), 1e-9) / max(len(design) - exempt_count, 1)
        signals = variances * np.mean(coefficients**2 / noise, axis=1)[exempt_count:]
        uncertainties = variances * np.sum(root**2, axis=0)[exempt_count:]
        # MacKay's update reaches a small scale in far fewer iterations than that of EM itself.
        effective_count = np.sum(1 - uncertainties / prior_variances)
        scale = np.sum(signals / prior_variances) / max(effective_count, 1e-9) / np.mean(1 / prior_variances)
        prior_variances = (_PRIOR_DEGREES_OF_FREEDOM * scale + signals + uncertainties) / (
            _PRIOR_DEGREES_OF_FREEDOM + 1
        )
    penalties[:exempt_count] = 0
    return penalties

"""Cheap tests of whether a predictor explains what the row model has left: its (cells, outputs) held-out residuals.

Each returns a z-score. A predictor that passes must still reduce the held-out error once it is fitted.
"""

import numpy as np

from unmiss.arrays import Array, SparseMatrix

_PERMUTATION_COUNT = 24


def score_key(codes: Array, residuals: Array) -> float:
    """Test whether the cells of one level have similar residuals. `codes` is negative for a cell without a level."""
    residuals, codes = residuals[codes >= 0], codes[codes >= 0]
    squares = np.square(residuals)
    covariance = variance = 0.0
    weights = 1 / np.maximum(np.bincount(codes) - 1, 1)  # A large level must not drown the others.
    for column, square in zip(residuals.T, squares.T, strict=True):
        square_sums = np.bincount(codes, square)
        covariance += weights @ (np.bincount(codes, column) ** 2 - square_sums)
        variance += 2 * weights**2 @ (square_sums**2 - np.bincount(codes, square**2))
    # The outputs of a label's embedding may be the same up to their signs.
    gram = residuals.T @ residuals
    redundancy = np.sum(gram**2) / (np.sum(gram.diagonal() ** 2) + 1e-300)
    return float(covariance / np.sqrt(max(variance * redundancy, 1e-300)))


def score_texts(texts: SparseMatrix, residuals: Array) -> float:
    """Test whether distinct texts that share n-grams have similar residuals, against the same with random signs."""
    signs = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), (len(residuals), _PERMUTATION_COUNT + 1))
    signs[:, 0] = 1
    # A feature's weight falls with its frequency, so that the statistic does not rest on a few frequent ones.
    weights = 1 / np.sqrt(1 + texts.T @ np.ones(len(residuals), np.float32))
    columns = residuals.T.astype(np.float32)
    statistics = np.sum([weights @ np.square(texts.T @ (signs * column[:, None])) for column in columns], axis=0)
    return float((statistics[0] - statistics[1:].mean()) / (statistics[1:].std() + 1e-20))


def score_roughness(codes: Array, values: Array) -> float:
    """Test whether adjacent integer `codes` differ in the mean of `values` about as much as any two do, as keys do."""
    values, codes = values[codes >= 0], codes[codes >= 0]
    counts = np.bincount(codes)
    means = np.bincount(codes, values) / np.maximum(counts, 1)
    noise_variance = np.sum((values - means[codes]) ** 2) / max(len(values) - int(np.count_nonzero(counts)), 1) + 1e-12
    means, inverse_counts = means[counts > 0], 1 / counts[counts > 0]
    if len(means) < 3:
        return 0.0
    adjacent, distant = (
        np.mean((means - np.roll(means, shift)) ** 2 / (inverse_counts + np.roll(inverse_counts, shift)))
        / noise_variance
        - 1
        for shift in (1, len(means) // 2)
    )
    return float(adjacent * np.sqrt(len(means) / 3)) if adjacent > distant / 2 else 0.0

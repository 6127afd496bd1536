"""The linear terms for a row's other cells, so that their effects are not taken for those of a text, place or key."""

import numpy as np

from unmiss.arrays import Array
from unmiss.models.predictors.base import Target
from unmiss.stored import require, shaped, stored

MAX_INDICATED_LEVEL_COUNT = 20
_MAX_TERM_COUNT = 28
_MAX_ROW_COUNT = 5_000
_MAX_SCORE = 6.0
_MIN_EIGENVALUE = 1e-3  # of the terms' covariance, relative to the largest


@stored("covariates")
class Covariates:
    """Term `i` is feature `feature_indices[i]`, or the indicator of its label `codes[i]` unless that is -1."""

    feature_indices: Array
    codes: Array
    centers: Array
    whitening: Array

    def __post_init__(self) -> None:
        term_count = len(self.feature_indices)
        require(
            shaped(self.codes, np.int64, term_count) and shaped(self.whitening, np.float64, term_count, None), "terms"
        )

    @classmethod
    def fit(cls, features: Array, level_counts: Array, candidate_indices: Array, target: Target) -> Covariates:
        """Select the terms of `candidate_indices` that correlate most with the target."""
        rows, (indices, codes) = target.train_rows[:_MAX_ROW_COUNT], list_terms(level_counts, candidate_indices)
        terms, values = build_terms(features, indices, codes, rows), target.values[rows]
        centers = np.nansum(terms, axis=0) / np.maximum((~np.isnan(terms)).sum(axis=0), 1)
        terms = np.nan_to_num(terms - centers)
        strengths = np.abs((values - values.mean()) @ terms) / (np.linalg.norm(terms, axis=0) + 1e-9)
        selected = np.argsort(-strengths, kind="stable")[: min(_MAX_TERM_COUNT, len(values) // 10)]
        eigenvalues, vectors = np.linalg.eigh(terms[:, selected].T @ terms[:, selected] / len(terms))
        kept = eigenvalues > max(_MIN_EIGENVALUE * eigenvalues.max(initial=0), 1e-9)
        return cls(indices[selected], codes[selected], centers[selected], vectors[:, kept] / np.sqrt(eigenvalues[kept]))

    def select_terms(self, features: Array, row_indices: Array) -> Array:
        """Return the centered terms, with 0 for a missing cell."""
        return np.nan_to_num(build_terms(features, self.feature_indices, self.codes, row_indices) - self.centers)

    def build_design(self, features: Array, row_indices: Array) -> Array:
        """Return an intercept and uncorrelated terms of unit variance."""
        return np.column_stack([np.ones(len(row_indices)), self.select_terms(features, row_indices) @ self.whitening])


def solve_least_squares(design: Array, values: Array) -> Array:
    """Return the coefficients, under a penalty that is just enough to keep them finite."""
    gram = design.T @ design
    return np.linalg.solve(gram + (1e-6 * gram.trace() / len(gram) + 1e-9) * np.eye(len(gram)), design.T @ values)


def list_terms(level_counts: Array, feature_indices: Array) -> tuple[Array, Array]:
    """Return the feature index and the code of each possible term. A label of many levels has none: it is a key."""
    pairs = [
        (index, code)
        for index, count in zip(feature_indices.tolist(), level_counts[feature_indices].tolist(), strict=True)
        if count <= MAX_INDICATED_LEVEL_COUNT
        for code in range(count - (count == 2)) or [-1]
    ]
    indices, codes = np.array(pairs, np.int64).reshape(-1, 2).T
    return indices, codes


def build_terms(features: Array, feature_indices: Array, codes: Array, row_indices: Array) -> Array:
    terms = features[np.ix_(row_indices, feature_indices)]
    return np.where((codes < 0) | np.isnan(terms), np.clip(terms, -_MAX_SCORE, _MAX_SCORE), terms == codes)

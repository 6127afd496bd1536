"""Predict a label of very many levels from the distance of a row's other cells to each class's mean."""

import numpy as np
import scipy

from unmiss.arrays import Array
from unmiss.models.blending import softmax
from unmiss.models.predictors.base import Inputs, LabelEvidence, PredictorModel, Target, count_pairs
from unmiss.models.predictors.covariates import build_terms, list_terms
from unmiss.stored import require, shaped, stored

_MAX_ROW_COUNT = 100_000
_MAX_CANDIDATE_COUNT, _MAX_TERM_COUNT = 100, 24
_MIN_BETWEEN_FRACTION = 0.05  # of a term's variance, which lies between the classes
_MIN_WITHIN_FRACTION = 1e-3
_MIN_PROBABILITY = 1e-3


@stored("class-means")
class ClassMeans(PredictorModel):
    """Naive Bayes with normal terms, whose class means are shrunk toward `centers`.

    `sums` and `counts` are (classes, terms), of the centered and observed values. Terms are as in `Covariates`.
    """

    feature_indices: Array
    codes: Array
    centers: Array
    within_variances: Array
    between_variances: Array
    sums: Array
    counts: Array

    def __post_init__(self) -> None:
        require(shaped(self.sums, np.float32, None, len(self.codes)) and self.counts.shape == self.sums.shape, "means")

    @property
    def column_indices(self) -> list[int]:
        return []  # The row model reads the same columns, so there is nothing to report.

    def predict(
        self, inputs: Inputs, feature_index: int, row_indices: Array, truth: Array | None = None
    ) -> LabelEvidence:
        """A row whose class is given in `truth` is left out of that class's mean."""
        terms = build_terms(inputs.features, self.feature_indices, self.codes, row_indices) - self.centers
        observed_mask, terms = ~np.isnan(terms), np.nan_to_num(terms)
        statistics = np.hstack([terms**2, terms, observed_mask])
        logits = statistics @ self._compute_coefficients(self.sums, self.counts).T
        if truth is not None:
            own_coefficients = self._compute_coefficients(self.sums[truth] - terms, self.counts[truth] - observed_mask)
            logits[np.arange(len(truth)), truth] = np.einsum("ij,ij->i", statistics, own_coefficients)
        probabilities = softmax(logits)
        votes = scipy.sparse.csr_array(np.where(probabilities > _MIN_PROBABILITY, probabilities, 0).astype(np.float32))
        return LabelEvidence([votes], 1 - observed_mask.mean(axis=1)[None])

    def _compute_coefficients(self, sums: Array, counts: Array) -> Array:
        """Return the coefficients of each term's square, value and presence in the log predictive density."""
        shrinkage = 1 / (counts + self.within_variances / self.between_variances)
        means, precisions = sums * shrinkage, 1 / (self.within_variances * (1 + shrinkage))
        return np.hstack([-precisions / 2, precisions * means, (np.log(precisions) - precisions * means**2) / 2])


def fit_class_means(
    inputs: Inputs, target: Target, level_counts: Array, candidate_indices: Array
) -> tuple[ClassMeans, LabelEvidence] | None:
    """Return the model, and evidence for each test row from the other rows; or None if no term differs by class."""
    rows = target.limit_rows(_MAX_ROW_COUNT)
    indices, codes = (array[:_MAX_CANDIDATE_COUNT] for array in list_terms(level_counts, candidate_indices))
    terms, classes = build_terms(inputs.features, indices, codes, rows), target.values[rows].astype(np.intp)
    observed_mask = ~np.isnan(terms)
    row_counts = np.maximum(observed_mask.sum(axis=0), 1)
    centers = np.nansum(terms, axis=0) / row_counts
    terms = np.nan_to_num(terms - centers)
    membership = count_pairs(classes, np.arange(len(rows)), (target.class_count, len(rows)))
    sums, counts, squares = membership @ terms, membership @ observed_mask, np.square(terms).sum(axis=0)
    degrees = row_counts - np.count_nonzero(counts, axis=0)
    variances = squares / row_counts + 1e-12
    within = (squares - (sums**2 / np.maximum(counts, 1)).sum(axis=0)) / np.maximum(degrees, 1)
    within = np.where(degrees > 0, np.maximum(within, _MIN_WITHIN_FRACTION * variances), variances)
    kept = np.argsort(within / variances, kind="stable")[:_MAX_TERM_COUNT]
    kept = kept[(within < (1 - _MIN_BETWEEN_FRACTION) * variances)[kept] & (squares[kept] > 0)]
    if not len(kept):
        return None
    totals = sums[:, kept].astype(np.float32), counts[:, kept].astype(np.float32)
    model = ClassMeans(indices[kept], codes[kept], centers[kept], within[kept], (variances - within)[kept], *totals)
    return model, model.predict(inputs, target.feature_index, target.test_rows, classes[: len(target.test_rows)])

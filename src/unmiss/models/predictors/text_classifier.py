"""Predict a label from text, by a linear model for each class on hashed n-grams."""

import numpy as np
import scipy

from unmiss.arrays import Array, SparseMatrix
from unmiss.kernels import bare_kernel
from unmiss.models.predictors.base import Inputs, LabelEvidence, PredictorModel, Target, count_pairs
from unmiss.models.predictors.ngrams import MIN_SHARING_TEXT_COUNT, compute_novelties
from unmiss.stored import require, shaped, stored, within

_MAX_DENSE_CLASS_COUNT = 16  # With more, a feature has weights only for the classes that have
_MIN_CLASS_FRACTION = 0.04  # this fraction of its occurrences.
_FOLD_COUNT = 5
_MIN_EPOCH_COUNT, _MAX_EPOCH_COUNT = 2, 6
_STEP_COUNT = 10_000  # at which to aim, within the limits on epochs
_LEARNING_RATE = 0.6


@stored("text-classifier")
class TextClassifier(PredictorModel):
    """The arrays are those of a (features, classes) matrix of weights, in compressed sparse row form."""

    column_indices: list[int]
    class_count: int
    weights: Array
    classes: Array
    starts: Array
    seen_mask: Array  # the features that a training row had

    def __post_init__(self) -> None:
        require(shaped(self.weights, np.float32, None) and shaped(self.classes, np.int32, len(self.weights)), "weights")
        require(within(self.classes, 0, self.class_count) and shaped(self.starts, np.int32, None), "classes")
        require(within(self.starts, 0, len(self.weights) + 1) and (np.diff(self.starts) >= 0).all(), "classes")

    def predict(self, inputs: Inputs, feature_index: int, row_indices: Array) -> LabelEvidence:
        votes, novelties = self.score(*inputs.get_text_features(self.column_indices, row_indices))
        matches = inputs.match_labels(self.column_indices, row_indices, feature_index)
        return LabelEvidence([votes, matches], novelties[None])

    def score(self, texts: SparseMatrix, ngram_mask: Array) -> tuple[SparseMatrix, Array]:
        """Return the votes and the novelties of some rows' text features."""
        shape = len(self.starts) - 1, self.class_count
        votes = texts @ scipy.sparse.csr_array((self.weights, self.classes, self.starts), shape)
        return votes, compute_novelties(texts, ngram_mask & self.seen_mask)


def fit_text_classifier(
    inputs: Inputs, column_indices: list[int], target: Target, max_row_count: int
) -> tuple[TextClassifier, LabelEvidence]:
    """Return the model, and out-of-fold evidence for the test rows."""
    rows, rng = target.limit_rows(max_row_count), np.random.default_rng(target.seed)
    texts, ngram_mask = inputs.get_text_features(column_indices, rows)
    codes, text_codes = target.values[rows].astype(np.int32), inputs.get_text_codes(column_indices, rows)
    text_codes = np.unique(text_codes, axis=1, return_inverse=True)[1].ravel()

    def fit(train_rows: Array) -> TextClassifier:
        distinct_rows = np.unique(text_codes[train_rows] * target.class_count + codes[train_rows], return_index=True)[1]
        distinct_texts = texts[train_rows[distinct_rows]]
        seen_mask = np.bincount(distinct_texts.indices, minlength=texts.shape[1]) > 0
        support = _select_weights(distinct_texts, seen_mask, codes[train_rows[distinct_rows]], target.class_count)
        epoch_count = np.clip(_STEP_COUNT // len(train_rows), _MIN_EPOCH_COUNT, _MAX_EPOCH_COUNT)
        order = np.concatenate([rng.permutation(train_rows) for _ in range(epoch_count)])
        weights, classes, starts = np.zeros((2, support.nnz), np.float32), support.indices, support.indptr
        _descend(
            texts.data,
            texts.indices.view(np.uint32),
            texts.indptr,
            codes,
            order,
            classes.view(np.uint32),
            starts.view(np.uint32),
            weights[0],
            weights[1],
            np.zeros(target.class_count, np.float32),
        )
        return TextClassifier(column_indices, target.class_count, weights[1].copy(), classes, starts, seen_mask)

    folds = target.split_folds(len(rows), _FOLD_COUNT)
    votes, novelties = zip(
        *(fit(np.flatnonzero(mask)).score(texts[cells], ngram_mask) for cells, mask in folds), strict=True
    )
    matches = inputs.match_labels(column_indices, target.test_rows, target.feature_index)
    evidence = LabelEvidence([scipy.sparse.vstack(votes, "csr"), matches], np.concatenate(novelties)[None])
    return fit(np.arange(len(rows))), evidence


def _select_weights(texts: SparseMatrix, seen_mask: Array, codes: Array, class_count: int) -> SparseMatrix:
    """Return the (features, classes) pairs that get a weight, given one row for each distinct text of a class.

    A class of very few texts gets none, because its weights would spell out those texts.
    """
    class_mask = np.bincount(codes, minlength=class_count) >= MIN_SHARING_TEXT_COUNT
    if class_count <= _MAX_DENSE_CLASS_COUNT:
        return scipy.sparse.csr_array(np.outer(seen_mask, class_mask))
    rows = np.flatnonzero(class_mask[codes])
    totals = (count_pairs(codes[rows], rows, (class_count, len(codes))) @ texts).T.tocsr()
    totals.data[totals.data < _MIN_CLASS_FRACTION * totals.sum(axis=1).repeat(np.diff(totals.indptr))] = 0
    totals.eliminate_zeros()
    return totals


@bare_kernel
def _descend(
    values: Array,
    features: Array,
    row_starts: Array,
    codes: Array,
    order: Array,
    classes: Array,
    class_starts: Array,
    weights: Array,
    averages: Array,
    scores: Array,
) -> None:
    """Stochastic descent on each class's squared hinge loss about 0 and 1. Later steps count more in `averages`."""
    for step in range(len(order)):
        row, squared_norm = order[step], 0.0
        for entry in range(row_starts[row], row_starts[row + 1]):
            value, feature = values[entry], features[entry]
            squared_norm += value * value
            for index in range(class_starts[feature], class_starts[feature + 1]):
                scores[classes[index]] += value * weights[index]
        rate, shortfall = np.float32(_LEARNING_RATE / max(squared_norm, 1)), min(scores[codes[row]] - 1, 0)
        for code in range(len(scores)):
            scores[code] = rate * max(scores[code], np.float32(0))
        scores[codes[row]] = rate * shortfall
        share = np.float32(1 - (step / len(order)) ** 2)
        for entry in range(row_starts[row], row_starts[row + 1]):
            value, feature = values[entry], features[entry]
            for index in range(class_starts[feature], class_starts[feature + 1]):
                change = value * scores[classes[index]]
                weights[index] -= change
                averages[index] -= share * change
        for code in range(len(scores)):
            scores[code] = 0

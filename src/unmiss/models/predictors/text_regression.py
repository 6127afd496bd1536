"""Predict a number from text, by ridge regression on hashed n-grams."""

import numpy as np
import scipy

from unmiss.arrays import Array, SparseMatrix
from unmiss.models.predictors.base import Inputs, NumberEvidence, PredictorModel, Target
from unmiss.models.predictors.covariates import Covariates
from unmiss.models.predictors.ngrams import compute_novelties
from unmiss.stored import require, shaped, stored

_PENALTIES = 3.0 ** np.arange(-4, 4)
_MAX_ITERATION_COUNT = 60
_CHECK_INTERVAL = 6  # iterations
_MIN_IMPROVEMENT = 0.003  # of the held-out squared error, between two checks
_COVARIATE_SCALE = 0.3  # of each linear term, beside a text's norm of about 1


@stored("text-regression")
class TextRegression(PredictorModel):
    column_indices: list[int]
    covariates: Covariates
    coefficients: Array
    weights: Array  # of the text features; exactly 0 for one that no training row had

    def __post_init__(self) -> None:
        require(shaped(self.weights, np.float32, None), "text weights")

    def predict(self, inputs: Inputs, feature_index: int, row_indices: Array) -> NumberEvidence:
        texts, ngram_mask = inputs.get_text_features(self.column_indices, row_indices)
        return NumberEvidence(
            self.covariates.build_design(inputs.features, row_indices) @ self.coefficients,
            (texts @ self.weights)[None],
            compute_novelties(texts, ngram_mask & (self.weights != 0))[None],
        )


def fit_text_regression(
    inputs: Inputs, column_indices: list[int], target: Target, covariates: Covariates, max_row_count: int
) -> tuple[TextRegression, NumberEvidence]:
    """Return the model, and out-of-fold evidence for the test rows."""
    rows = target.limit_rows(max_row_count)
    texts, ngram_mask = inputs.get_text_features(column_indices, rows)
    design = _COVARIATE_SCALE * covariates.build_design(inputs.features, rows)
    folds = list(target.split_folds(len(rows)))
    train_masks = np.column_stack([*(mask for _, mask in folds), np.ones(len(rows), bool)])
    matrix = scipy.sparse.hstack([scipy.sparse.csr_array(design.astype(np.float32)), texts], "csr")
    weights = _solve_ridge(matrix, target.values[rows].astype(np.float32), train_masks)
    coefficients, weights = np.split(weights, [design.shape[1]])
    linear_part, effects, novelties = np.zeros((3, 1, len(target.test_rows)))
    for fold, (cells, _) in enumerate(folds):
        linear_part[0, cells], effects[0, cells] = (
            design[cells] @ coefficients[:, fold],
            texts[cells] @ weights[:, fold],
        )
        novelties[0, cells] = compute_novelties(texts[cells], ngram_mask & (weights[:, fold] != 0))
    model = TextRegression(
        column_indices, covariates, _COVARIATE_SCALE * coefficients[:, -1], weights[:, -1].astype(np.float32)
    )
    return model, NumberEvidence(linear_part[0], effects, novelties)


def _solve_ridge(matrix: SparseMatrix, values: Array, train_masks: Array) -> Array:
    """Return (features, fits) weights for the (rows, fits) `train_masks`, under the best penalty for the other rows.

    Lanczos iterations on the dual problem give a basis that serves every penalty at once.
    """
    fit_count, test_mask = train_masks.shape[1], ~train_masks
    test_fits, test_rows = np.nonzero(test_mask.T)
    vector = values[:, None] * train_masks
    norms = np.linalg.norm(vector, axis=0) + 1e-20
    basis, test_products = [vector / norms], []
    tridiagonal, previous_loss = np.zeros((fit_count, _MAX_ITERATION_COUNT + 1, _MAX_ITERATION_COUNT + 1)), np.inf
    for step in range(_MAX_ITERATION_COUNT):
        product = matrix @ (matrix.T @ basis[-1])
        test_products.append(product[test_rows, test_fits])
        tridiagonal[:, step, step] = diagonal = np.einsum("ij,ij->j", product, basis[-1])
        vector = product * train_masks - diagonal * basis[-1]
        if step:
            vector -= tridiagonal[:, step, step - 1].astype(np.float32) * basis[-2]
        tridiagonal[:, step + 1, step] = length = np.linalg.norm(vector, axis=0)  # `eigh` reads the lower triangle.
        basis.append(vector / (length + 1e-20))
        if (step + 1) % _CHECK_INTERVAL:
            continue
        eigenvalues, vectors = np.linalg.eigh(tridiagonal[:, : step + 1, : step + 1])
        gains = (norms[:, None] * vectors[:, 0])[..., None] / (np.maximum(eigenvalues, 0)[..., None] + _PENALTIES)
        solutions = vectors @ gains  # (fits, steps, penalties)
        products = np.array(test_products).T
        predictions = np.vstack([products[test_fits == fit] @ solutions[fit] for fit in range(fit_count)])
        losses = np.square(predictions - values[test_rows, None]).sum(axis=0)
        if losses.min() < previous_loss:
            best_solution = solutions[:, :, losses.argmin()].T.astype(np.float32)
        if losses.min() > (1 - _MIN_IMPROVEMENT) * previous_loss:
            break
        previous_loss = losses.min()
    return np.asarray(matrix.T @ np.einsum("sij,sj->ij", basis[: len(best_solution)], best_solution))

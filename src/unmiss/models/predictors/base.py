"""What a model of text, coordinates or keys is given, and the evidence that it returns about some cells."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Protocol

import numpy as np
import scipy

from unmiss.arrays import Array, SparseMatrix

_MAX_FOLD_COUNT = 8
_EMBEDDING_WIDTH = 8


class Inputs(Protocol):
    """The rows of one call."""

    @property
    def features(self) -> Array:
        """The row model's feature matrix."""

    def get_points(self, column_indices: Sequence[int], row_indices: Array) -> Array:
        """Return the Cartesian coordinates of some rows, or NaN."""

    def get_text_features(self, column_indices: Sequence[int], row_indices: Array) -> tuple[SparseMatrix, Array]:
        """Return the weighted hashes of some rows, and the mask of the features that are n-grams."""

    def get_text_codes(self, column_indices: Sequence[int], row_indices: Array) -> Array:
        """Return (columns, rows) codes that are equal where the texts are."""

    def match_labels(self, column_indices: Sequence[int], row_indices: Array, feature_index: int) -> SparseMatrix:
        """Return (rows, labels): how much of each label of the feature occurs in each row's text, from 0 to 1."""

    def get_key_values(self, column_indices: Sequence[int]) -> Array:
        """Return a number for each row's key, or NaN. For an identifier, it has no meaning in another call."""


@dataclass(frozen=True)
class Target:
    """A feature to learn from `train_rows`. Each of `test_rows` is predicted without the others in its fold."""

    feature_index: int
    values: Array  # a score or a label's code for each row of the table
    class_count: int  # 0 for a number
    train_rows: Array  # in random order; they include `test_rows`
    test_rows: Array
    seed: int

    def limit_rows(self, row_count: int) -> Array:
        """Return `test_rows`, and then other training rows up to a total of `row_count`."""
        other_mask = np.ones(len(self.values), bool)
        other_mask[self.test_rows] = False
        other_rows = self.train_rows[other_mask[self.train_rows]]
        return np.concatenate([self.test_rows, other_rows[: max(row_count - len(self.test_rows), 0)]])

    def split_folds(self, row_count: int, max_fold_count: int = _MAX_FOLD_COUNT) -> Iterator[tuple[slice, Array]]:
        """Yield each fold's slice of `test_rows` and its training mask, for rows in the order of `limit_rows`."""
        test_count = len(self.test_rows)
        fold_count = -(-max_fold_count * test_count // row_count)
        for fold in range(fold_count):
            test_slice = slice(fold * test_count // fold_count, (fold + 1) * test_count // fold_count)
            train_mask = np.ones(row_count, bool)
            train_mask[test_slice] = False
            yield test_slice, train_mask

    def embed(self, values: Array) -> Array:
        """Return (cells, width) numbers whose squared distances stand for errors: labels become random signs."""
        if not self.class_count:
            return values[:, None]
        signs = np.random.default_rng(self.seed).choice([-1.0, 1.0], (self.class_count, _EMBEDDING_WIDTH))
        signs[:2, 0], signs[:3, 1] = (1, -1), (1, 1, -1)[: self.class_count]  # The most frequent labels must differ.
        return signs[values.astype(np.intp)]


@dataclass(frozen=True)
class NumberEvidence:
    """A prediction of each cell is `linear_part`, from the row's other cells, plus the `effects` of the predictors.

    `effects` and `novelties` are (predictors, cells). A novelty is 0 for a predictor's value that the model knows
    well, and 1 for one that is unseen or missing.
    """

    linear_part: Array
    effects: Array
    novelties: Array
    spreads: Array | None = None  # of the values on which each prediction rests


@dataclass(frozen=True)
class LabelEvidence:
    """Each of `votes` is (cells, classes), with values of about 0 to 1. `novelties` is as in `NumberEvidence`."""

    votes: list[SparseMatrix]
    novelties: Array


type Evidence = NumberEvidence | LabelEvidence


class PredictorModel:
    """The base of the `@stored` models of one target. A subclass has `predict` or `bind`."""

    if TYPE_CHECKING:  # A field in some subclasses, and a property in others.

        @property
        def column_indices(self) -> list[int]: ...

    @property
    def uses_other_rows(self) -> bool:
        return False

    def bind(self, inputs: Inputs, feature_index: int) -> Callable[[Array], Evidence]:
        """Return a function from row indices to evidence, after any work that depends on all the rows of `inputs`."""
        return partial(self.predict, inputs, feature_index)

    def measure_novelties(self, inputs: Inputs, feature_index: int, row_indices: Array) -> Array:
        return self.bind(inputs, feature_index)(row_indices).novelties

    def predict(self, inputs: Inputs, feature_index: int, row_indices: Array) -> Evidence:
        raise NotImplementedError


def count_pairs(
    row_codes: Array, column_codes: Array, shape: tuple[int, int], weights: Array | None = None
) -> SparseMatrix:
    """Return the matrix of the number, or the total weight, of each pair of codes."""
    weights = np.ones(len(row_codes), np.float32) if weights is None else weights
    return scipy.sparse.csr_array((weights, (row_codes.astype(np.int32), column_codes.astype(np.int32))), shape)

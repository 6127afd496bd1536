"""Read the texts, points and keys of one call's rows, for the models in `models.predictors`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import scipy

from unmiss.arrays import Array, SparseMatrix
from unmiss.impute.state import ImputationState
from unmiss.models.predictors.ngrams import Vocabulary, hash_texts, normalize_text
from unmiss.table.cells import Cells

_PAIR_MULTIPLIER = np.pi * 2**24  # Irrational, so that two pairs of integers do not give one value.
_MAX_MATCHING_LABEL_COUNT = 20  # An n-gram of more labels than this does not tell them apart.


@dataclass(frozen=True)
class TableInputs:
    """Implements `models.predictors.base.Inputs`. `vocabularies` is by column index."""

    state: ImputationState
    vocabularies: Mapping[int, Vocabulary]
    _label_cells: dict[int, Cells] = field(default_factory=dict)
    _label_weights: dict[int, SparseMatrix] = field(default_factory=dict)

    @property
    def features(self) -> Array:
        return self.state.get_features()

    def get_points(self, column_indices: Sequence[int], row_indices: Array) -> Array:
        pair = next(pair for pair in self.state.schema.coordinates if pair.column_indices == list(column_indices))
        values = self.state.encoded_values[np.ix_(row_indices, column_indices)]
        return pair.to_points(values + self.state.schema.origins[pair.column_indices])

    def get_label_codes(self, column_index: int, row_indices: Array | slice = np.s_[:]) -> Array:
        """Return the index of each row's distinct value, or -1."""
        cells = self._get_label_cells(column_index)
        is_absent = cells.missing_mask[row_indices] | (cells.storage == "other")
        return np.where(is_absent, -1, cells.values[row_indices].astype(np.intp))

    def read_texts(self, column_index: int, row_indices: Array) -> tuple[list[str], Array]:
        """Return the distinct normalized texts of some rows, and each row's index among them."""
        labels = self._get_label_cells(column_index).labels
        codes, inverse = np.unique(self.get_label_codes(column_index, row_indices), return_inverse=True)
        index_by_text: dict[str, int] = {}
        texts = (normalize_text(labels[code]) if code >= 0 else "" for code in codes.tolist())
        indices = np.array([index_by_text.setdefault(text, len(index_by_text)) for text in texts], np.intp)
        return list(index_by_text), indices[inverse]

    def get_text_features(self, column_indices: Sequence[int], row_indices: Array) -> tuple[SparseMatrix, Array]:
        blocks = []
        for index in column_indices:
            texts, inverse = self.read_texts(index, row_indices)
            blocks.append(self.vocabularies[index].transform(hash_texts(texts))[inverse])
        matrix = scipy.sparse.hstack(blocks, "csr") if len(blocks) > 1 else blocks[0]
        matrix.data /= np.sqrt(len(blocks))
        return matrix, np.concatenate([self.vocabularies[index].ngram_mask for index in column_indices])

    def get_text_codes(self, column_indices: Sequence[int], row_indices: Array) -> Array:
        return np.array([self.read_texts(index, row_indices)[1] for index in column_indices])

    def match_labels(self, column_indices: Sequence[int], row_indices: Array, feature_index: int) -> SparseMatrix:
        weights, matches = self._get_label_weights(feature_index), []
        for index in column_indices:
            texts, inverse = self.read_texts(index, row_indices)
            matches.append((hash_texts(texts) @ weights)[inverse].power(2))
        return sum(matches[1:], matches[0]) / len(matches)

    def get_key_values(self, column_indices: Sequence[int]) -> Array:
        values = np.zeros(self.state.table.frame.n_rows)
        for index in column_indices:
            if self.state.schema.columns[index].varies:
                values = _PAIR_MULTIPLIER * values + self.state.encoded_values[:, index]
            else:
                codes = self.get_label_codes(index)
                values = _PAIR_MULTIPLIER * values + np.where(codes < 0, np.nan, codes)
        return values

    def _get_label_cells(self, column_index: int) -> Cells:
        if column_index not in self._label_cells:
            self._label_cells[column_index] = self.state.table.cells[column_index].to_labels()
        return self._label_cells[column_index]

    def _get_label_weights(self, feature_index: int) -> SparseMatrix:
        """Return (buckets, labels) weights that sum to 1 for each label, with more on the hashes that few share."""
        if feature_index not in self._label_weights:
            schema = self.state.schema
            labels = schema.columns[list(schema.feature_indices)[feature_index]].labels
            hashes = hash_texts([normalize_text(label) for label in labels]).astype(np.float32)
            counts = np.bincount(hashes.indices)[hashes.indices]
            hashes.data[:] = np.where(counts <= _MAX_MATCHING_LABEL_COUNT, counts**-0.5, 0)
            hashes.data /= np.repeat(hashes.sum(axis=1), np.diff(hashes.indptr)) + 1e-9
            hashes.eliminate_zeros()
            self._label_weights[feature_index] = hashes.T.tocsr()
        return self._label_weights[feature_index]

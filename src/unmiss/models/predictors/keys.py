"""A key of one or two columns, and the votes that the rows of a key cast for a label.

A model stores the levels of a public key. It stores nothing of an identifier, whose effects come from each call's rows.
"""

from collections.abc import Callable

import numpy as np
import scipy

from unmiss.arrays import Array, SparseMatrix
from unmiss.models.predictors.base import Inputs, LabelEvidence, PredictorModel, Target, count_pairs
from unmiss.stored import require, shaped, stored, within

_PRIOR_ROW_COUNT = 1.0  # by which a key's votes are shrunk


@stored("key")
class Key:
    """`levels` are the sorted values that the fit saw, or None for an identifier."""

    column_indices: list[int]
    levels: Array | None

    @classmethod
    def fit(cls, inputs: Inputs, column_indices: list[int], row_indices: Array, is_private: bool) -> Key:
        return cls(
            column_indices, None if is_private else _list_levels(inputs.get_key_values(column_indices)[row_indices])
        )

    def encode(self, inputs: Inputs, observed_rows: Array) -> tuple[Array, int]:
        """Return the level of each row, and the number of levels, which is also the code for none.

        The levels of an identifier are those in `observed_rows`.
        """
        values = inputs.get_key_values(self.column_indices)
        levels = _list_levels(values[observed_rows]) if self.levels is None else self.levels
        codes = np.searchsorted(levels, values)
        return np.where(np.append(levels, np.nan)[codes] == values, codes, len(levels)), len(levels)


@stored("key-votes")
class KeyVotes(PredictorModel):
    """For a public key, `counts[i]` rows of level `levels[i]` had the label `classes[i]`."""

    key: Key
    class_count: int
    levels: Array
    classes: Array
    counts: Array

    def __post_init__(self) -> None:
        require(shaped(self.counts, np.float32, None) and within(self.classes, 0, self.class_count), "votes")

    @property
    def column_indices(self) -> list[int]:
        return self.key.column_indices

    @property
    def uses_other_rows(self) -> bool:
        return self.key.levels is None

    def bind(self, inputs: Inputs, feature_index: int) -> Callable[[Array], LabelEvidence]:
        values = inputs.features[:, feature_index]
        observed_rows = np.flatnonzero(~np.isnan(values))
        codes, level_count = self.key.encode(inputs, observed_rows)
        if self.uses_other_rows:
            counts = _count_labels(codes[observed_rows], level_count, values[observed_rows], self.class_count)
        else:
            counts = count_pairs(self.levels, self.classes, (level_count + 1, self.class_count), self.counts)
        return lambda row_indices: _build_evidence(counts[codes[row_indices]])


def fit_key_votes(inputs: Inputs, key: Key, target: Target) -> tuple[KeyVotes, LabelEvidence]:
    """Return the model, and evidence for each test row from the other rows."""
    all_codes, level_count = key.encode(inputs, target.train_rows)
    counts = _count_labels(
        all_codes[target.train_rows], level_count, target.values[target.train_rows], target.class_count
    )
    codes = all_codes[target.test_rows]
    cells = np.flatnonzero(codes < level_count)
    own_counts = count_pairs(cells, target.values[target.test_rows[cells]], (len(codes), target.class_count))
    stored_counts = counts[: 0 if key.levels is None else None].tocoo()
    model = KeyVotes(key, target.class_count, stored_counts.row, stored_counts.col, stored_counts.data)
    return model, _build_evidence(counts[codes] - own_counts)


def _list_levels(values: Array) -> Array:
    return np.unique(values[~np.isnan(values)])


def _count_labels(codes: Array, level_count: int, labels: Array, class_count: int) -> SparseMatrix:
    has_key = codes < level_count
    return count_pairs(codes[has_key], labels[has_key], (level_count + 1, class_count))


def _build_evidence(counts: SparseMatrix) -> LabelEvidence:
    shares = 1 / (counts.sum(axis=1) + _PRIOR_ROW_COUNT)
    return LabelEvidence([scipy.sparse.diags_array(shares) @ counts], _PRIOR_ROW_COUNT * shares[None])

"""List the columns that could predict as text or as keys, and screen them on a column's held-out residuals."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np

from unmiss.arrays import Array
from unmiss.impute.stages.predictors.inputs import TableInputs
from unmiss.models.gaussian.encoding import MOST_CLASSES
from unmiss.models.predictors.base import Target, count_pairs
from unmiss.models.predictors.covariates import MAX_INDICATED_LEVEL_COUNT
from unmiss.models.predictors.ngrams import MAX_TEXT_LENGTH, Vocabulary, hash_texts
from unmiss.models.predictors.screening import score_key, score_roughness, score_texts
from unmiss.table.column import SkipReason
from unmiss.table.kinds import PRIVATE_KINDS
from unmiss.table.settings import ColumnSettings, is_auto

_MAX_TEXT_COLUMN_COUNT = 8
_MAX_KEY_COLUMN_COUNT = 24
_MAX_TEXT_ROW_COUNT = 60_000  # to learn from
_MAX_CHARACTER_COUNT = 2_000_000  # to learn from, in one column
_MAX_SCREENING_CHARACTER_COUNT = 60_000
_MIN_SCREENING_ROW_COUNT = 300
_LENGTH_SAMPLE_SIZE = 500  # rows
_MIN_ROWS_PER_LEVEL = 1.25  # on average, in a key
_MIN_ROWS_PER_INTEGER = 3  # on average, in integers that may be a key
_MIN_TEXT_Z_SCORE = 3.0
_MIN_NEW_LEVEL_FRACTION = 0.01  # of the missing cells
_MIN_KEY_Z_SCORE = 2.5
_MIN_ROUGHNESS_Z_SCORE = 5.0
_MAX_ROUGHNESS_ROW_COUNT = 100_000
_MAX_CROSSING_CANDIDATE_COUNT = 4
_MIN_CROSSING_RATIO = 2.5  # of the distinct pairs of two keys, to the levels of either


@dataclass(frozen=True)
class KeyColumn:
    """`codes` is -1 in a row that has no level."""

    column_index: int
    codes: Array
    level_count: int
    is_nominal: bool  # as opposed to integers that may be a quantity
    is_private: bool


@dataclass(frozen=True)
class Candidates:
    """`row_order` is a permutation of the rows, whose first entries are the ones to learn from."""

    inputs: TableInputs
    vocabularies: dict[int, Vocabulary]  # those of `inputs`, which are fitted on first use
    settings: ColumnSettings
    row_order: Array

    @cached_property
    def text_indices(self) -> list[int]:
        table, setting = self.inputs.state.table, self.settings.text
        if not is_auto(setting):
            indices = table.frame.get_indices(setting)
        else:
            indices = [index for index in range(len(table.cells)) if self._may_be_text(index)][:_MAX_TEXT_COLUMN_COUNT]
        return [index for index in indices if table.schema.columns[index].skip_reason is not SkipReason.EXCLUDED]

    @cached_property
    def keys(self) -> list[KeyColumn]:
        schema = self.inputs.state.schema
        # In a series, the panel model has the group and the time, and is tested on whole outages.
        panel_indices = schema.panel_spec.column_indices if schema.panel_spec and schema.panel_spec.is_ordered else []
        found: list[KeyColumn] = []
        for index in range(len(schema.columns)):
            if index not in panel_indices and len(found) < _MAX_KEY_COLUMN_COUNT and (key := self._read_key(index)):
                found.append(key)
        return found

    @cached_property
    def crossed_keys(self) -> list[KeyColumn]:
        """The first two nominal keys that are crossed, if any."""
        keys = [key for key in self.keys if key.is_nominal][:_MAX_CROSSING_CANDIDATE_COUNT]
        return next((list(pair) for pair in combinations(keys, 2) if are_crossed(*pair)), [])

    @cached_property
    def looked_up_indices(self) -> set[int]:
        """The columns that a rule or their group fills wherever a key could."""
        rules, panel_spec = self.inputs.state.rules, self.inputs.state.schema.panel_spec
        target_indices = rules.column_indices[[lookup.target_index for lookup in rules.lookups]].tolist()
        return {*target_indices, *(panel_spec.constant_indices if panel_spec else ())}

    def count_text_rows(self, column_indices: list[int], character_count: int = _MAX_CHARACTER_COUNT) -> int:
        """Return how many rows of these columns to read."""
        mean_length = max(self._mean_lengths[index] for index in column_indices)
        return int(np.clip(character_count / (mean_length + 1), _MIN_SCREENING_ROW_COUNT, _MAX_TEXT_ROW_COUNT))

    def screen_texts(self, target_index: int, row_indices: Array, residuals: Array, values: Array) -> list[int]:
        """Return the text columns whose n-grams explain some of the `residuals`, apart from equal texts' doing so.

        Where texts repeat, earlier stages hide their effects on held-out cells. So if some missing cells have a new
        text, the `values` are tested too.
        """
        selected = []
        for index in self.text_indices:
            if index == target_index:
                continue
            rows = row_indices[: self.count_text_rows([index], _MAX_SCREENING_CHARACTER_COUNT)]
            texts, inverse = self.inputs.read_texts(index, rows)
            weights = np.bincount(inverse)[inverse] ** -0.5
            averaging = count_pairs(inverse, np.arange(len(rows)), (len(texts), len(rows)), weights)
            features = self._get_vocabulary(index).transform(hash_texts(texts))
            tested = [residuals, values] if self._has_new_levels(index, target_index) else [residuals]
            if any(score_texts(features, averaging @ outputs[: len(rows)]) > _MIN_TEXT_Z_SCORE for outputs in tested):
                selected.append(index)
        return selected

    def screen_keys(self, target_index: int, target: Target, residuals: Array) -> list[KeyColumn]:
        """Return the keys whose levels explain some of the `residuals`. Integers must also act as codes."""
        return [
            key
            for key in self.keys
            if key.column_index != target_index
            and score_key(key.codes[target.test_rows], residuals) > _MIN_KEY_Z_SCORE
            and acts_as_codes(key, target)
        ]

    def _has_new_levels(self, index: int, target_index: int) -> bool:
        """Return whether column `index` is a key, and lacks an observed target for some of the missing cells."""
        key = next((key for key in self.keys if key.column_index == index), None)
        if key is None:
            return False
        is_missing, codes = np.isnan(self.inputs.state.encoded_values[:, target_index]), key.codes + 1
        is_new = (np.bincount(codes, ~is_missing) == 0)[codes] & (codes > 0)
        return bool(is_new.sum() > _MIN_NEW_LEVEL_FRACTION * is_missing.sum())

    def _may_be_text(self, index: int) -> bool:
        table = self.inputs.state.table
        column = table.schema.columns[index]
        if column.kind in PRIVATE_KINDS:  # The digits of an integer identifier are at most the order of the rows.
            return table.cells[index].storage == "label" and column.skip_reason is not SkipReason.FORMATTED_VALUES
        return len(column.labels) > MOST_CLASSES

    def _read_key(self, index: int) -> KeyColumn | None:
        state = self.inputs.state
        column, is_private = state.schema.columns[index], state.schema.columns[index].kind in PRIVATE_KINDS
        if is_private and self.settings.group is not None and column.skip_reason is not SkipReason.EXCLUDED:
            codes = self.inputs.get_label_codes(index)
        elif column.varies and column.kind in ("category", "whole") and not column.allowed_values:
            if column.has_labels and len(column.labels) <= MAX_INDICATED_LEVEL_COUNT:
                return None
            values = state.encoded_values[:, index]
            codes = np.where(np.isnan(values), -1, np.unique(values, return_inverse=True)[1])
        else:
            return None
        counts, is_nominal = np.bincount(codes[codes >= 0]), column.kind != "whole"
        level_count = int(np.count_nonzero(counts))
        if level_count < 2 or counts.sum() < level_count * (
            _MIN_ROWS_PER_LEVEL if is_nominal else _MIN_ROWS_PER_INTEGER
        ):
            return None
        return KeyColumn(index, codes, level_count, is_nominal, is_private)

    @cached_property
    def _mean_lengths(self) -> dict[int, float]:
        lengths = {}
        for index in self.text_indices:
            texts, inverse = self.inputs.read_texts(index, self.row_order[:_LENGTH_SAMPLE_SIZE])
            lengths[index] = float(np.minimum(list(map(len, texts)), MAX_TEXT_LENGTH)[inverse].mean())
        return lengths

    def _get_vocabulary(self, index: int) -> Vocabulary:
        if index not in self.vocabularies:
            texts, _ = self.inputs.read_texts(index, self.row_order[: self.count_text_rows([index])])
            self.vocabularies[index] = Vocabulary.fit(hash_texts(texts))
        return self.vocabularies[index]


def acts_as_codes(key: KeyColumn, target: Target) -> bool:
    """Return whether `key` is nominal, or its adjacent integers have unrelated effects on the `target`."""
    if key.is_nominal:
        return True
    rows = target.train_rows[:_MAX_ROUGHNESS_ROW_COUNT]
    return score_roughness(key.codes[rows], target.embed(target.values[rows])[:, 0]) > _MIN_ROUGHNESS_Z_SCORE


def count_key_pairs(first: KeyColumn, second: KeyColumn) -> int:
    has_both = (first.codes >= 0) & (second.codes >= 0)
    return len(np.unique(first.codes[has_both] * (second.codes.max() + 1) + second.codes[has_both]))


def are_crossed(first: KeyColumn, second: KeyColumn) -> bool:
    """Return whether each key's levels occur with several of the other's, unlike a town's and its county's."""
    return count_key_pairs(first, second) >= _MIN_CROSSING_RATIO * max(first.level_count, second.level_count)

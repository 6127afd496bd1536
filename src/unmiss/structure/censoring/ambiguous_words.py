"""Infer from the other columns whether ND means "not detected", a low value, or "not done", a missing one."""

import math
from typing import NamedTuple

import numpy as np

from unmiss.arrays import Array
from unmiss.structure.censoring.depth import DepthEstimate, compute_rank_scores, estimate_depths
from unmiss.structure.censoring.truncation import compute_censoring_log_ratios
from unmiss.table.table import Table

_MAX_ROW_COUNT = 2_500
_MAX_COLUMN_COUNT = 200  # of the tested columns, and of the other predictors
_MAX_INDICATOR_COUNT = 8  # per categorical predictor
_MIN_OBSERVED_COUNT = 10  # cells per tested column
_MAX_RANDOM_RATE = 0.001  # of the cells, which allows "not detected" some outliers
_MIN_LOG_RATIO = 2.0


class WordMeanings(NamedTuple):
    """Column indices. A column in neither list is undecided."""

    not_detected: list[int]
    not_done: list[int]


def infer_word_meanings(table: Table, words_by_index: dict[int, list[str]]) -> WordMeanings:
    """Decide each column of `words_by_index` on its own evidence, or else on that of all those columns."""
    rows = np.s_[:: math.ceil(table.frame.n_rows / _MAX_ROW_COUNT)]
    encoded_values = table.encode()[rows]
    testable_mask = (~np.isnan(encoded_values)).sum(axis=0) >= _MIN_OBSERVED_COUNT
    testable_mask &= np.fmax.reduce(encoded_values) > np.fmin.reduce(encoded_values)
    indices = [index for index in words_by_index if testable_mask[index]][:_MAX_COLUMN_COUNT]
    if not indices:
        return WordMeanings([], [])
    other_indices = [index for index in np.flatnonzero(testable_mask).tolist() if index not in words_by_index]
    predictors = [_expand_labels(table, encoded_values, index) for index in other_indices[:_MAX_COLUMN_COUNT]]

    values = np.hstack([encoded_values[:, indices] + table.schema.origins[indices], *predictors])
    word_mask, ranked_values = np.zeros(values.shape, bool), values.copy()
    for target_index, index in enumerate(indices):
        cells = table.frame.get_cells(table.frame_indices[index])
        word_mask[:, target_index] = (cells.mask_values(words_by_index[index]).missing_mask & ~cells.missing_mask)[rows]
        # Cells that state another limit, such as <5, rank below or above all the numbers.
        lower_bounds, upper_bounds = table.censoring_intervals[index][:, rows]
        stated_mask = np.isnan(values[:, target_index]) & ~np.isnan(lower_bounds) & ~word_mask[:, target_index]
        ranked_values[stated_mask, target_index] = np.where(upper_bounds[stated_mask] == np.inf, np.inf, -np.inf)

    target_indices = np.arange(len(indices))
    scores = compute_rank_scores(ranked_values, word_mask)
    depths = estimate_depths(scores, word_mask, target_indices)
    log_ratios = _compute_log_ratios(values, scores, word_mask, target_indices)
    not_detected_mask, not_done_mask = _decide(depths, log_ratios)
    # A laboratory uses a word in one sense, so the pooled evidence decides the columns that do not contradict it.
    all_not_detected, all_not_done = _decide(depths.pool(), log_ratios.sum(axis=1))
    if all_not_detected and not not_done_mask.any():
        return WordMeanings(list(words_by_index), [])
    if all_not_done and not not_detected_mask.any():
        return WordMeanings([], list(words_by_index))
    return WordMeanings(np.array(indices)[not_detected_mask].tolist(), np.array(indices)[not_done_mask].tolist())


def _decide(depths: DepthEstimate, log_ratios: Array) -> tuple[Array, Array]:
    """Return the masks of "not detected" and of "not done". Both tests must agree, and on both scales."""
    return (
        depths.is_low & (log_ratios.min(axis=0) > _MIN_LOG_RATIO),
        depths.is_not_low & (log_ratios.max(axis=0) < -_MIN_LOG_RATIO),
    )


def _expand_labels(table: Table, encoded_values: Array, column_index: int) -> Array:
    """Return a numeric column as a (rows, 1) matrix, and a categorical one as indicators of its commonest labels."""
    values = encoded_values[:, [column_index]]
    if label_count := len(table.schema.columns[column_index].labels):
        return np.where(np.isnan(values), np.nan, values == np.arange(min(label_count - 1, _MAX_INDICATOR_COUNT)))
    return values


def _compute_log_ratios(values: Array, scores: Array, word_mask: Array, target_indices: Array) -> Array:
    """Return the (2, targets) evidence of censoring on the raw and the log scale: on a wrong scale, skew mimics it."""
    positive_mask = np.fmin.reduce(values) > 0
    logs = np.where(positive_mask, np.log(np.where(positive_mask, values, 1)), values)
    return np.array(
        [
            compute_censoring_log_ratios(matrix, scores, word_mask, target_indices, _MAX_RANDOM_RATE)
            for matrix in (values, logs)
        ]
    )

"""Find the columns of a wide table that are visits of one measure, such as a score at weeks 0, 4 and 8."""

import re
from typing import Any

import numpy as np
from scipy.sparse.csgraph import connected_components

from unmiss.arrays import Array
from unmiss.table.schema import Schema
from unmiss.words import split_words

_MAX_COLUMN_COUNT = 2_000
_MAX_ROW_COUNT = 2_000
_MIN_ROW_COUNT = 8  # in which both columns are observed
# Limits for columns whose names have a common stem, and for all others.
_MIN_CORRELATIONS = 0.2, 0.4
_MAX_SCALE_RATIOS = 4.0, 1.6
_MAX_MEAN_DIFFERENCES = 6.0, 1.5  # in the larger of the standard deviations
_MIN_NEGATIVE_FRACTION = 0.1  # of a column's values, for it to differ from a column that has none


def find_measures(schema: Schema, encoded_values: Array) -> Array:
    """Return a code for each column, which visits of one measure share. In a long table no columns share one."""
    codes = np.arange(len(schema.columns))
    indices = np.array([index for index in schema.feature_indices if index not in schema.soft_limit_indices], np.intp)
    if (schema.panel_spec and schema.panel_spec.is_ordered) or not 1 < len(indices) <= _MAX_COLUMN_COUNT:
        return codes
    columns = [schema.columns[index] for index in indices]
    values = encoded_values[:: 1 + len(encoded_values) // _MAX_ROW_COUNT, indices] + schema.origins[indices]
    for position, column in enumerate(columns):
        if column.has_labels:  # Codes follow each column's frequencies, so labels are compared in sorted order.
            ranks = np.argsort(np.argsort([str(label) for label in column.labels]))
            values[:, position] = np.append(ranks, np.nan)[np.nan_to_num(values[:, position], nan=-1).astype(np.intp)]
    has_same_type = _compare_keys(
        [(column.kind in ("date", "time"), column.resolution, frozenset(map(str, column.labels))) for column in columns]
    )
    has_same_stem = _compare_keys([get_stem(column.name) or position for position, column in enumerate(columns)])
    is_loosely_similar, is_similar = _compare_distributions(values)
    # Two similar columns may as well be one's age and a spouse's, so without a common stem a third must resemble both.
    is_related = has_same_type & is_loosely_similar & ~np.eye(len(indices), dtype=bool)
    is_similar &= is_related
    has_third_visit = is_similar.astype(np.float32) @ is_related > 0
    is_linked = (is_related & has_same_stem) | (is_similar & has_third_visit)
    codes[indices] = len(codes) + connected_components(is_linked, directed=False)[1]
    return codes


def get_stem(name: Any) -> str:
    """Return `name` without its digits, as in bdi_2m, or else without its last word, as in score_post."""
    text = str(name)
    return " ".join(split_words(text) if re.search(r"\d", text) else split_words(text)[:-1])


def _compare_keys(keys: list[Any]) -> Array:
    code_by_key = {key: code for code, key in enumerate(keys)}
    codes = np.array([code_by_key[key] for key in keys])
    return np.equal.outer(codes, codes)


def _compare_distributions(values: Array) -> Array:
    """Return (2, columns, columns): whether two columns are within each set of limits, in the rows that have both."""
    observed_mask = ~np.isnan(values)
    observed_counts = np.maximum(observed_mask.sum(axis=0), 1)
    with np.errstate(all="ignore"):  # Huge values overflow, and then fail every comparison.
        centers = np.sum(values, axis=0, where=observed_mask) / observed_counts
        deviations = np.where(observed_mask, values - centers, 0)
        counts = observed_mask.T.astype(float) @ observed_mask
        means = deviations.T @ observed_mask / counts  # of the first column
        scales = np.sqrt((deviations**2).T @ observed_mask / counts - means**2)
        correlations = (deviations.T @ deviations / counts - means * means.T) / (scales * scales.T)
        means += centers[:, None]
        larger_scales = np.maximum(scales, scales.T)
        is_similar = (
            (counts >= _MIN_ROW_COUNT)
            & (correlations >= np.reshape(_MIN_CORRELATIONS, (2, 1, 1)))
            & (larger_scales <= np.reshape(_MAX_SCALE_RATIOS, (2, 1, 1)) * np.minimum(scales, scales.T))
            & (np.abs(means - means.T) <= np.reshape(_MAX_MEAN_DIFFERENCES, (2, 1, 1)) * larger_scales)
        )
    negative_fractions = (values < 0).sum(axis=0) / observed_counts
    differs_in_sign = np.outer(negative_fractions >= _MIN_NEGATIVE_FRACTION, negative_fractions == 0)
    is_similar[1] &= ~(differs_in_sign | differs_in_sign.T)
    return is_similar

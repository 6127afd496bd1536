"""Tell long integer keys, such as account numbers, from quantities of the same size, whatever their names."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import NormalDist

import numpy as np
import scipy

from unmiss.arrays import Array
from unmiss.structure.column_fitting import are_packed_dates
from unmiss.structure.column_names import has_key_suffix, has_time_name, is_person_word
from unmiss.table.cells import Cells
from unmiss.table.column import Column, SkipReason
from unmiss.table.kinds import NUMERIC_KINDS, Source

_MIN_KEY = 10**7  # Shorter numbers of one width are more often counts or map coordinates,
_MIN_NAMED_KEY = 10**5  # unless the column's name ends like a key's.
_MIN_WIDTH_FRACTION = 0.8  # of the distinct values, which have the same number of digits
_MAX_ROUNDED_FRACTION = 0.5  # of the distinct values, which end in 0
_MIN_DISTINCT_COUNT = 10  # With fewer values, even a strong correlation would not be significant.
_P_VALUE = 0.001  # of a rank correlation with any other column, or of a uniform distribution
_MIN_QUANTILE_CORRELATION = 0.97  # of the sorted logarithms with a normal's quantiles
_MAX_ROW_COUNT = 5_000
_MAX_PREDICTOR_COUNT = 200


def mark_numeric_keys(columns: Sequence[Column], cells: Sequence[Cells], candidate_mask: Array) -> list[Column]:
    """Return `columns` with the integer keys among those in `candidate_mask` marked, so that none is filled."""
    marked, key_like_indices = list(columns), []
    for index, column in enumerate(columns):
        if candidate_mask[index] and column.kind == "whole" and column.varies and not column.skip_reason:
            if _has_key_form(column, cells[index]):
                key_like_indices.append(index)
            if not column.allowed_values and is_person_word(column.name):
                # A serial number such as `subject` 1 to 60 discloses nothing, so it remains a predictor.
                marked[index] = replace(column, skip_reason=SkipReason.IDENTIFIER, kind_source="column_name")
    for index in _select_uncorrelated(key_like_indices, columns, cells):
        column = columns[index]
        source: Source = "data" if _has_key_form(replace(column, name=""), cells[index]) else "column_name"
        marked[index] = replace(column.to_identifier(SkipReason.IDENTIFIER), kind_source=source)
    return marked


def _has_key_form(column: Column, cells: Cells) -> bool:
    if column.origin <= 0 or column.origin + column.high < _MIN_NAMED_KEY or has_time_name(column.name):
        return False
    offsets = np.unique(column.encode(cells))
    offsets = offsets[~np.isnan(offsets)]
    values = offsets + float(column.origin)
    if len(values) < _MIN_DISTINCT_COUNT or are_packed_dates(values):
        return False
    width_fractions = np.bincount(np.log10(values).astype(int)) / len(values)
    is_named_key = has_key_suffix(column.name)
    return bool(
        10.0 ** width_fractions.argmax() >= (_MIN_NAMED_KEY if is_named_key else _MIN_KEY)
        and width_fractions.max() >= _MIN_WIDTH_FRACTION
        and np.mean((offsets + column.origin % 10) % 10 == 0) < _MAX_ROUNDED_FRACTION
        and (is_named_key or not _is_bell_shaped(values))
    )


def _is_bell_shaped(sorted_values: Array) -> bool:
    """Return whether distinct values follow a lognormal, as amounts do. Keys are uniform, or uniform within blocks."""
    logs = np.log(sorted_values[:: 1 + len(sorted_values) // _MAX_ROW_COUNT])
    if logs.std() == 0:
        return False
    lognormal_entropy = np.log(logs.std() * np.sqrt(2 * np.pi)) + 0.5 + logs.mean()
    log_likelihood_ratio = len(logs) * (np.log(np.ptp(sorted_values)) - lognormal_entropy)
    normal_quantiles = scipy.special.ndtri((np.arange(len(logs)) + 0.5) / len(logs))
    is_good_fit = np.corrcoef(logs, normal_quantiles)[0, 1] >= _MIN_QUANTILE_CORRELATION
    return bool(is_good_fit and log_likelihood_ratio > -np.log(_P_VALUE))


def _select_uncorrelated(indices: list[int], columns: Sequence[Column], cells: Sequence[Cells]) -> list[int]:
    """Return those of `indices` whose columns have no significant rank correlation with another column."""
    if not indices:
        return []
    rows = np.s_[:: 1 + len(cells[0].missing_mask) // _MAX_ROW_COUNT]
    measures = [j for j, column in enumerate(columns) if column.varies and column.kind in NUMERIC_KINDS]
    predictors = np.array(measures[:_MAX_PREDICTOR_COUNT])
    ranks = np.column_stack([_compute_ranks(columns[j].encode(cells[j])[rows]) for j in predictors])
    is_number = np.array([columns[j].kind in ("number", "whole") for j in predictors])
    threshold = NormalDist().inv_cdf(1 - _P_VALUE / 2 / len(predictors))
    selected = []
    for index in indices:
        values = columns[index].encode(cells[index])[rows]
        observed_rows = np.flatnonzero(~np.isnan(values))
        # The rows of one key are alike, so each distinct value counts once.
        sorted_rows = observed_rows[np.unique(values[observed_rows], return_index=True)[1]]
        # Keys that recur were often issued in order of time, so a date is no evidence against them.
        is_evidence = (predictors != index) & (is_number | (len(sorted_rows) >= 0.9 * len(observed_rows)))
        if not (_compute_trend_scores(ranks[sorted_rows])[is_evidence] > threshold).any():
            selected.append(index)
    return selected


def _compute_ranks(values: Array) -> Array:
    """Return centered ranks, with ties averaged and 0 for NaN."""
    observed = np.sort(values[~np.isnan(values)])
    rank_sums = np.searchsorted(observed, values, "left") + np.searchsorted(observed, values, "right")
    return np.where(np.isnan(values), 0.0, rank_sums - len(observed))


def _compute_trend_scores(ranks: Array) -> Array:
    """Return, for each column of `ranks`, the absolute z-score (Fisher's) of its correlation with the row order."""
    if len(ranks) < 4:
        return np.zeros(ranks.shape[1])
    order = np.arange(len(ranks)) - (len(ranks) - 1) / 2
    correlations = np.abs(order @ (ranks - ranks.mean(axis=0))) / np.maximum(
        len(ranks) * order.std() * ranks.std(axis=0), 1e-9
    )
    return np.arctanh(np.minimum(correlations, 0.9999)) * np.sqrt((len(ranks) - 3) / 1.06)

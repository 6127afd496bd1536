"""Clear the suspected codes that other columns predict in order with the regular values, such as a price of 999.

Predicting which cells have the code is not enough: a "refused" flag or a filter question does that too. The same
predictor must also explain the regular values.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice

import numpy as np

from unmiss.arrays import Array
from unmiss.structure.associations import (
    MAX_PREDICTOR_COUNT,
    Predictor,
    compute_concordance,
    compute_correlation,
    sample_rows,
)
from unmiss.table.cells import Cells
from unmiss.table.code_values import SuspectedCode, match_values
from unmiss.table.column import Column
from unmiss.table.kinds import LABEL_KINDS, NUMERIC_KINDS

_MIN_ROW_COUNT = 5  # with the code, and with each group of regular values that it is compared to
_MAX_TIER_COUNT = 12  # distinct regular values
_MAX_LOOKUP_KEY_COUNT = 30  # distinct values of a predictor
_MIN_LOOKUP_ACCURACY = 0.9  # fraction of the rows, which have their key's most frequent value
_MIN_CONCORDANCE = 0.8  # probability that a predictor orders two rows as their tiers do
_MIN_CORRELATION = 0.8  # of a predictor with the regular values, for a line to be extrapolated
_MAX_RELATIVE_ERROR = 0.25  # median error of that line / distance from the regular values to the code
_NONRESPONSE_LABEL = re.compile(
    r"refus|declin|unknown|missing|don.?t know|do not know|prefer not|no (answer|response|data)|\b(dk|na|n/a)\b"
    r"|not (applicable|available|stated|known|asked|answered|reported|recorded|specified)"
)


def remove_predicted_codes(
    columns: Sequence[Column], cells: Sequence[Cells], codes: Sequence[list[SuspectedCode]]
) -> list[list[SuspectedCode]]:
    """Return each column's `codes` without those that are real values. The `columns` need not be fitted yet."""

    @cache
    def get_predictor(index: int) -> Predictor | None:
        # A code is no evidence for the codes of other columns in its row.
        column = replace(columns[index], suspected_codes=[code.value for code in codes[index]])
        usable_cells = column.mask_unusable(cells[index])
        if column.has_labels and usable_cells.storage == "label":
            labels = [label for label in usable_cells.labels if _is_nonresponse(label)]
            usable_cells = usable_cells.mask_values(labels)
        return Predictor.from_cells(usable_cells, column.has_labels)

    usable_indices = [
        index
        for index, column in enumerate(columns)
        if not column.skip_reason and column.kind in (*LABEL_KINDS, *NUMERIC_KINDS)
    ]
    remaining_codes = [list(column_codes) for column_codes in codes]
    for index, column in enumerate(columns):
        # Negative codes are almost never real. A date's code is a string.
        candidates = [code for code in codes[index] if not isinstance(code.value, str) and code.value > 0]
        if not candidates or column.kind not in ("number", "whole") or not (target := get_predictor(index)):
            continue
        numbers = column.mask_unusable(cells[index]).to_numeric()
        if numbers is None or _is_enumeration(target.values):
            continue
        values = target.values.copy()
        other_indices = list(islice((other for other in usable_indices if other != index), MAX_PREDICTOR_COUNT))
        for code in sorted(candidates, key=lambda code: float(code.value)):
            code_mask = match_values(numbers.values, [code.value]) & ~numbers.missing_mask
            predictors = filter(None, map(get_predictor, other_indices))
            if _is_predicted(float(code.value), code_mask, values, predictors):
                remaining_codes[index].remove(code)
                values[code_mask] = float(code.value)  # It is a regular value for the next code.
    return remaining_codes


def _is_nonresponse(label: object) -> bool:
    return isinstance(label, str) and bool(_NONRESPONSE_LABEL.search(label.lower().replace("_", " ")))


def _is_enumeration(values: Array) -> bool:
    """Return whether `values` number a few answers, as 1 to 5 do, so that a distant value cannot continue them."""
    distinct = np.unique(values[~np.isnan(values)])
    if len(distinct) <= 1:
        return not len(distinct) or distinct[0] == 1
    return len(distinct) <= _MAX_TIER_COUNT and bool(np.median(np.diff(distinct)) == 1)


def _is_predicted(code: float, code_mask: Array, regular_values: Array, predictors: Iterable[Predictor]) -> bool:
    code_rows, regular_rows = sample_rows(code_mask), sample_rows(~np.isnan(regular_values))
    if len(code_rows) < _MIN_ROW_COUNT:
        return False
    regular_values = regular_values[regular_rows]
    tiers, tier_indices = np.unique(regular_values, return_inverse=True)
    for predictor in predictors:
        at_code, at_regular = predictor.values[code_rows], predictor.values[regular_rows]
        at_code, is_known = at_code[~np.isnan(at_code)], ~np.isnan(at_regular)
        if len(at_code) < max(_MIN_ROW_COUNT, len(code_rows) / 2) or is_known.sum() < _MIN_ROW_COUNT:
            continue
        at_regular = at_regular[is_known]
        if len(tiers) > _MAX_TIER_COUNT:
            if not predictor.is_nominal and _is_on_line(at_regular, regular_values[is_known], at_code, code):
                return True
        elif _is_lookup(at_regular, tier_indices[is_known], at_code) or (
            not predictor.is_nominal and _is_next_tier(at_regular, tier_indices[is_known], at_code)
        ):
            return True
    return False


def _is_lookup(at_regular: Array, tier_indices: Array, at_code: Array) -> bool:
    """Return whether a predictor with few values determines every tier, and the code."""
    keys, key_indices = np.unique(np.append(at_regular, at_code), return_inverse=True)
    if len(keys) > min(_MAX_LOOKUP_KEY_COUNT, len(key_indices) / _MIN_ROW_COUNT):
        return False
    outcomes = np.append(tier_indices, np.full(len(at_code), tier_indices.max() + 1))
    counts = np.zeros((len(keys), outcomes[-1] + 1))
    np.add.at(counts, (key_indices, outcomes), 1)
    correct_counts = np.bincount(counts.argmax(axis=1), counts.max(axis=1), counts.shape[1])
    # The most frequent tier is left out of one sum, because a flag that marks only the code predicts it too.
    sizes = counts.sum(axis=0)
    is_rarer_tier = np.arange(len(sizes) - 1) != sizes[:-1].argmax()
    return bool(
        correct_counts.sum() >= _MIN_LOOKUP_ACCURACY * sizes.sum()
        and correct_counts[-1] >= _MIN_LOOKUP_ACCURACY * sizes[-1]
        and correct_counts[:-1][is_rarer_tier].sum() >= sizes[:-1][is_rarer_tier].sum() / 2
    )


def _is_next_tier(at_regular: Array, tier_indices: Array, at_code: Array) -> bool:
    """Return whether a predictor moves in one direction over the lower tiers, the highest tier and the code."""
    top_index = np.sort(tier_indices)[-_MIN_ROW_COUNT]
    at_lower, at_top = at_regular[tier_indices < top_index], at_regular[tier_indices >= top_index]
    if len(at_lower) < _MIN_ROW_COUNT:
        return False
    concordances = compute_concordance(at_lower, at_top), compute_concordance(at_top, at_code)
    return min(concordances) >= _MIN_CONCORDANCE or max(concordances) <= 1 - _MIN_CONCORDANCE


def _is_on_line(at_regular: Array, regular_values: Array, at_code: Array, code: float) -> bool:
    """Return whether a line that is fitted to the regular values predicts about `code` in the code's rows."""
    correlation = compute_correlation(at_regular, regular_values)
    # A predictor that is constant in those rows may have been computed from the code, or be a code itself.
    if abs(correlation) < _MIN_CORRELATION or np.ptp(at_code) == 0:
        return False
    slope = correlation * regular_values.std() / at_regular.std()
    errors = regular_values.mean() + slope * (at_code - at_regular.mean()) - code
    return bool(np.median(np.abs(errors)) <= _MAX_RELATIVE_ERROR * (code - regular_values.max()))

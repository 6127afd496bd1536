"""Detect numeric columns in which some cells state a limit, such as <0.25 or ND.

Labels in `protected_values` are real values by the user's declaration, and are never parsed as limits.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from unmiss.structure.column_names import is_named_like_id
from unmiss.structure.column_types import MAX_UNPARSED_FRACTION, infer_numeric_kind
from unmiss.table.cells import Cells, Key, extract_number
from unmiss.table.censoring import Limit, normalize_commas, parse_limit, parse_limits
from unmiss.table.kinds import MAX_DISCRETE_VALUE_COUNT, Kind
from unmiss.table.na_values import AMBIGUOUS_LIMIT_PATTERN

_LABEL_SAMPLE_SIZE = 20  # labels
_MAX_SAMPLED_TEXT_COUNT = 10  # labels that are neither a number nor a limit
_MAX_ORDINAL_DISTINCT_FRACTION = 0.5  # distinct values per numeric cell
_MIN_INTEGER_LOWER_LIMIT = 3  # A smaller positive limit leaves too few integers below it.


def get_only_limit_words(cells: Cells, protected_values: Sequence[Key]) -> list[str]:
    """Return the labels of a column that contains only limits without a number, such as <LOD, or an empty list."""
    words = [label for label, limit in parse_limits(cells, protected_values).items() if limit.value is None]
    if words and cells.mask_values(words).missing_mask.all():
        return words
    return []


def get_ambiguous_words(cells: Cells, protected_values: Sequence[Key]) -> list[str]:
    """Return the labels, such as ND, that may mean either "not detected" or "not done"."""
    return [
        label for label in parse_limits(cells, protected_values) if re.fullmatch(AMBIGUOUS_LIMIT_PATTERN, label.strip())
    ]


def infer_kind_with_limits(
    name: Any, cells: Cells, protected_values: Sequence[Key], named: bool
) -> tuple[Kind, bool] | None:
    """Return the kind of a column of numbers and limits and whether it has unparsed text, or None for other columns.

    `named` is whether the user declared the column censored or numeric, which skips the plausibility checks.
    """
    if _is_text_column(cells):
        return None
    limits = parse_limits(cells, protected_values)
    if not limits or (is_named_like_id(name) and not named):
        return None
    uncensored_cells = normalize_commas(cells).mask_values(list(limits))
    numeric_cells = uncensored_cells.mask_values(uncensored_cells.get_unparsed_labels()).to_numeric()
    if numeric_cells is None or numeric_cells.storage != "number" or numeric_cells.missing_mask.all():
        return None

    numbers = numeric_cells.observed_values
    unparsed_count = len(uncensored_cells.observed_values) - len(numbers)
    kind = infer_numeric_kind(numeric_cells)
    if not named:
        # Labels such as 1, 2, 3 and >3 are ordinal categories.
        max_ordinal_count = min(MAX_DISCRETE_VALUE_COUNT, _MAX_ORDINAL_DISTINCT_FRACTION * len(numbers))
        is_ordinal = kind == "whole" and len(np.unique(numbers)) <= max_ordinal_count
        if is_ordinal or unparsed_count > max(1, MAX_UNPARSED_FRACTION * len(cells.observed_values)):
            return None
    if any(map(_implies_fractional_values, limits.values())):
        kind = "number"
    return kind, unparsed_count > 0


def _is_text_column(cells: Cells) -> bool:
    """Return whether the first labels are mainly text, which avoids parsing all the labels of such a column."""
    labels = normalize_commas(replace(cells, labels=cells.labels[:_LABEL_SAMPLE_SIZE])).labels
    text_count = sum(
        1 for label in labels if isinstance(label, str) and extract_number(label) is None and not parse_limit(label)
    )
    return text_count > _MAX_SAMPLED_TEXT_COUNT


def _implies_fractional_values(limit: Limit) -> bool:
    if limit.value is None:
        return False
    return limit.value % 1 != 0 or (limit.is_below and 0 < limit.value < _MIN_INTEGER_LOWER_LIMIT)

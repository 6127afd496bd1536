"""Recognize a row under the header that holds units, formats, descriptions or a survey's answer options."""

import re
from collections import Counter
from collections.abc import Sequence

from unmiss.files.layout.cells import Row, is_value, pair_with_columns
from unmiss.table.na_values import ABOVE_WORD, BELOW_WORD, LIMIT_SIGN, NA_VALUES

_MIN_VALUE_FRACTION = 0.8  # of the cells of a numeric or date column
_MAX_PROBABILITY = 1e-3  # that a row of data has as many unseen labels
_MIN_ROW_COUNT = 3  # below the row, to judge it by a single cell
_NUMERIC_PART = re.compile(r"-?\d+(?:[.,]\d+)?")
# What people type in place of a number.
_ENTRY = re.compile(
    rf"(?i:none|unknown|refused|pending|not .*|tbd)|{BELOW_WORD}|{ABOVE_WORD}|{LIMIT_SIGN}.*"
    r"|(?i:about|approx\.?|~) ?\d.*"
)


def is_subheader(row: Row, below: Sequence[Row]) -> bool:
    """Return whether `row` is unlike the rows `below` in every column that can tell."""
    if len(row) > 2 and all(set(cell) <= set("-: ") for cell in row) and any("--" in cell for cell in row):
        return True  # The rule under a Markdown or SQL header.
    word_count = near_value_count = unit_one_count = 0
    unseen_labels: list[str] = []
    probability = 1.0
    for cell, column in pair_with_columns(row, below):
        if cell in NA_VALUES or not column:
            continue
        values = [other for other in column[:40] if is_value(other)]
        counts = Counter(column)
        # Further header rows may be among the first two cells.
        if values and len(values) >= _MIN_VALUE_FRACTION * len(column[:40]) - 2 * (len(column) > len(values) > 2):
            if cell == "1" and cell not in counts:  # The unit of a dimensionless quantity.
                unit_one_count += 1
            elif is_value(cell) or _ENTRY.fullmatch(cell) or counts[cell] > 1:
                return False
            elif _has_number_in_range(cell, values):
                near_value_count += 1
            else:
                word_count += 1
        elif cell in counts:
            # A check box, which has one label and blanks, repeats its option from the subheader.
            if len(counts) > 1 or len(column) == len(below):
                return False
        elif 2 * len(counts) <= len(column):
            unseen_labels.append(cell)
            # Good-Turing: a new label is about as likely as one that was seen once.
            probability *= (1 + sum(count == 1 for count in counts.values())) / (1 + len(column))
    evidence_count = word_count + len(unseen_labels)
    if evidence_count <= max(near_value_count, unit_one_count):
        return False
    if word_count > 1 or (word_count and len(below) >= _MIN_ROW_COUNT and _is_single_word_enough(row, below)):
        return True
    # A code and its name are unseen together, so two labels count only if they are the same, as "Response" is.
    is_independent = len(unseen_labels) > 2 or len(set(unseen_labels)) < len(unseen_labels)
    return evidence_count > 1 and (bool(word_count) or (is_independent and probability < _MAX_PROBABILITY))


def _is_single_word_enough(row: Row, below: Sequence[Row]) -> bool:
    """One word among numbers may be a typing error in a row of data, unless nothing beside it could be data."""
    other_cells = [cell for cell, _ in pair_with_columns(row, below) if cell not in NA_VALUES]
    return len(row) > 1 and len(other_cells) == 1


def _has_number_in_range(cell: str, values: list[str]) -> bool:
    """Return whether `cell` holds a number of the size of `values`, as "12 kg" may and the format "15s" seldom does."""
    if not (match := _NUMERIC_PART.search(cell)) or (match.start() and cell[match.start() - 1].isalpha()):
        return False
    if re.fullmatch("10+", match[0]):  # A unit's scale, as in "1000 t".
        return False
    numbers = [float(found[0].replace(",", ".")) for value in values if (found := _NUMERIC_PART.search(value))]
    low, high = min(numbers, default=0), max(numbers, default=0)
    return low - (high - low) / 4 <= float(match[0].replace(",", ".")) <= high + (high - low) / 4

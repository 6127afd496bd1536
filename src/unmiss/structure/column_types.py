"""Infer a column's kind from its name and its values."""

import re
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.structure.column_names import (
    AMOUNT_OR_KEY_WORDS,
    CODE_NAME,
    DECIMAL_CODE_WORDS,
    DURATION_WORDS,
    KEY_WORDS,
    NUMBERED_ITEM_WORDS,
    PEOPLE_WORDS,
    PERSON_KEY,
    PERSON_OR_TOPIC_WORDS,
    PERSONAL_DETAIL,
    QUANTITY_WORDS,
    is_named_like_id,
    is_person_word,
)
from unmiss.structure.personal_data import contain_emails_or_ssns, contain_person_names, contain_personal_details
from unmiss.table.cells import Cells
from unmiss.table.kinds import MAX_DISCRETE_VALUE_COUNT, MAX_EXACT_FLOAT, Kind
from unmiss.words import split_words

_LONG_CODE = re.compile(r"[A-Za-z]*+[-_ ]?+\d{7,}+[A-Za-z]?|\d{3}[- ]\d{3}[- ]\d{3,4}|[0-9a-f]{8}-?[-0-9a-f]{24,}+")
_ALPHANUMERIC_CODE = re.compile(r"\s*[A-Za-z]+-?\d")
_FORMATTED_VALUE = re.compile(
    r"-?[$€£¥] ?[\d.,]+|-?[\d.,]+ ?[%€]|-?\d+([.,]\d{3})*[.,]\d+|(\d\d?|\d{4})([/.-])\d\d?\3\d{1,4}([T ].*)?"
)
_LEADING_ZERO = re.compile(r"\s*0\d+\s*")

_MIN_OBSERVED_COUNT = 5  # cells, below which the values are no evidence of an identifier or free text
_LABEL_SAMPLE_SIZE = 200  # labels

# Numeric columns that also contain text.
MAX_UNPARSED_FRACTION = 0.05  # of the observed cells
_MAX_PLACEHOLDER_COUNT = 3  # distinct texts
_MAX_PLACEHOLDER_FRACTION = 0.5  # of the observed cells
_FORMAT_SAMPLE_SIZE = 100  # labels
_MIN_FORMATTED_FRACTION = 0.8  # of the sampled labels

# Identifiers.
_MIN_LONG_KEY_VALUE = 10_000
_MIN_FIXED_WIDTH_KEY_VALUE = 100_000
_MIN_KEY_DISTINCT_FRACTION = 0.9  # distinct values per observed cell
_MAX_GROUP_DISTINCT_FRACTION = 0.5  # distinct values per observed cell
_MIN_LONG_CODE_FRACTION = 0.9  # of the sampled labels

# Free text. A singleton is a label that occurs once, and singleton fractions are of the observed cells.
_MAX_CATEGORY_SINGLETON_FRACTION = 0.5
_MIN_PHRASE_WORD_COUNT = 2  # mean per label
_MAX_PHRASE_CATEGORY_COUNT = 50  # distinct labels
_MAX_PHRASE_SINGLETON_FRACTION = 0.15
_MIN_SENTENCE_WORD_COUNT = 5  # mean per label
_MAX_SENTENCE_CATEGORY_COUNT = 5  # distinct labels
_MAX_SENTENCE_SINGLETON_FRACTION = 0.05


def infer_kind(name: Any, cells: Cells, *, must_fill: bool) -> Kind:
    """Infer the kind of a column for which the user declared none.

    With `must_fill`, a column of scalars is never an identifier or free text.
    """
    if cells.missing_mask.all():
        return "empty"
    if cells.storage == "other":
        return "text"
    if not must_fill and is_personal(name, cells):
        return "identifier"
    if cells.storage == "label":
        labels = cells.get_used_labels()
        if all(isinstance(label, bool | np.bool_) for label in labels):
            return "boolean"
        numeric_cells = _parse_numeric_labels(cells, labels)
        if numeric_cells is None:
            return "category" if must_fill else _infer_label_kind(name, cells, labels)
        cells = numeric_cells

    kind = infer_numeric_kind(cells)
    if kind == "whole" and not must_fill:
        kind = _infer_integer_kind(name, cells)
    # Postcodes and the like are nominal: the mean of two is not a valid code. Only ICD codes have decimals.
    words = split_words(name)
    may_be_code = kind == "whole" or (kind == "number" and not DECIMAL_CODE_WORDS.isdisjoint(words))
    if may_be_code and CODE_NAME.search(" ".join(words)):
        return "category"
    return kind


def infer_numeric_kind(cells: Cells) -> Kind:
    """Infer the kind of a column of numbers or instants from its values alone."""
    values = cells.observed_values
    if cells.storage == "instant":
        return "date" if values.dtype.kind == "M" else "time"
    if values.dtype.kind == "f":
        is_integer = (values == np.rint(values)).all() and float(np.abs(values).max(initial=0)) <= MAX_EXACT_FLOAT
    else:
        is_integer = values.dtype != object or all(isinstance(value, int) for value in values)
    return "whole" if is_integer else "number"


def infer_kind_with_unparsed_values(name: Any, cells: Cells, must_fill: bool) -> Kind | None:
    """Infer the kind of a column of many distinct numbers and a few texts such as "about 12", or return None."""
    if cells.storage != "label" or cells.is_categorical or len(cells.labels) <= MAX_DISCRETE_VALUE_COUNT:
        return None
    unparsed_labels = cells.get_unparsed_labels()
    if not unparsed_labels or len(cells.labels) - len(unparsed_labels) <= MAX_DISCRETE_VALUE_COUNT:
        return None
    if any(map(_ALPHANUMERIC_CODE.match, unparsed_labels)):
        return None

    # A few distinct texts, even frequent ones, are placeholders for a missing number.
    are_placeholders = len(unparsed_labels) <= _MAX_PLACEHOLDER_COUNT
    max_unparsed_fraction = _MAX_PLACEHOLDER_FRACTION if are_placeholders else MAX_UNPARSED_FRACTION
    parsed_cells = cells.mask_values(unparsed_labels)
    if len(parsed_cells.observed_values) < (1 - max_unparsed_fraction) * len(cells.observed_values):
        return None
    kind = infer_kind(name, parsed_cells, must_fill=must_fill)
    return kind if kind in ("number", "whole") else None


def has_formatted_values(cells: Cells) -> bool:
    """Return whether the labels are mainly formatted amounts or dates, such as $1,200 or 3/14/21."""
    labels = cells.labels[:_FORMAT_SAMPLE_SIZE]
    formatted_count = sum(1 for label in labels if isinstance(label, str) and _FORMATTED_VALUE.fullmatch(label))
    return formatted_count > _MIN_FORMATTED_FRACTION * len(labels)


def is_personal(name: Any, cells: Cells) -> bool:
    """Return whether a column contains personal data, even of few people.

    `name` alone is not sufficient: "phone" may also be a count or a category.
    """
    normalized_name = " ".join(split_words(name))
    if cells.storage == "label" and contain_person_names(cells.labels, normalized_name):
        return True
    if not (PERSONAL_DETAIL.search(normalized_name) or is_person_word(name) or PERSON_KEY.fullmatch(normalized_name)):
        return contain_emails_or_ssns(cells.labels)
    numeric_cells = cells.to_numeric()
    if numeric_cells is None:
        return contain_personal_details(cells.get_used_labels(), normalized_name)
    if infer_numeric_kind(numeric_cells) != "whole":
        return False
    return bool(numeric_cells.observed_values.min() >= _MIN_LONG_KEY_VALUE)


def _parse_numeric_labels(cells: Cells, labels: list[Any]) -> Cells | None:
    """Convert `cells` to numbers or instants. Return None if `labels` do not parse or are codes."""
    if cells.is_categorical:
        return None
    are_strings = isinstance(labels[0], str)
    if are_strings and any(isinstance(label, str) and _LEADING_ZERO.fullmatch(label) for label in labels):
        return None
    numeric_cells = cells.to_numeric()
    if numeric_cells is None:
        return None
    # A few distinct integers that are stored as strings are category codes.
    if are_strings and len(labels) <= MAX_DISCRETE_VALUE_COUNT and infer_numeric_kind(numeric_cells) == "whole":
        return None
    return numeric_cells


def _infer_label_kind(name: Any, cells: Cells, labels: list[Any]) -> Kind:
    """Classify a column of `labels` as a category, an identifier or free text."""
    label_counts = cells.count_levels()
    observed_count = int(label_counts.sum())
    is_key = is_named_like_id(name) or _are_key_labels(name, labels)
    if is_key and _has_too_many_groups(len(labels), observed_count):
        return "identifier"
    if cells.is_categorical or observed_count < _MIN_OBSERVED_COUNT:
        return "category"

    # The Good-Turing estimate of the probability that a missing cell has an unseen label.
    singleton_fraction = np.count_nonzero(label_counts == 1) / observed_count
    mean_word_count = np.mean([len(str(label).split()) for label in labels[:_LABEL_SAMPLE_SIZE]])
    has_many_singletons = (
        len(labels) > MAX_DISCRETE_VALUE_COUNT and singleton_fraction > _MAX_CATEGORY_SINGLETON_FRACTION
    )
    if singleton_fraction == 1 or has_many_singletons:
        is_code = mean_word_count == 1 and _contains_digit(str(labels[0]))
        return "identifier" if is_code else "text"
    are_phrases = (
        mean_word_count >= _MIN_PHRASE_WORD_COUNT
        and len(labels) > _MAX_PHRASE_CATEGORY_COUNT
        and singleton_fraction > _MAX_PHRASE_SINGLETON_FRACTION
    )
    are_sentences = (
        mean_word_count >= _MIN_SENTENCE_WORD_COUNT
        and len(labels) > _MAX_SENTENCE_CATEGORY_COUNT
        and singleton_fraction > _MAX_SENTENCE_SINGLETON_FRACTION
    )
    return "text" if are_phrases or are_sentences else "category"


def _are_key_labels(name: Any, labels: list[Any]) -> bool:
    """Return whether `labels` are long codes, or identify the people that `name` refers to."""
    if len(labels) <= MAX_DISCRETE_VALUE_COUNT:
        return False
    normalized_name = " ".join(split_words(name))
    if PERSON_KEY.fullmatch(normalized_name):
        return True
    texts = [str(label) for label in labels[:_LABEL_SAMPLE_SIZE]]
    may_be_topic = normalized_name in PERSON_OR_TOPIC_WORDS and not _contains_digit(texts[0])
    if normalized_name in PEOPLE_WORDS and not may_be_topic:
        return True
    long_code_count = sum(1 for text in texts if _LONG_CODE.fullmatch(text))
    return long_code_count > _MIN_LONG_CODE_FRACTION * len(texts)


def _infer_integer_kind(name: Any, cells: Cells) -> Kind:
    """Classify a column of integers as a quantity ("whole"), an identifier or a category."""
    sorted_values = np.sort(cells.observed_values)
    observed_count = len(sorted_values)
    distinct_count = 1 + int(np.count_nonzero(sorted_values[1:] != sorted_values[:-1]))
    if is_named_like_id(name):
        return "identifier" if _has_too_many_groups(distinct_count, observed_count) else "category"

    words = split_words(name)
    normalized_name = " ".join(words)
    if observed_count < _MIN_OBSERVED_COUNT or DURATION_WORDS.intersection(words):
        return "whole"
    has_many_values = distinct_count > MAX_DISCRETE_VALUE_COUNT
    if has_many_values and PERSON_KEY.fullmatch(normalized_name):
        return "identifier"

    # A "price index" is a quantity, whatever the width of its values.
    is_named_index = not QUANTITY_WORDS.isdisjoint(words[-1:])
    is_unique = distinct_count == observed_count
    is_fixed_width_key = is_unique and not is_named_index and _has_fixed_width(sorted_values)
    has_key_name = _is_key_name(words, is_fixed_width_key)
    if distinct_count >= _MIN_KEY_DISTINCT_FRACTION * observed_count:
        is_key = has_key_name or (is_unique and _are_row_numbers(sorted_values, len(cells.values)))
    else:
        is_long_key = has_many_values and sorted_values[0] >= _MIN_LONG_KEY_VALUE
        is_key = has_key_name and is_long_key and not is_named_index and not CODE_NAME.search(normalized_name)
    return "identifier" if is_key else "whole"


def _is_key_name(words: list[str], is_fixed_width_key: bool) -> bool:
    """Return whether the `words` of a column name suggest a key.

    An ambiguous last word, such as "number", needs support from the preceding word or from `is_fixed_width_key`.
    """
    if not words:
        return False
    if words[-1] not in AMOUNT_OR_KEY_WORDS:
        return words[-1] in KEY_WORDS or " ".join(words) in PEOPLE_WORDS
    return len(words) == 1 or words[-2] in NUMBERED_ITEM_WORDS | PEOPLE_WORDS | KEY_WORDS or is_fixed_width_key


def _has_fixed_width(sorted_values: Array) -> bool:
    """Return whether `sorted_values` are large and all have the same number of digits."""
    minimum, maximum = sorted_values[0], sorted_values[-1]
    return minimum >= _MIN_FIXED_WIDTH_KEY_VALUE and len(str(minimum)) == len(str(maximum))


def _are_row_numbers(sorted_values: Array, row_count: int) -> bool:
    """Return whether the distinct `sorted_values` may enumerate `row_count` rows, in any order."""
    value_range = int(sorted_values[-1]) - int(sorted_values[0])
    return len(sorted_values) >= MAX_DISCRETE_VALUE_COUNT and value_range < row_count


def _has_too_many_groups(distinct_count: int, observed_count: int) -> bool:
    """Return whether a key column has too many distinct values to serve as a category."""
    return distinct_count > MAX_DISCRETE_VALUE_COUNT or distinct_count > _MAX_GROUP_DISTINCT_FRACTION * observed_count


def _contains_digit(text: str) -> bool:
    return any(map(str.isdigit, text))

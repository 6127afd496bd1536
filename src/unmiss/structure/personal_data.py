"""Recognize personal data in a column's labels: names, addresses, phone numbers and email addresses."""

import re
from typing import Any

from unmiss.structure.column_names import BARE_NAME, PERSON_NAME_SUFFIX, PERSON_ROLE, PERSONAL_DETAIL
from unmiss.structure.person_names import are_full_names, contain_common_names
from unmiss.table.kinds import MAX_DISCRETE_VALUE_COUNT

_EMAIL_OR_SSN = re.compile(r"[^\s@]++@[^\s@.]++\.[^\s@]++|\d{3}-\d\d-\d{4}")
_STREET_ADDRESS = re.compile(r"^\d+ [A-Z]\w+ \w|^[A-Z]\D{4,} \d+[a-z]?(,|$)")

_NAME_SAMPLE_SIZE = 200  # labels
_EMAIL_SAMPLE_SIZE = 20  # labels
_MAX_ADDRESS_LENGTH = 200  # characters that are searched
_MIN_PHONE_DIGIT_COUNT = 5

# Distinct labels that each kind of evidence for a name requires.
_MIN_COMMON_NAME_COUNT = 2
_MIN_DECLARED_NAME_COUNT = 3  # The column name declares it, as in "first name".
_MIN_FULL_NAME_COUNT = 5


def contain_person_names(labels: list[Any], normalized_name: str) -> bool:
    """Return whether `labels` are names of people.

    Less evidence is required if the column's `normalized_name` is "name" or a role such as "customer".
    """
    texts = [label.strip() for label in labels[:_NAME_SAMPLE_SIZE] if isinstance(label, str) and label.strip()]
    if len(texts) < _MIN_COMMON_NAME_COUNT:
        return False
    if not (BARE_NAME.fullmatch(normalized_name) or PERSON_ROLE.fullmatch(normalized_name)):
        return contain_common_names(texts, min_word_count=2)
    if len(texts) >= _MIN_FULL_NAME_COUNT and are_full_names(texts):
        return True
    return contain_common_names(texts, min_word_count=1)


def contain_personal_details(labels: list[Any], normalized_name: str) -> bool:
    """Return whether `labels` confirm the personal data that the column's `normalized_name` suggests."""
    texts = [str(label) for label in labels[: MAX_DISCRETE_VALUE_COUNT + 1]]
    if sum(map(_is_contact_detail, texts)) > len(texts) / 2:
        return True
    if len(texts) >= _MIN_DECLARED_NAME_COUNT and PERSON_NAME_SUFFIX.search(normalized_name):
        return True
    return len(texts) > MAX_DISCRETE_VALUE_COUNT and bool(PERSONAL_DETAIL.search(normalized_name))


def contain_emails_or_ssns(labels: list[Any]) -> bool:
    """Return whether the majority of `labels` are email addresses or social security numbers."""
    texts = [label for label in labels[:_EMAIL_SAMPLE_SIZE] if isinstance(label, str)]
    match_count = sum(1 for text in texts if _EMAIL_OR_SSN.fullmatch(text))
    return match_count > len(texts) / 2


def _is_contact_detail(text: str) -> bool:
    """Return whether `text` may be an email address, a phone number or a street address."""
    return (
        "@" in text
        or sum(map(str.isdigit, text)) >= _MIN_PHONE_DIGIT_COUNT
        or bool(_STREET_ADDRESS.search(text[:_MAX_ADDRESS_LENGTH]))
    )

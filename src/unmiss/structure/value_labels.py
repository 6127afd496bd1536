"""What a column's labels mean: their order, which of them are events, and which is a control group."""

import re
from collections.abc import Collection
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.table.cells import Cells, Key, extract_number, to_key
from unmiss.table.column import Column

_MIN_LABEL_COUNT = 3
_MAX_DECLARED_LABEL_COUNT = 32
_MAX_INFERRED_LABEL_COUNT = 12

_ROMAN_NUMERALS = ["0", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix", "x"]  # indexed by value
_NUMBERED_LABEL = re.compile(r"(\D*?)(\d+(?:\.\d+)?|\b[ivx]+(?=[abc]?$))(.*)")
_BELOW_PREFIX = re.compile(r"<|≤|under|less|below|up to")
_ABOVE_PREFIX = re.compile(r">|≥|over|more|above")
_VERBAL_SCALES = [
    scale.split(",")
    for scale in (
        "none,absent,minimal,slight,mild,moderate,marked,severe,very severe,extreme,critical",
        "none,very low,low,lower,normal,medium,middle,mid,moderate,intermediate,upper,high,very high",
        "very small,small,medium,large,very large",
        "never,almost never,rarely,seldom,occasionally,sometimes,often,frequently,usually,very often,always",
        "never,yearly,monthly,weekly,daily",
        "strongly disagree,disagree,somewhat disagree,neutral,neither agree nor disagree,undecided,somewhat agree,"
        "agree,strongly agree",
        "very dissatisfied,dissatisfied,neutral,satisfied,very satisfied",
        "very poor,very bad,poor,bad,fair,average,good,very good,excellent",
        "much worse,worse,same,unchanged,no change,better,improved,much better,much improved",
        "not at all,a little,slightly,somewhat,moderately,quite a bit,a lot,very,very much,extremely",
    )
]

_EVENT_WORDS = {
    "yes", "y", "true", "dead", "died", "death", "deceased", "event", "failed", "failure", "relapse", "relapsed",
}  # fmt: skip
_NON_EVENT_WORDS = {"no", "n", "false", "alive", "living", "survived", "censored", "none"}
_CONTROL_WORDS = {"baseline", "control", "ctrl", "healthy", "mock", "normal", "placebo", "untreated", "vehicle", "wt"}


def find_event_levels(levels: Collection[Any]) -> list[Any] | None:
    """Return those of a status column's distinct `levels` that mean an event, or None if that is ambiguous.

    Of two numbers the larger is the event, as in R's coding of 1 for censored and 2 for dead.
    """
    texts = {level: str(level).strip().lower() for level in levels}
    numbers = {level: float(digits) for level, text in texts.items() if (digits := extract_number(text))}
    if len(numbers) == len(texts):
        if set(numbers.values()) <= {0, 1}:
            return [level for level in numbers if numbers[level] == 1]
        return [max(numbers, key=numbers.__getitem__)] if len(numbers) == 2 else None
    events = [level for level, text in texts.items() if text in _EVENT_WORDS]
    non_events = [level for level, text in texts.items() if text in _NON_EVENT_WORDS]
    if len(events) + len(non_events) == len(texts):
        return events
    if len(texts) == 2 and (events or non_events):  # One known word decides the other.
        return events or [level for level in texts if level not in non_events]
    return None


def is_control_label(label: str) -> bool:
    return label.lower() in _CONTROL_WORDS


def select_reference_label(labels: Collection[str]) -> str:
    """Return the label that names a control group, or else the first in alphabetical order."""
    return min(labels, key=lambda label: (not is_control_label(label), label))


def rank_labels(column: Column, cells: Cells) -> Array | None:
    """Return the rank of each of `column.labels`, or None if they are too few, too many or have no apparent order."""
    labels = column.labels
    if len(labels) < _MIN_LABEL_COUNT:
        return None
    if cells.is_ordered and len(labels) <= _MAX_DECLARED_LABEL_COUNT:
        declared_labels = sort_labels(column, cells)
        return _compute_ranks([declared_labels.index(label) for label in labels])
    if len(labels) > _MAX_INFERRED_LABEL_COUNT:
        return None

    texts = [" ".join(str(label).lower().replace("_", " ").split()) for label in labels]
    for scale in _VERBAL_SCALES:
        if set(texts) <= set(scale):
            return _compute_ranks([scale.index(text) for text in texts])
    if not any(isinstance(label, str) for label in labels):
        return _compute_ranks(labels)
    sort_keys = [_parse_numbered_label(text) for text in texts]
    return None if None in sort_keys else _compute_ranks(sort_keys)


def sort_labels(column: Column, cells: Cells) -> list[Key]:
    """Return `column.labels` in the order that an analysis lists them: as declared, or else numbers before strings."""
    if cells.is_ordered or (cells.is_categorical and column.dtype and column.dtype.categories):
        used_labels = set(column.labels)
        return [label for label in map(to_key, cells.labels) if label in used_labels]
    return sorted(column.labels, key=lambda label: (isinstance(label, str), label))


def _parse_numbered_label(text: str) -> tuple[float, int, str] | None:
    """Return a sort key for a label such as "under 18", "18-24" or "stage iib", or None if it has no number."""
    match = _NUMBERED_LABEL.fullmatch(text.replace(",", ""))
    if match is None:
        return None
    prefix, numeral, suffix = match.groups()
    if numeral[0].isdigit():
        number = float(numeral)
    elif numeral in _ROMAN_NUMERALS:
        number = _ROMAN_NUMERALS.index(numeral)
    else:
        return None
    # For equal numbers, "under 18" precedes "18", which precedes "over 18".
    direction = 0
    if _ABOVE_PREFIX.search(prefix):
        direction += 1
    if _BELOW_PREFIX.search(prefix):
        direction -= 1
    return number, direction, suffix


def _compute_ranks(sort_keys: list[Any]) -> Array:
    order = sorted(range(len(sort_keys)), key=sort_keys.__getitem__)
    return np.argsort(order)

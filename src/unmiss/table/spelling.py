"""Match a label to a known one that differs only in case, spacing or typography."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable

_TYPOGRAPHY = str.maketrans("\u2018\u2019\u201c\u201d\u2013", "''\"\"-", "\u200b\ufeff\0")


class KnownLabels:
    def __init__(self, labels: Iterable[str]) -> None:
        self._labels_by_spelling: dict[str, list[str]] = defaultdict(list)
        for label in sorted(labels):
            self._labels_by_spelling[normalize_spacing(label).casefold()].append(label)

    def find_match(self, label: str) -> str | None:
        """Return the known label that `label` spells. Case counts only where it tells two known labels apart."""
        spelling = normalize_spacing(label)
        matches = self._labels_by_spelling.get(spelling.casefold(), [])
        if len(matches) > 1:
            matches = [match for match in matches if normalize_spacing(match) == spelling]
        return matches[0] if matches else None


def normalize_spacing(label: str) -> str:
    """Return `label` without differences of spacing, typography or a closing full stop."""
    text = " ".join(unicodedata.normalize("NFKC", label).translate(_TYPOGRAPHY).split())
    return text[:-1] if text.endswith(".") and len(text) > 2 and text[-3:-1].isalpha() else text

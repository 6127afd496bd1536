"""Text and truth values, and which spellings are one label."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

import polars as pl

from unmiss.table.spelling import KnownLabels, normalize_spacing

_USUAL_SHARE = 0.85  # of a one- or two-letter code, for its other case to be a slip


@dataclass(frozen=True)
class Labels:
    merged: tuple[tuple[str, str], ...] = ()  # (spelling, the label it stands for)

    def parse(self, text: pl.Series) -> pl.Series:
        return text.replace(dict(self.merged)) if self.merged else text

    def summaries(self, cells: pl.Series) -> dict[str, pl.Expr]:
        return {}

    def style(self, seen: dict[str, Any]) -> Verbatim:
        return Verbatim()


@dataclass(frozen=True)
class Verbatim:
    def spell(self, values: pl.Series) -> pl.Series:
        return values.cast(pl.String)


@dataclass(frozen=True)
class Booleans:
    true: str = "true"
    false: str = "false"

    def parse(self, text: pl.Series) -> pl.Series:
        return text.str.len_bytes() == len("true")

    def summaries(self, cells: pl.Series) -> dict[str, pl.Expr]:
        return {}

    def style(self, seen: dict[str, Any]) -> Booleans:
        example = seen.get("first", "").strip(' "')
        case = str.upper if example.isupper() else str.title if example.istitle() else str.lower
        return Booleans(case("true"), case("false"))

    def spell(self, values: pl.Series) -> pl.Series:
        return pl.Series([self.false, self.true]).gather(values.cast(pl.UInt32))


def merge_spellings(counts: Counter[str]) -> dict[str, str]:
    """Map labels that differ only in case or spacing to the commonest of them."""
    groups: dict[str, list[str]] = defaultdict(list)
    for label in counts:
        groups[normalize_spacing(label).casefold()].append(label)
    # Where hardly a value repeats these are identifiers, and aB3 is not Ab3.
    if len(groups) == len(counts) or len(groups) > max(0.8 * counts.total(), 10):
        return {}
    merged = {}
    for folded, spellings in groups.items():
        spellings.sort(key=lambda label: (-counts[label], label))
        by_case = _case_matters(folded, spellings, counts, alone=len(groups) == 1)
        commonest: dict[str, str] = {}
        for label in spellings:
            if (usual := commonest.setdefault(normalize_spacing(label) if by_case else folded, label)) != label:
                merged[label] = usual
    return merged


def match_spellings(counts: Counter[str], known: frozenset[str]) -> dict[str, str]:
    """Map labels to the known ones that they differ from only in case or spacing, and merge the rest."""
    new = Counter({label: count for label, count in counts.items() if label not in known})
    if not new:
        return {}
    known_labels = KnownLabels(known)
    matched = {label: match for label in new if (match := known_labels.find_match(label)) is not None}
    return matched | merge_spellings(Counter({label: count for label, count in new.items() if label not in matched}))


def _case_matters(folded: str, spellings: list[str], counts: Counter[str], alone: bool) -> bool:
    """Tell codes such as a/A, AA/Aa/aa and AaBb/AABb from words typed in another case."""
    if len(folded) <= 2 and folded not in ("no", "ok", "ja", "si", "sí"):
        others = sum(counts[label] for label in spellings[1:])
        return alone or (others > 1 and counts[spellings[0]] < _USUAL_SHARE * (others + counts[spellings[0]]))
    ordinary = (folded, folded.upper(), folded.title(), folded.capitalize())
    return " " not in folded and len({normalize_spacing(label) for label in spellings}.difference(ordinary)) > 1

"""The parts that the pages for `describe` and `fill` share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from unmiss.evaluate.describe.counts import GapCounts
from unmiss.report.maps import GapMap
from unmiss.report.page import Listing, Section
from unmiss.report.wording import counted, names, percent, share_bar, short, whole
from unmiss.structure.rules.ruleset import RuleReport

MOST_LISTED = 200

_MOST_PATTERNS = 8
_MOST_MAP_COLUMNS = 220


def gap_facts(gap_counts: GapCounts) -> list[tuple[str, str]]:
    n_missing = int(gap_counts.by_column.sum())
    return [
        (f"{gap_counts.n_rows:,}", "rows"),
        (f"{gap_counts.n_columns:,}", "columns"),
        (f"{n_missing:,}", f"gaps ({percent(n_missing / (gap_counts.n_rows * gap_counts.n_columns))})"),
        (f"{gap_counts.by_row[0]:,}", "complete rows"),
    ]


def map_section(gap_counts: GapCounts, columns: list[Any]) -> Section:
    shown, caption = np.arange(gap_counts.n_columns), "Darker means more gaps."
    if gap_counts.n_columns > 30 and not gap_counts.by_column.all():
        shown, caption = np.flatnonzero(gap_counts.by_column), f"{caption} Complete columns are not shown."
    starts = np.unique(np.linspace(0, len(shown), _MOST_MAP_COLUMNS, endpoint=False).astype(int))
    shares = np.add.reduceat(gap_counts.band_shares()[:, shown], starts, axis=1) / np.diff(starts, append=len(shown))
    if shares.shape != (gap_counts.n_rows, len(shown)):
        caption += " Neighbouring cells are averaged."
    gap_map = GapMap(caption, shares, [short(columns[j], 28) for j in shown], gap_counts.n_rows)
    return Section("Map of the gaps", [gap_map], detail=True)


def pattern_section(gap_counts: GapCounts, columns: list[Any]) -> Section:
    rows = [
        [
            whole(count),
            share_bar(count / gap_counts.n_rows),
            names([columns[j] for j in np.flatnonzero(lacks)], 5) or "nothing",
        ]
        for lacks, count in zip(*gap_counts.commonest_patterns(_MOST_PATTERNS), strict=True)
    ]
    total = f"{'' if gap_counts.patterns_exact else 'At least '}{counted(gap_counts.n_patterns, 'pattern')} in all."
    return Section("Commonest patterns", [Listing(["rows", "share", "missing"], rows), total])


def rule_section(rules: Sequence[RuleReport]) -> list[Section]:
    rows = [
        [short(own.rule, 200), whole(own.n_rows), whole(own.n_broken), names(own.broken_rows, 6)]
        for own in rules[:MOST_LISTED]
    ]
    headers = ["rule", "rows that test it", "rows that break it", "which, from 0"]
    return [Section("Rules", [Listing(headers, rows, len(rules))], detail=True)] if rows else []

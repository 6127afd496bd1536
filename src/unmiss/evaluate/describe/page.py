"""The page for `describe`, and its findings in plain words."""

from shlex import quote
from typing import Any

import numpy as np

from unmiss.evaluate.describe.dependence import SIGNIFICANCE, Predictor, gappiest
from unmiss.evaluate.describe.findings import Findings
from unmiss.evaluate.describe.scan import Scan
from unmiss.evaluate.describe.sections import (
    MOST_LISTED,
    gap_facts,
    map_section,
    pattern_section,
    rule_section,
)
from unmiss.report.maps import HeatMap
from unmiss.report.page import Figure, Listing, Page, Section
from unmiss.report.panels import spelled
from unmiss.report.structures import build_structure_sections
from unmiss.report.wording import chance, counted, names, number, percent, printable, share_bar, short, whole
from unmiss.structure.ambiguities import list_limit_ambiguities
from unmiss.structure.censoring.messages import format_limit, get_limit_records
from unmiss.structure.missing_codes import summarize_codes
from unmiss.structure.rules.messages import format_rule_summary
from unmiss.table.column import Condition, SkipReason
from unmiss.table.table import Table

_MOST_SENTENCES = 3
_MOST_ROW_CLASSES = 12


def description_page(findings: Findings) -> Page:
    gap_counts, columns = findings.scan.gap_counts, findings.scan.sample.names
    reading = [
        *_extent(findings.scan),
        *_codes(findings.scan),
        *_limits(findings.scan.sample),
        *_links(findings.scan),
        *findings.scan.series.list_sentences(),
        *format_rule_summary(findings.scan.rules.statements),
    ]
    sections = [_column_section(findings.scan)]
    if gap_counts.by_column.any():
        reading += [*_inapplicable(findings.scan.sample), *_dependence(findings), *_verdict(findings)]
        tests = [*_predictor_section(findings), *_together_section(findings), _test_section(findings)]
        by_row = [pattern_section(gap_counts, columns), _row_section(gap_counts.by_row)]
        sections = [map_section(gap_counts, columns), *sections, *by_row, *tests]
    sections += rule_section(findings.scan.rules.statements)
    sections += build_structure_sections(findings.scan.structures)
    if findings.notes:
        sections.append(Section("How the file was read", findings.notes, detail=True))
    return Page("Gaps in the table", gap_facts(gap_counts), reading, sections)


def _exemptions(table: Table) -> list[Condition | SkipReason | None]:
    """For each column, why its gaps may not be missing values at all."""
    columns, missing_indices = table.schema.columns, np.flatnonzero(table.missing_mask.any(axis=0)).tolist()
    reasons = {index: SkipReason.FLAG for index in missing_indices if columns[index].skip_reason is SkipReason.FLAG}
    reasons |= dict.fromkeys(table.mostly_empty_indices, SkipReason.MOSTLY_EMPTY)
    return [column.skip_condition or reasons.get(index) for index, column in enumerate(columns)]


def remarks(table: Table) -> list[str]:
    """The same in words."""
    return [
        f"does not apply where {short(table.names[why.column_index])} is {short(why)}"
        if isinstance(why, Condition)
        else str(why or "")
        for why in _exemptions(table)
    ]


def where(table: Table, found: Predictor) -> str:
    """The rows in which a column's gaps gather, such as "age is 61 to 90"."""
    low, high = spelled(
        table, found.predictor, table.schema.columns[found.predictor].unstandardize(np.array([found.low, found.high]))
    )
    several = "a rarer label" if table.schema.columns[found.predictor].has_labels else f"{low} to {high}"
    return f"{short(table.frame.names[found.predictor])} is {short(low) if low == high else several}"


def _extent(scan: Scan) -> list[str]:
    gap_counts, counts = scan.gap_counts, scan.gap_counts.by_column
    if not counts.any():
        return ["The rows that are present have no gaps." if scan.series.absent_rows else "No cell is missing."]
    worst = int(counts.argmax())
    return [
        f"Gaps fall in {np.count_nonzero(counts):,} of {counted(gap_counts.n_columns, 'column')}, most in "
        f"{short(scan.sample.names[worst])} ({percent(counts[worst] / gap_counts.n_rows)}). Dropping incomplete rows "
        f"would lose {percent(1 - gap_counts.by_row[0] / gap_counts.n_rows)} of the table."
    ]


def _codes(scan: Scan) -> list[str]:
    sentences = []
    for high in False, True:
        if codes := [code for code in scan.sample.suspected_codes if code.high == high]:
            values, phrase = summarize_codes(codes)
            options = " ".join(f"--na {quote(str(value))}" for value in values[:8])
            sentences.append(
                f"{phrase}, apart from the other values, and is neither counted as a gap nor learned from. "
                + ("It may be real or a code for a gap" if high else "It looks like a code for a gap")
                + f": if it is a code, pass {options} (missing_values={values[:8]} in Python)."
            )
    return sentences


def _limits(table: Table) -> list[str]:
    return [
        printable(own) for own in (*map(format_limit, get_limit_records(table.schema)), *list_limit_ambiguities(table))
    ]


def _links(scan: Scan) -> list[str]:
    sentences = [f"Rows seem to be {short(scan.links, 200)}, so their neighbours may help to fill them."] * bool(
        scan.links
    )
    lengths, starts = scan.outages.lengths, scan.outages.starts
    longest = [
        f"{counted(lengths[j], 'row')} of {short(scan.sample.names[j])} from row {starts[j]:,}"
        for j in scan.outages.ranked()[:_MOST_SENTENCES]
    ]
    return sentences + [f"The longest outages, counting rows from 0: {'; '.join(longest)}."] * bool(longest)


def _inapplicable(table: Table) -> list[str]:
    by_remark: dict[str, list[Any]] = {}
    by_reason: dict[SkipReason | None, list[Any]] = {}
    for name, why, remark in zip(table.names, _exemptions(table), remarks(table), strict=True):
        (by_remark.setdefault(remark, []) if isinstance(why, Condition) else by_reason.setdefault(why, [])).append(name)
    sparse, ticks = by_reason.get(SkipReason.MOSTLY_EMPTY), by_reason.get(SkipReason.FLAG)
    sentences = [
        f"A gap in {names(columns)} probably means that it {reason}. Those gaps are left unfilled."
        for reason, columns in list(by_remark.items())[:_MOST_SENTENCES]
    ]
    if sparse:
        sentences.append(f'Mostly empty, so a gap may mean "does not apply", and left unfilled: {names(sparse)}.')
    if ticks:
        sentences.append(f'One value or blank, so a gap may mean "not ticked", and left unfilled: {names(ticks)}.')
    return sentences


def _dependence(findings: Findings) -> list[str]:
    table = findings.scan.sample
    sentences = [
        f"{names([table.frame.names[j] for j in group])} tend to go missing together."
        for group in findings.together.groups[:_MOST_SENTENCES]
    ]
    # One column speaks for its group, and those whose gaps do not apply have been spoken for.
    groups = {j: group[0] for group in findings.together.groups for j in group}
    speakers: dict[int, Predictor] = {}
    for found in findings.predictors:
        if not table.schema.columns[found.column].skip_condition:
            speakers.setdefault(groups.get(found.column, found.column), found)
    return sentences + [
        f"{short(table.frame.names[found.column])} is missing in {percent(found.rate)} of rows where "
        f"{where(table, found)}, and in {percent(found.other_rate)} of the rest."
        for found in list(speakers.values())[:_MOST_SENTENCES]
    ]


def _verdict(findings: Findings) -> list[str]:
    if findings.scan.sample.schema.soft_limit_indices:
        verdict = (
            "A gap there depends on the missing value itself (MNAR), so the observed values overstate weak features."
        )
        return [verdict, *_coverage(findings)]
    little = findings.little
    rejected = little is not None and little.p_value < SIGNIFICANCE
    test = "" if little is None else f"Little's test: {chance(little.p_value)}"
    if findings.predictors:
        verdict = (
            f"The gaps depend on observed values{f' ({test})' * rejected}, so they are not missing completely at "
            "random, and dropping incomplete rows can bias a result."
        )
    elif rejected:
        verdict = (
            f"The gaps may not be completely at random ({test}), though no single column predicts them. Skewed "
            "columns and rare labels can mislead that test."
        )
    else:
        verdict = (
            f"Nothing shows that the gaps depend on observed values{f' ({test})' * bool(test)}. That does not prove "
            "them random."
        )
    limit = (
        "Whether a gap depends on the missing value itself (MNAR) or only on what was observed (MAR) cannot be told "
        "from the table. That takes knowing how it was collected."
    )
    return [verdict, limit, *_coverage(findings)]


def _coverage(findings: Findings) -> list[str]:
    gap_counts, sample = findings.scan.gap_counts, findings.scan.sample
    limits = []
    if sample.frame.n_rows < gap_counts.n_rows:
        limits.append(f"a random sample of {sample.frame.n_rows:,} rows")
    if (
        0
        < (tested := min(findings.n_tested, findings.together.n_tested))
        < len(gappiest(sample.missing_mask, gap_counts.n_columns))
    ):
        limits.append(f"at least the {tested:,} columns with the most gaps")
    return [f"Counts are exact; the tests cover {' and '.join(limits)}."] if limits else []


def _column_section(scan: Scan) -> Section:
    counts, table = scan.gap_counts.by_column, scan.sample
    order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts) or None]
    rows = [
        [short(table.frame.names[j]), scan.kinds[j], whole(counts[j]), share_bar(counts[j] / scan.gap_counts.n_rows)]
        for j in order[:MOST_LISTED]
    ]
    headers, notes = ["column", "kind", "gaps", "share"], remarks(table)
    if any(notes):
        headers, rows = [*headers, "note"], [[*row, notes[j]] for row, j in zip(rows, order, strict=False)]
    complete = [table.frame.names[j] for j in np.flatnonzero(counts == 0)] if counts.any() else []
    return Section(
        "By column", [Listing(headers, rows, len(order)), *[f"Complete: {names(complete, 12)}."] * bool(complete)]
    )


def _row_section(by_row: Any) -> Section:
    present = np.flatnonzero(by_row)
    step = -(-(present[-1] - present[0] + 1) // _MOST_ROW_CLASSES)
    rows = []
    for low in range(present[0], present[-1] + 1, step):
        high = min(low + step - 1, present[-1])
        if count := by_row[low : high + 1].sum():
            label = f"{low:,}" if low == high else f"{low:,} to {high:,}"
            rows.append([label, whole(count), share_bar(count / by_row.sum())])
    return Section("By row", [Listing(["gaps in the row", "rows", "share"], rows)], detail=True)


def _predictor_section(findings: Findings) -> list[Section]:
    table = findings.scan.sample
    rows = [
        [
            short(table.frame.names[found.column]),
            where(table, found),
            share_bar(found.rate),
            share_bar(found.other_rate),
            number(found.strength, ".2f"),
        ]
        for found in findings.predictors[:MOST_LISTED]
    ]
    headers = ["column", "gaps gather where", "missing there", "elsewhere", "strength"]
    return [Section("What predicts a gap", [Listing(headers, rows, len(findings.predictors))])] if rows else []


def _together_section(findings: Findings) -> list[Section]:
    table, groups = findings.scan.sample, findings.together.groups
    if len(findings.together.telling) < 2:
        return []
    labels = [short(table.frame.names[j], 22) for j in findings.together.telling]
    caption = "The correlation of gaps: 1 where two columns are always missing together, and blank near 0."
    parts: list[Any] = [HeatMap(caption, findings.together.matrix, labels)]
    if groups:
        rows = [[whole(len(group)), names([table.frame.names[j] for j in group], 12)] for group in groups[:MOST_LISTED]]
        parts.append(Listing(["columns", "group"], rows, len(groups)))
    else:
        parts.append("No two columns go missing together much more often than chance would have it.")
    return [Section("Missing together", parts, detail=True)]


def _test_section(findings: Findings) -> Section:
    heading, little = "Little's test of MCAR", findings.little
    if little is None:
        return Section(heading, ["Not computed: it needs two usable columns, gaps in one, and five rows per column."])
    row = [number(little.statistic, ",.1f"), whole(little.df), Figure(chance(little.p_value).strip("p ="))]
    row += [whole(little.n_patterns), whole(little.n_rows), whole(little.n_columns)]
    return Section(heading, [Listing(["chi-squared", "df", "p", "patterns", "rows", "columns"], [row])])

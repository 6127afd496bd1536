"""Format the statistics of Table 1 as a paper prints them."""

from collections.abc import Iterator, Sequence
from itertools import islice
from math import floor, isfinite, log10
from typing import Any

from unmiss.inference.descriptive_statistics import DomainStatistics, Variable
from unmiss.report.page import Figure, Listing, Section
from unmiss.report.wording import NOTHING, number

_MAX_DECIMAL_COUNT = 12


def format_table(
    statistics: Sequence[DomainStatistics], variables: Sequence[Variable], *, is_weighted: bool, is_imputed: bool
) -> dict[str, list[str]]:
    """Return the columns of `TableOne.formatted`. The first of `statistics` is of all rows."""
    percentage = "weighted %" if is_weighted else "%"
    columns: dict[str, list[str]] = {"characteristic": ["N"]}
    overall_rows, formats = _split_rows(statistics[0], variables), []
    for variable, (overall, *_) in zip(variables, overall_rows, strict=True):
        labels = [f"{variable.name} = {level}, n ({percentage})" for level in variable.levels]
        labels = labels or [f"{variable.name}, mean (SD)", f"{variable.name}, median [Q1, Q3]"]
        labels += [f"{variable.name}, missing, n (%)"] if overall["n_missing"] else []
        columns["characteristic"] += labels
        formats.append((_select_number_format(overall), bool(overall["n_missing"])))
    for domain in statistics:
        for prefix in ("", "pooled_") if is_imputed else ("",):
            row_count = domain.pooled_row_count if prefix else domain.row_count
            cells = [f"{row_count:,.0f}"]
            for rows, (number_format, has_missing) in zip(_split_rows(domain, variables), formats, strict=True):
                cells += _format_variable(rows, prefix, number_format)
                if has_missing:
                    missing_count = row_count - sum(row[f"{prefix}count"] for row in rows)
                    cells.append(_format_count(round(missing_count), abs(missing_count) / max(row_count, 1)))
            name = f"{domain.name}, {'pooled' if prefix else 'observed'}" if is_imputed else domain.name
            while name in columns:  # A group may itself be called Overall.
                name += "_"
            columns[name] = cells
    return columns


def build_sections(columns: dict[str, list[str]], is_imputed: bool) -> list[Section]:
    """Return the observed and the pooled columns as two tables, each narrow enough for a terminal."""
    label_name, *column_names = columns
    sections, headings = [], ("Observed", "Pooled") if is_imputed else ("Observed",)
    for index, heading in enumerate(headings):
        selected_names = column_names[index :: len(headings)]
        rows = [
            [label, *map(Figure, cells)]
            for label, *cells in zip(*(columns[name] for name in (label_name, *selected_names)), strict=True)
        ]
        headers = [label_name, *(name.removesuffix(f", {heading.lower()}") for name in selected_names)]
        sections.append(Section(heading, [Listing(headers, rows, whole=True)]))
    return sections


def _split_rows(domain: DomainStatistics, variables: Sequence[Variable]) -> Iterator[list[dict[str, Any]]]:
    rows = iter(domain.rows)
    return (list(islice(rows, len(variable.levels) or 1)) for variable in variables)


def _select_number_format(row: dict[str, Any]) -> str:
    """Return a format that shows three digits of the standard deviation, or else of the mean."""
    size = next((abs(value) for value in (row["sd"], row["mean"]) if value and isfinite(value)), 100)
    return f",.{min(max(2 - floor(log10(size)), 0), _MAX_DECIMAL_COUNT)}f"


def _format_variable(rows: list[dict[str, Any]], prefix: str, number_format: str) -> list[str]:
    if rows[0]["level"] is not None:
        return [_format_count(row[f"{prefix}count"], row[f"{prefix}mean"]) for row in rows]
    if not rows[0][f"{prefix}count"]:
        return [NOTHING] * 2
    mean, sd, median, q1, q3 = (
        number(rows[0][prefix + x], number_format) for x in ("mean", "sd", "median", "q1", "q3")
    )
    return [f"{mean} ({sd})", f"{median} [{q1}, {q3}]"]


def _format_count(count: float, fraction: float) -> str:
    return f"{count:,.0f} ({100 * fraction:.1f})" if isfinite(fraction) else NOTHING

"""Detect limits of detection and the meaning of ND, and report them together with the limits that cells state."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

from unmiss.errors import listing
from unmiss.structure.base import Detection, Detector, Structure, get_column_names, merge_structures
from unmiss.structure.censoring.ambiguous_words import WordMeanings, infer_word_meanings
from unmiss.structure.censoring.soft_limits import find_soft_limits, include_limit_columns
from unmiss.structure.censoring.stated_limits import get_ambiguous_words
from unmiss.structure.rules.ruleset import RuleSet
from unmiss.table.column import Column
from unmiss.table.schema import Schema
from unmiss.table.settings import LimitHandling

_OFF_OPTION = "--no-censored (censored=False)"


class CensoringDetector:
    """Stated limits such as <0.25 decide a column's kind, so `ColumnDetector` has already parsed them."""

    def __init__(self, column_detector: Detector) -> None:
        self._column_detector = column_detector  # It runs again if ND turns out to be a missing value.

    def detect(self, detection: Detection) -> None:
        if (
            not detection.options.runs_search("soft_limits")
            or LimitHandling.IGNORE in detection.settings.limit_handling
        ):
            return
        _detect_soft_limits(detection)
        _resolve_ambiguous_words(detection, self._column_detector)

    def describe(self, schema: Schema, rules: RuleSet) -> Iterator[Structure]:
        for limit in schema.soft_limits:
            names = get_column_names(schema, limit.column_indices)
            if limit.is_per_feature:
                description = f"Each {'row' if limit.features_in_rows else 'column'} has its own detection limit."
                yield Structure("feature_limit", names, "data", description, _OFF_OPTION)
                continue
            weak_rate, strong_rate = limit.missing_rates
            description = (
                f"Low values drop out, as below a detection limit: {weak_rate:.0%} of the cells are missing in the "
                f"weakest tenth of the features, and {strong_rate:.0%} in the stronger half."
            )
            yield Structure("soft_limit", names, "data", description, _OFF_OPTION)
        yield from merge_structures(
            _describe_stated_limits(column)
            for column in schema.columns
            if column.censoring and column.censoring.stated_count
        )
        yield from merge_structures(_describe_not_done(column) for column in schema.columns if column.not_done_words)


def _detect_soft_limits(detection: Detection) -> None:
    table = detection.table
    limits, zero_indices = find_soft_limits(table.schema.columns, table.cells, detection.settings.expression_indices)
    if limits or zero_indices:
        columns = reduce(include_limit_columns, limits, table.schema.columns)
        table = replace(table, suspect_zero_indices=zero_indices)
        detection.table = table.replace_schema(columns=columns, soft_limits=limits)


def _resolve_ambiguous_words(detection: Detection, column_detector: Detector) -> None:
    """Decide what ND means in each column. It is a low value under a soft limit, or if the user names the column."""
    table, settings = detection.table, detection.settings
    words_by_index, decided_indices = {}, []
    for index, column in enumerate(table.schema.columns):
        if column.censoring and (words := get_ambiguous_words(table.frame.get_cells(index), column.protected_values)):
            if index in table.schema.soft_limit_indices or settings.limit_handling[index] is LimitHandling.REPLACE:
                decided_indices.append(index)
            elif words := [word for word in words if word not in column.na_values]:
                words_by_index[index] = words
    meanings = infer_word_meanings(table, words_by_index) if words_by_index else WordMeanings([], [])
    if not (decided_indices or meanings.not_detected or meanings.not_done):
        return

    if meanings.not_done:  # Without its limits, a column has another range and may have another kind.
        na_values = list(settings.na_values)
        for index in meanings.not_done:
            na_values[index] = [*na_values[index], *words_by_index[index]]
        detection.settings = replace(settings, na_values=na_values)
        detection.update_schema(soft_limits=[])
        column_detector.detect(detection)
        _detect_soft_limits(detection)
    columns = list(detection.schema.columns)
    for index in meanings.not_done:
        columns[index] = replace(columns[index], not_done_words=words_by_index[index])
    for index in [*decided_indices, *meanings.not_detected]:
        if censoring := columns[index].censoring:
            columns[index] = replace(columns[index], censoring=replace(censoring, is_ambiguous=False))
    detection.update_schema(columns=columns)


def _describe_not_done(column: Column) -> Structure:
    description = f'Read as "not done", and so as missing: {listing(column.not_done_words)}.'
    return Structure("missing_value", [str(column.name)], "data", description, "--censored (censored=)")


def _describe_stated_limits(column: Column) -> Structure:
    names, override = [str(column.name)], "--censored or --no-censored (censored=)"
    description = "Cells such as <5 or ND are read as censored numbers"
    if column.replaces_limits:
        return Structure("stated_limit", names, "user", f"{description}, and replaced.", override)
    return Structure("stated_limit", names, "data", f"{description}, and kept as typed.", override)

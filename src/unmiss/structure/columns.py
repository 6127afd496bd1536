"""Detect what each column holds: its kind, its missing-value markers and codes, and its encoding."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from unmiss.errors import InputError, listing
from unmiss.structure.base import Detection, Structure, merge_structures
from unmiss.structure.censoring.stated_limits import get_only_limit_words, infer_kind_with_limits
from unmiss.structure.column_fitting import fit_label_column, fit_numeric_column
from unmiss.structure.column_types import (
    has_formatted_values,
    infer_kind,
    infer_kind_with_unparsed_values,
    infer_numeric_kind,
    is_personal,
)
from unmiss.structure.missing_codes import find_suspected_codes
from unmiss.structure.na_detection import check_dashes, mask_na_values
from unmiss.structure.numeric_keys import mark_numeric_keys
from unmiss.structure.predicted_codes import remove_predicted_codes
from unmiss.structure.rules.ruleset import RuleSet
from unmiss.table.cells import Cells, to_key
from unmiss.table.censoring import normalize_commas, parse_limits
from unmiss.table.code_values import SuspectedCode, has_code_form
from unmiss.table.column import Column, SkipReason, require_numeric
from unmiss.table.frames.base import Frame
from unmiss.table.kinds import LABEL_KINDS, NUMERIC_KINDS, PRIVATE_KINDS, Kind, Source
from unmiss.table.na_values import NA_VALUES
from unmiss.table.schema import Schema
from unmiss.table.settings import LimitHandling, ResolvedSettings
from unmiss.table.table import Table, mask_replaced_limits
from unmiss.table.tails import Tails

_MAX_INDICATOR_COUNT = 100  # one-hot columns per category in model input
_UNMODELLED_KINDS = {"identifier": SkipReason.IDENTIFIER, "text": SkipReason.TEXT, "empty": SkipReason.EMPTY}
_KIND_OPTIONS = "--categorical or --numeric (categorical=, numeric=)"
_SKIP_DESCRIPTIONS = {  # kind, description and override
    SkipReason.EXCLUDED: ("excluded", "Neither filled nor used as a predictor.", "--exclude (exclude=)"),
    SkipReason.IDENTIFIER: ("identifier", "Identifies a row or a person, so it is not filled.", _KIND_OPTIONS),
    SkipReason.TEXT: ("text", "Free text, so it is not filled.", _KIND_OPTIONS),
    SkipReason.EMPTY: ("empty", "Has no observed value, so it is not filled.", "--derived (derived=)"),
    SkipReason.FORMATTED_VALUES: ("text", "Numbers or dates held as text, so it is not filled.", _KIND_OPTIONS),
}


class ColumnDetector:
    """Runs first, and creates the schema's columns."""

    def detect(self, detection: Detection) -> None:
        frame, options, settings = detection.table.frame, detection.options, detection.settings
        columns, all_cells, codes_by_column = [], [], []
        for index, name in enumerate(frame.names):
            must_fill = settings.only[index] or not frame.has_names
            column, cells = _infer_column(name, frame.get_cells(index), settings, index, must_fill)
            if options.is_model_input:
                column = _convert_to_feature(column, cells)
            if settings.exclude[index]:
                column = replace(column, skip_reason=SkipReason.EXCLUDED)
            columns.append(column)
            all_cells.append(cells)
            tails = (options.tails or {}).get(index)
            codes_by_column.append(_find_codes(name, column, cells, tails) if options.detects else [])
        codes_by_column = remove_predicted_codes(columns, all_cells, codes_by_column)
        for index, (column, cells, codes) in enumerate(zip(columns, all_cells, codes_by_column, strict=True)):
            if not settings.exclude[index]:
                if options.detects:
                    column = _set_codes(column, cells, codes, is_kind_fixed=settings.numeric[index])
                columns[index] = _fit_column(column, cells, frame, settings, index)
                all_cells[index] = mask_replaced_limits(cells, columns[index])
        check_dashes(frame, columns, settings)
        if frame.has_names and not options.is_model_input:
            is_inferred = ~(settings.only | settings.numeric) & [bounds is None for bounds in settings.bounds]
            is_inferred[settings.expression_indices] = False
            columns = mark_numeric_keys(columns, all_cells, is_inferred)
        all_codes = [code for codes in codes_by_column for code in codes]
        schema = replace(detection.schema, columns=columns)
        detection.table = Table(frame, schema, list(range(len(columns))), all_cells, all_codes)

    def describe(self, schema: Schema, rules: RuleSet) -> list[Structure]:
        group_indices = {index for key in schema.panel_keys if key.role == "group" for index in key.column_indices}
        return merge_structures(
            structure
            for index, column in enumerate(schema.columns)
            if index not in group_indices  # Those are reported as groups.
            for structure in _describe_column(column)
        )


def _infer_column(
    name: Any, cells: Cells, settings: ResolvedSettings, index: int, must_fill: bool
) -> tuple[Column, Cells]:
    """Return the column with its kind and NA values, and `cells` with those values masked."""
    protected_values, handling = settings.protected_values[index], settings.limit_handling[index]
    cells, na_values = mask_na_values(name, cells, settings.na_values[index], protected_values)
    if handling in (LimitHandling.REPLACE_IF_PRESENT, LimitHandling.REPLACE):
        limit_words = get_only_limit_words(cells, protected_values)  # as of a protein that is never detected
        cells = cells.mask_values(limit_words)
        na_values = [*na_values, *limit_words]
    if settings.text[index]:
        return Column(to_key(name), "text", na_values=na_values, kind_source="user"), cells
    kind = infer_kind(name, cells, must_fill=must_fill)
    stated_kind: Kind | None = None
    if settings.categorical[index]:
        stated_kind = "category"
    elif settings.numeric[index]:
        stated_kind = "number"
    source: Source = "data"
    if stated_kind and kind not in (stated_kind, "empty"):
        kind, source = stated_kind, "user"
    elif _is_kind_from_name(kind, cells, must_fill):
        source = "column_name"
    column = Column(to_key(name), kind, na_values=na_values, protected_values=protected_values, kind_source=source)

    if stated_kind != "category" and handling is not LimitHandling.IGNORE:
        is_declared_numeric = handling is LimitHandling.REPLACE or stated_kind == "number"
        if match := infer_kind_with_limits(name, cells, protected_values, is_declared_numeric):
            column = replace(column, kind=stated_kind or match[0], has_unparsed_values=match[1])
            return column, normalize_commas(cells)
    if not stated_kind and kind not in NUMERIC_KINDS:
        numeric_kind = infer_kind_with_unparsed_values(name, cells, must_fill)
        if numeric_kind:
            column = replace(column, kind=numeric_kind, has_unparsed_values=True, kind_source="data")
    return column, cells


def _is_kind_from_name(kind: Kind, cells: Cells, must_fill: bool) -> bool:
    """Return whether the same cells without a column name would be treated differently."""
    if kind == "identifier":
        return infer_kind(None, cells, must_fill=must_fill) not in PRIVATE_KINDS
    return kind == "category" and cells.storage == "number"


def _convert_to_feature(column: Column, cells: Cells) -> Column:
    """In model input, a counter or a store number may be predictive, so only personal identifiers are dropped."""
    if column.kind == "identifier" and not is_personal(column.name, cells):
        if cells.is_categorical:
            column = replace(column, kind="category", kind_source="data")
        elif cells.storage == "number":
            column = replace(column, kind=infer_numeric_kind(cells), kind_source="data")
    return replace(column, max_indicator_count=_MAX_INDICATOR_COUNT)


def _find_codes(name: Any, column: Column, cells: Cells, tails: Tails | None) -> list[SuspectedCode]:
    if column.skip_reason or column.kind not in ("number", "whole", "date", "category"):
        return []
    if tails is None and cells.storage == "number" and cells.values.dtype != object:
        low, high = cells.observed_values.min(), cells.observed_values.max()
        is_negative_integer = low < 0 and low % 1 == 0
        if not is_negative_integer and not has_code_form(np.array([low, high])).any():
            return []  # This spares most columns a sort.
    if column.has_labels and cells.to_numeric() is None:
        return []
    tails = tails or Tails.from_cells(cells)
    return find_suspected_codes(name, tails, column.na_values, column.protected_values, nominal=column.has_labels)


def _set_codes(column: Column, cells: Cells, codes: list[SuspectedCode], is_kind_fixed: bool) -> Column:
    """Record `codes`, and infer the kind without them: 999.9 does not make a column of integers fractional."""
    column = replace(column, suspected_codes=[code.value for code in codes])
    if codes and column.kind == "number" and not is_kind_fixed:
        numbers = column.mask_unusable(cells).to_numeric()
        if numbers:
            return replace(column, kind=infer_numeric_kind(numbers))
    return column


def _fit_column(column: Column, cells: Cells, frame: Frame, settings: ResolvedSettings, index: int) -> Column:
    bounds, handling = settings.bounds[index], settings.limit_handling[index]
    if handling is LimitHandling.REPLACE and column.kind not in ("number", "whole", "empty"):
        raise InputError(
            f"Column {column.name!r} is named in censored, but is of kind {column.kind}. To replace its limits it must "
            "also hold some plain numbers, and not be categorical."
        )
    if bounds is not None and column.kind not in (*NUMERIC_KINDS, "empty"):
        raise InputError(f"Column {column.name!r} is of kind {column.kind}, so it cannot have bounds.")
    if column.kind == "empty" and not frame.has_names:
        return replace(column, kind="number")  # An array is model input, so an empty column is filled with 0.
    if cells.storage == "other" or column.kind in _UNMODELLED_KINDS:
        return _mark_unmodelled(column, cells)
    column = replace(column, dtype=frame.get_dtype(index))
    if column.kind in LABEL_KINDS:
        return fit_label_column(column, cells)
    if handling is LimitHandling.IGNORE:
        return fit_numeric_column(column, cells, bounds, None)
    replaces_limits = handling is LimitHandling.REPLACE
    if handling is LimitHandling.REPLACE_IF_PRESENT and column.kind in ("number", "whole"):
        replaces_limits = bool(parse_limits(cells, column.protected_values))
    return fit_numeric_column(column, cells, bounds, replaces_limits)


def _mark_unmodelled(column: Column, cells: Cells) -> Column:
    if column.kind in NUMERIC_KINDS:
        require_numeric(column.name, cells, instants=False)
    if column.kind != "empty" and has_formatted_values(cells):
        return replace(column, kind="text", skip_reason=SkipReason.FORMATTED_VALUES)
    kind = column.kind if column.kind in _UNMODELLED_KINDS else "text"
    return replace(column, kind=kind, skip_reason=_UNMODELLED_KINDS[kind])


def _describe_column(column: Column) -> Iterator[Structure]:
    names, reason = [str(column.name)], column.skip_reason
    if reason in _SKIP_DESCRIPTIONS:
        kind, description, override = _SKIP_DESCRIPTIONS[reason]
        yield Structure(
            kind, names, "user" if reason is SkipReason.EXCLUDED else column.kind_source, description, override
        )
        return
    if column.kind_source in ("user", "column_name"):
        description = "Modelled as categories." if column.has_labels else "Modelled as unrounded numbers."
        yield Structure("column_type", names, column.kind_source, description, _KIND_OPTIONS)
    stated_values = [value for value in column.na_values if value not in (*NA_VALUES, *column.not_done_words)]
    if stated_values:
        description = f"Read as missing: {listing(stated_values)}."
        yield Structure("missing_value", names, "user", description, "--na (missing_values=)")
    detected_values = [value for value in column.na_values if value in NA_VALUES and value != ""]
    if detected_values:
        description = f"Read as missing: {listing(detected_values)}."
        yield Structure("missing_value", names, "data", description, "--keep (keep=)")
    if column.suspected_codes:
        description = f"Kept, but not learned from, as possible missing-value codes: {listing(column.suspected_codes)}."
        yield Structure("suspected_code", names, "data", description, "--na or --keep (missing_values=, keep=)")
    if column.has_unparsed_values:
        description = "Numbers with some text among them. The text is kept, but not learned from."
        yield Structure("unparsed_text", names, "data", description, "--na (missing_values=)")
    if column.has_user_bounds:
        description = "Fills lie within the given bounds, in place of the observed range."
        yield Structure("bounds", names, "user", description, "--bounds (bounds=)")

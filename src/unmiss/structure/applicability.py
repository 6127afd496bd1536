"""Decide which missing cells mean "does not apply", and so are not filled."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from unmiss.arrays import Array
from unmiss.errors import InputError
from unmiss.structure.associations import MAX_PREDICTOR_COUNT, Predictor
from unmiss.structure.base import Detection, Structure, merge_structures
from unmiss.structure.mostly_empty import MOSTLY_EMPTY_FRACTION, MissingnessTest, find_mostly_empty_columns
from unmiss.structure.outage_flags import OutageTest
from unmiss.structure.rules.ruleset import RuleSet
from unmiss.structure.skip_patterns import find_skip_conditions
from unmiss.table.cells import Cells
from unmiss.table.column import NOT_APPLICABLE_REASONS, Column, SkipReason
from unmiss.table.conditions import compute_applicable_mask
from unmiss.table.frames.base import Dtype
from unmiss.table.schema import Schema
from unmiss.table.table import Table

_MIN_SPELLING_FRACTION = 0.8  # of a flag's observed cells, which have its most frequent spelling
_ONLY_OPTION = "--only (only=)"


class ApplicabilityDetector:
    """Applies `only` and `where`. Without `only`, it detects flags, mostly empty columns and skip patterns."""

    def detect(self, detection: Detection) -> None:
        table, options, settings = detection.table, detection.options, detection.settings
        columns = list(table.schema.columns)
        if options.settings.only is not None:
            for index, column in enumerate(columns):
                if not settings.only[index] and not column.skip_reason:
                    columns[index] = replace(column, skip_reason=SkipReason.NOT_SELECTED)
        elif table.frame.has_names and options.detects:
            for index, column in enumerate(columns):
                if not column.skip_reason and _is_flag(column, table.cells[index]):
                    columns[index] = replace(column, skip_reason=SkipReason.FLAG)
            # Under `past_only`, a sensor that fails later must not change which earlier cells are filled.
            if not (options.is_model_input or options.settings.past_only):
                mostly_empty_indices = _mark_inapplicable(columns, table, options.added_mask)
                detection.table = replace(table, mostly_empty_indices=mostly_empty_indices)
        for index in settings.expression_indices:
            columns[index] = _set_condition(columns[index], None if options.is_model_input else settings.where[index])
        detection.update_schema(columns=columns)
        for index in settings.expression_indices:
            compute_applicable_mask(detection.table, index)  # An invalid condition fails even if no cell is missing.

    def describe(self, schema: Schema, rules: RuleSet) -> list[Structure]:
        return merge_structures(
            structure for column in schema.columns for structure in _describe_column(column, schema)
        )


def _is_flag(column: Column, cells: Cells) -> bool:
    """Return whether the only observed value is a label or 1, so that a missing cell may mean "no"."""
    if not column.has_labels:
        return column.kind in ("number", "whole") and not column.varies and column.origin + column.center == 1
    if not column.varies:
        return True
    # A rare "y" among "Y" is a typing error. Alleles such as A and a, or genotypes such as AA and Aa, are not.
    folded, *other_labels = {str(label).strip().casefold() for label in column.labels}
    if other_labels or len(folded) == 2:
        return False
    counts = cells.to_labels().count_levels()
    return bool(counts.max() >= _MIN_SPELLING_FRACTION * counts.sum())


def _mark_inapplicable(columns: list[Column], table: Table, added_mask: Array | None) -> list[int]:
    """Give each of `columns` a skip condition or a skip reason if its missing cells suggest one.

    Return the indices of the mostly empty columns, including those that already had another reason.
    """
    soft_limit_indices = table.schema.soft_limit_indices
    # A censored cell is a low or a high value, and so applies.
    is_censored = [
        index in soft_limit_indices
        or bool(column.censoring and (column.censoring.is_replaced or column.censoring.includes_missing))
        for index, column in enumerate(columns)
    ]
    missing_mask = table.missing_mask & ~np.array(is_censored)
    if added_mask is not None:
        missing_mask[added_mask] = False
    indices = np.flatnonzero([c.kind != "empty" and index not in soft_limit_indices for index, c in enumerate(columns)])
    if not missing_mask[:, indices].any():
        return []
    mostly_empty_indices = set(indices[find_mostly_empty_columns(missing_mask[:, indices])].tolist())
    missing_mask[:, [bool(column.skip_reason) for column in columns]] = False
    candidates = [
        column.mask_unusable(cells) if column.varies else None
        for column, cells in zip(columns, table.cells, strict=True)
    ]
    conditions = find_skip_conditions(candidates, [column.has_labels for column in columns], missing_mask)
    if not conditions and not mostly_empty_indices:
        return []
    predictors, row_count = _list_predictors(columns, candidates, table), table.frame.n_rows
    outage_test, missingness_test = OutageTest(table, predictors), MissingnessTest(predictors, row_count)
    for index in sorted(mostly_empty_indices | conditions.keys()):
        column, cells, condition = columns[index], candidates[index], conditions.get(index)
        target = None if cells is None or column.skip_reason else Predictor.from_cells(cells, column.has_labels)
        applicable_mask, skipped_mask = np.ones(row_count, bool), missing_mask[:, index]
        if condition:
            condition_cells = table.cells[condition.column_index]
            applicable_mask = ~condition_cells.mask_values(condition.values).missing_mask
            skipped_mask = ~applicable_mask & ~condition_cells.missing_mask
        if target and outage_test.is_outage(index, target, skipped_mask):
            mostly_empty_indices.discard(index)
            continue
        if index in mostly_empty_indices:
            missing_count = np.count_nonzero(missing_mask[applicable_mask, index])
            is_explained = condition and missing_count < MOSTLY_EMPTY_FRACTION * np.count_nonzero(applicable_mask)
            if not is_explained and not (target and missingness_test.is_fillable(index, target, applicable_mask)):
                continue
            mostly_empty_indices.remove(index)
        columns[index] = replace(column, skip_condition=condition)
    for index in mostly_empty_indices:
        columns[index] = replace(columns[index], skip_reason=columns[index].skip_reason or SkipReason.MOSTLY_EMPTY)
    return sorted(mostly_empty_indices)


def _list_predictors(columns: list[Column], candidates: list[Cells | None], table: Table) -> dict[int, Predictor]:
    """Return the first usable columns by index. The value of a flag is whether it is observed."""
    predictors: dict[int, Predictor] = {}
    for index, (column, cells) in enumerate(zip(columns, candidates, strict=True)):
        if column.skip_reason is SkipReason.FLAG:
            predictors[index] = Predictor(table.cells[index].missing_mask.astype(float), is_nominal=True)
        elif cells is not None and (predictor := Predictor.from_cells(cells, column.has_labels)):
            predictors[index] = predictor
        if len(predictors) == MAX_PREDICTOR_COUNT:
            break
    return predictors


def _set_condition(column: Column, where: str | None) -> Column:
    """For a column with a `where` condition or a derived expression, drop what was inferred about applicability."""
    if column.skip_reason is SkipReason.EMPTY and where is None:
        return replace(column, kind="number", skip_reason=None, dtype=Dtype("numpy"))
    if column.skip_reason not in (None, SkipReason.NOT_SELECTED, *NOT_APPLICABLE_REASONS):
        raise InputError(f"Column {column.name!r} is not filled ({column.skip_reason}), so it can have no rule.")
    skip_reason = None if column.skip_reason in NOT_APPLICABLE_REASONS else column.skip_reason
    return replace(column, skip_reason=skip_reason, skip_condition=None, where=where)


def _describe_column(column: Column, schema: Schema) -> Iterator[Structure]:
    names = [str(column.name)]
    if column.skip_reason is SkipReason.NOT_SELECTED:
        yield Structure("not_selected", names, "user", "Used as a predictor, but not filled.", _ONLY_OPTION)
    elif column.skip_reason is SkipReason.FLAG:
        description = 'Has one observed value, so a missing cell may mean "no", and is not filled.'
        yield Structure("flag", names, "data", description, _ONLY_OPTION)
    elif column.skip_reason is SkipReason.MOSTLY_EMPTY:
        description = "Mostly empty, so a missing cell may not apply. A fill leaves it, and draws complete it."
        yield Structure("mostly_empty", names, "data", description, _ONLY_OPTION)
    if condition := column.skip_condition:
        # The keys of a named group are private, even where an analysis keeps it as a category.
        if any(key.source == "user" and condition.column_index in key.column_indices for key in schema.panel_keys):
            condition = replace(condition, values=[])
        description = (
            f"Does not apply where {schema.columns[condition.column_index].name} is {condition}. "
            "Those cells are left, unless draws take them for dropout."
        )
        yield Structure("skip_pattern", names, "data", description, "--only or --where (only=, where=)")
    if column.where:
        yield Structure("skip_pattern", names, "user", f"Applies only where {column.where}.", "--where (where=)")

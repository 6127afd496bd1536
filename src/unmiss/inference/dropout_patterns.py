"""Tell dropout, which draws complete, from a skip pattern, whose cells do not apply and stay missing."""

from dataclasses import replace

import numpy as np

from unmiss.arrays import Array
from unmiss.errors import InputError
from unmiss.inference.formula import Formula
from unmiss.inference.measures import get_stem
from unmiss.structure.column_names import has_cluster_name
from unmiss.table.column import Column, Condition, SkipReason
from unmiss.table.conditions import MIN_SKIPPING_FRACTION, compute_applicable_mask
from unmiss.table.table import Table

_MIN_FOLLOWED_FRACTION = 0.5  # of the skipped rows, whose subject has the measure at another visit
_MIN_DROPOUT_RATE_RATIO = 2  # of an earlier visit's missing rate in the skipped rows to that in the others
_MAX_FILTER_LEVEL_COUNT = 10  # A label with more levels names groups, and is not the answer to a filter question.


def complete_dropouts(table: Table, measures: Array, formula: Formula | None) -> tuple[Table, list[int]]:
    """Return `table` with only its true skip patterns, and the columns that are completed although a fill leaves them.

    `measures` is from `find_measures`. Raise InputError if a predictor of `formula` has a skip pattern.
    """
    outcome_indices = formula.outcome_indices if formula else []
    columns, completed_indices = list(table.schema.columns), []
    for index, column in enumerate(columns):
        if not column.varies:
            continue
        if column.skip_reason in (SkipReason.MOSTLY_EMPTY, SkipReason.TIME):
            columns[index] = replace(column, skip_reason=None, skip_condition=None)
            if column.skip_reason is SkipReason.MOSTLY_EMPTY:
                completed_indices.append(index)
        elif condition := column.skip_condition:
            if (
                index in outcome_indices
                or _is_group(table, condition)
                or _is_repeated(table, index, condition, measures)
            ):
                columns[index] = replace(column, skip_condition=None)
                completed_indices.append(index)
            elif formula and index in formula.columns:
                raise InputError(
                    f"The formula uses {format_skip_pattern(table, column)}, so those cells may not apply. To analyse "
                    "the other rows, give their condition in where (--where). To impute the cells, name every column "
                    "to impute in only (--only)."
                )
    return table.replace_schema(columns=columns), completed_indices


def format_skip_pattern(table: Table, column: Column) -> str:
    condition = column.skip_condition
    assert condition is not None
    return f"{column.name!r}, which is missing where {table.names[condition.column_index]} is {condition}"


def _is_group(table: Table, condition: Condition) -> bool:
    """Return whether `condition` selects whole groups, such as schools that returned no value."""
    schema, column = table.schema, table.schema.columns[condition.column_index]
    if not condition.values or len(column.labels) > _MAX_FILTER_LEVEL_COUNT:
        return True
    level_count = len(column.labels or column.allowed_values)
    if level_count == 2:  # A yes or no, even under a name such as "child".
        return False
    is_key = any(key.role == "group" and condition.column_index in key.column_indices for key in schema.panel_keys)
    return is_key or has_cluster_name(column.name)


def _is_repeated(table: Table, index: int, condition: Condition, measures: Array) -> bool:
    """Return whether the subjects of the skipped rows have the column's measure in another row or another column."""
    missing_mask, panel_spec = table.missing_mask, table.schema.panel_spec
    skipped_mask = missing_mask[:, index] & ~compute_applicable_mask(table, index)
    if panel_spec and panel_spec.is_ordered and panel_spec.group_indices:
        order, panel = table.sorted_panel
        is_followed = (panel.means(~missing_mask[order, index]) > 0)[skipped_mask[order]]
    else:
        visit_indices = [k for k in np.flatnonzero(measures == measures[index]).tolist() if k != index]
        stem, condition_stem = get_stem(table.names[index]), get_stem(table.names[condition.column_index])
        # A questionnaire numbers all its items alike, the filter question included.
        is_named_visit = stem not in ("", condition_stem) and any(
            get_stem(table.names[k]) == stem for k in visit_indices
        )
        if not is_named_visit and not any(_has_dropout(missing_mask[:, k], skipped_mask) for k in visit_indices):
            return False
        is_followed = ~missing_mask[np.ix_(skipped_mask, visit_indices)].all(axis=1)
    return bool(np.count_nonzero(is_followed) >= _MIN_FOLLOWED_FRACTION * len(is_followed))


def _has_dropout(missing_mask: Array, skipped_mask: Array) -> bool:
    """Return whether an earlier visit's `missing_mask` already covers some of the skipped rows, but not all."""
    skipped_rate, other_rate = missing_mask[skipped_mask].mean(), missing_mask[~skipped_mask].mean()
    return bool(_MIN_DROPOUT_RATE_RATIO * other_rate < skipped_rate < MIN_SKIPPING_FRACTION)

"""Evaluate the conditions under which a column applies to a row."""

import numpy as np

from unmiss.arrays import Array
from unmiss.table.cells import Cells, to_key
from unmiss.table.column import Condition
from unmiss.table.expressions import Operand, evaluate_condition, find_input_indices
from unmiss.table.table import Table

# A level that skips a column has at least this many rows, and lacks the column in at least this fraction of them.
MIN_SKIPPING_ROW_COUNT = 5
MIN_SKIPPING_FRACTION = 0.95


def compute_applicable_mask(table: Table, column_index: int, encoded_values: Array | None = None) -> Array:
    """Return the mask of the rows in which a column should have a value.

    Given completed `encoded_values`, a condition is also evaluated on the filled cells.
    """
    column = table.schema.columns[column_index]
    condition = column.skip_condition
    if condition and not condition.values:
        return ~_find_unobserved_groups(table.cells[condition.column_index], table.cells[column_index].missing_mask)
    if column.where is not None:
        return compute_condition_mask(table, column.where, f"the condition for {column.name!r}", encoded_values)
    if condition:
        return ~_match_condition(table, condition, encoded_values)
    return np.ones(table.frame.n_rows, bool)


def compute_condition_mask(table: Table, expression: str, context: str, encoded_values: Array | None = None) -> Array:
    """Return the mask of the rows in which the SQL `expression` is true. `context` names it in errors."""
    operands = []
    for index in find_input_indices(expression, table.schema.columns, context):
        column, cells = table.schema.columns[index], table.cells[index]
        if not column.varies:
            operands.append(Operand(column, None, cells))
        elif encoded_values is None:
            operands.append(Operand(column, column.encode(cells), cells))
        else:
            operands.append(Operand(column, encoded_values[:, index], cells))
    return evaluate_condition(expression, operands, context)


def _find_unobserved_groups(group_cells: Cells, missing_mask: Array) -> Array:
    """Return the mask of the rows of groups that have several rows, nearly all of them in `missing_mask`."""
    labelled, has_key = group_cells.to_labels(), ~group_cells.missing_mask
    sizes = labelled.count_levels()
    missing_counts = np.bincount(labelled.observed_values, missing_mask[has_key], len(sizes))
    is_unobserved = (sizes >= MIN_SKIPPING_ROW_COUNT) & (missing_counts >= MIN_SKIPPING_FRACTION * sizes)
    return has_key & np.isin(labelled.values, np.flatnonzero(is_unobserved))


def _match_condition(table: Table, condition: Condition, encoded_values: Array | None) -> Array:
    column, cells = table.schema.columns[condition.column_index], table.cells[condition.column_index]
    match_mask = cells.mask_values(condition.values).missing_mask & ~cells.missing_mask
    if encoded_values is not None:
        column_values = encoded_values[:, condition.column_index]
        filled_rows = np.flatnonzero(cells.missing_mask & ~np.isnan(column_values))
        if len(filled_rows):
            fills = column.decode(column_values[filled_rows], cells)
            match_mask[filled_rows] = [to_key(fill) in condition.values for fill in fills]
    return match_mask

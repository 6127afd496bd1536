"""Leave a label unfilled if its probability is below `min_probability`."""

from dataclasses import replace
from numbers import Real

import numpy as np

from unmiss.arrays import Array
from unmiss.errors import InputError
from unmiss.stored import require, stored
from unmiss.table.table import Table
from unmiss.table.writeback import get_fillable_rows


@stored("label-threshold")
class LabelThreshold:
    """`uncertain_counts` has, for each column, the number of labels that are left unfilled in the fitted table."""

    min_probability: float
    uncertain_counts: list[int]

    def __post_init__(self) -> None:
        require(0 < self.min_probability <= 1, "min_probability")

    def exclude_uncertain_labels(self, table: Table, encoded_values: Array, probabilities: Array) -> Table:
        """Return `table` with its `uncertain_rows`, for the completed `encoded_values` and their `probabilities`."""
        uncertain_rows = {
            index: rows[probabilities[rows, index] < self.min_probability]
            for index, rows in enumerate(get_fillable_rows(table, encoded_values))
            if table.schema.columns[index].has_labels
        }
        return replace(table, uncertain_rows=uncertain_rows)

    def extend_action(self, action: str, uncertain_count: int, filled_count: int) -> str:
        """Add the uncertain labels to a column's `action`, which was described as if they were filled."""
        if not uncertain_count:
            return action
        clause = f"left: probability below {self.min_probability:g}"
        if filled_count:
            return f"{action}; {uncertain_count:,} {clause}"
        _, _, other_clause = action.partition("; ")
        return f"{other_clause}; {uncertain_count:,} {clause}" if other_clause else clause


def check_min_probability(min_probability: object, method_name: str | None, *, encode: bool = False) -> None:
    """Raise `InputError` unless `min_probability` is None, or is in (0, 1] and valid with the other settings."""
    if min_probability is None:
        return
    if (
        isinstance(min_probability, bool)
        or not isinstance(min_probability, Real)
        or not 0 < float(min_probability) <= 1
    ):
        raise InputError(f"min_probability must be above 0 and at most 1, such as 0.9, not {min_probability!r}.")
    if method_name != "default":
        raise InputError("min_probability needs the default method: the others have no calibrated probabilities.")
    if encode:
        raise InputError("encode=True fills every gap, so it cannot be combined with min_probability.")


def count_uncertain_labels(table: Table) -> Array:
    """Return the number of `uncertain_rows` in each column."""
    return np.array([len(table.uncertain_rows.get(index, ())) for index in range(len(table.cells))])

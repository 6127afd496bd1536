"""Find the outer level of two nested groups, such as the school of a class."""

from typing import NamedTuple

import numpy as np

from unmiss.arrays import Array
from unmiss.models.draws.structure import FEWEST_GROUPS
from unmiss.panel import Panel
from unmiss.table.panel_spec import encode_groups
from unmiss.table.table import Table

_MIN_AGREEING_PAIR_COUNT = 8  # of inner groups, for a column to count as constant in the outer ones


class Nesting(NamedTuple):
    """Row `i` of both panels is the table's `row_indices[i]`. The random effects replace the `key_indices`."""

    row_indices: Array
    inner_panel: Panel
    outer_panel: Panel
    key_indices: list[int]

    def select_rows(self, row_mask: Array) -> Nesting:
        """Return the nesting of the table's rows in `row_mask`."""
        mask = row_mask[self.row_indices]
        return Nesting(self.row_indices[mask], self.inner_panel[mask], self.outer_panel[mask], self.key_indices)

    def is_outer_constant(self, values: Array) -> bool:
        """Return whether `values`, which are constant in each inner group, are so in each outer group too."""
        mask = self.inner_panel.firsts & ~np.isnan(values)
        differences = np.diff(values[mask])[np.diff(self.outer_panel.groups[mask]) == 0]
        return len(differences) >= _MIN_AGREEING_PAIR_COUNT and not differences.any()


def find_nesting(table: Table) -> Nesting | None:
    """Return None unless one of two group columns has enough levels, and fewer than both together.

    If their codes are crossed, as when each school numbers its classes from 1, the first such column is the outer.
    """
    panel_spec = table.schema.panel_spec
    if not panel_spec or len(panel_spec.group_indices) != 2:
        return None
    order, panel = table.sorted_panel
    key_cells, inner_count = table.get_panel_cells(panel_spec)[:2], panel.members[-1] + 1
    all_codes = [encode_groups([cells], len(order))[order] for cells in key_cells]
    level_counts = [len(np.unique(codes)) for codes in all_codes]
    candidates = [k for k, count in enumerate(level_counts) if FEWEST_GROUPS <= count < inner_count]
    if not candidates:
        return None
    # A key that remains a predictor, such as the measure of a long table, comes second.
    outer = min(candidates, key=lambda k: panel_spec.group_indices[k] in table.schema.feature_indices)
    rows = np.argsort(all_codes[outer], kind="stable")
    inner_codes = np.cumsum(np.diff(panel.members[rows], prepend=-1) != 0)
    key_indices = panel_spec.group_indices if inner_count in level_counts else [panel_spec.group_indices[outer]]
    clock = panel.clock[rows]
    return Nesting(order[rows], Panel(inner_codes, clock), Panel(all_codes[outer][rows], 0 * clock), key_indices)

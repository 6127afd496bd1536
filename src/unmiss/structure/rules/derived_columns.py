"""Parse the user's `derived` setting into rules."""

from graphlib import CycleError, TopologicalSorter

import numpy as np

from unmiss.errors import InputError
from unmiss.structure.rules.equations import Derivation
from unmiss.table.expressions import find_input_indices
from unmiss.table.settings import ColumnSettings, ResolvedSettings
from unmiss.table.table import Table


def parse_derivations(table: Table, settings: ColumnSettings) -> list[Derivation]:
    """Return the rules of `settings.derived` in dependency order, with the column indices of `table`."""
    if not settings.derived:
        return []
    columns = table.schema.columns
    derivations: dict[int, Derivation] = {}
    dependency_graph: dict[int, list[int]] = {}
    for column_index, expression in enumerate(ResolvedSettings.resolve(table.frame, settings).derived):
        if expression is None:
            continue
        description = f"the derived column {columns[column_index].name!r}"
        input_indices = find_input_indices(expression, columns, description)
        for input_index in input_indices:
            input_column = columns[input_index]
            if not (input_column.is_encoded or input_column.varies):
                raise InputError(
                    f"The expression of {description} reads {input_column.name!r}, which is not modelled "
                    f"({input_column.skip_reason})."
                )
        derivations[column_index] = Derivation(np.array([column_index, *input_indices], np.int64), expression)
        dependency_graph[column_index] = list(input_indices)

    try:
        sorted_indices = list(TopologicalSorter(dependency_graph).static_order())
    except CycleError as error:
        cycle = error.args[1]
        raise InputError(f"The derived column {columns[cycle[0]].name!r} depends on itself.") from None
    return [derivations[index] for index in sorted_indices if index in derivations]

"""Detect the columns that are modelled on a logarithmic scale, or on a separate scale for each label of another."""

import numpy as np

from unmiss.arrays import Array
from unmiss.structure.base import Detection, Structure, merge_structures
from unmiss.structure.rules.ruleset import RuleSet
from unmiss.structure.transforms.fitting import fit_soft_limit_transforms
from unmiss.structure.transforms.selection import select_transforms
from unmiss.table.schema import Schema
from unmiss.table.table import Table
from unmiss.table.transform import ColumnTransform


class TransformDetector:
    def detect(self, detection: Detection) -> None:
        options, table, schema = detection.options, detection.table, detection.schema
        if not options.runs_search("transforms") or not options.settings.transforms:
            return
        encoded_values = detection.encoded_values
        transforms = select_transforms(
            schema.columns,
            encoded_values,
            _get_consecutive_rows(table),
            table.censoring_intervals,
            {*schema.soft_limit_indices, *schema.circular_indices},
        )
        for limit in schema.soft_limits:
            transforms += fit_soft_limit_transforms(limit, schema.columns, encoded_values)
        if transforms:
            detection.update_schema(transforms=transforms)

    def describe(self, schema: Schema, rules: RuleSet) -> list[Structure]:
        return merge_structures(
            _describe_transform(transform, schema)
            for transform in schema.transforms
            if transform.group_column_index is not None or transform.knees[-1] > 0
        )


def _get_consecutive_rows(table: Table) -> Array | None:
    """Return the (2, count) indices of the pairs of rows that follow each other in a series, if there is a time."""
    if not (table.schema.panel_spec and table.schema.panel_spec.time_indices):
        return None
    order, panel = table.sorted_panel
    return np.array([order[:-1], order[1:]])[:, ~panel.firsts[1:]]


def _describe_transform(transform: ColumnTransform, schema: Schema) -> Structure:
    if transform.group_column_index is None:
        description = "A fill models it on a logarithmic scale."
    else:
        description = f"Modelled on a separate scale for each {schema.columns[transform.group_column_index].name}."
    names = [str(schema.columns[transform.column_index].name)]
    return Structure("transform", names, "data", description, "--no-transforms (transforms=False)")

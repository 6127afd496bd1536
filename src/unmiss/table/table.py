"""A frame together with the schema by which it is read."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.errors import InputError, listing
from unmiss.table.cells import Cells
from unmiss.table.censoring import normalize_commas, parse_limits
from unmiss.table.code_values import SuspectedCode
from unmiss.table.column import Column, SkipReason
from unmiss.table.frames.base import Frame
from unmiss.table.frames.dispatch import wrap_frame
from unmiss.table.frames.record_frame import RecordFrame, are_records
from unmiss.table.kinds import NUMERIC_KINDS, PRIVATE_KINDS
from unmiss.table.panel_spec import PanelSpec, SortedPanel
from unmiss.table.schema import Schema
from unmiss.table.stuck_values import find_stuck_cells

ADDED_ROW_NAME = "row_was_added"  # the output column that marks the rows of `add_rows`


@dataclass(frozen=True)
class Table:
    """`cells` are in the schema's order, and `frame_indices` gives the index of each in the frame."""

    frame: Frame
    schema: Schema
    frame_indices: list[int]
    cells: list[Cells]
    suspected_codes: list[SuspectedCode] = field(default_factory=list)
    suspect_zero_indices: list[int] = field(default_factory=list)  # Columns whose zeros may be censored values.
    mostly_empty_indices: list[int] = field(default_factory=list)
    locked_rows: Mapping[Any, list[int]] = field(default_factory=dict)  # By column name: cells that are read-only.
    skips_empty_rows: bool = False  # In a spreadsheet, empty rows are separators.
    preset_long_run_rows: Mapping[int, Array] | None = None  # `long_run_rows` of a batch, from the rows around it.
    uncertain_rows: Mapping[int, Array] = field(default_factory=dict)  # By column index: below `min_probability`.
    source_rows: Array | None = None  # Under `add_rows`: each row's index in the given table, or -1 if it was added.

    def replace_schema(self, **changes: Any) -> Table:
        return replace(self, schema=replace(self.schema, **changes))

    def select_rows(self, row_indices: Array) -> Table:
        cells = [
            replace(own, values=own.values[row_indices], missing_mask=own.missing_mask[row_indices])
            for own in self.cells
        ]
        return Table(wrap_frame(self.frame.take(row_indices)), self.schema, self.frame_indices, cells)

    @cached_property
    def unknown_indices(self) -> list[int]:
        """The indices in the frame of the columns that the schema lacks."""
        if len(self.frame.names) == len(self.frame_indices):
            return []
        return sorted(set(range(len(self.frame.names))) - set(self.frame_indices))

    def get_panel_cells(self, panel_spec: PanelSpec) -> list[Cells]:
        """Return the cells of the group columns, and then those of the time columns."""
        indices = panel_spec.column_indices
        index_levels = self.frame.get_index_levels() if min(indices, default=0) < 0 else []
        for index, name in zip(indices, panel_spec.names, strict=True):
            if -index > len(index_levels):
                raise InputError(f"The model was fitted on a table with {name!r} as its index, which this one lacks.")
        return [self.cells[index] if index >= 0 else index_levels[-1 - index][1] for index in indices]

    @cached_property
    def sorted_panel(self) -> SortedPanel:
        """The rows sorted by group and time, or in their own order if the schema has no panel."""
        panel_spec = self.schema.panel_spec or PanelSpec([], [], [], uses_row_order=True)
        return panel_spec.sort_rows(self.get_panel_cells(panel_spec), self.frame.n_rows)

    @cached_property
    def long_run_rows(self) -> Mapping[int, Array]:
        """By column index, the rows in runs of missing cells that are longer than `max_gap`."""
        if self.preset_long_run_rows is not None:
            return self.preset_long_run_rows
        panel_spec = self.schema.panel_spec
        if panel_spec is None or panel_spec.max_gap is None:
            return {}
        order, panel = self.sorted_panel
        rows_by_column = {}
        for index, cells in enumerate(self.cells):
            if index not in panel_spec.constant_indices:
                missing_mask = cells.missing_mask[order]
                _, run_lengths = panel.outages(missing_mask)
                rows_by_column[index] = order[missing_mask][np.repeat(run_lengths > panel_spec.max_gap, run_lengths)]
        return rows_by_column

    @cached_property
    def rows_without_past(self) -> Mapping[int, Array]:
        """By column index, the rows that `past_only` cannot fill, because no value is known at or before their time."""
        panel_spec = self.schema.panel_spec
        if panel_spec is None or not panel_spec.is_past_only:
            return {}
        (order, panel), rows_by_column = self.sorted_panel, {}
        last_time = np.inf if panel_spec.last_time is None else panel_spec.last_time
        is_in_fit = panel.clock <= (last_time - panel_spec.origin) / panel_spec.step
        for index, (column, cells) in enumerate(zip(self.schema.columns, self.cells, strict=True)):
            first_time = panel.clock[~column.mask_unusable(cells).missing_mask[order]].min(initial=np.inf)
            rows_by_column[index] = order[is_in_fit & (panel.clock < first_time)]
        return rows_by_column

    @cached_property
    def censoring_intervals(self) -> dict[int, Array]:
        """By censored column, the encoded bounds of each cell, of shape (2, rows). They are NaN if it has none."""
        intervals = {}
        for index, column in enumerate(self.schema.columns):
            if not column.censoring:
                continue
            cells = _mask_na_values(self.frame.get_cells(self.frame_indices[index]), column)
            bounds = column.censoring.get_intervals(cells, column.protected_values, column.kind == "whole")
            intervals[index] = bounds - column.origin
            if column.censoring.includes_missing:
                margin = column.rounding_margin
                intervals[index][:, cells.missing_mask] = [[column.low - margin], [column.high + margin]]
        return intervals

    @cached_property
    def empty_rows(self) -> Array:
        """The indices of the rows that are not filled because all their cells are missing."""
        if self.skips_empty_rows and len(self.cells) > 1:
            return np.flatnonzero(self.missing_mask.all(axis=1))
        return np.zeros(0, np.intp)

    @cached_property
    def names(self) -> list[Any]:
        return [self.frame.names[index] for index in self.frame_indices]

    @property
    def private_names(self) -> list[Any]:
        """The columns of which no cell may appear in a message."""
        return [
            column.name
            for column in self.schema.columns
            if column.kind in PRIVATE_KINDS or column.skip_reason is SkipReason.EXCLUDED
        ]

    @cached_property
    def missing_mask(self) -> Array:
        return np.array([cells.missing_mask for cells in self.cells]).T

    def encode(self) -> Array:
        """Return a new (rows, columns) matrix of encoded values, with NaN where a cell is unknown or not modelled."""
        by_column = np.full((len(self.cells), self.frame.n_rows), np.nan)
        for index, (column, cells) in enumerate(zip(self.schema.columns, self.cells, strict=True)):
            if column.varies:
                by_column[index] = column.encode(cells)
            elif column.is_encoded:  # No model reads a column that was constant at fit, so its new values are ignored.
                by_column[index, ~cells.missing_mask] = 0 if column.has_labels else column.center
        return by_column.T

    def compute_features(self, encoded_values: Array) -> Array:
        """Return the feature matrix of this table's `encoded_values`, with the panel's time features."""
        features = self.schema.to_features(encoded_values, self.sorted_panel if self.schema.panel_spec else None)
        for index, rows in self.stuck_rows.items():
            features[rows, self.schema.feature_indices[index]] = np.nan
        return features

    @cached_property
    def stuck_rows(self) -> Mapping[int, Array]:
        """By column index, the rows in which a sensor repeats a frozen value, and its missing cells among them."""
        panel_spec, rows_by_column = self.schema.panel_spec, {}
        if panel_spec is None or not panel_spec.masks_stuck_values:
            return {}
        order, panel = self.sorted_panel
        for index, column in enumerate(self.schema.columns):
            if column.varies and column.kind in ("number", "whole") and panel_spec.can_be_stuck(index):
                stuck_mask = find_stuck_cells(column.encode(self.cells[index])[order], panel)
                if stuck_mask.any():
                    rows_by_column[index] = order[stuck_mask]
        return rows_by_column

    @cached_property
    def features(self) -> Array:
        """The feature matrix of the observed cells, without time features."""
        return self.schema.to_features(self.encode())

    def find_new_codes(self) -> list[SuspectedCode]:
        """Return the suspected missing-value codes that did not occur at fit."""
        codes = []
        for name, column, cells in zip(self.names, self.schema.columns, self.cells, strict=True):
            for value in column.find_new_codes(cells):
                masked = replace(column, suspected_codes=[value], varies=False).mask_unusable(cells)
                count = int(np.count_nonzero(masked.missing_mask & ~cells.missing_mask))
                codes.append(SuspectedCode(name, value, count, high=isinstance(value, str) or value > 0))
        return codes


def apply_schema(data: Any, schema: Schema, estimator_name: str = "the model") -> Table:
    """Read new rows by a fitted `schema`. Named columns may be in any order, and may include unknown ones."""
    if schema.has_names and are_records(data):
        frame: Frame = RecordFrame(data, [column.name for column in schema.columns])
    else:
        frame = wrap_frame(data)
    if frame.has_names and not schema.has_names:
        frame = wrap_frame(np.asarray(frame.native))  # A model that was fitted on an array returns arrays.
    frame_indices = _match_columns(frame, schema, estimator_name)
    cells = [
        mask_replaced_limits(_mask_na_values(frame.get_cells(index), column), column)
        for index, column in zip(frame_indices, schema.columns, strict=True)
    ]
    return Table(frame, schema, frame_indices, cells)


def mask_replaced_limits(cells: Cells, column: Column) -> Cells:
    """Mark cells such as <0.25 as missing if `column` replaces them."""
    if column.replaces_limits:
        return cells.mask_values(list(parse_limits(cells, column.protected_values)))
    return cells


def _match_columns(frame: Frame, schema: Schema, estimator_name: str) -> list[int]:
    if not frame.has_names:
        if len(frame.names) != len(schema.columns):
            raise InputError(
                f"X has {len(frame.names)} features, but {estimator_name} is expecting {len(schema.columns)} features "
                "as input."
            )
        return list(range(len(frame.names)))
    names = [column.name for column in schema.columns]
    if absent_names := [name for name in names if name not in frame.column_indices]:
        extra_names = sorted(frame.column_indices.keys() - set(names), key=str)
        hint = f" The fit did not see {listing(extra_names)}." if extra_names else ""
        raise InputError(
            f"The table's columns are not those that {estimator_name} was fitted on. "
            f"It lacks {listing(absent_names)}.{hint}"
        )
    return [frame.column_indices[name] for name in names]


def _mask_na_values(cells: Cells, column: Column) -> Cells:
    na_values = list(column.na_values)
    if column.kind in NUMERIC_KINDS and column.suspected_codes is not None:
        na_values += [label for label in cells.get_na_labels() if label not in column.protected_values]
    cells = cells.mask_values(na_values)
    return normalize_commas(cells) if column.censoring else cells

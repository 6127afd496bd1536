"""Detect the pairs of columns that locate the rows. The fit uses a pair only where held-out cells gain."""

from collections.abc import Iterator
from itertools import islice, pairwise
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.errors import InputError
from unmiss.structure.base import Detection, Structure, get_column_names
from unmiss.structure.column_names import parse_axis_name
from unmiss.structure.rules.ruleset import RuleSet
from unmiss.table.coordinates import DEGREE_LIMITS, Coordinates, find_invalid_degrees
from unmiss.table.schema import Schema
from unmiss.table.settings import is_auto

_MAX_PAIR_COUNT = 3
_MAX_INVALID_FRACTION = 0.1  # of the rows, beyond which named columns are not in degrees
_MAX_HALF_MISSING_FRACTION = 0.02  # of the rows: a location is known or missing as a whole
_MIN_DISTINCT_POINT_COUNT = 30
_MAX_COLUMN_COUNT = 200  # in which to search for unnamed coordinates
_MIN_MAGNITUDE = 12  # degrees. Two columns within this of zero are standardized scores far more often than places.
_MIN_DECIMAL_COUNT = 3
_SAMPLE_ROW_COUNT = 4_000
_MAX_QUERY_COUNT = 1_000  # rows whose nearest neighbour is found
_MAX_TESTED_COLUMN_COUNT = 30
_WINSOR_QUANTILE = 0.9
_MIN_AUTOCORRELATION_Z_SCORE = 4.5


class CoordinateDetector:
    def detect(self, detection: Detection) -> None:
        setting = detection.options.settings.coordinates
        if setting is not None and not is_auto(setting):
            detection.update_schema(coordinates=[_resolve_stated_pair(detection, setting)])
        elif setting is not None and detection.options.detects:
            pairs = list(islice(_find_named_pairs(detection), _MAX_PAIR_COUNT)) or _find_unnamed_pair(detection)
            if pairs:
                detection.update_schema(coordinates=pairs)

    def describe(self, schema: Schema, rules: RuleSet) -> Iterator[Structure]:
        for pair in schema.coordinates:
            description = "Coordinates in a plane." if pair.is_planar else "Latitude and longitude."
            if pair.invalid_count:
                description += f" Rows that are out of range, and so not located: {pair.invalid_count:,}."
            names, override = get_column_names(schema, pair.column_indices), "--coordinates (coordinates=)"
            yield Structure("coordinates", names, pair.source, description, override)


def _get_values(detection: Detection, column_indices: list[int]) -> Array:
    return detection.encoded_values[:, column_indices] + detection.schema.origins[column_indices]


def _list_numeric_indices(schema: Schema) -> list[int]:
    return [index for index in schema.feature_indices if schema.columns[index].kind in ("number", "whole")]


def _resolve_stated_pair(detection: Detection, setting: Any) -> Coordinates:
    indices, columns = list(detection.table.frame.get_indices(setting)), detection.schema.columns
    if len(indices) != 2 or indices[0] == indices[1]:
        raise InputError(f"coordinates must name two columns, a latitude and a longitude, not {setting!r}.")
    for index in set(indices) - set(_list_numeric_indices(detection.schema)):
        reason = columns[index].skip_reason or (
            f"of kind {columns[index].kind}" if columns[index].varies else "constant"
        )
        raise InputError(f"Column {columns[index].name!r} is {reason}, so it cannot be a coordinate.")
    axes = [parse_axis_name(columns[index].name) for index in indices]
    if axes[0] and axes[1] and axes[0].is_horizontal and not axes[1].is_horizontal:
        indices.reverse()
    values = _get_values(detection, indices)
    invalid_mask = find_invalid_degrees(values)
    has_degree_name = any(axis and axis.is_degrees for axis in axes)
    is_mostly_invalid = (invalid_mask.sum(axis=0) > _MAX_INVALID_FRACTION * len(values)).all()
    if not has_degree_name and (all(axes) or is_mostly_invalid):
        return Coordinates(indices, True, "user")
    for row, axis_index in np.argwhere(invalid_mask)[:1]:
        low, high = DEGREE_LIMITS[axis_index]
        raise InputError(
            f"Column {columns[indices[axis_index]].name!r} has the {('latitude', 'longitude')[axis_index]} "
            f"{values[row, axis_index]:g} in row {row:,} (counting from 0), outside {low} to {high}. Correct it, or "
            "name it as a missing value. In coordinates, the latitude comes first."
        )
    return Coordinates(indices, False, "user")


def _find_named_pairs(detection: Detection) -> Iterator[Coordinates]:
    """Yield the pairs whose names differ only in the axis. The data must confirm names as common as x and y."""
    columns = detection.schema.columns
    axes = {j: axis for j in _list_numeric_indices(detection.schema) if (axis := parse_axis_name(columns[j].name))}
    index_by_axis = {axis: index for index, axis in axes.items()}
    for axis, index in index_by_axis.items():
        if axis.is_horizontal or (other_index := index_by_axis.get(axis._replace(is_horizontal=True))) is None:
            continue
        values = _get_values(detection, [index, other_index])
        invalid_count = int(find_invalid_degrees(values).any(axis=1).sum())
        is_planar = not axis.is_degrees or invalid_count > _MAX_INVALID_FRACTION * len(values)
        pair = Coordinates([index, other_index], is_planar, "column_name", 0 if is_planar else invalid_count)
        if not axis.is_ambiguous or _has_local_structure(detection, pair):
            yield pair


def _find_unnamed_pair(detection: Detection) -> list[Coordinates]:
    """Return the first adjacent columns that look like degrees, and near which other columns have similar values."""
    schema = detection.schema
    if len(schema.columns) > _MAX_COLUMN_COUNT:
        return []
    indices = [index for index in schema.feature_indices if schema.columns[index].kind == "number"]
    candidates = (pair for adjacent in pairwise(indices) if (pair := _read_as_degrees(detection, list(adjacent))))
    tested = islice(candidates, _MAX_PAIR_COUNT)
    return list(islice((pair for pair in tested if _has_local_structure(detection, pair)), 1))


def _read_as_degrees(detection: Detection, indices: list[int]) -> Coordinates | None:
    ranges = np.array(
        [[detection.schema.columns[index].low, detection.schema.columns[index].high] for index in indices]
    ).T
    if indices[1] != indices[0] + 1 or np.abs(ranges).max() < _MIN_MAGNITUDE:
        return None
    values = detection.encoded_values[:_SAMPLE_ROW_COUNT, indices]
    if not ((np.abs(values - values.round(_MIN_DECIMAL_COUNT - 1)) > 1e-5).mean(axis=0) > 0.25).all():
        return None
    for step in 1, -1:
        if not find_invalid_degrees(ranges[:, ::step]).any():
            return Coordinates(indices[::step], False, "data")
    return None


def _has_local_structure(detection: Detection, pair: Coordinates) -> bool:
    """Return whether another column is similar at nearest neighbours, beyond a cubic trend in the coordinates."""
    schema, row_count = detection.schema, detection.table.frame.n_rows
    rows = np.random.default_rng(0).permutation(row_count)[:_SAMPLE_ROW_COUNT]
    encoded_values = detection.encoded_values[rows]
    missing_mask = np.isnan(encoded_values[:, pair.column_indices])
    if np.mean(missing_mask[:, 0] != missing_mask[:, 1]) > _MAX_HALF_MISSING_FRACTION:
        return False
    points = pair.to_points(encoded_values[:, pair.column_indices] + schema.origins[pair.column_indices])
    rows = np.flatnonzero(~np.isnan(points[:, 0]))
    rows = rows[np.sort(np.unique(points[rows] @ np.sqrt(np.arange(1, points.shape[1] + 1)), return_index=True)[1])]
    indices = [index for index in schema.feature_indices if index not in pair.column_indices][:_MAX_TESTED_COLUMN_COUNT]
    if len(rows) < _MIN_DISTINCT_POINT_COUNT or not indices:
        return False
    points = points[rows] - points[rows].mean(axis=0)
    points = (points / np.abs(points).max()).astype(np.float32)
    closeness = points[:_MAX_QUERY_COUNT] @ points.T
    closeness -= np.square(points).sum(axis=1) / 2
    np.fill_diagonal(closeness, -np.inf)
    values = encoded_values[np.ix_(rows, [*pair.column_indices, *indices])]
    observed_mask = ~np.isnan(values)
    values = np.where(observed_mask, values - np.nansum(values, axis=0) / np.maximum(observed_mask.sum(axis=0), 1), 0)
    values /= np.abs(values).max(axis=0) + 1e-300
    trend = np.column_stack([values[:, 0] ** i * values[:, 1] ** j for i in range(4) for j in range(4 - i)])
    residuals = np.where(observed_mask[:, 2:], values[:, 2:] - trend @ np.linalg.lstsq(trend, values[:, 2:])[0], 0)
    limits = np.quantile(np.abs(residuals), _WINSOR_QUANTILE, axis=0)
    residuals = np.clip(residuals, -limits, limits) * (limits > 1e-6)
    residuals -= residuals.mean(axis=0)
    products = residuals[:_MAX_QUERY_COUNT] * residuals[closeness.argmax(axis=1)]
    # Over half of all points are the nearest neighbour of their nearest neighbour, and may count twice.
    repeat_factor = 1 + 0.62 * len(products) / len(residuals)
    z_scores = products.sum(axis=0) / np.sqrt(repeat_factor * np.square(products).sum(axis=0) + 1e-300)
    return bool(z_scores.max() > _MIN_AUTOCORRELATION_Z_SCORE)

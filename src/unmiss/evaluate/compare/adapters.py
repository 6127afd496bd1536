"""Run any imputer, ours or not, and read its fills back as one matrix."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from sklearn.base import clone

from unmiss.arrays import Array
from unmiss.errors import InputError
from unmiss.evaluate.ranks import label_ranks
from unmiss.impute.base import BaseImputer
from unmiss.impute.fills import fill_frame
from unmiss.impute.partitioned import get_panel_settings
from unmiss.impute.registry import create_imputer, get_method_name
from unmiss.parallel import thread_count
from unmiss.table.frames.dispatch import wrap_frame
from unmiss.table.schema import Schema
from unmiss.table.table import Table, apply_schema


def contenders(methods: Any) -> dict[str, Any]:
    """Imputers by name, from names, imputers, (name, imputer) pairs or a mapping."""
    if isinstance(methods, str) or hasattr(methods, "fit") or not isinstance(methods, Iterable):
        methods = [methods]
    named: dict[str, Any] = {}
    for entry in methods.items() if isinstance(methods, Mapping) else methods:
        name, method = entry if isinstance(entry, tuple) and len(entry) == 2 else (None, entry)
        name, imputer = (name or method, create_imputer(method)) if isinstance(method, str) else (name, method)
        if isinstance(imputer, type) or not (hasattr(imputer, "fit") and hasattr(imputer, "transform")):
            raise InputError(f"{method!r} is neither a method's name nor an imputer object with fit and transform.")
        if name is None:
            name = get_method_name(type(imputer)) if _is_ours(imputer) else type(imputer).__name__
        unique, copies = str(name), 1
        while unique in named:
            copies += 1
            unique = f"{name} ({copies})"
        named[unique] = imputer
    if not named:
        raise InputError("There is nothing to compare. Name at least one method.")
    return named


def fill(imputer: Any, train: Any, test: Any, schema: Schema, seed: int) -> list[Array]:
    """Fit on `train`, and return it and then `test`, if that is not None, as filled matrices of the schema's slots."""
    imputer = clone(imputer, safe=False)
    parts = [train] if test is None else [train, test]
    if _is_ours(imputer):
        filled = _fill_with_ours(imputer, parts, schema, seed)
    else:
        filled = _fill_with_other(imputer, [apply_schema(part, schema) for part in parts], seed)
    wanted = schema.target_mask[: len(schema.feature_indices)]
    if not all(np.isfinite(x[:, wanted]).all() for x in filled):
        raise ValueError("it left gaps unfilled")
    return filled


def _is_ours(imputer: Any) -> bool:
    return isinstance(imputer, BaseImputer) and type(imputer).__module__.startswith("unmiss.")


def _fill_with_ours(imputer: BaseImputer, parts: list[Any], schema: Schema, seed: int) -> list[Array]:
    columns = dict(zip(wrap_frame(parts[0]).names, schema.columns, strict=True))
    # The kinds come from the whole table, so that hiding cells cannot change what a column is taken for.
    imputer.set_params(
        categorical=[name for name, column in columns.items() if column.kind == "category"],
        numeric=[name for name, column in columns.items() if column.kind == "number"],
        only=[name for name, column in columns.items() if not column.skip_reason],
        exclude=None,
        keep={name: column.protected_values for name, column in columns.items() if column.protected_values},
        add_indicator=False,
        encode=False,
        random_state=seed,
        verbose=False,
    )
    if schema.panel_spec and imputer._get_method_spec().learn_panel:
        imputer.set_params(**get_panel_settings(schema.panel_spec))
    table = imputer._fit(parts[0], measures_quality=False)
    filled = [fill_frame(imputer.fitted_, table, thread_count(imputer.n_jobs)), *map(imputer.transform, parts[1:])]
    return [apply_schema(part, schema).features[:, : len(schema.feature_indices)] for part in filled]


def _fill_with_other(imputer: Any, tables: list[Table], seed: int) -> list[Array]:
    """scikit-learn's imputers want numbers, so labels go in as sorted codes and come back as the nearest one."""
    settings = imputer.get_params() if hasattr(imputer, "get_params") else {}
    if unseeded := [name for name, value in settings.items() if name.endswith("random_state") and value is None]:
        imputer.set_params(**dict.fromkeys(unseeded, seed))
    numbers = [_numbers(table) for table in tables]
    imputer.fit(numbers[0])
    return [
        _settled(table, _in_units_of(given, np.asarray(imputer.transform(given.copy()), float)))
        for table, given in zip(tables, numbers, strict=True)
    ]


def _numbers(table: Table) -> Array:
    numbers = table.features[:, : len(table.schema.feature_indices)].copy()
    for position, slot in table.schema.feature_indices.items():
        column, known = table.schema.columns[position], ~np.isnan(numbers[:, slot])
        if column.has_labels:
            numbers[known, slot] = label_ranks(column.labels)[numbers[known, slot].astype(np.intp)]
        else:
            numbers[known, slot] = (column.encode_numeric(table.cells[position]) + column.origin / column.resolution)[
                known
            ]
    return numbers


def _in_units_of(given: Array, returned: Array) -> Array:
    """Undo a pipeline's scaling, and refuse a result whose observed cells are not those that went in."""
    if returned.ndim != 2 or len(returned) != len(given) or returned.shape[1] < given.shape[1]:
        raise ValueError(f"it returned a table of shape {returned.shape} for one of {given.shape}")
    returned = returned[:, : given.shape[1]].copy()
    for before, after in zip(given.T, returned.T, strict=True):
        known = ~np.isnan(before)
        if np.allclose(before[known], after[known], rtol=1e-6):
            continue
        scale = before[known].std() / (after[known].std() or 1.0)
        after[:] = (after - after[known].mean()) * scale + before[known].mean()
        if not np.allclose(before[known], after[known], atol=1e-4 * before[known].std()):
            raise ValueError("it changed observed cells, or the order of the columns")
    return returned


def _settled(table: Table, numbers: Array) -> Array:
    """Back to slots, rounded as our own fills are."""
    for position, slot in table.schema.feature_indices.items():
        column, values = table.schema.columns[position], numbers[:, slot]
        done = np.isfinite(values)
        if column.has_labels:
            nearest = np.clip(np.rint(values[done]), 0, len(column.labels) - 1).astype(np.intp)
            values[done] = np.argsort(label_ranks(column.labels))[nearest]
        else:
            steps = column.round_and_clip(values[done] - column.origin / column.resolution)
            values[done] = (steps - column.center) / column.scale
    x = table.features[:, : numbers.shape[1]]
    return np.where(np.isnan(x), numbers, x)

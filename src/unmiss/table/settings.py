"""The user's column settings, by name and resolved against a table's columns."""

from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.errors import InputError, listing
from unmiss.parameters import (
    AddRows,
    Bounds,
    Censored,
    Circular,
    Columns,
    Expressions,
    MissingValues,
    keyword_parameters,
)
from unmiss.table.cells import Key, to_key
from unmiss.table.frames.base import Frame

AUTO = "auto"
FILL_ONLY_PARAMETERS = ("max_gap", "add_rows", "past_only", "circular")  # Draws take none of these.
_MASK_PARAMETERS = ("categorical", "numeric", "only", "exclude")
_CONFLICTING_PARAMETERS = (
    ("categorical", "numeric"),
    ("only", "exclude"),
    *(("text", name) for name in _MASK_PARAMETERS),
)


@keyword_parameters
class ColumnSettings:
    """Settings that refer to columns by name. `BaseImputer` documents each parameter."""

    categorical: Columns = None
    numeric: Columns = None
    only: Columns = None
    exclude: Columns = None
    text: Columns = AUTO
    coordinates: Columns = AUTO
    bounds: Bounds = None
    censored: Censored = AUTO
    missing_values: MissingValues = None
    keep: MissingValues = None
    derived: Expressions = None
    where: Expressions = None
    rules: bool = True
    transforms: bool = True
    group: Columns = None
    time: Columns = None
    max_gap: int | None = None
    add_rows: AddRows = False
    past_only: bool = False
    circular: Circular = AUTO


class StatedSettings(ColumnSettings):
    """Settings under which nothing is detected but each column's type."""

    @classmethod
    def from_settings(cls, settings: ColumnSettings) -> StatedSettings:
        keys: dict[str, Any] = {name: None for name in ("group", "time") if is_auto(getattr(settings, name))}
        return cls(**vars(settings) | keys)


def update_settings[S: ColumnSettings](settings: S, **changes: Any) -> S:
    """Return a shallow copy of `settings` with `changes`."""
    updated = copy(settings)
    vars(updated).update(changes)
    return updated


def is_auto(setting: Any) -> bool:
    return isinstance(setting, str) and setting == AUTO


def is_panel_requested(settings: ColumnSettings) -> bool:
    """Return whether `settings` name a group or a time, or set a parameter that requires a time."""
    names_column = any(setting is not None and not is_auto(setting) for setting in (settings.group, settings.time))
    return names_column or settings.max_gap is not None or requires_series(settings)


def requires_series(settings: ColumnSettings) -> bool:
    """Return whether `settings` need the rows in order of time, even if neighboring rows are not similar."""
    return bool(settings.past_only or settings.add_rows)


def check_series_settings(settings: ColumnSettings, *, is_default_method: bool, encode: bool) -> None:
    """Raise `InputError` if `past_only`, `add_rows` or `circular` is invalid, or conflicts with another setting."""
    if not isinstance(settings.past_only, bool | np.bool_):
        raise InputError(f"past_only must be True or False, not {settings.past_only!r}.")
    if not settings.add_rows and settings.add_rows is not None and not isinstance(settings.add_rows, bool | np.bool_):
        raise InputError(f'add_rows must be True or a positive step, such as "15min", not {settings.add_rows!r}.')
    if not is_default_method and (settings.past_only or isinstance(settings.circular, Mapping)):
        raise InputError(f"{'past_only' if settings.past_only else 'circular'} needs the default method.")
    if not settings.past_only:
        return
    if encode:
        raise InputError("encode=True fills every gap, but past_only leaves those before any observed value.")
    if settings.derived or not (is_auto(settings.censored) or settings.censored is False):
        name = "derived" if settings.derived else "censored"
        raise InputError(f"past_only cannot be combined with {name}, whose model is fitted on all rows.")


class LimitHandling(Enum):
    """How cells such as <0.25 are treated. `REPLACE` is an error for a column that is not numeric."""

    IGNORE = auto()
    KEEP = auto()
    REPLACE_IF_PRESENT = auto()
    REPLACE = auto()


@dataclass(frozen=True)
class ReplaceAllLimits:
    """An internal value of `censored`: like "all", but it keeps the columns that the user's `censored` names."""

    censored: Censored


@dataclass(frozen=True)
class ResolvedSettings:
    """`ColumnSettings` by column index: each field is a mask or a list with one entry per column."""

    categorical: Array
    numeric: Array
    only: Array
    exclude: Array
    text: Array
    bounds: list[Any]
    na_values: list[list[Key]]
    protected_values: list[list[Key]]
    derived: list[str | None]
    where: list[str | None]
    limit_handling: list[LimitHandling]

    @classmethod
    def resolve(cls, frame: Frame, settings: ColumnSettings) -> ResolvedSettings:
        masks = {name: _resolve_mask(frame, getattr(settings, name)) for name in _MASK_PARAMETERS}
        masks["text"] = _resolve_mask(frame, None if is_auto(settings.text) else settings.text)
        for first, second in _CONFLICTING_PARAMETERS:
            conflicts = [frame.names[index] for index in np.flatnonzero(masks[first] & masks[second])]
            if conflicts:
                raise InputError(f"{listing(conflicts)} cannot be in both {first} and {second}.")
        return cls(
            **masks,
            na_values=_resolve_values(frame, settings.missing_values, "missing_values"),
            protected_values=_resolve_values(frame, settings.keep, "keep"),
            bounds=_resolve_mapping(frame, settings.bounds, "bounds"),
            derived=_resolve_mapping(frame, settings.derived, "derived"),
            where=_resolve_mapping(frame, settings.where, "where"),
            limit_handling=_resolve_limit_handling(frame, settings.censored),
        )

    @property
    def expression_indices(self) -> list[int]:
        """The columns that have a `where` condition or a `derived` expression."""
        pairs = enumerate(zip(self.where, self.derived, strict=True))
        return [index for index, (where, derived) in pairs if (where or derived) is not None]

    def __getitem__(self, columns: slice) -> ResolvedSettings:
        return ResolvedSettings(*(values[columns] for values in vars(self).values()))


def _resolve_mask(frame: Frame, names: Any) -> Array:
    mask = np.zeros(len(frame.names), bool)
    mask[frame.get_indices(names)] = True
    return mask


def _resolve_limit_handling(frame: Frame, censored: Any) -> list[LimitHandling]:
    if isinstance(censored, ReplaceAllLimits):
        handlings = _resolve_limit_handling(frame, censored.censored)
        return [LimitHandling.REPLACE_IF_PRESENT if item is LimitHandling.KEEP else item for item in handlings]
    if isinstance(censored, bool | np.bool_):
        handling = LimitHandling.REPLACE_IF_PRESENT if censored else LimitHandling.IGNORE
    elif isinstance(censored, str) and censored in (AUTO, "all"):
        handling = LimitHandling.REPLACE_IF_PRESENT if censored == "all" else LimitHandling.KEEP
    else:
        named_mask = _resolve_mask(frame, censored)
        return [LimitHandling.REPLACE if is_named else LimitHandling.KEEP for is_named in named_mask]
    return [handling] * len(frame.names)


def _resolve_values(frame: Frame, setting: Any, parameter: str) -> list[list[Key]]:
    if isinstance(setting, Mapping):
        return [_to_keys(values) for values in _resolve_mapping(frame, setting, parameter)]
    return [_to_keys(setting)] * len(frame.names)


def _to_keys(values: Any) -> list[Key]:
    if not isinstance(values, Iterable) or isinstance(values, str | bytes):
        values = [values]
    return [to_key(value) for value in values if value is not None]


def _resolve_mapping(frame: Frame, setting: Any, parameter: str) -> list[Any]:
    if setting is not None and not isinstance(setting, Mapping):
        raise InputError(f"{parameter} must map column names to their settings, not be {setting!r}.")
    by_index = {frame.get_index(name): value for name, value in (setting or {}).items()}
    return [by_index.get(index) for index in range(len(frame.names))]

"""Shift drawn values, to see what follows if the missing ones are unlike the observed ones."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from scipy.special import expit

from unmiss.arrays import Array
from unmiss.errors import InputError
from unmiss.inference.levels import Level
from unmiss.structure.value_labels import sort_labels
from unmiss.table.conditions import compute_condition_mask
from unmiss.table.table import Table


@dataclass(frozen=True)
class Shift:
    """`amount` is added to the drawn values of a column, in the rows that meet `where` or are in `arm`, or in all."""

    position: int
    amount: float
    where: str | None = None
    arm: Level | None = None

    def raised(self, table: Table) -> Array | None:
        """For a column of two values, its codes or steps: the one that a positive amount favours comes second."""
        column = table.schema.columns[self.position]
        if len(column.labels) == 2:
            return np.array(
                [column.labels.index(own) for own in sort_labels(column, table.cells[self.position])], float
            )
        return np.array(column.allowed_values, float) if len(column.allowed_values) == 2 else None

    def rows(self, table: Table, values: Array | None) -> Array:
        if self.arm:
            return self.arm.match_rows(table.cells[self.arm.column_index])
        what = f"the condition of the shift of {table.names[self.position]!r}"
        return (
            compute_condition_mask(table, self.where, what, values) if self.where else np.ones(table.frame.n_rows, bool)
        )

    def applied(self, table: Table, values: Array, odds: Array, luck: Array) -> Array:
        """Drawn `values`, shifted. `odds` are the log odds of each one's higher code, and `luck` is uniform."""
        column = table.schema.columns[self.position]
        if (pair := self.raised(table)) is None:
            steps = self.amount / column.unit
            # Rounding at random keeps the whole of a shift that is a fraction of a step.
            values = values + (steps if column.kind == "number" else np.floor(steps + luck))
            return np.clip(values, column.low, column.high) if column.has_user_bounds else values
        # Just so many cells change as make up the new chance.
        loser, winner = pair if self.amount > 0 else pair[::-1]
        against = np.nan_to_num(odds * np.sign(loser - winner))
        stays = expit(against - abs(self.amount)) / np.maximum(expit(against), 1e-300)
        return np.where(luck >= stays, winner, values)

    def subject(self, table: Table) -> str:
        column, rows = table.schema.columns[self.position], f" where {self.where}" * bool(self.where)
        if (pair := self.raised(table)) is None:
            return f"the drawn values of {column.name}{rows}"
        level = column.labels[int(pair[1])] if column.has_labels else column.origin + int(pair[1])
        return f"the log odds that a drawn {column.name} is {level}{rows}"


def read_shifts(given: Any, table: Table) -> list[Shift]:
    """From `{column: amount}` or `{column: {condition: amount}}`."""
    if given is not None and not isinstance(given, Mapping):
        raise InputError(f'shift maps columns to amounts, as in {{"y": 2}}, and cannot be {given!r}.')
    return [
        checked(Shift(table.frame.get_index(name), amount, where), table)
        for name, own in (given or {}).items()
        for where, amount in (own.items() if isinstance(own, Mapping) else [(None, own)])
    ]


def checked(shift: Shift, table: Table) -> Shift:
    column, name = table.schema.columns[shift.position], repr(table.names[shift.position])
    if not isinstance(shift.amount, Real) or not abs(shift.amount) < 1e15 or math.isnan(shift.amount):
        raise InputError(
            f"The shift of {name} must be a number, or map conditions to numbers, as in "
            f"{{\"arm = 'drug'\": 2}}. It is {shift.amount!r}."
        )
    if column.skip_reason or not column.varies or not table.cells[shift.position].missing_mask.any():
        raise InputError(
            f"Column {name} has no drawn values to shift{f' ({column.skip_reason})' * bool(column.skip_reason)}."
        )
    if len(column.labels) > 2:
        raise InputError(f"Only numbers and labels of two levels can be shifted, and {name} has {len(column.labels)}.")
    inputs = np.nan_to_num(table.encode())
    if not (shift.rows(table, None) | shift.rows(table, inputs))[table.cells[shift.position].missing_mask].any():
        raise InputError(f"No gap in {name} meets the condition of its shift, {shift.where}.")
    return shift


def in_words(shifts: Sequence[Shift], table: Table) -> list[str]:
    return [f"{own.amount:+g} was added to {own.subject(table)}." for own in shifts]

"""Decide which texts in a frame's column mean "missing"."""

from typing import Any

from unmiss.errors import InputError
from unmiss.structure.censoring.stated_limits import infer_kind_with_limits
from unmiss.structure.column_types import infer_kind_with_unparsed_values
from unmiss.table.cells import Cells, Key
from unmiss.table.column import Column
from unmiss.table.frames.base import Frame
from unmiss.table.na_values import DASHES, is_zero_plausible
from unmiss.table.settings import ResolvedSettings


def mask_na_values(
    name: Any, cells: Cells, na_values: list[Key], protected_values: list[Key]
) -> tuple[Cells, list[Key]]:
    """Mask the user's `na_values` and, among numbers or dates, standard texts such as NA. Also return all of these."""
    cells = cells.mask_values(na_values)
    labels = [label for label in cells.get_na_labels() if label not in protected_values and label not in na_values]
    if not labels:
        return cells, na_values
    masked = cells.mask_values(labels)
    is_numeric = len(masked.observed_values) and (
        masked.to_numeric()
        or infer_kind_with_unparsed_values(name, masked, True)
        or infer_kind_with_limits(name, masked, protected_values, False)
    )
    return (masked, [*na_values, *labels]) if is_numeric else (cells, na_values)


def check_dashes(frame: Frame, columns: list[Column], settings: ResolvedSettings) -> None:
    """Raise InputError if a dash among numbers may mean 0, in a table that has nulls for its missing values."""
    for column, stated_values in zip(columns, settings.na_values, strict=True):
        dashes = [value for value in column.na_values if str(value).strip() in DASHES and value not in stated_values]
        if not dashes or column.kind not in ("number", "whole") or column.skip_reason:
            continue
        if is_zero_plausible(column.origin + column.low, column.origin + column.high):
            if not any(frame.get_cells(index).missing_mask.any() for index in range(len(columns))):
                return
            raise InputError(
                f"In column {column.name!r}, {dashes[0]!r} may mean 0 or a missing value. If it is missing, pass "
                f"missing_values={dashes}. If it is 0, replace it; or pass keep={dashes} to leave it as it is."
            )

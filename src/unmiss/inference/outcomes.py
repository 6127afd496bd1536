"""Evaluate a formula's outcome and offset."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.errors import InputError, listing
from unmiss.inference.formula import Formula, FormulaFactor
from unmiss.inference.formula_limits import evaluate_expression
from unmiss.structure.value_labels import find_event_levels, rank_labels, sort_labels
from unmiss.table.cells import Cells
from unmiss.table.table import Table

AllCells = Sequence[Cells] | Mapping[int, Cells]
FormulaCells = dict[int, Cells]  # the columns that a formula reads, by index
# Further keys of `FormulaCells`: weights that are missing where they are 0, and an outcome that needs no evaluation.
WEIGHT_KEY, RESPONSE_KEY = -1, -2


def get_complete_mask(cells: FormulaCells) -> Array:
    return ~np.any([column.missing_mask for column in cells.values()], axis=0)


def get_values(cells: Cells) -> Array:
    """Return floats, with dates in days, or else the labels. Missing cells have arbitrary values."""
    numeric_cells = None if cells.is_categorical else cells.to_numeric()
    if numeric_cells is None:
        return np.array(cells.labels, object)[cells.values]
    if numeric_cells.storage == "instant":
        return np.asarray(numeric_cells.values.view(np.int64) / 86_400e6)
    return numeric_cells.values.astype(float)


@contextmanager
def report_evaluation_errors(formula: Formula, piece: FormulaFactor) -> Iterator[None]:
    """Convert an error in the evaluation of `piece` to an InputError."""
    try:
        yield
    except (TypeError, ValueError, NameError, ArithmeticError, LookupError) as error:
        raise InputError(formula.restore_names(f"Cannot evaluate {piece.code}: {str(error).rstrip('.')}.")) from None


def evaluate_factor(formula: Formula, piece: FormulaFactor, cells: AllCells) -> tuple[Array, Array]:
    """Return the values of `piece` and their missing mask. `C` leaves the values as they are."""
    variables: dict[str, Any] = {f"_{index}_": get_values(cells[index]) for index in piece.columns}
    with report_evaluation_errors(formula, piece):
        values = evaluate_expression(piece.code, variables | {"C": lambda data, levels=None: data})
    return np.asarray(values), np.any([cells[index].missing_mask for index in piece.columns], axis=0)


def evaluate_numeric(formula: Formula, piece: FormulaFactor, cells: AllCells) -> Array:
    """Return the values of `piece` as floats, with NaN where a column that it reads is missing."""
    values, missing_mask = evaluate_factor(formula, piece, cells)
    try:
        numbers = np.where(missing_mask, np.nan, values).astype(float)
    except TypeError, ValueError:
        raise InputError(f"{formula.restore_names(piece.code)} must be numeric, but holds labels.") from None
    if count := np.sum(~np.isfinite(numbers[~missing_mask])):
        raise InputError(
            f"{formula.restore_names(piece.code)} is not a finite number in {count:,} of {len(numbers):,} rows."
        )
    return numbers


def encode_binary_outcome(formula: Formula, piece: FormulaFactor, cells: AllCells) -> tuple[Array, Any] | None:
    """Return the event indicator and the event level, or None unless `piece` has two levels."""
    values, missing_mask = evaluate_factor(formula, piece, cells)
    levels = set(values[~missing_mask].tolist())
    if len(levels) != 2:
        return None
    column_cells, event_levels = cells[piece.columns[0]], find_event_levels(levels)
    is_declared = column_cells.is_ordered and not piece.function
    if stated_levels := _get_stated_levels(formula, piece, levels):
        event_level = stated_levels[-1]
    elif event_levels and len(event_levels) == 1 and (isinstance(event_levels[0], str) or not is_declared):
        (event_level,) = event_levels
    else:
        event_level = max(levels, key=column_cells.labels.index if is_declared else lambda x: (isinstance(x, str), x))
    return np.where(missing_mask, np.nan, values == event_level), event_level


def list_outcome_levels(formula: Formula, table: Table) -> tuple[list[Any], bool]:
    """Return the outcome's observed levels, and whether their order is stated or evident, and not just alphabetical."""
    piece = formula.outcomes[0]
    values, missing_mask = evaluate_factor(formula, piece, table.cells)
    row_by_level = dict(zip(values[~missing_mask].tolist(), np.flatnonzero(~missing_mask), strict=True))
    if stated_levels := _get_stated_levels(formula, piece, set(row_by_level)):
        return stated_levels, True
    column, cells = table.schema.columns[piece.columns[0]], table.cells[piece.columns[0]]
    if not column.has_labels or (piece.function and not piece.is_categorical):
        return sorted(row_by_level, key=lambda level: (isinstance(level, str), level)), values.dtype != object
    is_ordered = (ranks := rank_labels(column, cells)) is not None
    if ranks is None:
        labels = sort_labels(column, cells)
        ranks = np.array([labels.index(label) for label in column.labels])
        is_ordered = labels != sorted(labels, key=str) or cells.is_ordered or cells.to_numeric() is not None
    codes = column.encode(cells)
    return sorted(row_by_level, key=lambda level: ranks[int(codes[row_by_level[level]])]), is_ordered


def _get_stated_levels(formula: Formula, piece: FormulaFactor, observed_levels: set[Any]) -> list[Any]:
    """Return those of the levels in `C(y, levels=[...])` that are observed, or none if `piece` states none."""
    call: Any = ast.parse(piece.code, mode="eval").body
    if piece.function != "C" or not call.keywords:
        return []
    with report_evaluation_errors(formula, piece):
        levels = list(dict.fromkeys(ast.literal_eval(call.keywords[0].value)))
        if unlisted_levels := observed_levels.difference(levels):
            raise ValueError(f"its levels omit {listing(sorted(unlisted_levels, key=str))}")
    return [level for level in levels if level in observed_levels]


def format_level(level: Any) -> str:
    return f"{level:.12g}" if isinstance(level, float) else str(level)


def evaluate_entry_times(formula: Formula, cells: AllCells) -> Array:
    """Return the start times of `Surv(start, stop, event)`, or else minus infinity."""
    exit_times = evaluate_numeric(formula, formula.outcomes[0], cells)
    if formula.entry is None:
        return np.full(len(exit_times), -np.inf)
    entry_times = evaluate_numeric(formula, formula.entry, cells)
    if invalid_count := np.sum(entry_times >= exit_times):
        start_name, stop_name = (formula.restore_names(piece.code) for piece in (formula.entry, formula.outcomes[0]))
        raise InputError(
            f"The start time {start_name} must be less than the stop time {stop_name}, and is not in "
            f"{invalid_count:,} of {len(exit_times):,} rows."
        )
    return entry_times


def evaluate_survival_outcome(formula: Formula, cells: AllCells) -> tuple[Array, Array]:
    """Return the times and the event indicators of `Surv(time, event)`."""
    time, event = formula.outcomes
    time_name, event_name = formula.restore_names(time.code), formula.restore_names(event.code)
    statuses, missing_mask = evaluate_factor(formula, event, cells)
    levels = sorted(set(statuses[~missing_mask].tolist()), key=str)
    if not (event_levels := find_event_levels(levels)):
        raise InputError(
            f"Cannot tell which rows had the event: {event_name} holds {listing(levels)}. "
            f"Name the event level, as in Surv({time_name}, {event_name} == {(levels or [1])[-1]!r})."
        )
    times = evaluate_numeric(formula, time, cells)
    if formula.entry is None and (negative_count := np.sum(times < 0)):
        raise InputError(f"The survival time {time_name} is negative in {negative_count:,} of {len(times):,} rows.")
    return times, np.where(missing_mask, np.nan, np.any([statuses == level for level in event_levels], axis=0))

"""Compare each column of a batch with the fit: the error on hidden cells, the range, the levels and the gaps."""

from dataclasses import dataclass, field, replace

import numpy as np

from unmiss.arrays import Array
from unmiss.impute.drift.rates import Rate, compute_excess_p_value
from unmiss.impute.fitted import Fitted, Prediction
from unmiss.impute.held_out import ColumnEvaluation
from unmiss.table.column import Column
from unmiss.table.table import Table

_COVERAGE = 0.9
_ROUND_COUNT = 10  # Each observed cell is hidden in one of these, and predicted from the other cells.
# A stated rate of error is only so well calibrated: it may be off by this factor and offset, and rests on few cells.
_ERROR_RATE_FACTOR, _ERROR_RATE_OFFSET, _MAX_CALIBRATION_CELL_COUNT = 1.15, 0.02, 500
_MIN_MISSING_CHANGE = 0.03  # of the rows
_MIN_NOVEL_EXCESS = 0.01  # of the observed cells, which are out of range or of a new level
_ASSUMED_ROW_COUNT = 100  # of the fit, if its model file does not record that
_RELATIVE_TOLERANCE = 1e-6


@dataclass
class ColumnCheck:
    """`tests` has a description of each possible change, and its p-value."""

    error: float = np.nan
    surprise_rate: float = np.nan
    missing_rate: float = np.nan
    fit_missing_rate: float = np.nan
    out_of_range_count: int = 0
    new_level_count: int = 0
    tests: list[tuple[str, float]] = field(default_factory=list)


def check_columns(fitted: Fitted, table: Table, thread_count: int) -> list[ColumnCheck]:
    schema, true_values = fitted.schema, table.encode()
    key_indices = schema.panel_spec.column_indices if schema.panel_spec else []
    # Time moves on in any batch. A censored cell is known to be low, unlike a hidden one.
    ranged_indices = {
        j for j, c in enumerate(schema.columns) if c.is_encoded and c.kind != "date" and j not in key_indices
    }
    hidden_indices = sorted(
        ranged_indices & schema.feature_indices.keys() - {*schema.censored_indices} - schema.soft_limit_indices
    )
    hidden_indices = [index for index in hidden_indices if not schema.columns[index].skip_reason]
    prediction = _predict_hidden_cells(fitted, table, true_values, hidden_indices, thread_count)
    checks = [ColumnCheck() for _ in schema.columns]
    for index, (column, check) in enumerate(zip(schema.columns, checks, strict=True)):
        cells, row_count = table.cells[index], fitted.quality.row_count
        observed_count = max(row_count - fitted.quality.n_missing[index], 1) if row_count else _ASSUMED_ROW_COUNT
        missing = Rate(int(cells.missing_mask.sum()), table.frame.n_rows)
        _check_missing(check, missing, Rate(fitted.quality.n_missing[index], row_count))
        if index in ranged_indices:
            usable = column.mask_unusable(cells)
            _check_values(check, column, column.encode(usable)[~usable.missing_mask], observed_count)
        if index in hidden_indices and len(rows := np.flatnonzero(~np.isnan(true_values[:, index]))):
            cell_prediction = Prediction(*(matrix[rows, index] for matrix in prediction))
            _check_errors(check, column, true_values[rows, index], cell_prediction, observed_count)
    return checks


def _predict_hidden_cells(
    fitted: Fitted, table: Table, true_values: Array, column_indices: list[int], thread_count: int
) -> Prediction:
    rounds = np.full(true_values.shape, -1)
    offsets = np.random.default_rng(0).permutation(len(true_values))
    rounds[:, column_indices] = (offsets[:, None] + np.arange(len(column_indices))) % _ROUND_COUNT
    result = Prediction(*np.full((4, *true_values.shape), np.nan))
    for index in range(_ROUND_COUNT):
        hidden_mask = (rounds == index) & ~np.isnan(true_values)
        if hidden_mask.any():
            cells = [
                replace(own, missing_mask=own.missing_mask | mask)
                for own, mask in zip(table.cells, hidden_mask.T, strict=True)
            ]
            prediction = fitted.predict(replace(table, cells=cells), thread_count, _COVERAGE, hidden_mask.any(axis=1))
            for matrix, values in zip(result, prediction, strict=True):
                matrix[hidden_mask] = values[hidden_mask]
    return result


def _check_missing(check: ColumnCheck, batch: Rate, reference: Rate) -> None:
    check.missing_rate, check.fit_missing_rate = batch.fraction, reference.fraction
    p_value = min(
        compute_excess_p_value(batch, reference, _MIN_MISSING_CHANGE),
        compute_excess_p_value(batch.complement(), reference.complement(), _MIN_MISSING_CHANGE),
    )
    check.tests.append((f"{batch.fraction:.0%} missing, from {reference.fraction:.0%}", 2 * p_value))


def _check_values(check: ColumnCheck, column: Column, values: Array, fit_count: int) -> None:
    """`values` are the encoded observed cells, with NaN for a new level."""
    if column.has_labels:
        check.new_level_count = count = int(np.isnan(values).sum())
        # At most one fitted cell of each level would have been new, had it come last.
        reference, text = Rate(min(len(column.labels), fit_count), fit_count), "of a new level"
    else:
        margin = _RELATIVE_TOLERANCE * column.scale
        check.out_of_range_count = count = int(np.sum((values < column.low - margin) | (values > column.high + margin)))
        reference, text = Rate(min(1, fit_count), fit_count), "out of range"
    if not column.has_user_bounds:  # Then the observed range is not recorded.
        p_value = compute_excess_p_value(Rate(count, len(values)), reference, _MIN_NOVEL_EXCESS)
        check.tests.append((f"{count:,} of {len(values):,} values {text}", p_value))


def _check_errors(check: ColumnCheck, column: Column, truth: Array, prediction: Prediction, fit_count: int) -> None:
    """Test the rate of surprises, which unlike the error itself is not swayed by one outlier or by the row's gaps."""
    check.error = ColumnEvaluation(truth, prediction.values, 0, 0).compute_error(column, prediction.values)
    if column.has_labels:
        surprise_mask, expected_rate = prediction.values != truth, float(np.mean(1 - prediction.probability))
        text = "of hidden labels wrong"
    else:
        margin = _RELATIVE_TOLERANCE * column.scale
        surprise_mask, expected_rate = (
            (truth < prediction.lower - margin) | (truth > prediction.upper + margin),
            1 - _COVERAGE,
        )
        text = "of hidden values outside their intervals"
    check.surprise_rate, cell_count = float(surprise_mask.mean()), min(fit_count, _MAX_CALIBRATION_CELL_COUNT)
    allowed_rate = min(_ERROR_RATE_FACTOR * expected_rate + _ERROR_RATE_OFFSET, (1 + expected_rate) / 2)
    p_value = compute_excess_p_value(
        Rate(int(surprise_mask.sum()), len(truth)), Rate(allowed_rate * cell_count, cell_count)
    )
    check.tests.append((f"{check.surprise_rate:.0%} {text}, where {expected_rate:.0%} were expected", p_value))

"""Report the prediction interval or the label probability of each fill."""

from numbers import Real
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.errors import InputError
from unmiss.impute.fitted import Prediction
from unmiss.table.column import Column
from unmiss.table.table import Table
from unmiss.table.writeback import get_fillable_rows


def check_level(level: float) -> None:
    """Raise `InputError` unless the coverage `level` lies strictly between 0 and 1."""
    if not isinstance(level, Real) or not 0 < level < 1:
        raise InputError(f"The level must be between 0 and 1, such as 0.9 for 90%, not {level!r}.")


def build_uncertainty_table(table: Table, prediction: Prediction, first_row: int = 0) -> Any:
    """Return a table with one row per filled cell, in row order. Rows are numbered from `first_row`.

    A numeric cell has a `value`, `lower` and `upper`, and a categorical cell a `label` and its `probability`. Dates
    are in days since 1970 and times in seconds, and for both `label` holds the formatted fill.
    """
    names = np.fromiter(table.names, object, len(table.names))
    blocks = []
    for column_index, rows in enumerate(get_fillable_rows(table, prediction.values)):
        column_prediction = Prediction(*(matrix[rows, column_index] for matrix in prediction))
        block = {"row": rows + first_row, "column": names[np.full(len(rows), column_index)]}
        blocks.append(block | _describe_fills(table.schema.columns[column_index], column_prediction))
    columns = {key: np.concatenate([block[key] for block in blocks]) for key in blocks[0]}
    order = np.argsort(columns["row"], kind="stable")
    return table.frame.build_table({key: values[order] for key, values in columns.items()})


def _describe_fills(column: Column, prediction: Prediction) -> dict[str, Array]:
    """Return the report's fields for the filled cells of `column`. Those that do not apply are NaN or None."""
    nans = np.full(len(prediction.values), np.nan)
    labels = np.full(len(prediction.values), None, object)
    fields = {"value": nans, "lower": nans, "upper": nans, "label": labels, "probability": nans}
    if column.has_labels:
        label_by_code = np.array([str(label) for label in column.labels], object)
        fields["label"] = label_by_code[prediction.values.astype(np.intp)]
        fields["probability"] = prediction.probability
        return fields
    if column.kind in ("date", "time"):
        instants = column.decode_numeric(prediction.values).tolist()
        labels[:] = [str(instant).removesuffix(" 00:00:00") for instant in instants]
    offset = column.origin / column.resolution
    fields["value"] = (prediction.values + offset) * column.unit
    fields["lower"] = (prediction.lower + offset) * column.unit
    fields["upper"] = (prediction.upper + offset) * column.unit
    return fields

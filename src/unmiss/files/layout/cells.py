"""Compare a row of bare cells with the rows below it."""

import re
from collections.abc import Sequence

from unmiss.files.parsing.datetimes import formats_of
from unmiss.table.na_values import NA_VALUES

JUDGED_COLUMN_COUNT = 60
_NUMBER = re.compile(r"[-+(\u2212]?[$€£¥]? ?[-+]?[.,]?\d[\d.,' \xa0\u202f]*(?:[eE][-+]?\d+)?[-)]?(?: ?[%€$£])?|-?inf")

type Row = list[str]


def is_value(cell: str) -> bool:
    """Return whether `cell` is a number or a date."""
    return bool(_NUMBER.fullmatch(cell) or formats_of(cell))


def pair_with_columns(row: Row, below: Sequence[Row]) -> list[tuple[str, list[str]]]:
    """Return each cell of `row` with the observed cells under it. Of a wide row, only the two ends are used."""
    half = JUDGED_COLUMN_COUNT // 2
    indices = range(len(row)) if len(row) <= JUDGED_COLUMN_COUNT else [*range(half), *range(len(row) - half, len(row))]
    return [(row[j], [other[j] for other in below if j < len(other) and other[j] not in NA_VALUES]) for j in indices]

"""Stacked draws as SPSS and Stata's `mi` want them."""

from typing import Any

import polars as pl

from unmiss.errors import InputError
from unmiss.files.stacking import COUNTERS

SPSS_COUNTER = "Imputation_"


def for_spss(columns: dict[str, pl.Series]) -> dict[str, pl.Series]:
    if SPSS_COUNTER.lower() in map(str.lower, columns):
        raise InputError(f"The table already has {SPSS_COUNTER!r}, which SPSS needs for draws. Rename or drop it.")
    return {SPSS_COUNTER: columns[COUNTERS[0]], **columns}


def for_stata(
    columns: dict[str, pl.Series], settings: dict[str, Any]
) -> tuple[dict[str, pl.Series], dict[str, Any], list[str]]:
    """Also the drawn columns. `mi` imputes only numbers, and only where the original has a plain `.`, not .a to .z."""
    height, drawn = int((columns[COUNTERS[0]] == 0).sum()), []
    columns, labels = dict(columns), dict(settings.get("variable_value_labels", {}))
    for name, values in list(columns.items())[len(COUNTERS) :]:
        if values.dtype == pl.Object:
            cells = values.to_list()
            rows = {row % height for row in range(height, len(cells)) if cells[row] != cells[row % height]}
            columns[name] = pl.Series(
                [None if row in rows else cell for row, cell in enumerate(cells)], dtype=pl.Object
            )
            drawn += [name] * bool(rows)
            continue
        values = values.alias("")
        first = values.gather(pl.int_range(len(values), eager=True) % height)
        if not (changed := values.ne_missing(first)).any():
            continue
        drawn.append(name)
        gaps = (changed.arg_true() % height).unique().sort()
        values = values.gather(pl.int_range(len(values), eager=True).scatter(gaps, None))
        if isinstance(values.dtype, pl.String | pl.Categorical | pl.Enum):
            texts = values.cast(pl.String).replace("", None)
            levels = (
                values.dtype.categories if isinstance(values.dtype, pl.Enum) else texts.drop_nulls().unique().sort()
            )
            values = texts.cast(pl.Enum(levels)).to_physical().cast(pl.Int32) + 1
            labels[name] = dict(enumerate(levels, 1))
        columns[name] = values
    return columns, settings | {"variable_value_labels": labels}, drawn

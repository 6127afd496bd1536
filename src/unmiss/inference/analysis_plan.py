"""The options that fix the imputation model in advance: `predictors`, `by`, `detect` and the sample design."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from unmiss.arrays import Array
from unmiss.errors import InputError
from unmiss.inference.survey_design import DesignColumns
from unmiss.parameters import Columns, Predictors
from unmiss.table.column import SkipReason
from unmiss.table.kinds import PRIVATE_KINDS
from unmiss.table.settings import ColumnSettings, StatedSettings
from unmiss.table.table import Table

_MIN_ARM_ROW_COUNT = 10


@dataclass(frozen=True)
class AnalysisPlan(DesignColumns):
    """`multiply_impute` documents the fields."""

    predictors: Predictors = None
    by: Columns = None
    detect: bool = True

    def __post_init__(self) -> None:
        if self.predictors is not None and not isinstance(self.predictors, Mapping):
            raise InputError(
                'predictors must map a column to its predictors, as in {"y": ["arm", "age"]}, '
                f"not be {self.predictors!r}."
            )
        if not isinstance(self.detect, bool | np.bool_):
            raise InputError(f"detect must be True or False, not {self.detect!r}.")

    def restrict_settings(self, settings: ColumnSettings) -> ColumnSettings:
        return settings if self.detect else StatedSettings.from_settings(settings)

    def resolve_predictors(self, table: Table) -> dict[int, list[int]]:
        """Return the predictors' column indices, by the index of each named column that has cells to draw."""
        schema, predictors = table.schema, {}
        for name, predictor_names in (self.predictors or {}).items():
            (index,) = _get_modelled_indices(table, [name], "predictors")
            indices = _get_modelled_indices(table, predictor_names, "predictors")
            if index in indices:
                raise InputError(f"predictors lists {name!r} as a predictor of itself.")
            if limited_indices := schema.soft_limit_indices & {index, *indices}:
                raise InputError(
                    f"predictors names {table.names[min(limited_indices)]!r}, which has a detection limit and a model "
                    "of its own. To treat it as an ordinary column, pass censored=False (--no-censored)."
                )
            if table.cells[index].missing_mask.any() or index in schema.censored_indices:
                predictors[index] = indices
        return predictors

    def resolve_by(self, table: Table) -> list[int]:
        indices = _get_modelled_indices(table, self.by, "by")
        for index in indices:
            column = table.schema.columns[index]
            if column.skip_reason is SkipReason.GROUP:
                raise InputError(f"{column.name!r} is the group, so it cannot also be in by.")
            if missing_count := np.count_nonzero(column.mask_unusable(table.cells[index]).missing_mask):
                raise InputError(
                    f"by needs an arm for every row, but {column.name!r} is missing in {missing_count:,} of "
                    f"{table.frame.n_rows:,} rows. Fill or remove those rows."
                )
        return indices


def split_arms(table: Table, by_indices: list[int]) -> Iterator[tuple[str, Array]]:
    """Yield the name and the row mask of each combination of the `by` columns' values, in sorted order."""
    if not by_indices:
        yield "", np.ones(table.frame.n_rows, bool)
        return
    cells = [table.cells[index].to_labels() for index in by_indices]
    combinations, arm_indices = np.unique([column.values for column in cells], axis=1, return_inverse=True)
    names = [
        " and ".join(
            f"{table.names[index]} = {column.labels[code]}"
            for index, column, code in zip(by_indices, cells, codes, strict=True)
        )
        for codes in combinations.T
    ]
    for arm_index in sorted(range(len(names)), key=names.__getitem__):
        row_mask = arm_indices.ravel() == arm_index
        if (row_count := np.count_nonzero(row_mask)) < _MIN_ARM_ROW_COUNT:
            raise InputError(
                f"The arm with {names[arm_index]} is too small to model: it has {row_count} of the "
                f"{_MIN_ARM_ROW_COUNT} rows that by needs. Merge it with another arm, or remove its rows."
            )
        yield names[arm_index], row_mask


def _get_modelled_indices(table: Table, names: Columns, parameter: str) -> list[int]:
    try:
        indices = list(dict.fromkeys(table.frame.get_indices(names)))
    except InputError as error:
        raise InputError(f"In {parameter}: {error}") from None
    for column in (table.schema.columns[index] for index in indices):
        if column.skip_reason is SkipReason.EXCLUDED:
            raise InputError(f"{parameter} names {column.name!r}, which is excluded.")
        if column.kind in PRIVATE_KINDS and column.skip_reason is not SkipReason.GROUP:
            raise InputError(
                f"{parameter} names {column.name!r}, which is not modelled ({column.skip_reason}). "
                "Name it as numeric or categorical."
            )
    return indices

"""Marginal means and their contrasts: predictions averaged over the rows in each draw, and then pooled."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from math import prod
from numbers import Real
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from unmiss.arrays import Array
from unmiss.checks import option
from unmiss.errors import InputError
from unmiss.inference.families import FAMILIES
from unmiss.inference.fits import Regressor, evaluate_offset
from unmiss.inference.levels import Level, find_control_level, find_level, list_levels, select_cells
from unmiss.inference.outcomes import WEIGHT_KEY, FormulaCells, format_level, get_complete_mask
from unmiss.inference.pooling import pool_on_scale
from unmiss.inference.regression.fit import Fit
from unmiss.parameters import Columns
from unmiss.table.cells import Cells, extract_number
from unmiss.table.panel_spec import encode_groups
from unmiss.table.table import Table

MAX_LEVEL_COUNT = 32  # of a numeric column that `at` does not name
_MAX_CELL_COUNT = 1_000
_SCALES = ("difference", "ratio", "link")

type Cell = Sequence[Level]  # one level of each column of a grid
type Settings = Mapping[Any, Any] | None


@dataclass(frozen=True)
class Estimates:
    """A table of pooled estimates. Row `i` is of `cells[i]`, and `columns` are as in `pool`, after the levels."""

    cells: list[Cell]
    columns: dict[str, Any]


@dataclass(frozen=True)
class MeansQuery:
    """The means and the contrasts for a report. `Analysis.estimate_contrasts` documents the fields."""

    column: Hashable | None
    by: Columns = None
    reference: Any = None
    scale: str | None = None
    at: Settings = None


@dataclass(frozen=True)
class MarginalEstimator:
    """`Analysis.estimate_means` and `Analysis.estimate_contrasts` document the methods' parameters."""

    regressor: Regressor
    table: Table
    draws: Sequence[FormulaCells]
    fits: Sequence[Fit]
    level: float
    _populations: dict[tuple[int, ...], tuple[FormulaCells, Array]] = field(default_factory=dict, init=False)

    def run_query(self, query: MeansQuery) -> tuple[Estimates | None, Estimates | None]:
        """Return the means if the model has any, and the contrasts if the query has a column to compare."""
        means = contrasts = None
        if self.regressor.family != "cox":
            means = self.estimate_means(query.column, query.by, query.at, False)
        if query.column is not None:
            contrasts = self.estimate_contrasts(query.column, query.by, query.reference, query.at, False, query.scale)
        return means, contrasts

    def estimate_means(self, column: Columns, by: Columns, at: Settings, at_means: bool) -> Estimates:
        if self.regressor.family == "cox":
            raise InputError("A Cox model has no means. estimate_contrasts gives its log hazard ratios.")
        column_levels, by_levels = self._list_axes(column, by, at)
        cells: list[Cell] = [
            (*levels, *by_cell) for by_cell in product(*by_levels) for levels in product(*column_levels)
        ]
        values, gradients = zip(*(self._predict_cell(cell, False, at_means) for cell in cells), strict=True)
        terms = [self._format_cell(cell) or "mean" for cell in cells]
        estimates = self._pool_cells(cells, terms, values, gradients, FAMILIES[self.regressor.family].link)
        if FAMILIES[self.regressor.family].link != "identity":  # A proportion of one half, or a rate of 1, is no null.
            estimates.columns["p_value"] = np.full(len(estimates.cells), np.nan)
        return estimates

    def estimate_contrasts(
        self, column: Hashable, by: Columns, reference: Any, at: Settings, at_means: bool, scale: str | None
    ) -> Estimates:
        family = self.regressor.family
        scale = option("scale", scale or ("link" if family == "cox" else "difference"), _SCALES)
        if family == "cox" and scale != "link":
            raise InputError('A Cox model has no means, so its contrasts need scale="link": log hazard ratios.')
        column_levels, by_levels = self._list_axes(column, by, at)
        if len(column_levels) != 1 or len(column_levels[0]) < 2:
            raise InputError("A contrast needs one column with at least two levels. Name any other column in by.")
        (levels,) = column_levels
        base = self.select_reference(levels, reference)
        cells: list[Cell] = []
        terms, values, gradients = [], [], []
        for by_cell in product(*by_levels):
            predictions = {level: self._predict_cell((level, *by_cell), scale == "link", at_means) for level in levels}
            if scale == "ratio":
                predictions = {level: _take_logarithm(*prediction) for level, prediction in predictions.items()}
            for level in (level for level in levels if level is not base):
                cells.append((level, *by_cell))
                comparison = f"{level} {'/' if scale == 'ratio' else '-'} {base}"
                terms.append(", ".join(filter(None, [comparison, self._format_cell(by_cell)])))
                values.append(predictions[level][0] - predictions[base][0])
                gradients.append(predictions[level][1] - predictions[base][1])
        if scale == "ratio":
            values = list(np.exp(values))
            gradients = [gradient * value[:, :, None] for value, gradient in zip(values, gradients, strict=True)]
        return self._pool_cells(cells, terms, values, gradients, "log" if scale == "ratio" else "identity")

    def list_levels(self, column_index: int) -> list[Level]:
        measures = self.regressor.measures
        if measures and measures.visits[0].column_index == column_index:
            return measures.visits
        return list_levels(self.table, column_index)

    def select_reference(self, levels: list[Level], reference: Any = None) -> Level:
        """Return the stated level, or else the analysis' reference arm, a control group, or the first level."""
        arm = self.regressor.measures and self.regressor.measures.reference
        if reference is None and arm and arm.column_index == levels[0].column_index:
            reference = next((level.label for level in levels if level.label == arm.label), None)
        if reference is None:
            return find_control_level(levels) or levels[0]
        return find_level(levels, reference, "reference level")

    def _list_axes(self, column: Columns, by: Columns, at: Settings) -> tuple[list[list[Level]], list[list[Level]]]:
        """Return the levels of each of `column`, and those of each column in `by` or else in `at`."""
        if at is not None and not isinstance(at, Mapping):
            raise InputError(f'at must map columns to values, as in {{"age": [40, 60]}}, not be {at!r}.')
        frame = self.table.frame
        settings = {frame.get_index(name): values for name, values in (at or {}).items()}
        column_indices, by_indices = frame.get_indices(column), frame.get_indices(by)
        if len({*column_indices, *by_indices}) < len(column_indices) + len(by_indices):
            raise InputError("A column is named twice among the compared column and by.")
        by_indices += [index for index in settings if index not in (*column_indices, *by_indices)]
        axes = [self._list_axis(index, settings.get(index)) for index in (*column_indices, *by_indices)]
        if (cell_count := prod(map(len, axes))) > _MAX_CELL_COUNT:
            raise InputError(f"These columns have {cell_count:,} combinations, and the limit is {_MAX_CELL_COUNT:,}.")
        return axes[: len(column_indices)], axes[len(column_indices) :]

    def _list_axis(self, index: int, values: Any) -> list[Level]:
        formula, name = self.regressor.formula, self.table.names[index]
        if index not in formula.term_indices:
            raise InputError(f"Means can depend only on the formula's predictors, and {name!r} is not one of them.")
        if index in formula.private_columns:
            raise InputError(f"{name!r} identifies rows or groups. To report its levels, name it in categorical.")
        is_numeric = self.table.schema.columns[index].kind in ("number", "whole")
        if values is None:
            if is_numeric and len(np.unique(self.table.cells[index].observed_values)) > MAX_LEVEL_COUNT:
                raise InputError(f"{name!r} has too many values to list. Name some in at, as in {{{name!r}: [1, 2]}}.")
            return self.list_levels(index)
        values = list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]
        if not values:
            raise InputError(f"at has no value for {name!r}.")
        if not is_numeric:
            return [find_level(self.list_levels(index), value, f"level of {name}") for value in values]
        if invalid := [value for value in values if extract_number(format_level(value)) is None]:
            raise InputError(f"at must have numbers for {name!r}, not {invalid[0]!r}.")
        numbers = [value if isinstance(value, Real) else float(value) for value in values]
        return [Level(index, number, Cells.from_array(np.array([number], float))) for number in numbers]

    def _format_cell(self, cell: Cell) -> str:
        return ", ".join(f"{self.table.names[level.column_index]} = {level}" for level in cell)

    def _predict_cell(self, cell: Cell, is_link: bool, at_means: bool) -> tuple[Array, Array]:
        """Return the (draws, outcomes) mean predictions with every row set to `cell`, and their gradients."""
        regressor, predictions = self.regressor, []
        for draw_index, fit in enumerate(self.fits):
            if not draw_index or not regressor.design.is_fixed or regressor.formula.offset:
                columns, weights = self._get_population(draw_index, [level.column_index for level in cell])
                columns = columns | {level.column_index: level.build_column(len(weights)) for level in cell}
                design = regressor.design.build_matrix(columns)[:, regressor.first_index :]
                if not np.isfinite(design).all():
                    raise InputError(f"A term of the formula is not finite where {self._format_cell(cell)}.")
                # A rate is per unit of exposure.
                offset = evaluate_offset(regressor.formula, columns) * (FAMILIES[regressor.family].link != "log")
                if at_means or is_link:
                    design, offset, weights = (weights @ design)[None], np.array([weights @ offset]), np.ones(1)
            predictions.append(_average_predictions(regressor, fit.estimates, design, offset, weights, is_link))
        values, gradients = zip(*predictions, strict=True)
        return np.array(values), np.array(gradients)

    def _get_population(self, draw_index: int, fixed_indices: list[int]) -> tuple[FormulaCells, Array]:
        """Return the distinct rows of a draw apart from the columns at `fixed_indices`, and weights that sum to 1."""
        if (key := (draw_index, *fixed_indices)) not in self._populations:
            regressor, draw = self.regressor, self.draws[draw_index]
            rows = np.flatnonzero(get_complete_mask(draw))
            weights = regressor.sample.weights[rows] if regressor.sample else np.ones(len(rows))
            if regressor.measures:  # Each subject counts once, however many rows it has.
                subject_codes = regressor.measures.layout.subject_codes[rows]
                weights = weights / np.bincount(subject_codes)[subject_codes]
            offset_indices = regressor.formula.offset.columns if regressor.formula.offset else []
            columns = {i: select_cells(draw[i], rows) for i in (*regressor.formula.term_indices, *offset_indices)}
            keys = encode_groups([columns[index] for index in columns if index not in fixed_indices], len(rows))
            _, first_rows, codes, _ = np.unique_all(keys)
            weights = np.bincount(codes, weights / weights.sum())
            population = {index: select_cells(cells, first_rows) for index, cells in columns.items()}
            self._populations[key] = population | {WEIGHT_KEY: Cells.from_array(weights)}, weights
        return self._populations[key]

    def _pool_cells(
        self, cells: list[Cell], terms: list[str], values: Sequence[Array], gradients: Sequence[Array], link: str
    ) -> Estimates:
        """Pool the (draws, outcomes) `values` of each cell, with variances by the delta method."""
        outcome_count, all_gradients = values[0].shape[1], np.concatenate(gradients, axis=1)
        variances = np.vecdot(all_gradients @ np.array([fit.covariance for fit in self.fits]), all_gradients)
        pooled = pool_on_scale(
            np.hstack(values), variances, self.fits[0].compute_df(all_gradients[0]), self.level, link
        )
        row_cells = [cell for cell in cells for _ in range(outcome_count)]
        columns: dict[str, Any] = {"term": [term for term in terms for _ in range(outcome_count)]}
        labels = {
            self.table.names[axis[0].column_index]: [x.label for x in axis] for axis in zip(*row_cells, strict=True)
        }
        if self.regressor.family == "multinomial" or outcome_count > 1:
            name = self.table.names[self.regressor.formula.outcome_indices[0]]
            labels[name] = list(map(format_level, self.regressor.outcome_levels[-outcome_count:])) * len(cells)
            columns["term"] = [f"{term}, {name} = {x}" for term, x in zip(columns["term"], labels[name], strict=True)]
        for name, column_labels in labels.items():
            columns[f"{name}_level" if name in ("term", *pooled) else str(name)] = column_labels
        return Estimates(row_cells, columns | pooled)


def _take_logarithm(values: Array, gradients: Array) -> tuple[Array, Array]:
    if not (values > 0).all():
        raise InputError('scale="ratio" needs positive means, and some are 0 or negative.')
    return np.log(values), gradients / values[:, :, None]


def _average_predictions(
    regressor: Regressor, estimates: Array, design: Array, offset: Array, weights: Array, is_link: bool
) -> tuple[Array, Array]:
    """Return the weighted mean prediction of each outcome, and its gradient by `estimates`."""
    family, link, column_count = regressor.family, FAMILIES[regressor.family].link, design.shape[1]
    if is_link or link == "identity":
        block_count = len(estimates) // column_count if family == "multinomial" else 1
        gradients = np.kron(np.eye(block_count), weights @ design)
        gradients = np.pad(gradients, ((0, 0), (0, len(estimates) - gradients.shape[1])))
        return gradients @ estimates + weights @ offset, gradients
    if family == "multinomial":
        probabilities = softmax(np.pad(design @ estimates.reshape(-1, column_count).T, ((0, 0), (1, 0))), axis=1)
        slopes = probabilities[:, :, None] * (np.eye(probabilities.shape[1]) - probabilities[:, None, :])[:, :, 1:]
        gradients = np.tensordot(slopes, weights[:, None] * design, (0, 0))
        return weights @ probabilities, gradients.reshape(len(gradients), -1)
    predictors = design @ estimates[:column_count] + offset
    if family == "ordinal":
        cumulative = expit(estimates[column_count:, None] - predictors)
        densities = weights * cumulative * (1 - cumulative)
        gradients = np.hstack([-densities @ design, np.diag(densities.sum(axis=1))])
        return np.diff(cumulative @ weights, prepend=0, append=1), np.diff(gradients, axis=0, prepend=0, append=0)
    means = expit(predictors) if link == "logit" else np.exp(predictors)
    slopes = means * (1 - means) if link == "logit" else means
    return np.array([weights @ means]), ((weights * slopes) @ design)[None]

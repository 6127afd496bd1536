"""Build a formula's design matrices with formulaic, with the column names and order that patsy would give.

formulaic receives evaluated factors, never code. Its evaluator exposes all of its transforms, mis-escapes quotes in the
arguments of a stateful call, and gives no state to the first of two identical calls, as in I(center(x) * center(x)).
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, count
from typing import Any

import numpy as np
import pandas as pd
from formulaic import FactorValues, ModelSpec, SimpleFormula
from formulaic.parser.types import Factor, Term
from formulaic.transforms import TRANSFORMS
from formulaic.transforms.contrasts import SASContrasts, SumContrasts

from unmiss.arrays import Array
from unmiss.inference.formula import Formula, FormulaFactor, FormulaTerm
from unmiss.inference.formula_limits import check_coefficient_count, evaluate_expression
from unmiss.inference.outcomes import FormulaCells, get_complete_mask, get_values, report_evaluation_errors
from unmiss.inference.regression.fit import FitError
from unmiss.inference.splines import build_formulaic_spline, build_natural_spline
from unmiss.structure.value_labels import sort_labels
from unmiss.table.cells import to_key
from unmiss.table.table import Table


@dataclass
class _Contrast:
    prefix: str  # "T" for treatment coding, "S" for sum coding
    omitted_level: Any = None  # a level, or else its index


@dataclass
class _CategoricalFactor:
    """The result of `C(data, contrast, levels)`."""

    data: Any
    contrast: Any = None
    levels: Any = None

    def __post_init__(self) -> None:
        if isinstance(inner := self.data, _CategoricalFactor):
            self.data, self.contrast = inner.data, self.contrast or inner.contrast
            self.levels = self.levels or inner.levels

    def get_levels(self, unique_values: Any) -> list[Any]:
        if self.levels is not None:
            return list(self.levels)
        if isinstance(unique_values, pd.Categorical):
            return unique_values.categories.tolist()
        return (
            [False, True]
            if unique_values.dtype == bool
            else sorted(unique_values.tolist(), key=lambda level: (isinstance(level, str), level))
        )


def _standardize(x: Array, center: bool = True, rescale: bool = True, ddof: int = 0, *, _state: dict) -> Array:
    """Divide by the standard deviation even without `center`, where formulaic would use the root mean square."""
    standardized = TRANSFORMS["scale"](x, scale=bool(rescale), ddof=ddof, _state=_state)
    return standardized if center else np.asarray(x) / (_state["scale"] if rescale else 1)


def _spans_intercept(values: Array) -> bool:
    """Return whether the columns of a basis sum to 1, as those of `cr` do."""
    return values.ndim == 2 and np.allclose(values.sum(axis=1), 1)


_CATEGORICAL_FUNCTIONS = {
    "C": _CategoricalFactor,
    "Treatment": lambda reference=None: _Contrast("T", reference),
    "Sum": lambda omit=None: _Contrast("S", omit),
}
_STATEFUL_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "center": lambda x, *, _state: _standardize(x, rescale=False, _state=_state),
    "scale": _standardize,
    "standardize": _standardize,
    "bs": partial(build_formulaic_spline, "bs"),
    "cr": partial(build_formulaic_spline, "cr"),
    "ns": build_natural_spline,
}


class FormulaDesign:
    """One model spec for all `draws`, whose pooled complete rows determine the levels, means, scales and knots.

    `names` has one entry per design column, and `term_indices` maps each term to its design columns. If the design
    `is_fixed`, its columns have no missing cell, and so are the same in each draw.
    """

    def __init__(self, formula: Formula, table: Table, draws: Sequence[FormulaCells], intercept: bool) -> None:
        self._formula, self._table = formula, table
        self.is_fixed = not any(table.cells[index].missing_mask.any() for index in formula.term_indices)
        self._last_matrix: tuple[Array, Array] | None = None
        self._states: dict[tuple[FormulaFactor, int], dict] = defaultdict(dict)  # by factor and index of the call
        self._levels: dict[FormulaFactor, list[Any]] = {}
        self._labels = list(formula.names)  # Levels get placeholders too: formulaic drops one that starts with "__".
        self._pieces = list(dict.fromkeys(chain(*formula.terms)))
        factors = {piece.code: self._evaluate_factor(piece, draws, max_rows=0) for piece in self._pieces}
        column_counts = {piece: _count_columns(factors[piece.code]) for piece in self._pieces}
        column_counts |= {piece: max(len(levels) - 1, 1) for piece, levels in self._levels.items()}
        check_coefficient_count(formula.terms, column_counts)

        # Terms with the same numeric factors are adjacent, and those without any come first.
        clusters: dict[frozenset[FormulaFactor], list[FormulaTerm]] = {frozenset(): []}
        for term in formula.terms:
            clusters.setdefault(frozenset(term).difference(self._levels), []).append(term)
        terms = {term: Term(Factor(piece.code) for piece in term) for term in chain(*clusters.values())}
        constant = [Term([Factor("1", eval_method="literal")])] if intercept else []
        spec = ModelSpec(
            SimpleFormula([*constant, *terms.values()], _ordering="none"), na_action="ignore", output="numpy"
        )
        self._spec = spec.get_model_matrix(pd.DataFrame(), context=factors).model_spec
        self.names = list(map(Formula("", self._labels).restore_names, self._spec.column_names))
        self.term_indices = {term: np.array(self._spec.term_indices[key], int) for term, key in terms.items()}

    def build_matrix(self, draw: FormulaCells) -> Array:
        """Return the design matrix of the complete rows of `draw`."""
        factors = {piece.code: self._evaluate_factor(piece, [draw]) for piece in self._pieces}
        rows = pd.DataFrame(index=range(get_complete_mask(draw).sum()))
        with np.errstate(all="ignore"):
            return np.asarray(self._spec.get_model_matrix(rows, context=factors), float)

    def build_finite_matrix(self, draw: FormulaCells) -> Array:
        """Return `build_matrix(draw)`, or raise FitError. The result for unchanged predictors is reused."""
        row_mask = get_complete_mask(draw)
        if not (self.is_fixed and self._last_matrix and np.array_equal(self._last_matrix[0], row_mask)):
            self._last_matrix = row_mask, self.build_matrix(draw)
        matrix = self._last_matrix[1]
        if not (finite_mask := np.isfinite(matrix).all(axis=0)).all():
            raise FitError(f"{self.names[finite_mask.argmin()]!r} is not a finite number in every row")
        return matrix

    def _read_column(self, piece: FormulaFactor, index: int, draws: Sequence[FormulaCells]) -> Any:
        """Return column `index` in the complete rows of all `draws`, as a Categorical if `piece` reads its labels."""
        column = self._table.schema.columns[index]
        if not (column.has_labels and piece.form == "plain"):
            return np.concatenate([get_values(draw[index])[get_complete_mask(draw)] for draw in draws])
        levels, codes = sort_labels(column, self._table.cells[index]), []
        for draw in draws:
            cells = draw[index].to_labels()
            codes.append(_get_level_codes(map(to_key, cells.labels), levels)[cells.values[get_complete_mask(draw)]])
        return pd.Categorical.from_codes(np.concatenate(codes), levels)

    def _evaluate_factor(self, piece: FormulaFactor, draws: Sequence[FormulaCells], max_rows: int | None = None) -> Any:
        """Return the first `max_rows` values of `piece`. The first call for a `piece` sets its states and levels."""
        call_indices = count()
        if not any(self._table.cells[index].missing_mask.any() for index in piece.columns):
            draws = draws[:1]  # Identical copies would change the quantiles that place the knots.

        def call_with_state(function: Callable[..., Array], /, *args: Any, **options: Any) -> Array:
            return function(*args, **options, _state=self._states[piece, next(call_indices)])

        functions = {name: partial(call_with_state, function) for name, function in _STATEFUL_FUNCTIONS.items()}
        columns = {f"_{index}_": self._read_column(piece, index, draws) for index in piece.columns}
        with report_evaluation_errors(self._formula, piece):
            values = evaluate_expression(piece.code, columns | functions | _CATEGORICAL_FUNCTIONS)
            factor = _CategoricalFactor(values)
            if np.shape(factor.data)[:1] != (len(columns[f"_{piece.columns[0]}_"]),):
                raise ValueError("it must have one value per row")
            if isinstance(values, np.ndarray) and np.issubdtype(values.dtype, np.number):
                if _spans_intercept(values):  # Like a categorical factor, it loses a column beside an intercept.
                    basis = {str(index): column for index, column in enumerate(values[:max_rows].T)}
                    return FactorValues(basis, kind="numerical", spans_intercept=True, drop_field="0")
                return values[:max_rows].copy()
            value_indices, unique_values = pd.factorize(factor.data, use_na_sentinel=False)
            levels = self._levels.setdefault(piece, factor.get_levels(unique_values))
            codes = _get_level_codes(unique_values.tolist(), levels)
            if (codes < 0).any() or pd.isna(unique_values).any():
                raise ValueError("it has a value that is not among its levels")
        encoder = partial(self._encode_levels, piece, factor.contrast)
        return FactorValues(codes[value_indices[:max_rows]], kind="categorical", spans_intercept=True, encoder=encoder)

    def _encode_levels(
        self, piece: FormulaFactor, contrast: Any, codes: Array, reduced_rank: bool, encoder_state: dict, **_: Any
    ) -> Any:
        """Return the design columns for the level `codes` of `piece`. formulaic keeps `encoder_state` in the spec."""
        if reduced_rank not in encoder_state:
            levels = self._levels[piece]
            labels = [f"_{len(self._labels) + index}_" for index in range(len(levels))]
            is_private = self._formula.private_columns.intersection(piece.columns) and set(levels) - {False, True}
            self._labels += [f"#{number}" for number in range(1, len(levels) + 1)] if is_private else levels
            with report_evaluation_errors(self._formula, piece):
                encoder_state[reduced_rank] = _build_coding(contrast, levels, labels, reduced_rank)
        return FactorValues({name: weights[np.asarray(codes)] for name, weights in encoder_state[reduced_rank].items()})


def _count_columns(factor: Any) -> int:
    return len(factor) - 1 if isinstance(factor, dict) else int(np.prod(factor.shape[1:]))


def _get_level_codes(values: Iterable[Any], levels: Sequence[Any]) -> Array:
    """Return the index of each value in `levels`, or -1."""
    codes = {level: code for code, level in enumerate(levels)}
    return np.array([codes.get(value, -1) for value in values], int)


def _build_coding(contrast: Any, levels: list[Any], labels: list[str], reduced_rank: bool) -> dict[str, Array]:
    """Return the weight of each level, by design column suffix. `labels` represent `levels` in the suffixes."""
    contrast = contrast() if callable(contrast) else _Contrast("T") if contrast is None else contrast
    if not isinstance(contrast, _Contrast):
        if np.ndim(contrast) != 2 or len(contrast) != len(levels):
            raise ValueError("contrast must be Treatment, Sum, or a matrix with one row per level")
        return {f"custom{index}": weights for index, weights in enumerate(np.array(contrast, float).T)}
    if contrast.prefix == "T" and not reduced_rank:
        return dict(zip(labels, np.eye(len(levels)), strict=True))
    if (omitted := contrast.omitted_level) is None:
        omitted = 0 if contrast.prefix == "T" else -1
    elif omitted in levels:
        omitted = levels.index(omitted)
    elif not (isinstance(omitted, int) and -len(levels) <= omitted < len(levels)):
        raise ValueError(f"{omitted!r} is neither a level nor the index of one")
    # Both of these codings omit their last level.
    coding = SASContrasts() if contrast.prefix == "T" else SumContrasts()
    matrix = coding.get_coding_matrix(sorted(labels, key=labels[omitted].__eq__)).loc[labels]
    columns = {f"{contrast.prefix}.{label}": weights.to_numpy() for label, weights in matrix.items()}
    return columns if reduced_rank else {"mean": np.ones(len(levels)), **columns}

"""The families of analysis models: which one suits a formula, and whether a table suits it."""

import ast
from collections.abc import Iterable
from typing import Literal, NamedTuple

import numpy as np

from unmiss.errors import InputError, listing
from unmiss.inference.formula import Formula
from unmiss.inference.formula_limits import check_coefficient_count, count_spline_columns, multiplies_names
from unmiss.inference.outcomes import (
    encode_binary_outcome,
    evaluate_entry_times,
    evaluate_numeric,
    evaluate_survival_outcome,
    format_level,
    list_outcome_levels,
)
from unmiss.structure.value_labels import rank_labels
from unmiss.table.table import Table

Link = Literal["identity", "logit", "log"]


class Family(NamedTuple):
    """`link` is the scale on which means are pooled. `ratio_name` is what an exponentiated coefficient is."""

    title: str
    method: str = ""
    link: Link = "identity"
    ratio_name: str | None = None


_STATSMODELS = " with statsmodels"
FAMILIES = {
    "linear": Family("linear regression", _STATSMODELS),
    "logistic": Family("logistic regression", _STATSMODELS, "logit", "odds ratio"),
    "poisson": Family("Poisson regression", _STATSMODELS, "log", "rate ratio"),
    "negative_binomial": Family("negative binomial regression", _STATSMODELS, "log", "rate ratio"),
    "ordinal": Family("proportional odds model", "", "logit", "odds ratio"),
    "multinomial": Family("multinomial logistic regression", _STATSMODELS, "logit", "odds ratio"),
    "cox": Family("Cox model", " with Efron's method for ties", "log", "hazard ratio"),
    "mixed": Family("linear mixed model", " by REML, with between-within degrees of freedom"),
    "mixed_logistic": Family("mixed logistic model", " by maximum likelihood", "logit", "odds ratio"),
    "mmrm": Family(
        "mixed model for repeated measures",
        " by REML, with an unstructured covariance and Satterthwaite's degrees of freedom",
    ),
}
CATEGORICAL_FAMILIES = ("ordinal", "multinomial")
_MIXED_FAMILIES = {"linear": "mixed", "logistic": "mixed_logistic"}
_MAX_OUTCOME_LEVEL_COUNT = 32


def resolve_family(formula: Formula, table: Table, family: str) -> str:
    """Resolve `family`, and validate `formula` against `table` before any draw is made."""
    check_suspected_codes(table, formula.columns)
    for column in (table.schema.columns[index] for index in formula.columns):
        if not column.varies and (column.is_encoded or column.kind == "empty" or column.labels):
            raise InputError(f"Column {column.name!r} does not vary, so it cannot be in a model.")
    _check_design_size(formula, table)
    is_survival = len(formula.outcomes) == 2
    if family == "auto":
        family = "cox" if is_survival else _select_family(formula, table)
    if formula.random_terms:
        family = _MIXED_FAMILIES.get(family, family)
    if (family == "cox") != is_survival:
        raise InputError("The family cox requires an outcome such as Surv(months, died), and no other accepts one.")
    if formula.strata and not is_survival:
        raise InputError("strata() is for a Cox model. Name a survey's strata in strata (--strata).")
    if family in _MIXED_FAMILIES.values() and not formula.random_terms:
        raise InputError("A mixed model needs a random term, such as (1 | school).")
    if family not in _MIXED_FAMILIES.values() and formula.random_terms:
        raise InputError(
            f"Only a linear or a logistic model can have a random term, and this one is {family}. Remove the term, "
            "and name its group in cluster (--cluster) for robust standard errors."
        )
    if is_survival:
        evaluate_survival_outcome(formula, table.cells)
        evaluate_entry_times(formula, table.cells)
    else:
        _check_outcome(formula, table, family)
    return family


def check_suspected_codes(table: Table, column_indices: Iterable[int]) -> None:
    """Raise InputError if one of the columns holds a suspected missing-value code."""
    for index in column_indices:
        column, cells = table.schema.columns[index], table.cells[index]
        if (suspect_mask := column.mask_unusable(cells).missing_mask & ~cells.missing_mask).any():
            label_cells = cells.to_labels()
            suspects = listing(dict.fromkeys(label_cells.labels[code] for code in label_cells.values[suspect_mask]), 4)
            raise InputError(
                f"Column {column.name!r} holds {suspects}, which may mean that a value is missing, and would bias the "
                "result. If so, name it in missing_values (--na). If it is a real number, name it in keep (--keep)."
            )


def _select_family(formula: Formula, table: Table) -> str:
    if encode_binary_outcome(formula, formula.outcomes[0], table.cells):
        return "logistic"
    if not _is_categorical(formula, table):
        return "linear"
    index = formula.outcomes[0].columns[0]
    column, cells = table.schema.columns[index], table.cells[index]
    has_ordered_text = cells.to_numeric() is None and rank_labels(column, cells) is not None  # Codes imply no order.
    return "ordinal" if cells.is_ordered or has_ordered_text else "multinomial"


def _is_categorical(formula: Formula, table: Table) -> bool:
    outcome = formula.outcomes[0]
    return outcome.is_categorical or (not outcome.function and table.schema.columns[outcome.columns[0]].has_labels)


def _check_outcome(formula: Formula, table: Table, family: str) -> None:
    outcome = formula.outcomes[0]
    name, is_binary = formula.restore_names(outcome.code), encode_binary_outcome(formula, outcome, table.cells)
    if family in CATEGORICAL_FAMILIES:
        levels, is_ordered = list_outcome_levels(formula, table)
        if not 1 < len(levels) <= _MAX_OUTCOME_LEVEL_COUNT:
            raise InputError(
                f"The family {family} takes 2 to {_MAX_OUTCOME_LEVEL_COUNT} levels, and {name} has {len(levels):,}."
            )
        if family == "ordinal" and not (is_ordered or is_binary):
            raise InputError(
                f"The levels of {name} have no evident order. List them from the lowest, as in "
                f"C({name}, levels={levels!r}) ~ x, or use the family multinomial."
            )
        if family == "multinomial" and formula.offset:
            raise InputError("A multinomial model cannot have an offset.")
    elif not is_binary:
        if _is_categorical(formula, table):
            levels = list_outcome_levels(formula, table)[0]
            example = repr(levels[0]) if isinstance(levels[0], str) else format_level(levels[0])
            raise InputError(
                f"The outcome {name} is categorical and has {len(levels)} levels, which the family {family} cannot "
                f"fit. Use ordinal or multinomial, or pick one level, as in I({name} == {example}). If it is a "
                "measurement, name it in numeric (--numeric)."
            )
        if FAMILIES[family].link == "logit":
            raise InputError(f"A logistic model needs an outcome of two levels. Make one, as in I({name} > 3).")
        values = evaluate_numeric(formula, outcome, table.cells)
        if FAMILIES[family].link == "log" and np.any((values < 0) | (values % 1 > 0)):
            raise InputError(f"A {FAMILIES[family].title} needs counts, and {name} has fractional or negative values.")


def _check_design_size(formula: Formula, table: Table) -> None:
    """Raise InputError for a term that multiplies strings, or for more coefficients than can be fitted."""
    string_columns = {f"_{index}_" for index in formula.columns if table.cells[index].to_numeric() is None}
    column_counts = {}
    for piece in formula.factors:
        if multiplies_names(tree := ast.parse(piece.code), string_columns):
            raise InputError(f"{formula.restore_names(piece.code)} multiplies a column that holds labels, not numbers.")
        if piece.is_categorical or piece.code in string_columns:
            column_counts[piece] = max(len(np.unique(table.cells[piece.columns[0]].observed_values)) - 1, 1)
        else:
            column_counts[piece] = count_spline_columns(tree)
    check_coefficient_count(formula.terms, column_counts)

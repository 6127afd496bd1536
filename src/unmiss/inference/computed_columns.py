"""Select the columns that equations compute in a draw, and express them in the columns that the sampler draws."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from unmiss.arrays import Array
from unmiss.models.draws.problem import Form
from unmiss.structure.rules.equations import Derivation, Equation
from unmiss.structure.rules.ruleset import RuleSet
from unmiss.table.schema import Schema

_FORM_BY_EXPONENT: dict[float, Form] = {1: "plain", 2: "square"}


class Computation(NamedTuple):
    """The columns from which one is computed, with the form in which each enters, and whether they are just summed."""

    input_forms: dict[int, Form]
    is_additive: bool


def select_computations(
    schema: Schema,
    rules: RuleSet,
    encoded_values: Array,
    model_indices: Collection[int],
    drawn_indices: Collection[int],
) -> dict[int, Computation]:
    """Return, by column index, a different column for each equation to compute, if any remains.

    `model_indices` are the columns that the user's model names. Those among them in `drawn_indices`, such as an
    outcome, are computed only if no other column can be.
    """
    computations: dict[int, Computation] = {}
    for equation in rules.equations:
        indices = rules.column_indices[equation.column_indices]
        term_indices = [0]
        if isinstance(equation, Equation):
            operands = encoded_values[:, indices] + schema.origins[indices]
            term_indices = _rank_terms(equation, operands, np.isin(indices, list(model_indices)))
            term_indices.sort(key=lambda term: indices[term] in drawn_indices)
        term_index = next((term for term in term_indices if indices[term] not in computations), None)
        if term_index is not None:
            forms = dict(zip(indices.tolist(), _list_forms(equation, term_index), strict=True))
            del forms[index := int(indices[term_index])]
            computations[index] = Computation(forms, equation.is_linear)
    return computations


def _rank_terms(equation: Equation, operands: Array, model_mask: Array) -> list[int]:
    """Return the terms that can be computed, in order of preference.

    A stored product of the others comes first, unless it looks like a measurement from which a quotient was derived.
    Terms in `model_mask` come last, and before them those that the equation does not give exactly.
    """
    if equation.has_signed_square:
        return [0]
    exact_mask = equation.tolerance.exact_mask if equation.tolerance else np.ones(len(model_mask), bool)
    term_indices = sorted(range(len(model_mask)), key=lambda term: (model_mask[term], not exact_mask[term]))
    if not equation.is_product:
        return term_indices
    missing_counts = np.isnan(operands).sum(axis=0)
    for term in term_indices:
        if "curve" in np.delete(np.array(_list_forms(equation, term)), term):
            continue
        # A quotient would be unstable near a divisor of 0, and is no term of the sampler's.
        if missing_counts[term] == missing_counts.max() or (operands <= 0).any() or model_mask.all():
            return [term, *term_indices]
    return term_indices


def _list_forms(equation: Equation | Derivation, term_index: int) -> list[Form]:
    """Return the form in which each term enters the solution for the term at `term_index`."""
    term_count = len(equation.column_indices)
    if isinstance(equation, Equation) and equation.is_product:
        exponents = -equation.coefficients / equation.coefficients[term_index]
        return [_FORM_BY_EXPONENT.get(exponent, "curve") for exponent in exponents.tolist()]
    form: Form = "plain" if equation.is_linear else "curve"
    return [form] * term_count

"""Choose the estimate that a tipping analysis follows, and pool it under shifts of the drawn values."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from unmiss.errors import InputError, listing, unknown
from unmiss.inference.analysis_text import describe_outcome_draws
from unmiss.inference.levels import Level, find_level
from unmiss.inference.pooled_model import PooledModel, TableColumns
from unmiss.inference.shifts import Shift, checked
from unmiss.inference.tipping import TippingPoint
from unmiss.inference.tipping_grid import TippingGrid


@dataclass(frozen=True)
class _Target:
    """The estimate in row `row_index` of the table that `tabulate` returns."""

    tabulate: Callable[[PooledModel], TableColumns]
    row_index: int = 0

    def get_name(self, model: PooledModel) -> str:
        return str(self.tabulate(model)["term"][self.row_index])

    def estimate(self, model: PooledModel, shifts: Sequence[Shift]) -> dict[str, float]:
        columns = self.tabulate(model.refit(shifts))
        return {name: float(columns[name][self.row_index]) for name in ("estimate", "lower", "upper", "p_value")}


def find_tipping_point(
    model: PooledModel, term: str | None, column: Hashable | None, where: str | None, amounts: Sequence[float] | None
) -> TippingPoint:
    table, target = model.table, _select_term(model, term)
    shift = checked(Shift(_get_column_index(model, column), 1.0, where), table)
    other_shifts = [other for other in model.source.shifts if replace(other, amount=1.0) != shift]

    def estimate_at(amount: float) -> dict[str, float]:
        return target.estimate(model, [*other_shifts, checked(replace(shift, amount=amount), table)])

    return TippingPoint(target.get_name(model), shift, table, estimate_at, amounts, _list_extra_methods(model))


def compute_tipping_grid(
    model: PooledModel,
    arm: Hashable | None,
    labels: Sequence[Any] | None,
    term: str | None,
    column: Hashable | None,
    amounts: Sequence[float] | None,
) -> TippingGrid:
    table = model.table
    arm_index = model.arm_index if arm is None else table.frame.get_index(arm)
    if arm_index is None:
        raise InputError("The formula has no categorical predictor to take for the arm. Name it in arm.")
    if table.cells[arm_index].missing_mask.any():
        raise InputError(f"A tipping grid needs an arm for every row, and {table.names[arm_index]!r} has gaps.")
    arms, shift = _select_arms(model, arm_index, labels), checked(Shift(_get_column_index(model, column), 1.0), table)
    target = _select_contrast(model, arms) if term is None else _select_term(model, term)

    def estimate_at(*arm_amounts: float) -> dict[str, float]:
        shifts = (replace(shift, amount=amount, arm=arm) for amount, arm in zip(arm_amounts, arms, strict=True))
        return target.estimate(model, [*model.source.shifts, *shifts])

    return TippingGrid(target.get_name(model), shift, arms, table, estimate_at, amounts, _list_extra_methods(model))


def _list_extra_methods(model: PooledModel) -> list[str]:
    """Describe the draws that are made only to be shifted, and that the analysis' own methods therefore omit."""
    return describe_outcome_draws(model) if model.skips_missing_outcomes else []


def _get_column_index(model: PooledModel, column: Hashable | None) -> int:
    formula, table = model.regressor.formula, model.table
    index = formula.outcomes[-1].columns[0] if column is None else table.frame.get_index(column)
    if index not in formula.columns and not model.source.uses_sampler:
        raise InputError(f"The formula does not use {table.names[index]!r}, so shifting it would change nothing.")
    return index


def _select_arms(model: PooledModel, arm_index: int, labels: Sequence[Any] | None) -> tuple[Level, Level]:
    """Return the treated arm and the control arm."""
    levels, name = model.marginals.list_levels(arm_index), model.table.names[arm_index]
    if labels is None and len(levels) == 2:
        control = model.marginals.select_reference(levels)
        return levels[levels[0] is control], control
    if labels is None or isinstance(labels, str) or len(set(labels)) != 2:
        raise InputError(
            f"{name!r} has the levels {listing(level.label for level in levels)}. Name the treated arm and the control "
            "arm in levels (--tipping-grid COL=TREATED,CONTROL)."
        )
    treated, control = (find_level(levels, label, f"level of {name}") for label in labels)
    return treated, control


def _select_contrast(model: PooledModel, arms: tuple[Level, Level]) -> _Target:
    """Return the difference between the arms on the model's own scale, at the last visit if it has visits."""
    names, visit_index = model.table.names, model.visit_index
    if model.regressor.family == "multinomial":
        raise InputError("A multinomial model has several contrasts of two arms. Name a coefficient in term (--term).")
    arm_name = names[arms[0].column_index]
    settings: dict[Any, Any] = {arm_name: [arm.label for arm in arms]}
    if visit_index is not None and visit_index != arms[0].column_index:
        settings[names[visit_index]] = model.marginals.list_levels(visit_index)[-1].label
    return _Target(
        lambda x: x.marginals.estimate_contrasts(arm_name, None, arms[1].label, settings, True, "link").columns
    )


def _select_term(model: PooledModel, term: str | None) -> _Target:
    """Of an MMRM, `term` may also name a contrast, and is by default that of its two arms at the last visit."""
    if not model.regressor.measures or model.arm_index is None or term in model.regressor.names:
        return _select_coefficient(model, term)
    arm_name, visit_name = model.get_arm_and_visit_names()
    target = _Target(lambda x: x.marginals.estimate_contrasts(arm_name, visit_name, None, None, True, None).columns)
    terms, contrast_count = target.tabulate(model)["term"], len(model.marginals.list_levels(model.arm_index)) - 1
    if term in terms:
        return replace(target, row_index=terms.index(term))
    if term not in (None, arm_name):
        return _select_coefficient(model, term)
    if contrast_count > 1:
        raise InputError(f"Name the contrast to follow in term (--term), such as {listing(terms[-contrast_count:])}.")
    return replace(target, row_index=-1)


def _select_coefficient(model: PooledModel, term: str | None) -> _Target:
    """`term` is a coefficient or a term that has only one. By default it is the first term's first coefficient."""
    regressor = model.regressor
    indices = {name: term_indices[0] for name, term_indices in regressor.terms.items() if len(term_indices) == 1}
    indices |= {name: index for index, name in enumerate(regressor.names)}
    if term is not None and term not in indices:
        raise unknown("term", term, regressor.names)
    first_terms = map(regressor.formula.format_term, regressor.formula.terms)
    first_index = next((regressor.terms[name][0] for name in first_terms), 0)
    return _Target(lambda x: x.coefficients, first_index if term is None else indices[term])

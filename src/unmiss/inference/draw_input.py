"""Detect the structure of a table for multiple imputation, given the formula of the analysis that will follow."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np

from unmiss.errors import InputError, listing
from unmiss.inference.absent_visits import AddedVisits, add_absent_visits
from unmiss.inference.analysis_plan import AnalysisPlan
from unmiss.inference.formula import Formula, RandomTerm, parse_formula
from unmiss.inference.survey_design import DesignIndices
from unmiss.structure.base import Detection, DetectionOptions
from unmiss.structure.detect import detect_structures
from unmiss.table.frames.base import Frame
from unmiss.table.frames.dispatch import wrap_frame
from unmiss.table.kinds import PRIVATE_KINDS
from unmiss.table.panel_spec import encode_groups, find_missing_keys
from unmiss.table.schema import Schema
from unmiss.table.settings import AUTO, FILL_ONLY_PARAMETERS, ColumnSettings, ReplaceAllLimits, is_auto, update_settings


@dataclass(frozen=True)
class DrawInput:
    detection: Detection
    formula: Formula | None
    added_visits: AddedVisits | None = None
    family: str | None = None  # of the analysis, if it is known
    design: DesignIndices = field(default_factory=DesignIndices)


def create_settings(function_name: str, keywords: Mapping[str, Any]) -> ColumnSettings:
    """Return the settings in a public function's further `keywords`, whose group and time default to auto."""
    if unexpected := keywords.keys() - (ColumnSettings.__annotations__.keys() - set(FILL_ONLY_PARAMETERS)):
        raise TypeError(f"{function_name}() got an unexpected keyword argument {min(unexpected)!r}")
    return ColumnSettings(**{"group": AUTO, "time": AUTO, **keywords})


def detect_for_draws(
    data: Any,
    settings: ColumnSettings,
    formula_text: str | None,
    plan: AnalysisPlan | None = None,
    *,
    replaces_limits: bool = False,
    adds_visits: bool = False,
) -> DrawInput:
    """`replaces_limits` replaces every cell such as <0.25, and `adds_visits` adds a row for each absent visit.

    Both are for draws that are analysed and not returned.
    """
    frame, plan, user_settings = wrap_frame(data), plan or AnalysisPlan(), settings
    formula = None if formula_text is None else parse_formula(formula_text, frame.names)
    design = plan.resolve_design(frame)
    settings = plan.restrict_settings(design.apply_to_settings(settings, frame, formula))
    if replaces_limits and settings.censored is not False:
        settings = update_settings(settings, censored=ReplaceAllLimits(settings.censored))
    if formula is None:
        detection = detect_structures(frame, DetectionOptions(settings, purpose="inference"))
        design.check_values(detection.table)
        return DrawInput(detection, None, design=design)
    if excluded := set(frame.get_indices(settings.exclude)) & {*formula.columns, *formula.group_indices}:
        raise InputError(f"The formula uses {listing(frame.names[j] for j in sorted(excluded))}, which is excluded.")
    formula = _sort_random_terms(formula, frame)
    options = DetectionOptions(
        _apply_formula(settings, formula, frame),
        purpose="inference",
        outcome_indices=formula.outcome_indices,
        fixed_effect_indices=() if formula.random_terms else formula.columns,
    )
    detection = detect_structures(frame, options)
    design.check_values(detection.table)
    private_indices = _find_private_indices(detection.base_table.schema, user_settings, formula, frame)
    formula = replace(formula, private_columns=private_indices)
    adds_visits &= not design.is_survey  # A survey's weights describe the given rows.
    if adds_visits and (completed := add_absent_visits(detection.table, formula, options.settings)):
        detection = detect_structures(completed.data, replace(options, settings=completed.settings))
        return DrawInput(detection, formula, completed.added_visits, design=design)
    return DrawInput(detection, formula, design=design)


def _sort_random_terms(formula: Formula, frame: Frame) -> Formula:
    """Return `formula` with its random terms from the outermost to the innermost. Raise InputError unless they nest."""
    if len(formula.random_terms) < 2:
        return formula
    cells = {index: frame.get_cells(index) for index in formula.group_indices}
    keyed_mask = ~find_missing_keys(list(cells.values()), frame.n_rows)

    def count_groups(*terms: RandomTerm) -> int:
        keys = [cells[index] for term in terms for index in term.group_indices]
        return len(np.unique(encode_groups(keys, frame.n_rows)[keyed_mask]))

    terms = sorted(formula.random_terms, key=count_groups)
    for outer, inner in pairwise(terms):
        outer_name, inner_name = formula.format_group(outer), formula.format_group(inner)
        if count_groups(outer, inner) > count_groups(inner):
            raise InputError(
                f"The groups {outer_name!r} and {inner_name!r} are crossed, and random terms must be nested. If one "
                "column's labels are reused within the groups of the other, write (1 | outer/inner). Otherwise make "
                f"one a fixed term, as in C({outer_name})."
            )
        if count_groups(outer) == count_groups(inner):
            raise InputError(f"{outer_name!r} and {inner_name!r} form the same groups. Keep one random term for them.")
    return replace(formula, random_terms=terms)


def _apply_formula(settings: ColumnSettings, formula: Formula, frame: Frame) -> ColumnSettings:
    """Return `settings` with the formula's groups, and the columns that it wraps in C() as categorical."""
    factors = {piece.columns[0] for piece in formula.factors if piece.is_categorical}
    factors -= {*frame.get_indices(settings.categorical), *frame.get_indices(settings.numeric)}
    identifiers: set[int] = set()
    if factors:
        # As a category, an identifier would be drawn and its levels reported, so it becomes the group instead. It can
        # be recognized only before it is declared categorical.
        columns = detect_structures(frame, DetectionOptions(settings, searches=())).schema.columns
        identifiers = {index for index in factors if columns[index].kind in PRIVATE_KINDS}
        settings = add_categorical(settings, frame, factors - identifiers)
    group_indices = formula.group_indices or sorted(identifiers)[:1]
    if group_indices and not _names_group(settings):
        return update_settings(settings, group=[frame.names[index] for index in group_indices])
    return settings


def add_categorical(settings: ColumnSettings, frame: Frame, column_indices: Iterable[int]) -> ColumnSettings:
    """Return `settings` in which the columns are categorical, unless they are declared numeric."""
    indices = {*column_indices}.difference(frame.get_indices(settings.numeric))
    indices.update(frame.get_indices(settings.categorical))
    return update_settings(settings, categorical=[frame.names[index] for index in sorted(indices)])


def _find_private_indices(schema: Schema, settings: ColumnSettings, formula: Formula, frame: Frame) -> frozenset[int]:
    """Return the formula's identifiers and stated groups, unless the user declared their kind."""
    group_names: Any = []
    if _names_group(settings):
        group_names = settings.group if isinstance(settings.group, list | tuple) else [settings.group]
    declared_indices = {*frame.get_indices(settings.categorical), *frame.get_indices(settings.numeric)}
    return frozenset(
        index
        for index in set(formula.columns) - declared_indices
        if schema.columns[index].kind in PRIVATE_KINDS or frame.names[index] in group_names
    )


def _names_group(settings: ColumnSettings) -> bool:
    return settings.group is not None and not is_auto(settings.group)

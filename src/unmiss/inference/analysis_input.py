"""Detect a table's structure for `analyze`, and check the model's options against it before any draw is made."""

from dataclasses import dataclass, replace
from typing import Any, cast

from unmiss.errors import InputError
from unmiss.inference.analysis_plan import AnalysisPlan
from unmiss.inference.draw_input import DrawInput, add_categorical, detect_for_draws
from unmiss.inference.families import CATEGORICAL_FAMILIES, FAMILIES, resolve_family
from unmiss.inference.formula import Formula, parse_formula
from unmiss.inference.model_options import ModelOptions
from unmiss.inference.regression.sandwich import SampleDesign
from unmiss.inference.repeated_measures import RepeatedMeasures, detect_repeated_measures
from unmiss.table.frames.dispatch import wrap_frame
from unmiss.table.settings import ColumnSettings


@dataclass(frozen=True)
class AnalysisInput:
    """`measures` is for an MMRM."""

    draw_input: DrawInput
    options: ModelOptions
    measures: RepeatedMeasures | None

    @property
    def formula(self) -> Formula:
        return cast(Formula, self.draw_input.formula)

    def resolve_model(self) -> tuple[DrawInput, SampleDesign | None]:
        """Return `draw_input` with its family, and the sample design if standard errors are to come from one."""
        table, design = self.draw_input.detection.base_table, self.draw_input.design
        family = resolve_family(self.formula, table, "mmrm" if self.measures else self.options.family)
        if self.measures and design.column_indices:
            raise InputError("An MMRM takes no weights, strata, cluster or fpc. It does take robust=True (--robust).")
        sample = None
        if design.column_indices or self.options.robust:
            if self.formula.random_terms:
                raise InputError(
                    f"A {FAMILIES[family].title} takes no weights, strata, cluster, fpc or robust errors. Remove the "
                    "random term, and name its group in cluster (--cluster)."
                )
            sample = design.build_sample_design(table, self.measures.layout.subject_codes if self.measures else None)
        return replace(self.draw_input, family=family), sample


def detect_for_analysis(
    data: Any, settings: ColumnSettings, plan: AnalysisPlan, options: ModelOptions
) -> AnalysisInput:
    frame = wrap_frame(data)
    formula = parse_formula(options.formula, frame.names)
    if options.is_mmrm:
        draw_input, measures = detect_repeated_measures(frame, settings, formula, plan, options)
        return AnalysisInput(draw_input, options, measures)
    if options.family in CATEGORICAL_FAMILIES and not formula.outcomes[0].function:
        settings = add_categorical(settings, frame, formula.outcomes[0].columns)  # Only observed levels may be drawn.
    draw_input = detect_for_draws(
        data, settings, options.formula, plan, replaces_limits=True, adds_visits=options.add_visits
    )
    return AnalysisInput(draw_input, options, None)

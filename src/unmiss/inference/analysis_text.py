"""The notes on a pooled regression, and its paragraph for a paper's methods."""

from importlib.metadata import version

import numpy as np

from unmiss.inference.families import FAMILIES
from unmiss.inference.outcomes import encode_binary_outcome, evaluate_survival_outcome, format_level
from unmiss.inference.pooled_model import PooledModel
from unmiss.inference.regression.fit import FitError
from unmiss.inference.regression.mixed_logistic import QUADRATURE_NODE_COUNT
from unmiss.inference.shifts import in_words
from unmiss.inference.summary import POOLING
from unmiss.report.wording import counted, names, percent, short

_MAX_DISPERSION = 1.5  # of a Poisson model
_DIRECT_LIKELIHOOD = (
    "The model was fitted to all observed values of the outcome and to no imputed ones, which is valid if the others "
    "are missing at random."
)
_STRATEGY_MEANS = {
    "jump_to_reference": "jump to reference: after a subject's last observed visit, the mean was that of",
    "copy_reference": "copy reference: for a subject who dropped out, the mean at every visit was that of",
    "copy_increments": (
        "copy increments in reference: after a subject's last observed visit, the mean changed from its value at "
        "that visit as did that of"
    ),
}


def list_notes(model: PooledModel) -> list[str]:
    analysis_input, source = model.analysis_input, model.source
    notes = [*source.summary.notes, *_describe_outcome_shifts(model)]
    if added_visits := model.added_visits:
        notes.insert(0, f"{added_visits} To analyse only the given rows, use add_visits=False (--no-add-visits).")
    notes += analysis_input.measures.notes if analysis_input.measures else []
    notes += [*_describe_outcome(model), *_list_model_warnings(model)]
    if isinstance(model.complete_fit, FitError):
        notes.append(f"The complete cases could not be fitted: {model.complete_fit}.")
    return notes


def describe_draws(model: PooledModel) -> list[str]:
    """Return the report's first sentences, on where the draws came from."""
    source, imputer = model.source, model.source.outcome_imputer
    sentences = source.summary.reading[:1] if source.uses_sampler or not imputer else []
    if source.imputes_outcome:
        sentences.append(f"The missing outcomes were drawn from the MMRM, {_describe_assumption(model)}.")
    elif imputer:
        sentences.append(_DIRECT_LIKELIHOOD)
    return sentences


def write_methods(model: PooledModel) -> str:
    regressor, source, draw_input = model.regressor, model.source, model.analysis_input.draw_input
    family, imputer = FAMILIES[regressor.family], source.outcome_imputer
    sentences = [str(model.added_visits)] if model.added_visits else []
    if source.uses_sampler or not imputer:
        sentences.append(source.summary.methods.removesuffix(POOLING).rstrip())
    if model.skips_missing_outcomes:
        sentences.append(_DIRECT_LIKELIHOOD)
    elif imputer:
        sentences += [*describe_outcome_draws(model), *_describe_outcome_shifts(model)]
    sentence = f"A {family.title} ({regressor.formula.text.strip()}) was fitted"
    if model.is_pooled:
        sentences.append(
            f"{sentence} to each completed table{family.method}, and the results were pooled by Rubin's rules, with "
            "Barnard and Rubin's degrees of freedom."
        )
        if any(len(indices) > 1 for indices in regressor.terms.values()):
            sentences.append("Factors were tested as a whole by D1.")
    else:
        sentences.append(f"{sentence}{family.method}.")
    sentences += _describe_estimation(model)
    if regressor.sample:
        sentences.append(draw_input.design.describe_variance(model.table, regressor.sample))
    return " ".join(sentences)


def describe_outcome_draws(model: PooledModel) -> list[str]:
    """Return the sentences of the methods on the draws from an MMRM, if it is the source of the outcome's draws."""
    formula, imputer = model.regressor.formula, model.source.outcome_imputer
    if imputer is None:
        return []
    action = "then drawn again, given the imputed predictors," if model.source.uses_sampler else "multiply imputed"
    return [
        f"Missing values of {formula.restore_names(formula.outcomes[0].code)} ({percent(imputer.drawn_mask.mean())}) "
        f"were {action} with unmiss {version('unmiss')} ({len(model.draws)} imputations) from a mixed model for "
        f"repeated measures with the analysis model's terms and an unstructured covariance, "
        f"{_describe_assumption(model)}.",
        "Its parameters were drawn from a normal approximation to their posterior, and all normal deviates were "
        "centred across the imputations.",
    ]


def describe_means(model: PooledModel) -> str:
    """Return the sentence of the methods on marginal means."""
    regressor, link = model.regressor, FAMILIES[model.regressor.family].link
    units = "subjects" if regressor.measures else "weighted rows" if regressor.sample else "rows"
    scale = "" if link == "identity" else f", and means were pooled on the {link} scale"
    return (
        f"Marginal means and their contrasts are predictions averaged over the {units}, with standard errors by the "
        f"delta method{scale}."
    )


def _describe_assumption(model: PooledModel) -> str:
    imputer = model.source.outcome_imputer
    if not imputer or not (reference := imputer.measures.reference) or imputer.strategy == "mar":
        return "assuming that they were missing at random"
    arm = f"{model.table.names[reference.column_index]} = {short(reference)}"
    return f"under {_STRATEGY_MEANS[imputer.strategy]} {arm}, and intermittent gaps were missing at random"


def _describe_outcome_shifts(model: PooledModel) -> list[str]:
    """Describe the shifts that the sampler's summary does not, because the sampler did not run."""
    source = model.source
    indices = source.outcome_imputer.column_indices if source.outcome_imputer and not source.uses_sampler else []
    return in_words([shift for shift in source.shifts if shift.position in indices], model.table)


def _describe_estimation(model: PooledModel) -> list[str]:
    formula, sentences = model.regressor.formula, []
    if model.regressor.family == "mixed_logistic":
        sentences.append(
            "Random effects were integrated by Laplace's approximation."
            if len(formula.random_terms) > 1 or formula.slopes
            else f"Random intercepts were integrated by adaptive quadrature with {QUADRATURE_NODE_COUNT} points."
        )
    if formula.strata:
        strata = [formula.restore_names(piece.code[2:-1]) for piece in formula.strata]
        sentences.append(f"The baseline hazard was stratified by {names(strata)}.")
    if formula.entry:
        sentences.append("Each row was at risk from its start time to its stop time.")
    if model.fits[0].separating_names:
        sentences.append("Because of separation, the likelihood had Firth's penalty, with Wald intervals.")
    return sentences


def _describe_outcome(model: PooledModel) -> list[str]:
    regressor, formula = model.regressor, model.regressor.formula
    name = formula.restore_names(formula.outcomes[-1].code)
    labels = [short(format_level(level)) for level in regressor.outcome_levels]
    if regressor.family == "ordinal":
        return [
            f"The levels of {name} are {' < '.join(labels)}, and an odds ratio above 1 favours the higher ones. If "
            "they have no order, use the family multinomial."
        ]
    if regressor.family == "multinomial":
        return [
            f"{name} is categorical, so each level is compared with {labels[0]}. If its levels have an order, use the "
            "family ordinal."
        ]
    if model.theta:
        return [f"The variance is mean + mean² / theta, and theta is {model.theta:.4g}."]
    binary = encode_binary_outcome(formula, formula.outcomes[-1], model.table.cells)
    has_event = FAMILIES[regressor.family].link == "logit" or regressor.family == "cox"
    if binary and (has_event or isinstance(binary[1], str)) and binary[1] is not True:
        return [f"The event is {name} = {short(format_level(binary[1]))}."]
    return []


def _list_model_warnings(model: PooledModel) -> list[str]:
    regressor, formula, fit, notes = model.regressor, model.regressor.formula, model.fits[0], []
    row_count = int(np.count_nonzero(regressor.sample.weights)) if regressor.sample else model.table.frame.n_rows
    if unweighted_count := model.table.frame.n_rows - row_count:
        notes.append(f"The model leaves out {counted(unweighted_count, 'row')} with a weight of 0.")
    if model.skips_missing_outcomes and model.source.outcome_imputer:
        row_count -= int(model.source.outcome_imputer.drawn_mask.sum())
    if (dropped_count := row_count - fit.n_rows) > 0:
        notes.append(f"{dropped_count:,} rows still have a gap in the model's columns, and were left out of it.")
    if fit.separating_names:
        notes.append(
            f"{names(fit.separating_names)} predicts the outcome perfectly in some rows, so Firth's penalty was used. "
            "Its estimate is finite, but its interval is only approximate."
        )
    notes += _warn_about_groups(model)
    for slope in formula.slopes:
        if set(formula.term_indices).isdisjoint(slope[0].columns):
            name = formula.format_term(slope)
            notes.append(
                f"{name} has a random slope but no fixed term, so its mean slope is 0. To estimate it, add + {name}."
            )
    if (dispersion := np.mean([fit.dispersion for fit in model.fits])) > _MAX_DISPERSION:
        notes.append(
            f"The counts vary {dispersion:.1f} times as much as a Poisson model allows, so intervals are too narrow. "
            "Use the family negative_binomial, or robust=True (--robust)."
        )
    return notes


def _warn_about_groups(model: PooledModel) -> list[str]:
    regressor, formula, panel_spec = model.regressor, model.regressor.formula, model.table.schema.panel_spec
    design = model.analysis_input.draw_input.design
    if not panel_spec or formula.random_terms or regressor.measures or design.cluster_indices:
        return []
    if {*panel_spec.group_indices} <= {*formula.columns, *design.column_indices}:
        return []
    if formula.entry:  # Intervals of one subject are as good as independent if at most one ends in the event.
        order, panel = model.table.sorted_panel
        if np.bincount(panel.members, evaluate_survival_outcome(formula, model.table.cells)[1][order] > 0).max() <= 1:
            return []
    group_names = list(map(str, panel_spec.names[: len(panel_spec.group_indices)]))
    remedy = f"Name {group_names[0]} in cluster (--cluster)."
    if regressor.family in ("linear", "logistic") and not regressor.sample:
        remedy = f"Add (1 | {'/'.join(group_names)}), or name {group_names[0]} in cluster (--cluster)."
    if min(panel_spec.group_indices) < 0:
        remedy = "If the index is a group, make it a column and name it in cluster."
    return [
        f"Rows are {panel_spec}, but the formula treats them as independent, so its intervals may be too narrow. "
        + remedy
    ]

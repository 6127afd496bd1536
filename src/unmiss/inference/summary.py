"""Say how draws were made: each column's model, the convergence, and a paragraph for a paper."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.errors import join_items
from unmiss.inference.dropout_patterns import format_skip_pattern
from unmiss.inference.dropped_predictors import RESTATEMENT, DroppedPredictorFinder, explain_unused_columns
from unmiss.inference.imputations import ArmSample, Imputations
from unmiss.inference.shifts import in_words
from unmiss.models.draws.convergence import CHAINS, CONVERGED
from unmiss.models.draws.gibbs import ASINH, LOGIT
from unmiss.models.draws.plan import ChainPlan
from unmiss.report import plots
from unmiss.report.page import Listing, Page, Plot, Section
from unmiss.report.panels import MOST_PANELS, distribution_panel
from unmiss.report.result import Report
from unmiss.report.structures import build_structure_sections
from unmiss.report.wording import counted, names, number, percent, records, short, whole
from unmiss.structure.base import tabulate_structures
from unmiss.structure.censoring.messages import format_limit, get_limit_records
from unmiss.structure.rules.messages import format_rule_summary
from unmiss.table.column import SkipReason
from unmiss.table.conditions import compute_applicable_mask
from unmiss.table.writeback import get_fillable_rows

PLOTTED_DRAWS = 5
POOLING = "Estimates were pooled by Rubin's rules."
METHODS_HEADING = "For a paper's methods"
_MOST_LISTED = 200
_MAX_NAME_COUNT = 10  # in one phrase
_DROPOUT = "normal with a dropout curve"
_COLUMN_DETAILS = {"once a group", "unequal variances", "shrinkage"}  # Parts of a model that link no rows.


@dataclass(frozen=True)
class ColumnRegression:
    column: str
    n_missing: int
    model: str
    terms: list[str]
    r_hat: float
    dropped: dict[str, str] = field(default_factory=dict)  # The reason, by the name of the predictor.
    arm: str = ""

    @property
    def title(self) -> str:
        return _add_arm(short(self.column), self.arm)


class DrawSummary(Report):
    """How draws were made. It prints as text, shows in a notebook, and has `to_html`.

    Attributes
    ----------
    table : table
        `column, n_missing, model, terms, r_hat, dropped` for each regression, in the order of the chain, and with `by`
        its `arm`. `dropped` names the columns that have no direct part in its draws, and why.
    structures : table
        What was detected, as in `Imputer.structures_`.
    methods : str
        A paragraph for a paper's methods.
    sweeps : int
        Of each chain, in the arm that needed most.
    converged : bool
    notes : list of str

    Examples
    --------
    >>> import polars as pl, unmiss
    >>> pets = pl.DataFrame({"kilos": range(40), "pet": ["cat", "hen"] * 19 + [None, None]})
    >>> unmiss.multiply_impute(pets, m=3, numeric="kilos").summary().table["model"].to_list()
    ['logistic']
    """

    def __init__(self, imputations: Imputations, draws: Sequence[Array]) -> None:
        table, spec = imputations.table, imputations.setup.spec
        fillable_rows = get_fillable_rows(table, draws[0])
        self._models = _dropout_models(imputations)
        for sample in imputations.samples:
            self._models += _describe_regressions(imputations, sample, fillable_rows)
        self._columns = {
            name: [getattr(model, name) for model in self._models]
            for name in ColumnRegression.__annotations__
            if name != "arm" or spec.by_indices
        }
        texts = {
            "terms": [", ".join(model.terms) for model in self._models],
            "dropped": [_format_dropped(model.dropped) for model in self._models],
        }
        self.table = table.frame.build_table(self._columns | texts)
        self._structures = tabulate_structures(imputations.setup.structures)
        self.structures = table.frame.build_table(self._structures)
        self.sweeps = max((sample.sampled.schedule.sweeps for sample in imputations.samples), default=0)
        unsettled = [model.title for model in self._models if model.r_hat >= CONVERGED]
        self.converged = not unsettled
        self.warnings = [
            f"After {self.sweeps:,} sweeps the draws of {names(unsettled)} had not converged, so intervals may be too "
            "narrow. The table may say too little about them, or other columns may nearly repeat them: exclude those."
        ] * bool(unsettled)
        counts = np.array([len(rows) for rows in fillable_rows])
        self.notes = [
            *self.warnings,
            *_notes(imputations, counts),
            *_list_plan_conflicts(imputations),
            *in_words(imputations.shifts, table),
        ]
        self.methods = _methods(imputations, self._models, counts, self.converged)
        facts = [
            (f"{table.frame.n_rows:,}", "rows"),
            (f"{counts.sum():,}", "gaps drawn"),
            (str(imputations.options.m), "draws"),
        ]
        reading = [_convergence(imputations, self._models, self.converged), *self.notes]
        reading += format_rule_summary(imputations.setup.state.rules.statements)
        sections = [*_model_sections(self._models), Section(METHODS_HEADING, [self.methods])]
        sections += build_structure_sections(imputations.setup.structures)
        super().__init__(Page("Multiple imputation", facts, reading, [*sections, *_plots(imputations, draws, counts)]))

    def list_detail_sections(self, methods: str) -> list[Section]:
        """Return the sections that end the page of an analysis of these draws, whose paragraph is `methods`."""
        sections = (section for section in self.page.sections if section.heading != METHODS_HEADING)
        return [build_methods_section(methods), *(replace(section, detail=True) for section in sections)]

    def to_dict(self) -> dict[str, Any]:
        """The summary as JSON can hold it.

        Returns
        -------
        dict

        Examples
        --------
        >>> import polars as pl, unmiss
        >>> pets = pl.DataFrame({"legs": [4, 2] * 20, "pet": ["cat", "hen"] * 19 + [None, None]})
        >>> unmiss.multiply_impute(pets, m=3).summary().to_dict()["converged"]
        True
        """
        return {
            "sweeps": self.sweeps,
            "converged": self.converged,
            "models": [
                record | {"dropped": dict(model.dropped)}
                for record, model in zip(records(self._columns), self._models, strict=True)
            ],
            "methods": self.methods,
            "structures": records(self._structures),
        }


def build_methods_section(methods: str) -> Section:
    return Section(METHODS_HEADING, [methods], detail=True)


def _add_arm(text: str, arm_name: str) -> str:
    return f"{text} ({short(arm_name)})" if arm_name else text


def _format_dropped(reasons: Mapping[str, str], max_count: int | None = None) -> str:
    """Group the predictors by their reason. With `max_count`, name only so many for each."""
    names_by_reason: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        names_by_reason.setdefault(reason, []).append(name)
    return "; ".join(
        f"{names(predictors, max_count) if max_count else ', '.join(predictors)} ({reason})"
        for reason, predictors in names_by_reason.items()
    )


def _column_names(imputations: Imputations, sample: ArmSample) -> list[str]:
    """Of the sampler's columns."""
    table, visits = imputations.table, sample.visits
    schema, links = table.schema, table.schema.panel_spec
    slots = [str(table.names[j]) for j in schema.feature_indices]
    slots += [f"season of {table.names[cycle.column_index]}" for cycle in schema.cycles for _ in range(2)]
    slots += ["time", *["season"] * (schema.feature_count - len(slots)), "hazard", "group"]
    long = [slots[slot] for slot in sample.arm.feature_indices]
    if not visits or not links:
        return long
    time, rows = (
        table.get_panel_cells(links)[len(links.group_indices)].to_labels(),
        sample.arm.row_indices[visits.times],
    )
    label = links.names[len(links.group_indices)]
    return [
        long[j] + f" at {label} {time.labels[time.values[rows[at]]]}" * bool(at >= 0)
        for j, at in zip(visits.columns, visits.visits, strict=True)
    ]


def _dropout_models(imputations: Imputations) -> list[ColumnRegression]:
    table, models = imputations.table, []
    for own in imputations.setup.dropout_stages:
        terms = ["feature", "sample", *(str(table.names[j]) for j in own.covariate_indices)]
        columns = names([table.names[j] for j in own.limit.column_indices], 1)
        models.append(ColumnRegression(columns, len(own.distribution.row_indices), _DROPOUT, terms, np.nan))
    return models


def _describe_regressions(
    imputations: Imputations, sample: ArmSample, fillable_rows: Sequence[Array]
) -> list[ColumnRegression]:
    plan, column_names = sample.sampled.plan, _column_names(imputations, sample)
    incomplete_columns = np.flatnonzero(plan.structure.gaps.any(axis=0)).tolist()
    r_hats = dict(zip(incomplete_columns, sample.sampled.r_hat.tolist(), strict=True))
    counts = _count_drawn_cells(imputations, sample, fillable_rows)
    finder = DroppedPredictorFinder(plan, column_names)
    unused_columns = explain_unused_columns(imputations.setup, sample.arm)
    return [
        ColumnRegression(
            column_names[j],
            int(counts[j]),
            _family(plan, j),
            _terms(plan, j, column_names),
            r_hats.get(j, np.nan),
            finder.explain(j) | unused_columns if counts[j] else {},
            sample.arm.name,
        )
        for j in plan.regressions
    ]


def _count_drawn_cells(imputations: Imputations, sample: ArmSample, fillable_rows: Sequence[Array]) -> Array:
    """Count, for each of the sampler's columns, its cells that reach the table: not absent visits or skipped cells."""
    arm, visits, schema = sample.arm, sample.visits, imputations.table.schema
    fillable_mask = np.zeros(imputations.setup.state.get_features().shape, bool)
    for index, feature_index in schema.feature_indices.items():
        fillable_mask[fillable_rows[index], feature_index] = True
    rows, variables = np.nonzero(np.isnan(arm.problem.x))
    is_drawn = fillable_mask[arm.row_indices[rows], arm.feature_indices[variables]]
    if visits:
        cell_indices = np.unique(visits.places[is_drawn & (visits.places >= 0)])
        return np.bincount(np.nonzero(np.isnan(visits.problem.x))[1][cell_indices], minlength=len(visits.columns))
    return np.bincount(variables[is_drawn], minlength=len(arm.feature_indices))


def _family(plan: ChainPlan, j: int) -> str:
    variable, regression = plan.structure.basis.variables[j], plan.regressions[j]
    if variable.counted:
        family = "negative binomial" if plan.structure.durations(j) is None else "Cox"
    elif variable.is_two_part:
        family = "two-part"
    elif variable.bins:
        family = (
            "logistic" if variable.bins == 2 else "proportional-odds" if regression.ordinal else "sequential logistic"
        )
    else:
        family = {ASINH: "linear on a log scale", LOGIT: "linear on a logit scale"}.get(
            regression.transforms[0][0], "linear"
        )
    extras = {
        "unequal variances": regression.variance_indices,
        "shrinkage": np.any(regression.shrinkage.penalties),
        "once a group": variable.of_group,
        "random intercept": plan.structure.made("intercept", j),
        "outer random intercept": plan.structure.made("outer_intercept", j),
        "random slope": plan.structure.made("slope", j),
        "serial correlation": plan.structure.is_serial(j) or plan.structure.made("previous", j),
    }
    return ", ".join([family, *(words for words, present in extras.items() if present)])


def _terms(plan: ChainPlan, j: int, columns: Sequence[str]) -> list[str]:
    basis = plan.structure.basis

    def words(dimension: int) -> str:
        variable = basis.variables[k := basis.owners[dimension]]
        name, place = columns[variable.source], dimension - basis.starts[k]
        if variable.role != "column":
            return {"first": "first row", "previous": f"previous {name}"}.get(variable.role, f"group mean of {name}")
        return [name, f"{name}²", f"log({name})", f"log({name})²"][place] if place < variable.numbers else name

    def is_random(term: Sequence[int]) -> bool:
        return any(
            k >= 0 and basis.variables[k].is_latent and basis.variables[k].source == j for k in basis.owners[list(term)]
        )

    terms = [term for term in plan.regressions[j].terms[1:] if not is_random(term)]
    return list(dict.fromkeys(":".join(words(d) for d in term if d != basis.one) for term in terms))


def _convergence(imputations: Imputations, models: Sequence[ColumnRegression], converged: bool) -> str:
    if not imputations.samples:
        return "Each draw is independent, so no chain had to converge." if models else "No gap needed a model."
    schedules = [sample.sampled.schedule for sample in imputations.samples if not sample.sampled.plan.is_direct]
    if not schedules:
        return "The gaps have a monotone pattern, so each draw is independent and no chain had to converge."
    schedule = max(schedules, key=lambda run: run.sweeps)
    chains = f"In each arm, {CHAINS} chains" if imputations.setup.spec.by_indices else f"{CHAINS} chains"
    sweeps = f"{'up to ' if len(imputations.samples) > 1 else ''}{schedule.sweeps:,} sweeps"
    return (
        f"{chains} {'converged in' if converged else 'ran for'} {sweeps} each, of which {schedule.warm_up:,} were "
        f"warm-up (largest split R-hat {np.nanmax([model.r_hat for model in models]):.2f})."
    )


def _list_skip_patterns(imputations: Imputations) -> list[str]:
    """Describe each detected skip pattern in which cells were left."""
    table = imputations.table
    return [
        format_skip_pattern(table, column)
        for index, column in enumerate(table.schema.columns)
        if column.skip_condition and not compute_applicable_mask(table, index)[table.cells[index].missing_mask].all()
    ]


def _list_plan_conflicts(imputations: Imputations) -> list[str]:
    """Name the columns that `predictors` separates from the formula's outcome, and those that it links both ways."""
    table, predictors, formula = imputations.table, imputations.setup.spec.predictors, imputations.formula
    outcome_indices = formula.outcome_indices if formula else []
    notes = []
    for index, listed_indices in predictors.items():
        name = short(table.names[index])
        dependents = [k for k in predictors if index in predictors[k] and k not in listed_indices]
        if dependents:
            notes.append(
                f"{name} is a predictor of {names([table.names[k] for k in dependents])}, whose observed values "
                "therefore inform its draws too."
            )
        if formula and index in formula.columns:
            needed_indices = formula.columns if index in outcome_indices else outcome_indices
            included_indices = {index, *listed_indices, *dependents, *imputations.setup.spec.by_indices}
            if omitted_names := [table.names[k] for k in needed_indices if k not in included_indices]:
                notes.append(
                    f"The predictors of {name} omit {names(omitted_names)}, which the formula relates to it. That "
                    "association may be biased toward zero."
                )
    return notes


def _notes(imputations: Imputations, counts: Array) -> list[str]:
    table = imputations.table
    columns, notes = table.schema.columns, list(map(format_limit, get_limit_records(table.schema)))
    if completed_names := [columns[j].name for j in imputations.setup.completed_indices if counts[j]]:
        notes.append(
            f'Some gaps in {names(completed_names)} may mean "does not apply". They were drawn all the same, as '
            "dropouts must be; where or only can leave them."
        )
    notes += [
        f"Gaps remain in {pattern}, as it does not apply there. Name it in only to draw them."
        for pattern in _list_skip_patterns(imputations)[:_MAX_NAME_COUNT]
    ]
    left = [
        (c, own.missing_mask.sum())
        for c, own in zip(columns, table.cells, strict=True)
        if c.skip_reason and own.missing_mask.any()
    ]
    if left := [(c, count) for c, count in left if c.skip_reason not in (SkipReason.EXCLUDED, SkipReason.NOT_SELECTED)]:
        notes.append(f"Gaps remain in {names([f'{short(c.name, 20)} ({c.skip_reason})' for c, _ in left])}.")
    return notes


def _methods(imputations: Imputations, models: Sequence[ColumnRegression], counts: Array, converged: bool) -> str:
    table, links = imputations.table, imputations.table.schema.panel_spec
    if not counts.any():
        return "No value was imputed."
    drawn = [j for j in np.argsort(-counts, kind="stable") if counts[j]]
    shares = names([f"{table.names[j]} ({percent(counts[j] / table.frame.n_rows)})" for j in drawn], 10)
    apart = " apart from limits of detection" * bool(table.schema.soft_limit_indices or table.schema.censored_indices)
    sentences = [
        f"Missing values in {shares} were multiply imputed ({imputations.options.m} imputations) with unmiss "
        f"{version('unmiss')}, assuming that they were missing at random{apart}."
    ]
    for own in imputations.setup.dropout_stages:
        covariates = f", and of {names([table.names[j] for j in own.covariate_indices], 9)}" * bool(
            own.covariate_indices
        )
        dropout = "a hard limit for each feature" if own.limit.is_per_feature else "a probit chance of dropout"
        sentences.append(
            "Values below a detection limit were drawn from the empirical Bayes posterior of a normal model"
            f"{' of log intensities' * own.limit.is_multiplicative} with {dropout}, and with "
            f"effects of features and samples{covariates}."
        )
    if censored := [table.names[j] for j in table.schema.censored_indices]:
        sentences.append(f"Censored values of {names(censored)} were drawn within their limits.")
    if skip_patterns := _list_skip_patterns(imputations):
        patterns = "; ".join(skip_patterns[:_MAX_NAME_COUNT])
        sentences.append(f"Values that did not apply were not imputed ({patterns}).")
    if imputations.samples:
        sentences += _describe_model(imputations, models)
        if links:
            extras = sorted({part for own in models for part in own.model.split(", ")[1:]} - _COLUMN_DETAILS)
            how = f", and the model allowed for {names(extras)}" * bool(extras)
            if any(sample.visits for sample in imputations.samples):
                how = ", and each visit had regressions of its own on the earlier ones"
            once = " Group-level variables were imputed once for each group." * bool(
                counts[links.constant_indices].any()
            )
            sentences.append(f"Rows were {links}{how}.{once}")
        if any(RESTATEMENT in model.dropped.values() for model in models):
            pairs = dict.fromkeys(
                " and ".join(sorted(map(short, (model.column, name))))
                for model in models
                for name, reason in model.dropped.items()
                if reason == RESTATEMENT
            )
            sentences.append(
                "Where one variable restates whether another is missing, neither predicted the other "
                f"({join_items(list(pairs))})."
            )
        sentences.append(_convergence(imputations, models, converged))
    return " ".join([*sentences, *in_words(imputations.shifts, table), POOLING])


def _describe_model(imputations: Imputations, models: Sequence[ColumnRegression]) -> list[str]:
    """Return the sentences of the methods on the regressions, and on what the user fixed about them."""
    table, spec = imputations.table, imputations.setup.spec
    families = names(sorted({model.model.split(",")[0].split(" on ")[0] for model in models} - {_DROPOUT}), 9)
    feature_indices = np.concatenate([arm.feature_indices for arm in imputations.setup.arms])
    variable_count = len(np.intersect1d(feature_indices, list(table.schema.feature_indices.values())))
    selection = "with transformations, curves and interactions chosen from the data"
    if not spec.searches:
        selection = "with no detection of structure and no search for transformations, curves or interactions"
    sentences = [
        f"The imputation model held {counted(variable_count, 'variable')} in a sequence of Bayesian {families} "
        f"regressions, {selection}."
    ]
    if varying_names := [model.column for model in models if "unequal variances" in model.model and model.n_missing]:
        sentences.append(
            f"The residual variance of {names(list(dict.fromkeys(varying_names)))} depended on predictors."
        )
    if any("shrinkage" in model.model for model in models):
        sentences.append("The coefficients of auxiliary terms had empirical Bayes shrinkage priors.")
    if spec.by_indices:
        by_names = names([table.names[index] for index in spec.by_indices])
        sentences.append(f"It was fitted separately in each of the {len(imputations.setup.arms)} arms of {by_names}.")
    for index, predictor_indices in spec.predictors.items():
        predictor_names = names([table.names[k] for k in predictor_indices], len(predictor_indices))
        sentences.append(
            f"The predictors of {short(table.names[index])} were prespecified ({predictor_names or 'none'})."
        )
    if spec.formula:
        exception = ", except where prespecified predictors omit them" if spec.predictors else ""
        sentences.append(
            f"The terms of the analysis model ({spec.formula.text.strip()}) were always included{exception}."
        )
    return sentences + spec.design.describe_imputation(table, has_formula=spec.formula is not None)


def _model_sections(models: Sequence[ColumnRegression]) -> list[Section]:
    listed = models[:_MOST_LISTED]
    rows = [[own.title, whole(own.n_missing), own.model, number(own.r_hat, ".2f")] for own in listed]
    terms = [f"{own.title} ~ {' + '.join(own.terms) or 1}" for own in listed]
    parts = (
        Listing(["column", "gaps", "model", "R-hat"], rows, len(models), whole=True),
        "Each column is modelled on those before it.",
    )
    sections = [Section("Models", parts), Section("Terms", terms)] if models else []
    if dropped := [
        f"{model.title}: {_format_dropped(model.dropped, _MAX_NAME_COUNT)}" for model in listed if model.dropped
    ]:
        sections.append(Section("Dropped predictors", dropped))
    return sections


def _plots(imputations: Imputations, draws: Sequence[Array], counts: Array) -> list[Section]:
    table, sections = imputations.table, []
    shown = [j for j in np.argsort(-counts, kind="stable").tolist() if counts[j] and j in table.schema.feature_indices][
        :MOST_PANELS
    ]
    gaps = get_fillable_rows(table, draws[0])
    panels = []
    for j in shown:
        observed = draws[0][~imputations.setup.state.unknown_mask[:, j], j]
        values = np.concatenate([observed, *(own[gaps[j], j] for own in draws)])
        panels.append(distribution_panel(table, j, values, np.arange(len(values)) >= len(observed)))
    if panels:
        caption = "Draws should spread as observed values do. A shift is right where gaps depend on other columns."
        sections.append(
            Section("Observed and drawn", [Plot(caption, partial(plots.distributions, panels, "drawn"))], True)
        )
    for sample in imputations.samples[:MOST_PANELS]:
        if (sampled := sample.sampled).plan.is_direct:
            continue
        columns, traced = _column_names(imputations, sample), np.flatnonzero(sampled.plan.structure.gaps.any(axis=0))
        worst = np.argsort(-sampled.r_hat, kind="stable")[:MOST_PANELS]
        lines = [(columns[traced[at]], sampled.traces[:, :, at]) for at in worst]
        caption = "Each chain's mean drawn value, on a standard scale. Past the shaded warm-up, lines should mingle."
        sections.append(
            Section(
                _add_arm("Traces", sample.arm.name),
                [Plot(caption, partial(plots.traces, lines, sampled.schedule.warm_up))],
                True,
            )
        )
    return sections

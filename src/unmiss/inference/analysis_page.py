"""A pooled regression as a page."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.inference.analysis_text import describe_draws
from unmiss.inference.families import FAMILIES
from unmiss.inference.marginal_means import Estimates
from unmiss.inference.pooled_model import PooledModel, TableColumns
from unmiss.report import plots, study_plots
from unmiss.report.page import Figure, Listing, Page, Plot, Section
from unmiss.report.wording import NOTHING, names, number, p_figure, percent, short, whole

_MAX_PLOTTED_TERM_COUNT = 40
_MAX_MONTE_CARLO_ERROR = 0.15  # standard errors


def build_analysis_page(
    model: PooledModel, sizes: dict[str, int], notes: Sequence[str], methods: str, mean_sections: Sequence[Section]
) -> Page:
    summary, pooled = model.source.summary, model.coefficients
    sections = [_build_coefficient_section(model), *mean_sections]
    tests = model.tables["tests"] or {}
    if factors := [test for test in zip(*tests.values(), strict=True) if test[2] > 1]:
        rows = [
            [short(term), number(f), whole(df1), number(df2, ".0f"), p_figure(p)] for term, f, df1, df2, p in factors
        ]
        sections.append(
            Section("Each factor as a whole", [Listing(["term", "F", "df1", "df2", "p"], rows, whole=True)])
        )
    if variances := model.tables["variances"]:
        rows = [
            [short(group), short(term), number(value)] for group, term, value in zip(*variances.values(), strict=True)
        ]
        sections.append(Section("Variance components", [Listing(list(variances), rows, whole=True)]))
    reading = [*describe_draws(model), *notes]
    noisy_terms = np.array(pooled["term"])[pooled["mc_error"] > _MAX_MONTE_CARLO_ERROR * pooled["std_error"]].tolist()
    if noisy_terms and model.source.uses_sampler:
        reading.append(
            f"Other draws would move {names(noisy_terms)} by over {_MAX_MONTE_CARLO_ERROR:.0%} of a standard error. "
            "Make more draws."
        )
    sections += summary.list_detail_sections(methods)
    facts = [(f"{count:,}", name.replace("_", " ")) for name, count in sizes.items()]
    title = FAMILIES[model.regressor.family].title
    if model.is_pooled:
        return Page(f"Pooled {title}", facts, reading, sections)
    return Page(title[0].upper() + title[1:], facts[:1], reading, sections)


def build_mean_sections(model: PooledModel, means: Estimates | None, contrasts: Estimates | None) -> list[Section]:
    sections = []
    if means:
        parts: list[Any] = [_build_estimate_listing(means.columns, model.level, has_tests=False)]
        if means.cells[0] and not model.regressor.outcome_levels:
            parts.append(Plot(_get_mean_caption(model), partial(_plot_means, model, means)))
        sections.append(Section("Marginal means", parts))
    if contrasts:
        sections.append(Section("Contrasts", [_build_estimate_listing(contrasts.columns, model.level, has_tests=True)]))
    return sections


def build_visit_plot_section(model: PooledModel, arm_name: Any, visit_name: Any) -> Section:
    """Return a section whose means are computed only if the page is drawn."""
    plot = Plot(_get_mean_caption(model), partial(_plot_visit_means, model, arm_name, visit_name))
    return Section("Marginal means", [plot], detail=True)


def _plot_visit_means(model: PooledModel, arm_name: Any, visit_name: Any) -> Any:
    return _plot_means(model, model.marginals.estimate_means(arm_name, visit_name, None, False))


def _get_mean_caption(model: PooledModel) -> str:
    return f"Each marginal mean with its {percent(model.level)} interval."


def _plot_means(model: PooledModel, means: Estimates) -> Any:
    """The last column of the grid is on the horizontal axis, and each combination of the others has a line."""
    line_names = np.array([", ".join(map(str, cell[:-1])) for cell in means.cells])
    bounds, formula = _stack_bounds(means.columns), model.regressor.formula
    return study_plots.plot_means(
        list(dict.fromkeys(str(cell[-1]) for cell in means.cells)),
        {name: bounds[:, line_names == name] for name in dict.fromkeys(line_names.tolist())},
        str(model.table.names[means.cells[0][-1].column_index]),
        formula.restore_names(formula.outcomes[0].code),
    )


def _build_estimate_listing(columns: TableColumns, level: float, *, has_tests: bool) -> Listing:
    bounds, headers = _stack_bounds(columns), ["term", "estimate", f"{percent(level)} interval", "standard error", "p"]
    rows = [
        [term, *_format_interval(bounds[:, index]), number(error), p_figure(p_value)]
        for index, (term, error, p_value) in enumerate(
            zip(*map(columns.get, ("term", "std_error", "p_value")), strict=True)
        )
    ]
    column_count = len(headers) if has_tests else len(headers) - 1
    return Listing(headers[:column_count], [row[:column_count] for row in rows], whole=True)


def _build_coefficient_section(model: PooledModel) -> Section:
    regressor, pooled, complete = model.regressor, model.coefficients, model.tables["complete_cases"]
    ratio_name, interval = FAMILIES[regressor.family].ratio_name, f"{percent(model.level)} interval"
    label, tables = ratio_name or "estimate", {"pooled": pooled, "complete cases": complete}
    with np.errstate(over="ignore"):
        bounds = {k: np.exp(_stack_bounds(x)) if ratio_name else _stack_bounds(x) for k, x in tables.items() if x}
    rows = [
        [
            short(term),
            *_format_interval(bounds["pooled"][:, index]),
            p_figure(pooled["p_value"][index]),
            Figure(f"{pooled['fmi'][index]:.0%}"),
            *_format_interval(bounds["complete cases"][:, index] if complete else np.full(3, np.nan)),
        ]
        for index, term in enumerate(regressor.names)
    ]
    headers = ["term", label, interval, "p", "lost", "complete cases", interval]
    parts: list[Any] = [
        Listing(headers, rows, whole=True),
        "Lost is the share of the information on a term that the gaps cost. Complete cases are the rows without a gap.",
    ]
    if not model.is_pooled:
        parts, bounds = [Listing(headers[:4], [row[:4] for row in rows], whole=True)], {label: bounds["pooled"]}
    if plotted := sorted(index for indices in regressor.terms.values() for index in indices)[:_MAX_PLOTTED_TERM_COUNT]:
        plotted_bounds = {name: values[:, plotted] for name, values in bounds.items()}
        forest = partial(plots.forest, [regressor.names[i] for i in plotted], plotted_bounds, label, bool(ratio_name))
        parts.append(Plot(f"Each {label} with its {interval}.", forest))
    return Section(regressor.formula.text.strip(), parts)


def _stack_bounds(columns: TableColumns) -> Array:
    return np.array([columns[name] for name in ("estimate", "lower", "upper")])


def _format_interval(bounds: Array) -> list[Figure]:
    """Format an estimate and its interval, with more than three digits if the two ends would otherwise read alike."""
    if not np.isfinite(bounds).all():
        return [Figure(NOTHING)] * 2
    narrowness = abs(bounds[0]) / max(bounds[2] - bounds[1], 1e-300)
    number_format = f".{int(np.clip(np.log10(narrowness + 1) + 2.5, 3, 8))}g"
    estimate, lower, upper = (number(value, number_format) for value in bounds)
    return [estimate, Figure(f"{lower} to {upper}")]

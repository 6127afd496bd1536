"""A paper's Table 1: each column by group, as observed and pooled over draws."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.errors import InputError
from unmiss.forks import fork_safe
from unmiss.impute.uncertainty import check_level
from unmiss.inference.analysis_draws import AnalysisDraws
from unmiss.inference.analysis_plan import AnalysisPlan
from unmiss.inference.descriptive_statistics import DescriptiveEstimator, Domain, Variable
from unmiss.inference.draw_input import DrawInput, add_categorical, create_settings, detect_for_draws
from unmiss.inference.draw_setup import set_up_draws
from unmiss.inference.families import check_suspected_codes
from unmiss.inference.imputations import DrawOptions
from unmiss.inference.levels import Level, list_domains, list_levels
from unmiss.inference.summary import POOLING
from unmiss.inference.table_one_layout import build_sections, format_table
from unmiss.inference.visit_detection import denotes_time
from unmiss.parameters import Columns, Seed, TableLike
from unmiss.progress import Progress, progress_bar
from unmiss.report.page import Page
from unmiss.report.result import Report
from unmiss.report.wording import counted, names, records, short
from unmiss.seeding import seed_from
from unmiss.structure.ambiguities import warn_about_ambiguities
from unmiss.structure.panel.schedule import encode_keys
from unmiss.table.column import SkipReason
from unmiss.table.frames.dispatch import wrap_frame
from unmiss.table.kinds import PRIVATE_KINDS
from unmiss.table.settings import ColumnSettings, is_auto
from unmiss.table.table import Table

_MAX_LEVEL_COUNT = 32  # of a column that is not named in `columns`
_MAX_GROUP_COUNT = 32


class TableOne(Report):
    """Each column's summary by group. It prints as text, shows in a notebook, and has `to_html`.

    Attributes
    ----------
    formatted : table
        The table as a paper prints it, in text: for each group, a column as observed and a column pooled.
    table : table
        A row for each group, column and level: `n_missing`; `count, mean, sd, median, q1, q3` as observed; the same
        with the prefix `pooled_`; and the pooled mean's `std_error, df, lower, upper, fmi`. A level's mean is its
        proportion.
    methods : str
        A paragraph for a paper.
    notes : list of str

    Examples
    --------
    >>> import polars as pl, unmiss
    >>> pets = pl.DataFrame({"kilos": [4.1, 2.2, 9.3, 4.6, 1.9, None] * 9, "pet": ["cat", "hen"] * 27})
    >>> unmiss.summarize(pets, m=3).formatted.columns
    ['characteristic', 'Overall, observed', 'Overall, pooled']
    """

    def __init__(
        self, draw_input: DrawInput, columns: Columns, level: float, options: DrawOptions, progress: Progress
    ) -> None:
        check_level(level)
        table, design, self.notes = draw_input.detection.table, draw_input.design, list[str]()
        row_mask = _select_rows(draw_input, design.domain_indices, self.notes)
        variables = _list_variables(table, columns, [*design.column_indices, *design.domain_indices], self.notes)
        column_indices = [*(variable.column_index for variable in variables), *design.domain_indices]
        check_suspected_codes(table, column_indices)
        sample = design.build_sample_design(table) if design.column_indices else None
        if sample:
            row_mask &= sample.weights > 0
        groups = list_domains(table, design.domain_indices)
        domains = [Domain("Overall", ()), *(Domain(_format_group(table, levels), levels) for levels in groups)]

        setup = set_up_draws(draw_input, options.plan, options.seed)
        source = AnalysisDraws(setup, column_indices, options, progress)
        self._summary = summary = source.summary
        estimator = DescriptiveEstimator(source, row_mask, sample, level)
        statistics = [estimator.describe_domain(domain, variables) for domain in domains]
        rows = [row for domain_statistics in statistics for row in domain_statistics.rows]
        self._columns = {name: [row[name] for row in rows] for name in rows[0]}
        self.table = table.frame.build_table(self._columns)
        self._formatted = format_table(
            statistics, variables, is_weighted=design.is_survey, is_imputed=source.uses_sampler
        )
        self.formatted = table.frame.build_table(self._formatted)

        self.notes += summary.notes
        sentences = [
            summary.methods.removesuffix(POOLING).rstrip(),
            "Numbers are summarized by the mean with the standard deviation and by the median with the quartiles, and "
            "categories by counts with percentages of the non-missing values.",
        ]
        if source.uses_sampler:
            sentences.append(
                "Means and proportions were pooled by Rubin's rules, proportions on the logit scale. Variances, "
                "quantiles and counts were averaged over the imputations."
            )
        if sample:
            sentences.append(design.describe_variance(table, sample.select_rows(row_mask)))
        if design.is_survey:
            self.notes.append("Counts are of rows, and all other figures are weighted.")
            sentences.append("Counts are unweighted.")
        self.methods = " ".join(sentences)
        sections = [*build_sections(self._formatted, source.uses_sampler), *summary.list_detail_sections(self.methods)]
        facts = [
            (f"{np.count_nonzero(row_mask):,}", "rows"),
            (str(len(variables)), "columns"),
            (str(options.m), "draws"),
        ]
        super().__init__(Page("Table 1", facts, [summary.reading[0], *self.notes], sections))

    def to_dict(self) -> dict[str, Any]:
        """The result as JSON can hold it.

        Returns
        -------
        dict

        Examples
        --------
        >>> import polars as pl, unmiss
        >>> pets = pl.DataFrame({"kilos": [4.1, 2.2, 9.3, 4.6, 1.9, None] * 9, "pet": ["cat", "hen"] * 27})
        >>> unmiss.summarize(pets, m=3).to_dict()["table"][0]["n_missing"]
        9
        """
        return {
            "table": records(self._columns),
            "formatted": records(self._formatted),
            "imputation": self._summary.to_dict(),
            "methods": self.methods,
            "warnings": self.notes,
        }


def detect_for_summary(data: Any, settings: ColumnSettings, by: Columns, plan: AnalysisPlan) -> DrawInput:
    """Detect the structure of a table whose `by` columns are categories, and terms of each imputation model."""
    frame = wrap_frame(data)
    indices = list(dict.fromkeys(frame.get_indices(by)))
    if excluded := set(indices).intersection(frame.get_indices(settings.exclude)):
        raise InputError(f"by names {frame.names[min(excluded)]!r}, which is excluded.")
    draw_input = detect_for_draws(data, add_categorical(settings, frame, indices), None, plan, replaces_limits=True)
    table = draw_input.detection.table
    if indices and encode_keys([table.cells[index] for index in indices]).max() >= _MAX_GROUP_COUNT:
        raise InputError(f"by forms over {_MAX_GROUP_COUNT} groups. Name columns with few levels, such as the arm.")
    return replace(draw_input, design=replace(draw_input.design, domain_indices=indices))


def _format_group(table: Table, levels: Sequence[Level]) -> str:
    """A number or a truth value needs its column's name."""
    return ", ".join(
        str(level) if isinstance(level.label, str) else f"{table.names[level.column_index]} = {level}"
        for level in levels
    )


def _select_rows(draw_input: DrawInput, group_indices: Sequence[int], notes: list[str]) -> Array:
    """Return the mask of the rows to summarize: no spacers, and of repeated visits only each subject's first."""
    table, settings = draw_input.detection.table, draw_input.detection.options.settings
    row_mask, panel_spec = np.ones(table.frame.n_rows, bool), table.schema.panel_spec
    row_mask[table.empty_rows] = False
    if not panel_spec or not panel_spec.group_indices or not panel_spec.time_indices:
        return row_mask
    time_index = panel_spec.time_indices[0]
    if time_index in group_indices or (
        is_auto(settings.time) and time_index >= 0 and not denotes_time(table, time_index)
    ):
        return row_mask
    order, panel = table.sorted_panel
    row_mask[order] &= panel.firsts
    notes.append(
        f"Rows are {panel_spec}, so the table describes the first row of each of "
        f"{counted(int(row_mask.sum()), 'subject')}. To count every row, use group=None and time=None (--independent)."
    )
    return row_mask


def _list_variables(table: Table, names_or_none: Columns, used_indices: list[int], notes: list[str]) -> list[Variable]:
    """Return the named columns, or by default all that can be summarized and have no other role."""
    panel_spec, variables, omitted = table.schema.panel_spec, [], []
    key_indices = panel_spec.column_indices if panel_spec and panel_spec.time_indices else []
    indices = table.frame.get_indices(names_or_none)
    for index in dict.fromkeys(indices) or (
        i for i in range(len(table.names)) if i not in (*used_indices, *key_indices)
    ):
        column, reason = table.schema.columns[index], None
        is_categorical = column.has_labels or len(column.allowed_values) == 2
        if column.kind in (*PRIVATE_KINDS, "empty") or column.skip_reason is SkipReason.EXCLUDED:
            reason = str(column.skip_reason)
        elif column.kind in ("date", "time"):
            reason = column.kind
        elif len(column.labels) > _MAX_LEVEL_COUNT and not indices:
            reason = f"{len(column.labels):,} levels"
        if reason is None:
            levels = list_levels(table, index) if is_categorical else []
            variables.append(Variable(index, str(table.names[index]), levels))
        elif indices:
            raise InputError(f"Cannot summarize {column.name!r} ({reason}). Name it as numeric or categorical.")
        elif column.skip_reason is not SkipReason.EXCLUDED:
            omitted.append(f"{short(column.name, 20)} ({reason})")
    if not variables:
        raise InputError("The table has no column of numbers or categories to summarize.")
    if omitted:
        notes.append(f"The table leaves out {names(omitted, 10)}.")
    return variables


@fork_safe
def summarize(
    table: TableLike,
    by: Columns = None,
    *,
    columns: Columns = None,
    m: int = 20,
    level: float = 0.95,
    weights: Hashable | None = None,
    strata: Columns = None,
    cluster: Hashable | None = None,
    fpc: Hashable | None = None,
    detect: bool = True,
    random_state: Seed = 0,
    n_jobs: int | None = None,
    verbose: bool | None = None,
    **settings: Any,
) -> TableOne:
    """A paper's Table 1: means, quartiles and percentages by group, as observed and after multiple imputation.

    Parameters
    ----------
    table : pandas, polars or pyarrow table
        Of a table with repeated visits, each subject's first row is summarized.
    by : a column or several, optional
        The groups, such as the arms.
    columns : a column or several, optional
        Those to summarize, in order. By default all numbers and categories. The others still help to draw the gaps.
    m : int
        The number of draws.
    level : float
        The coverage of the pooled means' intervals.
    weights, strata, cluster, fpc : columns, optional
        A survey's design, as for `analyze`.
    detect, random_state, n_jobs, verbose
        As for `multiply_impute`.
    **settings
        Its other parameters, such as `group`, `categorical`, `exclude` and `missing_values`.

    Returns
    -------
    TableOne
        `formatted` is the table for a paper, and `table` has its numbers.

    Examples
    --------
    >>> import polars as pl, unmiss
    >>> pets = pl.DataFrame({"kilos": [4.1, 2.2, 9.3, 4.6, 1.9, None] * 9, "pet": ["cat", "hen"] * 27})
    >>> unmiss.summarize(pets, by="pet", m=3).table.select("group", "n_missing").rows()
    [('Overall', 9), ('cat', 0), ('hen', 9)]
    """
    plan = AnalysisPlan(detect=detect, weights=weights, strata=strata, cluster=cluster, fpc=fpc)
    options = DrawOptions(m, seed_from(random_state), n_jobs, plan=plan)
    draw_input = detect_for_summary(table, create_settings("summarize", settings), by, plan)
    warn_about_ambiguities(draw_input.detection.base_table)
    with progress_bar(verbose) as progress:
        result = TableOne(draw_input, columns, level, options, progress)
    for message in result._summary.warnings:
        warnings.warn(message, stacklevel=3)
    return result

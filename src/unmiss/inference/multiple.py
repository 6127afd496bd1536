"""Multiple imputation of a table."""

import warnings
from collections.abc import Hashable, Iterator
from itertools import chain
from typing import Any

from unmiss.forks import fork_safe
from unmiss.impute.unfilled import find_unfilled_columns, warn_about_unfilled
from unmiss.inference.analysis_plan import AnalysisPlan
from unmiss.inference.draw_input import detect_for_draws
from unmiss.inference.imputations import DrawOptions, Imputations
from unmiss.inference.summary import PLOTTED_DRAWS, DrawSummary
from unmiss.parameters import (
    Bounds,
    Censored,
    Columns,
    Expressions,
    FilePath,
    MissingValues,
    Predictors,
    Seed,
    Shifts,
    TableLike,
)
from unmiss.progress import progress_bar
from unmiss.seeding import seed_from
from unmiss.structure.ambiguities import warn_about_ambiguities
from unmiss.table.settings import AUTO, ColumnSettings


class Draws(list[Any]):
    """The list of tables that `multiply_impute` returns."""

    _summary: DrawSummary

    def summary(self) -> DrawSummary:
        """Each column's model and terms, the convergence, and a paragraph for a paper's methods.

        Returns
        -------
        DrawSummary

        Examples
        --------
        >>> import polars as pl, unmiss
        >>> pets = pl.DataFrame({"legs": [4, 2] * 20, "pet": ["cat", "hen"] * 19 + [None, None]})
        >>> unmiss.multiply_impute(pets, m=3).summary().methods.split(" with ")[0]
        'Missing values in pet (5%) were multiply imputed (3 imputations)'
        """
        return self._summary

    def to_html(self, path: FilePath | None = None) -> str:
        """The summary as a page, with the chains' traces, and observed against drawn values.

        Parameters
        ----------
        path : str or Path, optional
            Write it there too.

        Returns
        -------
        str

        Examples
        --------
        >>> import polars as pl, unmiss
        >>> pets = pl.DataFrame({"legs": [4, 2] * 20, "pet": ["cat", "hen"] * 19 + [None, None]})
        >>> "Observed and drawn" in unmiss.multiply_impute(pets, m=3).to_html()
        True
        """
        return self._summary.to_html(path)


@fork_safe
def multiply_impute(
    table: TableLike,
    m: int = 20,
    *,
    formula: str | None = None,
    group: Columns = AUTO,
    time: Columns = AUTO,
    predictors: Predictors = None,
    by: Columns = None,
    detect: bool = True,
    weights: Hashable | None = None,
    strata: Columns = None,
    cluster: Hashable | None = None,
    fpc: Hashable | None = None,
    shift: Shifts = None,
    categorical: Columns = None,
    numeric: Columns = None,
    only: Columns = None,
    exclude: Columns = None,
    bounds: Bounds = None,
    censored: Censored = "auto",
    missing_values: MissingValues = None,
    keep: MissingValues = None,
    derived: Expressions = None,
    where: Expressions = None,
    rules: bool = True,
    transforms: bool = True,
    random_state: Seed = 0,
    n_jobs: int | None = None,
    verbose: bool | None = None,
) -> Draws:
    """Draw several plausible completions of a table, to analyse one by one and combine with `pool`.

    Use this rather than one fill whenever you will report a p-value or a confidence interval. Inside
    `joblib.parallel_config`, the chains run on that backend, with the same result.

    Parameters
    ----------
    table : pandas, polars or pyarrow table, or array
        It must hold every column of the analysis, the outcome above all.
    m : int
        The number of draws.
    formula : str, optional
        The analysis to come, such as "y ~ arm * sex + (1 | site)". Its terms always enter the model.
    group, time : "auto", a column, several columns, or None
        What rows share, such as a patient or a school, and what orders them. None keeps rows independent.
    predictors : dict, optional
        The model of a column: with `{"y": ["arm", "age"]}` these enter it, and no other column informs its draws.
    by : a column or several, optional
        Impute each arm, or each combination of these columns' values, from its own rows.
    detect : bool
        False turns off every detector and every search of the data for a model. Stated options still apply.
    weights, strata, cluster, fpc : columns, optional
        A survey's design, as for `analyze`. The model then holds the strata, a random effect of the cluster, and the
        weight with its products with the formula's terms.
    shift : dict, optional
        What to add to a column's drawn values, or to the log odds of one with two levels: `{"y": 2}`, or for the rows
        that meet a condition, `{"y": {"arm = 'drug'": 2}}`.
    categorical, numeric, only, exclude, bounds, censored, missing_values, keep
        As for `unmiss.Imputer`.
    derived, where, rules, transforms, random_state, n_jobs, verbose
        As for `unmiss.Imputer`.

    Returns
    -------
    list of tables
        Of the same library, and differing only in the gaps. The list also has `summary()` and `to_html(path)`.

    Examples
    --------
    >>> import polars as pl, unmiss
    >>> pets = pl.DataFrame({"legs": [4, 2] * 20, "pet": ["cat", "hen"] * 19 + [None, None]})
    >>> [table["pet"].null_count() for table in unmiss.multiply_impute(pets, m=3)]
    [0, 0, 0]
    """
    given = locals()
    settings = ColumnSettings(**{name: given[name] for name in ColumnSettings.__annotations__ if name in given})
    plan = AnalysisPlan(predictors, by, detect, weights=weights, strata=strata, cluster=cluster, fpc=fpc)
    options = DrawOptions(m, seed_from(random_state), n_jobs, shift, plan)
    draw_input = detect_for_draws(table, settings, formula, plan)
    warn_about_ambiguities(draw_input.detection.base_table)
    with progress_bar(verbose) as progress:
        imputations = Imputations.draw(draw_input, options, progress)
        summary, frames = summarize_draws(imputations)
    warn_about_unfilled(imputations.table.schema, find_unfilled_columns(imputations.table))
    for message in summary.warnings:
        warnings.warn(message, stacklevel=3)
    draws = Draws(frames)
    draws._summary = summary
    return draws


def summarize_draws(imputations: Imputations) -> tuple[DrawSummary, Iterator[Any]]:
    """Return the summary, and the completed frames, which are built one at a time."""
    indices = range(imputations.options.m)
    plotted_values = [imputations.get_values(index) for index in indices[:PLOTTED_DRAWS]]
    all_values = chain(plotted_values, map(imputations.get_values, indices[PLOTTED_DRAWS:]))
    return DrawSummary(imputations, plotted_values), map(imputations.build_frame, all_values)

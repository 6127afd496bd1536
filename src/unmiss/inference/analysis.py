"""From a table with gaps to a pooled regression, in one step."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from unmiss.forks import fork_safe
from unmiss.inference.analysis_input import AnalysisInput, detect_for_analysis
from unmiss.inference.analysis_page import build_analysis_page, build_mean_sections, build_visit_plot_section
from unmiss.inference.analysis_plan import AnalysisPlan
from unmiss.inference.analysis_text import describe_means, list_notes, write_methods
from unmiss.inference.draw_input import create_settings
from unmiss.inference.fits import require_statsmodels
from unmiss.inference.imputations import DrawOptions
from unmiss.inference.marginal_means import MeansQuery
from unmiss.inference.model_options import ModelOptions
from unmiss.inference.pooled_model import PooledModel
from unmiss.inference.regression.fit import Fit
from unmiss.inference.sensitivity import compute_tipping_grid, find_tipping_point
from unmiss.inference.tipping import TippingPoint
from unmiss.inference.tipping_grid import TippingGrid
from unmiss.parameters import Columns, Predictors, Seed, Shifts, TableLike
from unmiss.progress import Progress, progress_bar
from unmiss.report.result import Report
from unmiss.report.wording import records
from unmiss.seeding import seed_from
from unmiss.structure.ambiguities import warn_about_ambiguities


class Analysis(Report):
    """A regression pooled over draws. It prints as text, shows in a notebook, and has `to_html`.

    Attributes
    ----------
    table : table
        What `pool` returns. Coefficients of the models that have `ratios` are logarithms.
    ratios : table or None
        The same with `estimate`, `lower` and `upper` as odds, rate or hazard ratios.
    complete_cases : table or None
        `term, estimate, std_error, df, p_value, lower, upper` from the rows without a gap, if they can be fitted.
    tests : table
        `term, statistic, df1, df2, p_value` for each term as a whole, as from `pool_test`.
    variances : table or None
        `group, term, variance` for a mixed model's random effects and its residual, averaged over the draws.
    means, contrasts : table or None
        For an MMRM, `estimate_means` and `estimate_contrasts` of its arms by visit.
    theta : float or None
        A negative binomial model's shape.
    family : str
    methods : str
        A paragraph for a paper.
    notes : list of str

    Examples
    --------
    >>> import polars as pl, unmiss
    >>> pets = pl.DataFrame({"kilos": [4.1, 2.2, 9.3, 4.6, 1.9, None] * 9, "pet": ["cat", "hen", "dog"] * 18})
    >>> unmiss.analyze(pets, "kilos ~ pet", m=5).tests["df1"].to_list()
    [2]
    """

    def __init__(
        self, analysis_input: AnalysisInput, options: DrawOptions, progress: Progress, query: MeansQuery | None = None
    ) -> None:
        self._model = model = PooledModel.fit(analysis_input, options, progress)
        self.family, self.theta = model.regressor.family, model.theta
        self.notes, self.methods = list_notes(model), write_methods(model)
        arm, visit = model.get_arm_and_visit_names()
        if query is None and model.regressor.measures and (arm, visit) != (None, None):
            query = MeansQuery(arm, visit)
        means, contrasts = model.marginals.run_query(query) if query else (None, None)
        sections = build_mean_sections(model, means, contrasts)
        if means:
            self.methods += f" {describe_means(model)}"
        elif visit is not None and self.family != "cox" and not model.regressor.outcome_levels:
            sections.append(build_visit_plot_section(model, arm, visit))
        self._tables: dict[str, Any] = model.tables | {
            "means": means and means.columns,
            "contrasts": contrasts and contrasts.columns,
        }
        self.table, self.ratios, self.complete_cases, self.tests, self.variances, self.means, self.contrasts = (
            columns and model.table.frame.build_table(columns) for columns in self._tables.values()
        )
        complete_row_count = model.complete_fit.n_rows if isinstance(model.complete_fit, Fit) else 0
        self._sizes = {"rows": model.fits[0].n_rows, "complete_rows": complete_row_count, "draws": options.m}
        super().__init__(build_analysis_page(model, self._sizes, self.notes, self.methods, sections))

    def estimate_means(
        self, column: Columns = None, by: Columns = None, *, at: Mapping[Any, Any] | None = None, at_means: bool = False
    ) -> Any:
        """The mean prediction if every row had each level of a predictor: a mean, a proportion or a rate.

        Parameters
        ----------
        column : optional
            A predictor, such as the arm. Without one, the mean of all rows.
        by : a column or several, optional
            Other predictors to set to each of their levels, such as the visit.
        at : dict, optional
            The values to set a predictor to, as in `{"age": [40, 60]}`.
        at_means : bool
            Predict at the mean of each column of the design matrix, and do not average the rows' predictions. It makes
            no difference to a linear model.

        Returns
        -------
        table
            Like `table`, with the levels after `term`. An ordinal or multinomial model has a row for each outcome.

        Examples
        --------
        >>> import polars as pl, unmiss
        >>> pets = pl.DataFrame({"kilos": [4.1, 2.2, 9.3, 4.6, 1.9, None] * 9, "pet": ["cat", "hen", "dog"] * 18})
        >>> unmiss.analyze(pets, "kilos ~ pet", m=5).estimate_means("pet")["pet"].to_list()
        ['cat', 'dog', 'hen']
        """
        return self._model.table.frame.build_table(
            self._model.marginals.estimate_means(column, by, at, at_means).columns
        )

    def estimate_contrasts(
        self,
        column: Hashable,
        by: Columns = None,
        *,
        reference: Hashable | None = None,
        scale: str | None = None,
        at: Mapping[Any, Any] | None = None,
        at_means: bool = False,
    ) -> Any:
        """Compare the mean at each level of a predictor with that at a reference level. No p-value is adjusted.

        Parameters
        ----------
        column
            A predictor, such as the arm.
        by, at, at_means
            As for `estimate_means`.
        reference : optional
            By default the analysis' reference arm, or else a level such as placebo or control, or else the first.
        scale : "difference", "ratio" or "link", optional
            By default the difference of the means. "link" is that of the linear predictors, such as a log odds ratio,
            and is a Cox model's only scale.

        Returns
        -------
        table
            Like `table`, with the levels after `term`.

        Examples
        --------
        >>> import polars as pl, unmiss
        >>> pets = pl.DataFrame({"kilos": [4.1, 2.2, 9.3, 4.6, 1.9, None] * 9, "pet": ["cat", "hen", "dog"] * 18})
        >>> unmiss.analyze(pets, "kilos ~ pet", m=5).estimate_contrasts("pet")["term"].to_list()
        ['dog - cat', 'hen - cat']
        """
        contrasts = self._model.marginals.estimate_contrasts(column, by, reference, at, at_means, scale)
        return self._model.table.frame.build_table(contrasts.columns)

    def tipping_point(
        self,
        term: str | None = None,
        column: Hashable | None = None,
        *,
        where: str | None = None,
        shifts: Sequence[float] | None = None,
    ) -> TippingPoint:
        """How far a column's drawn values must be shifted before a term's interval holds zero.

        Parameters
        ----------
        term : str, optional
            A coefficient, or a term that has only one. By default the formula's first. For an MMRM it may be a term of
            `contrasts`, and is by default that of the last visit.
        column : optional
            The one to shift. By default the outcome.
        where : str, optional
            An SQL condition on the rows to shift, such as "arm = 'drug'".
        shifts : sequence of float, optional
            Those to try. By default up to three standard deviations either way, or six in log odds.

        Returns
        -------
        TippingPoint

        Examples
        --------
        >>> import polars as pl, unmiss
        >>> pets = pl.DataFrame({"kilos": [4.1, 3.2, 5.3, 3.6, 4.4, None] * 9, "pet": ["cat", "hen"] * 27})
        >>> unmiss.analyze(pets, "kilos ~ pet", m=5).tipping_point().point > 0
        True
        """
        return find_tipping_point(self._model, term, column, where, shifts)

    def tipping_grid(
        self,
        arm: Hashable | None = None,
        *,
        levels: Sequence[Hashable] | None = None,
        term: str | None = None,
        column: Hashable | None = None,
        shifts: Sequence[float] | None = None,
    ) -> TippingGrid:
        """The treatment effect under every pair of shifts of the drawn values in two arms.

        Parameters
        ----------
        arm : optional
            The column of the arms. By default the reference's, or else a categorical predictor.
        levels : two labels, optional
            The treated arm and the control arm. They are needed if there are more than two.
        term : str, optional
            A coefficient to follow. By default the contrast of the two arms, at the last visit if there are visits.
        column : optional
            The one to shift. By default the outcome.
        shifts : sequence of float, optional
            Those to try in each arm. By default up to two standard deviations either way, or four in log odds.

        Returns
        -------
        TippingGrid

        Examples
        --------
        >>> import polars as pl, unmiss
        >>> pets = pl.DataFrame({"kilos": [4.1, 3.2, 5.3, 3.6, None, None] * 9, "pet": ["cat", "hen"] * 27})
        >>> unmiss.analyze(pets, "kilos ~ pet", m=5).tipping_grid("pet", shifts=[3]).table["tipped"].any()
        True
        """
        return compute_tipping_grid(self._model, arm, levels, term, column, shifts)

    def to_dict(self) -> dict[str, Any]:
        """The result as JSON can hold it.

        Returns
        -------
        dict

        Examples
        --------
        >>> import polars as pl, unmiss
        >>> pets = pl.DataFrame({"kilos": [4.1, 2.2, 9.3, 4.6, 1.9, None] * 9, "pet": ["cat", "hen", "dog"] * 18})
        >>> unmiss.analyze(pets, "kilos ~ pet", m=5).to_dict()["complete_rows"]
        45
        """
        model, added_visits = self._model, self._model.added_visits
        return {
            "formula": model.regressor.formula.text,
            "family": self.family,
            **self._sizes,
            **{name: columns and records(columns) for name, columns in self._tables.items()},
            "theta": self.theta,
            "added_rows": added_visits.row_count if added_visits else 0,
            "imputation": model.source.summary.to_dict(),
            "methods": self.methods,
            "warnings": self.notes,
        }


@fork_safe
def analyze(
    table: TableLike,
    formula: str,
    *,
    family: str = "auto",
    m: int = 20,
    level: float = 0.95,
    weights: Hashable | None = None,
    strata: Columns = None,
    cluster: Hashable | None = None,
    fpc: Hashable | None = None,
    robust: bool = False,
    reference: Mapping[Any, Any] | None = None,
    strategy: str | None = None,
    add_visits: bool = True,
    shift: Shifts = None,
    predictors: Predictors = None,
    by: Columns = None,
    detect: bool = True,
    random_state: Seed = 0,
    n_jobs: int | None = None,
    verbose: bool | None = None,
    **columns: Any,
) -> Analysis:
    """Draw a table's gaps, fit a regression to each draw, and pool the results. It needs `unmiss[stats]`.

    Parameters
    ----------
    table : pandas, polars or pyarrow table
        Columns that the formula does not name still help to draw the gaps.
    formula : str
        Such as "y ~ arm + age", "score ~ arm * week + (1 + week | patient)" or "Surv(months, died) ~ arm".
    family : str
        "linear", "logistic", "poisson", "negative_binomial", "ordinal", "multinomial", "cox", "mixed",
        "mixed_logistic" or "mmrm". "auto" is logistic for an outcome of two levels, ordinal or multinomial for other
        categories, Cox for `Surv` and else linear, and mixed for a random term. An MMRM takes `group` and `time`.
    m : int
        The number of draws.
    level : float
        The coverage of the intervals.
    weights, strata, cluster : columns, optional
        A survey's sampling weights, strata and first-stage units. They enter the draws and the standard errors.
    fpc : a column, optional
        Each stratum's number of first-stage units in the population, or its sampling fraction.
    robust : bool
        Use sandwich standard errors, as any of the four columns above implies.
    reference : dict, optional
        For an MMRM, the arm whose means a dropout follows, as in `{"arm": "placebo"}`.
    strategy : "jump_to_reference", "copy_reference", "copy_increments" or "mar", optional
        How a dropout follows them. With a `reference`, the default is the first.
    add_visits : bool
        Where subjects share a schedule, add a row for each visit that has none, and impute it.
    shift, predictors, by, detect, random_state, n_jobs, verbose
        As for `multiply_impute`.
    **columns
        Its other parameters, such as `group`, `categorical`, `exclude` and `missing_values`.

    Returns
    -------
    Analysis
        Its `table` is what `pool` returns.

    Examples
    --------
    >>> import polars as pl, unmiss
    >>> pets = pl.DataFrame({"body mass": [4.1, 2.2, 9.3, 4.6, 1.9, None] * 9, "pet": ["cat", "hen", "dog"] * 18})
    >>> unmiss.analyze(pets, "body mass ~ pet", m=5).table["term"].to_list()
    ['Intercept', 'pet[T.dog]', 'pet[T.hen]']
    """
    require_statsmodels()
    settings = create_settings("analyze", columns)
    plan = AnalysisPlan(predictors, by, detect, weights=weights, strata=strata, cluster=cluster, fpc=fpc)
    options = DrawOptions(m, seed_from(random_state), n_jobs, shift, plan)
    model_options = ModelOptions(formula, family, level, add_visits, robust, reference, strategy)
    analysis_input = detect_for_analysis(table, settings, plan, model_options)
    warn_about_ambiguities(analysis_input.draw_input.detection.base_table)
    with progress_bar(verbose) as progress:
        result = Analysis(analysis_input, options, progress)
    for message in result._model.source.summary.warnings:
        warnings.warn(message, stacklevel=3)
    return result

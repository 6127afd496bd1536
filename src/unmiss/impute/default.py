"""The default imputer."""

import sys
from dataclasses import replace
from operator import add
from typing import Any

from sklearn.utils.validation import check_is_fitted

from unmiss.errors import listing
from unmiss.forks import fork_safe
from unmiss.impute.base import BaseImputer
from unmiss.impute.fills import predict_fills, tabulate_quality
from unmiss.impute.fitted import Fitted
from unmiss.impute.series_summary import SeriesSummary, count_edge_fills, find_edge_cells
from unmiss.impute.uncertainty import build_uncertainty_table, check_level
from unmiss.models.default import METHOD_SPEC
from unmiss.models.problem import Learned, MethodSpec, Problem
from unmiss.parallel import thread_count
from unmiss.parameters import Columns, Records, TableLike
from unmiss.progress import is_watched
from unmiss.structure.censoring.messages import format_limit, get_limit_records
from unmiss.table.frames.dispatch import is_instance
from unmiss.table.writeback import get_fillable_rows

_MAX_COLUMN_LINE_COUNT = 10


class Imputer(BaseImputer):
    """Fill a table's gaps with best guesses. Start here: it takes mixed columns and any shape, and needs no tuning.

    Each column is predicted once, by a blend of a joint Gaussian, similar rows and boosted trees, and tested on cells
    that it did not learn from. Wide tables switch to a single Gaussian, corrected by a network if there are enough
    rows. For p-values and confidence intervals use `multiply_impute` instead.

    Parameters
    ----------
    {shared}

    Examples
    --------
    >>> import polars as pl, unmiss
    >>> pets = pl.DataFrame({"legs": [4, 2] * 20, "pet": ["cat", "hen"] * 19 + [None, None]})
    >>> unmiss.Imputer().fit_transform(pets)["pet"].tail(2).to_list()
    ['cat', 'hen']
    """

    def _learn(self, problem: Problem) -> Learned:
        return METHOD_SPEC.learn(problem)

    def _get_method_spec(self) -> MethodSpec:
        return replace(METHOD_SPEC, learn=self._learn)

    @fork_safe
    def uncertainty(self, X: TableLike | Records, level: float = 0.9) -> Any:
        """How sure each fill of a table is.

        Parameters
        ----------
        X : table or records
        level : float
            The share of true values that the intervals should hold, among cells like those observed.

        Returns
        -------
        table
            Per filled cell: its `row` (a position) and `column`; a number's `value`, `lower` and `upper`; a `label`
            and its `probability`. Dates are in days since 1970 and times in seconds, and spelled out in `label`.

        Examples
        --------
        >>> import polars as pl, unmiss
        >>> pets = pl.DataFrame({"legs": [4, 2] * 20, "pet": ["cat", "hen"] * 19 + [None, None]})
        >>> imputer = unmiss.Imputer().fit(pets)
        >>> imputer.uncertainty(pets).select("row", "label").rows()
        [(38, 'cat'), (39, 'hen')]
        """
        check_is_fitted(self)
        check_level(level)
        table = self._apply_schema(X)
        return build_uncertainty_table(*predict_fills(self.fitted_, table, thread_count(self.n_jobs), level))


@fork_safe
def fill(table: TableLike, *, group: Columns = "auto", time: Columns = "auto", **parameters: Any) -> Any:
    """Fill a table's gaps, as the command does. Rows learn from one another if a group or a time links them.

    At a terminal, in a notebook or if `verbose`, it names the links and limits in use, and the gaps that it leaves.

    Parameters
    ----------
    table : pandas, polars, pyarrow or Dask table, or array
    group, time : name or names of columns or of a pandas index, "auto" or None
        "auto" finds them, and uses them if held-out cells gain. None for both keeps the rows independent.
    **parameters
        Any of `Imputer`, such as `add_rows`, `past_only`, `max_gap` or `min_probability`.

    Returns
    -------
    table
        A new one of the same library, in which only the gaps differ.

    Examples
    --------
    >>> import polars as pl, unmiss
    >>> visits = pl.DataFrame({"patient_id": [k // 3 for k in range(90)], "sex": ["f", "f", None, "m", None, "m"] * 15})
    >>> unmiss.fill(visits)["sex"].head(6).to_list()
    ['f', 'f', 'f', 'm', 'm', 'm']
    """
    imputer = Imputer(group=group, time=time, **parameters)
    imputer._fills_new_rows = False
    filled = imputer.fit_transform(table)
    if is_watched() if imputer.verbose is None else imputer.verbose:
        for line in _list_summary_lines(imputer.fitted_) + _list_series_lines(imputer.fitted_, table):
            print(line if line.isprintable() else ascii(line), file=sys.stderr)
    return filled


def _list_series_lines(fitted: Fitted, data: TableLike) -> list[str]:
    if is_instance(data, "dask.dataframe", "DataFrame"):
        return []
    table = fitted.read_table(data)
    edge_counts = count_edge_fills(find_edge_cells(table), get_fillable_rows(table))
    return SeriesSummary.create(table, edge_counts, is_whole_table=True).list_sentences()


def _list_summary_lines(fitted: Fitted) -> list[str]:
    schema, unfilled_counts = fitted.schema, fitted.quality.n_unfilled
    if fitted.label_threshold:
        unfilled_counts = list(map(add, unfilled_counts, fitted.label_threshold.uncertain_counts, strict=True))
    lines = [f"Rows are {schema.panel_spec}."] if schema.panel_spec else []
    if fitted.row_order_names:
        lines.append(f"Adjacent rows help to fill {listing(fitted.row_order_names, 4)}.")
    lines += fitted.list_predictor_sentences()
    lines += map(format_limit, get_limit_records(schema))
    actions = zip(schema.columns, tabulate_quality(fitted)["action"], unfilled_counts, strict=True)
    return lines + [f"{column.name}: {action}." for column, action, count in actions if count][:_MAX_COLUMN_LINE_COUNT]

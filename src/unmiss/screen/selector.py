"""Screening as a scikit-learn selector."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Literal, Self, cast

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.validation import check_is_fitted

from unmiss.arrays import Array
from unmiss.errors import InputError, listing
from unmiss.forks import fork_safe
from unmiss.parameters import ColumnLike, Columns, FilePath, MissingValues, TableLike
from unmiss.screen.run import is_dask_array, outline, screen
from unmiss.screen.settings import Settings
from unmiss.structure.missing_codes import warn_about_codes
from unmiss.table.cells import Cells, to_key
from unmiss.table.frames.dispatch import convert_to_library, get_requested_library
from unmiss.table.settings import ColumnSettings
lazy from unmiss.screen.page import screen_report


class GroupScreener(SelectorMixin, BaseEstimator):
    """Rank columns, or groups of them, by their association with a target, and keep the best.

    Made for tables with far more columns than rows, and with gaps. Nothing is filled: observed rows are weighted to
    stand for the missing ones, within strata of the class and of the complete columns that drive the gaps. Being
    present at all counts as evidence, and a study of up to 30 rows gets a moderated test.

    Parameters
    ----------
    groups : optional
        A label for each column, a dict from columns to labels, or a dict from labels to lists of columns. A column
        with no label is a group by itself. Lists may overlap, and may name members that were not measured.
    method : "default", "gimcsis", "imcsis" or "summed"
        The default gives calibrated p-values. GIMCSIS is the method of He, Li and Deng (2024), IMCSIS is its form for
        single columns, and "summed" adds the IMCSIS scores of a group's members.
    top : int or "ratio", optional
        Keep this many groups, or those before the largest ratio of a score to the next. By default, n / ln n.
    fdr : float, optional
        Keep instead the groups whose q-value is at most this.
    slices : int, optional
        Cut a numeric target into this many quantile classes. One with many values gets 4, or 5 from 400 rows.
    covariates : names of columns, optional
        Allow for these, such as a batch or an age. They must have no gaps, and are neither ranked nor kept.
    reference : a class, optional
        Measure effects from this class. By default it is one named like "control", or the first in sorted order.
    presence : bool
        Count it as evidence when a column's gaps depend on the target more than the other columns' do.
    drivers : names of columns, optional
        Weight by these complete columns, and skip the search. An empty list weights by the class alone.
    driver_candidates : names of columns, optional
        Search only these for drivers.
    categorical, numeric : names of columns, optional
        Override the inferred kinds. A numeric column's order is tested, however few its values.
    exclude : names of columns, optional
        Neither rank nor keep these.
    missing_values : a value, a list, or a dict of either by column, optional
        Further markers of a gap, such as -999 or "?".
    keep : the same, optional
        Real values that look like codes. Otherwise a suspected code counts as a gap.
    n_jobs : int, optional
        Threads. None uses every core, but keeps to joblib's limit inside a parallel search.
    verbose : bool, optional
        Show progress. None shows it for long fits at a terminal or in a notebook.

    Attributes
    ----------
    ranking_ : table
        Best first: `group`, `score`, `p_value`, `q_value`, `effect`, `direction`, `presence_p_value`, `flag`.
    drivers_ : table
        Patterns of gaps with drivers or unobserved strata: `columns`, `n_missing`, `drivers`, `unobserved_share`.
    flags_ : table
        Each `column` whose values are unusable, and the `flag` that says why. Only its gaps can get it kept.
    result_ : ScreenResult
        All of this as plain data, with `notes` on what was decided and a `summary()`.

    Examples
    --------
    >>> import unmiss
    >>> X = [[0, 1], [0, 0], [0, None], [0, 1], [1, 0], [1, 1], [1, None], [1, 0]]
    >>> screener = unmiss.GroupScreener(top=1).fit(X, list("aaaabbbb"))
    >>> screener.get_support().tolist()
    [True, False]
    """

    def __init__(
        self,
        groups: ColumnLike | Mapping[Any, object] | None = None,
        *,
        method: Literal["default", "gimcsis", "imcsis", "summed"] = "default",
        top: int | Literal["ratio"] | None = None,
        fdr: float | None = None,
        slices: int | None = None,
        covariates: Columns = None,
        reference: object = None,
        presence: bool = True,
        drivers: Columns = None,
        driver_candidates: Columns = None,
        categorical: Columns = None,
        numeric: Columns = None,
        exclude: Columns = None,
        missing_values: MissingValues = None,
        keep: MissingValues = None,
        n_jobs: int | None = None,
        verbose: bool | None = None,
    ) -> None:
        self.__dict__.update((name, value) for name, value in locals().items() if name != "self")

    @fork_safe
    def fit(self, X: TableLike, y: ColumnLike | TableLike | None = None) -> Self:
        """Screen a table against a target.

        Parameters
        ----------
        X : pandas, polars or pyarrow table, or a NumPy or Dask array
        y : labels or numbers
            One for each row, with no gaps. A survival time is two columns: the time, and 1 for an event or 0 if not.

        Returns
        -------
        self

        Examples
        --------
        >>> import unmiss
        >>> X = [[0, 1], [0, 0], [0, None], [0, 1], [1, 0], [1, 1], [1, None], [1, 0]]
        >>> screener = unmiss.GroupScreener(top=1).fit(X, list("aaaabbbb"))
        >>> screener.ranking_["group"].to_list()
        [0, 1]
        """
        given, frame = self.get_params(deep=False), outline(X)
        column_settings = ColumnSettings(
            **{name: given.pop(name) for name in ("categorical", "numeric", "exclude", "missing_values", "keep")}
        )
        settings = Settings(column_settings=column_settings, **given)
        self.result_ = result = screen(X if is_dask_array(X) else frame, y, settings, warn_about_codes)
        self.ranking_ = frame.build_table(result.ranking())
        self.flags_ = frame.build_table({"column": list(result.flags), "flag": list(map(str, result.flags.values()))})
        fields = ("columns", "n_missing", "drivers", "unobserved_share")
        self.drivers_ = frame.build_table({name: [getattr(one, name) for one in result.patterns] for name in fields})
        self.support_ = np.zeros(len(frame.names), bool)
        self.support_[[frame.get_index(name) for name in result.kept_columns]] = True
        self.n_features_in_ = len(frame.names)
        self._names = list(frame.column_indices) if frame.has_names else None
        self.__dict__.pop("feature_names_in_", None)
        if frame.has_names and all(isinstance(name, str) for name in frame.names):
            self.feature_names_in_ = np.array(frame.names, object)
        return self

    @fork_safe
    def fit_transform(self, X: TableLike, y: ColumnLike | TableLike | None = None, **_: object) -> Any:
        """Screen a table and keep its best columns. An Arrow stream is read once for both steps.

        Parameters
        ----------
        X, y
            As for `fit`.

        Returns
        -------
        table
            As from `transform`.

        Examples
        --------
        >>> import unmiss
        >>> X = [[0, 1], [0, 0], [0, None], [0, 1], [1, 0], [1, 1], [1, None], [1, 0]]
        >>> unmiss.GroupScreener(top=1).fit_transform(X, list("aaaabbbb")).shape
        (8, 1)
        """
        return self.fit(X, y).transform(X)

    @fork_safe
    def transform(self, X: TableLike) -> Any:
        """Keep the best columns.

        Parameters
        ----------
        X : table
            If either this or the fitted one is an array, columns go by position and the result is an array.

        Returns
        -------
        table
            Of the same library: the kept columns in fit order, with their gaps and dtypes.

        Examples
        --------
        >>> import unmiss
        >>> X = [[0, 1], [0, 0], [0, None], [0, 1], [1, 0], [1, 1], [1, None], [1, 0]]
        >>> screener = unmiss.GroupScreener(top=1).fit(X, list("aaaabbbb"))
        >>> screener.transform([[7, 8]]).tolist()
        [[7]]
        """
        kept, frame = self.get_support(indices=True).tolist(), outline(X)
        if frame.has_names and self._names is not None:
            names = [self._names[j] for j in kept]
            if absent := [name for name in names if to_key(name) not in frame.column_indices]:
                raise InputError(f"The table lacks {listing(absent)}, which the screening kept.")
            return convert_to_library(
                frame.select([frame.get_index(name) for name in names]), get_requested_library(self)
            )
        if (found := len(frame.names)) != self.n_features_in_:
            raise InputError(
                f"X has {found} features, but GroupScreener is expecting {self.n_features_in_} features as input."
            )
        return cast(Any, X)[:, kept] if is_dask_array(X) else np.asarray(frame.select(kept))

    @fork_safe
    def inverse_transform(self, X: TableLike) -> Array:
        """Put the kept columns back in their places, with zeros in the others, as scikit-learn's selectors do.

        Parameters
        ----------
        X : table
            What `transform` returned. It may have gaps.

        Returns
        -------
        array

        Examples
        --------
        >>> import unmiss
        >>> X = [[0, 1], [0, 0], [0, None], [0, 1], [1, 0], [1, 1], [1, None], [1, 0]]
        >>> screener = unmiss.GroupScreener(top=1).fit(X, list("aaaabbbb"))
        >>> screener.inverse_transform([[7.0], [float("nan")]]).tolist()
        [[7.0, 0.0], [nan, 0.0]]
        """
        if issparse(X):
            return super().inverse_transform(X)
        support, kept = self.get_support(), np.asarray(X)
        if kept.ndim != 2 or kept.shape[1] != support.sum():
            raise InputError(f"X has the shape {kept.shape}, but the screening kept {support.sum():,} columns.")
        if kept.dtype.kind not in "biuf":
            kept = kept.astype(object)
            kept[Cells.from_array(kept.ravel()).missing_mask.reshape(kept.shape)] = np.nan
            with suppress(TypeError, ValueError):  # Labels stay objects.
                kept = kept.astype(float)
        restored = np.zeros((len(kept), len(support)), kept.dtype)
        restored[:, support] = kept
        return restored

    def to_html(self, path: FilePath) -> None:
        """Write the screening as one page that opens offline.

        Parameters
        ----------
        path : str or Path

        Examples
        --------
        >>> import unmiss
        >>> X = [[0, 1], [0, 0], [0, None], [0, 1], [1, 0], [1, 1], [1, None], [1, 0]]
        >>> screener = unmiss.GroupScreener(top=1).fit(X, list("aaaabbbb"))
        >>> screener.to_html("screening.html")
        """
        check_is_fitted(self)
        screen_report(self.result_).to_html(path)

    def _get_support_mask(self) -> Array:
        check_is_fitted(self)
        return self.support_.copy()

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

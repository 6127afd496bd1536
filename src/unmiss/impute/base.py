"""The scikit-learn estimator that every method extends."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Bunch
from sklearn.utils.validation import check_is_fitted

from unmiss.arrays import Array
from unmiss.errors import InputError, join_items
from unmiss.forks import fork_safe
from unmiss.impute.drift.rules import warn_about_contradictions
from unmiss.impute.fills import predict_fills, record_uncertain_counts, set_min_probability, tabulate_quality
from unmiss.impute.fitted import Fitted
from unmiss.impute.fitting import FitResult, FitSettings, fit_model
from unmiss.impute.min_probability import check_min_probability
from unmiss.impute.modelfile import SavedModel, UnstorableError, from_bytes, read_model, to_bytes, write_model
from unmiss.impute.partitioned import fit_partitioned
from unmiss.impute.registry import get_estimator_class, get_method_name, new_imputer
from unmiss.impute.unfilled import find_unfilled_columns, may_be_unfilled, warn_about_unfilled
from unmiss.models.problem import Learned, MethodSpec, Problem
from unmiss.parallel import thread_count
from unmiss.parameters import ColumnLike, FilePath, Records, TableLike, keyword_parameters
from unmiss.progress import progress_bar
from unmiss.seeding import seed_from
from unmiss.structure.ambiguities import warn_about_ambiguities
from unmiss.structure.base import tabulate_structures
from unmiss.structure.missing_codes import warn_about_codes
from unmiss.table.column import SkipReason
from unmiss.table.frames.base import Frame
from unmiss.table.frames.dispatch import (
    convert_to_library,
    create_empty_frame,
    get_requested_library,
    is_instance,
    wrap_frame,
)
from unmiss.table.frames.record_frame import RecordFrame
from unmiss.table.panel_spec import PanelSpec
from unmiss.table.sampling import Sample
from unmiss.table.table import ADDED_ROW_NAME, Table
from unmiss.table.writeback import get_encoded_names
lazy from unmiss.impute.dask_frames import DaskTable, fill_lazily
lazy from unmiss.impute.drift.check import tabulate_drift


@keyword_parameters
class BaseImputer(TransformerMixin, BaseEstimator, FitSettings):
    """Kinds, rounding, write-back, quality and saving. A method supplies `_learn`.

    Parameters
    ----------
    categorical, numeric : names of columns, optional
        Override the inferred kinds. A column named in `numeric` is not rounded.
    only : names of columns, optional
        Fill just these, every gap in them. The other columns still predict.
    exclude : names of columns, optional
        Neither fill these nor predict from them.
    text : "auto", names of columns, or None
        The columns whose words, codes or list items may predict the others. A named column is text, and is not filled.
        "auto" tries free text, identifiers and categories of many levels. Only `Imputer` learns from them.
    coordinates : "auto", a pair of names, or None
        A latitude and a longitude in degrees, or planar coordinates. `Imputer` then learns from the nearest rows.
    bounds : dict, optional
        `(low, high)` for a column's fills, in place of its observed range. Either may be None. They truncate a fill's
        distribution, and if they leave out most observed values, the gaps are learned from as censored.
    censored : "auto", "all", False, or names of columns
        "auto" allows for low values that drop out of a table of like measurements, and learns from cells such as
        "<0.25" and "ND". Those cells are replaced in the columns named, or in "all". False turns both off.
    missing_values : a value, a list, or a dict of either by column, optional
        Further markers of a gap, such as -999 or "?".
    keep : a value, a list, or a dict of either by column, optional
        Real values that look like markers or codes. Otherwise a suspected code is kept but not learned from.
    derived : dict, optional
        Columns that are an SQL expression of others, such as `{"bmi": "weight / power(height, 2)"}`.
    where : dict, optional
        For a column, an SQL condition such as "year >= 2020". Its gaps in other rows do not apply, and are left.
    rules : bool
        Find the sums, products, lookups, orders, rankings and combinations that the rows obey, and make fills obey
        them too. The baselines never do.
    transforms : bool
        Model a column on a logarithmic scale, or on one scale for each label of another column, where that fits better.
    group, time : name or names of columns or of a pandas index, or "auto", optional
        What links the rows, such as a patient and a visit. A row then learns from the other rows of the same call.
        "auto" finds them, and uses them if held-out cells gain. Only `Imputer` and the baselines for series take these.
    max_gap : int, optional
        Leave a run of more gaps than this in a series.
    add_rows : bool, or a step such as "15min"
        Insert and fill the rows that a regular series or a schedule of visits lacks. `row_was_added` marks them.
    past_only : bool
        Fill each cell from rows of its own or an earlier time alone, for backtests and live data. By default, a fill
        also uses later rows. Only `Imputer` takes it.
    circular : "auto", None, or a dict of periods by column
        Columns that wrap around, such as `{"heading": 360}`. "auto" finds those that wrap at 360, 24 or 2 pi.
    min_probability : float, optional
        Leave a label unfilled if its probability is lower than this. Only `Imputer` takes it.
    add_indicator : bool
        Append a `NAME_was_missing` column for each column that had gaps at fit.
    encode : bool
        Return all-numeric, gap-free model input, without text, personal details and excluded columns.
    random_state : int, RandomState or None
        The seed of all random choices.
    n_jobs : int, optional
        Threads. None uses every core, but keeps to joblib's limit inside a parallel search.
    verbose : bool, optional
        Show progress. None shows it for long fits at a terminal or in a notebook.

    Attributes
    ----------
    quality_ : table
        Per column: `column`, `kind`, `n_missing`, `action`, and the `error` to expect of a fill beside the
        `baseline_error` of the mean or mode. Errors are RMSE in the column's units, or the share of wrong labels.
        A column whose values are of very different sizes also has a median `relative_error`.
    rules_ : table
        Per rule: the `rule` in words, its `kind` and `columns`, the `n_rows` that could test it, and the `n_broken`
        observed rows that break it, with the positions of the first in `broken_rows`.
    structures_ : table
        Per decision about the table: its `kind`, its `columns`, its `source` ("user", "column_name" or "data"), a
        `description`, and the option that can `override` it.
    links_ : Bunch
        The `group`, the `time` and the `period` in steps that are in use. Each may be None.
    n_features_in_ : int
        The number of columns at fit.
    feature_names_in_ : array of str
        Their names, if all are text.
    """

    min_probability: float | None = None
    _fills_new_rows = True  # `fill` turns this off, because it discards the model.

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__doc__ and BaseImputer.__doc__:
            cls.__doc__ = cls.__doc__.replace("{shared}", BaseImputer.__doc__.split("-" * 10, 1)[1].strip())

    def _learn(self, problem: Problem) -> Learned:
        """The method's mathematics."""
        raise NotImplementedError

    def _get_method_spec(self) -> MethodSpec:
        """Baselines stay as published: they never fall back on the mean or mode."""
        return MethodSpec(self._learn)

    @fork_safe
    def fit(self, X: TableLike, y: ColumnLike | None = None) -> Self:
        """Learn from a table.

        Parameters
        ----------
        X : pandas, polars, pyarrow or Dask table, or array
        y : ignored
            So that cross-validation stays honest.

        Returns
        -------
        self

        Examples
        --------
        >>> import polars as pl, unmiss
        >>> pets = pl.DataFrame({"legs": [4, 2] * 20, "pet": ["cat", "hen"] * 19 + [None, None]})
        >>> unmiss.Imputer().fit(pets).quality_["action"].to_list()
        ['complete', 'filled']
        """
        self._fit(X)
        return self

    @fork_safe
    def fit_transform(self, X: TableLike, y: ColumnLike | None = None, **_: object) -> Any:
        """Learn from a table and fill it.

        Parameters
        ----------
        X : pandas, polars, pyarrow or Dask table, or array
        y : ignored
            So that cross-validation stays honest.

        Returns
        -------
        table
            A new one of the same library, in which only the gaps differ.

        Examples
        --------
        >>> import polars as pl, unmiss
        >>> pets = pl.DataFrame({"legs": [4, 2] * 20, "pet": ["cat", "hen"] * 19 + [None, None]})
        >>> unmiss.Imputer().fit_transform(pets)["pet"].tail(2).to_list()
        ['cat', 'hen']
        """
        if _is_dask(X):
            fitted = self.fit(X).fitted_
            if not fitted.encode:  # The partitions are filled later, so the warning goes by the fit's sample.
                columns, counts = fitted.schema.columns, fitted.quality.n_unfilled
                warn_about_unfilled(
                    fitted.schema, [j for j, c in enumerate(columns) if counts[j] and may_be_unfilled(c)]
                )
            return self.transform(X)
        return self._fill(self._fit(X, measures_quality=self._fills_new_rows))

    @fork_safe
    def transform(self, X: TableLike | Records) -> Any:
        """Fill new rows with what was learned.

        Parameters
        ----------
        X : pandas, polars, pyarrow or Dask table, array, a dict or a list of dicts
            The fitted columns, in any order. Other columns pass through. One row is enough.

        Returns
        -------
        table
            A new one of the same library, in which only the gaps differ.

        Examples
        --------
        >>> import polars as pl, unmiss
        >>> pets = pl.DataFrame({"legs": [4, 2] * 20, "pet": ["cat", "hen"] * 19 + [None, None]})
        >>> imputer = unmiss.Imputer().fit(pets)
        >>> imputer.transform(pl.DataFrame({"legs": [None], "pet": ["hen"]})).row(0)
        (2, 'hen')
        """
        check_is_fitted(self)
        if _is_dask(X):
            return fill_lazily(X, self.fitted_)
        table = self._apply_schema(X)
        warn_about_contradictions(self.fitted_.rules, table)
        return self._fill(table)

    @fork_safe
    def check_drift(self, X: TableLike | Records) -> Any:
        """Test whether a batch is like the rows at fit. About 1% of batches from the same distribution are flagged.

        Parameters
        ----------
        X : table or records

        Returns
        -------
        table
            A row for each `column` and each `rule`, with whether it has `drifted`, the `change` in words, and the
            figures of the batch beside those of the fit.

        Examples
        --------
        >>> import polars as pl, unmiss
        >>> pets = pl.DataFrame({"legs": [4, 2] * 20, "pet": ["cat", "hen"] * 19 + [None, None]})
        >>> imputer = unmiss.Imputer().fit(pets)
        >>> imputer.check_drift(pets.with_columns(legs=6 - pl.col("legs")))["drifted"].any()
        True
        """
        check_is_fitted(self)
        table = self._apply_schema(DaskTable(X).sample_rows(1).rows if _is_dask(X) else X)
        return table.frame.build_table(tabulate_drift(self.fitted_, table, thread_count(self.n_jobs)))

    def save(self, path: FilePath) -> None:
        """Write a model file for `unmiss.load`. It may hold training rows, so only its owner can read it.

        A subclass of your own is saved as the method that it extends, or refused if that would fill differently.

        Parameters
        ----------
        path : str or Path

        Examples
        --------
        >>> import polars as pl, unmiss
        >>> pets = pl.DataFrame({"legs": [4, 2] * 20, "pet": ["cat", "hen"] * 19 + [None, None]})
        >>> unmiss.Imputer().fit(pets).save("pets.unmiss")
        >>> unmiss.load("pets.unmiss").transform(pets).row(-1)
        (2, 'hen')
        """
        check_is_fitted(self)
        cls, method = type(self), get_method_name(type(self))
        refusal = f"{cls.__name__} cannot be saved: a model file holds no code, and {{}}. Pickle it instead."
        if method is None:
            raise InputError(refusal.format("it extends none of unmiss's own methods"))
        base = get_estimator_class(method)
        if overridden := [
            name for name in ("transform", "uncertainty") if getattr(cls, name, 0) != getattr(base, name, 0)
        ]:
            raise InputError(refusal.format(f"it has its own {overridden[0]}"))
        parameters = {name: getattr(self, name) for name in base().get_params()}
        if isinstance(self.random_state, np.random.RandomState):
            parameters["random_state"] = None
        try:
            write_model(SavedModel(method, parameters, self.fitted_), path)
        except UnstorableError as error:
            raise InputError(refusal.format(f"its model holds a {error}")) from None

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle names the method and holds its model file, so that it depends on no module's path."""
        cls, method, state = type(self), get_method_name(type(self)), self.__dict__.copy()
        if method and "fitted_" in state:
            with suppress(UnstorableError):
                state["fitted_"] = to_bytes(SavedModel(method, {}, self.fitted_))
        return new_imputer, (method if method and cls is get_estimator_class(method) else cls,), state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if isinstance(data := state.get("fitted_"), bytes):
            self.fitted_ = from_bytes(data, "in this pickle").fitted
            if "structures_" not in state:  # The pickle is from a release that lacked it.
                self.structures_ = wrap_frame(self.quality_).build_table(
                    tabulate_structures(self.fitted_.list_structures())
                )

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> Array:
        """The names of the columns that `transform` returns.

        Parameters
        ----------
        input_features : sequence of str, optional
            Names for the fitted columns, if they had none.

        Returns
        -------
        array of str

        Examples
        --------
        >>> import polars as pl, unmiss
        >>> pets = pl.DataFrame({"legs": [4, 2] * 20, "pet": ["cat", "hen"] * 19 + [None, None]})
        >>> unmiss.Imputer(encode=True).fit(pets).get_feature_names_out().tolist()
        ['legs', 'pet=cat', 'pet=hen']
        """
        check_is_fitted(self)
        schema = self.fitted_.schema
        names = [str(column.name) if schema.has_names else f"x{column.name}" for column in schema.columns]
        if input_features is not None:
            if len(input_features) != len(names):
                raise InputError(f"input_features should have length equal to the {len(names)} fitted columns.")
            if hasattr(self, "feature_names_in_") and list(input_features) != names:
                raise InputError("input_features is not equal to feature_names_in_.")
            names = [str(name) for name in input_features]
        indicators = [f"{names[index]}_was_missing" for index in self.fitted_.indicator_indices]
        indicators += [ADDED_ROW_NAME] if self.fitted_.time_grid else []
        return np.array((get_encoded_names(schema, names) if self.fitted_.encode else names) + indicators, object)

    def _fit(self, X: TableLike, *, measures_quality: bool = True) -> Table:
        check_min_probability(self.min_probability, get_method_name(type(self)), encode=self.encode)
        method = self._get_method_spec()
        with progress_bar(self.verbose) as progress:

            def fit(sample: Sample, settings: FitSettings) -> FitResult:
                return fit_model(
                    sample,
                    method,
                    settings,
                    warn_about_ambiguities,
                    progress,
                    measures_quality=measures_quality,
                    fills_new_rows=self._fills_new_rows,
                )

            if _is_dask(X):
                partitions = DaskTable(X, seed_from(self.random_state))
                settings = FitSettings(**{name: getattr(self, name) for name in vars(FitSettings())})
                outcome = fit_partitioned(partitions, partitions.sample_rows(1), method, settings, fit)
                table, fitted = outcome.result
                if outcome.panel_problem and not fitted.schema.panel_spec:
                    warnings.warn(f"{outcome.panel_problem} Until then, each row is filled by itself.", stacklevel=4)
            else:
                table, fitted = fit(Sample(X), self)
        fitted = set_min_probability(fitted, self.min_probability)
        fitted = record_uncertain_counts(fitted, table, thread_count(self.n_jobs))
        self._set_fitted(fitted, table.frame, table.names)
        if self.encode:
            _warn_about_dropped(table)
        return table

    def _fill(self, table: Table) -> Any:
        table, prediction = predict_fills(self.fitted_, table, thread_count(self.n_jobs))
        if not self.fitted_.encode:
            warn_about_unfilled(table.schema, find_unfilled_columns(table, prediction.values))
        filled = self.fitted_.build_frame(table, prediction.values)
        if (library := get_requested_library(self)) == "default" or isinstance(table.frame, RecordFrame):
            return filled
        if table.unknown_indices and not self.fitted_.encode:  # `set_output` promises `get_feature_names_out`.
            frame = wrap_frame(filled)
            filled = frame.select(frame.get_indices([*table.names, *self.fitted_.indicator_names]))
        return convert_to_library(filled, library)

    def _set_fitted(self, fitted: Fitted, frame: Frame | None = None, names: list[Any] | None = None) -> None:
        """Set the public attributes. Tables are in the library of `frame`, or else in that of the fit."""
        columns = fitted.schema.columns
        frame = frame or create_empty_frame({column.dtype.library for column in columns if column.dtype})
        names = names or [column.name for column in columns]
        self.fitted_ = fitted
        self.n_features_in_ = len(names)
        self.quality_ = frame.build_table(tabulate_quality(fitted, names))
        self.rules_ = frame.build_table(fitted.rules.to_columns())
        self.structures_ = frame.build_table(tabulate_structures(fitted.list_structures()))
        self.links_ = Bunch(**(fitted.schema.panel_spec or PanelSpec([], [], [])).to_dict())
        self.__dict__.pop("feature_names_in_", None)
        if fitted.schema.has_names and all(isinstance(name, str) for name in names):
            self.feature_names_in_ = np.array(names, object)

    def _apply_schema(self, X: Any) -> Table:
        table = self.fitted_.read_table(X, type(self).__name__)
        warn_about_codes(table.find_new_codes())
        return table

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "fitted_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64"] if self.encode else ["float64", "float32"]
        return tags


def load(path: FilePath) -> BaseImputer:
    """Open a model file written by `save` or `unmiss fit`, of this release or any earlier one. It runs no code.

    Parameters
    ----------
    path : str or Path

    Returns
    -------
    imputer
        Fitted, and of the class that saved it.

    Examples
    --------
    >>> import polars as pl, unmiss
    >>> pets = pl.DataFrame({"legs": [4, 2] * 20, "pet": ["cat", "hen"] * 19 + [None, None]})
    >>> unmiss.Imputer().fit(pets).save("pets.unmiss")
    >>> unmiss.load("pets.unmiss").transform(pets).row(-1)
    (2, 'hen')
    """
    saved = read_model(path)
    try:
        imputer = get_estimator_class(saved.method)(**saved.parameters)
    except TypeError as error:
        raise InputError(f"The model file {path} has settings from a newer unmiss ({error}).") from error
    imputer._set_fitted(saved.fitted)
    return imputer


def _is_dask(X: Any) -> bool:
    return is_instance(X, "dask.dataframe", "DataFrame")


def _warn_about_dropped(table: Table) -> None:
    columns = table.schema.columns
    dropped = [
        f"{column.name!r} ({column.skip_reason})"
        for column in columns
        if not column.is_encoded and column.skip_reason not in (SkipReason.EXCLUDED, SkipReason.GROUP)
    ]
    dropped += [
        f"all but the {column.max_indicator_count} commonest levels of {column.name!r}"
        for column in columns
        if column.max_indicator_count and len(column.labels) > column.max_indicator_count
    ]
    if dropped:
        warnings.warn(
            f"encode=True drops {join_items(dropped)}. Name a column in categorical or numeric to keep it, or in "
            "exclude to drop it without this warning.",
            stacklevel=4,
        )

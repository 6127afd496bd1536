"""A survey's weights, strata, clusters and population sizes: their validation, and their part in the imputation."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from unmiss.arrays import Array
from unmiss.errors import InputError
from unmiss.inference.formula import Formula
from unmiss.inference.outcomes import format_level
from unmiss.inference.regression.sandwich import SampleDesign
from unmiss.models.draws.structure import FEWEST_GROUPS
from unmiss.models.draws.variables import MOST_BINS
from unmiss.parameters import Columns
from unmiss.report.wording import counted, names
from unmiss.table.column import require_numeric
from unmiss.table.frames.base import Frame
from unmiss.table.panel_spec import encode_groups, find_missing_keys
from unmiss.table.settings import ColumnSettings, is_auto, update_settings
from unmiss.table.table import Table


@dataclass(frozen=True, kw_only=True)
class DesignColumns:
    """`analyze` documents the fields."""

    weights: Hashable | None = None
    strata: Columns = None
    cluster: Hashable | None = None
    fpc: Hashable | None = None

    def resolve_design(self, frame: Frame) -> DesignIndices:
        weight_indices, stratum_indices, cluster_indices, fpc_indices = (
            _get_indices(frame, parameter, getattr(self, parameter)) for parameter in DesignColumns.__annotations__
        )
        stratum_count, cluster_count = (
            len(np.unique(encode_groups([frame.get_cells(index) for index in indices], frame.n_rows)))
            for indices in (stratum_indices, stratum_indices + cluster_indices)
        )
        has_cluster_effects = stratum_count < cluster_count < frame.n_rows
        has_fixed_strata = stratum_count < (FEWEST_GROUPS if has_cluster_effects else MOST_BINS)
        random_indices = stratum_indices + cluster_indices if has_cluster_effects else stratum_indices
        return DesignIndices(
            weight_indices,
            stratum_indices,
            cluster_indices,
            fpc_indices,
            fixed_stratum_indices=stratum_indices if has_fixed_strata else (),
            group_indices=random_indices if has_cluster_effects or not has_fixed_strata else (),
        )


def _get_indices(frame: Frame, parameter: str, column_names: Columns) -> list[int]:
    if getattr(column_names, "shape", None) == (frame.n_rows,):
        raise InputError(f"{parameter} must be the name of a column, not its values. Add them to the table.")
    try:
        indices = frame.get_indices(column_names)
    except InputError as error:
        raise InputError(f"In {parameter}: {error}") from None
    if len(indices) > 1 and parameter != "strata":
        remedy = " Of a multistage sample, name the first stage." if parameter != "weights" else ""
        raise InputError(f"{parameter} takes one column, not {len(indices)}.{remedy}")
    return indices


@dataclass(frozen=True)
class DesignIndices:
    """The columns of a design. All but the strata have at most one.

    In the imputation model, the `fixed_stratum_indices` have fixed effects and the `group_indices` random ones. The
    `domain_indices` divide the rows into groups whose means will be reported.
    """

    weight_indices: Sequence[int] = ()
    stratum_indices: Sequence[int] = ()
    cluster_indices: Sequence[int] = ()
    fpc_indices: Sequence[int] = ()
    fixed_stratum_indices: Sequence[int] = ()
    group_indices: Sequence[int] = ()
    domain_indices: Sequence[int] = ()

    @property
    def column_indices(self) -> list[int]:
        return [*self.weight_indices, *self.stratum_indices, *self.cluster_indices, *self.fpc_indices]

    @property
    def is_survey(self) -> bool:
        """Whether there is more than a cluster, which any study may have."""
        return len(self.column_indices) > len(self.cluster_indices)

    @property
    def weighting_indices(self) -> Sequence[int]:
        """The columns that determine the weights. Without a column of weights, population sizes imply them."""
        return self.weight_indices or (self.fixed_stratum_indices if self.fpc_indices else ())

    def apply_to_settings(self, settings: ColumnSettings, frame: Frame, formula: Formula | None) -> ColumnSettings:
        """Return `settings` with the kinds of the design's columns and, unless the user has stated one, its group."""
        if not self.column_indices:
            return settings
        categorical, numeric, exclude = (
            set(frame.get_indices(setting)) for setting in (settings.categorical, settings.numeric, settings.exclude)
        )
        formula_indices = {*formula.columns, *formula.group_indices} if formula else set()
        numeric |= set(self.weight_indices)
        categorical = (categorical | (set(self.fixed_stratum_indices) - formula_indices)) - numeric
        exclude |= set(self.fpc_indices) - formula_indices - {*self.weight_indices, *self.stratum_indices}
        changes = {"categorical": sorted(categorical), "numeric": sorted(numeric), "exclude": sorted(exclude)}
        if self.group_indices and is_auto(settings.group) and not (formula and formula.random_terms):
            changes["group"] = list(dict.fromkeys(self.group_indices))
            if self.is_survey and is_auto(settings.time):  # A respondent's number within a cluster is no visit.
                settings = update_settings(settings, time=None)
        return update_settings(
            settings, **{setting: [frame.names[index] for index in indices] for setting, indices in changes.items()}
        )

    def check_values(self, table: Table) -> None:
        """Raise InputError for a missing cell, a negative weight or a population size that is not positive."""
        for index in self.column_indices:
            missing_mask = find_missing_keys([table.cells[index]], table.frame.n_rows)
            if missing_mask.any() and (missing_count := np.count_nonzero(missing_mask & _get_sampled_mask(table))):
                remedy = ", or give them a weight of 0" if index in self.weight_indices else ""
                raise InputError(
                    f"The design's column {table.names[index]!r} is missing in {missing_count:,} of "
                    f"{table.frame.n_rows:,} rows, and cannot be imputed. Remove those rows{remedy}."
                )
        for index in (*self.weight_indices, *self.fpc_indices):
            values, is_weight = _read_numbers(table, index), index in self.weight_indices
            invalid_mask = (values < 0 if is_weight else values <= 0) & _get_sampled_mask(table)
            if invalid_mask.any() or not values.any():
                subject, fault = ("weight", "negative") if is_weight else ("population size", "not positive")
                raise InputError(
                    f"The {subject} {table.names[index]!r} is {fault} in {np.count_nonzero(invalid_mask):,} of "
                    f"{len(values):,} rows, first in row {invalid_mask.argmax()} (counting from 0)."
                    if invalid_mask.any()
                    else f"The weight {table.names[index]!r} is 0 in every row."
                )

    def build_sample_design(self, table: Table, default_cluster_codes: Array | None = None) -> SampleDesign:
        """Return the design of every row. Without a cluster, each row or each of `default_cluster_codes` is one.

        Clusters are nested in strata, so their labels may repeat. A row without any value gets a weight of 0.
        """
        row_count, sampled_mask = table.frame.n_rows, _get_sampled_mask(table)
        stratum_keys, cluster_keys = (
            encode_groups([table.cells[index] for index in indices], row_count)
            for indices in (self.stratum_indices, [*self.stratum_indices, *self.cluster_indices])
        )
        if not self.cluster_indices:
            cluster_keys = np.arange(row_count) if default_cluster_codes is None else default_cluster_codes
        rows, cluster_codes = np.flatnonzero(sampled_mask), np.zeros(row_count, np.intp)
        _, cluster_starts, cluster_codes[rows], _ = np.unique_all(cluster_keys[rows])
        _, stratum_starts, stratum_codes, cluster_counts = np.unique_all(stratum_keys[rows[cluster_starts]])
        stratum_rows, row_strata = rows[cluster_starts[stratum_starts]], stratum_codes[cluster_codes]

        def describe_strata(stratum_mask: Array) -> str:
            if not self.stratum_indices:
                return "the sample"
            columns = [(table.names[index], table.cells[index].to_labels()) for index in self.stratum_indices]
            labels = [
                " and ".join(f"{name} = {format_level(cells.labels[cells.values[row]])}" for name, cells in columns)
                for row in stratum_rows[stratum_mask]
            ]
            return f"the {'stratum' if len(labels) == 1 else 'strata'} with {names(labels)}"

        fractions, weights = np.zeros(len(cluster_counts)), sampled_mask.astype(float)
        for index in self.fpc_indices:
            values, name = _read_numbers(table, index), table.names[index]
            is_varying = np.bincount(row_strata, sampled_mask & ~np.isclose(values, values[stratum_rows][row_strata]))
            if is_varying.any():
                raise InputError(
                    f"fpc must be constant in a stratum, but {name!r} varies in {describe_strata(is_varying > 0)}."
                )
            fractions = values[stratum_rows] if values.max() <= 1 else cluster_counts / values[stratum_rows]
            if (fractions > 1).any():
                raise InputError(
                    f"fpc must be a sampling fraction or the population's number of sampling units, but {name!r} is "
                    f"less than the number of sampled units in {describe_strata(fractions > 1)}."
                )
            weights /= fractions[row_strata]
        if (is_single := (cluster_counts == 1) & (fractions < 1)).any():
            remedy = " Merge it with a similar stratum." if self.stratum_indices else ""
            raise InputError(
                f"There is only one {'cluster' if self.cluster_indices else 'row'} in {describe_strata(is_single)}, "
                f"so its sampling variance cannot be estimated.{remedy}"
            )
        for index in self.weight_indices:
            weights = _read_numbers(table, index)
        return SampleDesign(weights / weights[weights > 0].mean(), cluster_codes, stratum_codes, fractions)

    def describe_imputation(self, table: Table, *, has_formula: bool) -> list[str]:
        """Return the sentence of the methods on the design's part in the imputation model, if it has one."""
        panel_spec, parts = table.schema.panel_spec, []
        modelled_indices = {*table.schema.feature_indices, *(panel_spec.group_indices if panel_spec else ())}
        products = " with its interactions with the analysis model's terms" if has_formula else ""
        for role, indices, detail in (
            ("strata", self.stratum_indices, ""),
            ("clusters", self.cluster_indices, ""),
            ("sampling weight", self.weight_indices, products),
        ):
            if indices and modelled_indices.issuperset(indices):
                parts.append(f"the {role} ({_join_names(table, indices)}){detail}")
        return [f"Of the sample design, it held {_join_phrases(parts)}."] if parts else []

    def describe_variance(self, table: Table, sample: SampleDesign) -> str:
        """Return the sentence of the methods on the weights and the standard errors."""
        parts = [
            f"{description} ({_join_names(table, indices)})"
            for description, indices in (
                (f"{len(sample.sampling_fractions):,} strata", self.stratum_indices),
                (counted(len(sample.stratum_codes), "cluster"), self.cluster_indices),
                ("a finite population correction", self.fpc_indices),
            )
            if indices
        ]
        errors = "robust (sandwich) estimates" if not self.is_survey else "estimated by Taylor linearization"
        errors += f", with {_join_phrases(parts)}" if parts else ""
        sentence = f"Standard errors were {errors}, on {sample.df:,} complete-data degrees of freedom."
        if self.weight_indices:
            return f"Rows were weighted by {_join_names(table, self.weight_indices)}. {sentence}"
        return f"Rows were weighted by their inverse sampling fractions. {sentence}" if self.fpc_indices else sentence


def _get_sampled_mask(table: Table) -> Array:
    """Return False for the rows without any value, which separate or end the data of a spreadsheet."""
    return np.asarray(~table.missing_mask.all(axis=1))


def _read_numbers(table: Table, index: int) -> Array:
    cells = table.cells[index]
    if cells.to_numeric() is None:
        raise InputError(f"The design's column {table.names[index]!r} must hold numbers, but holds text.")
    return np.where(cells.missing_mask, 0.0, require_numeric(table.names[index], cells, instants=False).values)


def _join_names(table: Table, indices: Sequence[int]) -> str:
    return names([table.names[index] for index in indices])


def _join_phrases(phrases: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(phrases[:-1]), phrases[-1]]))

"""A table's rules together: they solve cells before a model runs, and correct the model's output afterwards."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.stored import require, shaped, stored, within
from unmiss.structure.rules.combinations import CombinationConstraint, enforce_combinations
from unmiss.structure.rules.domain import Domain
from unmiss.structure.rules.equation_ranges import MAX_SOLVED_WIDTH, find_partial_totals
from unmiss.structure.rules.equation_solving import enforce_equations, solve_single_unknowns
from unmiss.structure.rules.equations import Derivation, Equation
from unmiss.structure.rules.lookups import Lookup, enforce_lookups, fill_from_lookups
from unmiss.structure.rules.orders import OrderConstraint, enforce_orders
from unmiss.structure.rules.pair_lookups import PairLookup, enforce_pair_lookups, fill_from_pair_lookups
from unmiss.structure.rules.rankings import Ranking, enforce_rankings
from unmiss.table.schema import Schema

# Multiples of a cell's uncertainty. An equation moves the cells with the largest uncertainty most.
_COMPUTED_UNCERTAINTY_FACTOR = 1e3
_DERIVED_UNCERTAINTY_FACTOR = 1e4
_REORDERED_UNCERTAINTY_FACTOR = 1e-3

type Rule = Equation | Derivation | Lookup | PairLookup | OrderConstraint | CombinationConstraint | Ranking


@stored("statement")
class RuleReport:
    """A `rule` as text. `n_rows` rows can test it and `n_broken` violate it; `broken_rows` indexes the first few."""

    rule: str
    kind: str
    columns: list[str]
    n_rows: int
    n_broken: int
    broken_rows: list[int]


@dataclass(frozen=True)
class CellRanges:
    """The cells that equations limit to `lows` and `highs` but do not determine, in encoded units.

    `solutions` are what the equations alone give. `grid_steps` is the spacing of each cell's valid values
    from `lows`, or 0 for none.
    """

    row_indices: Array
    column_indices: Array
    lows: Array
    highs: Array
    solutions: Array
    grid_steps: Array

    def select_cells(self, mask: Array) -> CellRanges:
        return CellRanges(*(array[mask] for array in vars(self).values()))


@dataclass(frozen=True)
class _WorkingRows:
    """The rules' columns, in natural units, of the table's rows at `row_indices`."""

    row_indices: Array
    values: Array
    fillable_mask: Array
    domain: Domain


@stored("rules")
class RuleSet:
    """`column_indices` are the table's columns that any rule reads. `grid_steps` and each rule's indices follow them.

    The public methods take `encoded_values` and `fillable_mask` with all of the table's columns, but `uncertainties`
    with only those in `column_indices`: standard deviations in encoded units, or a label's error probability.
    """

    column_indices: Array = field(default_factory=lambda: np.zeros(0, np.int64))
    grid_steps: Array = field(default_factory=lambda: np.zeros(0))
    equations: list[Equation | Derivation] = field(default_factory=list)
    lookups: list[Lookup] = field(default_factory=list)
    orders: list[OrderConstraint] = field(default_factory=list)
    combinations: list[CombinationConstraint] = field(default_factory=list)
    statements: list[RuleReport] = field(default_factory=list)
    rankings: list[Ranking] = field(default_factory=list)
    pair_lookups: list[PairLookup] = field(default_factory=list)

    def __post_init__(self) -> None:
        require(shaped(self.column_indices, np.int64, None), "rules")
        column_count = len(self.column_indices)
        require(shaped(self.grid_steps, np.float64, column_count), "rules")
        require(all(within(rule.column_indices, 0, column_count) for rule in self.list_rules()), "rules")

    def list_rules(self) -> list[Rule]:
        return [*self.equations, *self.rankings, *self.lookups, *self.pair_lookups, *self.orders, *self.combinations]

    def __bool__(self) -> bool:
        return len(self.column_indices) > 0

    def to_columns(self) -> dict[str, list[Any]]:
        """Return `statements` as a table, with one list for each field of `RuleReport`."""
        return {name: [getattr(report, name) for report in self.statements] for name in RuleReport.__annotations__}

    def add_imputed_lookups(self, schema: Schema, incomplete_values: Array, completed_values: Array) -> RuleSet:
        """Return a copy in which each key of `incomplete_values` without an entry has one from `completed_values`."""
        domain = self.build_domain(schema)
        observed_mask = ~np.isnan(incomplete_values[:, self.column_indices])
        values = domain.to_natural_units(completed_values[:, self.column_indices])
        return replace(self, lookups=self._extend_lookups(values, observed_mask, rng=None))

    def find_unmatched_rows(self, encoded_values: Array) -> Array:
        """Return a mask of the rows that have a lookup's key but, even after `solve`, not its target."""
        key_indices = self.column_indices[[lookup.key_index for lookup in self.lookups]]
        target_indices = self.column_indices[[lookup.target_index for lookup in self.lookups]]
        unmatched_mask = ~np.isnan(encoded_values[:, key_indices]) & np.isnan(encoded_values[:, target_indices])
        return np.asarray(unmatched_mask.any(axis=1))

    def find_partial_totals(self, schema: Schema, encoded_values: Array) -> tuple[Array, Array]:
        """Return the row and column indices of the observed totals that leave out their row's missing parts.

        The cells that follow from such a total alone, such as its percentage or its band, are included.
        """
        sums = [
            equation
            for equation in self.equations
            if isinstance(equation, Equation) and equation.tolerance and equation.tolerance.part_substitute
        ]
        if not sums:
            return np.zeros(0, np.intp), np.zeros(0, np.intp)
        domain = self.build_domain(schema)
        values = domain.to_natural_units(encoded_values[:, self.column_indices])
        mask = np.zeros(values.shape, bool)
        for equation in sums:
            mask[:, equation.column_indices[0]] |= find_partial_totals(
                equation, values[:, equation.column_indices], domain
            )
        for pair in (relation.column_indices for relation in self.equations if len(relation.column_indices) == 2):
            mask[:, pair] = mask[:, pair].any(axis=1, keepdims=True)
        for lookup in self.lookups:
            mask[:, lookup.target_index] |= mask[:, lookup.key_index]
        row_indices, indices = np.nonzero(mask & ~np.isnan(values))
        return row_indices, self.column_indices[indices]

    def solve(self, schema: Schema, encoded_values: Array, fillable_mask: Array) -> CellRanges:
        """Fill, in place, the cells in `fillable_mask` that the lookups and equations determine, or nearly so.

        Return the ranges of the cells that are not exact, whether they were filled or are left to a model.
        """
        with self._edit_rows(schema, encoded_values, fillable_mask) as rows:
            values, domain = rows.values, rows.domain
            ranges = np.full((2, *values.shape), np.nan)
            for max_width in (0, MAX_SOLVED_WIDTH):  # Exact solutions take precedence.
                has_changed = max_width == 0 or bool((ranges[0] < ranges[1]).any())
                while has_changed:
                    has_changed = fill_from_lookups(self.lookups, values, rows.fillable_mask)
                    has_changed |= fill_from_pair_lookups(self.pair_lookups, values, rows.fillable_mask)
                    has_changed |= solve_single_unknowns(
                        self.equations, values, rows.fillable_mask, ranges, max_width, domain
                    )
        row_indices, indices = np.nonzero(ranges[0] < ranges[1])
        solved_values = values
        if np.isnan(values[row_indices, indices]).any():
            solved_values = values.copy()
            solve_single_unknowns(self.equations, solved_values, rows.fillable_mask, ranges.copy(), np.inf, domain)
        natural_values = np.vstack([ranges[:, row_indices, indices], solved_values[row_indices, indices]])
        lows, highs, solutions = (natural_values - domain.origins[indices]) / domain.units[indices]
        solutions = np.fmin(np.fmax(solutions, lows), highs)
        grid_steps = (self.grid_steps / domain.units)[indices]
        cell_ranges = CellRanges(
            rows.row_indices[row_indices], self.column_indices[indices], lows, highs, solutions, grid_steps
        )
        lookups: list[Rule] = [*self.lookups, *self.pair_lookups]
        is_lookup_column = np.isin(indices, [lookup.column_indices[-1] for lookup in lookups])
        return cell_ranges.select_cells(~is_lookup_column | np.isnan(values[row_indices, indices]))

    def compute_columns(
        self,
        schema: Schema,
        encoded_values: Array,
        fillable_mask: Array,
        uncertainties: Array,
        computed_indices: Collection[int],
    ) -> None:
        """Replace the placeholders in the table's `computed_indices` with what the equations give for them."""
        with self._edit_rows(schema, encoded_values, fillable_mask) as rows:
            computed_mask = np.isin(self.column_indices, list(computed_indices))
            for equation in self._select_numeric_equations(rows.domain):
                _solve_for_placeholders(equation, rows, computed_mask)
            factors = np.where(computed_mask, _COMPUTED_UNCERTAINTY_FACTOR, 1)
            uncertainties = uncertainties[rows.row_indices] * rows.domain.units * factors
            self._enforce_numeric_equations(rows.values, rows.fillable_mask, uncertainties, rows.domain, computed_mask)

    def reconcile(
        self,
        schema: Schema,
        encoded_values: Array,
        fillable_mask: Array,
        uncertainties: Array,
        rng: np.random.Generator | None = None,
    ) -> None:
        """Make the completed `encoded_values` satisfy the rules, changing only cells in `fillable_mask`.

        With `rng`, discrete choices are drawn at random instead of taking the most probable.
        """
        with self._edit_rows(schema, encoded_values, fillable_mask) as rows:
            values, domain = rows.values, rows.domain
            uncertainties = uncertainties[rows.row_indices] * domain.units
            adjustable_mask = rows.fillable_mask.copy()  # Each step removes the cells that later steps must not move.
            enforce_rankings(self.rankings, values, adjustable_mask, domain, rng)
            _round_fillable_numbers(rows)

            enforce_combinations(self.combinations, values, adjustable_mask.copy(), uncertainties, domain, rng)
            lookups = self.lookups
            if rng is not None:
                lookups = self._extend_lookups(values, ~rows.fillable_mask & ~np.isnan(values), rng)
            enforce_lookups(lookups, values, adjustable_mask, uncertainties, domain)
            enforce_pair_lookups(self.pair_lookups, values, adjustable_mask)
            enforce_combinations(self.combinations, values, adjustable_mask, uncertainties, domain, rng)
            self._enforce_equations_and_orders(values, adjustable_mask, uncertainties, domain)
            self._recompute_derived_columns(rows)

    @property
    def _derivations(self) -> list[Derivation]:
        return [equation for equation in self.equations if isinstance(equation, Derivation)]

    def build_domain(self, schema: Schema) -> Domain:
        return Domain([schema.columns[index] for index in self.column_indices], self.grid_steps)

    @contextmanager
    def _edit_rows(self, schema: Schema, encoded_values: Array, fillable_mask: Array) -> Iterator[_WorkingRows]:
        """Yield the rows that have a fillable cell in `column_indices`, and write those cells back on exit."""
        domain = self.build_domain(schema)
        row_indices = np.flatnonzero(fillable_mask[:, self.column_indices].any(axis=1))
        cell_indices = np.ix_(row_indices, self.column_indices)
        values = domain.to_natural_units(encoded_values[cell_indices])
        rows = _WorkingRows(row_indices, values, fillable_mask[cell_indices], domain)
        try:
            yield rows
        finally:
            edited_values = domain.to_encoded_values(rows.values)
            encoded_values[cell_indices] = np.where(rows.fillable_mask, edited_values, encoded_values[cell_indices])

    def _extend_lookups(self, values: Array, observed_mask: Array, rng: np.random.Generator | None) -> list[Lookup]:
        """Add imputed entries from the rows of the completed `values` whose key is in `observed_mask`."""
        return [lookup.add_imputed_entries(values[observed_mask[:, lookup.key_index]], rng) for lookup in self.lookups]

    def _select_numeric_equations(self, domain: Domain) -> list[Equation | Derivation]:
        return [equation for equation in self.equations if not domain.label_mask[equation.column_indices[0]]]

    def _enforce_numeric_equations(
        self,
        values: Array,
        fillable_mask: Array,
        uncertainties: Array,
        domain: Domain,
        placeholder_mask: Array | None = None,
    ) -> None:
        equations = self._select_numeric_equations(domain)
        enforce_equations(
            equations, values, fillable_mask & ~domain.label_mask, uncertainties, domain, placeholder_mask
        )

    def _enforce_equations_and_orders(
        self, values: Array, fillable_mask: Array, uncertainties: Array, domain: Domain
    ) -> None:
        """Alternate between the two kinds of rule. Where they conflict, the equations take precedence."""
        enforce_orders(self.orders, values, fillable_mask, uncertainties, domain)
        for derivation in self._derivations:  # A derived column follows its inputs and must not move them.
            uncertainties[:, derivation.column_indices[0]] *= _DERIVED_UNCERTAINTY_FACTOR
        self._enforce_numeric_equations(values, fillable_mask, uncertainties, domain)

        numeric_equations = self._select_numeric_equations(domain)
        if numeric_equations and self.orders:
            # Restore any order that the equations violated, and let them move the row's other cells instead.
            previous_values = values.copy()
            enforce_orders(self.orders, values, fillable_mask, uncertainties, domain)
            reordered_mask = fillable_mask & (values != previous_values)
            retry_mask = fillable_mask & reordered_mask.any(axis=1)[:, None]
            factors = np.where(reordered_mask, _REORDERED_UNCERTAINTY_FACTOR, 1)
            self._enforce_numeric_equations(values, retry_mask, uncertainties * factors, domain)

        for equation in numeric_equations:
            fillable_mask[:, equation.column_indices] = False
        enforce_orders(self.orders, values, fillable_mask, uncertainties, domain)

    def _recompute_derived_columns(self, rows: _WorkingRows) -> None:
        for derivation in self._derivations:
            derived_index = derivation.column_indices[0]
            results = derivation.evaluate_expression(rows.values[:, derivation.column_indices], rows.domain)
            is_imputed = rows.fillable_mask[:, derived_index] & ~np.isnan(rows.values[:, derived_index])
            update_mask = is_imputed & ~np.isnan(results)
            rows.values[update_mask, derived_index] = rows.domain.round_to_grid(results[update_mask], derived_index)


def _solve_for_placeholders(equation: Equation | Derivation, rows: _WorkingRows, computed_mask: Array) -> None:
    """Start a product's computed column at its solution: a projection cannot reach a value near 0 in a few steps."""
    indices = equation.column_indices
    if isinstance(equation, Equation) and equation.is_product and computed_mask[indices].sum() == 1:
        index = indices[computed_mask[indices]][0]
        row_indices = np.flatnonzero(rows.fillable_mask[:, index] & ~np.isnan(rows.values[:, indices]).any(axis=1))
        operands = np.where(indices == index, np.nan, rows.values[np.ix_(row_indices, indices)])
        solutions = equation.solve_unknown(operands, rows.domain)
        rows.values[row_indices, index] = np.where(np.isnan(solutions), rows.values[row_indices, index], solutions)


def _round_fillable_numbers(rows: _WorkingRows) -> None:
    numeric_indices = np.flatnonzero(~rows.domain.label_mask)
    numbers = rows.values[:, numeric_indices]
    rounded_numbers = rows.domain.round_to_grid(numbers, numeric_indices)
    rows.values[:, numeric_indices] = np.where(rows.fillable_mask[:, numeric_indices], rounded_numbers, numbers)

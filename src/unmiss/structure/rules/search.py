"""Build a table's `RuleSet` from the user's derived columns and the rules that its rows satisfy."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from unmiss.arrays import Array
from unmiss.parallel import matrix_threads
from unmiss.structure.rules.combination_search import find_combinations
from unmiss.structure.rules.combinations import CombinationConstraint
from unmiss.structure.rules.derived_columns import parse_derivations
from unmiss.structure.rules.domain import Domain, infer_grid_and_precision
from unmiss.structure.rules.equation_calibration import calibrate_equation
from unmiss.structure.rules.equation_fitting import normalize_equation
from unmiss.structure.rules.equation_search import find_equations
from unmiss.structure.rules.equations import Derivation, Equation
from unmiss.structure.rules.lookup_search import find_binned_lookups, find_lookups
from unmiss.structure.rules.lookups import Lookup
from unmiss.structure.rules.order_search import find_orders
from unmiss.structure.rules.orders import OrderConstraint
from unmiss.structure.rules.pair_lookups import PairLookup, find_pair_lookups
from unmiss.structure.rules.ranking_search import find_rankings
from unmiss.structure.rules.rankings import Ranking
from unmiss.structure.rules.ruleset import Rule, RuleSet
from unmiss.structure.rules.violations import build_rule_report
from unmiss.table.kinds import MAX_DISCRETE_VALUE_COUNT
from unmiss.table.schema import Schema
from unmiss.table.settings import ColumnSettings
from unmiss.table.table import Table

_MIN_ROWS = 10
_MAX_COLUMNS = 1_000
_SAMPLE_ROWS = 5_000
_MAX_ORIGIN = 2**62  # the column's integer units (microseconds, for dates)
_MAX_SCALE = 1e100  # encoded units; bounds a column's scale and its reciprocal
_MIN_ROWS_PER_KEY_VALUE = 2  # sample rows for each possible value in a numeric key's range


def find_rules(
    table: Table, values: Array, settings: ColumnSettings, *, search: bool = True, sampled: bool = False
) -> RuleSet:
    """Check `settings.derived` against the encoded `values` of `table` and, if `search`, detect further rules.

    If the rows are `sampled` from a larger table, their indices would mislead and are not reported.
    """
    derivations = parse_derivations(table, settings)
    searchable_indices: list[int] = []
    if search and settings.rules and len(values) >= _MIN_ROWS:
        searchable_indices = _select_searchable_columns(table.schema)
    derivation_indices = [index for derivation in derivations for index in derivation.column_indices]
    table_indices = np.array(sorted({*searchable_indices, *derivation_indices}), np.int64)
    if not len(table_indices):
        return RuleSet()

    # From here on, column indices count within `table_indices`.
    columns = [table.schema.columns[index] for index in table_indices]
    natural_values = Domain(columns, grid_steps=np.zeros(0)).to_natural_units(values[:, table_indices])
    sample = natural_values[np.random.default_rng(0).permutation(len(natural_values))[:_SAMPLE_ROWS]]
    grids_and_precisions = [infer_grid_and_precision(column, sample[:, index]) for index, column in enumerate(columns)]
    grid_steps, precisions = np.array(grids_and_precisions, float).T
    domain = Domain(columns, grid_steps)

    rules = _reindex_rules(derivations, table_indices)
    column_indices = np.searchsorted(table_indices, searchable_indices)
    with matrix_threads(1):
        rules += _detect_rules(natural_values, sample, column_indices, precisions, domain, rules)
    reports = [build_rule_report(rule, natural_values, precisions, domain, is_sampled=sampled) for rule in rules]

    used_indices = np.array(sorted({index for rule in rules for index in rule.column_indices.tolist()}), np.int64)
    rules = _reindex_rules(rules, used_indices)
    return RuleSet(
        column_indices=table_indices[used_indices],
        grid_steps=grid_steps[used_indices],
        equations=[rule for rule in rules if isinstance(rule, Equation | Derivation)],
        lookups=[rule for rule in rules if isinstance(rule, Lookup)],
        orders=[rule for rule in rules if isinstance(rule, OrderConstraint)],
        combinations=[rule for rule in rules if isinstance(rule, CombinationConstraint)],
        statements=reports,
        rankings=[rule for rule in rules if isinstance(rule, Ranking)],
        pair_lookups=[rule for rule in rules if isinstance(rule, PairLookup)],
    )


def _select_searchable_columns(schema: Schema) -> list[int]:
    """Return the indices of the columns to search, or none if there are over `_MAX_COLUMNS`."""
    column_indices = []
    for index, column in enumerate(schema.columns):
        is_in_range = abs(column.origin) < _MAX_ORIGIN and column.scale < _MAX_SCALE and 1 / column.scale < _MAX_SCALE
        if column.varies and is_in_range and index not in schema.soft_limit_indices:
            column_indices.append(index)
    return column_indices if len(column_indices) <= _MAX_COLUMNS else []


def _reindex_rules(rules: Sequence[Rule], sorted_indices: Array) -> list[Rule]:
    """Make the column indices of `rules` count within `sorted_indices`."""
    return [replace(rule, column_indices=np.searchsorted(sorted_indices, rule.column_indices)) for rule in rules]


def _detect_rules(
    values: Array, sample: Array, column_indices: Array, precisions: Array, domain: Domain, user_rules: list[Rule]
) -> list[Rule]:
    """Detect rules among `column_indices`, strongest kind first. Columns that a rule relates get no weaker one."""
    numeric_indices = column_indices[~domain.label_mask[column_indices]]
    user_column_sets = [set(rule.column_indices) for rule in user_rules]
    rankings = find_rankings(sample, numeric_indices, domain)
    equations = _replace_ranking_equations(find_equations(sample, numeric_indices, precisions, domain), rankings)
    rules = list(user_rules)
    rules += [
        calibrate_equation(equation, sample, precisions, domain)
        for equation in equations
        if set(equation.column_indices) not in user_column_sets
    ]
    rules += rankings

    rules += _drop_covered_rules(_detect_lookups(values, sample, column_indices, precisions, domain), rules)
    determined_indices = [rule.target_index for rule in rules if isinstance(rule, Lookup)]
    rules += _detect_pair_lookups(values, sample, column_indices, precisions, domain, rules)
    rules += _drop_covered_rules(find_orders(sample, numeric_indices, domain), rules)
    undetermined_indices = np.setdiff1d(column_indices, determined_indices)
    # A product cannot be solved for an indicator while its other factor is missing, but a combination still binds it.
    indicator_mask = (domain.bounds == [[0], [1]]).all(axis=0) & (domain.grid_steps == 1)
    covering_rules = [rule for rule in rules if not (_is_product(rule) and indicator_mask[rule.column_indices].any())]
    rules += _drop_covered_rules(find_combinations(sample, undetermined_indices, domain), covering_rules)
    return rules[len(user_rules) :]


def _is_product(rule: Rule) -> bool:
    return isinstance(rule, Equation) and rule.is_product


def _replace_ranking_equations(equations: list[Equation], rankings: list[Ranking]) -> list[Equation]:
    """Give each full permutation its sum, which solves one missing rank, in place of any other equation it implies."""
    for ranking in rankings:
        indices = ranking.column_indices
        if len(ranking.ranks) == len(indices):
            rank_sum = Equation(
                indices, np.ones(len(indices)), np.zeros(len(indices), bool), float(ranking.ranks.sum())
            )
            equations = [normalize_equation(rank_sum), *_drop_covered_rules(equations, [ranking])]
    return equations


def _select_key_indices(row_count: int, column_indices: Array, precisions: Array, domain: Domain) -> list[int]:
    """Return the label columns, and then the numeric codes: those that take most of the values in their range."""
    is_label = domain.label_mask[column_indices]
    is_dense = (np.ptp(domain.bounds, axis=0) <= precisions * row_count / _MIN_ROWS_PER_KEY_VALUE)[column_indices]
    return [*column_indices[is_label], *column_indices[is_dense & ~is_label]]


def _detect_pair_lookups(
    values: Array, sample: Array, column_indices: Array, precisions: Array, domain: Domain, rules: list[Rule]
) -> list[PairLookup]:
    """Find the pair lookups of the targets that no other rule determines.

    The row model already gives the exact value of a target that has few values.
    """
    determined = {rule.target_index for rule in rules if isinstance(rule, Lookup)}
    in_equations = {j for rule in rules if isinstance(rule, Equation | Derivation) for j in rule.column_indices}
    derived = {rule.column_indices[0] for rule in rules if isinstance(rule, Equation | Derivation)}
    key_indices = [
        j for j in _select_key_indices(len(sample), column_indices, precisions, domain) if j not in determined | derived
    ]
    target_indices = [
        index
        for index in column_indices.tolist()
        if index not in determined
        and not domain.columns[index].allowed_values
        and not 0 < len(domain.columns[index].labels) <= MAX_DISCRETE_VALUE_COUNT
    ]
    lookups = find_pair_lookups(sample, values, np.array(key_indices, np.intp), np.array(target_indices, np.intp))
    # An equation that has both the target and a key, as a total has its quantity, is the simpler rule.
    return [
        lookup
        for lookup in lookups
        if lookup.column_indices[2] not in in_equations or in_equations.isdisjoint(lookup.column_indices[:2])
    ]


def _detect_lookups(
    values: Array, sample: Array, column_indices: Array, precisions: Array, domain: Domain
) -> list[Lookup]:
    """Find one lookup per target, preferring a label key, then a binned numeric key, then an exact numeric key."""
    label_mask = domain.label_mask
    numeric_indices = column_indices[~label_mask[column_indices]]
    key_indices = _select_key_indices(len(sample), column_indices, precisions, domain)
    exact_lookups = find_lookups(sample, values, key_indices, column_indices, label_mask)

    label_key_targets = [lookup.target_index for lookup in exact_lookups if label_mask[lookup.key_index]]
    remaining_targets = np.setdiff1d(column_indices, label_key_targets)
    binned_lookups = find_binned_lookups(sample, values, numeric_indices, remaining_targets)
    binned_targets = {lookup.target_index for lookup in binned_lookups}
    return binned_lookups + [lookup for lookup in exact_lookups if lookup.target_index not in binned_targets]


def _drop_covered_rules[R: Rule](candidates: Sequence[R], accepted_rules: Sequence[Rule]) -> list[R]:
    """Drop the `candidates` whose columns all belong to a single one of `accepted_rules`."""
    column_sets = [set(rule.column_indices.tolist()) for rule in accepted_rules]
    return [
        candidate
        for candidate in candidates
        if not any(column_set.issuperset(candidate.column_indices.tolist()) for column_set in column_sets)
    ]

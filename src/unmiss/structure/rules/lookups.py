"""Functional dependencies: a key column determines a target column, as a product does its price."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from unmiss.arrays import Array
from unmiss.parallel import blocks
from unmiss.stored import require, shaped, stored
from unmiss.structure.rules.domain import Domain

_SNAP_TOLERANCE = 0.005  # fraction of the value
_BLOCK_ROWS = 4_096
_MAX_EXHAUSTIVE_KEYS = 200  # Up to this many keys, every one is a candidate for every row.
_MAX_ERROR_PROBABILITY = 0.7  # for an imputed label, so that changing it always has a cost
# The costs of a candidate key, as -2 log likelihood.
_MAX_IMPUTED_CHANGE_COST = 1e6
_UNDEFINED_VALUE_COST = 1e7
_OBSERVED_CONFLICT_COST = 1e9


@stored("lookup")
class Lookup:
    """Where the first of `column_indices` holds `keys[i]`, the second holds `values[i]`, as `counts[i]` rows did.

    A count of 0 marks a key whose value was never observed. It is imputed once, so that the key's rows agree.
    If `is_binned`, as with age groups, the sorted `keys` are the ends of the bins, and a number matches the nearest.
    """

    column_indices: Array
    keys: Array
    values: Array
    counts: Array
    is_binned: bool = False

    def __post_init__(self) -> None:
        key_count = len(self.keys)
        require(
            key_count and shaped(self.values, np.float64, key_count) and shaped(self.counts, np.float64, key_count),
            "lookup",
        )

    @property
    def key_index(self) -> int:
        return int(self.column_indices[0])

    @property
    def target_index(self) -> int:
        return int(self.column_indices[1])

    @cached_property
    def observed_entries(self) -> Lookup:
        """This lookup without its imputed entries."""
        mask = self.counts > 0
        return Lookup(self.column_indices, self.keys[mask], self.values[mask], self.counts[mask], self.is_binned)

    def get_values(self, keys: Array) -> Array:
        """Return the value for each of `keys`, or NaN for one without an entry."""
        if self.is_binned:
            return np.where(np.isnan(keys), np.nan, self.values[_find_nearest_indices(self.keys, keys)])
        entry_indices = self.find_entry_indices(keys)
        return np.where(self.keys[entry_indices] == keys, self.values[entry_indices], np.nan)

    def find_entry_indices(self, keys: Array) -> Array:
        """Return the index of the first entry at or above each of `keys`, or else of the last entry."""
        return np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)

    def find_nearest_keys(self, target_values: Array) -> tuple[Array, Array]:
        """Return the most frequent key with the value nearest to each of `target_values`.

        Also return a mask of the `target_values` that exactly one key maps to.
        """
        sort_order = np.lexsort((-self.counts, self.values))
        distinct_values, starts, key_counts = np.unique(self.values[sort_order], return_index=True, return_counts=True)
        nearest_indices = _find_nearest_indices(distinct_values, target_values)
        unique_mask = (distinct_values[nearest_indices] == target_values) & (key_counts[nearest_indices] == 1)
        return self.keys[sort_order[starts[nearest_indices]]], unique_mask

    def add_imputed_entries(self, completed_rows: Array, rng: np.random.Generator | None) -> Lookup:
        """Return a copy with the new keys of `completed_rows`, each at its median value, or one drawn with `rng`."""
        keys, target_values = completed_rows[:, self.column_indices].T
        row_indices = np.flatnonzero(~np.isnan(keys + target_values) & np.isnan(self.get_values(keys)))
        secondary_sort_keys = target_values[row_indices] if rng is None else rng.random(len(row_indices))
        row_indices = row_indices[np.lexsort((secondary_sort_keys, keys[row_indices]))]
        new_keys, starts, row_counts = np.unique(keys[row_indices], return_index=True, return_counts=True)
        new_values = target_values[row_indices[starts + row_counts // 2]]

        all_keys = np.concatenate([self.keys, new_keys])
        all_values = np.concatenate([self.values, new_values])
        all_counts = np.concatenate([self.counts, np.zeros(len(new_keys))])
        sort_order = np.argsort(all_keys)
        return Lookup(
            self.column_indices, all_keys[sort_order], all_values[sort_order], all_counts[sort_order], self.is_binned
        )


def fill_from_lookups(lookups: Sequence[Lookup], values: Array, fillable_mask: Array) -> bool:
    """Fill targets from their keys, and keys from targets that only one key maps to. Return whether any was filled."""
    initial_missing_count = np.count_nonzero(np.isnan(values))
    for lookup in lookups:
        entries = lookup.observed_entries
        keys, targets = values[:, lookup.key_index], values[:, lookup.target_index]  # views, written in place
        is_key_fillable = fillable_mask[:, lookup.key_index]
        is_target_fillable = fillable_mask[:, lookup.target_index]

        # A target that an equation solved may differ from its entry by the rounding of the other terms.
        row_indices = np.flatnonzero(is_target_fillable & ~np.isnan(targets) & np.isnan(keys))
        nearest_keys, _ = entries.find_nearest_keys(targets[row_indices])
        nearest_values = entries.get_values(nearest_keys)
        close_mask = np.isclose(nearest_values, targets[row_indices], rtol=_SNAP_TOLERANCE, atol=0)
        targets[row_indices[close_mask]] = nearest_values[close_mask]

        row_indices = np.flatnonzero(is_target_fillable)
        entry_values = entries.get_values(keys[row_indices])
        targets[row_indices] = np.where(np.isnan(entry_values), targets[row_indices], entry_values)

        row_indices = np.flatnonzero(is_key_fillable & np.isnan(keys) & ~np.isnan(targets))
        if len(row_indices):
            nearest_keys, unique_mask = entries.find_nearest_keys(targets[row_indices])
            keys[row_indices[unique_mask]] = nearest_keys[unique_mask]
    return bool(np.count_nonzero(np.isnan(values)) < initial_missing_count)


def enforce_lookups(
    lookups: Sequence[Lookup], values: Array, fillable_mask: Array, uncertainties: Array, domain: Domain
) -> None:
    """Replace each imputed key with the one that best fits its row, and copy its values to the imputed targets.

    The cells that this fixes are removed from `fillable_mask`.
    """
    # The finest key goes first: a postcode determines a town, which determines a county.
    lookups_by_key: dict[int, list[Lookup]] = {}
    for lookup in sorted(lookups, key=lambda lookup: -len(lookup.keys)):
        lookups_by_key.setdefault(lookup.key_index, []).append(lookup)

    for key_index, key_lookups in lookups_by_key.items():
        # A key must also agree with the columns that its targets determine in turn.
        chains = [[lookup] for lookup in key_lookups]
        for lookup in key_lookups:
            chains += [[lookup, next_lookup] for next_lookup in lookups_by_key.get(lookup.target_index, ())]

        imputed_indices = np.flatnonzero(fillable_mask[:, key_index] & ~np.isnan(values[:, key_index]))
        for block in blocks(len(imputed_indices), _BLOCK_ROWS):
            row_indices = imputed_indices[block]
            candidates = _build_candidate_keys(key_lookups, values, row_indices)
            costs = _compute_costs(candidates, key_index, row_indices, values, fillable_mask, uncertainties, domain)
            for chain in chains:
                implied_values = candidates
                for lookup in chain:
                    implied_values = lookup.get_values(implied_values)
                costs += _compute_costs(
                    implied_values, chain[-1].target_index, row_indices, values, fillable_mask, uncertainties, domain
                )
            values[row_indices, key_index] = candidates[np.arange(len(row_indices)), costs.argmin(axis=1)]
        fillable_mask[:, key_index] = False

        for lookup in key_lookups:
            _overwrite_imputed_targets(lookup, values, fillable_mask)


def _build_candidate_keys(key_lookups: list[Lookup], values: Array, row_indices: Array) -> Array:
    """Return (rows, candidates) in order of preference, from `key_lookups`, which have one key column in common."""
    largest_lookup = key_lookups[0]
    imputed_keys = values[row_indices, largest_lookup.key_index]
    candidates = [imputed_keys, largest_lookup.keys[largest_lookup.find_entry_indices(imputed_keys)]]
    for lookup in key_lookups:
        nearest_keys, _ = lookup.find_nearest_keys(values[row_indices, lookup.target_index])
        candidates.append(nearest_keys)
    if len(largest_lookup.keys) <= _MAX_EXHAUSTIVE_KEYS:
        keys_by_frequency = largest_lookup.keys[np.argsort(-largest_lookup.counts, kind="stable")]
        candidates.append(np.broadcast_to(keys_by_frequency, (len(row_indices), len(keys_by_frequency))))
    return np.column_stack(candidates)


def _compute_costs(
    candidates: Array,
    column_index: int,
    row_indices: Array,
    values: Array,
    fillable_mask: Array,
    uncertainties: Array,
    domain: Domain,
) -> Array:
    """Return the cost of replacing the value in `column_index` with each of the (rows, choices) `candidates`."""
    cell_indices = row_indices, column_index, None
    distances = np.abs(candidates - values[cell_indices])
    is_different = distances > 0
    cell_uncertainties = np.maximum(uncertainties[cell_indices], 1e-9)
    if domain.columns[column_index].has_labels:
        error_probabilities = np.minimum(cell_uncertainties, _MAX_ERROR_PROBABILITY)
        change_costs = np.where(is_different, -2, 0) * np.log(error_probabilities)
    else:
        change_costs = (distances / cell_uncertainties) ** 2
    imputed_costs = np.minimum(change_costs, _MAX_IMPUTED_CHANGE_COST)
    observed_costs = np.where(is_different, _OBSERVED_CONFLICT_COST, 0)
    undefined_costs = np.where(np.isnan(candidates), _UNDEFINED_VALUE_COST, 0)
    costs = np.where(fillable_mask[cell_indices], imputed_costs, observed_costs)
    return np.where(np.isnan(distances), undefined_costs, costs)


def _overwrite_imputed_targets(lookup: Lookup, values: Array, fillable_mask: Array) -> None:
    target_index = lookup.target_index
    row_indices = np.flatnonzero(fillable_mask[:, target_index] & ~np.isnan(values[:, target_index]))
    entry_values = lookup.get_values(values[row_indices, lookup.key_index])
    has_entry = ~np.isnan(entry_values)
    values[row_indices[has_entry], target_index] = entry_values[has_entry]
    fillable_mask[row_indices[has_entry], target_index] = False


def _find_nearest_indices(sorted_values: Array, queries: Array) -> Array:
    midpoints = (sorted_values[1:] + sorted_values[:-1]) / 2
    return np.searchsorted(midpoints, queries)

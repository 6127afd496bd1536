"""Detect functional dependencies: screen pairs of columns on a few rows, then verify them on all rows."""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from unmiss.arrays import Array
from unmiss.structure.rules.lookups import Lookup
from unmiss.structure.rules.tolerances import count_allowed_violations

_MAX_KEYS = 300  # columns
_MAX_VERIFIED_PAIRS = 1_000
_EVIDENCE_MARGIN = 15  # nats beyond the multiple-comparison penalty

_SCREENING_ROWS = 1_000
_SCREENING_COMPARISONS = 40_000  # cells per key column, approximately
_MIN_AGREEMENTS = 2  # pairs of rows
_AGREEMENTS_PER_DISAGREEMENT = 8
_PRELIMINARY_ROWS = 2_000  # enough to reject most pairs before all rows are read
_MAX_ROWS_PER_REPEAT = 3  # At least one row in this many must repeat an entry.

_BIN_SCREENING_ROWS = 200
_MAX_BINS = 12
_MIN_DISTINCT_KEYS_PER_BIN = 2  # on average
_MAX_BOUNDARY_WIDTH = 8  # multiple of the median spacing of the distinct keys


def find_lookups(
    sample: Array, values: Array, key_indices: Sequence[int], target_indices: Array, label_mask: Array
) -> list[Lookup]:
    """For each of `target_indices`, find the key that determines it beyond chance. `key_indices` are tried in order.

    A label column is preferred to a numeric one, and then the key with the fewest distinct values.
    """

    def get_rank(lookup: Lookup) -> tuple[bool, int]:
        return not label_mask[lookup.key_index], len(lookup.keys)

    best_by_target: dict[int, Lookup] = {}
    for key_index, target_index in islice(_screen_pairs(sample, key_indices, target_indices), _MAX_VERIFIED_PAIRS):
        lookup = _verify_lookup(sample, values, key_index, target_index)
        if lookup is None:
            continue
        if target_index not in best_by_target or get_rank(lookup) < get_rank(best_by_target[target_index]):
            best_by_target[target_index] = lookup

    # Two encodings of the same variable determine each other, and one rule covers both directions.
    lookups_by_pair: dict[frozenset[int], Lookup] = {}
    for lookup in sorted(best_by_target.values(), key=get_rank):
        lookups_by_pair.setdefault(frozenset(lookup.column_indices.tolist()), lookup)
    return list(lookups_by_pair.values())


def find_binned_lookups(sample: Array, values: Array, key_indices: Array, target_indices: Array) -> list[Lookup]:
    """Find the `target_indices` that are a discretization of one of the numeric `key_indices`."""
    lookups_by_target: dict[int, Lookup] = {}
    verified_count = 0
    for key_index, target_index in _screen_binned_pairs(sample, key_indices, target_indices):
        if target_index in lookups_by_target:
            continue
        if verified_count >= _MAX_VERIFIED_PAIRS:
            break
        verified_count += 1
        lookup = _verify_binned_lookup(values, key_index, target_index)
        if lookup is not None:
            lookups_by_target[target_index] = lookup
    return list(lookups_by_target.values())


def _screen_pairs(sample: Array, key_indices: Sequence[int], target_indices: Array) -> Iterator[tuple[int, int]]:
    """Yield (key index, target index) where rows with equal keys nearly always have equal targets."""
    sample = sample[:_SCREENING_ROWS]
    targets = sample[:, target_indices]
    observed_counts = (~np.isnan(targets)).sum(axis=0)
    medians = np.sort(targets, axis=0)[observed_counts // 2, np.arange(len(target_indices))]
    # In a nearly constant column rows agree under any key, so agreement at the median does not count.
    non_median_mask = targets != medians

    for key_index in key_indices[:_MAX_KEYS]:
        sort_order = np.argsort(sample[:, key_index], kind="stable")
        tie_indices = np.flatnonzero(np.diff(sample[sort_order, key_index]) == 0)
        stride = max(1, len(tie_indices) * len(target_indices) // _SCREENING_COMPARISONS)
        tie_indices = tie_indices[::stride]
        first_rows, second_rows = sort_order[tie_indices], sort_order[tie_indices + 1]
        distances = np.abs(targets[first_rows] - targets[second_rows])
        agreement_counts = ((distances == 0) & non_median_mask[first_rows]).sum(axis=0)
        disagreement_counts = (distances > 0).sum(axis=0)
        candidate_mask = (
            (agreement_counts >= _MIN_AGREEMENTS)
            & (disagreement_counts <= agreement_counts // _AGREEMENTS_PER_DISAGREEMENT)
            & (target_indices != key_index)
        )
        for target_index in target_indices[candidate_mask].tolist():
            yield key_index, target_index


def _verify_lookup(sample: Array, values: Array, key_index: int, target_index: int) -> Lookup | None:
    if len(values) > _PRELIMINARY_ROWS:
        preliminary_pairs = _select_complete_pairs(sample[:_PRELIMINARY_ROWS], key_index, target_index)
        if fit_modal_targets(preliminary_pairs) is None:
            return None
    pairs = _select_complete_pairs(values, key_index, target_index)
    fit = fit_modal_targets(pairs)
    if fit is None:
        return None

    keys, modal_targets, counts, target_frequencies = fit
    repeat_counts = counts - 1
    evidence = -(repeat_counts * np.log(target_frequencies)).sum()
    if evidence < compute_min_evidence(values.shape[1]):
        return None
    if repeat_counts.sum() < len(pairs) / _MAX_ROWS_PER_REPEAT or len(np.unique(modal_targets)) < 2:
        return None
    return Lookup(np.array([key_index, target_index]), keys, modal_targets, counts.astype(float))


def fit_modal_targets(pairs: Array) -> tuple[Array, Array, Array, Array] | None:
    """Map each key in `pairs` to its most frequent target, or return None if too many rows disagree.

    Return the keys, their targets, the row count of each such entry, and each target's relative frequency in `pairs`.
    """
    keys, key_codes = np.unique(pairs[:, 0], return_inverse=True)
    targets, target_codes = np.unique(pairs[:, 1], return_inverse=True)
    pair_codes, pair_counts = np.unique(key_codes * len(targets) + target_codes, return_counts=True)
    pair_key_codes = pair_codes // len(targets)
    sort_order = np.lexsort((-pair_counts, pair_key_codes))
    _, key_starts = np.unique(pair_key_codes[sort_order], return_index=True)
    modal_indices = sort_order[key_starts]
    modal_counts = pair_counts[modal_indices]
    modal_codes = pair_codes[modal_indices] % len(targets)
    frequencies = np.bincount(target_codes) / len(pairs)

    # Keys that map to the most frequent target show nothing, so only the other keys' repeats allow for violations.
    informative_count = int((modal_counts - 1)[modal_codes != frequencies.argmax()].sum())
    violation_count = len(pairs) - modal_counts.sum()
    if violation_count > count_allowed_violations(informative_count):
        return None
    return keys, targets[modal_codes], modal_counts, frequencies[modal_codes]


def _screen_binned_pairs(sample: Array, key_indices: Array, target_indices: Array) -> Iterator[tuple[int, int]]:
    """Yield (key index, target index) where sorting by the key makes each of a few target levels contiguous."""
    sample = sample[:_BIN_SCREENING_ROWS]
    targets = sample[:, target_indices]
    level_counts = (np.diff(np.sort(targets, axis=0), axis=0) > 0).sum(axis=0) + 1
    discrete_mask = (level_counts > 1) & (level_counts <= _MAX_BINS)
    if not discrete_mask.any():
        return
    targets = targets[:, discrete_mask]
    target_indices = target_indices[discrete_mask]
    level_counts = level_counts[discrete_mask]

    for key_index in key_indices[:_MAX_KEYS].tolist():
        keys = sample[:, key_index]
        sort_order = np.argsort(keys)[: np.count_nonzero(~np.isnan(keys))]
        change_counts = (np.abs(np.diff(targets[sort_order], axis=0)) > 0).sum(axis=0)
        for target_index in target_indices[(change_counts < level_counts) & (target_indices != key_index)].tolist():
            yield key_index, target_index


def _verify_binned_lookup(values: Array, key_index: int, target_index: int) -> Lookup | None:
    pairs = _select_complete_pairs(values, key_index, target_index)
    keys, targets = pairs[np.argsort(pairs[:, 0])].T
    distinct_keys = np.unique(keys)
    boundary_indices = np.flatnonzero(np.diff(targets)) + 1
    boundary_widths = keys[boundary_indices] - keys[boundary_indices - 1]
    bin_sizes = np.diff([0, *boundary_indices, len(keys)])
    bin_count = len(bin_sizes)
    if bin_count < 2 or len(np.unique(targets)) != bin_count:
        return None
    if len(distinct_keys) < _MIN_DISTINCT_KEYS_PER_BIN * bin_count or not boundary_widths.all():
        return None

    evidence = -(bin_sizes * np.log(bin_sizes / len(keys))).sum()
    if evidence < compute_min_evidence(values.shape[1]):
        return None
    # Separate clusters have empty space between them, whereas a bin edge cuts through a dense region.
    if boundary_widths.min() > _MAX_BOUNDARY_WIDTH * np.median(np.diff(distinct_keys)):
        return None

    end_indices = np.concatenate([[0, -1], boundary_indices - 1, boundary_indices])
    bin_ends, unique_indices = np.unique(keys[end_indices], return_index=True)
    bin_targets = targets[end_indices[unique_indices]]
    return Lookup(np.array([key_index, target_index]), bin_ends, bin_targets, np.ones(len(bin_ends)), is_binned=True)


def _select_complete_pairs(values: Array, key_index: int, target_index: int) -> Array:
    pairs = values[:, [key_index, target_index]]
    return pairs[~np.isnan(pairs).any(axis=1)]


def compute_min_evidence(column_count: int) -> float:
    """Return the threshold in nats, with a Bonferroni correction for `column_count ** 2` pairs."""
    return float(2 * np.log(column_count) + _EVIDENCE_MARGIN)

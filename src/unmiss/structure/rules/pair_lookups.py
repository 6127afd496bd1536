"""Functional dependencies on two columns: a product and a size together determine a price."""

from collections.abc import Iterator, Sequence

import numpy as np

from unmiss.arrays import Array
from unmiss.stored import require, shaped, stored
from unmiss.structure.rules.lookup_search import compute_min_evidence, fit_modal_targets

_MAX_COLUMN_COUNT = 16  # keys to screen
_MAX_TARGET_COUNT = 64
_SCREENING_ROW_COUNT = 1_000
_SCREENING_OFFSETS = (1, 2, 3)  # between the compared rows, once they are sorted by one key
_MIN_AGREEMENT_COUNT = 6  # pairs of rows
_AGREEMENTS_PER_DISAGREEMENT = 10
_MAX_VERIFIED_COUNT = 20
_MAX_ROWS_PER_REPEAT = 3  # At least one row in this many must repeat an entry.
_MIN_DISAGREEMENT_RATE = 0.5  # of the targets of rows that share only one of the keys


@stored("pair-lookup")
class PairLookup:
    """Each of `entries` holds the values of the three `column_indices`, of which the first two determine the last.

    The entries are sorted by descending frequency.
    """

    column_indices: Array
    entries: Array

    def __post_init__(self) -> None:
        require(
            len(self.column_indices) == 3 and shaped(self.entries, np.float64, None, 3) and len(self.entries), "lookup"
        )

    def get_values(self, operands: Array, position: int = 2, *, only_unique: bool = True) -> Array:
        """Return the value at `position` that goes with the other two of each row of `operands`, or NaN."""
        first, second = (index for index in range(3) if index != position)
        keys, starts, counts = np.unique(_combine(self.entries, first, second), return_index=True, return_counts=True)
        queries = _combine(operands, first, second)
        indices = np.minimum(np.searchsorted(keys, queries), len(keys) - 1)
        is_found = (keys[indices] == queries) & ((counts[indices] == 1) | (not only_unique))
        return np.where(is_found, self.entries[starts[indices], position], np.nan)


def fill_from_pair_lookups(lookups: Sequence[PairLookup], values: Array, fillable_mask: Array) -> bool:
    """Fill each target from its two keys. Return whether any was filled."""
    has_changed = False
    for lookup in lookups:
        target_index = lookup.column_indices[2]
        rows = np.flatnonzero(fillable_mask[:, target_index] & np.isnan(values[:, target_index]))
        values[rows, target_index] = targets = lookup.get_values(values[np.ix_(rows, lookup.column_indices)])
        has_changed |= not np.isnan(targets).all()
    return has_changed


def enforce_pair_lookups(lookups: Sequence[PairLookup], values: Array, fillable_mask: Array) -> None:
    """Make an imputed target follow its keys, and an imputed key agree with an observed target.

    The targets that this fixes are removed from `fillable_mask`.
    """
    for lookup in lookups:
        for position in 2, 0, 1:
            index = lookup.column_indices[position]
            rows = np.flatnonzero(fillable_mask[:, index] & ~np.isnan(values[:, index]))
            operands = values[np.ix_(rows, lookup.column_indices)]
            replacements = lookup.get_values(operands, position, only_unique=False)
            mask = ~np.isnan(replacements) & ((position == 2) | (lookup.get_values(operands) != operands[:, 2]))
            values[rows[mask], index] = replacements[mask]
            fillable_mask[rows[mask], index] &= position != 2


def find_pair_lookups(sample: Array, values: Array, key_indices: Array, target_indices: Array) -> list[PairLookup]:
    """Find, for each of `target_indices`, two of `key_indices` that determine it although neither nearly does."""
    lookups: dict[int, PairLookup] = {}
    key_indices, target_indices = key_indices[:_MAX_COLUMN_COUNT], target_indices[:_MAX_TARGET_COUNT]
    candidates = dict.fromkeys(_screen_triples(sample[:_SCREENING_ROW_COUNT], key_indices, target_indices))
    for indices in list(candidates)[:_MAX_VERIFIED_COUNT]:
        is_known = indices[2] in lookups or any({*indices} == {*own.column_indices} for own in lookups.values())
        if not is_known and (lookup := _verify_triple(values, np.array(indices))):
            lookups[indices[2]] = lookup
    return list(lookups.values())


def _combine(operands: Array, first: int, second: int) -> Array:
    """Return one sortable value for each pair. NumPy orders complex numbers by their real and then imaginary parts."""
    return np.asarray(operands[:, first] + 1j * operands[:, second])


def _screen_triples(sample: Array, key_indices: Array, target_indices: Array) -> Iterator[tuple[int, int, int]]:
    """Yield two keys and a target on which rows agree if they share both keys, but often not if they share one."""
    if len(key_indices) < 2 or not len(target_indices):
        return
    keys, targets = sample[:, key_indices], sample[:, target_indices]
    # Axes: the key that two rows share, a second key that they share, and the target.
    agreements, disagreements = np.zeros((2, len(key_indices), len(key_indices), len(target_indices)))
    for key, order in enumerate(np.argsort(keys, axis=0, kind="stable").T):
        first = np.concatenate([order[:-offset] for offset in _SCREENING_OFFSETS])
        second = np.concatenate([order[offset:] for offset in _SCREENING_OFFSETS])
        stride = 1 + len(key_indices) // 6
        tie_indices = np.flatnonzero(keys[first, key] == keys[second, key])[::stride]
        first, second = first[tie_indices], second[tie_indices]
        shared_keys, distances = (
            (keys[first] == keys[second]).T.astype(np.float32),
            np.abs(targets[first] - targets[second]),
        )
        agreements[key], disagreements[key] = shared_keys @ (distances == 0), shared_keys @ (distances > 0)
    single_agreements, single_disagreements = agreements.diagonal().T, disagreements.diagonal().T
    is_needed = single_disagreements > _MIN_DISAGREEMENT_RATE * (single_agreements + single_disagreements) / 2
    agreements, disagreements = agreements + agreements.swapaxes(0, 1), disagreements + disagreements.swapaxes(0, 1)
    mask = (agreements >= _MIN_AGREEMENT_COUNT) & (disagreements <= agreements // _AGREEMENTS_PER_DISAGREEMENT)
    for first_key, second_key, target in np.argwhere(mask & is_needed[:, None] & is_needed):
        if first_key < second_key:
            yield int(key_indices[first_key]), int(key_indices[second_key]), int(target_indices[target])


def _verify_triple(values: Array, column_indices: Array) -> PairLookup | None:
    operands = values[:, column_indices]
    operands = operands[~np.isnan(operands).any(axis=1)]
    keys, codes = np.unique(_combine(operands, 0, 1), return_inverse=True)
    if not (fit := fit_modal_targets(np.column_stack([codes, operands[:, 2]]))):
        return None
    _, targets, counts, _ = fit
    repeat_count = int(np.sum(counts - 1))
    if repeat_count < len(operands) / _MAX_ROWS_PER_REPEAT:
        return None
    for position in 0, 1:
        # The chance that two rows agree because of this key alone.
        pair_counts = np.unique(_combine(operands, position, 2), return_counts=True)[1]
        key_counts = np.unique(operands[:, position], return_counts=True)[1]
        chance = (pair_counts @ (pair_counts - 1.0) + 1) / (key_counts @ (key_counts - 1.0) + 1)
        if chance > 1 - _MIN_DISAGREEMENT_RATE / 2 or -repeat_count * np.log(chance) < 1.5 * compute_min_evidence(
            values.shape[1]
        ):
            return None
    entries = np.column_stack([keys.real, keys.imag, targets])
    return PairLookup(column_indices, entries[np.argsort(-counts, kind="stable")])

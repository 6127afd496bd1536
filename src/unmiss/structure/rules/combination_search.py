"""Detect structural zeros: cells of a contingency table that are empty although independence predicts many rows."""

import numpy as np

from unmiss.arrays import Array
from unmiss.structure.rules.combinations import CombinationConstraint, count_levels, encode_levels
from unmiss.structure.rules.domain import Domain

_MAX_ROWS = 20_000
_MAX_INDICATORS = 600  # levels of all columns together
_MIN_EXPECTED_COUNT = 12.0  # rows
_EVIDENCE_MARGIN = 6  # nats beyond the multiple-comparison penalty; an empty cell's evidence is its expected count
_MAX_FORBIDDEN_RATIO = 0.005  # observed count over expected count
# An amount's zero is an exact value, so that a few rows may contradict it without suggesting a mere association.
_MAX_AMOUNT_FORBIDDEN_RATIO = 0.1  # observed count over expected count
_AMOUNT_ERROR_RATE = 0.01  # fraction of a level's rows
_MAX_AMOUNT_ERROR_EXCESS = 3  # standard deviations of the error count
_MAX_SPARSE_RATIO = 0.12  # observed count over expected count
_FORBIDDEN_CELLS_PER_SPARSE_CELL = 4
_SUFFICIENT_FORBIDDEN_COUNT = 40  # expected rows in all the forbidden cells of a pair
_SUFFICIENT_COUNT_DIVISOR = 20  # divides the pair's row count, to give the same threshold for a small table
_NEAR_ZERO_QUANTILE = 0.15  # of the nonzero magnitudes
_MIN_NEAR_ZERO_RATIO = 0.3  # frequency of the forbidden levels near zero, over that at all nonzero values


def find_combinations(sample: Array, column_indices: Array, domain: Domain) -> list[CombinationConstraint]:
    """Test all pairs of `column_indices` at once, in one matrix whose blocks are their contingency tables."""
    sample = sample[:_MAX_ROWS]
    indicators_by_column = _build_indicators(sample, column_indices, domain)
    if len(indicators_by_column) < 2:
        return []
    selected_indices = list(indicators_by_column)
    level_counts = [len(indicators) for indicators in indicators_by_column.values()]
    block_bounds = np.cumsum([0, *level_counts])
    block_starts = block_bounds[:-1]
    block_indices = np.repeat(np.arange(len(level_counts)), level_counts)

    indicators = np.vstack(list(indicators_by_column.values())).astype(np.float32)
    counts = (indicators @ indicators.T).astype(float)
    margins = np.add.reduceat(counts, block_starts, axis=1)
    pair_totals = np.maximum(np.add.reduceat(margins, block_starts), 1)
    cell_margins = margins[:, block_indices]
    expected_counts = cell_margins * cell_margins.T / pair_totals[np.ix_(block_indices, block_indices)]

    test_count = np.count_nonzero(expected_counts >= _MIN_EXPECTED_COUNT)
    min_expected_count = max(_MIN_EXPECTED_COUNT, np.log(test_count + 1) + _EVIDENCE_MARGIN)
    empty_mask = counts <= _MAX_FORBIDDEN_RATIO * expected_counts
    is_amount = np.array([_is_amount(index, domain) for index in selected_indices])[block_indices]
    error_counts = _AMOUNT_ERROR_RATE * cell_margins
    max_counts = error_counts + _MAX_AMOUNT_ERROR_EXCESS * np.sqrt(error_counts)
    amount_mask = is_amount & (counts <= np.minimum(max_counts, _MAX_AMOUNT_FORBIDDEN_RATIO * expected_counts))
    # Only in a pair in which some level implies zero. Otherwise, the amount is merely seldom zero.
    is_nonzero_level = np.arange(len(counts)) > block_starts[block_indices]
    implies_zero = amount_mask & is_nonzero_level & (expected_counts >= min_expected_count)
    amount_mask &= _count_per_block(implies_zero, block_starts)[np.ix_(block_indices, block_indices)] > 0
    empty_mask |= amount_mask | amount_mask.T
    forbidden_mask = empty_mask & (expected_counts >= min_expected_count)
    # If other cells are merely sparse, an empty one is the extreme of an association and not a constraint.
    sparse_mask = ~empty_mask & (counts < _MAX_SPARSE_RATIO * expected_counts)
    forbidden_cell_counts = _count_per_block(forbidden_mask, block_starts)
    max_sparse_cells = forbidden_cell_counts // _FORBIDDEN_CELLS_PER_SPARSE_CELL
    candidate_mask = (forbidden_cell_counts > 0) & (_count_per_block(sparse_mask, block_starts) <= max_sparse_cells)

    constraints = []
    for first_block, second_block in np.argwhere(np.triu(candidate_mask, 1)):
        block = (
            slice(block_bounds[first_block], block_bounds[first_block + 1]),
            slice(block_bounds[second_block], block_bounds[second_block + 1]),
        )
        pair_mask = forbidden_mask[block].copy()
        # Among many levels, a small cell is often empty only because the columns are associated.
        min_total = min(_SUFFICIENT_FORBIDDEN_COUNT, pair_totals[first_block, second_block] / _SUFFICIENT_COUNT_DIVISOR)
        if expected_counts[block][pair_mask].sum() < min_total:
            continue
        first_index, second_index = selected_indices[first_block], selected_indices[second_block]
        if _is_trend_toward_zero(sample, first_index, second_index, pair_mask, domain):
            continue
        if _is_trend_toward_zero(sample, second_index, first_index, pair_mask.T, domain):
            continue
        pair = np.array([first_index, second_index])
        constraints.append(CombinationConstraint(pair, counts[block].copy(), pair_mask))
    return constraints


def _build_indicators(sample: Array, column_indices: Array, domain: Domain) -> dict[int, Array]:
    """Return a (levels, rows) one-hot matrix for each of `column_indices` that has at least two common levels."""
    indicators_by_column = {}
    indicator_count = 0
    for column_index in column_indices.tolist():
        if indicator_count >= _MAX_INDICATORS:
            break
        if domain.columns[column_index].kind == "date":
            continue
        all_levels = np.arange(count_levels(column_index, domain))
        indicators = encode_levels(sample, column_index, domain) == all_levels[:, None]
        second_largest_count = np.sort(indicators.sum(axis=1))[-2]
        if second_largest_count >= _MIN_EXPECTED_COUNT:
            indicators_by_column[column_index] = indicators
            indicator_count += len(indicators)
    return indicators_by_column


def _is_amount(column_index: int, domain: Domain) -> bool:
    column = domain.columns[column_index]
    return not column.has_labels and len(column.allowed_values) != 2


def _count_per_block(mask: Array, block_starts: Array) -> Array:
    return np.add.reduceat(np.add.reduceat(mask.astype(int), block_starts), block_starts, axis=1)


def _is_trend_toward_zero(
    sample: Array, column_index: int, other_index: int, forbidden_mask: Array, domain: Domain
) -> bool:
    """Return whether the levels of `other_index` that a zero in `column_index` forbids are already rare near zero."""
    if not _is_amount(column_index, domain) or not forbidden_mask[0].any():
        return False
    magnitudes = np.abs(sample[:, column_index])
    other_levels = encode_levels(sample, other_index, domain)
    nonzero_mask = (magnitudes > 0) & (other_levels >= 0)
    magnitudes = magnitudes[nonzero_mask]
    has_forbidden_level = forbidden_mask[0, other_levels[nonzero_mask]]
    near_zero_mask = magnitudes <= np.quantile(magnitudes, _NEAR_ZERO_QUANTILE)
    return bool(has_forbidden_level[near_zero_mask].mean() < _MIN_NEAR_ZERO_RATIO * has_forbidden_level.mean())

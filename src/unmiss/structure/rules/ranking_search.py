"""Detect groups of whole-number columns that never tie within a row, although they often tie across rows."""

import numpy as np

from unmiss.arrays import Array
from unmiss.structure.rules.domain import Domain
from unmiss.structure.rules.rankings import Ranking, find_duplicate_rows
from unmiss.structure.rules.tolerances import count_allowed_violations

_MIN_COLUMNS = 3
_MAX_COLUMNS = 200
_MAX_RANK = 50
_SCREENING_ROWS = 200
_EVIDENCE_MARGIN = 10  # rows with a tie after shuffling, beyond the multiple-comparison penalty
_MIN_PERMUTED_TO_OBSERVED_RATIO = 25  # of the rows with a tie


def find_rankings(sample: Array, column_indices: Array, domain: Domain) -> list[Ranking]:
    """Grow groups of `column_indices` from the pairs with the most ties across rows, and verify each on `sample`."""
    lower_bounds, upper_bounds = domain.bounds[:, column_indices]
    is_rank = (lower_bounds >= 0) & (upper_bounds >= _MIN_COLUMNS - 1) & (upper_bounds <= _MAX_RANK)
    column_indices = column_indices[is_rank & (domain.grid_steps[column_indices] == 1)][:_MAX_COLUMNS]
    if len(column_indices) < _MIN_COLUMNS:
        return []
    values = sample[:_SCREENING_ROWS, column_indices].astype(np.float32)
    distinct_mask = (values[:, :, None] == values[:, None]).sum(axis=0) <= count_allowed_violations(len(values))
    np.fill_diagonal(distinct_mask, False)
    if distinct_mask.sum(axis=1).max() < _MIN_COLUMNS - 1:
        return []
    permuted_counts = (np.roll(values, 1, axis=0)[:, :, None] == values[:, None]).sum(axis=0)
    exceeds_mask = (values[:, :, None] > values[:, None]).any(axis=0)
    # A pair that is always in the same order is an order constraint, and no evidence of a ranking.
    weights = (permuted_counts + permuted_counts.T) * (distinct_mask & exceeds_mask & exceeds_mask.T)

    rankings = []
    while weights.any():
        members = [int(weights.max(axis=1).argmax())]
        while (scores := weights[members].sum(axis=0) * distinct_mask[members].all(axis=0)).any():
            members.append(int(scores.argmax()))
        weights[np.ix_(members, members)] = 0
        if ranking := _verify_ranking(sample, np.sort(column_indices[members])):
            rankings.append(ranking)
            weights[members] = weights[:, members] = 0
    return rankings


def _verify_ranking(sample: Array, column_indices: Array) -> Ranking | None:
    if len(column_indices) < _MIN_COLUMNS:
        return None
    operands = sample[:, column_indices]
    tie_count = np.count_nonzero(find_duplicate_rows(operands))
    if tie_count > count_allowed_violations(len(operands)):
        return None
    permuted_count = np.count_nonzero(find_duplicate_rows(np.random.default_rng(0).permuted(operands, axis=0)))
    min_count = _MIN_COLUMNS * np.log(sample.shape[1]) + _EVIDENCE_MARGIN + _MIN_PERMUTED_TO_OBSERVED_RATIO * tie_count
    ranks, counts = np.unique(operands[~np.isnan(operands)], return_counts=True)
    ranks = ranks[counts > count_allowed_violations(len(operands))]  # A rarer value is a data-entry error.
    has_complete_row = not np.isnan(operands).any(axis=1).all()
    if permuted_count < min_count or len(ranks) < len(column_indices) or not has_complete_row:
        return None
    return Ranking(column_indices, ranks)

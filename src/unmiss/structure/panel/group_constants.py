"""Detect columns that are constant within a group, such as a patient's sex."""

import numpy as np

from unmiss.arrays import Array
from unmiss.panel import Panel

_MIN_TESTED_GROUP_COUNT = 2  # groups with two or more observed values
_MAX_VIOLATION_FRACTION = 0.02  # of the tested groups
_MIN_EVIDENCE = 10.0  # nats
_EVIDENCE_PER_VIOLATION = 5  # additional nats for each group whose values differ


def is_group_constant(values: Array, panel: Panel) -> bool:
    """Return whether `values`, in the row order of `panel`, are constant in nearly all groups and not by chance."""
    observed_mask = ~np.isnan(values)
    observed_values = values[observed_mask]
    group_codes = panel.members[observed_mask]

    # A pair is two consecutive observed values of one group, and is indexed by the first.
    pair_indices = np.flatnonzero(np.diff(group_codes) == 0)
    unequal_pair_indices = pair_indices[observed_values[pair_indices] != observed_values[pair_indices + 1]]
    tested_group_count = np.count_nonzero(np.bincount(group_codes[pair_indices]))
    violation_count = np.count_nonzero(np.bincount(group_codes[unequal_pair_indices]))
    if tested_group_count < _MIN_TESTED_GROUP_COUNT or violation_count > _MAX_VIOLATION_FRACTION * tested_group_count:
        return False

    # The evidence is the negative log probability that every pair would be equal if the values were independent.
    _, value_codes, value_counts = np.unique(observed_values, return_inverse=True, return_counts=True)
    match_probabilities = value_counts[value_codes[pair_indices]] / len(observed_values)
    evidence = -np.log(match_probabilities).sum()
    return bool(evidence > _MIN_EVIDENCE + _EVIDENCE_PER_VIOLATION * violation_count)

"""Cox's partial likelihood with Efron's ties, strata, entry times and weights.

statsmodels' PHReg takes no weights, and loops over the event times in Python.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from unmiss.arrays import Array
from unmiss.inference.regression.groups import build_indicators


class SurvivalData(NamedTuple):
    """A row is at risk in its stratum after its entry time, and up to its exit time inclusive."""

    entry_times: Array
    exit_times: Array
    event_mask: Array
    stratum_codes: Array


class _Risks(NamedTuple):
    """`set_risks @ node_risks` has each row's weighted relative risk in each risk set, on a scale of that set.

    The other fields have an entry per event, on the scale of its risk set: its own weighted risk, the log of its own
    unweighted one, and the risk set's total after Efron's correction.
    """

    set_risks: csr_array
    node_risks: csr_array
    event_risks: Array
    log_event_risks: Array
    denominators: Array


class CoxModel:
    """A `ConcaveModel`. There is one risk set for each stratum and event time, and a row is in consecutive ones.

    A segment tree over the risk sets sums these ranges without subtraction, and each node has its own scale, so neither
    cancellation nor overflow depends on the spread of the linear predictors.
    """

    def __init__(self, data: SurvivalData, design: Array, offset: Array, weights: Array) -> None:
        self._design, self._offset, self._weights = design, offset, weights
        self._event_rows, self.start = np.flatnonzero(data.event_mask), np.zeros(design.shape[1])
        times = np.unique(np.append(data.entry_times, data.exit_times), return_inverse=True)[1].reshape(2, -1)
        entry_keys, exit_keys = times + data.stratum_codes * (times.max() + 1)
        set_keys, self._set_codes, tie_counts = np.unique(
            exit_keys[self._event_rows], return_inverse=True, return_counts=True
        )
        self._ties = build_indicators(self._set_codes)
        tie_ranks = np.argsort(np.argsort(self._set_codes, kind="stable"))
        tie_ranks -= (tie_counts.cumsum() - tie_counts)[self._set_codes]
        self._tie_fractions = tie_ranks / tie_counts[self._set_codes]
        self._mean_weights = (self._ties @ weights[self._event_rows] / tie_counts)[self._set_codes]
        starts, stops = np.searchsorted(set_keys, [entry_keys, exit_keys], "right")
        self._node_rows, self._set_nodes = _build_segment_tree(starts, stops, len(set_keys))

    def loglike(self, params: Array) -> float:
        risks = self._compute_risks(params)
        numerator = self._weights[self._event_rows] @ risks.log_event_risks
        return float(numerator - self._mean_weights @ np.log(risks.denominators))

    def score(self, params: Array) -> Array:
        residuals = -self._sum_over_events(self._compute_risks(params), 1)[:, 0]
        residuals[self._event_rows] += self._weights[self._event_rows]
        return np.asarray(residuals @ self._design)

    def score_obs(self, params: Array) -> Array:
        risks, rows = self._compute_risks(params), self._event_rows
        means = self._compute_means(risks)
        scores = self._sum_over_events(risks, means) - self._sum_over_events(risks, 1) * self._design
        tie_means = self._sum_over_ties(means) / self._sum_over_ties(np.ones((len(rows), 1)))
        scores[rows] += self._weights[rows, None] * (self._design[rows] - tie_means)
        return scores

    def hessian(self, params: Array) -> Array:
        risks = self._compute_risks(params)
        means, expected_events = self._compute_means(risks), self._sum_over_events(risks, 1)
        return np.asarray((means.T * self._mean_weights) @ means - self._design.T @ (expected_events * self._design))

    def compute_predictors(self, params: Array) -> Array:
        return np.asarray(self._design @ params)

    def _compute_risks(self, params: Array) -> _Risks:
        predictors, rows = self._design @ params + self._offset, self._event_rows
        node_risks, node_scales = _exponentiate_rows(self._node_rows, predictors)
        node_risks.data *= self._weights[node_risks.indices]
        set_risks, set_scales = _exponentiate_rows(self._set_nodes, node_scales)
        log_event_risks = predictors[rows] - set_scales[self._set_codes]
        event_risks = self._weights[rows] * np.exp(log_event_risks)
        totals = (set_risks @ node_risks.sum(axis=1))[self._set_codes]
        denominators = totals - self._tie_fractions * self._sum_over_ties(event_risks)
        return _Risks(set_risks, node_risks, event_risks, log_event_risks, denominators)

    def _compute_means(self, risks: _Risks) -> Array:
        """Return the risk-weighted mean of the design at each event."""
        totals = (risks.set_risks @ (risks.node_risks @ self._design))[self._set_codes]
        tie_totals = self._sum_over_ties(risks.event_risks[:, None] * self._design[self._event_rows])
        return np.asarray((totals - self._tie_fractions[:, None] * tie_totals) / risks.denominators[:, None])

    def _sum_over_events(self, risks: _Risks, values: Array | float) -> Array:
        """Return, for each row, the sum over the events of their `values` times the row's expected part of them."""
        increments = (self._mean_weights / risks.denominators)[:, None] * values
        sums = risks.node_risks.T @ (risks.set_risks.T @ (self._ties @ increments))
        corrections = self._sum_over_ties(self._tie_fractions[:, None] * increments)
        sums[self._event_rows] -= risks.event_risks[:, None] * corrections
        return np.asarray(sums)

    def _sum_over_ties(self, values: Array) -> Array:
        return np.asarray(self._ties @ values)[self._set_codes]


def _build_segment_tree(starts: Array, stops: Array, leaf_count: int) -> tuple[csr_array, csr_array]:
    """Return the (nodes, ranges) and (leaves, nodes) indicators whose product says which ranges hold each leaf."""
    starts, stops, ancestors = starts + leaf_count, stops + leaf_count, np.arange(leaf_count) + leaf_count
    range_pairs, leaf_pairs = [], []
    while ancestors.any():
        (start_indices,), (stop_indices,) = (np.nonzero((starts < stops) & (ends % 2 == 1)) for ends in (starts, stops))
        range_pairs += [(starts[start_indices], start_indices), (stops[stop_indices] - 1, stop_indices)]
        leaf_pairs.append((np.arange(leaf_count), ancestors))
        starts, stops, ancestors = (starts + 1) // 2, stops // 2, ancestors // 2
    (nodes, ranges), (leaves, leaf_nodes) = np.hstack(range_pairs), np.hstack(leaf_pairs)
    used_nodes, node_codes = np.unique(nodes, return_inverse=True)
    node_ranges = csr_array((np.ones(len(nodes)), (node_codes, ranges)), (len(used_nodes), len(starts)))
    leaf_ancestors = csr_array((np.ones(len(leaves)), (leaves, leaf_nodes)), (leaf_count, 2 * leaf_count))
    return node_ranges, leaf_ancestors[:, used_nodes]


def _exponentiate_rows(pattern: csr_array, log_values: Array) -> tuple[csr_array, Array]:
    """Return `pattern` with the entries `exp(log_values[column] - maxima[row])`, and `maxima`. No row may be empty."""
    entries = log_values[pattern.indices]
    maxima = np.maximum.reduceat(entries, pattern.indptr[:-1])
    entries = np.exp(entries - np.repeat(maxima, np.diff(pattern.indptr)))
    return csr_array((entries, pattern.indices, pattern.indptr), pattern.shape), maxima

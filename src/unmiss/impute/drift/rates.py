"""Compare how often something happens in a batch with how often it did at fit."""

from typing import NamedTuple

import scipy


class Rate(NamedTuple):
    """`event_count` events in `trial_count` trials. The events of an expected rate may be fractional."""

    event_count: float
    trial_count: int

    @property
    def fraction(self) -> float:
        return self.event_count / self.trial_count if self.trial_count else float("nan")

    def complement(self) -> Rate:
        return Rate(self.trial_count - self.event_count, self.trial_count)


def compute_excess_p_value(batch: Rate, reference: Rate, min_excess: float = 0.0) -> float:
    """Return the probability of at least the `batch`'s events, given the uncertainty of the `reference` rate.

    It is 1 unless the batch's fraction is higher by more than `min_excess`.
    """
    if not batch.fraction > reference.fraction + min_excess:
        return 1.0
    shapes = reference.event_count + 1, reference.trial_count - reference.event_count + 1
    return float(scipy.stats.betabinom.sf(batch.event_count - 1, batch.trial_count, *shapes))

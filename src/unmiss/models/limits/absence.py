"""Features that are absent in a whole condition, such as a knocked-out protein, however strong they are in the others.

The dropout model gives a feature one level, so it can explain those missing cells only as so many accidents. Absence
is a second hypothesis for each feature and set of samples, and is accepted where its posterior odds exceed 1.

`log_probabilities` is (features, samples): the dropout model's log probability that each missing cell is missing, and
NaN for observed cells. `conditions` is a (conditions, samples) mask.
"""

from collections.abc import Sequence

import numpy as np
import scipy

from unmiss.arrays import Array
from unmiss.stored import require, shaped, stored

_ABSENCE_PRIOR = 0.002  # fraction of the features, shared among the conditions of one source
_MIN_CONDITION_SIZE = 2  # samples
_MAX_ABSENT_CONDITION_COUNT = 8  # per feature
_MAX_ABSENT_FRACTION = 0.2  # of the features; more suggest a batch in which they were not measured
_MIN_MATCH_FRACTION = 0.8  # of a condition's absent features, which a sample of that condition must lack

# Conditions from missingness patterns that several features share.
_MAX_PATTERN_PROBABILITY = 0.01
_CHANCE_PATTERN_COUNT = 2  # features
_MAX_PATTERN_COUNT = 50
_INITIAL_PRIOR = 0.01
_ITERATION_COUNT = 10

# Conditions from hierarchical clustering.
_MAX_CLUSTER_COUNT = 20
_MAX_CLUSTERED_SAMPLE_COUNT = 2_000
_MAX_CLUSTERED_FEATURE_COUNT = 1_000


@stored("sample-conditions")
class SampleConditions:
    """For a table with features in rows: conditions, and the log prior odds that a feature is absent in each."""

    masks: Array
    log_priors: Array

    def __post_init__(self) -> None:
        require(shaped(self.masks, np.bool_, len(self.log_priors), None), "conditions")

    def find_absent_cells(self, log_probabilities: Array) -> Array:
        """Return a (features, samples) mask. The missing cells of a feature may also form a condition of their own."""
        absent_mask = np.zeros(log_probabilities.shape, bool)
        # Conditions overlap, so take the best, and let the next explain only the other cells.
        for _ in range(min(_MAX_ABSENT_CONDITION_COUNT, len(self.masks))):
            unexplained = np.where(absent_mask, 0, log_probabilities)
            log_odds = self.log_priors + _compute_log_bayes_factors(unexplained, self.masks)
            feature_indices = np.flatnonzero(log_odds.max(axis=1) > 0)
            if not len(feature_indices):
                break
            absent_mask[feature_indices] |= self.masks[log_odds[feature_indices].argmax(axis=1)]
        remaining_mask = ~np.isnan(log_probabilities) & ~absent_mask
        counts, sample_count = remaining_mask.sum(axis=1), log_probabilities.shape[1]
        # The prior is uniform over the sizes of a set of samples, and over the sets of each size.
        log_odds = np.log(_ABSENCE_PRIOR) + scipy.special.betaln(counts + 1, sample_count - counts + 1)
        log_odds -= np.sum(log_probabilities, axis=1, where=remaining_mask)
        return absent_mask | (remaining_mask & ((log_odds > 0) & (counts >= _MIN_CONDITION_SIZE))[:, None])


@stored("absent-features")
class AbsentFeatures:
    """For a table with features in columns. Those absent in the same samples share a group index; others have -1."""

    group_indices: Array

    def __post_init__(self) -> None:
        require(shaped(self.group_indices, np.int64, None), "absent features")

    def find_absent_cells(self, log_probabilities: Array) -> Array:
        """Return a (features, samples) mask. A sample is assigned to conditions by the features that it lacks."""
        missing_mask = ~np.isnan(log_probabilities)
        missing_mask &= ~missing_mask.all(axis=0)  # An empty sample was not measured.
        absent_mask = np.zeros(missing_mask.shape, bool)
        for group_index in np.unique(self.group_indices[self.group_indices >= 0]):
            feature_mask = self.group_indices == group_index
            group_missing_mask = missing_mask[feature_mask]
            absent_mask[feature_mask] = group_missing_mask & (group_missing_mask.mean(axis=0) >= _MIN_MATCH_FRACTION)
        return absent_mask


@stored("absence")
class AbsenceModel:
    """An absent value has the `mean` and `variance` of a feature that was never observed."""

    conditions: SampleConditions | AbsentFeatures
    mean: float
    variance: float


def fit_conditions(
    values: Array, log_probabilities: Array, sample_labels: Sequence[Array], features_in_rows: bool
) -> SampleConditions | AbsentFeatures | None:
    """Take conditions from `sample_labels`, from clusters of the samples of `values`, and from shared missingness.

    Each of `sample_labels` has a code per sample, or NaN. Return None if the blocks look like unmeasured batches.
    """
    feature_count, sample_count = values.shape
    labelled = [labels == code for labels in sample_labels for code in np.unique(labels[~np.isnan(labels)])]
    masks, base_priors = [], []
    for source_masks, prior in (
        (labelled, _ABSENCE_PRIOR),
        (_cluster_samples(values), _ABSENCE_PRIOR),
        (_find_shared_patterns(log_probabilities), 0),
    ):
        valid_masks = [mask for mask in source_masks if _MIN_CONDITION_SIZE <= mask.sum() < sample_count]
        masks += valid_masks
        base_priors += [prior / len(valid_masks) for _ in valid_masks]
    unique_masks, inverse = np.unique(np.array(masks, bool).reshape(-1, sample_count), axis=0, return_inverse=True)
    priors = _estimate_priors(
        _compute_log_bayes_factors(log_probabilities, unique_masks), np.bincount(inverse, base_priors)
    )
    conditions = SampleConditions(unique_masks[priors > 0], np.log(priors[priors > 0]))

    absent_mask = conditions.find_absent_cells(log_probabilities)
    is_absent = absent_mask.any(axis=1)
    if np.count_nonzero(is_absent) > _MAX_ABSENT_FRACTION * feature_count:
        return None
    if features_in_rows:
        return conditions
    return AbsentFeatures(np.where(is_absent, np.unique(absent_mask, axis=0, return_inverse=True)[1], -1))


def _compute_log_bayes_factors(log_probabilities: Array, conditions: Array) -> Array:
    """Return (features, conditions) evidence of absence, which is -inf if the feature was observed in the condition."""
    weights = conditions.T.astype(float)
    is_observed = ~np.isnan(log_probabilities) @ weights < weights.sum(axis=0)
    return np.where(is_observed, -np.inf, -np.nan_to_num(log_probabilities) @ weights)


def _estimate_priors(log_bayes_factors: Array, base_priors: Array) -> Array:
    """Estimate by EM the fraction of the features that are absent in each condition, beyond what chance gives."""
    feature_count, priors = len(log_bayes_factors), np.full(len(base_priors), _INITIAL_PRIOR)
    log_bayes_factors = log_bayes_factors[np.isfinite(log_bayes_factors).any(axis=1)]
    for _ in range(_ITERATION_COUNT):
        log_odds = np.column_stack([np.log(priors + 1e-300) + log_bayes_factors, np.zeros(len(log_bayes_factors))])
        counts = scipy.special.softmax(log_odds, axis=1)[:, :-1].sum(axis=0)  # The last hypothesis is no absence.
        priors = base_priors + np.maximum(counts - _CHANCE_PATTERN_COUNT, 0) / feature_count
    return priors


def _find_shared_patterns(log_probabilities: Array) -> list[Array]:
    """Return the most frequent of the missingness patterns that the dropout model finds improbable."""
    improbable_mask = np.nansum(log_probabilities, axis=1) < np.log(_MAX_PATTERN_PROBABILITY)
    patterns, counts = np.unique(~np.isnan(log_probabilities[improbable_mask]), axis=0, return_counts=True)
    is_shared = (counts > _CHANCE_PATTERN_COUNT) & (patterns.sum(axis=1) >= _MIN_CONDITION_SIZE)
    return list(patterns[is_shared][np.argsort(-counts[is_shared], kind="stable")[:_MAX_PATTERN_COUNT]])


def _cluster_samples(values: Array) -> list[Array]:
    """Return the masks of the top clusters of Ward's method, on the most complete features."""
    sample_count = values.shape[1]
    if sample_count > _MAX_CLUSTERED_SAMPLE_COUNT:
        return []
    counts = (~np.isnan(values)).sum(axis=1)
    values = values[counts >= max(np.median(counts), 1)][:_MAX_CLUSTERED_FEATURE_COUNT]
    residuals = np.nan_to_num(values - np.nanmean(values, axis=1, keepdims=True))
    merges = scipy.cluster.hierarchy.linkage((residuals - residuals.mean(axis=0)).T, "ward")[:, :2].astype(int)
    masks = list(np.eye(sample_count, dtype=bool))
    for left, right in merges:
        masks.append(masks[left] | masks[right])
    return [masks[index] for index in merges.ravel()[-_MAX_CLUSTER_COUNT:]]

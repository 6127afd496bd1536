"""Predict a label from earlier rows alone, by whichever simple rule has been right most often so far."""

from collections.abc import Sequence

import numpy as np

from unmiss.arrays import Array


def forecast_labels(codes: Array, keys: Sequence[Array]) -> tuple[Array, Array]:
    """Return a code for each row, and the probability that it is right. The rows are in order of time.

    A rule gives the last or the most frequent label of the earlier rows that share one of `keys`, which are codes with
    NaN for missing ones. A row with no earlier label takes the first observed one, and is NaN if there is none.
    """
    observed_mask = ~np.isnan(codes)
    predictions = np.full(len(codes), codes[observed_mask.argmax()] if len(codes) else np.nan)
    probabilities = np.zeros(len(codes))
    for key in (np.zeros(len(codes)), *keys):
        for candidates in _apply_rules(codes, key):
            is_tested = observed_mask & ~np.isnan(candidates)
            accuracies = (np.cumsum(candidates == codes) + 0.5) / (np.cumsum(is_tested) + 1)
            is_better = ~np.isnan(candidates) & (accuracies >= probabilities)
            predictions[is_better], probabilities[is_better] = candidates[is_better], accuracies[is_better]
    return predictions, probabilities


def _apply_rules(codes: Array, key: Array) -> Array:
    """Return the (2, rows) most frequent and last labels among the earlier rows with the same `key`, or NaN."""
    order = np.argsort(key, kind="stable")
    labels, is_start = codes[order], np.diff(key[order], prepend=np.nan) != 0
    positions, key_numbers = np.arange(len(codes)), np.cumsum(is_start)
    # Each observed cell counts the occurrences of its label under its key so far. The mode has the running maximum.
    by_label = np.lexsort((labels, key_numbers))
    is_new_label = (np.diff(labels[by_label], prepend=np.nan) != 0) | (np.diff(key_numbers[by_label], prepend=0) != 0)
    counts = np.empty(len(codes), np.int64)
    counts[by_label] = positions + 1 - np.maximum.accumulate(positions * is_new_label)
    ranks = key_numbers * (len(codes) + 1) + counts * ~np.isnan(labels)
    results = np.empty((2, len(codes)))
    for result, is_source in zip(results, (ranks == np.maximum.accumulate(ranks), True), strict=True):
        sources = np.maximum.accumulate(np.where(is_source & ~np.isnan(labels), positions, -1))
        sources = np.append(-1, sources)[:-1]
        result[order] = np.where((sources >= 0) & (key_numbers[sources] == key_numbers), labels[sources], np.nan)
    return results

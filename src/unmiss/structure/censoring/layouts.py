"""Select the columns that form a matrix of similar measurements, with either features or samples as its columns."""

from collections.abc import Sequence

import numpy as np

from unmiss.arrays import Array
from unmiss.structure.censoring.measurements import (
    MIN_FEATURE_COUNT,
    MIN_SAMPLE_COUNT,
    Measurements,
    compute_deviations,
    compute_observed_means,
)
from unmiss.structure.column_names import ANNOTATION_WORDS
from unmiss.table.column import Column
from unmiss.words import split_words

# Features as columns.
_MIN_INTEGER_CELL_COUNT = 3  # Fewer values may be integers by chance.
_MIN_INTEGER_COLUMN_FRACTION = 0.2  # of the columns; fewer integer columns are annotations
_FEATURE_MEAN_QUANTILES = (0.03, 0.1, 0.9)
_LOW_OUTLIER_MARGIN = 0.25  # interdecile ranges of the feature means, below their 3rd percentile
_HIGH_OUTLIER_MARGIN = 2  # interdecile ranges of the feature means, above their 90th percentile
_MAX_LOW_OUTLIER_OBSERVED_FRACTION = 0.75  # of the rows

# Samples as columns.
_MAX_SAMPLE_COUNT = 2_000  # columns
_MAX_CLUSTER_COUNT = 8
_MIN_OBSERVED_COUNT = 10  # cells per column
_SAMPLE_VALUE_QUANTILES = (0.03, 0.5, 0.97)
_MIN_SAMPLES_PER_COUNTEREXAMPLE = 4
_MIN_TOTAL_MAXIMUM_FRACTION = 0.9  # of the rows; a column that is their maximum so often is a total
_MAX_SIGNED_COLUMN_FRACTION = 0.1  # of the reference columns; with more, no logarithm is taken

# Agreement of a sample with the reference columns, in multiples of their median standard deviation.
_MAX_SAMPLE_OFFSET = 3
_MAX_REFERENCE_RESIDUAL = 0.75
_MAX_SAMPLE_RESIDUAL = 0.95
# The same, in multiples of their median residual standard deviation.
_MAX_NEIGHBOR_RESIDUAL_RATIO = 3
_MAX_NON_NEIGHBOR_RESIDUAL_RATIO = 1.5


def find_unannotated_columns(measurements: Measurements, columns: Sequence[Column]) -> Array:
    """Return a mask without the columns that are named like annotations, or are among a few integer columns."""
    candidates = [columns[index] for index in measurements.column_indices]
    name_mask = np.array([ANNOTATION_WORDS.isdisjoint(split_words(column.name)) for column in candidates])
    integer_mask = np.array([column.kind == "whole" for column in candidates])
    integer_mask &= measurements.count_observed() >= _MIN_INTEGER_CELL_COUNT
    return name_mask & ~integer_mask if integer_mask.mean() < _MIN_INTEGER_COLUMN_FRACTION else name_mask


def select_feature_columns(
    measurements: Measurements, columns: Sequence[Column], is_multiplicative: bool
) -> Measurements | None:
    """Select the columns that may be features, without annotations such as age or weight. Return None if too few."""
    values = measurements.values
    observed_counts = measurements.count_observed()
    feature_mask = find_unannotated_columns(measurements, columns)
    if is_multiplicative:
        feature_mask &= ~(values < 0).any(axis=0)
    if np.count_nonzero(feature_mask & (observed_counts > 0)) < MIN_FEATURE_COUNT:
        return None

    means = compute_observed_means(np.log(np.abs(values) + 1e-300) if is_multiplicative else values, axis=0)
    robust_minimum, first_decile, last_decile = np.nanquantile(means[feature_mask], _FEATURE_MEAN_QUANTILES)
    interdecile_range = last_decile - first_decile
    # A column that is far below the censored features and is still observed was measured by another method.
    low_outlier_mask = means < robust_minimum - _LOW_OUTLIER_MARGIN * interdecile_range
    low_outlier_mask &= observed_counts > _MAX_LOW_OUTLIER_OBSERVED_FRACTION * len(values)
    high_outlier_mask = means > last_decile + _HIGH_OUTLIER_MARGIN * interdecile_range
    return measurements.select_columns(feature_mask & ~low_outlier_mask & ~high_outlier_mask)


def cluster_sample_columns(measurements: Measurements) -> list[Measurements]:
    """Find clusters of incomplete columns that have similar distributions and are correlated across the rows."""
    row_count, column_count = measurements.values.shape
    if row_count < MIN_FEATURE_COUNT or column_count > _MAX_SAMPLE_COUNT:
        return []
    measurements = measurements.select_columns(measurements.count_observed() >= _MIN_OBSERVED_COUNT)
    adjacency, lows = _find_neighbors(measurements)
    unobserved_mask = np.isnan(measurements.values)
    complete_mask = ~unobserved_mask.any(axis=0)

    clusters = []
    unassigned_mask = ~complete_mask
    for _ in range(_MAX_CLUSTER_COUNT):
        neighbor_counts = np.where(unassigned_mask, (adjacency & unassigned_mask).sum(axis=1), 0)
        if neighbor_counts.max(initial=0) < MIN_SAMPLE_COUNT:
            break
        neighbor_mask = adjacency[neighbor_counts.argmax()]
        consistent_mask = _find_consistent_columns(measurements.values, neighbor_mask & unassigned_mask, neighbor_mask)
        sample_mask = consistent_mask & unassigned_mask

        # A total is not a sample. It is missing exactly where all the samples are.
        empty_row_mask = unobserved_mask[:, sample_mask].all(axis=1, keepdims=True)
        sample_mask &= ~(unobserved_mask == empty_row_mask).all(axis=0)
        # A complete column with equally low values is evidence that low values are not censored.
        counterexample_mask = consistent_mask & complete_mask & (lows <= np.median(lows[neighbor_mask]))

        sample_count = np.count_nonzero(sample_mask)
        if sample_count < MIN_SAMPLE_COUNT:
            unassigned_mask &= ~neighbor_mask
            continue
        unassigned_mask &= ~sample_mask
        if sample_count >= _MIN_SAMPLES_PER_COUNTEREXAMPLE * np.count_nonzero(counterexample_mask):
            clusters.append(measurements.select_columns(sample_mask))
    return clusters


def select_sample_columns(measurements: Measurements) -> Measurements:
    """Select the largest set of columns with similar distributions, whether or not they are complete."""
    row_count, column_count = measurements.values.shape
    if row_count < MIN_FEATURE_COUNT or column_count > _MAX_SAMPLE_COUNT:
        return measurements.select_columns(np.zeros(column_count, bool))
    sparse_mask = measurements.count_observed() < _MIN_OBSERVED_COUNT
    candidates = measurements.select_columns(~sparse_mask)
    adjacency = _find_neighbors(candidates)[0]
    if adjacency.sum(axis=1).max(initial=0) < MIN_SAMPLE_COUNT:
        return measurements.select_columns(np.zeros(column_count, bool))
    neighbor_mask = adjacency[adjacency.sum(axis=1).argmax()]
    consistent_mask = _find_consistent_columns(candidates.values, neighbor_mask, neighbor_mask)
    # A weak sample is noisy but incomplete. No column is consistent if the features were scaled to a common level.
    neighbor_mask = neighbor_mask & (candidates.missing_mask.any(axis=0) | (not consistent_mask.any()))
    samples = candidates.select_columns(consistent_mask | neighbor_mask)
    maximum_fractions = np.mean(samples.values == np.fmax.reduce(samples.values, axis=1, keepdims=True), axis=0)
    sample_indices = samples.column_indices[maximum_fractions < _MIN_TOTAL_MAXIMUM_FRACTION]

    # The weakest samples have too few values to compare, and are recognized by lying between the others.
    indices = measurements.column_indices
    between_mask = (indices > sample_indices.min(initial=indices.max())) & (indices < sample_indices.max(initial=0))
    return measurements.select_columns(np.isin(indices, sample_indices) | (sparse_mask & between_mask))


def _find_neighbors(measurements: Measurements) -> tuple[Array, Array]:
    """Return an adjacency matrix of the columns, and their low quantiles.

    Two columns are neighbors if the range of each contains the median of the other.
    """
    lows, medians, highs = _compute_column_quantiles(measurements)
    contains_median = (lows[:, None] < medians) & (medians < highs[:, None])
    return contains_median & contains_median.T, lows


def _compute_column_quantiles(measurements: Measurements) -> list[Array]:
    """Return each of `_SAMPLE_VALUE_QUANTILES` for every column, without interpolation."""
    sorted_values = np.sort(measurements.values, axis=0)
    counts = measurements.count_observed()
    column_indices = np.arange(len(counts))
    return [sorted_values[(quantile * counts).astype(int), column_indices] for quantile in _SAMPLE_VALUE_QUANTILES]


def _find_consistent_columns(values: Array, reference_mask: Array, neighbor_mask: Array) -> Array:
    """Return a mask of the columns that equal the row means of the reference columns up to an offset and noise.

    Columns outside `neighbor_mask` have a stricter tolerance.
    """
    signed_fraction = np.mean((values[:, reference_mask] < 0).any(axis=0))
    if signed_fraction <= _MAX_SIGNED_COLUMN_FRACTION:
        values = np.log(np.where(values > 0, values, np.nan))
    reference_values = values[:, reference_mask]
    row_effects = compute_observed_means(reference_values - compute_observed_means(reference_values, axis=0), axis=1)
    residuals = values - row_effects[:, None]
    offsets = compute_observed_means(residuals, axis=0)
    residual_deviations = compute_deviations(residuals.T)

    def compute_reference_median(statistics: Array) -> float:
        return float(np.median(np.nan_to_num(statistics[reference_mask])))

    median_deviation = compute_reference_median(compute_deviations(values.T))
    median_residual = compute_reference_median(residual_deviations)
    are_references_correlated = median_residual < _MAX_REFERENCE_RESIDUAL * median_deviation
    similar_offset_mask = np.abs(offsets - compute_reference_median(offsets)) < _MAX_SAMPLE_OFFSET * median_deviation
    max_ratios = np.where(neighbor_mask, _MAX_NEIGHBOR_RESIDUAL_RATIO, _MAX_NON_NEIGHBOR_RESIDUAL_RATIO)
    tolerances = np.minimum(max_ratios * median_residual, _MAX_SAMPLE_RESIDUAL * median_deviation)
    return are_references_correlated & similar_offset_mask & (residual_deviations < tolerances)

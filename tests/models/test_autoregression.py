"""The banded smoother and filter against dense Gaussian conditioning, and the autoregression that uses them."""

import numpy as np
import pytest

from unmiss.models.linked.autoregression import SeriesMatrix, VectorAutoregression
from unmiss.models.linked.label_forecast import forecast_labels
from unmiss.models.linked.series_blocks import fit_series_blocks

SERIES_COUNT, LAG_COUNT = 3, 2


def condition_densely(model, series):
    """Return the means and the variances of the missing cells, from the full matrix of innovations."""
    row_count, size = len(series.values), SERIES_COUNT
    design, offsets = np.zeros((row_count, size, row_count + LAG_COUNT, size)), np.zeros((row_count, size))
    for row, history in enumerate(np.minimum(series.histories, LAG_COUNT)):
        design[row, :, row : row + LAG_COUNT + 1] = model.whitening[history, :, :-1].reshape(size, -1, size)
        offsets[row] = model.whitening[history, :, -1]
    design, values = design[:, :, LAG_COUNT:].reshape(row_count * size, -1), series.values.ravel()
    unknown = design[:, np.isnan(values)]
    covariance = np.linalg.inv(unknown.T @ unknown)
    return -covariance @ unknown.T @ (design @ np.nan_to_num(values) + offsets.ravel()), np.diag(covariance)


@pytest.fixture(scope="module")
def problem():
    rng = np.random.default_rng(0)
    whitening = rng.normal(0, 0.3, (LAG_COUNT + 1, SERIES_COUNT, (LAG_COUNT + 1) * SERIES_COUNT + 1))
    whitening[:, :, -1 - SERIES_COUNT : -1] += 2 * np.eye(SERIES_COUNT)
    for history in range(LAG_COUNT):
        whitening[history, :, : (LAG_COUNT - history) * SERIES_COUNT] = 0
    values = np.where(rng.random((20, SERIES_COUNT)) < 0.4, np.nan, rng.normal(size=(20, SERIES_COUNT)))
    values[4:8] = np.nan
    return VectorAutoregression(whitening), SeriesMatrix(values, np.ones((20, 1)), np.arange(20) % 12)


def test_the_smoother_matches_dense_conditioning(problem):
    model, series = problem
    posterior, _, _ = model.compute_expectations(series, np.ones(20))
    np.testing.assert_allclose([posterior.means, posterior.variances], condition_densely(model, series), atol=1e-10)


def test_the_filter_matches_dense_conditioning_on_each_prefix(problem):
    model, series = problem
    rows = np.nonzero(np.isnan(series.values))[0]
    expected = [np.array(condition_densely(model, series[: row + 1]))[:, index] for index, row in enumerate(rows)]
    np.testing.assert_allclose(np.transpose(model.filter(series)), expected, atol=1e-10)


def test_many_series_are_split_into_blocks_of_related_ones():
    rng = np.random.default_rng(0)
    clusters = rng.permutation(60) % 6
    values = rng.normal(size=(150, 6)).cumsum(axis=0)[:, clusters] + rng.normal(0, 0.1, (150, 60))
    blocks = fit_series_blocks(SeriesMatrix(values, np.ones((150, 1)), np.arange(150)), 1)
    assert sorted(np.concatenate([block.target_indices for block in blocks])) == list(range(60))
    assert [len(set(clusters[block.target_indices])) for block in blocks] == [1] * 6


def test_a_label_is_forecast_by_the_rule_that_has_been_right():
    keys = np.random.default_rng(0).integers(3, size=60).astype(float)
    codes = np.where(np.arange(60) % 7 == 6, np.nan, (keys + 1) % 3)
    predictions, probabilities = forecast_labels(codes, [keys])
    assert predictions[20:].tolist() == ((keys[20:] + 1) % 3).tolist()
    assert probabilities[-1] > 0.95

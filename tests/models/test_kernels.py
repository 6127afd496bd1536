"""The compiled kernels against plain references."""

import importlib

import numpy as np
import pytest
from scipy.stats import multivariate_normal

import unmiss
from unmiss.kernels import compiling_ahead
from unmiss.models.columnwise import boosting
from unmiss.models.columnwise.boosting import boost, boosting_params
from unmiss.models.columnwise.neighbors import NEIGHBOURS, NeighborIndex
from unmiss.models.columnwise.tiles import TILE, Tiles
from unmiss.models.gaussian.conjugate_gradient import DenseGaussian, FactorGaussian
from unmiss.models.gaussian.em import Gaussian, fit_gaussian


def conditional_means(z, covariance):
    result = z.copy()
    for row, gaps in zip(result, np.isnan(z), strict=True):
        row[gaps] = covariance[gaps][:, ~gaps] @ np.linalg.solve(covariance[~gaps][:, ~gaps], row[~gaps])
    return result


def test_every_gaussian_gives_the_textbook_conditional_mean():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(5, 12)).astype(np.float32)
    covariance = rows.T @ rows / 5 + 0.3 * np.eye(12)
    gaps = rng.random((40, 12)) < 0.4
    z = np.where(gaps, np.nan, rng.normal(size=gaps.shape))
    expected = conditional_means(z, covariance)
    np.testing.assert_allclose(Gaussian(np.zeros(12), covariance).complete(z)[0], expected, atol=1e-10)
    for gaussian in (DenseGaussian(np.linalg.inv(covariance).astype(np.float32)), FactorGaussian.of(rows, 0.3)):
        np.testing.assert_allclose(gaussian.complete(np.nan_to_num(z).astype(np.float32), gaps), expected, atol=1e-3)


def test_class_evidence_is_the_likelihood_of_the_observed_cells():
    rng = np.random.default_rng(0)
    mean, covariance = rng.normal(size=7), np.cov(rng.normal(size=(7, 12)))
    row = np.array([0.3, np.nan, -1.0, 0.5, np.nan, np.nan, np.nan])
    seen, label = [0, 2, 3, 4, 5, 6], [4, 5, 6]
    joint, marginal = (multivariate_normal(mean[part], covariance[np.ix_(part, part)]) for part in (seen, label))
    expected = np.array([joint.logpdf([*row[seen[:3]], *corner]) - marginal.logpdf(corner) for corner in np.eye(3)])
    evidence = Gaussian(mean, covariance).complete(row[None], classes=3)[2][0]
    np.testing.assert_allclose(evidence - evidence[0], expected - expected[0], atol=1e-8)


def test_em_recovers_what_complete_cases_get_wrong():
    covariance = np.array([[1, 0.8, 0.3], [0.8, 1, 0.3], [0.3, 0.3, 1]])
    z = np.random.default_rng(0).multivariate_normal(np.zeros(3), covariance, 8_000)
    z[z[:, 0] > 0.3, 1:] = np.nan
    gaussian = fit_gaussian(z, ridge=1e-6, rounds=60)
    np.testing.assert_allclose(gaussian.mean, 0, atol=0.05)
    np.testing.assert_allclose(gaussian.covariance, covariance, atol=0.07)


@pytest.mark.parametrize(("donors", "least_recall"), [(10, 1), (700, 0.99), (20_000, 0.9)])
def test_the_search_finds_the_nearest_donors(donors, least_recall):
    rng = np.random.default_rng(0)
    points, weights = rng.normal(size=(donors, 5)).astype(np.float32), rng.uniform(0.1, 0.4, 5)
    pool = NeighborIndex.of(points, np.ones(points.shape, bool), weights, np.ones(5), np.zeros(5))
    queries = np.arange(10)
    found, distances = pool.nearest(points[queries], np.ones((10, 5), bool), np.column_stack([queries, queries + 1]))
    exact = np.argsort(np.minimum(np.abs(points[queries, None] - points), 3) @ weights)[:, 1 : NEIGHBOURS + 1]
    recalls = [
        np.isin(true, own[np.isfinite(far)]).mean() for true, own, far in zip(exact, found, distances, strict=True)
    ]
    assert np.mean(recalls) >= least_recall
    assert not (found == queries[:, None])[np.isfinite(distances)].any()


@pytest.mark.parametrize("classes", [1, 2, 6])
def test_stored_trees_repeat_the_held_out_scores(classes):
    rng = np.random.default_rng(0)
    features = rng.normal(size=(1_500, 4)).astype(np.float32)
    truth = np.digitize(features[:, 0] * (features[:, 1] > 0), np.linspace(-1, 1, max(classes, 2) - 1))
    folds, start = np.arange(1_500) % 4, np.zeros((1_500, classes), np.float32)
    forest, scores = boost(features, truth, start, folds, boosting_params(1_500, classes)._replace(models=1), seed=0)
    held = folds == 0
    np.testing.assert_allclose(forest.predict(features[held]), scores[held], atol=1e-4)
    assert np.mean((scores[:, 0].round() if classes == 1 else scores.argmax(axis=1))[held] == truth[held]) > 0.9


def test_summed_covariances_are_the_textbook_ones_and_a_row_does_not_feel_its_lane():
    rng = np.random.default_rng(0)
    mean, covariance = rng.normal(size=16), np.cov(rng.normal(size=(16, 40)))
    gaps = rng.random((37, 16)) < np.linspace(0, 1, 37)[:, None]
    z, expected = np.where(gaps, np.nan, rng.normal(size=gaps.shape)), np.zeros((16, 16))
    for own in gaps:
        expected[np.ix_(own, own)] += np.linalg.inv(np.linalg.inv(covariance)[np.ix_(own, own)])
    gaussian = Gaussian(mean, covariance)
    completed, summed = gaussian.expect(z)
    np.testing.assert_allclose(summed, expected, atol=1e-9)
    np.testing.assert_array_equal(completed, np.vstack([gaussian.means(row[None]) for row in z]))


@pytest.mark.parametrize("count", [1, 31, 128, 129, 1_000])
@pytest.mark.parametrize("distinct", [1, 3, 10**6])
def test_tiles_give_exactly_the_nearest_however_many_are_tied(count, distinct):
    rng = np.random.default_rng(0)
    points = (rng.integers(distinct, size=(count, 3)) / distinct).astype(np.float32)
    queries, weights, barred = rng.random((5, 3)), rng.random((5, 3)), np.tile([2, 9], (5, 1))
    tiles = Tiles.of(points, np.zeros(count), rng.permutation(count), np.full(3, 0.5, np.float32), TILE - 1)
    found, distances = tiles.nearest(queries, weights, 32, barred=barred)
    exact = (np.minimum(np.abs(queries[:, None] - points), 0.5) * weights[:, None]).sum(axis=2)
    exact[:, 2:9] = np.inf
    np.testing.assert_allclose(distances, np.sort(np.hstack([exact, np.full((5, 32), np.inf)]))[:, :32], rtol=1e-4)
    for own, far, every in zip(found, distances, exact, strict=True):
        members = own[np.isfinite(far)]
        assert len(set(members)) == len(members)
        np.testing.assert_allclose(every[members], far[np.isfinite(far)], rtol=1e-4)


def test_the_rehearsal_compiles_the_trees_that_a_fit_uses():
    unmiss.fill(unmiss.example.example_table(200))
    boosting.rehearse()
    assert len(boosting._boost.signatures) == 1


def test_a_kernel_that_was_compiled_ahead_is_loaded(tmp_path, monkeypatch):
    source = "from unmiss.kernels import kernel\n@kernel\ndef double(x): return 2 * x\ndef rehearse(): double(1)"
    (tmp_path / "rehearsed.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("rehearsed")
    with compiling_ahead(module.double, module.rehearse, threads=2):
        assert module.double(4) == 8
    assert sum(module.double.stats.cache_hits.values()) == 1

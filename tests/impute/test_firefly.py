from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest

from unmiss import FireflyImputer, InputError
from unmiss.models.firefly.autoencoder import reconstruct
from unmiss.models.firefly.rbm import pretrain
from unmiss.models.firefly.scg import train_conjugate
from unmiss.models.firefly.search import Swarm, attract, search
from unmiss.seeding import row_seeds

WIDTH = 20
MEANS = np.full(WIDTH, 0.5)
OPTIMUM = np.linspace(0.1, 0.9, WIDTH)
SCATTERED = Swarm(fireflies=8, iterations=200, alpha=0.25, alpha_decay=0.01, beta=0.2, gamma=1.0, passes=0)


def constant_network():
    """It answers `OPTIMUM` to everything, so that is the best fill. It is padded to 32 units, as a fitted one is."""
    biases = np.zeros(32, np.float32)
    biases[:WIDTH] = np.log(OPTIMUM / (1 - OPTIMUM))
    zeros = np.zeros((32, 32), np.float32)
    return [(zeros, np.zeros(32, np.float32)), (zeros, biases)]


def searched(swarm, gaps=(0, 1, 3, 6)):
    x = np.where(np.arange(WIDTH) < np.array(gaps)[:, None], np.nan, OPTIMUM)
    return search(constant_network(), x, MEANS, row_seeds(x, 0), swarm)


def curves(rows, seed):
    """Smooth rows from two hidden factors, and the same with a fifth of the cells missing."""
    rng = np.random.default_rng(seed)
    angles = np.linspace(0, 6, WIDTH)
    truth = 50 + 10 * rng.uniform(-1, 1, (rows, 2)) @ np.array([np.sin(angles), np.cos(angles)])
    return truth, np.where(rng.random(truth.shape) < 0.2, np.nan, truth)


@pytest.fixture(scope="module")
def fitted():
    return FireflyImputer(epochs=40, hidden=(32, 8)).fit(curves(500, seed=0)[1])


def test_a_scattered_swarm_finds_a_known_optimum():
    found = searched(SCATTERED)
    assert np.abs(found.rows - OPTIMUM).max() < 0.01
    assert found.evaluations.tolist() == [0, 1600, 1600, 1600]
    assert found.errors[1:] == pytest.approx(np.sqrt(np.mean((found.rows - OPTIMUM) ** 2, axis=1))[1:], abs=1e-6)


def test_tolerance_and_budget_stop_each_row():
    found = searched(replace(SCATTERED, tolerance=0.02))
    assert (found.errors[1:] <= 0.02).all()
    assert found.evaluations[1] < found.evaluations[3] < 1600
    assert searched(replace(SCATTERED, max_evaluations=100)).evaluations.tolist() == [0, 96, 96, 96]


def test_the_published_swarm_has_a_firefly_for_each_gap():
    found = searched(replace(SCATTERED, fireflies=None, iterations=5), gaps=(2, 8, 11))
    assert found.evaluations.tolist() == [40, 40, 55]


@pytest.mark.parametrize(("imputer", "step"), [(FireflyImputer(), 0), (FireflyImputer.paper(), 1)])
def test_fireflies_move_toward_brighter_ones_and_the_published_brightest_at_random(imputer, step):
    positions = jnp.array([[1.0, 0.0], [0.0, 0.0]])
    moved, spread = attract(positions, jnp.array([0.5, 0.1]), 0.2, 1.0, imputer._build_swarm_settings().elitist)
    np.testing.assert_allclose(moved, [[1 - (0.2 + 0.8 * np.exp(-1)), 0], [0, 0]], rtol=1e-6)
    assert spread.tolist() == [1, step]


def test_pretraining_alone_gives_an_autoencoder():
    rng = np.random.default_rng(0)
    x = (rng.random((4, 32)) < 0.5).astype(np.float32)[rng.integers(4, size=2000)]
    layers = pretrain(x, (32, 8), 20, rng)
    assert [weights.shape for weights, _ in layers] == [(32, 32), (32, 8), (8, 32), (32, 32)]
    assert np.array_equal(layers[0][0].T, layers[-1][0])
    assert np.mean((reconstruct(layers, x) - x) ** 2) < 0.1 * x.var(axis=0).mean()


def squared_error(weights, batch, key):
    return jnp.mean((batch[0] @ weights - batch[1]) ** 2)


def test_conjugate_gradient_solves_least_squares_in_about_a_step_a_dimension():
    rng = np.random.default_rng(0)
    x, y = (rng.normal(size=(64, 4)) * [1, 3, 10, 30]).astype(np.float32), rng.normal(size=64).astype(np.float32)
    trained = train_conjugate(np.zeros(4, np.float32), squared_error, (x, y), 8, rng)
    assert trained.parameters == pytest.approx(np.linalg.lstsq(x, y)[0], abs=1e-3)
    assert trained.losses == sorted(trained.losses, reverse=True)


def test_structure_is_learned_from_incomplete_rows(fitted):
    truth, damaged = curves(100, seed=1)
    assert np.sqrt(np.mean((fitted.transform(damaged) - truth)[np.isnan(damaged)] ** 2)) < 0.2 * truth.std()


def test_the_search_reports_the_error_of_the_whole_network_and_lowers_it(fitted):
    model = fitted.fitted_.row_model
    x = (curves(60, seed=1)[1][:50] - 35) / 30
    x[:, 0] = np.nan
    start, end = (
        search(model.network.layers, x, model.means, row_seeds(x, 0), replace(model.swarm, iterations=iterations))
        for iterations in (1, 30)
    )
    rebuilt = reconstruct(model.network.layers, np.pad(end.rows, [(0, 0), (0, 32 - WIDTH)]))[:, :WIDTH]
    assert end.errors == pytest.approx(np.sqrt(np.mean((rebuilt - end.rows) ** 2, axis=1)), rel=1e-3)
    assert (end.errors <= start.errors).all()
    assert end.errors.mean() < 0.98 * start.errors.mean()


def test_a_long_search_gives_a_row_the_same_result_in_any_company(fitted):
    model = replace(fitted.fitted_.row_model, swarm=replace(SCATTERED, tolerance=0.01))
    x = (curves(70, seed=1)[1] - 50) / 6
    together = model.fill(x, 1)
    assert np.array_equal(model.fill(x[::-3], 1), together[::-3])
    assert np.array_equal(model.fill(x[50:51], 1), together[50:51])


def test_the_search_shows_progress(fitted, capsys):
    fitted.set_params(verbose=True).transform(curves(30, seed=1)[1])
    fitted.set_params(verbose=None)
    assert "Searching" in capsys.readouterr().err


def test_the_shallow_published_network_beats_the_mean():
    imputer = FireflyImputer.paper("shallow", hidden=(32,), epochs=60, iterations=100, fireflies=8)
    assert (imputer.optimizer, imputer.pretrain_epochs) == ("scg", 0)
    truth, damaged = curves(40, seed=1)
    filled = imputer.fit(curves(256, seed=0)[0]).transform(damaged)
    assert np.sqrt(np.mean((filled - truth)[np.isnan(damaged)] ** 2)) < 0.3 * truth.std()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"optimizer": "sgd"}, "Unknown optimizer 'sgd'"),
        ({"tolerance": -1}, "tolerance must be"),
        ({"fireflies": 0}, "fireflies must be"),
        ({"hidden": (10**7, 10**7)}, "GiB of memory"),
        ({"hidden": (32, 8), "learning_rate": 1e38}, "diverged"),
    ],
)
def test_bad_settings_name_their_cause(settings, message):
    with pytest.raises(InputError, match=message):
        FireflyImputer(**settings).fit(curves(500, seed=0)[1])

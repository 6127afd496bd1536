import jax.numpy as jnp
import numpy as np
import pytest
from jax.errors import JaxRuntimeError

from unmiss.errors import InputError
from unmiss.models.neural.layers import Network, bucket, new_layers, perceptron
from unmiss.models.neural.training import Schedule, split_rows, train


def distance(parameters, batch, key):
    """One loss for each of the stacked points in `parameters`."""
    return jnp.mean((parameters[:, None] - batch[0]) ** 2, axis=1) / 2


def descend(start, target, schedule, rows=32, **settings):
    data = (np.full(rows, target, np.float32),)
    return train(np.array(start, np.float32), distance, data, schedule, np.random.default_rng(0), **settings)


def test_momentum_follows_the_update_rule():
    weight, velocity = 1.0, 0.0
    for _ in range(20):
        velocity = 0.9 * velocity + (weight - 3)
        weight -= 0.01 * velocity
    schedule = Schedule(20, learning_rate=0.01, optimizer="momentum", anneal=False)
    assert descend([1, 3], 3, schedule).parameters == pytest.approx([weight, 3], rel=1e-5)


def test_stacked_networks_each_keep_their_best_and_stop_together():
    schedule = Schedule(500, learning_rate=0.02, optimizer="momentum", momentum=0, anneal=False, patience=3)
    seen = []
    trained = descend([0, 2], 4, schedule, held_out=(np.ones(5, np.float32),), progress=lambda *step: seen.append(step))
    assert trained.parameters == pytest.approx([1, 2], abs=0.04)
    assert len(trained.losses) == 14 + 3
    assert seen[-1] == ("Training", 500, 500)


def test_divergence_is_a_clear_error():
    with pytest.raises(InputError, match=r"diverged.*learning_rate"):
        descend([1, 2], 3, Schedule(50, learning_rate=1e6, optimizer="momentum"))


def test_running_out_of_memory_is_a_clear_error():
    def exhausting(parameters, batch, key):
        raise JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 8 bytes.")

    with pytest.raises(InputError, match=r"ran out of memory.*sample of the rows"):
        train(np.zeros(1, np.float32), exhausting, (np.zeros(4),), Schedule(1), np.random.default_rng(0))


def test_numpy_and_jax_apply_a_network_alike():
    rng = np.random.default_rng(0)
    layers, x = new_layers(rng, [3, 4, 2], stack=(2,)), rng.normal(size=(5, 3))
    assert isinstance(perceptron(layers, x), np.ndarray)
    np.testing.assert_allclose(perceptron(layers, x), perceptron(layers, jnp.asarray(x)), atol=1e-5)


def test_layers_that_do_not_fit_together_are_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(ValueError, match="inconsistent network"):
        Network.of(new_layers(rng, [3, 4]) + new_layers(rng, [5, 2]))


def test_small_sizes_share_a_bucket():
    assert [bucket(size) for size in (1, 32, 33, 65, 784)] == [32, 32, 48, 80, 784]


def test_held_out_rows_are_not_trained_on():
    kept, held = split_rows(50, np.random.default_rng(0))
    assert len(held) == 5
    assert sorted([*kept, *held]) == list(range(50))

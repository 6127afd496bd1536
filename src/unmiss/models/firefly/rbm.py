"""Pretrain an autoencoder as a stack of restricted Boltzmann machines (Hinton and Salakhutdinov, 2006)."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from unmiss.arrays import Array
from unmiss.models.neural.layers import Layers, Tensor, dense, sigmoid
from unmiss.models.neural.training import Batch, Schedule, memory_errors, train
from unmiss.progress import Progress, silent

Machine = tuple[Tensor, Tensor, Tensor]
"""Weights (visible, hidden), visible biases and hidden biases."""

_BATCH_SIZE = 100
_LEARNING_RATE = 0.1
_LINEAR_LEARNING_RATE = 0.001
_WEIGHT_COST = 0.0002
_SETTLING_EPOCHS = 5  # at momentum 0.5; the rest are at 0.9


@memory_errors()
def pretrain(
    x: Array, hidden: Sequence[int], epochs: int, rng: np.random.Generator, progress: Progress = silent
) -> Layers:
    """Train a machine per hidden layer on gap-free rows in [0, 1], and unroll them into an encoder and a decoder."""
    encoder: Layers = []
    decoder: Layers = []
    for depth, size in enumerate(hidden, 1):
        linear = 1 < depth == len(hidden)
        weights, visible_biases, hidden_biases = train_machine(
            x, size, linear, epochs, rng, progress, f"Pretraining layer {depth}"
        )
        encoder.append((weights, hidden_biases))
        decoder.insert(0, (weights.T.copy(), visible_biases))
        if depth < len(hidden):
            x = np.concatenate([sigmoid(dense(encoder[-1], x[i : i + 4096])) for i in range(0, len(x), 4096)])
    return encoder + decoder


def train_machine(
    x: Array,
    size: int,
    linear: bool,
    epochs: int,
    rng: np.random.Generator,
    progress: Progress = silent,
    stage: str = "Pretraining",
) -> Machine:
    """One-step contrastive divergence, with binary hidden units or, if `linear`, Gaussian ones."""
    weights = rng.normal(0, 0.1, (x.shape[1], size)).astype(np.float32)
    machine = (weights, np.zeros(x.shape[1], np.float32), np.zeros(size, np.float32))
    loss, rate = (_linear_loss, _LINEAR_LEARNING_RATE) if linear else (_binary_loss, _LEARNING_RATE)
    settling = min(_SETTLING_EPOCHS, -(-epochs // 2))
    for length, momentum in (settling, 0.5), (epochs - settling, 0.9):
        schedule = Schedule(length, _BATCH_SIZE, rate, "momentum", momentum, anneal=False)
        machine = train(machine, loss, (x,), schedule, rng, progress=progress, stage=stage).parameters
    return machine


def _binary_loss(machine: Machine, batch: Batch, key: Tensor) -> Tensor:
    return _contrast(machine, batch[0], key, linear=False)


def _linear_loss(machine: Machine, batch: Batch, key: Tensor) -> Tensor:
    return _contrast(machine, batch[0], key, linear=True)


def _contrast(machine: Machine, visible: Tensor, key: Tensor, linear: bool) -> Tensor:
    """The reconstruction error, carrying the contrastive-divergence update as its gradient."""
    weights, visible_biases, hidden_biases = jax.lax.stop_gradient(machine)

    def upward(units: Tensor) -> Tensor:
        total = units @ weights + hidden_biases
        return total if linear else sigmoid(total)

    hidden = upward(visible)
    sample = hidden + jax.random.normal(key, hidden.shape) if linear else jax.random.bernoulli(key, hidden)
    echo = sigmoid(sample.astype(weights.dtype) @ weights.T + visible_biases)
    hidden_echo = upward(echo)
    products = jnp.concatenate([echo, -visible]).T @ jnp.concatenate([hidden_echo, hidden])
    update = (
        products / len(visible) + _WEIGHT_COST * weights,
        (echo - visible).mean(axis=0),
        (hidden_echo - hidden).mean(axis=0),
    )
    # This sum is zero, and its gradient is the update.
    carrier = sum(jnp.sum((p - jax.lax.stop_gradient(p)) * u) for p, u in zip(machine, update, strict=True))
    return jnp.mean((echo - visible) ** 2) + carrier

"""Pieces of dense networks. They work on NumPy and JAX arrays alike, so applying a network need not load JAX."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from unmiss.arrays import Array
from unmiss.stored import require, shaped, stored

Tensor = Any
"""A NumPy array, a JAX array, or the tracer that stands for one."""
Layers = list[tuple[Tensor, Tensor]]
"""Each layer's weights (inputs, outputs) and biases (outputs,). Stacked networks add a leading axis to both."""


@stored("network")
class Network:
    """Trained layers as plain arrays, which load on any device."""

    weights: list[Array]
    biases: list[Array]

    def __post_init__(self) -> None:
        require(len(self.weights) == len(self.biases) > 0, "network layers")
        require(isinstance(self.weights[0], np.ndarray) and self.weights[0].ndim in (2, 3), "network weights")
        stack, width = self.stack, self.inputs
        for weights, biases in self.layers:
            require(shaped(weights, np.float32, *stack, width, None), "network weights")
            width = weights.shape[-1]
            require(shaped(biases, np.float32, *stack, width), "network biases")
            require(np.isfinite(weights).all() and np.isfinite(biases).all(), "network values")

    @classmethod
    def of(cls, layers: Layers) -> Network:
        return cls([np.array(w, np.float32) for w, _ in layers], [np.array(b, np.float32) for _, b in layers])

    @property
    def layers(self) -> Layers:
        return list(zip(self.weights, self.biases, strict=True))

    def unstacked(self) -> list[Layers]:
        return [[(weights[i], biases[i]) for weights, biases in self.layers] for i in range(*self.stack)]

    @property
    def stack(self) -> tuple[int, ...]:
        return tuple(self.weights[0].shape[:-2])

    @property
    def inputs(self) -> int:
        return int(self.weights[0].shape[-2])

    @property
    def outputs(self) -> int:
        return int(self.weights[-1].shape[-1])


def new_layers(rng: np.random.Generator, sizes: Sequence[int], stack: tuple[int, ...] = ()) -> Layers:
    """Layers of these sizes, input first, with Glorot's uniform weights and zero biases."""
    layers = []
    for inputs, outputs in pairwise(sizes):
        limit = np.sqrt(6 / (inputs + outputs))
        weights = rng.uniform(-limit, limit, (*stack, inputs, outputs)).astype(np.float32)
        layers.append((weights, np.zeros((*stack, outputs), np.float32)))
    return layers


def relu(x: Tensor) -> Tensor:
    return x.__array_namespace__().where(x > 0, x, 0)


def sigmoid(x: Tensor) -> Tensor:
    """The logistic function, in a form that cannot overflow."""
    return 0.5 + 0.5 * x.__array_namespace__().tanh(0.5 * x)


def dense(layer: tuple[Tensor, Tensor], x: Tensor) -> Tensor:
    weights, biases = layer
    return x @ weights + biases[..., None, :]


def perceptron(layers: Layers, x: Tensor) -> Tensor:
    """Rectified hidden layers and a linear output."""
    for layer in layers[:-1]:
        x = relu(dense(layer, x))
    return dense(layers[-1], x)


def bucket(size: int, smallest: int = 32) -> int:
    """Round a size up to one of a few, since JAX compiles anew for each shape."""
    return max(smallest, -(-size // 16) * 16)


def widened(x: Array, width: int, value: float = 0) -> Array:
    """An array with its last axis padded to `width`."""
    missing = width - x.shape[-1]
    return np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, missing)], constant_values=value) if missing else x

"""Scaled conjugate gradient (Møller, 1993): full-batch descent with no line search and no learning rate."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from unmiss.arrays import Array
from unmiss.models.neural.layers import Tensor, bucket
from unmiss.models.neural.training import (
    Batch,
    Loss,
    Parameters,
    Trained,
    batches,
    bound,
    check_finite,
    key_of,
    memory_errors,
)
from unmiss.progress import Progress, silent

_BLOCK_ROWS = 1000
_PROBE = 1e-2  # Length of the step that measures curvature; the usual 1e-4 is lost in float32's rounding.


@memory_errors()
def train_conjugate(
    parameters: Parameters,
    loss: Loss,
    data: Batch,
    epochs: int,
    rng: np.random.Generator,
    progress: Progress = silent,
    stage: str = "Training",
) -> Trained:
    """Minimise a loss over all rows, one step an epoch. The loss sees the same random keys at every step."""
    loss = bound(loss)
    size = min(_BLOCK_ROWS, bucket(len(data[0])))
    blocks = jax.device_put(list(batches(data, rng.permutation(len(data[0])), size)))
    seed = rng.integers(2**32)
    start, unravel = ravel_pytree(parameters)

    def measure(point: Array) -> tuple[float, Array]:
        tree = unravel(jnp.asarray(point, np.float32))
        value, gradient = 0.0, np.zeros_like(point)
        for i, block in enumerate(blocks):
            part, slope = _value_and_gradient(tree, loss, block, np.array([seed, i], np.uint32))
            value += float(part)
            gradient += np.asarray(slope)
        return value / len(blocks), gradient / len(blocks)

    point = np.asarray(start, np.float64)
    value, gradient = measure(point)
    check_finite(value)
    direction, damping, curvature = -gradient, 1e-6, None
    losses = []
    for epoch in range(epochs):
        length, descent = direction @ direction, -direction @ gradient
        if descent**2 < 1e-30 * length or length == 0:
            break
        if curvature is None:
            probe = _PROBE / np.sqrt(length)
            curvature = direction @ (measure(point + probe * direction)[1] - gradient) / probe
        if curvature + damping * length <= 0:
            damping = max(-2 * curvature / length, 2 * damping)
        damped = curvature + damping * length
        trial = point + descent / damped * direction
        trial_value, trial_gradient = measure(trial)
        # The gain found, as a share of the gain that the quadratic model promised.
        agreement = 2 * damped * (value - trial_value) / descent**2 if np.isfinite(trial_value) else -1.0
        if agreement >= 0:
            keep = trial_gradient @ (trial_gradient - gradient) / descent if (epoch + 1) % len(point) else 0.0
            point, value, gradient, curvature = trial, trial_value, trial_gradient, None
            direction = keep * direction - gradient
        if agreement >= 0.75:
            damping /= 4
        elif agreement < 0.25:
            damping += damped * (1 - agreement) / length
        losses.append(value)
        progress(stage, epoch + 1, epochs)
    return Trained(jax.tree.map(np.array, unravel(jnp.asarray(point, np.float32))), losses)


@jax.jit
def _value_and_gradient(parameters: Parameters, loss: Loss, batch: Batch, counter: Tensor) -> tuple[Tensor, Tensor]:
    value, gradient = jax.value_and_grad(loss)(parameters, batch, key_of(counter))
    return value, ravel_pytree(gradient)[0]

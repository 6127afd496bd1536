"""The autoencoder that the firefly search consults: sigmoid layers that rebuild rows scaled to [0, 1]."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from unmiss.arrays import Array
from unmiss.models.firefly.rbm import pretrain
from unmiss.models.firefly.scg import train_conjugate
from unmiss.models.neural.layers import Layers, Tensor, dense, new_layers, sigmoid
from unmiss.models.neural.training import Batch, Schedule, split_rows, train
from unmiss.progress import Progress, silent


@dataclass(frozen=True)
class Training:
    """The encoder's layer sizes and how to train them. `corruption` is the largest share of a row that is hidden."""

    hidden: tuple[int, ...] | None
    pretrain_epochs: int
    schedule: Schedule
    conjugate: bool = False
    corruption: float = 0.0

    def encoder(self, rows: int, width: int) -> tuple[int, ...]:
        first = min(4 * width, 128 if rows < 500 else 256 if rows < 2000 else 512)
        return self.hidden or (first, first // 4)

    def sizes(self, rows: int, width: int) -> list[int]:
        """Every layer's size, from input to output."""
        encoder = self.encoder(rows, width)
        return [width, *encoder, *encoder[-2::-1], width]


def reconstruct(layers: Layers, x: Tensor) -> Tensor:
    return after_first_layer(layers, dense(layers[0], x))


def after_first_layer(layers: Layers, total: Tensor) -> Tensor:
    """The reconstruction, given the first layer's weighted sums. The code layer of a deep network is linear."""
    for depth, layer in enumerate(layers[1:], 1):
        linear = 1 < depth == len(layers) // 2
        total = dense(layer, total if linear else sigmoid(total))
    return sigmoid(total)


def train_autoencoder(
    x: Array, means: Array, owner: Array, training: Training, rng: np.random.Generator, progress: Progress = silent
) -> Layers:
    """Pretrain, unroll and fine-tune on float32 rows with NaN for gaps, taking the loss on observed cells only.

    Gaps enter as `means`. Units with the same `owner`, such as a category's levels, are hidden together.
    """
    if training.pretrain_epochs:
        encoder = training.encoder(*x.shape)
        layers = pretrain(np.where(np.isnan(x), means, x), encoder, training.pretrain_epochs, rng, progress)
    else:
        layers = new_layers(rng, training.sizes(*x.shape))
    loss = Partial(_loss, means, owner, training.corruption or None)
    schedule, held_out = training.schedule, None
    if training.conjugate:
        return list(train_conjugate(layers, loss, (x,), schedule.epochs, rng, progress, "Fine-tuning").parameters)
    if schedule.patience is not None:
        kept, held = split_rows(len(x), rng)
        x, held_out = x[kept], (x[held],)
    return list(
        train(layers, loss, (x,), schedule, rng, held_out=held_out, progress=progress, stage="Fine-tuning").parameters
    )


def _loss(means: Tensor, owner: Tensor, corruption: Tensor | None, layers: Layers, batch: Batch, key: Tensor) -> Tensor:
    """A row's summed squared error."""
    observed = ~jnp.isnan(batch[0])
    x = shown = jnp.where(observed, batch[0], means)
    if corruption is not None:
        shares = corruption * jnp.linspace(0, 1, len(x))[:, None]
        shown = jnp.where(jax.random.uniform(key, x.shape)[:, owner] < shares, means, x)
    return jnp.sum(observed * (reconstruct(layers, shown) - x) ** 2) / len(x)

"""A network that corrects the Gaussian's fill of a wide table, trained on cells hidden afresh in every batch."""

import numpy as np

from unmiss.arrays import Array
from unmiss.models.gaussian.conjugate_gradient import fill_by_precision
from unmiss.models.neural.layers import Layers, Network, Tensor, dense, new_layers, relu
from unmiss.progress import Progress
from unmiss.stored import require, stored

_UNITS = 512
_BATCH = 128
_CELLS_SHOWN = 380_000_000
_MOST_EPOCHS = 12
_SOLVER_STEPS = 7
_CLUSTERED_SHARE = 0.1


@stored("corrector")
class ResidualNetwork:
    body: Network
    mixer: Network

    def __post_init__(self) -> None:
        require(len(self.body.weights) == 4 and len(self.mixer.weights) == 1, "corrector")

    def correction(self, filled: Array, gaps: Array, ends: Array) -> Array:
        return _correction([*self.body.layers, *self.mixer.layers], filled, gaps, ends)


def _correction(layers: Layers, filled: Tensor, gaps: Tensor, ends: Tensor) -> Tensor:
    """What to add to the fill, whose columns range between `ends`.

    Three hidden layers give each cell a shift and a gain. What that changes, once clipped to the range, is then mixed
    linearly across cells: knowing that one gap is at its floor says something about those around it.
    """
    first, second, third, last, mixer = layers
    space, width = filled.__array_namespace__(), filled.shape[1]
    inside = space.clip(filled, ends[0], ends[1])
    hidden = relu(dense(first, space.concat([0.25 * inside, 0.05 * gaps.astype(filled.dtype)], axis=1)))
    output = dense(last, hidden + relu(dense(third, relu(dense(second, hidden)))))
    change = output[:, :width] + output[:, width:] * inside
    return change + dense(mixer, (space.clip(filled + change, ends[0], ends[1]) - filled) * gaps)


def fit_residual_network(
    z: Array,
    gaps: Array,
    precision: Array,
    closeness: Array,
    owners: Array,
    ends: Array,
    rng: np.random.Generator,
    progress: Progress,
) -> ResidualNetwork:
    """`closeness[j]` ranks the table's columns by their correlation with column `j`, from 0 to 1."""
    from jax.tree_util import Partial

    from unmiss.models.neural.training import Schedule, check_memory, train

    width = z.shape[1]
    sizes = [2 * width, *[min(_UNITS, 2 * width)] * 3, 2 * width]
    check_memory([*sizes, width], z.nbytes)
    layers = [*new_layers(rng, sizes), *new_layers(rng, [width, width])]
    layers[-1][0][:] = layers[-2][0][:] = 0  # Start from the Gaussian's own answer.
    # Rows that already have gaps can spare fewer cells, and need only be like themselves.
    rates = np.array([0.05, 0.25 if gaps.mean() > 0.05 else 0.65], np.float32)
    epochs = int(np.clip(round(_CELLS_SHOWN / z.size), 1, _MOST_EPOCHS))
    schedule = Schedule(epochs, _BATCH, learning_rate=1e-3 * min(1, 1_000 / width), weight_decay=0.05)
    loss = Partial(_loss, precision, closeness, owners, ends, rates)
    layers = train(layers, loss, (z, gaps), schedule, rng, progress=progress, stage="Training the network").parameters
    return ResidualNetwork(Network.of(layers[:-1]), Network.of(layers[-1:]))


def _loss(
    precision: Tensor,
    closeness: Tensor,
    owners: Tensor,
    ends: Tensor,
    rates: Tensor,
    layers: Layers,
    batch: tuple[Tensor, ...],
    key: Tensor,
) -> Tensor:
    import jax
    import jax.numpy as jnp

    z, gaps = batch
    cell_key, row_key = jax.random.split(key)
    rate, anchor, clustered = jax.random.uniform(row_key, (3, len(z), 1))
    # Some rows lose a cluster of related columns, as when one instrument or one patch of an image fails.
    cluster = closeness[(anchor[:, 0] * len(closeness)).astype(int)]
    chance = jnp.where(clustered < _CLUSTERED_SHARE, 2 * cluster, jax.random.uniform(cell_key, cluster.shape))
    hidden = (chance < rates[0] + rate * (rates[1] - rates[0]))[:, owners] & ~gaps
    unknown = hidden | gaps
    filled = fill_by_precision(precision, jnp.where(unknown, 0, z), unknown, _SOLVER_STEPS)
    guess = filled + _correction(layers, filled, unknown, ends)
    # Fills are clipped to the range, so overshooting an end is free where the truth lies on it.
    free = ((guess < ends[0]) & (z < ends[0] + 1e-4)) | ((guess > ends[1]) & (z > ends[1] - 1e-4))
    misses = jnp.where(hidden & ~free, guess - z, 0) ** 2
    # The root keeps rows that lost much from drowning those that lost little.
    return jnp.sqrt(misses.sum(axis=1) / (hidden.sum(axis=1) + 1) + 0.01).mean()

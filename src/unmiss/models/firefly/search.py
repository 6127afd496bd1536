"""Firefly search (Yang, 2009) for the gap values that an autoencoder rebuilds best, for many rows at once."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from unmiss.arrays import Array
from unmiss.models.firefly.autoencoder import after_first_layer, reconstruct
from unmiss.models.neural.layers import Layers, Tensor, dense
from unmiss.models.neural.training import key_of, memory_errors
from unmiss.parallel import blocks
from unmiss.progress import Progress, silent
from unmiss.stored import require, stored

_FEWEST_FIREFLIES = 8  # of a swarm sized by its row's gaps: a lone firefly would never move
_EVALUATIONS_PER_CALL = 384
_WEIGHTS_PER_CALL = 2**23
_POSITIONS_IN_MEMORY = 2**23
_EVALUATIONS_PER_REPORT = 2**19
_ROUND = 10  # generations between chances to drop the rows that have converged


@stored("swarm")
class Swarm:
    """A search's settings, which `FireflyImputer` describes."""

    fireflies: int | None
    iterations: int
    alpha: float
    alpha_decay: float
    beta: float
    gamma: float | None
    passes: int
    tolerance: float | None = None
    max_evaluations: int | None = None
    elitist: bool = True

    def __post_init__(self) -> None:
        counts = [count for count in (self.fireflies, self.iterations, self.max_evaluations) if count is not None]
        require(all(isinstance(count, int) and count > 0 for count in counts), "swarm size")
        require(isinstance(self.passes, int) and self.passes >= 0, "swarm passes")
        rates = [self.alpha, self.alpha_decay, self.beta, self.gamma or 0, self.tolerance or 0]
        require(all(isinstance(rate, int | float) and 0 <= rate < np.inf for rate in rates), "swarm rates")


@dataclass(frozen=True)
class Found:
    """The filled rows and, for each, its root mean squared reconstruction error and the evaluations spent."""

    rows: Array
    errors: Array
    evaluations: Array


class _Rows(NamedTuple):
    """What stays fixed while rows are searched. A row's gaps fill the first of its slots."""

    values: Tensor  # (rows, width), NaN for gaps
    slots: Tensor  # (rows, slots), the gaps' columns
    gaps: Tensor
    fireflies: Tensor
    generations: Tensor
    gamma: Tensor
    seeds: Tensor  # (rows, 2)


class _State(NamedTuple):
    positions: Tensor  # (rows, fireflies, slots)
    spread: Tensor  # (rows, fireflies), in alphas: the size of the random step that each is due to take
    best: Tensor  # (rows, slots)
    error: Tensor  # mean square
    generation: Tensor


@memory_errors()
def search(layers: Layers, x: Array, means: Array, seeds: Array, swarm: Swarm, progress: Progress = silent) -> Found:
    """Fill the NaNs of rows in [0, 1]. `seeds` is one uint64 a row; the network may be padded wider than `x`.

    Every compiled shape follows from the network, the settings and a row's own gaps. Rounding, which a swarm
    amplifies, is therefore the same whatever other rows are in the call.
    """
    gaps = np.isnan(x).sum(axis=1)
    found = Found(x.astype(np.float64), np.full(len(x), np.nan), np.zeros(len(x), np.int64))
    fireflies = np.maximum(gaps, _FEWEST_FIREFLIES) if swarm.fireflies is None else np.full(len(x), swarm.fireflies)
    budget = swarm.max_evaluations or np.iinfo(np.int64).max
    fireflies = np.minimum(fireflies, budget)
    generations = np.minimum(swarm.iterations, budget // fireflies)
    gamma = 1 / np.maximum(gaps, 1) if swarm.gamma is None else np.full(len(x), swarm.gamma)
    shapes = np.column_stack(
        [
            -(-fireflies // 4) * 4 if swarm.fireflies else -(-fireflies // 8) * 8,
            np.minimum(2 ** np.ceil(np.log2(np.maximum(gaps, 32))).astype(np.int64), len(layers[0][0])),
        ]
    )
    searcher, done = _Searcher(layers, means, swarm), 0
    for size, slots in np.unique(shapes[gaps > 0], axis=0).tolist():
        members = np.flatnonzero((shapes == (size, slots)).all(axis=1) & (gaps > 0))
        soon = max(_EVALUATIONS_PER_REPORT // swarm.iterations, _EVALUATIONS_PER_CALL) // size
        for part in blocks(len(members), max(1, min(soon, _POSITIONS_IN_MEMORY // max(size * slots, x.shape[1])))):
            at = members[part]
            values = np.zeros((len(at), len(layers[0][0])), np.float32)
            values[:, : x.shape[1]] = x[at]
            columns = np.argsort(~np.isnan(values), axis=1, kind="stable")[:, :slots]
            keys = np.ascontiguousarray(seeds[at], "<u8").view("<u4").reshape(-1, 2)
            state = searcher.run(
                _Rows(values, columns, gaps[at], fireflies[at], generations[at], gamma[at], keys), size
            )
            row, slot = np.nonzero(np.arange(slots) < gaps[at, None])
            found.rows[at[row], columns[row, slot]] = state.best[row, slot]
            found.errors[at] = np.sqrt(state.error)
            found.evaluations[at] = state.generation * fireflies[at]
            done += len(at)
            progress("Searching", done, int(np.count_nonzero(gaps)))
    return found


class _Searcher:
    def __init__(self, layers: Layers, means: Array, swarm: Swarm) -> None:
        self._exact = [(weights.astype(np.float64), biases) for weights, biases in layers]
        self._layers = jax.device_put(layers)
        self._real = np.arange(len(layers[0][0])) < len(means)
        self._means = np.zeros(len(self._real))
        self._means[self._real] = means
        self._swarm = swarm
        self._goal = -1.0 if swarm.tolerance is None else swarm.tolerance**2

    def run(self, rows: _Rows, size: int) -> _State:
        """Advance the unfinished rows a round at a time, packed into calls of one shape."""
        swarm, state = self._swarm, self._start(rows, size)
        weights = rows.slots.shape[1] * len(self._exact[0][1])
        per_call = max(1, min(_EVALUATIONS_PER_CALL // size, _WEIGHTS_PER_CALL // weights))
        settings = np.array(
            [swarm.alpha, swarm.alpha_decay, swarm.beta, self._goal, swarm.passes, swarm.elitist], np.float32
        )
        while len(active := np.flatnonzero(_unfinished(rows, state, np.float32(self._goal)))):
            for part in blocks(len(active), per_call):
                at = active[part]
                padded = np.resize(at, per_call)
                block = jax.tree.map(lambda array, padded=padded: array[padded], (rows, state))
                for whole, new in zip(state, _advance(self._layers, self._real, *block, settings), strict=True):
                    whole[at] = np.asarray(new)[: len(at)]
        return state

    def _start(self, rows: _Rows, size: int) -> _State:
        """Every firefly at the network's own guess. All but the first are due a random step."""
        gaps = np.isnan(rows.values)
        guess = np.where(gaps, self._means, rows.values)
        for _ in range(self._swarm.passes):
            guess = np.where(gaps, reconstruct(self._exact, guess), guess)
        best = np.take_along_axis(guess, rows.slots, axis=1).astype(np.float32)
        spread = np.ones((len(best), size), np.float32)
        spread[:, 0] = 0
        error, generation = np.full(len(best), np.inf, np.float32), np.zeros(len(best), np.int32)
        return _State(np.repeat(best[:, None], size, axis=1), spread, best, error, generation)


def _unfinished(rows: _Rows, state: _State, goal: Tensor) -> Tensor:
    return (state.generation < rows.generations) & (state.error > goal)


@jax.jit
def _advance(layers: Layers, real: Tensor, rows: _Rows, state: _State, settings: Tensor) -> _State:
    alpha, alpha_decay, beta, goal, passes, elitist = settings
    count, size, slots = state.positions.shape
    observed = ~jnp.isnan(rows.values)
    known = jnp.where(observed, rows.values, 0)
    in_use = (jnp.arange(slots) < rows.gaps[:, None])[:, None]
    # Observed cells give the first layer the same sums for every firefly, so only the gaps' weights are applied anew.
    known_sums, gap_weights = dense(layers[0], known)[:, None], layers[0][0][rows.slots]

    def errors_at(positions: Tensor) -> Tensor:
        sums = known_sums + positions @ gap_weights
        rebuilt = after_first_layer(layers, sums.reshape(count * size, -1)).reshape(count, size, -1)
        at_gaps = jnp.take_along_axis(rebuilt, rows.slots[:, None], axis=2, mode="clip")
        total = jnp.sum((observed & real)[:, None] * (rebuilt - known[:, None]) ** 2, axis=2)
        total += jnp.sum(in_use * (at_gaps - positions) ** 2, axis=2)
        return jnp.where(jnp.arange(size) < rows.fireflies[:, None], total / real.sum(), jnp.inf)

    def uniform(seed: Tensor, generation: Tensor) -> Tensor:
        return jax.random.uniform(jax.random.fold_in(key_of(seed), generation), (size, slots), minval=1e-7)

    def generation(carry: tuple[Tensor, _State]) -> tuple[Tensor, _State]:
        step, state = carry
        draws = jax.vmap(uniform)(rows.seeds, state.generation)
        stride = state.spread * (alpha * alpha_decay ** (state.generation / rows.generations))[:, None]
        moved = state.positions + stride[..., None] * 2**0.5 * jax.lax.erf_inv(2 * draws - 1)
        scattered = (state.generation == 0) & (passes == 0)
        positions = in_use * jnp.where(scattered[:, None, None], draws, jnp.clip(moved, 0, 1))
        errors = errors_at(positions)
        active = _unfinished(rows, state, goal)
        better = active & (errors.min(axis=1) < state.error)
        return step + 1, _State(
            *jax.vmap(attract, in_axes=(0, 0, None, 0, None))(positions, errors, beta, rows.gamma, elitist),
            jnp.where(better[:, None], positions[jnp.arange(count), errors.argmin(axis=1)], state.best),
            jnp.where(better, errors.min(axis=1), state.error),
            state.generation + active,
        )

    def going_on(carry: tuple[Tensor, _State]) -> Tensor:
        return (carry[0] < _ROUND) & _unfinished(rows, carry[1], goal).any()

    advanced: _State = jax.lax.while_loop(going_on, generation, (0, state))[1]
    return advanced


def attract(positions: Tensor, errors: Tensor, beta: Tensor, gamma: Tensor, elitist: Tensor) -> tuple[Tensor, Tensor]:
    """Move each firefly of one swarm toward every brighter one, the brightest last.

    Attraction falls with distance from 1 to `beta`. Each move also takes a Gaussian step, which later moves shrink.
    These add up to one Gaussian step, so its standard deviation is returned, to be drawn once and not for every pair.
    The brightest has none to move toward: unless the swarm is `elitist`, it takes one such step all the same.
    """

    def toward(swarm: tuple[Tensor, Tensor], other: Tensor) -> tuple[tuple[Tensor, Tensor], None]:
        moved, variance = swarm
        offset, dimmer = positions[other] - moved, errors > errors[other]
        pull = dimmer * (beta + (1 - beta) * jnp.exp(-gamma * jnp.sum(offset**2, axis=1)))
        return (moved + pull[:, None] * offset, (1 - pull) ** 2 * variance + dimmer), None

    (moved, variance), _ = jax.lax.scan(toward, (positions, jnp.zeros_like(errors)), jnp.argsort(-errors))
    return moved, jnp.sqrt(jnp.where(errors == errors.min(), 1 - elitist, variance))

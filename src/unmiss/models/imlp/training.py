"""Train the networks of IMLP (Sensors 22(15), 5645, 2022), and the two baselines that are built from its parts."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from unmiss.arrays import Array
from unmiss.models.imlp.model import Binned, Bins, PatternNetworks, Units
from unmiss.models.neural.layers import Layers, Network, Tensor, bucket, dense, new_layers, relu, widened
from unmiss.models.neural.training import Batch, Schedule, check_memory, split_rows, train
from unmiss.models.onehot import OneHot
from unmiss.models.problem import Learned, Problem, compute_baseline_values
from unmiss.models.validation import holdout_validate
from unmiss.parallel import blocks
from unmiss.progress import Progress

Prefill = Literal["mask", "mode", "random"] | None

_STACK = 8  # networks trained in one computation; more would leave the processor's cache
_MOST_PATTERN_WEIGHTS = 2**25
_FEWEST_COMPLETE_ROWS = 10
_HIDDEN_SHARES = (0.05, 0.4)


@dataclass(frozen=True)
class IMLPSettings:
    """The settings that `IMLPImputer` describes. `autoencoder` rebuilds whole rows, seeing gaps as the mode."""

    hidden: tuple[int, ...]
    schedule: Schedule
    prefill: Prefill
    max_patterns: int
    prefill_targets: bool = False
    warm_start: bool = False
    dropout: float = 0.0
    bins: int | None = None
    autoencoder: bool = False


class _UnitRoles(NamedTuple):
    """What the losses need to know of the units."""

    owners: Tensor
    blank: Tensor
    is_number: Tensor  # by output
    is_wanted: Tensor  # by output
    rebuilds_all: Tensor
    dropout: Tensor | None


def learn(problem: Problem, plan: IMLPSettings) -> Learned:
    """Learn, and test on held-out rows. Testing with one stack of patterns spares a second fit of all of them."""
    brief = replace(plan, max_patterns=min(plan.max_patterns, _STACK))
    _, tested = holdout_validate(problem, partial(learn_untested, plan=brief))
    return Learned(learn_untested(problem, plan).model, tested)


def learn_untested(problem: Problem, plan: IMLPSettings) -> Learned:
    if plan.bins is None or problem.levels.all():
        return Learned(_learn_networks(problem, plan), {})
    bins = Bins.of(problem.x, problem.levels, plan.bins)
    networks = _learn_networks(replace(problem, x=bins.cut(problem.x), levels=bins.cut_levels), plan)
    return Learned(Binned(bins, networks), {})


def common_patterns(x: Array, wanted: Array, most: int) -> Array:
    """The commonest sets of columns that rows lack, among those with something to fill and something to go on."""
    gaps = np.isnan(x)
    gaps = gaps[gaps[:, wanted].any(axis=1) & ~gaps.all(axis=1)]
    packed = np.ascontiguousarray(np.packbits(gaps, axis=1))
    _, first, counts = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_counts=True)
    return gaps[first[np.argsort(-counts, kind="stable")[:most]]]


def prefilled(x: Array, levels: Array, prefill: Prefill, rng: np.random.Generator) -> Array:
    """Gaps replaced by their column's mode (mean for numbers) or by random observed values; otherwise as they were."""
    if prefill not in ("mode", "random"):
        return x
    gaps = np.isnan(x)
    filled = np.where(gaps, compute_baseline_values(x, levels), x)
    if prefill == "random":
        for j in np.flatnonzero(~gaps.all(axis=0)):
            filled[gaps[:, j], j] = rng.choice(x[~gaps[:, j], j], gaps[:, j].sum())
    return filled


def _learn_networks(problem: Problem, plan: IMLPSettings) -> PatternNetworks:
    rng = np.random.default_rng(problem.seed)
    units = Units(OneHot(problem.levels))
    sizes = [units.width, *plan.hidden, units.outputs]
    check_memory(sizes, data_bytes=12 * len(problem.x) * units.width)
    data, held_out = _examples(problem, units, plan, rng)
    layout = _layout(problem, units, plan)

    shared = new_layers(rng, sizes)
    if held_out is not None:
        shared[-1] = _marginal_layer(shared[-1][0].shape, data, layout.is_number)
    loss = Partial(_shared_loss, layout)
    shared = train(shared, loss, data, plan.schedule, rng, held_out=held_out, progress=problem.progress).parameters

    affordable = _MOST_PATTERN_WEIGHTS // sum(weights.size for weights, _ in shared)
    patterns = common_patterns(problem.x, problem.target_mask, min(plan.max_patterns, affordable // _STACK * _STACK))
    own = _train_own(patterns, shared, layout, plan, data, held_out, rng, problem.progress) if len(patterns) else None
    return PatternNetworks(units.coding, layout.blank, Network.of(shared), patterns, own)


def _examples(
    problem: Problem, units: Units, plan: IMLPSettings, rng: np.random.Generator
) -> tuple[Batch, Batch | None]:
    """Rows to train on and rows to stop by, as their units, their gaps, and the units that count as targets."""
    x = problem.x
    complete = ~np.isnan(x).any(axis=1)
    if plan.prefill is None and complete.sum() >= _FEWEST_COMPLETE_ROWS:
        x = x[complete]
    filled = prefilled(x, problem.levels, plan.prefill, rng)
    counted = ~np.isnan(filled if plan.prefill_targets else x)
    data = units.of(filled), np.isnan(x)[:, units.owners], counted[:, widened(units.coding.owners, units.outputs)]
    if plan.schedule.patience is None:
        return data, None
    kept, held = split_rows(len(x), rng)
    return tuple(part[kept] for part in data), tuple(part[held] for part in data)


def _layout(problem: Problem, units: Units, plan: IMLPSettings) -> _UnitRoles:
    owners = units.coding.owners
    typical = units.of(compute_baseline_values(problem.x, problem.levels)[None])[0]
    return _UnitRoles(
        units.owners,
        typical if plan.autoencoder else np.zeros_like(typical),
        widened(problem.levels[owners] == 0, units.outputs),
        widened(problem.target_mask[owners], units.outputs),
        plan.autoencoder,
        plan.dropout or None,
    )


def _marginal_layer(shape: tuple[int, int], data: Batch, is_number: Array) -> tuple[Array, Array]:
    """An output layer that gives every row the mode or mean, which early stopping can then fall back on."""
    values, _, counted = data
    means = (np.sum(values[:, : shape[1]], axis=0, where=counted, dtype=float) + 0.5) / (counted.sum(axis=0) + 1)
    shares = np.where(is_number, 0.5, means)
    biases = np.where(is_number, means, np.log(shares / (1 - shares)))
    return np.zeros(shape, np.float32), biases.astype(np.float32)


def _train_own(
    patterns: Array,
    shared: Layers,
    layout: _UnitRoles,
    plan: IMLPSettings,
    data: Batch,
    held_out: Batch | None,
    rng: np.random.Generator,
    progress: Progress,
) -> Network:
    """A network for each pattern, a stack at a time, so that training's memory does not grow with their number."""
    schedule = plan.schedule
    if plan.warm_start:
        schedule = replace(schedule, epochs=-(-schedule.epochs // 20), learning_rate=schedule.learning_rate / 10)
    sizes = [len(weights) for weights, _ in shared] + [len(shared[-1][1])]
    stacks = []
    for block in blocks(len(patterns), _STACK):
        lacks = np.resize(patterns[block], (_STACK, patterns.shape[1]))[:, layout.owners]
        if plan.warm_start:
            layers = jax.tree.map(lambda array: np.repeat(array[None], _STACK, axis=0), shared)
        else:
            layers = new_layers(rng, sizes, (_STACK,))
        # Most of a step goes on the outputs, so train just those that each pattern needs.
        needed = lacks[:, : sizes[-1]] & layout.is_wanted
        outputs = np.argsort(~needed, axis=1, kind="stable")[:, : bucket(int(needed.sum(axis=1).max()), 16)]
        (weights, biases), member = layers[-1], np.arange(_STACK)[:, None]
        layers[-1] = weights[member, :, outputs].mT, biases[member, outputs]
        loss = Partial(_own_loss, lacks, outputs, needed[member, outputs], layout.is_number[outputs])
        *hidden, last = train(layers, loss, data, schedule, rng, held_out=held_out).parameters
        weights[member, :, outputs], biases[member, outputs] = last[0].mT, last[1]
        stacks.append([*hidden, (weights, biases)])
        progress("Training a network per pattern", block.stop, len(patterns))
    return Network.of(jax.tree.map(lambda *parts: np.concatenate(parts)[: len(patterns)], *stacks))


def _shared_loss(layout: _UnitRoles, layers: Layers, batch: Batch, key: Tensor) -> Tensor:
    """Hide cells at random and predict them. Every fourth row also loses the cells that another row really lacks."""
    values, gaps, counted = batch
    rows = len(values)
    draws = jax.random.uniform(key, (rows, len(layout.owners) + sum(len(biases) for _, biases in layers[:-1])))
    hidden = draws[:, layout.owners] < jnp.linspace(*_HIDDEN_SHARES, rows)[:, None]
    hidden |= jnp.roll(gaps, 1, axis=0) & (jnp.arange(rows) % 4 == 0)[:, None]
    x, start = jnp.where(hidden, layout.blank, values), len(layout.owners)
    for layer in layers[:-1]:
        x = relu(dense(layer, x))
        if layout.dropout is not None:
            x *= (draws[:, start : start + x.shape[1]] >= layout.dropout) / (1 - layout.dropout)
            start += x.shape[1]
    outputs = dense(layers[-1], x)
    counted &= layout.is_wanted & (hidden[:, : outputs.shape[1]] | layout.rebuilds_all)
    return _mean_loss(outputs, values[:, : outputs.shape[1]], counted, layout.is_number)


def _own_loss(
    lacks: Tensor, outputs: Tensor, needed: Tensor, is_number: Tensor, layers: Layers, batch: Batch, key: Tensor
) -> Tensor:
    """Each stacked network predicts what its pattern lacks from what it has.

    Activations are (networks, units, rows), which makes the first layer of all the networks one matrix product.
    """
    values, _, counted = (part.T for part in batch)
    (weights, biases), *others = layers
    x = (weights * ~lacks[..., None]).mT.reshape(-1, len(values)) @ values
    x = x.reshape(*biases.shape, -1) + biases[..., None]
    for weights, biases in others:
        x = weights.mT @ relu(x) + biases[..., None]
    return _mean_loss(x, values[outputs], counted[outputs] & needed[..., None], is_number[..., None])


def _mean_loss(outputs: Tensor, targets: Tensor, counted: Tensor, is_number: Tensor) -> Tensor:
    """Binary cross-entropy for levels and half the squared error for numbers, over the outputs that count."""
    losses = jnp.where(is_number, (outputs - targets) ** 2 / 2, jax.nn.softplus(outputs) - outputs * targets)
    return jnp.sum(losses * counted, axis=(-2, -1)) / jnp.maximum(counted.sum(axis=(-2, -1)), 1)

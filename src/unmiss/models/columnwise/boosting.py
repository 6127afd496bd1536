"""Gradient boosting for one column, trained on several folds in step.

Each fold's trees predict the rows that they did not see, which gives an honest error and the round to stop at; the
folds' mean is the model. A tree serves all classes at once: it splits on three random projections of their gradients
(the sketch of Iosipoi and Vakhrushev, 2022), so many levels cost little more than two.
"""

import math
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np

from unmiss.arrays import Array
from unmiss.kernels import bare_kernel, compiling_ahead, subroutine
from unmiss.models.columnwise.growing import BINS, CHANNELS, CHILD, EDGE, FEATURE, LEAF, Growth, grow
from unmiss.models.trees import Forest
from unmiss.simd import count_true, exp, load, magnitude, padded, positions, repeated, smaller, store, total, where

_SKETCH = CHANNELS - 1
_OUTPUTS = 4  # taken at once
_IMPOSSIBLE = -1e3  # The score of the classes that make up the last of those.


class BoostingParams(NamedTuple):
    models: int
    rounds: int
    rate: float
    depth: int
    least_rows: int
    row_share: float
    feature_share: float
    patience: int


def boosting_params(n_rows: int, outputs: int) -> BoostingParams:
    """Many rows bear deeper trees, fewer models and bolder rounds. So do many classes, each of which costs more."""
    many, short = outputs > 8, n_rows < 2_000
    return BoostingParams(
        models=8 if short else 4,
        rounds=50 if many else 150 if short else 110,
        rate=0.16 if many else 0.08 if short else 0.11,
        depth=4 if short else 5 if n_rows < 6_000 else 6,
        least_rows=4 if short else 8,
        row_share=0.7,
        feature_share=0.4,
        patience=8 if short else 5,
    )


def boost(
    features: Array, truth: Array, start: Array, folds: Array, params: BoostingParams, seed: int
) -> tuple[Forest | None, Array]:
    """Trees that improve on `start`, and their out-of-fold scores. There is no forest if no round helped.

    `start` is (rows, 1) for a number and (rows, classes) logits for a label. Model `m` never sees fold `m`; rows in
    folds from `params.models` up are only trained on, and keep their starting scores.
    """
    (count, width), outputs, n_models = features.shape, start.shape[1], params.models
    trees, room, rng = params.rounds * n_models, padded(outputs, _OUTPUTS), np.random.default_rng(seed)
    sample = np.sort(features[:: max(1, count // 1000)], axis=0)
    edges = np.full((width, BINS), np.inf, np.float32)
    edges[:, :-1] = sample[(np.arange(1, BINS) * len(sample)) // BINS].T
    binned = np.empty((count, width), np.uint8)
    _bin(features, edges, binned)
    aims, held_out = np.zeros((count, room), np.float32), np.zeros((count, room), np.float32)
    offset: np.float32 | Array
    if outputs == 1:
        aims[:, 0], offset = truth, np.float32(0)
    else:
        aims[np.arange(count), truth], held_out[:, outputs:], offset = 1, _IMPOSSIBLE, start.max(axis=1, keepdims=True)
    held_out[:, :outputs] = start - offset
    projections = np.zeros((trees, outputs, CHANNELS), np.float32)
    projections[..., 1:] = (
        np.eye(outputs, _SKETCH) if outputs <= _SKETCH else rng.choice([-1, 1], (trees, outputs, _SKETCH))
    )
    chosen = max(1, round(params.feature_share * width))
    luck = _Luck(
        rng.random(2 * count) < params.row_share,
        rng.integers(count, size=trees),
        np.ascontiguousarray(rng.random((trees, width)).argsort(axis=1)[:, :chosen], np.uint32),
        projections,
    )
    leaves = trees * 2**params.depth
    nodes, values = np.empty((2 * leaves, 4), np.uint32), np.empty((leaves, room), np.float32)
    roots = np.zeros(trees + 1, np.int32)
    n_trees = _boost(
        Growth.of(binned, chosen, params.depth, params.least_rows),
        luck,
        params,
        aims,
        folds,
        np.argsort(folds, kind="stable").astype(np.uint32),
        np.cumsum([0, *np.bincount(folds, minlength=n_models)]),
        np.tile(held_out, (n_models, 1, 1)),
        np.zeros_like(aims),
        np.zeros(count, np.uint32),
        held_out,
        nodes,
        values,
        roots,
    )
    held_out = held_out[:, :outputs] + offset
    if n_trees == 0:
        return None, held_out
    feature, edge, child, leaf = (part.astype(np.int32) for part in nodes[: roots[n_trees]].T)
    threshold, children = edges[feature, edge], np.column_stack([child, child + (child != np.arange(len(child)))])
    kept = values[: leaf.max() + 1, :outputs] / np.float32(n_models)
    return Forest(width, roots[:n_trees].copy(), feature, threshold, children, leaf, kept), held_out


def getting_ready(threads: int) -> AbstractContextManager[None]:
    """On a first run, the trees take about as long to compile as all that comes before them."""
    return compiling_ahead(_boost, rehearse, threads)


def rehearse() -> None:
    features = np.zeros((8, 2), np.float32)
    boost(features, features[:, 0], features[:, :1], np.arange(8), boosting_params(8, 1), seed=0)


@bare_kernel
def _bin(features: Array, edges: Array, binned: Array) -> None:
    for i in range(len(features)):
        for f in range(len(edges)):
            binned[i, f] = count_true(load(edges, (f, 0), BINS) < features[i, f])


class _Luck(NamedTuple):
    """What is random in each tree. Its rows are those marked in `bag`, read from its own offset."""

    bag: Array
    offsets: Array
    features: Array
    projections: Array


@bare_kernel
def _boost(
    growth: Growth,
    luck: _Luck,
    params: BoostingParams,
    aims: Array,
    folds: Array,
    by_fold: Array,
    fold_starts: Array,
    scores: Array,
    gradient: Array,
    at: Array,
    held_out: Array,
    nodes: Array,
    values: Array,
    roots: Array,
) -> int:
    """Returns how many trees to keep. Squared error for one output, and softmax log loss for more."""
    n_models, count, room = scores.shape
    binned, rows, spans, sketch = growth.binned, growth.rows, growth.spans, growth.sketch
    outputs, zero = luck.projections.shape[1], repeated(np.float32(0), _OUTPUTS)
    n_leaves = best_round = 0
    best_loss = np.inf
    for done in range(params.rounds + 1):
        loss = 0.0
        for model in range(n_models):
            first, stop = fold_starts[model], fold_starts[model + 1]
            _differentiate(scores, model, aims, by_fold, first, stop, outputs > 1, gradient)
            for r in range(first, stop):
                miss = 0.0
                for k in range(0, room, _OUTPUTS):
                    miss += total(magnitude(load(gradient, (by_fold[r], k), _OUTPUTS)))
                # The true class's gradient is what its chance lacks of 1, and the others' add up to as much.
                loss += miss * miss if outputs == 1 else -math.log(1 + 1e-6 - miss / 2)
        if loss < best_loss * (1 - 1e-4):
            best_loss, best_round = loss, done
            for r in range(fold_starts[n_models]):
                for k in range(0, room, _OUTPUTS):
                    store(held_out, (by_fold[r], k), load(scores, (folds[by_fold[r]], by_fold[r], k), _OUTPUTS))
        if done == params.rounds or done - best_round >= params.patience:
            break
        for model in range(n_models):
            tree, used, unused = done * n_models + model, 0, count - 1
            offset, root = luck.offsets[tree], roots[tree]
            for i in range(count):
                taken = luck.bag[offset + i] & (folds[i] != model)
                rows[used] = rows[unused] = i
                used, unused = used + taken, unused + taken - 1
            _differentiate(scores, model, aims, rows, 0, used, outputs > 1, gradient)
            for r in range(used):
                along = where(positions(CHANNELS) == 0, 1, repeated(np.float32(0), CHANNELS))
                for k in range(outputs):
                    along += load(luck.projections, (tree, k, 0), CHANNELS) * gradient[rows[r], k]
                store(sketch, (rows[r], 0), along)
            roots[tree + 1] = root + grow(growth, luck.features[tree], used, nodes, root)
            for node in range(root, roots[tree + 1]):
                if nodes[node, CHILD] == node:
                    first, stop = spans[node - root, 0], spans[node - root, 1]
                    for k in range(0, room, _OUTPUTS):
                        pull, mass = zero, zero + (1 + 0.1 * params.least_rows)
                        for r in range(first, stop):
                            own = load(gradient, (rows[r], k), _OUTPUTS)
                            pull, mass = pull + own, mass + (magnitude(own) - own * own)
                        value = (
                            params.rate * pull / (mass if outputs > 1 else zero + (params.least_rows + stop - first))
                        )
                        store(values, (n_leaves, k), value)
                        for r in range(first, stop):
                            store(scores, (model, rows[r], k), load(scores, (model, rows[r], k), _OUTPUTS) + value)
                    nodes[node, LEAF] = n_leaves
                    n_leaves += 1
            # The rows that the tree did not see descend together, so that the processor overlaps their loads.
            for r in range(count - used):
                at[r] = root
            others = rows[used:]
            for _ in range(params.depth):
                for r in range(len(others)):
                    node = at[r]
                    at[r] = nodes[node, CHILD] + (binned[others[r], nodes[node, FEATURE]] > nodes[node, EDGE])
            for r in range(len(others)):
                for k in range(0, room, _OUTPUTS):
                    value = load(values, (nodes[at[r], LEAF], k), _OUTPUTS)
                    store(scores, (model, others[r], k), load(scores, (model, others[r], k), _OUTPUTS) + value)
    return best_round * n_models


@subroutine
def _differentiate(
    scores: Array, model: int, aims: Array, rows: Array, first: int, stop: int, labels: bool, gradient: Array
) -> None:
    """The downhill gradients of some rows."""
    room = aims.shape[1]
    for r in range(first, stop):
        row, mass = rows[r], repeated(np.float32(0), _OUTPUTS)
        for k in range(0, room, _OUTPUTS):
            own = load(scores, (model, row, k), _OUTPUTS)
            own = exp(smaller(own, 40)) if labels else own
            store(gradient, (row, k), own)
            mass += own
        scale = 1 / (total(mass) + np.float32(1e-20)) if labels else np.float32(1)
        for k in range(0, room, _OUTPUTS):
            store(gradient, (row, k), load(aims, (row, k), _OUTPUTS) - load(gradient, (row, k), _OUTPUTS) * scale)

"""A Kalman smoother for series at uneven times: a group's level, a smooth trend, a rough drift, and noise.

The trend is a Matérn 3/2 process and the drift an Ornstein-Uhlenbeck one. The six `params` are the level's variance,
the trend's variance and rate, the drift's variance and rate, and the noise's variance. Without a time all steps are 0,
and what remains is a group's mean, drawn toward the column's.
"""

import numpy as np

from unmiss.arrays import Array
from unmiss.kernels import inlined, kernel
from unmiss.panel import Panel

_FITTED_ROWS = 1_600
_STRETCHES = 4
_TAILS = 8  # degrees of freedom, so that one spike does not pass for noise throughout
_MEMORY = 0.9
_STARTS = np.log(
    [
        [0.3, 0.3, 0.05, 0.3, 0.3, 0.3],
        [0.5, 0.3, 0.03, 0.2, 0.05, 0.01],
        [0.5, 0.5, 0.01, 0.02, 0.02, 1e-4],
        [1.0, 0.1, 0.02, 0.001, 0.02, 1e-5],
    ]
)


def smooth(z: Array, gaps: Array, panel: Panel, params: Array) -> tuple[Array, Array, Array]:
    """Each column of `z` at the rows `gaps`, as estimated from its other rows.

    Also gives those estimates' deviations, and how many times as rough as usual the first column is nearby.
    """
    count = int(np.count_nonzero(gaps))
    estimates, spreads = np.empty((count, z.shape[1])), np.empty((2, count))
    _smooth(np.ascontiguousarray(z, np.float32), np.ascontiguousarray(gaps), panel.steps, params, estimates, spreads)
    return estimates, *np.sqrt(np.maximum(spreads, 1e-14))  # type: ignore[return-value]


def fit_smoother(values: Array, panel: Panel, start: Array | None = None) -> Array:
    """The likeliest parameters for a column with gaps, by a pattern search on a few stretches of it."""
    rows = np.flatnonzero(~np.isnan(values))
    if len(rows) < 2:
        return np.exp(_STARTS[0])
    if len(rows) > _FITTED_ROWS:
        firsts = np.linspace(0, len(rows) - (size := _FITTED_ROWS // _STRETCHES), _STRETCHES).astype(np.intp)
        rows = rows[(firsts[:, None] + np.arange(size)).ravel()]
    own, variance = panel[rows], float(np.mean(values[rows] ** 2)) + 1e-12
    sizes = np.log([variance, variance, 1, variance, 1, variance])
    # A few groups cannot show how far a new one, or a later time, may lie from them.
    lows = np.log([4 / (panel.members[-1] + 1) ** 2, 1e-8, 1e-4, 1e-8, 1e-5, 1e-9]) + sizes
    highs = np.log([30, 30, 1.5, 30, 3, 3]) + sizes
    starts = np.clip(np.vstack([_STARTS + sizes, *([] if start is None else [np.log(start)])]), lows, highs)
    return np.exp(_search(values[rows], own.steps, starts, lows, highs))


@inlined
def _advance(covariance: Array, step: float, params: Array, move: Array) -> None:
    """Move the state's covariance on by a step. `move` keeps the transition, and last the step that it is for."""
    if step < 0:
        covariance[:] = 0
    else:
        if step != move[5]:
            phase = params[2] * step
            decay = np.exp(-phase)
            move[0], move[1], move[2], move[3] = decay * (1 + phase), decay * phase, -decay * phase, decay * (1 - phase)
            move[4], move[5] = np.exp(-params[4] * step), step
        covariance[0, 0] -= params[0]
        covariance[1, 1] -= params[1]
        covariance[2, 2] -= params[1]
        covariance[3, 3] -= params[3]
        _turn(covariance, move[0], move[1], move[2], move[3], move[4])
    covariance[0, 0] += params[0]
    covariance[1, 1] += params[1]
    covariance[2, 2] += params[1]
    covariance[3, 3] += params[3]


@inlined
def _turn(matrix: Array, a: float, b: float, c: float, d: float, decay: float) -> None:
    """T M T', for the transition T with the trend's block [[a, b], [c, d]]."""
    for k in range(4):
        matrix[1, k], matrix[2, k] = a * matrix[1, k] + b * matrix[2, k], c * matrix[1, k] + d * matrix[2, k]
        matrix[3, k] *= decay
    for k in range(4):
        matrix[k, 1], matrix[k, 2] = a * matrix[k, 1] + b * matrix[k, 2], c * matrix[k, 1] + d * matrix[k, 2]
        matrix[k, 3] *= decay


@inlined
def _observe(covariance: Array, noise: float, shared: Array, seen: bool) -> float:
    """The variance of a cell's prediction. `shared` gets its covariance with the state, which a seen cell narrows."""
    for k in range(4):
        shared[k] = covariance[k, 0] + covariance[k, 1] + covariance[k, 3]
    variance = max(shared[0] + shared[1] + shared[3], 0.0) + noise
    if seen:
        for k in range(4):
            for m in range(4):
                covariance[k, m] -= shared[k] * shared[m] / variance
    return variance


@inlined
def _loss(values: Array, steps: Array, params: Array) -> float:
    covariance, move, shared = np.zeros((4, 4)), np.full(6, -1.0), np.empty(4)
    level = trend = slope = drift = total = 0.0
    for i in range(len(values)):
        _advance(covariance, steps[i], params, move)
        if steps[i] < 0:
            level = trend = slope = drift = 0.0
        else:
            trend, slope, drift = move[0] * trend + move[1] * slope, move[2] * trend + move[3] * slope, move[4] * drift
        variance, miss = _observe(covariance, params[5], shared, True), values[i] - level - trend - drift
        gain = miss / variance
        level, trend = level + gain * shared[0], trend + gain * shared[1]
        slope, drift = slope + gain * shared[2], drift + gain * shared[3]
        total += np.log(variance * (1 + miss * gain / _TAILS) ** (_TAILS + 1))
    return total


@kernel
def _search(values: Array, steps: Array, starts: Array, lows: Array, highs: Array) -> Array:
    best, trial, least = starts[0].copy(), starts[0].copy(), np.inf
    strides = np.full(6, 1.5)
    for turn in range(len(starts) + 6 * 14):
        k = (turn - len(starts)) % 6
        for m in range(6):
            trial[m] = starts[turn, m] if turn < len(starts) else best[m]
        if turn >= len(starts):
            trial[k] = min(max(best[k] + strides[k], lows[k]), highs[k])
        loss = _loss(values, steps, np.exp(trial))
        if turn >= len(starts):
            strides[k] *= 1.3 if loss < least else -0.65
        if loss < least:
            best, trial, least = trial, best, loss
    return best


@kernel
def _smooth(z: Array, gaps: Array, steps: Array, params: Array, estimates: Array, spreads: Array) -> None:
    """De Jong's smoother. All columns share the gaps, and so the covariances."""
    count, width = z.shape
    covariance, move, state = np.zeros((4, 4)), np.full(6, -1.0), np.zeros((4, width))
    shared, variances, gains = np.empty((count, 4)), np.empty(count), np.empty((count, width), np.float32)
    done, rough = 0, 1.0
    for i in range(count):
        _advance(covariance, steps[i], params, move)
        if steps[i] < 0:
            state[:], rough = 0, 1.0
        else:
            _carry(state, move[0], move[1], move[2], move[3], move[4])
        variance = variances[i] = _observe(covariance, params[5], shared[i], not gaps[i])
        if gaps[i]:
            for q in range(width):
                estimates[done, q] = state[0, q] + state[1, q] + state[3, q]
            spreads[1, done] = rough / 2
            done += 1
            continue
        for q in range(width):
            gains[i, q] = (z[i, q] - state[0, q] - state[1, q] - state[3, q]) / variance
        for k in range(4):
            for q in range(width):
                state[k, q] += shared[i, k] * gains[i, q]
        rough = _MEMORY * rough + (1 - _MEMORY) * min(gains[i, 0] ** 2 * variance, 25.0)

    # Backwards, `state` is what later rows add to it, and `known` their information.
    known, pulls, spare = np.zeros((4, 4)), np.empty(4), np.zeros((4, 4))
    for i in range(count - 1, -1, -1):
        if i == count - 1 or steps[i + 1] < 0:
            state[:], known[:], rough = 0, 0, 1.0
        else:
            if steps[i + 1] != move[5]:
                _advance(spare, steps[i + 1], params, move)
            _carry(state, move[0], move[2], move[1], move[3], move[4])
            _turn(known, move[0], move[2], move[1], move[3], move[4])
        own, variance, explained = shared[i], variances[i], 0.0
        for k in range(4):
            pulls[k] = known[k, 0] * own[0] + known[k, 1] * own[1] + known[k, 2] * own[2] + known[k, 3] * own[3]
            explained += own[k] * pulls[k]
        if gaps[i]:
            done -= 1
            for q in range(width):
                estimates[done, q] += (
                    own[0] * state[0, q] + own[1] * state[1, q] + own[2] * state[2, q] + own[3] * state[3, q]
                )
            spreads[0, done] = max(variance - explained, params[5])
            spreads[1, done] += rough / 2
            continue
        for q in range(width):
            later = own[0] * state[0, q] + own[1] * state[1, q] + own[2] * state[2, q] + own[3] * state[3, q]
            added = gains[i, q] - later / variance
            state[0, q] += added
            state[1, q] += added
            state[3, q] += added
        for k in range(4):
            for m in range(4):
                known[k, m] += (
                    (k != 2 and m != 2) * (1 + explained / variance) - (m != 2) * pulls[k] - (k != 2) * pulls[m]
                ) / variance
        rough = _MEMORY * rough + (1 - _MEMORY) * min(gains[i, 0] ** 2 * variance, 25.0)


@inlined
def _carry(state: Array, a: float, b: float, c: float, d: float, decay: float) -> None:
    for q in range(state.shape[1]):
        state[1, q], state[2, q] = a * state[1, q] + b * state[2, q], c * state[1, q] + d * state[2, q]
        state[3, q] *= decay

"""Redraw the gaps of a table from their exact conditionals under a chain of regressions."""

from typing import Any, NamedTuple

import numpy as np

from unmiss.arrays import Array
from unmiss.kernels import bare_kernel, inlined, kernel

ASINH, LOGIT = 1.0, 2.0
MAX_LOG_DEVIATION = 1.8  # of a row, relative to that of its regression
_PROPOSAL_COUNT = 8
VARIABLE = np.dtype(
    [(name, np.int64) for name in ("start", "numbers", "bins", "node", "nodes", "first_bin", "next_row")]
    + [(name, np.int64) for name in ("residual_node", "has_errors")]
    + [(name, float, 3) for name in ("logarithm", "transform")]
    + [(name, float) for name in ("centre", "spread", "deviation", "decay", "zero", "unit", "size", "min_amount")]
)
"""Where its dimensions, nodes and bins start, and the variable that repeats it in the next row, or 0. Its logarithm has
a `centre` and a `spread`.

Its nodes before `residual_node` are logits, and one after it is the logarithm of a factor of the `deviation`. The
correlation of residuals fades with time at the rate `decay`. If it `has_errors`, `Position.spreads` holds the
standardized error of each cell that is drawn from its parents alone.

A count is `zero` plus so many `unit`s, and is negative binomial with this `size`. A two-part variable has bins and a
residual: it is `zero` in its first bin, and at least `min_amount` in the other."""
GIVEN_ALL, GIVEN_PARENTS, PROPOSED = range(3)
MOVE = np.dtype(
    [(name, np.int32) for name in ("start", "stop", "column", "mode", "block")] + [("low", float), ("high", float)]
)
"""One value for rows `start` to `stop`. Proposed values come in blocks, whose size is on their first move."""


class Wiring(NamedTuple):
    """Who depends on whom, as ranges into lists.

    A variable has `children` (child, start and stop in `uses`), and a use is (its own dimension, the two that multiply
    it, the term). A bin has `steps` (node, side) and `donors`. A regression is `active` in the rows that say something
    about it, and `neighbours` are the rows before and after those, whose distance `line` gives.
    """

    child_starts: Array
    children: Array
    uses: Array
    step_starts: Array
    steps: Array
    donor_starts: Array
    donors: Array
    active: Array
    neighbours: Array
    line: Array
    most_entries: int
    most_slopes: int


class Position(NamedTuple):
    """Where a chain stands. `linear` holds each node's predictor, less the response if that is normal.

    `bin_weights` are added to the log chances of bins, and `odds` records those of two-level gaps. `spreads`
    multiply the deviations of residuals, to give them heavy tails.
    """

    variables: Array
    coefficients: Array
    bin_weights: Array
    x: Array
    bins: Array
    basis: Array
    linear: Array
    odds: Array
    spreads: Array


@bare_kernel
def expand(variables: Array, x: Array, bins: Array, basis: Array) -> None:
    for i in range(len(x)):
        for j in range(len(variables)):
            _features(variables[j], x[i, j], bins[i, j], basis[i], variables[j].start)


@bare_kernel
def products(basis: Array, terms: Array, rows: Array, design: Array) -> None:
    for at in range(len(rows)):
        i = np.uint64(rows[at])
        for t in range(len(terms)):
            design[at, t] = basis[i, terms[t, 0]] * basis[i, terms[t, 1]] * basis[i, terms[t, 2]]


@kernel
def rescaled(x: Array, transforms: Array) -> tuple[Array, Array]:
    """(transforms, values), and the sum of each transform's log slopes."""
    values, slopes = np.empty((len(transforms), len(x))), np.zeros(len(transforms))
    for k in range(len(transforms)):
        kind, a, b = transforms[k, 0], transforms[k, 1], transforms[k, 2]
        for i in range(len(x)):
            values[k, i] = _forward(x[i], transforms[k])
            if kind == ASINH:
                slopes[k] -= 0.5 * np.log((x[i] - a) ** 2 + b * b)
            elif kind == LOGIT:
                slopes[k] -= np.log((x[i] - a) * (b - x[i]) / (b - a)) if a < x[i] < b else 1e3
    return values, slopes


@kernel
def invert_transform(responses: Array, transform: Array) -> Array:
    values = np.empty(len(responses))
    for i in range(len(responses)):
        values[i] = _backward(responses[i], transform)
    return values


def sweep(wiring: Wiring, at: Position, moves: Array, rng: np.random.Generator) -> None:
    saved = at.x[0].copy(), at.bins[0].copy(), at.basis[0].copy(), at.linear[0].copy()
    (offsets, logits), slopes = np.empty((2, wiring.most_entries)), np.empty(wiring.most_slopes)
    run_moves(
        wiring, at, moves, rng, offsets, logits, slopes, np.empty((4, 64)), saved, np.zeros(len(at.variables), bool)
    )


@bare_kernel
def run_moves(
    wiring: Wiring,
    at: Position,
    moves: Array,
    rng: np.random.Generator,
    offsets: Array,
    logits: Array,
    slopes: Array,
    scratch: Array,
    saved: tuple[Array, Array, Array, Array],
    proposed: Array,
) -> None:
    # A child's standard residual, or its logit, is `offsets + slopes @ the variable's own dimensions`.
    # A logit counts as often as `logits` says. That is 0 for a residual, and -1 for the log deviation that follows one.
    remaining, threshold = 0, 0.0
    for index in range(len(moves)):
        move = moves[index]
        i, j = int(move.start), int(move.column)
        own = at.variables[j]
        if move.block:
            # Closely tied gaps cannot move one at a time. They are drawn from their parents, and their children judge.
            remaining = move.block
            for other in range(len(proposed)):
                proposed[other] = False
            for other in range(index, index + move.block):
                proposed[moves[other].column] = True
            threshold = _row_density(wiring, at, i, proposed) + np.log(rng.random())
            _copy(at.x[i], saved[0], at.bins[i], saved[1], at.basis[i], saved[2], at.linear[i], saved[3])
        sites, count = 1 + (own.next_row > 0 and i + 1 < len(at.x) and wiring.line[i + 1] - wiring.line[i] < 1e5), 0
        for site in range(sites * (move.mode == GIVEN_ALL)):
            column = own.next_row if site else j
            count = _gather(wiring, at, column, i + site, move.stop + site, offsets, slopes, logits, count, scratch)

        value, chosen = at.x[i, j], int(at.bins[i, j])
        if own.unit or (own.bins and own.residual_node < own.nodes):
            value, chosen = _draw_by_proposals(wiring, at, move, offsets, slopes, logits, count, scratch, rng)
        elif own.bins:
            value, chosen = _draw_bin(wiring, at, move, offsets, slopes, logits, count, scratch, rng)
        else:
            centre, deviation = _residual(wiring, at, i, j, _get_spread(at, move))
            before = _forward(value, own.transform)
            centre += before + at.linear[i, own.node]
            after = centre + deviation * _draw_error(at, move, rng)
            value = _backward(after, own.transform)
            outside = not move.low <= value <= move.high
            if move.mode == PROPOSED:
                threshold = np.inf if outside else threshold
            elif count or outside:
                after = before
                for _ in range(1 if count else 8):
                    after = _slice(after, centre, deviation, own, move, offsets, slopes, logits, count, scratch, rng)
                value = min(max(_backward(after, own.transform), move.low), move.high)
            at.linear[i, own.node] -= after - before
        for site in range(sites * (value != at.x[i, j])):
            _assign(wiring, at, own.next_row if site else j, i + site, move.stop + site, value, chosen, scratch)

        remaining -= move.mode == PROPOSED
        if move.mode == PROPOSED and not remaining and not _row_density(wiring, at, i, proposed) >= threshold:
            _copy(saved[0], at.x[i], saved[1], at.bins[i], saved[2], at.basis[i], saved[3], at.linear[i])


@inlined
def _gather(
    wiring: Wiring,
    at: Position,
    j: int,
    start: int,
    stop: int,
    offsets: Array,
    slopes: Array,
    logits: Array,
    count: int,
    scratch: Array,
) -> int:
    """List how the children in these rows depend on variable `j`."""
    first, width = at.variables[j].start, at.variables[j].numbers + at.variables[j].bins
    for link in range(wiring.child_starts[j], wiring.child_starts[j + 1]):
        f = wiring.children[link, 0]
        child, last = at.variables[f], -1
        serial = child.decay > 0
        for d in range(width * serial):
            scratch[0, d] = 0.0  # The slopes of the row before.
        for row in range(start, stop + serial):
            i = row
            if row == stop:  # The row after them has residuals that follow theirs.
                i = wiring.neighbours[last, f, 1] if last >= 0 else -1
                if i < 0:
                    break
            elif not wiring.active[i, f]:
                continue
            last, own_bin = i, child.first_bin + at.bins[i, f]
            for step in range(wiring.step_starts[own_bin], wiring.step_starts[own_bin + 1]):
                node, side, place = wiring.steps[step, 0], wiring.steps[step, 1], count * width
                role, offset = node - child.residual_node, float(at.linear[i, child.node + node])
                scale = 1.0 * side if role else 1 / (child.deviation * at.spreads[i, f])
                for d in range(width):
                    slopes[place + d] = 0.0
                for use in range(wiring.children[link, 1], wiring.children[link, 2] * (row < stop)):
                    partners = at.basis[i, wiring.uses[use, 1]] * at.basis[i, wiring.uses[use, 2]]
                    slopes[place + wiring.uses[use, 0]] += at.coefficients[wiring.uses[use, 3], node] * partners
                if serial:
                    before = wiring.neighbours[i, f, 0]
                    carried = _carried(wiring, child, before, i)
                    scale, offset = scale / np.sqrt(1 - carried**2), offset - carried * at.linear[before, child.node]
                    for d in range(width):
                        scratch[0, d], slopes[place + d] = (
                            slopes[place + d],
                            slopes[place + d] - carried * scratch[0, d],
                        )
                for d in range(width):
                    offset -= slopes[place + d] * at.basis[start, first + d]
                    slopes[place + d] *= scale
                offsets[count], logits[count] = scale * offset, _times(child, at.x[i, f], side) if role < 0 else -role
                count += role >= 0 or logits[count] > 0
    return count


@inlined
def _assign(
    wiring: Wiring, at: Position, j: int, start: int, stop: int, value: float, chosen: int, scratch: Array
) -> None:
    """Give variable `j` a value in these rows, and bring its children's predictors up to date."""
    own = at.variables[j]
    _features(own, value, chosen, scratch[0], 0)
    for i in range(start, stop):
        at.x[i, j], at.bins[i, j] = value, chosen
        for d in range(own.numbers + own.bins):
            scratch[1, d], at.basis[i, own.start + d] = scratch[0, d] - at.basis[i, own.start + d], scratch[0, d]
        for link in range(wiring.child_starts[j], wiring.child_starts[j + 1]):
            child = at.variables[wiring.children[link, 0]]
            for use in range(wiring.children[link, 1], wiring.children[link, 2]):
                change, term = scratch[1, wiring.uses[use, 0]], wiring.uses[use, 3]
                if change:
                    size = np.float32(change * at.basis[i, wiring.uses[use, 1]] * at.basis[i, wiring.uses[use, 2]])
                    for node in range(child.nodes):
                        at.linear[i, np.uint32(child.node + node)] += size * at.coefficients[term, node]


@inlined
def _draw_bin(
    wiring: Wiring,
    at: Position,
    move: Any,
    offsets: Array,
    slopes: Array,
    logits: Array,
    count: int,
    scratch: Array,
    rng: np.random.Generator,
) -> tuple[float, int]:
    """One observed value stands for each bin. The largest Gumbel-perturbed weight is a draw among them."""
    i, j = move.start, move.column
    own = at.variables[j]
    for node in range(own.nodes):
        scratch[2, node] = _log_sigmoid(at.linear[i, own.node + node])
    best, value, chosen, odds = -np.inf, at.x[i, j], int(at.bins[i, j]), 0.0
    for b in range(own.bins):
        own_bin, candidate = own.first_bin + b, at.x[i, j]
        weight = at.bin_weights[own_bin]
        for step in range(wiring.step_starts[own_bin], wiring.step_starts[own_bin + 1]):
            node = wiring.steps[step, 0]
            weight += scratch[2, node] - (wiring.steps[step, 1] < 0) * at.linear[i, own.node + node]
        luck = -np.log(rng.standard_exponential())
        if weight + luck <= best and own.bins > 2:  # The children can only lower it.
            continue
        if b != at.bins[i, j] or move.mode != GIVEN_ALL:
            start, stop = wiring.donor_starts[own_bin], wiring.donor_starts[own_bin + 1]
            candidate = wiring.donors[start + int(rng.random() * (stop - start))]
        if move.low <= candidate <= move.high:
            weight += _children(own, candidate, b, offsets, slopes, logits, count, scratch)
        else:
            weight -= 1e6
        odds = weight - odds
        if weight + luck > best:
            best, value, chosen = weight + luck, candidate, b
    for row in range(i, move.stop * (own.bins == 2 and move.mode != PROPOSED)):
        at.odds[row, j] = odds
    return value, chosen


@inlined
def _draw_by_proposals(
    wiring: Wiring,
    at: Position,
    move: Any,
    offsets: Array,
    slopes: Array,
    logits: Array,
    count: int,
    scratch: Array,
    rng: np.random.Generator,
) -> tuple[float, int]:
    """Propose a count or a two-part amount from its own regression, and accept it by the children's likelihood."""
    i, own = move.start, at.variables[move.column]
    value, chosen, best = at.x[i, move.column], int(at.bins[i, move.column]), -np.inf
    odds, centre, deviation, previous_response = np.exp(min(at.linear[i, own.node], 20.0)), 0.0, 0.0, 0.0
    if own.bins:
        centre, deviation = _residual(wiring, at, i, move.column, _get_spread(at, move))
        previous_response = _forward(value, own.transform)
        centre += previous_response + at.linear[i, own.node + 1]
    for attempt in range(0 if count else 1, 1 + _PROPOSAL_COUNT):
        trial, trial_bin = value, chosen
        if attempt and own.unit:
            trial = own.zero + own.unit * _negative_binomial(own.size, odds, rng)
        elif attempt:
            error = _draw_error(at, move, rng) if attempt == 1 else rng.standard_normal()
            trial_bin = int(rng.random() * (1 + odds) < odds)
            trial = max(_backward(centre + deviation * error, own.transform), own.min_amount) if trial_bin else own.zero
        if move.low <= trial <= move.high:
            density = _children(own, trial, trial_bin, offsets, slopes, logits, count, scratch)
            if density > best - rng.standard_exponential():
                value, chosen, best = trial, trial_bin, density
            if not count:
                break
    if own.bins:
        at.linear[i, own.node + 1] -= _forward(value, own.transform) - previous_response
    return value, chosen


@inlined
def _draw_error(at: Position, move: Any, rng: np.random.Generator) -> float:
    if move.mode == GIVEN_PARENTS and at.variables[move.column].has_errors:
        return at.spreads[move.start, move.column]
    return rng.standard_normal()


@kernel
def _negative_binomial(size: float, odds: float, rng: np.random.Generator) -> int:
    """Apart from the sweep, because Numba's Poisson draw allocates."""
    return rng.poisson(rng.standard_gamma(size) * odds)


@inlined
def _times(own: Any, value: float, side: int) -> float:
    """How often a node is answered on this side. A count is so many yeses, beside a fixed number of noes."""
    if not own.unit:
        return 1.0
    return np.rint((value - own.zero) / own.unit) if side > 0 else own.size


@inlined
def _slice(
    now: float,
    centre: float,
    deviation: float,
    own: Any,
    move: Any,
    offsets: Array,
    slopes: Array,
    logits: Array,
    count: int,
    scratch: Array,
    rng: np.random.Generator,
) -> float:
    """Slice sampling (Neal, 2003), from all that the own regression allows: it needs no step size, and finds modes."""
    low, high = _forward(move.low, own.transform), _forward(move.high, own.transform)
    floor, now = 0.0, min(max(now, low), high)
    trial = now
    for attempt in range(60):
        density = _children(own, _backward(trial, own.transform), 0, offsets, slopes, logits, count, scratch)
        density -= 0.5 * ((trial - centre) / deviation) ** 2
        if attempt == 0:
            floor = density - rng.standard_exponential()
            reach = deviation * np.sqrt(-2 * floor)
            low, high = max(low, centre - reach), min(high, centre + reach)
        elif density >= floor:
            return trial
        elif trial < now:
            low = trial
        else:
            high = trial
        trial = low + rng.random() * (high - low)
    return now


@inlined
def _children(
    own: Any, value: float, chosen: int, offsets: Array, slopes: Array, logits: Array, count: int, scratch: Array
) -> float:
    """The log likelihood, at most 0, of what a variable predicts, were it to hold this value."""
    if not count:
        return 0.0
    _numbers(own, value, scratch[3], 0)
    total, product, square, width = 0.0, 1.0, 0.0, own.numbers + own.bins
    for c in range(count):
        linear = offsets[c] + (slopes[c * width + own.numbers + chosen] if own.bins else 0.0)
        for d in range(own.numbers):
            linear += slopes[c * width + d] * scratch[3, d]
        if not logits[c]:
            square = linear * linear
            total -= 0.5 * square
            continue
        if logits[c] < 0:
            log_deviation = clip_log_deviation(linear)
            total += 0.5 * square * (1 - np.exp(-2 * log_deviation)) - log_deviation - MAX_LOG_DEVIATION
            continue
        if logits[c] != 1:
            total += logits[c] * _log_sigmoid(linear)
            continue
        total, product = total + min(linear, 0.0), product * (1 + np.exp(-abs(linear)))
        if product > 1e300:
            total, product = total - np.log(product), 1.0
    return total - np.log(product)


@inlined
def _row_density(wiring: Wiring, at: Position, i: int, skipped: Array) -> float:
    total = 0.0
    for f in range(len(at.variables)):
        own = at.variables[f]
        if skipped[f] or not wiring.active[i, f]:
            continue
        own_bin = own.first_bin + at.bins[i, f]
        for step in range(wiring.step_starts[own_bin], wiring.step_starts[own_bin + 1]):
            node, side = wiring.steps[step, 0], wiring.steps[step, 1]
            linear = at.linear[i, own.node + node]
            if node < own.residual_node:
                total += _times(own, at.x[i, f], side) * _log_sigmoid(side * linear)
            elif node == own.residual_node:
                centre, deviation = _residual(wiring, at, i, f, at.spreads[i, f])
                total -= 0.5 * ((linear + centre) / deviation) ** 2
            else:
                total -= clip_log_deviation(linear)
    return total


@inlined
def _get_spread(at: Position, move: Any) -> float:
    return 1.0 if move.mode == GIVEN_PARENTS else at.spreads[move.start, move.column]


@inlined
def _residual(wiring: Wiring, at: Position, i: int, j: int, spread: float) -> tuple[float, float]:
    """The mean and deviation of a residual, given those of the rows before and after."""
    own, pull, precision = at.variables[j], 0.0, 1.0
    for side in range(2 * (own.decay > 0)):
        other = wiring.neighbours[i, j, side]
        carried = _carried(wiring, own, other, i)
        pull -= carried / (1 - carried**2) * at.linear[other, own.node]
        precision += carried**2 / (1 - carried**2)
    deviation = own.deviation * spread / np.sqrt(precision)
    if own.residual_node + 1 < own.nodes:
        deviation *= np.exp(clip_log_deviation(at.linear[i, own.node + own.residual_node + 1]))
    return pull / precision, deviation


@inlined
def clip_log_deviation(log_deviation: float) -> float:
    return min(max(log_deviation, -MAX_LOG_DEVIATION), MAX_LOG_DEVIATION)


@inlined
def _carried(wiring: Wiring, own: Any, other: int, i: int) -> float:
    return np.exp(-own.decay * abs(wiring.line[i] - wiring.line[other])) if other >= 0 else 0.0


@inlined
def _features(own: Any, value: float, chosen: int, out: Array, start: int) -> None:
    _numbers(own, value, out, start)
    for b in range(own.bins):
        out[start + own.numbers + b] = b == chosen


@inlined
def _numbers(own: Any, value: float, out: Array, start: int) -> None:
    if own.numbers:
        out[start] = value
    if own.numbers > 1:
        logarithm = (_forward(value, own.logarithm) - own.centre) / own.spread
        out[start + 1], out[start + 2], out[start + 3] = value * value, logarithm, logarithm * logarithm


@inlined
def _forward(value: float, transform: Any) -> float:
    kind, a, b = transform[0], transform[1], transform[2]
    if kind == ASINH:
        size = abs(value - a) / b
        return np.copysign(np.log(size + np.sqrt(size * size + 1)), value - a)
    return np.log(max(value - a, 1e-12) / max(b - value, 1e-12)) if kind == LOGIT else value


@inlined
def _backward(level: float, transform: Any) -> float:
    kind, a, b = transform[0], transform[1], transform[2]
    if not kind:
        return level
    power = np.exp(min(max(level, -60.0), 60.0))
    return a + b * 0.5 * (power - 1 / power) if kind == ASINH else a + (b - a) * power / (1 + power)


@inlined
def _log_sigmoid(logit: float) -> float:
    return min(logit, 0.0) - np.log(1 + np.exp(-abs(logit)))


@inlined
def _copy(a: Array, to_a: Array, b: Array, to_b: Array, c: Array, to_c: Array, d: Array, to_d: Array) -> None:
    for k in range(len(a)):
        to_a[k], to_b[k] = a[k], b[k]
    for k in range(len(c)):
        to_c[k] = c[k]
    for k in range(len(d)):
        to_d[k] = d[k]

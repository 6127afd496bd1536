"""Hide observed cells in outages like a table's own, in copies of it, to learn from and to test on."""

import numpy as np

from unmiss.arrays import Array
from unmiss.models.problem import HeldOut
from unmiss.panel import Panel

_RATE = 0.16
_MOST_REPEATS = 6
_USUAL_LENGTHS = np.array([1, 1, 1, 1, 1, 1, 2, 2, 4, 12])
_TIED = 0.3
_MAX_SHIFT_COUNT = 20
_MAX_INTERVAL_COUNT = 16
_DEPTHS = np.array([0, 1, 2, 4, 8, 16, 40, 100])


def hide_outages(gaps: Array, panel: Panel, targets: list[int], copies: int, rng: np.random.Generator) -> Array:
    """A (copies * rows, columns) mask. Each target loses runs of its own lengths, and so do its companions."""
    count = len(gaps)
    hidden, rates = np.zeros((gaps.shape[1], copies * count), bool), gaps.mean(axis=0)
    for j in targets:
        own = gaps[:, j]
        starts, lengths = panel.outages(own)
        ties = (gaps[own].mean(axis=0) - rates) / (1.001 - rates) if own.any() else 0 * rates
        companions = np.flatnonzero((ties > _TIED) & (np.arange(len(ties)) != j))
        # Gaps that fall one by one make short runs by chance. A lone cell beside the real ones is then just like them.
        short = lengths <= np.log(0.1 / (len(starts) + 1)) / np.log(np.clip(rates[j], 1e-3, 0.99))
        if short.any() and lengths[short].mean() * (1 - rates[j]) < 1.15:
            lone = np.flatnonzero(own)[short.repeat(lengths)]
            starts, lengths = np.append(starts[~short], lone), np.append(lengths[~short], np.ones(len(lone), np.intp))
        # A few outages of every length, for the gaps of other tables and so that intervals learn to widen.
        times = 1 + 300 // max(lengths.sum(), 1)
        starts, lengths = np.tile(starts, times), np.tile(lengths, times)
        usual = np.tile(_USUAL_LENGTHS, 1 + lengths.sum() // 300)
        starts, lengths = np.append(starts, np.resize(np.append(starts, 0), len(usual))), np.append(lengths, usual)
        # One vast outage would take up the whole test, and leave nothing around it.
        lengths = np.minimum(lengths, max(count // 25, min(6, count // 4), 1))
        events = rng.integers(
            len(starts), size=1 + int(_RATE * hidden.shape[1] / lengths.mean() / (1 + ties[companions].sum()))
        )
        sizes = lengths[events]
        offsets = np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        rows = (np.repeat(rng.integers(hidden.shape[1], size=len(events)), sizes) + offsets) % hidden.shape[1]
        hidden[j, rows] = True
        at, column = np.nonzero(
            gaps[np.ix_(np.minimum(np.repeat(starts[events], sizes) + offsets, count - 1), companions)]
        )
        hidden[companions[column], rows[at]] = True
    return hidden.T & ~np.tile(gaps, (copies, 1))


def hide_joint_outages(missing_mask: Array, panel: Panel, rng: np.random.Generator) -> Array:
    """Return a mask of (times, series) cells to hide.

    Half of the time intervals take those of `hide_outages`. The others take copies of `missing_mask` that are shifted
    in time, and so keep which series fail together.
    """
    time_count, series_count = missing_mask.shape
    hidden_mask = hide_outages(missing_mask, panel, list(range(series_count)), 1, rng)
    if missing_mask.any():
        shift_count = _RATE / missing_mask.mean()
        shifted_mask = np.zeros_like(missing_mask)
        for shift in rng.integers(time_count, size=int(np.clip(round(shift_count), 1, _MAX_SHIFT_COUNT))):
            shifted_mask |= np.roll(missing_mask, shift, axis=0)
        # An interval must be able to hold the longest joint outage.
        max_length = panel.outages(missing_mask.all(axis=1))[1].max(initial=1)
        interval_count = int(np.clip(time_count / (2 * max_length), 1, _MAX_INTERVAL_COUNT))
        ranks = (rng.permutation(interval_count) + rng.random()) / interval_count
        is_shifted = (ranks < min(shift_count, 0.5))[np.arange(time_count) * interval_count // time_count]
        hidden_mask[is_shifted] = shifted_mask[is_shifted]
    return hidden_mask


def summarize_held_out(
    tested: HeldOut, picks: Array, row_predictions: Array, real_mask: Array, panel: Panel
) -> HeldOut:
    """Return the `picks` of `tested`, of which some take `row_predictions` in place of their own.

    They stand for the cells of `real_mask` whose groups have no value, and are therefore filled from their rows alone.
    """
    assert tested.interpolated is not None
    unobserved_fraction = float(np.sum(panel.means(real_mask) == 1) / (real_mask.sum() + 1e-9))
    is_unobserved = np.diff(np.floor(unobserved_fraction * np.arange(len(picks) + 1))) > 0
    predictions = np.where(is_unobserved, row_predictions[picks], tested.predicted[picks])
    line = np.where(is_unobserved, 0, np.nan_to_num(tested.interpolated[picks]))
    return HeldOut(tested.row_indices[picks], tested.truth[picks], predictions, line, gain=tested.gain)


def circumstances(gaps: Array, target: int, panel: Panel) -> Array:
    """(3, gaps of a column) of classes: how far the nearest values are, and how much the row and theirs lack."""
    rows, sides = np.flatnonzero(gaps[:, target]), np.array(panel.around(gaps[:, target]))
    distances = np.sort(np.where(sides < 0, np.inf, np.abs(sides - rows)), axis=0)
    near, far = np.searchsorted(_DEPTHS, distances[0]), np.searchsorted(_DEPTHS, distances[1])
    beyond = np.where(np.isinf(distances[1]), 2, far > near)
    lacking = gaps.mean(axis=1) * min(gaps.shape[1], 12)
    return np.rint([3 * near + beyond, lacking[rows], (lacking[sides] * (sides >= 0)).sum(axis=0)]).astype(np.intp)


def like_real(tested: Array, real: Array) -> Array:
    """Positions among tested cells, repeated so that their `circumstances` are as common as the real gaps'."""
    weights, size = np.ones(tested.shape[1]), 3 * len(_DEPTHS) + 3
    for own, wanted in [*zip(tested, real, strict=True)] * 2 if real.size else ():
        found = np.bincount(own, weights, size) / weights.sum()
        weights *= (np.bincount(wanted, minlength=size) / len(wanted) / np.maximum(found, 1e-9) + 0.02)[own]
        weights = np.minimum(weights / weights.mean(), _MOST_REPEATS)
    return np.searchsorted(weights.cumsum(), (np.arange(len(weights)) + 0.5) * weights.mean())

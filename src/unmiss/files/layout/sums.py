"""Which rows of a matrix are the sums of other rows.

A match is weighed in bits: how unlikely it is that an ordinary row would come so close. 3 below 1 and 2 is worth
almost nothing, and 1501.37 below fifteen prices a great deal. Subtotals follow one another, so they are weighed
together, as a chain.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

LONG = 2000  # A sum of more rows towers over each of them, so other rows need no weighing.
_ENOUGH = 14.0  # bits for a chain, once its links are paid for
_LINK = 4.0  # what a link pays for the freedom to be anywhere
_BARS = (1.5, _LINK, 8.0, _ENOUGH + _LINK)  # A chance link breaks a chain, so it is tried with ever higher bars.
_WORD = 12.0
_SHUFFLES = 4
_PATIENCE = 6  # links, after which a chain that has gained nothing is chance
_LEVELS = 4  # of subtotals within subtotals, and the grand total
_WINDOW_CELLS = 1 << 18

# The first columns of the matrix tell of a row's look. The rest are its numbers, with NaN for gaps.
ODDNESS, NAMED, EMPTY, NUMBERS = range(4)


class _Spans(NamedTuple):
    """Runs of rows in summary. The first axis of each array is the statistic, and the last is the column."""

    sums: np.ndarray  # of the values, the observed cells, those that are not zero, and the gaps
    peaks: np.ndarray  # the largest value, and the smallest negated
    grains: np.ndarray  # the values' greatest common divisor, in units

    def at(self, index: int | np.ndarray | slice) -> _Spans:
        return _Spans(*(part[..., index, :] for part in self))

    def plus(self, other: _Spans) -> _Spans:
        return _Spans(*(join(own, more) for join, own, more in zip(_JOINS, self, other, strict=True)))


_JOINS = (np.add, np.maximum, np.gcd)


@dataclass(frozen=True)
class _Link:
    row: int
    bits: float  # from its arithmetic and its oddness
    named: bool


def _last_place(values: np.ndarray) -> np.ndarray:
    """The unit of each value's last decimal, or 0 if it has many."""
    places = np.zeros(values.shape)
    for decimals in range(6, -1, -1):
        places[np.abs(values.round(decimals) - values) <= 1e-13 * np.abs(values)] = 10.0**-decimals
    return places


class Sums:
    def __init__(self, matrix: np.ndarray) -> None:
        self.matrix = matrix
        head = np.nan_to_num(matrix[:LONG, NUMBERS:])
        self.units = np.maximum(_last_place(head).min(axis=0), 1e-12 * np.abs(head).max(axis=0))

    def totals(self) -> list[int]:
        """The rows that sum those above or below them."""
        score, rows = self._best_reading()
        if score < _ENOUGH:
            return []
        # Small signed numbers add up often. If the other rows do so in any order, these prove nothing.
        others, rng = (
            np.delete(self.matrix[:LONG], [row for row in rows if row < LONG], axis=0),
            np.random.default_rng(0),
        )
        for _ in range(_SHUFFLES if len(others) >= 30 and not self.matrix[rows, NAMED].any() else 0):
            chance, found = Sums(rng.permutation(others))._best_reading()
            if chance >= _ENOUGH / 3 and 3 * chance / len(found) >= score / len(rows):
                return []
        return sorted(rows)

    def _best_reading(self) -> tuple[float, list[int]]:
        steps = [1, -1] if len(self.matrix) <= LONG or self.opens_with_total() else [1]
        readings: list[tuple[float, list[int]]] = [(0.0, [])]
        for step in steps:
            readings.append(self._reading(step, []))
            # A grand total may stand at the other end from where its subtotals stand in their groups.
            first = 0 if step == 1 else len(self.matrix) - 1
            score, rows = self._reading(step, [first]) if len(steps) > 1 else (0.0, [])
            if score >= _ENOUGH:
                more, others = self._reading(-step, rows)
                readings += [(score + more, rows + others)] * (first in others)
        return max(readings)

    def opens_with_total(self) -> bool:
        """Whether one of the first rows may sum some that follow it, perhaps more than are at hand."""
        with np.errstate(all="ignore"):
            for row in range(min(_LEVELS, len(self.matrix) - 3)):
                own, below = self.matrix[row], self.matrix[row + 1 : LONG, NUMBERS:]
                spans = self._running(below, np.arange(len(below) + 1))
                if (np.abs(own[NUMBERS:]) > 4 * np.abs(spans.peaks[:, 0, -1]).max(axis=0)).any():
                    return True
                rows = np.broadcast_to(own, (len(below) + 1, len(own)))
                if self._first(rows, spans, _ENOUGH - _LINK, np.zeros(len(rows), bool)):
                    return True
        return False

    def _reading(self, step: int, taken: list[int]) -> tuple[float, list[int]]:
        """The score and rows of the best chain downwards or upwards, passing over the rows that are `taken`."""
        matrix, places = self.matrix[::step], range(len(self.matrix))[::step]
        passed = np.zeros(len(matrix), bool)
        passed[taken] = True
        passed = passed[::step]
        n_named = int(np.count_nonzero(matrix[:, NAMED][~passed]))
        last = len(matrix) - 1 - passed[::-1].argmin()
        best: tuple[float, list[int]] = (0.0, [])
        weakest = -np.inf
        for bar, singles in (*((bar, False) for bar in _BARS), (_LINK, True)):
            # Passes that can hardly change the result are spared.
            if (len(matrix) > LONG and len(best[1]) < 2) if singles else bar <= weakest:
                continue
            with np.errstate(all="ignore"):
                links = self._chain(matrix, passed, bar, singles)
            weakest = min((link.bits + _WORD * link.named for link in links), default=np.inf)
            if not links:
                continue
            # A name means little if ordinary rows have it too.
            word = _WORD * (sum(link.named for link in links) / max(n_named, 1)) ** 4
            scores = np.cumsum([link.bits + word * link.named - _LINK * (link.row != last) for link in links])
            end = len(scores) - int(scores[::-1].argmax())
            best = max(best, (scores[end - 1], [places[link.row] for link in links[:end]]))
        return best

    def _chain(self, matrix: np.ndarray, passed: np.ndarray, bar: float, singles: bool) -> list[_Link]:
        """Each row that clears the bar, and with `singles` each that repeats a group of one row."""
        links: list[_Link] = []
        nothing = self._running(matrix[:0, NUMBERS:], np.zeros(1, int))
        # For each level, the rows since its last total. They are all the same until there is one.
        open_spans, start, size = nothing, 0, 64
        while start < len(matrix):
            window = np.array(matrix[start : start + size])
            window[passed[start : start + size]] = np.where(np.arange(window.shape[1]) < NUMBERS, 0, np.nan)
            values, tried = window[:, NUMBERS:], np.arange(len(window))
            if open_spans.sums[1, 0].max() > LONG:
                least = np.maximum(1.5 * np.abs(open_spans.peaks[:, 0]).max(axis=0), open_spans.sums[0, 0] / 2)
                tried = np.flatnonzero((np.abs(values) > least).any(axis=1) | (window[:, :EMPTY].max(axis=1) > 1))
            spans = open_spans.plus(self._running(values, np.append(tried, len(window))))
            closing = start + tried >= len(matrix) - _LEVELS
            found = self._first(window[tried], spans.at(slice(-1)), bar, closing, singles)
            if found is None:
                open_spans, start = spans.at(slice(-1, None)), start + size
                size = min(4 * size, _WINDOW_CELLS // window.shape[1])
                continue
            at, level, bits = found
            links.append(_Link(start + int(tried[at]), bits, bool(window[tried[at], NAMED])))
            if len(links) >= _PATIENCE and sum(link.bits + _WORD * link.named - _LINK for link in links) <= 0:
                break
            stays = (np.arange(_LEVELS) > min(level, _LEVELS - 2))[:, None, None]
            parts = zip(spans.at(slice(at, at + 1)), nothing, strict=True)
            open_spans = _Spans(*(np.where(stays, kept, fresh) for kept, fresh in parts))
            start, size = links[-1].row + 1, 8 + min(2 * (links[-1].row - start), LONG)
        return links

    def _running(self, values: np.ndarray, ends: np.ndarray) -> _Spans:
        """The rows before each of these ends, of which the last is the end of all. Axes: statistic, level, end."""
        values = np.vstack([np.full(values.shape[1], np.nan), values])
        seen = ~np.isnan(values)
        plain, gaps = np.where(seen, values, 0), ~seen
        gaps[0] = False
        cells = (
            (plain, seen, plain != 0, gaps),
            (np.where(seen, values, -np.inf), np.where(seen, -values, -np.inf)),
            (np.fmod(np.nan_to_num(plain / self.units), 2.0**62).round().astype(np.int64),),
        )
        starts = np.append(0, ends[:-1] + 1)
        parts = []
        for join, statistics in zip(_JOINS, cells, strict=True):
            stacked = np.stack(statistics)
            pieces = stacked if len(ends) == len(values) else join.reduceat(stacked, starts, axis=1)
            parts.append(join.accumulate(pieces, axis=1)[:, None])
        return _Spans(*parts)

    def _first(
        self, rows: np.ndarray, spans: _Spans, bar: float, closing: np.ndarray, singles: bool = False
    ) -> tuple[int, int, float] | None:
        """The first of these rows to sum its span at some level: its index, that level, and its bits."""
        x, oddness, named = rows[:, NUMBERS:], rows[:, ODDNESS], rows[:, NAMED]
        (total, count, addends, gaps), (high, low), (grain,) = spans
        low, size, own = -low, np.abs(x), _last_place(x)
        largest, spread, mean = np.maximum(high, -low), high - low, total / count
        grain = np.maximum(np.abs(grain), 1) * self.units
        scale, miss = np.maximum(size, spread), x - total
        towers = size > largest

        slack = own / 2 + self.units * np.minimum(count / 2, np.sqrt(count)) + 1e-6 * size
        is_sum = (np.abs(miss) <= slack) & (count > 0)
        sharp = np.log2(scale / (grain + 2 * np.abs(miss)))
        # Regular data has exact sums too: 0.1, 0.2, 0.3, doublings, and codings that cancel.
        doubles = (addends > 5) & (np.abs(size / largest - 2) < 0.01)
        most = np.where(towers, 5 * addends, 6) * (addends > 1) * ~doubles
        is_mean = (np.abs(x - mean) <= np.maximum(own, self.units) * 0.51) & (count > 1)
        central = (
            np.log2(np.minimum(spread / 3, size) / np.maximum(own, grain)).clip(0, 8)
            * (closing | (oddness + named >= 1))[:, None]
        )
        each = np.nan_to_num(np.where(is_sum, np.minimum(sharp - 1, most).clip(0), np.where(is_mean, central, 0)))

        # A total may include values that are now gaps.
        reach = spread + np.abs(mean) / 2
        may_be = (gaps > 0) & (miss >= gaps * np.minimum(low, 0) - slack) & (miss <= gaps * (high + reach).clip(0))
        # One that looks the part may also date from before some cells were filled or corrected.
        may_be |= ((named > 0) | (closing & (oddness >= 8)))[:, None] & towers & (np.abs(miss) < np.abs(total) / 3)
        may_be &= (count > 0) & (miss != 0)
        width = grain + np.maximum(2 * np.abs(miss - gaps * mean), np.sqrt(gaps) * reach / 2)
        loose = np.where(may_be & towers & (addends > 1), np.log2(scale / width).clip(0, 6), 0)
        # Columns grow together, so a row's size and its rough fit count once, and not for each.
        tall = np.where((is_sum | may_be) & towers & (addends > 1), np.log2(size / largest).clip(0, 10), 0)
        shared = (tall + loose * ~is_sum).max(axis=-1)
        close = (miss == 0) | (is_sum & (sharp > 1))
        unexplained = (~(close | is_mean | may_be | np.isnan(x))).sum(axis=-1)
        fits = (each.max(axis=-1) > 0) | (shared > 0)
        anywhere = np.log2(count.max(axis=-1).clip(1)) * (shared == 0) * ~closing
        rest = shared + oddness - 1.5 * unexplained - anywhere

        # A group of one row proves nothing, but must not break the chain. Nor need "Total" among numbers add up.
        copies = (count.max(axis=-1) == 1) & (miss == 0).any(axis=-1) & ~(np.abs(miss) > 0).any(axis=-1) & singles
        stated = (named > 1) & closing & (count.max(axis=-1) > 0)
        hopeful = fits & (each.sum(axis=-1) + rest + _WORD * (named > 0) >= bar)
        for at in np.flatnonzero((hopeful | copies | stated).any(axis=0)):
            bits = [
                _once(each[level, at], size[at], size[at] / largest[level, at]) + rest[level, at] if hope else -np.inf
                for level, hope in enumerate(hopeful[:, at])
            ]
            level = int(np.argmax(np.array(bits) >= max(bits) - _LINK))
            if stated[:, at].any():
                return int(at), level, max(bits[level], _ENOUGH + _LINK)
            if bits[level] + _WORD * (named[at] > 0) >= bar:
                # After gaps any large row may be a sum. It keeps a chain going, but proves nothing.
                exact, larger, given = is_sum[level, at], towers[level, at], np.count_nonzero(~np.isnan(x[at]))
                looks = named[at] or (oddness[at] >= 1 and 2 * larger.sum() >= given)
                is_firm = looks or (exact.any() and 2 * (exact | larger | is_mean[level, at]).sum() >= given)
                return int(at), level, bits[level] if is_firm else min(bits[level], _LINK)
            if copies[:, at].any():
                return int(at), int(copies[:, at].argmax()), min(oddness[at], _LINK)
        return None


def _once(bits: np.ndarray, sizes: np.ndarray, ratios: np.ndarray) -> float:
    """The sum of the columns' bits, without those that only repeat another column, perhaps in other units."""
    order = np.argsort(-bits)
    bits, sizes, ratios = bits[order], sizes[order], ratios[order]
    size_gap, ratio_gap = (np.abs(np.log(own / own[:, None])) for own in (sizes, ratios))
    same = (size_gap == 0) | (ratio_gap < 1e-3) | (np.maximum(size_gap, ratio_gap) < 0.15)
    return float(bits[~np.triu(same, 1).any(axis=0)].sum())

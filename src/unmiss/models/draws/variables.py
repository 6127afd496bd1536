"""How one column is modelled: its bins or its scales, and what it offers as a predictor."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from unmiss.arrays import Array
from unmiss.models.draws.gibbs import ASINH, LOGIT, VARIABLE, expand, products, rescaled
from unmiss.models.draws.problem import DrawProblem, Form
from unmiss.panel import Panel

MOST_BINS = 32
_MOST_ORDERED_BINS = 7
_SPIKE_SHARE, _MIN_SPIKE_COUNT = 0.2, 10
_MIN_POINT_MASS_FRACTION = 0.05  # of the observed cells
_MIN_AMOUNT_VALUE_COUNT = 15  # distinct values
_SHIFTS = 0.03 * 2.0 ** np.arange(9)  # from the end of a column, in its distance to the median
_WIDE_SPAN = 0.35  # in log likelihood a row
_SAMPLE = 1_000

Transform = tuple[float, float, float]
"""(kind, a, b): none, `asinh((x - a) / b)`, which is a logarithm far from `a`, or the logit between `a` and `b`."""
UNTRANSFORMED: Transform = (0.0, 0.0, 0.0)
Role = Literal["column", "mean", "intercept", "outer_intercept", "slope", "previous", "first"]
"""The others are made from a column: its group's mean, a random effect on it, and its value in the row before."""


@dataclass(frozen=True)
class Variable:
    """A continuous column is normal after one of its `transforms`. Any other is cut into bins at `cuts`: logistic
    regressions choose the bin, and the value is one of the sorted `observed` ones from that bin.

    As a predictor it offers the first `numbers` of x, x², its `logarithm` and that one's square, and then an indicator
    for each bin.
    """

    observed: Array
    cuts: Array
    numbers: int
    nominal: bool = False
    transforms: Sequence[Transform] = (UNTRANSFORMED,)
    logarithm: Transform = UNTRANSFORMED
    spans_widely: bool = False
    of_group: bool = False
    is_outer: bool = False  # Its group is that of the outer level.
    role: Role = "column"
    source: int = -1
    counted: tuple[float, float] | None = None  # For a negative binomial, the score of zero and the size of a unit.
    is_two_part: bool = False  # The first bin is the lowest value, and `transforms` are those of the other values.

    @classmethod
    def of_label(cls, observed: Array, ranked: bool, most_bins: int) -> Variable:
        distinct, counts = np.unique(observed, return_counts=True)
        bins = len(distinct) if ranked else max(2, min(most_bins, np.count_nonzero(counts >= 3) + 1))
        return cls(observed, distinct[1:bins], 0, nominal=not ranked)

    @classmethod
    def of_number(cls, observed: Array, zero: float, logged: bool, binnable: bool) -> Variable:
        """`zero` is the score of a real zero. A `logged` column is one whose logarithm the analysis takes."""
        distinct, counts = np.unique(observed, return_counts=True)
        if len(distinct) == 2 and binnable:
            return cls(observed, distinct[1:], 0)
        transforms = _transforms(observed, zero)
        sample = observed[:: 1 + len(observed) // _SAMPLE]
        values, slopes = rescaled(sample, np.array(transforms))
        fits = slopes / len(sample) - np.log(values.std(axis=1) + 1e-300)
        best = 1 if logged and observed[0] > zero else 1 + int(np.argmax(fits[1:-2]))
        cuts = distinct[1:] if len(distinct) <= _MOST_ORDERED_BINS else _around_spike(observed, distinct, counts)
        wide = bool(fits[best] - fits[0] > _WIDE_SPAN)
        return cls(observed, cuts if binnable else cuts[:0], 4, False, transforms, transforms[best], wide)

    def split_at_point_mass(self, zero: float) -> Variable:
        """Return a two-part variable if the lowest value is a point mass below a continuous amount, or else `self`."""
        distinct, counts = np.unique(self.observed, return_counts=True)
        if self.numbers < 2 or self.counted or len(distinct) < _MIN_AMOUNT_VALUE_COUNT:
            return self
        min_count = max(_MIN_SPIKE_COUNT, _MIN_POINT_MASS_FRACTION * len(self.observed), 2 * counts[1:].max())
        amounts = self.observed[counts[0] :]
        if counts[0] < min_count or len(_around_spike(amounts, distinct[1:], counts[1:])):
            return self
        return replace(self, cuts=distinct[1:2], transforms=_transforms(amounts, zero), is_two_part=True)

    def get_amount(self) -> Variable:
        """Return the continuous part of a two-part variable."""
        return replace(self, observed=self.observed[self.observed >= self.cuts[0]], cuts=self.cuts[:0])

    def get_panel(self, problem: DrawProblem) -> Panel | None:
        """Return the panel in whose groups the variable is constant, or None if each row has its own value."""
        if not self.of_group:
            return None
        return problem.outer_panel if self.is_outer else problem.panel

    def get_head_mask(self, problem: DrawProblem) -> Array | bool:
        """Return the mask of the rows that hold a value of their own: the first of each group, or all."""
        panel = self.get_panel(problem)
        return panel.firsts if panel else True

    @property
    def bins(self) -> int:
        return len(self.cuts) + 1 if len(self.cuts) else 0

    @property
    def is_latent(self) -> bool:
        return self.role in ("intercept", "outer_intercept", "slope")

    @cached_property
    def tree(self) -> Array:
        """(bins, nodes): the side, 1 or -1, that each bin takes at each yes-or-no question on its way."""
        paths = np.zeros((self.bins, max(self.bins - 1, 0)), np.float32)
        spans, node = [(0, self.bins)], 0
        while spans:
            start, stop = spans.pop()
            if stop - start > 1:
                # Labels are asked after one at a time, commonest first; ordered bins are halved.
                middle = start + 1 if self.nominal else (start + stop) // 2
                paths[start:middle, node], paths[middle:stop, node] = -1, 1
                spans, node = [*spans, (start, middle), (middle, stop)], node + 1
        return paths

    @cached_property
    def ladder(self) -> Array:
        """The same for a cumulative logit, in which a bin is above the cut below it and not above the next."""
        return np.eye(self.bins, self.bins - 1, -1, np.float32) - np.eye(self.bins, self.bins - 1, 0, np.float32)

    def counts(self, x: Array) -> Array:
        zero, unit = self.counted or (0, 1)
        return np.asarray(np.rint((x - zero) / unit))

    def bin_of(self, x: Array) -> Array:
        return np.searchsorted(self.cuts, x, "right")

    def dimensions(self, form: Form | Literal["main"]) -> Sequence[int]:
        """Those of its own basis that make up a form of it. The main one is what it is first tried as."""
        if not self.numbers:
            return range(1, self.bins)
        main = [2 * self.spans_widely]
        return {"main": main, "plain": [0], "square": [1], "log": [2], "curve": range(self.numbers)}[form]


def _transforms(observed: Array, zero: float) -> list[Transform]:
    """None; the logarithm, if the sign allows; shifted ones; one for two heavy tails; and two for hard ends."""
    low, high, median = float(observed[0]), float(observed[-1]), float(observed[len(observed) // 2])
    side, end = (1, low) if np.mean((observed - observed.mean()) ** 3) > 0 else (-1, high)
    spread = abs(median - end) or abs(float(observed.mean()) - end)
    sizes = np.abs(observed - median)
    margin = (high - low) / min(len(observed), 200)
    return [
        UNTRANSFORMED,
        *[(ASINH, zero, (low - zero) / 20)] * (low > zero),
        *((ASINH, end - side * shift * spread, shift * spread / 4) for shift in _SHIFTS.tolist()),
        (ASINH, median, float(np.median(sizes[sizes > 0]))),
        *((LOGIT, low - room, high + room) for room in (3 * margin, 12 * margin)),
    ]


def _around_spike(observed: Array, distinct: Array, counts: Array) -> Array:
    """Cuts that give a spike, such as the zeros among amounts, a bin of its own. None if there is no spike."""
    if counts.max() < max(_SPIKE_SHARE * len(observed), _MIN_SPIKE_COUNT):
        return distinct[:0]
    spike = counts.argmax()
    rest = observed[observed != distinct[spike]]
    parts = int(np.clip(len(rest) // 30, 1, _MOST_ORDERED_BINS))
    cuts = np.unique([*rest[np.arange(1, parts) * len(rest) // parts], *distinct[spike : spike + 2]])
    return cuts[cuts > distinct[0]]


@dataclass(frozen=True)
class Basis:
    """The dimensions that all variables offer, side by side, and last a constant. A term multiplies three of them."""

    variables: Sequence[Variable]

    @cached_property
    def starts(self) -> list[int]:
        return np.cumsum([0, *(own.numbers + own.bins for own in self.variables)]).tolist()

    @property
    def one(self) -> int:
        return self.starts[-1]

    @cached_property
    def owners(self) -> Array:
        """The variable behind each dimension; -1 for the constant."""
        return np.append(np.repeat(np.arange(len(self.variables)), np.diff(self.starts)), -1)

    @cached_property
    def records(self) -> Array:
        """The variables as the kernels read them."""
        records = np.zeros(len(self.variables), VARIABLE)
        for record, start, own in zip(records, self.starts, self.variables, strict=False):
            record["start"], record["numbers"], record["bins"], record["spread"] = start, own.numbers, own.bins, 1
            record["zero"], record["unit"] = own.counted or (0, 0)
            if own.numbers > 1:
                logs = rescaled(own.observed[:: 1 + len(own.observed) // _SAMPLE], np.array([own.logarithm]))[0]
                record["logarithm"], record["centre"], record["spread"] = own.logarithm, logs.mean(), logs.std() or 1
        return records

    def dimensions(self, j: int, form: Form | Literal["main"] = "main") -> list[int]:
        return [self.starts[j] + own for own in self.variables[j].dimensions(form)]

    def untransform(self, terms: Sequence[tuple[int, ...]]) -> list[tuple[int, ...]]:
        """Return `terms` with each variable that is first tried as its logarithm on its own scale instead."""
        plain_dimensions = {
            self.dimensions(k)[0]: self.starts[k] for k, own in enumerate(self.variables) if own.spans_widely
        }
        return list(dict.fromkeys(tuple(plain_dimensions.get(d, d) for d in term) for term in terms))

    def term(self, *dimensions: int) -> tuple[int, ...]:
        return tuple(sorted([*dimensions, self.one, self.one, self.one])[:3])

    def of(self, x: Array) -> tuple[Array, Array]:
        """The bins and the dimensions of completed rows."""
        bins, values = np.zeros(x.shape, np.int8), np.ones((len(x), self.one + 1), np.float32)
        for j, own in enumerate(self.variables):
            if own.bins:
                bins[:, j] = own.bin_of(x[:, j])
        expand(self.records, np.ascontiguousarray(x), bins, values)
        return bins, values


def design_of(values: Array, terms: Sequence[tuple[int, ...]] | Array, rows: Array) -> Array:
    """(rows, terms), from a basis' values."""
    design = np.empty((len(rows), len(terms)), np.float32)
    products(values, np.asarray(terms, np.uint32).reshape(-1, 3), rows, design)
    return design

"""What a method is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from unmiss.arrays import Array
from unmiss.panel import Panel
from unmiss.progress import Progress, silent


@dataclass(frozen=True)
class Problem:
    """A table reduced to numbers, ready to learn from.

    `x` is (rows, columns), float64, with NaN for gaps. Column `j` holds standardised numbers if `levels[j]` is 0, and
    otherwise codes below `levels[j]`, the commonest level first. Each column has two or more distinct values in the
    whole table, though perhaps none in a subset of its rows. Only columns marked in `wanted` need filling; the others
    just predict. `source[j]` is the column that `j` was derived from (a weekday from its date), or `j` itself.
    """

    x: Array
    levels: Array
    target_mask: Array
    source: Array
    seed: int = 0
    threads: int = 1
    progress: Progress = field(default=silent)
    applicable: dict[int, Array] = field(default_factory=dict)  # The rows of each column that applies to some only.
    reach: int = 0  # So many rows on either side must not help a held-out cell, because they are linked to it.
    optional_targets: frozenset[int] = frozenset()  # Neither the fills nor the errors of these will be used.


@dataclass(frozen=True)
class LinkedProblem:
    """A problem whose rows are in the order of `panel`.

    `alone` and `confidence` are out-of-fold predictions from each row by itself. A column that has none has zeros, and
    its mean squared error, or its share of wrong labels, in `errors`. `across`: a fill will see the other groups' rows.
    """

    rows: Problem
    targets: list[int]
    panel: Panel
    periods: Array
    alone: Array
    confidence: Array
    errors: Array
    across: bool
    measure: int | None = None  # A label that is part of the group, and says what a long table's value is.
    # (features, 3) of whether each is logarithmic, its center and its scale, as in `SeriesScale`.
    value_scales: Array = field(default_factory=lambda: np.zeros((0, 3)))
    # If `rows` are a sample of a long table: the features and the panel of more of its rows, in one time interval.
    extended_rows: tuple[Array, Panel] | None = None


class Model(Protocol):
    """A fitted method: a `stored` dataclass of arrays, so that it can be saved without code."""

    def fill(self, x: Array, threads: int) -> Array:
        """A copy of `x` with the gaps of every wanted column filled. A row's result depends on that row alone."""


@dataclass(frozen=True)
class HeldOut:
    """One column's true and predicted values on cells that the model had not seen, in the problem's `row_indices`.

    A method may also give what a straight line gives in those cells, and `by_row`: (2, rows) of out-of-fold
    predictions and their probabilities, with NaN where there is none.
    """

    row_indices: Array
    truth: Array
    predicted: Array
    interpolated: Array | None = None
    by_row: Array | None = None
    deviations: Array | None = None  # The stated standard deviation of each prediction, or its probability of error.
    gain: float = 0.0  # Of linked rows: the share of the error of a row by itself that they take away.
    is_of_extended_rows: bool = False  # Whether `row_indices` count in `LinkedProblem.extended_rows`.


@dataclass(frozen=True)
class Learned:
    """A model, with held-out cells of each wanted column if the method tests itself while it learns."""

    model: Any
    held_out: dict[int, HeldOut] = field(default_factory=dict)


Learner = Callable[[Problem], Learned]


@dataclass(frozen=True)
class MethodSpec:
    """How to fit a method.

    `tests_itself`: the learner returns held-out cells; otherwise it is run on part of the rows first, to measure its
    error. `falls_back`: where that is no better than the mean or mode, use the mean or mode.
    A method that is to stay as published neither `rescales` columns, nor `finds_rules`, nor `finds_limits`.
    """

    learn: Learner
    returns_held_out: bool = False
    falls_back_to_baseline: bool = False
    rescales: bool = False
    finds_rules: bool = False
    finds_limits: bool = False  # The soft ones. Every method heeds those that are stated.
    learns_predictors: bool = False  # It may use text, coordinates and the effects of keys.
    learn_panel: Callable[[LinkedProblem], Learned] | None = None  # How it learns from linked rows, if it can.
    extrapolates: bool = False  # It may use adjacent rows, and follow a trend beyond the observed range.
    needs_row_order: bool = False  # It takes the rows' own order for a time, if it finds none.


def compute_baseline_values(x: Array, levels: Array) -> Array:
    """Each column's mean or commonest code; 0 for a column with nothing in it."""
    observed = ~np.isnan(x)
    typical = np.sum(x, axis=0, where=observed) / np.maximum(observed.sum(axis=0), 1)
    for j in np.flatnonzero(levels):
        typical[j] = np.bincount(x[observed[:, j], j].astype(np.intp), minlength=1).argmax()
    return typical

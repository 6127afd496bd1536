"""Fill a row of like measurements, such as one country's years, from that row's own cells.

This is ordinary kriging across columns, on logarithms if the row is positive. Its weights add up to one, so it serves a
row of millions and a row of percentages alike, where a model of columns would blur the two.
"""

from dataclasses import dataclass, replace

import numpy as np

from unmiss.arrays import Array
from unmiss.models.log_scale import measure_steps
from unmiss.parallel import blocks
from unmiss.stored import require, shaped, stored

_FEWEST_COLUMNS, _MOST_COLUMNS = 4, 1_500
_FEWEST_ROWS, _MOST_ROWS = 20, 1_500
_LEAST_CORRELATION = 0.97
_NEIGHBOURS = 6
_ROWS_PER_CLASS = 40
_TESTED_CELLS = 4_000
_MAX_STEP_RATIO = 1.1  # of a row's steps as ratios to its steps as differences, for it to be logged


@dataclass(frozen=True)
class ProfilePrediction:
    """Each cell's estimate and standard deviation, which are of logarithms where `is_logged`."""

    estimates: Array
    deviations: Array
    is_logged: Array

    def compute_values(self, errors: Array | float) -> Array:
        """Return the values that lie `errors` standard deviations from the estimates."""
        values = self.estimates + errors * self.deviations
        return np.where(self.is_logged, np.exp(np.minimum(values, 700)), values)


@stored("row-profile")
class RowProfile:
    """A variogram of `columns` for each class of row, from smooth to rough; `cuts` part the classes."""

    columns: Array
    variograms: Array
    cuts: Array
    errors: Array  # held-out ones, in their own predicted deviations

    def __post_init__(self) -> None:
        count = len(self.columns)
        require(shaped(self.variograms, np.float32, len(self.cuts) + 1, count, count), "variograms")

    def predict(self, values: Array, target_mask: Array) -> tuple[Array, Array, ProfilePrediction]:
        """Return the rows, columns and predictions of the missing target cells in rows with two observed cells."""
        levels, is_logged, sizes = _normalised(values)
        rows, columns = np.nonzero(_fillable(values) & target_mask)
        return rows, columns, ProfilePrediction(*self._krige(levels, sizes, rows, columns), is_logged[rows])

    def compute_half_widths(self, coverages: Array) -> Array:
        """Return the half-widths, in standard deviations, of the intervals with these `coverages`."""
        return np.quantile(np.abs(self.errors), np.minimum(1, coverages * (1 + 1 / len(self.errors))))

    def _krige(self, levels: Array, sizes: Array, rows: Array, columns: Array) -> tuple[Array, Array]:
        classes = np.searchsorted(self.cuts, _roughness(levels, sizes, self.variograms.mean(axis=0)))
        estimates, variances = np.empty((2, len(rows)))
        count = min(_NEIGHBOURS, len(self.columns) - 1)
        for block in blocks(len(rows), max(1, 1_000_000 // len(self.columns))):
            own, kind = levels[rows[block]], classes[rows[block], None]
            distances = np.where(np.isnan(own), np.inf, self.variograms[kind[:, 0], columns[block]])
            near = np.argpartition(distances, count - 1, axis=1)[:, :count]
            known, to_gap = (np.take_along_axis(part, near, axis=1) for part in (own, distances))
            seen = ~np.isnan(known)
            to_gap = np.where(seen, to_gap, 0)
            # A little noise on each cell keeps the weights tame, and the system solvable.
            nugget = 0.02 * np.min(to_gap, axis=1, where=seen, initial=np.inf)[:, None] + 1e-12
            system = np.zeros((len(own), count + 1, count + 1))
            between = self.variograms[kind[:, :, None], near[:, :, None], near[:, None]]
            system[:, :count, :count] = (
                between * (seen[:, :, None] & seen[:, None]) - np.eye(count) * np.where(seen, nugget, 1)[:, None]
            )
            system[:, :count, -1] = system[:, -1, :count] = seen
            right = np.column_stack([to_gap, np.ones(len(own))])
            weights = np.linalg.solve(system, right[:, :, None])[:, :, 0]
            low, high = np.fmin.reduce(own, axis=1), np.fmax.reduce(own, axis=1)
            estimate = (weights[:, :count] * np.nan_to_num(known)).sum(axis=1)
            estimates[block] = np.clip(estimate, 2 * low - high, 2 * high - low)
            variances[block] = np.maximum((weights * right).sum(axis=1), nugget[:, 0])
        return estimates, np.sqrt(variances) * (sizes[rows] + 1e-9)


def like_columns(values: Array) -> list[Array]:
    """Sets of columns in which each has a neighbour of its own size that it follows closely."""
    if not _FEWEST_COLUMNS <= values.shape[1] <= _MOST_COLUMNS or len(values) < _FEWEST_ROWS:
        return []
    seen = ~np.isnan(values)
    sizes = np.abs(values[seen & (values != 0)])
    levels = np.where(seen, np.arcsinh(values / (np.quantile(sizes, 0.05) if len(sizes) else 1)), 0)
    counts, squares = seen.T.astype(float) @ seen, (levels**2).T @ seen
    apart = (squares + squares.T - 2 * levels.T @ levels) / np.maximum(counts, 1)
    spreads = squares / np.maximum(counts, 1) - (levels.T @ seen / np.maximum(counts, 1)) ** 2
    close = (apart < 2 * (1 - _LEAST_CORRELATION) * np.minimum(spreads, spreads.T)) & (counts >= _FEWEST_ROWS / 2)
    labels = np.arange(len(close))
    while not np.array_equal(labels, joined := np.minimum(labels, np.where(close, labels, len(close)).min(axis=1))):
        labels = joined[joined]
    return [np.flatnonzero(labels == label) for label in np.flatnonzero(np.bincount(labels) >= _FEWEST_COLUMNS)]


def fit_profile(columns: Array, own: Array, rng: np.random.Generator) -> RowProfile | None:
    """Return the model of these columns' values, with its errors calibrated on cells hidden like the missing ones."""
    gaps = np.isnan(own)
    usable = np.flatnonzero((~gaps).sum(axis=1) >= 3)
    if len(usable) < _FEWEST_ROWS:
        return None
    # A third of the rows test a model of the rest: among many columns, some are near one another by chance.
    usable = rng.permutation(usable)
    profile, others = (
        fit_variograms(columns, own[usable[:_MOST_ROWS]]),
        fit_variograms(columns, own[usable[len(usable) // 3 :][:_MOST_ROWS]]),
    )

    patterns = gaps[usable][gaps[usable].any(axis=1)]
    rows = rng.choice(usable[: len(usable) // 3], max(_FEWEST_ROWS, min(_TESTED_CELLS // 3, 2_000_000 // len(columns))))
    hidden = (
        patterns[rng.integers(len(patterns), size=len(rows))]
        if len(patterns)
        else np.zeros((len(rows), len(columns)), bool)
    )
    # A row that has gaps of its own is like the real ones already, and loses one cell more.
    hidden &= ~gaps[rows].any(axis=1, keepdims=True)
    lone = np.flatnonzero(~hidden.any(axis=1))
    hidden[lone, (rng.random((len(lone), len(columns))) * ~gaps[rows[lone]]).argmax(axis=1)] = True
    levels, logged, sizes = _normalised(np.where(hidden, np.nan, own[rows]))
    at, places = np.nonzero(hidden & _fillable(levels))
    tested = rng.permutation(len(at))[:_TESTED_CELLS]
    at, places = at[tested], places[tested]
    estimates, deviations = others._krige(levels, sizes, at, places)
    truth = own[rows[at], places]
    errors = (np.where(logged[at], np.log(np.where(truth > 0, truth, np.nan)), truth) - estimates) / deviations
    errors = np.append(errors[~np.isnan(errors)], 0)
    errors = np.sort(errors)[:: 1 + len(errors) // 400]
    return replace(profile, errors=errors)


def fit_variograms(columns: Array, own: Array) -> RowProfile:
    """Return an uncalibrated model of the first rows that have three observed cells."""
    own = own[(~np.isnan(own)).sum(axis=1) >= 3][:_MOST_ROWS]
    levels, _, sizes = _normalised(own)
    overall = _variogram(levels, sizes, None)
    roughness, count = _roughness(levels, sizes, overall), int(np.clip(len(levels) // _ROWS_PER_CLASS, 1, 3))
    cuts = np.quantile(roughness, np.arange(1, count) / count)
    classes = np.searchsorted(cuts, roughness)
    # Pairs measured on different rows can contradict one another, and give wild weights. Complete rows cannot.
    seen, weights = ~np.isnan(levels), 1 / (overall.astype(float) + 1e-9) ** 2
    levels = np.where(seen, levels, np.nan_to_num(levels) @ weights / (seen @ weights))
    variograms = np.array([_variogram(levels[classes == k], sizes[classes == k], overall) for k in range(count)])
    return RowProfile(columns.astype(np.int64), variograms, cuts, np.ones(1))


def _fillable(own: Array) -> Array:
    return np.isnan(own) & ((~np.isnan(own)).sum(axis=1, keepdims=True) >= 2)


def _normalised(own: Array) -> tuple[Array, Array, Array]:
    """Rows as logarithms where that makes their steps more even, which those are, and each row's deviation."""
    logs = np.log(np.where(own > 0, own, np.nan))
    log_sizes, sizes = measure_steps(own[:, :-1], own[:, 1:], order=2)
    logged = ~(own <= 0).any(axis=1) & (log_sizes <= _MAX_STEP_RATIO * sizes)
    levels = np.where(logged[:, None], logs, own)
    return levels, logged, np.sqrt(_means((levels - _means(levels)[:, None]) ** 2))


def _means(values: Array) -> Array:
    """Of each row's known cells; 0 if it has none."""
    seen = ~np.isnan(values)
    return np.sum(values, axis=1, where=seen) / np.maximum(seen.sum(axis=1), 1)


def _variogram(levels: Array, sizes: Array, prior: Array | None) -> Array:
    """Half the mean squared difference of each pair of columns, in each row's own deviations."""
    seen = ~np.isnan(levels) & (sizes[:, None] > 0)
    z = np.where(seen, (levels - np.fmin.reduce(levels, axis=1)[:, None]) / np.where(sizes > 0, sizes, 1)[:, None], 0)
    squares, counts = (z**2).T @ seen, seen.T.astype(float) @ seen
    sums = np.maximum(squares + squares.T - 2 * z.T @ z, 0) / 2
    return (
        np.where(counts >= 5, sums / np.maximum(counts, 1), 2.0 if prior is None else prior) * (1 - np.eye(len(sums)))
    ).astype(np.float32)


def _roughness(levels: Array, sizes: Array, variogram: Array) -> Array:
    """How much each row differs between nearest columns, against its whole spread."""
    steps = (levels - levels[:, (variogram + 1e9 * np.eye(len(variogram))).argmin(axis=1)]) ** 2
    return _means(steps) / (sizes**2 + 1e-300)

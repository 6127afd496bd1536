"""Hide observed cells the way the table's own gaps fall, so that a test on them is a fair one."""

from dataclasses import replace

import numpy as np

from unmiss.arrays import Array
from unmiss.models.problem import HeldOut, Learned, Learner, Model, Problem

_HELD_OUT_SHARE = 0.25
_MOST_HELD_OUT = 1_000
_LARGE = 10_000
_MOST_TRIAL_CELLS = 2_000_000
_SIGNIFICANT = 3.5


def hide_like_gaps(
    x: Array, gaps: Array, target: int, source: Array, rng: np.random.Generator, rates: Array | None = None
) -> Array:
    """Rows `x` as they would look if `target` were one of its real gaps.

    `gaps` is the mask of all rows that the target applies to, and `rates` its means if known. Columns that go missing
    together with the target are hidden too, in patterns borrowed from the rows that lack it. Chance overlaps
    are not: the rows have their own.
    """
    hidden = x.copy()
    hidden[:, source == target] = np.nan
    lacking = gaps[gaps[:, target]]
    count, total = len(lacking), len(gaps)
    if count in (0, total):
        return hidden
    together, rates = lacking.mean(axis=0), gaps.mean(axis=0) if rates is None else rates
    apart = (rates * total - together * count) / (total - count)
    chance = np.sqrt(rates * (1 - rates) * (1 / count + 1 / (total - count)))
    companions = np.flatnonzero((together - apart > _SIGNIFICANT * chance) & (source != target))
    if len(companions):
        together, apart = together[companions], apart[companions]
        # Thinning makes a row's own gaps and its borrowed ones add up to the real rate.
        keep = (together - apart) / (together * (1 - apart))
        borrowed = lacking[:, companions][rng.integers(count, size=len(x))] & (rng.random((len(x), 1)) < keep)
        hidden[:, companions] = np.where(borrowed, np.nan, hidden[:, companions])
    return hidden


def hide_scattered(x: Array, gaps: Array, rng: np.random.Generator, rate: float = 0.05) -> Array:
    """A mask of observed cells to hide, for tables too wide to test one column at a time.

    A complete row borrows a real pattern of gaps. A row that has its own loses `rate` more of its cells.
    """
    own = np.isnan(x)
    hide = rng.random(x.shape) < (rate if gaps.any() else 0.2)
    complete, incomplete = ~own.any(axis=1), np.flatnonzero(gaps.any(axis=1))
    if len(incomplete):
        hide[complete] |= gaps[rng.choice(incomplete, complete.sum())]
    return hide & ~own


def held_out_rows(n_rows: int, rng: np.random.Generator) -> Array:
    """A mask of rows to keep from training."""
    held = np.zeros(n_rows, bool)
    held[rng.permutation(n_rows)[: min(_MOST_HELD_OUT, int(_HELD_OUT_SHARE * n_rows))]] = True
    return held


def holdout_validate(problem: Problem, learn: Learner) -> tuple[Learned | None, dict[int, HeldOut]]:
    """Test a method on rows that it did not learn from.

    Also returns what it learned if the table is so large that the held-out rows are not worth a second fit.
    """
    rng = np.random.default_rng(problem.seed)
    held = held_out_rows(len(problem.x), rng)
    if not held.any():
        return None, {}
    learned = learn(
        replace(problem, x=problem.x[~held], applicable={j: own[~held] for j, own in problem.applicable.items()})
    )
    held_out = predict_held_out(np.flatnonzero(held), learned.model, problem, rng)
    return (learned if len(problem.x) >= _LARGE else None), held_out


def predict_held_out(
    row_indices: Array, model: Model, problem: Problem, rng: np.random.Generator
) -> dict[int, HeldOut]:
    """Each wanted column's predictions for the problem's `row_indices`, which the model has not seen."""
    x, gaps = problem.x[row_indices], np.isnan(problem.x)
    targets = np.flatnonzero(problem.target_mask).tolist()
    rows_each = _MOST_TRIAL_CELLS // (len(targets) * x.shape[1])
    if rows_each >= min(len(x), 200):
        rates = gaps.mean(axis=0)
        tested = [row_indices[~np.isnan(x[:, j])][:rows_each] for j in targets]
        known = [problem.x[indices] for indices in tested]
        hidden = [
            hide_like_gaps(rows, gaps[own], j, problem.source, rng)
            if (own := problem.applicable.get(j)) is not None
            else hide_like_gaps(rows, gaps, j, problem.source, rng, rates)
            for j, rows in zip(targets, known, strict=True)
        ]
        filled = np.split(model.fill(np.vstack(hidden), problem.threads), np.cumsum([len(rows) for rows in known]))
        return {
            int(j): HeldOut(indices, problem.x[indices, j], guess[:, j])
            for j, indices, guess in zip(targets, tested, filled, strict=False)
        }
    x = np.tile(x, (max(1, min(20, _MOST_TRIAL_CELLS // x.size)), 1))
    hide = hide_scattered(x, gaps, rng)[:, problem.source] & ~np.isnan(x)
    guess = model.fill(np.where(hide, np.nan, x), problem.threads)
    row_indices = np.resize(row_indices, len(x))
    return {int(j): HeldOut(row_indices[hide[:, j]], x[hide[:, j], j], guess[hide[:, j], j]) for j in targets}


def outage_depths(missing: Array) -> Array | None:
    """If a column's gaps come in runs, as a sensor's do: for each gap, how many rows on either side are gaps too."""
    present, absent = np.flatnonzero(~missing), np.flatnonzero(missing)
    if len(present) < 2 or len(absent) < 10:
        return None
    after = np.searchsorted(present, absent)
    around = present[np.maximum(after - 1, 0)], present[np.minimum(after, len(present) - 1)]
    depths = np.minimum(np.abs(absent - around[0]), np.abs(around[1] - absent)) - 1
    if np.mean(depths > 0) < missing.mean() ** 2 + 0.25:
        return None
    return np.minimum(depths, len(missing) // 20)


def outage_reaches(missing: Array, count: int, rng: np.random.Generator) -> Array:
    """How many rows on either side of a held-out cell must not help: a real gap in a run has no such help."""
    depths = outage_depths(missing)
    return np.zeros(count, np.int64) if depths is None else rng.choice(depths, count)


def assign_folds(gaps: Array, n_folds: int, rng: np.random.Generator, reach: int = 0) -> Array:
    """A fold for each row. Where gaps come in runs, so do the folds."""
    depths = [np.mean(found) for missing in gaps.T if (found := outage_depths(missing)) is not None]
    run = 1 + min(4 * reach + (int(4 * np.median(depths)) if depths else 0), len(gaps) // (5 * n_folds))
    return rng.permutation(-(-len(gaps) // run)).repeat(run)[: len(gaps)] % n_folds

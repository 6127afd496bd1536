"""Columns that merely restate whether another is missing, as a trial's status does.

Such a column says nothing about the missing values. A model that tied it to them would take dropouts for a population
of their own, of which it has seen nothing. It remains a predictor of every other measure: a trial's arm restates
whether a drug concentration is missing, and the outcome still needs it.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from unmiss.arrays import Array

_MOST_ROWS = 5_000
_VALUES = 3
_SLIPS = 0.03
_CHANCE = 1e-4
_CONCENTRATED = 4
_NARROW = 0.06  # A spread where another column is observed, over the typical distance from there where it is not.


def find_restatements(x: Array, measures: Sequence[Sequence[int]]) -> tuple[Array, Array]:
    """Return two (columns, columns) matrices: whether the first column must not predict the second, and the value that
    the first has wherever the second is observed, or NaN. Each list in `measures` holds the visits of one measure."""
    x = x[:: 1 + len(x) // _MOST_ROWS]
    gaps = np.isnan(x)
    holes, missing = gaps.astype(np.float32), gaps.sum(axis=0)
    untied, implied = np.zeros((x.shape[1],) * 2, bool), np.full((x.shape[1],) * 2, np.nan)
    is_same_measure = untied.copy()
    for visits in measures:
        is_same_measure[np.ix_(visits, visits)] = True
    for c, column in enumerate(x.T):
        for value, usual in _usual_rows(column, holes):
            others = ~usual & ~gaps[:, c]
            inside, outside = others @ holes, usual @ holes
            seen = others.sum() - inside
            restated = (seen <= _SLIPS * np.minimum(others.sum(), usual.sum() - outside)) & (outside < usual.sum())
            restated &= (missing / len(x)) ** inside < _CHANCE
            restated[c] = False
            if restated.any():
                implied[c, restated & (seen == 0)] = value
                # Earlier visits go missing in the same rows, and are observed only in those who left later.
                is_concentrated = inside * usual.sum() > _CONCENTRATED * (outside + 0.5) * others.sum()
                untied[c] |= restated | (is_concentrated & is_same_measure[restated].any(axis=0))
    # An outcome and a reason for leaving restate each other's gaps. The emptier one is the status.
    return untied & ~(untied.T & (missing[:, None] < missing)), implied


def _usual_rows(column: Array, holes: Array) -> Iterator[tuple[float, Array]]:
    """Each value that those who stayed may hold, and its rows. It is NaN for a gap or a range."""
    values, counts = np.unique(column, return_counts=True)
    for value in values[np.argsort(-counts, kind="stable")[:_VALUES]] if len(values) < len(column) / 1.05 else ():
        # A reason for leaving is blank for those who stayed, so a gap counts as a value.
        yield value, np.isnan(column) if np.isnan(value) else column == value
    # Their days in the study differ a little, which is too little to learn a slope from.
    known = ~np.isnan(column)
    moments = np.where(known, [known, column, column**2], 0)
    of_gaps = moments.astype(np.float32) @ holes
    (n, sums, squares), (lost, lost_sums, _) = moments.sum(axis=1)[:, None] - of_gaps, of_gaps
    means = sums / np.maximum(n, 1)
    spreads = np.sqrt(np.maximum(squares / np.maximum(n, 1) - means**2, 0))
    distances = np.abs(lost_sums / np.maximum(lost, 1) - means) * (np.minimum(n, lost) > _VALUES)
    j = np.argmax(distances / (spreads + 1e-3))
    offsets = np.abs(column - means[j])
    if spreads[j] < _NARROW * distances[j] and 0 < spreads[j] < _NARROW * np.median(offsets[known & (holes[:, j] > 0)]):
        yield np.nan, offsets < 3 * spreads[j]

"""Whether a column is present at all, as evidence beside its values."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from unmiss.arrays import Array
from unmiss.parallel import parallel_map
from unmiss.screen.design import Design
from unmiss.screen.groups import Groups
from unmiss.screen.patterns import Gaps, Patterns
from unmiss.screen.stats.logistic import gap_scores, least_log_p, row_odds

# Presence adds to the evidence only as far as its p-value is under this, so that random gaps cost little.
THRESHOLD = 0.05

# Gaps are a trait of the rows, and not of the columns, once so many columns and this share of the table have them.
_FEWEST_ALIKE, _SHARE_ALIKE = 10, 0.05
# Absence from a whole class is the finding that is sought, unless it is this common.
_SHARE_ABSENT = 0.25
_OUTLYING, _PLAIN = 3.0, 0.25
_NORMAL_QUARTILE = 0.6745
_LEVELS, _COLUMNS_IN_A_LEVEL = 5, 200


@dataclass(frozen=True)
class Presence:
    """For each column or group: its log p-value, the least that it could have been, and which way the gaps lean.

    `leans` is (units, contrasts), and is positive where there are fewer gaps than expected.
    """

    log_p: Array
    least: Array
    leans: Array

    @property
    def informative(self) -> Array:
        return self.least < np.log(THRESHOLD)

    def borrowing(self, levels: Array, screened: Array) -> Presence:
        """The chance that any column of a like level has gaps so telling, and not that these few gaps fall so.

        Four gaps fill one class of four once in 35 times. But if few such columns have four gaps, it is far rarer.
        Those that truly differ are left out of that count, by Storey's estimate from the ones that plainly do not.
        """
        log_p, least = self.log_p.copy(), self.least.copy()
        order = np.flatnonzero(screened)[np.argsort(levels[screened], kind="stable")]
        for alike in np.array_split(order, np.clip(len(order) // _COLUMNS_IN_A_LEVEL, 1, _LEVELS)):
            reach, plain = np.sort(self.least[alike]), np.sort(self.least[alike[self.log_p[alike] > np.log(_PLAIN)]])
            for figures in (log_p, least):
                needed = np.maximum(figures[alike], self.least[alike]) + 1e-9
                able = np.minimum(np.searchsorted(reach, needed), (np.searchsorted(plain, needed) + 1) / (1 - _PLAIN))
                figures[alike] += np.log(able / len(alike))
        return Presence(log_p, least, self.leans)

    def of_groups(self, groups: Groups) -> Presence:
        """Simes' test over the members, which holds whether or not they share their gaps."""
        owners, sizes = groups.owners, groups.sizes
        own = np.where(self.informative, self.log_p, 0)
        members = groups.columns[np.lexsort((own[groups.columns], owners))]
        places = np.arange(len(members)) - groups.starts[owners] + 1
        log_p, least, leans = np.zeros(len(sizes)), np.zeros(len(sizes)), np.zeros((len(sizes), self.leans.shape[1]))
        np.minimum.at(log_p, owners, own[members] + np.log(sizes[owners] / places))
        np.minimum.at(least, owners, self.least[members])
        np.add.at(leans, owners, self.leans[members] * self.informative[members, None])
        return Presence(log_p, least, leans)

    def combined(self, of_values: Array, has_values: Array) -> Array:
        """The log tail of the values' p-value times min(1, p / THRESHOLD). Under the null the two are independent."""
        product = of_values + np.minimum(0, self.log_p - np.log(THRESHOLD))
        reach = np.minimum(0, self.least - np.log(THRESHOLD))
        both = product + np.log1p(-THRESHOLD * np.maximum(product, reach))
        # Doubled, because the values would have had their own chance had the gaps fallen otherwise.
        return np.minimum(0, np.where(has_values, both, self.log_p + np.log(2)))


def weigh_presence(
    gaps: Gaps, patterns: Patterns, drivers: list[list[int]], design: Design, screened: Array, threads: int
) -> Presence:
    """Test each column's gaps against the target, given the design and how prone each row is to gaps in general."""
    target, count = design.target, len(patterns.gaps)
    contrasts, spacing = design.gap_contrasts()
    columns = np.bincount(patterns.of_columns[screened], minlength=count + 1)[:count].astype(float)
    absent = np.zeros(count + 1, bool)
    absent[patterns.of_columns[gaps.classes_seen < len(target.labels)]] = target.times is None
    ordinary = ~absent[:count] | (columns[absent[:count]].sum() > _SHARE_ABSENT * screened.sum())
    work = design.batches(np.flatnonzero(columns), drivers)

    def test(typical: Array) -> Array:
        common = columns[typical].sum() >= max(_FEWEST_ALIKE, _SHARE_ALIKE * screened.sum())
        odds = row_odds(patterns.gaps[typical], columns[typical]) if common else np.ones(gaps.n_rows)

        def run(batch: tuple[Array, tuple[int, ...]]) -> None:
            results[batch[0]] = gap_scores(patterns.gaps[batch[0]], design.terms(batch[1]), contrasts, spacing, odds)

        results = np.zeros((count + 1, len(contrasts), 3))
        results[..., 1] = 1
        parallel_map(run, work, threads)
        return np.moveaxis(results, 2, 0)

    typical = ordinary & (columns > 0)
    scores, variances, deviates = test(typical)
    if typical.sum() >= _FEWEST_ALIKE:  # Columns that truly differ must not set the standard for the rest.
        own = (scores / np.sqrt(variances))[:count]
        distances = np.abs(own - np.median(own[typical], axis=0))
        limits = _OUTLYING * np.maximum(1, np.median(distances[typical], axis=0) / _NORMAL_QUARTILE)
        outlying = typical & (distances > limits).any(axis=1)
        if columns[outlying].sum() > 0.01 * len(contrasts) * columns[typical].sum():
            scores, variances, deviates = test(typical & ~outlying)
    leans = -scores / np.sqrt(variances)
    # Where the rows' traits act more on some columns than on others, the typical column shows how much to discount.
    smooth = typical & (variances[:count].min(axis=1) >= 2)
    if smooth.sum() >= 2 * _FEWEST_ALIKE and columns[smooth].sum() >= _SHARE_ALIKE * screened.sum():
        deviates = deviates / max(1, np.median(np.abs(leans[:count][smooth])) / _NORMAL_QUARTILE)
    log_p = np.minimum(0, np.log(2 * len(contrasts)) + special.log_ndtr(-deviates.max(axis=1)))
    sizes = target.sizes if target.times is None else np.array([gaps.n_rows // 2])
    least = np.minimum(0, least_log_p(gaps.n_rows - gaps.observed, gaps.n_rows, sizes) + np.log(len(contrasts)))
    return Presence(log_p[patterns.of_columns], least * screened, leans[patterns.of_columns])

"""Weighted means, proportions and quartiles within groups of rows, as observed and pooled over draws."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from unmiss.arrays import Array
from unmiss.inference.analysis_draws import AnalysisDraws
from unmiss.inference.levels import Level
from unmiss.inference.outcomes import FormulaCells, get_values
from unmiss.inference.pooling import pool_on_scale
from unmiss.inference.regression.sandwich import SampleDesign

_QUARTILES = np.array([0.5, 0.25, 0.75])
_ROUNDING_TOLERANCE = 1e-12  # of a cumulative weight
_STATISTIC_NAMES = ("count", "mean", "sd", "median", "q1", "q3")


class Variable(NamedTuple):
    """A column to summarize. A numeric one has no `levels`."""

    column_index: int
    name: str
    levels: Sequence[Level]


class Domain(NamedTuple):
    """The rows that have all of `levels`."""

    name: str
    levels: Sequence[Level]


class DomainStatistics(NamedTuple):
    """`rows` are those of `TableOne.table`. `pooled_row_count` differs if the domain's own columns have gaps."""

    name: str
    row_count: int
    pooled_row_count: float
    rows: list[dict[str, Any]]


@dataclass(frozen=True)
class DescriptiveEstimator:
    """Summarizes the rows in `row_mask`."""

    source: AnalysisDraws
    row_mask: Array
    sample: SampleDesign | None
    level: float

    def describe_domain(self, domain: Domain, variables: Sequence[Variable]) -> DomainStatistics:
        tables = [self.source.observed, *self.source.draws[: None if self.source.uses_sampler else 2]]
        masks = [
            np.all([self.row_mask, *(level.match_rows(cells[level.column_index]) for level in domain.levels)], axis=0)
            for cells in tables
        ]
        rows = []
        for variable in variables:
            observed, *draws = (self._compute_statistics(variable, *pair) for pair in zip(tables, masks, strict=True))
            stacked = {name: np.array([draw[name] for draw in draws]) for name in observed}
            link = "logit" if variable.levels else "identity"
            pooled = pool_on_scale(stacked["mean"], stacked["variance"], stacked["df"].min(axis=0), self.level, link)
            averages = {name: stacked[name].mean(axis=0) for name in _STATISTIC_NAMES}
            averages |= {"mean": pooled["estimate"], "sd": np.sqrt(np.mean(stacked["sd"] ** 2, axis=0))}
            columns = {name: observed[name] for name in _STATISTIC_NAMES}
            columns |= {f"pooled_{name}": values for name, values in averages.items()}
            columns |= {name: pooled[name] for name in ("std_error", "df", "lower", "upper", "fmi")}
            missing_count = int(np.count_nonzero(masks[0] & tables[0][variable.column_index].missing_mask))
            for index, label in enumerate(map(str, variable.levels) if variable.levels else [None]):
                keys = {"group": domain.name, "column": variable.name, "level": label, "n_missing": missing_count}
                rows.append(keys | {name: values[index].item() for name, values in columns.items()})
        row_counts = np.sum(masks, axis=1)
        return DomainStatistics(domain.name, int(row_counts[0]), float(row_counts[1:].mean()), rows)

    def _compute_statistics(self, variable: Variable, table: FormulaCells, domain_mask: Array) -> dict[str, Array]:
        """Return each statistic by level, and the `variance` and the `df` of the mean. An undefined one is NaN."""
        cells = table[variable.column_index]
        row_mask = domain_mask & ~cells.missing_mask
        columns = [level.match_rows(cells) for level in variable.levels] or [get_values(cells)]
        values, row_count = np.transpose(columns)[row_mask].astype(float), np.count_nonzero(row_mask)
        sample = self.sample and self.sample.select_rows(row_mask)
        weights = sample.weights / sample.weights.sum() if sample else np.ones(row_count) / row_count
        statistics = dict.fromkeys((*_STATISTIC_NAMES, "variance", "df"), np.full(len(columns), np.nan))
        statistics["count"] = values.sum(axis=0).astype(int) if variable.levels else np.array([row_count])
        if row_count:
            statistics["mean"] = weights @ values
        if row_count and not variable.levels:
            statistics |= zip(
                ("median", "q1", "q3"), self._compute_quartiles(values[:, 0], weights)[:, None], strict=True
            )
        df = sample.df if sample else row_count - 1
        if row_count > 1:
            deviations = values - statistics["mean"]
            variances = weights @ deviations**2 * row_count / (row_count - 1)
            if not variable.levels:
                statistics["sd"] = np.sqrt(variances)
            if sample:
                statistics["variance"] = np.sum(sample.compute_deviations(weights[:, None] * deviations) ** 2, axis=0)
            else:
                statistics["variance"] = variances / row_count
            statistics["df"] = np.full(len(columns), df if df > 0 else np.nan)
        return statistics

    def _compute_quartiles(self, values: Array, weights: Array) -> Array:
        """Interpolate as R's quantile does or, under a design, invert the distribution as its svyquantile does."""
        if self.sample is None:
            return np.asarray(np.quantile(values, _QUARTILES))
        return np.asarray(np.quantile(values, _QUARTILES - _ROUNDING_TOLERANCE, method="inverted_cdf", weights=weights))

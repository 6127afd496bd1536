"""The fills that a reader should look at first: the least sure, and the most unusual."""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from unmiss.arrays import Array
from unmiss.impute.fitted import Prediction
from unmiss.report.page import Listing, Section
from unmiss.report.panels import spelled
from unmiss.report.wording import percent, short, whole
from unmiss.table.table import Table
from unmiss.table.writeback import get_fillable_rows

_LISTED = 12
_PER_COLUMN = 3
_UNUSUAL = 2.0  # standard deviations


class _Cell(NamedTuple):
    weight: float
    row: int
    position: int
    fill: str
    remark: str


class Doubts:
    """Keeps the worst few cells of each column over consecutive batches. `level` is that of the intervals."""

    def __init__(self, level: float) -> None:
        self._level, self._unsure, self._unusual = level, list[_Cell](), list[_Cell]()

    def add(self, table: Table, prediction: Prediction, first_row: int) -> None:
        schema, gaps, assessed = table.schema, get_fillable_rows(table, prediction.values), prediction.lower.size
        scores = schema.to_features(prediction.values)
        # As a share of the width that knowing nothing would give.
        widths = schema.to_features(prediction.upper) - schema.to_features(prediction.lower) if assessed else scores
        widths = widths / (2 * NormalDist().inv_cdf((1 + self._level) / 2))
        for j, slot in schema.feature_indices.items():
            rows, has_labels = gaps[j], schema.columns[j].has_labels
            if assessed:
                doubts = 2 * (1 - prediction.probability[rows, j]) if has_labels else widths[rows, slot]
                for weight, row in _largest(doubts, rows, 0):
                    fill, low, high = spelled(table, j, np.array([part[row, j] for part in prediction[:3]]))
                    chance = f"right with a chance of {percent(round(prediction.probability[row, j], 2))}"
                    remark = chance if has_labels else f"{percent(self._level)} interval {low} to {high}"
                    self._unsure.append(_Cell(weight, first_row + row, j, fill, remark))
            for weight, row in _largest(np.abs(scores[rows, slot]) * (not has_labels), rows, _UNUSUAL):
                (fill,) = spelled(table, j, prediction.values[[row], j])
                remark = f"{weight:.1f} standard deviations {'above' if scores[row, slot] > 0 else 'below'} the mean"
                self._unusual.append(_Cell(weight, first_row + row, j, fill, remark))
        self._unsure, self._unusual = _worst(self._unsure), _worst(self._unusual)

    def sections(self, table: Table) -> list[Section]:
        sections = []
        for heading, cells in ("Least sure fills", self._unsure), ("Most unusual fills", self._unusual):
            rows = [[whole(c.row), short(table.names[c.position]), short(c.fill), short(c.remark, 100)] for c in cells]
            sections += [Section(heading, [Listing(["row, from 0", "column", "fill", "why"], rows)])] * bool(rows)
        return sections


def _largest(weights: Array, rows: Array, least: float) -> list[tuple[float, int]]:
    top = np.argsort(-weights, kind="stable")[:_PER_COLUMN]
    return [(float(weights[k]), int(rows[k])) for k in top if weights[k] > least]


def _worst(cells: list[_Cell]) -> list[_Cell]:
    kept: list[_Cell] = []
    for cell in sorted(cells, key=lambda cell: (-cell.weight, cell.row)):
        if len(kept) < _LISTED and sum(own.position == cell.position for own in kept) < _PER_COLUMN:
            kept.append(cell)
    return kept

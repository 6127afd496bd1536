"""Detect the group and time columns of a table, or validate those that the user names.

Names and kinds nominate candidates (`candidates.py`), which are scored by the similarity of neighboring rows
(`similarity.py`) on a sample of the table (`row_sample.py`). Prediction and inference select by different rules.
"""

from typing import Any

from unmiss.errors import unknown
from unmiss.structure.panel.candidates import PanelCandidates
from unmiss.structure.panel.inference_selection import PanelInferenceSelector
from unmiss.structure.panel.prediction_selection import PanelPredictionSelector
from unmiss.structure.panel.row_sample import MAX_FIXED_EFFECT_LEVEL_COUNT, ColumnIndices, PanelRowSample
from unmiss.structure.panel.similarity import PanelScorer
from unmiss.table.cells import Cells, to_key
from unmiss.table.table import Table

__all__ = ["MAX_FIXED_EFFECT_LEVEL_COUNT", "ColumnIndices", "PanelSearch"]


class PanelSearch:
    """Selects the group and time of `table`. Statistics are computed on demand and shared between selections.

    A group or a time is a tuple of column indices. As an argument, None means "detect" and () means "none".
    """

    def __init__(self, table: Table) -> None:
        self._sample = PanelRowSample(table)
        self._candidates = candidates = PanelCandidates(self._sample)
        scorer = PanelScorer(self._sample)
        self._prediction_selector = PanelPredictionSelector(self._sample, candidates, scorer)
        self._inference_selector = PanelInferenceSelector(self._sample, candidates, scorer, self._prediction_selector)

    @property
    def columns(self) -> dict[int, tuple[Any, Cells]]:
        """The name and sampled cells by column index. Index levels come first and count down from -1."""
        return self._sample.columns

    @property
    def has_explicit_time(self) -> bool:
        """Whether a name, a dtype or calendar labels identify some column as a time."""
        return bool(self._candidates.explicit_times)

    def get_indices(self, names: Any) -> ColumnIndices:
        """Return the column indices for `names`: None, one name, or a list or tuple of names."""
        if names is None:
            return ()
        index_by_key = {to_key(name): index for index, (name, _) in self.columns.items()}
        # A tuple may itself be the name of a column.
        if to_key(names) in index_by_key or not isinstance(names, list | tuple):
            names = [names]
        for name in names:
            if to_key(name) not in index_by_key:
                raise unknown("column", name, [column_name for column_name, _ in self.columns.values()])
        return tuple(index_by_key[to_key(name)] for name in names)

    def count_levels(self, index: int) -> int:
        """Return the number of distinct observed values in the sample of column `index`."""
        return self._sample.count_levels(index)

    def select_for_prediction(
        self, group: ColumnIndices | None, time: ColumnIndices | None
    ) -> tuple[ColumnIndices, ColumnIndices]:
        """Return the group and time under which neighboring rows are most similar, for a held-out test to confirm."""
        return self._prediction_selector.select_group_and_time(group, time)

    def select_series(
        self, group: ColumnIndices | None, time: ColumnIndices | None
    ) -> tuple[ColumnIndices, ColumnIndices]:
        """Return the group and time that arrange the rows as series, whether or not neighboring rows are similar."""
        return self._prediction_selector.select_series(group, time)

    def select_for_inference(
        self, group: ColumnIndices | None, time: ColumnIndices | None
    ) -> tuple[ColumnIndices, ColumnIndices]:
        """Return the group and time that look like the study design, even if their rows are barely similar."""
        return self._inference_selector.select_group_and_time(group, time)

"""What multiple imputation is given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from unmiss.arrays import Array
from unmiss.panel import Panel

Form = Literal["plain", "log", "square", "curve"]


class Factor(NamedTuple):
    """A column as an analysis reads it. A "curve" is any other function of it."""

    column: int
    form: Form = "plain"


@dataclass(frozen=True)
class DrawProblem:
    """`x` holds codes and standard scores, in the order of `panel` if there is one.

    By column: the number of `levels`, whether their codes are `ranked`, the score of a real zero, the size of one of
    its whole `units` or 0, and whether it is one of the groups' `traits`. A column of a lower stage comes earlier in
    the chain. By cell: the `lows` and `highs` of a draw, and whether those are `stated`, and so say something about
    the value. `terms`, `outcomes` and the columns with random `slopes` are those of the analysis to come. If that is
    of survival, the last column counts each row's event at the end of its `durations`.

    Each list in `measures` holds the visits of one measure. The `conditional` columns apply to only some rows.
    `predictors` has the terms that the user stated for a column, which no other column may inform. Without `searches`,
    the data select no restatement, order, term, scale or count model.

    `design_terms` are those of the sample design, such as a weight and its products with the `terms`. They enter each
    regression that has room for them, and are never shrunk. If there are `outcomes`, only those get the products.
    """

    x: Array
    levels: Array
    ranked: Array
    zeros: Array
    units: Array
    traits: Array
    stages: Array
    lows: Array
    highs: Array
    stated: Array
    terms: Sequence[tuple[Factor, ...]] = ()
    outcomes: Sequence[Factor] = ()
    slopes: Sequence[int] = ()
    panel: Panel | None = None
    timed: bool = False
    time: int | None = None  # The column that holds it.
    durations: Array | None = None
    measures: Sequence[Sequence[int]] = ()
    conditional: Sequence[int] = ()
    predictors: Mapping[int, Sequence[tuple[Factor, ...]]] = field(default_factory=dict)
    searches: bool = True
    outer_panel: Panel | None = None  # Each of its groups consists of whole groups of `panel`.
    outer_traits: Sequence[int] = ()  # the `traits` that are constant within those
    family: str | None = None  # of the analysis, if it is known
    design_terms: Sequence[tuple[Factor, ...]] = ()

    @cached_property
    def sole_outcome_index(self) -> int | None:
        """The outcome, if no other column has missing cells or lies outside the analysis, and rows are independent.

        The table then says nothing beyond its complete rows, whose estimate the draws must reproduce.
        """
        if len(self.outcomes) != 1 or self.panel or self.predictors or self.stated.any():
            return None
        if self.outcomes[0].form not in ("plain", "log"):
            return None
        other_indices = np.delete(np.arange(len(self.levels)), self.outcomes[0].column)
        is_analysed = np.isin(other_indices, self.formula_columns)
        return self.outcomes[0].column if is_analysed.all() and not np.isnan(self.x[:, other_indices]).any() else None

    @property
    def formula_columns(self) -> list[int]:
        terms = [*self.terms, *self.design_terms, self.outcomes]
        return list(dict.fromkeys(factor.column for term in terms for factor in term))

    def list_stated_terms(self, j: int) -> list[tuple[Factor, ...]]:
        """Return the `predictors` of column `j`, and each column that has `j` among its own."""
        dependents = [k for k, terms in self.predictors.items() if any(f.column == j for term in terms for f in term)]
        return [*self.predictors.get(j, ()), *((Factor(k),) for k in dependents)]

    @property
    def n_groups(self) -> int:
        return int(self.panel.members[-1]) + 1 if self.panel else 0

    def copy_traits(self) -> DrawProblem:
        """Return the problem with each trait completed in the groups that have it."""
        x = self.x.copy()
        for j in np.flatnonzero(self.traits).tolist():
            if panel := self.outer_panel if j in self.outer_traits else self.panel:
                x[np.isnan(x[:, j]), j] = panel.line(x[:, j], forward=True)
        return replace(self, x=x)

    def with_column(self, values: Array, *, levels: int = 0, trait: bool = False, stage: int = 0) -> DrawProblem:
        """With one more column, of complete codes or counts."""
        cells: dict[str, Any] = {"x": values, "lows": -1e6, "highs": 1e6, "stated": False}
        columns = {"levels": levels, "ranked": False, "zeros": 0, "units": 1, "traits": trait, "stages": stage}
        wider = {k: np.insert(getattr(self, k), len(self.levels), own, axis=-1) for k, own in (cells | columns).items()}
        return replace(self, **wider)

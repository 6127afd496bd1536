"""A treatment effect under every pair of shifts of two arms' drawn values."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import batched, product
from typing import Any

import numpy as np

from unmiss.inference.levels import Level
from unmiss.inference.shifts import Shift
from unmiss.inference.summary import build_methods_section
from unmiss.inference.tipping import list_amounts
from unmiss.report import study_plots
from unmiss.report.page import Figure, Listing, Page, Plot, Section
from unmiss.report.result import Report
from unmiss.report.wording import number, p_figure, records, short
from unmiss.table.table import Table

_STEP_COUNT = 4  # in each direction


class TippingGrid(Report):
    """A pooled estimate under each pair of shifts. It prints as text, shows in a notebook, and has `to_html`.

    Attributes
    ----------
    table : table
        `treated_shift, control_shift, estimate, lower, upper, p_value`, and `tipped`: whether the interval holds zero
        although it did not without a shift, or the reverse, or has passed to the other side of zero.
    methods : str
        Sentences for a paper.

    Examples
    --------
    >>> import polars as pl, unmiss
    >>> pets = pl.DataFrame({"kilos": [4.1, 3.2, 5.3, 3.6, None, None] * 9, "pet": ["cat", "hen"] * 27})
    >>> len(unmiss.analyze(pets, "kilos ~ pet", m=5).tipping_grid("pet", shifts=[-1, 1]).table)
    9
    """

    def __init__(
        self,
        term: str,
        shift: Shift,
        arms: tuple[Level, Level],
        table: Table,
        estimate_at: Callable[[float, float], dict[str, float]],
        shifts: Sequence[float] | None,
        extra_methods: Sequence[str],
    ) -> None:
        amounts = list_amounts(shift, table, shifts, _STEP_COUNT)
        pairs = list(product(amounts, amounts))
        rows = [{"treated_shift": pair[0], "control_shift": pair[1], **estimate_at(*pair)} for pair in pairs]
        self._columns = columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
        sides = 1 * (columns["lower"] > 0) - (columns["upper"] < 0)
        initial_side = sides[pairs.index((0, 0))]
        columns["tipped"] = tipped_mask = sides != initial_side
        self.table = table.frame.build_table(columns)

        treated, control = (f"{table.names[arm.column_index]} = {short(arm)}" for arm in arms)
        subject, limits = shift.subject(table), f"{amounts[0]:g} to {amounts[-1]:g}"
        sentence = (
            f"In a tipping point analysis, {limits} was added to {subject} separately where {treated} and where "
            f"{control}, and {term} was estimated again under each of the {len(pairs)} pairs of shifts."
        )
        self.methods = " ".join([sentence, *extra_methods])
        reading = f"No pair of shifts from {limits} of {subject} changes the conclusion on {term}."
        if tipped_mask.any():
            nearest = min(np.array(pairs)[tipped_mask].tolist(), key=lambda pair: (np.hypot(*pair), abs(pair[1])))
            reading = (
                f"The conclusion on {term} changes under {tipped_mask.sum()} of {len(pairs)} pairs of shifts. The "
                f"nearest adds {nearest[0]:+g} to {subject} where {treated}, and {nearest[1]:+g} where {control}."
            )
        cells = [
            Figure(f"{p_figure(p_value)}{'*' if is_tipped else ' '}")
            for p_value, is_tipped in zip(columns["p_value"], tipped_mask, strict=True)
        ]
        listing = Listing(
            ["shift", *(f"{amount:g} " for amount in amounts)],
            [
                [number(amount), *row]
                for amount, row in zip(amounts, batched(cells, len(amounts), strict=True), strict=True)
            ],
            whole=True,
        )
        lower, upper, p_values = (columns[name].reshape(len(amounts), -1) for name in ("lower", "upper", "p_value"))
        margins = lower if initial_side > 0 else -upper if initial_side else np.minimum(-lower, upper)
        plot = Plot(
            "The p-value under each pair of shifts. The conclusion changes in the shaded region.",
            partial(study_plots.plot_tipping_grid, np.array(amounts), p_values, margins, treated, control),
        )
        legend = f"P-values. Rows shift {treated}, and columns {control}. A star marks a changed conclusion."
        sections = [Section(f"Tipping grid of {term}", [listing, legend, plot]), build_methods_section(self.methods)]
        super().__init__(Page("Tipping grid", [(str(len(pairs)), "pairs of shifts")], [reading], sections))

    def to_dict(self) -> dict[str, Any]:
        """The result as JSON can hold it.

        Returns
        -------
        dict

        Examples
        --------
        >>> import polars as pl, unmiss
        >>> pets = pl.DataFrame({"kilos": [4.1, 3.2, 5.3, 3.6, None, None] * 9, "pet": ["cat", "hen"] * 27})
        >>> list(unmiss.analyze(pets, "kilos ~ pet", m=5).tipping_grid(shifts=[1]).to_dict())
        ['table', 'methods']
        """
        return {"table": records(self._columns), "methods": self.methods}

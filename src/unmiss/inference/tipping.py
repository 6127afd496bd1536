"""The shift at which a conclusion changes."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import pairwise
from typing import Any

import numpy as np

from unmiss.errors import InputError
from unmiss.inference.shifts import Shift
from unmiss.inference.summary import build_methods_section
from unmiss.report import plots
from unmiss.report.page import Listing, Page, Plot, Section
from unmiss.report.result import Report
from unmiss.report.wording import number, p_figure, records
from unmiss.table.table import Table

_STEP_COUNT = 6  # in each direction
_STEP_DEVIATIONS, _STEP_LOG_ODDS = 0.5, 1.0
_REFINEMENTS = 3


class TippingPoint(Report):
    """A term's pooled estimate under each shift. It prints as text, shows in a notebook, and has `to_html`.

    Attributes
    ----------
    table : table
        `shift, estimate, lower, upper, p_value`.
    point : float or None
        The shift nearest to none at which the interval first holds zero, or first leaves it if it held it to begin
        with. None if no shift that was tried does that.
    methods : str
        Sentences for a paper.

    Examples
    --------
    >>> import polars as pl, unmiss
    >>> pets = pl.DataFrame({"kilos": [4.1, 3.2, 5.3, 3.6, 4.4, None] * 9, "pet": ["cat", "hen"] * 27})
    >>> unmiss.analyze(pets, "kilos ~ pet", m=5).tipping_point(shifts=[1, 2]).table["shift"].to_list()
    [0.0, 1.0, 2.0]
    """

    def __init__(
        self,
        term: str,
        shift: Shift,
        table: Table,
        pooled_at: Callable[[float], dict[str, float]],
        shifts: Sequence[float] | None,
        extra_methods: Sequence[str],
    ) -> None:
        amounts, pooled_at = list_amounts(shift, table, shifts, _STEP_COUNT), cache(pooled_at)
        rows = [{"shift": amount, **pooled_at(amount)} for amount in amounts]
        self._columns = {name: np.array([row[name] for row in rows]) for name in rows[0]}
        self.table, start = table.frame.build_table(self._columns), pooled_at(0.0)
        side = (start["lower"] > 0) - (start["upper"] < 0)

        def margin(amount: float) -> float:
            """Above zero while the conclusion stands."""
            own = pooled_at(amount)
            return own["lower"] if side > 0 else -own["upper"] if side else min(-own["lower"], own["upper"])

        found = [
            _crossing(margin, own) for own in ([a for a in amounts if a >= 0], [a for a in amounts if a <= 0][::-1])
        ]
        self.point = min((own for own in found if own is not None), key=abs, default=None)
        change, subject = "holds zero" if side else "leaves out zero", shift.subject(table)
        reading = (
            f"The interval of {term} never {change} when {amounts[0]:g} to {amounts[-1]:g} is added to {subject}."
            if self.point is None
            else f"The interval of {term} first {change} when {self.point:+.3g} is added to {subject}."
        )
        sentence = (
            f"In a tipping point analysis, {amounts[0]:g} to {amounts[-1]:g} was added to {subject}, and {term} was "
            "estimated again under each shift."
        )
        self.methods = " ".join([sentence, *extra_methods])
        cells = [
            [*(number(row[name]) for name in ("shift", "estimate", "lower", "upper")), p_figure(row["p_value"])]
            for row in rows
        ]
        plot = Plot(
            "The pooled estimate and its interval.",
            partial(plots.tipping, np.array(list(self._columns.values())[:4]), self.point, term),
        )
        section = Section(
            f"Tipping point of {term}", [Listing(["shift", "estimate", "lower", "upper", "p"], cells), plot]
        )
        super().__init__(
            Page(
                "Tipping point", [(str(len(rows)), "shifts")], [reading], [section, build_methods_section(self.methods)]
            )
        )

    def to_dict(self) -> dict[str, Any]:
        """The result as JSON can hold it.

        Returns
        -------
        dict

        Examples
        --------
        >>> import polars as pl, unmiss
        >>> pets = pl.DataFrame({"kilos": [4.1, 3.2, 5.3, 3.6, 4.4, None] * 9, "pet": ["cat", "hen"] * 27})
        >>> unmiss.analyze(pets, "kilos ~ pet", m=5).tipping_point(shifts=[-1]).to_dict()["point"] is None
        True
        """
        return {"point": self.point, "table": records(self._columns), "methods": self.methods}


def list_amounts(shift: Shift, table: Table, amounts: Sequence[float] | None, step_count: int) -> list[float]:
    """Return 0 and the given `amounts` in ascending order, or by default `step_count` steps in each direction."""
    if amounts is None:
        column = table.schema.columns[shift.position]
        step = _STEP_DEVIATIONS * column.scale * column.unit if shift.raised(table) is None else _STEP_LOG_ODDS
        return [float(f"{float(f'{step:.1g}') * k:.3g}") for k in range(-step_count, step_count + 1)]
    try:
        return sorted({0.0, *np.asarray_chkfinite(list(amounts), float).tolist()})
    except TypeError, ValueError:
        raise InputError(f"shifts must be a list of numbers, not {amounts!r}.") from None


def _crossing(margin: Callable[[float], float], amounts: Sequence[float]) -> float | None:
    """Where the margin first falls to zero along these shifts, by false position."""
    for inside, outside in pairwise(amounts):
        if margin(outside) <= 0:
            for step in range(_REFINEMENTS + 1):
                guess = inside + (outside - inside) * margin(inside) / (margin(inside) - margin(outside))
                if step < _REFINEMENTS:
                    inside, outside = (guess, outside) if margin(guess) > 0 else (inside, guess)
            return guess
    return None

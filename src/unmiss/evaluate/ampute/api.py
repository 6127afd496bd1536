"""Make gaps on purpose, to test how well they are filled."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from unmiss.errors import InputError
from unmiss.evaluate.ampute.mechanisms import checked_mechanism, checked_rate, hide
from unmiss.forks import fork_safe
from unmiss.parameters import Columns, MissingValues, Seed, TableLike
from unmiss.seeding import seed_from
from unmiss.structure.base import DetectionOptions
from unmiss.structure.detect import detect_panel, detect_structures
from unmiss.table.column import NOT_APPLICABLE_REASONS
from unmiss.table.settings import ColumnSettings
from unmiss.table.table import Table


@dataclass(frozen=True)
class Amputation:
    """A table with new gaps. `n_observed` counts the cells that could have been hidden."""

    table: Any
    mechanism: str
    n_hidden: int
    n_observed: int
    drivers: dict[Any, Any]
    untouched: list[Any]


@fork_safe
def ampute(
    table: TableLike,
    rate: float = 0.2,
    mechanism: str = "mcar",
    *,
    only: Columns = None,
    exclude: Columns = None,
    categorical: Columns = None,
    numeric: Columns = None,
    missing_values: MissingValues = None,
    keep: MissingValues = None,
    random_state: Seed = 0,
) -> Any:
    """Return a copy of a table with a share of its observed cells hidden.

    Parameters
    ----------
    table : pandas, polars or pyarrow table, or array
    rate : float
        The share of observed cells to hide, exactly. Identifiers and free text are neither hidden nor counted.
    mechanism : {"mcar", "mar", "mnar", "runs"}
        What a cell's chance of being hidden depends on: nothing; the value of another column, which stays whole; or
        its own value, with high values and randomly chosen labels the likeliest ("nmar" means the same). "runs" makes
        outages of about a twentieth of a series, from 3 to 24 rows, along the table's time or else its rows.
    only : names of columns, optional
        Hide cells in just these. Under "mar" the other columns drive their gaps.
    exclude : names of columns, optional
        Neither hide these nor let gaps depend on them.
    categorical, numeric, missing_values, keep, random_state
        As for `unmiss.Imputer`.

    Returns
    -------
    table
        A new one of the same library.

    Examples
    --------
    >>> import numpy as np, unmiss
    >>> int(np.isnan(unmiss.ampute(np.arange(100.0).reshape(50, 2), rate=0.3)).sum())
    30
    """
    settings = ColumnSettings(
        categorical=categorical, numeric=numeric, only=only, exclude=exclude, missing_values=missing_values, keep=keep
    )
    return amputation(
        detect_structures(table, DetectionOptions(settings, ["soft_limits"])).table, rate, mechanism, random_state
    ).table


def amputation(table: Table, rate: float, mechanism: str, random_state: Any) -> Amputation:
    """`ampute`, with an account of what was hidden."""
    rate, mechanism = checked_rate(rate), checked_mechanism(mechanism)
    if mechanism == "runs":
        table = detect_panel(table, needs_row_order=True)
    linking = table.schema.panel_spec.column_indices if table.schema.panel_spec else []
    columns = [
        j
        for j, column in enumerate(table.schema.columns)
        if column.skip_reason in (None, *NOT_APPLICABLE_REASONS)
        and not table.cells[j].missing_mask.all()
        and j not in linking
    ]
    if not columns:
        raise InputError("No column has cells to hide: each is empty, excluded, an identifier or free text.")
    hidden = hide(table, columns, rate, mechanism, np.random.default_rng(seed_from(random_state)))
    names = table.names
    return Amputation(
        table.frame.mask_cells(hidden.mask),
        mechanism,
        int(hidden.mask.sum()),
        int((~table.missing_mask)[:, columns].sum()),
        {names[j]: names[driver] for j, driver in hidden.drivers.items()},
        [names[j] for j in np.flatnonzero(~hidden.mask.any(axis=0))],
    )

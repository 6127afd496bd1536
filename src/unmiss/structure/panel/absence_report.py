"""Count the absent rows of any table, for the summaries of `fill` and `describe`."""

from unmiss.errors import InputError
from unmiss.structure.column_names import has_time_index_name
from unmiss.structure.panel.absent_rows import AbsentRows, SeriesKeys, find_absent_rows, fit_time_grid
from unmiss.structure.panel.search import PanelSearch
from unmiss.table.cells import to_key
from unmiss.table.panel_spec import PanelSpec
from unmiss.table.table import Table

_MIN_ROW_COUNT = 8  # Fewer times cannot show that they are regular.


def detect_absent_rows(table: Table) -> AbsentRows | None:
    """Return the rows that `add_rows=True` would insert, or None unless `table` is a regular series or has visits."""
    panel_spec = table.schema.panel_spec
    if table.frame.n_rows < _MIN_ROW_COUNT:
        return None
    if not (panel_spec and _has_explicit_time(SeriesKeys(table, panel_spec))):
        search = PanelSearch(table)
        if not search.has_explicit_time:
            return None
        group, time = search.select_series(None, None)
        names = [to_key(search.columns[index][0]) for index in (*group, *time)]
        panel_spec = PanelSpec(list(group), list(time), names, unpacks_clock=True)
    keys = SeriesKeys(table, panel_spec)
    try:
        return find_absent_rows(keys, fit_time_grid(keys)) if _has_explicit_time(keys) else None
    except InputError:
        return None


def _has_explicit_time(keys: SeriesKeys) -> bool:
    """Any other counter that orders the rows may be an identifier, which is free to skip values."""
    is_stated = any(key.role == "time" and key.source == "user" for key in keys.table.schema.panel_keys)
    return bool(keys.panel_spec.time_indices) and (
        is_stated or keys.is_dated or has_time_index_name(keys.time_names[0])
    )


def format_absent_rows(absent: AbsentRows) -> str:
    verb, pronoun = ("is", "it") if len(absent) == 1 else ("are", "them")
    return f"{absent} {verb} absent. To insert and fill {pronoun}, use --add-rows (add_rows=True)."

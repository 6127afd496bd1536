"""The list of detected structures, as every summary and report shows it."""

from collections.abc import Sequence

from unmiss.report.page import Listing, Section
from unmiss.report.wording import names, short
from unmiss.structure.base import Structure

_MAX_ROW_COUNT = 200
_HEADERS = ["structure", "columns", "source", "override"]


def build_structure_sections(structures: Sequence[Structure]) -> list[Section]:
    """Return one section, or none if there is no structure. As text, it lacks the descriptions."""
    rows = [
        [s.kind, names(s.columns), s.source or "", s.override, short(s.description, 300)]
        for s in structures[:_MAX_ROW_COUNT]
    ]
    listing = Listing([*_HEADERS, "description"], rows, len(structures), text_column_count=len(_HEADERS))
    return [Section("Detected structure", [listing])] if rows else []


def list_structure_rows(structures: Sequence[Structure]) -> list[list[str]]:
    """Return a header and one row per kind and source, for a terminal: without descriptions or Python's names."""
    columns_by_key: dict[tuple[str, str, str], dict[str, None]] = {}
    for structure in structures:
        key = structure.kind, structure.source or "", structure.override.partition(" (")[0]
        columns_by_key.setdefault(key, {}).update(dict.fromkeys(structure.columns))
    rows = [
        [kind, names(list(columns), 3), source, option] for (kind, source, option), columns in columns_by_key.items()
    ]
    return [_HEADERS, *rows]

"""Tell the user about cells that may be missing values in disguise."""

import warnings
from typing import Any

from unmiss.errors import listing
from unmiss.structure.censoring.messages import format_ambiguities, format_not_done_words
from unmiss.structure.censoring.stated_limits import get_ambiguous_words
from unmiss.structure.missing_codes import warn_about_codes
from unmiss.table.censoring import parse_limit
from unmiss.table.column import SkipReason
from unmiss.table.table import Table

_MAX_QUOTED_COUNT = 8


def list_limit_ambiguities(table: Table) -> list[str]:
    """Return a sentence on zeros that may be censored, and one on words such as ND, which have two meanings."""
    words_by_column = {
        name: words
        for name, column, cells in zip(table.names, table.schema.columns, table.cells, strict=True)
        if column.censoring
        and column.censoring.is_ambiguous
        and (words := get_ambiguous_words(cells, column.protected_values))
    }
    zero_column_names = [table.names[index] for index in table.suspect_zero_indices]
    return [*format_ambiguities(zero_column_names, words_by_column), *format_not_done_words(table.schema)]


def warn_about_ambiguities(table: Table) -> None:
    """Warn about suspected codes, ambiguous limits and repeated text among numbers. The command has its own notes."""
    warn_about_codes(table.suspected_codes)
    for sentence in list_limit_ambiguities(table):
        warnings.warn(sentence, stacklevel=3)
    if texts_by_column := _find_repeated_texts(table):
        texts = sorted(set().union(*texts_by_column.values()))[:_MAX_QUOTED_COUNT]
        warnings.warn(
            f"{listing(texts)} comes again and again among the numbers of {listing(texts_by_column)}. It is kept, and "
            f"not learned from. If it marks a gap, pass missing_values={texts}.",
            stacklevel=3,
        )


def _find_repeated_texts(table: Table) -> dict[Any, list[str]]:
    texts_by_column: dict[Any, list[str]] = {}
    for name, column, cells in zip(table.names, table.schema.columns, table.cells, strict=True):
        if not column.has_unparsed_values or column.skip_reason is SkipReason.EXCLUDED:
            continue
        counts = dict(zip(cells.labels, cells.count_levels(), strict=True))
        for text in cells.get_unparsed_labels():
            is_limit = column.censoring and parse_limit(text)
            if counts[text] > 1 and not is_limit and text not in column.protected_values:
                texts_by_column.setdefault(name, []).append(text)
    return texts_by_column

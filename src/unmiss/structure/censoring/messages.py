"""Report a table's detection limits, as records and as messages."""

from shlex import quote
from typing import Any

from unmiss.errors import listing
from unmiss.table.schema import Schema

_MAX_LISTED_COLUMN_COUNT = 3


def get_limit_records(schema: Schema) -> list[dict[str, Any]]:
    """Return a record per soft limit, one for the columns whose stated limits are kept, and one for those replaced."""
    records: list[dict[str, Any]] = []
    for limit in schema.soft_limits:
        record = {
            "kind": "per_feature" if limit.is_per_feature else "soft",
            "columns": [schema.columns[index].name for index in limit.column_indices],
            "features": "rows" if limit.features_in_rows else "columns",
            "scale": "raw" if limit.is_multiplicative else "logged",
        }
        records.append(record | dict(zip(("weak_rate", "strong_rate"), limit.missing_rates, strict=False)))
    for is_replaced in (False, True):
        column_names = [
            column.name
            for column in schema.columns
            if column.censoring and column.censoring.stated_count and column.censoring.is_replaced == is_replaced
        ]
        if column_names:
            records.append({"kind": "stated", "columns": column_names, "replaced": is_replaced})
    return records


def format_limit(record: dict[str, Any]) -> str:
    """Format a `record` from `get_limit_records`. Descriptions, fills and draws all use this message."""
    column_names = listing(record["columns"], _MAX_LISTED_COLUMN_COUNT)
    if record["kind"] == "soft":
        return (
            f"Low values drop out of {column_names}, as below a detection limit: {record['weak_rate']:.0%} of the "
            f"cells are gaps in the weakest tenth of the {record['features']}, and {record['strong_rate']:.0%} in the "
            "stronger half. Fills and draws allow for that; --no-censored (censored=False) stops it."
        )
    if record["kind"] == "per_feature":
        features = "Each row" if record["features"] == "rows" else "Each"
        return (
            f"{features} of {column_names} has its own detection limit: where a value is missing, the correlated "
            f"{record['features']} are low. Fills and draws allow for that; --no-censored (censored=False) stops it."
        )
    prefix = f"Cells that state a limit, such as <5 or ND, are read as censored numbers in {column_names}"
    if record["replaced"]:
        return f"{prefix}, and replaced."
    return f"{prefix}, and kept as typed. To replace them, name the column in --censored (censored=[...])."


def format_ambiguities(zero_column_names: list[Any], words_by_column: dict[Any, list[str]]) -> list[str]:
    """Format the messages about cells that may be either censored or not.

    `zero_column_names` are the columns whose zeros look censored. `words_by_column` maps a column name to its labels
    that may mean "not detected" or "not done".
    """
    messages = []
    if zero_column_names:
        column_names = listing(zero_column_names, _MAX_LISTED_COLUMN_COUNT)
        messages.append(
            f"The zeros in {column_names} gather among the weakest features, like values below a detection limit. "
            "If they are gaps, pass --na 0 (missing_values=0). If they are real, pass --keep 0 (keep=0)."
        )
    words = sorted(set().union(*words_by_column.values()))
    if words:
        column_names = listing(words_by_column, _MAX_LISTED_COLUMN_COUNT)
        options = " ".join(f"--na {quote(word)}" for word in words)
        messages.append(
            f'{listing(words)} in {column_names} is read as "not detected", and so as a low value. If it means '
            f'"not done", pass {options} (missing_values={words}).'
        )
    return messages


def format_not_done_words(schema: Schema) -> list[str]:
    """Format a message if some labels such as ND were inferred to be missing values."""
    columns = [column for column in schema.columns if column.not_done_words]
    if not columns:
        return []
    words = sorted({word for column in columns for word in column.not_done_words})
    column_names = listing([column.name for column in columns], _MAX_LISTED_COLUMN_COUNT)
    return [
        f'{listing(words)} in {column_names} is read as "not done", and so as missing: the other columns show that '
        'these values are not low. If it means "not detected", name the column in --censored (censored=[...]).'
    ]

"""Validate an SQL expression before polars parses it.

polars resolves table functions such as `read_csv` while it parses a subquery, so its parser must never see one.
"""

import re
from collections.abc import Mapping

_MAX_LENGTH = 100_000  # characters
_MAX_OPERATOR_COUNT = 400  # The time that polars takes to parse a chain of operators is cubic in their number.

# Comments, dollar quotes and prefixed strings such as E'..' are not tokens: in them, polars and this pattern could
# disagree on where a quoted string ends. Nor is a number with a suffix, which polars would split into two tokens.
_TOKEN = re.compile(
    r"""\s++|(?<![\w&])'(?:[^']|'')*+'|(?<![\w&])"(?P<quoted>(?:[^"]|"")*+)"|`(?P<backticked>[^`]*+)`(?!`)"""
    r"|(?P<word>[A-Za-z_]\w*+)|\d++(?:\.\d*+)?+(?:[eE][-+]?\d++)?+(?!\w)|(?!--|/\*|//)[-+*/%<>=!~|&^(),.:\[\]]"
    r"|[^\x00-\x7f]",
    re.ASCII,
)
_OPERATORS = {*"-+*/%<>=~|&^", "AND", "OR", "XOR"}
_QUERY_KEYWORDS = {"SELECT", "FROM", "WITH", "VALUES", "TABLE", "JOIN", "INSERT", "UPDATE", "DELETE", "MERGE"}
_FUNCTIONS_WITH_FROM = {"EXTRACT", "SUBSTRING", "SUBSTR", "TRIM", "OVERLAY"}


def sanitize_expression(expression: str, aliases: Mapping[str, str]) -> str:
    """Return `expression` with its quoted column names replaced by their `aliases`.

    Raise ValueError unless it is a scalar expression. A column that is named like a query keyword gets quotes.
    """
    if not isinstance(expression, str):
        raise ValueError("it must be a string")
    if len(expression) > _MAX_LENGTH:
        raise ValueError(f"it has {len(expression):,} characters, and the limit is {_MAX_LENGTH:,}")
    parts, open_calls, previous, offset = [], [""], "(", 0
    while offset < len(expression):
        if not (token := _TOKEN.match(expression, offset)):
            raise ValueError(f"unsupported syntax at {expression[offset : offset + 20]!r}")
        text, offset = token[0], token.end()
        name = token["quoted"].replace('""', '"') if token["quoted"] else token["backticked"]
        keyword = (token["word"] or "").upper()
        is_argument_separator = keyword == "FROM" and (
            previous == "DISTINCT" or (open_calls[-1] in _FUNCTIONS_WITH_FROM and previous != "(")
        )
        if keyword in _QUERY_KEYWORDS and not is_argument_separator:
            if text not in aliases:
                raise ValueError(
                    f"{text} belongs to a query, and only expressions over the table's columns are allowed"
                )
            name = text
        if text == "(":
            open_calls.append(previous)
        elif text == ")" and len(open_calls) > 1:
            open_calls.pop()
        if not text.isspace():
            previous = text.upper()
        parts.append(text if name not in aliases else '"' + aliases[name].replace('"', '""') + '"')
    if sum(part.upper() in _OPERATORS for part in parts) > _MAX_OPERATOR_COUNT:
        raise ValueError(f"it has over {_MAX_OPERATOR_COUNT} operators")
    return "".join(parts)

"""Split a column name or a label into words."""

import re
from typing import Any

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


def split_words(name: Any) -> list[str]:
    return [word.lower() for word in _WORDS.findall(name)] if isinstance(name, str) else []

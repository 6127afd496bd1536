"""The exception for a user's mistake, the warnings, and wording that several messages share."""

import sys
from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input or a bad option. The message names the cause and, where there is one, the remedy.

    Attributes
    ----------
    args : tuple
        The message, as in any `ValueError`.

    Examples
    --------
    >>> import unmiss
    >>> unmiss.ampute([[1], [2]], rate=20)
    Traceback (most recent call last):
    unmiss.errors.InputError: The rate must be a share above 0 and below 1, not 20. For 20%, write 0.2.
    """


class UnfilledWarning(UserWarning):
    """Missing values remain in columns that were taken for identifiers or text, or where they may not apply.

    Attributes
    ----------
    args : tuple
        The message, which names the columns and the reason for each.

    Examples
    --------
    >>> import warnings, polars as pl, unmiss
    >>> with warnings.catch_warnings(action="ignore", category=unmiss.UnfilledWarning):
    ...     unmiss.fill(pl.DataFrame({"x": [1.5, 2.5, 4.0], "seen": ["yes", None, "yes"]}))["seen"].null_count()
    1
    """


class DriftWarning(UserWarning):
    """The observed cells of new rows break a rule that held at fit, so the fills that follow it may be wrong.

    Attributes
    ----------
    args : tuple
        The message, which names the rules.

    Examples
    --------
    >>> import warnings, unmiss
    >>> warnings.simplefilter("error", unmiss.DriftWarning)  # so that a service refuses such rows
    >>> warnings.simplefilter("default", unmiss.DriftWarning)
    """


def get_own_directories() -> tuple[str, ...]:
    """Return the directories that a warning skips to reach its caller. scikit-learn wraps `transform`."""
    return tuple(sys.modules[name].__path__[0] for name in ("unmiss", "sklearn") if name in sys.modules)


def listing(items: Iterable[object], most: int = 8) -> str:
    """Quote the first few items and count the rest."""
    return join_items([repr(item) for item in items], most)


def join_items(texts: Sequence[str], max_count: int = 8) -> str:
    """Join the first `max_count` texts with commas, and count the rest."""
    rest = f" and {len(texts) - max_count:,} more" if len(texts) > max_count else ""
    return ", ".join(texts[:max_count]) + rest


def unknown(what: str, name: object, known: Sequence[object]) -> InputError:
    """The error for a name that is not among the known ones, with the likeliest intended name."""
    close = get_close_matches(str(name), [str(item) for item in known], n=1)
    hint = f" Did you mean {close[0]!r}?" if close and close[0] != str(name) else ""
    return InputError(f"Unknown {what} {name!r}.{hint} Choose from {listing(known, most=12)}.")

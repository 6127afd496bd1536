"""Check numeric and named settings. Each function returns the value as a plain Python one."""

from collections.abc import Sequence
from math import inf
from numbers import Integral, Real
from typing import Any

from unmiss.errors import InputError, unknown


def count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of {least} or more, not {value!r}.")
    return int(value)


def count_or_none(name: str, value: Any, least: int = 1) -> int | None:
    return None if value is None else count(name, value, least)


def number(name: str, value: Any, *, positive: bool = False, below: float = inf, most: float = inf) -> float:
    """A finite number that is not negative."""
    real = float(value) if isinstance(value, Real) and not isinstance(value, bool) else -1.0
    if not (0 <= real < below and real <= most and (real > 0 or not positive)):
        lower = "above 0" if positive else "of at least 0"
        upper = f" and below {below:g}" if below < inf else f" and at most {most:g}" if most < inf else ""
        raise InputError(f"{name} must be a number {lower}{upper}, not {value!r}.")
    return real


def option[Option](name: str, value: Any, options: Sequence[Option]) -> Option:
    if not (value is None or isinstance(value, str)) or value not in options:
        raise unknown(name, value, options)
    return options[options.index(value)]


def layer_sizes(name: str, value: Any) -> tuple[int, ...]:
    sizes = tuple(value) if hasattr(value, "__iter__") else (value,)
    if not sizes or isinstance(value, str):
        raise InputError(f"{name} must list one or more layer sizes, such as (64, 32), not {value!r}.")
    return tuple(count(f"Each size in {name}", size) for size in sizes)

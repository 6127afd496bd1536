"""Memoization of methods for the lifetime of their instance."""

from collections.abc import Callable
from functools import wraps
from typing import Any, cast


def memoize_method[Method: Callable[..., Any]](method: Method) -> Method:
    """Cache the results of `method` by its positional arguments. Callers must not modify a result.

    The cache is stored in the instance, because `functools.cache` would keep every instance and its table alive.
    """

    @wraps(method)
    def call_method(self: Any, *arguments: Any) -> Any:
        cache = vars(self).setdefault("_method_cache", {})
        key = (method, arguments)
        if key not in cache:
            cache[key] = method(self, *arguments)
        return cache[key]

    return cast(Method, call_method)

"""Keep working in a forked process, such as a worker of `multiprocessing` or of a preloading web server.

A fork copies no threads, so polars and JAX wait there for ever on those that they started in the parent. A call that
would use them is passed to a fresh interpreter, which the worker starts once and which ends with it.
"""

import functools
import os
import sys
import warnings
from collections.abc import Callable
from threading import Lock
from typing import Any, cast
lazy import pickle
lazy import subprocess
lazy from pkgutil import resolve_name

from unmiss.streams import collect_table, read_arrow_stream

_SERVER = "import sys; sys.path[:] = sys.argv[1:]; from unmiss.forks import _serve; _serve()"
_THREADED = {"polars": {"polars", "pyarrow"}, "jax": None}  # The inputs that need each library; None for any.


class _Fork:
    """This process, with the threaded libraries that it inherited."""

    def __init__(self, forked: bool = True) -> None:
        self.inherited = [name for name in _THREADED if forked and name in sys.modules]
        self.lock = Lock()
        self.server: Any = None

    def would_hang(self, arguments: list[Any]) -> bool:
        given = {type(argument).__module__.partition(".")[0] for argument in arguments}
        return any(not given.isdisjoint(_THREADED[name] or given) for name in self.inherited)

    def call(self, *request: Any) -> Any:
        from cloudpickle import dumps  # It can send a class that the user's script defines.

        with self.lock:
            pipe = subprocess.PIPE
            server = self.server or subprocess.Popen([sys.executable, "-c", _SERVER, *sys.path], -1, None, pipe, pipe)
            self.server = None  # After an interruption it would be out of step.
            pickle.dump(dumps(request), server.stdin)  # type: ignore[arg-type]
            server.stdin.flush()  # type: ignore[union-attr]
            reply, self.server = pickle.load(server.stdout), server  # type: ignore[arg-type]
        return pickle.loads(reply)


_fork = _Fork(forked=False)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _Fork.__init__(_fork))


def fork_safe[Entry: Callable[..., Any]](function: Entry) -> Entry:
    """Mark a public function or an estimator's method, which uses polars only for polars or pyarrow arguments.

    `function` receives an Arrow stream or a LazyFrame as an in-memory table, so each is evaluated exactly once.
    """
    return _delegate_if(_fork.would_hang, function)


def fork_safe_polars[Entry: Callable[..., Any]](function: Entry) -> Entry:
    """Mark a function that uses polars whatever its arguments are."""
    return _delegate_if(lambda _: "polars" in _fork.inherited, function)


def _delegate_if[Entry: Callable[..., Any]](would_hang: Callable[[list[Any]], bool], function: Entry) -> Entry:
    name = f"{function.__module__}:{function.__qualname__}"

    @functools.wraps(function)
    def entry(*arguments: Any, **keywords: Any) -> Any:
        # A stream cannot be pickled, so it is read in this process. A LazyFrame is collected where polars can run.
        arguments, keywords = _map_arguments(read_arrow_stream, arguments, keywords)
        if not (_fork.inherited and would_hang([*arguments, *keywords.values()])):
            arguments, keywords = _map_arguments(collect_table, arguments, keywords)
            return function(*arguments, **keywords)
        result, error, caught, fitted = _fork.call(name, arguments, keywords)
        for warning in caught:
            warnings.warn(warning, stacklevel=2)
        if error is not None:
            raise error
        if fitted is not None:
            vars(arguments[0]).update(vars(fitted))
        return arguments[0] if fitted is not None and result is fitted else result

    return cast(Entry, entry)


def _map_arguments(
    convert: Callable[[Any], Any], arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    return tuple(map(convert, arguments)), {name: convert(value) for name, value in keywords.items()}


def _serve() -> None:
    from cloudpickle import dumps

    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever else is printed must stay out of the replies.
    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        result = error = fitted = None
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                name, arguments, keywords = pickle.loads(pickle.load(sys.stdin.buffer))
                result = resolve_name(name)(*arguments, **keywords)
                fitted = arguments[0] if ".fit" in name else None
            except Exception as raised:
                error = raised
        pickle.dump(dumps((result, error, [warning.message for warning in caught or ()], fitted)), replies)
        replies.flush()

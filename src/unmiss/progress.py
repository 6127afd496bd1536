"""Progress of long jobs, on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Lock
from typing import Any

Progress = Callable[[str, int, int], None]
"""Called with a stage's name, the steps done and the steps in all."""

_PATIENCE_SECONDS = 2.0


def silent(stage: str, done: int, total: int) -> None:
    """Report no progress."""


def is_watched() -> bool:
    """Whether a person is at a terminal or in a notebook."""
    return (sys.stderr is not None and sys.stderr.isatty()) or "ipykernel" in sys.modules


@contextmanager
def progress_bar(verbose: bool | None) -> Iterator[Progress]:
    """Show progress always, never, or (for None) once a job at a terminal or in a notebook proves long."""
    watched = is_watched()
    if not (watched if verbose is None else verbose):
        yield silent
        return
    line = _Line(time.monotonic() + (0 if verbose else _PATIENCE_SECONDS), redraws=watched)
    try:
        yield line.show
    finally:
        line.clear()


class _Line:
    """One line that is redrawn in place or, in a log, written again at each tenth of a stage."""

    def __init__(self, start: float, redraws: bool) -> None:
        self._start, self._redraws = start, redraws
        self._shown: Any = None
        self._width = 0
        self._lock = Lock()

    def show(self, stage: str, done: int, total: int) -> None:
        share = min(1.0, done / max(total, 1))
        state = stage, int(share * (100 if self._redraws else 10))
        with self._lock:
            if state == self._shown or time.monotonic() < self._start:
                return
            self._shown = state
            text = f"{stage} [{'#' * round(20 * share):-<20}] {done:,}/{total:,}"
            sys.stderr.write(f"\r{text:<{self._width}}" if self._redraws else f"{text}\n")
            sys.stderr.flush()
            self._width = len(text)

    def clear(self) -> None:
        if self._redraws and self._width:
            sys.stderr.write(f"\r{'':<{self._width}}\r")
            sys.stderr.flush()

"""Run serial, GIL-free kernels over fixed blocks, so that results do not depend on the number of threads."""

import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from os import cpu_count, environ
from threading import Lock
from typing import Any


def thread_count(n_jobs: int | None) -> int:
    """Threads to use. `None` is every core, or the share that joblib or Dask gave this worker."""
    if n_jobs is not None and n_jobs > 0:
        return n_jobs
    cores = _usable_cores()
    if n_jobs is not None:
        return max(1, cores + 1 + n_jobs)
    share = environ.get("OMP_NUM_THREADS", "")
    return min(cores, int(share)) if share.isdigit() and int(share) > 0 else cores


def _usable_cores() -> int:
    if sys.platform == "linux":
        from os import sched_getaffinity

        return len(sched_getaffinity(0))
    return cpu_count() or 1


def parallel_map[Item, Result](function: Callable[[Item], Result], items: Iterable[Item], threads: int) -> list[Result]:
    """Apply a function to each item, keeping their order."""
    work = list(items)
    # Matrix products that started threads of their own would only fight these.
    with matrix_threads(1):
        if threads == 1 or len(work) < 2:
            return [function(item) for item in work]
        pool = ThreadPoolExecutor(min(threads, len(work)))
        try:
            return list(pool.map(function, work))
        finally:
            pool.shutdown(cancel_futures=True)


class SharedSetting:
    """A setting of the whole process: the first thread to enter applies it, and the last to leave undoes it."""

    def __init__(self, setting: Callable[..., AbstractContextManager[Any]]) -> None:
        self._setting, self._lock, self._undo, self._users = setting, Lock(), ExitStack(), 0

    @contextmanager
    def __call__(self, *arguments: Any) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._undo.enter_context(self._setting(*arguments))
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._undo.close()


@SharedSetting
def matrix_threads(threads: int) -> Any:
    """Limit the threads of matrix products."""
    return _blas().limit(limits=threads)


@cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def blocks(length: int, size: int) -> list[slice]:
    """Consecutive slices of at most `size` that cover `range(length)`."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]

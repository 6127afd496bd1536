"""Run a task for each of many items with Dask: on the current scheduler, or on a cluster named by its address."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any
from uuid import uuid4

from unmiss.errors import InputError
from unmiss.parallel import blocks

CONNECT_SECONDS = 10.0
WORKER_SECONDS = 60.0
_RESULTS_PER_MERGE = 8


def held(value: Any) -> Any:
    """A value as one node of a graph: it travels once to each worker, and can be sent again if that worker dies."""
    from dask import delayed, is_dask_collection

    return value if is_dask_collection(value) else delayed(value, name=f"unmiss-{uuid4().hex}", traverse=False)


def map_tasks(
    task: Callable[..., Any],
    items: Iterable[tuple[Any, ...]],
    *shared: Any,
    merge: Callable[[list[Any]], Any] | None = None,
    client: Any = None,
) -> Iterator[Any]:
    """`task(*item, *shared)` for each item, in order. With `merge`, the workers reduce the results to one."""
    import dask

    common = [held(value) for value in shared]
    calls = [dask.delayed(task)(*map(held, item), *common) for item in items]
    while merge and len(calls) > 1:
        calls = [dask.delayed(merge)(calls[block]) for block in blocks(len(calls), _RESULTS_PER_MERGE)]
    pending = list(client.compute(calls) if client else dask.compute(*calls))[::-1]
    while pending:  # Each result is let go once it is used.
        yield pending.pop().result() if client else pending.pop()


@contextmanager
def connected(scheduler: str) -> Iterator[Any]:
    """A client of the cluster at this address. Its failures become messages."""
    try:
        from distributed import Client, KilledWorker
        from distributed.client import FutureCancelledError
    except ImportError as error:
        raise InputError(
            "--scheduler needs Dask. Install it with: pip install 'dask[dataframe,distributed]'"
        ) from error
    try:
        if not scheduler.strip():  # Dask would start a cluster of its own.
            raise ValueError("no address")
        client = Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {scheduler!r}. Start one with `dask scheduler`, and give the address "
            "that it prints, as tcp://HOST:PORT."
        ) from error
    with closing(client):
        try:
            client.wait_for_workers(1, timeout=WORKER_SECONDS)
        except TimeoutError as error:
            raise InputError(f"The cluster has no workers. Start some with `dask worker {scheduler}`.") from error
        try:
            yield client
        except KilledWorker as error:
            raise InputError(
                "Workers died again and again on one file. Give each more memory or fewer threads, and check that "
                "they have this version of unmiss."
            ) from error
        except (FutureCancelledError, ConnectionError) as error:
            raise InputError(f"Lost the Dask scheduler at {scheduler}. Run the command again.") from error

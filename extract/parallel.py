"""Long work: running it ahead of its consumer, and telling how far it has come."""

import itertools
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# Called with a title and a total; gives a function that counts finished items.
Progress = Callable[[str, int], AbstractContextManager[Callable[[int], object]]]

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def no_progress(title: str, total: int) -> AbstractContextManager[Callable[[int], object]]:
    return nullcontext(lambda count: None)


def map_ahead(pool: Executor, work: Callable[[Item], Result], items: Iterable[Item], ahead: int) -> Iterator[Result]:
    """Like `pool.map`, but with at most `ahead` results waiting. The first ones start at once."""
    items = iter(items)
    running: deque[Future[Result]] = deque(pool.submit(work, item) for item in itertools.islice(items, ahead))

    def results() -> Iterator[Result]:
        try:
            for item in items:
                running.append(pool.submit(work, item))
                yield running.popleft().result()
            while running:
                yield running.popleft().result()
        finally:
            for future in running:
                future.cancel()

    return results()


def process_pool(workers: int, one_thread_each: bool) -> Any:
    """Return this command's pool of worker processes, at this size."""
    from loky import get_reusable_executor

    variables = _ONE_THREAD if one_thread_each else None
    return get_reusable_executor(
        workers, timeout=60, env=variables, initializer=_follow_parent, initargs=(os.getpid(),)
    )


def _follow_parent(parent: int) -> None:
    """Make a worker process end with its command, which alone answers Ctrl-C. An orphan would go on writing."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()

"""Running jobs on Dask, with only as many layers in memory as fit a budget."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask
from dask.callbacks import Callback
from threadpoolctl import threadpool_limits

from turnprobe.extract.errors import UserError
from turnprobe.pipelines.console import progress
from turnprobe.pipelines.options import job_count

_MEMORY_BUDGET = 3.0e9
_BUDGET_PER_JOB_ASKED = 0.75e9
_CONNECT_SECONDS = 10


@dataclass(frozen=True)
class Job:
    """Load once, run each step on what was loaded, then keep their results."""

    load: Callable[[], Any]
    steps: Sequence[Callable[[Any], Any]]
    finish: Callable[[list[Any]], None]
    loaded_bytes: float
    step_bytes: float


@dataclass(frozen=True)
class Scheduler:
    threads: int
    budget: float
    client: Any = None

    def run(self, title: str, jobs: Sequence[Job]) -> None:
        if not jobs:
            return
        finished: list[Any] = []
        steps: list[Any] = []
        for number, job in enumerate(jobs):
            loaded = dask.delayed(partial(_load, job.load))(finished[: self._first_beside(jobs, number)])
            own = [dask.delayed(step)(loaded) for step in job.steps]
            finished.append(dask.delayed(job.finish)(own))
            steps += own
        if self.client:
            from distributed import as_completed

            with progress(title, len(finished)) as advance:
                for future in as_completed(self.client.compute(finished), loop=self.client.loop):
                    future.result()
                    advance(1)
            return
        counted = {task.key for task in (*steps, *finished)}
        with (
            progress(title, len(counted)) as advance,
            Callback(posttask=lambda key, *_: advance(key in counted)),
            threadpool_limits(1),
        ):
            dask.compute(finished, scheduler="threads", num_workers=self.threads)

    def _first_beside(self, jobs: Sequence[Job], number: int) -> int:
        """Return the earliest job that may still be running when job `number` starts."""
        first = number
        while first > 0:
            together = jobs[first - 1 : number + 1]
            step_sizes = sorted((job.step_bytes for job in together for _ in job.steps), reverse=True)
            if sum(job.loaded_bytes for job in together) + sum(step_sizes[: self.threads]) > self.budget:
                break
            if len(together) > 2 and len(step_sizes) > 3 * self.threads:
                break
            first -= 1
        return first


def _load(load: Callable[[], Any], after: list[None]) -> Any:
    return load()


@contextmanager
def scheduler_for(jobs: int | None, address: str | None) -> Iterator[Scheduler]:
    """Use threads here, where numpy runs free of the interpreter's lock, or the Dask scheduler at `address`."""
    if address is None:
        yield Scheduler(job_count(jobs), max(_MEMORY_BUDGET, _BUDGET_PER_JOB_ASKED * (jobs or 0)))
        return
    from distributed import Client

    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UserError(
            f"No Dask scheduler answers at {address}. Check the address, or leave out --scheduler."
        ) from error
    with client:
        client.wait_for_workers(1)
        client.run(_one_blas_thread)
        workers = client.nthreads()
        yield Scheduler(sum(workers.values()), _MEMORY_BUDGET * len(workers), client)


def _one_blas_thread() -> None:
    import scipy.linalg  # noqa: F401  Its own BLAS must be loaded before it can be limited.

    threadpool_limits(1)

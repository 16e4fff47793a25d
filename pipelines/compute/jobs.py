"""Running jobs on Dask, with only as many layers in memory as fit a budget."""

import threading
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from turnprobe.pipelines.compute.cluster import connected, next_finished
from turnprobe.pipelines.console import progress
from turnprobe.pipelines.options import job_count

Keep = Callable[[Any], object]

_MEMORY_BUDGET = 3.0e9
_BUDGET_PER_JOB_ASKED = 0.75e9

# On a worker: what the latest job loaded, for its next steps. Reading it again beats sending it between workers.
_loading = threading.Lock()
_loaded: dict[str, Any] = {}


@dataclass(frozen=True)
class Job:
    """Load once, run each step on what was loaded, then make one result of theirs."""

    load: Callable[[], Any]
    steps: Sequence[Callable[[Any], Any]]
    finish: Callable[[list[Any]], Any]
    loaded_bytes: float
    step_bytes: float


@dataclass(frozen=True)
class Scheduler:
    threads: int
    budget: float
    client: Any = None

    def run(self, title: str, jobs: Sequence[Job], keep: Keep) -> None:
        """`keep` gets each job's result in this process, so that a cluster's workers write nothing."""
        if jobs:
            (self._run_on_cluster if self.client else self._run_here)(title, jobs, keep)

    def _run_here(self, title: str, jobs: Sequence[Job], keep: Keep) -> None:
        import dask
        from dask.callbacks import Callback

        finished: list[Any] = []
        steps: list[Any] = []
        for number, job in enumerate(jobs):
            loaded = dask.delayed(partial(_load, job.load))(finished[: self._first_beside(jobs, number)])
            own = [dask.delayed(step)(loaded) for step in job.steps]
            finished.append(dask.delayed(partial(_finish_and_keep, job.finish, keep))(own))
            steps += own
        counted = {task.key for task in (*steps, *finished)}
        with (
            progress(title, len(counted)) as advance,
            Callback(posttask=lambda key, *_: advance(key in counted)),
            threadpool_limits(1),
        ):
            dask.compute(finished, scheduler="threads", num_workers=self.threads)

    def _run_on_cluster(self, title: str, jobs: Sequence[Job], keep: Keep) -> None:
        running = set()
        for number, job in enumerate(jobs):
            submit, name = partial(self.client.submit, pure=False, priority=-number), uuid.uuid4().hex
            # Steps that share much loading go together, as the hundreds of pairs of the similarity maps do.
            size = -(-len(job.steps) // max(self.threads, 4))
            batches = [job.steps[first : first + size] for first in range(0, len(job.steps), size)]
            results = [submit(partial(_run_steps, name, job.load, batch)) for batch in batches]
            running.add(submit(partial(_finish, job.finish), results))
        with progress(title, len(running)) as advance:
            while running:
                for future in next_finished(self.client, running):
                    running.remove(future)
                    keep(future.result())
                    advance(1)
        self.client.run(_unload, on_error="ignore")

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


@contextmanager
def scheduler_for(jobs: int | None, address: str | None, run: Path) -> Iterator[Scheduler]:
    """Use threads here, where numpy runs free of the interpreter's lock, or the Dask scheduler at `address`."""
    if address is None:
        yield Scheduler(job_count(jobs), max(_MEMORY_BUDGET, _BUDGET_PER_JOB_ASKED * (jobs or 0)))
        return
    with connected(address, run, workers=job_count(jobs), threads=1) as client:
        yield Scheduler(sum(client.nthreads().values()), _MEMORY_BUDGET, client)


def _load(load: Callable[[], Any], after: list[None]) -> Any:
    return load()


def _run_steps(job: str, load: Callable[[], Any], steps: Sequence[Callable[[Any], Any]]) -> list[Any]:
    with _loading:
        if job not in _loaded:
            _unload()
            threadpool_limits(1)  # Here, so that it also holds for a worker that joins late.
            _loaded[job] = load()
        loaded = _loaded[job]
    return [step(loaded) for step in steps]


def _finish_and_keep(finish: Callable[[list[Any]], Any], keep: Keep, results: list[Any]) -> None:
    keep(finish(results))


def _finish(finish: Callable[[list[Any]], Any], batches: list[list[Any]]) -> Any:
    return finish([result for batch in batches for result in batch])


def _unload() -> None:
    _loaded.clear()

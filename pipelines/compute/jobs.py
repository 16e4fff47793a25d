"""The one way onto Dask: each job is a small graph, begun once it fits in memory beside those that are running."""

import threading
import uuid
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from turnprobe.pipelines.compute.cluster import connected, next_finished
from turnprobe.pipelines.compute.memory import require_address_space
from turnprobe.pipelines.console import progress
from turnprobe.pipelines.options import job_count

_MEMORY_BUDGET = 3.0e9
_BUDGET_PER_JOB_ASKED = 0.75e9
_FEWEST_BATCHES = 4


@dataclass(frozen=True)
class Job:
    """Load once, run each step on what was loaded, then make one result of theirs."""

    load: Callable[[], Any]
    steps: Sequence[Callable[[Any], Any]]
    finish: Callable[[list[Any]], Any]
    loaded_bytes: float
    step_bytes: float
    effort: float = 1.0  # a step's time for each of its bytes, as a share of the curve's. Only for the time left


class Scheduler:
    def __init__(self, workers: "_Threads | _Cluster") -> None:
        self._workers = workers

    def run(self, title: str, jobs: Sequence[Job], keep: Callable[[Any], object]) -> None:
        """`keep` gets each job's result in this process, so that a cluster's workers write nothing."""
        waiting, running = deque(jobs), dict[Any, Job]()
        whole, done = sum(map(_work, jobs)), 0.0
        with progress(title, 100) as advance, threadpool_limits(1):
            while waiting or running:
                threads, budget = self._workers.size()
                while waiting and (not running or self._fit([*running.values(), waiting[0]], threads, budget)):
                    job = waiting.popleft()
                    running[self._workers.begin(job, _graph(job, threads), priority=len(waiting))] = job
                for future in self._workers.next_finished(running):
                    keep(future.result())
                    before, done = done, done + 100 * _work(running.pop(future)) / whole
                    advance(round(done) - round(before))

    def _fit(self, jobs: Sequence[Job], threads: int, budget: float) -> bool:
        """Say whether these may run together: they fit in memory, and are no more work than keeps all threads busy."""
        steps = sum(len(job.steps) for job in jobs)
        is_too_much = len(jobs) > 2 and steps > self._workers.STEPS_PER_THREAD * threads
        return not is_too_much and _bytes_needed(jobs, threads) <= budget


@contextmanager
def scheduler_for(jobs: int | None, address: str | None, run: Path) -> Iterator[Scheduler]:
    """Use threads here, where numpy runs free of the interpreter's lock, or the Dask scheduler at `address`."""
    if address is None:
        with _Threads(job_count(jobs), max(_MEMORY_BUDGET, _BUDGET_PER_JOB_ASKED * (jobs or 0))) as threads:
            yield Scheduler(threads)
    else:
        with connected(address, run, workers=job_count(jobs), threads=1) as client:
            yield Scheduler(_Cluster(client))
            client.run(_forget_loaded, on_error="ignore")


def _work(job: Job) -> float:
    return len(job.steps) * max(job.step_bytes, 1) * job.effort


def _bytes_needed(jobs: Sequence[Job], threads: int) -> float:
    step_sizes = sorted((job.step_bytes for job in jobs for _ in job.steps), reverse=True)
    return sum(job.loaded_bytes for job in jobs) + sum(step_sizes[:threads])


def _graph(job: Job, threads: int) -> Any:
    from dask import delayed

    loaded = delayed(_Loaded(job.load).ready)()
    # Many small steps go in batches, as the hundreds of pairs of the similarity maps do.
    size = -(-len(job.steps) // max(threads, _FEWEST_BATCHES))
    batches = (job.steps[first : first + size] for first in range(0, len(job.steps), size))
    return delayed(partial(_finish, job.finish))([delayed(partial(_run_steps, batch))(loaded) for batch in batches])


def _run_steps(steps: Sequence[Callable[[Any], Any]], loaded: "_Loaded") -> list[Any]:
    arrays = loaded.arrays()
    return [step(arrays) for step in steps]


def _finish(finish: Callable[[list[Any]], Any], batches: list[list[Any]]) -> Any:
    return finish([result for batch in batches for result in batch])


class _Loaded:
    """A job's arrays. A worker gets only the way to load them, since reading them again beats sending them."""

    def __init__(self, load: Callable[[], Any], name: str | None = None, is_on_worker: bool = False) -> None:
        self._load, self._name, self._is_on_worker = load, name or uuid.uuid4().hex, is_on_worker
        self._arrays = None

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return _Loaded, (self._load, self._name, True)

    def ready(self) -> "_Loaded":
        if self._is_on_worker:
            return self
        ready = _Loaded(self._load)  # A copy, which Dask frees after the last step.
        ready._arrays = self._load()
        return ready

    def arrays(self) -> Any:
        if not self._is_on_worker:
            return self._arrays
        with _loading_on_worker:
            if self._name not in _loaded_on_worker:
                _forget_loaded()
                threadpool_limits(1)  # Here, so that it also holds for a worker that joins late.
                _loaded_on_worker[self._name] = self._load()
            return _loaded_on_worker[self._name]


# A worker keeps only the arrays of its latest job.
_loading_on_worker = threading.Lock()
_loaded_on_worker: dict[str, Any] = {}


def _forget_loaded() -> None:
    _loaded_on_worker.clear()


class _Threads:
    """Dask's threaded scheduler, with one pool for the graphs of all jobs."""

    STEPS_PER_THREAD = 3

    def __init__(self, threads: int, budget: float) -> None:
        self._threads, self._budget = threads, budget
        self._pool = ThreadPoolExecutor(threads)
        self._waiters = ThreadPoolExecutor(self.STEPS_PER_THREAD * threads)

    def __enter__(self) -> "_Threads":
        return self

    def __exit__(self, *_: object) -> None:
        for pool in (self._pool, self._waiters):
            pool.shutdown(wait=False, cancel_futures=True)

    def size(self) -> tuple[int, float]:
        return self._threads, self._budget

    def begin(self, job: Job, graph: Any, priority: int) -> Any:
        require_address_space(_bytes_needed([job], self._threads))
        return self._waiters.submit(graph.compute, scheduler="threads", pool=self._pool)

    def next_finished(self, futures: Collection[Any]) -> set[Any]:
        return wait(futures, return_when=FIRST_COMPLETED).done


class _Cluster:
    STEPS_PER_THREAD = 16  # A worker should never wait for the command to hand it more.

    def __init__(self, client: Any) -> None:
        self._client = client

    def size(self) -> tuple[int, float]:
        """Workers may join and leave."""
        threads = self._client.nthreads()
        return max(sum(threads.values()), 1), _MEMORY_BUDGET * max(len(threads), 1)

    def begin(self, job: Job, graph: Any, priority: int) -> Any:
        return self._client.compute(graph, priority=priority)

    def next_finished(self, futures: Collection[Any]) -> set[Any]:
        return next_finished(self._client, futures)

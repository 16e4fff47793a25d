"""Filling a cache on a Dask cluster. Each worker has a GPU and shards of its own; only the command marks them done."""

import multiprocessing
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from turnprobe.extract.audio import Audio
from turnprobe.extract.cache import writer as cache_writer
from turnprobe.extract.cache.reading import Cache
from turnprobe.extract.errors import UserError
from turnprobe.extract.parallel import no_progress
from turnprobe.pipelines.compute.cluster import next_finished
from turnprobe.pipelines.encoding.encoders import reload_encoder
from turnprobe.pipelines.encoding.filling import GROUP_CUTS, ChosenPrecision, Filler, Task
from turnprobe.pipelines.run.audio import AudioOf

if TYPE_CHECKING:
    from turnprobe.extract.encoders.protocol import Encoder
    from turnprobe.extract.encoders.runner import Runner

Written = dict[tuple[str, str], list[int]]

# A part also encodes the cuts that complete its last shard, so it should be many shards long.
_MOST_CUTS_A_PART = 2048

# Whatever its threads, a worker runs one part at a time, on all of them, and keeps its model from part to part.
_one_at_a_time = threading.Lock()
_runners: dict[str, "Runner"] = {}


@dataclass(frozen=True)
class _Part:
    run: Path
    audio: dict[str, Audio]  # by cut
    base: tuple[str, ...]
    task: Task | None
    settled: ChosenPrecision | None
    rows: range


class ClusterFiller(Filler):
    def __init__(self, client: Any, cache: Cache, audio_of: AudioOf, base: Collection[str]) -> None:
        super().__init__(cache, audio_of, 1, base)
        self._client = client
        self._settled: ChosenPrecision | None = None
        self._seats: dict[str, int] = {}  # by worker, its number on its host

    @contextmanager
    def running(self, task: Task, encoder: "Encoder") -> Iterator[ChosenPrecision]:
        """One worker chooses the precision for all."""
        self.task = task
        (settled,) = self._spread(_settle, [self._part(range(0), self.first_rows())])
        self._settled = settled
        yield settled
        self.task = self._settled = None
        self._client.run(_drop_runners, on_error="ignore")

    def fill_rows(self, rows: range, marks: bool = True) -> Written:
        workers = max(len(self._client.nthreads()), 1)
        count = workers * -(-len(rows) // (workers * _MOST_CUTS_A_PART))
        edges = {GROUP_CUTS * round(len(rows) * number / count / GROUP_CUTS) for number in range(count)}
        parts = []
        for own in (rows[first:last] for first, last in pairwise(sorted({*edges, len(rows)})) if first < len(rows)):
            if groups := self.groups(self.needed_cuts(*self.writers(own))):
                parts.append(self._part(own, (row for group in groups for row in group)))
        with self.counting(sum(len(part.rows) for part in parts)) as advance:
            for cuts, written in self._spread(_fill_part, parts):
                for (stream, layer), shards in written.items():
                    cache_writer.mark_done(self.cache, stream, layer, shards)
                advance(cuts)
        return {}

    def _part(self, rows: range, heard: Iterable[int]) -> _Part:
        audio = {self.cuts[row]["cut"]: self.audio_of(self.cuts[row]).absolute() for row in heard}
        return _Part(self.cache.run.absolute(), audio, tuple(self.base), self.task, self._settled, rows)

    def _spread(self, work: Callable[[_Part, int], Any], parts: list[_Part]) -> Iterator[Any]:
        """Keep each worker busy with one part, and take up workers that join. After a failure, start no more."""
        waiting, failed = parts[::-1], None
        running: dict[Any, str] = {}
        while running or waiting:
            workers = sorted(self._client.nthreads())
            free = [own for own in workers if own not in running.values()] or [""] * (not running)
            for worker in free[: len(waiting)]:
                where = {"workers": [worker], "allow_other_workers": True} if worker else {}
                seat = self._seat(worker, workers)
                running[self._client.submit(work, waiting.pop(), seat, pure=False, **where)] = worker
            for future in next_finished(self._client, running):
                del running[future]
                if future.status in ("error", "cancelled"):
                    waiting, failed = [], future
                else:
                    yield future.result()
        try:
            if failed:
                failed.result()
        except UserError as error:  # The command has already read the audio and the model for itself.
            raise UserError(f"On a worker: {error}") from error

    def _seat(self, worker: str, workers: list[str]) -> int:
        if worker not in self._seats:
            beside = {self._seats.get(own) for own in workers if urlsplit(own).hostname == urlsplit(worker).hostname}
            self._seats[worker] = min(set(range(len(workers) + 1)) - beside)
        return self._seats[worker]


def _settle(part: _Part, seat: int) -> ChosenPrecision:
    with _at_work(part, seat) as filler:
        return filler.settle()


def _fill_part(part: _Part, seat: int) -> tuple[int, Written]:
    with _at_work(part, seat) as filler:
        return len(part.rows), filler.fill_rows(part.rows, marks=False)


def _drop_runners() -> None:
    _runners.clear()


@contextmanager
def _at_work(part: _Part, seat: int) -> Iterator[Filler]:
    from distributed import get_worker

    # Dask's nanny makes its worker a daemon, which may not start the processes that Praat needs.
    multiprocessing.current_process().daemon = False
    with _one_at_a_time:
        cores = get_worker().state.nthreads
        filler = Filler(Cache.open(part.run), lambda cut: part.audio[cut["cut"]], cores, part.base)
        filler.progress = no_progress
        if part.task is None:
            yield filler
            return
        runner = _runner(part.task, seat, cores)
        if part.settled:
            runner.use(part.settled.precision)
        with filler.using(part.task, runner):
            yield filler


def _runner(task: Task, seat: int, cores: int) -> "Runner":
    import torch

    if (key := repr(task)) not in _runners:
        _drop_runners()
        if task.device in (None, "auto", "cuda") and torch.cuda.is_available():
            task = replace(task, device=f"cuda:{seat % torch.cuda.device_count()}")
        _runners[key] = task.runner(reload_encoder(task.stream, task.settings), cores)
    return _runners[key]

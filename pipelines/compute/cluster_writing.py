"""Writing a cache on a Dask cluster. Each worker has a GPU and shards of its own; only the command marks them done."""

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
from turnprobe.extract.cache.reading import Cache
from turnprobe.extract.cache.writer import mark_done
from turnprobe.extract.errors import StoppedError, UserError
from turnprobe.extract.writing import (
    GROUP_CUTS,
    ChosenPrecision,
    EncoderWork,
    StreamWriter,
    WritePlan,
    Written,
    needed_rows,
)
from turnprobe.pipelines.compute.cluster import next_finished
from turnprobe.pipelines.console import progress
from turnprobe.pipelines.encoding.specs import reload_encoder

if TYPE_CHECKING:
    from turnprobe.extract.encoders.protocol import Encoder
    from turnprobe.extract.encoders.runner import Runner

# A share also encodes the cuts that complete its last shard, so it should be many shards long.
_MOST_CUTS_A_SHARE = 2048

# Whatever its threads, a worker writes one share at a time, on all of them, and keeps its model from one to the next.
_one_at_a_time = threading.Lock()
_runners: dict[str, "Runner"] = {}


@dataclass(frozen=True)
class _Share:
    """What one worker does of a plan: the shards that begin in `rows`."""

    run: Path
    audio: dict[str, Audio]  # by cut
    base: tuple[str, ...]
    work: EncoderWork | None
    chosen: ChosenPrecision | None
    rows: range
    kept_frames: slice

    @classmethod
    def of(cls, plan: WritePlan, chosen: ChosenPrecision | None, rows: range, heard: Iterable[int]) -> "_Share":
        audio = {plan.cuts[row]["cut"]: plan.audio_of(plan.cuts[row]).absolute() for row in heard}
        return cls(plan.cache.run.absolute(), audio, tuple(plan.base), plan.work, chosen, rows, plan.kept_frames)

    def plan(self) -> WritePlan:
        return WritePlan(
            Cache.open(self.run), lambda cut: self.audio[cut["cut"]], self.base, self.work, self.kept_frames
        )


class ClusterWriter:
    """Carries out plans as `StreamWriter` does, on a cluster's workers."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._numbers: dict[str, int] = {}  # by worker

    def write_base(self, plan: WritePlan) -> None:
        self._write(plan, None)

    def write_encoder(self, plan: WritePlan, encoder: "Encoder", begin: Callable[[ChosenPrecision], object]) -> None:
        """One worker chooses the precision for all."""
        (chosen,) = self._hand_out(_choose_precision, [_Share.of(plan, None, range(0), plan.checked_rows())])
        begin(chosen)
        self._write(plan, chosen)
        self._client.run(_drop_runners, on_error="ignore")

    def _write(self, plan: WritePlan, chosen: ChosenPrecision | None) -> None:
        workers, cuts = max(len(self._client.nthreads()), 1), len(plan.cuts)
        count = workers * -(-cuts // (workers * _MOST_CUTS_A_SHARE))
        starts = {GROUP_CUTS * round(cuts * number / count / GROUP_CUTS) for number in range(count)}
        shares = []
        for first, last in pairwise(sorted({min(start, cuts) for start in starts} | {cuts})):
            if groups := plan.groups(needed_rows(*plan.writers(range(first, last)))):
                shares.append(_Share.of(plan, chosen, range(first, last), (row for group in groups for row in group)))
        with progress(plan.title, sum(len(share.rows) for share in shares)) as advance:
            for finished, written in self._hand_out(_write_share, shares):
                for (stream, layer), shards in written.items():
                    mark_done(plan.cache, stream, layer, shards)
                advance(finished)

    def _hand_out(self, work: Callable[[_Share, int], Any], shares: list[_Share]) -> Iterator[Any]:
        """Keep each worker busy with one share, and take up workers that join.

        After a failure, this begins no more but waits for the others. Dask cannot stop a task that has begun, and
        one left running would go on writing shards.
        """
        waiting, failed = shares[::-1], None
        running: dict[Any, str] = {}
        while running or waiting:
            workers = sorted(self._client.nthreads())
            free = [worker for worker in workers if worker not in running.values()]
            if not free and not running:
                free = [""]  # whichever joins next
            for worker in free[: len(waiting)]:
                where = {"workers": [worker], "allow_other_workers": True} if worker else {}
                number = self.number_on_host(worker, workers)
                running[self._client.submit(work, waiting.pop(), number, pure=False, **where)] = worker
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
            raise StoppedError(f"On a worker: {error}") from error

    def number_on_host(self, worker: str, workers: Collection[str]) -> int:
        """Number the workers of each host from 0, so that each takes a GPU of its own."""
        if worker not in self._numbers:
            host = urlsplit(worker).hostname
            taken = {self._numbers.get(other) for other in workers if urlsplit(other).hostname == host}
            self._numbers[worker] = min(set(range(len(workers) + 1)) - taken)
        return self._numbers[worker]


def _choose_precision(share: _Share, number_on_host: int) -> ChosenPrecision:
    with _at_work(share, number_on_host) as (_, runner):
        assert runner
        return share.plan().choose_precision(runner)


def _write_share(share: _Share, number_on_host: int) -> tuple[int, Written]:
    with _at_work(share, number_on_host) as (cores, runner):
        return len(share.rows), StreamWriter(cores).write_rows(share.plan(), share.rows, runner, marks=False)


def _drop_runners() -> None:
    _runners.clear()


@contextmanager
def _at_work(share: _Share, number_on_host: int) -> Iterator[tuple[int, "Runner | None"]]:
    """Give the worker's cores, and its runner if the share has an encoder."""
    from distributed import get_worker

    # Dask's nanny makes its worker a daemon, which may not start the processes that Praat needs.
    multiprocessing.current_process().daemon = False
    with _one_at_a_time:
        cores = get_worker().state.nthreads
        if share.work is None:
            yield cores, None
            return
        runner = _runner(share.work, number_on_host, cores)
        if share.chosen:
            runner.use(share.chosen.precision)
        with runner:
            yield cores, runner


def _runner(work: EncoderWork, number_on_host: int, cores: int) -> "Runner":
    import torch

    if (key := repr(work)) not in _runners:
        _drop_runners()
        if work.device in (None, "auto", "cuda") and torch.cuda.is_available():
            work = replace(work, device=f"cuda:{number_on_host % torch.cuda.device_count()}")
        _runners[key] = work.runner(reload_encoder(work.stream), cores)
    return _runners[key]

"""Reaching a Dask cluster, and what happens when it goes away."""

import logging
import time
from collections.abc import Collection, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from turnprobe.extract.errors import StoppedError, UserError
from turnprobe.pipelines.console import say

LOCAL = "local"

_CONNECT_SECONDS = 10
_LONGEST_WITHOUT_WORKERS_SECONDS = 300
_LOOPBACK = "127.0.0.1"
_KEPT = "Finished work is kept: run the same command again."


@contextmanager
def connected(address: str, run: Path, workers: int, threads: int) -> Iterator[Any]:
    """Yield a client with at least one worker. The address `local` starts a cluster of this size on loopback."""
    from distributed import Client, KilledWorker, LocalCluster
    from distributed.comm import CommClosedError

    with ExitStack() as stack:
        place: Any = address
        if address == LOCAL:
            quiet = {"dashboard_address": f"{_LOOPBACK}:0", "scheduler_kwargs": {"dashboard": False}}
            size = {"n_workers": workers, "threads_per_worker": threads, "memory_limit": None}
            place = stack.enter_context(LocalCluster(host=_LOOPBACK, silence_logs=logging.CRITICAL, **quiet, **size))
        try:
            client = stack.enter_context(Client(place, timeout=_CONNECT_SECONDS, set_as_default=False))
        except (OSError, ValueError) as error:
            raise UserError(
                f"No Dask scheduler answers at {address}. Check the address, or leave out --scheduler."
            ) from error
        try:
            if not client.nthreads():
                say(f"Waiting for a worker to join {address}.")
            client.wait_for_workers(1)
            _require_ready(client, run)
            try:
                yield client
            except UserError:
                _require_ready(client, run)  # One that joined since may be the real cause.
                raise
        except KilledWorker as error:
            raise StoppedError(f"Several workers died on one task, as when they lack memory. {_KEPT}") from error
        except (CommClosedError, CancelledError) as error:
            raise StoppedError(f"The Dask scheduler at {address} went away. {_KEPT}") from error


def _require_ready(client: Any, run: Path) -> None:
    # An inner function is sent whole, so it runs without turnprobe. Any task of ours would end such a worker.
    def look(folder: Path) -> tuple[list[str], bool]:
        return [found.version for found in metadata.distributions(name="turnprobe")], folder.is_dir()

    ours = metadata.version("turnprobe")
    for worker, (versions, sees_run) in client.run(look, run.absolute(), on_error="ignore").items():
        if ours not in versions[:1]:
            has = f"turnprobe {versions[0]}" if versions else "no turnprobe"
            raise UserError(f"The worker {worker} has {has}, and this command {ours}. Start it from this environment.")
        if not sees_run:
            raise UserError(f"The worker {worker} cannot see {run.absolute()}. Put the run where every node has it.")


def next_finished(client: Any, futures: Collection[Any]) -> set[Any]:
    """Wait for some of these. Dask gives a lost worker's task to another, as long as there is one."""
    from distributed import wait

    last_seen = time.monotonic()
    while True:
        with suppress(TimeoutError), client.as_current():
            return wait(list(futures), timeout=1, return_when="FIRST_COMPLETED").done
        if client.status != "running":
            raise CancelledError
        if client.nthreads():
            last_seen = time.monotonic()
        elif time.monotonic() - last_seen > _LONGEST_WITHOUT_WORKERS_SECONDS:
            raise StoppedError(f"The cluster has had no worker for {_LONGEST_WITHOUT_WORKERS_SECONDS} s. {_KEPT}")

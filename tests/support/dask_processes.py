"""A scheduler and single-threaded workers on loopback, started as the docs tell users to."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from distributed import Client

_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@contextmanager
def dask_cluster(workers: int, pinned: bool = False) -> Iterator[tuple[str, list[subprocess.Popen]]]:
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:

        def start(*arguments: str, before: Sequence[str] = ()) -> subprocess.Popen:
            command = [*before, Path(sys.executable).with_name("dask"), *arguments, *_LOOPBACK]
            process = stack.enter_context(subprocess.Popen(command, cwd=scratch, stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
            return process

        start("scheduler", "--port", "0", "--scheduler-file", "scheduler.json")
        # Without a nanny, a killed worker stays dead.
        options = ["--scheduler-file", "scheduler.json", "--nthreads", "1", "--no-nanny", "--memory-limit", "0"]
        pins = [("taskset", "-c", str(core)) for core in os.sched_getaffinity(0)] if pinned else [()]
        started = [start("worker", *options, before=pins[number % len(pins)]) for number in range(workers)]
        with Client(scheduler_file=f"{scratch}/scheduler.json", timeout=300, set_as_default=False) as client:
            client.wait_for_workers(workers, timeout=300)
            address = client.scheduler.address
        yield address, started

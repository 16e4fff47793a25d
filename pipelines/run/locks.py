"""Keeping two commands from writing the same thing, in a way that no dead job can block."""

import errno
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLease, Timeout

from turnprobe.extract.errors import UserError
from turnprobe.pipelines.console import say
from turnprobe.pipelines.run.staging import unless_left_empty

_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
_LEASE_SECONDS = 20.0
_BRIEFLY_SECONDS = 2.0


class BusyError(UserError):
    """Another command holds a lock."""


@contextmanager
def locked(folder: Path, name: str, work: str, wait: bool = False) -> Iterator[None]:
    """Hold a folder's lock of this name. `work` says what its holder does, as in "extracting hubert"."""
    path = folder / f".{name}.lock"
    was_there = path.exists()
    try:
        lock = _acquired(path, _BRIEFLY_SECONDS if wait else 0)
    except Timeout as error:
        if not wait:
            raise BusyError(f"Another command is {work} in {folder}. Wait for it to finish.") from error
        say(f"Waiting for another command that is {work} in {folder}.")
        lock = _acquired(path, -1)
    try:
        yield
    finally:
        if not was_there:  # Whoever waits on the unlinked file notices that, and opens a new one.
            path.unlink(missing_ok=True)
        lock.release()


@contextmanager
def working_in(folder: Path, stage: str | None = None) -> Iterator[None]:
    """Make a folder, and keep a second command of this stage out of it."""
    with unless_left_empty(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with locked(folder, stage, f"running `turnprobe {stage}`") if stage else nullcontext():
            yield


def stream_locked(run: Path, stream: str, wait: bool = False) -> AbstractContextManager[None]:
    return locked(run, f"stream-{stream}", f"writing {stream}", wait)


def cache_locked(run: Path) -> AbstractContextManager[None]:
    """Held briefly, to start a cache or to describe it."""
    return locked(run, "extract", "setting up the cache", wait=True)


def require_idle(run: Path, held: Collection[str]) -> None:
    """Refuse to pull a cache from under a command that is writing any stream but these."""
    for path in run.glob(".stream-*.lock"):
        if (stream := path.name.removeprefix(".stream-").removesuffix(".lock")) not in held:
            with stream_locked(run, stream):
                pass


def _acquired(path: Path, seconds: float) -> BaseFileLock:
    """The system drops its own lock when a job dies. Where the file system has none, a lease runs out instead."""
    lock: BaseFileLock = FileLock(path, fallback_to_soft=False)
    try:
        lock.acquire(seconds)
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        lock = SoftFileLease(path.with_suffix(".lease"), lease_duration=_LEASE_SECONDS)
        lock.acquire(seconds if seconds < 0 else 1.5 * _LEASE_SECONDS)
    return lock

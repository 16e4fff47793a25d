"""Decisions, warnings and progress, all on stderr."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

_LOG_INTERVAL_SECONDS = 15.0
_LAYOUT = "{desc}: {n_fmt}/{total_fmt} |{bar:24}| {elapsed} gone, {remaining} left"


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def size_text(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[int], object]]:
    """Show time remaining for work that turns out long: as a bar, or where stderr is a log, as a line now and then."""
    if sys.stderr.isatty():
        with tqdm(desc=title, total=total, delay=1, smoothing=0.05, bar_format=_LAYOUT) as bar:
            yield bar.update
        return
    began = told = time.monotonic()
    done = 0

    def advance(count: int) -> None:
        nonlocal done, told
        done += count
        if (now := time.monotonic()) - told > _LOG_INTERVAL_SECONDS:
            told = now
            say(tqdm.format_meter(done, total, now - began, prefix=title, bar_format=_LAYOUT))

    yield advance

"""Decisions, warnings and progress, all on stderr."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

_LOG_INTERVAL_SECONDS = 15.0


def say(message: str) -> None:
    if sys.stderr.isatty():
        tqdm.write(message, file=sys.stderr)
    else:
        print(message, file=sys.stderr, flush=True)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[int], object]]:
    """Show time remaining for work that turns out long, and sparingly where stderr is a log."""
    interval = 0.2 if sys.stderr.isatty() else _LOG_INTERVAL_SECONDS
    layout = "{desc}: {n_fmt}/{total_fmt} |{bar:24}| {elapsed} gone, {remaining} left" + "\n" * (
        not sys.stderr.isatty()
    )
    with tqdm(
        desc=title,
        total=total,
        delay=max(interval, 1),
        mininterval=interval,
        maxinterval=60,
        smoothing=0.05,
        bar_format=layout,
        position=None if sys.stderr.isatty() else 0,
        leave=sys.stderr.isatty(),
    ) as bar:
        yield bar.update

"""Decisions, warnings and progress, all on stderr."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

_LOG_INTERVAL_SECONDS = 15.0


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[int], object]]:
    """Show time remaining for work that turns out long, and sparingly where stderr is a log."""
    interval = 0.2 if sys.stderr.isatty() else _LOG_INTERVAL_SECONDS
    layout = "{desc}: {n_fmt}/{total_fmt} |{bar:24}| {elapsed} gone, {remaining} left"
    with tqdm(
        desc=title,
        total=total,
        delay=max(interval, 1),
        mininterval=interval,
        maxinterval=60,
        smoothing=0.05,
        bar_format=layout,
    ) as bar:
        yield bar.update

"""Waiting on a condition, never for a length of time."""

import time
from collections.abc import Callable

_PATIENCE_SECONDS = 120


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"still waiting after {_PATIENCE_SECONDS} s"
        time.sleep(0.01)

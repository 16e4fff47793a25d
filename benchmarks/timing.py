"""What the benchmarks share: their speech, and the row that each reports."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from turnprobe.pipelines.demonstration import demo_corpus

WORK = Path("runs/bench")


@dataclass(frozen=True)
class Race:
    name: str
    baseline: str
    baseline_seconds: float
    our_seconds: float
    target: float
    note: str = ""

    def __str__(self) -> str:
        ratio = self.baseline_seconds / self.our_seconds
        return (
            f"{self.name:<42} {self.baseline:<24} {self.baseline_seconds:8.2f} s {self.our_seconds:8.2f} s "
            f"{ratio:7.1f}x {self.target:5g}x  {self.note}"
        )


HEADER = f"{'':<42} {'baseline':<24} {'theirs':>10} {'ours':>10} {'ratio':>8} target"


def timed(work: Callable[[], object]) -> tuple[float, object]:
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


def corpus() -> Path:
    """Return real speech where there is some, and the synthetic calls otherwise."""
    real = Path(os.environ.get("TURNPROBE_DATA", "../shared/data")) / "read-speech"
    return real if real.is_dir() else demo_corpus(WORK)

"""One row of `selftest`."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

Result = TypeVar("Result")

HEADER = f"{'model':<18}{'precision':<10}{'agreement':>10}{'ours':>10}{'plain loop':>12}{'speed':>8}"


@dataclass(frozen=True)
class Outcome:
    model: str
    precision: str
    passed: bool
    agreement: float = float("nan")  # 1 is perfect
    seconds: float = float("nan")
    plain_seconds: float = float("nan")
    error: str = ""

    def __str__(self) -> str:
        if self.error:
            return f"{self.model:<18}{self.precision:<10}  FAILED: {self.error}"
        return (
            f"{self.model:<18}{self.precision:<10}{self.agreement:10.6f}{1000 * self.seconds:7.0f} ms"
            f"{1000 * self.plain_seconds:9.0f} ms{self.plain_seconds / self.seconds:7.1f}x"
            f"  {'ok' if self.passed else 'MISMATCH'}"
        )


def timed(work: Callable[[], Result]) -> tuple[Result, float]:
    began = time.perf_counter()
    return work(), time.perf_counter() - began

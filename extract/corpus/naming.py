"""Naming cuts, and drawing a sample of them."""

import re
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import TypeVar

from turnprobe.extract.frames import rng_for

Item = TypeVar("Item")

_LONGEST_NAME = 120


def spread(items: Iterable[Item], speaker_and_name: Callable[[Item], tuple[str, str]]) -> list[Item]:
    """Order items at random, one from each speaker before a second from any."""
    taken: dict[str, int] = defaultdict(int)
    ranked: list[tuple[int, int, Item]] = []
    for item in sorted(items, key=lambda item: rng_for("sample", speaker_and_name(item)[1]).random()):
        speaker = speaker_and_name(item)[0]
        ranked.append((taken[speaker], len(ranked), item))
        taken[speaker] += 1
    return [item for *_, item in sorted(ranked, key=lambda entry: entry[:2])]


def safe_name(label: str) -> str:
    """Make a name fit for a file or an HDF5 dataset, and keep different labels different."""
    safe = re.sub(r"^\W|[^\w.-]", "_", label.encode()[-_LONGEST_NAME:].decode(errors="ignore"))
    return safe if safe == label else f"{safe}-{zlib.crc32(label.encode()):08x}"


def timed_label(recording: str, speaker: str, end: float) -> str:
    return f"{recording}_{speaker}_{end * 1000:08.0f}"


def whole_ms(seconds: float) -> float:
    """Round down, so that a cut never passes the end of its file."""
    return int(seconds * 1000 + 1e-4) / 1000

"""Cutting long audio at its quietest moments, into pieces like the utterances that a recogniser learned from."""

from collections.abc import Iterator

import numpy as np

from turnprobe.extract.audio import Audio
from turnprobe.extract.frames import FRAME_RATE, Floats, sample_at

_SHORTEST_SECONDS, _LONGEST_SECONDS = 10, 20
_QUIET_SECONDS = 0.2


def quiet_pieces(audio: Audio, channel: int) -> Iterator[tuple[float, Floats]]:
    """Yield each piece's start in seconds, and its samples at the file's rate."""
    start = 0.0
    while audio.duration - start >= 1 / FRAME_RATE:
        samples = audio.read(start, start + _LONGEST_SECONDS)[:, channel]
        if audio.duration - start > _LONGEST_SECONDS:
            fewest = sample_at(_SHORTEST_SECONDS, audio.rate)
            samples = samples[: fewest + _quietest(samples[fewest:], audio.rate)]
        yield start, samples
        start += len(samples) / audio.rate


def _quietest(samples: Floats, rate: int) -> int:
    """Return the middle sample of the window with the least energy."""
    size = sample_at(_QUIET_SECONDS, rate)
    levels = np.square(samples[: len(samples) // size * size]).reshape(-1, size).mean(axis=1)
    return int(levels.argmin()) * size + size // 2

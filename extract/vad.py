"""Silero VAD, which finds speech where no annotation does. Labels never come from the prosody bank's own flag."""

from collections.abc import Callable
from functools import cache, partial
from threading import Lock
from typing import Any

from turnprobe.extract.audio import at_model_rate
from turnprobe.extract.frames import SAMPLE_RATE, Floats

# Silero reacts late to both edges. Its usual padding suits onsets, and would make ends later still.
_ONSET_PADDING = 0.03
_SHORTEST_SPEECH_MS = 100
_loading = Lock()


def speech_spans(samples: Floats, rate: int) -> list[tuple[float, float]]:
    """Return the start and end, in seconds, of each stretch of speech in one channel."""
    with _loading:
        find_speech = _silero()
    return [
        (max(span["start"] / SAMPLE_RATE - _ONSET_PADDING, 0.0), span["end"] / SAMPLE_RATE)
        for span in find_speech(at_model_rate(samples, rate))
    ]


@cache
def _silero() -> Callable[[Floats], Any]:
    import torch

    threads = torch.get_num_threads()
    import silero_vad

    torch.set_num_threads(threads)  # The import sets one thread for the whole process.
    return partial(
        silero_vad.get_speech_timestamps_sequence,
        model=silero_vad.load_silero_vad(sequence=True),
        min_speech_duration_ms=_SHORTEST_SPEECH_MS,
        speech_pad_ms=0,
    )

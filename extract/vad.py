"""Silero VAD, which finds speech where no annotation does. Labels never come from the prosody bank's own flag."""

from collections.abc import Callable
from functools import cache, partial
from threading import Lock
from typing import Any

from turnprobe.extract.frames import SAMPLE_RATE, Floats
from turnprobe.extract.resampling import at_model_rate

# Silero reacts late to both edges. Its usual padding suits onsets, and would make ends later still.
ONSET_PADDING = 0.03
SHORTEST_SPEECH_MS = 100
_loading = Lock()


def speech_spans(samples: Floats, rate: int) -> list[tuple[float, float]]:
    """Return the start and end, in seconds, of each stretch of speech in one channel."""
    with _loading:
        find_speech = _silero()
    return [
        (max(span["start"] / SAMPLE_RATE - ONSET_PADDING, 0.0), span["end"] / SAMPLE_RATE)
        for span in find_speech(at_model_rate(samples, rate))
    ]


class LiveVad:
    """Gives the probability of speech in each new frame, from that frame and earlier ones."""

    FRAME_SECONDS = 0.032
    # Silero's own thresholds for speech to begin and to stop.
    BEGINS, STOPS = 0.5, 0.35

    def __init__(self) -> None:
        self._model = _import_silero().load_silero_vad(onnx=True)

    def probability(self, frame: Floats) -> float:
        """`frame` is the next `FRAME_SECONDS` at 16 kHz."""
        import torch

        return float(self._model(torch.from_numpy(frame), SAMPLE_RATE))


def _import_silero() -> Any:
    import torch

    threads = torch.get_num_threads()
    import silero_vad

    torch.set_num_threads(threads)  # The import sets one thread for the whole process.
    return silero_vad


@cache
def _silero() -> Callable[[Floats], Any]:
    silero_vad = _import_silero()
    return partial(
        silero_vad.get_speech_timestamps_sequence,
        model=silero_vad.load_silero_vad(sequence=True),
        min_speech_duration_ms=SHORTEST_SPEECH_MS,
        speech_pad_ms=0,
    )

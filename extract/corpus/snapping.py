"""Recognisers' times run late and hide pauses. Silero VAD tells whether these do, and trims them."""

from collections.abc import Iterable
from dataclasses import replace

from turnprobe.extract.corpus.model import Recording, Segment
from turnprobe.extract.vad import speech_spans

TOLERANCE_SECONDS = 0.1

_CONTEXT_SECONDS = 1.0
_END_WINDOW_SECONDS = 5.0


def lateness(recording: Recording, segment: Segment) -> float | None:
    """Return how long after the speech a segment ends, or None if no speech is heard in it."""
    ending = replace(segment, start=max(segment.start, segment.end - _END_WINDOW_SECONDS))
    spans = _speech_in(recording, ending)
    return segment.end - spans[-1][1] if spans else None


def snap(recording: Recording) -> tuple[Recording, set[Segment]]:
    """Trim each segment to the speech in it. Those with none stay as they are, and are also returned."""
    segments, unheard = [], set()
    for segment in recording.segments:
        pieces = list(_pieces(segment, _speech_in(recording, segment)))
        segments += pieces or [segment]
        if not pieces:
            unheard.add(segment)
    return replace(recording, segments=tuple(segments)), unheard


def _pieces(segment: Segment, spans: list[tuple[float, float]]) -> Iterable[Segment]:
    for number, (start, end) in enumerate(spans):
        piece = segment if number == len(spans) - 1 else replace(segment, text="", words=())
        yield replace(piece, start=max(start, segment.start), end=min(end, segment.end))


def _speech_in(recording: Recording, segment: Segment) -> list[tuple[float, float]]:
    """Return the whole spans of speech that overlap a segment."""
    origin = max(segment.start - _CONTEXT_SECONDS, 0.0)
    samples = recording.audio.read(origin, segment.end + _CONTEXT_SECONDS)[:, segment.channel]
    spans = [
        (round(origin + start, 3), round(origin + end, 3)) for start, end in speech_spans(samples, recording.audio.rate)
    ]
    return [(start, end) for start, end in spans if start < segment.end and end > segment.start]

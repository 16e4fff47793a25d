"""Timed words, joined into segments."""

from collections.abc import Iterable
from dataclasses import replace

from turnprobe.extract.corpus.model import Segment

_TOUCHING_SECONDS = 0.005
_PAUSE_BETWEEN_UTTERANCES = 0.5
_LONGEST_UTTERANCE_SECONDS = 30


def as_word(segment: Segment) -> Segment:
    return replace(segment, words=((segment.start, segment.end, segment.text),))


def join_touching(pieces: Iterable[Segment]) -> list[Segment]:
    """Join each speaker's pieces that touch, so that a file of words gives what a file of utterances does."""
    return [joined(run) for run in _runs(pieces, _TOUCHING_SECONDS, float("inf"))]


def utterances_of(words: Iterable[Segment]) -> list[Segment]:
    """Group words for a recogniser, where their file does not."""
    return [joined(run) for run in _runs(words, _PAUSE_BETWEEN_UTTERANCES, _LONGEST_UTTERANCE_SECONDS)]


def joined(run: list[Segment]) -> Segment:
    if len(run) == 1:
        return run[0]
    text, words = (
        " ".join(filter(None, (piece.text for piece in run))),
        tuple(word for piece in run for word in piece.words),
    )
    return replace(run[0], end=max(piece.end for piece in run), text=text, source=run[-1].source, words=words)


def _runs(pieces: Iterable[Segment], gap: float, longest: float) -> list[list[Segment]]:
    runs: list[list[Segment]] = []
    reach = 0.0
    for piece in sorted(pieces, key=lambda piece: (piece.speaker, piece.channel or 0, piece.start)):
        same_voice = runs and (runs[-1][0].speaker, runs[-1][0].channel) == (piece.speaker, piece.channel)
        if same_voice and piece.start <= min(reach + gap, piece.end) and piece.end - runs[-1][0].start <= longest:
            runs[-1].append(piece)
            reach = max(reach, piece.end)
        else:
            runs.append([piece])
            reach = piece.end
    return runs

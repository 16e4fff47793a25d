"""From a transcript in reading order, where some speech lacks a time or a speaker, to segments.

Such speech is never taken for silence. It is placed between its neighbours where they leave no doubt, and otherwise its
stretch is marked as unknown.
"""

import math
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path

from turnprobe.extract.corpus.audio_index import Annotation, Library
from turnprobe.extract.corpus.model import Segment
from turnprobe.extract.corpus.spans import Span, somewhere_between
from turnprobe.extract.corpus.words import as_word, join_touching, joined, utterances_of

_SHORTEST_WORD_SECONDS, _LONGEST_WORD_SECONDS = 0.08, 4.0


@dataclass
class Piece:
    """A word or an utterance. An utterance's `parts` are timed more finely than it is."""

    text: str
    source: str
    span: Span | None = None
    speaker: str | None = None  # "" leaves it to the file's name
    channel: int | None = None
    is_word: bool = False
    parts: list["Piece"] = field(default_factory=list)


def annotation_of(path: Path, names: tuple[str, ...], pieces: list[Piece], library: Library) -> Annotation:
    if any(piece.is_word for piece in pieces):
        pieces = [Piece("", pieces[0].source, parts=pieces)]
    for whole in pieces:
        parts = whole.parts or [Piece(whole.text, whole.source, whole.span, whole.speaker, whole.channel)]
        whole.parts = [part for part in parts if library.is_speech(part.text or "…")]
        if not all(part.span for part in whole.parts):
            _place(whole)
    in_order = [part for whole in pieces for part in whole.parts]
    _attribute(in_order)
    for whole in (whole for whole in pieces if whole.span and whole.parts[1:]):
        if len(known := {part.speaker for part in whole.parts} - {None}) == 1:
            for part in whole.parts:
                (part.speaker,) = known

    if library.settings.for_asr:
        segments = [utterance for whole in pieces for utterance in _utterances(whole, library)]
    else:
        segments = join_touching(_segments(in_order))
    return Annotation(path, names, segments, tuple(_unknown(in_order)))


def _place(whole: Piece) -> None:
    """Share the room between two timed words, or a word and its utterance's edge, among the untimed ones in it."""
    parts, edges = whole.parts, whole.span or (math.inf, -math.inf)
    for first, last in _runs([part.span is None for part in parts]):
        before, after = parts[first - 1] if first else None, parts[last] if last < len(parts) else None
        start = before.span[1] if before and before.span else edges[0]
        end = after.span[0] if after and after.span else edges[1]
        voices = {part.speaker for part in (before, *parts[first:last], after) if part} - {None}
        # At an utterance's edge, too little room means that the edge itself leaves these words out.
        least, step = 0 if before and after else _SHORTEST_WORD_SECONDS, (end - start) / (last - first)
        if least <= step <= _LONGEST_WORD_SECONDS and len(voices) <= 1:
            for number, part in enumerate(parts[first:last]):
                part.span = round(start + number * step, 6), round(start + (number + 1) * step, 6)


def _attribute(parts: list[Piece]) -> None:
    """Diarisers leave words to nobody. Between two of one speaker's, they are theirs."""
    for first, last in _runs([part.speaker is None for part in parts]):
        if first and last < len(parts) and parts[first - 1].speaker == parts[last].speaker:
            for part in parts[first:last]:
                part.speaker, part.channel = parts[last].speaker, parts[last].channel


def _unknown(parts: list[Piece]) -> list[Span]:
    spans = [part.span for part in parts if part.span and part.speaker is None]
    for first, last in _runs([part.span is None for part in parts]):
        before, after = parts[first - 1].span if first else None, parts[last].span if last < len(parts) else None
        spans.append(somewhere_between(before[1] if before else 0, after[0] if after else math.inf))
    return spans


def _segments(parts: list[Piece]) -> list[Segment]:
    segments = []
    for part in parts:
        if part.span and part.speaker is not None:
            segment = Segment(part.speaker, *part.span, part.channel, part.text, part.source)
            segments.append(as_word(segment) if part.is_word else segment)
    return segments


def _utterances(whole: Piece, library: Library) -> list[Segment]:
    """Keep the file's own utterance where it has one speaker. Its text must hold all that is said in it."""
    segments = _segments(whole.parts)
    is_grouped = whole.span or not any(part.is_word for part in whole.parts)
    if not is_grouped or len({segment.speaker for segment in segments}) > 1:
        return utterances_of(segments)
    if len(segments) < len(whole.parts):
        library.findings.left_out["had words of unknown time or speaker"] += 1
        return []
    if not segments:
        return []
    start, end = whole.span or (segments[0].start, segments[-1].end)
    inside = joined(segments)
    return [replace(inside, start=min(start, inside.start), end=max(end, inside.end))]


def _runs(flags: list[bool]) -> list[tuple[int, int]]:
    """Return the first and the end index of each run of true flags."""
    if not any(flags):
        return []
    runs = (list(run) for flag, run in groupby(range(len(flags)), flags.__getitem__) if flag)
    return [(run[0], run[-1] + 1) for run in runs]

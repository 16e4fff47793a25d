"""The speech and the pauses inside a turn that comes whole, as a clip or as a listed cut."""

import math
from dataclasses import replace
from itertools import pairwise

from turnprobe.extract.corpus.model import Cut, Recording, Segment
from turnprobe.extract.corpus.spans import gaps_in
from turnprobe.extract.vad import speech_spans


def with_pauses(recording: Recording) -> list[Cut]:
    cuts = []
    for cut in recording.given:
        spans = speech_spans(recording.audio.read(cut.start, cut.end)[:, cut.channel], recording.audio.rate)
        gaps = ((cut.start + before[1], cut.start + after[0]) for before, after in pairwise(spans))
        cuts.append(replace(cut, pauses=tuple(gap for gap in gaps if gap[0] < gap[1] < cut.turn_end)))
    return cuts


def speech_of_clip(clip: Recording) -> list[Segment]:
    (whole,) = clip.segments
    if clip.silences:
        spans = list(gaps_in(clip.silences, 0, clip.silences[-1][0]))
    else:
        spans = speech_spans(clip.audio.read()[:, whole.channel], clip.audio.rate)
    wordless = replace(whole, text="", words=())
    return [replace(whole if end == spans[-1][1] else wordless, start=start, end=end) for start, end in spans]


def without_end(cut: Cut) -> Cut:
    """What follows an incomplete turn's speech is one more of its pauses."""
    return replace(cut, turn_end=math.nan, pauses=(*cut.pauses, (cut.turn_end, cut.end)))

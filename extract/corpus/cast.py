"""Which of the labels that an annotation gives as speakers are people."""

import re
import shlex
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from turnprobe.extract.corpus.model import Findings, Recording, Segment
from turnprobe.extract.corpus.names import clean_name
from turnprobe.extract.corpus.spans import joined_spans, length_of, shared_length
from turnprobe.extract.errors import RecordingError, UserError

_NO_SPEECH = re.compile(r"(background.?)?noise|music|silence|laughter|applause|no(n|t)?.?speech", re.IGNORECASE)
_NOBODY_IN_PARTICULAR = re.compile(r"overlap(ping)?|cross.?talk|un(known|identified)(.speaker)?", re.IGNORECASE)
_COVERED, _FILLED, _FEWEST_COVERED = 0.8, 0.5, 3


def with_people_only(recording: Recording, silence_labels: Collection[str], findings: Findings) -> Recording:
    """Clean the names, and take out the classes of sound that stand among them."""
    sources = {segment.speaker: segment.source for segment in reversed(recording.segments)}
    names = {written: clean_name(written) for written in sources}
    if nameless := [sources[written] for written, name in names.items() if not name]:
        raise UserError(f"{nameless[0]}: the speaker is empty. Fill it in, or remove this entry.")
    silence = {label.casefold() for label in silence_labels}
    sounds = {name for name in names.values() if _NO_SPEECH.fullmatch(name.strip("[]<>")) or name.casefold() in silence}
    crowds = set(filter(_NOBODY_IN_PARTICULAR.fullmatch, names.values()))
    if len(set(names.values()) - sounds - crowds) < 2:  # Then "unknown" is the other side of the call.
        crowds = set()
    if recording.is_clip or recording.given:
        sounds = crowds = set()
    if not (sounds or crowds) and all(written == name for written, name in names.items()):
        return recording
    for name in sorted(sounds | crowds):
        findings.decide(f"The label {name} is not taken for a speaker.")
    named = [replace(segment, speaker=names[segment.speaker]) for segment in recording.segments]
    return replace(
        recording,
        segments=tuple(segment for segment in named if segment.speaker not in sounds | crowds),
        unknown=(*recording.unknown, *((s.start, s.end) for s in named if s.speaker in crowds)),
    )


def refuse_covering_speaker(segments: Collection[Segment]) -> None:
    """A class such as SPEECH would hold the floor throughout, and swallow every turn."""
    by_speaker = defaultdict(list)
    for segment in segments:
        by_speaker[segment.speaker].append((segment.start, segment.end))
    lengths = {speaker: sum(end - start for start, end in spans) for speaker, spans in by_speaker.items()}
    if len(lengths) < 2:
        return
    longest = max(lengths, key=lengths.__getitem__)
    channels = {(segment.speaker == longest, segment.channel) for segment in segments}
    if not any((False, channel) in channels for is_longest, channel in channels if is_longest):
        return  # One who has a channel to themselves is a person.
    others = joined_spans(span for speaker, spans in by_speaker.items() if speaker != longest for span in spans)
    own = joined_spans(by_speaker[longest])
    enough = max(_COVERED * length_of(others), _FILLED * length_of(own))
    if len(others) >= _FEWEST_COVERED and shared_length(own, others) > enough:
        source = next(segment.source for segment in segments if segment.speaker == longest)
        raise RecordingError(
            f"{source}: {longest!r} covers nearly all the speech of {', '.join(sorted(set(lengths) - {longest}))}, "
            f"so it is hardly a speaker. Leave it out with --silence-labels {shlex.quote(longest)}."
        )

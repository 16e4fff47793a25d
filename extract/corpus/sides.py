"""A file per speaker: `call7_agent.wav` and `call7_caller.wav` are the two sides of `call7`."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from turnprobe.extract.audio import Audio, Tracks
from turnprobe.extract.corpus.model import Findings, Recording
from turnprobe.extract.corpus.speaker_scope import ROLE_NAME

_SIDE_LETTER = re.compile(r"[a-z]|(ch|channel|spk|speaker)\d|in|out|rx|tx", re.IGNORECASE)
_MOST_SIDES = 12
_SHORTEST_UNLABELLED_SECONDS = 10.0


def split_name(name: str) -> tuple[str, str]:
    """Return what comes before the last _, - or . of a name, and what follows it."""
    found = re.fullmatch(r"(.*[^_./-])[_.-]+([^_./-]+)", name)
    return (found[1], found[2]) if found else (name, "")


def are_sides(suffixes: Sequence[str], files: Sequence[Audio]) -> bool:
    """Tell a conversation's sides from clips that merely share the start of their names."""
    if not 2 <= len(files) <= _MOST_SIDES or any(file.channels > 1 for file in files):
        return False
    shortest, longest = min(file.duration for file in files), max(file.duration for file in files)
    if all(ROLE_NAME.fullmatch(suffix) for suffix in suffixes):
        return shortest > longest / 2
    slack = 0.02 * longest if all(map(_SIDE_LETTER.fullmatch, suffixes)) else 0.1
    is_numbered = any(re.search(r"\d\d$", suffix) and suffix.isdecimal() for suffix in suffixes)
    return longest - shortest <= slack and shortest >= _SHORTEST_UNLABELLED_SECONDS and not is_numbered


def join_sides(recordings: list[Recording], findings: Findings) -> list[Recording]:
    """Make one recording of annotated files that each hold one side of it."""
    groups = defaultdict(list)
    for recording in sorted(recordings, key=lambda recording: recording.name):
        prefix, suffix = split_name(recording.name)
        is_alone = suffix and len({s.speaker for s in recording.segments}) <= 1
        is_annotated = not (recording.is_clip or recording.given or recording.sides)
        groups[prefix if is_alone and is_annotated else None].append(recording)

    joined, taken = groups.pop(None, []), {recording.name for recording in recordings}
    for name, group in groups.items():
        suffixes = [split_name(recording.name)[1] for recording in group]
        if name in taken or not are_sides(suffixes, [recording.audio for recording in group]):
            joined += group
            continue
        named = [recording.segments[0].speaker for recording in group if recording.segments]
        segments = [
            replace(segment, channel=channel, speaker=segment.speaker if len(set(named)) == len(named) else suffix)
            for channel, (recording, suffix) in enumerate(zip(group, suffixes, strict=True))
            for segment in recording.segments
        ]
        with findings.guard(str(name)):
            audio = Tracks.of([recording.audio for recording in group])
            ordered = tuple(sorted(segments, key=lambda segment: (segment.start, segment.end)))
            joined.append(Recording(str(name), audio, ordered, group[0].regions))
    return joined

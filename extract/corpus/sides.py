"""A file per speaker: `call7_agent.wav`, or `agent/call7.wav`, is one side of `call7`."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from turnprobe.extract.audio import Audio, Tracks
from turnprobe.extract.corpus.model import Findings, Recording
from turnprobe.extract.corpus.spans import gaps_in, joined_spans
from turnprobe.extract.corpus.speaker_scope import ROLE_NAME

_SIDE_LETTER = re.compile(r"[a-z]|(ch|channel|spk|speaker)\d|in|out|rx|tx", re.IGNORECASE)
# Folders of these hold people who read the same sentences, and not the sides of a call.
_GROUPS = re.compile(r"male|female|child|adult|other|unknown|in|out|subject|participant|person", re.IGNORECASE)
_MOST_SIDES = 12
_SHORTEST_UNLABELLED_SECONDS = 10.0


def split_name(name: str) -> tuple[str, str]:
    """Return what comes before the last _, - or . of a name, and what follows it."""
    found = re.fullmatch(r"(.*[^_./-])[_.-]+([^_./-]+)", name)
    return (found[1], found[2]) if found else (name, "")


def _is_side(name: str) -> bool:
    return bool(ROLE_NAME.fullmatch(name) or _SIDE_LETTER.fullmatch(name))


def conversation_and_side(path: Path) -> tuple[Path, str]:
    """Return the call that a file would be one side of, as a path with no suffix, and that side."""
    folder, (prefix, suffix) = path.parent.name, split_name(path.stem)
    if _is_side(folder) and not _GROUPS.fullmatch(folder):
        beside = (other for other in path.absolute().parent.parent.iterdir() if other.name != folder)
        for other in (other for other in beside if _is_side(other.name)):
            stem = path.stem.removesuffix(folder) + other.name if suffix == folder else path.stem
            if (other / f"{stem}{path.suffix}").is_file():
                return path.parent.parent / (prefix if suffix == folder else path.stem), folder
    return path.parent / prefix, suffix


def names_a_side(path: Path) -> bool:
    return _is_side(conversation_and_side(path)[1])


def are_sides(suffixes: Sequence[str], files: Sequence[Audio]) -> bool:
    """Tell a conversation's sides from clips that merely share the start of their names."""
    if not 2 <= len(files) <= _MOST_SIDES or any(file.channels > 1 for file in files):
        return False
    shortest, longest = min(file.duration for file in files), max(file.duration for file in files)
    if all(ROLE_NAME.fullmatch(suffix) for suffix in suffixes):
        # In a folder each, a teacher's and a student's reading of one sentence would be that alike too.
        return shortest > longest * (0.5 if files[0].path.parent == files[1].path.parent else 0.95)
    slack = 0.02 * longest if all(map(_SIDE_LETTER.fullmatch, suffixes)) else 0.1
    is_numbered = any(re.search(r"\d\d$", suffix) and suffix.isdecimal() for suffix in suffixes)
    return longest - shortest <= slack and shortest >= _SHORTEST_UNLABELLED_SECONDS and not is_numbered


def join_sides(recordings: list[Recording], findings: Findings) -> list[Recording]:
    """Make one recording of annotated files that each hold one side of it."""
    groups = defaultdict(list)
    for recording in sorted(recordings, key=lambda recording: recording.name):
        prefix, suffix = _name_and_side(recording)
        is_alone = suffix and len({s.speaker for s in recording.segments}) <= 1
        is_annotated = not (recording.is_clip or recording.given or recording.sides)
        groups[prefix if is_alone and is_annotated else None].append(recording)

    joined, taken = groups.pop(None, []), {recording.name for recording in recordings}
    for name, group in groups.items():
        suffixes = [_name_and_side(recording)[1] for recording in group]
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
            regions = joined_spans(region for recording in group for region in recording.regions)
            unknown = [span for recording in group for span in recording.unknown]
            unknown += [gap for r in group if r.regions for region in regions for gap in gaps_in(r.regions, *region)]
            joined.append(Recording(str(name), audio, ordered, regions, unknown=tuple(unknown)))
    return joined


def _name_and_side(recording: Recording) -> tuple[str, str]:
    call, side = conversation_and_side(recording.audio.path)
    return (call.name, side) if side == recording.audio.path.parent.name else split_name(recording.name)

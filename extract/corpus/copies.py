"""A call that lies in the corpus twice would count twice, and could be both fitted and reported on."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path

from turnprobe.extract.corpus.model import Findings, Recording
from turnprobe.extract.digests import file_digest, file_signature
from turnprobe.extract.embedded_audio import EmbeddedAudio
from turnprobe.extract.vad import speech_spans

_LISTENED_SECONDS = 60


def without_copies(recordings: list[Recording], findings: Findings) -> list[Recording]:
    """Of recordings in different files with the same bytes, keep the one with the shortest name."""
    groups = [[recording for recording in recordings if not isinstance(recording.audio, EmbeddedAudio)]]
    tests: tuple[Callable[[Path], Hashable], ...] = (lambda path: path.stat().st_size, file_signature, file_digest)
    for test in tests:  # from the cheapest, so that few files are read
        groups = [alike for group in groups for alike in _alike(group, test)]
    copies = {}
    for group in groups:
        first = min(group, key=lambda recording: (len(recording.name), recording.name))
        others = [recording for recording in group if recording.audio.paths != first.audio.paths]
        own_name = re.compile(rf"(?<![^\W_]){re.escape(first.audio.path.stem)}(?![^\W_])")  # as in "call7 (1)"
        named_after = [other for other in others if own_name.search(other.audio.path.stem)]
        # Files with nobody's voice in them, such as test tones, are often the same without being copies.
        for copy in others if others != named_after and _holds_a_voice(first) else named_after:
            copies[copy.name] = first.name
    if copies:
        example = min(copies)
        findings.decide(
            f"Recordings left out as exact copies of another: {len(copies)}, such as {example} of {copies[example]}."
        )
    return [recording for recording in recordings if recording.name not in copies]


def _alike(recordings: list[Recording], test: Callable[[Path], Hashable]) -> Iterable[list[Recording]]:
    by_audio = defaultdict(list)
    for recording in recordings:
        by_audio[tuple(recording.audio.paths)].append(recording)
    by_result = defaultdict(list)
    for paths in by_audio:
        by_result[tuple(map(test, paths))].append(paths)
    return ([r for paths in same for r in by_audio[paths]] for same in by_result.values() if len(same) > 1)


def _holds_a_voice(recording: Recording) -> bool:
    start = recording.segments[0].start if recording.segments else 0
    samples = recording.audio.read(start, start + _LISTENED_SECONDS)
    return bool(speech_spans(samples.mean(axis=1), recording.audio.rate))

"""What Kaldi folders and lhotse manifests share: recordings whose audio is a path or a decoding command."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path

from turnprobe.extract.audio import Audio, Tracks
from turnprobe.extract.corpus.audio_index import Library, recording_names
from turnprobe.extract.corpus.model import Recording, Segment, annotated_recording, clip_recording
from turnprobe.extract.corpus.spans import joined_spans

_WHOLE_FILE_SECONDS = 0.05


@dataclass
class Entry:
    name: str
    files: tuple[Path, ...]
    picked: int | None  # the channel that its command takes
    segments: list[Segment] = field(default_factory=list)
    regions: list[tuple[float, float]] = field(default_factory=list)


def recordings_of(entries: list[Entry], library: Library) -> list[Recording]:
    """Entries that pick channels of one file are one recording. One whose only segment is all of it is a clip."""
    by_audio = defaultdict(list)
    for entry in entries:
        by_audio[entry.files, None if entry.picked is not None else entry.name].append(entry)
    shared = [files[0] for (files, _), sharing in by_audio.items() if sharing[1:]]
    file_names = dict(zip(shared, recording_names(shared), strict=True))

    recordings = []
    for (files, _), sharing in by_audio.items():
        name = file_names[files[0]] if sharing[1:] else sharing[0].name
        with library.findings.guard(name):
            audio = Tracks.of([Audio.open(path) for path in files])
            segments = [s if e.picked is None else replace(s, channel=e.picked) for e in sharing for s in e.segments]
            is_whole = [
                max(s.start, abs(audio.duration - s.end)) < _WHOLE_FILE_SECONDS or (s.start, s.end) == (0, -1)
                for s in segments
            ]
            if all(is_whole) and len(segments) == len(sharing):
                names = (entry.name for entry in sharing)
                recordings += [clip_recording(n, audio, s) for n, s in zip(names, segments, strict=True)]
            else:
                spoken = [
                    replace(s, end=audio.duration) if s.end == -1 else s
                    for s in segments
                    if not s.text or library.is_speech(s.text)
                ]
                recordings.append(
                    annotated_recording(name, audio, spoken, joined_spans([r for e in sharing for r in e.regions]))
                )
    return recordings

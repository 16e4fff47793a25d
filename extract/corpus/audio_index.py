"""A corpus's audio files, and pairing them with what its annotations name."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from turnprobe.extract.audio import AUDIO_SUFFIXES, VIDEO_SUFFIXES, Audio, Tracks
from turnprobe.extract.corpus.cut_wavs import is_cut_wav
from turnprobe.extract.corpus.labels import is_speech
from turnprobe.extract.corpus.model import Findings, Recording, Segment, annotated_recording
from turnprobe.extract.corpus.nested_runs import files_outside_runs
from turnprobe.extract.corpus.sides import conversation_and_side, split_name
from turnprobe.extract.corpus.spans import Span, Spans
from turnprobe.extract.corpus.tags import tags_in
from turnprobe.extract.corpus.text_files import composed
from turnprobe.extract.errors import RecordingError, UserError

Regions = dict[str, Spans]
Parsed = TypeVar("Parsed")


@dataclass(frozen=True)
class ReadSettings:
    annotations: str | None = None
    tiers: tuple[str, ...] = ()
    silence_labels: tuple[str, ...] = ()
    for_asr: bool = False  # Then a laugh by itself is kept, and so is the corpus's own split.
    for_labels: bool = False  # Utterances are taken as for ASR, but need no text, and have no split.


@dataclass(frozen=True)
class Annotation:
    """What one file says of one recording."""

    path: Path
    names: tuple[str, ...]  # what its audio may be called, likeliest first
    segments: list[Segment]  # with the speaker "" where the file does not say
    unknown: Spans = ()  # where there may be speech that no segment holds


@dataclass
class Library:
    folder: Path
    findings: Findings
    settings: ReadSettings = field(default_factory=ReadSettings)
    also_read: set[Path] = field(default_factory=set)  # beside the annotations that were chosen
    faults: dict[Path, str] = field(default_factory=dict)  # of files that may have nothing to do with the corpus
    _parsed: dict[Path, Any] = field(default_factory=dict)

    def parsed(self, path: Path, parse: Callable[[Path, "Library"], Parsed]) -> Parsed:
        """Parse a file once, where that is also the only way to tell what it is."""
        if path not in self._parsed:
            self._parsed[path] = parse(path, self)
        return self._parsed[path]

    @cached_property
    def files(self) -> list[Path]:
        return files_outside_runs(self.folder)

    @cached_property
    def all_audio(self) -> list[Path]:
        """A video counts only where there is no plain audio of its name."""
        media = [path for path in self.files if path.suffix.lower() in AUDIO_SUFFIXES]
        plain = {path.stem for path in media if path.suffix.lower() not in VIDEO_SUFFIXES}
        return [path for path in media if path.suffix.lower() not in VIDEO_SUFFIXES or path.stem not in plain]

    @cached_property
    def audio_files(self) -> list[Path]:
        return _without_cut_wavs(self.all_audio)

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for path in self.all_audio:
            for name in (path.stem, path.name):
                found[composed(name).casefold()].append(path)
        return dict(found)

    @cached_property
    def _by_conversation(self) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for path in self.audio_files:
            found[composed(conversation_and_side(path)[0].name).casefold()].append(path)
        return dict(found)

    def has_audio_for(self, name: str) -> bool:
        return any(
            n.casefold() in self._by_name or n.casefold() in self._by_conversation for n in (name, split_name(name)[0])
        )

    def is_speech(self, text: str) -> bool:
        return is_speech(text, self.settings.silence_labels) or (self.settings.for_asr and bool(tags_in(text)))

    def named(self, name: str, near: Path, source: str) -> Path | None:
        """Find the file called `name`, preferring one beside `near`."""
        candidates = _without_cut_wavs(self._by_name.get(name.casefold(), []))
        exact = [path for path in candidates if name in (composed(path.stem), composed(path.name))] or candidates
        nearest = [p for p in exact if p.parent == near.parent] or [
            p for p in exact if p.parent.name == near.parent.name
        ]
        if len(nearest := nearest or exact) > 1:
            raise RecordingError(f"{source}: both {nearest[0]} and {nearest[1]} could be {name}. Move one away.")
        return nearest[0] if nearest else None

    def listed(self, written: str, listing: Path, source: str) -> Path:
        """Find a listed path. Recipes write it relative to the listing's folder, or to a parent of that."""
        bases = (listing.parent, self.folder, *listing.parent.absolute().parents, Path())
        spellings = (written, unicodedata.normalize("NFD", written), written.replace("\\", "/"))
        places = (base / spelling for base in bases for spelling in spellings)
        found = next(filter(os.path.isfile, places), None)
        if not found and "/" not in spellings[2]:
            found = self.named(written, listing, source)
        return Path(os.path.normpath(found or listing.parent / written))

    def pair(self, annotations: Iterable[Annotation], regions: Regions | None = None) -> list[Recording]:
        """Give each annotation its audio. Files of one speaker each may share a recording."""
        by_audio: dict[tuple[Path, ...], list[Annotation]] = defaultdict(list)
        for annotation in annotations:
            with self.findings.guard(annotation.names[0]):
                paths, suffix = self._audio_of(annotation)
                speaker = suffix or annotation.path.parent.absolute().name
                segments = [s if s.speaker else replace(s, speaker=speaker) for s in annotation.segments]
                by_audio[paths].append(replace(annotation, segments=segments))

        recordings = []
        names = recording_names(
            [Path(f"{conversation_and_side(p[0])[0]}{p[0].suffix}") if p[1:] else p[0] for p in by_audio]
        )
        for name, (paths, of_audio) in zip(names, by_audio.items(), strict=True):
            with self.findings.guard(name):
                spans = next(filter(None, ((regions or {}).get(n.casefold()) for n in (*of_audio[0].names, name))), ())
                audio, segments = Tracks.of([Audio.open(path) for path in paths]), _merged(name, of_audio)
                sides = [composed(conversation_and_side(path)[1]).casefold() for path in paths]
                if paths[1:] and {segment.speaker.casefold() for segment in segments} <= set(sides):
                    segments = [replace(s, channel=sides.index(s.speaker.casefold())) for s in segments]
                unknown = tuple(span for annotation in of_audio for span in annotation.unknown)
                recordings.append(annotated_recording(name, audio, segments, spans, unknown))

        used = {path.stem for paths in by_audio for path in paths}
        if unused := sorted({path.stem for path in self.audio_files} - used):
            self.findings.decisions.append(
                f"{len(unused)} audio files, such as {unused[0]}, have no annotation and are not used."
            )
        return recordings

    def _audio_of(self, annotation: Annotation) -> tuple[tuple[Path, ...], str]:
        """Return the audio's files, and the part of the annotation's name that they lack."""
        source = annotation.segments[0].source if annotation.segments else str(annotation.path)
        speakers = {segment.speaker for segment in annotation.segments}
        for name in annotation.names:
            namesakes = self._by_name.get(name.casefold(), [])
            calls = {conversation_and_side(path)[0] for path in namesakes}
            if len(speakers) > 1 and len(calls) == 1 and len({path.parent for path in namesakes}) == len(namesakes) > 1:
                return tuple(namesakes), ""  # a folder for each side
            if path := self.named(name, annotation.path, source):
                return (path,), ""
        name = annotation.names[0]
        prefix, suffix = split_name(name)
        if suffix and len(speakers) <= 1 and (path := self.named(prefix, annotation.path, source)):
            return (path,), suffix
        if 1 < len(sides := self._by_conversation.get(name.casefold(), [])) <= len(speakers):
            return tuple(sides), ""
        raise RecordingError(
            f"{source}: there is no audio for {name}. Put {name}.wav, or a FLAC, in the corpus folder."
        )


def _without_cut_wavs(paths: list[Path]) -> list[Path]:
    """The WAVs that `cuts` wrote count only where there is nothing else that could be meant."""
    if len(paths) == 1:
        return paths
    return [path for path in paths if not is_cut_wav(path)] or paths


def _merged(name: str, annotations: list[Annotation]) -> list[Segment]:
    first, *others = {frozenset(annotation.segments): annotation for annotation in annotations}.values()
    casts = [{segment.speaker for segment in annotation.segments} for annotation in (first, *others)]
    if others and (any(len(cast) > 1 for cast in casts) or len(set().union(*casts)) < sum(map(len, casts))):
        raise UserError(
            f"{first.path} and {others[0].path} annotate {name} differently. "
            "Remove one, or give the file that you mean as the corpus."
        )
    return [segment for annotation in (first, *others) for segment in annotation.segments]


def recording_names(files: list[Path]) -> list[str]:
    """Use file names, with their folders where two would be the same."""
    names = [file.stem for file in files]
    if len(set(names)) < len(names):
        root = os.path.commonpath([file.absolute().parent for file in files])
        names = [file.absolute().relative_to(root).as_posix() for file in files]
    return [composed(name) for name in names]


def annotations_of(
    path: Path, by_recording: dict[str, list[Segment]], unknown: Mapping[str, list[Span]] | None = None
) -> list[Annotation]:
    """Diarisers often write a placeholder for the recording, and leave its name to the file's own."""
    file_names = (composed(path.stem),) if len(by_recording) == 1 else ()
    return [
        Annotation(path, (name, *file_names), segments, tuple((unknown or {}).get(name, ())))
        for name, segments in by_recording.items()
    ]

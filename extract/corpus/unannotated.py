"""A corpus with no annotation: calls with a channel or a file per speaker, or clips in a folder per speaker."""

import os
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from string import ascii_uppercase

import numpy as np
from scipy.ndimage import maximum_filter1d

from turnprobe.extract.audio import Audio, Tracks
from turnprobe.extract.corpus.audio_index import Library, recording_names
from turnprobe.extract.corpus.model import Corpus, Recording, Segment, clip_recording
from turnprobe.extract.corpus.sides import are_sides, conversation_and_side
from turnprobe.extract.corpus.text_files import composed, numbered_lines
from turnprobe.extract.errors import RecordingError
from turnprobe.extract.frames import Bools, Floats, sample_at
from turnprobe.extract.vad import speech_spans

_LONGEST_CLIP_SECONDS = 60
_PIECE_SECONDS, _CONTEXT_SECONDS = 300.0, 3.0
_LEVEL_SECONDS = 0.02
_ECHO_DELAY_SECONDS = 0.3
_ECHO_MARGIN_DB = 8.0
_TALKING_BELOW_PEAK_DB = 15.0
_SEPARATE_DB = -6.0
_LIBRISPEECH = re.compile(r"(\d+)-(\d+)-\d+")
_NEEDS = (
    "Add an annotation of who speaks when (RTTM, TextGrid, ELAN or a CSV of speaker, start and end), or give a channel "
    "or a file per speaker. Clips go in a folder per speaker, or in a CSV of audio and speaker."
)


def read_unannotated_corpus(library: Library) -> Corpus:
    groups = defaultdict(list)
    for path in library.audio_files:
        with library.findings.guard(path.stem):
            groups[Path(f"{conversation_and_side(path)[0]}.x")].append(Audio.open(path))

    calls, clips = {}, []
    for conversation, files in groups.items():
        suffixes = tuple(composed(conversation_and_side(file.path)[1]) for file in files)
        with library.findings.guard(conversation.stem):
            if are_sides(suffixes, files):
                calls[conversation] = Tracks.of(files), suffixes
                continue
        for file in files:
            with library.findings.guard(file.path.stem):
                may_be_clip = file.duration <= _LONGEST_CLIP_SECONDS and file.path.parent != library.folder
                if 1 < file.channels <= len(ascii_uppercase) and not (may_be_clip and not _has_sides(_levels(file))):
                    calls[file.path] = file, tuple(ascii_uppercase[: file.channels])
                elif may_be_clip:
                    clips.append(file)
                else:
                    raise RecordingError(
                        f"{file.path} is {file.duration:.0f} s of one channel, with no annotation. {_NEEDS}"
                    )

    names = recording_names([*calls, *(clip.path for clip in clips)])
    recordings = [
        Recording(name, audio, (), sides=sides) for name, (audio, sides) in zip(names, calls.values(), strict=False)
    ]
    recordings += _clips(library, clips, names[len(calls) :])
    kinds = [kind for kind, found in (("calls", calls), ("clips", clips)) if found]
    return Corpus(f"Unannotated {' and '.join(kinds)}", recordings)


def _clips(library: Library, clips: list[Audio], names: list[str]) -> list[Recording]:
    """Take the highest folder that tells clips apart: it may join two speakers, but never splits one."""
    if not clips:
        return []
    root = Path(os.path.commonpath([clip.path.absolute().parent for clip in clips]))
    transcripts = [path for path in library.files if path.name.endswith(".trans.txt")]
    library.also_read.update(transcripts)
    lines = (line for path in transcripts for _, line in numbered_lines(path))
    texts = dict(line.partition(" ")[::2] for line in lines)
    recordings = []
    for clip, name in zip(clips, names, strict=True):
        folder = clip.path.absolute().parent
        numbers = _LIBRISPEECH.fullmatch(clip.path.stem)
        is_librispeech = numbers and numbers.groups() == (folder.parent.name, folder.name)
        speaker = folder.parent.name if is_librispeech else (*folder.relative_to(root).parts, root.name)[0]
        whole = Segment(composed(speaker), 0.0, clip.duration, None, texts.get(clip.path.stem, ""), str(clip.path))
        recordings.append(clip_recording(name, clip, whole))
    example = recordings[0].segments[0]
    library.findings.decisions.append(
        f"Clips take their speaker from their folder: {example.source} is by {example.speaker}."
    )
    return recordings


def find_segments(recording: Recording) -> Recording:
    """Run the VAD on each channel, with whatever is only the echo of another silenced."""
    audio, levels = recording.audio, _levels(recording.audio)
    if not _has_sides(levels, silent_side_allowed=True):
        raise RecordingError(f"{audio.path} has the same voices on all its channels, and no annotation. {_NEEDS}")
    direct_sound, step = _direct_sound(levels), sample_at(_LEVEL_SECONDS, audio.rate)
    spans: list[list[list[float]]] = [[] for _ in recording.sides]
    for start in np.arange(0, audio.duration, _PIECE_SECONDS):
        origin, end = max(start - _CONTEXT_SECONDS, 0), min(start + _PIECE_SECONDS, audio.duration)
        samples = audio.read(origin, end + _CONTEXT_SECONDS)
        samples *= direct_sound[(sample_at(origin, audio.rate) + np.arange(len(samples))) // step]
        for found, channel in zip(spans, samples.T, strict=True):
            for first, last in (
                (max(origin + a, start), min(origin + b, end)) for a, b in speech_spans(channel, audio.rate)
            ):
                if found and first <= found[-1][1]:
                    found[-1][1] = max(found[-1][1], last)
                elif last > first:
                    found.append([first, last])
    segments = [
        Segment(speaker, round(float(first), 3), round(float(last), 3), channel, source=str(audio.path))
        for channel, (speaker, found) in enumerate(zip(recording.sides, spans, strict=True))
        for first, last in found
    ]
    return replace(recording, segments=tuple(sorted(segments, key=lambda segment: segment.start)))


def _levels(audio: Audio) -> Floats:
    """Return (frames, channels) in dB."""
    step, pieces = sample_at(_LEVEL_SECONDS, audio.rate), []
    size = step * round(_PIECE_SECONDS / _LEVEL_SECONDS)
    for first in range(0, audio.samples, size):
        samples = audio.read(first / audio.rate, (first + size) / audio.rate)
        frames = np.pad(samples, ((0, -len(samples) % step), (0, 0)), "edge").reshape(-1, step, audio.channels)
        pieces.append(frames.var(axis=1))
    return 10 * np.log10(np.concatenate(pieces) + 1e-10)


def _recent_peak(level: Floats) -> Floats:
    size = round(_ECHO_DELAY_SECONDS / _LEVEL_SECONDS)
    return maximum_filter1d(level, size, origin=(size - 1) // 2 - 1)


def _talking(level: Floats) -> Bools:
    return level >= np.quantile(level, 0.99) - _TALKING_BELOW_PEAK_DB


def _coupling(levels: Floats, source: int, hearer: int) -> float:
    """Return how much quieter a channel's speech is in another. People mostly talk alone, so the median shows it."""
    talking = _talking(levels[:, source])
    return float(np.median((_recent_peak(levels[:, hearer]) - _recent_peak(levels[:, source]))[talking]))


def _has_sides(levels: Floats, silent_side_allowed: bool = False) -> bool:
    loudest = np.argsort(np.quantile(levels, 0.99, axis=0))[::-1]
    there, back = _coupling(levels, *loudest[:2]), _coupling(levels, *loudest[1::-1])
    has_second_voice = np.ptp(np.quantile(levels[:, loudest[1]], [0.1, 0.99])) > _TALKING_BELOW_PEAK_DB
    # Adding the two directions cancels any difference in gain between the channels.
    return bool(there + back < 2 * _SEPARATE_DB) if has_second_voice else silent_side_allowed


def _direct_sound(levels: Floats) -> Bools:
    """Return (frames, channels): where a channel is louder than the echo of any other could make it."""
    is_direct = np.ones(levels.shape, dtype=bool)
    channels = range(levels.shape[1])
    for source, hearer in ((a, b) for a in channels for b in channels if a != b):
        there, back = _coupling(levels, source, hearer), _coupling(levels, hearer, source)
        if there + back < 2 * _SEPARATE_DB:
            is_direct[:, hearer] &= levels[:, hearer] > _recent_peak(levels[:, source]) + there + _ECHO_MARGIN_DB
    return is_direct

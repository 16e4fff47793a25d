"""Labels for the frame loss: phones where there are alignments, or else speech and silence, with SPN for the sounds."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from turnprobe.extract.augment.splicing import DECOYS
from turnprobe.extract.cache.reading import Cache
from turnprobe.extract.cache.stored_layer import StoredLayer
from turnprobe.extract.corpus.formats.textgrid import textgrid_tiers
from turnprobe.extract.corpus.labels import is_speech
from turnprobe.extract.corpus.tags import TAGS, tag_for
from turnprobe.extract.corpus.text_files import composed, files_under, numbered_lines, parse_seconds
from turnprobe.extract.digests import checksum_of
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import Ints
from turnprobe.pipelines.console import counted, say
from turnprobe.pipelines.run.spliced import events_of
from turnprobe.recognizers.transducer import UNKNOWN

SPN, SILENCE, SPEECH = 1, 2, 3  # The phones follow.

Span = tuple[float, float, int]  # seconds in the cut, and a class


@dataclass(frozen=True)
class FrameLabels:
    run: Path
    classes: int
    phones: dict[int, list[Span]]  # by row
    sounds: dict[int, list[Span]]  # by row, where their times are known

    @classmethod
    def read(cls, cache: Cache, alignments: Path | None, tags: Collection[str]) -> "FrameLabels":
        row_of = {cut: row for row, cut in enumerate(cache.cuts["cut"])}
        events = events_of(cache)
        sounds = {row_of[e.cut]: [(e.start, e.end, SPN)] for e in events[~events["kind"].isin(DECOYS)].itertuples()}
        phones, classes = _phones(cache, alignments, tags) if alignments else ({}, SPEECH + 1)
        return cls(cache.run.absolute(), classes, phones, sounds)

    def checksum(self) -> str | None:
        return f"of checksum {checksum_of(self.phones)}" if self.phones else None

    @cached_property
    def _bank(self) -> tuple[StoredLayer, int]:
        cache = Cache.open(self.run)
        return cache.stored("prosody", "0"), cache.columns("prosody").index("speech_flag.mean")

    def of(self, row: int, frames: int, tag_count: int, has_words: bool) -> Ints:
        """Return a label for each of a cut's frames, however many it has."""
        bank, column = self._bank
        audible = bank.cut(row)[:, column] > 0.5
        times = (np.arange(frames) + 0.5) / frames * len(audible) / bank.grid.rate
        audible = audible[(times * bank.grid.rate).astype(int)]
        if row in self.phones:
            labels = np.full(frames, UNKNOWN if tag_count else SILENCE)  # A sound may lie in any unaligned stretch.
        elif tag_count > len(self.sounds.get(row, ())):
            labels = np.where(audible & (not has_words), SPN, UNKNOWN)
        else:
            labels = np.where(audible, UNKNOWN if self.phones else SPEECH, SILENCE)
        for start, end, label in (*self.phones.get(row, ()), *self.sounds.get(row, ())):
            labels[times.searchsorted(start) : times.searchsorted(end)] = label
        return labels


def _phones(cache: Cache, path: Path, tags: Collection[str]) -> tuple[dict[int, list[Span]], int]:
    """Alignments are named by cut with times in the cut, or by recording with times in the recording."""
    aligned = _read_alignments(path)
    numbers: dict[str, int] = {}

    def class_of(label: str) -> int:
        if label.casefold().startswith("spn") or tag_for(label) in {*tags, *TAGS}:
            return SPN
        # Stress digits and Kaldi's word positions make no other phone.
        phone = re.sub(r"\d?(_[BIES])?$", "", label) or label
        return numbers.setdefault(phone, SPEECH + 1 + len(numbers)) if is_speech(phone) else SILENCE

    classed = {
        name: [(start, end, class_of(label)) for start, end, label in sorted(spans)]
        for name, spans in sorted(aligned.items())
    }
    # In a recording of two speakers, nothing says whose phone is whose.
    alone = cache.cuts.groupby("recording")["speaker"].transform("nunique") == 1
    phones = {}
    for row, cut in enumerate(cache.cuts.itertuples()):
        if cut.cut in classed:
            phones[row] = classed[cut.cut]
        elif cut.recording in classed and alone[row]:
            inside = (span for span in classed[cut.recording] if span[1] > cut.start and span[0] < cut.end)
            phones[row] = [(start - cut.start, end - cut.start, label) for start, end, label in inside]
    if not phones:
        raise UserError(f"--phones: {path} aligns no cut. Name each alignment after its cut, such as {cut.cut}.")
    say(f"{path} aligns {len(phones):,} of {counted(len(cache.cuts), 'cut')}, with {counted(len(numbers), 'phone')}.")
    return phones, SPEECH + 1 + len(numbers)


def _read_alignments(path: Path) -> dict[str, list[tuple[float, float, str]]]:
    aligned: dict[str, list[tuple[float, float, str]]] = defaultdict(list)
    for file in files_under(path) if path.is_dir() else [path]:
        if file.suffix.lower() == ".textgrid":
            for tier in (tier for tier in textgrid_tiers(file) if "phon" in tier.name.casefold()):
                aligned[composed(file.stem)] += tier.entries
        elif file.suffix.lower() == ".ctm":
            for source, line in numbered_lines(file):
                if len(fields := line.split()) < 5:
                    raise UserError(
                        f"{source}: this line is too short. Write it as 'cut channel start duration phone'."
                    )
                start, duration = (parse_seconds(field, source) for field in fields[2:4])
                aligned[fields[0]].append((start, start + duration, fields[4]))
    return aligned

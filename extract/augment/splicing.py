"""Splicing isolated sounds into the pauses of utterances, with untagged splices that sound just as pasted in."""

import io
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import soundfile
from numpy.random import Generator

from turnprobe.extract.audio import Audio
from turnprobe.extract.corpus.model import Corpus, Cut
from turnprobe.extract.corpus.naming import whole_ms
from turnprobe.extract.corpus.partition import TRAIN, deal_speakers
from turnprobe.extract.corpus.tags import TAGS, tag_for
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import SAMPLE_RATE, Floats, rng_for, sample_at
from turnprobe.extract.resampling import at_model_rate
from turnprobe.extract.vad import speech_spans
from turnprobe.extract.whole_files import replacing

NOISE, WORDS = DECOYS = ("noise", "words")
EVENT_COLUMNS = ["cut", "kind", "start", "end", "sound", "sound_speaker"]

_TAGGED = "tagged"
_SHARES = {_TAGGED: 0.55, NOISE: 0.15, WORDS: 0.15, "": 0.15}
_COMMONEST_OVER_RAREST = 16
_LONGEST_SOUND_SECONDS = 2.0
_LEVEL_DB = (-10, 0)  # against the utterance's speech
_PIECE = SAMPLE_RATE // 20
_FADE = SAMPLE_RATE // 100
_AUDIBLE_DB, _QUIETEST_SHARE, _SHORTEST_SHARE = -25, 0.15, 0.1
_MARGIN_SECONDS = 0.1


@dataclass(frozen=True)
class Sound:
    name: str
    tag: str
    speaker: str
    audio: Audio


@dataclass(frozen=True)
class Splice:
    """What goes into one utterance: a sound, the room noise around one, another utterance, or nothing."""

    cut: Cut
    kind: str = ""
    sound: Sound | None = None
    lender: Cut | None = None


def sounds_of(corpus: Corpus) -> list[Sound]:
    sounds = []
    for recording in corpus.recordings:
        first = recording.segments[0] if recording.is_clip else None
        if first is None or len(first.text.split()) > 2 or tag_for(first.text) == "<>":
            raise UserError(
                f"--events: {recording.audio.path} is not listed as one sound with its tag. Give the folder a table, "
                "with a row such as cough/1.wav,ann,<cough> under the header audio,speaker,text."
            )
        sounds.append(Sound(recording.name, tag_for(first.text), first.speaker, recording.audio))
    return sounds


def long_tail(sounds: Sequence[Sound]) -> dict[str, float]:
    """Return falling shares, from breaths to cries."""
    order = [*(tag for tag in TAGS if tag != "<cry>"), *sorted({s.tag for s in sounds} - set(TAGS)), "<cry>"]
    tags = [tag for tag in order if any(sound.tag == tag for sound in sounds)]
    return dict(zip(tags, np.geomspace(_COMMONEST_OVER_RAREST, 1, len(tags)).tolist(), strict=True))


def plan_splices(cuts: Sequence[Cut], sounds: Sequence[Sound], shares: Mapping[str, float]) -> list[Splice]:
    """Give each utterance only sounds and voices of its own split. `shares` hold for training; the rest are even."""
    splits = _deal_sound_speakers(sounds, {cut.speaker: cut.split for cut in cuts})
    planned = []
    for split in dict.fromkeys(cut.split for cut in cuts):
        rng, in_split = rng_for("splices", split), [cut for cut in cuts if cut.split == split]
        usable = [sound for sound in sounds if splits[sound.speaker] == split and sound.tag in shares]
        by_tag = defaultdict(list)
        for place in rng.permutation(len(usable)):
            by_tag[usable[place].tag].append(usable[place])
        weights = {tag: shares[tag] if split == TRAIN else 1 for tag in sorted(by_tag)}
        kinds = {tag: _SHARES[_TAGGED] * weight / sum(weights.values()) for tag, weight in weights.items()}
        kinds |= {NOISE: _SHARES[NOISE] if usable else 0.0, WORDS: _SHARES[WORDS], "": _SHARES[""]}
        edges = np.cumsum(list(kinds.values())) / sum(kinds.values()) * len(in_split)
        shortest = sorted(in_split, key=lambda cut: cut.end - cut.start)[
            : max(round(_SHORTEST_SHARE * len(in_split)), 10)
        ]
        for turn, place in enumerate(rng.permutation(len(in_split))):
            cut, kind = in_split[place], list(kinds)[edges.searchsorted(turn + 0.5)]
            if kind == WORDS:
                drawn = (shortest[other] for other in rng.permutation(len(shortest)))
                lender = next((other for other in drawn if other.speaker != cut.speaker), None)
                planned.append(Splice(cut, WORDS, lender=lender) if lender else Splice(cut))
            else:
                choices = by_tag.get(kind, usable)
                planned.append(Splice(cut, kind, choices[turn % len(choices)] if kind else None))
    order = {cut.cut: place for place, cut in enumerate(cuts)}
    return sorted(planned, key=lambda splice: order[splice.cut.cut])


def _deal_sound_speakers(sounds: Sequence[Sound], corpus_speakers: Mapping[str, str]) -> dict[str, str]:
    """Deal tag by tag, the scarcest first, so that each has speakers in every split. A reader keeps their own."""
    speakers = defaultdict(set)
    for sound in sounds:
        speakers[sound.tag].add(sound.speaker)
    dealt = {sound.speaker: corpus_speakers[sound.speaker] for sound in sounds if sound.speaker in corpus_speakers}
    for tag in sorted(speakers, key=lambda tag: (len(speakers[tag]), tag)):
        dealt = deal_speakers(speakers[tag], dealt)
    return dealt


def write_spliced(
    splice: Splice, recordings: Mapping[str, Audio], folder: Path
) -> tuple[Cut, tuple[object, ...] | None]:
    """Write the utterance as a recording of its own. Return it as a cut, and its row of EVENT_COLUMNS.

    The splice goes before the first word or after the last: only there is its place in the transcript certain.
    """
    cut, rng, event = splice.cut, rng_for("splice", splice.cut.cut), None
    samples, text = _read(cut, recordings), cut.text
    if splice.kind:
        first, last = _speech(samples)
        pasted = _pasted(splice, recordings, rng) * _level(samples[first:last]) * 10 ** (rng.uniform(*_LEVEL_DB) / 20)
        pasted *= np.minimum(np.minimum(ramp := np.arange(len(pasted)), ramp[::-1]) / _FADE, 1)
        margin, goes_first = sample_at(_MARGIN_SECONDS), rng.random() < 0.5
        pause = (0, max(first - margin, 0)) if goes_first else (min(last + margin, len(samples)), len(samples))
        place = int(rng.integers(*pause, endpoint=True))
        samples = np.concatenate([samples[:place], pasted, samples[place:]])
        said = splice.lender.text if splice.lender else "" if splice.kind == NOISE else splice.kind
        text = (f"{said} {text}" if goes_first else f"{text} {said}").strip()
        origin = (
            (splice.sound.name, splice.sound.speaker)
            if splice.sound
            else splice.lender and (splice.lender.cut, splice.lender.speaker)
        )
        event = (cut.cut, splice.kind, place / SAMPLE_RATE, (place + len(pasted)) / SAMPLE_RATE, *(origin or ()))
    flac = io.BytesIO()  # libsndfile does not say why a write to disk failed.
    soundfile.write(flac, samples / max(np.abs(samples).max(), 1), SAMPLE_RATE, format="FLAC")
    with replacing(spliced_path(folder, cut.cut)) as scratch:
        scratch.write_bytes(flac.getvalue())
    end = whole_ms(len(samples) / SAMPLE_RATE)
    return replace(cut, channel=0, start=0.0, turn_end=end, end=end, text=text), event


def spliced_path(folder: Path, cut: str) -> Path:
    return folder / f"{cut}.flac"


def _pasted(splice: Splice, recordings: Mapping[str, Audio], rng: Generator) -> Floats:
    """Return what is spliced in, scaled so that the sound or speech of its source has a level of 1."""
    if splice.lender:
        samples = _read(splice.lender, recordings)
        first, last = _speech(samples)
        margin = sample_at(_MARGIN_SECONDS)
        return samples[max(first - margin, 0) : last + margin] / _level(samples[first:last])
    assert splice.sound
    samples = at_model_rate(splice.sound.audio.read().mean(axis=1), splice.sound.audio.rate)
    pieces = np.pad(samples, (0, -len(samples) % _PIECE)).reshape(-1, _PIECE)
    power = np.square(pieces).mean(axis=1)
    audible = np.flatnonzero(power >= power.max() * 10 ** (_AUDIBLE_DB / 10))
    size = min(audible[-1] + 1 - audible[0], sample_at(_LONGEST_SOUND_SECONDS) // _PIECE)
    # A long sound gives another stretch each time, the livelier ones more often.
    liveliness = (
        np.convolve(np.sqrt(power[audible[0] : audible[-1] + 1], dtype=float), np.ones(size), "valid") ** 4 + 1e-30
    )
    start = audible[0] + rng.choice(len(liveliness), p=liveliness / liveliness.sum())
    sound = pieces[start : start + size].ravel()
    if splice.kind != NOISE:
        return sound / _level(sound)
    quietest = np.argsort(power)[: max(round(_QUIETEST_SHARE * len(power)), 1)]
    noise = pieces[rng.choice(quietest, size)].ravel()
    # A clip with no quiet moment would give its own sound again.
    return noise / max(_level(sound), _level(noise) * 10 ** (-_AUDIBLE_DB / 20))


def _read(cut: Cut, recordings: Mapping[str, Audio]) -> Floats:
    return recordings[cut.recording].read_cut(cut.start, cut.end, cut.channel)


def _speech(samples: Floats) -> tuple[int, int]:
    spans = speech_spans(samples, SAMPLE_RATE)
    return (sample_at(spans[0][0]), sample_at(spans[-1][1])) if spans else (0, len(samples))


def _level(samples: Floats) -> float:
    return max(float(np.sqrt(np.square(samples).mean())), 1e-6)

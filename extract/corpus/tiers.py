"""Telling the speech tiers of a TextGrid or an ELAN file from the others."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import combinations
from pathlib import Path

import numpy as np

from turnprobe.extract.corpus.audio_index import Library
from turnprobe.extract.corpus.labels import join_words
from turnprobe.extract.corpus.model import Segment
from turnprobe.extract.errors import UserError

_NOT_SPEECH = re.compile(
    r"gaze|kijkrichting|blick|regard|gest(ure|e|ik)s?(?![a-z])|geba(ar|ren)|translat|traduc|vertaling|übersetz|"
    r"(?<![a-z])(hands?|head|nods?|face|smiles?|posture|gloss(es)?|comments?|notes?|pos|tones?|breaks?|accents?|misc|"
    r"noises?|laugh(s|ter)?|events?|emotions?|topics?|(dialog(ue)?.?)?acts?)(?![a-z])",
    re.IGNORECASE,
)
# Tiers that transcribe the same speech, with the best for finding pauses first.
_LEVELS = (
    "words?|ort(-mau)?",
    "ipus?|utterances?|utt|turns?|sentences?|speech|text|transcript(ion)?s?|orthography|silences",
    "syllables?|phones?|phonemes?|segments?|kan(-mau)?|mau",
)
_LEVEL = re.compile(
    rf"(?:^|[\s_:@/-]+)(?:{'|'.join(f'(?P<level{n}>{level})' for n, level in enumerate(_LEVELS))})(?:$|[\s_:@/-]+)",
    re.IGNORECASE,
)
_CODES, _CODED_ENTRIES, _CODED_COVERAGE = 6, 12, 0.9
_MOST_OVERLAP = 0.6


@dataclass(frozen=True)
class Tier:
    name: str
    entries: list[tuple[float, float, str]]
    participant: str = ""
    is_dependent: bool = False


def speech_segments(path: Path, tiers: list[Tier], library: Library) -> list[Segment]:
    """Return each speaker's segments. The speaker is "" for a tier such as `words`, which names nobody."""
    names, patterns = ", ".join(repr(tier.name) for tier in tiers), library.settings.tiers
    if patterns:
        chosen = [
            t
            for t in tiers
            if any(pattern in (t.name, t.participant) or fnmatchcase(t.name, pattern) for pattern in patterns)
        ]
        if not chosen:
            raise UserError(f"{path} has no tier that --tiers names. Choose from {names}.")
    else:
        chosen = [t for t in tiers if not t.is_dependent and not _NOT_SPEECH.search(f"{t.name} {t.participant}")]
        if left_out := [tier.name for tier in tiers if tier not in chosen and not tier.is_dependent]:
            decision = f"Tiers that are not speech: {', '.join(left_out)}. --tiers overrules this."
            if not any("Tiers that" in earlier for earlier in library.findings.decisions):
                library.findings.decisions.append(decision)

    best: dict[str, tuple[int, Tier, list[Segment]]] = {}
    unclear = [] if chosen else ["none of its tiers looks like speech"]
    for tier in chosen:
        level = _LEVEL.search(tier.name)
        rank = next((n for n in range(len(_LEVELS)) if level and level[f"level{n}"]), 1)
        speaker = tier.participant or _LEVEL.sub(" ", tier.name).strip()
        source = f"{path}, tier {tier.name!r}"
        segments = [
            Segment(speaker, a, b, None, text, source) for a, b, text in tier.entries if library.is_speech(text)
        ]
        if not segments:
            continue
        if speaker in best and rank == best[speaker][0]:
            unclear.append(f"{tier.name!r} and {best[speaker][1].name!r} seem to be one speaker")
        if _looks_coded(segments):
            unclear.append(f"{tier.name!r} holds a few codes from end to end")
        if speaker not in best or rank < best[speaker][0]:
            best[speaker] = rank, tier, segments

    if "" in best and len(best) > 1:
        unclear.append(f"{best[''][1].name!r} names no speaker")
    for (_, a, first), (_, b, second) in combinations(best.values(), 2):
        if _overlap(first, second) > _MOST_OVERLAP:
            unclear.append(f"{a.name!r} and {b.name!r} cover the same times")
    if unclear and not patterns:
        raise UserError(
            f"{path}: it is unclear which tiers are speech, as {unclear[0]}. Name them with --tiers, from {names}."
        )
    return join_words(segment for _, _, segments in best.values() for segment in segments)


def _looks_coded(segments: list[Segment]) -> bool:
    covered, span = (
        sum(s.end - s.start for s in segments),
        max(s.end for s in segments) - min(s.start for s in segments),
    )
    return (
        len(segments) >= _CODED_ENTRIES
        and len({s.text for s in segments}) <= _CODES
        and covered > _CODED_COVERAGE * span
    )


def _overlap(first: list[Segment], second: list[Segment]) -> float:
    """Return the share of the longer tier's time that the other covers too."""
    edges = np.array(sorted((s.start, s.end) for s in first))
    lengths = np.diff(edges).ravel()
    so_far = np.column_stack([np.cumsum(lengths) - lengths, np.cumsum(lengths)])
    shared = np.diff(np.interp([(s.start, s.end) for s in second], edges.ravel(), so_far.ravel())).sum()
    return shared / max(lengths.sum(), sum(s.end - s.start for s in second), 1e-9)

"""Telling the speech tiers of a TextGrid or an ELAN file from the others."""

import re
from collections import Counter
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import combinations, pairwise
from pathlib import Path
from statistics import median

from turnprobe.extract.corpus.audio_index import Library
from turnprobe.extract.corpus.labels import SOUND
from turnprobe.extract.corpus.model import Segment
from turnprobe.extract.corpus.names import clean_name
from turnprobe.extract.corpus.spans import Spans, joined_spans, length_of, shared_length
from turnprobe.extract.corpus.words import join_touching, utterances_of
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
_WORDS, _UTTERANCES, _PHONES = range(len(_LEVELS))
_LETTERED_ENTRIES = 2
_CODES, _CODED_ENTRIES, _CODED_COVERAGE = 6, 12, 0.9
_MOST_OVERLAP = 0.6
_WORD_SECONDS = 0.7


@dataclass(frozen=True)
class Tier:
    name: str
    entries: list[tuple[float, float, str]]
    participant: str = ""
    is_dependent: bool = False
    unknown: Spans = ()  # where it has speech without times or text


def speech_segments(path: Path, tiers: list[Tier], library: Library) -> tuple[list[Segment], Spans]:
    """Return each speaker's segments, and what is unknown. The speaker is "" for a tier that names nobody."""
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
    marks_overlap = _brackets_mark_overlap(chosen)
    levels = Counter((tier.participant, _rank(tier)) for tier in chosen)
    for tier in chosen:
        rank, source = _rank(tier), f"{path}, tier {tier.name!r}"
        # Tiers that were asked for by name stay apart, even if they share a participant such as MULTI.
        participant = "" if patterns and levels[tier.participant, rank] > 1 else clean_name(tier.participant)
        speaker = participant or _LEVEL.sub(" ", tier.name).strip()
        if patterns and speaker in best and rank == best[speaker][0]:
            speaker = tier.name
        segments = [
            Segment(speaker, a, b, None, text, source, words=((a, b, text),) if rank == _WORDS else ())
            for a, b, text in tier.entries
            if a != b and library.is_speech(_without_overlap_marks(text) if marks_overlap else text)
        ]
        if not segments:
            continue
        if speaker in best and rank == best[speaker][0]:
            unclear.append(f"{tier.name!r} and {best[speaker][1].name!r} seem to be one speaker")
        if _looks_coded(segments):
            unclear.append(f"{tier.name!r} holds a few codes from end to end")
        if speaker not in best or _preference(rank, library) < _preference(best[speaker][0], library):
            best[speaker] = rank, tier, segments

    lettered = [
        (tier, segments) for rank, tier, segments in best.values() if rank != _PHONES and _are_letters(segments)
    ]
    # Where every tier marks speech with one letter, they are speakers' tiers with no transcript.
    for tier, segments in lettered:
        if len(lettered) < len(best) or len({segment.text for segment in segments}) > 1:
            unclear.append(f"{tier.name!r} holds single letters")
    if "" in best and len(best) > 1:
        unclear.append(f"{best[''][1].name!r} names no speaker")
    for (_, a, first), (_, b, second) in combinations(best.values(), 2):
        if _overlap(first, second) > _MOST_OVERLAP:
            unclear.append(f"{a.name!r} and {b.name!r} cover the same times")
    if unclear and not patterns:
        raise UserError(
            f"{path}: it is unclear which tiers are speech, as {unclear[0]}. Name them with --tiers, from {names}."
        )
    spoken = [segment for rank, _, segments in best.values() for segment in _grouped(segments, rank, library)]
    return spoken, tuple(span for _, tier, _ in best.values() for span in tier.unknown)


def _brackets_mark_overlap(tiers: list[Tier]) -> bool:
    """Conversation analysts put square brackets around words that two people say at once."""
    marked = sorted(
        (start, end, text)
        for tier in tiers
        for start, end, text in tier.entries
        if _without_overlap_marks(text) != text
    )
    together = sum(later[0] < first[1] and later[2] != first[2] for first, later in pairwise(marked))
    return together > len(marked) / 4


def _without_overlap_marks(text: str) -> str:
    return text if "[" not in text or SOUND.search(text) else text.replace("[", "").replace("]", "")


def _rank(tier: Tier) -> int:
    level = _LEVEL.search(tier.name)
    return next((rank for rank in range(len(_LEVELS)) if level and level[f"level{rank}"]), _UTTERANCES)


def _preference(rank: int, library: Library) -> int:
    return -1 if library.settings.for_asr and rank == _UTTERANCES else rank


def _grouped(segments: list[Segment], rank: int, library: Library) -> list[Segment]:
    if not library.settings.for_asr:
        return join_touching(segments)
    is_of_words = median(segment.end - segment.start for segment in segments) < _WORD_SECONDS
    is_of_words &= not any(" " in segment.text for segment in segments)
    return utterances_of(segments) if rank != _UTTERANCES or is_of_words else segments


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


def _are_letters(segments: list[Segment]) -> bool:
    return len(segments) >= _LETTERED_ENTRIES and all(len(s.text) == 1 and s.text.isascii() for s in segments)


def _overlap(first: list[Segment], second: list[Segment]) -> float:
    """Return the share of the longer tier's time that the other covers too."""
    one, other = (joined_spans((s.start, s.end) for s in segments) for segments in (first, second))
    return shared_length(one, other) / max(length_of(one), length_of(other), 1e-9)

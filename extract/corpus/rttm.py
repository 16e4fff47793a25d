"""Audio with RTTM and UEM files: one of each per recording, or one for all."""

import re
from collections import defaultdict
from pathlib import Path

from turnprobe.extract.audio import AUDIO_SUFFIXES
from turnprobe.extract.corpus.model import Corpus, Findings, Segment, annotated_recording
from turnprobe.extract.corpus.text_files import NOT_GIVEN, composed, numbered_lines, parse_channel, parse_seconds
from turnprobe.extract.errors import RecordingError, UserError

_OTHER_LINE_TYPES = re.compile(
    r"SPKR-INFO|SEGMENT|NOSCORE|NO_RT_METADATA|LEXEME|NON-LEX|NON-SPEECH|FILLER|EDIT|IP|SU|CB|A/P", re.IGNORECASE
)
_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?\*?", re.IGNORECASE)


def read_rttm_corpus(rttms: list[Path], files: list[Path], findings: Findings) -> Corpus:
    """Pair the recordings that `rttms` name with the audio and UEM files among `files`."""
    audio_by_name: dict[str, list[Path]] = defaultdict(list)
    for path in files:
        if path.suffix.lower() in AUDIO_SUFFIXES:
            for name in (path.stem, path.name):
                audio_by_name[composed(name).casefold()].append(path)
    regions = _read_regions([path for path in files if path.suffix.lower() == ".uem"])

    annotations: dict[str, tuple[Path, str, list[Segment]]] = {}
    for rttm in rttms:
        by_recording = _read_segments(rttm)
        for listed, segments in by_recording.items():
            own_name = composed(rttm.stem)
            # Diarisers often write a placeholder for the name, and leave it to the file's own.
            renamed = len(by_recording) == 1 and listed.casefold() not in audio_by_name
            name = own_name if renamed and own_name.casefold() in audio_by_name else listed
            first_rttm, _, first_segments = annotations.setdefault(name, (rttm, listed, segments))
            if set(first_segments) != set(segments):
                raise UserError(
                    f"{first_rttm} and {rttm} annotate {name} differently. "
                    "Remove one, or give the RTTM file that you mean as the corpus."
                )

    recordings = []
    for name, (rttm, listed, segments) in annotations.items():
        with findings.guard(name):
            path = _choose_audio(name, audio_by_name.get(name.casefold(), []), rttm, segments[0].source)
            own_regions = regions.get(listed.casefold()) or regions.get(name.casefold(), [])
            recordings.append(annotated_recording(name, path, segments, tuple(own_regions)))

    if regions and (whole := sum(not recording.regions for recording in recordings)):
        findings.decisions.append(f"{whole} recordings are in no UEM file, and count as annotated throughout.")
    stems = {path.stem for paths in audio_by_name.values() for path in paths}
    if unused := sorted(stems - {path.stem for name in annotations for path in audio_by_name[name.casefold()]}):
        findings.decisions.append(f"{len(unused)} audio files, such as {unused[0]}, are in no RTTM and are not used.")
    return Corpus("RTTM", recordings)


def _read_segments(rttm: Path) -> dict[str, list[Segment]]:
    rows = []
    for source, line in numbered_lines(rttm):
        fields = line.split()
        if _OTHER_LINE_TYPES.fullmatch(fields[0]):
            continue
        extras_fit = all(extra.lower() in NOT_GIVEN or _NUMBER.fullmatch(extra) for extra in fields[8:])
        if fields[0].upper() != "SPEAKER" or not 8 <= len(fields) <= 10 or not extras_fit or fields[7] == "<NA>":
            raise UserError(
                f"{source}: this is not an RTTM line. Write it as 'SPEAKER recording channel start duration <NA> <NA> "
                "speaker <NA> <NA>', with no spaces inside a name, or begin it with ;; to make it a comment."
            )
        rows.append((source, fields))

    first_channel = 0 if any(fields[2] == "0" for _, fields in rows) else 1
    segments = defaultdict(list)
    for source, (_, recording, channel, start, duration, _, _, speaker, *_) in rows:
        begin = parse_seconds(start, source)
        end = round(begin + parse_seconds(duration, source), 6)
        segments[recording].append(
            Segment(speaker, begin, end, parse_channel(channel, first_channel, source), source=source)
        )
    return segments


def _read_regions(uems: list[Path]) -> dict[str, list[tuple[float, float]]]:
    """Return each recording's annotated regions, with those that touch or overlap joined."""
    listed = defaultdict(list)
    for uem in uems:
        for source, line in numbered_lines(uem):
            fields = line.split()
            if len(fields) != 4:
                raise UserError(f"{source}: this is not a UEM line. Write it as 'recording channel start end'.")
            start, end = (parse_seconds(value, source) for value in fields[2:])
            if end <= start:
                raise UserError(f"{source}: the region ends before it starts. Give its start and end, in seconds.")
            listed[fields[0].casefold()].append((start, end))

    regions: dict[str, list[tuple[float, float]]] = {}
    for name, spans in listed.items():
        joined = regions[name] = []
        for start, end in sorted(spans):
            if joined and start <= joined[-1][1]:
                joined[-1] = (joined[-1][0], max(joined[-1][1], end))
            else:
                joined.append((start, end))
    return regions


def _choose_audio(name: str, candidates: list[Path], rttm: Path, source: str) -> Path:
    if not candidates:
        raise RecordingError(
            f"{source}: there is no audio for {name}. Put {name}.wav, or a FLAC, in the corpus folder."
        )
    exact = [path for path in candidates if name in (composed(path.stem), composed(path.name))] or candidates
    nearest = [path for path in exact if path.parent == rttm.parent] or exact
    if len(nearest) > 1:
        raise RecordingError(f"{source}: both {nearest[0]} and {nearest[1]} could be {name}. Move one away.")
    return nearest[0]

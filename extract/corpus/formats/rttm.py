"""Audio with RTTM and UEM files: one of each per recording, or one for all."""

import re
from collections import defaultdict
from pathlib import Path

from turnprobe.extract.corpus.audio_index import Library, Regions, annotations_of, joined_spans
from turnprobe.extract.corpus.model import Corpus, Segment
from turnprobe.extract.corpus.text_files import NOT_GIVEN, first_channel, numbered_lines, parse_channel, parse_seconds
from turnprobe.extract.errors import UserError

_OTHER_LINE_TYPES = re.compile(
    r"SPKR-INFO|SEGMENT|NOSCORE|NO_RT_METADATA|LEXEME|NON-LEX|NON-SPEECH|FILLER|EDIT|IP|SU|CB|A/P", re.IGNORECASE
)
_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?\*?", re.IGNORECASE)


def read_rttm(paths: list[Path], library: Library) -> Corpus:
    nearby = dict.fromkeys(
        [*library.files, *(file for folder in {path.parent for path in paths} for file in folder.iterdir())]
    )
    regions = _read_regions(
        [path for path in nearby if path.suffix.lower() == ".uem" and not path.name.startswith(".")]
    )
    recordings = library.pair(
        (annotation for path in paths for annotation in annotations_of(path, _read_segments(path))), regions
    )
    if regions and (whole := sum(not recording.regions for recording in recordings)):
        library.findings.decisions.append(f"{whole} recordings are in no UEM file, and count as annotated throughout.")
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

    first = first_channel(fields[2] for _, fields in rows)
    segments = defaultdict(list)
    for source, (_, recording, channel, start, duration, _, _, speaker, *_) in rows:
        begin = parse_seconds(start, source)
        end = round(begin + parse_seconds(duration, source), 6)
        segments[recording].append(Segment(speaker, begin, end, parse_channel(channel, first, source), source=source))
    return segments


def _read_regions(uems: list[Path]) -> Regions:
    """Return each recording's annotated regions."""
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

    return {name: joined_spans(spans) for name, spans in listed.items()}

"""Audio with RTTM and UEM files: one of each per recording, or one for all."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from turnprobe.extract.corpus.audio_index import Library, Regions, annotations_of
from turnprobe.extract.corpus.model import Corpus, Segment
from turnprobe.extract.corpus.spans import Span, gaps_in, joined_spans
from turnprobe.extract.corpus.speaker_scope import ROLE_NAME
from turnprobe.extract.corpus.text_files import NOT_GIVEN, first_channel, numbered_lines, parse_channel, parse_seconds
from turnprobe.extract.errors import UserError

_OTHER_LINE_TYPES = re.compile(
    r"SPKR-INFO|SEGMENT|NO_RT_METADATA|LEXEME|NON-LEX|NON-SPEECH|FILLER|EDIT|IP|SU|CB|A/P", re.IGNORECASE
)
_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?\*?", re.IGNORECASE)
_FIELDS = 10
_UNSCORED = "NOSCORE"


def read_rttm(paths: list[Path], library: Library) -> Corpus:
    nearby = dict.fromkeys(
        [*library.files, *(file for folder in {path.parent for path in paths} for file in folder.iterdir())]
    )
    uems = [path for path in nearby if path.suffix.lower() == ".uem" and not path.name.startswith(".")]
    library.also_read.update(uems)
    regions, partly_annotated = _read_regions(uems)
    annotations = [
        replace(
            found, unknown=(*found.unknown, *(s for n in found.names for s in partly_annotated.get(n.casefold(), ())))
        )
        for path in paths
        for found in annotations_of(path, *_read_segments(path))
    ]
    recordings = library.pair(annotations, regions)
    if regions and (whole := sum(not recording.regions for recording in recordings)):
        library.findings.decisions.append(f"{whole} recordings are in no UEM file, and count as annotated throughout.")
    return Corpus("RTTM", recordings)


def _read_segments(rttm: Path) -> tuple[dict[str, list[Segment]], dict[str, list[Span]]]:
    lines = ((source, line.split()) for source, line in numbered_lines(rttm))
    rows = [(source, _fields(source, words)) for source, words in lines if not _OTHER_LINE_TYPES.fullmatch(words[0])]
    first = first_channel(fields[2] for _, fields in rows)
    segments, unscored = defaultdict(list), defaultdict(list)
    for source, (kind, recording, channel, start, duration, speaker) in rows:
        begin = parse_seconds(start.rstrip("*"), source)
        end = round(begin + parse_seconds(duration.rstrip("*"), source), 6)
        if kind == _UNSCORED:
            unscored[recording].append((begin, end))
        else:
            number = parse_channel(channel, first, source)
            segments[recording].append(Segment(speaker, begin, end, number, source=source))
    return segments, unscored


def _fields(source: str, words: list[str]) -> tuple[str, ...]:
    """Return the type, recording, channel, start, duration and speaker. Many writers let names hold spaces."""
    kind = words[0].upper()
    is_plain = len(words) == _FIELDS and words[5] == words[6] == words[8] == words[9] == "<NA>"
    times = 3 if is_plain else _place_of_times(words)
    name = words[times + 4 :] if times else []
    is_known = times and (kind == _UNSCORED or (kind == "SPEAKER" and name))
    if not is_known:
        raise UserError(
            f"{source}: this is not an RTTM line. Write it as 'SPEAKER recording channel start duration <NA> <NA> "
            "speaker <NA> <NA>', or begin it with ;; to make it a comment."
        )
    for _ in ("look-ahead", "confidence"):
        is_numbered_role = len(name) == 2 and name[1].isdecimal() and ROLE_NAME.fullmatch(name[0])
        if name[1:] and (name[-1].lower() in NOT_GIVEN or (_NUMBER.fullmatch(name[-1]) and not is_numbered_role)):
            name.pop()
    return kind, " ".join(words[1 : times - 1]), *words[times - 1 : times + 2], " ".join(name)


def _place_of_times(words: list[str]) -> int:
    """They are the two fields before the first <NA> that follows a number, or else the fourth and the fifth."""
    for place in range(3, len(words) - 2):
        if words[place + 2].lower() in NOT_GIVEN and all(map(_NUMBER.fullmatch, words[place : place + 2])):
            return place
    return 3 if len(words) > 4 else 0


def _read_regions(uems: list[Path]) -> tuple[Regions, Regions]:
    """Return each recording's annotated regions, and the parts of those that leave out one of its channels."""
    listed: dict[str, dict[str, list[Span]]] = defaultdict(lambda: defaultdict(list))
    for uem in uems:
        for source, line in numbered_lines(uem):
            fields = line.rsplit(maxsplit=3)
            if len(fields) != 4:
                raise UserError(f"{source}: this is not a UEM line. Write it as 'recording channel start end'.")
            start, end = (parse_seconds(value, source) for value in fields[2:])
            if end <= start:
                raise UserError(f"{source}: the region ends before it starts. Give its start and end, in seconds.")
            channel = fields[1].lower()
            listed[fields[0].casefold()]["" if channel in NOT_GIVEN else channel].append((start, end))

    regions, partly_annotated = {}, {}
    for name, by_channel in listed.items():
        regions[name] = joined_spans(span for spans in by_channel.values() for span in spans)
        of_all = by_channel.pop("", [])
        partly_annotated[name] = tuple(
            gap for spans in by_channel.values() for region in regions[name] for gap in gaps_in(spans + of_all, *region)
        )
    return regions, partly_annotated

"""Captions that name their speakers, as WebVTT or SRT, and Audacity's labels."""

import html
import re
from collections import Counter
from pathlib import Path

from turnprobe.extract.corpus.audio_index import Annotation, Library
from turnprobe.extract.corpus.formats.spoken import Piece, annotation_of
from turnprobe.extract.corpus.names import clean_name
from turnprobe.extract.corpus.sides import names_a_side
from turnprobe.extract.corpus.speaker_scope import is_label
from turnprobe.extract.corpus.text_files import first_lines, names_in, numbered_lines, parse_seconds, read_text
from turnprobe.extract.errors import UserError

_VOICE = re.compile(r"<v(?:\.[^\s>]+)*\s+([^>]+)>")  # WebVTT's own, as Teams writes it
_WEBEX_CUE = re.compile(r'\d+ "(.+)" \(\d+\)')
# As in "[SPEAKER_00]:", "[[SPEAKER_00]]", "[Speaker 1]" and "Ann Lee:"
_LEADING_NAME = re.compile(
    r"^(?:>>|-)?\s*(?:\[([^\]]+)\]:|\[\[([^\]]+)\]\]|\[(speaker[^\]]*)\]|((?:[^\s:]+ ){0,5}[^\s:]+):(?!\S))\s*",
    re.IGNORECASE | re.MULTILINE,
)
_STYLE = re.compile(r"</?(?:[vcibu]|lang|ruby|rt|font)(?:[\s.][^>]*)?>|<[\d:.]+>|\{\\[^}]*\}")
_LABEL_LINE = re.compile(r"([\d.,]+)\s+([\d.,]+)(?:\s+(.*))?")
_MOSTLY = 0.8


def read_captions(path: Path, library: Library) -> list[Annotation]:
    """Return nothing for captions that name nobody."""
    lines, cues = [line.strip() for line in read_text(path).split("\n")], []
    for number, line in enumerate(lines):
        if "-->" in line:
            source = f"{path}, line {number + 1}"
            start, _, end = (part.strip() for part in line.partition("-->"))
            span = parse_seconds(start, source), parse_seconds([*end.split(), ""][0], source)
            named = _WEBEX_CUE.fullmatch(lines[number - 1])
            is_timed = span[0] < span[1]  # Teams writes a cue now and then that ends before it starts.
            cues.append(Piece(_payload(lines, number + 1), source, span if is_timed else None, named and named[1]))
    return _annotations(path, _with_speakers([cue for cue in cues if cue.text]), library)


def _payload(lines: list[str], first: int) -> str:
    last = first
    while last < len(lines) and lines[last] and "-->" not in lines[last]:
        last += 1
    return "\n".join(lines[first:last])


def read_labels(path: Path, library: Library) -> list[Annotation]:
    """Each label is a speaker, or begins with one. Return nothing for any other text file."""
    if not any(map(library.has_audio_for, names_in(path))):
        return []
    if not _LABEL_LINE.fullmatch(next(filter(None, map(str.strip, first_lines(path))), "")):
        return []
    # A line that begins with a backslash holds a label's frequencies.
    lines = [(source, _LABEL_LINE.fullmatch(line)) for source, line in numbered_lines(path) if line[0] != "\\"]
    labels = []
    for source, fields in lines:
        if not fields:
            raise UserError(f"{source}: this is not a label. Write it as 'start end speaker', with tabs between.")
        start, end = parse_seconds(fields[1], source), parse_seconds(fields[2], source)
        if end != start and library.is_speech(fields[3] or "…"):
            labels.append(Piece(fields[3] or "", source, (start, end)))
    counts = Counter(label.text for label in labels)
    are_names = 1 < len(counts) <= (len(labels) + 1) / 2 or all(map(is_label, counts))
    if are_names and not names_a_side(path) and not any(map(_LEADING_NAME.match, counts)):
        labels = [Piece("", label.source, label.span, clean_name(label.text) or None) for label in labels]
        return _annotations(path, labels, library)
    return _annotations(path, _with_speakers(labels), library)


def _with_speakers(cues: list[Piece]) -> list[Piece]:
    """Move each cue's speaker out of its text. One with two speakers is nobody's, as it hides where they change."""
    has_voices = any(cue.speaker or _VOICE.search(cue.text) for cue in cues)
    plain = [html.unescape(_STYLE.sub("", cue.text)) for cue in cues]
    found = [
        _VOICE.findall(html.unescape(cue.text)) if has_voices else ["".join(n) for n in _LEADING_NAME.findall(text)]
        for cue, text in zip(cues, plain, strict=True)
    ]
    counts = Counter(name for names in found for name in names)
    is_every_cue_named = has_voices or sum(map(bool, found)) >= _MOSTLY * len(cues)
    # A colon also occurs in speech, so where names are rare, each must recur or look like a label.
    speakers = {
        name for name, count in counts.items() if is_every_cue_named or count > 1 or is_label(name) or name.isupper()
    }
    last = None
    for cue, text, names in zip(cues, plain, found, strict=True):
        names = [name for name in names if name in speakers]
        cue.text = " ".join((_LEADING_NAME.sub("", text) if names and not has_voices else text).split())
        if names:
            last = clean_name(names[-1]) or None
            cue.speaker = last if len(set(names)) == 1 else None
        elif not is_every_cue_named:
            cue.speaker = last
    return cues


def _annotations(path: Path, pieces: list[Piece], library: Library) -> list[Annotation]:
    if not any(piece.speaker for piece in pieces):
        if not names_a_side(path):
            return []
        for piece in pieces:
            piece.speaker = ""
    return [annotation_of(path, names_in(path), pieces, library)] if pieces else []

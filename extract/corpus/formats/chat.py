"""CHAT, as TalkBank's corpora and CLAN write it."""

import re
from pathlib import Path

from turnprobe.extract.corpus.audio_index import Library
from turnprobe.extract.corpus.formats.spoken import Piece, annotation_of
from turnprobe.extract.corpus.model import Corpus
from turnprobe.extract.corpus.text_files import composed, parsing, read_text
from turnprobe.extract.errors import UserError

_BULLET = re.compile(r"\x15[^\x15]*?(\d+)_(\d+)-?\x15")
_ANY_MARKUP = re.compile(r"[^a-zA-Z1-9\s'.,?!-]|xxx|yyy|www")
# In this order, they turn a main line into what was said.
_MARKUP = [
    (re.compile(pattern), said)
    for pattern, said in (
        (r"\[[^\[\]]*\]|\x15[^\x15]*\x15", " "),  # replacements, retracing marks and comments
        (r"\([\d:.]+\)|[<>‹›]", " "),  # pauses, and the scope of a mark  # noqa: RUF001
        (r"(?<!\S)(0|&\*|&[{}]|\+)\S*", " "),  # words left unsaid, someone else's, long events and terminators
        (r"\([^()\s]*\)", ""),  # the part of a word that was left unsaid
        (r"(?<!\S)(xxx|yyy|www)(?!\S)", "[unintelligible]"),
        (r"(?<!\S)&(?!=)[-+~]?|[@$]\S*", ""),  # the marks of fillers, fragments and special forms
        (r"(?<!\S)(&=\S+)|[:^#ˈˌ↑↓⇗↗→↘⇘∆∇°◉▁▔☺♋∬∮§⁇⁎↫≠≈≋∙⌈⌉⌊⌋‡„]", r"\1"),  # how a word was said  # noqa: RUF001
        (r"(?<=\w)[+_](?=\w)", " "),
    )
]


def read_chat(paths: list[Path], library: Library) -> Corpus:
    import pylangacq

    annotations = []
    for path in paths:
        with parsing(path, "CHAT"):
            document = pylangacq.CHAT.from_strs([read_text(path)], strict=False)
            media = [str(header.media["filename"]) for header in document.headers() if header.media]
            lines = [(str(line.participant), line.tiers) for line in document.utterances() if line.participant]
            utterances = [
                _utterance(speaker, (tiers or {})[speaker], f"{path}, utterance {number}")
                for number, (speaker, tiers) in enumerate(lines, start=1)
            ]
        spoken = [utterance for utterance in utterances if utterance.parts]
        if not any(part.span for utterance in spoken for part in utterance.parts):
            raise UserError(f"{path} has no utterance with a time bullet. Link it to its audio in CLAN.")
        annotations.append(annotation_of(path, (composed(path.stem), *media), spoken, library))
    return Corpus("CHAT", library.pair(annotations))


def _utterance(speaker: str, line: str, source: str) -> Piece:
    """A bullet times all that stands between it and the bullet before."""
    fields, parts = _BULLET.split(line), []
    for first in range(0, len(fields), 3):
        written, *times = fields[first : first + 3]
        start, end = map(int, times or (0, 0))
        if re.search(r"\w", said := _said(written)):
            parts.append(Piece(said, source, (start / 1000, end / 1000) if end != start else None, speaker))
    return Piece("", source, parts=parts)


def _said(written: str) -> str:
    for markup, said in _MARKUP if _ANY_MARKUP.search(written) else ():
        written = markup.sub(said, written)
    return " ".join(written.split())

"""Transcripts with a line per utterance or word: STM, CTM and Switchboard's `*-trans.text`."""

import re
from collections import defaultdict
from pathlib import Path

from turnprobe.extract.corpus.audio_index import Annotation, Library, annotations_of
from turnprobe.extract.corpus.labels import NO_WORD
from turnprobe.extract.corpus.model import Corpus, Segment
from turnprobe.extract.corpus.tags import tags_in
from turnprobe.extract.corpus.text_files import first_channel, numbered_lines, parse_channel, parse_seconds
from turnprobe.extract.corpus.words import as_word, join_touching, utterances_of
from turnprobe.extract.errors import UserError

_GAP = re.compile(r"inter_?segment_gap", re.IGNORECASE)
_IGNORED = re.compile(r"excluded_region|ignore_time_segment_in_scoring", re.IGNORECASE)
_ALTERNATIVES = re.compile(r"\{([^{}/]*)/[^{}]*\}")  # of which the first is taken
_OPTIONAL_WORD = re.compile(r"\(%?([^()\s]+)\)")
# In this order, they turn the transcribers' markup into what was said.
_SWITCHBOARD_MARKUP = [
    (re.compile(pattern), said)
    for pattern, said in (
        (r"\[laughter-(\S+)\](?!\S)", r"\1"),
        (r"(?<!\S)\[(\S+?)/\S+\](?!\S)", r"\1"),  # what was said, and what was meant
        (r"(?<=[\w'])\[[^\s\[\]]*\]|\[[^\s\[\]]*\](?=[\w'])", ""),  # the unsaid part of a word
        (r"\{(\S+)\}", r"\1"),  # a coinage
        (r"(?<=\w)_\d\b", ""),  # a common variant
    )
]
_STM_LABEL = re.compile(r"^<(?=[^>]*,|o>)[^>\s]*>\s*", re.IGNORECASE)
_SWITCHBOARD_UTTERANCE = re.compile(r"sw0?(\d{4})([AB])-\S*")


def _fields(path: Path, least: int, form: str) -> list[tuple[str, list[str]]]:
    """Split each line into `least` fields and the rest of it."""
    rows = [(source, [*line.split(maxsplit=least), ""][: least + 1]) for source, line in numbered_lines(path)]
    if short := next((source for source, fields in rows if len(fields) <= least), None):
        raise UserError(f"{short}: this line is too short. Write it as '{form}', or begin it with ;; as a comment.")
    return rows


def read_stm(paths: list[Path], library: Library) -> Corpus:
    annotations = []
    for path in paths:
        rows = _fields(path, 5, "recording channel speaker start end text")
        first, segments = first_channel(fields[1] for _, fields in rows), defaultdict(list)
        ignored = defaultdict(list)
        for source, (recording, channel, speaker, start, end, labelled) in rows:
            text, times = _STM_LABEL.sub("", labelled), (parse_seconds(start, source), parse_seconds(end, source))
            text = _ALTERNATIVES.sub(lambda found: found[1].strip().strip("@"), text)
            # Round brackets mark a word that a recogniser may leave out.
            text = _OPTIONAL_WORD.sub(lambda found: found[0] if tags_in(found[0]) else found[1], text)
            if _IGNORED.search(f"{speaker} {text}"):
                ignored[recording].append(times)
            elif not _GAP.search(f"{speaker} {text}") and (not text or library.is_speech(text)):
                segments[recording].append(
                    Segment(speaker, *times, parse_channel(channel, first, source), text, source)
                )
        annotations += annotations_of(path, segments, ignored)
    return Corpus("STM", library.pair(annotations))


def read_ctm(paths: list[Path], library: Library) -> Corpus:
    """A CTM names no speakers, so its channels stand for them."""
    annotations, join = [], utterances_of if library.settings.for_asr else join_touching
    for path in paths:
        rows = _fields(path, 5, "recording channel start duration word")
        first, words = first_channel(fields[1] for _, fields in rows), defaultdict(list)
        for source, (recording, channel, start, duration, word, rest) in rows:
            begin, number = parse_seconds(start, source), parse_channel(channel, first, source)
            if library.is_speech(word) and not NO_WORD.search(rest):
                end = round(begin + parse_seconds(duration, source), 6)
                words[recording].append(as_word(Segment(channel, begin, end, number, word, source)))
        annotations += annotations_of(path, {recording: join(spoken) for recording, spoken in words.items()})
    return Corpus("CTM", library.pair(annotations))


def read_switchboard(paths: list[Path], library: Library) -> Corpus:
    annotations = []
    for path in paths:
        segments = defaultdict(list)
        for source, (utterance, start, end, text) in _fields(path, 3, "sw2001A-ms98-a-0001 start end text"):
            if not (found := _SWITCHBOARD_UTTERANCE.fullmatch(utterance)):
                raise UserError(f"{source}: {utterance!r} is not a Switchboard utterance, such as sw2001A-ms98-a-0001.")
            times = parse_seconds(start, source), parse_seconds(end, source)
            for markup, said in _SWITCHBOARD_MARKUP:
                text = markup.sub(said, text)
            if library.is_speech(text):
                segments[found[1]].append(Segment(found[2], *times, "AB".index(found[2]), text, source))
        annotations += [Annotation(path, (f"sw0{call}", f"sw{call}"), spoken) for call, spoken in segments.items()]
    return Corpus("Switchboard", library.pair(annotations))

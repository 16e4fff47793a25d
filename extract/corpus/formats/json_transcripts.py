"""Transcripts as JSON: words or utterances with times and speakers, flat or one inside the other."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from statistics import median
from typing import Any

from turnprobe.extract.corpus.audio_index import Annotation, Library
from turnprobe.extract.corpus.formats.json_shapes import Item, items_in
from turnprobe.extract.corpus.formats.spoken import Piece, annotation_of
from turnprobe.extract.corpus.labels import NO_WORD
from turnprobe.extract.corpus.names import clean_name
from turnprobe.extract.corpus.rows import our_columns, seconds_per_unit, session_column
from turnprobe.extract.corpus.sides import names_a_side
from turnprobe.extract.corpus.spans import Span
from turnprobe.extract.corpus.text_files import names_in, parse_channel, parse_seconds, parsing, read_json

_LISTS = ("segments", "utterances", "words", "word_segments", "items", "Items")
_USUAL_WORD_SECONDS, _LONGEST_WORD_SECONDS = 1.0, 20
_PLAIN = (str, int, float)
_MOSTLY = 0.9


def read_json_transcript(path: Path, library: Library) -> list[Annotation]:
    """Return an annotation for each recording in the file, and none if it is some other JSON."""
    documents = [document for _, document in read_json(path)]
    by_recording: dict[str, list[Piece]] = defaultdict(list)
    with parsing(path, "a transcript"):
        for number, (fields, inner) in enumerate(_utterances(items_in(documents), {}), start=1):
            if piece := _piece(fields, inner, f"{path}, item {number}"):
                by_recording[str(fields.get("recording", ""))].append(piece)
    every = [part for pieces in by_recording.values() for piece in pieces for part in (piece, *piece.parts)]
    if not any(part.span for part in every):
        return []
    if not any(part.speaker for part in every) and not names_a_side(path):
        library.faults[path] = f"{path} does not say who speaks. Give each word or segment a speaker or a channel."
        return []
    _name_speakers(every)
    if _are_milliseconds(every):
        library.findings.decide(
            "The JSON's times are whole numbers too large for seconds, and are read as milliseconds."
        )
        for part in every:
            part.span = part.span and (part.span[0] / 1000, part.span[1] / 1000)
    for pieces in by_recording.values():
        _mark_words(pieces)
    own_names = names_in(path) if len(by_recording) == 1 else ()
    return [
        annotation_of(path, (*own_names, *_audio_names(name)), pieces, library) for name, pieces in by_recording.items()
    ]


def _audio_names(written: str) -> tuple[str, ...]:
    """Label Studio puts eight characters and a dash before an uploaded file's name."""
    name = written.replace("\\", "/").rpartition("/")[2]
    return tuple(filter(None, (name, Path(name).stem, name[9:] if name[8:9] == "-" else "")))


def _utterances(items: list[Any], around: Item, depth: int = 0) -> Iterator[tuple[Item, list[Any]]]:
    """Yield the fields and the words of the outermost objects that have times, and of the untimed ones among them."""
    for item in (item for item in items if isinstance(item, dict) and depth < len(_LISTS)):
        fields, inner = _fields(item), _inner(item)
        is_timed = "start" in fields and ("end" in fields or ("duration" in fields and "speaker" in fields))
        if inner and not (is_timed and not any(map(_inner, inner))):
            yield from _utterances(inner, around | _inherited(fields), depth + 1)
        elif is_timed or "text" in fields:
            yield around | fields, inner


def _inner(item: Any) -> list[Any]:
    for key in _LISTS if isinstance(item, dict) else ():
        if isinstance(inner := item.get(key), list) and inner and isinstance(inner[0], dict):
            return inner
    return []


def _inherited(fields: Item) -> Item:
    return {key: fields[key] for key in ("speaker", "channel", "recording") if key in fields}


def _piece(fields: Item, inner: list[Any], source: str) -> Piece | None:
    if "type" in fields and NO_WORD.search(str(fields["type"])):
        return None
    channel = parse_channel(str(fields.get("channel", "")), 0, source)
    speaker = clean_name(str(fields.get("speaker", fields.get("channel", "")))) or None
    text = str(fields.get("text", "…")).strip()
    piece = Piece(text, source, _span(fields, source), speaker, channel)
    piece.is_word = "word" in fields
    if inner:
        around = _inherited(fields)
        words = (_piece(around | _fields(word), [], source) for word in inner if isinstance(word, dict))
        piece.parts = [word for word in words if word and word.text]
    for word in piece.parts:
        word.is_word = word.text != "…" and len(word.text.split()) == 1
    return piece if text or piece.parts else None


def _span(fields: Item, source: str) -> Span | None:
    if "start" not in fields or not {"end", "duration"} & set(fields):
        return None
    start = parse_seconds(fields["start"], source)
    end = parse_seconds(fields["end"], source) if "end" in fields else start + parse_seconds(fields["duration"], source)
    return round(start * fields["unit"], 6), round(end * fields["unit"], 6)


def _fields(item: Item) -> Item:
    columns, unit = _columns(tuple([key for key, value in item.items() if isinstance(value, _PLAIN)]))
    return {ours: item[key] for ours, key in columns.items()} | {"unit": unit}


@lru_cache
def _columns(keys: tuple[str, ...]) -> tuple[dict[str, str], float]:
    """A file's thousands of words have the same few keys."""
    columns = our_columns(list(keys))
    if recording := columns.get("audio") or session_column(keys):
        columns["recording"] = recording
    columns |= {key.lower(): key for key in keys if key in ("type", "Type", "word")}
    return columns, seconds_per_unit(columns.get("start", ""))


def _name_speakers(parts: list[Piece]) -> None:
    voices = {(part.speaker, part.channel) for part in parts if part.speaker}
    # Recognisers count each channel's speakers afresh.
    placed = {voice for voice in voices if voice[1] is not None}
    restarts = len({speaker for speaker, _ in placed}) < len(placed)
    for part in parts:
        if not voices:
            part.speaker = ""
        elif restarts and part.speaker and part.channel is not None:
            is_alone = sum(channel == part.channel for _, channel in placed) == 1
            part.speaker = f"channel {part.channel}" + ("" if is_alone else f" {part.speaker}")


def _mark_words(pieces: list[Piece]) -> None:
    """Tell a flat list of words from one of utterances, which may have no spaces either."""
    lengths = [piece.span[1] - piece.span[0] for piece in pieces if piece.span]
    singles = sum(" " not in piece.text and piece.text != "…" for piece in pieces)
    is_flat = lengths and not any(piece.parts for piece in pieces)
    if is_flat and singles > _MOSTLY * len(pieces) and median(lengths) < _USUAL_WORD_SECONDS:
        for piece in pieces:
            piece.is_word = True


def _are_milliseconds(parts: list[Piece]) -> bool:
    timed = [(part.span, len(part.text.split())) for part in parts if part.span and not part.parts and part.text != "…"]
    are_whole = timed and all(float(time).is_integer() for span, _ in timed for time in span)
    return bool(are_whole and median((end - start) / words for (start, end), words in timed) > _LONGEST_WORD_SECONDS)

"""A recogniser's words as JSON: each with times and a speaker or channel, flat or inside segments."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from turnprobe.extract.corpus.audio_index import Annotation, Library
from turnprobe.extract.corpus.labels import join_words
from turnprobe.extract.corpus.model import Corpus, Segment
from turnprobe.extract.corpus.rows import our_columns, seconds_per_unit
from turnprobe.extract.corpus.text_files import composed, parse_channel, parse_seconds, read_json
from turnprobe.extract.errors import UserError

_LISTS = ("segments", "utterances", "words", "word_segments")


def holds_words(path: Path) -> bool:
    return any(_words_in(path))


def read_word_json(paths: list[Path], library: Library) -> Corpus:
    annotations = []
    for path in paths:
        words, previous = [], None
        items = list(_words_in(path))
        # WhisperX leaves a word unassigned where the diariser heard nobody. It goes with the word before.
        for number, item in enumerate(items, start=1):
            source = f"{path}, word {number}"
            if (previous := item if {"speaker", "channel"} & set(item) else previous) is None:
                previous = next((earlier for earlier in items if {"speaker", "channel"} & set(earlier)), None)
            if previous is None:
                raise UserError(f"{path} does not say who speaks. Give each word or segment a speaker or a channel.")
            channel = parse_channel(str(previous.get("channel", "")), 0, source)
            start, end = (parse_seconds(item[edge], source) * item["unit"] for edge in ("start", "end"))
            if library.is_speech(text := str(item.get("text", "…")).strip()):
                speaker = str(previous.get("speaker", previous.get("channel")))
                words.append(Segment(speaker, round(start, 6), round(end, 6), channel, text, source))
        name = composed(path.stem)
        annotations.append(Annotation(path, (name, name.partition(".")[0]), join_words(words)))
    return Corpus("Word-level JSON", library.pair(annotations), channels_may_count_from_one=True)


def _words_in(path: Path) -> Iterator[dict[str, Any]]:
    _, content = next(read_json(path), ("", None))
    return _timed_items(content, {})


@lru_cache
def _columns(keys: tuple[str, ...]) -> dict[str, str]:
    """A file's thousands of words have the same few keys."""
    return our_columns(list(keys))


def _timed_items(node: Any, inherited: dict[str, Any], depth: int = 0) -> Iterator[dict[str, Any]]:
    """Yield the innermost objects that have times, each with the speaker and channel of those around it."""
    if depth > len(_LISTS):
        return
    if isinstance(node, list):
        for item in node:
            yield from _timed_items(item, inherited, depth + 1) if isinstance(item, dict) else ()
    elif isinstance(node, dict):
        columns = _columns(tuple(key for key, value in node.items() if isinstance(value, str | int | float)))
        fields = {ours: node[key] for ours, key in columns.items()}
        inherited = inherited | {key: fields[key] for key in ("speaker", "channel") if key in fields}
        for inner in (_timed_items(node[key], inherited, depth) for key in _LISTS if isinstance(node.get(key), list)):
            if first := next(inner, None):
                yield first
                yield from inner
                return
        if "start" in fields and "end" in fields:
            yield inherited | fields | {"unit": seconds_per_unit(columns["start"])}

"""Hugging Face parquet with its audio inside, a turn to a row: LiveKit's eot-bench, and Smart Turn's data."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from turnprobe.extract.corpus.audio_index import Library
from turnprobe.extract.corpus.descriptions import column_names
from turnprobe.extract.corpus.model import Corpus, Recording, Segment, Word, clip_recording
from turnprobe.extract.corpus.names import clean_name
from turnprobe.extract.corpus.rows import our_columns
from turnprobe.extract.corpus.spans import joined_spans
from turnprobe.extract.corpus.text_files import parse_seconds, parsing
from turnprobe.extract.embedded_audio import EmbeddedAudio
from turnprobe.extract.errors import RecordingError, UserError

_AUDIO, _SILENCES, _IS_COMPLETE = "audio", "silence_spans", "endpoint_bool"
_ROWS_AT_ONCE = 64
_OVERSHOOT_SECONDS = 0.05


def is_turn_set(path: Path, library: Library) -> bool:
    with parsing(path, "parquet", sized=False):
        columns = pq.read_schema(path).names
    return _AUDIO in columns and (_SILENCES in columns or _IS_COMPLETE in columns)


def read_turn_sets(paths: list[Path], library: Library) -> Corpus:
    recordings: dict[str, Recording] = {}
    for path in paths:
        for number, row in enumerate(_rows(path)):
            name, source = clean_name(str(row.get("id"))) or f"{path.stem}_{number}", f"{path}, row {number + 1}"
            if name in recordings:
                raise UserError(
                    f"{source}: {name} is also the id of {recordings[name].segments[0].source}. Give one of the two."
                )
            with library.findings.guard(name), parsing(path, "a set of turns", sized=False):
                if not (content := row[_AUDIO] and row[_AUDIO].get("bytes")):
                    raise RecordingError(f"{source} holds no audio file. Save the set with its audio embedded.")
                recordings[name] = _recording(name, EmbeddedAudio.of(path, _AUDIO, number, content), row, source)
    if nameless := any(name == recording.segments[0].speaker for name, recording in recordings.items()):
        library.findings.decide("The set names no speakers, so each recording stands for one.")
    return Corpus("Parquet turns", list(recordings.values()), True, clips_are_turns=True, lacks_speakers=nameless)


def _rows(path: Path) -> Iterator[dict[str, Any]]:
    with parsing(path, "parquet", sized=False), pq.ParquetFile(path) as file:
        for batch in file.iter_batches(_ROWS_AT_ONCE):
            yield from batch.to_pylist()


def _recording(name: str, audio: EmbeddedAudio, row: dict[str, Any], source: str) -> Recording:
    cells = {
        key: "" if value is None else str(value) for key, value in row.items() if not isinstance(value, list | dict)
    }
    ours = our_columns(list(cells))
    speaker, text = (cells.pop(ours.get(column, ""), "") for column in ("speaker", "text"))
    words = _words(row.get("words") or [], source)
    text = text or cells.pop("spoken_text", "") or " ".join(word for _, _, word in words)
    described = tuple((column, cells[key]) for key, column in column_names(key for key in cells if key != "id").items())
    clip = clip_recording(name, audio, Segment(clean_name(speaker) or name, 0, 0, None, text, source, described, words))
    if _SILENCES not in row:
        if row[_IS_COMPLETE] not in (True, False):
            raise RecordingError(f"{source}: {_IS_COMPLETE} is {row[_IS_COMPLETE]!r}. Make it true or false.")
        return replace(clip, is_incomplete=not row[_IS_COMPLETE])

    spans = sorted(row[_SILENCES] or (), key=lambda span: parse_seconds(span["start"], source))
    silences = [(parse_seconds(span["start"], source), parse_seconds(span["end"], source)) for span in spans]
    if not silences or any(not 0 <= start <= min(end, audio.duration + _OVERSHOOT_SECONDS) for start, end in silences):
        raise RecordingError(f"{source}: {_SILENCES} is empty, or lies outside the {audio.duration:.1f} s of audio.")
    return replace(clip, silences=joined_spans(silences), is_incomplete=spans[-1].get("label") == "hold")


def _words(items: list[dict[str, Any]], source: str) -> tuple[Word, ...]:
    timed = (item for item in items if isinstance(item, dict) and item.get("end") is not None)
    return tuple(
        (parse_seconds(item.get("start", item["end"]), source), parse_seconds(item["end"], source), str(item["word"]))
        for item in timed
    )

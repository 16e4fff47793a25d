"""A table of `audio, speaker[, start, end, channel, text]`. A row with no times is a clip."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from turnprobe.extract.audio import Audio
from turnprobe.extract.corpus.audio_index import Annotation, Library, recording_names
from turnprobe.extract.corpus.descriptions import column_names, description_of, note_unused_person
from turnprobe.extract.corpus.formats import turn_files
from turnprobe.extract.corpus.model import Corpus, Recording, Segment, annotated_recording, clip_recording
from turnprobe.extract.corpus.partition import SPLIT, parse_split
from turnprobe.extract.corpus.rows import SOURCE, Row, our_columns, plain_name, read_rows, seconds_per_unit
from turnprobe.extract.corpus.text_files import composed, parse_channel, parse_seconds
from turnprobe.extract.errors import UserError

_TIMES = ("start", "end", "duration")
_WHOLE_FILE = -1.0
_TELLING_ROWS = 100


def is_corpus_table(path: Path) -> bool:
    """A table of speakers' ages has neither times nor audio that is not already named after its recording."""
    columns = our_columns(table[0]) if (table := read_rows(path, most=_TELLING_ROWS)) else {}
    return "start" in columns or columns.get("audio", "recording").lower() not in ("recording", "recording_id")


def read_tables(paths: list[Path], library: Library) -> Corpus:
    tables = {}
    for path in paths:
        table = read_rows(path)
        if table is None or not {"audio", "start"} & set(our_columns(table[0])):
            raise UserError(
                f"{path} has no header with the columns audio and speaker. Add one: audio, speaker, start, end."
            )
        tables[path] = table
    if not any("audio" in our_columns(headings) for headings, _ in tables.values()):
        annotations = [
            Annotation(path, (composed(path.stem),), [segment for _, segment in _segments(*table, library)])
            for path, table in tables.items()
        ]
        return Corpus("Tables", library.pair(annotations), channels_may_count_from_one=True)
    if paths[1:]:
        raise UserError(f"The corpus holds both {paths[0]} and {paths[1]}. Give the one that you mean.")

    (path, (headings, rows)), *_ = tables.items()
    named = [heading for heading in headings if plain_name(heading) == SPLIT and library.settings.for_asr]
    splits = {row[SOURCE]: parse_split(row[heading], row[SOURCE]) for heading in named for row in rows}
    headings = [heading for heading in headings if heading not in named]
    if turn_files.TURN_END in headings:
        return replace(turn_files.from_table(path, headings, rows, library), splits=splits)
    by_name = defaultdict(list)
    for written, segment in _segments(headings, rows, library):
        by_name[written].append(segment)
    by_file: dict[Path, list[Segment]] = defaultdict(list)
    for written, segments in by_name.items():
        with library.findings.guard(written):
            by_file[library.listed(written, path, segments[0].source)] += segments
    recordings = []
    for (file, segments), name in zip(by_file.items(), recording_names(list(by_file)), strict=True):
        with library.findings.guard(name):
            recordings += _recordings(name, Audio.open(file), segments)
    return Corpus("Table", recordings, channels_may_count_from_one=True, splits=splits)


def _segments(headings: list[str], rows: list[Row], library: Library) -> list[tuple[str, Segment]]:
    """Return each row's audio and segment. A clip's segment ends at _WHOLE_FILE."""
    columns = our_columns(headings)
    timed = [(row, "".join(row[columns[name]] for name in _TIMES if name in columns)) for row in rows]
    if any("." in text for _, text in timed) and (odd := next((row for row, text in timed if "," in text), None)):
        raise UserError(
            f"{odd[SOURCE]}: the times here have a comma and others a point, so the comma may mark thousands or "
            "decimals. Write all times with a decimal point and nothing else."
        )
    units = {name: seconds_per_unit(columns[name]) for name in _TIMES if name in columns}
    others = column_names(heading for heading in headings if heading not in columns.values())
    note_unused_person(others, library.findings)
    found = []
    for row in rows:
        cells, source = {ours: row[heading] for ours, heading in columns.items()}, row[SOURCE]
        if not cells.get("audio", "any") or not cells["speaker"]:
            raise UserError(f"{source}: the audio or the speaker is empty. Fill it in, or remove the row.")
        times = {name: parse_seconds(cells[name], source) * unit for name, unit in units.items() if cells[name]}
        if "start" in times and ("end" in times or "duration" in times):
            span = round(times["start"], 6), round(times.get("end", times["start"] + times.get("duration", 0)), 6)
        elif "start" in times or "end" in times or "audio" not in cells:
            raise UserError(f"{source}: give both start and end, or neither for a clip.")
        else:
            span = 0.0, _WHOLE_FILE
        if not (text := cells.get("text", "")) or span[1] == _WHOLE_FILE or library.is_speech(text):
            channel = parse_channel(cells.get("channel", ""), 0, source)
            segment = Segment(cells["speaker"], *span, channel, text, source, description_of(row, others))
            found.append((cells.get("audio", ""), segment))
    return found


def _recordings(name: str, audio: Audio, segments: list[Segment]) -> list[Recording]:
    clips = [segment for segment in segments if (segment.start, segment.end) == (0, _WHOLE_FILE)]
    if not clips:
        return [annotated_recording(name, audio, segments)]
    if len({clip.channel for clip in clips}) < len(segments):
        raise UserError(
            f"{segments[1].source}: {audio.path} is already listed at {segments[0].source}. "
            "A clip takes one row; a conversation needs start and end in every row."
        )
    names = [f"{name}_{clip.channel}" for clip in clips] if clips[1:] else [name]
    return [clip_recording(clip_name, audio, clip) for clip_name, clip in zip(names, clips, strict=True)]

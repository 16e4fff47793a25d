"""A table of `audio, speaker[, start, end, channel, text]`. A row with no times is a clip."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from turnprobe.extract.audio import Audio
from turnprobe.extract.corpus.audio_index import Annotation, Library, recording_names
from turnprobe.extract.corpus.descriptions import column_names, description_of, note_unused_person
from turnprobe.extract.corpus.formats.turn_files import TURN_END, from_table
from turnprobe.extract.corpus.labels import NO_WORD
from turnprobe.extract.corpus.model import Corpus, Recording, Segment, annotated_recording, clip_recording
from turnprobe.extract.corpus.names import clean_name
from turnprobe.extract.corpus.partition import SPLIT, parse_split, split_named
from turnprobe.extract.corpus.rows import (
    SOURCE,
    Row,
    headings_of,
    our_columns,
    plain_name,
    read_rows,
    seconds_per_unit,
    session_column,
)
from turnprobe.extract.corpus.text_files import composed, parse_channel, parse_seconds
from turnprobe.extract.corpus.words import as_word, utterances_of
from turnprobe.extract.errors import UserError

_TIMES = ("start", "end", "duration")
_WHOLE_FILE = -1.0


def is_corpus_table(path: Path, library: Library) -> bool:
    """A table of speakers' ages has neither times nor audio that is not already named after its recording."""
    columns = our_columns(headings_of(path))
    return "start" in columns or plain_name(columns.get("audio", "recording")) not in ("recording", "recording_id")


def read_tables(paths: list[Path], library: Library) -> Corpus:
    tables = {}
    for path in _without_subsets(paths, library):
        table = read_rows(path)
        if table is None or not {"audio", "start"} & set(our_columns(table[0])):
            raise no_header(path)
        tables[path] = table
    return _corpus_of(tables, library)


def is_table_without_speakers(path: Path, library: Library) -> bool:
    """A Hugging Face audiofolder, or a NeMo manifest, may list just its clips and their text."""
    columns = our_columns(headings_of(path, "audio"))
    return columns.get("audio") in ("file_name", "audio_filepath") and "text" in columns and "start" not in columns


def lists_clips(path: Path, library: Library) -> bool:
    return is_corpus_table(path, library) and "start" not in our_columns(headings_of(path))


def read_tables_without_speakers(paths: list[Path], library: Library) -> Corpus:
    """Clips in several folders take their speaker from their folder. Others each stand for one."""
    tables, lacks_speakers = {}, False
    for path in paths:
        headings, rows = read_rows(path, "audio") or ([], [])
        column = our_columns(headings).get("audio", "")
        files = [PureWindowsPath(row[column]) for row in rows]
        is_by_folder = len({file.parent for file in files}) > 1
        part = f"{_split_of(path) or path.stem}/" if paths[1:] else ""
        names = [file.parent.name if is_by_folder else part + file.stem for file in files]
        tables[path] = [*headings, "speaker"], [row | {"speaker": name} for row, name in zip(rows, names, strict=True)]
        lacks_speakers |= not is_by_folder
        meaning = "each clip takes the name of its folder" if is_by_folder else "each recording stands for one"
        library.findings.decide(f"The table names no speakers, so {meaning}.")
    return replace(_corpus_of(tables, library), lacks_speakers=lacks_speakers)


def _corpus_of(tables: dict[Path, tuple[list[str], list[Row]]], library: Library) -> Corpus:
    listing_audio = [path for path, (headings, _) in tables.items() if "audio" in our_columns(headings)]
    if not listing_audio:
        annotations = [found for path, table in tables.items() for found in _annotations(path, *table, library)]
        return Corpus("Tables", library.pair(annotations), channels_may_count_from_one=True)
    if len(listing_audio) < len(tables) or (len(tables) > 1 and any(TURN_END in table[0] for table in tables.values())):
        raise _one_too_many(*list(tables)[:2])

    splits: dict[str, str] = {}
    by_file: dict[Path, list[Segment]] = defaultdict(list)
    listed_in: dict[Path, Path] = {}
    for path, (headings, rows) in tables.items():
        if library.settings.for_asr and not library.settings.for_labels:
            named = next((heading for heading in headings if plain_name(heading) == SPLIT), None)
            headings = [heading for heading in headings if heading != named]
            if part := named or (len(tables) > 1 and _split_of(path)):
                splits |= {row[SOURCE]: parse_split(row[named] if named else part, row[SOURCE]) for row in rows}
        if TURN_END in headings:
            return replace(from_table(path, headings, rows, library), splits=splits)
        for written, segments in _segments(headings, rows, our_columns(headings)["audio"], library).items():
            with library.findings.guard(written):
                file = library.listed(written, path, segments[0].source)
                if (first := listed_in.setdefault(file, path)) != path and not (_split_of(first) and _split_of(path)):
                    raise _one_too_many(first, path)
                by_file[file] += segments
    recordings = []
    for (file, segments), name in zip(by_file.items(), recording_names(list(by_file)), strict=True):
        with library.findings.guard(name):
            recordings += _recordings(name, Audio.open(file), segments)
    return Corpus("Table", recordings, channels_may_count_from_one=True, splits=splits)


def no_header(path: Path) -> UserError:
    return UserError(f"{path} has no header with the columns audio and speaker. Add one: audio, speaker, start, end.")


def _one_too_many(first: Path, second: Path) -> UserError:
    return UserError(f"The corpus holds both {first} and {second}. Give the one that you mean.")


def _split_of(path: Path) -> str | None:
    words = (*reversed(plain_name(path.name).split("_")), path.parent.name)
    return next(filter(None, map(split_named, words)), None)


def _without_subsets(paths: list[Path], library: Library) -> list[Path]:
    """Common Voice lists its good clips as `validated`, and some of those again as train, dev and test."""
    if not (validated := [path for path in paths if path.name == "validated.tsv"]) or paths == validated:
        return paths
    chosen = (
        library.settings.for_asr
        and not library.settings.for_labels
        and [path for path in paths if split_named(path.stem)]
    ) or validated
    library.findings.decide(f"Of Common Voice's tables, reading {', '.join(sorted({path.name for path in chosen}))}.")
    return chosen


def _annotations(path: Path, headings: list[str], rows: list[Row], library: Library) -> list[Annotation]:
    """A table that lists no audio is named after its recording, unless its rows name their sessions."""
    by_session = _segments(headings, rows, session_column(headings), library) or {"": []}
    own_name = (composed(path.stem),) if len(by_session) == 1 else ()
    return [Annotation(path, (*own_name, session), segments) for session, segments in by_session.items()]


def _segments(headings: list[str], rows: list[Row], key: str | None, library: Library) -> dict[str, list[Segment]]:
    """Return the rows' segments, by their cell in the `key` column. A clip's segment ends at _WHOLE_FILE."""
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
    found, kind = defaultdict(list), next((heading for heading in headings if plain_name(heading) == "type"), None)
    for row in rows:
        cells, source = {ours: row[heading] for ours, heading in columns.items()}, row[SOURCE]
        if not cells.get("audio", "any") or not clean_name(cells["speaker"]):
            raise UserError(f"{source}: the audio or the speaker is empty. Fill it in, or remove the row.")
        times = {name: parse_seconds(cells[name], source) * unit for name, unit in units.items() if cells[name]}
        if "start" in times and ("end" in times or "duration" in times):
            span = round(times["start"], 6), round(times.get("end", times["start"] + times.get("duration", 0)), 6)
        elif "start" in times or "end" in times or "audio" not in cells:
            raise UserError(f"{source}: give both start and end, or neither for a clip.")
        else:
            span = 0.0, _WHOLE_FILE
        text, is_sound = cells.get("text", ""), kind and NO_WORD.fullmatch(row[kind])
        if span[1] == _WHOLE_FILE or (not is_sound and (not text or library.is_speech(text))):
            channel = parse_channel(cells.get("channel", ""), 0, source)
            segment = Segment(cells["speaker"], *span, channel, text, source, description_of(row, others))
            found[row[key] if key else ""].append(segment)
    if plain_name(columns.get("text", "")) != "word" or "start" not in columns:
        return found
    grouped = utterances_of if library.settings.for_asr else list
    return {name: grouped(map(as_word, words)) for name, words in found.items()}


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

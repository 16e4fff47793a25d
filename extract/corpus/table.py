"""A CSV of `audio, speaker[, start, end, channel, text]`. A row with no times is a clip."""

import csv
import io
import os
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from turnprobe.extract.corpus.model import Corpus, Findings, Recording, Segment, annotated_recording, clip_recording
from turnprobe.extract.corpus.text_files import composed, locate_audio, parse_channel, parse_seconds, read_text
from turnprobe.extract.errors import UserError

Row = dict[str, str]  # by column, and under "source" its place in the file

_COLUMNS = ("audio", "speaker", "start", "end", "channel", "text")
_TIME_COLUMN = re.compile(r"(start|begin|onset|end|stop|offset|tmin|tmax|xmin|xmax)(time)?([^a-z]|$)")
_SEPARATORS = ",;\t|"
_HEADER_WITHIN_LINES = 20


def read_table_corpus(path: Path, findings: Findings) -> Corpus:
    rows = _read_rows(path)
    times = [row[column] for row in rows for column in ("start", "end")]
    if any("." in time for time in times) and (odd := next((r for r in rows if "," in r["start"] + r["end"]), None)):
        raise UserError(
            f"{odd['source']}: the times here have a comma and others a point, so the comma may mark thousands or "
            "decimals. Write all times with a decimal point and nothing else."
        )

    located = {written: locate_audio(written, path) for written in {row["audio"] for row in rows}}
    by_file = defaultdict(list)
    for row in rows:
        by_file[Path(os.path.normpath(located[row["audio"]]))].append(row)

    recordings = []
    for (file, own_rows), name in zip(by_file.items(), _recording_names(list(by_file)), strict=True):
        with findings.guard(name):
            recordings += _recordings(name, file, own_rows)
    return Corpus("CSV", _with_channels_from_zero(recordings, findings))


def has_corpus_header(path: Path) -> bool:
    return _find_header(read_text(path)) is not None


def _find_header(text: str) -> tuple[int, str] | None:
    """Return the header's line, from 0, and its separator. Spreadsheets put titles above it."""
    for number, line in enumerate(text.split("\n", _HEADER_WITHIN_LINES)[:_HEADER_WITHIN_LINES]):
        for separator in _SEPARATORS:
            if {"audio", "speaker"} <= {cell.strip(' "').lower() for cell in line.split(separator)}:
                return number, separator
    return None


def _read_rows(path: Path) -> list[Row]:
    text = read_text(path)
    if (found := _find_header(text)) is None:
        raise UserError(f"{path} has no header with the columns audio and speaker. Add one: {', '.join(_COLUMNS)}.")
    title_lines, separator = found
    table = io.StringIO(text.split("\n", title_lines)[-1])
    reader = csv.reader(table, delimiter=separator, skipinitialspace=True, strict=separator == ",")
    try:
        lines = [(f"{path}, line {title_lines + reader.line_num}", [c.strip() for c in cells]) for cells in reader]
    except csv.Error as error:
        raise UserError(f"{path}, line {title_lines + reader.line_num}: {error}. Check the quotation marks.") from error

    header = [cell.lower() for cell in lines[0][1]]
    if repeated := next((column for column in _COLUMNS if header.count(column) > 1), None):
        raise UserError(f"{lines[0][0]}: there are two columns named {repeated}. Rename one.")
    if not {"start", "end"} & set(header) and (timed := next(filter(_TIME_COLUMN.match, header), None)):
        raise UserError(f"{lines[0][0]}: {timed} looks like a time. A conversation needs start and end; rename it.")
    rows = []
    for source, cells in lines[1:]:
        if not any(cells) or [cell.lower() for cell in cells] == header:
            continue
        if any(cells[len(header) :]):
            raise UserError(f"{source}: there are more cells than columns. Quote any cell that holds {separator!r}.")
        row = dict.fromkeys(_COLUMNS, "") | dict(zip(header, cells, strict=False)) | {"source": source}
        if not row["audio"] or not row["speaker"]:
            raise UserError(f"{source}: the audio or the speaker is empty. Fill it in, or remove the row.")
        if bool(row["start"]) != bool(row["end"]):
            raise UserError(f"{source}: give both start and end, or neither for a clip.")
        if "\n" in row["text"] and separator in row["text"] and row["text"].count(separator) >= len(header) - 1:
            raise UserError(f"{source}: the text has swallowed the rows before it. Check the quotation marks.")
        rows.append(row)
    return rows


def _recording_names(files: list[Path]) -> list[str]:
    """Use file names, with their folders where two would be the same."""
    names = [file.stem for file in files]
    if len(set(names)) < len(names):
        root = os.path.commonpath([file.absolute() for file in files])
        names = [file.absolute().relative_to(root).as_posix() for file in files]
    return [composed(name) for name in names]


def _recordings(name: str, file: Path, rows: list[Row]) -> list[Recording]:
    channels = [parse_channel(row["channel"], 0, row["source"]) for row in rows]
    if all(row["start"] for row in rows):
        segments = [
            Segment(row["speaker"], *_span(row), channel, row["text"], row["source"])
            for row, channel in zip(rows, channels, strict=True)
        ]
        return [annotated_recording(name, file, segments)]
    if len(set(channels)) < len(rows) or any(row["start"] for row in rows):
        raise UserError(
            f"{rows[1]['source']}: {file} is already listed at {rows[0]['source']}. "
            "A clip takes one row; a conversation needs start and end in every row."
        )
    return [
        clip_recording(
            name if len(rows) == 1 else f"{name}_{row['channel']}",
            file,
            row["speaker"],
            channel,
            row["text"],
            row["source"],
        )
        for row, channel in zip(rows, channels, strict=True)
    ]


def _span(row: Row) -> tuple[float, float]:
    return parse_seconds(row["start"], row["source"]), parse_seconds(row["end"], row["source"])


def _with_channels_from_zero(recordings: list[Recording], findings: Findings) -> list[Recording]:
    """Channels count from 0, unless no row says 0 and some row names a channel just past its file's last."""
    named = {(s.channel, recording.audio.channels) for recording in recordings for s in recording.segments}
    if any(channel == 0 for channel, _ in named) or not any(channel == count for channel, count in named):
        return recordings
    findings.decisions.append("The table counts channels from 1. turnprobe's output counts them from 0.")
    return [
        replace(r, segments=tuple(replace(s, channel=s.channel and s.channel - 1) for s in r.segments))
        for r in recordings
    ]

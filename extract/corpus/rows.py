"""Rows of a CSV, TSV or JSON Lines table, under our names for its columns."""

import csv
import io
import re
from itertools import islice
from pathlib import Path

from turnprobe.extract.corpus.text_files import read_json, read_text
from turnprobe.extract.errors import UserError

Row = dict[str, str]  # by column, and under SOURCE its place in the file

SOURCE = "\0source"
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".jsonl.gz")

# Where a table has several names for one thing, the earliest here is used.
_NAMES = {
    "audio": "audio audio_filepath audio_path audio_file wav wav_path wav_file file_path filepath path file_name "
    "filename file recording recording_id",
    "speaker": "speaker speaker_id spk spk_id spkr speaker_name speaker_label talker participant client_id role",
    "start": "start start_time starttime begin begin_time onset tmin xmin from",
    "end": "end end_time endtime stop stop_time tmax xmax to",
    "duration": "duration dur",
    "channel": "channel chan channel_id",
    "text": "text transcript transcription sentence utterance words word hypothesis",
}
_UNIT = re.compile(r"_(s|secs?|seconds|(?P<milli>ms|msec|milliseconds))$")
_SEPARATORS = ",;\t|"
_HEADER_WITHIN_LINES = 20


def plain_name(heading: str) -> str:
    return re.sub(r"[\W_]+", "_", heading.lower()).strip("_")


def unescaped(cell: str) -> str:
    """Our own tables put ' before text that a spreadsheet would run."""
    return cell[1:] if cell[:2] in ("'=", "'+", "'-", "'@") else cell


def our_columns(headings: list[str]) -> dict[str, str]:
    """Return the heading that stands for each of our columns."""
    plain = {_UNIT.sub("", plain_name(heading)): heading for heading in reversed(headings)}
    found = {ours: next((plain[n] for n in names.split() if n in plain), "") for ours, names in _NAMES.items()}
    if "offset" in plain:  # It ends what an onset begins, and begins what has only a duration.
        role = "end" if found["start"] else "start"
        found[role] = found[role] or plain["offset"]
    return {ours: heading for ours, heading in found.items() if heading}


def seconds_per_unit(heading: str) -> float:
    return 0.001 if (unit := _UNIT.search(plain_name(heading))) and unit["milli"] else 1.0


def read_rows(path: Path, needed: str = "speaker", most: int | None = None) -> tuple[list[str], list[Row]] | None:
    """Return the headings and `most` rows, or None if no line names the `needed` column and something more."""
    if ".jsonl" in path.name.lower():
        records = [(source, record) for source, record in islice(read_json(path), most) if isinstance(record, dict)]
        headings = list(dict.fromkeys(heading for _, record in records for heading in record))
        rows = [
            {h: "" if record.get(h) is None else str(record[h]).strip() for h in headings} | {SOURCE: source}
            for source, record in records
        ]
        return (headings, rows) if needed in our_columns(headings) else None

    text = read_text(path)
    for number, line in enumerate(text.split("\n", _HEADER_WITHIN_LINES)[:_HEADER_WITHIN_LINES]):
        for separator in (mark for mark in _SEPARATORS if mark in line):
            if needed in our_columns(line.split(separator)):
                return _delimited_rows(path, text, number, separator, most)
    return None


def _delimited_rows(
    path: Path, text: str, title_lines: int, separator: str, most: int | None
) -> tuple[list[str], list[Row]]:
    table = io.StringIO(text.split("\n", title_lines)[-1])
    reader = csv.reader(table, delimiter=separator, skipinitialspace=separator != "\t", strict=separator != "\t")
    try:
        lines = [
            (f"{path}, line {title_lines + reader.line_num}", [c.strip() for c in cells])
            for cells in islice(reader, most)
        ]
    except csv.Error as error:
        raise UserError(f"{path}, line {title_lines + reader.line_num}: {error}. Check the quotation marks.") from error

    place, headings = lines[0]
    plain = [plain_name(heading) for heading in headings]
    if repeated := next((name for name in plain if name and plain.count(name) > 1), None):
        raise UserError(f"{place}: there are two columns named {repeated}. Rename one.")
    rows = []
    for source, cells in lines[1:]:
        if not any(cells) or cells == headings:
            continue
        if any(cells[len(headings) :]):
            raise UserError(f"{source}: there are more cells than columns. Quote any cell that holds {separator!r}.")
        if any("\n" in cell and cell.count(separator) >= len(headings) - 1 for cell in cells):
            raise UserError(f"{source}: a cell has swallowed the rows before it. Check the quotation marks.")
        cells = [unescaped(cell) for cell in cells]
        rows.append(dict.fromkeys(headings, "") | dict(zip(headings, cells, strict=False)) | {SOURCE: source})
    return headings, rows

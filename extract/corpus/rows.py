"""Rows of a CSV, TSV or JSON Lines table, under our names for its columns."""

import csv
import io
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from turnprobe.extract.corpus.text_files import first_lines, is_json_lines, read_json, read_text
from turnprobe.extract.errors import UserError

Row = dict[str, str]  # by column, and under SOURCE its place in the file

SOURCE = "\0source"
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".jsonl.gz")

# Where a table has several names for one thing, the earliest here is used.
_NAMES = {
    "audio": "audio audio_filepath audio_path audio_file wav wav_path wav_file file_path filepath path file_name "
    "filename file recording recording_id",
    "speaker": "speaker speaker_id spk spk_id spkr speaker_name speaker_label talker participant client_id role",
    "start": "start start_time starttime begin begin_time beginoffset onset tmin xmin from",
    "end": "end end_time endtime endoffset stop stop_time tmax xmax to",
    "duration": "duration dur",
    "channel": "channel chan channel_id",
    "text": "text transcript transcription sentence utterance words word hypothesis content",
}
_SESSIONS = ("session_id", "conversation_id", "call_id", "meeting_id")
_UNIT = re.compile(r"_(s|secs?|seconds|(?P<milli>ms|msec|milliseconds))$|_?(?P<millis>millis)$")
_SEPARATORS = ",;\t|"
_HEADER_WITHIN_LINES = 20
_QUOTED_CELL = re.compile(r'"((?:[^"]|"")*+)"')
_OPENED_CELL = re.compile(r'(?:^|\t)"(?:[^"\t]|"")*+(?:\t|$)')
_JSON_KEY, _JSON_LIST = re.compile(r'"([^"\\]+)"\s*:'), re.compile(r"\[\s*\{.*?(\}\s*\]|$)")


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


def session_column(headings: Iterable[str]) -> str | None:
    """Return the heading that tells recordings apart in a file that does not list their audio."""
    return next((heading for heading in headings if plain_name(heading) in _SESSIONS), None)


def seconds_per_unit(heading: str) -> float:
    return 0.001 if (unit := _UNIT.search(plain_name(heading))) and (unit["milli"] or unit["millis"]) else 1.0


def headings_of(path: Path, needed: str = "speaker") -> list[str]:
    """Return those of a table with the `needed` column, from the start of the file alone. Others have none."""
    lines = first_lines(path)
    if "\0" in lines[0]:  # UTF-16, which hides the header
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.")
    if not is_json_lines(path):
        header = None if ".json" in path.name.lower() else _header_in(lines, needed)
        return lines[header[0]].split(header[1]) if header else []
    keys = (key for line in lines[:_HEADER_WITHIN_LINES] for key in _JSON_KEY.findall(_JSON_LIST.sub("", line)))
    headings = list(dict.fromkeys(keys))
    return headings if _has(headings, needed) else []


def _has(headings: list[str], needed: str) -> bool:
    return needed in our_columns(headings) or needed in map(plain_name, headings)


def _header_in(lines: list[str], needed: str) -> tuple[int, str] | None:
    """Return the number of title lines, and the separator."""
    for number, line in enumerate(lines[:_HEADER_WITHIN_LINES]):
        for separator in (mark for mark in _SEPARATORS if mark in line):
            if _has(line.split(separator), needed):
                return number, separator
    return None


def read_rows(path: Path, needed: str = "speaker") -> tuple[list[str], list[Row]] | None:
    """Return the headings and the rows, or None if no line names the `needed` column and something more."""
    if is_json_lines(path):
        records = [(source, record) for source, record in read_json(path) if isinstance(record, dict)]
        headings = list(dict.fromkeys(heading for _, record in records for heading in record))
        rows = [
            {h: "" if record.get(h) is None else str(record[h]).strip() for h in headings} | {SOURCE: source}
            for source, record in records
        ]
        return (headings, rows) if _has(headings, needed) else None

    text = read_text(path)
    header = _header_in(text.split("\n", _HEADER_WITHIN_LINES), needed)
    return header and _delimited_rows(path, text, *header)


def _delimited_rows(path: Path, text: str, title_lines: int, separator: str) -> tuple[list[str], list[Row]]:
    table = text.split("\n", title_lines)[-1]
    is_literal = separator == "\t" and not _needs_quoting(table)
    quoting: Literal[0, 3] = csv.QUOTE_NONE if is_literal else csv.QUOTE_MINIMAL
    reader = csv.reader(
        io.StringIO(table), delimiter=separator, quoting=quoting, skipinitialspace=separator != "\t", strict=True
    )
    cleaned = _unquoted if is_literal else str.strip
    try:
        lines = [(f"{path}, line {title_lines + reader.line_num}", list(map(cleaned, cells))) for cells in reader]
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


def _needs_quoting(tabbed: str) -> bool:
    """Common Voice and its like quote nothing. A quotation mark counts only where it leaves a line of another width."""
    header, *lines = tabbed.split("\n")
    return any(line.count("\t") != header.count("\t") and _OPENED_CELL.search(line) for line in lines)


def _unquoted(cell: str) -> str:
    quoted = _QUOTED_CELL.fullmatch(cell := cell.strip())
    return quoted[1].replace('""', '"').strip() if quoted else cell

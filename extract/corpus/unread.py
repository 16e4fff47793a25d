"""Naming the files that look like annotations and were not read."""

from collections.abc import Collection
from pathlib import Path

from turnprobe.extract.audio import AUDIO_SUFFIXES
from turnprobe.extract.corpus.audio_index import Library
from turnprobe.extract.corpus.text_files import names_in

_ANNOTATIONS = frozenset({
    ".vtt", ".srt", ".sbv", ".ass", ".ttml", ".trs", ".exb", ".flk", ".antx", ".lab", ".mlf", ".mrk", ".seg", ".mdtm",
    ".words", ".wrd", ".par", ".rttm", ".textgrid", ".eaf", ".cha", ".stm", ".ctm",
})  # fmt: skip
_DATA = frozenset({".csv", ".tsv", ".json", ".jsonl", ".xml", ".xlsx", ".xls", ".ods", ".parquet", ".arrow", ".gz"})
_NAMED = 3


def unread_sentence(files: list[Path], read: Collection[Path], library: Library) -> str:
    """Return "" if there are none. A table or JSON of any name may be the annotation where nothing else was read."""
    kinds_read = {path.suffix.lower() for path in read}
    suffixes = _ANNOTATIONS | (kinds_read & {".json", ".parquet"} if read else _DATA)
    done = {*read, *library.also_read}
    unread = [
        path
        for path in files
        if path not in done
        and path.suffix.lower() not in AUDIO_SUFFIXES
        and (path.suffix.lower() in suffixes or any(map(library.has_audio_for, names_in(path))))
    ]
    if not unread:
        return ""
    listing = ", ".join(map(str, unread[:_NAMED])) + (f" and {len(unread) - _NAMED} more" if unread[_NAMED:] else "")
    if fault := next((library.faults[path] for path in unread if path in library.faults), None):
        return f"Not read: {listing}. {fault}"
    if read:
        return f"Not read: {listing}. --annotations overrules this."
    return f"Not read: {listing}. No speakers with times were found there, in any format that turnprobe knows."

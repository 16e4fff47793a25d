"""Kaldi data folders: `wav.scp` and `utt2spk`, with `text`, `segments` and `spk2*` where they exist."""

import re
from collections import defaultdict
from pathlib import Path

from turnprobe.extract.corpus.audio_index import Library
from turnprobe.extract.corpus.descriptions import column_names, note_unused_person
from turnprobe.extract.corpus.formats.manifests import Entry, recordings_of
from turnprobe.extract.corpus.kaldi_pipes import decoded_file
from turnprobe.extract.corpus.model import Corpus, Findings, Segment
from turnprobe.extract.corpus.partition import parse_split
from turnprobe.extract.corpus.text_files import numbered_lines, parse_channel, parse_seconds
from turnprobe.extract.errors import RecordingError, UserError

Entries = dict[str, tuple[str, str]]  # key -> (value, place in the file)

_SPEAKER_FILE = re.compile(r"spk2(?!utt$)(?P<column>[\w-]+)")  # With a suffix, it is a backup or an archive.


def read_kaldi(paths: list[Path], library: Library) -> Corpus:
    """Several folders are the parts of one corpus, such as train, dev and test."""
    entries: list[Entry] = []
    splits: dict[str, str] = {}
    for listing in paths:
        entries += (in_folder := _read_folder(listing, library))
        if paths[1:]:
            splits |= {s.source: parse_split(listing.parent.name, str(listing)) for e in in_folder for s in e.segments}
    files = {entry.name: entry.files for entry in entries}
    if twice := next((entry for entry in entries if files[entry.name] != entry.files), None):
        raise UserError(f"{twice.name} names both {twice.files[0]} and {files[twice.name][0]}. Rename one.")
    has_segments = (paths[0].parent / "segments").is_file()
    return Corpus("Kaldi segments" if has_segments else "Kaldi clips", recordings_of(entries, library), splits=splits)


def _read_folder(listing: Path, library: Library) -> list[Entry]:
    folder = listing.parent
    if not (folder / "utt2spk").is_file():
        raise UserError(f"{folder} has a wav.scp but no utt2spk. Add one: splits and intervals go by speaker.")
    files, speakers, texts = (_read_entries(folder / name) for name in ("wav.scp", "utt2spk", "text"))
    has_segments = (folder / "segments").is_file()
    # Kaldi's own mark for "to the end of the file" is −1.
    whole = {name: [(name, 0.0, -1.0, source, None)] for name, (_, source) in (speakers | files).items()}

    columns = _read_speaker_files(folder, library.findings)

    entries = []
    for name, spans in (_read_spans(folder / "segments") if has_segments else whole).items():
        with library.findings.guard(name):
            if name not in files:
                raise RecordingError(f"{spans[0][3]}: {name} is not in {listing}. Add it there.")
            written, line = files[name]
            file, picked = decoded_file(written, line) if written.endswith("|") else (written, None)
            entry = Entry(name, (library.listed(file, listing, line),), picked)
            for utterance, start, end, source, channel in spans:
                if not (speaker := speakers.get(utterance, ("",))[0]):
                    raise RecordingError(f"{source}: {utterance} has no speaker in {folder / 'utt2spk'}. Add it there.")
                text = texts.get(utterance, ("",))[0]
                description = tuple((column, values.get(speaker, ("",))[0]) for column, values in columns.items())
                entry.segments.append(Segment(speaker, start, end, channel, text, source, description))
            entries.append(entry)
    return entries


def _read_speaker_files(folder: Path, findings: Findings) -> dict[str, Entries]:
    """Return the column that each `spk2*` file gives. The cuts do not depend on these, so a faulty one is left out."""
    by_heading = {}
    for path in sorted(folder.glob("spk2*")):
        if path.is_file() and (named := _SPEAKER_FILE.fullmatch(path.name)):
            try:
                by_heading[named["column"]] = _read_entries(path)
            except (UserError, OSError) as error:
                findings.decisions.append(f"Warning: {path.name} is not used. {error}")
    note_unused_person(by_heading, findings)
    return {column: by_heading[heading] for heading, column in column_names(by_heading).items()}


def _read_entries(path: Path) -> Entries:
    entries: Entries = {}
    for source, line in numbered_lines(path) if path.is_file() else ():
        key, *rest = line.split(maxsplit=1)
        value = "".join(rest)
        if entries.setdefault(key, (value, source))[0] != value:
            raise UserError(f"{source}: {key} is already listed at {entries[key][1]}. Keep one of the two.")
    return entries


def _read_spans(path: Path) -> dict[str, list[tuple[str, float, float, str, int | None]]]:
    spans = defaultdict(list)
    for utterance, (value, source) in _read_entries(path).items():
        fields = value.split()
        if len(fields) not in (3, 4):
            raise UserError(f"{source}: this is not a segment. Write it as 'utterance recording start end'.")
        recording, start, end, channel = (*fields, "-1")[:4]  # Kaldi counts channels from 0, and −1 is none.
        times, number = (parse_seconds(start, source), parse_seconds(end, source)), channel.replace("-1", "")
        spans[recording].append((utterance, *times, source, parse_channel(number, 0, source)))
    return spans

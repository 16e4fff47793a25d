"""lhotse manifests: recordings with supervisions, or cuts. Read as plain JSON: lhotse would run their commands."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from turnprobe.extract.corpus.audio_index import Library
from turnprobe.extract.corpus.formats.manifests import Entry, recordings_of
from turnprobe.extract.corpus.kaldi_pipes import decoded_file
from turnprobe.extract.corpus.model import Corpus, Segment
from turnprobe.extract.corpus.text_files import first_lines, parse_seconds, read_json
from turnprobe.extract.errors import RecordingError, UserError

MANIFEST_NAME = re.compile(r".*(recordings|supervisions|cuts).*\.jsonl?(\.gz)?", re.IGNORECASE)
_OWN_KEY = re.compile(r'"(sources|recording_id|supervisions|tracks)"\s*:')

Item = tuple[str, dict[str, Any], Path]  # its place, its content and its file


def is_manifest(path: Path, library: Library) -> bool:
    if not MANIFEST_NAME.fullmatch(path.name):
        return False
    start = "".join(first_lines(path))
    return '"id"' in start and bool(_OWN_KEY.search(start))


def read_lhotse(paths: list[Path], library: Library) -> Corpus:
    if len(paths) == 1:  # One of a pair brings the other.
        other = re.sub(
            "recordings|supervisions",
            lambda match: "supervisions" if match[0] == "recordings" else "recordings",
            paths[0].name,
        )
        paths = list(dict.fromkeys(path for path in (paths[0], paths[0].with_name(other)) if path.is_file()))
    library.also_read.update(paths)
    items = [item for path in paths for item in _items(path)]
    supervisions = [(source, item, 0.0) for source, item, _ in items if "recording_id" in item]
    recordings = {str(item.get("id")): (source, item, path) for source, item, path in items if "sources" in item}
    regions = []
    for source, cut, path in (listed for listed in items if not supervisions and "sources" not in listed[1]):
        with _fields_of(source):
            if "recording" not in cut:
                raise UserError(
                    f"{source}: this {cut.get('type', 'cut')} has no recording of its own. Give plain cuts."
                )
            recordings[name := str(cut["recording"]["id"])] = source, cut["recording"], path
            start = parse_seconds(cut["start"], source)
            regions.append((name, start, start + parse_seconds(cut["duration"], source), source, cut["supervisions"]))
    for name, start, _, source, in_cut in regions:
        with _fields_of(source):
            supervisions += [(source, item | {"recording_id": name}, start) for item in in_cut]
    if not supervisions:
        raise UserError(f"{paths[0]} has no supervisions beside it. Put the supervisions manifest in its folder.")

    entries: dict[str, tuple[Entry, list[int]]] = {}
    for source, item, origin in supervisions:
        with _fields_of(source), library.findings.guard(name := str(item["recording_id"])):
            if name not in recordings:
                raise RecordingError(f"{source}: no recordings manifest beside this one has {name}. Add it.")
            entry, channels = entries[name] = entries.get(name) or _entry(name, *recordings[name], library)
            entry.segments.append(_segment(source, item, origin, channels))
    for name, start, end, *_ in (region for region in regions if region[0] in entries):
        entries[name][0].regions.append((start, end))
    usable = [entry for name, (entry, _) in entries.items() if name not in library.findings.skipped]
    return Corpus("lhotse", recordings_of(usable, library))


def _items(path: Path) -> Iterator[Item]:
    for source, document in read_json(path):
        for item in document if isinstance(document, list) else [document]:
            if isinstance(item, dict):
                yield source, item, path


@contextmanager
def _fields_of(source: str) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, IndexError, AttributeError, ValueError) as error:
        raise UserError(
            f"{source}: this is not a whole lhotse entry ({error!r}). Write it again with lhotse."
        ) from error


def _entry(name: str, source: str, recording: dict[str, Any], path: Path, library: Library) -> tuple[Entry, list[int]]:
    """Return the entry, and lhotse's number for each of its channels."""
    with _fields_of(source):
        if changes := [
            transform["name"] for transform in recording.get("transforms") or () if transform["name"] != "Resample"
        ]:
            raise RecordingError(f"{source}: {name} is altered by {changes[0]}. Give the manifests from before that.")
        places: dict[int, tuple[Path, int]] = {}
        for origin in recording["sources"]:
            if origin["type"] not in ("file", "command"):
                raise RecordingError(
                    f"{source}: the audio of {name} is a {origin['type']}. Save it to a file, and list that."
                )
            file, picked = origin["source"], None
            if origin["type"] == "command":
                file, picked = decoded_file(file, source)
            found = library.listed(file, path, source)
            places |= {number: (found, place + (picked or 0)) for place, number in enumerate(origin["channels"])}
        files = tuple(dict.fromkeys(file for file, _ in places.values()))
        if len(places) == 1:
            return Entry(name, files, picked), []
        return Entry(name, files, None), sorted(
            places, key=lambda number: (files.index(places[number][0]), places[number][1])
        )


def _segment(source: str, item: dict[str, Any], origin: float, channels: list[int]) -> Segment:
    if item.get("speaker") is None:
        raise RecordingError(f"{source}: this supervision has no speaker. Add one: splits and intervals go by speaker.")
    start, named = round(origin + parse_seconds(item["start"], source), 6), item.get("channel", 0)
    channel = named[0] if isinstance(named, list) and len(named) == 1 else named
    end = round(start + parse_seconds(item["duration"], source), 6)
    number = channels.index(channel) if channel in channels else None
    return Segment(str(item["speaker"]), start, end, number, str(item.get("text") or ""), source)

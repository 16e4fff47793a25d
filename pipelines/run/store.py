"""`parts/`: finished results, each with what it was made from. The published tables are put together from them."""

import re
import uuid
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow.parquet as pq

from turnprobe.analysis.tables import Tables
from turnprobe.extract.digests import digest_of, file_digest
from turnprobe.pipelines.run.files import PARTS, json_bytes, read_json, read_note, write_json
from turnprobe.pipelines.run.staging import remove
from turnprobe.pipelines.run.state import MadeFrom, RunState, is_setting

KEY_FILE = "key.json"
METHOD_VERSION = "2"  # Raise it with any change that moves a result, so that stored ones are made afresh.

_INDEX = "index.json"  # a second copy of every record, by which a lost result is missed
_FOLDER_NAME = re.compile(r"[a-z]+-[0-9a-f]{16}|\.[0-9a-f]{32}")  # a result, or one half written

Contents = Mapping[str, pd.DataFrame | dict[str, Any]]  # tables and JSON documents, by name


@dataclass(frozen=True)
class Key:
    """Says which result is meant, and all that making it may read. That is enough to make it again."""

    kind: str
    columns: dict[str, str]  # what its rows have in common. One that starts with _ stays out of the tables.
    reads: list[str]  # inputs of the run, as `RunState` names them
    order: list[Any] = field(default_factory=list)  # its place in the tables
    details: dict[str, str] = field(default_factory=dict)  # A result that differs only in these replaces it.

    @property
    def slot(self) -> str:
        return digest_of(self.kind, self.columns)


@dataclass(frozen=True)
class Record:
    key: Key
    made_from: dict[str, str]
    files: dict[str, str]  # by name, its digest

    @property
    def name(self) -> str:
        return _folder_name(self.key, self.made_from)

    @classmethod
    def read(cls, stored: Mapping[str, Any]) -> "Record":
        return cls(Key(**stored["key"]), stored["made_from"], stored["files"])


Made = list[tuple[Key, Contents]]  # what one job gives


class Store:
    """Serves only results that are intact, and were made from the run as it is now, under these `settings`."""

    def __init__(self, results_folder: Path, state: RunState, settings: MadeFrom) -> None:
        self.folder, self._state, self._settings = results_folder / PARTS, state, dict(settings)
        self.records = records_in(results_folder)
        self._intact: dict[str, bool] = {}

    def made_from(self, key: Key) -> dict[str, str]:
        return self._settings | {name: self._state.digest(name) or "" for name in sorted(key.reads)}

    def has(self, key: Key) -> bool:
        record = self.records.get(_folder_name(key, self.made_from(key)))
        return record is not None and self._is_intact(record)

    def record_of(self, key: Key) -> Record:
        return self.records[_folder_name(key, self.made_from(key))]

    def is_current(self, record: Record) -> bool:
        settings = {name: value for name, value in record.made_from.items() if is_setting(name)}
        return settings == self._settings and self._state.still_has(record.made_from)

    def finished(self) -> list[Record]:
        found = (record for record in self.records.values() if self.is_current(record) and self._is_intact(record))
        return sorted(found, key=lambda record: (record.key.kind, record.key.order, record.name))

    def stale(self) -> list[Record]:
        return [record for record in self.records.values() if not self.is_current(record)]

    def lost(self) -> list[Key]:
        """Return the results that would still hold, but whose files are missing or damaged."""
        current = filter(self.is_current, self.records.values())
        return [record.key for record in current if not self._is_intact(record)]

    def holding(self, name: str) -> list[Record]:
        return [record for record in self.finished() if name in (Path(file).stem for file in record.files)]

    def table(self, record: Record, name: str) -> pd.DataFrame:
        # A deep encoder leaves hundreds of small files, and `pd.read_parquet` takes twice as long on each.
        with pq.ParquetFile(self.folder / record.name / f"{name}.parquet") as file:
            return file.read(use_threads=False).to_pandas(use_threads=False)

    def document(self, record: Record, name: str) -> dict[str, Any]:
        return read_json(self.folder / record.name / f"{name}.json")

    def gather(self, *names: str) -> Tables:
        """Join each table's rows from every result that has it, each row led by its key's columns."""
        pieces = defaultdict(list)
        for record in self.finished():
            common = {column: value for column, value in record.key.columns.items() if not column.startswith("_")}
            for name in (name for name in names if f"{name}.parquet" in record.files):
                pieces[name].append((common, self.table(record, name)))
        return {name: _joined(*zip(*pieces[name], strict=True)) for name in names if name in pieces}

    def keep(self, made: Made) -> None:
        for key, contents in made:
            self.save(key, contents, self.made_from(key))

    def save(self, key: Key, contents: Contents, made_from: dict[str, str]) -> None:
        """Keep all of a result's files, or none. A stale result of the same key stays until `tidy`."""
        scratch = self.folder / f".{uuid.uuid4().hex}"
        scratch.mkdir(parents=True)
        for name, content in contents.items():
            if isinstance(content, pd.DataFrame):
                content.to_parquet(scratch / f"{name}.parquet", index=False)
            else:
                (scratch / f"{name}.json").write_bytes(json_bytes(content))
        record = Record(key, made_from, {path.name: file_digest(path) for path in sorted(scratch.iterdir())})
        write_json(scratch / KEY_FILE, asdict(record))
        rivals = (other for other in self.records.values() if other.key.kind == key.kind)
        self._drop([other for other in rivals if other.key.columns == key.columns and self.is_current(other)])
        remove(self.folder / record.name)
        scratch.rename(self.folder / record.name)
        self.records[record.name], self._intact[record.name] = record, bool(contents)

    def tidy(self) -> None:
        """Remove what is stale or half written, and record what remains."""
        self._drop(self.stale())
        for path in self.folder.glob("*"):
            if _FOLDER_NAME.fullmatch(path.name) and path.name not in self.records:
                remove(path)
        write_json(self.folder / _INDEX, {name: asdict(record) for name, record in sorted(self.records.items())})

    def _drop(self, records: Iterable[Record]) -> None:
        for record in records:
            remove(self.folder / record.name)
            del self.records[record.name]

    def _is_intact(self, record: Record) -> bool:
        if record.name not in self._intact:
            paths = {self.folder / record.name / file: digest for file, digest in record.files.items()}
            matches = (path.is_file() and file_digest(path) == digest for path, digest in paths.items())
            self._intact[record.name] = bool(paths) and all(matches)
        return self._intact[record.name]


def records_in(results_folder: Path) -> dict[str, Record]:
    folder = results_folder / PARTS
    stored = [*read_note(folder / _INDEX).values(), *map(read_note, folder.glob(f"[!.]*/{KEY_FILE}"))]
    records = {record.name: record for record in (Record.read(entry) for entry in stored if "made_from" in entry)}
    # A kill may have come between replacing a result and recording that in the index.
    present = {record.key.slot for name, record in records.items() if (folder / name).is_dir()}
    return {
        name: record for name, record in records.items() if (folder / name).is_dir() or record.key.slot not in present
    }


def all_inputs(records: Iterable[Record]) -> dict[str, str]:
    return dict(sorted(entry for record in records for entry in record.made_from.items()))


def _folder_name(key: Key, made_from: MadeFrom) -> str:
    return f"{re.sub('[^a-z]', '', key.kind)}-{digest_of(key.columns, key.details, made_from)}"


def _joined(commons: Sequence[dict[str, str]], bodies: Sequence[pd.DataFrame]) -> pd.DataFrame:
    leading = pd.DataFrame(commons)
    leading = leading.loc[leading.index.repeat(list(map(len, bodies)))].reset_index(drop=True)
    filled = [body for body in bodies if len(body)]  # An empty one may have no types, and would take the others'.
    return leading.join(pd.concat(filled or bodies, ignore_index=True))

"""Finished pieces of a study, kept so that nothing is computed twice. The result tables are made from them."""

import hashlib
import json
import shutil
import uuid
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq

from turnprobe.analysis.tables import Tables
from turnprobe.pipelines.run.files import PARTS, read_json, write_json

_KEY_FILE = "key.json"


@dataclass(frozen=True)
class Key:
    kind: str
    columns: dict[str, str]  # what its rows have in common, such as the encoder and layer
    streams: dict[str, str]  # the id of each stream that it was made from
    order: list[str | int] = field(default_factory=list)  # its place in the tables

    @property
    def name(self) -> str:
        identity = json.dumps([self.columns, self.streams], sort_keys=True)
        return f"{self.kind}-{hashlib.sha256(identity.encode()).hexdigest()[:16]}"


Made = list[tuple[Key, Tables]]  # what one job gives


@dataclass(frozen=True)
class Parts:
    study_folder: Path

    @property
    def folder(self) -> Path:
        return self.study_folder / PARTS

    def has(self, key: Key) -> bool:
        return (self.folder / key.name / _KEY_FILE).is_file()

    def keep(self, made: Made) -> None:
        for key, tables in made:
            self.save(key, **tables)

    def save(self, key: Key, **tables: pd.DataFrame) -> None:
        """Keep all of a part's tables, or none."""
        scratch = self.folder / f".{uuid.uuid4().hex}"
        scratch.mkdir(parents=True)
        for name, table in tables.items():
            table.to_parquet(scratch / f"{name}.parquet", index=False)
        write_json(scratch / _KEY_FILE, asdict(key))
        shutil.rmtree(self.folder / key.name, ignore_errors=True)
        scratch.rename(self.folder / key.name)

    def finished(self) -> list[Key]:
        found = [Key(**read_json(path)) for path in self.folder.glob(f"[!.]*/{_KEY_FILE}")]
        return sorted(found, key=lambda key: (key.kind, key.order, key.name))

    def holding(self, table: str) -> list[Key]:
        return [key for key in self.finished() if (self.folder / key.name / f"{table}.parquet").is_file()]

    def read(self, key: Key, table: str) -> pd.DataFrame:
        # A deep encoder leaves hundreds of small files, and `pd.read_parquet` takes twice as long on each.
        with pq.ParquetFile(self.folder / key.name / f"{table}.parquet") as file:
            return file.read(use_threads=False).to_pandas(use_threads=False)

    def gather(self, *tables: str) -> Tables:
        """Join each table's rows from every part that has it, each row led by its key's columns."""
        pieces = defaultdict(list)
        for key in self.finished():
            common = {name: value for name, value in key.columns.items() if not name.startswith("_")}
            for table in {path.stem for path in (self.folder / key.name).iterdir()}.intersection(tables):
                pieces[table].append((common, self.read(key, table)))
        return {table: _joined(*zip(*pieces[table], strict=True)) for table in tables if table in pieces}

    def drop_stale(self, stream_ids: Mapping[str, str]) -> int:
        """Remove what came from a stream that has since been replaced, and what a killed run left half written."""
        stale = [key for key in self.finished() if any(stream_ids.get(n, own) != own for n, own in key.streams.items())]
        self.remove(stale)
        for scratch in self.folder.glob(".*/"):
            shutil.rmtree(scratch)
        return len(stale)

    def remove(self, keys: Iterable[Key]) -> None:
        for key in keys:
            (self.folder / key.name / _KEY_FILE).unlink()
            shutil.rmtree(self.folder / key.name)


def _joined(commons: Sequence[dict[str, str]], bodies: Sequence[pd.DataFrame]) -> pd.DataFrame:
    leading = pd.DataFrame(commons)
    leading = leading.loc[leading.index.repeat(list(map(len, bodies)))].reset_index(drop=True)
    return leading.join(pd.concat(bodies, ignore_index=True))

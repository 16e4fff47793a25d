"""What an audit leaves in `RUN/audit`, and how the streaming reading gets at it."""

import math
import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from turnprobe.extract.cache.layout import BASE_STREAMS, CACHE_FOLDER
from turnprobe.extract.cache.reading import Cache
from turnprobe.extract.frames import Ints, Rows, frame_at
from turnprobe.pipelines.run.files import read_json
from turnprobe.pipelines.run.sources import Source
from turnprobe.probes.targets import Frames

AUDIT = "audit"
RECORD, SAMPLE = "audit.json", "sample.parquet"
PREFIXES, PLACEBO = "prefixes", "placebo"  # each a run of its own
AUDIT_ID = "_audit"


def frames_of(cuts: pd.DataFrame, cache: Cache) -> Frames:
    """Describe some cuts, with their speakers numbered as in the whole cache."""
    turn_ends = np.array([frame_at(seconds) for seconds in cuts["turn_end"] - cuts["start"]])
    speakers = pd.factorize(cache.cuts["speaker"], sort=True)[1].get_indexer(cuts["speaker"])
    return Frames(cuts["frames"].to_numpy(), turn_ends, speakers)


def remove_audit(run: Path) -> None:
    if (run / AUDIT / RECORD).is_file():
        shutil.rmtree(run / AUDIT)


def known_delays(cache: Cache, stream: str, layer: str) -> list[int] | None:
    """Return how far back each frame must reach to be causal, where that is known. An empty list means not at all.

    An encoder's own word counts only once an audit has checked it. An import's has to be taken.
    """
    settings = cache.settings(stream)
    if stream in BASE_STREAMS:
        return []
    if "spec" in settings:
        checked = (audit := Audit.open(cache)) and audit.measured(stream, layer)
        if not checked or not checked["as_stated"]:
            return None
    return settings.get("delays", {}).get(layer)


def read_causally(cache: Cache, source: Source, rows: Ints, positions: Ints) -> Rows:
    """Return what a live system would have at these rows of the cache, which lie at `positions` in their cuts."""
    delays = known_delays(cache, source.stream, source.layer)
    if delays is None:
        prefixes = Cache.open(cache.run / AUDIT / PREFIXES)
        return source.open(prefixes, np.searchsorted(prefixes.cuts["row"], rows))
    back = np.array(delays)[positions] if any(delays) else 0
    return source.open(cache, np.where(back > positions, -1, rows - back))  # At first, nothing has come out yet.


@dataclass(frozen=True)
class Audit:
    cache: Cache
    record: dict[str, Any]

    @classmethod
    def open(cls, cache: Cache) -> "Audit | None":
        record = read_json(cache.run / AUDIT / RECORD)
        return cls(cache, record) if record.get("cut_checksum") == cache.attributes["cut_checksum"] else None

    @property
    def folder(self) -> Path:
        return self.cache.run / AUDIT

    @property
    def id(self) -> str:
        return self.record["id"]

    @cached_property
    def sample(self) -> pd.DataFrame:
        """The sampled frames, by `row` of the cache. Those not `scored` were drawn whatever their label."""
        return pd.read_parquet(self.folder / SAMPLE)

    def part(self, name: str) -> Cache | None:
        return self._parts.get(name)

    @cached_property
    def _parts(self) -> dict[str, Cache]:
        """Opened once, since each checks its long table of cuts."""
        made = (name for name in (PREFIXES, PLACEBO) if (self.folder / name / CACHE_FOLDER / "zarr.json").is_file())
        return {name: Cache.open(self.folder / name) for name in made}

    def measured(self, stream: str, layer: str) -> dict[str, Any] | None:
        """Return a layer's `lookahead_ms` (None for the whole cut) and `as_stated`, if this very stream was audited."""
        own = self.record["streams"].get(stream, {})
        return own["layers"].get(layer) if own.get("id") == self.cache.settings(stream)["id"] else None

    def lookahead_ms(self, stream: str, layer: str) -> float | None:
        """Return what was measured, or what an import stated."""
        if measured := self.measured(stream, layer):
            return math.inf if measured["lookahead_ms"] is None else measured["lookahead_ms"]
        return self.cache.settings(stream).get("lookahead_ms")

    def has(self, name: str, source: Source) -> bool:
        """Say whether the prefixes, or the placebo, of a layer are finished."""
        part = self.part(name)
        if part is None or not part.holds(source.stream) or not part.is_finished(source.stream, source.layer):
            return False
        made_from = part.settings(source.stream).get("made_from")
        return source.stream in BASE_STREAMS or made_from == self.cache.settings(source.stream)["id"]

    def summary(self) -> dict[str, Any]:
        return {"cuts": len(self.record["chosen"]), "scored_frames": int(self.sample["scored"].sum())}

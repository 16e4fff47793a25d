"""What an audit leaves in `RUN/audit`, and what that says about each layer's streaming reading."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from turnprobe.extract.cache.reading import Cache, is_run
from turnprobe.extract.cache.stream import Kind, Stream
from turnprobe.extract.errors import DamagedCacheError, UserError
from turnprobe.extract.frames import Ints
from turnprobe.pipelines.run.files import read_json

AUDIT = "audit"
RECORD, SAMPLE = "audit.json", "sample.parquet"
PREFIXES, PLACEBO = "prefixes", "placebo"  # each a run of its own
TARGETS = "targets"  # holds the prefixes of each other target, with its sample, by the digest of its labels
ENTRIES = (SAMPLE, PREFIXES, PLACEBO, TARGETS, RECORD)

# The streaming reading covers every frame where delays are known, and else the sample that was encoded again.
DELAYED, SAMPLED = "delayed", "sampled"


@dataclass(frozen=True)
class Audit:
    cache: Cache
    folder: Path
    record: dict[str, Any]

    @classmethod
    def open(cls, cache: Cache, folder: Path | None = None) -> "Audit | None":
        folder = folder or cache.run / AUDIT
        record = read_json(folder / RECORD)
        is_of_cache = record.get("cut_checksum") == cache.attributes["cut_checksum"]
        return cls(cache, folder, record) if is_of_cache and record.get("cache", cache.id) == cache.id else None

    @property
    def id(self) -> str:
        return self.record["id"]

    def sample_of(self, prefixes: str = PREFIXES) -> pd.DataFrame:
        """Return the sampled frames, by `row` of the cache. Those not `scored` were drawn whatever their label."""
        path = self.folder / SAMPLE if prefixes == PREFIXES else self.folder / prefixes / SAMPLE
        try:
            return pd.read_parquet(path)
        except (ValueError, OSError) as error:
            raise DamagedCacheError(f"{path} is missing or damaged. Run `turnprobe audit` again.") from error

    @cached_property
    def caches(self) -> dict[str, Cache]:
        """The prefixes and the placebo, opened once, since each checks its long table of cuts."""
        names = (PREFIXES, PLACEBO, *self.record.get(TARGETS, {}).values())
        return {name: Cache.open(self.folder / name) for name in names if is_run(self.folder / name)}

    def require_tables(self) -> None:
        _ = [self.sample_of(name) for name in {PREFIXES, *self.caches} - {PLACEBO}]
        _ = [cache.cuts for cache in self.caches.values()]

    def is_planned(self) -> bool:
        """Say whether its sample and its tables of cuts are all there."""
        try:
            self.require_tables()
        except DamagedCacheError:
            return False
        return set(self.caches) >= set(self.record.get("caches", [PREFIXES]))

    def measured(self, stream: Stream, layer: str) -> dict[str, Any] | None:
        """Return a layer's `lookahead_ms` (None for the whole cut) and `as_stated`, if this very stream was audited."""
        audited = self.record["streams"].get(stream.name, {})
        return audited["layers"].get(layer) if audited.get("id") == stream.id else None

    def lookahead_ms(self, stream: Stream, layer: str) -> float | None:
        """Return what was measured, or what an import stated."""
        if measured := self.measured(stream, layer):
            return math.inf if measured["lookahead_ms"] is None else measured["lookahead_ms"]
        return stream.lookahead_ms

    def has(self, name: str, stream: Stream, layer: str) -> bool:
        """Say whether the prefixes, or the placebo, of a layer are finished."""
        cache = self.caches.get(name)
        if cache is None or not cache.holds(stream.name) or not cache.is_finished(stream.name, layer):
            return False
        return stream.kind == Kind.BASE or cache.stream(stream.name).made_from == stream.id

    def streaming_kind(self, stream: Stream, layer: str, prefixes: str = PREFIXES) -> str | None:
        if known_delays(self, stream, layer) is not None:
            return DELAYED
        return SAMPLED if self.has(prefixes, stream, layer) else None

    def prefix_rows(self, rows: Ints, prefixes: str = PREFIXES) -> Ints:
        """Return where the prefixes hold these rows of the cache."""
        encoded = self.caches[prefixes].cuts["row"].to_numpy()
        if not np.isin(rows, encoded).all():
            raise UserError(f"The pauses of {self.cache.run} have changed since its audit. Audit it with --overwrite.")
        return np.searchsorted(encoded, rows)

    def summary(self, prefixes: str = PREFIXES) -> dict[str, Any]:
        scored = int(self.sample_of(prefixes)["scored"].sum()) if prefixes in self.caches else 0
        return {"cuts": len(self.record["chosen"]), "scored_frames": scored}


def prefixes_for(labels_digest: str) -> str:
    return f"{TARGETS}/{labels_digest}"


def known_delays(audit: Audit | None, stream: Stream, layer: str) -> list[int] | None:
    """Return how far back each frame must reach to be causal, where that is known. An empty list means not at all.

    An encoder's own word counts only once an audit has checked it. An import's has to be taken.
    """
    if stream.kind in (Kind.BASE, Kind.WORDS):
        return []
    if stream.has_encoder:
        measured = audit and audit.measured(stream, layer)
        if not measured or not measured["as_stated"]:
            return None
    return (stream.delays or {}).get(layer)

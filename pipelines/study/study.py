"""What every part of `probe` shares: the cache, the design, the speaker draws and the place for results."""

import uuid
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from turnprobe.extract.cache.reading import Cache
from turnprobe.pipelines.run.audit import AUDIT_ID, Audit, frames_of
from turnprobe.pipelines.run.sources import MOST_BYTES_LOADED, Source
from turnprobe.pipelines.run.store import Key, Parts
from turnprobe.probes.design import PROTOCOLS, Design


@dataclass(frozen=True)
class Study:
    run: Path
    folder: Path
    seed: int
    protocol: str
    given: tuple[Source, ...] = ()
    command: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __reduce__(self) -> tuple[Any, tuple[Any, ...]]:
        """Send workers the paths and settings, never the arrays. They work those out once for each command."""
        return _shared_study, tuple(getattr(self, own.name) for own in fields(self))

    @cached_property
    def cache(self) -> Cache:
        return Cache.open(self.run)

    @cached_property
    def design(self) -> Design:
        return Design(frames_of(self.cache.cuts, self.cache), PROTOCOLS[self.protocol], self.seed)

    @cached_property
    def stream_settings(self) -> dict[str, dict[str, Any]]:
        return {stream: self.cache.settings(stream) for stream in self.cache.streams()}

    @cached_property
    def views(self) -> dict[str, Any]:
        return {}

    @cached_property
    def audit(self) -> Audit | None:
        return Audit.open(self.cache)

    @property
    def stream_ids(self) -> dict[str, str]:
        """Return what tells each stream, and the audit, from an earlier one of its name."""
        ids = {stream: settings["id"] for stream, settings in self.stream_settings.items()}
        return ids | ({AUDIT_ID: self.audit.id} if self.audit else {})

    @property
    def parts(self) -> Parts:
        return Parts(self.folder)

    def key(self, kind: str, sources: Iterable[Source], order: Iterable[str | int], **columns: str) -> Key:
        """Name a part. Columns that start with _ tell parts apart without reaching the tables."""
        streams = [source.stream for source in sources] + [AUDIT_ID] * (columns.get("_view", "offline") != "offline")
        return Key(kind, columns, {stream: self.stream_ids[stream] for stream in streams}, list(order))

    def place(self, layer: Source) -> list[str | int]:
        """Sort `fbank` first, then each encoder from shallow to deep."""
        depth = self.stream_settings[layer.stream]["layers"].index(layer.layer)
        return [layer.stream != "fbank", layer.stream, depth]

    def size_of(self, *sources: Source, frames: int | None = None) -> int:
        """Return the bytes that these take in memory, at all frames or at so many."""
        sizes = (4 * (frames or int(self.cache.offsets[-1])) * self.dims_of(source) for source in sources)
        return sum(size for size in sizes if size <= MOST_BYTES_LOADED)

    def dims_of(self, *sources: Source) -> int:
        return sum(source.dims(self.cache) for source in sources)


@lru_cache(maxsize=1)
def _shared_study(*settings: Any) -> Study:
    return Study(*settings)

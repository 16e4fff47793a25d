"""What every part of `probe` shares: the cache, the design, the speaker draws and the place for results."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from turnprobe.extract.cache import Cache
from turnprobe.extract.frames import Floats, frame_at
from turnprobe.pipelines.parts import Key, Parts
from turnprobe.pipelines.sources import Source
from turnprobe.probes.design import PROTOCOLS, Design
from turnprobe.probes.labels import Frames


@dataclass(frozen=True)
class Study:
    run: Path
    folder: Path
    seed: int
    protocol: str
    given: tuple[Source, ...] = ()

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        """Send workers the paths and settings, never the arrays."""
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

    @cached_property
    def cache(self) -> Cache:
        return Cache.open(self.run)

    @cached_property
    def design(self) -> Design:
        cuts = self.cache.cuts
        turn_ends = np.array([frame_at(seconds) for seconds in cuts["turn_end"] - cuts["start"]])
        frames = Frames(cuts["frames"].to_numpy(), turn_ends, pd.factorize(cuts["speaker"], sort=True)[0])
        return Design(frames, PROTOCOLS[self.protocol], self.seed)

    @cached_property
    def stream_settings(self) -> dict[str, dict[str, Any]]:
        return {stream: self.cache.settings(stream) for stream in self.cache.streams()}

    @property
    def parts(self) -> Parts:
        return Parts(self.folder)

    def key(self, kind: str, sources: Iterable[Source], order: Iterable[str | int], **columns: str) -> Key:
        """Name a part. Columns that start with _ tell parts apart without reaching the tables."""
        return Key(kind, columns, {s.stream: self.stream_settings[s.stream]["id"] for s in sources}, list(order))

    def place(self, layer: Source) -> list[str | int]:
        """Sort `fbank` first, then each encoder from shallow to deep."""
        depth = self.stream_settings[layer.stream]["layers"].index(layer.layer)
        return [layer.stream != "fbank", layer.stream, depth]

    def read_held(self, layer: Source) -> list[Floats]:
        """Return what both inputs of a comparison get."""
        return [source.read(self.cache) for source in (layer, *self.given)]

    def size_of(self, *sources: Source) -> int:
        """Return the bytes that these take in memory."""
        return 4 * int(self.cache.offsets[-1]) * self.dims_of(*sources)

    def dims_of(self, *sources: Source) -> int:
        return sum(source.dims(self.cache) for source in sources)

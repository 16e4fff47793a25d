"""Naming a part of the cache: a layer, or what `--add` and `--given` take."""

import math
from dataclasses import dataclass

import numpy as np

from turnprobe.extract.cache.lazy_rows import LazyRows
from turnprobe.extract.cache.reading import Cache
from turnprobe.extract.errors import UserError
from turnprobe.extract.frames import Floats, Ints, Rows
from turnprobe.extract.prosody.names import COLUMNS, FAMILIES, FEATURES, VAD

MOST_BYTES_LOADED = 850e6

_ROWS_AT_ONCE = 8192
_BANK_PARTS = FAMILIES | {"vad": VAD} | {feature: (feature,) for feature in FEATURES}


@dataclass(frozen=True)
class Source:
    """Some or all columns of one cached layer."""

    label: str
    stream: str
    layer: str
    columns: tuple[int, ...] | None = None

    @classmethod
    def of_layer(cls, stream: str, layer: str) -> "Source":
        return cls(f"{stream}:{layer}", stream, layer)

    @classmethod
    def parse(cls, cache: Cache, text: str) -> "Source":
        """Read `STREAM`, `STREAM:LAYER` or `prosody/PART`. A stream alone means its last layer."""
        if text.startswith("prosody/"):
            part = text.removeprefix("prosody/").replace("-", "_")
            if part not in _BANK_PARTS:
                raise UserError(
                    f"The prosody bank has no part {part!r}. Give a feature, vad, or {', '.join(FAMILIES)}."
                )
            columns = tuple(n for n, name in enumerate(COLUMNS) if name.partition(".")[0] in _BANK_PARTS[part])
            return cls(f"prosody/{part}", "prosody", "0", columns)
        stream, _, layer = text.partition(":")
        stream = stream_named(stream)
        layers = cache.stream(stream).layers
        if layer or len(layers) > 1:
            return cls.of_layer(stream, layer or "".join(cache.layers(stream)[-1:]))
        return cls(stream, stream, layers[0])

    def read(self, cache: Cache) -> Floats:
        return self.picked(cache.read_layer(self.stream, self.layer))

    def open(self, cache: Cache, rows: Ints | None = None) -> Rows:
        """Return all frames, or these, with zeros for a negative row. Too many for memory stay on disk."""
        lazy = LazyRows(cache.stored(self.stream, self.layer), self.columns, rows)
        if 4 * math.prod(lazy.shape) > MOST_BYTES_LOADED:
            return lazy
        if rows is None:
            return self.read(cache)
        loaded = np.empty(lazy.shape, np.float32)
        for first in range(0, len(rows), _ROWS_AT_ONCE):
            loaded[first : first + _ROWS_AT_ONCE] = lazy[np.arange(first, min(first + _ROWS_AT_ONCE, len(rows)))]
        return loaded

    def averaged(self, cache: Cache, firsts: Ints, counts: Ints) -> Floats:
        """Return the mean of so many frames from each of these rows on, which are in order."""
        stored, means = cache.stored(self.stream, self.layer), []
        for some in np.split(np.arange(len(firsts)), np.flatnonzero(np.diff(firsts // _ROWS_AT_ONCE)) + 1):
            origin = firsts[some[0]]
            frames = self.picked(stored.rows(origin, firsts[some[-1]] + counts[some[-1]]))
            means += [frames[firsts[n] - origin :][: counts[n]].mean(axis=0, dtype=np.float64) for n in some]
        return np.array(means, np.float32)

    def picked(self, values: Floats) -> Floats:
        return values if self.columns is None else values.take(self.columns, axis=1)

    def dims(self, cache: Cache) -> int:
        return len(self.columns) if self.columns else cache.stored(self.stream, self.layer).dims

    def features(self, cache: Cache) -> dict[str, Ints]:
        """Return each feature's columns in what `read` gives: two for prosody, its mean and max, and else one."""
        names = np.array(cache.columns(self.stream, self.layer))[list(self.columns) if self.columns else slice(None)]
        if self.stream == "prosody":
            names = np.array([name.partition(".")[0] for name in names])
        return {str(name): np.flatnonzero(names == name) for name in dict.fromkeys(names)}


PROSODY, FBANK = Source.of_layer("prosody", "0"), Source.of_layer("fbank", "0")


def stream_named(name: str) -> str:
    """A stream may be named as it was extracted, as in openai/whisper-tiny."""
    return name.rstrip("/").rpartition("/")[2]

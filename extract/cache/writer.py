"""Writing the cache. A shard counts only once it is recorded as done, after its data is on disk."""

import shutil
from collections.abc import Collection, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import zarr
from zarr.codecs import Crc32cCodec

from turnprobe.extract.cache.layout import CACHE_FOLDER, CUTS_FILE, FORMAT_VERSION, PAUSES_FILE, TURNS
from turnprobe.extract.cache.reading import Cache, checksums
from turnprobe.extract.cache.stream import Stream
from turnprobe.extract.digests import digest_of
from turnprobe.extract.errors import DamagedCacheError, StoppedError
from turnprobe.extract.frames import FRAME_RATE, Floats, frame_at
from turnprobe.extract.whole_files import replacing

# By layer, the shards to write again, or None if its array must be made afresh.
Damage = dict[str, set[int] | None]

_CHUNK_FRAMES = 512
# Enough shards that a kill loses little, and none so large that a shard of every layer strains memory.
_SHARDS_WANTED = 32
_CHUNKS_PER_SHARD = (2, 24)


class LayerOverflowError(Exception):
    """A layer holds a value too large for the type it is stored in."""


def with_frames(cuts: pd.DataFrame) -> pd.DataFrame:
    if "frames" in cuts:
        return cuts
    return cuts.assign(frames=[frame_at(seconds) for seconds in cuts["end"] - cuts["start"]])


def create_cache(run: Path, cuts: pd.DataFrame, pauses: pd.DataFrame, attributes: Mapping[str, Any]) -> Cache:
    """Start a cache with no streams. It exists only once the last step is done."""
    cuts = with_frames(cuts)
    (run / CACHE_FOLDER).mkdir(parents=True, exist_ok=True)
    write_table(run / CUTS_FILE, cuts)
    write_table(run / PAUSES_FILE, pauses)
    chunks = int(np.clip(cuts["frames"].sum() // (_SHARDS_WANTED * _CHUNK_FRAMES), *_CHUNKS_PER_SHARD))
    layout = {"format_version": FORMAT_VERSION, "frame_rate": FRAME_RATE, "shard_frames": chunks * _CHUNK_FRAMES}
    tied = checksums(cuts, attributes.get("cut_settings", {}).get("task", TURNS))
    identity = digest_of(tied, [attributes.get(name) for name in ("audio_digest", "events_digest", "pitch_range")])
    zarr.create_group(
        run / CACHE_FOLDER, attributes=layout | tied | {"id": identity} | dict(attributes), overwrite=True
    )
    return Cache.open(run)


def write_table(path: Path, table: pd.DataFrame) -> None:
    with replacing(path) as scratch:
        table.to_parquet(scratch, index=False)


def update_cache(cache: Cache, attributes: Mapping[str, Any]) -> None:
    cache.attributes.update(attributes)
    zarr.open_group(cache.folder, mode="r+").update_attributes(dict(attributes))


def create_stream(cache: Cache, stream: Stream) -> None:
    """Start a stream with no layers, replacing any of its name."""
    remove_node(cache.folder / stream.name)
    zarr.create_group(cache.folder / stream.name, attributes=stream.attributes() | {"cached_layers": []})


def update_stream(cache: Cache, stream: str, **fields: Any) -> None:
    """Change some fields of a stream's record."""
    zarr.open_group(cache.folder / stream, mode="r+").update_attributes(fields)


def create_layer(cache: Cache, stream: str, layer: str, dims: int, dtype: str) -> None:
    remove_node(cache.folder / stream / layer)
    grid = cache.grid(cache.frame_rate(stream, layer))
    zarr.create_array(
        cache.folder / stream / layer,
        shape=(grid.frames, dims),
        dtype=dtype,
        chunks=(_CHUNK_FRAMES, dims),
        shards=(grid.shard_frames, dims),
        compressors=[Crc32cCodec()],
        dimension_names=("frame", "column"),
        attributes={"done": []},
    )
    update_stream(cache, stream, cached_layers=sorted({*cache.layers(stream), layer}))


def find_damage(cache: Cache, stream: str) -> Damage:
    """Return what is missing or fails its checksum.

    A finished layer is read only if its files have changed, or a reader has met damage in it.
    """
    damage: Damage = {}
    for layer in cache.layers(stream):
        try:
            stored = cache.stored(stream, layer)
            if not stored.is_as_noted() and (shards := stored.damaged_shards()):
                damage[layer] = shards
        except DamagedCacheError:
            damage[layer] = None
    return damage


def forget_damage(cache: Cache, stream: str, damage: Damage) -> None:
    """Mark what `find_damage` found as still to do, and the other finished layers as intact."""
    for layer in cache.layers(stream):
        if layer not in damage:
            if cache.is_finished(stream, layer):
                cache.stored(stream, layer).note_intact()
        elif shards := damage[layer]:
            array = _open_for_writing(cache, stream, layer)
            array.attrs["done"] = sorted(set(array.attrs["done"]) - shards)
        else:
            update_stream(cache, stream, cached_layers=[name for name in cache.layers(stream) if name != layer])


def remove_node(folder: Path) -> None:
    """Delete the description first, so that an interrupted removal leaves nothing that looks whole."""
    (folder / "zarr.json").unlink(missing_ok=True)
    if folder.exists():
        shutil.rmtree(folder)


def mark_done(cache: Cache, stream: str, layer: str, shards: Collection[int]) -> None:
    if shards:
        array = _open_for_writing(cache, stream, layer)
        array.attrs["done"] = done = sorted({*array.attrs["done"], *shards})
        if len(done) == (stored := cache.stored(stream, layer)).grid.shard_count:
            stored.note_intact()


class LayerWriter:
    """Collects cuts in any order, and writes each unfinished shard that begins in `rows` once it is full.

    It writes on a thread of its own, so use it in a `with`. Without `marks`, it records nothing as done.
    """

    def __init__(self, cache: Cache, stream: str, layer: str, rows: range | None = None, marks: bool = True) -> None:
        self._cache, self.stream, self.layer, self._marks = cache, stream, layer, marks
        self._stored, self._stream_id = cache.stored(stream, layer), cache.stream(stream).id
        self._offsets, self._size = self._stored.grid.offsets, self._stored.grid.shard_frames
        first, last = self._offsets[[rows.start, rows.stop] if rows else [0, -1]]
        self._pending = set(range(-(-first // self._size), -(-last // self._size))) - self._stored.done
        self._filling: dict[int, tuple[Floats, int]] = {}
        self._writing: Future[None] | None = None
        self.written: list[int] = []

    def __enter__(self) -> "LayerWriter":
        self._thread = ThreadPoolExecutor(1)
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        self._thread.shutdown()
        if self._writing and kind is None:
            self._writing.result()

    def wanted_cuts(self) -> set[int]:
        """Return the rows of the cuts that reach into an unfinished shard."""
        begins = self._size * np.array(sorted(self._pending), dtype=int)
        firsts, lasts = (
            self._offsets[1:].searchsorted(begins, "right"),
            self._offsets[:-1].searchsorted(begins + self._size),
        )
        return {row for first, last in zip(firsts, lasts, strict=True) for row in range(first, last)}

    def add(self, row: int, frames: Floats) -> None:
        (first, last), stored = self._offsets[row : row + 2], self._stored
        if frames.shape != (last - first, stored.dims):
            raise ValueError(f"{self.stream}/{self.layer}: cut {row} has {last - first} frames, not {frames.shape}")
        if frames.dtype != stored.dtype and np.abs(frames).max() > np.finfo(stored.dtype).max:
            raise LayerOverflowError(self.stream, self.layer)
        for shard in self._pending.intersection(stored.grid.shards_of(first, last)):
            origin = shard * self._size
            empty = (min(self._size, stored.grid.frames - origin), stored.dims)
            buffer, filled = self._filling.pop(shard, None) or (np.empty(empty, stored.dtype), 0)
            start, stop = max(first, origin), min(last, origin + len(buffer))
            buffer[start - origin : stop - origin] = frames[start - first : stop - first]
            filled += stop - start
            if filled < len(buffer):
                self._filling[shard] = buffer, filled
                continue
            self._pending.remove(shard)
            if self._writing:
                self._writing.result()
            self._writing = self._thread.submit(self._write, shard, buffer)

    def _write(self, shard: int, buffer: Floats) -> None:
        # A cluster's worker goes on after its command is killed, and the next one may have replaced the stream.
        if self._cache.stream(self.stream).id != self._stream_id:
            raise StoppedError(f"{self.stream} was replaced by another command while this one was writing it.")
        if shard in self._cache.stored(self.stream, self.layer).done:
            return
        # zarr would read a damaged last shard in order to merge with it. A kill may also have left half a file.
        for path in self._stored.shard_path(shard).parent.glob("*"):
            path.unlink(missing_ok=True)
        array = _open_for_writing(self._cache, self.stream, self.layer)
        array[shard * self._size : shard * self._size + len(buffer)] = buffer
        self.written.append(shard)
        if self._marks:
            mark_done(self._cache, self.stream, self.layer, [shard])


def _open_for_writing(cache: Cache, stream: str, layer: str) -> Any:
    # All-zero chunks are written too, so that a missing one always means damage.
    return zarr.open_array(cache.folder / stream / layer, mode="r+").with_config({"write_empty_chunks": True})

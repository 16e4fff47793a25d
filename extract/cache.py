"""Reading a run's cache: one zarr array per stream and layer, all cuts end to end on the 25 Hz grid."""

import json
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import zarr

from turnprobe.extract.errors import DamagedCacheError, UserError
from turnprobe.extract.frames import Floats, Ints
from turnprobe.extract.layout import BASE_STREAMS, CACHE_FOLDER, CONTOURS, CUTS_FILE, FORMAT_VERSION, PAUSES_FILE

# Looking float16 up is several times faster than numpy's conversion.
_WIDENED = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)
# The result tables use the first four themselves, and pandas would read the next four as missing.
_TAKEN_NAMES = (*BASE_STREAMS, "elapsed", "silence", "na", "nan", "none", "null", "zarr.json")


class Cache:
    """The cuts and streams of one run. Nothing unfinished or damaged is ever returned as data."""

    def __init__(self, run: Path, attributes: dict[str, Any]) -> None:
        self.run = run
        self.folder = run / CACHE_FOLDER
        self.attributes = attributes

    @classmethod
    def open(cls, run: str | os.PathLike[str]) -> "Cache":
        run = Path(run)
        if not (run / CACHE_FOLDER / "zarr.json").is_file():
            raise UserError(f"{run} is not a run: it has no {CACHE_FOLDER}. Make one with `turnprobe extract`.")
        attributes = _attributes(run / CACHE_FOLDER)
        if attributes.get("format_version") != FORMAT_VERSION:
            raise UserError(
                f"{run} has format version {attributes.get('format_version')}, and this turnprobe reads version "
                f"{FORMAT_VERSION}. Upgrade turnprobe."
            )
        return cls(run, attributes)

    @cached_property
    def cuts(self) -> pd.DataFrame:
        """A row per cut, in cache order. `frames` is its length on the grid."""
        cuts = self._table(CUTS_FILE)
        if cut_checksum(cuts) != self.attributes["cut_checksum"]:
            raise DamagedCacheError(f"{self.run / CUTS_FILE} is not the table that the cache was made for. Restore it.")
        return cuts

    @cached_property
    def pauses(self) -> pd.DataFrame:
        """A row per mid-turn pause: `cut`, and `start` and `end` in seconds in the recording."""
        return self._table(PAUSES_FILE)

    @cached_property
    def offsets(self) -> Ints:
        """Cut `i` takes the rows from `offsets[i]` to `offsets[i + 1]` of every layer."""
        return np.concatenate([[0], np.cumsum(self.cuts["frames"].to_numpy())])

    @property
    def shard_frames(self) -> int:
        return self.attributes["shard_frames"]

    @property
    def shard_count(self) -> int:
        return -(-int(self.offsets[-1]) // self.shard_frames)

    def streams(self) -> list[str]:
        names = [path.parent.name for path in self.folder.glob("*/zarr.json") if path.parent.name != CONTOURS]
        return sorted(names, key=lambda name: (name not in BASE_STREAMS, name))

    def holds(self, stream: str) -> bool:
        return stream in (path.parent.name for path in self.folder.glob("*/zarr.json"))

    def settings(self, stream: str) -> dict[str, Any]:
        """Return how a stream was made."""
        if not self.holds(stream):
            raise UserError(
                f"{self.run} has no stream {stream!r}, only {', '.join(self.streams()) or 'its cuts'}. "
                "Add it with `turnprobe extract`."
            )
        return _attributes(self.folder / stream)

    def layers(self, stream: str) -> list[str]:
        """Return a stream's cached layers, shallowest first."""
        settings = self.settings(stream)
        return [layer for layer in settings["layers"] if layer in settings["cached_layers"]]

    def has_array(self, stream: str, layer: str) -> bool:
        return (self.folder / stream / layer / "zarr.json").is_file()

    def columns(self, stream: str, layer: str | None = None) -> list[str]:
        """Return the columns' names, which for an encoder are their numbers."""
        named = self.settings(stream).get("columns")
        return named or [str(column) for column in range(self.array(stream, layer or self.layers(stream)[0]).shape[1])]

    def read(self, stream: str, layer: str | int, cut: str) -> Floats:
        """Return one cut's (frames, dims), as float32."""
        if cut not in self._row_of:
            raise UserError(f"{self.run} has no cut {cut!r}. Their names are in the `cut` column of `cuts`.")
        row = self._row_of[cut]
        return self._read_rows(self.array(stream, layer), int(self.offsets[row]), int(self.offsets[row + 1]))

    def read_layer(self, stream: str, layer: str | int) -> Floats:
        """Return all cuts end to end, as float32."""
        return self._read_rows(self.array(stream, layer), 0, int(self.offsets[-1]))

    def array(self, stream: str, layer: str | int) -> Any:
        """Return the zarr array itself, in which unwritten rows read as zeros."""
        if str(layer) not in self.layers(stream):
            raise UserError(
                f"{self.run} has no layer {layer} of {stream}, only {', '.join(self.layers(stream)) or 'none'}. "
                "Add it with `turnprobe extract --layers`."
            )
        return _open_array(self.folder / stream / str(layer))

    def done_shards(self, stream: str, layer: str) -> set[int]:
        return set(_attributes(self.folder / stream / layer)["done"])

    def finished_layers(self, stream: str) -> list[str]:
        return [layer for layer in self.layers(stream) if len(self.done_shards(stream, layer)) == self.shard_count]

    def require_finished(self, stream: str, layer: str) -> None:
        self._require_done(self.array(stream, layer), range(self.shard_count))

    def damaged_shards(self, stream: str, layer: str) -> set[int]:
        """Read everything recorded as done, and return the shards that are missing or fail a checksum."""
        array = self.array(stream, layer)
        damaged = set()
        for shard in array.attrs["done"]:
            try:
                self._read_shard(array, shard, shard * self.shard_frames, (shard + 1) * self.shard_frames)
            except DamagedCacheError:
                damaged.add(shard)
        return damaged

    @property
    def _command(self) -> str:
        return self.attributes.get("made_by", "extract")

    @cached_property
    def _row_of(self) -> dict[str, int]:
        return {cut: row for row, cut in enumerate(self.cuts["cut"])}

    def _read_rows(self, array: Any, first: int, last: int) -> Floats:
        size = self.shard_frames
        shards = range(first // size, -(-last // size))
        self._require_done(array, shards)
        rows = np.empty((last - first, array.shape[1]), dtype=np.float32)
        for shard in shards:
            start, stop = max(first, shard * size), min(last, (shard + 1) * size)
            stored = self._read_shard(array, shard, start, stop)
            rows[start - first : stop - first] = _WIDENED[stored.view(np.uint16)] if stored.itemsize == 2 else stored
        return rows

    def _require_done(self, array: Any, shards: Iterable[int]) -> None:
        if not set(shards) <= set(array.attrs["done"]):
            raise UserError(
                f"{array.store.root} is not finished: {len(array.attrs['done'])} of {self.shard_count} shards are "
                f"written. Run the same `turnprobe {self._command}` again to resume."
            )

    def _read_shard(self, array: Any, shard: int, start: int, stop: int) -> Floats:
        path = array.store.root / array.metadata.encode_chunk_key((shard, 0))
        remedy = f"Run the same `turnprobe {self._command}` again to repair it."
        # zarr would read a missing or empty shard as zeros.
        if not path.is_file() or path.stat().st_size == 0:
            raise DamagedCacheError(f"{path} is missing or empty. {remedy}")
        try:
            return array[start:stop]
        except (ValueError, OSError) as error:
            raise DamagedCacheError(f"{path} is damaged: it fails its checksum. {remedy}") from error

    def _table(self, name: str) -> pd.DataFrame:
        try:
            return pd.read_parquet(self.run / name)
        except (ValueError, OSError) as error:
            raise DamagedCacheError(
                f"{self.run / name} is missing or damaged. Restore it, or extract again with --overwrite."
            ) from error


def cut_checksum(cuts: pd.DataFrame) -> int:
    """Tie the cache to the cuts' order and times, on which every row's meaning rests."""
    return zlib.crc32(
        cuts[["cut", "start", "turn_end", "end", "frames"]].to_csv(index=False, lineterminator="\n").encode()
    )


def check_stream_name(name: str) -> None:
    if not re.fullmatch(r"[^\W_][\w.+-]{0,99}", name) or name.lower() in _TAKEN_NAMES:
        raise UserError(
            f"{name!r} cannot name a stream. Choose a name of letters, digits, '.', '-' and '_', "
            "other than fbank, prosody, elapsed and silence, as in NAME=SPEC."
        )


def _attributes(path: Path) -> dict[str, Any]:
    """Read a node's attributes straight from its description, which is far quicker than opening it."""
    with _describing(path):
        return json.loads((path / "zarr.json").read_bytes())["attributes"]


def _open_array(path: Path) -> Any:
    with _describing(path):
        return zarr.open_array(path, mode="r", zarr_format=3)


@contextmanager
def _describing(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError, KeyError) as error:
        raise DamagedCacheError(
            f"{path / 'zarr.json'} is missing or damaged. Delete the folder {path} and run `turnprobe extract` again."
        ) from error

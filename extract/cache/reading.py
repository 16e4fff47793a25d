"""Reading a run's cache: one zarr array per stream and layer, all cuts end to end."""

import json
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from turnprobe.extract.cache.layout import (
    ASR,
    BASE_STREAMS,
    CACHE_FOLDER,
    CUTS_FILE,
    FORMAT_VERSION,
    PAUSES_FILE,
    TURNS,
    UTTERANCES,
)
from turnprobe.extract.cache.stored_layer import Grid, StoredLayer
from turnprobe.extract.cache.stream import Stream
from turnprobe.extract.errors import DamagedCacheError, UserError
from turnprobe.extract.frames import FRAME_RATE, Floats, Ints, frames_in

_HOLDS = {
    TURNS: "turns at a frame rate of 25 Hz",
    UTTERANCES: "utterances at a frame rate of 25 Hz",
    ASR: "transcribed utterances at each encoder's own frame rate",
}
# The result tables use the first four themselves, and pandas would read the next four as missing.
_TAKEN_NAMES = (*BASE_STREAMS, "elapsed", "silence", "na", "nan", "none", "null", "zarr.json")


class Cache:
    """The cuts and streams of one run. Nothing unfinished or damaged is ever returned as data."""

    def __init__(self, run: Path, attributes: dict[str, Any], folder: Path | None = None) -> None:
        """`folder` holds the streams, if they are being built outside the cache."""
        self.run = run
        self.folder = folder or run / CACHE_FOLDER
        self.attributes = attributes
        self._grids: dict[float, Grid] = {}

    @classmethod
    def open(cls, run: str | os.PathLike[str]) -> "Cache":
        run = Path(run)
        if not is_run(run):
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
        """A row per cut, in cache order. `frames` is its length at 25 Hz."""
        cuts = self.table(CUTS_FILE)
        if any(self.attributes.get(name, value) != value for name, value in checksums(cuts, self.task).items()):
            raise DamagedCacheError(f"{self.run / CUTS_FILE} is not the table that the cache was made for. Restore it.")
        return cuts

    @cached_property
    def pauses(self) -> pd.DataFrame:
        """A row per mid-turn pause: `cut`, and `start` and `end` in seconds in the recording."""
        return self.table(PAUSES_FILE)

    @cached_property
    def offsets(self) -> Ints:
        """Cut `i` takes the rows from `offsets[i]` to `offsets[i + 1]` of every layer at 25 Hz."""
        return np.concatenate([[0], np.cumsum(self.cuts["frames"].to_numpy())])

    @property
    def id(self) -> str:
        """A digest of the cuts and their audio. A cache that records none goes by its cuts alone."""
        return self.attributes.get("id") or str(self.attributes["cut_checksum"])

    @property
    def task(self) -> str:
        return self.attributes.get("cut_settings", {}).get("task", TURNS)

    def require_task(self, task: str, command: str, or_else: str | None = None) -> "Cache":
        if self.task not in (task, or_else):
            raise UserError(
                f"`turnprobe {command}` needs {_HOLDS[task]}, and {self.run} holds {_HOLDS[self.task]}. "
                f"Extract into another folder with --task {task}."
            )
        return self

    def streams(self) -> list[str]:
        names = [path.parent.name for path in self.folder.glob("[!_]*/zarr.json")]
        return sorted(names, key=lambda name: (name not in BASE_STREAMS, name))

    def holds(self, stream: str) -> bool:
        return stream in (path.parent.name for path in self.folder.glob("*/zarr.json"))

    def settings(self, stream: str) -> dict[str, Any]:
        """Return a stream's attributes as they are stored."""
        if not self.holds(stream):
            raise UserError(
                f"{self.run} has no stream {stream!r}, only {', '.join(self.streams()) or 'its cuts'}. "
                "Add it with `turnprobe extract`."
            )
        return _attributes(self.folder / stream)

    def stream(self, name: str) -> Stream:
        return Stream.read(name, self.settings(name))

    def layers(self, stream: str) -> list[str]:
        """Return a stream's cached layers, shallowest first."""
        record = self.stream(stream)
        return [layer for layer in record.layers if layer in record.cached_layers]

    def has_array(self, stream: str, layer: str) -> bool:
        return (self.folder / stream / layer / "zarr.json").is_file()

    def columns(self, stream: str, layer: str | None = None) -> list[str]:
        """Return the columns' names, which for an encoder are their numbers."""
        named = self.stream(stream).columns
        return named or [str(column) for column in range(self.stored(stream, layer or self.layers(stream)[0]).dims)]

    def frame_rate(self, stream: str, layer: str | int) -> float:
        return (self.stream(stream).frame_rates or {}).get(str(layer), FRAME_RATE)

    def grid(self, rate: float) -> Grid:
        if rate not in self._grids:
            offsets = self.offsets
            if rate != FRAME_RATE:
                lengths = [frames_in(seconds, rate) for seconds in self.cuts["end"] - self.cuts["start"]]
                offsets = np.cumsum([0, *lengths])
            self._grids[rate] = Grid(rate, offsets, self.attributes["shard_frames"])
        return self._grids[rate]

    def read(self, stream: str, layer: str | int, cut: str) -> Floats:
        """Return one cut's (frames, dims), as float32."""
        if cut not in self._row_of:
            raise UserError(f"{self.run} has no cut {cut!r}. Their names are in the `cut` column of `cuts`.")
        return self.stored(stream, layer).cut(self._row_of[cut], widen=True)

    def read_layer(self, stream: str, layer: str | int) -> Floats:
        """Return all cuts end to end, as float32."""
        stored = self.stored(stream, layer)
        return stored.rows(0, stored.grid.frames)

    def stored(self, stream: str, layer: str | int) -> StoredLayer:
        """Open a layer for many reads."""
        if str(layer) not in self.layers(stream):
            raise UserError(
                f"{self.run} has no layer {layer} of {stream}, only {', '.join(self.layers(stream)) or 'none'}. "
                "Add it with `turnprobe extract --layers`."
            )
        folder, grid = self.folder / stream / str(layer), self.grid(self.frame_rate(stream, layer))
        with _describing(folder):
            return StoredLayer(folder, grid, self.attributes.get("made_by", "extract"))

    def finished_layers(self, stream: str) -> list[str]:
        return [layer for layer in self.layers(stream) if self.is_finished(stream, layer)]

    def is_finished(self, stream: str, layer: str) -> bool:
        if layer not in self.layers(stream):
            return False
        stored = self.stored(stream, layer)
        return len(stored.done) == stored.grid.shard_count

    def require_finished(self, stream: str, layer: str) -> None:
        stored = self.stored(stream, layer)
        stored.require_done(range(stored.grid.shard_count))

    @cached_property
    def _row_of(self) -> dict[str, int]:
        return {cut: row for row, cut in enumerate(self.cuts["cut"])}

    def table(self, name: str) -> pd.DataFrame:
        try:
            return pd.read_parquet(self.run / name)
        except (ValueError, OSError) as error:
            raise DamagedCacheError(
                f"{self.run / name} is missing or damaged. Restore it, or extract again with --overwrite."
            ) from error


def is_run(folder: Path) -> bool:
    return (folder / CACHE_FOLDER / "zarr.json").is_file()


def checksums(cuts: pd.DataFrame, task: str) -> dict[str, int]:
    """Tie the cache to the cuts' order, times and audio, on which every row's meaning rests."""
    timed = ["cut", "start", "turn_end", "end", "frames"]
    if task == ASR:
        timed += ["text", "split"]
    covered = {"cut_checksum": timed, "channel_checksum": ["recording", "channel"]}
    return {
        name: zlib.crc32(cuts.reindex(columns=columns).to_csv(index=False, lineterminator="\n").encode())
        for name, columns in covered.items()
    }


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


@contextmanager
def _describing(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, OSError, KeyError) as error:
        raise DamagedCacheError(
            f"{path / 'zarr.json'} is missing or damaged. Delete the folder {path} and run `turnprobe extract` again."
        ) from error

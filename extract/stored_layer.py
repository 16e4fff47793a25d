"""Reading rows of one cached layer straight from its zarr shards, which is many times quicker than through zarr."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import google_crc32c
import numpy as np

from turnprobe.extract.errors import DamagedCacheError, UserError
from turnprobe.extract.frames import Floats, Ints

_CHECKSUM_BYTES = 4
# Any bytes followed by their own CRC-32C have this one.
_INTACT = 0x48674BC7
# Looking float16 up is several times faster than numpy's conversion.
_WIDENED = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)


@dataclass(frozen=True)
class Grid:
    """A layer's rows: cut `i` takes those from `offsets[i]` to `offsets[i + 1]`."""

    rate: float
    offsets: Ints
    shard_frames: int

    @property
    def frames(self) -> int:
        return int(self.offsets[-1])

    @property
    def shard_count(self) -> int:
        return -(-self.frames // self.shard_frames)

    def shards_of(self, first: int, last: int) -> range:
        return range(first // self.shard_frames, -(-last // self.shard_frames))


class StoredLayer:
    """Checks each chunk the first time that it is read, and after that reads only the rows asked for."""

    def __init__(self, folder: Path, grid: Grid, command: str) -> None:
        self.folder, self.grid, self._command = folder, grid, command
        described = json.loads((folder / "zarr.json").read_bytes())
        self.dims: int = described["shape"][1]
        self.dtype = np.dtype(described["data_type"])
        self.done = set(described["attributes"]["done"])
        self._chunk_frames: int = described["codecs"][0]["configuration"]["chunk_shape"][0]
        self._checked: dict[int, int] = {}  # by chunk, its place in its shard

    def shard_path(self, shard: int) -> Path:
        return self.folder / "c" / str(shard) / "0"

    def cut(self, row: int, widen: bool = False) -> Floats:
        """Return one cut's (frames, dims), in the type that is stored or in float32."""
        return self.rows(int(self.grid.offsets[row]), int(self.grid.offsets[row + 1]), widen)

    def rows(self, first: int, last: int, widen: bool = True) -> Floats:
        rows = np.empty((last - first, self.dims), np.float32 if widen else self.dtype)
        self.read_into(rows, first)
        return rows

    def read_into(self, rows: Floats, first: int) -> None:
        last, size = first + len(rows), self._chunk_frames
        self.require_done(shards := self.grid.shards_of(first, last))
        for shard in shards:
            begins = shard * self.grid.shard_frames
            chunks = range(max(first, begins) // size, -(-min(last, begins + self.grid.shard_frames) // size))
            if not self.shard_path(shard).is_file():
                raise self._damage(shard, "missing")
            with self.shard_path(shard).open("rb") as file:
                for chunk in chunks:
                    start, stop = max(first, chunk * size), min(last, (chunk + 1) * size)
                    self._read_chunk(file, shard, chunk, start - chunk * size, rows[start - first : stop - first])

    def require_done(self, shards: Iterable[int]) -> None:
        if not self.done.issuperset(shards):
            raise UserError(
                f"{self.folder} is not finished: {len(self.done)} of {self.grid.shard_count} shards are "
                f"written. Run the same `turnprobe {self._command}` again to resume."
            )

    def damaged_shards(self) -> set[int]:
        """Read everything recorded as done, and return the shards that are missing or fail a checksum."""
        damaged, size = set(), self.grid.shard_frames
        for shard in self.done:
            try:
                self.rows(shard * size, min((shard + 1) * size, self.grid.frames), widen=False)
            except DamagedCacheError:
                damaged.add(shard)
        return damaged

    def _read_chunk(self, file: BinaryIO, shard: int, chunk: int, skipped: int, rows: Floats) -> None:
        row_bytes = self.dims * self.dtype.itemsize
        if chunk in self._checked and rows.dtype == self.dtype:
            file.seek(self._checked[chunk] + skipped * row_bytes)
            if file.readinto(rows) != rows.nbytes:  # type: ignore[attr-defined]
                raise self._damage(shard, "cut short")
            return
        count = self.grid.shard_frames // self._chunk_frames
        index_bytes = 16 * count + _CHECKSUM_BYTES
        index = self._intact(file, shard, file.seek(0, 2) - index_bytes, index_bytes)
        place = int(np.frombuffer(index, "<i8", 2 * count)[2 * (chunk % count)])
        content = self._intact(file, shard, place, self._chunk_frames * row_bytes + _CHECKSUM_BYTES)
        self._checked[chunk] = place
        stored = np.frombuffer(content, self.dtype, rows.size, skipped * row_bytes).reshape(rows.shape)
        if rows.dtype == self.dtype:
            rows[:] = stored
        else:
            _WIDENED.take(stored.view(np.uint16), out=rows, mode="wrap")

    def _intact(self, file: BinaryIO, shard: int, place: int, size: int) -> bytes:
        file.seek(max(place, 0))
        content = file.read(size)
        if place < 0 or len(content) != size or google_crc32c.value(content) != _INTACT:
            raise self._damage(shard, "damaged: it fails its checksum" if content else "empty or cut short")
        return content

    def _damage(self, shard: int, fault: str) -> DamagedCacheError:
        return DamagedCacheError(
            f"{self.shard_path(shard)} is {fault}. Run the same `turnprobe {self._command}` again to repair it."
        )

"""Reading rows of one cached layer straight from its zarr shards, which is many times quicker than through zarr."""

import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import BinaryIO

import google_crc32c
import numpy as np

from turnprobe.extract.errors import DamagedCacheError, UserError
from turnprobe.extract.frames import Floats, Ints

_NOTE = ".intact"
_PLAIN_WITH_CHECKSUM = [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}]
_SHARDING = {"codecs": _PLAIN_WITH_CHECKSUM, "index_codecs": _PLAIN_WITH_CHECKSUM, "index_location": "end"}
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
        sharding = described["codecs"][0]["configuration"]
        if len(described["codecs"]) > 1 or any(sharding[name] != value for name, value in _SHARDING.items()):
            raise ValueError("The shards are not laid out as this reader assumes.")
        self._chunk_frames: int = sharding["chunk_shape"][0]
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
        for shard in self.grid.shards_of(first, last):
            begins = shard * self.grid.shard_frames
            chunks = range(max(first, begins) // size, -(-min(last, begins + self.grid.shard_frames) // size))
            with self._opened(shard) as file:
                for chunk in chunks:
                    start, stop = max(first, chunk * size), min(last, (chunk + 1) * size)
                    self._read_chunk(file, shard, chunk, start - chunk * size, rows[start - first : stop - first])

    def take(self, rows: Ints) -> Floats:
        """Return any rows in any order, as float32. Each stretch of neighbours is one read."""
        wanted, places = np.unique(rows, return_inverse=True)
        stored, chunks = np.empty((len(wanted), self.dims), self.dtype), wanted // self._chunk_frames
        starts = np.flatnonzero((np.diff(wanted, prepend=-2) > 1) | (np.diff(chunks, prepend=-1) > 0))
        stretches = zip(wanted[starts].tolist(), starts.tolist(), [*starts[1:].tolist(), len(wanted)], strict=False)
        for shard, in_shard in groupby(stretches, lambda stretch: stretch[0] // self.grid.shard_frames):
            with self._opened(shard) as file:
                for first, start, stop in in_shard:
                    chunk, skipped = divmod(first, self._chunk_frames)
                    self._read_chunk(file, shard, chunk, skipped, stored[start:stop])
        if len(wanted) < len(rows) or (np.diff(rows) < 0).any():
            stored = stored[places]
        return _WIDENED.take(stored.view(np.uint16), mode="wrap") if self.dtype == np.float16 else stored

    def note_intact(self) -> None:
        with suppress(OSError):  # Without the note, the next `extract` reads it all.
            (self.folder / _NOTE).write_text(self._file_states())

    def is_as_noted(self) -> bool:
        """Say whether no shard has been touched, and no damage met, since all were last known to be whole."""
        try:
            return (self.folder / _NOTE).read_bytes() == self._file_states().encode()
        except OSError:
            return False

    def _file_states(self) -> str:
        statuses = (self.shard_path(shard).stat() for shard in sorted(self.done))
        return str(google_crc32c.value(repr([(status.st_size, status.st_ctime_ns) for status in statuses]).encode()))

    def _opened(self, shard: int) -> BinaryIO:
        self.require_done([shard])
        try:
            return self.shard_path(shard).open("rb")
        except FileNotFoundError:
            raise self._damage(shard, "missing") from None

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
        with suppress(OSError):  # The run may be read-only.
            (self.folder / _NOTE).unlink()
        return DamagedCacheError(
            f"{self.shard_path(shard)} is {fault}. Run the same `turnprobe {self._command}` again to repair it."
        )

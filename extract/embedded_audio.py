"""Audio that lies in a cell of a parquet file, as in Hugging Face's data sets."""

import threading
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from turnprobe.extract.audio import Audio, checked_header
from turnprobe.extract.audio_source import Source, UnreadableError
from turnprobe.extract.errors import RecordingError

# Threads that want the same row group wait for one read of it.
_fetching = threading.Lock()


@dataclass(frozen=True, kw_only=True)
class EmbeddedAudio(Audio):
    """`path` is the parquet file, and `row` counts from 0 over all of it."""

    column: str
    row: int

    @classmethod
    def of(cls, path: Path, column: str, row: int, content: bytes) -> "EmbeddedAudio":
        """Read the header from the cell's `content`, which is not kept."""
        try:
            return cls(path, *checked_header(Source(content)), column=column, row=row)
        except UnreadableError as error:
            raise _refusal(path, row, error) from error

    def _source(self) -> Source:
        try:
            path, modified = self.path.absolute(), self.path.stat().st_mtime_ns
            with _fetching:
                starts = _group_starts(path, modified)
                group = int(np.searchsorted(starts, self.row, side="right")) - 1
                cell = _cells(path, modified, self.column, group)[self.row - starts[group]].as_py()
        except (OSError, pa.ArrowException, LookupError) as error:
            raise UnreadableError(f"the row cannot be fetched: {error}") from error
        content = cell.get("bytes") if isinstance(cell, dict) else cell
        if not isinstance(content, bytes):
            raise UnreadableError("the row holds no bytes")
        return Source(content)

    def _refusal(self, error: UnreadableError) -> RecordingError:
        return _refusal(self.path, self.row, error)


def _refusal(path: Path, row: int, error: UnreadableError) -> RecordingError:
    command = error.command.format(old="CLIP", new=f"CLIP{error.suffix}")
    return RecordingError(
        f"{path}, row {row} cannot be read as audio ({error}). "
        f"Download the file again, or replace the row's audio with what this makes of it: {command}"
    )


@lru_cache(maxsize=16)
def _group_starts(path: Path, modified: int) -> list[int]:
    metadata = pq.read_metadata(path)
    return np.cumsum([0, *(metadata.row_group(group).num_rows for group in range(metadata.num_row_groups))]).tolist()


# Two, since some threads are still in one group when others begin the next.
@lru_cache(maxsize=2)
def _cells(path: Path, modified: int, column: str, group: int) -> pa.ChunkedArray:
    with pq.ParquetFile(path) as file:
        return file.read_row_group(group, columns=[column]).column(column)

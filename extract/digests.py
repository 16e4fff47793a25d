"""Short names for contents, by which a run tells whether what it was made from has changed."""

import hashlib
import json
import time
import zlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_DIGITS = 16
_SAMPLED_BYTES = 1 << 16
# A file system may keep times this coarsely, so a younger file could change again and look the same.
_SETTLED_NS = 2 * 10**9


def digest_of(*values: object) -> str:
    """Run folders keep these, so how they are made must not change."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:_DIGITS]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGITS]


class FileDigests:
    """Reads all of a file once, and knows it again by its path, size and times."""

    def __init__(self, remembered: dict[str, str] | None = None) -> None:
        self.remembered = dict(remembered or {})

    def of(self, paths: Iterable[Path]) -> list[str]:
        with ThreadPoolExecutor() as pool:
            return list(pool.map(self._digest, paths))

    def _digest(self, path: Path) -> str:
        status = path.stat()
        state = digest_of(str(path.absolute()), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        if state in self.remembered:
            return self.remembered[state]
        has_settled = time.time_ns() - status.st_ctime_ns > _SETTLED_NS
        digest = file_digest(path)
        if has_settled:
            self.remembered[state] = digest
        return digest


def checksum_of(value: object) -> str:
    """The CRC of a `repr`, as format version 1 records some settings."""
    return f"{zlib.crc32(repr(value).encode()):08x}"


def file_signature(path: Path) -> tuple[int, int]:
    """The size and four sampled blocks, as format version 1 records a file. It misses changes that a digest sees."""
    size = path.stat().st_size
    checksum = 0
    with path.open("rb") as file:
        for position in range(0, size, max(size // 4, _SAMPLED_BYTES)):
            file.seek(position)
            checksum = zlib.crc32(file.read(_SAMPLED_BYTES), checksum)
    return size, checksum

"""What every decoder is given, and what it gives back."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol

from turnprobe.extract.frames import Floats

# A lossy decoder gives slightly different samples just after a seek, so it starts this much earlier.
RUN_UP_SECONDS = 0.5
CUT_SHORT = "it stops before the end that its header promises, as after an interrupted copy"


class UnreadableError(Exception):
    """Why audio cannot be read whole, and the command that converts it. `Audio` adds the names."""

    def __init__(self, reason: str, command: str = "ffmpeg -i {old} {new}", suffix: str = ".flac") -> None:
        super().__init__(reason)
        self.command, self.suffix = command, suffix


@dataclass(frozen=True)
class Source:
    """A file or its bytes. Equal sources hold the same audio, so one can be the key of a cache."""

    content: Path | bytes
    modified: int = 0

    def open(self) -> BinaryIO:
        return self.content.open("rb") if isinstance(self.content, Path) else io.BytesIO(self.content)


class Decoder(Protocol):
    """It is kept and pickled with each recording, so it is small and holds nothing open."""

    def read(self, source: Source, first: int, last: int) -> Floats:
        """Return (samples, channels), with fewer samples than asked if the audio stops early."""

    @property
    def is_length_exact(self) -> bool:
        """False where a header may count the codec's padding as audio."""


class Header(NamedTuple):
    rate: int
    channels: int
    samples: int
    decoder: Decoder


def bytes_at(file: BinaryIO, offset: int, count: int = -1) -> bytes:
    file.seek(offset)
    return file.read(count)


def id3_length(head: bytes) -> int:
    """Return the length of the ID3v2 tag that these ten bytes begin, or 0."""
    if len(head) < 10 or not head.startswith(b"ID3"):
        return 0
    footer = 10 if head[5] & 0x10 else 0
    return 10 + (head[6] << 21 | head[7] << 14 | head[8] << 7 | head[9]) + footer

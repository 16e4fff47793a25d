"""Decoding with libsndfile: WAV, FLAC, Ogg, AIFF, AU, plain SPHERE, and MP3 whose header gives its length."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import soundfile

from turnprobe.extract.audio_source import CUT_SHORT, RUN_UP_SECONDS, Header, Source, UnreadableError
from turnprobe.extract.frames import Floats, sample_at
from turnprobe.extract.wav_sizes import Corrections

_LOSSY_FORMATS = ("OGG", "MP3")
SEEK_BEYOND_SECONDS = 10.0  # A lossy clip is decoded from its start.
_UNKNOWN_LENGTH = 2**63 - 1
# libsndfile makes do with what is left of an AIFF, AU, CAF or W64 file, and only its log tells.
_LOGGED_SIZE = re.compile(r"(?m)^ *(?:SSND|Data Size|data|riff) *: (\d+) \(should be (\d+)\)")


class _View(NamedTuple):
    start: int
    corrections: Corrections


_AS_IT_IS = _View(0, ())


@dataclass(frozen=True)
class Sndfile:
    format: str = "WAV"
    can_seek: bool = True
    view: _View = _AS_IT_IS

    @property
    def is_length_exact(self) -> bool:
        return self.format not in _LOSSY_FORMATS

    def read(self, source: Source, first: int, last: int) -> Floats:
        if not self.can_seek:
            return _whole(source, self.view)[first:last].copy()
        with _opened(source, self.view) as file:
            origin, rate = first, file.samplerate
            if self.format in _LOSSY_FORMATS:
                origin = 0 if first < SEEK_BEYOND_SECONDS * rate else first - sample_at(RUN_UP_SECONDS, rate)
            if origin != file.tell():
                file.seek(origin)
            return file.read(last - origin, dtype="float32", always_2d=True)[first - origin :]


def read_header(source: Source, start: int = 0, corrections: Corrections = ()) -> Header:
    """`start` is where the audio file begins, after any tags."""
    view = _View(start, corrections)
    with _opened(source, view) as file:
        if file.frames == _UNKNOWN_LENGTH:
            raise UnreadableError("its length cannot be told")
        logged = _LOGGED_SIZE.findall(file.extra_info) if file.format in ("AIFF", "AU", "CAF", "W64") else []
        if any(int(promised) > int(found) for promised, found in logged):
            raise UnreadableError(CUT_SHORT)
        if file.format == "FLAC":
            try:
                file.seek(file.frames - 1)
            except soundfile.LibsndfileError as error:
                raise UnreadableError(CUT_SHORT) from error
        return Header(file.samplerate, file.channels, file.frames, Sndfile(file.format, file.seekable(), view))


@lru_cache(maxsize=4)
def _whole(source: Source, view: _View) -> Floats:
    """GSM and G.72x cannot seek. Their files are telephone calls, whose cuts come one after another."""
    with _opened(source, view) as file:
        return file.read(file.frames, dtype="float32", always_2d=True)


@contextmanager
def _opened(source: Source, view: _View) -> Iterator[soundfile.SoundFile]:
    try:
        with ExitStack() as stack:
            file = _plain(source) if view == _AS_IT_IS else _Corrected(stack.enter_context(source.open()), view)
            yield stack.enter_context(soundfile.SoundFile(file))
    except soundfile.LibsndfileError as error:
        raise UnreadableError(error.error_string.rstrip(".")) from error


def _plain(source: Source) -> Path | BinaryIO:
    """libsndfile reads a path faster than a Python file."""
    return source.content if isinstance(source.content, Path) else source.open()


class _Corrected(io.RawIOBase):
    """A file as it would be with no tags in front and its header put right."""

    def __init__(self, file: BinaryIO, view: _View) -> None:
        self._file, (self._start, self._corrections) = file, view
        self.seek(0)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset + self._start if whence == os.SEEK_SET else offset, whence) - self._start

    def readinto(self, buffer: Any) -> int:
        start, content = self._file.tell(), bytearray(self._file.read(len(buffer)))
        for offset, correct in self._corrections:
            for index, byte in enumerate(correct, offset - start):
                if 0 <= index < len(content):
                    content[index] = byte
        buffer[: len(content)] = content
        return len(content)

"""Reading audio files, with errors that name the file."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile
import soxr

from turnprobe.extract.errors import RecordingError
from turnprobe.extract.frames import SAMPLE_RATE, Floats, sample_at

AUDIO_SUFFIXES = frozenset({".wav", ".flac", ".ogg", ".opus", ".mp3", ".sph", ".aif", ".aiff", ".au", ".m4a"})

# A lossy decoder gives slightly different samples after a seek, so a clip is decoded from its start.
_SEEK_BEYOND_SECONDS = 10.0
_LOSSY_FORMATS = ("OGG", "MP3")
_SAMPLED_BYTES = 1 << 16


@dataclass(frozen=True)
class Audio:
    """An audio file whose header has been read."""

    path: Path
    rate: int
    channels: int
    samples: int

    @classmethod
    def open(cls, path: Path) -> "Audio":
        with _opened(path) as file:
            if file.frames == 0:
                raise RecordingError(f"{path} holds no audio. Replace the file.")
            return cls(path, file.samplerate, file.channels, file.frames)

    @property
    def duration(self) -> float:
        return self.samples / self.rate

    def read(self, start: float = 0.0, end: float | None = None) -> Floats:
        """Return (samples, channels) at the file's own rate."""
        last = self.samples if end is None else min(sample_at(end, self.rate), self.samples)
        first = min(max(sample_at(start, self.rate), 0), last)
        with _opened(self.path) as file:
            origin = 0 if file.format in _LOSSY_FORMATS and start < _SEEK_BEYOND_SECONDS else first
            if origin:
                file.seek(origin)
            samples = file.read(last - origin, dtype="float32", always_2d=True)[first - origin :]
        if len(samples) < last - first:
            raise RecordingError(f"{self.path} stops before the {self.duration:.1f} s its header promises. Replace it.")
        if not np.isfinite(samples).all():
            raise RecordingError(f"{self.path} holds samples that are NaN or infinite. Replace the file.")
        return samples


def at_model_rate(samples: Floats, rate: int) -> Floats:
    """Resample one channel to the 16 kHz that encoders and the VAD expect."""
    return np.ascontiguousarray(samples) if rate == SAMPLE_RATE else soxr.resample(samples, rate, SAMPLE_RATE)


def file_signature(path: Path) -> tuple[int, int]:
    """Tell a file from another version of it without reading it all. A copy has the same signature."""
    size = path.stat().st_size
    checksum = 0
    with path.open("rb") as file:
        for position in range(0, size, max(size // 4, _SAMPLED_BYTES)):
            file.seek(position)
            checksum = zlib.crc32(file.read(_SAMPLED_BYTES), checksum)
    return size, checksum


@contextmanager
def _opened(path: Path) -> Iterator[soundfile.SoundFile]:
    if not path.is_file():
        raise RecordingError(f"{path}: there is no such audio file. Check the path.")
    try:
        with soundfile.SoundFile(path) as file:
            yield file
    except soundfile.LibsndfileError as error:
        raise RecordingError(
            f"{path} cannot be read as audio ({error.error_string.rstrip('.')}). "
            "Replace it with a whole WAV, FLAC, Ogg, Opus or MP3 file."
        ) from error

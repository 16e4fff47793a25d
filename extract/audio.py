"""Reading audio files, with errors that name the file."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import soundfile
import soxr

from turnprobe.extract import containers
from turnprobe.extract.errors import RecordingError, UserError
from turnprobe.extract.frames import SAMPLE_RATE, Floats, sample_at

AUDIO_SUFFIXES = frozenset({".wav", ".flac", ".ogg", ".opus", ".mp3", ".sph", ".aif", ".aiff", ".au", ".m4a"})

# A lossy decoder gives slightly different samples just after a seek, so it takes a run-up, and a clip is read whole.
_LOSSY_FORMATS = ("OGG", "MP3")
_RUN_UP_SECONDS, _SEEK_BEYOND_SECONDS = 0.5, 10.0
_LOSSY_SHORTFALL_SECONDS = 0.1
_last_mp3 = threading.local()


@dataclass(frozen=True)
class Audio:
    """An audio file whose header has been read."""

    path: Path
    rate: int
    channels: int
    samples: int
    in_container: bool = False

    @classmethod
    def open(cls, path: Path) -> "Audio":
        try:
            with _opened(path) as file:
                audio = cls(path, file.samplerate, file.channels, file.frames)
        except RecordingError:
            if not path.is_file() or not containers.may_hold(path):
                raise
            audio = cls(path, *containers.read_header(path), in_container=True)
        if audio.samples <= 0:
            raise RecordingError(f"{path} holds no audio. Replace the file.")
        return audio

    @property
    def duration(self) -> float:
        return self.samples / self.rate

    @property
    def paths(self) -> list[Path]:
        return [self.path]

    def chosen_channels(self, channel: int | None) -> list[int]:
        """Return the channel that `--channel` names, or without it, all."""
        if channel is not None and not 0 <= channel < self.channels:
            raise UserError(f"{self.path} has no channel {channel}. Give --channel from 0 to {self.channels - 1}.")
        return list(range(self.channels)) if channel is None else [channel]

    def absolute(self) -> "Audio":
        """Return it as a process in another folder can open it."""
        return replace(self, path=self.path.absolute())

    def read(self, start: float = 0.0, end: float | None = None) -> Floats:
        """Return (samples, channels) at the file's own rate."""
        return self.read_prefixes(start, [self.duration if end is None else end])[0]

    def read_prefixes(self, start: float, ends: Sequence[float]) -> list[Floats]:
        """Return what `read` would for each end, as views of one decoding."""
        lasts = [min(sample_at(end, self.rate), self.samples) for end in ends]
        first = min(max(sample_at(start, self.rate), 0), max(lasts))
        longest = self._read(first, max(lasts))
        return [longest[: max(last - first, 0)] for last in lasts]

    def read_cut(self, start: float, end: float, channel: int) -> Floats:
        """Return one channel at 16 kHz."""
        return at_model_rate(self.read(start, end)[:, channel], self.rate)

    def _read(self, first: int, last: int) -> Floats:
        if self.in_container:
            samples, is_lossy = containers.read_samples(self.path, first, last), True
        else:
            with _opened(self.path) as file:
                origin, is_lossy = first, file.format in _LOSSY_FORMATS
                if is_lossy:
                    origin = (
                        0 if first < _SEEK_BEYOND_SECONDS * self.rate else first - sample_at(_RUN_UP_SECONDS, self.rate)
                    )
                if origin != file.tell():
                    file.seek(origin)
                samples = file.read(last - origin, dtype="float32", always_2d=True)[first - origin :]
        missing = last - first - len(samples)
        if missing and not (is_lossy and self.samples - last + missing <= _LOSSY_SHORTFALL_SECONDS * self.rate):
            raise RecordingError(f"{self.path} stops before the {self.duration:.1f} s its header promises. Replace it.")
        if not np.isfinite(samples).all():
            raise RecordingError(f"{self.path} holds samples that are NaN or infinite. Replace the file.")
        return np.pad(samples, ((0, missing), (0, 0))) if missing else samples


@dataclass(frozen=True)
class Tracks(Audio):
    """Files of one recording, as its channels in order. Shorter ones end in silence."""

    files: tuple[Audio, ...] = ()

    @classmethod
    def of(cls, files: Sequence[Audio]) -> Audio:
        if odd := next((file for file in files if file.rate != files[0].rate), None):
            raise RecordingError(f"{files[0].path} and {odd.path} are one recording at two rates. Resample one.")
        channels, samples = sum(file.channels for file in files), max(file.samples for file in files)
        return cls(files[0].path, files[0].rate, channels, samples, files=tuple(files)) if files[1:] else files[0]

    @property
    def paths(self) -> list[Path]:
        return [file.path for file in self.files]

    def absolute(self) -> Audio:
        return replace(self, files=tuple(file.absolute() for file in self.files))

    def _read(self, first: int, last: int) -> Floats:
        pieces = (file._read(min(first, file.samples), min(last, file.samples)) for file in self.files)
        return np.hstack([np.pad(piece, ((0, last - first - len(piece)), (0, 0))) for piece in pieces])


def at_model_rate(samples: Floats, rate: int) -> Floats:
    """Resample one channel to the 16 kHz that encoders and the VAD expect."""
    return np.ascontiguousarray(samples) if rate == SAMPLE_RATE else soxr.resample(samples, rate, SAMPLE_RATE)


@contextmanager
def _opened(path: Path) -> Iterator[soundfile.SoundFile]:
    if not path.is_file():
        raise RecordingError(f"{path}: there is no such audio file. Check the path.")
    try:
        if path.suffix.lower() == ".mp3":
            # Seeking in a freshly opened MP3 walks through all that comes before, so each thread keeps its last one.
            if getattr(_last_mp3, "key", None) != (key := (path.absolute(), path.stat().st_mtime_ns)):
                _last_mp3.file, _last_mp3.key = soundfile.SoundFile(path), key
            yield _last_mp3.file
        else:
            with soundfile.SoundFile(path) as file:
                yield file
    except soundfile.LibsndfileError as error:
        raise RecordingError(
            f"{path} cannot be read as audio ({error.error_string.rstrip('.')}). "
            "Replace it with a whole WAV, FLAC, Ogg, Opus, MP3, M4A or SPHERE file."
        ) from error

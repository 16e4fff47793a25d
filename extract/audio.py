"""Reading audio files, with errors that name the file."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from turnprobe.extract.audio_formats import read_header
from turnprobe.extract.audio_source import CUT_SHORT, Decoder, Header, Source, UnreadableError
from turnprobe.extract.errors import RecordingError, UserError
from turnprobe.extract.frames import Floats, sample_at
from turnprobe.extract.resampling import at_model_rate
from turnprobe.extract.sndfile import Sndfile

VIDEO_SUFFIXES = frozenset({".mp4", ".mov", ".mkv", ".webm"})
AUDIO_SUFFIXES = VIDEO_SUFFIXES.union(
    {".wav", ".flac", ".ogg", ".opus", ".mp3", ".sph", ".aif", ".aiff", ".au", ".m4a", ".mka", ".aac", ".amr"}
)

_LOSSY_SHORTFALL_SECONDS = 0.1


@dataclass(frozen=True)
class Audio:
    """An audio file whose header has been read."""

    path: Path
    rate: int
    channels: int
    samples: int
    decoder: Decoder = field(default_factory=Sndfile)

    @classmethod
    def open(cls, path: Path) -> "Audio":
        try:
            return cls(path, *checked_header(_file(path), path.suffix.lower()))
        except (UnreadableError, OSError) as error:
            raise _refusal(path, error) from error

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
        if first == last:
            return np.zeros((0, self.channels), np.float32)
        try:
            samples = self.decoder.read(self._source(), first, last)
            missing = last - first - len(samples)
            allowed = 0 if self.decoder.is_length_exact else _LOSSY_SHORTFALL_SECONDS * self.rate
            if missing and self.samples - last + missing > allowed:
                raise UnreadableError(CUT_SHORT)
            if not np.isfinite(samples).all():
                raise UnreadableError("it holds samples that are NaN or infinite")
        except UnreadableError as error:
            raise self._refusal(error) from error
        except OSError as error:
            raise _refusal(self.path, error) from error
        return np.pad(samples, ((0, missing), (0, 0))) if missing else samples

    def _source(self) -> Source:
        return _file(self.path)

    def _refusal(self, error: UnreadableError) -> RecordingError:
        return _refusal(self.path, error)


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


def checked_header(source: Source, suffix: str = "") -> Header:
    header = read_header(source, suffix)
    if header.samples <= 0:
        raise UnreadableError("it holds no audio")
    return header


def _file(path: Path) -> Source:
    if not path.is_file():
        raise RecordingError(f"{path}: there is no such audio file. Check the path.")
    return Source(path.absolute(), path.stat().st_mtime_ns)


def _refusal(path: Path, error: UnreadableError | OSError) -> RecordingError:
    if isinstance(error, OSError):
        return RecordingError(f"{path} cannot be read ({error.strerror}). Check the file and its permissions.")
    # FFmpeg would take a relative name with a colon for an address, and one with a leading dash for an option.
    old = path.absolute()
    new = old.with_suffix(f".converted{error.suffix}" if path.suffix.lower() == error.suffix else error.suffix)
    command = error.command.format(old=shlex.quote(str(old)), new=shlex.quote(str(new)))
    return RecordingError(
        f"{path} cannot be read as audio ({error}). Replace it with a whole copy, or with what this makes: {command}"
    )

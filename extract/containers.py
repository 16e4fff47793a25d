"""What libsndfile cannot read, through FFmpeg's decoders: M4A, and SPHERE compressed with shorten."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from turnprobe.extract.errors import RecordingError
from turnprobe.extract.frames import Floats

# Naming the format keeps FFmpeg from treating a file as a playlist of other files or addresses.
_FORMATS = {".m4a": "mp4", ".mp4": "mp4", ".sph": "nistsphere", ".wav": "nistsphere"}
_RUN_UP_SECONDS = 0.5


def may_hold(path: Path) -> bool:
    return path.suffix.lower() in _FORMATS


def read_header(path: Path) -> tuple[int, int, int]:
    """Return the rate, the channels and the samples."""
    with _opened(path) as (_, stream):
        return stream.rate, stream.channels, round((stream.duration or 0) * stream.time_base * stream.rate)


def read_samples(path: Path, first: int, last: int) -> Floats:
    if _FORMATS[path.suffix.lower()] == "nistsphere":
        return _whole(path, path.stat().st_mtime_ns)[first:last].copy()
    with _opened(path) as (container, stream):
        origin, scale = stream.start_time or 0, stream.time_base * stream.rate
        if first > _RUN_UP_SECONDS * stream.rate:
            container.seek(origin + int((first - _RUN_UP_SECONDS * stream.rate) / scale), stream=stream)
        pieces = [np.zeros((0, stream.channels), dtype=np.float32)]
        for frame in container.decode(stream):
            if (position := round((frame.pts - origin) * scale)) >= last:
                break
            pieces.append(_as_floats(frame)[max(first - position, 0) : last - position])
    return np.concatenate(pieces)


@lru_cache(maxsize=2)
def _whole(path: Path, modified: int) -> Floats:
    """shorten cannot seek. Its files are single calls, and their cuts come one after another."""
    with _opened(path) as (container, stream):
        return np.concatenate([_as_floats(frame) for frame in container.decode(stream)])


def _as_floats(frame: Any) -> Floats:
    samples = frame.to_ndarray()
    samples = samples.T if frame.format.is_planar else samples.reshape(frame.samples, -1)
    return (samples / -float(np.iinfo(samples.dtype).min) if samples.dtype.kind == "i" else samples).astype(np.float32)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Any]]:
    import av

    try:
        with path.open("rb") as file, av.open(file, "r", format=_FORMATS[path.suffix.lower()]) as container:
            yield container, container.streams.audio[0]
    except (av.FFmpegError, IndexError, ValueError) as error:
        raise RecordingError(f"{path} cannot be read as audio. Replace it with a whole audio file.") from error

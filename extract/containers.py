"""Decoding with FFmpeg: MP4, Matroska, raw AAC, AMR, FLAC of unknown length, and SPHERE compressed with shorten."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np

from turnprobe.extract.audio_source import CUT_SHORT, RUN_UP_SECONDS, Header, Source, UnreadableError
from turnprobe.extract.frames import Floats

CHANGES_MIDWAY = "its rate or its number of channels changes midway"
_FIRST_TRACK = "ffmpeg -i {old} -map 0:a:0 {new}"
_SECONDS_PER_MARK = 5
# A live recorder stamps its frames by the wall clock, which jitters, and drifts from the sound card's.
_JITTER_SECONDS, _DRIFT = 0.2, 0.001
_ROUNDING_SECONDS = 0.005


@dataclass(frozen=True)
class Mp4:
    """Its table of frames says where each lies."""

    is_length_exact = False

    def read(self, source: Source, first: int, last: int) -> Floats:
        with _opened(source, "mp4") as (container, stream):
            origin, scale = stream.start_time or 0, stream.time_base * stream.rate
            if first > RUN_UP_SECONDS * stream.rate:
                container.seek(origin + int((first - RUN_UP_SECONDS * stream.rate) / scale), stream=stream)
            samples, end = np.zeros((last - first, stream.channels), np.float32), None
            for frame in _frames(container, stream):
                position = round((frame.pts - origin) * scale)
                if end is not None and abs(position - end) < _ROUNDING_SECONDS * stream.rate:
                    position = end
                end = position + frame.samples
                if position >= last:
                    break
                piece, at = _as_floats(frame)[max(first - position, 0) : last - position], max(position - first, 0)
                samples[at : at + len(piece)] = piece
        return samples[: max((end or 0) - first, 0)]


@dataclass(frozen=True)
class Counted:
    """Audio whose length is unknown or whose timestamps are coarse, so its samples were counted once."""

    format: str
    marks: bytes = field(repr=False)  # int64 (marks, 2): a frame's first sample, and its timestamp
    is_length_exact = True

    def read(self, source: Source, first: int, last: int) -> Floats:
        marks = np.frombuffer(self.marks, np.int64).reshape(-1, 2)
        position, stamp = marks[np.searchsorted(marks[:, 0], first, side="right") - 1].tolist()
        with _opened(source, self.format) as (container, stream):
            pieces, has_arrived = [np.zeros((0, stream.channels), np.float32)], position == 0
            if not has_arrived:
                container.seek(stamp - int(RUN_UP_SECONDS / stream.time_base), stream=stream)
            for frame in _frames(container, stream):
                if not (has_arrived := has_arrived or frame.pts == stamp):
                    continue
                if position + frame.samples > first:
                    pieces.append(_as_floats(frame)[max(first - position, 0) : last - position])
                if (position := position + frame.samples) >= last:
                    break
        if not has_arrived:
            raise UnreadableError("seeking in it fails")
        return np.concatenate(pieces)


@dataclass(frozen=True)
class Shorten:
    is_length_exact = True

    def read(self, source: Source, first: int, last: int) -> Floats:
        return _whole_shorten(source)[first:last].copy()


def read_mp4_header(source: Source) -> Header:
    with _opened(source, "mp4") as (_, stream):
        return Header(stream.rate, stream.channels, _promised(stream), Mp4())


def read_shorten_header(source: Source) -> Header:
    with _opened(source, "nistsphere") as (_, stream):
        return Header(stream.rate, stream.channels, _promised(stream), Shorten())


def count_samples(source: Source, format: str, has_duration: bool = False) -> Header:
    """Decode it all, keeping only marks to seek to."""
    jitter, drift = (_JITTER_SECONDS, _DRIFT) if format in ("matroska", "mp4") else (_ROUNDING_SECONDS, 0)
    with _opened(source, format) as (container, stream):
        rate, channels, tick = stream.rate, stream.channels, float(stream.time_base)
        marks, position, origin, latest = [(0, 0)], 0, None, -np.inf
        for frame in _frames(container, stream):
            if frame.pts is not None and frame.pts > latest:
                latest, seconds = frame.pts, position / rate
                origin = latest * tick - seconds if origin is None else origin
                if abs(latest * tick - origin - seconds) > jitter + drift * seconds:
                    reason = f"its timestamps and its samples disagree from {seconds:.1f} s on, as after a dropout"
                    raise UnreadableError(reason, "ffmpeg -i {old} -af aresample=async=1 {new}")
                if position - marks[-1][0] >= _SECONDS_PER_MARK * rate:
                    marks.append((position, latest))
            position += frame.samples
        # FFmpeg passes over damage, and near the end no later timestamp shows it. A video may outlast its sound.
        if has_duration and len(container.streams) == 1:
            promised = (container.duration or 0) / 1e6 - (origin or 0)
            if promised - position / rate > 2 * jitter + drift * promised:
                raise UnreadableError(CUT_SHORT)
    return Header(rate, channels, position, Counted(format, np.array(marks, np.int64).tobytes()))


def decode_packets(codec: str, packets: Iterable[bytes], channels: int) -> Floats:
    import av

    decoder: Any = av.CodecContext.create(codec, "r")
    with _as_unreadable():
        pieces = [_as_floats(frame) for packet in packets for frame in decoder.decode(av.Packet(packet))]
    return np.concatenate([np.zeros((0, channels), np.float32), *pieces])


@lru_cache(maxsize=4)
def _whole_shorten(source: Source) -> Floats:
    """shorten cannot seek. Its files are single calls, and their cuts come one after another."""
    with _opened(source, "nistsphere") as (container, stream):
        promised, pieces = _promised(stream), [_as_floats(frame) for frame in _frames(container, stream)]
    if (found := sum(map(len, pieces))) != promised:
        raise UnreadableError(CUT_SHORT if found < promised else "it is longer than its header says")
    return np.concatenate(pieces)


def _promised(stream: Any) -> int:
    return round((stream.duration or 0) * stream.time_base * stream.rate)


def _frames(container: Any, stream: Any) -> Iterator[Any]:
    shape = stream.rate, stream.channels
    for frame in container.decode(stream):
        if (frame.rate, frame.layout.nb_channels) != shape:
            raise UnreadableError(CHANGES_MIDWAY)
        yield frame


def _as_floats(frame: Any) -> Floats:
    samples = frame.to_ndarray()
    samples = samples.T if frame.format.is_planar else samples.reshape(frame.samples, -1)
    if samples.dtype == np.uint8:
        samples = (samples ^ 0x80).view(np.int8)
    return (samples / -float(np.iinfo(samples.dtype).min) if samples.dtype.kind == "i" else samples).astype(np.float32)


@contextmanager
def _opened(source: Source, format: str) -> Iterator[tuple[Any, Any]]:
    import av

    # Naming the format keeps FFmpeg from treating a file as a playlist of other files or addresses.
    with (
        source.open() as file,
        _as_unreadable(),
        av.open(file, "r", format=format, metadata_errors="ignore") as container,
    ):
        if (tracks := len(container.streams.audio)) > 1:
            raise UnreadableError(f"it has {tracks} audio tracks, and one must be chosen", _FIRST_TRACK)
        stream = container.streams.audio[0] if tracks else None
        if stream is None or stream.codec_context is None or not stream.rate or not stream.channels:
            raise UnreadableError("it has no audio track of a known kind")
        if format == "flac":
            stream.codec_context.options = {"err_detect": "crccheck+explode"}
        yield container, stream


@contextmanager
def _as_unreadable() -> Iterator[None]:
    import av

    try:
        yield
    except (av.FFmpegError, ValueError) as error:
        raise UnreadableError(getattr(error, "strerror", None) or str(error)) from error

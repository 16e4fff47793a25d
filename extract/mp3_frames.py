"""MP3, frame by frame. Its length is in no header, or in a Xing header that may cover only a part."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from turnprobe.extract import containers, sndfile
from turnprobe.extract.audio_source import CUT_SHORT, Header, Source, UnreadableError, bytes_at, id3_length
from turnprobe.extract.frames import Floats

_MPEG1_KILOBITS = {
    2: (32, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384),
    3: (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320),
}
_MPEG2_KILOBITS = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)
_SYNC = re.compile(rb"\xff(?=[\xe2-\xfd])|ID3[\2-\4]\0")
_HEADER = re.compile(rb"(?s).{6}\0{7,32}(Xing|Info|VBRI)")
_TAGS = (b"ID3", b"TAG", b"APETAGEX", b"LYRICSBEGIN")
# A frame borrows bits from those before it, so decoding starts one mark early.
_FRAMES_PER_MARK = 64
_DECODER_DELAY = 529


class _Kind(NamedTuple):
    layer: int
    rate: int
    channels: int
    samples: int


@dataclass(frozen=True)
class Mp3Frames:
    """libsndfile would stop at the length that it guesses, so FFmpeg decodes the frames."""

    kind: _Kind
    delay: int
    marks: bytes = field(repr=False)  # int64: the offset of every 64th frame, and of the end
    is_length_exact = True

    def read(self, source: Source, first: int, last: int) -> Floats:
        marks, step = np.frombuffer(self.marks, np.int64), _FRAMES_PER_MARK * self.kind.samples
        first, last = first + self.delay, last + self.delay
        before, after = max(first // step - 1, 0), min(last // step + 2, len(marks) - 1)
        with source.open() as file:
            content = bytes_at(file, marks[before], marks[after] - marks[before])
        packets = (content[start:end] for start, end, _ in _frames(content, 0) if not _is_header(content, start))
        samples = containers.decode_packets(f"mp{self.kind.layer}float", packets, self.kind.channels)
        return samples[first - before * step : last - before * step]


@dataclass(frozen=True)
class Mp3WithHeader:
    """libsndfile seeks by walking through all that comes before, so it is given the Xing frame and an excerpt."""

    kind: _Kind
    opening: int
    marks: bytes = field(repr=False)
    is_length_exact = False

    def read(self, source: Source, first: int, last: int) -> Floats:
        marks, step = np.frombuffer(self.marks, np.int64), _FRAMES_PER_MARK * self.kind.samples
        before = max(int(first - sndfile.SEEK_BEYOND_SECONDS * self.kind.rate) // step, 0)
        with source.open() as file:
            xing = bytes_at(file, self.opening, marks[0] - self.opening)
            frames = bytes_at(file, marks[before], marks[min(last // step + 2, len(marks) - 1)] - marks[before])
        excerpt = Source(_with_byte_count(xing, len(xing) + len(frames)) + frames)
        return sndfile.Sndfile("MP3").read(excerpt, first - before * step, last - before * step)


def read_header(source: Source, start: int, is_bare: bool = True) -> Header:
    """Count the frames from `start` on. An MP3 inside a WAV is not bare."""
    with source.open() as file:
        content = file.read()
    opening = _next_run(content, start)
    if not (parsed := _parse(content[opening : opening + 4])):
        raise UnreadableError("it holds no MP3 frames")
    kind, offsets, previous_end, damage = parsed[0], [], opening, None
    for offset, end, own_kind in _frames(content, opening):
        if own_kind != kind:
            raise UnreadableError(containers.CHANGES_MIDWAY)
        if offset != previous_end and not content.startswith(_TAGS, previous_end):
            damage = damage or previous_end
        if not _is_header(content, offset):
            offsets.append(offset)
        previous_end = end
    promised, delay = _xing(content[opening : opening + parsed[1]])
    marks = np.array([*offsets[::_FRAMES_PER_MARK], previous_end], np.int64).tobytes()
    counts_itself = promised == len(offsets) + 1 and not damage and content[previous_end:][:3] in (b"", b"TAG")
    if offsets and is_bare and (promised == len(offsets) or counts_itself):
        return sndfile.read_header(source, opening)._replace(decoder=Mp3WithHeader(kind, opening, marks))
    if damage:
        raise UnreadableError(f"it is damaged at byte {damage}")
    if len(offsets) < promised:
        raise UnreadableError(CUT_SHORT)
    return Header(kind.rate, kind.channels, len(offsets) * kind.samples - delay, Mp3Frames(kind, delay, marks))


def _frames(content: bytes, offset: int) -> Iterator[tuple[int, int, _Kind]]:
    """Yield the start, end and kind of each whole frame."""
    while offset < len(content):
        if parsed := _parse(content[offset : offset + 4]):
            if (end := offset + parsed[1]) <= len(content):
                yield offset, end, parsed[0]
            offset = end
        else:
            offset = _next_run(content, offset)


def _next_run(content: bytes, offset: int) -> int:
    """Return where frames next begin, or the end. Other bytes can look like one frame, but hardly like three."""
    while match := _SYNC.search(content, offset):
        offset = end = match.start()
        kinds: list[_Kind] = []
        while len(kinds) < 3 and (parsed := _parse(content[end : end + 4])):
            kinds.append(parsed[0])
            end += parsed[1]
        if len(set(kinds)) == 1 and (len(kinds) == 3 or end == len(content)):
            return offset
        offset += id3_length(content[offset : offset + 10]) or 1
    return len(content)


@lru_cache(maxsize=1024)
def _parse(head: bytes) -> tuple[_Kind, int] | None:
    """Return the kind and the length in bytes of the frame that these four bytes begin."""
    if len(head) < 4 or head[0] != 0xFF or head[1] < 0xE0:
        return None
    version, layer, bit_rate, rate_index = head[1] >> 3 & 3, 4 - (head[1] >> 1 & 3), head[2] >> 4, head[2] >> 2 & 3
    if version == 1 or layer not in (2, 3) or bit_rate in (0, 15) or rate_index == 3:
        return None
    is_mpeg1, padding = version == 3, head[2] >> 1 & 1
    rate = (44_100, 48_000, 32_000)[rate_index] // {3: 1, 2: 2, 0: 4}[version]
    kilobits = (_MPEG1_KILOBITS[layer] if is_mpeg1 else _MPEG2_KILOBITS)[bit_rate - 1]
    samples = 1152 if is_mpeg1 or layer == 2 else 576
    return _Kind(layer, rate, 1 if head[3] >> 6 == 3 else 2, samples), samples * kilobits * 125 // rate + padding


def _is_header(content: bytes, offset: int) -> bool:
    return _HEADER.match(content, offset) is not None


def _with_byte_count(xing: bytes, count: int) -> bytes:
    """The decoder prints a warning if the count is not the file's."""
    if not (match := _HEADER.match(xing)) or not xing[match.end() + 3] & 2:
        return xing
    return xing[: match.end() + 8] + count.to_bytes(4) + xing[match.end() + 12 :]


def _xing(frame: bytes) -> tuple[int, int]:
    """Return how many frames a Xing header promises, and how many samples come before the audio. Both may be 0."""
    if not (match := _HEADER.match(frame)) or match[1] == b"VBRI":
        return 0, 0
    fields = frame[match.end() :]
    flags = int.from_bytes(fields[:4])
    lame = fields[4 + sum(width for bit, width in enumerate((4, 4, 100, 4)) if flags >> bit & 1) :]
    delay = (int.from_bytes(lame[21:23]) >> 4) + _DECODER_DELAY if any(lame[:4]) else 0
    return int.from_bytes(fields[4:8]) if flags & 1 else 0, delay

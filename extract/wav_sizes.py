"""Where a WAV file's audio really ends. A recorder that crashes or writes to a pipe leaves the sizes wrong."""

import re
from typing import BinaryIO, Literal, NamedTuple

from turnprobe.extract.audio_source import CUT_SHORT, UnreadableError, bytes_at

# Each is an offset, and the bytes that should be there.
Corrections = tuple[tuple[int, bytes], ...]
_Order = Literal["little", "big"]

_KNOWN_CHUNK = re.compile(rb"LIST|id3 |ID3 |cue |smpl|bext|iXML|_PMX|JUNK|PEAK")
_IGNORING_SIZES = "ffmpeg -ignore_length 1 -i {old} {new}"
_MP3_TAG = 0x55
_LONGEST_PADDING, _LONGEST_TRAILER = 512, 2**20


class Data(NamedTuple):
    start: int
    is_mp3: bool
    corrections: Corrections


def find_data(file: BinaryIO, origin: int, size: int) -> Data:
    """Find the audio of the WAV that starts at `origin`, in a file of `size` bytes."""
    magic = bytes_at(file, origin, 4)
    order: _Order = "big" if magic == b"RIFX" else "little"
    offset, is_mp3 = origin + 12, False
    while not (head := bytes_at(file, offset, 10)).startswith(b"data"):
        if len(head) < 10 or not any(head):
            raise UnreadableError("it has no data chunk")
        is_mp3 |= head.startswith(b"fmt ") and int.from_bytes(head[8:], order) == _MP3_TAG
        length = int.from_bytes(head[4:8], order)
        offset += 8 + length + length % 2
    # RF64 keeps both sizes, at twice the width, in its first chunk.
    whole_at, data_at, width = (origin + 20, origin + 28, 8) if magic == b"RF64" else (origin + 4, offset + 4, 4)
    start, promised = offset + 8, int.from_bytes(bytes_at(file, data_at, width), order)
    if start + promised > size:
        # Writers that cannot go back put a number near 2 or 4 GiB.
        if not (0x7FFF0000 <= promised <= 0x80000000 or 0xFFFF0000 <= promised <= 0xFFFFFFFF):
            raise UnreadableError(CUT_SHORT)
    elif _ends_the_audio(file, start + promised, size, order):
        return Data(start, is_mp3, ())
    end = _start_of_trailer(file, start, size, order)
    if end >= 256**width:
        raise UnreadableError("it is longer than a WAV header can say", _IGNORING_SIZES)
    whole, data = (end - origin - 8).to_bytes(width, order), (end - start).to_bytes(width, order)
    return Data(start, is_mp3, ((whole_at, whole), (data_at, data)))


def _ends_the_audio(file: BinaryIO, offset: int, size: int, order: _Order) -> bool:
    """Say whether what lies here is nothing, padding, a tag or a chunk."""
    following = bytes_at(file, offset, _LONGEST_PADDING + 1)
    if len(following) < 8 or (len(following) <= _LONGEST_PADDING and not any(following)):
        return True
    # Not every writer pads audio of odd length, as it should.
    for head in (following, following[1:]):
        if head.startswith(b"RIFF"):
            raise UnreadableError("it is several WAV files joined", _IGNORING_SIZES)
        is_chunk = re.match(rb"[\w ]{4}", head) and offset + 8 + int.from_bytes(head[4:8], order) <= size
        is_tag = re.match(rb"ID3[\2-\4]\0|APETAGEX", head) or (head.startswith(b"TAG") and len(head) == 128)
        if is_chunk or is_tag or _KNOWN_CHUNK.match(head):
            return True
    return False


def _start_of_trailer(file: BinaryIO, start: int, size: int, order: _Order) -> int:
    """Return where chunks begin that run to the file's very end, or that end."""
    tail = bytes_at(file, max(start, size - _LONGEST_TRAILER))
    for match in _KNOWN_CHUNK.finditer(tail):
        offset = match.start()
        while re.fullmatch(rb"(?s)[\w ]{4}.{4}", head := tail[offset : offset + 8]):
            length = int.from_bytes(head[4:], order)
            if len(tail) - offset - 8 in (length, length + length % 2):
                return size - len(tail) + match.start()
            offset += 8 + length + length % 2
    return size

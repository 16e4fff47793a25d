"""Choosing a decoder by a file's first bytes, since suffixes lie, and refusing files that are not whole."""

import os
import re
from typing import BinaryIO

from turnprobe.extract import containers, mp3_frames, sndfile, wav_sizes
from turnprobe.extract.audio_source import CUT_SHORT, Header, Source, UnreadableError, bytes_at, id3_length

_SPH2PIPE = "sph2pipe -p -f wav {old} {new}"
_LONGEST_OGG_PAGE = 65_307


def read_header(source: Source, suffix: str = "") -> Header:
    """`suffix` only tells an MP3 that starts in the middle of a frame from a file that is no audio."""
    with source.open() as file:
        size, start = file.seek(0, os.SEEK_END), 0
        while tag := id3_length(bytes_at(file, start, 10)):
            start += tag
        head = bytes_at(file, start, 64)
        if head.startswith((b"RIFF", b"RIFX", b"RF64")) and head[8:12] == b"WAVE":
            data = wav_sizes.find_data(file, start, size)
            if data.is_mp3:
                return mp3_frames.read_header(source, data.start, is_bare=False)
            return sndfile.read_header(source, start, data.corrections)
        if head.startswith(b"fLaC"):
            has_length = int.from_bytes(head[21:26]) % 2**36 > 0
            return sndfile.read_header(source, start) if has_length else containers.count_samples(source, "flac")
        if head.startswith((b"FORM", b".snd", b"dns.", b"caff", b"riff")):
            return sndfile.read_header(source, start)
        if head.startswith(b"NIST_1A"):
            return _sphere(source, bytes_at(file, start, 4096).partition(b"end_head")[0])
        if head.startswith(b"OggS"):
            _check_last_ogg_page(bytes_at(file, max(size - 2 * _LONGEST_OGG_PAGE, 0)), serial=head[14:18])
            is_usual = b"OpusHead" in head or b"\x01vorbis" in head
            return sndfile.read_header(source) if is_usual else containers.count_samples(source, "ogg")
        if head[4:8] in (b"ftyp", b"moov", b"mdat", b"wide", b"free", b"skip"):
            is_fragmented = b"moof" in _mp4_boxes(file, start, size)
            return containers.count_samples(source, "mp4") if is_fragmented else containers.read_mp4_header(source)
        if head.startswith(b"\x1a\x45\xdf\xa3"):
            is_finished = _is_finished_matroska(bytes_at(file, start, 256), size - start)
            return containers.count_samples(source, "matroska", has_duration=is_finished)
        if head.startswith(b"#!AMR"):
            return containers.count_samples(source, "amr")
        if re.match(rb"\xff[\xf0\xf1\xf8\xf9]", head):
            return containers.count_samples(source, "aac")
        if start or suffix == ".mp3" or re.match(rb"\xff[\xe0-\xff]", head):
            return mp3_frames.read_header(source, start)
    raise UnreadableError("its format is not a known one" if size else "it is empty")


def _sphere(source: Source, text: bytes) -> Header:
    fields = dict(re.findall(r"(?m)^(\w+) -\w+ (\S+)", text.decode("latin-1")))
    coding, count = fields.get("sample_coding", "pcm"), fields.get("sample_count", "")
    if coding.startswith("pcm,embedded-shorten"):
        try:
            return containers.read_shorten_header(source)
        except UnreadableError as error:
            raise UnreadableError(str(error), _SPH2PIPE, ".wav") from error
    # FFmpeg's shorten decoder has only the linear sample types, and libsndfile has no shorten.
    if "," in coding:
        raise UnreadableError(f"it is SPHERE compressed as {coding}", _SPH2PIPE, ".wav")
    header = sndfile.read_header(source)
    # Some corpora count the samples of all channels together.
    if count.isdecimal() and header.samples < int(count) != header.samples * header.channels:
        raise UnreadableError(CUT_SHORT)
    return header


def _check_last_ogg_page(tail: bytes, serial: bytes) -> None:
    page = tail[tail.rfind(b"OggS\0") :]
    if len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]]):
        raise UnreadableError(CUT_SHORT)
    if page[14:18] != serial:
        raise UnreadableError("it holds several Ogg streams")


def _mp4_boxes(file: BinaryIO, offset: int, size: int) -> set[bytes]:
    """Return the names of the outermost boxes."""
    names = set()
    while len(head := bytes_at(file, offset, 16)) >= 8:
        names.add(name := head[4:8])
        length = int.from_bytes(head[8:] if head[:4] == b"\0\0\0\1" else head[:4]) or size - offset
        if (offset := offset + max(length, 8)) > size:
            if name in (b"mdat", b"moov", b"moof"):
                raise UnreadableError(CUT_SHORT)
            break
    return names


def _is_finished_matroska(head: bytes, size: int) -> bool:
    _, _, rest = head.partition(b"\x18\x53\x80\x67")
    if not rest:
        raise UnreadableError(CUT_SHORT)
    width = 9 - rest[0].bit_length()
    unknown = 2 ** (7 * width) - 1  # What a live recorder writes.
    length = int.from_bytes(rest[:width]) & unknown
    if length != unknown and len(head) - len(rest) + width + length > size:
        raise UnreadableError(CUT_SHORT)
    return length != unknown

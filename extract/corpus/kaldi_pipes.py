"""Understanding a manifest's decoding commands without running them."""

import re
import shlex
from collections.abc import Callable
from itertools import groupby
from pathlib import PurePath

from turnprobe.extract.errors import RecordingError

Decoding = tuple[str, int | None]  # the file, or "-", and the channel picked from 0

_SOX = re.compile(
    r"(?P<file>[^\0]+)\0-(\0(remix\0(?P<channel>[1-9])|channels\0\d|rate(\0-[a-zA-Z])*(\0\d+k?)?|dither))*"
)
_FFMPEG_CHANNEL = re.compile(r"0\.0\.(\d)|pan=(?:mono|1c)\|c0=c(\d)")


class _NotDecodingError(Exception):
    """A command does more than decode."""


def decoded_file(command: str, source: str) -> Decoding:
    """Return the file that a pipeline only decodes, and the channel that it picks, if any."""
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    program = "".join(command.split()[:1])
    try:
        words = list(lexer)
        file, channel = "-", None
        for stage in (list(group) for is_pipe, group in groupby(words, "|".__eq__) if not is_pipe):
            program, *arguments = stage
            if PurePath(program).name not in _PROGRAMS or any(
                re.search(r"^[;&<>()|]+$|[$`]", word) for word in arguments
            ):
                raise _NotDecodingError
            stage_file, stage_channel = _PROGRAMS[PurePath(program).name](arguments)
            if (stage_file == "-") == (file == "-"):  # Only the first stage reads a file, and it must.
                raise _NotDecodingError
            if file == "-":
                file = stage_file
            if channel is None:
                channel = stage_channel
        if file == "-":
            raise _NotDecodingError
    except (_NotDecodingError, ValueError) as error:
        raise RecordingError(
            f"{source}: this runs {PurePath(program).name!r} for more than decoding a file or picking a channel, and "
            "turnprobe runs nothing that a corpus holds. Write the audio to a file, and give its path."
        ) from error
    return file, channel


def _split(arguments: list[str], valued: str, plain: str) -> tuple[dict[str, str], list[str]]:
    """Return the options that match `valued`, and the words that are no option. `plain` options are dropped."""
    options, rest, words = {}, [], iter(arguments)
    for word in words:
        if re.fullmatch(valued, word):
            options[word] = next(words, "")
        elif not re.fullmatch(plain, word):
            rest.append(word)
    return options, rest


def _only_file(rest: list[str]) -> str:
    if len(rest) != 1 or re.match("-.", rest[0]):
        raise _NotDecodingError
    return rest[0]


def _sph2pipe(arguments: list[str]) -> Decoding:
    options, rest = _split(arguments, "-[fc]", "-[pua]")
    if options.get("-c", "1") not in ("1", "2"):
        raise _NotDecodingError
    return _only_file(rest), int(options["-c"]) - 1 if "-c" in options else None


def _flac(arguments: list[str]) -> Decoding:
    return _only_file(_split(arguments, "(?!)", "-[cdsfF]+|--(decode|stdout|force|(totally-)?silent)")[1]), None


def _sox(arguments: list[str]) -> Decoding:
    _, rest = _split(arguments, "-[trbec]|--(type|rate|bits|encoding|channels)", r"-[qRGDLB]|-V\d?|-[rbc]\d+k?")
    if not (found := _SOX.fullmatch("\0".join(rest))):
        raise _NotDecodingError
    return _only_file([found["file"]]), int(found["channel"]) - 1 if found["channel"] else None


def _ffmpeg(arguments: list[str]) -> Decoding:
    valued = "-(i|f|ar|ac|acodec|c:a|sample_fmt|v|loglevel|threads|map_channel|af|filter:a)"
    options, rest = _split(arguments, valued, r"-(nostdin|nostats|hide_banner|y|vn)|-|pipe:1?")
    picks = [
        _FFMPEG_CHANNEL.fullmatch(options[name]) for name in ("-map_channel", "-af", "-filter:a") if name in options
    ]
    if rest or arguments.count("-i") != 1 or len(picks) > 1 or not all(picks):
        raise _NotDecodingError
    return _only_file([options["-i"]]), next((int(pick[1] or pick[2]) for pick in picks if pick), None)


_PROGRAMS: dict[str, Callable[[list[str]], Decoding]] = {
    "sph2pipe": _sph2pipe,
    "flac": _flac,
    "sox": _sox,
    "ffmpeg": _ffmpeg,
}

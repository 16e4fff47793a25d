"""What the readers share: finding files, and reading their lines, times and channels."""

import gzip
import json
import math
import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from turnprobe.extract.errors import UserError

MOST_BYTES = 200_000_000
NOT_GIVEN = frozenset({"", "na", "<na>", "n/a"})

_TELLING_CHARACTERS = 1 << 16
_LONGEST_SECONDS = 1e9
_CHANNEL_LETTERS = {"a": 0, "l": 0, "left": 0, "b": 1, "r": 1, "right": 1}


def composed(name: str) -> str:
    """macOS stores an accent apart from its letter; everyone else joins them."""
    return unicodedata.normalize("NFC", name)


def names_in(path: Path) -> tuple[str, ...]:
    """Return what the audio of an annotation such as `call7.en.vtt` may be called."""
    name = composed(path.stem)
    return tuple(dict.fromkeys((name, name.rpartition(".")[0] or name, name.partition(".")[0])))


def files_under(folder: Path) -> list[Path]:
    """List files at any depth, without hidden ones such as macOS's `._name.wav`."""
    files = []
    for path in sorted(folder.iterdir()):
        if not path.name.startswith("."):
            files += files_under(path) if path.is_dir() else [path]
    return files


def check_size(path: Path) -> None:
    if path.stat().st_size > MOST_BYTES:
        raise _too_large(path)


@contextmanager
def parsing(path: Path, kind: str, sized: bool = True) -> Iterator[None]:
    if sized:
        check_size(path)
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception as error:  # A damaged file fails in many ways, in a library or in a look-up of ours.
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        raise UserError(f"{path} cannot be read as {kind} ({cause}). Save it again.") from error


def _too_large(path: Path) -> UserError:
    return UserError(f"{path} is over {MOST_BYTES // 10**6} MB, the limit for one annotation file. Split it.")


def read_text(path: Path) -> str:
    check_size(path)
    try:
        with _open(path) as file:
            text = file.read(MOST_BYTES + 1)
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path} is not a whole gzip file. Replace it.") from error
    if len(text) > MOST_BYTES:
        raise _too_large(path)
    return composed(text)


def first_lines(path: Path) -> list[str]:
    """Return enough to tell what a file is, whatever its encoding."""
    with parsing(path, "text", sized=False), _open(path, errors="replace") as file:
        return composed(file.read(_TELLING_CHARACTERS)).split("\n")


def _open(path: Path, errors: str = "strict") -> Any:
    return (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig", errors=errors)


def is_json_lines(path: Path) -> bool:
    """NeMo, for one, calls them `.json`."""
    if ".jsonl" in path.name.lower():
        return True
    if ".json" not in path.name.lower():
        return False
    lines = [line.strip() for line in first_lines(path) if line.strip()]
    return len(lines) > 1 and lines[0].startswith("{") and lines[0].endswith("}") and lines[1].startswith("{")


def read_json(path: Path) -> Iterator[tuple[str, Any]]:
    """Yield each line of JSON Lines, or a JSON file's whole content, with its place for messages."""
    documents = numbered_lines(path) if is_json_lines(path) else [(str(path), read_text(path))]
    for source, text in documents:
        try:
            yield source, json.loads(text)
        except (ValueError, RecursionError) as error:
            raise UserError(f"{source} is not valid JSON ({error}). Correct it.") from error


def numbered_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Yield each line that is neither blank nor a comment, with its place for messages."""
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        line = line.strip()
        if line and not line.startswith((";", "#")):
            yield f"{path}, line {number}", line


def parse_seconds(value: object, source: str) -> float:
    """Read 12.5, 12,5 or 0:00:12.5."""
    try:  # Nearly every time is a plain number.
        if abs(seconds := float(value)) < _LONGEST_SECONDS:  # type: ignore[arg-type]
            return seconds
    except (TypeError, ValueError, OverflowError):
        pass
    *larger, last = str(value).replace(",", ".").split(":")
    try:
        seconds = float(last) + sum(int(part) * 60**power for power, part in enumerate(larger[::-1], start=1))
    except (ValueError, OverflowError):
        seconds = math.nan
    if not abs(seconds) < _LONGEST_SECONDS or len(larger) > 2 or (larger and "-" in str(value)):
        raise UserError(f"{source}: {value!r} is not a time. Give seconds, such as 12.5.")
    return seconds


def first_channel(values: Iterable[str]) -> int:
    """NIST's formats count channels from 1, but some tools write them from 0."""
    return 0 if "0" in values else 1


def parse_channel(value: str, first: int, source: str) -> int | None:
    """Return a channel counted from 0, where the file counts from `first` or uses letters."""
    value = value.lower()
    if value in NOT_GIVEN:
        return None
    if value in _CHANNEL_LETTERS:
        return _CHANNEL_LETTERS[value]
    number = value.removesuffix(".0")
    if not number.isdecimal() or len(number) > 3:
        raise UserError(f"{source}: {value!r} is not a channel. Give a number, A or B, or left or right.")
    return max(int(number) - first, 0)

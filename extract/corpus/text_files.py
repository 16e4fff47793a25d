"""What the readers share: finding files, and reading their lines, times and channels."""

import math
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from turnprobe.extract.errors import UserError

NOT_GIVEN = frozenset({"", "na", "<na>", "n/a"})

_CHANNEL_LETTERS = {"a": 0, "l": 0, "left": 0, "b": 1, "r": 1, "right": 1}


def composed(name: str) -> str:
    """macOS stores an accent apart from its letter; everyone else joins them."""
    return unicodedata.normalize("NFC", name)


def files_under(folder: Path) -> list[Path]:
    """List files at any depth, without hidden ones such as macOS's `._name.wav`."""
    files = []
    for path in sorted(folder.iterdir()):
        if not path.name.startswith("."):
            files += files_under(path) if path.is_dir() else [path]
    return files


def read_text(path: Path) -> str:
    try:
        return composed(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def numbered_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Yield each line that is neither blank nor a comment, with its place for messages."""
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        line = line.strip()
        if line and not line.startswith((";", "#")):
            yield f"{path}, line {number}", line


def parse_seconds(value: str, source: str) -> float:
    try:
        seconds = float(value.replace(",", "."))
    except ValueError:
        seconds = math.nan
    if not math.isfinite(seconds):
        raise UserError(f"{source}: {value!r} is not a time. Give seconds, such as 12.5.")
    return seconds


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
    return int(number) - first


def locate_audio(written: str, listing: Path) -> Path:
    """Find a listed file. Recipes write paths relative to the listing's folder, or to a parent of it."""
    folder = listing.parent.absolute()
    spellings = (written, unicodedata.normalize("NFD", written), written.replace("\\", "/"))
    candidates = (base / spelling for base in (listing.parent, *folder.parents, Path()) for spelling in spellings)
    return next((path for path in candidates if path.is_file()), listing.parent / written)
